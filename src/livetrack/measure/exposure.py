"""Detection of frames that are too dark or too bright to show the sample."""

import numpy as np

from livetrack.core.frame import Frame
from livetrack.core.timing import IntervalTimer
from livetrack.core.tracks import Tracks
from livetrack.core.view import ViewFault
from livetrack.measure.parameters import EXPOSURE
from livetrack.measure.photometry import get_saturation_level


class ExposureMonitor:
    """Checks a grid of pixels at regular intervals, and in each frame without detections."""

    def __init__(self) -> None:
        self._lit_level = 0.0
        self._lit_cell_count = 0
        self._dimming_t_s = 0.0
        """Time since which cells have been detected at a level that would otherwise be dark."""
        self._fault: ViewFault | None = None
        self._timer = IntervalTimer()

    def find_fault(self, frame: Frame, detection_count: int, tracks: Tracks) -> ViewFault | None:
        """Return `dark` or `overexposed` if the next frame cannot be measured, and else None."""
        is_due = self._timer.restart_if_expired(frame.t_s, EXPOSURE.interval_s)
        if frame.uncertain or not (is_due or self._fault or not detection_count):
            return self._fault
        height, width = frame.pixels.shape
        grid = frame.pixels[:: height // EXPOSURE.grid_size + 1, :: width // EXPOSURE.grid_size + 1]
        level = float(grid.mean())
        saturation_level = get_saturation_level(grid, frame.capture.bit_depth)
        # A caption is detected even in the dark, so only cells show that there is light.
        cell_count = int(np.count_nonzero(tracks.is_cell & ~tracks.coasting))
        has_cells = cell_count > EXPOSURE.max_dark_cell_fraction * self._lit_cell_count
        is_dim = level < EXPOSURE.min_lit_fraction * self._lit_level
        is_level_confirmed = has_cells or level > self._lit_level
        self._fault = None
        # Clipped heads on a darker background are usual, and can be measured.
        if (
            level > EXPOSURE.max_background_fraction * saturation_level
            and np.mean(grid >= saturation_level) > EXPOSURE.max_clipped_fraction
        ):
            self._fault = "overexposed"
        elif is_dim and not has_cells:
            self._fault = "dark"
        elif is_dim:
            is_level_confirmed = frame.t_s - self._dimming_t_s > EXPOSURE.min_dimmed_s
        if not (is_dim and has_cells):
            self._dimming_t_s = frame.t_s
        if is_level_confirmed and self._fault is None:
            self._lit_level, self._lit_cell_count = level, cell_count
        return self._fault
