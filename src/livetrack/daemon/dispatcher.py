"""Execution of the decisions of rules, commands and routines."""

import itertools
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeGuard

from livetrack.core.events import EventQueue
from livetrack.core.threads import run_in_daemon_thread
from livetrack.daemon.decision_log import DecisionLog
from livetrack.daemon.handlers import ACTION_HANDLERS, RunContext, check_action
from livetrack.daemon.plugin_actions import RunActionContext
from livetrack.daemon.routines import SURVEY_DECISION_KEY, RoutineRunner
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.session import SampleSession
from livetrack.daemon.state import RunStateMachine
from livetrack.daemon.supervisor import DeviceSupervisor
from livetrack.daemon.tasks import Coroutine, TaskScheduler, await_future
from livetrack.daemon.telemetry import StreamSink
from livetrack.daemon.waits import RunWaits
from livetrack.errors import ConfigurationError, InputError, StateError
from livetrack.plugin.parts import ContextAction, PluginAction, perform_action
from livetrack.rules.actions import AnyAction, PulseLight, SurveyFields, Wait, get_traits
from livetrack.rules.decisions import ActionOutcome, Decision

MAX_PENDING_DECISIONS = 32
"""Maximum number of decisions that wait for the devices or for plugins."""
MAX_WAIT_ACTIONS = 256
"""Maximum number of `wait` actions in progress."""


class ActionDispatcher:
    """Checks each action of a decision, and routes it to its thread by its traits.

    Only the analysis thread uses it, and it never waits. With `dry_run`, actions are checked and
    reported but not executed.
    """

    def __init__(
        self,
        *,
        state: RunStateMachine,
        events: EventQueue,
        scheduler: TaskScheduler,
        supervisor: DeviceSupervisor,
        session: SampleSession,
        run_sink: RunSink,
        stream_sink: StreamSink,
        decision_log: DecisionLog,
        dry_run: bool,
    ) -> None:
        self.dry_run = dry_run
        self.awaited_futures: set[Future[None]] = set()
        """One future for each decision that is waiting."""
        stage = supervisor.instrument.stage if supervisor.instrument else None
        self.routines = RoutineRunner(stage, session, events, stream_sink, self.dispatch_decision)
        self.waits = RunWaits(state)
        self.wait_action_count = 0
        self._state = state
        self._events = events
        self._scheduler = scheduler
        self._supervisor = supervisor
        self._session = session
        self._run_sink = run_sink
        self._decision_log = decision_log
        self._decision_ids = itertools.count(1)

    def dispatch_decision(self, decision: Decision, *, is_firing: bool = False) -> Future[None]:
        """Assign an id to a decision and start to execute it.

        Args:
            decision: The actions, which run in order, each to its end, until one fails.
            is_firing: A rule made the decision, so record that before any outcome.

        Returns:
            The decision's `completion`.
        """
        decision.id = next(self._decision_ids)
        if is_firing:
            self._decision_log.record_firing(decision)
        self._scheduler.start_task(self._execute_decision(decision), decision.completion)
        return decision.completion

    def check_limits(self, action: AnyAction) -> None:
        """Raise `InputError` if the action could never run on this source."""
        if (instrument := self._supervisor.instrument) is not None:
            check_action(action, instrument.constraints)
        elif get_traits(action).uses_devices and not self.dry_run:
            raise ConfigurationError(
                "This source provides only frames, and has no devices to drive; to see what rules "
                "would do, use `dry_run`."
            )

    def _execute_decision(self, decision: Decision) -> Coroutine[None]:
        """Check all actions, then execute them in order. An `InputError` rejects the remainder."""
        yield from _wait_for_predecessor(decision)
        run = self._create_run_context(decision)
        reported_count = 0
        try:
            for action in decision.actions:
                self._check_permitted(action)
            plugin_context = yield from self._create_plugin_context(run)
            pending_end: Coroutine[object] | None = None
            for step in self._iter_steps(decision.actions):
                if pending_end is not None:
                    yield from pending_end
                if reported_count and not self.dry_run:
                    yield from self._prepare_next_action(step[0], run)
                if self._uses_executor(step[0]):
                    reported_count += len(step)  # The executor records their outcomes.
                    yield from self._execute_on_devices(step, decision)
                    pending_end = self.wait_for_pulse(step[-1], run.generation)
                    continue
                pending_end = yield from self._start_in_run(step[0], run, plugin_context)
                reported_count += 1
                if pending_end is not None and _is_long_running(step[0]):
                    yield from self._finish_long_action(reported_count - 1, pending_end, decision)
                    pending_end = None
                else:
                    self._record_success(step[0], decision)
        except InputError as error:
            for action in decision.actions[reported_count:]:
                outcome = ActionOutcome(decision, action, "refused", str(error))
                self._decision_log.record_outcome(outcome)
            raise

    def _iter_steps(self, actions: tuple[AnyAction, ...]) -> Iterator[list[AnyAction]]:
        """Yield single actions, and consecutive device actions up to a pulse as one step."""
        step: list[AnyAction] = []
        for action, following in itertools.zip_longest(actions, actions[1:]):
            step.append(action)
            is_joinable = self._uses_executor(action) and not _is_awaited_pulse(action)
            if not (is_joinable and following is not None and self._uses_executor(following)):
                yield step
                step = []

    def _create_run_context(self, decision: Decision) -> RunContext:
        return RunContext(
            decision=decision,
            state=self._state,
            events=self._events,
            session=self._session,
            run_sink=self._run_sink,
            routines=self.routines,
            waits=self.waits,
            generation=self._state.generation,
        )

    def _create_plugin_context(self, run: RunContext) -> Coroutine[RunActionContext | None]:
        """Return the context of a decision's `ContextAction`s, or None if it has none."""
        actions = run.decision.actions
        if self.dry_run or not any(isinstance(action, ContextAction) for action in actions):
            return None
        yield from self.waits.wait_until(lambda: self.waits.current_frame, run.generation)
        assert self.waits.current_frame is not None

        def execute_request(request: Decision) -> Coroutine[None]:
            self.waits.check_not_interrupted(run.generation)
            yield from await_future(self.dispatch_decision(request))

        return RunActionContext(
            run.decision,
            self.waits.current_frame.frame,
            self._session,
            self._supervisor.instrument,
            lambda request: self._scheduler.submit_task(execute_request(request)),
        )

    def _prepare_next_action(self, action: AnyAction, run: RunContext) -> Coroutine[None]:
        """Check the state again after an earlier action, during which a hold may have begun."""
        if run.decision.is_superseded:
            raise StateError("The rule's condition changed before this action started.")
        traits = get_traits(action)
        if traits.is_external:
            self._check_permitted(action)
        elif traits.uses_devices:
            self.waits.check_not_interrupted(run.generation)
        if isinstance(action, SurveyFields):  # It must not count frames from before a move.
            yield from self.waits.wait_for_fresh_frame(run.generation)

    def _uses_executor(self, action: AnyAction) -> bool:
        traits = get_traits(action)
        return traits.uses_devices and not (traits.is_routine or self.dry_run)

    def _check_permitted(self, action: AnyAction) -> None:
        if self.dry_run and self._supervisor.instrument is None:
            return
        self.check_limits(action)
        traits = get_traits(action)
        hold = self._state.hold
        if traits.uses_devices or traits.is_external:
            if hold == "halted":
                raise StateError("The microscope is halted; resume first.")
            if len(self.awaited_futures) >= MAX_PENDING_DECISIONS:
                raise StateError(
                    f"{MAX_PENDING_DECISIONS} decisions are waiting for the devices; try again "
                    "later."
                )
        if isinstance(action, Wait) and self.wait_action_count >= MAX_WAIT_ACTIONS:
            raise StateError(f"{MAX_WAIT_ACTIONS} wait actions are in progress; try again later.")
        if (traits.needs_running_camera or isinstance(action, ContextAction)) and hold:
            raise StateError(f"The run is {hold}; resume first.")
        if traits.needs_run_directory and not self.dry_run:
            self._run_sink.get_recorder()

    def _execute_on_devices(self, actions: list[AnyAction], decision: Decision) -> Coroutine[None]:
        assert self._supervisor.executor is not None
        moves_stage = any(get_traits(action).moves_stage for action in actions)
        if moves_stage and SURVEY_DECISION_KEY not in decision.values:
            self.routines.stop_routine("Another action moved the stage.")
        yield from self._await_action(self._supervisor.executor.submit_actions(decision, actions))

    def wait_for_pulse(self, action: AnyAction, generation: int) -> Coroutine[None]:
        """Wait until the light is off, if the action is a pulse that has `wait`."""
        if _is_awaited_pulse(action) and (instrument := self._supervisor.instrument):
            is_active = partial(instrument.lights.is_pulse_active, action.light)
            yield from self.waits.wait_until(lambda: not is_active(), generation)

    def _start_in_run(
        self, action: AnyAction, run: RunContext, plugin_context: RunActionContext | None
    ) -> Coroutine[Coroutine[object] | None]:
        """Start an action that does not use the device thread.

        Returns:
            A coroutine that waits for the action's end, or None if it has ended.
        """
        if self.dry_run:
            return None
        if isinstance(action, PluginAction):
            perform = partial(perform_action, action, plugin_context)
            yield from self._await_action(run_in_daemon_thread(perform))
            return None
        apply_to_run = ACTION_HANDLERS[type(action)].apply_to_run
        assert apply_to_run is not None
        return apply_to_run(action, run)

    def _finish_long_action(
        self, action_index: int, pending_end: Coroutine[object], decision: Decision
    ) -> Coroutine[None]:
        """Wait for the end of a routine or a `wait`, and only then record its outcome."""
        action = decision.actions[action_index]
        decision.is_waiting = True
        decision.routine_index = action_index if get_traits(action).is_routine else None
        self.wait_action_count += isinstance(action, Wait)
        outcome = ActionOutcome(decision, action, "cancelled", "The run ended.")
        try:
            yield from pending_end
            outcome = ActionOutcome(decision, action, "applied")
        except InputError as error:
            outcome = ActionOutcome(decision, action, "cancelled", str(error))
            raise
        finally:
            decision.routine_index = None
            self.wait_action_count -= isinstance(action, Wait)
            self._decision_log.record_outcome(outcome)

    def _record_success(self, action: AnyAction, decision: Decision) -> None:
        outcome = ActionOutcome(decision, action, "applied")
        if self.dry_run:
            outcome = ActionOutcome(decision, action, "skipped", "This is a dry run.")
        self._decision_log.record_outcome(outcome)

    def _await_action(self, future: Future[None]) -> Coroutine[None]:
        self.awaited_futures.add(future)
        try:
            yield from await_future(future)
        finally:
            self.awaited_futures.remove(future)


def _wait_for_predecessor(decision: Decision) -> Coroutine[None]:
    """Keep a rule's `do` and `when_off` in order. A routine does not delay what may stop it."""
    predecessor, decision.predecessor = decision.predecessor, None
    if predecessor is not None:
        while not predecessor.completion.done() and predecessor.routine_index is None:
            yield None
        predecessor.is_superseded = True


def _is_awaited_pulse(action: AnyAction) -> TypeGuard[PulseLight]:
    return isinstance(action, PulseLight) and action.wait


def _is_long_running(action: AnyAction) -> bool:
    return isinstance(action, Wait) or get_traits(action).is_routine
