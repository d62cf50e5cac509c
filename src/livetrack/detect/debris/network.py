"""Small convolutional network that scores the resemblance of an object to a sperm head.

It convolves along the rings of `polar_sampling` and pools over the angle, so it is invariant to
rotation.
"""

import math
import zipfile
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.core.jit.decorators import fastmath_kernel, inline_kernel
from livetrack.core.jit.simd import (
    VECTOR_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    store_vector,
)
from livetrack.detect.debris.polar_sampling import ANGLE_COUNT, RING_COUNT
from livetrack.errors import FileFormatError

DEFAULT_WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
# The weights depend on all of the following values.
CONV1_CHANNEL_COUNT = 24
CONV2_CHANNEL_COUNT = 32
HIDDEN_UNIT_COUNT = 32
CONTEXT_FEATURE_COUNT = 2
TAP_COUNT = 3
CONV1_DILATION, CONV2_DILATION = 1, 3
"""Number of angles between the taps of each convolution."""
_REFERENCE_PEAK_WIDTH = 1.4
_LOG_WIDTH_SCALE = 3

_PADDED_ANGLE_COUNT = ANGLE_COUNT + VECTOR_WIDTH
_WEIGHT_SHAPES = {
    "first": (CONV1_CHANNEL_COUNT, RING_COUNT * TAP_COUNT + 1),
    "second": (CONV2_CHANNEL_COUNT, CONV1_CHANNEL_COUNT * TAP_COUNT + 1),
    "hidden": (HIDDEN_UNIT_COUNT, CONV2_CHANNEL_COUNT * 2 + CONTEXT_FEATURE_COUNT + 1),
    "last": (1, HIDDEN_UNIT_COUNT + 1),
}


class DebrisNetwork(NamedTuple):
    """Weights of each layer: one row per output, with the bias in the last column."""

    first: Float32Array
    second: Float32Array
    hidden: Float32Array
    last: Float32Array

    @classmethod
    def load_weights(cls, path: Path | None = None) -> Self:
        """Load a file that `training.debris` wrote; by default, the shipped one."""
        path = path or DEFAULT_WEIGHTS_PATH
        try:
            with path.open("rb") as file:
                arrays = np.load(file)
                layers = {
                    name: arrays[name].astype(np.float32).reshape(shape)
                    for name, shape in _WEIGHT_SHAPES.items()
                }
        except (OSError, EOFError, ValueError, LookupError, zipfile.BadZipFile) as error:
            raise FileFormatError(
                f"{path} is not a debris model ({error}). Set detect.debris_model to a file that "
                "training.debris wrote."
            ) from error
        return cls(**layers)


@inline_kernel
def compute_context_features(contrast_gain: float, peak_width: float) -> Float32Array:
    """Return the inputs that describe the sample: whether heads are dark, and their log width.

    Args:
        contrast_gain: One of `DetectionContext.contrast_gains`.
        peak_width: `DetectionContext.peak_width`.
    """
    log_width = _LOG_WIDTH_SCALE * math.log(peak_width / _REFERENCE_PEAK_WIDTH)
    return np.array((np.float32(contrast_gain < 0), np.float32(log_width)))


@fastmath_kernel
def compute_log_odds(
    network: DebrisNetwork, rings: Float32Array, context_features: Float32Array
) -> FloatArray:
    """Return the log odds of a cell for each object.

    Args:
        network: Weights.
        rings: Result of `sample_rings`, one row per object.
        context_features: Result of `compute_context_features`.
    """
    log_odds = np.empty(len(rings))
    inputs = allocate_aligned(RING_COUNT, _PADDED_ANGLE_COUNT)
    first = allocate_aligned(CONV1_CHANNEL_COUNT, _PADDED_ANGLE_COUNT)
    second = allocate_aligned(CONV2_CHANNEL_COUNT, _PADDED_ANGLE_COUNT)
    pooled = np.empty(2 * CONV2_CHANNEL_COUNT + CONTEXT_FEATURE_COUNT, np.float32)
    for k in range(CONTEXT_FEATURE_COUNT):
        pooled[2 * CONV2_CHANNEL_COUNT + k] = context_features[k]
    hidden = np.empty(HIDDEN_UNIT_COUNT, np.float32)
    for row in range(len(rings)):
        for ring in range(RING_COUNT):
            for angle in range(ANGLE_COUNT):
                inputs[ring, angle] = rings[row, ring * ANGLE_COUNT + angle]
        _convolve_circular(network.first, inputs, CONV1_DILATION, first)
        _convolve_circular(network.second, first, CONV2_DILATION, second)
        for channel in range(CONV2_CHANNEL_COUNT):
            total = maximum = np.float32(0)
            for angle in range(ANGLE_COUNT):
                total += second[channel, angle]
                maximum = max(maximum, second[channel, angle])
            pooled[channel] = total / ANGLE_COUNT
            pooled[CONV2_CHANNEL_COUNT + channel] = maximum
        for unit in range(HIDDEN_UNIT_COUNT):
            hidden[unit] = max(_apply_affine(network.hidden[unit], pooled), np.float32(0))
        log_odds[row] = _apply_affine(network.last[0], hidden)
    return log_odds


@inline_kernel
def _convolve_circular(
    weights: Float32Array, inputs: Float32Array, dilation: int, out: Float32Array
) -> None:
    """Apply a circular convolution and a ReLU, to four outputs at a time to reuse each load."""
    for channel in range(len(inputs)):
        wrapped = load_vector(inputs, (channel, 0), VECTOR_WIDTH)
        store_vector(inputs, (channel, ANGLE_COUNT), VECTOR_WIDTH, wrapped)
    for output in range(0, len(out), 4):
        for angle in range(0, ANGLE_COUNT, VECTOR_WIDTH):
            sum_0 = broadcast_scalar(weights[output, -1])
            sum_1 = broadcast_scalar(weights[output + 1, -1])
            sum_2 = broadcast_scalar(weights[output + 2, -1])
            sum_3 = broadcast_scalar(weights[output + 3, -1])
            for channel in range(len(inputs)):
                for tap in range(TAP_COUNT):
                    values = load_vector(inputs, (channel, angle + tap * dilation), VECTOR_WIDTH)
                    column = TAP_COUNT * channel + tap
                    sum_0 += weights[output, column] * values
                    sum_1 += weights[output + 1, column] * values
                    sum_2 += weights[output + 2, column] * values
                    sum_3 += weights[output + 3, column] * values
            for k, total in enumerate((sum_0, sum_1, sum_2, sum_3)):
                store_vector(out, (output + k, angle), VECTOR_WIDTH, np.maximum(total, 0))


@inline_kernel
def _apply_affine(weights: Float32Array, values: Float32Array) -> np.float32:
    total = weights[-1]
    for k in range(len(values)):
        total += weights[k] * values[k]
    return np.float32(total)
