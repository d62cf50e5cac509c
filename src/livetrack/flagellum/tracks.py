"""The waveform of each whole track, from consecutive intervals of its traces."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import Float32Array
from livetrack.flagellum.parameters import WAVEFORM
from livetrack.flagellum.records import MEASURE_NAMES, Waveform, WaveformStatus
from livetrack.flagellum.series import TraceBuffer
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.flagellum.waveform import measure_waveform

_WINDOWS_PER_INTERVAL = 2
_MAX_INTERVAL_FACTOR = 1.5
"""An interval is measured when this many are buffered, so that the last one is not too brief."""


class TrackWaveform(NamedTuple):
    """The waveform of a whole track."""

    waveform: Waveform
    traced_frame_count: int = 0
    confidence: float = math.nan
    """Mean over the traces."""
    example_start_s: float = math.nan
    """Start of the interval with the most traces, among those that have the track's status."""


class _Interval(NamedTuple):
    start_s: float
    trace_count: int
    waveform: Waveform


class TrackWaveformMeter:
    """Receives traces in order of time, and holds only a few seconds of them."""

    def __init__(self, settings: FlagellumSettings) -> None:
        self._settings = settings
        self._interval_s = _WINDOWS_PER_INTERVAL * settings.window_s
        self._buffers: defaultdict[int, TraceBuffer] = defaultdict(TraceBuffer)
        self._intervals: defaultdict[int, list[_Interval]] = defaultdict(list)
        self._confidence_sums: defaultdict[int, float] = defaultdict(float)
        self._next_cleanup_s = -math.inf

    def add_trace(
        self,
        track_id: int,
        t_s: float,
        xy_um: Float32Array,
        length_um: float,
        confidence: float,
        is_truncated: bool,
    ) -> None:
        """Add one row of a `FlagellumTraces`."""
        if t_s >= self._next_cleanup_s:
            self._end_series(t_s - WAVEFORM.max_gap_s)
            self._next_cleanup_s = t_s + self._interval_s
        buffer = self._buffers[track_id]
        if len(buffer) and t_s - buffer.end_s > WAVEFORM.max_gap_s:
            self._measure_interval(track_id, math.inf)
        elif t_s - buffer.start_s > _MAX_INTERVAL_FACTOR * self._interval_s:
            self._measure_interval(track_id, buffer.start_s + self._interval_s)
        buffer.add_trace(t_s, xy_um, length_um, is_truncated)
        self._confidence_sums[track_id] += confidence

    def finish_tracks(self) -> dict[int, TrackWaveform]:
        """Return the waveform of every track that has a trace, by its id."""
        self._end_series(math.inf)
        return {
            track_id: _combine_intervals(intervals, self._confidence_sums[track_id])
            for track_id, intervals in self._intervals.items()
        }

    def _end_series(self, before_s: float) -> None:
        """Measure and release the buffers whose last trace is earlier than `before_s`."""
        for track_id, buffer in list(self._buffers.items()):
            if buffer.end_s < before_s:
                self._measure_interval(track_id, math.inf)
                del self._buffers[track_id]

    def _measure_interval(self, track_id: int, end_s: float) -> None:
        buffer = self._buffers[track_id]
        series = buffer.build_series(end_s)
        buffer.discard_traces(end_s)
        waveform = measure_waveform(series, self._settings)
        self._intervals[track_id].append(_Interval(series.t_s[0], len(series.t_s), waveform))


def _combine_intervals(intervals: list[_Interval], confidence_sum: float) -> TrackWaveform:
    """Return the weighted medians of the intervals whose status describes most traces."""
    trace_counts: Counter[WaveformStatus] = Counter()
    for interval in intervals:
        trace_counts[interval.waveform.status] += interval.trace_count
    # These two statuses are an absence of evidence, so any other takes precedence.
    status = max(
        trace_counts, key=lambda key: (key != "too_brief", key != "no_beat", trace_counts[key])
    )
    selected = [interval for interval in intervals if interval.waveform.status == status]
    values = {
        name: _compute_weighted_median(intervals if name == "length_um" else selected, name)
        for name in MEASURE_NAMES
    }
    return TrackWaveform(
        Waveform(status, **values),
        traced_frame_count=trace_counts.total(),
        confidence=confidence_sum / trace_counts.total(),
        example_start_s=max(selected, key=lambda interval: interval.trace_count).start_s,
    )


def _compute_weighted_median(intervals: list[_Interval], name: str) -> float:
    values = np.array([getattr(interval.waveform, name) for interval in intervals])
    weights = np.array([interval.trace_count for interval in intervals])
    if not (is_known := ~np.isnan(values)).any():
        return math.nan
    return float(
        np.quantile(values[is_known], 0.5, weights=weights[is_known], method="inverted_cdf")
    )
