"""Detection of a file's format from its signature, and dispatch to that format's reader."""

import logging
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from tifffile import PHOTOMETRIC

from livetrack.acquire.files.axes import RecordingPosition
from livetrack.acquire.files.image import read_image_positions
from livetrack.acquire.files.micromanager import NDTIFF_INDEX, read_ndtiff_positions
from livetrack.acquire.files.pages import open_complete_tiff
from livetrack.acquire.files.reader import SeriesReader, wrap_read_errors
from livetrack.acquire.files.tiff import is_stack, read_tiff_positions
from livetrack.core.arrays import GreyImage
from livetrack.errors import FileFormatError

type _Format = Literal["ndtiff", "tiff", "bigtiff", "image", "nikon", "leica", "zeiss", "video"]

# Suffixes only select files from a directory. The signature determines the reader.
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
VENDOR_SUFFIXES = (".nd2", ".lif", ".czi")
_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".h264"),
    *(".mts", ".m2ts"),
)
RECORDING_SUFFIXES = _VIDEO_SUFFIXES + VENDOR_SUFFIXES
STILL_IMAGE_SUFFIXES = IMAGE_SUFFIXES + TIFF_SUFFIXES

_SIGNATURES: dict[_Format, tuple[bytes, ...]] = {
    "tiff": (b"II*\0", b"MM\0*"),
    "bigtiff": (b"II+\0", b"MM\0+"),
    "image": (b"\x89PNG", b"\xff\xd8\xff", b"BM"),
    "nikon": (b"\xda\xce\xbe\x0a",),
    "leica": (b"\x70\0\0\0",),
    "zeiss": (b"ZISRAWFILE",),
}


class ImageFile(NamedTuple):
    """The first time point of a file."""

    images: Sequence[GreyImage]
    """One grey or RGB image per channel, as stored."""
    reader: SeriesReader
    """The file's metadata. The file itself is closed."""


def read_file_positions(path: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return the positions in a file of any supported format.

    Args:
        path: File to open.
        exit_stack: Receives the open files, and must outlive the positions.
    """
    exit_stack.enter_context(suppress_reader_logs())
    match _detect_format(path):
        case "ndtiff":
            return read_ndtiff_positions(path.parent, exit_stack)
        case "tiff" | "bigtiff":
            return read_tiff_positions(path, exit_stack)
        case "image":
            return read_image_positions(path)
        case "video":
            from livetrack.acquire.files.video import read_video_positions  # Loads FFmpeg.

            return read_video_positions(path, exit_stack)
        case vendor:
            return _read_vendor_positions(vendor, path, exit_stack)


def read_image_file(path: Path) -> ImageFile:
    """Read one file of an image sequence or a watched directory.

    Raises:
        FileFormatError: The file is incomplete or of an unsupported format.
    """
    with wrap_read_errors(path), ExitStack() as exit_stack:
        reader = read_file_positions(path, exit_stack)[0].open_reader()
        return ImageFile(next(reader.iter_time_points()).images, reader)


def is_display_image(path: Path) -> bool:
    """Return True for a still image whose palette and orientation must be applied to view it."""
    if (file_format := _detect_format(path)) != "tiff":
        return file_format == "image"
    with suppress_reader_logs(), open_complete_tiff(path) as tiff:
        page = tiff.pages.first
        is_displayed_as_stored = (
            page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
            and page.bitspersample >= 8
            and page.tags.valueof("Orientation", 1) == 1
        )
        # ImageJ's palette is only a lookup table over the camera's values.
        return not (is_displayed_as_stored or tiff.is_imagej or tiff.is_ome or is_stack(tiff))


@contextmanager
def suppress_reader_logs() -> Iterator[None]:
    """Stop the format libraries from printing warnings about damage, which the readers raise."""
    with ExitStack() as exit_stack:
        for logger in map(logging.getLogger, ("tifffile", "liffile", "czifile")):
            logger.addHandler(handler := logging.NullHandler())
            exit_stack.callback(logger.removeHandler, handler)
        yield


def _detect_format(path: Path) -> _Format:
    """Return the format that the first bytes indicate. FFmpeg receives any unknown file."""
    # Opening a pipe would block until it has a writer.
    if not stat.S_ISREG(path.stat().st_mode):
        raise FileFormatError(
            f"{path} is not a regular file, but a pipe or a device; save the recording to a file."
        )
    with path.open("rb") as file:
        header = file.read(16)
    if not header:
        raise FileFormatError(f"{path} is empty; copy or save it again.")
    if path.name == NDTIFF_INDEX:
        return "ndtiff"
    for file_format, signatures in _SIGNATURES.items():
        if header.startswith(signatures):
            return file_format
    return "video"


def _read_vendor_positions(
    vendor: str, path: Path, exit_stack: ExitStack
) -> list[RecordingPosition]:
    try:
        module = import_module(f"{__package__}.{vendor}")
    except ModuleNotFoundError as error:
        raise FileFormatError(
            f"{path} is a {vendor.title()} file, whose reader ({error.name}) is not installed; "
            'install livetrack with its "formats" extra.'
        ) from error
    positions: list[RecordingPosition] = module.read_positions(path, exit_stack)
    return positions
