"""Masks that users give as an image file or an array."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from livetrack.acquire.files.stills import read_still_image
from livetrack.errors import ConfigurationError
from livetrack.measure.mask import trace_mask
from livetrack.pipeline.preset import Preset


def apply_mask(preset: Preset, mask: Path | str | ArrayLike) -> Preset:
    """Return a preset that analyses only the bright part of a mask.

    Args:
        preset: The settings to copy. Their own mask is replaced.
        mask: An image file or a 2-D array with the size of the frames. Pixels above half of its
            maximum are analysed, so 0 and 1, `False` and `True`, or black and white all work.

    Raises:
        InputError: The mask cannot be read, is not a plane, or is black everywhere.
    """
    is_file = isinstance(mask, Path | str)
    pixels = (
        read_still_image(Path(mask)).pixels if isinstance(mask, Path | str) else np.asarray(mask)
    )
    name = str(mask) if is_file else "`mask`"
    if pixels.ndim != 2 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise ConfigurationError(
            f"{name} must be a 2-D array of numbers, not {pixels.dtype} of shape {pixels.shape}."
        )
    if not pixels.max() > 0:
        raise ConfigurationError(f"{name} is black everywhere. Paint the area to analyse white.")
    return preset.model_copy(update={"mask": trace_mask(pixels > pixels.max() / 2)})
