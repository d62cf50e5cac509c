"""Leica LIF files, read with liffile."""

import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from liffile import LifFile, LifImage

from livetrack.acquire.files.axes import AxisStack, RecordingPosition
from livetrack.acquire.files.reader import create_corrupt_file_error
from livetrack.acquire.files.units import parse_pixel_size_um
from livetrack.core.arrays import GreyImage

_SCAN_REPEAT_ATTRIBUTES = ("LineAverage", "Line_Accumulation", "FrameAverage", "FrameAccumulation")


def read_positions(path: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return a position for each image in a LIF file, or for each tile of a tiled image."""
    file = exit_stack.enter_context(LifFile(path))
    images = [image for image in file.images if isinstance(image, LifImage)]
    return [
        RecordingPosition(
            f"{image.path} {tile_index}" if "M" in image.sizes else image.path,
            partial(_build_lif_stack, image, tile_index, path),
        )
        for image in images
        for tile_index in range(image.sizes.get("M", 1))
    ]


def _build_lif_stack(image: LifImage, tile_index: int, path: Path) -> AxisStack:
    if image.memory_block.offset + image.nbytes > path.stat().st_size:
        raise create_corrupt_file_error(path, "an image's pixels are missing")
    outer_sizes = {
        axis: size
        for axis, size in image.frames.sizes.items()
        if axis not in image.frames.frame_dims
    }
    timestamps = image.timestamps

    def get_coordinates(t: int, c: int) -> dict[str, int]:
        return {axis: {"T": t, "C": c, "M": tile_index}.get(axis, 0) for axis in outer_sizes}

    def read_plane(t: int, c: int) -> GreyImage:
        return image.frame(out=None, **get_coordinates(t, c))

    def read_time_s(t: int, c: int) -> float | None:
        shape = tuple(outer_sizes.values())
        if timestamps is None or not shape or len(timestamps) != math.prod(shape):
            return None
        index = np.ravel_multi_index(tuple(get_coordinates(t, c).values()), shape)
        return float((timestamps[index] - timestamps[0]) / np.timedelta64(1, "s"))

    def get_spacing(axis: str) -> float | None:
        values = image.coords.get(axis)
        return None if values is None else abs(float(values[1] - values[0]))

    channels = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    # An uncalibrated axis has no unit.
    units = {
        axis.get("DimID"): axis.get("Unit")
        for axis in image.xml_element.iterfind("Data/Image/ImageDescription/Dimensions/*")
    }
    return AxisStack(
        sizes={axis: size for axis, size in image.sizes.items() if axis not in ("M", "S")},
        read_plane=read_plane,
        read_time_s=read_time_s,
        has_arrival_times=True,
        interval_s=get_spacing("T"),
        pixel_size_um=(
            parse_pixel_size_um(get_spacing("X"), units.get("1")),
            parse_pixel_size_um(get_spacing("Y"), units.get("2")),
        ),
        channels=[channel.get("LUTName", "") for channel in channels],
        bit_depth=int(channels[0].attrib["Resolution"]),
        line_time_s=_read_line_time_s(image),
    )


def _read_line_time_s(image: LifImage) -> float | None:
    """Return the stated line time, if each row is scanned once and all fit in the frame time."""
    scans = [scan.attrib for scan in image.xml_element.iter("ATLConfocalSettingDefinition")]
    if len(scans) != 1 or any(scans[0].get(name, "1") != "1" for name in _SCAN_REPEAT_ATTRIBUTES):
        return None
    line_time_s = float(scans[0].get("LineTime", 0))
    frame_time_s = float(scans[0].get("FrameTime", 0))
    return line_time_s if 0 < line_time_s * image.sizes.get("Y", 0) <= frame_time_s else None
