"""conditions.csv and dose_response.csv. The sampling unit is the well, or the sample."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeWarning, curve_fit
from scipy.special import expit

from livetrack.core.arrays import FloatArray
from livetrack.experiment.schema import Condition, Experiment
from livetrack.experiment.wells import WellResult
from livetrack.store.tables.track_estimates import compute_t_quantile

MIN_FITTED_DOSE_COUNT = 4
"""With this number of doses the Hill slope is fixed at 1, and with more it is fitted."""


class Interval(NamedTuple):
    """A value, and its 95% limits if there are replicates."""

    value: float
    limits: tuple[float, float] | None = None


class Comparison(NamedTuple):
    """One measure in one phase, at one time index."""

    phase_index: int
    time_index: int
    measure: str


class ConditionResult(NamedTuple):
    """One row of conditions.csv."""

    condition: Condition
    comparison: Comparison
    responses: list[float]
    """For each unit, its change from the baseline; in the baseline itself, its value."""
    value: Interval | None
    change: Interval | None
    control_difference: Interval | None = None
    """The mean of `responses` minus that of the control."""


class DoseResponse(NamedTuple):
    """A Hill curve, which is one row of dose_response.csv."""

    compound: str | None
    comparison: Comparison
    ec50: Interval
    hill_slope: float
    bottom: float
    """The response at a dose of 0."""
    top: float
    """The response at saturation."""


def summarise_conditions(
    experiment: Experiment, wells: Sequence[WellResult]
) -> list[ConditionResult]:
    """Return the mean of each measure in each condition, from the wells whose status is `done`."""
    groups: dict[tuple[str, Comparison], list[WellResult]] = defaultdict(list)
    for row in wells:
        if row.condition is not None and row.status == "done":
            for measure in row.values | row.changes:
                comparison = Comparison(row.step.phase_index, row.step.time_index, measure)
                groups[row.condition.name, comparison].append(row)
    comparisons = sorted(dict.fromkeys(key[1] for key in groups), key=lambda each: each[:2])
    control = experiment.get_control()
    results = []
    for comparison in comparisons:
        by_name = {
            condition.name: _summarise_wells(condition, comparison, rows)
            for condition in experiment.conditions
            if (rows := groups.get((condition.name, comparison)))
        }
        reference = by_name.get(control.name) if control else None
        for result in by_name.values():
            if reference is not None and result is not reference:
                difference = estimate_mean_difference(reference.responses, result.responses)
                result = result._replace(control_difference=difference)
            results.append(result)
    return results


def estimate_mean(values: Sequence[float]) -> Interval | None:
    """Return the mean with Student's interval, or None without values."""
    if len(values) < 2:
        return Interval(values[0]) if values else None
    error = math.sqrt(variance(values) / len(values))
    return _build_interval(fmean(values), compute_t_quantile(len(values)) * error)


def estimate_mean_difference(first: Sequence[float], second: Sequence[float]) -> Interval | None:
    """Return the mean of `second` minus that of `first`, with Welch's interval."""
    if not (first and second):
        return None
    difference = fmean(second) - fmean(first)
    if min(len(first), len(second)) < 2:
        return Interval(difference)
    terms = [(variance(values) / len(values), len(values) - 1) for values in (first, second)]
    if not (total := sum(term for term, _ in terms)):
        return Interval(difference)
    freedom = total**2 / sum(term**2 / count for term, count in terms)
    return _build_interval(difference, compute_t_quantile(freedom + 1) * math.sqrt(total))


def iter_dose_series(
    results: Sequence[ConditionResult],
) -> Iterator[tuple[str | None, Comparison, list[ConditionResult]]]:
    """Yield each compound's results with two or more doses. A dose of 0 may name no compound."""
    by_comparison = defaultdict(list)
    for result in results:
        if result.condition.dose is not None and result.responses:
            by_comparison[result.comparison].append(result)
    for comparison, dosed in by_comparison.items():
        for compound in dict.fromkeys(
            each.condition.compound for each in dosed if each.condition.dose
        ):
            series = [
                each
                for each in dosed
                if each.condition.compound == compound
                or not (each.condition.dose or each.condition.compound)
            ]
            if len({each.condition.dose for each in series}) > 1:
                yield (
                    compound,
                    comparison,
                    sorted(series, key=lambda each: each.condition.dose or 0),
                )


def fit_dose_responses(results: Sequence[ConditionResult]) -> list[DoseResponse]:
    """Return a curve for each dose series that determines one."""
    curves = []
    for compound, comparison, series in iter_dose_series(results):
        points = [(each.condition.dose, value) for each in series for value in each.responses]
        if fit := fit_hill_curve(*np.transpose(np.array(points, float))):
            curves.append(DoseResponse(compound, comparison, *fit))
    return curves


def fit_hill_curve(
    doses: FloatArray, responses: FloatArray
) -> tuple[Interval, float, float, float] | None:
    """Return the EC50, the slope, the bottom and the top, by least squares.

    Returns:
        None if there are too few doses, if the response is not significant, or if the EC50 lies
        outside the tested doses.
    """
    if (dose_count := len(np.unique(doses))) < MIN_FITTED_DOSE_COUNT:
        return None
    is_dosed = doses > 0
    log_doses = np.log(np.where(is_dosed, doses, 1))

    def predict(
        _: object, bottom: float, span: float, log_ec50: float, slope: float = 1
    ) -> FloatArray:
        return np.asarray(bottom + span * is_dosed * expit(slope * (log_doses - log_ec50)))

    def differentiate(
        _: object, bottom: float, span: float, log_ec50: float, slope: float = 1
    ) -> FloatArray:
        """Return the Jacobian. Finite differences fail for a parameter near 0, as `bottom` is."""
        fraction = predict(None, 0, 1, log_ec50, slope)
        gain = span * fraction * (1 - fraction)
        columns = [np.ones(len(doses)), fraction, -slope * gain, (log_doses - log_ec50) * gain]
        return np.column_stack(columns[: len(initial)])

    lowest, highest = (responses[doses == dose].mean() for dose in (doses.min(), doses.max()))
    initial = [lowest, highest - lowest, np.median(log_doses[is_dosed])]
    initial += [1.0] * (dose_count > MIN_FITTED_DOSE_COUNT)
    with (
        warnings.catch_warnings(action="ignore", category=OptimizeWarning),
        np.errstate(all="ignore"),
    ):
        try:
            parameters, covariance = curve_fit(
                predict, doses, responses, initial, jac=differentiate
            )
        except RuntimeError:  # It did not converge.
            return None
    bottom, span, log_ec50, slope = [*parameters.tolist(), 1.0][:4]
    quantile = compute_t_quantile(len(doses) - len(initial) + 1)
    span_margin, log_margin = quantile * np.sqrt(abs(covariance.diagonal()[1:3]))
    lowest_log, highest_log = log_doses[is_dosed].min(), log_doses[is_dosed].max()
    is_bracketed = lowest_log <= log_ec50 <= highest_log and log_margin < highest_log - lowest_log
    if not (is_bracketed and abs(span) > span_margin and slope > 0):
        return None
    low, ec50, high = (math.exp(log_ec50 + sign * log_margin) for sign in (-1, 0, 1))
    return Interval(ec50, (low, high)), slope, bottom, bottom + span


def _summarise_wells(
    condition: Condition, comparison: Comparison, rows: Sequence[WellResult]
) -> ConditionResult:
    measure = comparison.measure
    values = _average_by_unit([(row, row.values[measure]) for row in rows if measure in row.values])
    changes = _average_by_unit(
        [(row, row.changes[measure]) for row in rows if measure in row.changes]
    )
    value, change = estimate_mean(values), estimate_mean(changes)
    if measure.endswith("_pct"):
        value, change = _clip_limits(value, 0, 100), _clip_limits(change, -100, 100)
    elif measure.startswith("responding_pct_"):
        change = _clip_limits(change, 0, 100)
    elif measure.endswith(("_um_s", "_um", "_hz", "lin")):
        value = _clip_limits(value, 0, math.inf)
    is_baseline = comparison[:2] == (0, 0)
    return ConditionResult(condition, comparison, values if is_baseline else changes, value, change)


def _average_by_unit(values: Sequence[tuple[WellResult, float]]) -> list[float]:
    """Return one value for each sample, or without samples for each well."""
    by_unit = defaultdict(list)
    for row, value in values:
        by_unit[row.step.well if row.sample is None else row.sample].append(value)
    return list(map(fmean, by_unit.values()))


def _build_interval(value: float, half_width: float) -> Interval:
    """Omit limits of zero width, which equal replicates give but do not justify."""
    return Interval(value, (value - half_width, value + half_width) if half_width else None)


def _clip_limits(interval: Interval | None, low: float, high: float) -> Interval | None:
    if interval is None or interval.limits is None:
        return interval
    return Interval(interval.value, (max(interval.limits[0], low), min(interval.limits[1], high)))
