"""Checks that drive the microscope: each permitted action is applied, read back and undone."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

from pydantic import JsonValue

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.control.limits import LightLimits
from livetrack.daemon.doctor.quirks import check_quirks
from livetrack.daemon.doctor.result import Check, CheckResult, CheckStatus, run_check
from livetrack.daemon.doctor.session import DeviceSession, FrameRecord
from livetrack.daemon.doctor.timing import RATE_TOLERANCE, check_stream, measure_fps
from livetrack.daemon.doctor.trials import Reading, Trial, compare_readings, list_trial_planners
from livetrack.errors import DeviceError, InputError
from livetrack.profile import Profile
from livetrack.rules import actions
from livetrack.rules.action_tables import format_action, serialize_action
from livetrack.rules.decisions import ActionOutcome

MAX_PULSE_MS = 100.0
_PULSE_END_TIMEOUT_S = 5.0


def exercise_microscope(source: MicroManagerSource, profile: Profile) -> Iterator[CheckResult]:
    """Stream, try each permitted action, and check that the settings are restored.

    No light is on while a result is yielded. The caller closes the iterator, and then the source.
    """
    core = source.microscope.core
    initial_settings = _read_settings(core)
    with closing(DeviceSession(source, profile)) as session:
        stream_results = list(_run_session_check(session, "stream", partial(check_stream, session)))
        yield from stream_results
        if profile.can_perform_actions:
            fps = stream_results[0].values.get("fps")
            for subject, check in _list_checks(session, fps if isinstance(fps, float) else None):
                yield from _run_session_check(session, subject, check)
    final_settings = _read_settings(core)
    changes = [
        f"{name} from {initial_settings[name]} to {value}"
        for name, value in final_settings.items()
        if not compare_readings(initial_settings.get(name, value), value, 0)
    ]
    if changes:
        yield CheckResult("warn", "restore", f"Changed: {'; '.join(changes)}.")
    else:
        yield CheckResult("ok", "restore", f"All {len(final_settings)} settings are as before.")


def _list_checks(session: DeviceSession, fps: float | None) -> Iterator[tuple[str, Check]]:
    yield "quirks", partial(check_quirks, session, fps)
    for subject, plan_trials in list_trial_planners(session.instrument, fps).items():
        yield subject, partial(_check_trials, session, subject, plan_trials)
    for name, light in session.profile.limits.lights.items():
        yield "pulse", partial(_check_pulse, session, name, light)
    if not session.microscope.is_triggered:  # A single image would block until the trigger.
        yield "sequence", partial(_check_sequence, session)
        for channel in session.profile.limits.channels:
            yield "snapshot", partial(_check_snapshot, session, channel)


def _run_session_check(session: DeviceSession, subject: str, check: Check) -> Iterator[CheckResult]:
    """Run a check, and report the faults that the devices raised meanwhile."""
    yield from run_check(subject, check)
    for message in dict.fromkeys(session.drain_faults()):
        yield CheckResult("FAIL", subject, message)


def _check_trials(
    session: DeviceSession, subject: str, plan_trials: Callable[[], Iterator[Trial]]
) -> Iterator[CheckResult]:
    if subject == "set_frame_rate" and session.microscope.is_triggered:
        yield CheckResult("warn", subject, "Not tried: the trigger sets the rate.")
        return
    if (
        subject == "set_frame_rate"
        and not session.instrument.constraints.camera_control.rate_property
    ):
        yield CheckResult(
            "warn", subject, "Not tried: set camera.rate_property, or remove limits.fps."
        )
        return
    if not (trials := session.call_devices(lambda: list(plan_trials()))):
        yield CheckResult("warn", subject, "Not tried: the limits are too narrow for it.")
    for trial in trials:
        yield from run_check(subject, partial(_check_trial, session, trial))


def _check_trial(session: DeviceSession, trial: Trial) -> Iterator[CheckResult]:
    action = trial.action
    initial = session.call_devices(trial.read_value)
    frame = measured_fps = None
    try:
        outcome = session.perform_action(action)
        reading = session.call_devices(trial.read_value)
        if not isinstance(action, actions.SetShutter):  # The light stays on as briefly as possible.
            frame = session.wait_for_effect(outcome)
        if isinstance(action, actions.SetFrameRate):
            measured_fps = measure_fps(session)
    except InputError:
        session.restore_settings()
        raise
    if trial.undo_action is None:
        session.restore_settings()
    else:
        session.perform_action(trial.undo_action)
    restored = session.call_devices(trial.read_value)

    values = _get_latencies_ms(outcome, frame) | {"action": serialize_action(action)}
    values |= {"initial": initial, "read_back": reading, "restored": restored}  # type: ignore[dict-item]
    status: CheckStatus = "ok"
    parts = [f"read back {_format_reading(reading)} after {values['device_ms']:.0f} ms"]
    if frame is not None:
        parts.append(f"first frame after {values['first_frame_ms']:.0f} ms")
    if isinstance(action, actions.SetFrameRate):
        values["measured_fps"] = measured_fps
    if isinstance(action, actions.SetFrameRate) and measured_fps is not None:
        parts.append(f"measured {measured_fps:.1f} fps")
        # The exposure or the readout can limit the rate, but nothing makes a camera exceed it.
        if abs(measured_fps / action.fps - 1) > RATE_TOLERANCE:
            status = "FAIL" if measured_fps > action.fps else "warn"
    if not compare_readings(reading, trial.expected, trial.tolerance):
        status = "FAIL"
        parts.append(f"expected {_format_reading(trial.expected)}")
    if frame is None and session.frames and _expects_frame(session, action):
        status = "FAIL"
        parts.append("no frame followed")
    if not compare_readings(restored, initial, trial.tolerance):
        status = "FAIL"
        parts.append(f"NOT RESTORED: {_format_reading(restored)} for {_format_reading(initial)}")
    arguments = format_action(action).partition(" ")[2]
    message = ": ".join(filter(None, (arguments, ", ".join(parts))))
    yield CheckResult(status, action.action, message, values)


def _expects_frame(session: DeviceSession, action: actions.BuiltinAction) -> bool:
    return not (session.microscope.is_triggered or isinstance(action, actions.SetShutter))


def _check_pulse(session: DeviceSession, name: str, light: LightLimits) -> Iterator[CheckResult]:
    def read_is_on() -> bool:
        if light.property is None:
            return session.core.getShutterOpen(light.device)
        return not compare_readings(
            session.core.getProperty(light.device, light.property), light.off, 0
        )

    duration_ms = min(MAX_PULSE_MS, light.pulse_ms, 1000 * light.dose_s)
    outcome = session.perform_action(actions.PulseLight(light=name, ms=duration_ms))
    assert outcome.timing is not None
    was_on: bool | None = session.call_devices(read_is_on)
    if not was_on and time.perf_counter() - outcome.timing.start_s >= duration_ms / 1000:
        was_on = None  # The pulse may have ended before the reading.
    while session.call_devices(read_is_on):
        if time.perf_counter() - outcome.timing.end_s > duration_ms / 1000 + _PULSE_END_TIMEOUT_S:
            raise DeviceError(f"{name} is still on after its pulse; TURN IT OFF BY HAND.")
    off_after_ms = 1000 * (time.perf_counter() - outcome.timing.start_s)
    description = {True: "read back on", False: "never on", None: "too short to read back"}[was_on]
    yield CheckResult(
        "FAIL" if was_on is False else "ok",
        "pulse",
        f"light={name} ms={duration_ms:g}: {description}, off after {off_after_ms:.0f} ms",
        _get_latencies_ms(outcome, None) | {"was_on": was_on, "off_after_ms": off_after_ms},
    )


def _check_sequence(session: DeviceSession) -> Iterator[CheckResult]:
    action = actions.RunSequence(sequence={"time_plan": {"interval": 0, "loops": 2}})
    outcome = session.perform_action(action)
    frame = session.wait_for_effect(outcome)
    values = _get_latencies_ms(outcome, frame)
    message = f"{len(session.image_shapes)} single images in {values['device_ms']:.0f} ms"
    if frame is None:
        yield CheckResult("FAIL", "sequence", f"{message}, but no frame followed", values)
    elif set(session.image_shapes) != {frame.shape}:
        yield CheckResult("FAIL", "sequence", f"{message}, but not of the stream's size", values)
    else:
        yield CheckResult("ok", "sequence", message, values)


def _check_snapshot(session: DeviceSession, channel: str) -> Iterator[CheckResult]:
    def read_channel() -> str:
        return session.core.getCurrentConfig(session.core.getChannelGroup())

    initial_channel = session.call_devices(read_channel)
    session.image_shapes.clear()
    outcome = session.perform_action(actions.AcquireSnapshot(channel=channel))
    frame = session.wait_for_effect(outcome)
    values = _get_latencies_ms(outcome, frame)
    problem = None
    if (final_channel := session.call_devices(read_channel)) != initial_channel:
        problem = f"NOT RESTORED: {final_channel} for {initial_channel}"
    elif frame is None:
        problem = "but no frame followed"
    elif session.image_shapes != [frame.shape]:
        problem = "but not of the stream's size"
    message = f"channel={channel}: one image in {values['device_ms']:.0f} ms"
    yield CheckResult(
        "FAIL" if problem else "ok", "snapshot", ", ".join(filter(None, (message, problem))), values
    )


def _get_latencies_ms(outcome: ActionOutcome, frame: FrameRecord | None) -> dict[str, JsonValue]:
    """Return the times from a decision until the device was ready, and until a frame showed it."""
    assert outcome.timing is not None
    decided_s = outcome.decision.decided_s
    return {
        "device_ms": 1000 * (outcome.timing.end_s - decided_s),
        "first_frame_ms": None if frame is None else 1000 * (frame.received_s - decided_s),
    }


def _format_reading(reading: Reading) -> str:
    if isinstance(reading, list):
        return f"[{', '.join(map(_format_reading, reading))}]"
    return f"{reading:g}" if isinstance(reading, float) else str(reading)


def _read_settings(core: CMMCorePlus) -> dict[str, str]:
    """Return the writable properties and the ROI. Positions are checked by their own trials."""
    with wrap_device_errors("read the devices' properties", "check them in Micro-Manager"):
        settings = {"the ROI": str(list(core.getROI()))}
        excluded_devices = {"Core", core.getXYStageDevice(), core.getFocusDevice()}
        for device in set(core.getLoadedDevices()) - excluded_devices:
            for name in core.getDevicePropertyNames(device):
                with suppress(RuntimeError):  # Some properties are unreadable in the current mode.
                    if not core.isPropertyReadOnly(device, name):
                        settings[f"{device}'s {name}"] = str(core.getProperty(device, name))
    return settings
