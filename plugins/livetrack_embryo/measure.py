"""Trophectoderm measurements from a mask."""

import math
from typing import NamedTuple, Self

import numpy as np

from livetrack.plugin import BoolArray
from livetrack_embryo.crop import compute_convex_hull_mask

_SECTOR_COUNT = 72
_MIN_CAVITY_FRACTION = 0.25


class EmbryoMeasurements(NamedTuple):
    """Sizes in pixels."""

    area: float
    thickness: float
    """Outer minus inner radius, each of a circle with the enclosed area."""
    diameter: float
    """Of a circle with the area of the mask's convex hull."""

    @classmethod
    def from_mask(cls, ring: BoolArray) -> Self:
        """Measure a mask."""
        area, body = int(ring.sum()), int(compute_convex_hull_mask(ring).sum())
        outer, inner = math.sqrt(body / math.pi), math.sqrt((body - area) / math.pi)
        return cls(area, outer - inner, 2 * outer)


def is_solid(ring: BoolArray) -> bool:
    """Return True if a mask fills so much of its convex hull that it encloses no cavity."""
    return bool(ring.sum() > (1 - _MIN_CAVITY_FRACTION) * compute_convex_hull_mask(ring).sum())


def compute_angular_coverage(ring: BoolArray) -> float:
    """Return the fraction of directions from a mask's centre in which it has a pixel."""
    if not ring.any():
        return 0.0
    offsets = np.argwhere(ring) - np.argwhere(compute_convex_hull_mask(ring)).mean(axis=0)
    sectors = np.histogram(np.arctan2(*offsets.T), _SECTOR_COUNT, (-np.pi, np.pi))[0]
    return float(np.mean(sectors > 0))
