"""Micro-Manager cameras that deliver existing frames in real time."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from numpy.typing import DTypeLike

from livetrack.acquire.files import Recording, open_recording
from livetrack.acquire.micromanager.mmcore import CameraDevice, UniMMCore
from livetrack.acquire.repeats import RepeatDetector
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Capture, Frame
from livetrack.errors import ConfigurationError, DeviceError

# The core overwrites a Python camera's ImageNumber and ElapsedTime-ms, but preserves other tags.
INDEX_TAG = "livetrack-Index"
TIME_TAG = "livetrack-Time-s"
CHANNEL_TAG = "CameraChannelIndex"

type BufferAllocator = Callable[[Sequence[int], DTypeLike], GreyImage]
"""Returns the next slot of the core's buffer, for an image of a shape and a pixel type."""

_PACING_POLL_S = 0.005


class PacedCamera(CameraDevice):
    """Delivers each frame at its time, with its index, times and pixels unchanged.

    Args:
        frames: Frames that all have the size, pixel type and capture of the first.
    """

    def __init__(self, frames: Iterable[Frame]) -> None:
        super().__init__()
        self._remaining_frames = iter(frames)
        self._next_frame = next(self._remaining_frames, None)
        if self._next_frame is None:
            raise ConfigurationError("There are no frames to play; pass at least one.")
        self.first_frame = self._next_frame
        self.error: Exception | None = None
        """The exception that ended the sequence. The core's thread would not report it."""
        self.origin_s = math.inf
        """The `time.perf_counter` of frame time 0; infinite before the first start."""
        self.next_frame_due_s = -math.inf
        """The `time.perf_counter` of the latest frame for which `wait_until` was called."""
        self.is_halted = True
        self.repeat_detector = RepeatDetector()

    def halt_sequence(self) -> None:
        """End the sequence without waiting for the time of the next frame."""
        self.is_halted = True

    def install_devices(self, core: UniMMCore) -> None:
        """Load the other devices that belong to this camera; by default, none."""

    def get_capture(self) -> Capture:
        """Return the current settings."""
        return self.first_frame.capture

    def iter_frames(self) -> Iterator[Frame]:
        """Yield each frame at its time, resuming where `halt_sequence` interrupted."""
        self._next_frame = self._next_frame or next(self._remaining_frames, None)
        if self._next_frame is not None:
            self.origin_s = time.perf_counter() - self._next_frame.t_s
        while (frame := self._next_frame) is not None and self.wait_until(frame.t_s):
            self._next_frame = None
            yield frame
            self._next_frame = next(self._remaining_frames, None)

    def restore_frame(self, frame: Frame) -> Frame:
        """Return a frame from the core with the data that the core cannot transport."""
        return frame

    def snap_image(self) -> GreyImage:
        """Acquire one image on demand, which only a subclass can."""
        raise DeviceError("This camera plays existing frames, so it cannot acquire one on demand.")

    def wait_until(self, t_s: float) -> bool:
        """Sleep until frame time `t_s`. Return False if the sequence is halted first."""
        self.next_frame_due_s = self.origin_s + t_s
        while not self.is_halted and (wait_s := self.origin_s + t_s - time.perf_counter()) > 0:
            time.sleep(min(wait_s, _PACING_POLL_S))
        return not self.is_halted

    def start_sequence(
        self, n: int | None, get_buffer: BufferAllocator
    ) -> Iterator[Mapping[str, object]]:
        """Write one image per plane, as Micro-Manager's multi-channel cameras do.

        Args:
            n: 1 for a snapshot; any other value streams until `halt_sequence`.
            get_buffer: Allocator of the core's buffer.

        Returns:
            An iterator of the tags of each image.
        """
        if n == 1:
            image = self.snap_image()
            get_buffer(image.shape, image.dtype)[:] = image
            return iter([{}])
        self.is_halted = False
        return self._stream_images(get_buffer)

    def shape(self) -> tuple[int, int]:
        """Return the image's height and width."""
        height, width = self.first_frame.pixels.shape
        return height, width

    def dtype(self) -> DTypeLike:
        """Return the pixel type."""
        return self.first_frame.pixels.dtype

    def get_exposure(self) -> float:
        """Return the exposure in milliseconds, or 0, Micro-Manager's value for unknown."""
        return self.first_frame.capture.exposure_ms or 0.0

    def set_exposure(self, exposure: float) -> None:
        """Set the exposure, which only a subclass can."""
        raise DeviceError("This camera plays existing frames, so its exposure cannot be set.")

    def _stream_images(self, get_buffer: BufferAllocator) -> Iterator[Mapping[str, object]]:
        try:
            for frame in self.iter_frames():
                for channel, plane in enumerate(frame.planes):
                    get_buffer(plane.shape, plane.dtype)[:] = plane
                    yield self._build_tags(frame, channel)
        except Exception as error:
            self.error = error

    def _build_tags(self, frame: Frame, channel: int) -> Mapping[str, object]:
        t_s = float(frame.times_s[channel])
        return {INDEX_TAG: frame.index, TIME_TAG: t_s, CHANNEL_TAG: channel}


class ReplayCamera(PacedCamera):
    """Plays a recording once, in real time. The arguments are those of `open_recording`."""

    def __init__(
        self,
        path: Path | str,
        *,
        fps: float | None = None,
        um_per_px: float | None = None,
        position: int | str | None = None,
        channel: int | str | None = None,
    ) -> None:
        with ExitStack() as stack:
            recording = stack.enter_context(
                open_recording(
                    path, fps=fps, um_per_px=um_per_px, position=position, channel=channel
                )
            )
            self._bypassed_frames: deque[Frame] = deque()
            super().__init__(self._iter_replay_frames(recording))
            self.repeat_detector = recording.create_repeat_detector()
            self._exit_stack = stack.pop_all()
        self.path = Path(path)

    def shutdown(self) -> None:
        """Close the recording. The core calls this when it unloads the camera."""
        self._exit_stack.close()

    def restore_frame(self, frame: Frame) -> Frame:
        """Return the recorded frame if `frame` is its placeholder, and else `frame`."""
        while self._bypassed_frames and self._bypassed_frames[0].index <= frame.index:
            if (recorded_frame := self._bypassed_frames.popleft()).index == frame.index:
                return recorded_frame
        return frame

    def _iter_replay_frames(self, recording: Recording) -> Iterator[Frame]:
        """Yield the frames with index and time relative to the first, which need not be 0.

        A sequence in the core has one size and one capture. A frame that differs therefore bypasses
        the core, and the first frame's pixels are its placeholder.
        """
        first = None
        for frame in recording.frames():
            first = first or frame
            index = frame.index - first.index
            times_s = tuple(time_s - first.t_s for time_s in frame.times_s)
            rebased = replace(frame, index=index, times_s=times_s)
            if frame.uncertain or _get_frame_signature(frame) != _get_frame_signature(first):
                self._bypassed_frames.append(rebased)
                yield replace(first, index=index, times_s=(rebased.t_s,) * len(first.planes))
            else:
                yield rebased


def _get_frame_signature(frame: Frame) -> object:
    """Return the properties that are constant within one sequence in the core."""
    plane_formats = [(plane.shape, plane.dtype) for plane in frame.planes]
    return frame.capture, frame.tracked, frame.channels, plane_formats
