"""Evaluation of the rules on each frame of a live run."""

import time
from concurrent.futures import wait
from functools import partial

from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.core.events import EventQueue
from livetrack.daemon.dispatcher import ActionDispatcher
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.session import SampleSession
from livetrack.daemon.state import RunStateMachine
from livetrack.errors import ConfigurationError, InputError
from livetrack.pipeline.result import Result
from livetrack.rules.actions import StartRecording
from livetrack.rules.engine import RuleEngine
from livetrack.rules.schema import RuleSet

_DEVICE_YIELD_S = 0.001
"""Maximum delay of a frame's publication in favour of a device action that the frame caused."""


class RuleSink:
    """Passes results to the rule engine, and its decisions to the dispatcher. It must be closed.

    With `has_profile`, rules are checked against the limits when they are set. Without it, as in a
    replay, their device actions are refused when they fire.
    """

    def __init__(
        self,
        *,
        state: RunStateMachine,
        events: EventQueue,
        session: SampleSession,
        run_sink: RunSink,
        dispatcher: ActionDispatcher,
        has_profile: bool,
    ) -> None:
        self.engine = RuleEngine(RuleSet(), partial(events.emit_event, "fault"), is_blocking=False)
        self._state = state
        self._session = session
        self._run_sink = run_sink
        self._dispatcher = dispatcher
        self._has_profile = has_profile

    def set_rules(self, rules: RuleSet, *, restart_python: bool = False) -> None:
        """Replace the active rules, unless one of them could violate a limit.

        Args:
            rules: The new rules.
            restart_python: Reload the files of unchanged Python rules.
        """
        rules.check_preset(self._session.preset)
        if self._has_profile:
            self._check_limits(rules)
        self.engine.replace_rules(rules, restart_python=restart_python)
        pre_trigger_s = max(
            (action.before_s for action in rules.actions if isinstance(action, StartRecording)),
            default=0,
        )
        self._run_sink.set_rules(
            rules.model_dump(mode="json", exclude_defaults=True) or None,
            pre_trigger_s=0 if self._dispatcher.dry_run else pre_trigger_s,
        )

    def consume_result(self, result: Result, timed_frame: TimedFrame) -> None:
        """Evaluate the rules on a frame's result, and dispatch their decisions."""
        if not self.engine.triggers or self._state.hold or timed_frame.frame.uncertain:
            return
        age_s = time.perf_counter() - timed_frame.arrived_s
        earlier_futures = self._dispatcher.awaited_futures.copy()
        get_stats = self._session.pipeline.get_field_statistics
        for decision in self.engine.evaluate_rules(result, get_stats, age_s):
            self._dispatcher.dispatch_decision(decision, is_firing=True)
        if new_futures := self._dispatcher.awaited_futures - earlier_futures:
            # Otherwise the device thread would compete for the GIL after every driver call.
            wait(new_futures, _DEVICE_YIELD_S)

    def close(self) -> None:
        """End the processes of the Python rules."""
        self.engine.close()

    def _check_limits(self, rules: RuleSet) -> None:
        for rule in rules.rule:
            for action in rule.actions:
                try:
                    self._dispatcher.check_limits(action)
                except InputError as error:
                    message = f"Rule {rule.name!r}, {action.action}: {error}"
                    raise ConfigurationError(message) from error
