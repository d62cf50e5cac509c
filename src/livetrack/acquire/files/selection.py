"""Selection of a recording's position and channel, by name or by index."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from livetrack.acquire.files.axes import RecordingPosition
from livetrack.acquire.files.directory import read_directory_positions
from livetrack.acquire.files.formats import read_file_positions
from livetrack.acquire.files.reader import SeriesReader, create_corrupt_file_error
from livetrack.acquire.files.run import find_run_directory, read_run_positions
from livetrack.errors import ConfigurationError

_MAX_LISTED_NAMES = 12


def read_path_positions(path: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return the positions of a run, a directory or a file."""
    if (run_directory := find_run_directory(path)) is not None:
        return read_run_positions(run_directory, path, exit_stack)
    read_positions = read_directory_positions if path.is_dir() else read_file_positions
    if not (positions := read_positions(path, exit_stack)):
        raise create_corrupt_file_error(path, "it holds no images")
    return positions


def open_position(path: Path, exit_stack: ExitStack, position: int | str | None) -> SeriesReader:
    """Open the time series of the position with the given name or index."""
    positions = read_path_positions(path, exit_stack)
    names = make_unique_names([candidate.name for candidate in positions])
    return positions[resolve_choice(path, "position", names, position)].open_reader()


def make_unique_names(names: Sequence[str]) -> tuple[str, ...]:
    """Make `names` distinct from each other and from the indices, which replace empty names."""
    names = [
        f"no. {name}" if name.isdecimal() and index != int(name) < len(names) else name
        for index, name in enumerate(names)
    ]
    counts = Counter(names)
    return tuple(
        name if name and counts[name] == 1 else f"{name} {index}".strip()
        for index, name in enumerate(names)
    )


def resolve_choice(
    path: Path,
    parameter: Literal["position", "channel"],
    names: Sequence[str],
    choice: int | str | None,
) -> int:
    """Return the index of a position or a channel.

    Args:
        path: The recording, for the error message.
        parameter: What is being selected.
        names: Available names.
        choice: A name or an index. None is valid only if there is exactly one name.

    Raises:
        ConfigurationError: `choice` selects nothing. The message lists the names.
    """
    if choice is None and len(names) == 1:
        return 0
    if choice in names:
        return names.index(choice)
    if str(choice).isdecimal() and int(str(choice)) < len(names):
        return int(str(choice))
    labels = [name if name == str(i) else f"{i} ({name})" for i, name in enumerate(names)]
    if len(labels) > _MAX_LISTED_NAMES:
        labels[_MAX_LISTED_NAMES - 1 : -1] = ["..."]
    problem = f"{len(names)} {parameter}s" if choice is None else f"no {parameter} {choice!r}"
    raise ConfigurationError(
        f"{path} has {problem}; choose `{parameter}` from {', '.join(labels)}."
    )
