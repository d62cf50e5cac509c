"""Hardware autofocus, through the core's autofocus device."""

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.acquire.micromanager.history import SettingChange
from livetrack.control.executor import DeviceContext
from livetrack.control.limits import ActionConstraints
from livetrack.rules.actions import RunAutofocus

_ATTEMPT_COUNT = 3


def check_autofocus(action: RunAutofocus, constraints: ActionConstraints) -> None:
    """Check limits.autofocus, and that limits.z_um is set."""
    constraints.limits.check_autofocus(action.offset, action.offset_device)


def run_autofocus(action: RunAutofocus, context: DeviceContext) -> SettingChange:
    """Focus once, and raise `LimitError` if the drive starts or ends outside limits.z_um."""
    instrument = context.instrument
    core, focus = instrument.microscope.core, instrument.parameters.focus
    assert instrument.limits.autofocus is not None
    instrument.limits.check_range("z_um", focus.read_value())
    with (
        wrap_device_errors("focus", "check the autofocus device in Micro-Manager"),
        instrument.microscope.history.record_change(invalidates_frames=True) as change,
    ):
        change.needs_uncertain_frame = True
        if not (device := core.getAutoFocusDevice()):
            raise LookupError("the configuration has no autofocus device")
        instrument.interlock.check_released()
        if was_continuous := core.isContinuousFocusEnabled():
            core.enableContinuousFocus(False)
        if action.offset is not None:
            if offset_device := instrument.limits.autofocus.offset_device:
                core.setPosition(offset_device, action.offset)
                core.waitForDevice(offset_device)
            else:
                core.setAutoFocusOffset(action.offset)
        for attempt_number in range(1, _ATTEMPT_COUNT + 1):
            context.on_poll()
            instrument.interlock.check_released()
            try:
                core.fullFocus()
                core.waitForDevice(device)
                break
            except RuntimeError:
                if attempt_number == _ATTEMPT_COUNT:
                    raise
        instrument.limits.check_range("z_um", focus.read_value())
        if was_continuous:
            core.enableContinuousFocus(True)
    return change
