"""TIFF files of frames that are valid at every moment of writing.

A page is linked into its file only after its pixels are written. tifffile's writer links it first,
so that a kill leaves a file that ends in an incomplete page.
"""

import errno
import os
import struct
import sys
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import msgspec
import numpy as np

from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Frame, check_frame_size
from livetrack.errors import FileFormatError
from livetrack.store.files import open_atomic
from livetrack.store.permissions import create_private_directory
from livetrack.store.run.format_1 import (
    FrameIndexEntry,
    StoredCapture,
    convert_numpy_scalar,
    decode_capture,
    encode_capture,
    format_tiff_name,
)
from livetrack.store.run.journal import write_all

_TIFF_SIGNATURE = b"II*\0"
_ASCII, _SHORT, _LONG, _RATIONAL = 2, 3, 4, 5
_BLACK_IS_ZERO = 1
_UNCOMPRESSED = 1
_CENTIMETRE = 3
_TAG_COUNT = 13
_TAG_COUNT_STRUCT = struct.Struct("<H")
_TAG_STRUCT = struct.Struct("<HHII")
_OFFSET_STRUCT = struct.Struct("<I")
_RATIONAL_STRUCT = struct.Struct("<II")
_NEXT_IFD_POINTER_OFFSET = _TAG_COUNT_STRUCT.size + _TAG_COUNT * _TAG_STRUCT.size
"""Position within a page's header of the pointer to the next image file directory (IFD)."""
_ALIGNMENT_BYTES = 8
_MAX_CACHED_BYTES = 16_000_000


class TiffSegment:
    """A classic, uncompressed TIFF file with one page per plane.

    Args:
        path: A file that does not exist yet.
        frame: The first frame, as a TIFF file cannot be empty.

    Attributes:
        first_entry: The index entry of the first frame.
    """

    def __init__(self, path: Path, frame: Frame) -> None:
        path.parent.parent.stat()  # A run directory that has been lost must not be recreated.
        create_private_directory(path.parent)
        if path.exists():
            raise FileExistsError(errno.EEXIST, f"The file {path.name} exists")
        self.path = path
        self._first_frame_index = frame.index
        self._frame_format = _get_frame_format(frame)
        self._next_ifd_pointer = len(_TIFF_SIGNATURE)
        """File position of the pointer that will link the next page."""
        self.size_bytes = self._next_ifd_pointer + _OFFSET_STRUCT.size
        self.frame_count = 0
        with open_atomic(path) as self._file:
            self._file.write(_TIFF_SIGNATURE + _OFFSET_STRUCT.pack(0))
            self.first_entry = self.append_frame(frame)
        self._file = path.open("r+b", buffering=0)

    def can_append(self, frame: Frame) -> bool:
        """Return True if `frame` has the shapes, types, channels and scale of the first frame."""
        return _get_frame_format(frame) == self._frame_format

    def append_frame(self, frame: Frame) -> FrameIndexEntry:
        """Append all planes of a frame, or none after an `OSError`. Return its index entry."""
        entry = FrameIndexEntry(
            frame=frame.index,
            times_s=tuple(map(float, frame.times_s)),
            capture=encode_capture(frame.capture),
            tracked=frame.tracked,
            channels=frame.channels,
            uncertain=frame.uncertain,
            segment=self._first_frame_index,
            planes=[],
        )
        offset = self._file.seek(self.size_bytes)
        try:
            for plane_index, plane in enumerate(frame.planes):
                header = _build_page_header(frame, plane_index, offset)
                write_all(self._file, header)
                write_all(self._file, np.ascontiguousarray(plane).data)
                write_all(self._file, bytes(_align_offset(plane.nbytes) - plane.nbytes))
                height, width = plane.shape
                entry.planes.append((offset + len(header), height, width, plane.itemsize))
                next_ifd_pointer = offset + _NEXT_IFD_POINTER_OFFSET
                offset = self._file.tell()
            self._file.seek(self._next_ifd_pointer)
            write_all(self._file, _OFFSET_STRUCT.pack(self.size_bytes))
        except OSError:
            with suppress(OSError):
                self._file.truncate(self.size_bytes)
            raise
        if offset // _MAX_CACHED_BYTES > self.size_bytes // _MAX_CACHED_BYTES:
            self._release_page_cache()
        self._next_ifd_pointer = next_ifd_pointer
        self.size_bytes = offset
        self.frame_count += 1
        return entry

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _release_page_cache(self) -> None:
        """Start write-back, and free the cache of the data that is already on disk.

        Linux would otherwise fill all memory with frames, and then stall the writer.
        """
        if sys.platform == "linux":
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_frame(directory: Path, entry: FrameIndexEntry) -> Frame:
    """Read the frame that `entry` describes from the segments in `directory`."""
    path = directory / format_tiff_name(entry.segment)
    planes = []
    with path.open("rb") as file:
        for offset, height, width, pixel_bytes in entry.planes:
            check_frame_size(width, height)
            dtype = np.uint8 if pixel_bytes == 1 else np.uint16
            plane: GreyImage = np.empty((height, width), dtype)
            file.seek(offset)
            if file.readinto(plane.data) != plane.nbytes:
                raise FileFormatError(
                    f"{path} is truncated at frame {entry.frame:,}. Copy it again."
                )
            planes.append(plane)
    return Frame(
        index=entry.frame,
        planes=tuple(planes),
        times_s=entry.times_s,
        capture=decode_capture(entry.capture),
        tracked=entry.tracked,
        channels=entry.channels,
        uncertain=entry.uncertain,
    )


def read_snapshot(path: Path) -> Frame:
    """Read a file that holds one frame. Its first plane counts as the tracked one."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            values = [msgspec.json.decode(page.description) for page in pages]
            return Frame(
                index=values[0]["frame"],
                planes=tuple(page.asarray() for page in pages),
                times_s=tuple(value["t_s"] for value in values),
                capture=decode_capture(msgspec.convert(values[0]["capture"], StoredCapture)),
                channels=tuple(value["channel"] for value in values),
            )
    except (OSError, ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
        raise FileFormatError(
            f"{path} is not as livetrack saved it ({error}); copy it again, or remove it."
        ) from error


def _get_frame_format(frame: Frame) -> object:
    planes = [(plane.shape, plane.dtype) for plane in frame.planes]
    return planes, frame.channels, frame.capture.um_per_image_px


def _align_offset(offset: int) -> int:
    return offset + -offset % _ALIGNMENT_BYTES


def _build_page_header(frame: Frame, plane_index: int, page_offset: int) -> bytes:
    """Return the IFD and tag values that precede the pixels of a page at `page_offset`."""
    plane = frame.planes[plane_index]
    height, width = plane.shape
    metadata = {
        "frame": frame.index,
        "t_s": frame.times_s[plane_index],
        "channel": frame.channels[plane_index] if frame.channels else str(plane_index),
        "uncertain": frame.uncertain,
        "capture": encode_capture(frame.capture),
    }
    description = msgspec.json.encode(metadata, enc_hook=convert_numpy_scalar) + b"\0"
    px_per_cm = Fraction(1e4 / frame.capture.um_per_image_px).limit_denominator(400)
    resolution_offset = page_offset + _NEXT_IFD_POINTER_OFFSET + _OFFSET_STRUCT.size
    description_offset = resolution_offset + _RATIONAL_STRUCT.size
    pixels_offset = _align_offset(description_offset + len(description))
    is_last_plane = plane_index == len(frame.planes) - 1
    next_page_offset = 0 if is_last_plane else pixels_offset + _align_offset(plane.nbytes)
    tags = (
        (256, _LONG, 1, width),  # ImageWidth
        (257, _LONG, 1, height),  # ImageLength
        (258, _SHORT, 1, 8 * plane.itemsize),  # BitsPerSample
        (259, _SHORT, 1, _UNCOMPRESSED),  # Compression
        (262, _SHORT, 1, _BLACK_IS_ZERO),  # PhotometricInterpretation
        (270, _ASCII, len(description), description_offset),  # ImageDescription
        (273, _LONG, 1, pixels_offset),  # StripOffsets
        (277, _SHORT, 1, 1),  # SamplesPerPixel
        (278, _LONG, 1, height),  # RowsPerStrip
        (279, _LONG, 1, plane.nbytes),  # StripByteCounts
        (282, _RATIONAL, 1, resolution_offset),  # XResolution
        (283, _RATIONAL, 1, resolution_offset),  # YResolution
        (296, _SHORT, 1, _CENTIMETRE),  # ResolutionUnit
    )
    parts = [
        _TAG_COUNT_STRUCT.pack(_TAG_COUNT),
        *(_TAG_STRUCT.pack(*tag) for tag in tags),
        _OFFSET_STRUCT.pack(next_page_offset),
        _RATIONAL_STRUCT.pack(*px_per_cm.as_integer_ratio()),
        description,
    ]
    return b"".join(parts).ljust(pixels_offset - page_offset, b"\0")
