"""fluorescence.csv, with one row per reading, and bleaching.csv, with one row per time bin."""

import math
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np

from livetrack.core.arrays import IntArray, UInt8Array
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.measure.records import READING_STATUSES, FluorescenceReading
from livetrack.motility.records import RecordArray
from livetrack.pipeline.result import Result
from livetrack.store.csv_io import escape_formula, format_csv_header, format_csv_row
from livetrack.store.tables.fluorescence_statistics import IntensityBin
from livetrack.store.tables.number_format import COMMA, prepend_number

_READING_COLUMNS = ("frame", "t_s", "track_id", "channel", "intensity", "background", "status")
_BLEACHING_COLUMNS = ("t_s", "channel", "intensity", "readings")
_READING_ROW = np.dtype(
    [
        ("frame", "i8"),
        ("t_s", "f8"),
        ("id", "i8"),
        ("intensity", "f4"),
        ("background", "f4"),
        ("channel", "u2"),
        ("status", "u1"),
    ]
)
_ROWS_PER_READING = 10
"""Memory of a `FluorescenceReading` without its arrays, in units of rows."""
_MAX_NUMERIC_BYTES = 112
"""Upper bound on the length of the numeric columns of a line."""


class ReadingBuffer:
    """Collector of the readings of consecutive frames, which it converts to rows."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._channel_indices: dict[str, int] = {}
        self._frame_indices: list[int] = []
        self._readings: list[FluorescenceReading] = []

    @property
    def channels(self) -> list[str]:
        """The names that the `channel` field of the rows indexes, in order of appearance."""
        return list(self._channel_indices)

    def add_result(self, result: Result) -> None:
        """Buffer a frame's readings."""
        for reading in result.readings:
            self._channel_indices.setdefault(reading.channel, len(self._channel_indices))
            self._frame_indices.append(result.frame)
            self._readings.append(reading)
            self.size_bytes += (len(reading.id) + _ROWS_PER_READING) * _READING_ROW.itemsize

    def drain_rows(self) -> RecordArray:
        """Empty the buffer, and return one row for each track in each reading."""
        readings = self._readings
        row_counts = [len(reading.id) for reading in readings]
        rows = np.zeros(sum(row_counts), _READING_ROW)
        if readings:
            channel_indices = [self._channel_indices[reading.channel] for reading in readings]
            rows["frame"] = np.repeat(self._frame_indices, row_counts)
            rows["t_s"] = np.repeat([reading.t_s for reading in readings], row_counts)
            rows["channel"] = np.repeat(channel_indices, row_counts)
            for name in "id", "intensity", "background", "status":
                rows[name] = np.concatenate([getattr(reading, name) for reading in readings])
        self.size_bytes = 0
        self._frame_indices = []
        self._readings = []
        return rows


class FluorescenceWriter:
    """Writer of fluorescence.csv.

    Args:
        file: The open file. The header is written immediately.
        channels: The names that the `channel` field of the rows indexes.
    """

    def __init__(self, file: BinaryIO, channels: Sequence[str]) -> None:
        self._file = file
        labels = [format_csv_row([status]) for status in READING_STATUSES]
        labels += [format_csv_row([escape_formula(channel)])[:-1] + b"," for channel in channels]
        self._labels = np.frombuffer(b"".join(labels), np.uint8)
        self._label_offsets = np.cumsum([0, *map(len, labels)])
        self._max_line_bytes = _MAX_NUMERIC_BYTES + 2 * max(map(len, labels))
        file.write(format_csv_header(_READING_COLUMNS, channels))

    def write_rows(self, rows: RecordArray) -> None:
        """Write rows from `ReadingBuffer.drain_rows`."""
        buffer = np.empty(len(rows) * self._max_line_bytes, np.uint8)
        offset = _format_reading_rows(rows, self._labels, self._label_offsets, buffer)
        self._file.write(buffer[offset:].data)


def write_bleaching(file: BinaryIO, time_courses: Mapping[str, Sequence[IntensityBin]]) -> None:
    """Write bleaching.csv from the time bins of each channel."""
    file.write(format_csv_header(_BLEACHING_COLUMNS, time_courses))
    for channel, bins in time_courses.items():
        file.writelines(
            format_csv_row([f"{start_s:.3f}", escape_formula(channel), f"{mean:.1f}", str(count)])
            for start_s, mean, count in bins
        )


@kernel
def _format_reading_rows(
    rows: RecordArray, labels: UInt8Array, label_offsets: IntArray, buffer: UInt8Array
) -> int:
    """Format rows as CSV lines at the end of `buffer`, and return the offset of the first.

    Args:
        rows: `_READING_ROW` records.
        labels: The concatenated text of the statuses and then the channels, with separators.
        label_offsets: Start of each label in `labels`, followed by the end of the last.
        buffer: Output bytes.
    """
    offset = len(buffer)
    for row_index in range(len(rows) - 1, -1, -1):
        row = rows[row_index]
        offset = _prepend_label(buffer, offset, labels, label_offsets, row.status)
        for value, decimals in ((row.background, 2), (row.intensity, 1)):
            if math.isnan(value):
                offset -= 1
                buffer[offset] = COMMA
            else:
                scaled_value = round(value * 10.0**decimals)
                offset = prepend_number(buffer, offset, scaled_value, decimals, COMMA)
        channel_label = len(READING_STATUSES) + row.channel
        offset = _prepend_label(buffer, offset, labels, label_offsets, channel_label)
        offset = prepend_number(buffer, offset, row.id, 0, COMMA)
        offset = prepend_number(buffer, offset, round(row.t_s * 1e6), 6, COMMA)
        offset = prepend_number(buffer, offset, row.frame, 0, COMMA)
    return offset


@inline_kernel
def _prepend_label(
    buffer: UInt8Array, offset: int, labels: UInt8Array, label_offsets: IntArray, label_index: int
) -> int:
    for index in range(label_offsets[label_index + 1] - 1, label_offsets[label_index] - 1, -1):
        offset -= 1
        buffer[offset] = labels[index]
    return offset
