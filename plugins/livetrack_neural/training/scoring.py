"""Detection scores of a whole-cell model on labelled frames."""

from pathlib import Path

import numpy as np

from livetrack.evaluate.points import Points
from livetrack.evaluate.tracking import TrackingScores, score
from livetrack.plugin import CellNetwork
from livetrack_neural import HEAD_PX, NEUTRAL_HEAD_SCORE
from livetrack_neural.training.videos import Video


def score_model(path: Path | None, frames: Video) -> TrackingScores:
    """Score the heads that a model detects in single frames, matched within one head length.

    Args:
        path: ONNX file of the model; None for the shipped one.
        frames: The labelled frames.
    """
    network = CellNetwork(path)
    frame_indices = np.repeat(np.arange(len(frames)), [len(frame.id) for frame in frames])
    truth = Points.of(
        frame_indices,
        np.full(len(frame_indices), -1),
        np.concatenate([frame.xy_px for frame in frames]),
        is_sperm=np.concatenate([frame.is_sperm for frame in frames]),
    )
    detections = (
        network.detect_cells(frame.pixels, HEAD_PX, NEUTRAL_HEAD_SCORE) for frame in frames
    )
    predicted = Points.stack((np.full(len(heads), -1), heads.xy_px, 0) for heads in detections)
    return score(truth, predicted, len(frames), radius_px=HEAD_PX)


def format_scores(scores: TrackingScores) -> str:
    """Format the F-measure, the recall and the precision, in per cent."""
    values = {"F": scores.f_measure, "recall": scores.recall, "precision": scores.precision}
    return ", ".join(
        f"{name} {'undefined' if value is None else f'{value:.1f}'}"
        for name, value in values.items()
    )
