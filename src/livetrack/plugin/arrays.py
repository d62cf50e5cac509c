"""Loading of the arrays that a plugin's training command saved."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from livetrack.errors import FileFormatError


@contextmanager
def load_arrays(
    path: Path, names: Sequence[str], error_message: str, plugin: str
) -> Iterator[list[NDArray[Any]]]:
    """Yield arrays of an .npz file, for validation inside the `with` block.

    Args:
        path: The .npz file. Pickled arrays are rejected.
        names: Keys of the arrays, in the order to yield.
        error_message: Text that follows the path in an error, such as "is not a valid model".
        plugin: Name of the command whose `train` subcommand writes such a file.

    Raises:
        FileFormatError: The file is unreadable or lacks a key, or the block raised `ValueError`.
    """
    try:
        with np.load(path, allow_pickle=False) as arrays:
            yield [arrays[name] for name in names]
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        cause = error.strerror if isinstance(error, OSError) else "unexpected content"
        raise FileFormatError(
            f"{path} {error_message} ({cause}). "
            f"Specify a directory written by livetrack {plugin} train."
        ) from error
