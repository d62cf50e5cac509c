"""The common model of the microscopy formats: image planes addressed by named axes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from livetrack.acquire.clock import SteadyClock
from livetrack.acquire.files.reader import SeriesReader, TimePoint
from livetrack.core.arrays import FloatArray, GreyImage
from livetrack.core.frame import check_frame_size
from livetrack.errors import FileFormatError, LimitError

type AxisLabel = int | str
type PlaneCoordinates = Mapping[str, AxisLabel]
"""A plane's label on each axis. An absent axis has the label 0."""

MAX_CHANNELS = 64
_AXIS_NAMES = {
    "T": "time",
    "C": "channel",
    "Z": "depth",
    "M": "tile",
    "Q": "unnamed",
    "λ": "emission wavelength",
    "Λ": "excitation wavelength",
}


@dataclass(frozen=True, slots=True)
class AxisStack:
    """One position of a microscopy file. A value that the file does not state is None."""

    sizes: Mapping[str, int]
    """Length of each axis: T (time), C (channel), Z (depth), Y, X and any format-specific ones."""
    read_plane: Callable[[int, int], GreyImage]
    """Returns the grey or RGB image at a time index and a channel index."""
    read_time_s: Callable[[int, int], float | None] = lambda t, c: None
    """Returns the timestamp of that image."""
    has_arrival_times: bool = False
    """True if the timestamps may be times of arrival at the computer, not of exposure."""
    interval_s: float | None = None
    """Requested frame interval. It is used only if the images have no timestamps."""
    pixel_size_um: tuple[float | None, float | None] = (None, None)
    channels: Sequence[str] = ()
    bit_depth: int | None = None
    frame_indices: Sequence[int] | None = None
    """Frame index of each time point, for formats in which frames can be missing."""
    line_time_s: float | None = None
    """Time between consecutive rows of a scanned image."""

    def create_reader(self) -> SeriesReader:
        """Return a reader of the time series, which must have one plane per channel and time."""
        self._check_axes()
        frame_count = self.sizes.get("T", 1)
        channel_count = self.sizes.get("C", 1)
        frame_indices = self.frame_indices or range(frame_count)
        times_s = self._read_all_times_s(frame_count, channel_count)
        if times_s is None:
            # Writers store 0 or 1 for an unknown interval.
            fps = 1 / self.interval_s if self.interval_s and 0 < self.interval_s != 1 else None
        else:
            if self.has_arrival_times and (np.diff(times_s, axis=0) >= 0).all():
                times_s = np.column_stack(
                    [_regularize_times(column, frame_indices) for column in times_s.T]
                )
            fps = frame_indices[-1] / float(times_s[-1, 0] - times_s[0, 0])

        def iter_time_points(skip_count: int = 0) -> Iterator[TimePoint]:
            for t in range(skip_count, frame_count):
                images = [self.read_plane(t, c) for c in range(channel_count)]
                yield TimePoint(images, None if times_s is None else times_s[t].tolist())

        has_names = len(self.channels) == channel_count
        return SeriesReader(
            iter_time_points,
            frame_count=frame_count,
            fps=fps,
            pixel_size_um=self.pixel_size_um,
            channels=tuple(self.channels) if has_names else ("",) * channel_count,
            bit_depth=self.bit_depth,
            frame_indices=self.frame_indices,
            line_time_s=self.line_time_s,
        )

    def _check_axes(self) -> None:
        """Raise unless the axes are a time series of one plane, within the size limits."""
        sizes = {axis: size for axis, size in self.sizes.items() if size > 1}
        description = ", ".join(
            f"{_AXIS_NAMES.get(axis.rstrip('0123456789'), axis)} {size}"
            for axis, size in sizes.items()
        )
        if not {"Y", "X"} <= sizes.keys() <= {"T", "C", "Y", "X"}:
            raise FileFormatError(
                f"it is not a time series of one X-Y plane: its axes are {description}. "
                "Save the time series of one plane, for example with Fiji's Image > Duplicate."
            )
        check_frame_size(sizes["X"], sizes["Y"])
        if sizes.get("C", 1) > MAX_CHANNELS:
            raise LimitError(
                f"its axes ({description}) exceed the limit of {MAX_CHANNELS} channels. If the "
                "channels are time points, correct the axes in Fiji's Image > Properties."
            )

    def _read_all_times_s(self, frame_count: int, channel_count: int) -> FloatArray | None:
        """Return timestamps of shape (time, channel), or None if any is missing or none advance."""
        times_s = np.empty((frame_count, channel_count))
        for t in range(frame_count):
            for c in range(channel_count):
                if (time_s := self.read_time_s(t, c)) is None:
                    return None
                times_s[t, c] = time_s
        return times_s if np.isfinite(times_s).all() and times_s[-1, 0] > times_s[0, 0] else None


class RecordingPosition(NamedTuple):
    """A stage position, scene or image of a file. It is opened only when selected."""

    name: str
    open_series: Callable[[], SeriesReader | AxisStack]

    def open_reader(self) -> SeriesReader:
        """Open the time series of this position."""
        series = self.open_series()
        return series.create_reader() if isinstance(series, AxisStack) else series


class PlaneIndex[Entry]:
    """One position's planes by (time index, channel index), at the first label of other axes.

    Attributes:
        channels: Label of each channel.
        sizes: Number of labels on each axis.
        frame_indices: Index of each time point from 0. A jump indicates missing frames.
    """

    def __init__(self, planes: list[tuple[PlaneCoordinates, Entry]]) -> None:
        axes = dict.fromkeys(axis for coordinates, _ in planes for axis in coordinates)
        labels = {
            axis: _sort_labels(coordinates.get(axis, 0) for coordinates, _ in planes)
            for axis in ("T", "C", *axes)
        }
        other_axes = [axis for axis in axes if axis not in ("T", "C")]
        self._entries = {
            (coordinates.get("T", 0), coordinates.get("C", 0)): entry
            for coordinates, entry in planes
            if all(coordinates.get(axis, 0) == labels[axis][0] for axis in other_axes)
        }
        self.channels = labels["C"]
        self._time_labels = labels["T"]
        is_complete = [
            all((t, c) in self._entries for c in self.channels) for t in self._time_labels
        ]
        if len(is_complete) > 1 and not is_complete[-1]:
            # The acquisition stopped between two channels of the last time point.
            del self._time_labels[-1], is_complete[-1]
        if not all(is_complete):
            raise FileFormatError(
                f"time point {self._time_labels[is_complete.index(False)]} lacks a channel; "
                "save the channel to be tracked separately."
            )
        self.sizes = {axis: len(values) for axis, values in labels.items()}
        self.frame_indices = [int(t) - int(self._time_labels[0]) for t in self._time_labels]

    def __getitem__(self, time_and_channel: tuple[int, int]) -> Entry:
        t, c = time_and_channel
        return self._entries[self._time_labels[t], self.channels[c]]


def group_by_position[Entry](
    planes: Iterable[tuple[PlaneCoordinates, Entry]], axis: str
) -> dict[AxisLabel, list[tuple[PlaneCoordinates, Entry]]]:
    """Group `planes` by their label on `axis`, in the order of the labels."""
    groups = defaultdict(list)
    for coordinates, entry in planes:
        groups[coordinates.get(axis, 0)].append((coordinates, entry))
    return {label: groups[label] for label in _sort_labels(groups)}


def _sort_labels(labels: Iterable[AxisLabel]) -> list[AxisLabel]:
    """Return the distinct labels: integers in ascending order, names in order of appearance."""
    return sorted(dict.fromkeys(labels), key=lambda label: label if isinstance(label, int) else 0)


def _regularize_times(times_s: FloatArray, frame_indices: Sequence[int]) -> list[float]:
    """Remove delivery bursts from a steady camera's arrival times, as a live run does."""
    clock = SteadyClock[None](max_held_frames=len(frame_indices) + 1)
    batches = [
        clock.add_frame(index, t_s, None) for index, t_s in zip(frame_indices, times_s, strict=True)
    ]
    batches.append(clock.flush_frames())
    return [timestamp.t_s for batch in batches for timestamp, _ in batch]
