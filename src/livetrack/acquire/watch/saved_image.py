"""Reading of a saved image, with the evidence of whether its writer has filled it.

Some programs allocate a file at its full size, and fill it later. Such a file decodes, and if it is
memory-mapped, its modification time does not change. The only sign is that its data end in zeros.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livetrack.acquire.files.formats import TIFF_SUFFIXES, read_image_file
from livetrack.acquire.files.reader import SeriesReader, wrap_read_errors
from livetrack.acquire.watch.metadata import read_acquisition_time_s
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import convert_to_grey
from livetrack.errors import InputError

_TAIL_BYTE_COUNT = 64


class SavedImage(NamedTuple):
    """The content of one file."""

    path: Path
    planes: tuple[GreyImage, ...]
    reader: SeriesReader
    acquired_s: float | None
    modified_s: float
    zero_tail_lengths: tuple[int, ...]
    """Number of zeros at the end of each plane of a TIFF file, or at the end of another file."""

    def may_be_unfilled(self, previous_tail_lengths: tuple[int, ...] | None) -> bool:
        """Return True if the data end in zeros, other than a constant black border.

        Args:
            previous_tail_lengths: `zero_tail_lengths` of the channel's previous image, if any.
        """
        return any(self.zero_tail_lengths) and (
            self.zero_tail_lengths != previous_tail_lengths
            or not all(plane.any() for plane in self.planes)
        )


def read_saved_image(path: Path) -> SavedImage:
    """Read a file.

    Raises:
        InputError: The file is incomplete, damaged or of an unsupported format.
        OSError: The file has been removed or is locked.
    """
    is_tiff = path.suffix.lower() in TIFF_SUFFIXES
    # Read the tail first, so that the writer cannot complete it after the pixels are decoded.
    tail_lengths: tuple[int, ...] = () if is_tiff else (_count_trailing_zero_bytes(path),)
    images, reader = read_image_file(path)
    with wrap_read_errors(path):
        planes = tuple(
            convert_to_grey(image.astype(image.dtype.newbyteorder("="), copy=False))
            for image in images
        )
    if is_tiff:  # Its tags can follow the pixels.
        tail_lengths = tuple(map(_count_trailing_zero_pixels, planes))
    acquired_s = read_acquisition_time_s(path)
    return SavedImage(path, planes, reader, acquired_s, path.stat().st_mtime, tail_lengths)


def has_image_data(path: Path) -> bool:
    """Return True if the writer has begun to fill the file, even if it does not decode."""
    with suppress(InputError, OSError):
        return any(plane.any() for plane in read_saved_image(path).planes)
    with suppress(OSError):
        return any(_read_tail(path))
    return False


def _count_trailing_zero_pixels(plane: GreyImage) -> int:
    if plane[-1, -1]:
        return 0
    is_nonzero = plane.ravel()[::-1] != 0
    return int(np.argmax(is_nonzero)) or plane.size


def _count_trailing_zero_bytes(path: Path) -> int:
    if _read_tail(path)[-1:] != b"\0":
        return 0
    content = path.read_bytes()
    return len(content) - len(content.rstrip(b"\0"))


def _read_tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTE_COUNT, 0))
        return file.read()
