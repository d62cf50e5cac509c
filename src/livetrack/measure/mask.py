"""A user's mask: its rasterization for each frame, and its conversion from an image."""

import cv2
import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray
from livetrack.core.frame import Capture, Frame
from livetrack.errors import ConfigurationError, LimitError
from livetrack.measure.settings import MAX_MASK_VERTICES, MaskSettings, Region

_FRACTION_BITS = 4
"""Precision of the vertices that OpenCV receives."""


class ImageMask:
    """The pixels that `MaskSettings` excludes, which follow the ROI and binning of the frames."""

    def __init__(self, settings: MaskSettings) -> None:
        self.is_empty = settings.is_empty
        self._settings = settings
        self._geometry: tuple[object, ...] | None = None
        self._is_excluded = np.zeros((0, 0), np.bool_)

    def get_excluded_pixels(self, frame: Frame) -> BoolArray | None:
        """Return the excluded pixels of a frame, or None if there is no mask.

        Raises:
            ConfigurationError: The mask does not fit the first frame, or excludes all of it.
        """
        if self.is_empty:
            return None
        capture, shape = frame.capture, frame.pixels.shape
        if (geometry := (capture.roi_px, capture.binning, shape)) != self._geometry:
            self._is_excluded = rasterize_mask(self._settings, shape, capture)
            if self._geometry is None:
                self._check_first_frame(frame)
            self._geometry = geometry
        return self._is_excluded

    def find_excluded_points(self, frame: Frame, xy_um: FloatArray) -> BoolArray:
        """Return whether each of (n, 2) positions on the sample is in an excluded pixel."""
        is_excluded = self.get_excluded_pixels(frame)
        if is_excluded is None:
            return np.zeros(len(xy_um), np.bool_)
        x, y = np.rint(frame.capture.sample_to_image(xy_um)).astype(np.int64).T
        indices = np.ravel_multi_index((y, x), is_excluded.shape, mode="clip")
        return np.asarray(is_excluded.take(indices))

    def _check_first_frame(self, frame: Frame) -> None:
        check_mask_size(self._settings, frame.pixels.shape, frame.capture)
        if self._is_excluded.all():
            height, width = frame.pixels.shape
            raise ConfigurationError(
                f"The mask excludes all {width}×{height} pixels of the image. Check mask.include "
                "and mask.exclude."
            )


def check_mask_size(settings: MaskSettings, shape: tuple[int, ...], capture: Capture) -> None:
    """Raise `ConfigurationError` if a mask was made for another size than an uncropped image's."""
    height, width = (side * capture.binning for side in shape)
    if (size_px := settings.size_px) and size_px != (width, height) and capture.roi_px == (0, 0):
        raise ConfigurationError(
            f"The mask is for images of {size_px[0]}×{size_px[1]} pixels, but these have "
            f"{width}×{height}. Draw it on one of these images."
        )


def rasterize_mask(settings: MaskSettings, shape: tuple[int, ...], capture: Capture) -> BoolArray:
    """Return the excluded pixels of an image. Where regions overlap, the smallest applies."""
    is_excluded = np.full(shape, bool(settings.include), np.uint8)
    polygons = [
        *((_convert_to_polygon(region), 0) for region in settings.include),
        *((_convert_to_polygon(region), 1) for region in settings.exclude),
    ]
    polygons.sort(key=lambda entry: -cv2.contourArea(entry[0].astype(np.float32)))
    for xy_px, value in polygons:
        image_px = (xy_px - capture.roi_px - (capture.binning - 1) / 2) / capture.binning
        vertices = np.rint(image_px * 2**_FRACTION_BITS).astype(np.int32)
        cv2.fillPoly(is_excluded, [vertices], value, shift=_FRACTION_BITS)
    return is_excluded.view(np.bool_)


def _convert_to_polygon(region: Region) -> FloatArray:
    """Return the (n, 2) vertices of a region, as centres of its outermost pixels."""
    values = np.array(region, float)
    if values.ndim == 2:
        return values
    left, top = values[:2]
    right, bottom = values[:2] + values[2:] - 1
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def trace_mask(is_included: BoolArray) -> MaskSettings:
    """Convert a mask of the full sensor to polygons, so that results do not depend on its file.

    Raises:
        LimitError: The outlines have more than `MAX_MASK_VERTICES` vertices.
    """
    included, excluded = _trace_components(is_included), _trace_components(~is_included)
    if (vertex_count := sum(map(len, included + excluded))) > MAX_MASK_VERTICES:
        raise LimitError(
            f"The mask's outlines have {vertex_count:,} corners, which exceeds the limit of "
            f"{MAX_MASK_VERTICES:,}. Paint solid black and white regions."
        )
    height, width = is_included.shape
    return MaskSettings(include=included, exclude=excluded, size_px=(width, height))


def _trace_components(mask: BoolArray) -> list[list[list[float]]]:
    """Return the outer boundary of each connected region, with at least three vertices."""
    contours, hierarchy = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    return [
        np.resize(contour, (max(len(contour), 3), 2)).tolist()
        for index, contour in enumerate(contours)
        if hierarchy[0, index, 3] < 0  # It has no parent, so it is not a hole.
    ]
