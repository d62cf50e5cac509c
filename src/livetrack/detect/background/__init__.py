"""Background models, by the names that detect.background accepts."""

from collections.abc import Callable

from livetrack.core.arrays import Float32Array
from livetrack.detect.background.baselines import (
    KernelDensity,
    MovingAverage,
    SingleGaussian,
    WrenGaussian,
)
from livetrack.detect.background.gmm import GaussianMixture
from livetrack.detect.background.protocol import BackgroundModel
from livetrack.detect.settings import BackgroundName

BACKGROUND_MODELS: dict[BackgroundName, Callable[[Float32Array, float], BackgroundModel]] = {
    "gmm": GaussianMixture,
    "single-gaussian": SingleGaussian,
    "kernel-density": KernelDensity,
    "wren": WrenGaussian,
    "moving-average": MovingAverage,
}
