"""Recording of frames and snapshots: which frames are saved, and the thread that saves them."""

import math
import re
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from livetrack.core.events import EventCallback
from livetrack.core.frame import Frame
from livetrack.errors import InputError, StateError, StorageError
from livetrack.store.files import format_os_error, join_writer_thread
from livetrack.store.run.frame_writer import FrameWriter, count_frame_bytes
from livetrack.store.run.settings import StoreSettings

_MAX_LABEL_LENGTH = 60


@dataclass(slots=True)
class _RecordingInterval:
    """One recording, from a start to a stop."""

    requested_duration_s: float
    """A duration that the next frame converts to `end_s`."""
    end_s: float = -math.inf
    """End time on the camera's clock."""
    written_frames: range = range(0)
    has_failed: bool = False


class _SnapshotRequest(NamedTuple):
    label: str
    future: Future[Path]

    def reject_request(self, error_type: type[InputError], reason: str) -> str:
        """Fail the future, and return the error's message."""
        message = f"No snapshot was saved: {reason}."
        self.future.set_exception(error_type(message))
        return message


class _WriteJob(NamedTuple):
    function: Callable[[], None]
    size_bytes: int


class Recorder:
    """Saves the submitted frames while recording is on. Only `close` waits for the disk.

    Only the analysis thread may call `submit_frame`; any thread may call the other methods. If the
    disk is too slow or nearly full, recording stops with a `fault` event.
    """

    def __init__(
        self, run_directory: Path, settings: StoreSettings, emit_event: EventCallback
    ) -> None:
        self._run_directory = run_directory
        self._emit_event = emit_event
        self._frame_writer = FrameWriter(run_directory, settings)
        self._max_bytes = settings.buffer_mb * 1e6
        self._lock = threading.Lock()
        self._interval: _RecordingInterval | None = None
        self._pre_trigger_s = settings.pre_trigger_s
        self._pre_trigger_frames: deque[Frame] = deque()
        self._pre_trigger_bytes = 0
        self._snapshot_requests: deque[_SnapshotRequest] = deque()
        self._is_closed = False
        self._job_queue: SimpleQueue[_WriteJob | None] = SimpleQueue()
        self._queued_bytes = 0
        self._written_bytes = 0  # Only the writer thread changes this, so it needs no lock.
        self._thread = threading.Thread(
            target=self._run_job_loop, name="livetrack-record", daemon=True
        )
        self._thread.start()

    @property
    def is_recording(self) -> bool:
        """Whether the next frame will be recorded."""
        return self._interval is not None

    def keep(self, pre_s: float) -> None:
        """Buffer at least the last `pre_s` seconds of frames from now on, within `buffer_mb`."""
        with self._lock:
            self._pre_trigger_s = max(self._pre_trigger_s, pre_s)

    def start(self, pre_s: float = 0.0, duration_s: float | None = None) -> None:
        """Start recording. A recording in progress is extended to the later of the two end times.

        Args:
            pre_s: Duration of the buffered past frames to include.
            duration_s: Duration from the next frame; None to record until `stop`.
        """
        duration_s = math.inf if duration_s is None else duration_s
        with self._lock:
            if (interval := self._interval) is not None:
                interval.requested_duration_s = max(interval.requested_duration_s, duration_s)
            elif not self._is_closed:
                self._interval = _RecordingInterval(duration_s)
                self._warn_if_pre_trigger_short(pre_s)
                self._queue_pre_trigger_frames(self._interval, pre_s)

    def stop(self) -> None:
        """Stop recording. The queued frames are still written."""
        with self._lock:
            self._end_interval()

    def abort_recording(self, reason: str) -> None:
        """Stop recording and discard the queued frames, to leave the disk to the results."""
        with self._lock:
            if self._interval is not None:
                self._interval.has_failed = True
                self._fail_interval(self._interval, reason)

    def snapshot(self, frame: Frame | None = None, name: str = "") -> Future[Path]:
        """Save one frame as a separate TIFF file.

        Args:
            frame: The frame; None for the next frame whose settings are certain.
            name: Label whose letters and digits follow the frame index in the file name.

        Returns:
            A future of the file's path.
        """
        request = _SnapshotRequest(re.sub(r"[^\w-]+", "_", name)[:_MAX_LABEL_LENGTH], Future())
        request.future.set_running_or_notify_cancel()
        frame = frame and _copy_frame(frame)
        with self._lock:
            if self._is_closed:
                request.reject_request(StateError, "the run has ended")
            elif frame is not None:
                self._queue_snapshot(request, frame)
            else:
                self._snapshot_requests.append(request)
        return request.future

    def submit_frame(self, frame: Frame) -> None:
        """Offer the frame that was just analysed. It is copied only if it is needed."""
        if not (self._interval or self._pre_trigger_s or self._snapshot_requests):
            return
        frame = _copy_frame(frame)
        with self._lock:
            while self._snapshot_requests and not frame.uncertain:
                self._queue_snapshot(self._snapshot_requests.popleft(), frame)
            if not (self._interval and self._record_frame(self._interval, frame)):
                self._buffer_frame(frame)

    def close(self) -> None:
        """Write the queued frames, unless the disk has stalled."""
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self._end_interval()
            while self._snapshot_requests:
                self._snapshot_requests.pop().reject_request(StateError, "the run has ended")
            self._pre_trigger_frames.clear()
        self._job_queue.put(None)
        if not join_writer_thread(self._thread, lambda: self._written_bytes):
            self._emit_event("fault", "The disk has stalled, so the last frames were not recorded.")

    # The following methods require `_lock`.

    def _record_frame(self, interval: _RecordingInterval, frame: Frame) -> bool:
        """Queue a frame. Return False if the recording ends instead."""
        interval.end_s = max(interval.end_s, frame.t_s + interval.requested_duration_s)
        interval.requested_duration_s = 0.0
        if not self._has_queue_capacity():
            reason = "the disk is too slow; use a faster one, or crop or bin the image"
            self._fail_interval(interval, reason)
            return False
        if frame.t_s >= interval.end_s:
            self._end_interval()
            return False
        self._queue_job(partial(self._write_frame, interval, frame), frame)
        return True

    def _buffer_frame(self, frame: Frame) -> None:
        frames = self._pre_trigger_frames
        frames.append(frame)
        self._pre_trigger_bytes += count_frame_bytes(frame)
        while frames and (
            self._pre_trigger_bytes > self._max_bytes
            or frames[0].t_s < frame.t_s - self._pre_trigger_s
        ):
            self._pre_trigger_bytes -= count_frame_bytes(frames.popleft())

    def _queue_pre_trigger_frames(self, interval: _RecordingInterval, pre_s: float) -> None:
        frames = self._pre_trigger_frames
        self._pre_trigger_frames = deque()
        self._pre_trigger_bytes = 0
        if self._has_queue_capacity():  # Otherwise the next frame ends the recording.
            for frame in frames:
                if frame.t_s > frames[-1].t_s - pre_s:
                    self._queue_job(partial(self._write_frame, interval, frame), frame)

    def _warn_if_pre_trigger_short(self, pre_s: float) -> None:
        buffered_s = 0.0
        is_full = False
        if frames := self._pre_trigger_frames:
            buffered_s = frames[-1].t_s - frames[0].t_s
            is_full = self._pre_trigger_bytes + count_frame_bytes(frames[0]) > self._max_bytes
        if pre_s > (buffered_s if is_full else self._pre_trigger_s):
            self._emit_event(
                "notice",
                f"Only {buffered_s:.3g} s of the {pre_s:g} s before the trigger were buffered. "
                f"Increase store.{'buffer_mb' if is_full else 'pre_trigger_s'} in the profile.",
            )

    def _has_queue_capacity(self) -> bool:
        # The pre-trigger buffer is queued at once, which does not indicate a slow disk.
        capacity_bytes = 2 * self._max_bytes if self._pre_trigger_s else self._max_bytes
        return self._queued_bytes - self._written_bytes < capacity_bytes

    def _queue_job(self, function: Callable[[], None], frame: Frame) -> None:
        size_bytes = count_frame_bytes(frame)
        self._queued_bytes += size_bytes
        self._job_queue.put(_WriteJob(function, size_bytes))

    def _queue_snapshot(self, request: _SnapshotRequest, frame: Frame) -> None:
        if self._has_queue_capacity():
            self._queue_job(partial(self._save_snapshot, request, frame), frame)
        else:
            self._emit_event("fault", request.reject_request(StorageError, "the disk is too slow"))

    def _fail_interval(self, interval: _RecordingInterval, reason: str) -> None:
        self._emit_event(
            "fault", f"FRAME RECORDING HAS STOPPED, while tracking continues: {reason}."
        )
        if self._interval is interval:
            self._end_interval()

    def _end_interval(self) -> None:
        if (interval := self._interval) is not None:
            self._interval = None
            self._job_queue.put(_WriteJob(partial(self._finalize_interval, interval), 0))

    # The following methods run on the writer thread.

    def _run_job_loop(self) -> None:
        try:
            while (job := self._job_queue.get()) is not None:
                job.function()
                self._written_bytes += job.size_bytes
        finally:
            self._frame_writer.close()

    def _write_frame(self, interval: _RecordingInterval, frame: Frame) -> None:
        if interval.has_failed:
            return
        try:
            self._frame_writer.append_frame(frame)
        except OSError as error:
            with self._lock:
                interval.has_failed = True
                self._fail_interval(interval, self._format_write_error(error))
            return
        if not (written_frames := interval.written_frames):
            self._emit_event("recording_started", f"Recording from frame {frame.index:,}.")
        first_index = written_frames.start if written_frames else frame.index
        interval.written_frames = range(first_index, frame.index + 1)

    def _finalize_interval(self, interval: _RecordingInterval) -> None:
        self._frame_writer.close_segment()
        if frames := interval.written_frames:
            self._emit_event(
                "recording_stopped", f"Recorded frames {frames[0]:,} to {frames[-1]:,}."
            )

    def _save_snapshot(self, request: _SnapshotRequest, frame: Frame) -> None:
        try:
            path = self._frame_writer.write_snapshot(frame, request.label)
        except OSError as error:
            message = request.reject_request(StorageError, self._format_write_error(error))
            self._emit_event("fault", message)
        else:
            self._emit_event("snapshot", f"Saved frame {frame.index:,} as {path}.")
            request.future.set_result(path)

    def _format_write_error(self, error: OSError) -> str:
        return f"{format_os_error(error)}; free disk space for {self._run_directory}"


def _copy_frame(frame: Frame) -> Frame:
    """Copy the pixels, because the ring buffer reuses their memory for a later frame."""
    return replace(frame, planes=tuple(plane.copy() for plane in frame.planes))
