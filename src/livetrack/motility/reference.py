"""The WHO reference limits for human semen, and the comparison of results with them."""

from collections.abc import Sequence

from livetrack.core.summary import ReferenceComparison

REFERENCE_LIMITS: dict[str, dict[str, float]] = {
    "who2021": {
        "volume_ml": 1.4,
        "ph": 7.2,
        "concentration_million_ml": 16,
        "total_million": 39,
        "motile_pct": 42,
        "progressive_pct": 30,
        "vitality_pct": 54,
        "normal_forms_pct": 4,
    },
    "who2010": {
        "volume_ml": 1.5,
        "ph": 7.2,
        "concentration_million_ml": 15,
        "total_million": 39,
        "motile_pct": 40,
        "progressive_pct": 32,
        "vitality_pct": 58,
        "normal_forms_pct": 4,
    },
    "none": {},
}
"""Lower limits by edition of the WHO manual. All are fifth centiles, except the consensus pH."""

MAX_MINUTES_SINCE_COLLECTION = 60
"""The time within which the WHO manual requires motility to be assessed."""


def compare_with_limit(
    value: float, interval: Sequence[float] | None, lower_limit: float
) -> ReferenceComparison:
    """Compare a value, and its 95% interval if it has one, with a lower limit."""
    return {
        "value": value,
        "lower_limit": lower_limit,
        "below": value < lower_limit,
        "limit_within_ci95": interval is not None and interval[0] <= lower_limit <= interval[1],
    }
