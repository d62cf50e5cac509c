"""Training labels from reviewed results: sampled frames, with the cells that the tables list."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livetrack.acquire.files import open_recording
from livetrack.analysis.datasets import ReviewDataset, is_dataset_directory, resolve_recording_path
from livetrack.analysis.review import iter_dataset_frames
from livetrack.core.arrays import BoolArray, FloatArray, GreyImage, IntArray
from livetrack.core.frame import Frame
from livetrack.core.summary import FieldEntry
from livetrack.errors import ConfigurationError, FileFormatError
from livetrack.motility.records import RecordArray
from livetrack.store.results import POINT_RECORD, ResultsReader

MAX_FRAME_COUNT = 128
_MIN_FRAME_STRIDE = 4
"""Consecutive frames are almost identical, so only a subset is used."""


class LabelledFrame(NamedTuple):
    """An image, and columns with its labelled objects. Everything else in it is background."""

    pixels: GreyImage
    head_length_px: float
    """Nominal head length in `pixels`."""
    field: int
    id: IntArray
    """Track ids."""
    xy_px: FloatArray
    """(n, 2) positions in `pixels`."""
    is_sperm: BoolArray
    """False for an object that is neither a head nor background, which training ignores."""


def read_reviewed_frames(directory: Path) -> list[LabelledFrame]:
    """Return up to `MAX_FRAME_COUNT` evenly spaced frames of the counted fields, with labels.

    The heads are the measured points of points.csv, which reflects all corrections. Interpolated
    points and undecided candidates are ignored objects.

    Args:
        directory: A captured sample, a run, or the results of one recording.

    Raises:
        FileFormatError: The results or their images are missing.
    """
    results = ResultsReader(directory)
    if "recordings" in results.summary:
        raise FileFormatError(f"{directory} holds pooled results; specify its subdirectories.")
    with closing(_iter_frames(results)) as all_frames:
        frames = _sample_frames(all_frames, results.summary["fields"])
    if not frames:
        raise FileFormatError(
            f"{directory} has no image of a counted field; specify results whose frames were "
            "recorded."
        )
    indices = [frame.index for frame, _ in frames]
    blocks = (block[np.isin(block["frame"], indices)] for block in results.read_points())
    points = np.concatenate([np.empty(0, POINT_RECORD), *blocks])
    return [
        _label_frame(frame, field, points[points["frame"] == frame.index], results)
        for frame, field in frames
    ]


def _iter_frames(results: ResultsReader) -> Generator[Frame]:
    directory, summary = results.directory, results.summary
    if is_dataset_directory(directory):
        yield from iter_dataset_frames(ReviewDataset.from_directory(directory))
        return
    path = resolve_recording_path(directory)
    try:
        recording = open_recording(path, fps=summary["fps"], um_per_px=summary["um_per_px"])
    except ConfigurationError as error:
        raise FileFormatError(
            f"The results in {directory} do not state which position or channel of {path} was "
            "analysed. Review the recording in the viewer, and specify the viewer's directory."
        ) from error
    with recording:
        yield from recording.frames()


def _sample_frames(
    frames: Iterable[Frame], fields: Sequence[FieldEntry]
) -> list[tuple[Frame, int]]:
    """Return evenly spaced frames of `fields`, each with the index of its field."""
    sampled: list[tuple[Frame, int]] = []
    stride = _MIN_FRAME_STRIDE
    usable_count = 0
    for frame in frames:
        field = next(
            (entry for entry in fields if 0 <= frame.t_s - entry["start_s"] <= entry["duration_s"]),
            None,
        )
        if field is None or frame.uncertain:
            continue
        if usable_count % stride == 0:
            # A reader may reuse its buffer.
            copy = Frame.of(frame.index, frame.t_s, frame.pixels.copy(), frame.capture)
            sampled.append((copy, field["field"]))
            if len(sampled) > MAX_FRAME_COUNT:
                del sampled[1::2]
                stride *= 2
        usable_count += 1
    return sampled


def _label_frame(
    frame: Frame, field: int, points: RecordArray, results: ResultsReader
) -> LabelledFrame:
    summary, capture = results.summary, frame.capture
    objects = points[["track_id", "x_px", "y_px", "measured"]].tolist() + [
        (entry["track_id"], entry["x_px"], entry["y_px"], False)
        for entry in summary.get("candidates", ())
        if entry["field"] == field
    ]
    columns = np.array(objects, float).reshape(-1, 4)
    return LabelledFrame(
        pixels=frame.pixels,
        head_length_px=summary["preset"]["detect"]["head_um"] / capture.um_per_image_px,
        field=field,
        id=columns[:, 0].astype(np.int64),
        xy_px=capture.sample_to_image(columns[:, 1:3] * capture.um_per_px + capture.stage_um),
        is_sperm=columns[:, 3] > 0,
    )
