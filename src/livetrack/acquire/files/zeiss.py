"""Zeiss CZI files, read with czifile."""

from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

from czifile import CziDirectoryEntryDV, CziFile, CziSegment, CziSubBlockSegmentData

from livetrack.acquire.files.axes import (
    AxisStack,
    PlaneCoordinates,
    PlaneIndex,
    RecordingPosition,
    group_by_position,
)
from livetrack.acquire.files.units import convert_to_seconds, parse_pixel_size_um
from livetrack.core.arrays import GreyImage

_IMAGE_XPATH = "Metadata/Information/Image"


def read_positions(path: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return a position for each scene in a CZI file."""
    file = exit_stack.enter_context(CziFile(path))
    # Without a directory, czifile logs a warning and returns only the subblocks that it finds.
    offset = file.header.directory_position
    if not offset or CziSegment(file, offset).sid != "ZISRAWDIRECTORY":
        raise ValueError("the subblock directory is missing")
    metadata = fromstring(file.metadata())
    timestamps = file.timestamps if file.header.attachment_directory_position else None
    times_s = [] if timestamps is None else timestamps.tolist()
    all_planes = [
        (_get_coordinates(entry), entry)
        for entry in file.subblock_directory
        if not entry.is_pyramid
    ]
    scenes = metadata.iterfind(f"{_IMAGE_XPATH}/Dimensions/S/Scenes/Scene")
    names = {scene.get("Index"): scene.get("Name", "") for scene in scenes}
    return [
        RecordingPosition(
            names.get(str(scene), ""), partial(_build_czi_stack, file, planes, metadata, times_s)
        )
        for scene, planes in group_by_position(all_planes, "S").items()
    ]


def _get_coordinates(entry: CziDirectoryEntryDV) -> PlaneCoordinates:
    """Return a subblock's index on each axis other than X and Y."""
    # In `dims`, S is the colour sample. The scene and tile are separate attributes, -1 if absent.
    starts = zip(entry.dims, entry.start, strict=True)
    coordinates = {axis: start for axis, start in starts if axis not in ("X", "Y", "S")}
    optional = {"S": entry.scene_index, "M": entry.mosaic_index}
    return coordinates | {axis: index for axis, index in optional.items() if index >= 0}


def _build_czi_stack(
    file: CziFile,
    planes: list[tuple[PlaneCoordinates, CziDirectoryEntryDV]],
    metadata: Element,
    times_s: list[float],
) -> AxisStack:
    plane_index = PlaneIndex(planes)
    extent = dict(zip(plane_index[0, 0].dims, plane_index[0, 0].shape, strict=True))

    def read_subblock(t: int, c: int) -> CziSubBlockSegmentData:
        subblock = plane_index[t, c].read_segment_data(file)
        if not isinstance(subblock, CziSubBlockSegmentData):
            raise ValueError(f"the subblock of time point {t}, channel {c} is deleted")
        return subblock

    def read_plane(t: int, c: int) -> GreyImage:
        return read_subblock(t, c).data().squeeze()

    def read_time_s(t: int, c: int) -> float | None:
        tags = read_subblock(t, c).metadata(fixesc=False)
        if tags and (acquisition_time := fromstring(tags).findtext("Tags/AcquisitionTime")):
            return datetime.fromisoformat(acquisition_time).timestamp()
        return times_s[t] if len(times_s) == plane_index.sizes["T"] else None

    def read_pixel_size_um(axis: str) -> float | None:
        size_m = metadata.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value")
        return parse_pixel_size_um(size_m, "m")

    interval_s = metadata.findtext(f"{_IMAGE_XPATH}/Dimensions/T/Positions/Interval/Increment")
    channels = metadata.iterfind(f"{_IMAGE_XPATH}/Dimensions/Channels/Channel")
    return AxisStack(
        sizes={**plane_index.sizes, "Y": extent["Y"], "X": extent["X"]},
        read_plane=read_plane,
        read_time_s=read_time_s,
        interval_s=convert_to_seconds(interval_s, "s"),
        pixel_size_um=(read_pixel_size_um("X"), read_pixel_size_um("Y")),
        channels=[channel.get("Name", "") for channel in channels],
        bit_depth=int(metadata.findtext(f"{_IMAGE_XPATH}/ComponentBitCount") or 0) or None,
        frame_indices=plane_index.frame_indices,
    )
