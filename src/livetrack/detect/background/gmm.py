"""Mixture of three Gaussians per pixel (Stauffer and Grimson 1999)."""

from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import Float32Array, IntArray, UInt8Array
from livetrack.core.detections import BackgroundVariance
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.core.jit.simd import (
    VECTOR_WIDTH,
    FloatVector,
    MaskVector,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    pack_mask,
    prefetch_element,
    store_vector,
)
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.protocol import compute_learning_rate
from livetrack.detect.parameters import BACKGROUND

_PLANE_COUNT = 8
(
    _RESIDUAL_WEIGHT,
    _MEAN_1,
    _VARIANCE_1,
    _THIRD_WEIGHT_FRACTION,
    _MEAN_2,
    _VARIANCE_2,
    _MEAN_3,
    _VARIANCE_3,
) = range(_PLANE_COUNT)
"""Planes of the state, with the components ranked by weight / σ. `_RESIDUAL_WEIGHT` is the total
weight of the second and third, and `_THIRD_WEIGHT_FRACTION` is the third's fraction of that."""
_MIN_WEIGHT = 1e-6
"""Stops the decay of a weight before it becomes denormal, which is slow."""
_PREFETCH_DISTANCE_PX = 1024
_PIXEL_COST_US = 1e-3


class _Component(NamedTuple):
    """One Gaussian for each pixel of a vector."""

    weight: FloatVector
    mean: FloatVector
    variance: FloatVector


class _UpdateParameters(NamedTuple):
    gain: np.float32
    learning_rate: np.float32
    min_variance: np.float32


class GaussianMixture:
    """Background model that classifies and updates every pixel in every frame.

    Memory traffic dominates the cost. A value that matches the first component leaves the stored
    form of the other two unchanged, so they are loaded only after a miss.
    """

    def __init__(self, first_image: Float32Array, noise: float) -> None:
        height, width = first_image.shape
        # Rows are padded to whole vectors. Odd sizes map the planes to different cache sets.
        row_count = height | 1
        column_count = (-(-width // VECTOR_WIDTH) | 1) * VECTOR_WIDTH
        planes = allocate_aligned(_PLANE_COUNT * row_count, column_count)
        planes = planes.reshape(_PLANE_COUNT, row_count, column_count)
        planes[_MEAN_1, :height, :width] = first_image
        initial_variance = BACKGROUND.initial_variance_factor * noise**2
        planes[_VARIANCE_1] = planes[_VARIANCE_2] = planes[_VARIANCE_3] = initial_variance
        self.state = planes[:, :height, :width].swapaxes(0, 1)
        self._min_variance = np.float32(noise**2)
        self._frame_count = 1

    def get_variance(self) -> BackgroundVariance:
        """Return a view of the variance of each pixel's first component."""
        initial_excess = (BACKGROUND.initial_variance_factor - 1) / self._frame_count
        noise_variance = float(self._min_variance) * (1 + initial_excess)
        return BackgroundVariance(self.state[:, _VARIANCE_1], noise_variance)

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
        rate = compute_learning_rate(dt_s, self._frame_count)
        parameters = _UpdateParameters(np.float32(gain), np.float32(rate), self._min_variance)
        executor.map_ranges(
            lambda start, stop: _apply_mixture(self.state, image, parameters, mask, start, stop),
            len(image),
            image.shape[1] * _PIXEL_COST_US,
        )


@kernel
def _apply_mixture(
    state: Float32Array,
    image: Float32Array,
    parameters: _UpdateParameters,
    mask: UInt8Array,
    start: int,
    stop: int,
) -> None:
    """Process rows `start:stop`. Misses are deferred by one row while their state is prefetched."""
    miss_columns = np.empty((2, image.shape[1] // VECTOR_WIDTH + 1), np.int64)
    deferred_count = 0
    for y in range(start, stop + 1):
        miss_count = 0
        if y < stop:
            miss_count = _update_first_component(state, image, parameters, mask, y, miss_columns)
        for k in range(max(miss_count, deferred_count)):
            if k < miss_count:
                for plane in range(_THIRD_WEIGHT_FRACTION, _PLANE_COUNT):
                    prefetch_element(state, (y, plane, miss_columns[y % 2, k]))
            if k < deferred_count:
                x = miss_columns[(y - 1) % 2, k]
                _update_all_components(state, image, parameters, mask, y - 1, x)
        deferred_count = miss_count


@inline_kernel
def _update_first_component(
    state: Float32Array,
    image: Float32Array,
    parameters: _UpdateParameters,
    mask: UInt8Array,
    y: int,
    miss_columns: IntArray,
) -> int:
    """Update the vectors of row `y` in which every pixel matches its first component.

    Returns:
        The number of other vectors, whose columns are written to `miss_columns[y % 2]`.
    """
    miss_count = 0
    for x in range(0, image.shape[1], VECTOR_WIDTH):
        valid_count = image.shape[1] - x
        for plane in range(_THIRD_WEIGHT_FRACTION):
            prefetch_element(state, (y, plane, x + _PREFETCH_DISTANCE_PX))
        prefetch_element(image, (y + 1, x))
        prefetch_element(mask, (y + 1, x))
        residual = load_vector(state, (y, _RESIDUAL_WEIGHT, x), VECTOR_WIDTH)
        mean = load_vector(state, (y, _MEAN_1, x), VECTOR_WIDTH)
        variance = load_vector(state, (y, _VARIANCE_1, x), VECTOR_WIDTH)
        error = load_vector(image, (y, x), valid_count) * parameters.gain - mean
        is_miss = error * error >= BACKGROUND.match_threshold * variance
        # Misses are too frequent for branch prediction, so they get a rate of 0 instead.
        has_miss = pack_mask(is_miss) != 0
        rate = parameters.learning_rate * np.float32(not has_miss)
        residual = np.maximum(residual - residual * rate, _MIN_WEIGHT)
        mean, variance = _update_moments(
            mean, variance, error, rate / (1 - residual), parameters.min_variance
        )
        store_vector(state, (y, _RESIDUAL_WEIGHT, x), VECTOR_WIDTH, residual)
        store_vector(state, (y, _MEAN_1, x), VECTOR_WIDTH, mean)
        store_vector(state, (y, _VARIANCE_1, x), VECTOR_WIDTH, variance)
        store_vector(mask, (y, x), valid_count, is_miss)
        miss_columns[y % 2, miss_count] = x
        miss_count += has_miss
    return miss_count


@inline_kernel
def _update_all_components(
    state: Float32Array,
    image: Float32Array,
    parameters: _UpdateParameters,
    mask: UInt8Array,
    y: int,
    x: int,
) -> None:
    """Update the first matching component of each pixel of a vector, or else replace the third."""
    valid_count = image.shape[1] - x
    value = load_vector(image, (y, x), valid_count) * parameters.gain
    residual = load_vector(state, (y, _RESIDUAL_WEIGHT, x), VECTOR_WIDTH)
    third_fraction = load_vector(state, (y, _THIRD_WEIGHT_FRACTION, x), VECTOR_WIDTH)
    first = _load_component(state, y, _MEAN_1, x, 1 - residual)
    second = _load_component(state, y, _MEAN_2, x, residual - residual * third_fraction)
    third = _load_component(state, y, _MEAN_3, x, residual * third_fraction)

    matches_first = _match_component(first, value)
    matches_second = _match_component(second, value) & ~matches_first
    matches_third = _match_component(third, value) & ~(matches_first | matches_second)
    is_background = (
        matches_first
        | (matches_second & (first.weight < BACKGROUND.background_weight_fraction))
        | (matches_third & (first.weight + second.weight < BACKGROUND.background_weight_fraction))
    )
    store_vector(mask, (y, x), valid_count, ~is_background)

    first = _adapt_component(first, value, matches_first, parameters)
    second = _adapt_component(second, value, matches_second, parameters)
    replacement = _Component(
        weight=broadcast_scalar(max(parameters.learning_rate, _MIN_WEIGHT)),
        mean=value,
        variance=broadcast_scalar(BACKGROUND.initial_variance_factor * parameters.min_variance),
    )
    third = _select_component(
        matches_first | matches_second | matches_third,
        _adapt_component(third, value, matches_third, parameters),
        replacement,
    )
    second, third = _sort_components(second, third)
    first, second = _sort_components(first, second)
    second, third = _sort_components(second, third)

    residual = second.weight + third.weight
    normalised_residual = residual / (first.weight + residual)
    store_vector(state, (y, _RESIDUAL_WEIGHT, x), VECTOR_WIDTH, normalised_residual)
    store_vector(state, (y, _THIRD_WEIGHT_FRACTION, x), VECTOR_WIDTH, third.weight / residual)
    _store_component(state, y, _MEAN_1, x, first)
    _store_component(state, y, _MEAN_2, x, second)
    _store_component(state, y, _MEAN_3, x, third)


@inline_kernel
def _load_component(
    state: Float32Array, y: int, mean_plane: int, x: int, weight: FloatVector
) -> _Component:
    mean = load_vector(state, (y, mean_plane, x), VECTOR_WIDTH)
    variance = load_vector(state, (y, mean_plane + 1, x), VECTOR_WIDTH)
    return _Component(weight, mean, variance)


@inline_kernel
def _store_component(
    state: Float32Array, y: int, mean_plane: int, x: int, component: _Component
) -> None:
    store_vector(state, (y, mean_plane, x), VECTOR_WIDTH, component.mean)
    store_vector(state, (y, mean_plane + 1, x), VECTOR_WIDTH, component.variance)


@inline_kernel
def _match_component(component: _Component, value: FloatVector) -> MaskVector:
    error = value - component.mean
    return error * error < BACKGROUND.match_threshold * component.variance


@inline_kernel
def _adapt_component(
    component: _Component, value: FloatVector, is_match: MaskVector, parameters: _UpdateParameters
) -> _Component:
    rate = parameters.learning_rate
    increment = np.where(is_match, rate, 0)
    weight = np.maximum(component.weight - component.weight * rate + increment, _MIN_WEIGHT)
    error = value - component.mean
    mean, variance = _update_moments(
        component.mean, component.variance, error, increment / weight, parameters.min_variance
    )
    return _Component(weight, mean, variance)


@inline_kernel
def _update_moments(
    mean: FloatVector,
    variance: FloatVector,
    error: FloatVector,
    step: FloatVector,
    min_variance: np.float32,
) -> tuple[FloatVector, FloatVector]:
    """Return the new mean and variance.

    A `step` of rate / weight averages the values that have matched (Power and Schoonees 2002).
    """
    new_variance = np.maximum(variance + step * (error * error - variance), min_variance)
    return mean + step * error, new_variance


@inline_kernel
def _sort_components(a: _Component, b: _Component) -> tuple[_Component, _Component]:
    """Return the two components in descending order of weight / σ, for each pixel."""
    is_sorted = a.weight * a.weight * b.variance >= b.weight * b.weight * a.variance
    return _select_component(is_sorted, a, b), _select_component(is_sorted, b, a)


@inline_kernel
def _select_component(condition: MaskVector, a: _Component, b: _Component) -> _Component:
    """Return `a` where `condition` is true and `b` elsewhere."""
    return _Component(
        np.where(condition, a.weight, b.weight),
        np.where(condition, a.mean, b.mean),
        np.where(condition, a.variance, b.variance),
    )
