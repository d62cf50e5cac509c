"""One image of each field, as the background on which reports draw trajectories."""

import math

import cv2

from livetrack.core.frame import Frame
from livetrack.core.view import View
from livetrack.measure.records import Thumbnail

MAX_THUMBNAILS = 100
MAX_THUMBNAIL_SIDE_PX = 1280


class ThumbnailSampler:
    """A copy of one frame of each of the first `MAX_THUMBNAILS` fields.

    Args:
        delay_s: Time for which the view must be settled before its frame is copied.
    """

    def __init__(self, delay_s: float) -> None:
        self._delay_s = delay_s
        self._next_sample_s = math.inf
        self._last_sampled_field = -1
        self._thumbnail_count = 0

    def sample_thumbnail(self, frame: Frame, view: View) -> Thumbnail | None:
        """Return a thumbnail if this frame is the one selected for its field."""
        if (
            not view.settled
            or view.field == self._last_sampled_field
            or self._thumbnail_count == MAX_THUMBNAILS
        ):
            self._next_sample_s = math.inf
            return None
        self._next_sample_s = min(self._next_sample_s, frame.t_s + self._delay_s)
        if frame.t_s < self._next_sample_s or frame.uncertain:
            return None
        self._last_sampled_field = view.field
        self._thumbnail_count += 1
        self._next_sample_s = math.inf
        return _create_thumbnail(frame)


def _create_thumbnail(frame: Frame) -> Thumbnail:
    height, width = frame.pixels.shape
    capture = frame.capture
    downsampling = math.ceil(max(height, width) / MAX_THUMBNAIL_SIDE_PX)
    size = math.ceil(width / downsampling), math.ceil(height / downsampling)
    return Thumbnail(
        pixels=cv2.resize(frame.pixels, size, interpolation=cv2.INTER_AREA),
        left_px=capture.roi_px[0] - 0.5,
        top_px=capture.roi_px[1] - 0.5,
        width_px=float(width * capture.binning),
        height_px=float(height * capture.binning),
    )
