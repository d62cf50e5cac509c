"""Tracks as a graph of spots and links, which is the data model of other tracking programs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import IntArray
from livetrack.core.summary import Summary
from livetrack.errors import LimitError
from livetrack.store.results import POINT_RECORD, ResultsReader

MAX_SPOT_COUNT = 10_000_000


@dataclass(frozen=True, slots=True)
class TrackGraph:
    """All tracks of a recording in memory. The programs that open an export also load them all."""

    spots: NDArray[Any]
    """`POINT_RECORD`s in order of frame. A spot's ID is its row index."""
    links: IntArray
    """(n, 2) IDs of a spot and of its successor, grouped by track."""
    tracks: dict[int, dict[str, str]]
    """Rows of tracks.csv by track ID."""
    summary: Summary
    unit_um: float

    @classmethod
    def from_results(cls, results: ResultsReader) -> Self:
        """Load the graph from points.csv and tracks.csv."""
        blocks = [np.empty(0, POINT_RECORD)]
        spot_count = 0
        for block in results.read_points():
            blocks.append(block)
            spot_count += len(block)
            if spot_count > MAX_SPOT_COUNT:
                raise LimitError(
                    f"{results.directory} exceeds the export limit of {MAX_SPOT_COUNT:,} points; "
                    "use points.csv, or export a shorter interval."
                )
        spots = np.concatenate(blocks)
        order = np.argsort(spots["track_id"], kind="stable")
        links = np.column_stack([order[:-1], order[1:]])[np.diff(spots["track_id"][order]) == 0]
        with results.wrap_read_errors():
            tracks = {int(row["track_id"]): row for row in results.read_table("tracks.csv")}
        return cls(spots, links, tracks, results.summary, results.unit_um)

    def get_track_column(self, name: str) -> NDArray[np.str_]:
        """Return a column of tracks.csv, expanded to one row per spot."""
        track_ids, track_indices = np.unique(self.spots["track_id"], return_inverse=True)
        values = [self.tracks.get(track_id, {}).get(name, "") for track_id in track_ids.tolist()]
        return np.array(values, str)[track_indices]
