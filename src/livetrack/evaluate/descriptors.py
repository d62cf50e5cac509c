"""Errors of each track's kinematic descriptors, relative to those of its matched true track."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.acquire.track_tables.replay import replay_tracks
from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.errors import FileFormatError
from livetrack.evaluate.points import Points
from livetrack.evaluate.tracking import Comparison
from livetrack.motility.grades import GRADE_GROUPS
from livetrack.motility.records import TRACK_RECORD
from livetrack.motility.settings import MotilitySettings
from livetrack.pipeline.motility_stage import MotilityStage

DESCRIPTORS = (
    "vcl_um_s",
    "vsl_um_s",
    "vap_um_s",
    "lin",
    "str",
    "wob",
    "alh_um",
    "bcf_hz",
    "mad_deg",
)
BOX_DESCRIPTORS = ("vsl_um_s", "vap_um_s", "str")
"""The descriptors that do not depend on the beat, and so can be measured from box centres."""

DescriptorTable = Mapping[str, NDArray[Any]]
"""The columns `track_id` and `DESCRIPTORS`, with one row per track. An unknown value is NaN."""


@dataclass(frozen=True, slots=True)
class RelativeError:
    """Statistics of (measured − true) / true over the matched motile tracks with both values."""

    tracks: int = 0
    """Number of tracks."""
    median_pct: float | None = None
    """Median absolute error."""
    mean_pct: float | None = None
    """Mean absolute error."""
    bias_pct: float | None = None
    """Median signed error. It is negative if the descriptor is underestimated."""


def descriptor_errors(
    comparison: Comparison,
    um_per_px: float,
    reported: DescriptorTable | None = None,
    settings: MotilitySettings | None = None,
) -> dict[str, RelativeError]:
    """Compute the relative error of each descriptor.

    Immotile cells are excluded, because their true values are near 0 or consist of noise.

    Args:
        comparison: True and predicted points, with times.
        um_per_px: Pixel size of both.
        reported: Descriptors of the predicted tracks. By default they are measured from the points.
        settings: Settings for measuring descriptors and grading the true tracks.
    """
    errors = dict.fromkeys(DESCRIPTORS, RelativeError())
    if not comparison.has_tracks:
        return errors
    truth = measure_descriptors(comparison.truth, um_per_px, settings)
    if reported is None:
        reported = measure_descriptors(comparison.predicted, um_per_px, settings)
    true_rows, predicted_tracks = comparison.matched_tracks
    predicted_ids = comparison.predicted.index_tracks()[0][predicted_tracks]
    _, match_indices, reported_rows = np.intersect1d(
        predicted_ids, reported["track_id"], return_indices=True
    )
    true_rows = true_rows[match_indices]
    is_motile = GRADE_GROUPS["motile"][truth["grade"][true_rows]]
    for name in BOX_DESCRIPTORS if comparison.truth.boxes else DESCRIPTORS:
        errors[name] = summarise_errors(
            reported[name][reported_rows][is_motile], truth[name][true_rows][is_motile]
        )
    return errors


def measure_descriptors(
    points: Points, um_per_px: float, settings: MotilitySettings | None = None
) -> DescriptorTable:
    """Measure each track's descriptors and `grade` code as the pipeline does, in order of ID."""
    track_ids, track_indices = points.index_tracks()
    records = np.zeros(len(track_ids), TRACK_RECORD)
    if len(points):
        _check_times(points, track_indices)
        stage = MotilityStage(settings or MotilitySettings())
        capture = Capture(um_per_px)
        view = View(field=0, settled=True, change=None, size_um=(np.inf, np.inf))
        for index, (t_s, tracks) in enumerate(_replay_points(points, track_indices, um_per_px)):
            ended_tracks = stage.build_result(
                index, t_s, capture, view, tracks
            ).motility.ended_tracks
            records[ended_tracks["id"]] = ended_tracks
        ended_tracks = stage.finish_tracks().ended_tracks
        records[ended_tracks["id"]] = ended_tracks
    return {"track_id": track_ids} | {name: records[name] for name in (*DESCRIPTORS, "grade")}


def _replay_points(
    points: Points, track_indices: IntArray, um_per_px: float
) -> Iterator[tuple[float, Tracks]]:
    """Yield the time and the tracks of each frame, with `track_indices` as the IDs."""
    frames, frame_starts = np.unique(points.frame, return_index=True)
    frame_times_s = np.interp(
        np.arange(frames[0], frames[-1] + 1), frames, np.minimum.reduceat(points.t_s, frame_starts)
    )
    tracks_by_frame = replay_tracks(
        track_ids=track_indices,
        frame_offsets=points.frame - frames[0],
        xy_um=points.xy_px * um_per_px,
        is_measured=np.ones(len(points), bool),
        frame_times_s=frame_times_s,
        spot_times_s=points.t_s,
    )
    return zip(frame_times_s.tolist(), tracks_by_frame, strict=True)


def _check_times(points: Points, track_indices: IntArray) -> None:
    order = np.argsort(track_indices, kind="stable")
    is_same_track = np.diff(track_indices[order]) == 0
    if not np.isfinite(points.t_s).all() or np.any(np.diff(points.t_s[order])[is_same_track] <= 0):
        raise FileFormatError(
            "Times are missing or do not increase along a track; correct t_s, or specify `fps`."
        )


def summarise_errors(measured_values: FloatArray, true_values: FloatArray) -> RelativeError:
    """Return the statistics of the relative errors, over the pairs that have both values."""
    is_valid = np.isfinite(measured_values) & (true_values > 0)
    if not is_valid.any():
        return RelativeError()
    errors_pct = 100 * (measured_values[is_valid] / true_values[is_valid] - 1)
    return RelativeError(
        tracks=len(errors_pct),
        median_pct=float(np.median(abs(errors_pct))),
        mean_pct=float(abs(errors_pct).mean()),
        bias_pct=float(np.median(errors_pct)),
    )
