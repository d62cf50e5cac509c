"""Classification of evenly spaced lines as a scale's finest division or as its long ticks.

Among the finest lines, every fifth or tenth is longer. Long ticks alternate in length or are all
equal. Short ticks that are blurred away keep their mean contrast, so they leave a band.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import find_peaks

from livetrack.core.arrays import BoolArray, FloatArray

_MIN_LINE_CONTRAST_FRACTION = 0.5
"""Fraction of the mean line contrast from which a line counts as present in a row."""


def is_finest_division(periods: FloatArray, measured_rows: slice, spacing_px: float) -> bool:
    """Return True only if the lines are certainly the finest of the scale.

    Args:
        periods: (rows, lines, phases): the upright image, with each line at phase 0 of its period.
        measured_rows: The rows in which the lines were detected.
        spacing_px: Distance between the lines.
    """
    mean_period = periods[measured_rows].mean(axis=(0, 1))
    gap_phase = len(mean_period) // 2
    contrast = mean_period[0] - mean_period[gap_phase]
    periods = periods / contrast
    mean_period = (mean_period - mean_period[gap_phase]) / contrast

    gap_levels = periods[:, :, gap_phase]
    previous_gap_levels = np.column_stack([gap_levels[:, :1], gap_levels[:, :-1]])
    line_contrasts = periods[:, :, 0] - (gap_levels + previous_gap_levels) / 2
    smoothed_contrasts = uniform_filter1d(line_contrasts, round(spacing_px), axis=0)
    is_present = smoothed_contrasts > _MIN_LINE_CONTRAST_FRACTION
    extra_length_divisions = {
        stride: _count_long_tick_rows(is_present, stride) / spacing_px for stride in (2, 5, 10)
    }

    full_rows = np.flatnonzero(is_present.mean(axis=1) > 0.7)
    scale_rows = [measured_rows.start, measured_rows.stop, *full_rows]
    band_rows = _find_band_rows(gap_levels, spacing_px * float(np.mean(mean_period > 0.5)))
    has_band = (
        (min(scale_rows) - spacing_px < band_rows) & (band_rows < max(scale_rows) + spacing_px)
    ).any()
    return (
        extra_length_divisions[2] < 0.2
        and extra_length_divisions[5] + extra_length_divisions[10] > 0.5
        and not has_band
    )


def _count_long_tick_rows(is_present: BoolArray, stride: int) -> int:
    """Count the rows with most lines of one series, such as 3, 8, 13, and few other lines."""
    is_long_tick_row = np.zeros(len(is_present), np.bool_)
    for first_line in range(min(stride, is_present.shape[1])):
        series = is_present[:, first_line::stride]
        series_counts = series.sum(axis=1)
        other_counts = is_present.sum(axis=1) - series_counts
        min_count = max(2, 0.6 * series.shape[1])
        is_long_tick_row |= (series_counts >= min_count) & (other_counts <= series_counts / 4)
    return int(is_long_tick_row.sum())


def _find_band_rows(gap_levels: FloatArray, line_width_px: float) -> FloatArray:
    """Return the rows where the gaps have a band with a line's contrast and a far larger width."""
    row_levels = gaussian_filter1d(np.median(gap_levels, axis=1), 1)
    rows, _ = find_peaks(
        row_levels, prominence=_MIN_LINE_CONTRAST_FRACTION, width=1.8 * line_width_px
    )
    return np.asarray(rows, float)
