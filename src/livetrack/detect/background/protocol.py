"""Interface and learning rate of the background models."""

import math
from typing import Protocol

from livetrack.core.arrays import Float32Array, UInt8Array
from livetrack.core.threads import RangeExecutor
from livetrack.detect.parameters import BACKGROUND


class BackgroundModel(Protocol):
    """Per-pixel model of the static image, created from a first image and the σ of its noise."""

    state: Float32Array
    """Model parameters, of shape (height, planes, width)."""

    def segment_foreground(
        self,
        image: Float32Array,
        gain: float,
        dt_s: float,
        mask: UInt8Array,
        executor: RangeExecutor,
    ) -> None:
        """Classify every pixel of an image, then update the model with it.

        Args:
            image: (height, width) grey levels.
            gain: Factor that scales `image` to the illumination of the first image.
            dt_s: Time since the previous image.
            mask: Output, set to 1 for foreground and 0 for background.
            executor: Threads for the kernel.
        """


def compute_learning_rate(
    dt_s: float, sample_count: float, time_constant_s: float = BACKGROUND.time_constant_s
) -> float:
    """Return the weight of the newest sample: arithmetic at first, and later exponential.

    Args:
        dt_s: Time since the previous sample.
        sample_count: Number of samples, including the newest.
        time_constant_s: Of the exponential average.
    """
    return max(-math.expm1(-dt_s / time_constant_s), 1 / sample_count)
