"""Micro-Manager's two formats, image stacks and NDTiff, in which each plane has metadata tags.

The interval in the summary metadata is the requested one, usually 0. Only the timestamps of the
planes are used.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import TiffFile, TiffPage, read_ndtiff_index

from livetrack.acquire.files.axes import (
    AxisLabel,
    AxisStack,
    PlaneCoordinates,
    PlaneIndex,
    RecordingPosition,
    group_by_position,
)
from livetrack.acquire.files.ome import list_ome_files
from livetrack.acquire.files.pages import open_complete_tiff, read_page
from livetrack.acquire.files.reader import create_corrupt_file_error
from livetrack.acquire.files.units import convert_to_seconds, parse_pixel_size_um
from livetrack.core.arrays import GreyImage
from livetrack.errors import FileFormatError

NDTIFF_INDEX = "NDTiff.index"
_NDTIFF_AXES = {"time": "T", "channel": "C", "z": "Z", "position": "P"}
_NDTIFF_GREY8 = 0
_NDTIFF_RGB = 2


class _PageLocation(NamedTuple):
    path: Path
    offset: int


class _NdtiffIndexEntry(NamedTuple):
    file_name: str
    offset: int
    width: int
    height: int
    pixel_type: int
    compression: int
    tags_offset: int
    tags_size: int
    tags_compression: int


type _StackPlane = tuple[PlaneCoordinates, _PageLocation]


def read_mmstack_positions(
    tiff: TiffFile, path: Path, exit_stack: ExitStack
) -> list[RecordingPosition]:
    """Return the positions that have planes in `tiff`, including their planes in sibling files."""
    open_tiff = cache(lambda file_path: exit_stack.enter_context(open_complete_tiff(file_path)))
    all_planes = _list_stack_planes(tiff, path)
    summary = (tiff.micromanager_metadata or {})["Summary"]
    channel_names = dict(enumerate(summary.get("ChNames", [])))

    def load_page(location: _PageLocation) -> TiffPage:
        file = open_tiff(location.path)
        file.filehandle.seek(location.offset)
        return TiffPage(file, 0)

    def read_pixels(location: _PageLocation) -> GreyImage:
        return read_page(load_page(location), location.path)

    def read_tags(location: _PageLocation) -> Any:
        return load_page(location).tags.valueof("MicroManagerMetadata", {})

    def build_stack(position: AxisLabel, planes: list[_StackPlane]) -> AxisStack:
        _check_mmstack_files(tiff, path, int(position), planes)
        plane_index = PlaneIndex(planes)
        channels = [channel_names.get(int(label), "") for label in plane_index.channels]
        return _build_micromanager_stack(plane_index, read_pixels, read_tags, channels)

    return [
        RecordingPosition(
            read_tags(planes[0][1]).get("PositionName", ""), partial(build_stack, position, planes)
        )
        for position, planes in group_by_position(all_planes, "P").items()
    ]


def is_mmstack_continuation(tiff: TiffFile, path: Path) -> bool:
    """Return True if the file continues another. Micro-Manager starts a new one every 4 GB."""
    return tiff.is_mmstack and all(
        coordinates["T"] != 0 for coordinates, _ in _iter_index_map(tiff, path)
    )


def read_ndtiff_positions(directory: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return the positions of the NDTiff dataset in `directory`."""
    all_planes = [
        (
            {_NDTIFF_AXES.get(axis, axis): label for axis, label in row[0].items()},
            _NdtiffIndexEntry(*row[1:]),
        )
        for row in read_ndtiff_index(directory / NDTIFF_INDEX)
    ]
    tiffs = {
        name: exit_stack.enter_context(open_complete_tiff(directory / Path(name).name))
        for name in {entry.file_name for _, entry in all_planes}
    }
    if (page_count := sum(len(tiff.pages) for tiff in tiffs.values())) != len(all_planes):
        raise create_corrupt_file_error(
            directory, f"its index lists {len(all_planes):,} of {page_count:,} planes"
        )

    def read_pixels(entry: _NdtiffIndexEntry) -> GreyImage:
        sample_count = 3 if entry.pixel_type == _NDTIFF_RGB else 1
        dtype = np.dtype("u1" if entry.pixel_type in (_NDTIFF_GREY8, _NDTIFF_RGB) else "<u2")
        handle = tiffs[entry.file_name].filehandle
        handle.seek(entry.offset)
        samples = handle.read_array(dtype, entry.height * entry.width * sample_count)
        return samples.reshape(entry.height, entry.width, sample_count).squeeze()

    def read_tags(entry: _NdtiffIndexEntry) -> Any:
        handle = tiffs[entry.file_name].filehandle
        handle.seek(entry.tags_offset)
        return json.loads(handle.read(entry.tags_size))

    def build_stack(planes: list[tuple[PlaneCoordinates, _NdtiffIndexEntry]]) -> AxisStack:
        plane_index = PlaneIndex(planes)
        channels = [
            label if isinstance(label, str) else read_tags(plane_index[0, c]).get("Channel", "")
            for c, label in enumerate(plane_index.channels)
        ]
        return _build_micromanager_stack(plane_index, read_pixels, read_tags, channels)

    return [
        RecordingPosition(str(position), partial(build_stack, planes))
        for position, planes in group_by_position(all_planes, "P").items()
    ]


def _list_stack_planes(tiff: TiffFile, path: Path) -> list[_StackPlane]:
    """List the planes in `tiff`, and those of the same positions in the stack's other files."""
    planes = list(_iter_index_map(tiff, path))
    positions = {coordinates["P"] for coordinates, _ in planes}
    prefix, marker, _ = path.name.partition("_MMStack")
    if not marker:
        return planes
    for sibling in path.parent.iterdir():
        if (
            sibling != path
            and sibling.name.startswith(prefix + marker)
            and sibling.suffix == ".tif"
        ):
            with TiffFile(sibling) as sibling_tiff:
                planes += (
                    (coordinates, location)
                    for coordinates, location in _iter_index_map(sibling_tiff, sibling)
                    if coordinates["P"] in positions
                )
    return planes


def _iter_index_map(tiff: TiffFile, path: Path) -> Iterator[_StackPlane]:
    index_map = (tiff.micromanager_metadata or {}).get("IndexMap")
    if index_map is None:
        raise create_corrupt_file_error(path, "its index of planes is missing")
    for c, z, t, position, offset in index_map.tolist():
        if offset:
            yield {"T": t, "C": c, "Z": z, "P": position}, _PageLocation(path, offset)


def _check_mmstack_files(
    tiff: TiffFile, path: Path, position: int, planes: list[_StackPlane]
) -> None:
    """Check for a missing last file, which only the OME-XML distinguishes from an early stop."""
    expected_names = dict(enumerate(list_ome_files(tiff))).get(position, set())
    present_names = {location.path.name for _, location in planes}
    if len(present_names) < len(expected_names):
        raise FileFormatError(
            f"{path} is part of a stack that lacks {min(expected_names - present_names)}; "
            "put all of its files in one directory, with their original names."
        )


def _build_micromanager_stack[Entry](
    plane_index: PlaneIndex[Entry],
    read_pixels: Callable[[Entry], GreyImage],
    read_tags: Callable[[Entry], Any],
    channels: list[str],
) -> AxisStack:
    def read_time_s(t: int, c: int) -> float | None:
        return convert_to_seconds(read_tags(plane_index[t, c]).get("ElapsedTime-ms"), "ms")

    tags = read_tags(plane_index[0, 0])
    height, width = read_pixels(plane_index[0, 0]).shape[:2]
    um_per_px = parse_pixel_size_um(tags.get("PixelSizeUm", tags.get("PixelSize_um")))
    return AxisStack(
        sizes={**plane_index.sizes, "Y": height, "X": width},
        read_plane=lambda t, c: read_pixels(plane_index[t, c]),
        read_time_s=read_time_s,
        has_arrival_times=True,
        pixel_size_um=(um_per_px, um_per_px),
        channels=channels,
        bit_depth=int(tags.get("BitDepth", 0)) or None,
        frame_indices=plane_index.frame_indices,
    )
