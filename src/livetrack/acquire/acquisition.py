"""The thread that moves frames from a source to the ring buffer, and reconnects a failed camera."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import replace

from livetrack.acquire.device_errors import format_error
from livetrack.acquire.repeats import ImageStatus
from livetrack.acquire.ring_buffer import RingBuffer, TimedFrame
from livetrack.acquire.source import FrameSource
from livetrack.core.frame import Frame
from livetrack.errors import DeviceError, InputError

MIN_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 30.0
DRIVER_HANG_TIMEOUT_S = 8.0
"""Duration of one call to the source after which its driver counts as hung."""
FROZEN_EVENT_DELAY_S = 0.25
"""Duration of a frozen image after which it is published as a fault."""

_DEADLINE_GRACE_S = 1.0
_MAX_OVERDUE_S = 60.0
"""Time without a frame after which a stalled source fails a run that is past its duration."""
_BACKPRESSURE_POLL_S = 0.002


class Acquisition:
    """Streams a source into `ring_buffer`, which it always closes with the light off.

    Args:
        source: An open source. The caller closes it.
        duration_s: Frame time at which acquisition ends; None for no limit.
    """

    def __init__(self, source: FrameSource, duration_s: float | None = None) -> None:
        self.source = source
        self.ring_buffer = RingBuffer(
            source.capabilities.buffer_frames, source.capabilities.frame_byte_count
        )
        self.acquired_count = 0
        """Number of frames that the camera has acquired, including lost ones."""
        self.repeated_count = 0
        """Number of repeated images, which are discarded and receive no frame index."""
        self.outage_message: str | None = None
        """Cause of the current outage, from a failure until the next frame."""
        self.reconnect_count = 0
        self.error: Exception | None = None
        """The exception that ended acquisition. Any type but `InputError` indicates a bug."""
        self._duration_s = math.inf if duration_s is None else duration_s
        self._last_frame_t_s = self._last_new_frame_t_s = 0.0
        self._consecutive_repeat_count = 0
        self._is_frozen = False
        self._last_delivery_s = self._heartbeat_s = time.perf_counter()
        self._deadline_s = math.inf
        self._retry_delay_s = MIN_RETRY_DELAY_S
        self._is_complete = False
        self._stop_event = threading.Event()
        # A daemon thread, so that a driver that never returns cannot keep the process alive.
        self._thread = threading.Thread(
            target=self._run_thread, name="livetrack-acquire", daemon=True
        )

    @property
    def is_hung(self) -> bool:
        """Whether the thread has been in one driver call for `DRIVER_HANG_TIMEOUT_S`."""
        return (
            self._thread.is_alive()
            and time.perf_counter() - self._heartbeat_s > DRIVER_HANG_TIMEOUT_S
        )

    def start_thread(self) -> None:
        """Start the thread, which starts the source."""
        self._heartbeat_s = time.perf_counter()
        self._thread.start()

    def request_stop(self) -> None:
        """Signal the thread to stop. It closes the ring buffer after the last frames."""
        self._stop_event.set()
        if self.is_hung:
            self.error = DeviceError("The camera's driver has hung; switch the camera off and on.")
            self._is_complete = True
            self.ring_buffer.close()

    def stop_thread(self) -> None:
        """Stop the source, and wait until its last frames are in the ring buffer."""
        self.request_stop()
        while self._thread.is_alive() and not self.ring_buffer.is_closed:
            self._thread.join(0.05)
            self.request_stop()
        if self._thread.is_alive() and not self.is_hung:
            self._thread.join(DRIVER_HANG_TIMEOUT_S)

    def _run_thread(self) -> None:
        try:
            try:
                self.source.start_acquisition()
                self._deadline_s = time.perf_counter() + self._duration_s + _DEADLINE_GRACE_S
                self._stream_with_recovery()
            finally:
                self._stop_and_drain_source()
            if self.outage_message is not None and not self._stop_event.is_set():
                raise DeviceError(
                    f"{self.outage_message} It was not back by the end of the run; check its cable."
                )
        except Exception as error:  # The analysis thread raises it.
            self.error = error
        finally:
            self.ring_buffer.close()

    def _stream_with_recovery(self) -> None:
        while not self._should_stop():
            try:
                self._stream_frames()
            except InputError as error:
                if not self.source.capabilities.can_reconnect:
                    raise
                self._reconnect_source(error)

    def _stream_frames(self) -> None:
        source = self.source
        self._last_delivery_s = time.perf_counter()
        while not self._should_stop():
            self._heartbeat_s = now_s = time.perf_counter()
            if self._has_backpressure():
                self._last_delivery_s = now_s
                time.sleep(_BACKPRESSURE_POLL_S)
            elif timed_frames := source.read_frames():
                self._enqueue_frames(timed_frames)
            elif (idle_s := now_s - self._last_delivery_s) > self._get_stall_timeout_s(now_s):
                raise DeviceError(
                    f"it sent no frame for {idle_s:.1f} s (if it is slow or waits for a "
                    "trigger, set stall_s or triggered in the profile)"
                )

    def _get_stall_timeout_s(self, now_s: float) -> float:
        timeout_s = self.source.get_stall_timeout_s()
        if timeout_s == math.inf and now_s > self._deadline_s and self.source.is_frame_overdue():
            return _MAX_OVERDUE_S
        return timeout_s

    def _reconnect_source(self, error: InputError) -> None:
        """Retry with exponential backoff and the light off, until the source streams again."""
        while True:
            with suppress(InputError):  # The first failure is the one to report.
                self._stop_and_drain_source()
            self.outage_message = f"The camera failed: {format_error(error)}."
            self.source.events.emit_event(
                "fault", f"{self.outage_message} Reopening it in {self._retry_delay_s:g} s."
            )
            retry_deadline_s = time.perf_counter() + self._retry_delay_s
            self._retry_delay_s = min(2 * self._retry_delay_s, MAX_RETRY_DELAY_S)
            while not self._should_stop() and time.perf_counter() < retry_deadline_s:
                self._heartbeat_s = time.perf_counter()
                self._stop_event.wait(0.02)
            if self._should_stop():
                return
            try:
                self.source.reconnect_device()
                # Reconnection can be slow, and the light must not turn on after a stop request.
                if self._should_stop():
                    return
                self.source.start_acquisition()
            except InputError as retry_error:
                error = retry_error
            else:
                self.reconnect_count += 1
                return

    def _stop_and_drain_source(self) -> None:
        try:
            self.source.stop_acquisition()
        finally:
            while not self._is_complete and (timed_frames := self.source.drain_frames()):
                self._heartbeat_s = time.perf_counter()
                while self._has_backpressure() and not self.ring_buffer.is_reader_closed:
                    time.sleep(_BACKPRESSURE_POLL_S)
                self._enqueue_frames(timed_frames)
            if not self._is_complete:
                self.acquired_count += self.source.get_status().unread_count

    def _has_backpressure(self) -> bool:
        return self.source.capabilities.is_lossless and len(self.ring_buffer) > 1

    def _should_stop(self) -> bool:
        now_s = time.perf_counter()
        return (
            self._stop_event.is_set()
            or self._is_complete
            or self.source.get_status().is_exhausted
            or (now_s > self._deadline_s and self._has_no_more_frames(now_s))
        )

    def _has_no_more_frames(self, now_s: float) -> bool:
        """Return True if a source past the deadline is idle, and not just stalled."""
        if now_s - self._last_delivery_s <= _DEADLINE_GRACE_S:
            return False
        return self.outage_message is not None or not self.source.is_frame_overdue()

    def _enqueue_frames(self, timed_frames: list[TimedFrame]) -> None:
        if self.outage_message is not None:
            self.outage_message = None
            self.source.events.emit_event("recovered", "The camera is back.")
        now_s = time.perf_counter()
        if not self.acquired_count:
            self._deadline_s = now_s + self._duration_s + _DEADLINE_GRACE_S
        # The backoff decays with uptime, so a camera that fails again soon keeps a long delay.
        uptime_s = min(now_s - self._last_delivery_s, 1.0)
        self._retry_delay_s = max(MIN_RETRY_DELAY_S, self._retry_delay_s - uptime_s / 2)
        self._last_delivery_s = now_s
        for frame, arrived_s in timed_frames:
            if self._is_complete:
                return
            if frame.t_s < self._duration_s:
                self._last_frame_t_s = frame.t_s
                self._enqueue_unless_repeated(frame, arrived_s)
            else:
                # Of any frames lost just before this one, count those within the duration.
                remaining_s = self._duration_s - self._last_frame_t_s
                fraction = remaining_s / (frame.t_s - self._last_frame_t_s)
                index_step = frame.index - self.repeated_count + 1 - self.acquired_count
                self.acquired_count += math.ceil(fraction * index_step) - 1
                self._is_complete = True

    def _enqueue_unless_repeated(self, frame: Frame, arrived_s: float) -> None:
        status = self.source.repeat_detector.classify_image(frame.pixels)
        unchanged_s = frame.t_s - self._last_new_frame_t_s
        if status in (ImageStatus.PADDING, ImageStatus.FROZEN):
            self.repeated_count += 1
            self._consecutive_repeat_count += 1
            self.acquired_count = frame.index - self.repeated_count + 1
            if status is ImageStatus.FROZEN and unchanged_s > FROZEN_EVENT_DELAY_S:
                self._set_frozen(True, "The camera repeats one image, so nothing is measured.")
            return
        if self.repeated_count:
            self._set_frozen(False, f"The image changes again, after {unchanged_s:.1f} s.")
            index = frame.index - self.repeated_count
            frame = replace(frame, index=index, repeat_count=self._consecutive_repeat_count)
            self._consecutive_repeat_count = 0
        self._last_new_frame_t_s = frame.t_s
        self.acquired_count = frame.index + 1
        self.ring_buffer.put_frame(frame, arrived_s)

    def _set_frozen(self, is_frozen: bool, message: str) -> None:
        if is_frozen != self._is_frozen:
            self._is_frozen = is_frozen
            self.source.events.emit_event("fault" if is_frozen else "recovered", message)
