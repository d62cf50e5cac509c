"""The interface of every source of live frames."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from livetrack.acquire.repeats import RepeatDetector
from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.core.events import EventQueue

ClockName = Literal["camera", "arrival", "fitted", "saved"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceCapabilities:
    """The constant properties of a source. The defaults suit one that another program feeds."""

    dtypes: tuple[DTypeLike, ...] = (np.uint8, np.uint16)
    """Pixel types for which the kernels must be compiled."""
    frame_byte_count: int = 0
    """Size of all planes of a frame, or 0 if it is unknown before the first frame."""
    buffer_frames: int = 32
    """Capacity of the ring buffer."""
    is_lossless: bool = False
    """Whether frames persist until they are read, so that backpressure can replace dropping."""
    can_reconnect: bool = False
    """Whether `FrameSource.reconnect_device` can recover from a failure."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceStatus:
    """A snapshot of the state of a source."""

    clock: ClockName = "camera"
    """Origin of the frame times."""
    unread_count: int = 0
    """Number of acquired frames that will not be delivered. Valid once draining has ended."""
    is_exhausted: bool = False
    """Whether the last frame has been delivered."""


class FrameSource(ABC):
    """Frames whose index and time increase strictly, also across `reconnect_device`.

    Any thread may call `get_status`. The other methods are for one thread at a time.
    """

    def __init__(self, capabilities: SourceCapabilities) -> None:
        self.capabilities = capabilities
        self.startup_message: str | None = None
        """One line that states where another program is to deliver its frames."""
        self.events = EventQueue()
        """Receives the source's events. A daemon replaces it with the queue of its run."""
        self.repeat_detector = RepeatDetector()
        """Classifies the images for `Acquisition`. A replayed file replaces it with its own."""

    @abstractmethod
    def read_frames(self) -> list[TimedFrame]:
        """Return the available frames, after a short wait if there are none.

        After an exception, acquisition reconnects if `capabilities.can_reconnect`, and else ends.
        """

    @abstractmethod
    def close(self) -> None:
        """Release all resources."""

    def start_acquisition(self) -> None:  # noqa: B027
        """Start to acquire frames."""

    def stop_acquisition(self) -> None:  # noqa: B027
        """Stop acquiring frames, and turn the light off."""

    def drain_frames(self) -> list[TimedFrame]:
        """Return some of the frames still buffered after `stop_acquisition`; finally none."""
        return []

    def reconnect_device(self) -> None:  # noqa: B027
        """Prepare for `start_acquisition`, after a failure and `stop_acquisition`."""

    def get_status(self) -> SourceStatus:
        """Return the current state."""
        return SourceStatus()

    def is_frame_overdue(self) -> bool:
        """Return True if the source should be delivering frames, so that silence is a stall."""
        return False

    def get_stall_timeout_s(self) -> float:
        """Return the time without a frame after which the source counts as failed."""
        return math.inf
