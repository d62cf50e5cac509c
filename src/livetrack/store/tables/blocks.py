"""Temporary files that hold rows until the end of a recording."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import BoolArray, IntArray
from livetrack.motility.records import RecordArray
from livetrack.store.tables.output import TableOutput

_LENGTH_BYTES = 8


class BlockStack:
    """A last-in, first-out stack of byte blocks. Its file shrinks as blocks are popped."""

    def __init__(self, output: TableOutput) -> None:
        self._file = output.create_buffer()

    def __bool__(self) -> bool:
        return self._file.tell() > 0

    def push_block(self, block: bytes | memoryview) -> None:
        """Add a block."""
        length = self._file.write(block)
        self._file.write(length.to_bytes(_LENGTH_BYTES))

    def pop_block(self) -> bytearray:
        """Remove and return the last block."""
        self._file.seek(-_LENGTH_BYTES, os.SEEK_CUR)
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        block_offset = self._file.seek(-length - _LENGTH_BYTES, os.SEEK_CUR)
        block = bytearray(self._file.read(length))
        self._file.truncate(self._file.seek(block_offset))
        return block

    def close(self) -> None:
        """Delete the file."""
        self._file.close()


class RecordBlock(NamedTuple):
    """The records that a run of consecutive frames produced."""

    windows: RecordArray
    ended_tracks: RecordArray
    readings: RecordArray


class CellRecordQueue:
    """A queue of `RecordBlock`s that returns only the records of cells.

    A track's classification is final only when it ends, after its windows and readings have been
    queued. Memory grows by one bit per track.
    """

    def __init__(self, output: TableOutput) -> None:
        self._file = output.create_buffer()
        self._cell_bitmap = np.zeros(0, np.uint8)
        self.next_track_id = 0
        """The lowest id above those of all queued records."""

    def append_block(self, block: RecordBlock) -> None:
        """Queue a block, and record which of its ended tracks are cells."""
        tracks = block.ended_tracks
        cells = tracks[tracks["confirmed"] & tracks["is_cell"]]
        for records in block.windows, cells[np.argsort(cells["id"])], block.readings:
            np.save(self._file, records)
            self.next_track_id = int(records["id"].max(initial=self.next_track_id - 1)) + 1
        added_bytes = self.next_track_id // 8 + 1 - len(self._cell_bitmap)
        self._cell_bitmap = np.pad(self._cell_bitmap, (0, added_bytes))
        byte_indices, bit_indices = np.divmod(cells["id"], 8)
        np.bitwise_or.at(self._cell_bitmap, byte_indices, (1 << bit_indices).astype(np.uint8))

    def get_cell_mask(self, ids: IntArray) -> BoolArray:
        """Return whether each track ended as a confirmed cell."""
        byte_indices, bit_indices = np.divmod(ids, 8)
        bits = self._cell_bitmap.take(byte_indices, mode="clip") >> bit_indices & 1
        return (bits > 0) & (ids < self.next_track_id)

    def read_blocks(self) -> Iterator[RecordBlock]:
        """Yield the blocks in order, with each block's tracks sorted by id. Call it once."""
        end_offset = self._file.tell()
        self._file.seek(0)
        while self._file.tell() < end_offset:
            windows, cells, readings = (np.load(self._file) for _ in RecordBlock._fields)
            yield RecordBlock(self._select_cells(windows), cells, self._select_cells(readings))

    def close(self) -> None:
        """Delete the file."""
        self._file.close()

    def _select_cells(self, records: RecordArray) -> RecordArray:
        return records.compress(self.get_cell_mask(records["id"]))
