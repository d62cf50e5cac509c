"""Motility as a function of time."""

import math

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.motility.aggregation import compute_means
from livetrack.motility.grades import (
    GRADE_GROUPS,
    GRADES,
    compute_percentages,
    impute_ungraded_counts,
)
from livetrack.motility.parameters import AGGREGATION
from livetrack.motility.records import RecordArray

_MAX_TIME_BINS = 3600
_SPEED_COLUMNS = ("vcl_um_s", "vsl_um_s", "vap_um_s")
TIME_COURSE_COLUMNS = (
    "t_s",
    "cells_per_frame",
    *(f"{name}_pct" for name in GRADE_GROUPS),
    *_SPEED_COLUMNS,
)


class TimeCourse:
    """Motility in time bins of 1 s, which double in width whenever there are over 3,600.

    All settled frames must be added before the first window.
    """

    def __init__(self) -> None:
        self._bin_width_s = 1.0
        self._bin_start_frames: dict[int, int] = {}
        """The first settled frame of each non-empty bin, by bin index."""
        self._frame_count = 0
        self._grade_counts = np.zeros((_MAX_TIME_BINS, len(GRADES)))
        self._speed_sums = np.zeros((_MAX_TIME_BINS, len(_SPEED_COLUMNS), 2))

    def add_frame(self, t_s: float) -> None:
        """Add a settled frame."""
        self._bin_start_frames.setdefault(math.floor(t_s / self._bin_width_s), self._frame_count)
        self._frame_count += 1
        while len(self._bin_start_frames) > _MAX_TIME_BINS:
            self._bin_width_s *= 2
            merged = {
                index // 2: start for index, start in reversed(self._bin_start_frames.items())
            }
            self._bin_start_frames = dict(reversed(merged.items()))

    def add_windows(self, windows: RecordArray) -> None:
        """Distribute the frames of cells' `WINDOW_RECORD`s over the bins that they overlap."""
        edges = np.array([*self._bin_start_frames.values(), self._frame_count])
        starts, stops = windows["first_frame"], windows["first_frame"] + windows["frames"]
        first_bins = np.searchsorted(edges, starts, "right") - 1
        bin_counts = np.searchsorted(edges, stops) - first_bins
        # The following arrays have one element for each overlap of a window and a bin.
        rows = np.repeat(np.arange(len(windows)), bin_counts)
        bins = first_bins[rows] + np.arange(len(rows)) - (bin_counts.cumsum() - bin_counts)[rows]
        overlaps = np.minimum(stops[rows], edges[bins + 1]) - np.maximum(starts[rows], edges[bins])
        grades = windows["grade"][rows]
        np.add.at(self._grade_counts, (bins, grades), overlaps)
        for column, name in enumerate(_SPEED_COLUMNS):
            speeds = windows[name][rows]
            weights = overlaps * GRADE_GROUPS["motile"][grades] * ~np.isnan(speeds)
            np.add.at(self._speed_sums[:, column, 0], bins, weights * np.nan_to_num(speeds))
            np.add.at(self._speed_sums[:, column, 1], bins, weights)

    def build_rows(self, late_entry_counts: FloatArray) -> list[dict[str, float | None]]:
        """Return the `TIME_COURSE_COLUMNS` of each bin, where `t_s` is the start of the bin."""
        frame_counts = np.diff([*self._bin_start_frames.values(), self._frame_count]).tolist()
        return [
            {
                "t_s": bin_index * self._bin_width_s,
                "cells_per_frame": float(self._grade_counts[row].sum()) / frame_counts[row],
                **compute_percentages(
                    impute_ungraded_counts(self._grade_counts[row], late_entry_counts)
                ),
                **compute_means(_SPEED_COLUMNS, self._speed_sums[row]),
            }
            for row, bin_index in enumerate(self._bin_start_frames)
        ]


def compute_slopes_per_minute(rows: list[dict[str, float | None]]) -> dict[str, float | None]:
    """Return least-squares slopes of a time course, or None for a column that is too short."""
    slopes: dict[str, float | None] = {}
    for name in ("motile_pct", "progressive_pct", "vcl_um_s"):
        points = np.array([(row["t_s"], row[name]) for row in rows if row[name] is not None])
        slopes[name] = None
        if len(points) > 2 and np.ptp(points[:, 0]) >= AGGREGATION.min_trend_duration_s:
            slopes[name] = 60 * float(np.polyfit(points[:, 0], points[:, 1], 1)[0])
    return slopes
