"""Difference-of-Gaussians filter at the scale of a head, and its sub-pixel peaks."""

import math
from functools import partial

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray, IntArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.core.jit.simd import (
    VECTOR_WIDTH,
    FloatVector,
    allocate_aligned,
    load_vector,
    pack_mask,
    prefetch_element,
    store_vector,
    to_fixed_tuple,
    trailing_zeros,
)
from livetrack.core.threads import RangeExecutor
from livetrack.detect.binning import BinnedImage
from livetrack.detect.parameters import PEAKS

PEAK_COLUMN_COUNT = 6
PEAK_X, PEAK_Y, PEAK_HEIGHT, PEAK_COS, PEAK_SIN, PEAK_WIDTH = range(PEAK_COLUMN_COUNT)
"""Columns of a table of peaks, in binned pixels and grey levels. `PEAK_COS` and `PEAK_SIN` are the
elongation, e·cos 2θ and e·sin 2θ. `PEAK_WIDTH` is the height over the curvature, in pixels²."""

_RADIUS_PX = 5
"""Of both Gaussians, each in its own pixels. It is part of the kernels' types."""
_TAP_COUNT = _RADIUS_PX + 1
_RESAMPLING_VARIANCE_PX2 = 1.0
"""Blur of halving an image (1/4) and interpolating it linearly (3/4)."""
_FILTER_PIXEL_COST_US = 4e-4
_SEARCH_PIXEL_COST_US = 2e-4
_INITIAL_PEAK_CAPACITY = 256


class DifferenceOfGaussians:
    """Filter that responds to head-sized blobs in a binned image.

    The wide Gaussian is computed at half resolution, which takes an eighth of the arithmetic.
    """

    def __init__(self, binned_image: BinnedImage) -> None:
        self._binned_image = binned_image
        narrow_sigma_px = PEAKS.narrow_sigma_units * binned_image.px_per_unit
        wide_sigma_px = PEAKS.wide_sigma_units * binned_image.px_per_unit
        narrow = _compute_gaussian_taps(narrow_sigma_px)
        wide = _compute_gaussian_taps(math.sqrt(wide_sigma_px**2 - _RESAMPLING_VARIANCE_PX2) / 2)
        self._narrow_taps = narrow[_RADIUS_PX:]
        self._wide_taps = wide[_RADIUS_PX:]
        height, width = binned_image.pixels.shape
        self.response = allocate_aligned(height, width)
        self._halved = allocate_aligned((height + 1) // 2, (width + 1) // 2)
        doubled = np.interp(np.arange(2 * len(wide) - 1) / 2, np.arange(len(wide)), wide) / 2
        narrow = np.pad(narrow, _RADIUS_PX)
        impulse_response = np.outer(narrow, narrow) - np.outer(doubled, doubled)
        self.noise_gain = float(np.linalg.norm(impulse_response))
        """Noise of the response relative to that of a binned pixel."""

    def compute_response(self, executor: RangeExecutor) -> None:
        """Filter the current pixels of the binned image into `response`."""
        image, halved = self._binned_image.pixels, self._halved
        _halve_image(image, halved)
        executor.map_ranges(
            partial(_filter_rows, image, halved, self._narrow_taps, self._wide_taps, self.response),
            len(halved),
            2 * image.shape[1] * _FILTER_PIXEL_COST_US,
        )

    def find_peaks(self, sign: int, min_height: float, executor: RangeExecutor) -> FloatArray:
        """Return the table of maxima of `sign` × `response` above `min_height`, in row order."""
        tables = executor.map_ranges(
            partial(_find_peaks_in_rows, self.response, sign, min_height),
            len(self.response),
            self.response.shape[1] * _SEARCH_PIXEL_COST_US,
        )
        return tables[0] if len(tables) == 1 else np.concatenate(tables)


def _compute_gaussian_taps(sigma_px: float) -> Float32Array:
    taps = np.exp(-0.5 * (np.arange(-_RADIUS_PX, _RADIUS_PX + 1) / sigma_px) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@kernel
def _halve_image(image: Float32Array, out: Float32Array) -> None:
    """Set `out` to the means of 2×2 blocks. An odd last row or column is repeated."""
    height, width = image.shape
    quarter = np.float32(0.25)
    for y in range(len(out)):
        upper, lower, row = image[2 * y], image[min(2 * y + 1, height - 1)], out[y]
        row[-1] = 2 * quarter * (upper[-1] + lower[-1])
        for x in range(width // 2):
            left, right = np.uint64(2 * x), np.uint64(2 * x + 1)
            row[x] = quarter * ((upper[left] + lower[left]) + (upper[right] + lower[right]))


@kernel
def _filter_rows(
    image: Float32Array,
    halved: Float32Array,
    narrow_taps: Float32Array,
    wide_taps: Float32Array,
    out: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Set rows `2 * start:2 * stop` of `out` to the narrow blur minus the wide one.

    The taps are those from the centre outwards, and edges are mirrored. Intermediate results are
    single rows, so they stay in the cache.
    """
    height, width = image.shape
    narrow_tuple = to_fixed_tuple(narrow_taps, _TAP_COUNT)
    wide_tuple = to_fixed_tuple(wide_taps, _TAP_COUNT)
    row_offsets = np.empty(2 * _RADIUS_PX + 1, np.int64)
    buffer = allocate_aligned(5, (width // VECTOR_WIDTH + 3) * VECTOR_WIDTH)
    padded, coarse = buffer[3], buffer[4]
    for j in range(start - 1, stop + 1):
        # Rows 0 to 2 of the buffer hold the last three rows of the wide blur, at full width.
        _blur_vertically(halved, _reflect_index(j, len(halved)), wide_tuple, row_offsets, padded)
        for x in range(0, halved.shape[1], VECTOR_WIDTH):
            blurred = _blur_horizontally(padded, x, wide_tuple)
            store_vector(coarse, (x + 1,), VECTOR_WIDTH, blurred)
        _double_row(coarse, halved.shape[1], buffer[j % 3])
        if j <= start:
            continue
        for y in range(2 * j - 2, min(2 * j, height)):
            near, far = (j - 1) % 3, (j - 2 + 2 * (y % 2)) % 3
            _blur_vertically(image, y, narrow_tuple, row_offsets, padded)
            for x in range(0, width, VECTOR_WIDTH):
                prefetch_element(image, (y + _RADIUS_PX + 2, x))
                wide = 0.75 * load_vector(buffer, (near, x), VECTOR_WIDTH)
                wide += 0.25 * load_vector(buffer, (far, x), VECTOR_WIDTH)
                narrow = _blur_horizontally(padded, x, narrow_tuple)
                store_vector(out, (y, x), width - x, narrow - wide)


@inline_kernel
def _blur_vertically(
    image: Float32Array,
    y: int,
    taps: tuple[np.float32, ...],
    row_offsets: IntArray,
    padded: Float32Array,
) -> None:
    """Write the blur of row `y` to `padded` from `VECTOR_WIDTH` on, and mirror both of its ends."""
    height, width = image.shape
    for k in range(len(row_offsets)):
        row_offsets[k] = _reflect_index(y + k - _RADIUS_PX, height) * width
    for x in range(0, width, VECTOR_WIDTH):
        count = width - x
        total = taps[0] * load_vector(image, (0, row_offsets[_RADIUS_PX] + x), count)
        for k in range(1, _TAP_COUNT):
            above = load_vector(image, (0, row_offsets[_RADIUS_PX - k] + x), count)
            below = load_vector(image, (0, row_offsets[_RADIUS_PX + k] + x), count)
            total += taps[k] * (above + below)
        store_vector(padded, (VECTOR_WIDTH + x,), VECTOR_WIDTH, total)
    for k in range(_RADIUS_PX):
        padded[VECTOR_WIDTH - 1 - k] = padded[VECTOR_WIDTH + _reflect_index(-1 - k, width)]
        padded[VECTOR_WIDTH + width + k] = padded[VECTOR_WIDTH + _reflect_index(width + k, width)]


@inline_kernel
def _blur_horizontally(padded: Float32Array, x: int, taps: tuple[np.float32, ...]) -> FloatVector:
    centre = VECTOR_WIDTH + x
    total: FloatVector = taps[0] * load_vector(padded, (centre,), VECTOR_WIDTH)
    for k in range(1, _TAP_COUNT):
        left = load_vector(padded, (centre - k,), VECTOR_WIDTH)
        total += taps[k] * (left + load_vector(padded, (centre + k,), VECTOR_WIDTH))
    return total


@inline_kernel
def _double_row(padded: Float32Array, count: int, out: Float32Array) -> None:
    """Interpolate `count` values, which start at `padded[1]`, to twice as many."""
    padded[0], padded[count + 1] = padded[1], padded[count]
    near, far = np.float32(0.75), np.float32(0.25)
    for x in range(count):
        centre = near * padded[np.uint64(x + 1)]
        out[np.uint64(2 * x)] = centre + far * padded[np.uint64(x)]
        out[np.uint64(2 * x + 1)] = centre + far * padded[np.uint64(x + 2)]


@inline_kernel
def _reflect_index(index: int, size: int) -> int:
    return max(0, min(max(index, -1 - index), 2 * size - 1 - index, size - 1))


@kernel
def _find_peaks_in_rows(
    response: Float32Array, sign: int, min_height: float, start: int, stop: int
) -> FloatArray:
    """Return the table of local maxima in rows `start:stop`."""
    width = response.shape[1]
    peaks = np.empty((_INITIAL_PEAK_CAPACITY, PEAK_COLUMN_COUNT))
    peak_count = 0
    for y in range(start, stop):
        if peak_count + width > len(peaks):
            peaks = np.concatenate((peaks, np.empty((len(peaks) + width, PEAK_COLUMN_COUNT))))
        peak_count = _append_row_peaks(
            response, np.float32(sign), np.float32(min_height), y, peaks, peak_count
        )
    return peaks[:peak_count].copy()


@inline_kernel
def _append_row_peaks(
    response: Float32Array,
    sign: np.float32,
    min_height: np.float32,
    y: int,
    peaks: FloatArray,
    peak_count: int,
) -> int:
    """Write the maxima of row `y` to `peaks` from row `peak_count`, and return the new count."""
    height, width = response.shape
    top, bottom = max(y - 1, 0), min(y + 1, height - 1)
    for x in range(0, width, VECTOR_WIDTH):
        valid_count = width - x
        prefetch_element(response, (y + 2, x))
        value = sign * load_vector(response, (y, x), valid_count)
        max_neighbour = np.maximum(
            sign * load_vector(response, (top, x), valid_count),
            sign * load_vector(response, (bottom, x), valid_count),
        )
        if x > 0 and valid_count > VECTOR_WIDTH:
            west = sign * load_vector(response, (y, x - 1), VECTOR_WIDTH)
            east = sign * load_vector(response, (y, x + 1), VECTOR_WIDTH)
            max_neighbour = np.maximum(np.maximum(max_neighbour, west), east)
        candidate_bits = pack_mask((value > min_height) & (value >= max_neighbour))
        while candidate_bits:
            column = x + trailing_zeros(candidate_bits)
            peak_count += _fit_peak(response, sign, column, y, peaks, peak_count)
            candidate_bits &= candidate_bits - 1
    return peak_count


@inline_kernel
def _fit_peak(
    response: Float32Array, sign: np.float32, x: int, y: int, peaks: FloatArray, row: int
) -> bool:
    """Fit a quadratic to 3×3 pixels. For a compact maximum, set `peaks[row]` and return True."""
    left, right = max(x - 1, 0), min(x + 1, response.shape[1] - 1)
    top, bottom = max(y - 1, 0), min(y + 1, response.shape[0] - 1)
    value = sign * response[y, x]
    west, east = sign * response[y, left], sign * response[y, right]
    north, south = sign * response[top, x], sign * response[bottom, x]
    north_west, north_east = sign * response[top, left], sign * response[top, right]
    south_west, south_east = sign * response[bottom, left], sign * response[bottom, right]
    # Among equal neighbours, the first in row-major order is the peak.
    is_tied = (x > 0 and west == value) or (y > 0 and max(north_west, north, north_east) == value)
    if is_tied or max(west, east, north_west, north_east, south_west, south_east) > value:
        return False
    # The negated Hessian.
    xx = 2 * value - west - east
    yy = 2 * value - north - south
    xy = (north_east + south_west - north_west - south_east) / 4
    elongation_cos, elongation_sin = (yy - xx) / (xx + yy), -2 * xy / (xx + yy)
    if not elongation_cos**2 + elongation_sin**2 < PEAKS.max_elongation**2:  # Also rejects NaN.
        return False
    gradient_x, gradient_y = (east - west) / 2, (south - north) / 2
    dx = min(max((yy * gradient_x - xy * gradient_y) / (xx * yy - xy**2), -1.0), 1.0)
    dy = min(max((xx * gradient_y - xy * gradient_x) / (xx * yy - xy**2), -1.0), 1.0)
    peaks[row, PEAK_X], peaks[row, PEAK_Y] = x + dx, y + dy
    peaks[row, PEAK_HEIGHT] = value + (gradient_x * dx + gradient_y * dy) / 2
    peaks[row, PEAK_COS], peaks[row, PEAK_SIN] = elongation_cos, elongation_sin
    peaks[row, PEAK_WIDTH] = value / (xx + yy)
    return True
