"""Binning of a frame to a head length of four or five pixels.

Finer pixels do not locate a head more precisely, and the cost of every later stage is per pixel.
"""

import math

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray, GreyImage
from livetrack.core.frame import Frame
from livetrack.core.jit.decorators import fastmath_kernel, inline_kernel, kernel
from livetrack.core.jit.simd import (
    VECTOR_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    prefetch_element,
    store_vector,
)
from livetrack.core.threads import RangeExecutor
from livetrack.detect.parameters import BINNING
from livetrack.errors import ConfigurationError

_PIXEL_COST_US = 1e-4
_TRIMMED_MEAN_OF_UNIT_NOISE = 2 * 0.6574
"""Mean of the lowest 90% of absolute mixed differences, for Gaussian noise with σ = 1."""


class BinnedImage:
    """Buffer for the binned pixels of frames with one geometry."""

    def __init__(self, frame: Frame, head_um: float) -> None:
        """Allocate the buffer for the geometry of `frame`.

        Raises:
            ConfigurationError: A head is too few pixels long, or too large for the image.
        """
        um_per_px = frame.capture.um_per_image_px
        head_px = head_um / um_per_px
        ideal_factor = head_px / BINNING.head_length_units
        self.bin_factor = max(1, int(ideal_factor + BINNING.rounding_offset))
        height, width = (side // self.bin_factor for side in frame.pixels.shape)
        if head_px < BINNING.min_head_px or min(height, width) < BINNING.min_side_px:
            raise ConfigurationError(
                f"A head of {head_um:g} µm is {head_px:.3g} pixels long at {um_per_px:g} µm per "
                f"pixel. Tracking needs at least {BINNING.min_head_px:g} pixels, and a head that "
                "fits in the image. Check `um_per_px` and detect.head_um."
            )
        self.um_per_px = um_per_px * self.bin_factor
        self.px_per_unit = head_px / self.bin_factor / BINNING.head_length_units
        self.pixels: Float32Array = allocate_aligned(height, width)
        self.background_level = 0.0
        """Grey level of the fluid: the interquartile mean of a sample of pixels."""
        self.capture = frame.capture
        """Settings of the latest frame."""
        self._geometry_key = _get_geometry_key(frame)

    @property
    def origin_um(self) -> complex:
        """Position of the top-left binned pixel on the sample, as x + iy."""
        return self.capture.get_binned_origin_um(self.bin_factor)

    def has_same_geometry(self, frame: Frame) -> bool:
        """Return True if `frame` has the buffer's sensor region, scale and pixel type."""
        return _get_geometry_key(frame) == self._geometry_key

    def load_frame(self, frame: Frame, executor: RangeExecutor) -> None:
        """Bin a frame into `pixels`, and update `background_level`."""
        # Writable and read-only arrays are different numba types. Using one avoids a recompile.
        pixels = np.ascontiguousarray(frame.pixels).view()
        pixels.flags.writeable = False
        executor.map_ranges(
            lambda start, stop: _bin_rows(pixels, self.bin_factor, self.pixels, start, stop),
            len(self.pixels),
            pixels.shape[1] * self.bin_factor * _PIXEL_COST_US,
        )
        step = max(1, int(math.sqrt(self.pixels.size / BINNING.level_sample_count)))
        sample = np.sort(self.pixels[step // 2 :: step, step // 2 :: step], axis=None)
        interquartile = sample[len(sample) // 4 : -(len(sample) // 4)]
        self.background_level = float(interquartile.sum()) / len(interquartile)
        self.capture = frame.capture

    def convert_to_sample_um(self, xy_px: FloatArray) -> FloatArray:
        """Convert (n, 2) binned pixels to positions on the sample."""
        x_um, y_um = self.capture.origin_um
        um_per_px = float(self.capture.um_per_image_px)
        return _convert_positions(xy_px, self.bin_factor, um_per_px, x_um, y_um)

    def estimate_noise(self) -> float:
        """Return the standard deviation of the noise of a binned pixel.

        The mixed second difference cancels gradients, and the mean of its lowest 90% excludes the
        cells. Unlike a median, that mean varies smoothly when there are few grey levels.
        """
        step = max(2, int(math.sqrt(self.pixels.size / BINNING.noise_sample_count)))
        upper, lower = self.pixels[:-1:step], self.pixels[1::step]
        differences = np.abs(
            upper[:, :-1:step] - upper[:, 1::step] - lower[:, :-1:step] + lower[:, 1::step]
        ).ravel()
        count = differences.size * 9 // 10
        return float(np.partition(differences, count)[:count].mean()) / _TRIMMED_MEAN_OF_UNIT_NOISE


def _get_geometry_key(frame: Frame) -> tuple[object, ...]:
    capture, pixels = frame.capture, frame.pixels
    return pixels.shape, pixels.dtype, capture.um_per_px, capture.binning, capture.roi_px


@kernel
def _convert_positions(
    xy_px: FloatArray, factor: int, um_per_px: float, origin_x_um: float, origin_y_um: float
) -> FloatArray:
    """Undo the binning and apply `Capture.image_to_sample`, faster than four NumPy calls."""
    centre_px = (factor - 1) / 2
    xy_um = np.empty((len(xy_px), 2))
    for i in range(len(xy_px)):
        xy_um[i, 0] = (xy_px[i, 0] * factor + centre_px) * um_per_px + origin_x_um
        xy_um[i, 1] = (xy_px[i, 1] * factor + centre_px) * um_per_px + origin_y_um
    return xy_um


@fastmath_kernel
def _bin_rows(pixels: GreyImage, factor: int, out: Float32Array, start: int, stop: int) -> None:
    """Set rows `start:stop` of `out` to the means of `factor` × `factor` blocks of `pixels`."""
    column_sums = allocate_aligned(1, out.shape[1] * factor + VECTOR_WIDTH)[0]
    for y in range(start, stop):
        # The common factors are literals, because only a constant stride is vectorised.
        if factor == 1:
            _bin_row(pixels, 1, column_sums, out, y)
        elif factor == 2:
            _bin_row(pixels, 2, column_sums, out, y)
        elif factor == 3:
            _bin_row(pixels, 3, column_sums, out, y)
        else:
            _bin_row(pixels, factor, column_sums, out, y)


@inline_kernel
def _bin_row(
    pixels: GreyImage, factor: int, column_sums: Float32Array, out: Float32Array, y: int
) -> None:
    width = out.shape[1] * factor
    for x in range(0, width, VECTOR_WIDTH):
        total = broadcast_scalar(0)
        for row in range(y * factor, (y + 1) * factor):
            total += load_vector(pixels, (row, x), width - x)
            prefetch_element(pixels, (row + factor, x))
        store_vector(column_sums, (x,), VECTOR_WIDTH, total)
    scale = np.float32(1 / factor**2)
    for x in range(out.shape[1]):
        block_sum = np.float32(0)
        for offset in range(factor):
            block_sum += column_sums[np.uint64(x * factor + offset)]
        out[y, x] = block_sum * scale
