"""The preallocated queue of frames between the acquisition thread and the analysis thread."""

import threading
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import UInt8Array
from livetrack.core.frame import Frame


class TimedFrame(NamedTuple):
    """A frame, and the `time.perf_counter` of its arrival at the source."""

    frame: Frame
    arrived_s: float


class RingBuffer:
    """A queue of frames for one writer and one reader.

    The writer never blocks. If the buffer is full it overwrites the oldest frame, which the reader
    sees as a jump in `Frame.index`. Planes are stored contiguous and writable, as the compiled
    kernels require.

    Args:
        capacity: Maximum number of queued frames.
        frame_byte_count: Size of each preallocated slot. A larger frame reallocates its slot.
    """

    def __init__(self, capacity: int, frame_byte_count: int) -> None:
        self.capacity = capacity
        # `np.full` commits the memory now. The extra slot is the one that the reader holds.
        self._free_slots = [np.full(frame_byte_count, 0, np.uint8) for _ in range(capacity + 1)]
        self._queued_frames: deque[tuple[UInt8Array, TimedFrame]] = deque()
        self._reader_slot: UInt8Array | None = None
        self.is_closed = False
        self.is_reader_closed = False
        self._condition = threading.Condition()

    def __len__(self) -> int:
        return len(self._queued_frames)

    @property
    def is_finished(self) -> bool:
        """Whether the buffer is closed and empty."""
        return self.is_closed and not self._queued_frames

    def put_frame(self, frame: Frame, arrived_s: float) -> None:
        """Copy a frame into the buffer, with its `time.perf_counter` of arrival."""
        with self._condition:
            is_full = len(self._queued_frames) == self.capacity
            slot = self._queued_frames.popleft()[0] if is_full else self._free_slots.pop()
        byte_count = sum(plane.nbytes for plane in frame.planes)
        if byte_count > slot.size:
            slot = np.empty(byte_count, np.uint8)
        planes = []
        offset = 0
        for plane in frame.planes:
            planes.append(np.ndarray(plane.shape, plane.dtype, slot, offset))
            np.copyto(planes[-1], plane)
            offset += plane.nbytes
        timed_frame = TimedFrame(replace(frame, planes=tuple(planes)), arrived_s)
        with self._condition:
            self._queued_frames.append((slot, timed_frame))
            self._condition.notify()

    def get_frame(self, timeout_s: float) -> TimedFrame | None:
        """Return the oldest frame, or None on timeout. Its pixels are valid until the next call."""
        with self._condition:
            if self._reader_slot is not None:
                self._free_slots.append(self._reader_slot)
                self._reader_slot = None
            if not self._queued_frames and not self.is_closed:
                self._condition.wait(timeout_s)
            if not self._queued_frames:
                return None
            self._reader_slot, timed_frame = self._queued_frames.popleft()
            return timed_frame

    def close(self) -> None:
        """Signal that no more frames will be written."""
        with self._condition:
            self.is_closed = True
            self._condition.notify()

    def close_reader(self) -> None:
        """Signal that no more frames will be read, which ends any backpressure."""
        self.is_reader_closed = True
