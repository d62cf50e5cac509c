"""Background subtraction that compensates for stage motion, cropping and flicker."""

from collections.abc import Callable

from livetrack.core.arrays import Float32Array, UInt8Array
from livetrack.core.detections import BackgroundVariance
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background import BACKGROUND_MODELS
from livetrack.detect.background.gmm import GaussianMixture
from livetrack.detect.background.protocol import BackgroundModel
from livetrack.detect.binning import BinnedImage
from livetrack.detect.settings import BackgroundName


class BackgroundSubtractor:
    """A background model that stays registered to the sample."""

    def __init__(
        self,
        model_name: BackgroundName,
        executor: RangeExecutor,
        prefilter: Callable[[Float32Array], Float32Array] | None = None,
    ) -> None:
        """Create a subtractor. It creates its model from the first image.

        Args:
            model_name: Key of `BACKGROUND_MODELS`.
            executor: Threads for the kernels.
            prefilter: Function to apply to each image first.
        """
        self._create_model = BACKGROUND_MODELS[model_name]
        self._executor = executor
        self._prefilter = prefilter
        self._model: BackgroundModel | None = None
        self._model_origin_um = 0j
        self._model_illumination = 1.0

    def reset_model(self) -> None:
        """Discard the model, so that the next image starts a new one."""
        self._model = None

    def get_variance(self) -> BackgroundVariance | None:
        """Return the learnt variance of each pixel, if the model is the Gaussian mixture."""
        return self._model.get_variance() if isinstance(self._model, GaussianMixture) else None

    def update_mask(
        self, image: BinnedImage, illumination: float, noise: float, dt_s: float, mask: UInt8Array
    ) -> None:
        """Segment the foreground of an image, and update the model.

        Args:
            image: The current frame.
            illumination: Its background level, in grey levels.
            noise: Standard deviation of its noise, in grey levels.
            dt_s: Time since the previous image.
            mask: Output, set to 1 for foreground and 0 for background.
        """
        pixels = image.pixels if self._prefilter is None else self._prefilter(image.pixels)
        if self._model is None:
            self._model = self._create_model(pixels, noise)
            self._model_illumination = illumination
            self._model_origin_um = image.origin_um
            mask.fill(0)
            return
        gain = self._model_illumination / illumination
        shift_px = (image.origin_um - self._model_origin_um) / image.um_per_px
        dx, dy = round(shift_px.real), round(shift_px.imag)
        if dx or dy or self._model.state.shape[::2] != pixels.shape:
            new_model = self._create_model(pixels * gain, noise)
            self._model = _translate_model(self._model, new_model, dx, dy)
            self._model_origin_um += complex(dx, dy) * image.um_per_px
        self._model.segment_foreground(pixels, gain, dt_s, mask, self._executor)


def _translate_model(
    model: BackgroundModel, new_model: BackgroundModel, dx: int, dy: int
) -> BackgroundModel:
    """Shift the origin of `model` by `dx` and `dy` pixels, and fill the rest from `new_model`."""
    height, _, width = new_model.state.shape
    old_height, _, old_width = model.state.shape
    left, right = max(-dx, 0), min(width, old_width - dx)
    top, bottom = max(-dy, 0), min(height, old_height - dy)
    if left >= right or top >= bottom:
        return new_model
    overlap = model.state[top + dy : bottom + dy, :, left + dx : right + dx]
    new_model.state[top:bottom, :, left:right] = overlap
    model.state = new_model.state
    return model
