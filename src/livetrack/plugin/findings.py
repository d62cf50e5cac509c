"""The input of `Analyser.analyse`, and `Finding`, its output."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.findings import Finding as Finding
from livetrack.core.frame import Capture, Frame


@dataclass(frozen=True, slots=True)
class Trajectories:
    """Recent measured positions of the cells, corrected for drift, sorted by ID and then time."""

    id: IntArray
    t_s: FloatArray
    xy_um: FloatArray

    def iter_tracks(self) -> Iterator[tuple[int, FloatArray, FloatArray]]:
        """Yield the ID, the (n,) times and the (n, 2) positions of each track."""
        starts = np.unique(self.id, return_index=True)[1]
        for start, stop in pairwise([*starts, len(self.id)]):
            yield int(self.id[start]), self.t_s[start:stop], self.xy_um[start:stop]


@dataclass(frozen=True, slots=True)
class AnalyserInput:
    """The state of the sample at one frame."""

    t_s: float
    capture: Capture
    size_um: tuple[float, float]
    """Width and height of the field of view; zeros if a track table does not state them."""
    id: IntArray
    """Track IDs of the cells in the field of view."""
    xy_um: FloatArray
    """(n, 2) positions of those cells. `capture.sample_to_image` converts them to pixels."""
    trails: Trajectories
    """Empty unless the analyser sets `trail_s`."""
    frame: Frame | None
    """None unless the analyser sets `needs_image`."""
