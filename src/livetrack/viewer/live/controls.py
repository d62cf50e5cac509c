"""The row of controls above the live image."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QPushButton, QWidget

from livetrack.errors import InputError
from livetrack.stream.commander import Commander
from livetrack.stream.commands import StatusReply
from livetrack.viewer.dialogs.preset_combo import PresetCombo
from livetrack.viewer.flagellum_data import is_flagellum_enabled
from livetrack.viewer.samples.record_dialog import DEFAULT_PRESET_NAME
from livetrack.viewer.widgets.common import NumberEdit, create_button, create_label, create_row
from livetrack.viewer.widgets.waveform_panel import create_flagellum_checkbox

_NOT_PERMITTED_TOOLTIP = "The microscope's profile does not permit livetrack to change this."


def create_stop_button(on_click: Callable[[], object]) -> QPushButton:
    """Create the button of the emergency stop."""
    tooltip = "Halt the stage and turn the light off (Esc)"
    return create_button("STOP stage and light", on_click, style="stop", tooltip=tooltip)


class LiveControls(QWidget):
    """Controls that display the state which the run reports, not the requested state."""

    command_requested = Signal(object)
    """Carries a function of a `Commander`."""
    preset_requested = Signal(str)
    flagellum_requested = Signal(bool)
    emergency_stop_requested = Signal()
    calibration_requested = Signal()
    mask_requested = Signal()
    leave_requested = Signal()
    warning_raised = Signal(str)
    focus_released = Signal()

    def __init__(self, results_directory: Path, *, owns_daemon: bool) -> None:
        super().__init__()
        self._state: StatusReply | None = None
        self.leave_button = create_button(
            "End session" if owns_daemon else "Disconnect", self.leave_requested.emit
        )
        self.pause_button = create_button(
            "Pause", self._toggle_pause, tooltip="Stop the camera and turn the light off"
        )
        self.record_button = create_button(
            "Record", self._toggle_recording, tooltip="Save every frame until pressed again"
        )
        self.next_field_button = create_button("Next field", self._request_next_field)
        self.exposure_edit = NumberEdit("the exposure")
        self.exposure_edit.setFixedWidth(56)
        self.exposure_edit.editingFinished.connect(self._apply_exposure)
        self.exposure_edit.returnPressed.connect(self.focus_released)
        self.preset_combo = PresetCombo(results_directory, DEFAULT_PRESET_NAME)
        self.preset_combo.preset_selected.connect(self.preset_requested)
        self.flagellum_checkbox = create_flagellum_checkbox()
        self.flagellum_checkbox.clicked.connect(self.flagellum_requested)
        self.calibrate_button = create_button("Pixel size…", self.calibration_requested.emit)
        self.mask_button = create_button("Mask…", self.mask_requested.emit)
        self.stop_button = create_stop_button(self.emergency_stop_requested.emit)
        layout = create_row(
            self.leave_button,
            create_row(self.pause_button, self.record_button, self.next_field_button, spacing=6),
            create_row(create_label("Exposure, ms", "muted"), self.exposure_edit, spacing=6),
            create_row(create_label("Preset", "muted"), self.preset_combo, spacing=6),
            self.flagellum_checkbox,
            create_row(self.mask_button, self.calibrate_button, spacing=6),
            None,
            self.stop_button,
            spacing=20,
        )
        self.setLayout(layout)
        self.show_state(None, has_open_sample=False)

    def show_state(self, state: StatusReply | None, *, has_open_sample: bool) -> None:
        """Update the controls.

        Args:
            state: Status of the run; None if it accepts no commands.
            has_open_sample: Lock the preset and the pixel size, which are fixed within a sample.
        """
        self._state = state
        devices = state.devices if state else None
        limits = devices.limits if devices else {}
        is_running = state is not None and state.state == "running"
        self.pause_button.setEnabled(state is not None)
        self.pause_button.setText("Resume" if self._is_suspended else "Pause")
        self.record_button.setEnabled(is_running)
        self.record_button.setText("Stop recording" if state and state.recording else "Record")
        for control, key in (self.next_field_button, "stage"), (self.exposure_edit, "exposure_ms"):
            control.setEnabled(is_running and key in limits)
            control.setToolTip("" if key in limits else _NOT_PERMITTED_TOOLTIP)
        self.preset_combo.setEnabled(is_running and not has_open_sample)
        self.flagellum_checkbox.setEnabled(is_running and not has_open_sample)
        self.flagellum_checkbox.setChecked(state is not None and is_flagellum_enabled(state.preset))
        self.mask_button.setEnabled(self.preset_combo.isEnabled())
        self.calibrate_button.setEnabled(not has_open_sample)
        for widget in self.preset_combo, self.mask_button, self.calibrate_button:
            widget.setToolTip("Finish the sample first." if has_open_sample else "")
        if not self.exposure_edit.isModified():
            self.exposure_edit.set_value(devices.exposure_ms if devices else None)
        if state is not None and not self.preset_combo.view().isVisible():
            self.preset_combo.select_preset(state.preset["name"])

    def add_presets(self, names: Iterable[str]) -> None:
        """Offer further presets. Names that are already listed are ignored."""
        for name in names:
            self.preset_combo.add_preset(name)

    @property
    def _is_suspended(self) -> bool:
        return self._state is not None and self._state.state in ("paused", "halted")

    def _toggle_pause(self) -> None:
        self.command_requested.emit(Commander.resume if self._is_suspended else Commander.pause)

    def _toggle_recording(self) -> None:
        is_recording = self._state is not None and self._state.recording
        self.command_requested.emit(Commander.stop_recording if is_recording else Commander.record)

    def _request_next_field(self) -> None:
        self.command_requested.emit(lambda commander: commander.act("next_field"))

    def _apply_exposure(self) -> None:
        if not self.exposure_edit.isModified():
            return
        self.exposure_edit.setModified(False)
        try:
            exposure_ms = self.exposure_edit.get_required_value()
        except InputError as error:
            self.warning_raised.emit(str(error))
            return
        self.command_requested.emit(lambda commander: commander.act("set_exposure", ms=exposure_ms))
