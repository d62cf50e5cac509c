"""Still images for image analysers, in colour and with the pixel size if the file states one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from livetrack.acquire.files.directory import list_visible_entries
from livetrack.acquire.files.formats import (
    STILL_IMAGE_SUFFIXES,
    TIFF_SUFFIXES,
    VENDOR_SUFFIXES,
    is_display_image,
)
from livetrack.acquire.files.image import read_display_pixels
from livetrack.acquire.files.reader import wrap_read_errors
from livetrack.acquire.files.recording import NameOrIndex, iter_stored_planes
from livetrack.core.arrays import GreyImage, UInt8Array
from livetrack.core.frame import Frame, convert_to_grey
from livetrack.errors import FileFormatError

BATCH_METADATA_FILE_NAME = "images.json"
"""Marks a results directory, whose images are outputs and are not analysed."""


@dataclass(frozen=True, slots=True)
class StillImage:
    """One image in its display orientation. An unknown value is None."""

    path: Path
    pixels: GreyImage
    colour: UInt8Array | None = None
    """RGB pixels, if the image is not grey."""
    um_per_px: float | None = None
    frame: int | None = None
    """Frame index, if the file has several frames."""
    t_s: float | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        """Wrap the tracked plane of a camera frame."""
        return cls(
            path=Path(),
            pixels=frame.pixels,
            um_per_px=frame.capture.um_per_image_px,
            frame=frame.index,
            t_s=frame.t_s,
        )

    def to_rgb(self) -> UInt8Array:
        """Return the image as a new 8-bit RGB array."""
        if self.colour is not None:
            return self.colour.copy()
        return np.asarray(cv2.cvtColor(convert_to_uint8(self.pixels), cv2.COLOR_GRAY2RGB))


def find_images(paths: Iterable[Path]) -> list[Path]:
    """List the files in `paths` and the images in its directory trees, without duplicates."""
    unique_paths: dict[Path, Path] = {}
    for path in paths:
        with wrap_read_errors(path):
            path.stat()
            image_paths = list(_iter_image_paths(path)) if path.is_dir() else [path]
        if not image_paths:
            raise FileFormatError(f"{path} holds no images; specify PNG, JPEG, BMP or TIFF files.")
        for image_path in image_paths:
            unique_paths.setdefault(image_path.resolve(), image_path)
    return list(unique_paths.values())


def read_still_images(
    path: Path,
    um_per_px: float | None = None,
    position: NameOrIndex = None,
    channel: NameOrIndex = None,
) -> Iterator[StillImage]:
    """Yield a still image, or each frame of a stack or video.

    Args:
        path: File to read.
        um_per_px: Pixel size, which overrides the file's.
        position: Position to read. Required if the file has several.
        channel: Channel to read. Required if the file has several.
    """
    with wrap_read_errors(path):
        if is_display_image(path):
            pixels = read_display_pixels(path)
            yield StillImage(
                path, convert_to_grey(pixels), _extract_colour(pixels), um_per_px or None
            )
        else:
            for image in _iter_plane_images(path, position, channel):
                yield replace(image, um_per_px=um_per_px or image.um_per_px)


def read_still_image(path: Path, um_per_px: float | None = None) -> StillImage:
    """Read a file that must contain exactly one image. `um_per_px` overrides the file's value."""
    image, *other_images = islice(read_still_images(path, um_per_px), 2)
    if other_images:
        raise FileFormatError(f"{path} holds several images; save each in a separate file.")
    return image


def convert_to_uint8(pixels: GreyImage) -> UInt8Array:
    """Scale 16-bit pixels so that their maximum is 255, since few cameras use all 16 bits."""
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(cv2.convertScaleAbs(pixels, alpha=255 / max(int(pixels.max()), 1)))


def _iter_image_paths(directory: Path) -> Iterator[Path]:
    is_output = (directory / BATCH_METADATA_FILE_NAME).exists()
    for entry in list_visible_entries(directory):
        if entry.is_dir():
            if not entry.is_symlink() and entry.name != "__MACOSX":
                yield from _iter_image_paths(entry)
        elif not is_output and entry.suffix.lower() in STILL_IMAGE_SUFFIXES + VENDOR_SUFFIXES:
            yield entry


def _iter_plane_images(
    path: Path, position: NameOrIndex, channel: NameOrIndex
) -> Iterator[StillImage]:
    planes = iter_stored_planes(path, position=position, channel=channel)
    initial_planes = list(islice(planes, 2))
    # The timestamps of a time-lapse video are playback times, not acquisition times.
    has_acquisition_times = path.suffix.lower() in TIFF_SUFFIXES + VENDOR_SUFFIXES
    for plane in chain(initial_planes, planes):
        image = StillImage(
            path, plane.grey_pixels, _extract_colour(plane.stored_pixels), plane.um_per_px
        )
        if len(initial_planes) > 1:
            image = replace(image, frame=plane.frame_index)
            if has_acquisition_times and plane.t_s is not None:
                image = replace(image, t_s=plane.t_s - (initial_planes[0].t_s or 0))
        yield image


def _extract_colour(pixels: GreyImage) -> UInt8Array | None:
    """Return 8-bit RGB, or None if the image is grey, even when stored as RGB."""
    if pixels.ndim == 2 or (pixels[..., :1] == pixels[..., 1:3]).all():
        return None
    return convert_to_uint8(np.ascontiguousarray(pixels[..., :3]))
