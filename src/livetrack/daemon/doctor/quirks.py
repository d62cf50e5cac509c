"""Behaviour in which a camera adapter or a stage differs from the common case.

A probe calls the core directly, without the workarounds that actions use, so it also finds the
quirks of an unknown adapter. It stays within the profile's limits, and makes only calls that
Micro-Manager's own window makes. Clearing a binned ROI, which can abort the process, is not probed.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from pydantic import JsonValue

from livetrack.acquire.micromanager.adapters import UNKNOWN_ADAPTER, is_trigger_property
from livetrack.acquire.micromanager.geometry import read_binning, read_roi_px
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.daemon.doctor import trials
from livetrack.daemon.doctor.result import CheckResult, run_check
from livetrack.daemon.doctor.session import DeviceSession
from livetrack.daemon.doctor.timing import RATE_TOLERANCE, measure_fps
from livetrack.daemon.handlers import check_action
from livetrack.rules import actions

SLOW_STAGE_QUERY_MS = 10.0
"""A position query that takes longer limits how often a moving stage can be steered."""
_STAGE_QUERY_COUNT = 9
_TIMING_PROPERTY_PATTERN = re.compile(
    r"rate|fps|trigger|exposure|binning|readout|pixel.?type|timestamp|metadata", re.IGNORECASE
)


def describe_adapter(microscope: Microscope) -> CheckResult:
    """Return the camera's adapter, with its timing properties and their allowed values."""
    core = microscope.core
    camera = core.getCameraDevice()
    properties: dict[str, JsonValue] = {}
    for name in filter(_TIMING_PROPERTY_PATTERN.search, core.getDevicePropertyNames(camera)):
        with suppress(RuntimeError):  # Some properties are unreadable in the current mode.
            properties[name] = {
                "value": str(core.getProperty(camera, name)),
                "allowed": [
                    str(value) for value in core.getAllowedPropertyValues(camera, name) or ()
                ],
            }
    adapter_name = microscope.adapter.name
    is_known = microscope.adapter is not UNKNOWN_ADAPTER
    message = (
        f"Described as {adapter_name}." if is_known else "No description, so the defaults apply."
    )
    return CheckResult(
        "ok", "adapter", message, {"adapter": adapter_name, "properties": properties}
    )


def check_quirks(session: DeviceSession, measured_fps: float | None) -> Iterator[CheckResult]:
    """Yield a result for each quirk that is found, after restoring the settings that it probed."""
    limits = session.profile.limits
    checks = [partial(session.call_devices, partial(_read_camera_quirks, session))]
    if (
        limits.exposure_ms
        and not session.instrument.constraints.camera_control.restart_for_exposure
    ):
        checks.append(partial(session.call_devices, partial(_probe_exposure, session)))
    if limits.fps and measured_fps is not None:
        checks.append(partial(_probe_frame_rate, session, measured_fps))
    if limits.roi:
        checks.append(partial(session.call_devices, partial(_probe_roi, session)))
    if limits.binning:
        checks.append(partial(session.call_devices, partial(_probe_binning, session)))
    if session.core.getXYStageDevice():
        checks.append(partial(session.call_devices, partial(_time_stage_query, session)))
    for check in checks:
        yield from run_check("quirk", check)


def _build_quirk(name: str, message: str, **values: JsonValue) -> CheckResult:
    return CheckResult("ok", "quirk", message, {"quirk": name, **values})


def _read_camera_quirks(session: DeviceSession) -> list[CheckResult]:
    """Return the quirks that show in the camera's properties and in its frames' clock."""
    core, adapter = session.core, session.microscope.adapter
    camera = core.getCameraDevice()
    names = core.getDevicePropertyNames(camera)
    quirks = []
    if session.frames and adapter.timestamp_tags and session.source.get_status().clock == "camera":
        quirks.append(_build_quirk("hardware_timestamps", "Frames have hardware timestamps."))
    if not (session.instrument.constraints.camera_control.rate_property or adapter.rate_property):
        message = "No frame rate property is known; if there is one, set camera.rate_property."
        quirks.append(_build_quirk("no_rate_property", message))
    if "Binning" in names and "x" in (text := str(core.getProperty(camera, "Binning"))):
        quirks.append(_build_quirk("paired_binning", f"The binning is written as {text}."))
    for name in filter(is_trigger_property, names):
        modes = [str(mode) for mode in core.getAllowedPropertyValues(camera, name) or ()]
        if "source" in name.lower() and name == adapter.trigger_property:
            message = f"{name} selects an external trigger, and not a trigger mode."
            quirks.append(_build_quirk("trigger_source", message))
        elif len(modes) > 1 and not any("extern" in mode.lower() for mode in modes):
            message = f"No value of {name} is called external: {', '.join(modes)}."
            quirks.append(_build_quirk("trigger_mode_names", message))
    return quirks


def _probe_exposure(session: DeviceSession) -> list[CheckResult]:
    core = session.core
    (trial,) = trials.plan_exposure(session.instrument)
    assert isinstance(trial.action, actions.SetExposure)
    initial_ms = core.getExposure()
    with session.microscope.settings_lock, session.microscope.record_rate_change():
        try:
            with suppress(RuntimeError):  # The read-back shows a refusal.
                core.setExposure(trial.action.ms)
                core.waitForDevice(core.getCameraDevice())
            streaming_ms = core.getExposure()
        finally:
            with session.source.interrupt_stream():
                core.setExposure(initial_ms)
    if streaming_ms != initial_ms or trials.compare_readings(
        initial_ms, trial.expected, trial.tolerance
    ):
        return []
    message = "The exposure does not change while streaming, so set_exposure restarts the camera."
    return [_build_quirk("deferred_exposure", message)]


def _probe_frame_rate(session: DeviceSession, initial_fps: float) -> list[CheckResult]:
    core = session.core
    control = session.instrument.constraints.camera_control
    if control.rate_property is None or control.rate_property == "Exposure":
        return []
    camera, name = core.getCameraDevice(), control.rate_property
    (trial,) = trials.plan_frame_rate(session.instrument, initial_fps)
    assert isinstance(trial.action, actions.SetFrameRate)
    check_action(trial.action, session.instrument.constraints)
    fps = trial.action.fps
    if fps > initial_fps * (1 - 2 * RATE_TOLERANCE):
        return []  # Only a lower rate is certain to be reachable, and it must be distinguishable.
    initial_value, initial_ms = session.call_devices(
        lambda: (core.getProperty(camera, name), core.getExposure())
    )

    def write_rate(value: float | str) -> None:
        with _stop_camera(session):
            with suppress(RuntimeError):  # The measured rate shows a refusal.
                core.setProperty(camera, name, value)
            if core.getExposure() != initial_ms:
                core.setExposure(initial_ms)

    try:
        session.call_devices(partial(write_rate, control.convert_rate(fps)))
        measured_fps = measure_fps(session)
    finally:
        session.call_devices(partial(write_rate, initial_value))
    if measured_fps is None or measured_fps < fps * (1 + RATE_TOLERANCE):
        return []
    switches = (
        ", ".join(session.microscope.adapter.rate_switches) or "a switch in camera.properties"
    )
    message = f"{name} alone gave {measured_fps:.1f} fps for {fps:.1f}; it requires {switches}."
    return [_build_quirk("rate_switch", message, requested_fps=fps, measured_fps=measured_fps)]


def _probe_roi(session: DeviceSession) -> list[CheckResult]:
    core = session.core
    with _restore_geometry(session) as binning:
        session.microscope.geometry.set_geometry(binning, _select_roi_px(session))
        first_roi = list(core.getROI())
        with suppress(RuntimeError, ValueError):
            core.setROI(core.getCameraDevice(), *first_roi)
        second_roi = list(core.getROI())
    if second_roi == first_roi:
        return []
    message = f"Setting the ROI {first_roi} twice gave {second_roi}, so it is cleared first."
    return [_build_quirk("relative_roi", message)]


def _probe_binning(session: DeviceSession) -> list[CheckResult]:
    core, geometry = session.core, session.microscope.geometry
    limits = session.profile.limits
    camera = core.getCameraDevice()
    quirks = []
    with _restore_geometry(session) as initial_binning:
        binning = max(limits.binning)
        geometry.set_geometry(binning)
        binning_value = core.getProperty(camera, "Binning")
        if min(origin := list(core.getROI())[:2]) < 0:
            message = f"At binning {binning}, the ROI's origin reads {origin}, so it is clamped."
            quirks.append(_build_quirk("negative_roi_origin", message))
        if limits.roi and binning != initial_binning:
            geometry.set_geometry(initial_binning, _select_roi_px(session))
            with suppress(RuntimeError, ValueError):
                core.setProperty(camera, "Binning", binning_value)
            if read_binning(core) != binning:
                message = (
                    "The binning does not change with an offset ROI, so that is cleared first."
                )
                quirks.append(_build_quirk("binning_needs_full_roi", message))
    return quirks


def _time_stage_query(session: DeviceSession) -> list[CheckResult]:
    core = session.core
    durations_ms = []
    for _ in range(_STAGE_QUERY_COUNT):
        start_s = time.perf_counter()
        core.getXYPosition(core.getXYStageDevice())
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    query_ms = min(durations_ms)  # A slower query waited for the stage's thread.
    message = f"Reading the stage's position takes {query_ms:.1f} ms."
    if query_ms > SLOW_STAGE_QUERY_MS:
        return [_build_quirk("slow_stage_link", message, query_ms=query_ms)]
    return [CheckResult("ok", "stage", message, {"query_ms": query_ms})]


def _select_roi_px(session: DeviceSession) -> tuple[int, int, int, int]:
    (trial,) = trials.plan_roi(session.instrument)
    assert isinstance(trial.action, actions.SetRoi)
    assert trial.action.roi_px is not None
    return trial.action.roi_px


@contextmanager
def _stop_camera(session: DeviceSession) -> Iterator[None]:
    microscope = session.microscope
    with microscope.settings_lock, session.source.interrupt_stream():
        yield
        microscope.refresh_settings()


@contextmanager
def _restore_geometry(session: DeviceSession) -> Iterator[int]:
    """Stop the camera and yield its binning, and afterwards restore the binning and the ROI."""
    with _stop_camera(session):
        binning, roi_px = read_binning(session.core), read_roi_px(session.core)
        try:
            yield binning
        finally:
            session.microscope.geometry.set_geometry(binning, roi_px)
