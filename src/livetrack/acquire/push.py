"""Frames that another program sends to a local socket, as in docs/how-to/connect-microscope.md."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated, Literal

import msgspec
import numpy as np
import zmq

from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.acquire.settings import PushSettings
from livetrack.acquire.source import FrameSource, SourceCapabilities
from livetrack.acquire.timing import FrameTimestamp, SequenceUnwrapper
from livetrack.core.frame import MAX_PIXEL_COUNT, Capture, Frame, check_frame_size
from livetrack.errors import FileFormatError, InputError
from livetrack.stream.admission import open_server_sockets
from livetrack.stream.binding import bind_socket

MAX_PLANES = 8
_MAX_QUEUED_FRAMES = 8
_POLL_TIMEOUT_MS = 20
_MAX_MESSAGE_LENGTH = 300

_Coordinate = Annotated[float, msgspec.Meta(ge=-1e7, le=1e7)]
_Offset = Annotated[int, msgspec.Meta(ge=0, le=2**20)]


class PushHeader(msgspec.Struct):
    """The first part of a pushed message. Each further part is a plane."""

    v: Literal[1]
    frame: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    t_s: Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]
    shape: tuple[int, int]
    dtype: Literal["uint8", "uint16"]
    stage_um: tuple[_Coordinate, _Coordinate] = (0.0, 0.0)
    roi_px: tuple[_Offset, _Offset] = (0, 0)
    binning: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1
    exposure_ms: Annotated[float, msgspec.Meta(gt=0, le=1e8)] | None = None
    uncertain: bool = False


class PushSource(FrameSource):
    """A bound PULL socket. An invalid message is rejected, and the run continues.

    Args:
        settings: The profile's `[push]` section.
        buffer_frames: Capacity of the ring buffer; None for the default.
    """

    def __init__(self, settings: PushSettings, buffer_frames: int | None = None) -> None:
        super().__init__(
            SourceCapabilities(buffer_frames=buffer_frames)
            if buffer_frames
            else SourceCapabilities()
        )
        self._capture = Capture(settings.um_per_px, line_time_s=settings.line_time_s)
        self._tracked_channel = settings.channel
        self._unwrapper = SequenceUnwrapper(has_independent_series=True)
        self._rejected_count = 0
        self._drained_count = 0
        self._resources = ExitStack()
        (self._socket,) = self._resources.enter_context(
            open_server_sockets([zmq.PULL], None, should_evict_oldest=False)
        )
        self._socket.linger = 0
        self._socket.rcvhwm = _MAX_QUEUED_FRAMES
        self._socket.maxmsgsize = 2 * MAX_PIXEL_COUNT
        try:
            self.endpoint = bind_socket(
                self._socket, settings.endpoint, "take frames", "push.endpoint"
            )
        except InputError:
            self.close()
            raise
        self.startup_message = f"Taking frames at {self.endpoint}."

    def read_frames(self) -> list[TimedFrame]:
        """Return the next frame, if one arrives within the poll timeout."""
        if not self._socket.poll(_POLL_TIMEOUT_MS):
            return []
        header_part, *plane_parts = self._socket.recv_multipart(copy=False)
        try:
            header = msgspec.msgpack.decode(header_part.buffer, type=PushHeader)
            return [self._decode_frame(header, plane_parts)]
        except (msgspec.DecodeError, InputError, ValueError, RecursionError) as error:
            self._rejected_count += 1
            if self._rejected_count.bit_count() == 1:  # Only powers of two, to bound the log.
                message = f"Rejected a pushed frame ({self._rejected_count:,} so far): {error}"
                self.events.emit_event("notice", message[:_MAX_MESSAGE_LENGTH])
            return []

    def drain_frames(self) -> list[TimedFrame]:
        """Return a queued frame, up to the queue's capacity, as the sender may never stop."""
        self._drained_count += 1
        return self.read_frames() if self._drained_count <= _MAX_QUEUED_FRAMES else []

    def close(self) -> None:
        """Release the port."""
        self._resources.close()

    def _decode_frame(self, header: PushHeader, parts: list[zmq.Frame]) -> TimedFrame:
        check_frame_size(header.shape[1], header.shape[0])
        if not self._tracked_channel < len(parts) <= MAX_PLANES:
            raise FileFormatError(
                f"it has {len(parts)} planes; send {self._tracked_channel + 1} to {MAX_PLANES}."
            )
        byte_count = math.prod(header.shape) * np.dtype(header.dtype).itemsize
        if any(len(part) != byte_count for part in parts):
            raise FileFormatError(f"a plane of its shape and dtype must have {byte_count:,} bytes.")
        planes = tuple(
            np.frombuffer(part.buffer, header.dtype).reshape(header.shape) for part in parts
        )
        arrived_s = time.perf_counter()
        index, t_s = self._unwrapper.unwrap_timestamp(
            FrameTimestamp(header.frame, header.t_s, arrived_s)
        )
        capture = replace(
            self._capture,
            roi_px=header.roi_px,
            binning=header.binning,
            stage_um=header.stage_um,
            exposure_ms=header.exposure_ms,
        )
        times_s = (t_s,) * len(planes)
        frame = Frame(
            index, planes, times_s, capture, self._tracked_channel, uncertain=header.uncertain
        )
        return TimedFrame(frame, arrived_s)
