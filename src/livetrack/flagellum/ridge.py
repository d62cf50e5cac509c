"""A ridge filter that is evaluated only where a path needs it. Points are x + iy, in pixels."""

from typing import Any

import cv2
import numpy as np

from livetrack.core.arrays import Float32Array, GreyImage
from livetrack.core.jit.decorators import fastmath_kernel, inline_kernel, kernel
from livetrack.flagellum.parameters import RIDGE

MAX_OFFSET = 3
"""A line is found up to this many samples from the centre of a profile."""
_FLANK_OFFSET = 3
PROFILE_CENTRE = MAX_OFFSET + 1 + _FLANK_OFFSET
PROFILE_LENGTH = 2 * PROFILE_CENTRE + 1
_MIN_SMOOTHING_PX = 0.5
_HEAD_SAMPLE_COUNT = 8
_EDGE_MARGIN_PX = 0.01
"""Exceeds the rounding error of any coordinate in single precision."""


def compute_sample_spacing(um_per_px: float) -> float:
    """Return the spacing of the samples across a line, in µm, for a pixel size."""
    return min(max(2 * um_per_px, RIDGE.min_spacing_um), RIDGE.max_spacing_um)


def prepare_image(pixels: GreyImage, um_per_px: float) -> tuple[Float32Array, int]:
    """Return the binned and smoothed image that the kernels sample, and its bin factor."""
    spacing_um = compute_sample_spacing(um_per_px)
    bin_factor = max(min(int(spacing_um / um_per_px + 0.1), min(pixels.shape) // 8), 1)
    image = pixels.astype(np.float32)
    if bin_factor > 1:
        height, width = (side // bin_factor for side in pixels.shape)
        cropped = image[: height * bin_factor, : width * bin_factor]
        image = np.asarray(cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA))
    sigma_px = max(RIDGE.smoothing * spacing_um / (um_per_px * bin_factor), _MIN_SMOOTHING_PX)
    side = 2 * round(2 * sigma_px) + 1
    cv2.GaussianBlur(image, (side, side), sigma_px, image)
    return image, bin_factor


@inline_kernel
def sample_image(image: Float32Array, x: float, y: float) -> float:
    """Interpolate bilinearly. A point outside the image has the value of the nearest edge."""
    x = min(max(x, 0.0), image.shape[1] - 1 - _EDGE_MARGIN_PX)
    y = min(max(y, 0.0), image.shape[0] - 1 - _EDGE_MARGIN_PX)
    return float(_interpolate(image, np.float32(x), np.float32(y)))


@fastmath_kernel
def _interpolate(image: Float32Array, x: np.float32, y: np.float32) -> Any:
    """Interpolate bilinearly at a point whose four neighbours are in the image."""
    left, top = np.int32(x), np.int32(y)
    x_weight, y_weight = x - np.float32(left), y - np.float32(top)
    column, row = np.uint64(left), np.uint64(top)
    next_column, next_row = column + np.uint64(1), row + np.uint64(1)
    upper = image[row, column] + x_weight * (image[row, next_column] - image[row, column])
    lower = image[next_row, column] + x_weight * (
        image[next_row, next_column] - image[next_row, column]
    )
    return upper + y_weight * (lower - upper)


@inline_kernel
def sample_profile(
    image: Float32Array, centre: complex, along: complex, profile: Float32Array
) -> None:
    """Sample the intensity across a line.

    Args:
        image: From `prepare_image`.
        centre: Position of `profile[PROFILE_CENTRE]`.
        along: Direction of the line, with the length of the sample spacing.
        profile: (PROFILE_LENGTH,) output, whose index increases in the direction `1j * along`.
    """
    radius_px = (PROFILE_CENTRE + 1) * (abs(along.real) + abs(along.imag)) + 1
    height, width = image.shape
    if radius_px < centre.real < width - radius_px and radius_px < centre.imag < height - radius_px:
        # Most profiles need no clipping of their coordinates.
        dx, dy = np.float32(along.real), np.float32(along.imag)
        for index in range(PROFILE_LENGTH):
            offset = np.float32(index - PROFILE_CENTRE)
            x, y = np.float32(centre.real) - offset * dy, np.float32(centre.imag) + offset * dx
            total = _interpolate(image, x - dx, y - dy) + _interpolate(image, x + dx, y + dy)
            profile[index] = np.float32(0.5) * total
        return
    for index in range(PROFILE_LENGTH):
        middle = centre + (index - PROFILE_CENTRE) * 1j * along
        before, after = middle - along, middle + along
        profile[index] = 0.5 * (
            sample_image(image, before.real, before.imag)
            + sample_image(image, after.real, after.imag)
        )


@inline_kernel
def compute_response(profile: Float32Array, index: int) -> tuple[float, float]:
    """Return a sample's excess over its two flanks, and half the difference between the flanks."""
    left = 0.5 * (profile[index - _FLANK_OFFSET] + profile[index - _FLANK_OFFSET + 1])
    right = 0.5 * (profile[index + _FLANK_OFFSET] + profile[index + _FLANK_OFFSET - 1])
    return profile[index] - 0.5 * (left + right), 0.5 * abs(left - right)


@kernel
def sample_responses(image: Float32Array, spacing_px: float) -> Float32Array:
    """Return the response's magnitude at positions and angles that cover the image evenly."""
    responses = np.empty(RIDGE.noise_sample_count, np.float32)
    profile = np.empty(PROFILE_LENGTH, np.float32)
    for index in range(len(responses)):
        # Multiples of the golden ratio are a low-discrepancy sequence.
        x = (index * 0.6180339887) % 1 * image.shape[1]
        y = (index + 0.5) / len(responses) * image.shape[0]
        along = spacing_px * complex(np.cos(index), np.sin(index))
        sample_profile(image, complex(x, y), along, profile)
        responses[index] = abs(compute_response(profile, PROFILE_CENTRE)[0])
    return responses


def estimate_noise(image: Float32Array, spacing_px: float) -> float:
    """Return the magnitude of the response to the background, in grey levels."""
    responses = sample_responses(image, spacing_px)
    rank = int(RIDGE.noise_quantile * len(responses))
    responses.partition(rank)
    return max(float(responses[rank]), RIDGE.min_noise)


@inline_kernel
def measure_head_contrast(image: Float32Array, centre: complex, radius_px: float) -> float:
    """Return the mean absolute difference between a head's centre and a circle around it."""
    centre_value = sample_image(image, centre.real, centre.imag)
    total = 0.0
    for index in range(_HEAD_SAMPLE_COUNT):
        angle = 2 * np.pi * index / _HEAD_SAMPLE_COUNT
        x, y = centre.real + radius_px * np.cos(angle), centre.imag + radius_px * np.sin(angle)
        total += abs(sample_image(image, x, y) - centre_value)
    return total / _HEAD_SAMPLE_COUNT
