"""A small change for each permitted setting, and how to read that setting from its device.

Each value is within the profile's limits. Where there is a choice, it is below the current one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from livetrack.acquire.micromanager.geometry import read_binning, read_roi_px
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.control.instrument import Instrument
from livetrack.control.limits import PropertyLimits
from livetrack.core.frame import MIN_SIDE_PX
from livetrack.errors import LimitError
from livetrack.rules import actions

STAGE_STEP_UM = 10.0
FOCUS_STEP_UM = 2.0
_STAGE_TOLERANCE_UM = 2.0
_FOCUS_TOLERANCE_UM = 0.5
_RELATIVE_TOLERANCE = 0.05
"""A camera rounds its exposure and rate to a multiple of its line time."""
_PROPERTY_STEP_FRACTION = 0.1
_ROI_ALIGNMENT_PX = 16
_MAX_FIELD_MOVE_S = 30.0

type Reading = float | str | bool | list[float]


class Trial(NamedTuple):
    """An action, and the reading that confirms it."""

    action: actions.RevertibleAction | actions.MoveToNextField
    read_value: Callable[[], Reading]
    """Queries the device, and not a value that livetrack has cached."""
    expected: Reading
    tolerance: float = 0.0
    undo_action: actions.RevertibleAction | None = None
    """For a move. A setting is instead reverted, as its initial value may be outside the limits."""


def compare_readings(first: Reading, second: Reading, tolerance: float) -> bool:
    """Return True if two readings agree: numbers within `tolerance`, and text exactly."""
    if isinstance(first, list) and isinstance(second, list):
        return all(abs(a - b) <= tolerance for a, b in zip(first, second, strict=True))
    try:
        return first == second or math.isclose(float(first), float(second), abs_tol=tolerance)  # type: ignore[arg-type]
    except ValueError:
        return False


def list_trial_planners(
    instrument: Instrument, measured_fps: float | None
) -> dict[str, Callable[[], Iterator[Trial]]]:
    """Return for each permitted action a function that reads the devices and yields its trials."""
    limits = instrument.limits
    planners: dict[str, tuple[object, Callable[[Instrument], Iterator[Trial]]]] = {
        "set_exposure": (limits.exposure_ms, plan_exposure),
        "set_frame_rate": (limits.fps, partial(plan_frame_rate, measured_fps=measured_fps)),
        "set_roi": (limits.roi, plan_roi),
        "set_binning": (limits.binning, plan_binning),
        "set_property": (limits.properties, _plan_properties),
        "set_channel": (limits.channels, _plan_channels),
        "shutter": (
            limits.shutter and instrument.microscope.core.getShutterDevice(),
            _plan_shutter,
        ),
        "move_z": (limits.z_um, _plan_focus),
        "move_xy": (instrument.stage, _plan_stage),
        "next_field": (instrument.stage, _plan_next_field),
    }
    return {
        name: partial(plan_trials, instrument)
        for name, (limit, plan_trials) in planners.items()
        if limit
    }


def select_nearby_value(current: float, step: float, bounds: tuple[float, float]) -> float:
    """Return a value within `bounds` one step below `current`, or else the nearest other value."""
    low, high = bounds
    if (lower := min(max(current - step, low), high)) != current:
        return lower
    return min(current + step, high)


def plan_exposure(instrument: Instrument) -> Iterator[Trial]:
    """Yield a trial of half the exposure."""
    assert instrument.limits.exposure_ms is not None
    core = instrument.microscope.core
    current_ms = core.getExposure()
    exposure_ms = select_nearby_value(current_ms, current_ms / 2, instrument.limits.exposure_ms)
    action = actions.SetExposure(ms=exposure_ms)
    yield Trial(action, core.getExposure, exposure_ms, _RELATIVE_TOLERANCE * exposure_ms)


def plan_frame_rate(instrument: Instrument, measured_fps: float | None) -> Iterator[Trial]:
    """Yield a trial of half the measured rate."""
    assert instrument.limits.fps is not None
    core = instrument.microscope.core
    control = instrument.constraints.camera_control
    current_fps = float(f"{measured_fps:.2g}") if measured_fps else instrument.limits.fps[1]
    fps = select_nearby_value(current_fps, current_fps / 2, instrument.limits.fps)
    if control.rate_property == "Exposure" and instrument.limits.exposure_ms is not None:
        min_ms, max_ms = instrument.limits.exposure_ms
        fps = min(max(fps, 1000 / max_ms), 1000 / min_ms if min_ms else math.inf)

    def read_fps() -> float:
        value = core.getProperty(core.getCameraDevice(), str(control.rate_property))
        return control.convert_rate(float(value))

    yield Trial(actions.SetFrameRate(fps=fps), read_fps, fps, _RELATIVE_TOLERANCE * fps)


def plan_roi(instrument: Instrument) -> Iterator[Trial]:
    """Yield a trial of the central quarter of the sensor."""
    core = instrument.microscope.core
    binning = read_binning(core)
    alignment_px = _ROI_ALIGNMENT_PX * binning
    sensor_size_px = instrument.parameters.sensor_size_px
    left, top = (side // 4 // alignment_px * alignment_px for side in sensor_size_px)
    width, height = (
        max(side // 2 // alignment_px * alignment_px, MIN_SIDE_PX * binning)
        for side in sensor_size_px
    )
    yield Trial(
        actions.SetRoi(roi_px=(left, top, width, height)),
        lambda: list(read_roi_px(core)),
        [left, top, width, height],
        tolerance=alignment_px - 1,
    )


def plan_binning(instrument: Instrument) -> Iterator[Trial]:
    """Yield a trial of each other permitted binning."""
    read_value = partial(read_binning, instrument.microscope.core)
    current = read_value()
    for binning in [value for value in instrument.limits.binning if value != current] or [current]:
        yield Trial(actions.SetBinning(binning=binning), read_value, binning)


def _plan_properties(instrument: Instrument) -> Iterator[Trial]:
    core = instrument.microscope.core
    for device, properties in instrument.limits.properties.items():
        for name, limits in properties.items():
            value = _select_property_value(core, device, name, limits)
            action = actions.SetProperty(device=device, property=name, value=value)
            span = 0 if limits.min is None or limits.max is None else limits.max - limits.min
            tolerance = _PROPERTY_STEP_FRACTION * span / 4
            yield Trial(action, partial(core.getProperty, device, name), value, tolerance)


def _select_property_value(
    core: CMMCorePlus, device: str, name: str, limits: PropertyLimits
) -> actions.PropertyValue:
    current = core.getProperty(device, name)
    if limits.min is None or limits.max is None:
        return _select_other_value(current, limits.one_of)
    if allowed_values := core.getAllowedPropertyValues(device, name):
        permitted = [v for v in map(float, allowed_values) if limits.min <= v <= limits.max]
        permitted.sort(key=lambda value: (value > float(current), abs(value - float(current))))
        return _select_other_value(current, permitted or [limits.min])
    step = _PROPERTY_STEP_FRACTION * (limits.max - limits.min)
    if core.getPropertyType(device, name).to_python() is int:
        bounds = math.ceil(limits.min), math.floor(limits.max)
        return select_nearby_value(int(current), math.ceil(step), bounds)
    return select_nearby_value(float(current), step, (limits.min, limits.max))


def _select_other_value(
    current: Reading, values: Sequence[actions.PropertyValue]
) -> actions.PropertyValue:
    return next((value for value in values if not compare_readings(value, current, 0)), values[0])


def _plan_channels(instrument: Instrument) -> Iterator[Trial]:
    core = instrument.microscope.core
    for channel in instrument.limits.channels:
        read_value = partial(core.getCurrentConfig, core.getChannelGroup())
        yield Trial(actions.SetChannel(channel=channel), read_value, channel)


def _plan_shutter(instrument: Instrument) -> Iterator[Trial]:
    core = instrument.microscope.core
    read_value = partial(core.getShutterOpen, core.getShutterDevice())
    yield Trial(actions.SetShutter(open=True), read_value, expected=True)


def _plan_focus(instrument: Instrument) -> Iterator[Trial]:
    assert instrument.limits.z_um is not None
    core = instrument.microscope.core
    read_value = partial(core.getPosition, core.getFocusDevice())
    start_um = read_value()
    instrument.limits.check_range("z_um", start_um)  # Otherwise it could not be moved back.
    z_um = _step_to_centre(start_um, FOCUS_STEP_UM, instrument.limits.z_um)
    undo_action = actions.MoveZ(to_um=start_um)
    yield Trial(actions.MoveZ(to_um=z_um), read_value, z_um, _FOCUS_TOLERANCE_UM, undo_action)


def _plan_stage(instrument: Instrument) -> Iterator[Trial]:
    limits = instrument.limits.stage
    assert limits is not None
    read_position_um = partial(_read_stage_position_um, instrument.microscope.core)
    x_um, y_um = read_position_um()
    instrument.limits.check_stage_position((x_um, y_um))  # Otherwise it could not be moved back.
    target_um = (
        _step_to_centre(x_um, STAGE_STEP_UM, limits.x_um),
        _step_to_centre(y_um, STAGE_STEP_UM, limits.y_um),
    )
    yield Trial(
        actions.MoveXY(to_um=target_um),
        read_position_um,
        list(target_um),
        _STAGE_TOLERANCE_UM,
        undo_action=actions.MoveXY(to_um=(x_um, y_um)),
    )


def _plan_next_field(instrument: Instrument) -> Iterator[Trial]:
    """Yield a trial of the adjacent field, if the limits permit a move there in a short time."""
    limits = instrument.limits.stage
    assert limits is not None
    read_position_um = partial(_read_stage_position_um, instrument.microscope.core)
    x_um, y_um = read_position_um()
    instrument.limits.check_stage_position((x_um, y_um))  # Otherwise it could not be moved back.
    try:
        # The stage does not move yet, so the action starts the same spiral again.
        target_um = instrument.select_next_field()
    except LimitError:
        return
    if math.dist(target_um, (x_um, y_um)) <= _MAX_FIELD_MOVE_S * limits.speed_um_s:
        yield Trial(
            actions.MoveToNextField(),
            read_position_um,
            list(target_um),
            _STAGE_TOLERANCE_UM,
            undo_action=actions.MoveXY(to_um=(x_um, y_um)),
        )


def _read_stage_position_um(core: CMMCorePlus) -> list[float]:
    return list(core.getXYPosition(core.getXYStageDevice()))


def _step_to_centre(position_um: float, step_um: float, bounds: tuple[float, float]) -> float:
    """Return the position one step in the direction that has more travel, within `bounds`."""
    low, high = bounds
    if position_um - low < high - position_um:
        return min(position_um + step_um, high)
    return max(position_um - step_um, low)
