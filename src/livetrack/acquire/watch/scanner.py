"""Detection of new image files in a directory, and of when each has stopped changing."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from livetrack.acquire.files.formats import STILL_IMAGE_SUFFIXES

_MIN_SCAN_INTERVAL_S = 0.05
_IDLE_TIME_FACTOR = 10
"""Minimum ratio of the pause after a scan to the scan's duration."""


class FileSignature(NamedTuple):
    """The attributes that change when a file is written."""

    byte_count: int
    modified_ns: int


class SaveTime(NamedTuple):
    """Orders the writes. A copied file keeps its modification time, so that only breaks ties."""

    detected_s: float
    """`time.monotonic` of the scan that detected the write."""
    modified_ns: int


class DirectoryScanner:
    """Reports the images that are saved or removed after construction.

    The directory is polled, because change notifications do not work on a network share.

    Args:
        directory: Directory to scan, without its subdirectories.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._signatures = self._read_signatures()
        self.preexisting_count = len(self._signatures)
        """Number of images that existed at construction."""
        self.last_scan_s = 0.0
        """`time.monotonic` at the start of the latest scan."""
        self._next_scan_s = 0.0

    def scan_directory(self, *, force: bool = False) -> dict[Path, SaveTime | None]:
        """Return the files that changed since the previous scan, with None for a removed one.

        Args:
            force: Scan even if the pause after the previous scan has not elapsed.
        """
        if (start_s := time.monotonic()) < self._next_scan_s and not force:
            return {}
        signatures = self._read_signatures()
        now_s = time.monotonic()
        changes: dict[Path, SaveTime | None] = {
            self._directory / name: None for name in self._signatures.keys() - signatures.keys()
        }
        for name, signature in signatures.items():
            if self._signatures.get(name) != signature:
                changes[self._directory / name] = SaveTime(now_s, signature.modified_ns)
        self._signatures = signatures
        self.last_scan_s = start_s
        self._next_scan_s = now_s + max(_MIN_SCAN_INTERVAL_S, _IDLE_TIME_FACTOR * (now_s - start_s))
        return changes

    def is_unchanged(self, path: Path) -> bool:
        """Return True if `path` has not been written since the latest scan."""
        return _read_signature(path) == self._signatures[path.name]

    def _read_signatures(self) -> dict[str, FileSignature]:
        signatures = {}
        with os.scandir(self._directory) as entries:
            for entry in entries:
                name = entry.name
                if name.lower().endswith(STILL_IMAGE_SUFFIXES) and not name.startswith("."):
                    # On Windows, `entry.stat()` is stale while the file is open.
                    with suppress(FileNotFoundError):
                        signatures[name] = _read_signature(entry.path)
        return signatures


def _read_signature(path: Path | str) -> FileSignature:
    status = os.stat(path)  # noqa: PTH116
    return FileSignature(status.st_size, status.st_mtime_ns)
