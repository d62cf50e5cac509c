"""An unbounded sample, in which every view contains the same number and mix of objects."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from livetrack.core.arrays import BoolArray, IntArray
from livetrack.simulate.motion import ComplexArray, Pose, TrajectoryModel
from livetrack.simulate.population import Population, generate_population
from livetrack.simulate.scene import Scene

MIN_SPACING_UM = 10.0
"""Distance of a stationary cell from other stationary objects, if the density permits."""
MARGIN_UM = 55.0
"""Distance outside the view from which a cell's tail can still extend into it."""
_NEIGHBOUR_OFFSETS = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)
_SCAN_TIME_ITERATIONS = 4
_MAX_PLACEMENT_ATTEMPTS = 40


class VisibleObjects(NamedTuple):
    """Columns with the objects in a view and its margin."""

    population_index: IntArray
    id: IntArray
    """Unique among all copies of all objects."""
    position_px: ComplexArray
    is_in_view: BoolArray
    pose: Pose


class TiledSample:
    """Repeats each object on a lattice whose unit cell has the size of the view.

    Exactly one copy is therefore in view at any stage position. As it leaves, another with a new
    id enters. Each lattice has its rows or columns staggered by a random amount, so that the new
    copy enters elsewhere and adjacent fields differ.
    """

    def __init__(self, scene: Scene, rng: np.random.Generator) -> None:
        self.scene = scene
        self.population = generate_population(scene, rng)
        start_um = _generate_positions(scene, self.population, rng)
        self.trajectory_model = TrajectoryModel(scene, self.population, start_um, rng)
        count = len(self.population)
        width_um, height_um = scene.size_um
        stagger = rng.uniform(0.15, 0.85, count)
        self._is_row_tiled = rng.random(count) < 0.5
        self._primary_basis_um = np.where(self._is_row_tiled, width_um, 1j * height_um)
        unstaggered_um = np.where(self._is_row_tiled, 1j * height_um, width_um)
        self._secondary_basis_um = unstaggered_um + stagger * self._primary_basis_um

    def find_visible_objects(self, t_s: float, stage_um: tuple[float, float]) -> VisibleObjects:
        """Return the objects of a frame, each at the time when its row is scanned.

        Args:
            t_s: Start time of the frame.
            stage_um: Position of pixel (0, 0) on the sample.
        """
        scene = self.scene
        width_um, height_um = scene.size_um
        count = len(self.population)
        origin_um = complex(*stage_um)
        centre_um = origin_um + complex(width_um - scene.um_per_px, height_um - scene.um_per_px) / 2
        pose = self.trajectory_model.compute_pose(np.arange(count), np.full(count, t_s))

        # Lattice coordinates, (9, objects), of the copies around the centre of the view.
        offset_um = centre_um - pose.position_um
        secondary = np.where(
            self._is_row_tiled, offset_um.imag / height_um, offset_um.real / width_um
        )
        secondary = np.rint(secondary) + _NEIGHBOUR_OFFSETS[0]
        primary = (offset_um - secondary * self._secondary_basis_um) / self._primary_basis_um
        primary = np.rint(primary.real) + _NEIGHBOUR_OFFSETS[1]
        shift_um = secondary * self._secondary_basis_um + primary * self._primary_basis_um
        is_near = _is_within_view(shift_um - offset_um, scene, MARGIN_UM * scene.size)
        rows = is_near.nonzero()[1]
        shift_um = shift_um[is_near]

        pose = pose.select_rows(rows)
        # The scan time depends on the row, and the row on the time: iterate to the fixed point.
        for _ in range(_SCAN_TIME_ITERATIONS if scene.line_time_s else 0):
            y_px = (pose.position_um + shift_um - origin_um).imag / scene.um_per_px
            pose = self.trajectory_model.compute_pose(rows, t_s + y_px * scene.line_time_s)
        position_um = pose.position_um + shift_um
        copy_index = _compute_cantor_index(
            secondary[is_near].astype(np.int64), primary[is_near].astype(np.int64)
        )
        return VisibleObjects(
            population_index=rows,
            id=rows + count * copy_index,
            position_px=(position_um - origin_um) / scene.um_per_px,
            is_in_view=_is_within_view(position_um - centre_um, scene, 0),
            pose=pose,
        )


def _is_within_view(centre_offset_um: ComplexArray, scene: Scene, margin_um: float) -> BoolArray:
    width_um, height_um = scene.size_um
    is_within_x = abs(centre_offset_um.real) < width_um / 2 + margin_um
    return is_within_x & (abs(centre_offset_um.imag) < height_um / 2 + margin_um)


def _compute_cantor_index(first: IntArray, second: IntArray) -> IntArray:
    """Return a unique non-negative integer for each pair of integers, by Cantor pairing."""
    a, b = (2 * abs(index) - (index < 0) for index in (first, second))
    return np.asarray((a + b) * (a + b + 1) // 2 + b)


def _generate_positions(
    scene: Scene, population: Population, rng: np.random.Generator
) -> ComplexArray:
    """Return uniform positions, resampled for stationary objects too close to a stationary cell."""
    size_um = np.array(scene.size_um)
    xy_um = rng.random((len(population), 2)) * size_um
    stationary_rows = np.flatnonzero(population.speed_um_s < 5)
    feasible_spacing_um = 0.5 * np.sqrt(size_um.prod() / max(len(stationary_rows), 1))
    spacing_um = min(MIN_SPACING_UM * scene.size, feasible_spacing_um)
    for _ in range(_MAX_PLACEMENT_ATTEMPTS):
        tree = KDTree(xy_um[stationary_rows], boxsize=size_um)
        pairs = stationary_rows[tree.query_pairs(spacing_um, output_type="ndarray")]
        crowded_rows = np.unique(pairs[pairs[:, 0] < scene.cells, 1])
        if not len(crowded_rows):
            break
        xy_um[crowded_rows] = rng.random((len(crowded_rows), 2)) * size_um
    return np.asarray(xy_um[:, 0] + 1j * xy_um[:, 1])
