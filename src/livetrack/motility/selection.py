"""The frames that were acquired for one selected cell, and so do not represent the sample."""

import numpy as np

from livetrack.core.arrays import IntArray
from livetrack.motility.records import RecordArray


class SelectedFrames:
    """The intervals of selected frames, among the settled frames of a recording."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._selected_count = 0
        self._is_selected = False
        self._boundaries = [0]
        """The frames at which a selection starts or ends."""
        self._counts_at_boundaries = [0]

    def add_frame(self, *, is_selected: bool) -> None:
        """Add a settled frame."""
        if is_selected != self._is_selected:
            self._is_selected = is_selected
            self._boundaries.append(self._frame_count)
            self._counts_at_boundaries.append(self._selected_count)
        self._frame_count += 1
        self._selected_count += is_selected

    def count_frames_before(self, frames: IntArray) -> IntArray:
        """Return the number of unselected frames before each index of a settled frame."""
        selected_counts = np.interp(
            frames,
            [*self._boundaries, self._frame_count],
            [*self._counts_at_boundaries, self._selected_count],
        )
        return frames - np.rint(selected_counts).astype(np.int64)

    def remove_from_windows(self, windows: RecordArray) -> RecordArray:
        """Return `WINDOW_RECORD`s as if the selected frames had not been settled."""
        if not self._selected_count:
            return windows
        starts = self.count_frames_before(windows["first_frame"])
        stops = self.count_frames_before(windows["first_frame"] + windows["frames"])
        windows = windows.copy()
        windows["first_frame"], windows["frames"] = starts, stops - starts
        return np.asarray(windows[stops > starts])
