"""Evaluation of a rule's condition from frame to frame."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from importlib import import_module
from typing import Any, NamedTuple, override

import numpy as np
import scipy

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.entry_points import load_entry_point
from livetrack.core.events import RunEvent
from livetrack.core.findings import FindingValue
from livetrack.motility.grades import GRADE_GROUPS
from livetrack.motility.records import FieldStats
from livetrack.motility.statistics import Proportion, compute_poisson_interval
from livetrack.pipeline.result import Cells, Result
from livetrack.rules.cell_measures import CELL_MEASURES, build_grade_mask
from livetrack.rules.schema import STATISTIC_NAMES, CellFilter, ConditionSpec
from livetrack.stream.converters import encode_statistics

DEFAULT_MIN_CELL_COUNT = 10
"""Minimum number of cells for a motility statistic or Python rule, unless `min_cells` is set."""
TIME_TOLERANCE_S = 1e-9
"""Allowance for rounding errors in differences of frame times."""


class RuleInput:
    """The data of one frame that rules evaluate.

    Args:
        result: Analysis of the frame.
        get_stats: Returns the field's rolling statistics. It is called at most once.
        elapsed_s: Time since the first frame.
        is_actionable: The warm-up is over, and the frame is not stale.
        is_steady: The view has been settled for long enough to have found its cells. The attribute
            is also false if the frame is not actionable.
        events: The events since the previous evaluation.
        phase: The name of the current phase, if any.
    """

    def __init__(
        self,
        result: Result,
        get_stats: Callable[[], FieldStats],
        elapsed_s: float,
        *,
        is_actionable: bool,
        is_steady: bool,
        events: Sequence[RunEvent] = (),
        phase: str | None = None,
    ) -> None:
        self.result = result
        self.elapsed_s = elapsed_s
        self.is_actionable = is_actionable
        self.is_steady = is_actionable and is_steady
        self.events = events
        self.phase = phase
        self._get_stats = get_stats

    @cached_property
    def stats(self) -> FieldStats:
        """The field's rolling statistics."""
        return self._get_stats()

    @cached_property
    def cells(self) -> Cells:
        """The cells in view."""
        return self.result.cells

    def get_statistic(self, name: str) -> float | None:
        """Return a field statistic, or for ANALYSER.NAME the analyser's latest numeric value."""
        if "." in name:
            value = self.result.get_finding_value(name)
        else:
            value = encode_statistics(self.stats)[name]
        return None if isinstance(value, str) else value

    def compute_confidence_interval(self, name: str) -> tuple[float, float] | None:
        """Return the 95% interval of a statistic that has a value, or None for too few cells."""
        value: float = encode_statistics(self.stats)[name]
        if name == "cells":
            return compute_poisson_interval(value, value)
        if name.endswith("_pct"):
            if not (graded_count := int(np.count_nonzero(self.cells.grade))):
                return None
            low, high = Proportion(min(value / 100, 1.0), graded_count).compute_wilson_interval()
            return 100 * low, 100 * high
        motile_values = self.result.latest(name)[GRADE_GROUPS["motile"][self.cells.grade]]
        samples = motile_values[~np.isnan(motile_values)]
        if len(samples) < 2:
            return None
        standard_error = float(samples.std(ddof=1)) / math.sqrt(len(samples))
        half_width = float(scipy.special.stdtrit(len(samples) - 1, 0.975)) * standard_error
        return value - half_width, value + half_width


class ConditionResult(NamedTuple):
    """The value of a condition in one frame."""

    is_satisfied: bool | None
    """None if undetermined, which neither fires a rule nor ends its condition."""
    values: dict[str, Any] = {}  # noqa: RUF012
    """The measurements behind the value, for the decision log."""
    cell_ids: IntArray | None = None
    """The cells that satisfy a condition on cells."""


_UNDETERMINED = ConditionResult(None)


class ConditionEvaluator(ABC):
    """A condition and its state between frames."""

    def __init__(self, spec: ConditionSpec) -> None:
        self._spec = spec
        self._satisfied_since_s = math.inf
        self._is_active = False

    def evaluate_frame(self, rule_input: RuleInput) -> ConditionResult:
        """Evaluate the condition. It is satisfied once it has been true for `for_s` unbroken."""
        outcome = self._evaluate_predicate(rule_input)
        if not outcome.is_satisfied:
            self._satisfied_since_s = math.inf
            self._is_active &= outcome.is_satisfied is None
            return outcome
        self._satisfied_since_s = min(self._satisfied_since_s, rule_input.elapsed_s)
        duration_s = rule_input.elapsed_s - self._satisfied_since_s
        self._is_active |= duration_s >= self._spec.for_s - TIME_TOLERANCE_S
        return outcome if self._is_active else ConditionResult(False)

    def consume_timer(self, elapsed_s: float) -> bool:
        """Reset each active `every_s` timer or event after a firing. Return True if one was."""
        return False

    @abstractmethod
    def _evaluate_predicate(self, rule_input: RuleInput) -> ConditionResult:
        """Evaluate the condition in this frame, without `for_s`."""


def create_condition_evaluator(
    spec: ConditionSpec, min_cell_count: int | None
) -> ConditionEvaluator:
    """Create the evaluator of a condition.

    Args:
        spec: The rule's `when`, or an operand of it.
        min_cell_count: The rule's `min_cells`; None for the default.
    """
    if spec.stat is not None:
        if min_cell_count is None:
            is_motility = spec.stat in STATISTIC_NAMES and spec.stat not in ("cells", "drift_um_s")
            min_cell_count = DEFAULT_MIN_CELL_COUNT if is_motility else 0
        return _StatisticCondition(spec, spec.stat, min_cell_count)
    if spec.cell is not None:
        return _CellCondition(spec, spec.cell)
    if operands := spec.all or spec.any:
        evaluators = [create_condition_evaluator(operand, min_cell_count) for operand in operands]
        return _CompositeCondition(spec, evaluators)
    if spec.event is not None or spec.mark is not None:
        return _EventCondition(spec)
    return _TimerCondition(spec) if spec.phase is None else _PhaseCondition(spec)


class _StatisticCondition(ConditionEvaluator):
    """A threshold on a statistic, with optional hysteresis."""

    def __init__(self, spec: ConditionSpec, name: str, min_cell_count: int) -> None:
        super().__init__(spec)
        self._name = name
        self._min_cell_count = min_cell_count
        analyser, separator, _ = name.partition(".")
        self._needs_steady_view = (
            not separator or load_entry_point("analyser", analyser).needs_steady_view
        )
        if spec.confident:  # SciPy would import it at first use, which would delay a frame.
            import_module("scipy.special")

    @override
    def _evaluate_predicate(self, rule_input: RuleInput) -> ConditionResult:
        spec, name = self._spec, self._name
        is_usable = rule_input.is_steady if self._needs_steady_view else rule_input.is_actionable
        if not is_usable or (value := rule_input.get_statistic(name)) is None:
            return _UNDETERMINED
        if rule_input.stats.cells < self._min_cell_count:
            return _UNDETERMINED
        values: dict[str, Any] = {name: value, "cells": rule_input.stats.cells}
        low = high = value
        if spec.confident and not self._is_active:
            if (interval := rule_input.compute_confidence_interval(name)) is None:
                return _UNDETERMINED
            low, high = interval
            values[f"{name}_ci95"] = [low, high]
        if spec.above is not None:
            is_latched = self._is_active and spec.off_below is not None and value >= spec.off_below
            return ConditionResult(is_latched or low > spec.above, values)
        assert spec.below is not None
        is_latched = self._is_active and spec.off_above is not None and value <= spec.off_above
        return ConditionResult(is_latched or high < spec.below, values)


class _CellCondition(ConditionEvaluator):
    """A filter on cells. `for_s` is timed separately for each cell."""

    def __init__(self, spec: ConditionSpec, cell_filter: CellFilter) -> None:
        super().__init__(spec.model_copy(update={"for_s": 0.0}))
        self._cell_filter = cell_filter
        self._grade_mask = build_grade_mask(cell_filter.grade or ())
        self._min_duration_s = spec.for_s
        self._matching_ids: IntArray = np.empty(0, np.int64)
        self._matching_since_s: FloatArray = np.empty(0)

    @override
    def _evaluate_predicate(self, rule_input: RuleInput) -> ConditionResult:
        is_steady = rule_input.is_steady
        ids = self._find_matching_cells(rule_input) if is_steady else self._matching_ids[:0]
        since_s = np.full(len(ids), rule_input.elapsed_s)
        if self._min_duration_s:
            _, rows, previous_rows = np.intersect1d(
                ids, self._matching_ids, assume_unique=True, return_indices=True
            )
            since_s[rows] = self._matching_since_s[previous_rows]
            self._matching_ids = ids
            self._matching_since_s = since_s
        if not is_steady:
            return _UNDETERMINED
        ids = ids[rule_input.elapsed_s - since_s >= self._min_duration_s - TIME_TOLERANCE_S]
        return ConditionResult(len(ids) > 0, cell_ids=ids)

    def _find_matching_cells(self, rule_input: RuleInput) -> IntArray:
        cell_filter = self._cell_filter
        result, cells = rule_input.result, rule_input.cells
        mask = np.ones(len(cells), np.bool_)
        if cell_filter.faster_than_um_s is not None:
            mask &= result.latest("vap_um_s") > cell_filter.faster_than_um_s
        if cell_filter.grade is not None:
            mask &= self._grade_mask[cells.grade]
        if cell_filter.measure is not None:
            mask &= _is_within_bounds(CELL_MEASURES[cell_filter.measure](result), cell_filter)
        if cell_filter.hyperactivated is not None:
            mask &= result.latest("hyperactivated") == cell_filter.hyperactivated
        if cell_filter.channel is not None and cell_filter.brighter_than is not None:
            mask &= result.intensity(cell_filter.channel) > cell_filter.brighter_than
        if cell_filter.finding is not None:
            column = result.get_finding_column(cell_filter.finding)
            mask &= np.array([_is_finding_match(value, cell_filter) for value in column], np.bool_)
        if cell_filter.inside_px is not None:
            left_px, top_px, width_px, height_px = cell_filter.inside_px
            mask &= (left_px <= cells.x_px) & (cells.x_px < left_px + width_px)
            mask &= (top_px <= cells.y_px) & (cells.y_px < top_px + height_px)
        return cells.id[mask]


def _is_finding_match(value: FindingValue, cell_filter: CellFilter) -> bool:
    if value is None or isinstance(value, str):
        return value is not None and value == cell_filter.equals
    return cell_filter.equals is None and bool(_is_within_bounds(value, cell_filter))


def _is_within_bounds(values: Any, cell_filter: CellFilter) -> Any:
    """Compare a number or an array with the filter's `above` and `below`. NaN does not match."""
    lower_bound = -math.inf if cell_filter.above is None else cell_filter.above
    upper_bound = math.inf if cell_filter.below is None else cell_filter.below
    return (values > lower_bound) & (values < upper_bound)


class _EventCondition(ConditionEvaluator):
    """`event` or `mark`, which is latched until the rule fires."""

    def __init__(self, spec: ConditionSpec) -> None:
        super().__init__(spec)
        self._kind = spec.event or "mark"
        self._has_occurred = False

    @override
    def consume_timer(self, elapsed_s: float) -> bool:
        if not self._is_active:
            return False
        self._has_occurred = self._is_active = False
        self._satisfied_since_s = math.inf
        return True

    @override
    def _evaluate_predicate(self, rule_input: RuleInput) -> ConditionResult:
        self._has_occurred |= any(
            event.kind == self._kind and self._spec.mark in (None, event.message)
            for event in rule_input.events
        )
        if not rule_input.is_actionable:
            return _UNDETERMINED
        return ConditionResult(self._has_occurred, {"event": self._kind})


class _PhaseCondition(ConditionEvaluator):
    """`phase`."""

    @override
    def _evaluate_predicate(self, rule_input: RuleInput) -> ConditionResult:
        is_current = rule_input.phase == self._spec.phase
        return (
            _UNDETERMINED
            if is_current and not rule_input.is_actionable
            else ConditionResult(is_current)
        )


class _TimerCondition(ConditionEvaluator):
    """`elapsed_s` or `every_s`."""

    def __init__(self, spec: ConditionSpec) -> None:
        super().__init__(spec)
        self._deadline_s = spec.every_s or spec.elapsed_s or 0.0

    @override
    def consume_timer(self, elapsed_s: float) -> bool:
        if (period_s := self._spec.every_s) is None or not self._is_active:
            return False
        self._deadline_s = (math.floor(elapsed_s / period_s + TIME_TOLERANCE_S) + 1) * period_s
        self._is_active = False
        self._satisfied_since_s = math.inf
        return True

    @override
    def _evaluate_predicate(self, rule_input: RuleInput) -> ConditionResult:
        if not rule_input.is_actionable:
            return _UNDETERMINED
        has_expired = rule_input.elapsed_s >= self._deadline_s - TIME_TOLERANCE_S
        return ConditionResult(has_expired, {"elapsed_s": rule_input.elapsed_s})


class _CompositeCondition(ConditionEvaluator):
    """`all` or `any`. Under `all`, the conditions on cells must hold for the same cell."""

    def __init__(self, spec: ConditionSpec, operands: list[ConditionEvaluator]) -> None:
        super().__init__(spec)
        self._operands = operands

    @override
    def consume_timer(self, elapsed_s: float) -> bool:
        restarted = [operand.consume_timer(elapsed_s) for operand in self._operands]
        return any(restarted)

    @override
    def _evaluate_predicate(self, rule_input: RuleInput) -> ConditionResult:
        outcomes = [operand.evaluate_frame(rule_input) for operand in self._operands]
        states = {outcome.is_satisfied for outcome in outcomes}
        needs_all = bool(self._spec.all)
        if needs_all and False in states:
            return ConditionResult(False)
        if None in states and (needs_all or True not in states):
            return _UNDETERMINED
        satisfied = [outcome for outcome in outcomes if outcome.is_satisfied]
        values = {key: value for outcome in satisfied for key, value in outcome.values.items()}
        id_sets = [outcome.cell_ids for outcome in satisfied if outcome.cell_ids is not None]
        if not id_sets:
            return ConditionResult(bool(satisfied), values)
        ids = reduce(np.intersect1d if needs_all else np.union1d, id_sets)
        return ConditionResult(len(ids) > 0, values, ids)
