"""Scoring of result files against ground-truth files."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from livetrack.errors import ConfigurationError
from livetrack.evaluate.descriptors import RelativeError, descriptor_errors
from livetrack.evaluate.flagella import FlagellumErrors, compute_flagellum_errors
from livetrack.evaluate.points import Points
from livetrack.evaluate.readers import (
    EvaluationMetadata,
    read_descriptors,
    read_points,
    read_summary,
    read_truth,
)
from livetrack.evaluate.tracking import DEFAULT_RADIUS_PX, Comparison, TrackingScores
from livetrack.motility.settings import MotilitySettings


@dataclass(frozen=True, slots=True)
class EvaluationReport:
    """The values that `livetrack evaluate` prints."""

    scores: TrackingScores
    descriptors: dict[str, RelativeError] | None
    """None if the pixel size or the times are unknown."""
    flagella: FlagellumErrors | None = None
    """None unless the results have flagella, and the truth is a simulation."""


def evaluate(
    results: Path,
    truth: Path,
    *,
    frames: int | None = None,
    radius_px: float = DEFAULT_RADIUS_PX,
    fps: float | None = None,
    um_per_px: float | None = None,
    settings: MotilitySettings | None = None,
) -> EvaluationReport:
    """Score tracks against the truth.

    Args:
        results: A table of points, or a results directory. The directory's `summary.json` supplies
            the defaults of `frames`, `fps` and `um_per_px`.
        truth: Any path that `read_truth` accepts.
        frames: Number of frames to score, from the start.
        radius_px: Maximum distance between a true and a predicted point that match.
        fps: Frame rate, which overrides the times of both.
        um_per_px: Pixel size of both.
        settings: Settings for measuring descriptors.
    """
    for parameter, value in (("frames", frames), ("fps", fps), ("um_per_px", um_per_px)):
        if value is not None and not 0 < value < math.inf:
            raise ConfigurationError(f"`{parameter}` is {value}; specify a positive number.")
    predicted_points = read_points(results / "points.csv" if results.is_dir() else results)
    summary = EvaluationMetadata()
    if (results / "summary.json").is_file():
        summary = read_summary(results / "summary.json")
    frames = frames or summary.frames
    # tracks.csv is valid only for the whole recording, at the rate and scale of the analysis.
    reported = None
    matches_analysis = fps is None and um_per_px is None and frames == summary.frames
    if matches_analysis and (results / "tracks.csv").is_file():
        reported = read_descriptors(results / "tracks.csv")

    true_points = _assign_times(read_truth(truth), fps, summary.fps)
    predicted_points = _assign_times(predicted_points, fps, summary.fps)
    comparison = Comparison(true_points, predicted_points, frames, radius_px)
    scores = comparison.compute_scores()
    um_per_px = um_per_px or summary.um_per_px
    if um_per_px is None or np.isnan(true_points.t_s).any() or np.isnan(predicted_points.t_s).any():
        return EvaluationReport(scores, None)
    return EvaluationReport(
        scores,
        descriptor_errors(comparison, um_per_px, reported, settings),
        compute_flagellum_errors(comparison, results, truth) if matches_analysis else None,
    )


def _assign_times(points: Points, override_fps: float | None, default_fps: float | None) -> Points:
    fps = override_fps or (default_fps if np.isnan(points.t_s).any() else None)
    return replace(points, t_s=points.frame / fps) if fps else points
