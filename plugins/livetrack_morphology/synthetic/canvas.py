"""Optical densities and labels of a field while it is rendered."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack_morphology.channels import CHANNEL_COUNT

UNLABELLED = CHANNEL_COUNT
"""The bit of pixels whose parts are unknown, which training ignores."""
_OVERSAMPLING = 3
_FRACTION_BITS = 4


class Region(NamedTuple):
    """A rectangle of the canvas."""

    slices: tuple[slice, slice]
    points_um: Any
    """The position of each pixel, as x + iy."""


class Canvas:
    """A field of `shape` pixels. Points are complex numbers, x + iy, in micrometres."""

    def __init__(self, shape: tuple[int, int], um_per_px: float) -> None:
        self.shape, self.um_per_px = shape, um_per_px
        self.density = np.zeros((3, *shape), np.float32)
        self.labels = np.zeros(shape, np.int32)
        """A bit for each `Channel`, and `UNLABELLED`."""
        rows, columns = np.indices(shape, np.float32) * np.float32(um_per_px)
        self._points_um = columns + 1j * rows

    def sample_point(self, rng: np.random.Generator, margin_um: float = 0) -> complex:
        """Return a random point within `margin_um` of the field."""
        size_um = np.multiply(self.shape[::-1], self.um_per_px)
        return complex(*rng.uniform(-margin_um, size_um + margin_um))

    def get_region(self, points_um: Any, margin_um: float) -> Region | None:
        """Return the part of the canvas within `margin_um` of the points' bounding box, if any."""
        rows, columns = (
            slice(
                max(int((np.min(values) - margin_um) / self.um_per_px), 0),
                max(int((np.max(values) + margin_um) / self.um_per_px) + 2, 0),
            )
            for values in (np.imag(points_um), np.real(points_um))
        )
        region = Region((rows, columns), self._points_um[rows, columns])
        return region if region.points_um.size else None

    def compute_coverage(self, region: Region, polygons_um: Any) -> Any:
        """Return the fraction of each pixel of `region` in the union of (n, vertices) polygons."""
        rows, columns = region.points_um.shape
        fine = np.zeros((rows * _OVERSAMPLING, columns * _OVERSAMPLING), np.uint8)
        points = (polygons_um - region.points_um[0, 0]) / self.um_per_px * _OVERSAMPLING
        vertices = np.stack([points.real, points.imag], axis=-1) + (_OVERSAMPLING - 1) / 2
        for polygon in (vertices * 2**_FRACTION_BITS).round().astype(np.int32):
            cv2.fillPoly(fine, [polygon], 255, cv2.LINE_8, _FRACTION_BITS)
        # `fillPoly` includes every boundary pixel, which adds half a fine pixel on each side.
        outer, inner = (
            cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32)
            for mask in (fine, cv2.erode(fine, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))))
        )
        return (outer + inner) / 510

    def add_density(self, region: Region, amount: Any, colour: Any) -> None:
        """Add `amount`, of the region's shape, times the RGB optical density `colour`."""
        self.density[:, *region.slices] += amount * np.asarray(colour, np.float32)[:, None, None]

    def add_label(self, region: Region, bit: int, mask: Any) -> None:
        """Set `bit` where `mask`, of the region's shape, is true."""
        self.labels[region.slices] |= mask.astype(np.int32) << bit

    def add_point_label(self, point_um: complex, bit: int, radius_um: float) -> None:
        """Set `bit` within a disc."""
        if region := self.get_region(point_um, radius_um):
            self.add_label(region, bit, abs(region.points_um - point_um) < radius_um)
