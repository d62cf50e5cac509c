"""Overlay of a trophectoderm mask on its image."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from livetrack.plugin import BoolArray, UInt8Array

_YELLOW = (240, 228, 66)
_TINT_OPACITY = 0.18
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def find_outlines(ring: BoolArray) -> Sequence[Any]:
    """Return the outer and inner contours, each of shape (n, 1, 2) in image pixels."""
    return cv2.findContours(ring.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_TC89_KCOS)[0]


def draw_overlay(rgb: UInt8Array, ring: BoolArray, caption: str) -> UInt8Array:
    """Draw a mask and a caption in place, and return `rgb`.

    Args:
        rgb: Image of shape (height, width, 3).
        ring: Mask of shape (height, width).
        caption: Text drawn into the image, so that copies of the file retain it.
    """
    height, width = ring.shape
    line_px = max(round(min(height, width) / 400), 1)
    rgb[ring] = rgb[ring] * (1 - _TINT_OPACITY) + np.multiply(_YELLOW, _TINT_OPACITY)
    cv2.drawContours(rgb, find_outlines(ring), -1, _YELLOW, line_px, cv2.LINE_AA)
    scale = min(0.95 * width / cv2.getTextSize(caption, _FONT, 1, 1)[0][0], height / 900)
    (text_width, text_height), baseline = cv2.getTextSize(caption, _FONT, scale, line_px)
    rgb[-(text_height + 2 * baseline) :, : text_width + 2 * baseline] //= 3
    cv2.putText(
        rgb, caption, (baseline, height - baseline), _FONT, scale, (255,) * 3, line_px, cv2.LINE_AA
    )
    return rgb
