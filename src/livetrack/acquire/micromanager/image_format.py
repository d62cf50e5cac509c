"""The size, pixel type and channels of a camera's images."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack.acquire.micromanager.mmcore import CMMCorePlus, UniMMCore
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import check_frame_size, convert_to_grey
from livetrack.errors import ConfigurationError


class ChannelList(NamedTuple):
    """The names of a camera's channels, and the index of the one in which cells are detected."""

    names: tuple[str, ...]
    tracked_index: int = 0


class ImageFormat(NamedTuple):
    """The properties of the images that can change only while the camera is stopped."""

    camera_label: str
    is_python_device: bool
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    image_byte_count: int
    """Size of one channel's image in the core, with all its colour components."""
    channels: tuple[str, ...]
    tracked_channel: int

    def convert_to_grey(self, image: GreyImage) -> GreyImage:
        """Convert an image from the core, which may be packed BGRA, to grey."""
        if image.ndim == 2 and image.itemsize == 4 * self.dtype.itemsize:
            bgra = image.view(self.dtype).reshape(*image.shape, 4)
            return cv2.cvtColor(bgra, cv2.COLOR_BGRA2GRAY)
        return convert_to_grey(image)


def read_image_format(core: CMMCorePlus, channels: ChannelList) -> ImageFormat:
    """Return the current format, or raise `InputError` if its size or bit depth is unsupported."""
    label = core.getCameraDevice()
    height, width = core.getImageHeight(), core.getImageWidth()
    check_frame_size(width, height)
    is_python_device = isinstance(core, UniMMCore) and core.isPyDevice(label)
    component_count = core.getNumberOfComponents()
    # A Python camera reports the bytes of one component, and an adapter those of all four.
    component_bytes = core.getBytesPerPixel() // (1 if is_python_device else component_count)
    if component_bytes not in (1, 2):
        raise ConfigurationError(
            f"{label} gives {8 * component_bytes}-bit pixels; set its pixel type to 8 or 16 bits."
        )
    return ImageFormat(
        camera_label=label,
        is_python_device=is_python_device,
        shape=(height, width),
        dtype=np.dtype(f"u{component_bytes}"),
        image_byte_count=height * width * component_bytes * component_count,
        channels=channels.names,
        tracked_channel=channels.tracked_index,
    )
