"""An attached microscope as a frame source."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

from livetrack.acquire.attach.microscope import AttachedMicroscope
from livetrack.acquire.micromanager.external_changes import apply_external_changes
from livetrack.acquire.micromanager.source import ACTIVE_POLL_S, FLUSH_TIMEOUT_S, MicroManagerSource
from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.errors import StateError

_STATE_POLL_S = 0.02
"""Interval between the checks of whether the owner has started or stopped the camera."""
_SEQUENCE_POLL_S = 0.002


class AttachedSource(MicroManagerSource):
    """The frames of the owner's live mode and sequences, with one continuous index and time.

    An idle camera is not a fault. livetrack starts it only at the start of a run, and after an
    interruption of its own.
    """

    microscope: AttachedMicroscope

    def __init__(self, microscope: AttachedMicroscope) -> None:
        super().__init__(microscope)
        self._needs_start = False
        self._is_owner_acquiring = False
        self._state_checked_s = -math.inf
        self._series_index: int | None = None

    @override
    def start_acquisition(self) -> None:
        microscope = self.microscope
        with self._lock:
            self._last_delivery_s = time.perf_counter()
            self._follow_camera_state()
            sequences = microscope.backend.sequences
            is_in_use = self._is_owner_acquiring or bool(sequences and sequences.frame_count)
            if microscope.backend.should_start_camera and not (microscope.is_started or is_in_use):
                if not self._needs_start:
                    microscope.claim_idle_camera()
                self._needs_start = True
                self._resume_stream()

    @override
    def stop_acquisition(self) -> None:
        """Stop a stream that livetrack started. The owner's stream and its light continue."""
        microscope = self.microscope
        with self._lock:
            # The interlock stays engaged from now on, but the owner's light must survive a restart.
            microscope.shutter.can_open = lambda: not self._is_paused
            self._needs_start &= not microscope.owns_stream
            microscope.release_camera()
            if (sequences := microscope.backend.sequences) is not None:
                for _ in range(sequences.frame_count):
                    self._read_sequence_frame()

    @override
    def drain_frames(self) -> list[TimedFrame]:
        with self._lock:
            return self._pop_backlog() or self._update_status(self._assembler.flush_frames())

    @override
    def is_frame_overdue(self) -> bool:
        return False

    @override
    def _apply_external_changes(self) -> None:
        if self.microscope.is_started and not self.microscope.backend.is_owner_acquiring():
            apply_external_changes(self.microscope, self._resynchronize_stream, self.events)

    @override
    def _prepare_interruption(self, *, is_forced: bool) -> None:
        self._follow_camera_state()
        if not self.microscope.is_owner_acquiring():
            self._needs_start |= self.microscope.is_started
        elif not is_forced:
            raise StateError(
                "This needs to stop the camera, which is running another program's acquisition; "
                "try again after it."
            )

    @override
    def _resume_stream(self) -> None:
        if self._needs_start and not (self._interruption_count or self._is_paused):
            self._needs_start = False
            self._follow_camera_state()
            if not (self.microscope.is_started or self._is_owner_acquiring):
                self._end_series()
                self.microscope.start_camera()

    @override
    def _poll_core(self) -> tuple[list[TimedFrame], float]:
        microscope = self.microscope
        sequences = microscope.backend.sequences
        now_s = time.perf_counter()
        has_sequence_frames = bool(sequences and sequences.frame_count)
        is_check_due = now_s > self._state_checked_s + _STATE_POLL_S
        if not has_sequence_frames and (is_check_due or microscope.buffer.has_restarted):
            self._follow_camera_state()
        if has_sequence_frames:
            self._read_sequence_frame()
            self._last_image_s = now_s
        elif microscope.is_started and (image := microscope.pop_image()) is not None:
            self._backlog += self._assembler.add_image(image)
            self._last_image_s = now_s
        elif now_s - self._last_image_s > FLUSH_TIMEOUT_S:
            self._backlog += self._assembler.flush_frames()
        if self._backlog or self._last_image_s == now_s:
            return self._update_status(self._pop_backlog()), 0.0
        sleep_s = ACTIVE_POLL_S if microscope.is_started else _SEQUENCE_POLL_S
        return [], max(sleep_s, microscope.backend.poll_interval_s)

    @contextmanager
    def _resynchronize_stream(self) -> Iterator[None]:
        """Adopt a new image format, for which the owner has already restarted the camera."""
        with self._lock:
            self._abandon_stream()
            yield
            self._follow_camera_state()

    # The following methods require `_lock`.

    def _follow_camera_state(self) -> None:
        """Start or stop reading the live stream, according to what the owner has done."""
        microscope = self.microscope
        self._state_checked_s = time.perf_counter()
        is_streaming = microscope.is_sequence_running()
        self._is_owner_acquiring = microscope.backend.is_owner_acquiring()
        is_live = is_streaming and not self._is_owner_acquiring
        if not is_live or microscope.buffer.has_restarted:
            self._abandon_stream(should_drain=not self._is_owner_acquiring)
        if is_live and not microscope.is_started:
            self._end_series()
            microscope.adopt_stream()

    def _read_sequence_frame(self) -> None:
        sequences = self.microscope.backend.sequences
        assert sequences is not None
        item = sequences.pop_frame()
        self._abandon_stream()
        if item.series_index != self._series_index:
            self._end_series()
        self._series_index = item.series_index
        self._backlog += self._assembler.add_frame(
            item.frame, item.arrived_s, is_streamed=item.is_streamed
        )

    def _abandon_stream(self, *, should_drain: bool = False) -> None:
        if not self.microscope.is_started:
            return
        self.microscope.abandon_stream()
        while should_drain and (image := self.microscope.pop_image()) is not None:
            self._backlog += self._assembler.add_image(image)
        self._end_series()

    def _end_series(self) -> None:
        self._series_index = None
        self._backlog += self._assembler.flush_frames()
        self._assembler.prepare_restart()
