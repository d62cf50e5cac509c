"""Estimation of the length of a head from the network's confirmed heads."""

import math
from collections import deque

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.detections import CellEvaluation
from livetrack.detect.parameters import HEAD_SIZE


class HeadSizeEstimator:
    """The median length of recent heads, and the scale at which heads are detected."""

    def __init__(self, configured_head_um: float) -> None:
        self.head_um = configured_head_um
        """Head length for the detector and the network. It changes only on clear evidence."""
        self.length_ratio = math.nan
        """Estimated length over the configured one; NaN until enough heads are confirmed."""
        self._configured_head_um = configured_head_um
        self._recent_log_ratios: deque[FloatArray] = deque(maxlen=HEAD_SIZE.evaluation_count)

    def add_evaluation(self, evaluation: CellEvaluation) -> bool:
        """Update the estimate, and return True if `head_um` has changed."""
        lengths_um = evaluation.length_um[evaluation.is_confirmed]
        self._recent_log_ratios.append(np.log(lengths_um / self._configured_head_um))
        log_ratios = np.concatenate(self._recent_log_ratios)
        self.length_ratio = math.nan
        if len(log_ratios) < HEAD_SIZE.min_head_count:
            return False
        ratio = math.exp(np.median(log_ratios))
        # Successive evaluations measure the same cells, so they do not reduce the error.
        cell_count = max(map(len, self._recent_log_ratios))
        is_ambiguous = (
            1 < ratio < HEAD_SIZE.max_ambiguous_ratio
            and cell_count < HEAD_SIZE.min_ambiguous_cell_count
        )
        if cell_count >= HEAD_SIZE.min_reported_cell_count and not is_ambiguous:
            self.length_ratio = ratio
        ratio = min(max(ratio, 1 / HEAD_SIZE.max_ratio), HEAD_SIZE.max_ratio)
        head_um = ratio * self._configured_head_um
        tolerance = HEAD_SIZE.log_tolerance + HEAD_SIZE.log_length_sigma / math.sqrt(cell_count)
        if abs(math.log(head_um / self.head_um)) <= tolerance:
            return False
        self.head_um = head_um
        # Lengths that were estimated at a wrong scale are biased towards that scale.
        self._recent_log_ratios.clear()
        return True
