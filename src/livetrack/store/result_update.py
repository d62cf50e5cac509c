"""Replacement of a set of result files as one transaction.

No file system replaces several files at once, so the state is kept in subdirectories of `.partial`.
`_finish_update` completes or reverses an update from any of these states:

1. `staged` receives the new files. The update is discarded.
2. `previous` exists and receives the old files, and `staged` is renamed to `complete`. The update
   is reversed. A file that another program holds open fails here.
3. `previous` is renamed, which commits. The files of `complete` are moved into the directory.

The summary is moved out first and moved in last, so a directory with a summary has a complete set.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from livetrack.store.files import wrap_write_errors
from livetrack.store.locks import hold_lock
from livetrack.store.permissions import (
    create_private_directory,
    create_work_directory,
    restrict_access,
)

_WORK_DIRECTORY_NAME = ".partial"
_LOCK_FILE_NAME = ".results.lock"
_SUMMARY_FILE_NAME = "summary.json"
_STAGED, _COMPLETE, _PREVIOUS, _DISCARDED = "staged", "complete", "previous", "discarded"
_RECOVERY_TIMEOUT_S = 30.0


class ResultUpdate:
    """An update in progress. `update_results` creates it.

    Attributes:
        staging_directory: Where to write the new files.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._work_directory = directory / _WORK_DIRECTORY_NAME
        self.staging_directory = self._work_directory / _STAGED

    def commit_files(self, obsolete_names: Iterable[str], backup_path: Path | None = None) -> None:
        """Install all staged files, or raise `StorageError` and keep all previous ones.

        Args:
            obsolete_names: Files to remove even if no staged file replaces them.
            backup_path: An unused path, at which to keep the previous files.
        """
        directory, work_directory = self._directory, self._work_directory
        with wrap_write_errors(directory):
            staged_paths = list(self.staging_directory.iterdir())
            names = {*obsolete_names, *(path.name for path in staged_paths)}
            old_paths = [directory / name for name in names if os.path.lexists(directory / name)]
            for path in staged_paths:
                restrict_access(path)
                if old_paths:
                    _sync_to_disk(path)
            create_private_directory(work_directory / _PREVIOUS)
            self.staging_directory.rename(work_directory / _COMPLETE)
            for path in reversed(_sort_summary_last(old_paths)):
                path.rename(work_directory / _PREVIOUS / path.name)
            (work_directory / _PREVIOUS).rename(backup_path or work_directory / _DISCARDED)
            _finish_update(directory)


@contextmanager
def update_results(directory: Path, *, timeout_s: float = 0.0) -> Iterator[ResultUpdate]:
    """Lock the results in `directory`, and yield an update that is discarded unless committed.

    Args:
        directory: Created if necessary, and then deleted again if it stays empty.
        timeout_s: Time to wait for another update of the same directory.
    """
    with wrap_write_errors(directory):
        is_new = not directory.exists()
        create_private_directory(directory)
    try:
        with _lock_results(directory, timeout_s):
            update = ResultUpdate(directory)
            with wrap_write_errors(directory):
                _finish_update(directory)
                create_work_directory(update.staging_directory.parent)
                create_work_directory(update.staging_directory)
            try:
                yield update
            finally:
                with wrap_write_errors(directory):
                    _finish_update(directory)
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()


def recover_results(directory: Path) -> None:
    """Restore a complete set of results if an update was killed while it moved files.

    Call this before reading results. It also waits for an update that is moving files now.
    """
    work_directory = directory / _WORK_DIRECTORY_NAME
    is_moving = any((work_directory / name).exists() for name in (_PREVIOUS, _COMPLETE))
    if is_moving and not (directory / _SUMMARY_FILE_NAME).exists():
        with _lock_results(directory, _RECOVERY_TIMEOUT_S), wrap_write_errors(directory):
            _finish_update(directory)


def _lock_results(directory: Path, timeout_s: float) -> AbstractContextManager[None]:
    message = f"Another process is writing results to {directory}. Wait for it, or change `out`."
    return hold_lock(directory / _LOCK_FILE_NAME, timeout_s, message)


def _finish_update(directory: Path) -> None:
    """Reverse or complete an update. If this is interrupted, it can be repeated."""
    work_directory = directory / _WORK_DIRECTORY_NAME
    source_directory = work_directory / _COMPLETE
    if (work_directory / _PREVIOUS).exists():
        if source_directory.exists():
            source_directory.rename(work_directory / _STAGED)
        source_directory = work_directory / _PREVIOUS
    if source_directory.exists():
        for path in _sort_summary_last(source_directory.iterdir()):
            path.replace(directory / path.name)
        source_directory.rmdir()
    shutil.rmtree(work_directory, ignore_errors=True)


def _sort_summary_last(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (path.name == _SUMMARY_FILE_NAME, path.name))


def _sync_to_disk(path: Path) -> None:
    """Wait until a file is stored, so that a power cut cannot lose it and its predecessor."""
    with suppress(OSError), path.open("r+b") as file:  # Some network shares have no fsync.
        os.fsync(file.fileno())
