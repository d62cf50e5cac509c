"""Image sequences: one file per plane, with the plane's coordinates in the file name."""

import re
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np

from livetrack.acquire.files.axes import (
    AxisStack,
    PlaneCoordinates,
    PlaneIndex,
    RecordingPosition,
    group_by_position,
)
from livetrack.acquire.files.clock_names import parse_clock_names
from livetrack.acquire.files.formats import ImageFile, read_image_file
from livetrack.errors import FileFormatError

NUMERIC_FIELD_PATTERN = re.compile("([a-z]*)([0-9]+)")
"""A number in a lower-case file name, with the letters that precede it."""

AXIS_BY_PREFIX = {
    **dict.fromkeys(("c", "ch", "channel"), "C"),
    **dict.fromkeys(("z", "slice"), "Z"),
    **dict.fromkeys(("s", "xy", "pos", "position"), "P"),
}
"""Prefixes of numbers in the exports of Micro-Manager, Fiji, LAS X, ZEN and NIS-Elements."""


def get_name_pattern(path: Path) -> str:
    """Return the lower-case file name with # in place of each number."""
    return NUMERIC_FIELD_PATTERN.sub(r"\1#", path.name.lower())


def read_sequence_positions(directory: Path, image_paths: list[Path]) -> list[RecordingPosition]:
    """Return the positions of the one sequence in `image_paths`, which are in natural order."""
    groups = defaultdict(list)
    for path in image_paths:
        groups[get_name_pattern(path)].append(path)
    # An image with a unique name pattern, such as that of a stage micrometer, is not a frame.
    sequences = [group for group in groups.values() if len(group) > 1]
    if len(sequences) != 1:
        examples = ", ".join(group[0].name for group in (sequences or list(groups.values()))[:3])
        raise FileFormatError(
            f"{directory} does not hold one series of numbered images ({examples}); "
            "put the frames of each recording in a separate directory."
        )
    paths = sequences[0]
    coordinates, times_s = _parse_plane_coordinates(directory, paths)
    times_by_path = dict(zip(paths, times_s or (), strict=False))
    all_planes = zip(coordinates, paths, strict=True)
    return [
        RecordingPosition(str(position), partial(_build_sequence_stack, planes, times_by_path))
        for position, planes in group_by_position(all_planes, "P").items()
    ]


def _parse_plane_coordinates(
    directory: Path, paths: list[Path]
) -> tuple[list[PlaneCoordinates], list[float] | None]:
    """Return each file's coordinates, and its time if the names contain a clock."""
    labels_by_axis: dict[str, list[int]] = {}
    counters = []
    fields_by_path = (NUMERIC_FIELD_PATTERN.findall(path.name.lower()) for path in paths)
    for field in zip(*fields_by_path, strict=True):
        values = [int(digits) for _, digits in field]
        if len(set(values)) > 1:
            prefix = field[0][0]
            if (axis := AXIS_BY_PREFIX.get(prefix)) and axis not in labels_by_axis:
                labels_by_axis[axis] = values
            else:
                counters.append(values)
    if not counters and labels_by_axis.keys() & {"P", "Z"}:
        # Fiji numbers the frames of a plain stack as slices.
        counters.append(labels_by_axis.pop("Z" if "Z" in labels_by_axis else "P"))
    counters.sort(key=lambda values: max(values) - min(values))
    candidates: list[tuple[list[int], list[float] | None]]
    if clock := parse_clock_names([path.stem for path in paths]):
        # A part of the clock can resemble a counter. A true one agrees with the clock's order.
        order = np.argsort(clock.frame_indices, kind="stable")
        candidates = [
            (counter, None)
            for counter in counters
            if _has_constant_step(counter) and _is_ascending(np.take(counter, order).tolist())
        ]
        candidates.append(clock)
    else:
        candidates = [
            (counter, None)
            for counter in counters
            if _has_constant_step(counter) or _is_ascending(counter)
        ]
    # The time axis is the first candidate that makes all coordinates unique.
    for counter, times_s in candidates:
        rows = list(zip(counter, *labels_by_axis.values(), strict=True))
        if len(set(rows)) == len(paths):
            return [dict(zip(("T", *labels_by_axis), row, strict=True)) for row in rows], times_s
    raise FileFormatError(
        f"No single number in the file names in {directory} counts the frames ({paths[0].name} to "
        f"{paths[-1].name}); put the frames of each recording in a separate directory."
    )


def _has_constant_step(values: list[int]) -> bool:
    labels = sorted(set(values))
    return _infer_frame_indices([label - labels[0] for label in labels]) is not None


def _is_ascending(values: list[int]) -> bool:
    """Return True if the distinct values first occur in ascending order."""
    labels = list(dict.fromkeys(values))
    return labels == sorted(labels)


def _build_sequence_stack(
    planes: list[tuple[PlaneCoordinates, Path]], times_by_path: dict[Path, float]
) -> AxisStack:
    plane_index = PlaneIndex(planes)
    first_file = _read_single_plane(plane_index[0, 0])
    height, width = first_file.images[0].shape[:2]
    return AxisStack(
        sizes={**plane_index.sizes, "Y": height, "X": width},
        read_plane=lambda t, c: _read_single_plane(plane_index[t, c]).images[0],
        read_time_s=lambda t, c: times_by_path.get(plane_index[t, c]),
        has_arrival_times=True,
        pixel_size_um=first_file.reader.pixel_size_um,
        channels=[str(channel) for channel in plane_index.channels],
        frame_indices=_infer_frame_indices(plane_index.frame_indices),
    )


def _infer_frame_indices(counter: list[int]) -> list[int] | None:
    """Convert a counter with a constant step to frame indices, so that its gaps are elapsed time.

    Returns:
        None if the step is irregular or at least half of the frames would be missing.
    """
    step = median_low([after - before for before, after in pairwise(counter)] or [1])
    if any(value % step for value in counter) or counter[-1] >= 2 * step * len(counter):
        return None
    return [value // step for value in counter]


def _read_single_plane(path: Path) -> ImageFile:
    file = read_image_file(path)
    if file.reader.frame_count != 1 or len(file.reader.channels) != 1:
        raise FileFormatError(f"{path} holds several planes, not one frame; open it directly.")
    return file
