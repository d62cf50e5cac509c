"""The flagella that the window displays, from the stream or from a directory of results."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.errors import InputError
from livetrack.flagellum.figures import WaveformFigures, compute_waveform_figures
from livetrack.flagellum.records import MEASURE_NAMES
from livetrack.flagellum.series import TraceBuffer
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.store.centrelines import FLAGELLA_FILE_NAME, CentrelineReader, convert_to_sensor_px
from livetrack.store.results import ResultsReader
from livetrack.stream.messages import FlagellumMessage

_HISTORY_DURATION_S = 1.0
_MAX_HISTORY_FRAMES = 1000


class CellWaveform(NamedTuple):
    """What the window shows of one cell's flagellum."""

    status: str
    """A `WaveformStatus`."""
    measures: Mapping[str, float | None] = {}
    figures: WaveformFigures | None = None


class FlagellumHistory:
    """The `flagellum` messages of the last second."""

    def __init__(self) -> None:
        self._messages: deque[FlagellumMessage] = deque(maxlen=_MAX_HISTORY_FRAMES)

    def add_message(self, message: FlagellumMessage) -> None:
        """Append a message. A frame index that does not increase starts a new history."""
        if self._messages and message.frame <= self._messages[-1].frame:
            self._messages.clear()
        self._messages.append(message)
        self.discard_old_messages(message.t_s)

    def discard_old_messages(self, t_s: float) -> None:
        """Remove the messages that are too old at the stream's time `t_s`."""
        while self._messages and self._messages[0].t_s < t_s - _HISTORY_DURATION_S:
            self._messages.popleft()

    def find_message(self, frame_index: int) -> FlagellumMessage | None:
        """Return the message of a frame, if it has arrived."""
        earlier = (each for each in reversed(self._messages) if each.frame <= frame_index)
        message = next(earlier, None)
        return message if message is not None and message.frame == frame_index else None

    def list_messages(self) -> list[FlagellumMessage]:
        """Return the messages, oldest first."""
        return list(self._messages)


def is_flagellum_enabled(preset: Mapping[str, Any]) -> bool:
    """Return `flagellum.enabled` of a serialised preset, which older results lack."""
    return bool(preset.get("flagellum", {}).get("enabled"))


def stack_centrelines(message: FlagellumMessage) -> FloatArray:
    """Return a message's (n, points, 2) centrelines in sensor pixels, padded with NaN."""
    xy_px = np.full((len(message.id), max(map(len, message.x_px), default=0), 2), np.nan)
    for points_px, x_px, y_px in zip(xy_px, message.x_px, message.y_px, strict=True):
        points_px[: len(x_px)].T[:] = x_px, y_px
    return xy_px


def build_live_waveform(messages: list[FlagellumMessage], track_id: int) -> CellWaveform | None:
    """Return a cell's latest measures and its figures, or None if there are no messages."""
    if not messages:
        return None
    traces = [(each, each.id.index(track_id)) for each in messages if track_id in each.id]
    if not traces:
        return CellWaveform("untraced")
    buffer = TraceBuffer()
    for message, row in traces:
        xy_px = np.column_stack([message.x_px[row], message.y_px[row]])
        xy_um = (xy_px * message.um_per_px + message.stage_um).astype(np.float32)
        buffer.add_trace(message.t_s, xy_um, message.length_um[row], is_truncated=False)
    latest, row = traces[-1]
    return CellWaveform(
        status=latest.status[row] or "too_brief",
        measures={name: values[row] for name, values in latest.measures.items()},
        figures=compute_waveform_figures(buffer.build_series()),
    )


def read_stored_centrelines(
    directory: Path, frame_index: int, um_per_px: float
) -> FloatArray | None:
    """Return a frame's centrelines in sensor pixels, or None if the results have none to read."""
    reader = CentrelineReader(directory)
    try:
        return (
            convert_to_sensor_px(reader.read_frame(frame_index), um_per_px)
            if reader.exists
            else None
        )
    except InputError:  # A correction may be replacing the file.
        return None


def read_stored_waveform(directory: Path, track_id: int) -> CellWaveform | None:
    """Return a track's measures and figures, or None if flagella.csv has no row for it.

    Raises:
        FileFormatError: A file of the results is damaged.
    """
    if not (directory / FLAGELLA_FILE_NAME).exists():
        return None
    results = ResultsReader(directory)
    with results.wrap_read_errors():
        rows = [r for r in results.read_table(FLAGELLA_FILE_NAME) if int(r["track_id"]) == track_id]
        if not rows:
            return None
        (row,) = rows
        window_s = FlagellumSettings(**results.summary["preset"]["flagellum"]).window_s
        start_s = float(row["example_start_s"] or 0)
        series = CentrelineReader(directory).read_series(track_id, start_s, window_s)
        measures = {name: float(row[name]) if row[name] else None for name in MEASURE_NAMES}
        return CellWaveform(row["status"], measures, compute_waveform_figures(series))
