"""Detections for stationary heads that the network confirms but that have no peak of their own."""

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray, UInt8Array
from livetrack.core.detections import FEATURE_COUNT, LOG_CONTRAST, CellEvaluation, DetectionContext
from livetrack.core.jit.decorators import kernel
from livetrack.detect.cells.matching import match_points
from livetrack.detect.parameters import STATIONARY_HEADS


class StationaryHeads:
    """Heads that two successive evaluations confirm at one position, and that no peak explains.

    Such a head is too faint for a peak, or shares one with an object that it touches.
    """

    def __init__(self) -> None:
        self._xy_um = np.empty((0, 2))
        self._previous_xy_um = np.empty((0, 2))

    def add_evaluation(
        self, evaluation: CellEvaluation, peak_xy_um: FloatArray, head_um: float
    ) -> None:
        """Replace the heads by those of an evaluation.

        Args:
            evaluation: The latest result of the network.
            peak_xy_um: (n, 2) detections in the current frame.
            head_um: Length of a head.
        """
        xy_um = evaluation.xy_um[evaluation.is_confirmed]
        max_shift_um = STATIONARY_HEADS.max_shift_heads * head_um
        is_stationary = match_points(xy_um, self._previous_xy_um, max_shift_um) >= 0
        self._previous_xy_um = xy_um
        xy_um = xy_um[is_stationary]
        radius_um = STATIONARY_HEADS.peak_radius_heads * head_um
        xy_um = xy_um[match_points(xy_um, peak_xy_um, radius_um) < 0]
        # Keeping the earlier position prevents the network's error from appearing as motion.
        earlier_rows = match_points(xy_um, self._xy_um, max_shift_um)
        xy_um[earlier_rows >= 0] = self._xy_um[earlier_rows[earlier_rows >= 0]]
        self._xy_um = xy_um

    def append_heads(
        self, xy_um: FloatArray, features: FloatArray, context: DetectionContext
    ) -> tuple[FloatArray, FloatArray]:
        """Return the positions and features of a frame's peaks, followed by those of the heads."""
        if not len(self._xy_um):
            return xy_um, features
        rows = select_visible_heads(
            self._xy_um,
            context.convert_to_binned_px(self._xy_um),
            xy_um,
            context.foreground_mask,
            STATIONARY_HEADS.min_peak_distance_heads * context.head_um,
        )
        head_features = np.zeros((len(rows), FEATURE_COUNT))
        head_features[:, LOG_CONTRAST] = STATIONARY_HEADS.log_contrast
        return np.concatenate([xy_um, self._xy_um[rows]]), np.concatenate([features, head_features])


@kernel
def select_visible_heads(
    xy_um: FloatArray,
    xy_px: FloatArray,
    peak_xy_um: FloatArray,
    foreground_mask: UInt8Array,
    min_distance_um: float,
) -> IntArray:
    """Return the rows of the heads that are in the image, on background and clear of any peak."""
    height, width = foreground_mask.shape
    rows = np.empty(len(xy_um), np.int64)
    row_count = 0
    for i in range(len(xy_um)):
        x, y = round(xy_px[i, 0]), round(xy_px[i, 1])
        if not (0 <= x < width and 0 <= y < height) or foreground_mask[y, x]:
            continue
        near_count = 0
        for j in range(len(peak_xy_um)):
            dx, dy = peak_xy_um[j, 0] - xy_um[i, 0], peak_xy_um[j, 1] - xy_um[i, 1]
            near_count += dx * dx + dy * dy < min_distance_um**2
        if not near_count:
            rows[row_count] = i
            row_count += 1
    return rows[:row_count]
