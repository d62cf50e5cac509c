"""Reading of the core's circular buffer that leaves its images for the core's owner."""

import math
import time
from collections import deque
from datetime import datetime, timedelta
from typing import override

from livetrack.acquire.micromanager.buffer import CoreBuffer, RawImage
from livetrack.acquire.micromanager.image_format import ImageFormat
from livetrack.acquire.micromanager.mmcore import CMMCorePlus, Metadata
from livetrack.core.arrays import GreyImage

_MAX_INITIAL_AGE = timedelta(seconds=0.25)
"""Older images of a stream that is already running may have had other settings."""
_RECHECK_INTERVAL_S = 0.1
"""The image count also repeats if the buffer has wrapped around, or has been read by its owner."""
_PYTHON_RECHECK_INTERVAL_S = 0.005
"""The count of a Python camera's buffer stays constant once the buffer is full."""

type _ImageKey = tuple[str, int, str]
"""The camera, the image number and the time of arrival."""


class SharedBuffer(CoreBuffer):
    """Copies each new image. It never removes one, and never resizes the buffer.

    Attributes:
        has_restarted: The core has started another sequence, or its image size has changed. No
            image is read until the next `prepare_sequence`.
    """

    def __init__(self, core: CMMCorePlus, requested_frame_count: int | None) -> None:
        super().__init__(core, requested_frame_count)
        self.has_restarted = False
        self._pending_images: deque[RawImage] = deque()
        self._newest_key: _ImageKey | None = None
        self._first_frame_index: int | None = None
        self._initial_cutoff = datetime.min
        self._image_count = 0
        self._checked_s = -math.inf

    @override
    def prepare_sequence(self) -> None:
        super().prepare_sequence()
        self.last_empty_s -= _MAX_INITIAL_AGE.total_seconds()
        self.has_restarted = False
        self._pending_images.clear()
        self._initial_cutoff = datetime.now() - _MAX_INITIAL_AGE
        if self._newest_key is not None:
            last_received = min(datetime.fromisoformat(self._newest_key[2]), datetime.now())
            self._initial_cutoff = max(self._initial_cutoff, last_received)
        self._newest_key = self._first_frame_index = None
        self._image_count = 0

    @override
    def pop_image(self) -> RawImage | None:
        if not (self._pending_images or self.has_restarted):
            self._copy_new_images()
        return self._pending_images.popleft() if self._pending_images else None

    @override
    def _allocate_buffer(self, image_format: ImageFormat, frame_bytes: int) -> None:
        return

    def _copy_new_images(self) -> None:
        core = self._core
        now_s = time.perf_counter()
        is_python_device = self._image_format.is_python_device
        interval_s = _PYTHON_RECHECK_INTERVAL_S if is_python_device else _RECHECK_INTERVAL_S
        previous_count, self._image_count = self._image_count, core.getRemainingImageCount()
        is_unchanged = self._image_count == previous_count and now_s < self._checked_s + interval_s
        if is_unchanged or not self._image_count:
            return
        # The bindings copy an image by the camera's current size, even if the stored one is less.
        if (core.getImageHeight(), core.getImageWidth()) != self._image_format.shape:
            self.has_restarted = True
            return
        self._checked_s = now_s
        for key, (pixels, tags) in reversed(self._read_images_newest_first().items()):
            previous = self._newest_key
            pixels = self._image_format.convert_to_grey(pixels)
            is_renumbered = previous is not None and previous[0] == key[0] and previous[1] >= key[1]
            if is_renumbered or pixels.dtype != self._image_format.dtype:
                self.has_restarted = True
                return
            self._newest_key = key
            image = self._build_image(pixels, tags)
            if self._first_frame_index is None:
                self._first_frame_index = image.frame_index
            if (frame_index := image.frame_index - self._first_frame_index) >= 0:
                self._pending_images.append(image._replace(frame_index=frame_index))
        self.last_empty_s = now_s

    def _read_images_newest_first(self) -> dict[_ImageKey, tuple[GreyImage, Metadata]]:
        """Read back to the last image that was read. An arrival meanwhile only repeats an image."""
        images: dict[_ImageKey, tuple[GreyImage, Metadata]] = {}
        channel_count = len(self._image_format.channels)
        newest_key = self._newest_key
        previous_received = datetime.max
        for offset in range(self.capacity_frames * channel_count):
            try:
                pixels, tags = self._core.getNBeforeLastImageAndMD(offset, fix=False)
            except IndexError:
                break
            key = tags["Camera"], int(tags["ImageNumber"]), tags["TimeReceivedByCore"]
            received = datetime.fromisoformat(key[2])
            is_too_old = newest_key is None and received <= self._initial_cutoff
            # A newer image than the last indicates that they arrive faster than they are read.
            if key == newest_key or is_too_old or received > previous_received:
                break
            images[key] = pixels, tags
            previous_received = received
            if channel_count == 1 and newest_key is not None and key[1] == newest_key[1] + 1:
                break
        return images
