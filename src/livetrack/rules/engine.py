"""The rule engine, which turns results into decisions for live runs and for recordings."""

import math
from collections import deque
from collections.abc import Callable, Iterator

from livetrack.core.events import RunEvent
from livetrack.errors import ConfigurationError, InputError
from livetrack.motility.records import FieldStats
from livetrack.pipeline.result import Result
from livetrack.rules.conditions import RuleInput
from livetrack.rules.decisions import Decision
from livetrack.rules.schema import RuleSet
from livetrack.rules.triggers import PythonTrigger, Trigger, create_trigger

MIN_SETTLED_DURATION_S = 0.5
"""Time that the tracker needs after the view settles to find all cells."""
_MAX_PENDING_EVENTS = 1000


class RuleEngine:
    """Evaluator of a set of rules. It must be closed.

    Args:
        rules: The initial rules.
        report_fault: Receives a message for each rule that fails and is disabled.
        is_blocking: Wait for each call of a Python rule.
    """

    def __init__(
        self, rules: RuleSet, report_fault: Callable[[str], object], *, is_blocking: bool
    ) -> None:
        self.rules = RuleSet()
        self.triggers: dict[str, Trigger] = {}
        """The state of each rule, by name."""
        self._report_fault = report_fault
        self._is_blocking = is_blocking
        self._first_frame_s = math.inf
        self._warm_up_start_s = math.inf
        self._settled_since_s = math.inf
        self._pending_events: deque[RunEvent] = deque(maxlen=_MAX_PENDING_EVENTS)
        self._phase: str | None = None
        self.replace_rules(rules)

    def wait_for_python_rules(self) -> None:
        """Wait until the Python rules have loaded, and raise `PluginError` if one fails to."""
        for trigger in self.triggers.values():
            if isinstance(trigger, PythonTrigger) and trigger.process is not None:
                trigger.process.load_future.result()

    def get_active_rules(self) -> RuleSet:
        """Return the rules with their current `enabled` values."""
        current_rules = tuple(trigger.rule for trigger in self.triggers.values())
        return self.rules.model_copy(update={"rule": current_rules})

    def replace_rules(self, rules: RuleSet, *, restart_python: bool = False) -> None:
        """Replace the rules. An unchanged rule keeps its count, cooldown and state.

        Args:
            rules: The new rules.
            restart_python: Restart unchanged Python rules too, so that they reload their scripts.
        """
        previous_triggers = self.triggers
        self.rules = rules
        self.triggers = {}
        for rule in rules.rule:
            trigger = previous_triggers.get(rule.name)
            if trigger is None or trigger.rule != rule.model_copy(
                update={"enabled": trigger.rule.enabled}
            ):
                self.triggers[rule.name] = create_trigger(rule, is_blocking=self._is_blocking)
                continue
            self.triggers[rule.name] = previous_triggers.pop(rule.name)
            was_enabled = trigger.rule.enabled
            trigger.rule = rule
            if rule.enabled != was_enabled or (restart_python and rule.python is not None):
                _reset_trigger(trigger, rule.enabled)
        for trigger in previous_triggers.values():
            trigger.close()

    def set_rule_enabled(self, name: str, enabled: bool) -> None:
        """Enable or disable the rule with this name."""
        if (trigger := self.triggers.get(name)) is None:
            names = ", ".join(self.triggers) or "none"
            raise ConfigurationError(f"There is no rule {name!r:.60}. The rules are: {names}.")
        if enabled != trigger.is_enabled:
            _reset_trigger(trigger, enabled)
            trigger.rule = trigger.rule.model_copy(update={"enabled": enabled})

    def record_event(self, event: RunEvent) -> None:
        """Keep an event for the conditions of the next evaluation."""
        if event.kind in ("phase_started", "phase_ended"):
            self._phase = event.message if event.kind == "phase_started" else None
        if self.triggers:
            self._pending_events.append(event)

    def restart_warm_up(self) -> None:
        """Start a new warm-up period at the next frame."""
        self._warm_up_start_s = self._settled_since_s = math.inf

    def evaluate_rules(
        self, result: Result, get_stats: Callable[[], FieldStats], age_s: float = 0.0
    ) -> Iterator[Decision]:
        """Yield each decision for a frame as soon as it is made.

        Args:
            result: Analysis of the frame.
            get_stats: Returns the field's rolling statistics, if a rule needs them.
            age_s: Time since the frame arrived.
        """
        t_s = result.t_s
        self._first_frame_s = min(self._first_frame_s, t_s)
        self._warm_up_start_s = min(self._warm_up_start_s, t_s)
        self._settled_since_s = min(self._settled_since_s, t_s) if result.view.settled else math.inf
        is_warmed_up = t_s - self._warm_up_start_s >= self.rules.warm_up_s
        rule_input = RuleInput(
            result,
            get_stats,
            elapsed_s=t_s - self._first_frame_s,
            is_actionable=is_warmed_up and age_s <= self.rules.stale_ms / 1000,
            is_steady=t_s - self._settled_since_s >= MIN_SETTLED_DURATION_S,
            events=tuple(self._pending_events),
            phase=self._phase,
        )
        self._pending_events.clear()
        for trigger in self.triggers.values():
            try:
                if trigger.is_enabled and (decision := trigger.evaluate_frame(rule_input)):
                    yield decision
            except InputError as error:
                trigger.set_enabled(False)
                trigger.fault = str(error)
                self._report_fault(f"Rule {trigger.rule.name!r} is switched off. {error}")

    def close(self) -> None:
        """End the processes of the Python rules."""
        for trigger in self.triggers.values():
            trigger.close()


def _reset_trigger(trigger: Trigger, enabled: bool) -> None:
    trigger.set_enabled(enabled)
    trigger.fault = None
