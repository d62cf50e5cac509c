"""Locks that give a directory one writer. The operating system releases them after a kill."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from livetrack.errors import StorageError
from livetrack.store.files import wrap_write_errors

_RUN_LOCK_FILE_NAME = ".run.lock"


@contextmanager
def hold_lock(path: Path, timeout_s: float, busy_message: str) -> Iterator[None]:
    """Hold the lock file `path` for the duration of the block, and delete it afterwards.

    Raises:
        StorageError: With `busy_message`, if another holder keeps it for `timeout_s`.
    """
    lock = FileLock(path, timeout_s, thread_local=False)
    with wrap_write_errors(path.parent):
        try:
            lock.acquire()
        except Timeout as error:
            raise StorageError(busy_message) from error
        status = path.stat()
    try:
        yield
    finally:
        # If the directory was replaced, the file at `path` is another holder's.
        with suppress(OSError):
            if os.path.samestat(status, path.stat()):
                path.unlink()
        lock.release()


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Be the only run in an existing directory, or raise `StorageError` at once."""
    message = f"Another run is writing to {directory}. Stop that run, or change `out`."
    with hold_lock(directory / _RUN_LOCK_FILE_NAME, 0, message):
        yield
