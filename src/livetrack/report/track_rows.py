"""Sampling of tracks.csv for the report, in one pass and with bounded memory."""

from collections.abc import Container
from typing import NamedTuple

from livetrack.store.results import ResultsReader

_MAX_TRACK_ROWS = 10_000


class TrackRow(NamedTuple):
    """A graded track."""

    row: dict[str, str]
    weight: float
    """Contribution to the mean cell count, which is small for a fast cell's many short tracks."""


def sample_track_rows(
    results: ResultsReader, track_ids: Container[int], limit_fraction: float
) -> tuple[list[TrackRow], dict[int, str]]:
    """Take an evenly spaced sample of the graded tracks.

    Args:
        results: Results of one recording.
        track_ids: Tracks whose grades are required, whether or not they are sampled.
        limit_fraction: Fraction of the report's row limit that this recording may use.

    Returns:
        The sample, and the grades of `track_ids`.
    """
    frame_counts = {str(field["field"]): field["frames"] for field in results.summary["fields"]}
    max_row_count = max(limit_fraction * _MAX_TRACK_ROWS, 1)
    rows: list[dict[str, str]] = []
    grades = {}
    stride = 1
    graded_rows = (row for row in results.read_table("tracks.csv") if row["grade"])
    for index, row in enumerate(graded_rows):
        if (track_id := int(row["track_id"])) in track_ids:
            grades[track_id] = row["grade"]
        if index % stride == 0:
            rows.append(row)
            if len(rows) > max_row_count:
                rows = rows[::2]
                stride *= 2
    sample = [
        TrackRow(row, weight=stride * int(row["frames"]) / frame_counts[row["field"]])
        for row in rows
        if row["field"] in frame_counts
    ]
    return sample, grades
