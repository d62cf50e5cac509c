"""The current waveform of each cell, from its most recent traces."""

import math

from livetrack.flagellum.parameters import WAVEFORM
from livetrack.flagellum.records import FlagellumTraces, Waveform
from livetrack.flagellum.series import TraceBuffer
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.flagellum.waveform import measure_waveform

_UPDATES_PER_WINDOW = 2


class WaveformMonitor:
    """Measures each cell twice per `window_s`, and spreads the cells evenly over the frames."""

    def __init__(self, settings: FlagellumSettings) -> None:
        self._settings = settings
        self._update_interval_s = settings.window_s / _UPDATES_PER_WINDOW
        self._buffers: dict[int, TraceBuffer] = {}
        self._deadlines_s: dict[int, float] = {}
        """Time of each cell's next measurement. Insertion keeps it in ascending order."""
        self._waveforms: dict[int, Waveform] = {}
        self._previous_t_s = math.inf

    def update_waveforms(self, traces: FlagellumTraces) -> dict[int, Waveform]:
        """Add the next frame, and return the waveforms by track id. No later call modifies them."""
        t_s = traces.t_s
        columns = traces.id.tolist(), traces.length_um.tolist(), traces.is_truncated.tolist()
        for xy_um, track_id, length_um, is_truncated in zip(traces.xy_um, *columns, strict=True):
            if track_id not in self._buffers:
                self._buffers[track_id] = TraceBuffer()
                self._deadlines_s[track_id] = t_s + self._update_interval_s
            self._buffers[track_id].add_trace(t_s, xy_um, length_um, is_truncated)
        elapsed_fraction = max(t_s - self._previous_t_s, 0) / self._update_interval_s
        self._previous_t_s = t_s
        for _ in range(math.ceil(len(self._buffers) * min(elapsed_fraction, 1))):
            track_id, deadline_s = next(iter(self._deadlines_s.items()))
            if t_s < deadline_s:
                break
            self._update_cell(track_id, t_s)
        return self._waveforms

    def _update_cell(self, track_id: int, t_s: float) -> None:
        buffer = self._buffers[track_id]
        del self._deadlines_s[track_id]
        self._waveforms = self._waveforms.copy()
        buffer.discard_traces(t_s - self._settings.window_s)
        if t_s - buffer.end_s > WAVEFORM.max_gap_s:
            del self._buffers[track_id]
            self._waveforms.pop(track_id, None)
        else:
            self._waveforms[track_id] = measure_waveform(buffer.build_series(), self._settings)
            self._deadlines_s[track_id] = t_s + self._update_interval_s
