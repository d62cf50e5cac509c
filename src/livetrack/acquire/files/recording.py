"""A recording of any format, as frames with a known pixel size and timestamps."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from livetrack.acquire.files.reader import (
    SeriesReader,
    TimePoint,
    create_corrupt_file_error,
    wrap_read_errors,
)
from livetrack.acquire.files.selection import (
    make_unique_names,
    open_position,
    read_path_positions,
    resolve_choice,
)
from livetrack.acquire.repeats import RepeatDetector, discard_repeats
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Capture, Frame, convert_to_grey
from livetrack.errors import ConfigurationError, FileFormatError, InputError

FPS_RANGE = (0.001, 100_000)
UM_PER_PX_RANGE = (0.001, 100)

NameOrIndex = int | str | None
"""A position or a channel, by its name or its index from 0."""


class RecordingMetadata(NamedTuple):
    """The metadata in a recording's file. A value that the file does not state is None."""

    shape: tuple[int, int]
    channels: tuple[str, ...]
    fps: float | None
    um_per_px: float | None


class StoredPlane(NamedTuple):
    """One channel of one frame. A value that the file does not state is None."""

    grey_pixels: GreyImage
    stored_pixels: GreyImage
    """Grey, RGB or RGBA."""
    frame_index: int
    t_s: float | None
    """Timestamp on the file's clock."""
    um_per_px: float | None


class Recording:
    """An open recording, created by `open_recording`. Use it as a context manager.

    Attributes:
        channels: Name of each plane of a frame. An unnamed channel has its index as its name.
        tracked: Index of the plane in which cells are detected.
        shape: Height and width in pixels.
        frame_count: Number of frames, if the file states it.
        trailing_repeat_count: Number of repeated images after the last of `iter_new_frames`.
        fps: Mean frame rate. Each frame has its own timestamp.
    """

    def __init__(
        self,
        path: Path,
        reader: SeriesReader,
        exit_stack: ExitStack,
        *,
        fps: float | None,
        um_per_px: float | None,
        channel: NameOrIndex,
    ) -> None:
        images, times_s = _read_first_time_point(path, reader)
        self._signed_offset = _compute_signed_offset(images)
        planes = [_convert_to_plane(image, self._signed_offset) for image in images]
        if reader.frame_count == 1:
            raise FileFormatError(
                f"{path} is not a time series: it holds one time point. "
                "Specify a recording, or the directory that contains its frames."
            )
        self.path = path
        self._reader = reader
        self._exit_stack = exit_stack
        self._uses_file_channel = channel is None
        self._uses_file_scale = um_per_px is None
        self._uses_file_times = fps is None

        self.channels = make_unique_names(reader.channels)
        self._frame_channel_names = self.channels if any(reader.channels) else ()
        if reader.iter_recorded_frames is not None and channel is None:
            channel = next(reader.iter_recorded_frames()).tracked
        self.tracked = resolve_choice(path, "channel", self.channels, channel)
        self.shape: tuple[int, int] = planes[self.tracked].shape
        self.dtype = planes[self.tracked].dtype
        self.frame_count = reader.frame_count
        self.trailing_repeat_count = 0

        fps = fps or reader.fps
        um_per_px = um_per_px or get_square_pixel_size_um(path, reader)
        if not fps or not um_per_px:
            raise create_calibration_error(path, has_rate=bool(fps), has_scale=bool(um_per_px))
        self.fps = float(fps)
        self.capture = Capture(
            float(um_per_px), line_time_s=reader.line_time_s or 0.0, bit_depth=reader.bit_depth
        )
        self._start_s = times_s[self.tracked] if times_s and self._uses_file_times else 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the recording's files."""
        self._exit_stack.close()

    def frames(self, start: int = 0) -> Iterator[Frame]:
        """Iterate over the frames with an index of at least `start`, reading each on demand.

        Raises:
            ConfigurationError: `start` is negative.
            FileFormatError: The iteration reaches a damaged frame.
        """
        if start < 0:
            raise ConfigurationError(
                f"Cannot read {self.path} from frame {start}: `start` must be at least 0."
            )
        if self._reader.iter_recorded_frames is None:
            return self._iter_file_frames(start)
        return (
            self._apply_overrides(frame)
            for frame in self._reader.iter_recorded_frames()
            if frame.index >= start
        )

    @property
    def missing_count(self) -> int:
        """Number of frames that are absent from the file's numbering."""
        indices = self._reader.frame_indices
        return indices[-1] + 1 - len(indices) if indices else 0

    def create_repeat_detector(self) -> RepeatDetector:
        """Return a detector for the repeated images of this recording, including the first ones."""
        detector = RepeatDetector(is_lossy=self._reader.is_lossy)
        with suppress(InputError):  # Reading the frames reports the damage.
            detector.calibrate_changes(self.frames())
        return detector

    def iter_new_frames(self) -> Iterator[Frame]:
        """Iterate over the frames that are not repeated images, and set `trailing_repeat_count`."""
        if self._reader.iter_recorded_frames is not None:
            yield from self.frames()  # The run has discarded its repeats.
            return
        unreported_count = 0

        def count_frames() -> Iterator[Frame]:
            nonlocal unreported_count
            for frame in self.frames():
                unreported_count += 1
                yield frame

        for frame in discard_repeats(count_frames(), self.create_repeat_detector()):
            unreported_count -= 1 + frame.repeat_count
            yield frame
        self.trailing_repeat_count = unreported_count

    def _iter_file_frames(self, start: int) -> Iterator[Frame]:
        stored_indices = self._reader.frame_indices
        skip_count = bisect_left(stored_indices, start) if stored_indices else start
        indices = stored_indices[skip_count:] if stored_indices else count(start)
        previous_t_s = -math.inf
        with wrap_read_errors(self.path):
            time_points = self._reader.iter_time_points(skip_count)
            for index, (images, times_s) in zip(indices, time_points, strict=False):
                planes = tuple(_convert_to_plane(image, self._signed_offset) for image in images)
                self._check_plane_format(index, planes)
                if times_s is None or not self._uses_file_times:
                    times_s = [self._start_s + index / self.fps] * len(planes)
                if times_s[self.tracked] <= previous_t_s:
                    raise FileFormatError(
                        f"{self.path}: the timestamp of frame {index:,} is not later than that of "
                        "the previous frame; specify `fps`."
                    )
                previous_t_s = times_s[self.tracked]
                yield Frame(
                    index=index,
                    planes=planes,
                    times_s=tuple(time_s - self._start_s for time_s in times_s),
                    capture=self.capture,
                    tracked=self.tracked,
                    channels=self._frame_channel_names,
                )

    def _apply_overrides(self, frame: Frame) -> Frame:
        """Apply the caller's `fps`, `um_per_px` and `channel` to a frame of a run."""
        if not self._uses_file_times:
            frame = replace(frame, times_s=(frame.index / self.fps,) * len(frame.planes))
        if not self._uses_file_scale:
            frame = replace(frame, capture=replace(frame.capture, um_per_px=self.capture.um_per_px))
        if not self._uses_file_channel:
            names = make_unique_names(frame.channels or [""] * len(frame.planes))
            if (name := self.channels[self.tracked]) not in names:
                raise ConfigurationError(
                    f"{self.path} lacks channel {name} in frame {frame.index:,}; omit `channel`."
                )
            frame = replace(frame, tracked=names.index(name))
        return frame

    def _check_plane_format(self, frame_index: int, planes: Sequence[GreyImage]) -> None:
        if len(planes) != len(self.channels) or planes[self.tracked].dtype != self.dtype:
            change = "changes its channels or bit depth"
        elif shape := next((plane.shape for plane in planes if plane.shape != self.shape), None):
            change = f"changes from {self.shape[1]}×{self.shape[0]} to {shape[1]}×{shape[0]} pixels"
        else:
            return
        raise FileFormatError(
            f"{self.path} {change} at frame {frame_index:,}; save each part separately."
        )


def open_recording(
    path: Path | str,
    *,
    fps: float | None = None,
    um_per_px: float | None = None,
    position: NameOrIndex = None,
    channel: NameOrIndex = None,
) -> Recording:
    """Open a recording.

    Args:
        path: A video, a microscopy file, a directory of frames or a run directory.
        fps: Frame rate. It overrides the file's timestamps, and is required if there are none.
        um_per_px: Pixel size. It overrides the file's value, and is required if there is none.
        position: Position to read. Required if the file has several.
        channel: Channel to track. Required if the file has several.

    Raises:
        ConfigurationError: An argument is invalid, or is required and missing.
        FileFormatError: The file is damaged, or is not a time series of one plane.
    """
    check_calibration(fps, um_per_px)
    path = Path(path)
    with wrap_read_errors(path), ExitStack() as on_failure:
        exit_stack = on_failure.enter_context(ExitStack())
        reader = open_position(path, exit_stack, position)
        recording = Recording(
            path, reader, exit_stack, fps=fps, um_per_px=um_per_px, channel=channel
        )
        on_failure.pop_all()
        return recording


def read_image(
    path: Path | str, *, position: NameOrIndex = None, channel: NameOrIndex = None
) -> GreyImage:
    """Read a still image, or a recording's first frame, as a grey plane with no calibration."""
    path = Path(path)
    with wrap_read_errors(path), ExitStack() as exit_stack:
        reader = open_position(path, exit_stack, position)
        images = _read_first_time_point(path, reader).images
        index = resolve_choice(path, "channel", make_unique_names(reader.channels), channel)
        return _convert_to_plane(images[index], _compute_signed_offset(images))


def iter_stored_planes(
    path: Path, *, position: NameOrIndex = None, channel: NameOrIndex = None
) -> Iterator[StoredPlane]:
    """Yield one channel of each frame. The file may be uncalibrated, and may have one frame."""
    with wrap_read_errors(path), ExitStack() as exit_stack:
        reader = open_position(path, exit_stack, position)
        index = resolve_choice(path, "channel", make_unique_names(reader.channels), channel)
        time_points = zip(reader.frame_indices or count(), reader.iter_time_points(), strict=False)
        for frame_index, (images, times_s) in time_points:
            nominal_t_s = frame_index / reader.fps if reader.fps else None
            yield StoredPlane(
                grey_pixels=_convert_to_plane(images[index], _compute_signed_offset(images)),
                stored_pixels=images[index],
                frame_index=frame_index,
                t_s=times_s[index] if times_s else nominal_t_s,
                um_per_px=get_square_pixel_size_um(path, reader),
            )


def read_recording_metadata(path: Path | str, position: NameOrIndex = None) -> RecordingMetadata:
    """Read the metadata of one position, without requiring a calibration or a channel."""
    path = Path(path)
    with wrap_read_errors(path), ExitStack() as exit_stack:
        reader = open_position(path, exit_stack, position)
        return RecordingMetadata(
            shape=_convert_to_plane(_read_first_time_point(path, reader).images[0], 0).shape,
            channels=make_unique_names(reader.channels),
            fps=float(reader.fps) if reader.fps else None,
            um_per_px=get_square_pixel_size_um(path, reader),
        )


def list_positions(path: Path | str) -> tuple[str, ...]:
    """List the names of a recording's positions, in index order."""
    path = Path(path)
    with wrap_read_errors(path), ExitStack() as exit_stack:
        positions = read_path_positions(path, exit_stack)
        return make_unique_names([position.name for position in positions])


def get_square_pixel_size_um(path: Path, reader: SeriesReader) -> float | None:
    """Return the stated pixel size, after checking that width and height agree within 1%."""
    width_um, height_um = reader.pixel_size_um
    if width_um and height_um and not math.isclose(width_um, height_um, rel_tol=0.01):
        raise FileFormatError(
            f"{path} has pixels that are not square ({width_um:.4g}×{height_um:.4g} µm); "
            "resample it, or specify `um_per_px` if the file is wrong."
        )
    return width_um


def create_calibration_error(path: Path, has_rate: bool, has_scale: bool) -> ConfigurationError:
    """Return the error that requests the frame rate, the pixel size or both."""
    missing = {}
    if not has_rate:
        missing["frame rate"] = "`fps`"
    if not has_scale:
        missing["pixel size"] = "`um_per_px` (see livetrack calibrate)"
    return ConfigurationError(
        f"{path} does not state its {' or '.join(missing)}; "
        f"specify {' and '.join(missing.values())}."
    )


def check_calibration(fps: float | None, um_per_px: float | None) -> None:
    """Raise `ConfigurationError` for a value outside `FPS_RANGE` or `UM_PER_PX_RANGE`."""
    _check_range("fps", fps, FPS_RANGE)
    _check_range("um_per_px", um_per_px, UM_PER_PX_RANGE)


def _check_range(parameter: str, value: float | None, limits: tuple[float, float]) -> None:
    low, high = limits
    if value is not None and not low <= value <= high:
        raise ConfigurationError(
            f"`{parameter}` {value:g} is impossible; the range is {low:g} to {high:,}."
        )


def _read_first_time_point(path: Path, reader: SeriesReader) -> TimePoint:
    for time_point in reader.iter_time_points():
        return time_point
    raise create_corrupt_file_error(path, "it holds no frames")


def _compute_signed_offset(images: Sequence[GreyImage]) -> int:
    """Return an offset for signed pixels. A larger one would resemble a bright background."""
    return -2 * min(int(image.min(initial=0)) for image in images)


def _convert_to_plane(image: GreyImage, signed_offset: int) -> GreyImage:
    """Convert a stored image to a writable, contiguous, unsigned grey plane."""
    if image.dtype.kind == "i" and image.itemsize <= 2:
        offset = min(signed_offset, 1 << 8 * image.itemsize - 1)
        image = (image.astype(np.int32) + offset).clip(0).astype(f"u{image.itemsize}")
    image = image.astype(image.dtype.newbyteorder("="), copy=False)
    return np.require(convert_to_grey(image), requirements=["C", "W"])
