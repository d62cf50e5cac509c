"""Figures of a field's thumbnail, with the trajectories that start at its cells."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrack.core.summary import CandidateEntry, FieldEntry
from livetrack.report.labels import ScaleBar, fit_scale_bar
from livetrack.store.results import POINT_RECORD, ResultsReader

_TRAJECTORY_DURATION_S = 2.0
_TRACK_INITIATION_S = 0.2
"""Delay after the start of a field, because some tracks are initiated only after a few frames."""
_TIME_ROUNDING_S = 1e-6
"""Resolution of `t_s` in points.csv."""
_MAX_BLOCKS = 60
_MAX_POINTS = 12_000


class BoundingBox(NamedTuple):
    """The region that a figure shows."""

    left_px: float
    top_px: float
    width_px: float
    height_px: float


@dataclass(frozen=True, slots=True)
class FieldFigure:
    """One field, in the pixel coordinates of points.csv."""

    field_summary: FieldEntry
    """The field's entry in the summary."""
    png_base64: str | None
    box: BoundingBox
    um_per_px: float
    points: NDArray[Any]
    """`POINT_RECORD`s of the trajectories, sorted by track and frame."""
    candidates: list[CandidateEntry]
    """The field's unconfirmed candidates."""
    paths: dict[str | None, tuple[str, str]] = field(default_factory=dict)
    """By grade, the SVG path commands of the trajectories and of the first frame's positions."""

    @property
    def track_ids(self) -> list[int]:
        """IDs of the tracks in the figure."""
        return list(np.unique(self.points["track_id"]).tolist())

    @property
    def duration_s(self) -> float:
        """Time that the trajectories span."""
        return float(np.ptp(self.points["t_s"])) if len(self.points) else 0.0

    @property
    def has_ungraded(self) -> bool:
        """Whether the legend needs the colour of ungraded cells."""
        return None in self.paths

    @property
    def scale_bar(self) -> ScaleBar:
        """A scale bar of at most a fifth of the width."""
        return fit_scale_bar(self.box.width_px * self.um_per_px / 5, self.um_per_px)

    def build_grade_paths(self, grades: Mapping[int, str]) -> Self:
        """Return a copy with `paths` filled in, given the grade of each track ID."""
        paths: dict[str | None, tuple[str, str]] = {}
        track_ids, starts = np.unique(self.points["track_id"], return_index=True)
        first_frame = self.points["frame"].min() if len(track_ids) else 0
        tracks = np.split(self.points, starts[1:])
        for track_id, track in zip(track_ids.tolist(), tracks, strict=False):
            vertices = [f"{x:.1f} {y:.1f}" for x, y in track[["x_px", "y_px"]].tolist()]
            grade = grades.get(track_id)
            lines, dots = paths.get(grade, ("", ""))
            dot = f"M{vertices[0]}h0" if track["frame"][0] == first_frame else ""
            paths[grade] = f"{lines}M{' '.join(vertices)}", dots + dot
        return replace(self, paths=paths)


def build_field_figures(results: ResultsReader, max_count: int) -> list[FieldFigure]:
    """Build a figure for each of the first `max_count` fields that has a thumbnail or points."""
    thumbnails = {thumbnail["field"]: thumbnail for thumbnail in results.summary["pictures"]}
    figures = []
    for field_summary in results.summary["fields"][:max_count]:
        thumbnail = thumbnails.get(field_summary["field"])
        field_start_s = field_summary["start_s"]
        start_s = thumbnail["t_s"] if thumbnail else field_start_s + _TRACK_INITIATION_S
        end_s = min(start_s + _TRAJECTORY_DURATION_S, field_start_s + field_summary["duration_s"])
        points = _read_trajectory_points(results, start_s, end_s)
        candidates = [
            candidate
            for candidate in results.summary.get("candidates", ())
            if candidate["field"] == field_summary["field"]
        ]
        if thumbnail:
            png = (results.directory / Path(thumbnail["file"]).name).read_bytes()
            png_base64 = base64.b64encode(png).decode()
            box = BoundingBox(
                left_px=thumbnail["left_px"],
                top_px=thumbnail["top_px"],
                width_px=thumbnail["width_px"],
                height_px=thumbnail["height_px"],
            )
            figures.append(
                FieldFigure(
                    field_summary, png_base64, box, thumbnail["um_per_px"], points, candidates
                )
            )
        elif len(points):
            box = _compute_bounding_box(points)
            figures.append(
                FieldFigure(field_summary, None, box, results.unit_um, points, candidates)
            )
    return figures


def _read_trajectory_points(results: ResultsReader, start_s: float, end_s: float) -> NDArray[Any]:
    """Read the points in an interval, sorted by track. Frames are subsampled if there are many."""
    blocks = [np.empty(0, POINT_RECORD)]
    for block in islice(results.read_points(start_s - _TIME_ROUNDING_S), _MAX_BLOCKS):
        blocks.append(block[block["t_s"] <= end_s])
        if len(blocks[-1]) < len(block):
            break
    points: NDArray[Any] = np.concatenate(blocks)
    _, frame_offsets = np.unique(points["frame"], return_inverse=True)
    points = points[frame_offsets % (len(points) // _MAX_POINTS + 1) == 0]
    return np.asarray(np.sort(points, order=("track_id", "frame")))


def _compute_bounding_box(points: NDArray[Any]) -> BoundingBox:
    """Return a 4:3 box with a margin, for a field that has no thumbnail."""
    x, y = points["x_px"], points["y_px"]
    width = 1.1 * max(np.ptp(x), np.ptp(y) * 4 / 3, 10)
    height = width * 3 / 4
    return BoundingBox(
        left_px=(x.min() + x.max() - width) / 2,
        top_px=(y.min() + y.max() - height) / 2,
        width_px=width,
        height_px=height,
    )
