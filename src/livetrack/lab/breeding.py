"""Pass limits, insemination doses and the extender's volume."""

import math

from livetrack.core.sample_summary import BreedingResult
from livetrack.core.summary import Summary
from livetrack.lab.record import BreedingPlan
from livetrack.report.results import collect_result_values

_TOTAL_KEYS = {
    "progressive": "total_progressive_million",
    "motile": "total_motile_million",
    "total": "total_million",
}
_ROUNDING_TOLERANCE = 1e-9


def assess_ejaculate(summary: Summary, plan: BreedingPlan) -> BreedingResult:
    """Compare an ejaculate with the pass limits, and divide it into whole doses.

    The remainder of the spermatozoa is distributed over the doses, so none is below the plan.
    """
    values = collect_result_values(summary)
    limits = {
        key.removeprefix("min_"): limit
        for key, limit in plan.model_dump().items()
        if key.startswith("min_") and limit is not None
    }
    failed_limits = [
        key for key, limit in limits.items() if (value := values[key]) is not None and value < limit
    ]
    is_measured = all(values[key] is not None for key in limits)
    dose_count = extender_ml = None
    total_million, volume_ml = values[_TOTAL_KEYS[plan.basis]], values["volume_ml"]
    if total_million is not None and volume_ml is not None:
        dose_count = math.floor(total_million / plan.dose_million + _ROUNDING_TOLERANCE)
        if (final_volume_ml := dose_count * plan.dose_volume_ml) >= volume_ml:
            extender_ml = final_volume_ml - volume_ml
    return {
        "passed": False if failed_limits else True if is_measured else None,
        "failed_limits": failed_limits,
        "limits": limits,
        "dose_count": dose_count,
        "extender_ml": extender_ml,
    }
