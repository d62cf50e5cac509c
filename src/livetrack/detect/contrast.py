"""Running estimates of the illumination, and of the peak of a typical head."""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray
from livetrack.detect.dog import PEAK_HEIGHT, PEAK_WIDTH
from livetrack.detect.parameters import CONTRAST, ILLUMINATION


class IlluminationMonitor:
    """Estimate of the illumination from the background level, with detection of steps."""

    def __init__(self) -> None:
        self.level = ILLUMINATION.min_background_level
        """Grey level of the latest frame."""
        self.level_ratio = 1.0
        """That level relative to the previous frame's."""
        self._baseline_level = self.level

    def update_level(self, background_level: float, dt_s: float, *, force_step: bool) -> bool:
        """Add the background level of a frame, and return True if it is a step and not flicker.

        Args:
            background_level: Grey level of the fluid.
            dt_s: Time since the previous frame.
            force_step: Treat the level as a step, because an optical setting has changed.
        """
        level = max(background_level, ILLUMINATION.min_background_level)
        self.level_ratio = level / self.level
        self.level = level
        if force_step or abs(level / self._baseline_level - 1) > ILLUMINATION.step_fraction:
            self._baseline_level = level
            return True
        rate = min(dt_s / ILLUMINATION.time_constant_s, 1)
        self._baseline_level += rate * (level - self._baseline_level)
        return False


class PeakSummary(NamedTuple):
    """Weighted statistics of the peaks of one sign."""

    evidence: float
    """Score for the hypothesis that these peaks are the heads."""
    height: float
    width_px2: float


class ContrastEstimator:
    """Estimate of the sign, height and width of a typical head's peak."""

    def __init__(self, sign: int | None) -> None:
        """Create an estimator for heads of a fixed `sign`, or of either if it is None."""
        self.candidate_signs = (1, -1) if sign is None else (sign,)
        self.sign = sign or 1
        """1 for bright heads and -1 for dark ones."""
        self.contrast = 0.0
        """Height of the peak in grey levels; 0 until one is detected."""
        self.peak_width = 1.0
        """Height over curvature of the peak, in length units squared."""
        self._sign_evidence = dict.fromkeys(self.candidate_signs, 0.0)
        self._update_count = 0

    def reset_estimate(self) -> None:
        """Make the next update replace the estimate, instead of being averaged with it."""
        self._update_count = 0

    def update_estimate(
        self, summaries: dict[int, PeakSummary], elapsed_s: float, px_per_unit: float
    ) -> None:
        """Add the peaks of one frame to the running means.

        Args:
            summaries: Result of `summarise_peaks` for each of `candidate_signs`.
            elapsed_s: Time since the previous update.
            px_per_unit: Binned pixels per length unit.
        """
        if not any(summary.evidence for summary in summaries.values()):
            return
        self._update_count += 1
        rate = max(-math.expm1(-elapsed_s / CONTRAST.time_constant_s), 1 / self._update_count)
        for sign, summary in summaries.items():
            self._sign_evidence[sign] += rate * (summary.evidence - self._sign_evidence[sign])
        flip_ratio = CONTRAST.sign_flip_ratio if self.contrast else 1.0
        if self._sign_evidence.get(-self.sign, 0.0) > flip_ratio * self._sign_evidence[self.sign]:
            self.sign = -self.sign
            rate = 1.0
        summary = summaries[self.sign]
        if summary.height:
            self.peak_width += rate * (summary.width_px2 / px_per_unit**2 - self.peak_width)
            self.contrast += rate * (summary.height - self.contrast)


def summarise_peaks(peaks: FloatArray, is_moving: BoolArray) -> PeakSummary:
    """Return the statistics of a table of peaks, weighted towards high and moving ones.

    The weighting suppresses specks and the halos of heads, which are numerous but low.
    """
    if not len(peaks):
        return PeakSummary(evidence=0.0, height=0.0, width_px2=0.0)
    order = peaks[:, PEAK_HEIGHT].argsort()
    heights, widths = peaks[order, PEAK_HEIGHT], peaks[order, PEAK_WIDTH]
    is_moving = is_moving[order]
    max_inlier_height = heights[max(len(heights) - 1 - CONTRAST.max_outlier_count, 0)]
    clipped_heights = np.minimum(heights, CONTRAST.max_outlier_ratio * max_inlier_height)
    weights = np.where(is_moving, CONTRAST.moving_peak_weight * heights**2, clipped_heights**2)
    cumulative_weights = weights.cumsum()
    total_weight = cumulative_weights[-1]
    evidence = weights @ np.where(is_moving, CONTRAST.moving_peak_weight * heights, heights)
    return PeakSummary(
        evidence=float(evidence),
        height=float(heights[cumulative_weights.searchsorted(total_weight / 2)]),
        width_px2=float(np.exp(weights @ np.log(widths) / total_weight)),
    )
