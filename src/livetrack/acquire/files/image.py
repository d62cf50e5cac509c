"""Decoding of still images with Pillow: PNG, JPEG, BMP, and TIFF files meant for display."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from livetrack.acquire.files.axes import RecordingPosition
from livetrack.acquire.files.reader import SeriesReader, TimePoint
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import MAX_PIXEL_COUNT, check_frame_size
from livetrack.errors import LimitError


def read_image_positions(path: Path) -> list[RecordingPosition]:
    """Return an image as one position of one frame. Its print resolution is not a calibration."""

    def iter_time_points(skip_count: int = 0) -> Iterator[TimePoint]:
        return iter([] if skip_count else [TimePoint([_read_grey_pixels(path)], None)])

    return [RecordingPosition("", lambda: SeriesReader(iter_time_points, frame_count=1))]


def read_display_pixels(path: Path) -> GreyImage:
    """Decode an image with its orientation and palette applied, as a grey or RGBA array."""
    with open_image_file(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("L", "I;16", "I;16B"):
            return np.array(image).astype("u1" if image.mode == "L" else "u2")
        # Only RGBA can represent a palette that has transparency.
        return np.array(image.convert("RGBA"))


@contextmanager
def open_image_file(path: Path) -> Iterator[Image.Image]:
    """Open an image and check its size against the limits, without decoding it."""
    # Given a path, Pillow memory-maps an uncompressed TIFF and corrupts it if it is rotated.
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                image = Image.open(file, formats=("PNG", "JPEG", "BMP", "TIFF"))
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise LimitError(
                f"{path} exceeds the limit of {MAX_PIXEL_COUNT:,} pixels; crop or bin it."
            ) from error
        check_frame_size(*image.size)
        yield image


def _read_grey_pixels(path: Path) -> GreyImage:
    """Decode an image as a frame: grey, and in the stored orientation."""
    with open_image_file(path) as image:
        image.draft("L", None)  # The JPEG decoder then skips the chroma planes.
        return np.array(image if image.mode in ("L", "I;16") else image.convert("L"))
