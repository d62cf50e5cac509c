"""Output records of the image measurements. Undefined values are NaN."""

import math
from dataclasses import dataclass

from livetrack.core.arrays import Float32Array, GreyImage, IntArray, UInt8Array

READING_STATUSES = ("ok", "crowded", "saturated", "edge", "unplaced")
"""Status names by code. Each except the first is a reason for a missing intensity."""
OK, CROWDED, SATURATED, EDGE, UNPLACED = range(len(READING_STATUSES))


@dataclass(frozen=True, slots=True)
class ImageQuality:
    """The quality of one image."""

    size_ratio: float
    """Apparent size of the objects, divided by the expected size of a focused head."""
    is_pixel_limited: bool
    """Whether the sharpness is limited by the pixel size, so that blur cannot explain the size."""
    saturated_area_ratio: float
    """Saturated area per detection, divided by the area of a head."""
    clumped_fraction: float
    """Fraction of the heads that are in clumps."""
    is_out_of_focus: bool
    """Whether the image is so blurred that the view counts as unsettled."""
    head_length_ratio: float = math.nan
    """Head length estimated from the image, divided by the configured length."""


@dataclass(frozen=True, slots=True)
class FluorescenceReading:
    """The fluorescence of each detected object in one plane."""

    channel: str
    t_s: float
    """Acquisition time of the plane."""
    id: IntArray
    intensity: Float32Array
    """Grey levels above the background, summed over the aperture. NaN unless the status is `OK`."""
    background: Float32Array
    """Mean grey level around the object."""
    status: UInt8Array
    """Codes of `READING_STATUSES`."""


@dataclass(frozen=True, slots=True)
class Thumbnail:
    """A copy of the tracked plane, downsampled if it is large, and its extent in sensor pixels."""

    pixels: GreyImage
    left_px: float
    top_px: float
    width_px: float
    height_px: float
