"""The limit check and the device operation of each action that sets a parameter or a light.

The signatures are those of `DeviceHandler`.
"""

from functools import partial

from livetrack.acquire.micromanager.history import SettingChange
from livetrack.control.executor import DeviceContext
from livetrack.control.limits import ActionConstraints, StagePosition
from livetrack.control.parameters import ChannelState, DeviceParameter, ParameterWrite
from livetrack.errors import ConfigurationError, LimitError
from livetrack.rules import actions

_ROI_ALIGNMENT_PX = 16
"""Many cameras require the edges of a region to be multiples of this value or of a divisor."""


def check_exposure(action: actions.SetExposure, constraints: ActionConstraints) -> None:
    """Check limits.exposure_ms."""
    constraints.limits.check_range("exposure_ms", action.ms)


def resolve_exposure(action: actions.SetExposure, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that sets the exposure time."""
    return ParameterWrite(context.instrument.parameters.exposure, action.ms)


def check_frame_rate(action: actions.SetFrameRate, constraints: ActionConstraints) -> None:
    """Check limits.fps, and limits.exposure_ms if the rate would change the exposure."""
    limits = constraints.limits
    rate_property = constraints.camera_control.rate_property
    limits.check_range("fps", action.fps)
    if rate_property is None:
        raise ConfigurationError(
            "The profile has no camera.rate_property; set it to the camera's frame rate property."
        )
    # A camera shortens its exposure to fit the frame interval.
    interval_ms = 1000 / action.fps
    is_too_short = limits.exposure_ms is not None and interval_ms < limits.exposure_ms[0]
    if is_too_short or rate_property == "Exposure":
        limits.check_range("exposure_ms", interval_ms)


def resolve_frame_rate(action: actions.SetFrameRate, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write for the rate property, or for the exposure if that sets it."""
    camera_control = context.instrument.constraints.camera_control
    parameters = context.instrument.parameters
    if camera_control.rate_property == "Exposure":
        return ParameterWrite(parameters.exposure, 1000 / action.fps)
    return ParameterWrite(parameters.frame_rate, camera_control.convert_rate(action.fps))


def check_roi(action: actions.SetRoi, constraints: ActionConstraints) -> None:
    """Check limits.roi, and that the region fits on the sensor."""
    constraints.limits.require_limit("roi")
    left, top, width, height = action.roi_px or (0, 0, *(action.around_cell_px or (0, 0)))
    sensor_width, sensor_height = constraints.sensor_size_px
    if left + width > sensor_width or top + height > sensor_height:
        raise LimitError(
            f"The region extends beyond the sensor's {sensor_width}×{sensor_height} pixels; "
            "reduce it."
        )


def resolve_roi(action: actions.SetRoi, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that sets the ROI, centred on the decision's cell if requested."""
    parameters = context.instrument.parameters
    if action.around_cell_px is None:
        return ParameterWrite(parameters.roi, action.roi_px)
    if (cell := context.decision.cell) is None:
        raise ConfigurationError("There is no cell to crop to; specify roi_px.")
    width, height = action.around_cell_px
    sensor_width, sensor_height = parameters.sensor_size_px
    left = _compute_roi_offset_px(cell.x_px, width, sensor_width)
    top = _compute_roi_offset_px(cell.y_px, height, sensor_height)
    return ParameterWrite(parameters.roi, (left, top, width, height))


def _compute_roi_offset_px(centre_px: float, size_px: int, sensor_size_px: int) -> int:
    step_count = round((centre_px - size_px / 2) / _ROI_ALIGNMENT_PX)
    max_step_count = (sensor_size_px - size_px) // _ROI_ALIGNMENT_PX
    return max(min(step_count, max_step_count), 0) * _ROI_ALIGNMENT_PX


def check_binning(action: actions.SetBinning, constraints: ActionConstraints) -> None:
    """Check limits.binning."""
    constraints.limits.check_binning(action.binning)


def resolve_binning(action: actions.SetBinning, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that sets the binning."""
    return ParameterWrite(context.instrument.parameters.binning, action.binning)


def check_channel(action: actions.SetChannel, constraints: ActionConstraints) -> None:
    """Check limits.channels."""
    constraints.limits.check_channel(action.channel, action.for_s or 0)


def resolve_channel(action: actions.SetChannel, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that selects the channel, after checking its remaining dose."""
    instrument = context.instrument
    instrument.lights.check_dose(f"channels.{action.channel}", action.for_s or 0)
    parameter = instrument.parameters.create_channel_parameter()
    return ParameterWrite(parameter, ChannelState(action.channel))


def check_property(action: actions.SetProperty, constraints: ActionConstraints) -> None:
    """Check limits.properties."""
    constraints.limits.check_property(action.device, action.property, action.value)


def resolve_property(action: actions.SetProperty, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that sets a device property."""
    parameters = context.instrument.parameters
    parameter = parameters.create_property_parameter(action.device, action.property)
    return ParameterWrite(parameter, action.value)


def check_shutter(action: actions.SetShutter, constraints: ActionConstraints) -> None:
    """Check limits.shutter. Closing is always permitted."""
    if action.open:
        constraints.limits.require_limit("shutter")


def resolve_shutter(action: actions.SetShutter, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that opens or closes the shutter."""
    return ParameterWrite(context.instrument.parameters.shutter, action.open)


def check_stage(action: actions.BuiltinAction, constraints: ActionConstraints) -> None:
    """Check that the stage has limits and is calibrated."""
    constraints.limits.require_limit("stage")
    if constraints.stage_settings.matrix is None:
        raise ConfigurationError(
            "The profile has no stage.matrix, which locates cells on the sample; measure it with "
            "livetrack calibrate --stage."
        )


def check_xy_move(action: actions.MoveXY, constraints: ActionConstraints) -> None:
    """Check an absolute target against limits.stage. A relative one is checked when it runs."""
    if action.to_um is not None:
        constraints.limits.check_stage_position(action.to_um)
    check_stage(action, constraints)


def resolve_xy_move(action: actions.MoveXY, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that moves the XY stage."""
    assert context.instrument.stage is not None
    x, y = context.instrument.stage.position
    dx, dy = action.by_um or (0, 0)
    return _create_stage_write(action.to_um or (x + dx, y + dy), context)


def resolve_next_field(action: actions.MoveToNextField, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that moves the XY stage to the next field."""
    return _create_stage_write(context.instrument.select_next_field(), context)


def _create_stage_write(target: StagePosition, context: DeviceContext) -> ParameterWrite:
    stage = context.instrument.stage
    assert stage is not None
    context.instrument.limits.check_stage_position(target)
    parameter = DeviceParameter(
        "stage",
        lambda: stage.position,
        # A move can take minutes, and must not delay the revert of a timed light.
        partial(stage.move_to, on_poll=context.on_poll),
        invalidates_frames=False,
        is_position=True,
    )
    return ParameterWrite(parameter, target)


def check_z_move(action: actions.MoveZ, constraints: ActionConstraints) -> None:
    """Check an absolute target against limits.z_um. A relative one is checked when it runs."""
    constraints.limits.require_limit("z_um")
    if action.to_um is not None:
        constraints.limits.check_range("z_um", action.to_um)


def resolve_z_move(action: actions.MoveZ, context: DeviceContext) -> ParameterWrite:
    """Return the parameter write that moves the focus drive."""
    focus = context.instrument.parameters.focus
    current_um = focus.read_value()
    target_um = current_um + (action.by_um or 0) if action.to_um is None else action.to_um
    context.instrument.limits.check_range("z_um", target_um)
    return ParameterWrite(focus, target_um)


def check_pulse(action: actions.PulseLight, constraints: ActionConstraints) -> None:
    """Check limits.lights."""
    constraints.limits.check_pulse(action.light, action.ms)


def start_pulse(action: actions.PulseLight, context: DeviceContext) -> SettingChange:
    """Turn on the light. A timer turns it off."""
    instrument = context.instrument
    with instrument.microscope.history.record_change(invalidates_frames=False) as change:
        instrument.lights.start_pulse(action.light, action.ms)
    return change
