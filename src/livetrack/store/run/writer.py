"""Writing of a live run on a separate thread, so that the disk never blocks analysis."""

import platform
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from livetrack.core.events import EventCallback
from livetrack.errors import StorageError
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.store.files import format_os_error, join_writer_thread, wrap_write_errors, write_json
from livetrack.store.permissions import create_private_directory
from livetrack.store.run import format_1
from livetrack.store.run.journal import JournalWriter, JsonLinesWriter
from livetrack.store.run.recorder import Recorder
from livetrack.store.run.settings import StoreSettings

WRITE_INTERVAL_S = 0.1
MAX_WRITE_LAG_S = 5.0
"""If no flush has succeeded for this long, the disk is reported as too slow."""
MAX_PENDING_ROWS = 2_000_000
"""Limit on queued track rows: about 200 MB, or two minutes of 250 tracks at 60 fps."""

_ROW_BYTES = 100
_ROWS_PER_RESULT = 40
"""Memory of a result without its tracks, in units of rows."""
_BLOCK_FRAMES = 64
_RECORDED_PACKAGES = ("livetrack", "numpy", "numba", "pymmcore", "pymmcore-plus")


class RunWriter:
    """Writer of a new run. After construction, only `close` waits for the disk.

    While the disk is slow or full, results queue in memory. Beyond `MAX_PENDING_ROWS`, further
    results are dropped and counted in `unsaved_count`.

    Args:
        directory: The run directory, which must not hold a run. Hold `lock_run_directory` on it.
        preset: The analysis settings, for the header.
        emit_event: Receives faults and recording events.
        settings: Settings of frame recording; None for the defaults.
        profile: The hardware profile as plain values, for the header.
        rules: The rules as plain values, for the header.
        recording: Name of the replayed file, if any.
        first_frame: Index of the first frame.
        on_directory_lost: Called on the writer thread if the run's files are deleted, moved or
            unmounted. `close` then raises `StorageError`.

    Attributes:
        is_directory_lost: Whether that has happened. The path may now belong to another run.
    """

    def __init__(
        self,
        directory: Path,
        preset: Preset,
        emit_event: EventCallback,
        settings: StoreSettings | None = None,
        *,
        profile: dict[str, Any] | None = None,
        rules: object = None,
        recording: str | None = None,
        first_frame: int = 0,
        on_directory_lost: Callable[[], object] = lambda: None,
    ) -> None:
        self.directory = directory
        self.is_directory_lost = False
        self._emit_event = emit_event
        self._on_directory_lost = on_directory_lost
        settings = settings or StoreSettings()
        package_versions = {package: version(package) for package in _RECORDED_PACKAGES}
        self._header = format_1.RunHeader(
            started=_format_current_time(),
            first_frame=first_frame,
            recording=recording,
            profile=profile,
            preset=preset.model_dump(mode="json"),
            rules=rules,
            versions={"python": platform.python_version()} | package_versions,
        )
        with wrap_write_errors(directory), ExitStack() as stack:
            create_private_directory(directory)
            self._journal = JournalWriter(directory / format_1.RESULTS_JOURNAL_NAME)
            stack.enter_context(closing(self._journal))
            self._event_writer = JsonLinesWriter(directory / format_1.EVENTS_FILE_NAME)
            stack.enter_context(closing(self._event_writer))
            self._stats_writer = JsonLinesWriter(directory / format_1.STATS_FILE_NAME)
            stack.enter_context(closing(self._stats_writer))
            self.recorder = stack.enter_context(closing(Recorder(directory, settings, emit_event)))
            # The header is written last, because it marks the directory as a run.
            self._write_header(self._header)
            self._exit_stack = stack.pop_all()
        if settings.record:
            self.recorder.start()
        self._pending_results: deque[Result] = deque()
        # Only the analysis thread writes these, so they need no lock.
        self._added_count = 0
        self._dropped_count = 0
        self._queued_row_count = 0
        self._has_disk_fault = False
        self._is_queue_full = False
        # Only the writer thread writes these.
        self._saved_count = 0
        self._last_saved_frame = -1
        self._written_row_count = 0
        self._last_flush_s = time.monotonic()
        self._write_error: OSError | None = None
        self._is_footer_written = False

        self._header_lock = threading.Lock()
        self._footer: format_1.RunFooter | None = None
        self._close_requested = threading.Event()
        self._thread = threading.Thread(
            target=self._run_write_loop, name="livetrack-store", daemon=True
        )
        self._thread.start()

    @property
    def unsaved_count(self) -> int:
        """Number of frames whose results will never be saved."""
        if self._close_requested.is_set():
            return self._dropped_count + self._added_count - self._saved_count
        return self._dropped_count

    @property
    def is_empty(self) -> bool:
        """Whether no result has been added."""
        return not self._added_count

    def has_saved_frame(self, index: int) -> bool:
        """Return True once the results up to a frame have been written."""
        return self._last_saved_frame >= index

    def add_result(self, result: Result) -> None:
        """Queue the next frame's result. Only the analysis thread may call this."""
        was_full = self._is_queue_full
        # The hysteresis drops contiguous intervals. Dropping scattered frames would bias the
        # kinematics.
        max_row_count = MAX_PENDING_ROWS // 2 if was_full else MAX_PENDING_ROWS
        self._is_queue_full = self._queued_row_count - self._written_row_count >= max_row_count
        if self._is_queue_full:
            self._dropped_count += 1
            if not was_full:
                self._emit_event(
                    "fault",
                    f"RESULTS ARE BEING LOST from frame {result.frame:,}: the write queue of "
                    f"{self.directory} is full. Tracking continues.",
                )
        else:
            if was_full:
                self._update_header(resumed=(*self._header.resumed, result.frame))
            self._added_count += 1
            self._queued_row_count += _estimate_row_count(result)
            self._pending_results.append(result)
        self._check_disk_health()

    def event(self, values: Mapping[str, Any]) -> None:
        """Queue plain values for events.jsonl, with the time of day. Any thread may call this."""
        self._event_writer.queue_line({"time": _format_current_time(), **values})

    def add_stats(self, values: Mapping[str, Any]) -> None:
        """Queue a `stats` or `status` message for stats.jsonl."""
        self._stats_writer.queue_line(values)

    def update_metadata(self, preset: Preset, rules: object = None) -> None:
        """Replace settings in the header, which applies to the whole run.

        Args:
            preset: The preset, with new details of the sample or chamber. Any other change needs a
                new run.
            rules: The rules as plain values; None to leave them unchanged.
        """
        rules = self._header.rules if rules is None else rules
        self._update_header(preset=preset.model_dump(mode="json"), rules=rules)

    def close(self, lost_count: int = 0, *, complete: bool = True) -> None:
        """Write the pending data and the footer. Later calls do nothing.

        Args:
            lost_count: Number of frames acquired but not analysed.
            complete: False if a fault ended the run, or a replayed file had more frames.

        Raises:
            StorageError: Some results or the footer could not be saved.
        """
        if self._close_requested.is_set():
            return
        self.recorder.close()
        frame_count = self._added_count + self._dropped_count
        self._footer = format_1.RunFooter(
            frames=frame_count,
            lost=lost_count,
            unsaved=self._dropped_count,
            complete=complete and not self._dropped_count,
        )
        self._close_requested.set()
        join_writer_thread(self._thread, lambda: self._saved_count)
        if self.is_directory_lost:
            raise StorageError(
                f"{self.directory} was deleted, moved or unmounted during the run, which was "
                "stopped. If the directory still exists elsewhere, run livetrack export on it."
            )
        if self.unsaved_count or not self._is_footer_written:
            error = self._write_error
            reason = format_os_error(error) if error else "the disk was too slow"
            raise StorageError(
                f"The run in {self.directory} lacks {self.unsaved_count:,} of its {frame_count:,} "
                f"frames: {reason}. Free disk space, then run livetrack export on it for the rest."
            )

    def _update_header(self, **changes: object) -> None:
        with self._header_lock:
            self._header = msgspec.structs.replace(self._header, **changes)

    def _check_disk_health(self) -> None:
        error = self._write_error
        has_fault = error is not None or time.monotonic() > self._last_flush_s + MAX_WRITE_LAG_S
        if has_fault:
            reason = format_os_error(error) if error else "the disk is too slow"
            self.recorder.abort_recording(reason)
            if not self._has_disk_fault:
                self._emit_event(
                    "fault",
                    f"RESULTS ARE NOT BEING SAVED in {self.directory}: {reason}. They are queued "
                    "in memory, and tracking continues.",
                )
        elif self._has_disk_fault:
            self._emit_event("recovered", "Results are being saved again.")
        self._has_disk_fault = has_fault

    def _run_write_loop(self) -> None:
        with self._exit_stack:
            while not self._close_requested.wait(WRITE_INTERVAL_S):
                self._flush_queues()
            self._flush_queues()
            if self._write_error is None and not self.is_directory_lost:
                self._write_footer()

    def _flush_queues(self) -> None:
        """Write the pending data. After an error it stays queued for the next flush."""
        start_s = time.monotonic()
        try:
            self._check_directory_exists()
            self._event_writer.flush_lines()
            # Count before writing the header, so that `resumed` covers every result written.
            result_count = len(self._pending_results)
            if (header := self._header) is not self._written_header and not self.is_directory_lost:
                self._write_header(header)
            for offset in range(0, result_count, _BLOCK_FRAMES):
                self._write_block(min(result_count - offset, _BLOCK_FRAMES))
            self._stats_writer.flush_lines()
        except OSError as error:
            self._write_error = error
        else:
            self._write_error = None
            self._last_flush_s = start_s

    def _check_directory_exists(self) -> None:
        """Detect a lost directory, in which writes to the open files would still succeed."""
        if self.is_directory_lost or self._journal.is_reachable():
            return
        self.is_directory_lost = True
        self._emit_event(
            "fault", f"THE RUN DIRECTORY IS GONE: {self.directory} was deleted, moved or unmounted."
        )
        self.recorder.abort_recording("the run directory is gone")
        self._on_directory_lost()

    def _write_block(self, result_count: int) -> None:
        # Index the deque, because iteration fails if the analysis thread appends meanwhile.
        results = [self._pending_results[index] for index in range(result_count)]
        block = format_1.encode_results(results)
        self._journal.append_block(results[0].frame, results[-1].frame, block)
        for _ in results:
            self._written_row_count += _estimate_row_count(self._pending_results.popleft())
        self._saved_count += result_count
        self._last_saved_frame = results[-1].frame

    def _write_header(self, header: format_1.RunHeader) -> None:
        write_json(self.directory / format_1.HEADER_FILE_NAME, msgspec.to_builtins(header))
        self._written_header = header

    def _write_footer(self) -> None:
        try:
            write_json(
                self.directory / format_1.FOOTER_FILE_NAME, msgspec.to_builtins(self._footer)
            )
        except OSError as error:
            self._write_error = error
            return
        self._is_footer_written = True
        with suppress(OSError):  # Some network shares do not support fsync.
            self._journal.sync_to_disk()


def _estimate_row_count(result: Result) -> int:
    """Estimate the memory of a result, in units of track rows."""
    thumbnail_bytes = 0 if result.thumbnail is None else result.thumbnail.pixels.nbytes
    trace_bytes = sum(traces.xy_um.nbytes for traces in result.flagella)
    return len(result.tracks) + (thumbnail_bytes + trace_bytes) // _ROW_BYTES + _ROWS_PER_RESULT


def _format_current_time() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")
