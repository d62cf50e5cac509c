"""Synchronous writing of a run's TIFF segments, frame index and snapshots."""

import errno
import math
import shutil
from pathlib import Path

import msgspec

from livetrack.core.frame import Frame
from livetrack.store.files import find_unused_path
from livetrack.store.run import format_1
from livetrack.store.run.journal import JournalWriter
from livetrack.store.run.settings import StoreSettings
from livetrack.store.run.tiff_segment import TiffSegment

_MAX_SEGMENT_FRAMES = 10_000
"""ImageJ and tifffile read the tags of every page before they show the first."""
_SPACE_CHECK_INTERVAL_BYTES = 16_000_000


def count_frame_bytes(frame: Frame) -> int:
    """Return the total size of a frame's planes."""
    return sum(plane.nbytes for plane in frame.planes)


class FrameWriter:
    """Writer of frames, for one thread. It raises `OSError` if the disk fails or is nearly full."""

    def __init__(self, run_directory: Path, settings: StoreSettings) -> None:
        self._run_directory = run_directory
        self._settings = settings
        self._journal = JournalWriter(run_directory / format_1.FRAMES_JOURNAL_NAME)
        self._segment: TiffSegment | None = None
        self._unchecked_bytes = math.inf

    def append_frame(self, frame: Frame) -> None:
        """Append a frame to the current segment, or to a new one, and index it."""
        self._check_free_space(frame)
        segment = self._segment
        if segment is not None and segment.can_append(frame) and not self._is_full(segment):
            entry = segment.append_frame(frame)
        else:
            self.close_segment()
            directory = self._run_directory / format_1.SEGMENTS_DIRECTORY_NAME
            self._segment = TiffSegment(directory / format_1.format_tiff_name(frame.index), frame)
            entry = self._segment.first_entry
        block = msgspec.msgpack.encode(entry, enc_hook=format_1.convert_numpy_scalar)
        self._journal.append_block(frame.index, frame.index, block)

    def write_snapshot(self, frame: Frame, label: str) -> Path:
        """Write a frame to a new file whose name includes `label`, and return its path."""
        self._check_free_space(frame)
        directory = self._run_directory / format_1.SNAPSHOTS_DIRECTORY_NAME
        base_path = directory / format_1.format_tiff_name(frame.index, label)
        path = find_unused_path(
            lambda count: (
                base_path if count == 1 else base_path.with_stem(f"{base_path.stem}_{count}")
            )
        )
        TiffSegment(path, frame).close()
        return path

    def close_segment(self) -> None:
        """Close the current segment, so that the next frame starts a new one."""
        if (segment := self._segment) is not None:
            self._segment = None
            segment.close()

    def close(self) -> None:
        """Close the frame index. `close_segment` closes the TIFF file."""
        self._journal.close()

    def _is_full(self, segment: TiffSegment) -> bool:
        return (
            segment.size_bytes >= self._settings.segment_mb * 1e6
            or segment.frame_count >= _MAX_SEGMENT_FRAMES
        )

    def _check_free_space(self, frame: Frame) -> None:
        self._unchecked_bytes += count_frame_bytes(frame)
        if self._unchecked_bytes >= _SPACE_CHECK_INTERVAL_BYTES:
            if shutil.disk_usage(self._run_directory).free < self._settings.keep_free_mb * 1e6:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            if self._segment is not None:
                self._segment.path.stat()  # Writes to a deleted file would succeed.
            self._unchecked_bytes = 0
