"""The recordings, sequences and snapshots of a run, as OME images.

A run saves its frames in plain TIFF files, which are valid after a kill. Neither OME format is, so
they are written afterwards, as copies.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Frame
from livetrack.errors import FileFormatError
from livetrack.store.ome import OME_SUFFIXES, OmeFormat, OmeImage, OmePlane, PlaneIndex, write_ome
from livetrack.store.run import format_1
from livetrack.store.run.reader import Run
from livetrack.store.run.sequence_layouts import read_sequence_layouts
from livetrack.store.run.tiff_segment import read_snapshot

IMAGE_FILE_NAMES = {name: f"images{suffix}" for name, suffix in OME_SUFFIXES.items()}

_SEQUENCE_STEM_PATTERN = re.compile(r"\d+_decision(\d+)((?:_[tpgcz]\d+)+)")
_MIN_FIELD_DURATION_S = 0.25
_REST_TOLERANCE_UM = 1.0


class _PlaneFormat(NamedTuple):
    """The properties that all planes of one `OmeImage` share."""

    plane_shape: tuple[int, int]
    dtype: np.dtype[Any]
    um_per_px: float


class _ChannelPlane(NamedTuple):
    frame_index: int
    channel: str
    plane_format: _PlaneFormat
    plane: OmePlane


def export_images(
    run_directory: Path | str,
    image_format: OmeFormat,
    out: Path | str | None = None,
    *,
    keep_free_bytes: float = 0,
) -> Path | None:
    """Write all saved images of a run as one OME file, which replaces an earlier one.

    Args:
        run_directory: The run.
        image_format: "ome-zarr" or "ome-tiff".
        out: An existing directory for the file; by default the run's.
        keep_free_bytes: Disk space that must remain free.

    Returns:
        The file's path, or None if the run has saved no image.
    """
    path = Path(out or run_directory) / IMAGE_FILE_NAMES[image_format]
    with Run(run_directory) as run:
        if not (images := list_run_images(run)):
            return None
        write_ome(path, images, keep_free_bytes=keep_free_bytes)
    return path


def list_run_images(run: Run) -> list[OmeImage]:
    """Return an image for each recorded field, position of a sequence, and snapshot.

    The images read their pixels from `run`, which must stay open.
    """
    return [*_iter_recorded_images(run), *_iter_snapshot_images(run)]


def _iter_recorded_images(run: Run) -> Iterator[OmeImage]:
    @lru_cache(1)
    def read_frame(index: int) -> Frame:
        if (frame := run.frame(index)) is None:
            raise FileFormatError(f"{run.directory} changed while it was open. Open it again.")
        return frame

    frames = [
        _list_planes(frame, partial(read_frame, frame.index)) for frame in run.recorded_frames()
    ]
    for field_index, field_frames in enumerate(_split_into_fields(frames)):
        series: defaultdict[tuple[str, _PlaneFormat], list[_ChannelPlane]] = defaultdict(list)
        for plane in (plane for planes in field_frames for plane in planes):
            series[plane.channel, plane.plane_format].append(plane)
        # Channels share an image only if they have the same frames, so that no plane is absent.
        groups: defaultdict[object, list[list[_ChannelPlane]]] = defaultdict(list)
        for (_, plane_format), planes in series.items():
            groups[plane_format, tuple(plane.frame_index for plane in planes)].append(planes)
        for group_index, channels in enumerate(groups.values()):
            indexed_planes = {
                (t, c, 0): plane
                for t, time_point in enumerate(zip(*channels, strict=True))
                for c, plane in enumerate(time_point)
            }
            yield _build_image(f"field{field_index}{_format_suffix(group_index)}", indexed_planes)


def _split_into_fields(frames: list[list[_ChannelPlane]]) -> Iterator[list[list[_ChannelPlane]]]:
    """Start a field where the view has come to rest over half its size from the previous one."""
    field_start = rest_start = 0
    for index, planes in enumerate(frames):
        current = planes[0]
        rest_plane = frames[rest_start][0].plane
        if math.dist(current.plane.origin_um, rest_plane.origin_um) > _REST_TOLERANCE_UM:
            rest_start = index
        elif current.plane.t_s - rest_plane.t_s >= _MIN_FIELD_DURATION_S:
            first = frames[field_start][0]
            size_um = min(first.plane_format.plane_shape) * first.plane_format.um_per_px
            if math.dist(rest_plane.origin_um, first.plane.origin_um) > size_um / 2:
                yield frames[field_start:rest_start]
                field_start = rest_start
    yield frames[field_start:]


def _iter_snapshot_images(run: Run) -> Iterator[OmeImage]:
    run_directory = run.directory
    layouts = read_sequence_layouts(run)
    properties: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    groups: defaultdict[str, dict[_PlaneFormat, dict[PlaneIndex, _ChannelPlane]]]
    groups = defaultdict(dict)
    for relative_path in sorted(format_1.list_tiff_files(run_directory)):
        if not relative_path.startswith(format_1.SNAPSHOTS_DIRECTORY_NAME):
            continue
        path = run_directory / relative_path
        name = f"snapshot_{path.stem}"
        indices = {}
        if match := _SEQUENCE_STEM_PATTERN.fullmatch(path.stem):
            indices = {part[0]: int(part[1:]) for part in match[2].split("_")[1:]}
            position = "".join(f"_{axis}{indices[axis]}" for axis in "pg" if axis in indices)
            name = f"decision{match[1]}{position}"
            if layout := layouts.get(int(match[1])):
                well = layout.wells.get(indices.get("p", 0))
                properties[name] = {"well": well, "z_step_um": layout.z_step_um}
        for offset, plane in enumerate(
            _list_planes(read_snapshot(path), partial(read_snapshot, path))
        ):
            index = indices.get("t", 0), indices.get("c", 0) + offset, indices.get("z", 0)
            groups[name].setdefault(plane.plane_format, {})[index] = plane
    for name, formats in groups.items():
        for format_index, planes in enumerate(formats.values()):
            yield _build_image(name + _format_suffix(format_index), planes)._replace(
                **properties[name]
            )


def _list_planes(frame: Frame, read_frame: Callable[[], Frame]) -> list[_ChannelPlane]:
    """Describe a frame's planes without retaining their pixels, which `read_frame` reads again."""

    def read_pixels(plane_index: int) -> GreyImage:
        return read_frame().planes[plane_index]

    capture = frame.capture
    return [
        _ChannelPlane(
            frame.index,
            channel,
            _PlaneFormat(pixels.shape, pixels.dtype, capture.um_per_image_px),
            OmePlane(
                partial(read_pixels, index),
                frame.times_s[index],
                capture.origin_um,
                capture.exposure_ms if index == frame.tracked else None,
            ),
        )
        for index, (channel, pixels) in enumerate(
            zip(frame.channel_names, frame.planes, strict=True)
        )
    ]


def _build_image(name: str, planes: dict[PlaneIndex, _ChannelPlane]) -> OmeImage:
    names = {c: plane.channel for (_, c, _), plane in planes.items()}
    channel_indices = {c: index for index, c in enumerate(sorted(names))}
    return OmeImage(
        name,
        tuple(names[c] for c in channel_indices),
        *next(iter(planes.values())).plane_format,
        planes={(t, channel_indices[c], z): plane.plane for (t, c, z), plane in planes.items()},
    )


def _format_suffix(index: int) -> str:
    return f"_{index + 1}" if index else ""
