"""A frame, and the acquisition settings that map its pixels to sample coordinates."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from livetrack.core.arrays import FloatArray, GreyImage
from livetrack.errors import ConfigurationError, FileFormatError, LimitError

MIN_SIDE_PX = 16
MAX_SIDE_PX = 16_384
MAX_PIXEL_COUNT = 8192 * 8192


@dataclass(frozen=True, slots=True)
class Capture:
    """Acquisition settings of a frame.

    There are three coordinate systems, each an (n, 2) array of x and y: *image* pixels index the
    frame's array, *sensor* pixels are unbinned and start at the centre of the full sensor's
    top-left pixel, and *sample* micrometres are fixed to the sample when the stage moves.
    """

    um_per_px: float
    """Size of an unbinned sensor pixel on the sample."""
    roi_px: tuple[int, int] = (0, 0)
    """The frame's top-left corner, in sensor pixels."""
    binning: int = 1
    stage_um: tuple[float, float] = (0.0, 0.0)
    """Sample coordinates of sensor pixel (0, 0), along the image's axes."""
    exposure_ms: float | None = None
    line_time_s: float = 0.0
    """Time from one image row to the next in a scanned image; 0 for a global shutter."""
    bit_depth: int | None = None
    """Significant bits per pixel, if the camera reports them."""

    def __post_init__(self) -> None:
        if not 0 < self.um_per_px < math.inf:
            raise ConfigurationError(f"`um_per_px` is {self.um_per_px}, but must be positive.")

    @property
    def um_per_image_px(self) -> float:
        """Size of an image pixel, which includes binning."""
        return self.um_per_px * self.binning

    def image_to_sample(self, xy: FloatArray) -> FloatArray:
        """Convert image pixels to sample micrometres."""
        return xy * self.um_per_image_px + self.origin_um

    def sample_to_image(self, xy_um: FloatArray) -> FloatArray:
        """Convert sample micrometres to image pixels."""
        return (xy_um - self.origin_um) / self.um_per_image_px

    def sample_to_sensor(self, xy_um: FloatArray) -> FloatArray:
        """Convert sample micrometres to sensor pixels."""
        return (xy_um - self.stage_um) / self.um_per_px

    @property
    def origin_um(self) -> tuple[float, float]:
        """Sample coordinates of the centre of the image's top-left pixel."""
        centre = (self.binning - 1) / 2
        return (
            (self.roi_px[0] + centre) * self.um_per_px + self.stage_um[0],
            (self.roi_px[1] + centre) * self.um_per_px + self.stage_um[1],
        )

    def get_binned_origin_um(self, factor: int) -> complex:
        """Return `origin_um`, as x + iy, of the image after a further binning by `factor`."""
        return complex(*self.origin_um) + (factor - 1) / 2 * self.um_per_image_px * (1 + 1j)


@dataclass(frozen=True, slots=True)
class Frame:
    """One time point: a grey plane and a timestamp per channel."""

    index: int
    """Increases from 0. A gap means that frames were lost."""
    planes: tuple[GreyImage, ...]
    times_s: tuple[float, ...]
    capture: Capture
    tracked: int = 0
    """Index of the plane in which cells are detected."""
    channels: tuple[str, ...] = ()
    """Names of the planes, if the source provides them."""
    uncertain: bool = False
    """A setting was changing during the exposure, so `capture` may be wrong. Tracks coast."""
    repeat_count: int = 0
    """Number of repeated images that were discarded directly before this frame."""
    is_selected: bool = False
    """The stage or the camera's settings are adapted to one cell."""

    @classmethod
    def of(cls, index: int, t_s: float, image: GreyImage, capture: Capture) -> Self:
        """Create a single-channel frame.

        Args:
            index: Frame index.
            t_s: Time of the exposure.
            image: uint8 or uint16 array of shape (height, width), or RGB or RGBA.
            capture: Acquisition settings.
        """
        return cls(index, (convert_to_grey(image),), (t_s,), capture)

    @property
    def pixels(self) -> GreyImage:
        """The tracked plane."""
        return self.planes[self.tracked]

    @property
    def t_s(self) -> float:
        """The tracked plane's time."""
        return self.times_s[self.tracked]

    @property
    def channel_names(self) -> list[str]:
        """Unique name of each plane. A missing or repeated name gets the plane's index."""
        names = [*self.channels, *[""] * len(self.planes)][: len(self.planes)]
        return [
            name if name and names.count(name) == 1 else f"{name or 'channel'}_{index}"
            for index, name in enumerate(names)
        ]


def convert_to_grey(image: GreyImage) -> GreyImage:
    """Convert a grey, RGB or RGBA image to a contiguous grey plane, copying only if needed."""
    if image.dtype not in (np.uint8, np.uint16):
        raise FileFormatError(f"The pixels are {image.dtype}; save them as unsigned 8 or 16 bits.")
    if image.ndim != 2 and (image.ndim != 3 or image.shape[2] not in (3, 4)):
        raise FileFormatError(
            f"An image of shape {image.shape} is neither grey nor RGB; pass one plane."
        )
    check_frame_size(image.shape[1], image.shape[0])
    if image.ndim == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.ascontiguousarray(image)


def check_frame_size(width: int, height: int) -> None:
    """Raise `LimitError` for an unsupported size in pixels. Call this before allocating."""
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_PIXEL_COUNT:
        raise LimitError(
            f"A frame of {width}×{height} pixels exceeds the limit ({MAX_SIDE_PX:,} a side, "
            f"{MAX_PIXEL_COUNT:,} in all); crop or bin it."
        )
    if min(width, height) < MIN_SIDE_PX:
        raise LimitError(
            f"A frame of {width}×{height} pixels is too small; use at least {MIN_SIDE_PX} a side."
        )
