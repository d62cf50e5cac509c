"""The run-time state of one rule: when it may fire, and for which cell."""

import math
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import IntArray
from livetrack.pipeline.result import Result
from livetrack.rules.actions import AnyAction
from livetrack.rules.cell_measures import CELL_MEASURES
from livetrack.rules.conditions import (
    DEFAULT_MIN_CELL_COUNT,
    TIME_TOLERANCE_S,
    RuleInput,
    create_condition_evaluator,
)
from livetrack.rules.decisions import Decision, TargetCell
from livetrack.rules.python_rule import PythonRuleProcess
from livetrack.rules.schema import ConditionSpec, Rule

_DEVICE_LATENCY_S = 0.5
"""A cell that can leave the view within this time may be gone before a device has acted."""
_REPORTED_KINEMATICS = ("vap_um_s", "vcl_um_s", "lin", "alh_max_um")
_MAX_STOPPED_PROCESSES = 4


def select_target_cell(result: Result, rows: IntArray) -> int:
    """Select the fastest candidate cell, preferring those that will stay in view.

    Args:
        result: Analysis of the frame.
        rows: Candidates, as indices into `result.cells`. It must not be empty.

    Returns:
        One of `rows`.
    """
    speeds_um_s = np.nan_to_num(result.latest("vap_um_s")[rows])
    xy_um = result.tracks.xy_um[result.tracks.cell_mask][rows] - result.capture.origin_um
    edge_distance_um = np.minimum(xy_um, result.view.size_um - xy_um).min(axis=1)
    is_preferred = edge_distance_um > _DEVICE_LATENCY_S * speeds_um_s
    # Distance from the edge must not select a slow cell over a much faster one.
    is_preferred &= speeds_um_s >= speeds_um_s.max() / 2
    return int(rows[np.lexsort((-speeds_um_s, ~is_preferred))[0]])


class Trigger(ABC):
    """The firing limits and counters that TOML rules and Python rules share."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.is_enabled = rule.enabled
        self.fire_count = 0
        self.fault: str | None = None
        """The error that disabled the rule."""
        self._last_fired_s = -math.inf
        self._last_decision: Decision | None = None

    @abstractmethod
    def evaluate_frame(self, rule_input: RuleInput) -> Decision | None:
        """Return the rule's decision for a frame, if any. Raise `InputError` if the rule fails."""

    @abstractmethod
    def set_enabled(self, enabled: bool) -> None:
        """Enable or disable the rule, and reset all state except its count and cooldown."""

    def close(self) -> None:  # noqa: B027
        """Release the rule's resources."""

    def _can_fire(self, rule_input: RuleInput) -> bool:
        rule = self.rule
        return (
            self.fire_count < (rule.max_fires or math.inf)
            and rule_input.elapsed_s - self._last_fired_s >= rule.cooldown_s - TIME_TOLERANCE_S
            and (self._last_decision is None or not self._is_in_progress(self._last_decision))
            and (
                not rule.min_cells
                or (rule_input.is_steady and len(rule_input.cells) >= rule.min_cells)
            )
        )

    def _is_in_progress(self, decision: Decision) -> bool:
        return not decision.completion.done()

    def _record_firing(self, decision: Decision, rule_input: RuleInput) -> None:
        self.fire_count += 1
        self._last_fired_s = rule_input.elapsed_s
        self._last_decision = decision


class DeclarativeTrigger(Trigger):
    """A TOML rule. It fires on the rising edge of its condition, per field and per cell."""

    def __init__(self, rule: Rule, condition_spec: ConditionSpec) -> None:
        super().__init__(rule)
        self._condition_spec = condition_spec
        self._is_per_cell = condition_spec.has_target_cell
        self._is_per_field = any(spec.stat for spec in condition_spec.iter_conditions())
        filters = [spec.cell for spec in condition_spec.iter_conditions() if spec.cell]
        self._reported_measures = [*_REPORTED_KINEMATICS]
        self._reported_measures += filter(None, (cell_filter.measure for cell_filter in filters))
        self._field = 0
        self._last_off_decision: Decision | None = None
        self.set_enabled(rule.enabled)

    @override
    def set_enabled(self, enabled: bool) -> None:
        self.is_enabled = enabled
        self._condition = create_condition_evaluator(self._condition_spec, self.rule.min_cells)
        self._is_armed = True
        self._is_active = False
        self._targeted_ids: IntArray = np.empty(0, np.int64)

    @override
    def evaluate_frame(self, rule_input: RuleInput) -> Decision | None:
        rule, result = self.rule, rule_input.result
        if self._is_per_field and result.view.field != self._field:
            self._field = result.view.field
            self._is_armed = True
        outcome = self._condition.evaluate_frame(rule_input)
        if outcome.is_satisfied is False:
            was_active = self._is_active
            self._is_active = False
            self._is_armed = True
            if was_active and rule.when_off:
                values = outcome.values | {"holds": False}
                decision = Decision(rule.when_off, rule.name, result.frame, result.t_s, values)
                decision.predecessor = _select_unfinished(self._last_decision)
                self._last_off_decision = decision
                return decision
        if not outcome.is_satisfied or not (self._is_armed or self._is_per_cell or rule.repeat):
            return None
        if not self._can_fire(rule_input):
            return None
        decision = Decision(rule.do, rule.name, result.frame, result.t_s, dict(outcome.values))
        if outcome.cell_ids is not None and not self._assign_target_cell(
            decision, outcome.cell_ids, rule_input
        ):
            return None
        decision.predecessor = _select_unfinished(self._last_off_decision)
        self._is_active = True
        self._is_armed = self._condition.consume_timer(rule_input.elapsed_s)
        if self._is_armed:
            self._targeted_ids = self._targeted_ids[:0]
        self._record_firing(decision, rule_input)
        return decision

    def _assign_target_cell(
        self, decision: Decision, candidate_ids: IntArray, rule_input: RuleInput
    ) -> bool:
        """Set `decision.cell` to a detected, untargeted candidate. Return False if none exists."""
        cells, result = rule_input.cells, rule_input.result
        if not self.rule.repeat:
            candidate_ids = np.setdiff1d(candidate_ids, self._targeted_ids, assume_unique=True)
        rows = np.flatnonzero(np.isin(cells.id, candidate_ids) & ~cells.coasting)
        if not len(rows):
            return False
        row = select_target_cell(result, rows)
        decision.cell = TargetCell(
            int(cells.id[row]), float(cells.x_px[row]), float(cells.y_px[row])
        )
        columns: dict[str, NDArray[Any]] = {
            **{name: CELL_MEASURES[name](result) for name in self._reported_measures},
            **{f"intensity_{name}": result.intensity(name) for name in result.intensities},
            "x_px": cells.x_px,
            "y_px": cells.y_px,
        }
        for name, column in columns.items():
            decision.values[f"cell_{name}"] = None if np.isnan(column[row]) else float(column[row])
        live_ids = self._targeted_ids[np.isin(self._targeted_ids, result.tracks.id)]
        self._targeted_ids = np.append(live_ids, cells.id[row])
        return True


def _select_unfinished(decision: Decision | None) -> Decision | None:
    return None if decision is None or decision.completion.done() else decision


class _PendingCall(NamedTuple):
    """A call of a Python rule, and the frame that it was given."""

    future: Future[tuple[AnyAction, ...]]
    frame_index: int
    t_s: float
    cell_count: int


class PythonTrigger(Trigger):
    """A Python rule. It is called for each frame that arrives while it is idle.

    Args:
        rule: The rule's settings.
        script_path: File that defines `rule(sample)`.
        is_blocking: Wait for each call, so that a recording always gives the same decisions.
    """

    def __init__(self, rule: Rule, script_path: Path, *, is_blocking: bool) -> None:
        super().__init__(rule)
        self._script_path = script_path
        self._is_blocking = is_blocking
        self.process: PythonRuleProcess | None = None
        self._stopped_processes: deque[PythonRuleProcess] = deque(maxlen=_MAX_STOPPED_PROCESSES)
        """Recent processes that may still be exiting, for `close` to wait for."""
        self._pending_call: _PendingCall | None = None
        self.set_enabled(rule.enabled)

    @override
    def set_enabled(self, enabled: bool) -> None:
        if self.process is not None:
            self.process.close(wait=False)
            self._stopped_processes.append(self.process)
        self.is_enabled = enabled
        self._pending_call = None
        self.process = (
            PythonRuleProcess(self._script_path, self.rule.timeout_s) if enabled else None
        )

    @override
    def close(self) -> None:
        self.set_enabled(False)
        for process in self._stopped_processes:
            process.close()

    @override
    def evaluate_frame(self, rule_input: RuleInput) -> Decision | None:
        if self.process is None or not (self._is_blocking or self.process.load_future.done()):
            return None
        self.process.load_future.result()
        if self._pending_call is None and self._should_call_rule(rule_input):
            self._pending_call = _PendingCall(
                future=self.process.request_actions(rule_input),
                frame_index=rule_input.result.frame,
                t_s=rule_input.result.t_s,
                cell_count=rule_input.stats.cells,
            )
            if self._is_blocking:
                wait([self._pending_call.future])
        if (call := self._pending_call) is None or not call.future.done():
            return None
        self._pending_call = None
        if not (actions := call.future.result()) or not rule_input.is_actionable:
            return None
        values = {"cells": call.cell_count}
        decision = Decision(actions, self.rule.name, call.frame_index, call.t_s, values)
        self._record_firing(decision, rule_input)
        return decision

    @override
    def _is_in_progress(self, decision: Decision) -> bool:
        """Exclude a final routine, which the script must be able to stop or replace."""
        is_in_final_routine = decision.routine_index == len(decision.actions) - 1
        return not (is_in_final_routine or decision.completion.done())

    def _should_call_rule(self, rule_input: RuleInput) -> bool:
        # `_can_fire` checks an explicit `min_cells`.
        has_enough_cells = (
            self.rule.min_cells is not None or len(rule_input.cells) >= DEFAULT_MIN_CELL_COUNT
        )
        return rule_input.is_steady and has_enough_cells and self._can_fire(rule_input)


def create_trigger(rule: Rule, *, is_blocking: bool) -> Trigger:
    """Create the trigger of a rule. `is_blocking` applies to a `PythonTrigger`."""
    if rule.python is not None:
        return PythonTrigger(rule, rule.python, is_blocking=is_blocking)
    assert rule.when is not None
    return DeclarativeTrigger(rule, rule.when)
