"""points.csv: the position of each cell in each frame.

Rows are buffered on disk and then read in reverse order, so that a track's final classification
and its next detection are known at each row.
"""

from contextlib import closing
from typing import BinaryIO

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from livetrack.core.jit.decorators import kernel
from livetrack.core.tracks import MAX_TRACKS
from livetrack.motility.records import RecordArray
from livetrack.pipeline.result import Result
from livetrack.store.corrections import MAX_ADDED_CELLS
from livetrack.store.tables.blocks import BlockStack
from livetrack.store.tables.number_format import COMMA, NEWLINE, prepend_number
from livetrack.store.tables.output import TableOutput

_HEADER = b"frame,t_s,track_id,x_px,y_px,measured,x_um,y_um\n"
_FRAME_RECORD = np.dtype(
    [
        ("index", "i8"),
        ("row_count", "i8"),
        ("t_s", "f8"),
        ("stage_x_um", "f8"),
        ("stage_y_um", "f8"),
        ("um_per_px", "f8"),
    ]
)
_POINT_ROW = np.dtype(
    [
        ("id", "i8"),
        # The time and position are those of the latest detection, which a coasting row repeats.
        ("t_s", "f8"),
        ("x_um", "f8"),
        ("y_um", "f8"),
        ("slot", "i4"),
        ("measured", "?"),
        ("coasting", "?"),
        ("is_cell", "?"),
        ("settled", "?"),
    ]
)
_BLOCK_ROWS = 16_384
_BLOCK_FRAMES = 4096
_MAX_LINE_BYTES = 176
_SLOT_COUNT = MAX_TRACKS + MAX_ADDED_CELLS


class PointsWriter:
    """Writer of points.csv, which buffers its rows in `output`."""

    def __init__(self, output: TableOutput) -> None:
        self._output = output
        self._block_stack = BlockStack(output)
        self._rows = np.zeros(_BLOCK_ROWS + _SLOT_COUNT, _POINT_ROW)
        self._row_count = 0
        self._frame_records: list[tuple[float, ...]] = []
        self._latest_rows = np.zeros(_SLOT_COUNT, _POINT_ROW)
        # Compile now, because the compiler would hold the GIL during a live run's first frames.
        ids = np.empty(0, np.int64)
        flags = np.empty((4, 0), np.bool_)
        _append_point_rows(
            self._rows, 0, self._latest_rows, 0.0, True, ids, ids, np.empty((0, 2)), *flags
        )

    def add_result(self, result: Result) -> None:
        """Buffer a frame's tracks."""
        tracks, capture = result.tracks, result.capture
        if self._row_count > _BLOCK_ROWS or len(self._frame_records) == _BLOCK_FRAMES:
            self._flush_block()
        self._frame_records.append(
            (result.frame, len(tracks), result.t_s, *capture.stage_um, capture.um_per_px)
        )
        self._row_count = _append_point_rows(
            self._rows,
            self._row_count,
            self._latest_rows,
            float(result.t_s),
            result.view.settled,
            tracks.id,
            tracks.slot,
            tracks.xy_um,
            tracks.measured,
            tracks.coasting,
            tracks.confirmed,
            tracks.is_cell,
        )

    def write_table(self, file: BinaryIO, next_track_id: int) -> None:
        """Write the table, which consumes the buffered rows.

        Args:
            file: The open file.
            next_track_id: The id that replaces the provisional id −1; −2 gets the next, and so on.
        """
        self._flush_block()
        next_rows = np.zeros(_SLOT_COUNT, _POINT_ROW)
        next_rows["slot"] = -1
        with closing(BlockStack(self._output)) as text_blocks:
            while self._block_stack:
                frames = np.frombuffer(self._block_stack.pop_block(), _FRAME_RECORD)
                rows = np.frombuffer(self._block_stack.pop_block(), _POINT_ROW)
                ids = rows["id"]
                ids[ids < 0] = next_track_id - 1 - ids[ids < 0]
                buffer = np.empty(len(rows) * _MAX_LINE_BYTES, np.uint8)
                offset = _format_points_in_reverse(frames, rows, next_rows, buffer)
                text_blocks.push_block(buffer[offset:].data)
            file.write(_HEADER)
            while text_blocks:
                file.write(text_blocks.pop_block())

    def close(self) -> None:
        """Delete the temporary file."""
        self._block_stack.close()

    def _flush_block(self) -> None:
        self._block_stack.push_block(self._rows[: self._row_count].view(np.uint8).data)
        self._block_stack.push_block(np.array(self._frame_records, _FRAME_RECORD).tobytes())
        self._row_count = 0
        self._frame_records = []


@kernel
def _append_point_rows(
    rows: RecordArray,
    row_count: int,
    latest_rows: RecordArray,
    t_s: float,
    settled: bool,
    ids: IntArray,
    slots: IntArray,
    xy_um: FloatArray,
    measured: BoolArray,
    coasting: BoolArray,
    confirmed: BoolArray,
    is_cell: BoolArray,
) -> int:
    """Append one row per track after the first `row_count` rows, and return the new count.

    `latest_rows` holds the previous row of each slot, and is updated. `t_s` and `settled` describe
    the frame, and the remaining arrays are the columns of its `Tracks`.
    """
    for index in range(len(ids)):
        row = latest_rows[slots[index]]
        if not coasting[index] or row.id != ids[index]:
            row.t_s = t_s
            row.x_um, row.y_um = xy_um[index, 0], xy_um[index, 1]
        row.id = ids[index]
        row.slot = slots[index]
        row.measured = measured[index]
        row.coasting = coasting[index]
        row.is_cell = confirmed[index] and is_cell[index]
        row.settled = settled
        rows[row_count + index] = row
    return row_count + len(ids)


@kernel
def _format_points_in_reverse(
    frames: RecordArray, rows: RecordArray, next_rows: RecordArray, buffer: UInt8Array
) -> int:
    """Format a block as CSV lines at the end of `buffer`, and return the offset of the first.

    Args:
        frames: The block's `_FRAME_RECORD`s.
        rows: The block's `_POINT_ROW`s, in the order of `frames`.
        next_rows: For each slot, its track's final classification and next detection; `coasting`
            is set if there is no later detection. It carries over to the preceding block.
        buffer: Output bytes.
    """
    offset = len(buffer)
    row_index = len(rows)
    for frame_index in range(len(frames) - 1, -1, -1):
        frame = frames[frame_index]
        for _ in range(frame.row_count):
            row_index -= 1
            row = rows[row_index]
            next_row = next_rows[row.slot]
            if next_row.slot < 0 or next_row.id != row.id:
                next_row.id = row.id
                next_row.slot = row.slot
                next_row.is_cell = row.is_cell
                next_row.coasting = True
            # A coasting or unsettled row is written only if a settled detection follows it.
            if not next_row.is_cell or (next_row.coasting and (row.coasting or not row.settled)):
                continue
            x_um, y_um = row.x_um, row.y_um
            if row.coasting:
                fraction = (frame.t_s - row.t_s) / (next_row.t_s - row.t_s)
                x_um += fraction * (next_row.x_um - x_um)
                y_um += fraction * (next_row.y_um - y_um)
            else:
                next_row.t_s = row.t_s
                next_row.x_um, next_row.y_um = x_um, y_um
                next_row.coasting = False
            x_px = (x_um - frame.stage_x_um) / frame.um_per_px
            y_px = (y_um - frame.stage_y_um) / frame.um_per_px
            offset = prepend_number(buffer, offset, round(y_um * 1e4), 4, NEWLINE)
            offset = prepend_number(buffer, offset, round(x_um * 1e4), 4, COMMA)
            offset = prepend_number(buffer, offset, 1 if row.measured else 0, 0, COMMA)
            offset = prepend_number(buffer, offset, round(y_px * 1e3), 3, COMMA)
            offset = prepend_number(buffer, offset, round(x_px * 1e3), 3, COMMA)
            offset = prepend_number(buffer, offset, row.id, 0, COMMA)
            offset = prepend_number(buffer, offset, round(frame.t_s * 1e6), 6, COMMA)
            offset = prepend_number(buffer, offset, frame.index, 0, COMMA)
    return offset
