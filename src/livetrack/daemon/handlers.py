"""The table of the functions that validate and execute each built-in action."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from livetrack.acquire.micromanager.history import SettingChange
from livetrack.control import device_actions as devices
from livetrack.control.autofocus import check_autofocus, run_autofocus
from livetrack.control.executor import DeviceContext, DeviceHandler
from livetrack.control.limits import ActionConstraints
from livetrack.control.parameters import ParameterWrite
from livetrack.control.sequence import acquire_sequence
from livetrack.core.events import EventQueue
from livetrack.daemon.routines import RoutineRunner
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.session import SampleSession
from livetrack.daemon.state import RunStateMachine
from livetrack.daemon.tasks import Coroutine, await_future
from livetrack.daemon.waits import RunWaits
from livetrack.rules import actions
from livetrack.rules.decisions import Decision
from livetrack.rules.image_requests import (
    ImageRequest,
    build_sequence_requests,
    build_snapshot_requests,
)


class RunContext(NamedTuple):
    """The objects that an action uses on the analysis thread."""

    decision: Decision
    state: RunStateMachine
    events: EventQueue
    session: SampleSession
    run_sink: RunSink
    routines: RoutineRunner
    waits: RunWaits
    generation: int
    """That of `state` when the decision was made."""


@dataclass(frozen=True, kw_only=True)
class ActionHandler[A](DeviceHandler[A]):
    """The functions that check and execute one type of action."""

    apply_to_run: Callable[[A, RunContext], Coroutine[object] | None] | None = None
    """For a routine, or an action without `uses_devices`. It must not block. If the action takes
    time, it returns a coroutine that waits for its end."""


def check_action(action: actions.AnyAction, constraints: ActionConstraints) -> None:
    """Raise `InputError` if the action's values violate the constraints. No device is called."""
    if handler := ACTION_HANDLERS.get(type(action)):  # A plugin's action has no limits.
        handler.check_limits(action, constraints)


def _check_image_requests(requests: Iterable[ImageRequest], constraints: ActionConstraints) -> None:
    for request in requests:
        for setting in request.settings:
            check_action(setting, constraints)
        if request.autofocus is not None:
            check_action(request.autofocus, constraints)


def _check_snapshot(action: actions.AcquireSnapshot, constraints: ActionConstraints) -> None:
    _check_image_requests(build_snapshot_requests(action), constraints)


def _check_sequence(action: actions.RunSequence, constraints: ActionConstraints) -> None:
    _check_image_requests(build_sequence_requests(action), constraints)


def _resolve_write(action: actions.RevertibleAction, context: DeviceContext) -> ParameterWrite:
    resolve_write = ACTION_HANDLERS[type(action)].resolve_write
    assert resolve_write is not None
    return resolve_write(action, context)


def _acquire_snapshot(action: actions.AcquireSnapshot, context: DeviceContext) -> SettingChange:
    requests = build_snapshot_requests(action)
    return acquire_sequence(
        requests, _resolve_write, context, should_measure=True, should_save=action.save
    )


def _run_sequence(action: actions.RunSequence, context: DeviceContext) -> SettingChange:
    requests = build_sequence_requests(action)
    return acquire_sequence(
        requests, _resolve_write, context, should_measure=False, should_save=True
    )


def _start_recording(action: actions.StartRecording, run: RunContext) -> None:
    run.run_sink.get_recorder().start(action.before_s, action.for_s)


def _request_analysis(action: actions.RunAnalyser, run: RunContext) -> Coroutine[None]:
    run.session.analyser_scheduler.request_analysis(action.analyser)
    return run.waits.wait_for_fresh_frame(run.generation)


def _wait_for_end(action: actions.Wait, run: RunContext) -> Coroutine[None]:
    if action.mark is not None:
        return run.waits.wait_for_mark(action.mark, run.generation)
    return run.waits.wait_for_duration(action.for_s or 0, run.generation)


ACTION_HANDLERS: dict[type, ActionHandler[Any]] = {
    actions.SetExposure: ActionHandler(
        check_limits=devices.check_exposure, resolve_write=devices.resolve_exposure
    ),
    actions.SetFrameRate: ActionHandler(
        check_limits=devices.check_frame_rate, resolve_write=devices.resolve_frame_rate
    ),
    actions.SetRoi: ActionHandler(
        check_limits=devices.check_roi, resolve_write=devices.resolve_roi
    ),
    actions.SetBinning: ActionHandler(
        check_limits=devices.check_binning, resolve_write=devices.resolve_binning
    ),
    actions.SetChannel: ActionHandler(
        check_limits=devices.check_channel, resolve_write=devices.resolve_channel
    ),
    actions.SetProperty: ActionHandler(
        check_limits=devices.check_property, resolve_write=devices.resolve_property
    ),
    actions.SetShutter: ActionHandler(
        check_limits=devices.check_shutter, resolve_write=devices.resolve_shutter
    ),
    actions.MoveXY: ActionHandler(
        check_limits=devices.check_xy_move, resolve_write=devices.resolve_xy_move
    ),
    actions.MoveZ: ActionHandler(
        check_limits=devices.check_z_move, resolve_write=devices.resolve_z_move
    ),
    actions.MoveToNextField: ActionHandler(
        check_limits=devices.check_stage, resolve_write=devices.resolve_next_field
    ),
    actions.RunAutofocus: ActionHandler(check_limits=check_autofocus, drive_devices=run_autofocus),
    actions.PulseLight: ActionHandler(
        check_limits=devices.check_pulse, drive_devices=devices.start_pulse
    ),
    actions.AcquireSnapshot: ActionHandler(
        check_limits=_check_snapshot,
        drive_devices=_acquire_snapshot,
        apply_to_run=lambda action, run: await_future(run.run_sink.get_recorder().snapshot()),
    ),
    actions.RunSequence: ActionHandler(check_limits=_check_sequence, drive_devices=_run_sequence),
    actions.StartRecording: ActionHandler(apply_to_run=_start_recording),
    actions.StopRecording: ActionHandler(
        apply_to_run=lambda action, run: run.run_sink.get_recorder().stop()
    ),
    actions.FollowCell: ActionHandler(
        check_limits=devices.check_stage,
        apply_to_run=lambda action, run: await_future(
            run.routines.start_following(action, run.decision)
        ),
    ),
    actions.SurveyFields: ActionHandler(
        check_limits=devices.check_stage,
        apply_to_run=lambda action, run: await_future(
            run.routines.start_survey(action, run.decision)
        ),
    ),
    actions.StopStage: ActionHandler(
        apply_to_run=lambda action, run: run.routines.stop_routine("A stop was requested.")
    ),
    actions.RunAnalyser: ActionHandler(apply_to_run=_request_analysis),
    actions.AddMark: ActionHandler(
        apply_to_run=lambda action, run: run.events.emit_event("mark", action.text)
    ),
    actions.StartPhase: ActionHandler(
        apply_to_run=lambda action, run: run.events.emit_event("phase_started", action.name)
    ),
    actions.Wait: ActionHandler(apply_to_run=_wait_for_end),
    actions.StopRun: ActionHandler(apply_to_run=lambda action, run: run.state.request_stop()),
}
