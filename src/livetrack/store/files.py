"""File operations that protect existing results and report disk failures as `StorageError`."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from threading import Thread
from typing import Any, BinaryIO

from livetrack.errors import StorageError
from livetrack.store.permissions import create_private_directory, open_private

STALL_TIMEOUT_S = 10.0
"""At the end of a run, a disk that accepts no data for this long is abandoned."""

_JOIN_INTERVAL_S = 0.05
_MAX_LISTED_NAMES = 8


def format_os_error(error: OSError) -> str:
    """Return the reason for `error` in lower case, for use inside a sentence."""
    reason = error.strerror or str(error)
    return reason[:1].lower() + reason[1:]


@contextmanager
def wrap_write_errors(output_directory: Path) -> Iterator[None]:
    """Convert an `OSError` into a `StorageError` that names `output_directory`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write results in {output_directory}: {error.strerror or error}. "
            "Close any result files that are open, free disk space, or change `out`."
        ) from error


def check_outputs_absent(output_directory: Path, names: Iterable[str]) -> None:
    """Raise `StorageError` if any of `names` exists in `output_directory`."""
    with wrap_write_errors(output_directory):
        existing_names = [name for name in names if (output_directory / name).exists()]
    if not existing_names:
        return
    if (unlisted_count := len(existing_names) - _MAX_LISTED_NAMES) > 0:
        existing_names[_MAX_LISTED_NAMES:] = [f"and {unlisted_count:,} more"]
    raise StorageError(
        f"{output_directory} already holds {', '.join(existing_names)}. "
        "Change `out`, or use `overwrite`."
    )


def find_unused_path(
    build_path: Callable[[int], Path], *, first_number: int = 1, create_directory: bool = False
) -> Path:
    """Return the first path of a numbered sequence that does not exist.

    Args:
        build_path: Returns the candidate path for a number.
        first_number: Number of the first candidate.
        create_directory: Create the path as a private directory, with its parents. This is
            atomic, so concurrent processes get different directories.
    """
    candidates = map(build_path, count(first_number))
    if not create_directory:
        return next(path for path in candidates if not path.exists())
    while True:
        path = next(candidates)
        with wrap_write_errors(path.parent):
            create_private_directory(path.parent)
            with suppress(FileExistsError):
                create_private_directory(path, exist_ok=False)
                return path


def create_dated_directory(parent: Path) -> Path:
    """Create a directory in `parent` that is named after the current local time."""
    timestamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    return find_unused_path(
        lambda index: parent / (timestamp if index == 1 else f"{timestamp}_{index}"),
        create_directory=True,
    )


@contextmanager
def open_atomic(path: Path, *, is_private: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block ends without an exception.

    Args:
        path: The file to create or replace.
        is_private: False for a file that has no data of a sample, such as a model.
    """
    temporary_path = path.with_name(f"{path.name}.part")
    try:
        with open(temporary_path, "wb", opener=open_private if is_private else None) as file:
            yield file
        temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_json(path: Path, values: Mapping[str, Any], *, is_private: bool = True) -> None:
    """Write `values` with `encode_json` and `open_atomic`."""
    with open_atomic(path, is_private=is_private) as file:
        file.write(encode_json(values))


def encode_json(values: Mapping[str, Any]) -> bytes:
    """Return `values` as strict JSON, which has no NaN or infinity."""
    return json.dumps(values, indent=2, allow_nan=False).encode() + b"\n"


def join_writer_thread(thread: Thread, get_progress: Callable[[], object]) -> bool:
    """Wait for a thread that writes to disk, unless the disk stalls.

    Args:
        thread: The thread, which has been asked to end.
        get_progress: Returns a value that changes with each completed write.

    Returns:
        False if the value did not change for `STALL_TIMEOUT_S` and the thread is still alive.
    """
    last_progress = get_progress()
    deadline_s = time.monotonic() + STALL_TIMEOUT_S
    while thread.is_alive() and time.monotonic() < deadline_s:
        thread.join(_JOIN_INTERVAL_S)
        if (progress := get_progress()) != last_progress:
            last_progress = progress
            deadline_s = time.monotonic() + STALL_TIMEOUT_S
    return not thread.is_alive()
