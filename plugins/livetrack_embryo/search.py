"""Multi-scale search for blastocysts in an image."""

import math

import cv2
import numpy as np

from livetrack.plugin import Float32Array, GreyImage
from livetrack_embryo.crop import EMBRYO_FRACTION, CropWindow, select_largest_component
from livetrack_embryo.ensemble import EnsembleMember

_WINDOW_SIDE_FRACTIONS = (1.15, 0.62, 0.33, 0.18)
"""Relative to the image's shorter side. A window detects embryos of at least half its side."""
_MIN_WINDOW_SIDE_PX = 48
_SEARCH_IMAGE_SIZE_PX = 600
_MIN_BODY_FRACTION = 0.08
"""Minimum fraction of a window that is predicted as blastocyst, for a candidate."""
_MIN_FILL_FRACTION = 0.6
"""Minimum fraction of the circle in a fitted window that is predicted as blastocyst."""
_MAX_FAILURE_COUNT = 6


def find_blastocysts(member: EnsembleMember, image: GreyImage) -> list[CropWindow]:
    """Locate the blastocysts of the largest scale at which there are any.

    Args:
        member: The network to search with.
        image: Grey image.

    Returns:
        A fitted window for each, in order of distance from the image's centre.
    """
    downsampling = math.ceil(min(image.shape) / _SEARCH_IMAGE_SIZE_PX)
    small = cv2.resize(
        image, None, fx=1 / downsampling, fy=1 / downsampling, interpolation=cv2.INTER_AREA
    )
    sides_px = (fraction * min(small.shape) for fraction in _WINDOW_SIDE_FRACTIONS)
    levels = (
        _search_at_scale(member, small, side) for side in sides_px if side >= _MIN_WINDOW_SIDE_PX
    )
    matches = next(filter(None, levels), [])
    matches.sort(key=lambda window: math.dist(window[:2], np.divide(small.shape[::-1], 2)))
    edge_px = (downsampling - 1) / 2
    return [
        CropWindow(x * downsampling + edge_px, y * downsampling + edge_px, s * downsampling)
        for x, y, s in matches
    ]


def _search_at_scale(member: EnsembleMember, image: GreyImage, side_px: float) -> list[CropWindow]:
    rows, columns = (_compute_window_centres(length, side_px) for length in image.shape)
    windows = [CropWindow(x, y, side_px) for y in rows for x in columns]
    bodies = member.predict_windows(image, windows)[:, 1]
    body_fractions = (bodies > 0.5).mean(axis=(1, 2))
    matches: list[CropWindow] = []
    failure_count = 0
    for index in np.argsort(-body_fractions):
        if body_fractions[index] < _MIN_BODY_FRACTION or failure_count == _MAX_FAILURE_COUNT:
            break
        if _is_new(candidate := _fit_window(windows[index], bodies[index]), matches):
            window = _confirm_window(member, image, candidate)
            if window is None:
                failure_count += 1
            elif _is_new(window, matches):
                matches.append(window)
    return matches


def _compute_window_centres(length_px: int, side_px: float) -> list[float]:
    """Return window centres along one axis, at most a third of `side_px` apart."""
    half_range_px = max(length_px - EMBRYO_FRACTION * side_px, 0) / 2
    steps = round(3 * half_range_px / side_px + 0.3)
    return [
        length_px / 2 + half_range_px * step / max(steps, 1) for step in range(-steps, steps + 1)
    ]


def _confirm_window(
    member: EnsembleMember, image: GreyImage, window: CropWindow
) -> CropWindow | None:
    for _ in range(3):
        body = member.predict_windows(image, [window])[0, 1]
        if (body > 0.5).mean() < _MIN_BODY_FRACTION:
            return None
        window = _fit_window(window, body)
    fill = (
        body[select_largest_component(body > 0.5)].sum()
        / body.size
        / (math.pi / 4 * EMBRYO_FRACTION**2)
    )
    return window if fill >= _MIN_FILL_FRACTION else None


def _fit_window(window: CropWindow, body: Float32Array) -> CropWindow:
    return CropWindow.from_mask(select_largest_component(body > 0.5)).to_image_coordinates(
        window, len(body)
    )


def _is_new(window: CropWindow, matches: list[CropWindow]) -> bool:
    return all(
        math.dist(window[:2], old[:2]) > EMBRYO_FRACTION / 2 * old.side_px for old in matches
    )
