"""A microscope as a frame source."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace

from livetrack.acquire.micromanager.assembler import SnapshotImage
from livetrack.acquire.micromanager.external_changes import apply_external_changes
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.acquire.source import FrameSource, SourceCapabilities, SourceStatus
from livetrack.core.threads import run_in_daemon_thread
from livetrack.errors import DeviceError, StateError

ACTIVE_POLL_S = 0.0002
"""The core has no notification for a new image."""
_IDLE_POLL_S = 0.001
FLUSH_TIMEOUT_S = 0.25
"""Time without an image after which the held frames are released."""
_SEQUENCE_STOPPED_TIMEOUT_S = 1.0
"""Time without a running sequence after which the camera has failed, and is not just restarting."""
_MIN_STALL_TIMEOUT_S = 2.0
_FIRST_FRAME_TIMEOUT_S = 10.0
_STALL_INTERVAL_COUNT = 5
_SLOW_STALL_TIMEOUT_S = 15.0
"""A run does not wait past its duration for a camera with a longer stall timeout."""


class MicroManagerSource(FrameSource):
    """Polls the core, and distinguishes a slow camera from a failed one.

    Another thread may pause the stream, or interrupt it for a change that needs a stopped camera.
    """

    def __init__(self, microscope: Microscope) -> None:
        state = microscope.get_state()
        image_format = state.image_format
        plane_byte_count = math.prod(image_format.shape) * image_format.dtype.itemsize
        super().__init__(
            SourceCapabilities(
                dtypes=(image_format.dtype,),
                frame_byte_count=plane_byte_count * len(image_format.channels),
                buffer_frames=state.buffer_frames,
                can_reconnect=state.traits.can_reconnect,
            )
        )
        self.microscope = microscope
        self._assembler = microscope.create_assembler()
        self._status = SourceStatus()
        self._lock = threading.Lock()
        self._is_start_requested = False
        self._is_pause_requested = False
        self._is_paused = False
        self._interruption_count = 0
        self._backlog: deque[TimedFrame] = deque()
        self._image_count = 0
        self._max_interval_s = 0.0
        self._started_s = self._last_image_s = self._last_running_s = self._last_delivery_s = 0.0

    def start_acquisition(self) -> None:
        """Open the shutter and start streaming, unless the stream is paused or interrupted."""
        with self._lock:
            self._is_start_requested = True
            self._last_delivery_s = time.perf_counter()
            self._resume_stream()

    def read_frames(self) -> list[TimedFrame]:
        """Return the frames that the core's next image completes."""
        if self.microscope.core_events.has_events and not self._is_suspended():
            self._apply_external_changes()
        with self._lock:
            if self._is_suspended():
                frames = self._pop_backlog()
                sleep_s = _IDLE_POLL_S
            else:
                frames, sleep_s = self._poll_core()
        if frames:
            self._last_delivery_s = time.perf_counter()
        elif sleep_s:
            time.sleep(sleep_s)
        return frames

    def stop_acquisition(self) -> None:
        """Stop the camera, and close the shutter."""
        self._is_start_requested = False
        with self._lock:
            self.microscope.stop_camera()

    def drain_frames(self) -> list[TimedFrame]:
        """Return some of the frames that remain in the core's buffer or in the assembler."""
        with self._lock:
            return self._pop_backlog() if self._is_suspended() else self._drain_core_buffer()

    def reconnect_device(self) -> None:
        """Reload the camera's driver."""
        with self._lock:
            if self._interruption_count:
                raise StateError("an action is using it")
            self.microscope.reconnect_camera()

    def close(self) -> None:
        """Release the devices."""
        self.microscope.close()

    def get_status(self) -> SourceStatus:
        """Return the state as of the last image."""
        return self._status

    def get_stall_timeout_s(self) -> float:
        """Return the profile's stall_s, or else several frame intervals."""
        state = self.microscope.get_state()
        if not state.traits.can_reconnect or state.is_triggered or self._is_suspended():
            return math.inf
        stopped_duration_s = max(self._started_s - self._last_delivery_s, 0.0)
        if state.traits.stall_timeout_s is not None:
            return stopped_duration_s + state.traits.stall_timeout_s
        scan_duration_s = state.capture.line_time_s * state.image_format.shape[0]
        interval_s = max(state.exposure_s + scan_duration_s, self._max_interval_s)
        min_timeout_s = _MIN_STALL_TIMEOUT_S if self._image_count > 1 else _FIRST_FRAME_TIMEOUT_S
        return stopped_duration_s + max(min_timeout_s, _STALL_INTERVAL_COUNT * interval_s)

    def is_frame_overdue(self) -> bool:
        """Return True unless the camera is stopped or slow, or waits for a trigger or a time."""
        microscope = self.microscope
        is_slow = _SLOW_STALL_TIMEOUT_S < self.get_stall_timeout_s() < math.inf
        return (
            microscope.is_started
            and not (microscope.is_triggered or is_slow)
            and microscope.backend.is_frame_due()
        )

    def set_paused(self, is_paused: bool) -> Future[None]:
        """Stop the camera and close the shutter, or resume, on another thread.

        Returns:
            A future that completes when the latest request has been applied.
        """
        self._is_pause_requested = is_paused

        def apply_request() -> None:
            with self.interrupt_stream(is_forced=True):
                self._is_paused = self._is_pause_requested

        return run_in_daemon_thread(apply_request)

    @contextmanager
    def interrupt_stream(self, *, is_forced: bool = False) -> Iterator[None]:
        """Stop the camera and close the shutter during the block, without losing a frame.

        Raises:
            StateError: Another program is running an acquisition, and `is_forced` is false.
        """
        try:
            with self._lock:
                self._interruption_count += 1
                self._prepare_interruption(is_forced=is_forced)
                if self.microscope.get_state().is_started:
                    self.microscope.stop_camera()
                    while frames := self._drain_core_buffer():
                        self._backlog.extend(frames)
                    self._assembler.prepare_restart()
            yield
        finally:
            with self._lock:
                self._interruption_count -= 1
                self._resume_stream()

    def attach_snapshot(self, snapshot: SnapshotImage) -> None:
        """Send an image to analysis as an extra plane of the next frame."""
        self._assembler.capture_resolver.attach_snapshot(snapshot)

    def _apply_external_changes(self) -> None:
        apply_external_changes(self.microscope, self.interrupt_stream, self.events)

    def _prepare_interruption(self, *, is_forced: bool) -> None:
        """Prepare for a stop of the camera, or refuse it. `_lock` is held."""

    def _is_suspended(self) -> bool:
        return bool(self._backlog or self._interruption_count or self._is_paused)

    def _pop_backlog(self) -> list[TimedFrame]:
        return [self._backlog.popleft()] if self._backlog else []

    def _resume_stream(self) -> None:
        is_held = self._interruption_count or self._is_paused
        if self._is_start_requested and not is_held and not self.microscope.get_state().is_started:
            self._image_count = 0
            # Before the start too, as the stall timeout is read without the lock.
            self._reset_timers()
            self.microscope.start_camera()
            self._reset_timers()

    def _reset_timers(self) -> None:
        self._last_image_s = self._last_running_s = self._started_s = time.perf_counter()

    def _poll_core(self) -> tuple[list[TimedFrame], float]:
        """Return the completed frames, and the time to sleep if there are none."""
        image = self.microscope.pop_image()
        now_s = time.perf_counter()
        if image is not None:
            if self._image_count:
                # A decaying maximum, because a driver may deliver in bursts.
                interval_s = image.arrived_s - self._last_image_s
                self._max_interval_s = max(interval_s, 0.95 * self._max_interval_s)
            self._image_count += 1
            self._last_image_s = self._last_running_s = now_s
            return self._update_status(self._assembler.add_image(image)), 0.0
        if now_s - self._last_image_s < FLUSH_TIMEOUT_S:
            return [], ACTIVE_POLL_S
        if held_frames := self._assembler.flush_frames():
            return self._update_status(held_frames), 0.0
        if self.microscope.is_sequence_running():
            self._last_running_s = now_s
        elif self.microscope.check_sequence_end():
            self._status = replace(self._status, is_exhausted=True)
        elif now_s - self._last_running_s > _SEQUENCE_STOPPED_TIMEOUT_S:
            raise DeviceError("it stopped streaming")
        return [], _IDLE_POLL_S

    def _drain_core_buffer(self) -> list[TimedFrame]:
        while (image := self.microscope.pop_image()) is not None:
            if frames := self._assembler.add_image(image):
                return self._update_status(frames)
        return self._update_status(self._assembler.flush_frames())

    def _update_status(self, frames: list[TimedFrame]) -> list[TimedFrame]:
        """Copy the assembler's state into the status, and return `frames` unchanged."""
        self._status = SourceStatus(
            clock=self._assembler.clock,
            is_exhausted=self._status.is_exhausted,
        )
        return frames
