"""Random fields of cells and debris, as layers of optical thickness at the network's scale."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from livetrack.core.arrays import Float32Array
from livetrack.detect.cells.network import HEAD_LENGTH_PX
from livetrack.simulate.appearance import pack_appearances
from livetrack.simulate.motion import Pose
from livetrack.simulate.render import render_objects, render_tail_mask
from livetrack.simulate.specimens import (
    HEAD_LENGTH_UM,
    Species,
    generate_object,
    sample_log_uniform,
)

UM_PER_PX = HEAD_LENGTH_UM / HEAD_LENGTH_PX
FIELD_SIDE_PX = 192
"""Larger than an example, since wave optics wraps around at the edges."""
LAYER_COUNT = 3

_MEAN_DEBRIS_COUNTS = {
    "speck": 28.0,
    "bead": 4.0,
    "round_cell": 1.2,
    "clump": 3.5,
    "loose_tail": 1.0,
}


class RandomField:
    """Cells of one random species, among random debris. Cells and ovals precede the debris."""

    def __init__(self, rng: Generator) -> None:
        species = Species.sample(rng)
        size = float(np.exp(rng.triangular(np.log(0.55), 0.05, np.log(1.75))))
        kinds = _sample_kinds(size, rng)
        count = len(kinds)
        is_cell = kinds == "cell"
        self.head_count = int((is_cell | (kinds == "oval")).sum())
        is_beating = is_cell & (rng.random(count) < rng.uniform(0, 1.2))
        self.has_tail = is_cell | (kinds == "loose_tail")
        objects = [
            generate_object(kind, species, beats, rng)
            for kind, beats in zip(kinds.tolist(), is_beating, strict=True)
        ]
        self._appearances, self._primitives = pack_appearances(objects)

        is_head = np.arange(count) < self.head_count
        self.sizes = size * np.exp(rng.normal(0, rng.uniform(0.03, 0.14), count))
        self.sizes[~is_head] *= size**-0.3 * rng.uniform(0.7, 1.15)
        wave_rad = np.where(is_beating, rng.uniform(0.1, 0.9, count), rng.exponential(0.1, count))
        self._appearances["size"] = self.sizes
        self._appearances["wave_rad"] = wave_rad
        self._appearances["beat_hz"] = is_beating * rng.uniform(4, 22, count)
        self._appearances["z_um"] = rng.normal(0, rng.exponential(1.3), count).clip(-7, 7)
        self._gains = np.exp(rng.normal(0, rng.uniform(0.05, 0.3), count))
        self._gains[~is_head] *= sample_log_uniform(0.4, 1.3, rng)
        self._layers = rng.choice(LAYER_COUNT, count, p=[0.5, 0.25, 0.25])
        self._exposure_s = min(rng.exponential(0.007), 0.03)

        self.positions_px = self._sample_positions(rng)
        heading_rad, beat_phase_rad, roll_rad = rng.uniform(0, 2 * np.pi, (3, count))
        yaw_rad = 0.6 * wave_rad * np.sin(beat_phase_rad + 0.4) + 0.1 * rng.standard_t(3, count)
        self.direction_rad = heading_rad + yaw_rad
        velocity_um_s = (
            size * is_beating * (rng.uniform(0, 75, count) + 45j * rng.normal(size=count))
        )
        self._pose = Pose(
            position_um=self.positions_px * UM_PER_PX,
            velocity_um_s=velocity_um_s * np.exp(1j * heading_rad),
            heading_rad=heading_rad,
            yaw_rad=yaw_rad,
            beat_phase_rad=beat_phase_rad,
            roll_rad=roll_rad,
        )

    def render_bodies(self, t_s: float = 0.0) -> Float32Array:
        """Return the (layers, height, width) thickness of everything but the tails."""
        appearances = self._appearances.copy()
        appearances["length_um"] = 0
        return self._render_layers(appearances, t_s)

    def render_tails(self, t_s: float = 0.0) -> Float32Array:
        """Return the (layers, height, width) thickness of the tails."""
        appearances = self._appearances.copy()
        appearances["primitive_stop"] = appearances["primitive_start"]
        return self._render_layers(appearances, t_s)

    def render_tail_mask(self) -> Float32Array:
        """Return an image with 1 on the centre lines of the tails."""
        return render_tail_mask(
            (FIELD_SIDE_PX, FIELD_SIDE_PX),
            self._appearances,
            np.arange(len(self._appearances)),
            self.positions_px,
            self._pose,
            UM_PER_PX,
        )

    def _render_layers(self, appearances: NDArray[Any], t_s: float) -> Float32Array:
        layers = np.zeros((LAYER_COUNT, FIELD_SIDE_PX, FIELD_SIDE_PX), np.float32)
        beat_rad = self._pose.beat_phase_rad + 2 * np.pi * appearances["beat_hz"] * t_s
        pose = self._pose._replace(beat_phase_rad=beat_rad)
        positions_px = self.positions_px + pose.velocity_um_s * t_s / UM_PER_PX
        for index, layer in enumerate(layers):
            rows = np.flatnonzero(self._layers == index)
            render_objects(
                layer,
                appearances,
                self._primitives,
                rows,
                positions_px[rows],
                pose.select_rows(rows),
                self._gains[rows],
                UM_PER_PX,
                0.0,
                0.0,
                self._exposure_s,
            )
        return layers

    def _sample_positions(self, rng: Generator) -> NDArray[np.complex128]:
        """Return uniform positions, except that some heads touch the preceding one, or debris."""
        xy_px = rng.uniform(0, FIELD_SIDE_PX, (len(self.sizes), 2))
        positions_px = xy_px[:, 0] + 1j * xy_px[:, 1]
        is_touching = rng.random(self.head_count) < rng.uniform(0, 0.3)
        for row in np.flatnonzero(is_touching[1:]) + 1:
            distance_px = HEAD_LENGTH_PX * self.sizes[row] * rng.uniform(0.5, 1.3)
            direction = np.exp(2j * np.pi * rng.random())
            positions_px[row] = positions_px[row - 1] + distance_px * direction
        if self.head_count:
            debris_rows = np.arange(self.head_count, len(self.sizes))
            adhering_count = rng.binomial(self.head_count, rng.uniform(0, 0.3))
            for row in rng.permutation(debris_rows[~self.has_tail[debris_rows]])[:adhering_count]:
                head_row = rng.integers(self.head_count)
                distance_px = HEAD_LENGTH_PX * self.sizes[head_row] * rng.uniform(0.3, 1.2)
                direction = np.exp(2j * np.pi * rng.random())
                positions_px[row] = positions_px[head_row] + distance_px * direction
        return np.asarray(positions_px)


def _sample_kinds(size: float, rng: Generator) -> NDArray[np.str_]:
    """Return "cell", or a key of `DebrisMix`, for each object."""
    counts = {"cell": int(sample_log_uniform(4, 60, rng) / size**1.3), "oval": 0}
    if rng.random() < 0.08:
        counts["cell"] = 0
    if rng.random() < 0.25:
        counts["oval"] = int(rng.integers(1, 9))
    abundance = sample_log_uniform(0.15, 2.2, rng)
    for kind, mean_count in _MEAN_DEBRIS_COUNTS.items():
        counts[kind] = rng.poisson(abundance * rng.exponential(mean_count))
    counts["speck"] += 1
    if rng.random() < 0.04:
        counts["bead"] += int(rng.integers(10, 60))
    return np.repeat(list(counts), list(counts.values()))
