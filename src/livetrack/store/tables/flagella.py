"""flagella.csv and centrelines.npy. This module is imported only if flagella are traced."""

import math
from collections.abc import Iterator

import numpy as np

from livetrack.core.arrays import IntArray
from livetrack.core.flags import QualityFlag
from livetrack.flagellum import flags
from livetrack.flagellum.parameters import RIDGE
from livetrack.flagellum.records import MEASURE_NAMES, POINT_SPACING_UM, Waveform
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.flagellum.tracks import TrackWaveform, TrackWaveformMeter
from livetrack.pipeline.result import Result
from livetrack.store.centrelines import (
    BLOCK_ROW_COUNT,
    CENTRELINES_FILE_NAME,
    FLAGELLA_FILE_NAME,
    CentrelineArray,
    create_centreline_dtype,
    encode_centrelines,
    write_centrelines,
)
from livetrack.store.csv_io import format_csv_header, format_csv_row
from livetrack.store.tables.output import TableOutput

_COLUMNS = ("track_id", *MEASURE_NAMES, "status", "traced_frames", "confidence", "example_start_s")


class FlagellaWriter:
    """Writer of both files, which buffers the traces until their tracks are classified."""

    def __init__(self, output: TableOutput, settings: FlagellumSettings) -> None:
        self._output = output
        self._settings = settings
        self._max_point_count = int(settings.max_length_um / POINT_SPACING_UM) + 1
        self._point_count = 1
        self._file = output.create_buffer()
        self._flags: dict[QualityFlag, None] = {}
        self._has_traced_frames = False

    def add_result(self, result: Result) -> None:
        """Buffer the traces that arrived with a frame."""
        for traces in result.flagella:
            self._has_traced_frames = True
            self._point_count = max(self._point_count, traces.xy_um.shape[1])
            self._file.write(encode_centrelines(traces, self._max_point_count).tobytes())
            if traces.skipped_count:
                self._flags[flags.CAPACITY_FLAG] = None
            if result.capture.um_per_image_px > RIDGE.max_um_per_px:
                self._flags[flags.PIXEL_SIZE_FLAG] = None

    def write_files(self, cell_ids: IntArray | None) -> None:
        """Write the traces and a row for each of the sorted `cell_ids`, or with None for all."""
        meter = TrackWaveformMeter(self._settings)
        with self._output.open_file(CENTRELINES_FILE_NAME) as file:
            point_count = min(self._point_count, self._max_point_count)
            write_centrelines(file, self._measure_blocks(meter, cell_ids), point_count)
        tracks = meter.finish_tracks()
        has_large_pixels = flags.PIXEL_SIZE_FLAG in self._flags
        untraced = TrackWaveform(Waveform("large_pixels" if has_large_pixels else "untraced"))
        with self._output.open_file(FLAGELLA_FILE_NAME) as file:
            file.write(format_csv_header(_COLUMNS))
            for track_id in sorted(tracks) if cell_ids is None else cell_ids.tolist():
                file.write(_format_track_row(track_id, tracks.get(track_id, untraced)))
        required_fps = [
            track.waveform.required_fps
            for track in tracks.values()
            if track.waveform.status in ("aliased", "low_frame_rate")
        ]
        if required_fps:
            self._flags[flags.create_frame_rate_flag(len(required_fps), max(required_fps))] = None

    def get_flags(self) -> list[QualityFlag]:
        """Return the quality flags, after `write_files`."""
        return list(self._flags) if self._has_traced_frames else [flags.UNAVAILABLE_FLAG]

    def close(self) -> None:
        """Delete the temporary file."""
        self._file.close()

    def _measure_blocks(
        self, meter: TrackWaveformMeter, cell_ids: IntArray | None
    ) -> Iterator[CentrelineArray]:
        """Yield the buffered rows of the cells, and pass each to `meter`."""
        dtype = create_centreline_dtype(self._max_point_count)
        self._file.seek(0)
        while data := self._file.read(BLOCK_ROW_COUNT * dtype.itemsize):
            rows = np.frombuffer(data, dtype)
            if cell_ids is not None:
                rows = rows[np.isin(rows["track_id"], cell_ids)]
            names = "track_id", "t_s", "length_um", "confidence", "truncated"
            for xy_um, (track_id, t_s, *values) in zip(
                rows["xy_um"], rows[list(names)].tolist(), strict=True
            ):
                meter.add_trace(track_id, t_s, xy_um, *values)
            yield rows


def _format_track_row(track_id: int, track: TrackWaveform) -> bytes:
    return format_csv_row(
        [
            str(track_id),
            *(_format_number(value, ".4g") for value in track.waveform[1:]),
            track.waveform.status,
            str(track.traced_frame_count),
            _format_number(track.confidence, ".2f"),
            _format_number(track.example_start_s, ".6f"),
        ]
    )


def _format_number(value: float, format_spec: str) -> str:
    return "" if math.isnan(value) else format(value, format_spec)
