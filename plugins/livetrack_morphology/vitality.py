"""Detection of live and dead heads in eosin-nigrosin and two-colour fluorescence fields."""

import math
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from livetrack.errors import ConfigurationError, LimitError
from livetrack.plugin import UInt8Array
from livetrack_morphology.head_detection import MAX_OBJECTS
from livetrack_morphology.part_network import estimate_background

Assay = Literal["eosin-nigrosin", "fluorescence"]

_WORKING_HEAD_PX = 18
"""Length of a head in the resampled image."""
_MIN_HEAD_PX = 5
_MAX_WORKING_PIXEL_COUNT = 5000**2
_MIN_CONTRAST = 14
"""Minimum difference from the background, in 8-bit levels."""
_MIN_CONTRAST_TO_NOISE = 6
_MAX_HUE_SLOPE = 0.15
"""Per working pixel, where pure red is 1 and pure green is −1."""
_MIN_HALF_WIDTH, _MAX_HALF_WIDTH = 0.19, 0.6
"""Limits of a head's inscribed radius, in head lengths. Tails are thinner, round cells wider."""
_MIN_SEPARATION = 0.52
"""Least distance between the centres of two heads, in head lengths."""
_MAX_FLUORESCENCE_BACKGROUND = 0.3
_MIN_NIGROSIN_BACKGROUND = 0.12
"""Both are relative to the median brightness of the heads."""
_MAX_NIGROSIN_LEVEL = 190


class StainedHead(NamedTuple):
    """A head in image pixels."""

    x_px: float
    y_px: float
    red_ratio: float
    """Red over green for eosin. For fluorescence, red over the brighter of green and blue."""


def find_stained_heads(image: UInt8Array, assay: Assay, head_px: float) -> list[StainedHead]:
    """Return the heads of an RGB field, whose length is about `head_px`.

    Raises:
        LimitError: The heads are too small or too many, or the field is too large or too small.
        ConfigurationError: The background is not that of `assay`.
    """
    zoom = _WORKING_HEAD_PX / head_px
    if head_px < _MIN_HEAD_PX:
        raise LimitError(f"a head is under {_MIN_HEAD_PX} pixels long; use a stronger objective")
    if image[..., 0].size * zoom**2 > _MAX_WORKING_PIXEL_COUNT or min(image.shape[:2]) < head_px:
        raise LimitError("the field is too large or too small for its heads; check the pixel size")
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    working: Any = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=interpolation)
    background = estimate_background(working)
    levels = cv2.GaussianBlur(working.astype(np.float32), (0, 0), 1)
    excess = levels - background
    contrast = (excess if assay == "fluorescence" else abs(excess)).max(axis=2)
    hue = (excess[..., 0] - excess[..., 1:].max(axis=2)) / contrast.clip(_MIN_CONTRAST)
    # A change of hue separates a live head from a dead one that touches it.
    is_uniform = np.hypot(*np.gradient(hue)) < _MAX_HUE_SLOPE
    noise = 1.5 * float(np.median(abs(excess[::4, ::4])))
    rows, columns = _find_centres(contrast, is_uniform, noise)

    colours = cv2.blur(levels, (5, 5))[rows, columns]
    signals = colours - background[rows, columns]
    if assay == "fluorescence":
        red_ratios = signals[:, 0].clip(0) / signals[:, 1:].max(axis=1).clip(1)
        is_head = np.ones(len(colours), bool)
    else:
        red_ratios = colours[:, 0] / colours[:, 1].clip(1)
        # Nigrosin precipitate is darker than the background, and has no eosin's red.
        is_head = (signals[:, 0] > 0) | (colours[:, 0] > 1.25 * colours[:, 1:].max(axis=1))
    _check_background(float(np.median(background[::8, ::8].mean(axis=2))), colours[is_head], assay)
    x_px, y_px = ((values[is_head] + 0.5) / zoom - 0.5 for values in (columns, rows))
    return [
        StainedHead(*head) for head in np.column_stack([x_px, y_px, red_ratios[is_head]]).tolist()
    ]


def _find_centres(contrast: Any, is_uniform: Any, noise: float) -> tuple[Any, Any]:
    """Return the rows and columns of head-sized objects, each thresholded at half its contrast."""
    peak = cv2.dilate(contrast, np.ones((7, 7), np.uint8))
    mask = (contrast > peak / 2) & (peak > max(_MIN_CONTRAST, _MIN_CONTRAST_TO_NOISE * noise))
    mask &= is_uniform
    depth = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    smooth = cv2.GaussianBlur(depth, (0, 0), 1.5)
    is_peak = (smooth >= cv2.dilate(smooth, np.ones((5, 5), np.uint8))) & (
        depth > _MIN_HALF_WIDTH * _WORKING_HEAD_PX
    )
    candidates = np.argwhere(is_peak)
    if len(candidates) > 10 * MAX_OBJECTS:
        raise LimitError(f"over {MAX_OBJECTS:,} heads; use a thinner smear or a smaller field")
    occupied, centres = np.zeros(mask.shape, np.uint8), []
    for row, column in candidates[np.argsort(-smooth[is_peak], kind="stable")].tolist():
        if not occupied[row, column]:
            radius_px = max(_MIN_SEPARATION * _WORKING_HEAD_PX, 1.2 * depth[row, column])
            cv2.circle(occupied, (column, row), math.ceil(radius_px), 1, cv2.FILLED)
            if depth[row, column] < _MAX_HALF_WIDTH * _WORKING_HEAD_PX:
                centres.append((row, column))
    rows, columns = np.array(sorted(centres), int).reshape(-1, 2).T
    return rows, columns


def _check_background(level: float, colours: Any, assay: Assay) -> None:
    ratio = level / max(np.median(colours.max(axis=1)), 1) if len(colours) else math.nan
    if assay == "fluorescence":
        if ratio > _MAX_FLUORESCENCE_BACKGROUND or level > _MAX_NIGROSIN_LEVEL:
            raise ConfigurationError(
                "the background is too bright for fluorescence; check the assay"
            )
    elif ratio < _MIN_NIGROSIN_BACKGROUND:
        raise ConfigurationError("the background is black, as in fluorescence; check the assay")
    elif level > _MAX_NIGROSIN_LEVEL:
        raise ConfigurationError("the background is too bright for nigrosin; check the assay")
