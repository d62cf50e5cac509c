"""Detection of heads in a crop of one head, or in a field of a stained smear."""

import math
from typing import Any, Literal

import cv2
import numpy as np

from livetrack.errors import LimitError
from livetrack.plugin import FloatArray, GreyImage
from livetrack_morphology.heads import SegmentedHead, compute_distance_transform, segment_head

Layout = Literal["auto", "crop", "field"]
MAX_OBJECTS = 3000

_MAX_CROP_SIZE_PX = 320
_MAX_CROP_HEAD_LENGTHS = 7
"""An image is a crop if its side is within either this or `_MAX_CROP_SIZE_PX`."""
_HEAD_UM = 4.5
_BACKGROUND_SIZE_PX = 96
_MIN_ABSORPTION = 0.15
_MIN_RELATIVE_WIDTH = 0.5
"""Relative to the typical head width. Tails and specks are thinner."""
_WINDOW_WIDTHS = 5.5
_MIDPIECE_END = 1.4
"""Distance from the head's centre to the end of the midpiece, in head lengths."""


def detect_heads(image: GreyImage, layout: Layout = "auto") -> tuple[list[SegmentedHead], bool]:
    """Return the objects in a grey or RGB image, and whether it was treated as a field."""
    central_head, side_px = segment_head(image), max(image.shape[:2])
    crop_heads = [central_head] if central_head else []
    if layout == "crop" or (layout == "auto" and side_px <= _MAX_CROP_SIZE_PX):
        return crop_heads, False
    positions, width_px = _find_candidates(image if image.ndim == 2 else image[..., 1])
    heads = sorted(
        segment_heads_at(image, positions, width_px).values(), key=lambda head: head.centre_px[1]
    )
    lengths_px = [head.length_px for head in crop_heads + heads]
    if (
        layout == "auto"
        and crop_heads
        and heads
        and side_px <= _MAX_CROP_HEAD_LENGTHS * np.median(lengths_px)
    ):
        return crop_heads, False
    return heads, True


def segment_heads_at(
    image: GreyImage, positions_px: FloatArray, width_px: float
) -> dict[int, SegmentedHead]:
    """Segment the objects at known positions, without duplicates and midpieces.

    Args:
        image: Grey or RGB image.
        positions_px: Array of shape (n, 2), x and y in image pixels.
        width_px: Typical head width.

    Returns:
        Each object, keyed by the first row of `positions_px` that lies on it.
    """
    if len(positions_px) > MAX_OBJECTS:
        raise LimitError(f"over {MAX_OBJECTS:,} objects; use a thinner smear or a smaller field")
    heads, occupied = {}, np.zeros(image.shape[:2], np.uint8)
    inside = np.round(positions_px).astype(int).clip(0, np.subtract(occupied.shape[::-1], 1))
    for index, (x, y) in enumerate(inside.tolist()):
        if not occupied[y, x] and (head := segment_head_at(image, x, y, width_px)):
            column, row = head.centre_px.round().astype(int)
            if not occupied[row, column]:
                cv2.fillConvexPoly(occupied, cv2.convexHull(head.outline_px.astype(np.int32)), 1)
                heads[index] = head
    midpieces = _find_midpieces(heads, occupied.shape)
    return {index: head for index, head in heads.items() if index not in midpieces}


def is_crop_size(shape: tuple[int, ...], um_per_px: float) -> bool:
    """Return True if an image of `shape` is small enough to be the crop of a human head."""
    return max(shape[:2]) <= max(_MAX_CROP_SIZE_PX, _MAX_CROP_HEAD_LENGTHS * _HEAD_UM / um_per_px)


def is_truncated(head: SegmentedHead, shape: tuple[int, ...]) -> bool:
    """Return True if a head touches the edge of an image of `shape`."""
    return bool(
        (head.outline_px < 2).any() or (head.outline_px > np.subtract(shape[1::-1], 3)).any()
    )


def segment_head_at(image: GreyImage, x: int, y: int, width_px: float) -> SegmentedHead | None:
    """Segment the object at pixel `x`, `y`, in a window that suits a head of `width_px`."""
    radius_px = math.ceil(width_px * _WINDOW_WIDTHS / 2)
    left, top = max(x - radius_px, 0), max(y - radius_px, 0)
    return segment_head(
        image[top : y + radius_px, left : x + radius_px], (left, top), (x - left, y - top)
    )


def _find_midpieces(heads: dict[int, SegmentedHead], shape: tuple[int, ...]) -> set[int]:
    """Return the keys of objects directly behind a wider one, which are swollen midpieces."""
    midpiece_mask, midpiece_rows = np.zeros(shape, np.uint8), set()
    for index, head in sorted(heads.items(), key=lambda pair: -pair[1].width_px):
        centre, end = head.centre_px + np.outer([0, _MIDPIECE_END * head.length_px], head.tailward)
        if midpiece_mask[round(centre[1]), round(centre[0])]:
            midpiece_rows.add(index)
        else:
            endpoints = np.array([centre, end], np.int32)
            cv2.polylines(midpiece_mask, [endpoints], False, 1, math.ceil(head.width_px / 2))
    return midpiece_rows


def _find_candidates(green: GreyImage) -> tuple[Any, float]:
    """Return the thickest points of the stain, thickest first, and the typical head width."""
    light = cv2.GaussianBlur(green.astype(np.float32), (0, 0), 1)
    stain = 1 - light / np.maximum(_estimate_background(light), 1)
    dark = stain[stain > _MIN_ABSORPTION]
    if not dark.size:
        return np.zeros((0, 2)), 0.0
    depth = compute_distance_transform(
        stain > max(0.4 * float(np.percentile(dark, 95)), _MIN_ABSORPTION)
    )
    maxima = (depth >= cv2.dilate(depth, np.ones((9, 9), np.uint8))) & (depth > 1.5)
    positions = cv2.connectedComponentsWithStats(maxima.astype(np.uint8))[3][1:].round().astype(int)
    widths = 2 * depth[positions[:, 1], positions[:, 0]]
    if not widths.any():
        return np.zeros((0, 2)), 0.0
    # Weight by width and absorption, so that numerous thin objects do not set the median.
    weights = widths * stain[positions[:, 1], positions[:, 0]].clip(_MIN_ABSORPTION) ** 4
    typical_width_px = float(np.quantile(widths, 0.5, weights=weights, method="inverted_cdf"))
    order = np.argsort(-widths, kind="stable")
    return positions[
        order[widths[order] >= _MIN_RELATIVE_WIDTH * typical_width_px]
    ], typical_width_px


def _estimate_background(light: Any) -> Any:
    """Estimate the uneven illumination of the empty slide."""
    scale = _BACKGROUND_SIZE_PX / max(light.shape)
    size = [max(round(side * scale), 1) for side in light.shape[::-1]]
    small = cv2.resize(light, size, interpolation=cv2.INTER_AREA)
    small = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8))
    return cv2.resize(small, light.shape[::-1])
