"""Monotonic frame indices and times from a counter and a clock that can restart."""

from typing import NamedTuple

_MIN_RESTART_GAP_S = 1e-3


class FrameTimestamp(NamedTuple):
    """The index and time that a source gave a frame, and its `time.perf_counter` of arrival."""

    frame_index: int
    timestamp_s: float
    arrived_s: float


class SequenceUnwrapper:
    """Continues the index and time across a restart, whose duration the arrival times give.

    Args:
        has_independent_series: False for a camera, which loses frames in an unexpected restart.
            True for another program, whose series start at any index and time: the output then
            starts at 0, and a restart loses no frame.
    """

    def __init__(self, *, has_independent_series: bool = False) -> None:
        self.restart_count = 0
        """Number of unexpected restarts that lost frames."""
        self._has_independent_series = has_independent_series
        self._first: FrameTimestamp | None = None
        self._previous: FrameTimestamp | None = None
        self._index_offset = 0
        self._time_offset_s = 0.0
        self._is_restart_expected = False

    def expect_restart(self) -> None:
        """Treat the next frame as the first after a deliberate stop, which loses no frame."""
        self._is_restart_expected = True

    def unwrap_timestamp(self, timestamp: FrameTimestamp) -> tuple[int, float]:
        """Return the index and the time that a frame would have without any restart."""
        previous = self._previous
        if previous is None:
            self._first = timestamp
            if self._has_independent_series:
                self._index_offset = -timestamp.frame_index
                self._time_offset_s = -timestamp.timestamp_s
        else:
            index_step = timestamp.frame_index - previous.frame_index
            time_step_s = timestamp.timestamp_s - previous.timestamp_s
            arrival_step_s = timestamp.arrived_s - previous.arrived_s
            is_new_series = self._has_independent_series and (index_step <= 0 or time_step_s <= 0)
            if self._is_restart_expected or is_new_series:
                self._index_offset += 1 - index_step
                self._time_offset_s += max(arrival_step_s, _MIN_RESTART_GAP_S) - time_step_s
            elif index_step <= 0 or time_step_s < 0:
                self.restart_count += 1
                gap_s = max(time_step_s, arrival_step_s, 0.0)
                if index_step != 1:
                    # The interrupted exposure and the new sequence's earlier frames are lost.
                    min_step = timestamp.frame_index + 2
                    estimated_step = self._estimate_frame_count(previous, gap_s)
                    self._index_offset += max(estimated_step, min_step) - index_step
                self._time_offset_s += gap_s - time_step_s
        self._previous = timestamp
        self._is_restart_expected = False
        return (
            timestamp.frame_index + self._index_offset,
            timestamp.timestamp_s + self._time_offset_s,
        )

    def _estimate_frame_count(self, previous: FrameTimestamp, duration_s: float) -> int:
        """Return the number of frames in `duration_s`, at the mean rate up to `previous`."""
        assert self._first is not None
        frame_count = previous.frame_index + self._index_offset - self._first.frame_index
        elapsed_s = previous.timestamp_s + self._time_offset_s - self._first.timestamp_s
        return round(duration_s * frame_count / elapsed_s) if elapsed_s > 0 else 0
