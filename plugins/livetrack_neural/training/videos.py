"""Labelled frames from reviewed results and from labelled videos, and their held-out subsets."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from livetrack import open_recording
from livetrack.analysis.labels import LabelledFrame, read_reviewed_frames
from livetrack.errors import ConfigurationError, FileFormatError
from livetrack.evaluate.readers import read_points
from livetrack.plugin import GreyImage
from livetrack_neural import HEAD_PX

_MIN_FRAME_STRIDE = 4
"""Consecutive frames are almost identical, so only a subset is used."""
_TARGET_FRAME_COUNT = 600
"""The stride increases for a long clip, to yield about this many frames."""
_HELD_OUT_DIVISOR = 4
"""One in this many videos, fields or frames is held out, and at least one."""

Video = list[LabelledFrame]
"""Frames in order of time, resampled so that the nominal head length is `HEAD_PX`."""


class Split(NamedTuple):
    """Disjoint frames for training and for scoring."""

    training: list[Video]
    held_out: Video
    description: str
    """Noun phrase for the held-out frames."""


def read_videos(directories: Sequence[Path], head_px: float | None) -> dict[str, Video]:
    """Read labelled frames, by the name of their video or results directory.

    Args:
        directories: Each holds results, or labels/NAME.csv with clips/NAME.*, clips/NAME_*.* or
            stills/NAME/.
        head_px: Head length in labelled videos, or None if it is unknown. Results state their own.
    """
    videos: dict[str, Video] = {}
    for directory in dict.fromkeys(path.resolve() for path in directories):
        for name, video in _read_directory(directory, head_px).items():
            while name in videos:
                name = f"{directory.parent.name}-{name}"
            videos[name] = video
    return videos


def split_videos(videos: Mapping[str, Video]) -> Split:
    """Hold out the last quarter of the videos, or of a single video's fields or frames."""
    if len(videos) > 1:
        return hold_out_videos(videos, _select_last_quarter(list(videos)))
    [(name, video)] = videos.items()
    fields = sorted({frame.field for frame in video})
    if len(fields) > 1:
        held_out_fields = _select_last_quarter(fields)
        held_out = [frame for frame in video if frame.field in held_out_fields]
        description = f"the last {len(held_out_fields)} of {len(fields)} fields of {name}"
    elif len(video) > 1:
        held_out = _select_last_quarter(video)
        description = f"the end of {name}, which is optimistic because it shows the same cells"
    else:
        raise ConfigurationError(
            f"{name} has one labelled frame; a held-out score requires at least two."
        )
    return Split([video[: -len(held_out)]], held_out, description)


def hold_out_videos(videos: Mapping[str, Video], names: Sequence[str]) -> Split:
    """Return the split in which the videos `names` are held out."""
    return Split(
        training=[video for name, video in videos.items() if name not in names],
        held_out=[frame for name in names for frame in videos[name]],
        description=", ".join(names),
    )


def _select_last_quarter[T](values: list[T]) -> list[T]:
    return values[-max(len(values) // _HELD_OUT_DIVISOR, 1) :]


def _read_directory(directory: Path, head_px: float | None) -> dict[str, Video]:
    if (directory / "summary.json").exists():
        return {directory.name: list(map(_resample_frame, read_reviewed_frames(directory)))}
    label_paths = sorted(directory.glob("labels/*.csv"))
    if head_px is None and label_paths:
        raise ConfigurationError(f"Specify `um_per_px` for the labelled videos in {directory}.")
    videos = {
        path.stem: video
        for path in label_paths
        if head_px and (video := list(_read_labelled_frames(path, head_px)))
    }
    if not videos:
        raise FileFormatError(
            f"{directory} has no results and no labelled video; specify a directory with "
            "summary.json, or add clips/NAME.mp4 and labels/NAME.csv."
        )
    return videos


def _read_labelled_frames(label_path: Path, head_px: float) -> Iterator[LabelledFrame]:
    """Yield the frames of a video in which a sperm is labelled."""
    labels = None
    for index, pixels in _read_images(label_path.parents[1], label_path.stem):
        labels = labels or read_points(label_path)
        points = labels.select_rows(labels.get_frame_slice(index))
        if points.is_sperm.any():
            yield _resample_frame(
                LabelledFrame(pixels, head_px, 0, points.id, points.xy_px, points.is_sperm)
            )


def _read_images(directory: Path, name: str) -> Iterator[tuple[int, GreyImage]]:
    """Yield the frame index and the pixels of a video's subsampled clips and its stills."""
    for path in sorted(directory.glob("clips/*")):
        if path.stem == name or path.stem.startswith(f"{name}_"):
            # Only the pixels are used, so the calibration is arbitrary.
            with open_recording(path, fps=1, um_per_px=1) as recording:
                stride = max(_MIN_FRAME_STRIDE, (recording.frame_count or 0) // _TARGET_FRAME_COUNT)
                for frame in recording.frames():
                    if frame.index % stride == 0:
                        yield frame.index, frame.pixels
    for path in sorted((directory / "stills" / name).glob("[0-9]*.*")):
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH)
        if image is None or not path.stem.isdigit():
            raise FileFormatError(f"{path} is not an image named by its frame index; remove it.")
        yield int(path.stem), image


def _resample_frame(frame: LabelledFrame) -> LabelledFrame:
    scale = HEAD_PX / frame.head_length_px
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return frame._replace(
        pixels=cv2.resize(frame.pixels, None, fx=scale, fy=scale, interpolation=interpolation),
        head_length_px=HEAD_PX,
        xy_px=(frame.xy_px + 0.5) * scale - 0.5,
    )
