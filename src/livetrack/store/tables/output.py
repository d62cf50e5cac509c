"""The destination of the result files and of the buffers that precede them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, BinaryIO

from livetrack.store.files import open_atomic, wrap_write_errors

type TableOutput = DirectoryOutput | MemoryOutput


class DirectoryOutput:
    """Files in a directory. It holds the buffers too, as the temporary directory may be small."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def create_buffer(self) -> IO[bytes]:
        """Return an unnamed file, which is deleted when it is closed."""
        return TemporaryFile(dir=self.directory)

    def open_file(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Open a result file, which appears if the block ends without an exception."""
        return open_atomic(self.directory / name)

    def wrap_errors(self) -> AbstractContextManager[None]:
        """Convert an `OSError` into a `StorageError`."""
        return wrap_write_errors(self.directory)


class MemoryOutput:
    """The methods of `DirectoryOutput`, without any access to a disk.

    Attributes:
        files: The contents of each result file, by name.
    """

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def create_buffer(self) -> IO[bytes]:
        """Return an empty stream."""
        return BytesIO()

    @contextmanager
    def open_file(self, name: str) -> Iterator[BinaryIO]:
        """Open a stream, whose contents are added to `files` at the end of the block."""
        with BytesIO() as file:
            yield file
            self.files[name] = file.getvalue()

    def wrap_errors(self) -> AbstractContextManager[None]:
        """Convert no error."""
        return nullcontext()
