"""Micro-Manager's circular buffer: its size, and the tags of its images."""

import math
import time
from datetime import datetime
from typing import NamedTuple

from livetrack.acquire.micromanager.adapters import find_adapter
from livetrack.acquire.micromanager.cameras import CHANNEL_TAG, INDEX_TAG, TIME_TAG
from livetrack.acquire.micromanager.image_clock import ImageClock
from livetrack.acquire.micromanager.image_format import ImageFormat
from livetrack.acquire.micromanager.mmcore import CMMCorePlus, Metadata
from livetrack.acquire.source import ClockName
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Frame
from livetrack.errors import LimitError

DEFAULT_BUFFER_FRAMES = 128
DEFAULT_BUFFER_BYTES = 256 * 2**20
MAX_BUFFER_BYTES = 16 * 2**30

_MIN_BUFFER_FRAMES = 8


class RawImage(NamedTuple):
    """One grey image, with the index and time that the camera gave it."""

    pixels: GreyImage
    channel: int
    frame_index: int
    timestamp_s: float
    arrived_s: float
    """The `time.perf_counter` of its arrival in the core."""
    clock: ClockName = "camera"
    """Origin of `timestamp_s`."""
    has_hardware_time: bool = False
    frame: Frame | None = None
    """The complete frame, if another program's sequence has acquired it."""
    is_streamed: bool = True
    """False if the computer started the exposure, so that the rate is not steady."""


class CoreBuffer:
    """The buffer in which the core stores the images of a sequence.

    Args:
        core: A loaded core.
        requested_frame_count: Capacity; None for `DEFAULT_BUFFER_FRAMES`, or fewer if they exceed
            `DEFAULT_BUFFER_BYTES`.
    """

    def __init__(self, core: CMMCorePlus, requested_frame_count: int | None) -> None:
        self.capacity_frames = 0
        self.last_empty_s = -math.inf
        """The latest `time.perf_counter` at which the buffer was known to be empty."""
        self._core = core
        self._requested_frame_count = requested_frame_count
        self._size_mb = 0.0
        self._image_clocks: list[ImageClock] = []

    def resize_buffer(self, image_format: ImageFormat) -> None:
        """Allocate the buffer for a format. The camera must be stopped."""
        self._image_format = image_format
        frame_bytes = image_format.image_byte_count * len(image_format.channels)
        budget_frames = max(DEFAULT_BUFFER_BYTES // frame_bytes, _MIN_BUFFER_FRAMES)
        default_frames = min(DEFAULT_BUFFER_FRAMES, budget_frames)
        self.capacity_frames = self._requested_frame_count or default_frames
        if self.capacity_frames * frame_bytes > MAX_BUFFER_BYTES:
            raise LimitError(
                f"A buffer of {self.capacity_frames:,} frames exceeds the limit of "
                f"{MAX_BUFFER_BYTES >> 30} GB; lower buffer_frames, or crop or bin the image."
            )
        self._allocate_buffer(image_format, frame_bytes)

    def _allocate_buffer(self, image_format: ImageFormat, frame_bytes: int) -> None:
        # A Python camera's buffer loses frames unless its size is an exact multiple of theirs.
        size_mb = self.capacity_frames * frame_bytes / 2**20
        # The C++ buffer is slow to allocate, so it never shrinks.
        if image_format.is_python_device or size_mb > self._size_mb:
            self._size_mb = size_mb if image_format.is_python_device else math.ceil(size_mb)
            self._core.setCircularBufferMemoryFootprint(self._size_mb)  # type: ignore[arg-type]

    def prepare_sequence(self) -> None:
        """Reset the state that belongs to one sequence, before it starts."""
        core = self._core
        loaded_labels = core.getLoadedDevices()
        self._image_clocks = [
            ImageClock(find_adapter(core, name if name in loaded_labels else None))
            for name in self._image_format.channels
        ]
        self.last_empty_s = time.perf_counter()

    def pop_image(self) -> RawImage | None:
        """Remove and return the oldest image, or return None if there is none."""
        core = self._core
        while True:
            now_s = time.perf_counter()
            if not core.getRemainingImageCount():
                self.last_empty_s = now_s
                return None
            try:
                image, tags = core.popNextImageAndMD(fix=False)
            except Exception:
                # The core clears a full buffer, possibly between the count and the pop.
                if core.getRemainingImageCount() > 1:
                    raise
                return None
            # If the buffer is full, a Python camera overwrites the image that is being popped.
            if not self._image_format.is_python_device or core.getBufferFreeCapacity() > 2:
                return self._build_image(self._image_format.convert_to_grey(image), tags)

    def _build_image(self, pixels: GreyImage, tags: Metadata) -> RawImage:
        received = datetime.fromisoformat(tags["TimeReceivedByCore"])
        arrived_s = self._compute_arrival_time_s(received)
        if INDEX_TAG in tags:
            channel, frame_index = int(tags[CHANNEL_TAG]), int(tags[INDEX_TAG])
            return RawImage(pixels, channel, frame_index, float(tags[TIME_TAG]), arrived_s)
        channel, frame_index = self._parse_indices(tags)
        timestamp_s, clock, is_hardware = self._image_clocks[channel].read_time(tags, received)
        return RawImage(pixels, channel, frame_index, timestamp_s, arrived_s, clock, is_hardware)

    def _parse_indices(self, tags: Metadata) -> tuple[int, int]:
        """Return an image's channel and frame index."""
        image_index = int(tags["ImageNumber"])
        if len(channels := self._image_format.channels) == 1:
            return 0, image_index
        # The core counts images per physical camera. Multi Camera has one camera per channel, and
        # a scan head has one for all channels.
        if tags["Camera"] != self._image_format.camera_label:
            return channels.index(tags["Camera"]), image_index
        frame_index, channel = divmod(image_index, len(channels))
        return int(tags.get(CHANNEL_TAG, channel)), frame_index

    def _compute_arrival_time_s(self, received: datetime) -> float:
        """Convert the core's local time, which can jump, clamped to [`last_empty_s`, now]."""
        age = datetime.now() - received
        return max(self.last_empty_s, time.perf_counter() - max(0.0, age.total_seconds()))
