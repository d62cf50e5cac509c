"""Motility grades of each supported grading scheme."""

from typing import Any

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import kernel
from livetrack.motility.parameters import WINDOW
from livetrack.motility.settings import ELIA, WHO2021, GradingScheme, MotilityThresholds

GRADES = (
    None,
    "a",
    "b",
    "c",
    "d",
    "progressive",
    "non_progressive",
    "immotile",
    "SLP",
    "SSP",
    "NSP",
    "NP",
)
"""Grade names by code. Code 0 is a cell that has no grade yet."""
UNGRADED, A, B, C, D, PROGRESSIVE, NON_PROGRESSIVE, IMMOTILE, SLP, SSP, NSP, NP = range(len(GRADES))

SCHEME_GRADES: dict[GradingScheme, tuple[int, ...]] = {
    "who2021": (A, B, C, D),
    "three_class": (PROGRESSIVE, NON_PROGRESSIVE, IMMOTILE),
    "elia": (SLP, SSP, NSP, NP, IMMOTILE),
    "two_interval": (PROGRESSIVE, NON_PROGRESSIVE, IMMOTILE),
}
"""The grade codes of each scheme."""

GRADE_GROUPS = {
    name: np.isin(np.arange(len(GRADES)), codes)
    for name, codes in {
        "motile": (A, B, C, PROGRESSIVE, NON_PROGRESSIVE, SLP, SSP, NSP, NP),
        "progressive": (A, B, PROGRESSIVE, SLP, SSP, NSP),
        "non_progressive": (C, NON_PROGRESSIVE, NP),
        "immotile": (D, IMMOTILE),
    }.items()
}
"""The four reported percentages, each as a mask over the grade codes."""

_PERCENTAGE_KEYS = [f"{name}_pct" for name in GRADE_GROUPS]
_GROUP_AND_TOTAL_MASKS = np.array([*GRADE_GROUPS.values(), np.ones(len(GRADES))])
# The Elia scheme's LIN threshold at three frame rates, relative to its value at 20 fps.
_ELIA_FPS = np.array([20.0, 30.0, 60.0])
_ELIA_LIN_SCALE = np.array([0.58, 0.50, 0.44]) / 0.58


@kernel
def select_stationary_grade(is_beating: bool, thresholds: MotilityThresholds) -> int:
    """Return the scheme's non-progressive grade if `is_beating`, and else its immotile grade."""
    if thresholds.scheme == WHO2021:
        return C if is_beating else D
    if not is_beating:
        return IMMOTILE
    return NP if thresholds.scheme == ELIA else NON_PROGRESSIVE


@kernel
def grade_by_speed(window: Any, fps: float, thresholds: MotilityThresholds) -> int:
    """Return the WHO, three-class or Elia grade code of a window.

    Args:
        window: `WINDOW_RECORD` with its kinematics.
        fps: Frame rate of the window, which only the Elia scheme uses.
        thresholds: Motility settings, which select the scheme.
    """
    is_immotile = window.range_um < thresholds.immotile_range_um
    if thresholds.scheme == ELIA:
        return IMMOTILE if is_immotile else _grade_by_elia(window, fps, thresholds)
    # In a short window, jitter or diffusion can reach the speed threshold without advancing.
    advance_um = window.forward_um_s * window.duration_s
    is_progressive = (
        window.forward_um_s >= thresholds.progressive_um_s
        and advance_um >= WINDOW.min_advance_factor * thresholds.immotile_range_um
    )
    if thresholds.scheme != WHO2021:
        return IMMOTILE if is_immotile else PROGRESSIVE if is_progressive else NON_PROGRESSIVE
    if is_immotile or not is_progressive:
        return D if is_immotile else C
    return A if window.forward_um_s >= thresholds.rapid_um_s else B


@kernel
def _grade_by_elia(window: Any, fps: float, thresholds: MotilityThresholds) -> int:
    if window.vsl_um_s <= thresholds.elia_progressive_um_s:
        return NP
    if window.lin < thresholds.elia_lin_at_20_fps * compute_elia_lin_scale(fps):
        return NSP
    return SLP if window.vsl_um_s >= thresholds.elia_rapid_um_s else SSP


@kernel
def compute_elia_lin_scale(fps: float) -> float:
    """Return the ratio of a path's LIN at `fps` to its LIN at 20 fps."""
    i = 0 if fps < _ELIA_FPS[1] else 1
    fraction = min(max((fps - _ELIA_FPS[i]) / (_ELIA_FPS[i + 1] - _ELIA_FPS[i]), 0.0), 1.0)
    return float(_ELIA_LIN_SCALE[i] + fraction * (_ELIA_LIN_SCALE[i + 1] - _ELIA_LIN_SCALE[i]))


@kernel
def grade_by_intervals(
    short_speed_ratio: float, long_speed_ratio: float, thresholds: MotilityThresholds
) -> int:
    """Return the grade code of the two-interval scheme.

    Args:
        short_speed_ratio: Speed over the short interval, divided by that of the fastest step.
        long_speed_ratio: The same ratio for the long interval.
        thresholds: Motility settings.
    """
    if not short_speed_ratio >= thresholds.two_interval_moving:  # Also true for NaN.
        return IMMOTILE
    is_progressive = long_speed_ratio >= thresholds.two_interval_progressive
    return PROGRESSIVE if is_progressive else NON_PROGRESSIVE


@kernel
def is_hyperactivated(window: Any, thresholds: MotilityThresholds) -> bool:
    """Return True if a `WINDOW_RECORD` has a high VCL, a low LIN and a high maximum ALH."""
    return bool(
        window.vcl_um_s >= thresholds.hyperactive_vcl_um_s
        and window.lin <= thresholds.hyperactive_lin
        and window.alh_max_um >= thresholds.hyperactive_alh_um
    )


def impute_ungraded_counts(
    grade_counts: FloatArray, late_entry_counts: FloatArray
) -> FloatArray | None:
    """Distribute the ungraded cells over the grades.

    Most cells that are tracked too briefly to grade are swimmers crossing the image border, so
    omitting them would bias the result towards immotile. They are distributed like the first
    grades of the other tracks that entered late.

    Args:
        grade_counts: Cell counts by grade code.
        late_entry_counts: First grades of the tracks that started after their field, by code.

    Returns:
        Cell counts by grade code, or None if no cell has a grade.
    """
    graded_counts = grade_counts.copy()
    graded_counts[UNGRADED] = 0
    if not (graded_total := graded_counts.sum()):
        return None
    # The field's distribution is a prior with the weight of one late entry.
    weights = late_entry_counts + graded_counts / graded_total
    return np.asarray(graded_counts + grade_counts[UNGRADED] * weights / weights.sum())


def compute_percentages(grade_counts: FloatArray | None) -> dict[str, float | None]:
    """Return the percentage of each of `GRADE_GROUPS`, from cell counts by grade code."""
    if grade_counts is None:
        return dict.fromkeys(_PERCENTAGE_KEYS)
    *group_counts, total = (_GROUP_AND_TOTAL_MASKS * grade_counts).sum(axis=1).tolist()
    return {
        key: 100 * count / total for key, count in zip(_PERCENTAGE_KEYS, group_counts, strict=True)
    }
