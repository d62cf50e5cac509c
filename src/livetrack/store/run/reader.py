"""Reading of a run that has ended, is in progress or was killed."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import msgspec

from livetrack.core.frame import Frame
from livetrack.core.settings import validate_settings
from livetrack.errors import FileFormatError
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.store.run import format_1
from livetrack.store.run.format_1 import FrameIndexEntry, RunFooter, RunHeader, is_run_directory
from livetrack.store.run.journal import JournalReader, read_json_lines
from livetrack.store.run.tiff_segment import read_frame

__all__ = ["Run", "is_run_directory"]

_CACHED_BLOCK_COUNT = 4


class _FormatVersion(msgspec.Struct):
    format: int


class Run:
    """A run directory as of the last `refresh`. Use it in a `with` block, from any thread.

    It writes nothing, locks no file, and holds only a few blocks in memory. The frames of a damaged
    block are omitted, like lost frames.

    Attributes:
        directory: The run directory.
        header: The contents of run.json.
        preset: The preset in the header.
        footer: The contents of end.json; None if the run is in progress or was killed, or if the
            file is damaged.
        finished: Whether the run was closed, as opposed to in progress or killed.
        frames: The range of the frames that have results. Frames within it may have been lost.
        recorded: The range of the frames whose pixels were saved. It may also have gaps.
    """

    def __init__(self, directory: Path | str) -> None:
        self.directory = directory = Path(directory)
        if not is_run_directory(directory):
            raise FileFormatError(
                f"{directory} is not a run, as it has no {format_1.HEADER_FILE_NAME} and results. "
                "Specify the directory that livetrack run printed when it started."
            )
        header_path = directory / format_1.HEADER_FILE_NAME
        with self._wrap_read_errors(), ExitStack() as stack:
            self.header = _read_header(header_path)
            self.preset = validate_settings(Preset, self.header.preset, header_path)
            self._result_journal = JournalReader(
                directory / format_1.RESULTS_JOURNAL_NAME, _decode_result_range
            )
            stack.enter_context(closing(self._result_journal))
            self._frame_journal = JournalReader(
                directory / format_1.FRAMES_JOURNAL_NAME, _decode_recorded_range
            )
            stack.enter_context(closing(self._frame_journal))
            self._read_cached_block = lru_cache(_CACHED_BLOCK_COUNT)(self._read_result_block)
            self.refresh()
            self._exit_stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the files."""
        self._exit_stack.close()

    def refresh(self) -> None:
        """Include the data that a run in progress has written since the last refresh."""
        footer_path = self.directory / format_1.FOOTER_FILE_NAME
        with self._wrap_read_errors():
            # Read the footer first, so that a finished run never appears to lack its last frames.
            self.finished = footer_path.exists()
            self.footer = _read_footer(footer_path) if self.finished else None
            self._result_journal.refresh_index()
            self._frame_journal.refresh_index()
            self.frames = self._result_journal.frame_range
            self.recorded = self._frame_journal.frame_range

    @property
    def has_damaged_end(self) -> bool:
        """Whether blocks after the last intact result, or end.json, are damaged."""
        return self._result_journal.has_damaged_end or (self.finished and self.footer is None)

    @property
    def recorded_count(self) -> int:
        """Number of frames whose pixels were saved."""
        return len(self._frame_journal)

    def result(self, frame: int) -> Result:
        """Return a frame's result. If it has none, return the previous result, or the first."""
        if not self.frames:
            raise FileFormatError(f"{self.directory} holds no frames. Use a longer run.")
        block = self._read_cached_block(
            self._result_journal.find_block(max(frame, self.frames.start))
        )
        if block is None:
            raise FileFormatError(f"{self.directory} changed while it was open. Open it again.")
        return block[max(bisect_right(block, frame, key=lambda result: result.frame) - 1, 0)]

    def results(self, start: int = 0, stop: int | None = None) -> Iterator[Result]:
        """Yield results in order, without the fields that are for live use only.

        Args:
            start: Index of the first frame.
            stop: Index after the last frame; None for the end of the run.
        """
        for block in self.read_result_blocks(start, stop):
            yield from block or ()

    def read_result_blocks(self, start: int, stop: int | None) -> Iterator[list[Result] | None]:
        """Yield the `results` of a range block by block, with None for each damaged block."""
        journal = self._result_journal
        end = math.inf if stop is None else stop
        for block_index in range(journal.find_block(start), len(journal)):
            if (block := self._read_result_block(block_index)) is None:
                yield None
                continue
            yield [result for result in block if start <= result.frame < end]
            if block[-1].frame + 1 >= end:
                return

    def frame(self, index: int) -> Frame | None:
        """Return a frame with its pixels, or None if it was not recorded."""
        if not self.recorded:
            return None
        entry = self._read_frame_entry(self._frame_journal.find_block(index))
        return self._read_frame(entry) if entry and entry.frame == index else None

    def recorded_frames(self, segment: int | None = None) -> Iterator[Frame]:
        """Yield all recorded frames, or those of the TIFF file that starts at frame `segment`."""
        journal = self._frame_journal
        for block_index in range(journal.find_block(segment or 0), len(journal)):
            entry = self._read_frame_entry(block_index)
            if entry is None or entry.segment < (segment or 0):
                continue
            if segment not in (None, entry.segment):
                return
            yield self._read_frame(entry)

    def events(self) -> Iterator[dict[str, Any]]:
        """Yield every event, in order. The results do not depend on them, so they may be absent."""
        with self._wrap_read_errors(), suppress(FileNotFoundError):
            yield from read_json_lines(self.directory / format_1.EVENTS_FILE_NAME)

    def stats(self, topic: str = "stats") -> Iterator[dict[str, Any]]:
        """Yield the messages of `topic`, which is "stats" or "status", in order."""
        with self._wrap_read_errors():
            messages = read_json_lines(self.directory / format_1.STATS_FILE_NAME)
            yield from (message for message in messages if message.get("topic") == topic)

    def _read_result_block(self, block_index: int) -> list[Result] | None:
        with self._wrap_read_errors():
            block = self._result_journal.read_block(block_index)
            return None if block is None else format_1.decode_results(block)

    def _read_frame_entry(self, block_index: int) -> FrameIndexEntry | None:
        with self._wrap_read_errors():
            block = self._frame_journal.read_block(block_index)
            return None if block is None else msgspec.msgpack.decode(block, type=FrameIndexEntry)

    def _read_frame(self, entry: FrameIndexEntry) -> Frame:
        with self._wrap_read_errors():
            return read_frame(self.directory / format_1.SEGMENTS_DIRECTORY_NAME, entry)

    @contextmanager
    def _wrap_read_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileFormatError(
                f"Cannot read {error.filename or self.directory}: {error.strerror}; "
                "copy the whole run directory."
            ) from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            message = f"{self.directory} is damaged ({error}). Copy it again."
            raise FileFormatError(message) from error


def _decode_result_range(block: bytes) -> range:
    results = format_1.decode_results(block)
    return range(results[0].frame, results[-1].frame + 1)


def _decode_recorded_range(block: bytes) -> range:
    frame = msgspec.msgpack.decode(block, type=FrameIndexEntry).frame
    return range(frame, frame + 1)


def _read_footer(path: Path) -> RunFooter | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=RunFooter)
    except msgspec.DecodeError, UnicodeDecodeError:
        return None


def _read_header(path: Path) -> RunHeader:
    content = path.read_bytes()
    version = msgspec.json.decode(content, type=_FormatVersion).format
    if version > format_1.FORMAT_VERSION:
        raise FileFormatError(f"{path.parent} is a run of format {version}; update livetrack.")
    return msgspec.json.decode(content, type=RunHeader)
