"""Estimation of the size of the most prominent objects in an image, without a prior size.

The Laplacian response of a blob is strongest at the blob's scale (Lindeberg 1998). Each level of
the pyramid halves the resolution, so the levels' peak responses sample that curve.
"""

import math

import numpy as np

from livetrack.core.arrays import Float32Array, GreyImage
from livetrack.core.jit.decorators import fastmath_kernel, inline_kernel
from livetrack.measure.parameters import BLOB_SCALE


def estimate_blob_scale_px(pixels: GreyImage) -> float:
    """Return the blob scale (at least 1 pixel), or NaN if no response exceeds the noise."""
    image = pixels
    responses = []
    while min(image.shape) >= BLOB_SCALE.min_pyramid_side_px:
        blurred = _blur_binomial(image)
        responses.append(_compute_top_peak_rms(_find_laplacian_peaks(blurred)))
        image = np.ascontiguousarray(blurred[::2, ::2])
    if not responses:
        return math.nan
    levels = np.arange(len(responses))
    # The highest noise peaks, unlike the typical ones, account for shot noise and hot pixels.
    noise_peak = _compute_top_peak_rms(_find_noise_peaks(pixels))
    noise = BLOB_SCALE.noise_gain * noise_peak * BLOB_SCALE.noise_decay_per_level**levels
    min_response = max(BLOB_SCALE.min_response, BLOB_SCALE.min_contrast * float(image.mean()))
    signal_power = np.square(responses) - np.square(noise) - min_response**2
    if not np.any(signal_power > np.square(noise)):
        return math.nan
    return float(2 ** np.average(levels, weights=signal_power.clip(0) ** 2))


def _compute_top_peak_rms(peaks: Float32Array) -> float:
    """Return the RMS of the few highest peaks, which responds even to a single cell."""
    count = BLOB_SCALE.top_peak_count
    top_peaks = np.partition(peaks, max(len(peaks) - count, 0))[-count:]
    return math.sqrt(top_peaks @ top_peaks / count)


@fastmath_kernel
def _blur_binomial(image: GreyImage) -> Float32Array:
    """Return the 5×5 binomial blur, cropped by two pixels at each edge."""
    height, width = image.shape
    out = np.empty((height - 4, width - 4), np.float32)
    row = np.empty(width, np.float32)
    four, six = np.float32(4), np.float32(6)
    for y in range(height - 4):
        a, b, c, d, e = image[y], image[y + 1], image[y + 2], image[y + 3], image[y + 4]
        for x in range(width):
            outer, inner = np.float32(a[x]) + np.float32(e[x]), np.float32(b[x]) + np.float32(d[x])
            row[x] = outer + four * inner + six * np.float32(c[x])
        output_row = out[y]
        for x in range(width - 4):
            total = row[x] + row[x + 4] + four * (row[x + 1] + row[x + 3]) + six * row[x + 2]
            output_row[x] = total * np.float32(1 / 256)
    return out


@fastmath_kernel
def _find_laplacian_peaks(image: Float32Array) -> Float32Array:
    """Return the maximum absolute Laplacian in each block."""
    height, width = image.shape
    block_side = BLOB_SCALE.block_side_px
    column_maxima = np.zeros(((height - 3) // block_side + 1, width - 2), np.float32)
    for y in range(height - 2):
        above, row, below = image[y], image[y + 1], image[y + 2]
        maxima = column_maxima[y // block_side]
        for x in range(width - 2):
            neighbour_sum = above[x + 1] + below[x + 1] + row[x] + row[x + 2]
            maxima[x] = max(maxima[x], abs(neighbour_sum - np.float32(4) * row[x + 1]))
    return _max_pool_columns(column_maxima)


@fastmath_kernel
def _find_noise_peaks(image: GreyImage) -> Float32Array:
    """Return the maximum absolute ∂⁴/∂x²∂y² in each block, which band-limited signal barely has."""
    height, width = image.shape
    block_side = BLOB_SCALE.block_side_px
    column_maxima = np.zeros(((height - 3) // block_side + 1, width - 2), np.float32)
    dyy = np.empty(width, np.float32)
    two = np.float32(2)
    for y in range(height - 2):
        above, row, below = image[y], image[y + 1], image[y + 2]
        maxima = column_maxima[y // block_side]
        for x in range(width):
            dyy[x] = np.float32(above[x]) + np.float32(below[x]) - two * np.float32(row[x])
        for x in range(width - 2):
            maxima[x] = max(maxima[x], abs(dyy[x] + dyy[x + 2] - two * dyy[x + 1]))
    return _max_pool_columns(column_maxima)


@inline_kernel
def _max_pool_columns(column_maxima: Float32Array) -> Float32Array:
    block_side = BLOB_SCALE.block_side_px
    peaks = np.zeros((len(column_maxima), column_maxima.shape[1] // block_side), np.float32)
    for y in range(len(peaks)):
        for block in range(peaks.shape[1]):
            peak = np.float32(0)
            for k in range(block_side):
                peak = max(peak, column_maxima[y, np.uint64(block * block_side + k)])
            peaks[y, block] = peak
    return peaks.ravel()
