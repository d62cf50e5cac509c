"""Nikon ND2 files, read with nd2."""

import io
import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from nd2 import ND2File
from nd2.structures import FrameMetadata, XYPosLoop

from livetrack.acquire.files.axes import AxisStack, RecordingPosition
from livetrack.acquire.files.units import parse_pixel_size_um
from livetrack.core.arrays import GreyImage
from livetrack.errors import FileFormatError


class _UnmappableReader(io.BufferedReader):
    """A file that nd2 cannot memory-map.

    A mapping would count as process memory, and closing it would invalidate frames still in use.
    """

    def fileno(self) -> int:
        raise io.UnsupportedOperation


def read_positions(path: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return the stage positions in an ND2 file."""
    stream = exit_stack.enter_context(_UnmappableReader(io.FileIO(path)))
    file = exit_stack.enter_context(ND2File(stream))
    loops = (loop for loop in file.experiment if isinstance(loop, XYPosLoop))
    names = [point.name or "" for loop in loops for point in loop.parameters.points] or [""]
    return [
        RecordingPosition(name, partial(_build_nd2_stack, file, position_index))
        for position_index, name in enumerate(names)
    ]


def _build_nd2_stack(file: ND2File, position_index: int) -> AxisStack:
    sizes = {axis: size for axis, size in file.sizes.items() if axis not in ("P", "S")}
    loop_sizes = {
        axis: size for axis, size in file.sizes.items() if axis not in ("C", "Y", "X", "S")
    }

    def get_sequence_index(t: int) -> int:
        if not loop_sizes:
            return 0
        coordinates = [{"T": t, "P": position_index}.get(axis, 0) for axis in loop_sizes]
        return int(np.ravel_multi_index(coordinates, tuple(loop_sizes.values())))

    # An acquisition that stopped early still lists the planned frames, which nd2 returns as zeros.
    acquired_count = file.attributes.sequenceCount
    if acquired_count < math.prod(loop_sizes.values()):
        sizes["T"] = sum(get_sequence_index(t) < acquired_count for t in range(sizes.get("T", 1)))
        if not sizes["T"]:
            raise FileFormatError("the acquisition stopped before this position; choose another.")

    def read_plane(t: int, c: int) -> GreyImage:
        image = file.read_frame(get_sequence_index(t))
        image = image[c] if sizes.get("C", 1) > 1 else image
        return image[..., ::-1] if file.is_rgb else image

    def read_time_s(t: int, c: int) -> float | None:
        metadata = file.frame_metadata(get_sequence_index(t))
        if not isinstance(metadata, FrameMetadata):
            return None
        return metadata.channels[c].time.relativeTimeMs / 1000

    channels = file.metadata.channels or []
    pixel_size_um: tuple[float | None, float | None] = (None, None)
    if channels and all(channels[0].volume.axesCalibrated[:2]):
        width_um, height_um, _ = file.voxel_size()
        pixel_size_um = parse_pixel_size_um(width_um), parse_pixel_size_um(height_um)
    return AxisStack(
        sizes=sizes,
        read_plane=read_plane,
        read_time_s=read_time_s,
        pixel_size_um=pixel_size_um,
        channels=[channel.channel.name for channel in channels],
        bit_depth=file.attributes.bitsPerComponentSignificant,
    )
