"""The state machine, the task scheduler and the table of action handlers."""

from concurrent.futures import Future

import pytest

from livetrack.daemon.handlers import ACTION_HANDLERS
from livetrack.daemon.state import RunPhase, RunStateMachine
from livetrack.daemon.tasks import TaskScheduler, await_future
from livetrack.errors import LimitError, StateError
from livetrack.rules.actions import ACTION_TYPES


@pytest.fixture
def state():
    machine = RunStateMachine()
    machine.advance_phase(RunPhase.RUNNING)
    return machine


def test_halt_is_not_lowered_by_later_pause(state):
    state.enter_hold("halted")
    state.enter_hold("paused")
    assert state.run_state == "halted"
    with state.release_hold(state.generation) as hold:
        assert hold == "halted"
    assert state.run_state == "running"


def test_release_is_refused_after_newer_hold(state):
    state.enter_hold("paused")
    generation = state.generation
    state.enter_hold("halted")
    with pytest.raises(StateError), state.release_hold(generation):
        pass
    assert state.hold == "halted"


def test_hold_persists_if_release_fails(state):
    state.enter_hold("paused")
    with pytest.raises(LimitError), state.release_hold(state.generation):
        raise LimitError("The dose is exhausted.")
    assert state.hold == "paused"


def test_shutdown_cannot_be_reversed(state):
    assert state.advance_phase(RunPhase.DRAINING)
    assert not state.advance_phase(RunPhase.RUNNING)
    assert not state.enter_hold("paused")
    with pytest.raises(StateError), state.release_hold(state.generation):
        pass
    assert state.hold == "halted"


def test_scheduler_resumes_task_when_its_future_is_done():
    scheduler = TaskScheduler()
    awaited = Future()
    completion = scheduler.submit_task(await_future(awaited))
    scheduler.advance_tasks()
    assert not completion.done()
    awaited.set_result(7)
    scheduler.advance_tasks()
    assert completion.result(0) == 7


def test_scheduler_contains_bug_only_in_submitted_task():
    scheduler = TaskScheduler()
    failed = Future()
    failed.set_exception(ZeroDivisionError())
    completion = scheduler.submit_task(await_future(failed))
    scheduler.advance_tasks()
    assert isinstance(completion.exception(0), ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        scheduler.start_task(await_future(failed), Future())


def test_scheduler_cancels_suspended_and_queued_tasks():
    scheduler = TaskScheduler()
    suspended = Future()
    scheduler.start_task(await_future(Future()), suspended)
    queued = scheduler.submit_task(await_future(Future()))
    error = StateError("The run ended.")
    scheduler.cancel_tasks(error)
    assert suspended.exception(0) is queued.exception(0) is error


@pytest.mark.parametrize("action_type", ACTION_TYPES.values())
def test_action_has_handler_that_matches_its_traits(action_type):
    handler = ACTION_HANDLERS[action_type]
    traits = action_type.traits
    if traits.uses_devices and not traits.is_routine:
        assert (handler.resolve_write is None) != (handler.drive_devices is None)
    else:
        assert handler.apply_to_run is not None
    assert handler.resolve_write or not traits.is_batchable
