"""The four background models that Masdiyasa et al. (2018) compare with the Gaussian mixture."""

import math

import numpy as np

from livetrack.core.arrays import Float32Array, UInt8Array
from livetrack.core.jit.decorators import fastmath_kernel
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.protocol import compute_learning_rate
from livetrack.detect.parameters import BACKGROUND

_MOVING_AVERAGE_WEIGHTS = 0.5, 0.3, 0.2
"""From the newest frame to the oldest."""
_SEARCH_BLOCK_PX = 64
"""Pixels that are compared together until each matches a sample, usually the first."""
_PIXEL_COST_US = 5e-4
_DENSITY_PIXEL_COST_US = 5e-3


class SingleGaussian:
    """One running Gaussian per pixel, updated with every value."""

    _time_constant_s = BACKGROUND.single_gaussian_time_constant_s
    _foreground_weight = 1.0
    """Weight of foreground values in the variance."""

    def __init__(self, first_image: Float32Array, noise: float) -> None:
        self._min_variance = noise**2
        variance = np.full_like(first_image, BACKGROUND.initial_variance_factor * noise**2)
        self.state = np.stack([first_image, variance], axis=1)
        self._frame_count = 1

    def segment_foreground(
        self,
        image: Float32Array,
        gain: float,
        dt_s: float,
        mask: UInt8Array,
        executor: RangeExecutor,
    ) -> None:
        """Classify and learn an image, as `BackgroundModel` specifies."""
        self._frame_count += 1
        rate = compute_learning_rate(dt_s, self._frame_count, self._time_constant_s)
        scalars = np.array([gain, rate, self._foreground_weight, self._min_variance], np.float32)
        executor.map_ranges(
            lambda start, stop: _apply_single_gaussian(
                self.state, image, scalars, mask, start, stop
            ),
            len(image),
            image.shape[1] * _PIXEL_COST_US,
        )


class WrenGaussian(SingleGaussian):
    """Running Gaussian whose variance is updated only by background values (Wren et al. 1997)."""

    _time_constant_s = BACKGROUND.time_constant_s
    _foreground_weight = 0.0


class KernelDensity:
    """Kernel density estimate from the recent values of each pixel (Elgammal et al. 2000)."""

    def __init__(self, first_image: Float32Array, noise: float) -> None:
        self.state = np.repeat(first_image[:, np.newaxis], BACKGROUND.density_sample_count, axis=1)
        self._frame_count = 1
        # The Gaussian kernel decays so fast that the nearest sample determines whether the density
        # exceeds the threshold. One distance therefore replaces a sum of exponentials.
        peak_density = 1 / (BACKGROUND.density_sample_count * math.sqrt(2 * math.pi))
        match_sigmas = math.sqrt(2 * math.log(peak_density / BACKGROUND.min_density))
        self._match_distance = noise * match_sigmas

    def segment_foreground(
        self,
        image: Float32Array,
        gain: float,
        dt_s: float,
        mask: UInt8Array,
        executor: RangeExecutor,
    ) -> None:
        """Classify and learn an image, as `BackgroundModel` specifies."""
        oldest_index = self._frame_count % BACKGROUND.density_sample_count
        self._frame_count += 1
        executor.map_ranges(
            lambda start, stop: _apply_kernel_density(
                self.state, oldest_index, image, gain, self._match_distance, mask, start, stop
            ),
            len(image),
            image.shape[1] * _DENSITY_PIXEL_COST_US,
        )


class MovingAverage:
    """Weighted mean of the previous three frames."""

    def __init__(self, first_image: Float32Array, noise: float) -> None:
        self.state = np.repeat(first_image[:, np.newaxis], len(_MOVING_AVERAGE_WEIGHTS), axis=1)
        variance_gain = 1 + sum(weight**2 for weight in _MOVING_AVERAGE_WEIGHTS)
        self._match_distance = noise * math.sqrt(BACKGROUND.match_threshold * variance_gain)

    def segment_foreground(
        self,
        image: Float32Array,
        gain: float,
        dt_s: float,
        mask: UInt8Array,
        executor: RangeExecutor,
    ) -> None:
        """Classify and learn an image, as `BackgroundModel` specifies."""
        executor.map_ranges(
            lambda start, stop: _apply_moving_average(
                self.state, image, gain, self._match_distance, mask, start, stop
            ),
            len(image),
            image.shape[1] * _PIXEL_COST_US,
        )


@fastmath_kernel
def _apply_single_gaussian(
    state: Float32Array,
    image: Float32Array,
    scalars: Float32Array,
    mask: UInt8Array,
    start: int,
    stop: int,
) -> None:
    gain, rate, foreground_weight, min_variance = scalars
    for y in range(start, stop):
        mean, variance = state[y, 0], state[y, 1]
        for x in range(len(mean)):
            error = image[y, x] * gain - mean[x]
            is_foreground = error * error >= np.float32(BACKGROUND.match_threshold) * variance[x]
            mask[y, x] = is_foreground
            mean[x] += rate * error
            step = rate * foreground_weight if is_foreground else rate
            variance[x] = max(variance[x] + step * (error * error - variance[x]), min_variance)


@fastmath_kernel
def _apply_kernel_density(
    samples: Float32Array,
    oldest_index: int,
    image: Float32Array,
    gain: float,
    match_distance: float,
    mask: UInt8Array,
    start: int,
    stop: int,
) -> None:
    sample_count, width = samples.shape[1:]
    for y in range(start, stop):
        for left in range(0, width, _SEARCH_BLOCK_PX):
            right = left + _SEARCH_BLOCK_PX
            values = image[y, left:right]
            is_unmatched = mask[y, left:right]
            is_unmatched[:] = 1
            for offset in range(sample_count):
                sample = samples[y, (oldest_index + offset) % sample_count, left:right]
                any_unmatched = np.uint8(0)
                for x in range(len(is_unmatched)):
                    distance = abs(values[x] * np.float32(gain) - sample[x])
                    is_unmatched[x] &= distance >= np.float32(match_distance)
                    any_unmatched |= is_unmatched[x]
                if not any_unmatched:
                    break
        for x in range(width):
            samples[y, oldest_index, x] = image[y, x] * gain


@fastmath_kernel
def _apply_moving_average(
    history: Float32Array,
    image: Float32Array,
    gain: float,
    match_distance: float,
    mask: UInt8Array,
    start: int,
    stop: int,
) -> None:
    weights = _MOVING_AVERAGE_WEIGHTS
    for y in range(start, stop):
        newest, middle, oldest = history[y, 0], history[y, 1], history[y, 2]
        for x in range(len(newest)):
            value = image[y, x] * np.float32(gain)
            background = weights[0] * newest[x] + weights[1] * middle[x] + weights[2] * oldest[x]
            mask[y, x] = abs(value - background) >= match_distance
            newest[x], middle[x], oldest[x] = value, newest[x], middle[x]
