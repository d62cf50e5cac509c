"""The position of each object at any time, in closed form. Points are x + iy, in µm."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.simulate.population import Population
from livetrack.simulate.scene import Scene

ComplexArray = NDArray[np.complex128]

ARC_COUNT = 64
ARC_DURATION_S = 0.5
JITTER_HZ = np.array([0.07, 0.4, 2.3, 13.0])
JITTER_WEIGHTS = np.sqrt([0.6, 0.25, 0.1, 0.05])


class Pose(NamedTuple):
    """Columns with the state of each object at one time."""

    position_um: ComplexArray
    velocity_um_s: ComplexArray
    heading_rad: FloatArray
    """Direction of the average path."""
    yaw_rad: FloatArray
    """Angle of the head to the average path."""
    beat_phase_rad: FloatArray
    roll_rad: FloatArray
    """Angle about the cell's long axis."""

    def select_rows(self, rows: IntArray) -> Self:
        """Return the objects with the given indices."""
        return type(self)(*(column[rows] for column in self))  # type: ignore[arg-type]


class TrajectoryModel:
    """An oscillation about an average path of circular arcs, plus jitter and drift.

    The arcs' angles sum to a multiple of 2π, so the sequence of arcs is periodic and any time is
    evaluated at constant cost.

    Args:
        scene: Supplies the drift, the jitter and the irregularity.
        population: Nominal parameters of the objects.
        start_um: (objects,) positions at time 0.
        rng: Generator of the paths and phases.
    """

    def __init__(
        self, scene: Scene, population: Population, start_um: ComplexArray, rng: np.random.Generator
    ) -> None:
        count = len(population)
        self._population = population
        self._start_um = start_um
        self._drift_um_s = complex(*scene.drift_um_s) * _compute_flow_factors(scene, population)
        self._beat_irregularity = min(scene.wander, 2.0)

        turn_noise = gaussian_filter1d(rng.standard_normal((count, ARC_COUNT)), 1.5, mode="wrap")
        turn_bias = rng.standard_normal((count, 1)).clip(-1.5, 1.5)
        turn_factors = 1.6 * turn_noise + 0.6 * turn_bias
        angles_rad = ARC_DURATION_S * population.turning_rad_s[:, None] * turn_factors
        total_rad = angles_rad.sum(axis=1, keepdims=True)
        closing_error_rad = 2 * np.pi * np.round(total_rad / (2 * np.pi)) - total_rad
        self._arc_angles_rad = angles_rad + closing_error_rad / ARC_COUNT
        self._arc_headings_rad = (
            rng.uniform(0, 2 * np.pi, (count, 1))
            + _compute_prefix_sums(self._arc_angles_rad)[:, :-1]
        )
        self._arc_endpoints = _compute_prefix_sums(
            _compute_arc_chord(self._arc_headings_rad, self._arc_angles_rad)
        )

        self._initial_phases_rad = rng.uniform(0, 2 * np.pi, (3, count))
        self._roll_hz = population.beat_hz * rng.uniform(0.22, 0.42, count)
        self._phase_modulation_hz = rng.uniform(0.3, 0.9, count)
        self._yaw_amplitude_rad = np.arctan(population.amplitude_um / 4)

        shape = count, len(JITTER_HZ)
        self._jitter_hz = JITTER_HZ * rng.uniform(0.6, 1.6, shape) * rng.choice([-1, 1], shape)
        self._jitter_um = scene.jitter_um * JITTER_WEIGHTS * np.exp(2j * np.pi * rng.random(shape))
        self._jitter_um[population.beat_hz > 0] = 0

    def compute_pose(self, rows: IntArray, t_s: FloatArray) -> Pose:
        """Return the pose of object `rows[i]` at time `t_s[i]`."""
        speed_um_s = self._population.speed_um_s[rows]
        beat_hz = self._population.beat_hz[rows]
        completed_arcs, arc_fraction = np.divmod(t_s / ARC_DURATION_S, 1)
        cycle_count, arc_index = np.divmod(completed_arcs.astype(np.int64), ARC_COUNT)
        start_heading_rad = self._arc_headings_rad[rows, arc_index]
        turn_rad = self._arc_angles_rad[rows, arc_index] * arc_fraction
        displacement_arcs = (
            cycle_count * self._arc_endpoints[rows, -1]
            + self._arc_endpoints[rows, arc_index]
            + arc_fraction * _compute_arc_chord(start_heading_rad, turn_rad)
        )
        heading_rad = start_heading_rad + turn_rad
        direction = np.exp(1j * heading_rad)

        rad_per_hz = 2 * np.pi * t_s
        beat_rad, roll_rad, modulation_rad = self._initial_phases_rad[:, rows]
        roll_rad += rad_per_hz * self._roll_hz[rows]
        modulation_rad += rad_per_hz * self._phase_modulation_hz[rows]
        beat_rad += rad_per_hz * beat_hz
        beat_rad += 0.5 * self._beat_irregularity * np.sin(modulation_rad)
        amplitude_gain = 1 + 0.18 * self._beat_irregularity * np.sin(roll_rad)
        amplitude_um = self._population.amplitude_um[rows] * amplitude_gain

        jitter_um = self._jitter_um[rows] * np.exp(1j * rad_per_hz[:, None] * self._jitter_hz[rows])
        drift_um_s = self._drift_um_s[rows]
        passive_um = self._start_um[rows] + jitter_um.sum(axis=1) + drift_um_s * t_s
        forward_um = ARC_DURATION_S * speed_um_s * displacement_arcs
        lateral_um = 1j * direction * amplitude_um * np.sin(beat_rad)
        lateral_speed_um_s = 2 * np.pi * beat_hz * amplitude_um * np.cos(beat_rad)
        return Pose(
            position_um=passive_um + forward_um + lateral_um,
            velocity_um_s=direction * (speed_um_s + 1j * lateral_speed_um_s) + drift_um_s,
            heading_rad=heading_rad,
            yaw_rad=self._yaw_amplitude_rad[rows] * np.sin(beat_rad + 0.6),
            beat_phase_rad=beat_rad,
            roll_rad=roll_rad,
        )


def _compute_flow_factors(scene: Scene, population: Population) -> FloatArray:
    """Return each object's fraction of the peak flow, as if the heights filled a chamber evenly."""
    relative_height = abs(population.z_um) / (scene.depth_um or 1)
    height_quantile = 1 - (1 - relative_height) ** 2
    return np.where(population.kind == "stuck", 0, 1 - scene.flow_shear * height_quantile**2)


def _compute_arc_chord(heading_rad: FloatArray, turn_rad: FloatArray) -> ComplexArray:
    """Return the vector from the start to the end of an arc of length 1."""
    return np.asarray(np.sinc(turn_rad / (2 * np.pi)) * np.exp(1j * (heading_rad + turn_rad / 2)))


def _compute_prefix_sums(values: NDArray[Any]) -> NDArray[Any]:
    """Return the cumulative sums of each row, preceded by 0."""
    return np.pad(values.cumsum(axis=1), ((0, 0), (1, 0)))
