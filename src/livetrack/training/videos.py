"""Reading of labelled videos in the layout of VISEM-Tracking."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2

from livetrack.errors import FileFormatError
from livetrack.evaluate.points import Points
from livetrack.evaluate.readers import read_points
from livetrack.training.examples import LabelledImage

_FRAME_STRIDE = 5
"""Consecutive frames are almost identical, so only a subset is used."""


def read_videos(directory: Path, head_length_px: float) -> dict[str, list[LabelledImage]]:
    """Return the labelled frames of each video that has both clips/NAME.mp4 and labels/NAME.csv."""
    videos = {}
    for label_path in sorted(directory.glob("labels/*.csv")):
        clip_path = directory / "clips" / f"{label_path.stem}.mp4"
        if clip_path.is_file():
            images = list(_read_frames(clip_path, read_points(label_path), head_length_px))
            if not images:
                raise FileFormatError(f"{clip_path} has no readable frame with labels; remove it.")
            videos[label_path.stem] = images
    if not videos:
        raise FileFormatError(
            f"{directory} has no labelled video; add clips/NAME.mp4 and labels/NAME.csv."
        )
    return videos


def _read_frames(path: Path, labels: Points, head_length_px: float) -> Iterator[LabelledImage]:
    capture = cv2.VideoCapture(str(path))
    try:
        for index in itertools.count():
            has_frame, colour = capture.read()
            if not has_frame:
                return
            rows = labels.get_frame_slice(index)
            xy_px, is_sperm = labels.xy_px[rows], labels.is_sperm[rows]
            if index % _FRAME_STRIDE == 0 and is_sperm.any():
                pixels = cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)
                yield LabelledImage(pixels, head_length_px, xy_px[is_sperm], xy_px[~is_sperm])
    finally:
        capture.release()
