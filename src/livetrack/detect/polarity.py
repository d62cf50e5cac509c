"""Polarities of the heads that the network confirms, and the rejection of their halos."""

from collections import deque

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.core.detections import CellEvaluation
from livetrack.core.jit.decorators import kernel
from livetrack.detect.dog import PEAK_HEIGHT, PEAK_X, PEAK_Y
from livetrack.detect.parameters import EVIDENCE, PEAKS, POLARITY

_SIGNS = 1, -1
"""The sign of each column of `CellEvaluation.peak_heights`."""


class HeadPolarities:
    """The signs that confirmed heads have, with the typical height of their peaks."""

    def __init__(self, candidate_signs: tuple[int, ...]) -> None:
        """Create an estimate that considers only `candidate_signs`."""
        self.levels: dict[int, float] = {}
        """By sign, the height relative to the background level. A sign without heads is absent."""
        self.is_conclusive = False
        """Whether there are enough heads to exclude a sign that is not in `levels`."""
        self._is_candidate = np.isin(_SIGNS, candidate_signs)
        self._recent_heads: deque[FloatArray] = deque(maxlen=POLARITY.evaluation_count)
        """By evaluation, rows of the two peak heights and the weight of each confirmed head."""

    def add_evaluation(self, evaluation: CellEvaluation) -> None:
        """Update the estimate from the confirmed heads of an evaluation."""
        confidence = (evaluation.head_score * evaluation.tail_score)[evaluation.is_confirmed]
        weights = np.interp(
            confidence, [EVIDENCE.min_confirmed_score, POLARITY.full_weight_score], [0, 1]
        )
        self._recent_heads.append(
            np.column_stack([evaluation.peak_heights[evaluation.is_confirmed], weights])
        )
        heads = np.concatenate(self._recent_heads)
        heights = heads[:, :-1] * self._is_candidate
        has_peak = heights.any(axis=1)
        heights, weights = heights[has_peak], heads[has_peak, -1]
        previous_levels, self.levels = self.levels, {}
        cell_count = len(heights) / len(self._recent_heads)
        self.is_conclusive = cell_count >= POLARITY.min_conclusive_cell_count
        if len(heights) < POLARITY.min_head_count:
            return
        columns = heights.argmax(axis=1)
        major = int(np.bincount(columns).argmax())
        major_level = float(np.median(heights[columns == major, major]))
        self.levels[_SIGNS[major]] = major_level
        is_missed = (columns != major) & (
            heights[:, major] < PEAKS.min_stationary_contrast * major_level
        )
        min_fraction = POLARITY.min_minor_fraction
        if len(previous_levels) == len(_SIGNS):
            min_fraction *= POLARITY.hysteresis
        if weights[is_missed].sum() >= max(POLARITY.min_head_count, min_fraction * weights.sum()):
            self.levels[_SIGNS[1 - major]] = float(np.median(heights[is_missed, 1 - major]))


@kernel
def reject_halo_peaks(
    peaks: FloatArray, response: Float32Array, sign: int, radius_px: float
) -> FloatArray:
    """Return the peaks that are higher than the opposite response within `radius_px`.

    Args:
        peaks: Table of peaks.
        response: Filter response in which they were found.
        sign: 1 for bright peaks and -1 for dark ones.
        radius_px: Distance from a head to its halo, in binned pixels.
    """
    height, width = response.shape
    accepted = np.empty_like(peaks)
    accepted_count = 0
    for peak in peaks:
        x, y = peak[PEAK_X], peak[PEAK_Y]
        opposite_height = 0.0
        for row in range(max(int(y - radius_px) + 1, 0), min(int(y + radius_px) + 1, height)):
            for column in range(max(int(x - radius_px) + 1, 0), min(int(x + radius_px) + 1, width)):
                if (column - x) ** 2 + (row - y) ** 2 <= radius_px**2:
                    opposite_height = max(opposite_height, -sign * response[row, column])
        if peak[PEAK_HEIGHT] > opposite_height:
            for column in range(len(peak)):
                accepted[accepted_count, column] = peak[column]
            accepted_count += 1
    return accepted[:accepted_count]
