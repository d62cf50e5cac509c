"""Detection of evenly spaced peaks in an intensity profile."""

from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from livetrack.core.arrays import FloatArray

MIN_LINES = 6
MIN_SPACING_PX = 4
_GAP_TOLERANCE = 0.15
"""Maximum relative difference between a regular gap and the median gap."""
_MAX_RESIDUAL_DIVISIONS = 0.04
"""Maximum root mean square distance of the lines from the lattice."""


class Lattice(NamedTuple):
    """Evenly spaced lines along a profile."""

    first_px: float
    last_px: float
    spacing_px: float
    error_px: float
    """Standard error of the spacing."""
    line_count: int


def find_lattice(profile: FloatArray, min_prominence: float) -> Lattice | None:
    """Fit a lattice to the strong peaks of a profile, or return None if most are irregular.

    Args:
        profile: (width,) intensity, in which lines are maxima.
        min_prominence: Minimum prominence of a peak, in the units of `profile`.
    """
    positions_px = _find_subpixel_peaks(profile, min_prominence)
    if len(positions_px) < MIN_LINES:
        return None
    gaps_px = np.diff(positions_px)
    is_regular = np.abs(gaps_px / np.median(gaps_px) - 1) < _GAP_TOLERANCE
    if is_regular.sum() < max(MIN_LINES - 1, 0.7 * len(gaps_px)):
        return None
    # Dust adds peaks and hides lines, so only the lines next to a regular gap are indexed.
    positions_px = positions_px[np.append(is_regular, False) | np.append(False, is_regular)]
    indices = np.append(0, np.cumsum(np.round(np.diff(positions_px) / gaps_px[is_regular].mean())))
    _, residuals_px = _fit_spacing(indices, positions_px)
    is_inlier = np.abs(residuals_px) <= 4 * np.median(np.abs(residuals_px)) + 0.01
    indices = indices[is_inlier]
    positions_px = positions_px[is_inlier]
    spacing_px, residuals_px = _fit_spacing(indices, positions_px)
    rms_residual_px = np.sqrt((residuals_px**2).sum() / (len(indices) - 2))
    if (
        len(indices) < MIN_LINES
        or spacing_px < MIN_SPACING_PX
        or rms_residual_px > _MAX_RESIDUAL_DIVISIONS * spacing_px
    ):
        return None
    return Lattice(
        first_px=positions_px[0],
        last_px=positions_px[-1],
        spacing_px=spacing_px,
        error_px=float(rms_residual_px / np.sqrt(((indices - indices.mean()) ** 2).sum())),
        line_count=len(indices),
    )


def _find_subpixel_peaks(profile: FloatArray, min_prominence: float) -> FloatArray:
    """Return the positions of the peaks whose prominence is comparable to the strongest ones'."""
    peaks, properties = find_peaks(profile, prominence=min_prominence)
    if len(peaks) >= MIN_LINES:
        prominences = properties["prominences"]
        peaks = peaks[prominences > 0.3 * np.sort(prominences)[-MIN_LINES]]
    before, centre, after = profile[peaks - 1], profile[peaks], profile[peaks + 1]
    curvature = np.maximum(4 * centre - 2 * (before + after), 1e-12)
    return np.asarray(peaks + (after - before) / curvature)


def _fit_spacing(indices: FloatArray, positions_px: FloatArray) -> tuple[float, FloatArray]:
    """Return the slope and the residuals of a line fitted to position against index."""
    spacing_px, origin_px = np.polyfit(indices, positions_px, 1)
    return float(spacing_px), positions_px - origin_px - spacing_px * indices
