"""The output type of every format's reader, and the error handling that the readers share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Frame
from livetrack.errors import FileFormatError, InputError


class TimePoint(NamedTuple):
    """The images of all channels at one time."""

    images: Sequence[GreyImage]
    """One grey or RGB image per channel, as stored."""
    times_s: Sequence[float] | None
    """Timestamp of each image on the file's clock, or None if the file has none."""


class TimePointIterator(Protocol):
    """A factory of independent iterators over a time series."""

    def __call__(self, skip_count: int = 0, /) -> Iterator[TimePoint]:
        """Iterate over the time points after the first `skip_count`."""


@dataclass(frozen=True, slots=True)
class SeriesReader:
    """The time series of one position. A value that the file does not state is None."""

    iter_time_points: TimePointIterator
    frame_count: int | None
    fps: float | None = None
    pixel_size_um: tuple[float | None, float | None] = (None, None)
    """Width and height of a pixel on the sample."""
    channels: tuple[str, ...] = ("",)
    bit_depth: int | None = None
    frame_indices: Sequence[int] | None = None
    """Frame index of each time point, for formats in which frames can be missing."""
    line_time_s: float | None = None
    """Time between consecutive rows of a scanned image."""
    is_lossy: bool = False
    """Whether compression may have altered the copies of a repeated image."""
    iter_recorded_frames: Callable[[], Iterator[Frame]] | None = None
    """For a livetrack run: yields the frames exactly as they were analysed."""


def create_corrupt_file_error(path: Path, reason: object) -> FileFormatError:
    """Return the error for a file that cannot be read to its end."""
    return FileFormatError(f"{path} is cut off or damaged ({reason}); copy or save it again.")


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception in the block to a one-line `InputError` that names `path`."""
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise type(error)(f"{path}: {error}") from error
    except (FileNotFoundError, PermissionError) as error:
        raise FileFormatError(
            f"Cannot read {error.filename or path}: {error.strerror}; check the path."
        ) from error
    except Exception as error:  # The format libraries raise many exception types on corrupt data.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise create_corrupt_file_error(path, " ".join(reason.split())[:120]) from error
