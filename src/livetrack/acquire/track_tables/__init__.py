"""Import of tracks from other programs, for the same motility analysis as livetrack's tracks."""

from pathlib import Path

from livetrack.acquire.files.reader import wrap_read_errors
from livetrack.acquire.files.recording import check_calibration
from livetrack.acquire.track_tables.delimited import read_delimited
from livetrack.acquire.track_tables.table import TrackTable
from livetrack.acquire.track_tables.trackmate import read_trackmate

__all__ = ["TrackTable", "is_track_table", "read_track_table"]

_TRACK_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xml")


def is_track_table(path: Path) -> bool:
    """Return True if the suffix of `path` indicates a track table and not a recording."""
    return path.suffix.lower() in _TRACK_TABLE_SUFFIXES and not path.is_dir()


def read_track_table(
    path: Path | str, *, fps: float | None = None, um_per_px: float | None = None
) -> TrackTable:
    """Read a track table from TrackMate, trackpy or livetrack.

    Args:
        path: Delimited text, or TrackMate XML.
        fps: Frame rate. It overrides the table's times, and is required if there are none.
        um_per_px: Pixel size. It overrides the table's, and is required for positions in pixels
            if there is none.
    """
    check_calibration(fps, um_per_px)
    path = Path(path)
    with wrap_read_errors(path):
        read_raw_table = read_trackmate if path.suffix.lower() == ".xml" else read_delimited
        return TrackTable(path, read_raw_table(path), fps, um_per_px)
