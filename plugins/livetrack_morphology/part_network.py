"""The part network on ONNX Runtime: from a field to a probability map of each `Channel`."""

from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack.errors import LimitError
from livetrack.plugin import GreyImage, Model, UInt8Array
from livetrack_morphology.channels import CHANNEL_COUNT, WORKING_UM_PER_PX

PARTS_FILE_NAME = "parts.onnx"
MAX_UM_PER_PX = 0.3
MAX_FIELD_AREA_UM2 = 500**2

_STRIDE_PX = 16
_TILE_PX = 768
_TILE_MARGIN_PX = 64
_BACKGROUND_STEP_PX = 16
_BACKGROUND_WINDOW_STEPS = 15


class PartMaps(NamedTuple):
    """A field at `WORKING_UM_PER_PX`."""

    image: UInt8Array
    """RGB."""
    probabilities: UInt8Array
    """Shape (channels, rows, columns), where 255 is a probability of 1."""

    def sample_channel(self, channel: Any, points_um: Any) -> Any:
        """Return the probability at the nearest pixel of each point, x + iy, or 0 outside."""
        rows, columns = (
            np.rint(values / WORKING_UM_PER_PX).astype(np.intp)
            for values in (np.imag(points_um), np.real(points_um))
        )
        height, width = self.probabilities.shape[1:]
        is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return self.probabilities[channel, rows % height, columns % width] * (is_inside / 255)

    def measure_edge_distance_um(self, points_um: Any) -> float:
        """Return the least distance of any point from the field's edge; negative if outside."""
        height_um, width_um = np.subtract(self.image.shape[:2], 1) * WORKING_UM_PER_PX
        x_um, y_um = np.real(points_um), np.imag(points_um)
        return float(np.min([x_um, y_um, width_um - x_um, height_um - y_um]))


def convert_to_image_px(points_um: Any, um_per_px: float) -> Any:
    """Convert points of a `PartMaps`, x + iy, to (..., 2) pixels of its source image."""
    coordinates_um = np.stack([np.real(points_um), np.imag(points_um)], axis=-1)
    return (coordinates_um + WORKING_UM_PER_PX / 2) / um_per_px - 0.5


def predict_parts(model: Model, image: UInt8Array, um_per_px: float) -> PartMaps:
    """Resample an RGB field, and run the network on it in tiles.

    Raises:
        LimitError: The pixels are too large, or the field is too large or too small.
    """
    height_um, width_um = np.multiply(image.shape[:2], um_per_px)
    if um_per_px > MAX_UM_PER_PX:
        raise LimitError(f"pixels are over {MAX_UM_PER_PX} µm; use a stronger objective")
    if height_um * width_um > MAX_FIELD_AREA_UM2 or min(height_um, width_um) < 2:
        raise LimitError(
            f"the field is {width_um:.0f} by {height_um:.0f} µm, and must be from 2 µm wide to "
            f"{MAX_FIELD_AREA_UM2:,} µm²; check the pixel size"
        )
    zoom = um_per_px / WORKING_UM_PER_PX
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    working: Any = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=interpolation)
    height, width = working.shape[:2]
    absorption = 1 - cv2.divide(working, estimate_background(working), dtype=cv2.CV_32F)
    padding = (0, -height % _STRIDE_PX), (0, -width % _STRIDE_PX)
    absorption = np.pad(absorption.transpose(2, 0, 1), ((0, 0), *padding), "edge")
    probabilities = np.empty((CHANNEL_COUNT, *absorption.shape[1:]), np.uint8)
    for top, left in product(range(0, height, _TILE_PX), range(0, width, _TILE_PX)):
        row, column = max(top - _TILE_MARGIN_PX, 0), max(left - _TILE_MARGIN_PX, 0)
        extent_px = _TILE_PX + _TILE_MARGIN_PX
        tile = model.run(absorption[None, :, row : top + extent_px, column : left + extent_px])[0]
        levels = cv2.convertScaleAbs(tile.reshape(-1, tile.shape[-1]), alpha=255)
        inner = levels.reshape(tile.shape)[:, top - row :, left - column :][:, :_TILE_PX, :_TILE_PX]
        probabilities[:, top : top + _TILE_PX, left : left + _TILE_PX] = inner
    return PartMaps(working, probabilities[:, :height, :width])


def estimate_background(image: GreyImage) -> Any:
    """Return the level of the empty slide at each pixel, as a local median of at least 1."""
    size = [max(side // _BACKGROUND_STEP_PX, 1) for side in image.shape[1::-1]]
    coarse = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    margin = _BACKGROUND_WINDOW_STEPS // 2
    # `medianBlur` replicates the border, which would give an object there most of the weight.
    padded = cv2.copyMakeBorder(coarse, margin, margin, margin, margin, cv2.BORDER_REFLECT)
    median = cv2.medianBlur(padded, _BACKGROUND_WINDOW_STEPS)[margin:-margin, margin:-margin]
    smooth = cv2.blur(median.clip(1).astype(np.float32), (3, 3))
    return cv2.resize(smooth, image.shape[1::-1])
