"""Rounding of results for display, such that parts add up and no value contradicts its verdict."""

import math
from collections.abc import Mapping, Sequence

from livetrack.core.summary import PERCENTAGE_KEYS, Percentages, Summary
from livetrack.motility.grades import GRADE_GROUPS, GRADES
from livetrack.motility.statistics import MOTILITY_CLASSES

_MAX_EXTRA_DECIMALS = 3


def format_significant(value: float, digit_count: int = 2) -> str:
    """Format a value with thousands separators, and without an exponent."""
    if not value:
        return "0"
    decimals = digit_count - 1 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def format_against_limit(value: float, limit: float | None, decimals: int) -> str:
    """Format a value, with more decimals if rounding would move it across `limit`."""
    for count in range(decimals, decimals + _MAX_EXTRA_DECIMALS + 1):
        if limit is None or (round(value, count) < limit) == (value < limit):
            break
    return f"{value:,.{count}f}"


def format_concentration(million_ml: float) -> str:
    """Format a concentration as "19.2 million/mL", or below 1 million/mL as "43,000/mL"."""
    if million_ml < 1:
        return f"{format_significant(1e6 * million_ml)}/mL"
    return f"{million_ml:,.1f} million/mL"


def round_classes(percentages: Percentages, total: int) -> dict[str, int]:
    """Divide `total` among the motility classes, by key. Without graded cells there are none."""
    if percentages["motile_pct"] is None:
        return {}
    values: dict[str, float] = {
        key: total * (percentages[key] or 0) / 100 for key in PERCENTAGE_KEYS.values()
    }
    counts = _apportion_total({key: values[key] for key in ("motile_pct", "immotile_pct")}, total)
    motile_values = {key: values[key] for key in ("progressive_pct", "non_progressive_pct")}
    return counts | _apportion_total(motile_values, counts["motile_pct"])


def round_percentages(summary: Summary, decimals: int = 0) -> dict[str, float]:
    """Round the motility percentages such that grades add up to classes, and classes to 100.

    Returns:
        The values by percentage key and by `grade_NAME_pct`. Empty without graded cells.
    """
    scale = 10**decimals
    counts = round_classes(summary, 100 * scale)
    for group in MOTILITY_CLASSES if counts else ():
        grades = {
            f"grade_{name}_pct": scale * (pct or 0)
            for name, pct in summary["grade_pct"].items()
            if GRADE_GROUPS[group][GRADES.index(name)]
        }
        counts |= _apportion_total(grades, counts[PERCENTAGE_KEYS[group]])
    return {key: count / scale for key, count in counts.items()}


def format_percentages(summary: Summary, limits: Mapping[str, float]) -> dict[str, str]:
    """Format `round_percentages` with the fewest decimals that keep each on its side of a limit."""
    for decimals in range(_MAX_EXTRA_DECIMALS + 1):
        rounded = round_percentages(summary, decimals)
        if all(
            (rounded[key] < limits[key]) == (value < limits[key])
            for key in PERCENTAGE_KEYS.values()
            if key in limits and (value := summary[key]) is not None
        ):
            break
    return {key: f"{value:.{decimals}f}" for key, value in rounded.items()}


def format_interval(bounds: Sequence[float] | None, decimals: int) -> str:
    """Format an interval as "12 to 20", or return an empty text for None."""
    return " to ".join(f"{bound:,.{decimals}f}" for bound in bounds or ())


def _apportion_total(values: Mapping[str, float], total: int) -> dict[str, int]:
    """Round each value up or down, by largest remainder, so that their sum is `total`."""
    counts = {key: math.floor(value) for key, value in values.items()}
    by_remainder = sorted(values, key=lambda key: counts[key] - values[key])
    for key in by_remainder[: max(total - sum(counts.values()), 0)]:
        counts[key] += 1
    return counts
