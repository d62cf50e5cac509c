"""Sampling of the image on rings around an object, where a rotation becomes a circular shift."""

import functools

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.core.jit.decorators import fastmath_kernel

# The weights of the network depend on all of the following values.
RING_RADII_UNITS = np.array([0.6, 1.3, 2.0, 2.8, 3.7, 4.8, 6.0, 7.5, 9.2, 11.0, 13.0, 15.0])
RING_COUNT = len(RING_RADII_UNITS)
ANGLE_COUNT = 48
_HALF_SATURATION_CONTRAST = 0.7
_BACKGROUND_RING_COUNT = 4
_BACKGROUND_ITERATION_COUNT = 3
_BACKGROUND_PRECISION = 100
"""Inverse square of the contrast at which a sample has half weight in the background level."""


@functools.lru_cache(8)
def compute_ring_offsets(px_per_unit: float) -> Float32Array:
    """Return the x and y offsets of the samples in binned pixels, of shape (2, rings × angles)."""
    directions = np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT)
    offsets = np.outer(RING_RADII_UNITS * px_per_unit, directions).ravel()
    return np.array([offsets.real, offsets.imag], np.float32)


@fastmath_kernel
def sample_rings(
    image: Float32Array, offsets: Float32Array, xy_px: FloatArray, gain: float
) -> Float32Array:
    """Sample the contrast against the outer rings, compressed to the range ±2.

    The compression preserves a faint tail next to a bright head. Samples outside the image are 0.

    Args:
        image: Binned image.
        offsets: Result of `compute_ring_offsets`.
        xy_px: (n, 2) centres in binned pixels.
        gain: Factor that scales the peak of a typical head to +1.

    Returns:
        An array of shape (n, rings × angles).
    """
    height, width = image.shape
    pixels = image.reshape(-1)
    out = np.empty((len(xy_px), RING_COUNT * ANGLE_COUNT), np.float32)
    is_inside = np.empty(RING_COUNT * ANGLE_COUNT, np.float32)
    one = np.float32(1)
    stride = np.uint32(width)
    right, bottom = np.float32(width - 1.01), np.float32(height - 1.01)
    for row in range(len(xy_px)):
        values = out[row]
        centre_x, centre_y = np.float32(xy_px[row, 0]), np.float32(xy_px[row, 1])
        for k in range(RING_COUNT * ANGLE_COUNT):
            x, y = centre_x + offsets[0, k], centre_y + offsets[1, k]
            is_inside[k] = (x > -one) & (y > -one) & (x < right + one) & (y < bottom + one)
            x, y = min(max(x, np.float32(0)), right), min(max(y, np.float32(0)), bottom)
            u, v = np.float32(np.int32(x)), np.float32(np.int32(y))
            index = np.uint64(np.int32(v)) * stride + np.uint64(np.int32(u))
            above = pixels[index] + (x - u) * (pixels[index + np.uint64(1)] - pixels[index])
            index += stride
            below = pixels[index] + (x - u) * (pixels[index + np.uint64(1)] - pixels[index])
            values[k] = above + (y - v) * (below - above)
        background_level = _estimate_background_level(
            values[-_BACKGROUND_RING_COUNT * ANGLE_COUNT :], np.float32(gain)
        )
        for k in range(RING_COUNT * ANGLE_COUNT):
            value = (values[k] - background_level) * np.float32(gain) * is_inside[k]
            values[k] = np.float32(2) * value / (np.float32(_HALF_SATURATION_CONTRAST) + abs(value))
    return out


@fastmath_kernel
def _estimate_background_level(values: Float32Array, gain: np.float32) -> np.float32:
    """Return an iteratively reweighted mean, which gives little weight to neighbouring objects."""
    level = precision = np.float32(0)
    for _ in range(_BACKGROUND_ITERATION_COUNT):
        weighted_sum = total_weight = np.float32(0)
        for k in range(len(values)):
            weight = np.float32(1) / (np.float32(1) + precision * (values[k] - level) ** 2)
            weighted_sum += weight * values[k]
            total_weight += weight
        level = weighted_sum / total_weight
        precision = np.float32(_BACKGROUND_PRECISION) * gain * gain
    return level
