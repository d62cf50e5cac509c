"""Append-only files, which stay readable after a kill or a full disk, and while being written."""

import logging
import os
import struct
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, NamedTuple

import msgspec

from livetrack.store.permissions import open_private
from livetrack.store.run.block_scan import iter_verified_blocks
from livetrack.store.run.format_1 import convert_numpy_scalar

MAX_PENDING_LINES = 100_000

_ENTRY_STRUCT = struct.Struct("<qqqII")
_CACHED_RANGE_COUNT = 4096
_logger = logging.getLogger("livetrack")


def write_all(file: BinaryIO, data: bytes | memoryview) -> None:
    """Write all of `data` to an unbuffered file, whose `write` may be partial."""
    remaining = memoryview(data).cast("B")
    while remaining:
        remaining = remaining[file.write(remaining) :]


class AppendOnlyFile:
    """A new file. After a failed append, the next one overwrites the partial data."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._file = open(path, "xb", buffering=0, opener=open_private)  # noqa: SIM115
        self._initial_status = path.stat()
        self.size_bytes = 0

    def is_reachable(self) -> bool:
        """Return False if the path no longer leads to this file, although writes may succeed."""
        try:
            return os.path.samestat(self._initial_status, self._path.stat())
        except FileNotFoundError, NotADirectoryError:
            return False

    def append_bytes(self, data: bytes) -> None:
        """Pass `data` to the operating system, so that it survives the death of this process."""
        self._file.seek(self.size_bytes)
        write_all(self._file, data)
        self.size_bytes += len(data)

    def sync_to_disk(self) -> None:
        """Wait until the data is on the storage device."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file."""
        self._file.close()


class JsonLinesWriter:
    """Writer of a JSON Lines file. Any thread may queue lines, and one thread may flush them."""

    def __init__(self, path: Path) -> None:
        self._file = AppendOnlyFile(path)
        self._pending_lines: deque[bytes] = deque()

    def queue_line(self, values: object) -> None:
        """Queue `values` as a line, or discard them if `MAX_PENDING_LINES` are pending."""
        if len(self._pending_lines) < MAX_PENDING_LINES:
            line = msgspec.json.encode(values, enc_hook=convert_numpy_scalar) + b"\n"
            self._pending_lines.append(line)

    def flush_lines(self) -> None:
        """Write the pending lines. If the write fails, they stay pending."""
        if lines := self._pending_lines.copy():
            self._file.append_bytes(b"".join(lines))
            for _ in lines:
                self._pending_lines.popleft()

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the object on each line, except an unterminated last line and damaged lines."""
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                yield msgspec.json.decode(line, type=dict[str, Any])
            except msgspec.DecodeError, UnicodeDecodeError:
                _logger.warning("Line %d of %s is damaged, and was skipped.", line_number, path)


class JournalEntry(NamedTuple):
    """The index entry of a block: its inclusive frame range, location and checksum."""

    first_frame: int
    last_frame: int
    offset: int
    length: int
    crc: int


class JournalWriter:
    """Writer of blocks to NAME.bin. A block is committed when its entry is in NAME.idx."""

    def __init__(self, base_path: Path) -> None:
        with ExitStack() as stack:
            self._block_file = AppendOnlyFile(base_path.with_suffix(".bin"))
            stack.enter_context(closing(self._block_file))
            self._index_file = AppendOnlyFile(base_path.with_suffix(".idx"))
            stack.enter_context(closing(self._index_file))
            self._exit_stack = stack.pop_all()

    def append_block(self, first_frame: int, last_frame: int, block: bytes) -> None:
        """Append a block. After an `OSError` the call can be repeated.

        Args:
            first_frame: Index of the block's first frame, which follows all earlier blocks.
            last_frame: Index of the block's last frame.
            block: The encoded data.
        """
        offset = self._block_file.size_bytes
        entry = JournalEntry(first_frame, last_frame, offset, len(block), zlib.crc32(block))
        self._block_file.append_bytes(block)
        try:
            self._index_file.append_bytes(_ENTRY_STRUCT.pack(*entry))
        except OSError:
            self._block_file.size_bytes = offset
            raise

    def is_reachable(self) -> bool:
        """Return False if a file was deleted or moved, or its disk was unmounted."""
        return self._block_file.is_reachable() and self._index_file.is_reachable()

    def sync_to_disk(self) -> None:
        """Wait until both files are on the storage device."""
        self._block_file.sync_to_disk()
        self._index_file.sync_to_disk()

    def close(self) -> None:
        """Close the files."""
        self._exit_stack.close()


class JournalReader:
    """Thread-safe reader of the blocks that were committed at the last `refresh_index`.

    The checksum covers the block only, so frame indices are read from the blocks, and never from
    the index. A damaged block or entry affects no other, and blocks after the end of a truncated
    index are included if they have their own checksums.

    Args:
        base_path: Path of the files, without a suffix.
        decode_frame_range: Returns the range from the first to the last frame of a block.

    Attributes:
        has_damaged_end: Whether the index has entries after the last intact block.
    """

    def __init__(self, base_path: Path, decode_frame_range: Callable[[bytes], range]) -> None:
        self._decode_frame_range = decode_frame_range
        self._get_frame_range = lru_cache(_CACHED_RANGE_COUNT)(self._read_frame_range)
        self._lock = Lock()
        self._unindexed_entries: dict[int, JournalEntry] = {}
        with ExitStack() as stack:
            self._block_file, self._index_file = (
                stack.enter_context(base_path.with_suffix(suffix).open("rb", buffering=0))
                for suffix in (".bin", ".idx")
            )
            self.refresh_index()
            self._exit_stack = stack.pop_all()

    def __len__(self) -> int:
        return self._block_count

    @property
    def frame_range(self) -> range:
        """The range from the first frame of the first intact block to the last of the last."""
        if not (block_count := self._block_count):
            return range(0)
        return range(self._find_next_range(0).start, self._find_next_range(block_count - 1).stop)

    def refresh_index(self) -> None:
        """Include new blocks, up to the last intact one."""
        self._unindexed_entries = self._find_unindexed_entries()
        block_count = entry_count = self._count_entries()
        while block_count and self.read_block(block_count - 1) is None:
            block_count -= 1
        self._block_count = block_count
        self.has_damaged_end = block_count < entry_count

    def find_block(self, frame: int) -> int:
        """Return the index of the last intact block that starts at or before `frame`, or else 0."""
        following_index = bisect_right(
            range(len(self)), frame, key=lambda index: self._find_next_range(index).start
        )
        return max(following_index - 1, 0)

    def read_block(self, block_index: int) -> bytes | None:
        """Return the data of a block, or None if no data has the checksum of its entry."""
        entry = self._read_entry(block_index)
        if block := self._read_verified_bytes(entry.offset, entry.length, entry.crc):
            return block
        # Blocks are contiguous, so the adjacent entries also give the location.
        start, stop = 0, os.fstat(self._block_file.fileno()).st_size
        if block_index > 0:
            previous_entry = self._read_entry(block_index - 1)
            start = previous_entry.offset + previous_entry.length
        if block_index + 1 < self._count_entries():
            stop = self._read_entry(block_index + 1).offset
        return self._read_verified_bytes(start, stop - start, entry.crc)

    def close(self) -> None:
        """Close the files."""
        self._exit_stack.close()

    def _count_entries(self) -> int:
        last_unindexed_index = next(reversed(self._unindexed_entries), -1)
        return max(self._count_indexed_entries(), last_unindexed_index + 1)

    def _count_indexed_entries(self) -> int:
        return os.fstat(self._index_file.fileno()).st_size // _ENTRY_STRUCT.size

    def _find_unindexed_entries(self) -> dict[int, JournalEntry]:
        """Return entries, by block index, for the blocks after the last one in the index."""
        start = 0
        if indexed_count := self._count_indexed_entries():
            entry = self._read_entry(indexed_count - 1)
            if self._read_verified_bytes(entry.offset, entry.length, entry.crc) is None:
                return {}
            start = entry.offset + entry.length
        blocks = iter_verified_blocks(partial(self._read_bytes, self._block_file), start)
        return {
            block_index: JournalEntry(-1, -1, offset, len(block), zlib.crc32(block))
            for block_index, (offset, block) in enumerate(blocks, indexed_count)
        }

    def _find_next_range(self, block_index: int) -> range:
        """Return the frame range of the first intact block from `block_index` on."""
        frame_ranges = map(self._get_frame_range, range(block_index, len(self)))
        return next(filter(None, frame_ranges), range(0))

    def _read_frame_range(self, block_index: int) -> range | None:
        block = self.read_block(block_index)
        return None if block is None else self._decode_frame_range(block)

    def _read_entry(self, block_index: int) -> JournalEntry:
        size = _ENTRY_STRUCT.size
        unindexed_entries = self._unindexed_entries
        data = self._read_bytes(self._index_file, block_index * size, size)
        if len(data) < size:
            return unindexed_entries[block_index]
        return JournalEntry(*_ENTRY_STRUCT.unpack(data))

    def _read_verified_bytes(self, offset: int, length: int, crc: int) -> bytes | None:
        if not 0 <= offset < offset + length <= os.fstat(self._block_file.fileno()).st_size:
            return None
        block = self._read_bytes(self._block_file, offset, length)
        return block if zlib.crc32(block) == crc else None

    def _read_bytes(self, file: BinaryIO, offset: int, length: int) -> bytes:
        with self._lock:
            file.seek(offset)
            return file.read(length)
