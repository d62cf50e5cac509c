"""The objects of a sample: the kind and the nominal parameters of each."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.simulate.scene import Scene

StringArray = NDArray[np.str_]
ValueRange = tuple[float, float]


class SwimParameters(NamedTuple):
    """The uniform distributions of one kind of motile cell, which avoid the class boundaries."""

    speed_um_s: ValueRange
    beat_hz: ValueRange
    lateral_speed_ratio: ValueRange
    """Mean lateral speed of the head, relative to its forward speed."""
    amplitude_um: ValueRange
    """Added to the amplitude that follows from `lateral_speed_ratio`."""
    turning_rad_s: float


SWIM_PARAMETERS = {
    "slp": SwimParameters((31, 80), (7, 16), (0.8, 1.55), (0, 0), 0.3),
    "ssp": SwimParameters((12.5, 21), (3, 8), (0.8, 1.5), (0, 0), 0.25),
    "nsp": SwimParameters((14, 21), (5, 10), (3.2, 5.0), (0, 0), 0.55),
    "np": SwimParameters((0.3, 3), (2, 6), (0, 0), (2.2, 3.5), 0.6),
    "stuck": SwimParameters((0, 0), (2, 10), (0, 0), (0, 0), 0.0),
    "hyperactivated": SwimParameters((33, 48), (8.5, 11), (0, 0), (5.2, 6.5), 0.7),
}
_STUCK_WAVE_RAD = 0.6


@dataclass(frozen=True, slots=True)
class Population:
    """Columns with one row per object."""

    kind: StringArray
    """A key of `Mix` or of `DebrisMix`."""
    grade: StringArray
    """WHO grade a, b, c or d; empty for debris."""
    speed_um_s: FloatArray
    """Speed along the average path, without the drift."""
    beat_hz: FloatArray
    """Frequency of whole beat cycles. BCF is twice this."""
    amplitude_um: FloatArray
    """Mean peak distance of the head from the average path. ALH is twice this."""
    turning_rad_s: FloatArray
    """Typical turning rate of the average path."""
    size: FloatArray
    """Size relative to the kind's nominal size."""
    brightness: FloatArray
    """Contrast relative to the kind's nominal contrast."""
    probe: FloatArray
    """Intensity in the probe channel, relative to that of the same cell in the tracked channel."""
    z_um: FloatArray
    """Height above the focal plane."""

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def wave_rad(self) -> FloatArray:
        """Amplitude of the angle of each tail's wave."""
        return np.where(self.kind == "stuck", _STUCK_WAVE_RAD, np.arctan(self.amplitude_um / 2.5))

    def select_rows(self, rows: IntArray) -> Self:
        """Return the objects with the given indices."""
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


def generate_population(scene: Scene, rng: np.random.Generator) -> Population:
    """Return the scene's cells, followed by its debris, with parameters drawn from `rng`."""
    cell_kinds = _apportion_kinds(scene.mix.model_dump(), scene.cells)
    debris_kinds = _apportion_kinds(scene.debris_mix.model_dump(), scene.debris)
    kinds = np.concatenate([cell_kinds, debris_kinds])
    count = len(kinds)
    speed_um_s, beat_hz, amplitude_um, turning_rad_s = np.zeros((4, count))
    for kind, parameters in SWIM_PARAMETERS.items():
        rows = np.flatnonzero(kinds == kind)
        speed_um_s[rows] = rng.uniform(*parameters.speed_um_s, len(rows))
        beat_hz[rows] = rng.uniform(*parameters.beat_hz, len(rows))
        lateral_ratio = rng.uniform(*parameters.lateral_speed_ratio, len(rows))
        amplitude_um[rows] = rng.uniform(*parameters.amplitude_um, len(rows))
        amplitude_um[rows] += lateral_ratio * speed_um_s[rows] / (4 * beat_hz[rows])
        turning_rad_s[rows] = parameters.turning_rad_s
    speed_um_s *= scene.speed
    amplitude_um *= scene.amplitude
    is_cell = np.arange(count) < scene.cells
    size_score, brightness_score = scene.variation * rng.standard_normal((2, count)).clip(-2, 2)
    is_motile = (speed_um_s + amplitude_um > 0) | (kinds == "stuck")
    grade_conditions = [~is_cell, speed_um_s >= 25, speed_um_s >= 5, is_motile]
    return Population(
        kind=kinds,
        grade=np.select(grade_conditions, ["", "a", "b", "c"], "d"),
        speed_um_s=speed_um_s,
        beat_hz=beat_hz * scene.beat,
        amplitude_um=amplitude_um,
        turning_rad_s=turning_rad_s * scene.wander,
        size=np.exp(0.1 * size_score) * np.where(is_cell, scene.size, 1),
        brightness=np.exp(0.18 * brightness_score),
        probe=rng.uniform(0.1, 1.0, count) * is_cell,
        z_um=scene.depth_um * rng.triangular(-1, 0, 1, count),
    )


def _apportion_kinds(weights: Mapping[str, float], total: int) -> StringArray:
    """Return `total` keys in proportion to their weights, by the largest remainder method."""
    quotas = total * (np.array(list(weights.values())) / sum(weights.values()))
    counts = np.floor(quotas).astype(np.int64)
    counts[np.argsort(counts - quotas, kind="stable")[: total - counts.sum()]] += 1
    return np.repeat(list(weights), counts)
