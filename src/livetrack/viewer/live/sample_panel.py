"""The panel in which a technician captures the fields of one sample after another."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QProgressBar, QWidget

from livetrack import lab
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.live.details_prompt import DetailsPrompt
from livetrack.viewer.live.run_control import RunControl
from livetrack.viewer.live.sample_capture import DEMO_OPERATOR, SampleCapture
from livetrack.viewer.live.sample_name_edit import SampleNameEdit
from livetrack.viewer.live.sample_steps import SampleSteps
from livetrack.viewer.samples.field_panel import FieldPanel
from livetrack.viewer.samples.record_dialog import find_record_queries
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import (
    create_button,
    create_column,
    create_label,
    create_row,
    set_widget_style,
)

_THUMBNAIL_WIDTH_PX = 100


class SamplePanel(QWidget):
    """The open sample's name, capture button, replicates and thumbnails."""

    capture_started = Signal()
    warning_raised = Signal(str)
    focus_released = Signal()

    def __init__(
        self,
        session: Session,
        run_control: RunControl,
        sample_capture: SampleCapture,
        results_directory: Path,
        *,
        owns_daemon: bool,
    ) -> None:
        super().__init__()
        self._session = session
        self._run_control = run_control
        self._capture = sample_capture
        self._results_directory = results_directory
        self._details = DetailsPrompt(
            self, session, run_control, results_directory, owns_daemon=owns_daemon
        )
        self._tasks = BackgroundTasks(self, self.warning_raised.emit)
        self._pending_request: Callable[[], object] | None = None
        """An action that was requested before the run accepted commands."""
        self._create_widgets()
        self._build_layout()
        sample_capture.sample_changed.connect(self._show_sample)
        sample_capture.sample_resumed.connect(self._handle_resumed_sample)
        sample_capture.sample_closed.connect(self._clear_sample)
        sample_capture.hint_changed.connect(self._show_hint)
        run_control.run_connected.connect(self._resend_details)
        self._clear_sample()

    def update_controls(self, *, is_ready: bool) -> None:
        """Display the capture's state. `is_ready` means that a capture is possible."""
        capture = self._capture
        progress = capture.capture.progress if capture.capture else None
        self._capture_progress_bar.setValue(round(100 * (progress or 0)))
        stop_text = "Stop the scan" if capture.remaining_scan_count else "Cancel capture"
        self.capture_button.setText(stop_text if capture.capture else "Capture field  (Space)")
        self.capture_button.setEnabled(is_ready)
        is_idle = not capture.is_busy and capture.capture is None
        self.field_panel.update_buttons(is_idle=is_idle)
        self.steps.update_buttons(is_idle=is_idle, is_ready=is_ready)
        self.finish_button.setEnabled(is_idle and capture.sample is not None)
        is_empty = is_idle and capture.sample is not None and not capture.sample.fields
        self.finish_button.setText("Close with no result" if is_empty else "Finish sample")
        if self._pending_request is not None and self._run_control.state is not None:
            request, self._pending_request = self._pending_request, None
            self._show_hint(*self.steps.get_hint())
            request()

    def toggle_capture(self) -> None:
        """Start to capture the current field, or cancel the capture."""
        control, capture = self._run_control, self._capture
        if capture.capture is not None:
            capture.cancel_capture()
            self._show_hint(*self.steps.get_hint())
        elif not (control.state and control.command_queue and self.capture_button.isEnabled()):
            return
        elif control.run_directory is None or control.state.dry_run:
            message = "Fields can be captured only from a run that is saved on this computer."
            self.warning_raised.emit(message)
        elif self._details.is_open or (capture.record is None and self._needs_registration()):
            self._open_details_dialog("Confirm and capture", self.toggle_capture)
        else:
            self._confirm_name()
            self.capture_started.emit()
            self.steps.request_capture()

    def release_resources(self) -> None:
        """End the panel's background thread."""
        self._tasks.close()

    def _create_widgets(self) -> None:
        self.name_edit = SampleNameEdit()
        self.name_edit.editingFinished.connect(self._rename_sample)
        self.name_edit.returnPressed.connect(self.focus_released)
        self.name_edit.capture_requested.connect(self.focus_released)
        self.name_edit.capture_requested.connect(self.toggle_capture)
        self.scale_label = create_label("", "muted", wrap=True)
        self.chamber_label = create_label("", "muted", wrap=True)
        self.capture_button = create_button("", self.toggle_capture, "primary")
        self._capture_progress_bar = QProgressBar(textVisible=False)
        self.hint_label = create_label("", "muted", wrap=True)
        self.hint_label.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        self.hint_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.steps = SampleSteps(self._capture, self._run_control)
        self.field_panel = FieldPanel(_THUMBNAIL_WIDTH_PX)
        self.details_button = create_button(
            "Details…",
            lambda: self._open_details_dialog("Save"),
            tooltip="Subject, type of analysis, chamber, dilution and observations",
        )
        self.finish_button = create_button(
            "Finish sample", self._finish_sample, tooltip="Write the report"
        )

    def _build_layout(self) -> None:
        layout = create_column(
            create_label("Sample", "heading"),
            create_row(self.name_edit, self.details_button),
            self.capture_button,
            self._capture_progress_bar,
            create_column(self.scale_label, self.chamber_label, spacing=1),
            self.hint_label,
            self.steps,
            self.field_panel,
            self.finish_button,
            spacing=6,
        )
        layout.setStretchFactor(self.field_panel, 1)
        self.setLayout(layout)

    def _needs_registration(self) -> bool:
        state = self._run_control.state
        has_operator = self._session.operator or self._capture.is_demo
        return state is None or not has_operator or self._details.needs_confirmation(state.preset)

    def _open_details_dialog(
        self, confirm_text: str, on_saved: Callable[[], object] = lambda: None
    ) -> None:
        capture = self._capture

        def handle_record(record: lab.SampleRecord) -> None:
            self.name_edit.setText(record.name)
            capture.set_record(record)
            self.window().activateWindow()
            self.focus_released.emit()
            on_saved()

        if self._run_control.state is None:
            self._pending_request = lambda: self._open_details_dialog(confirm_text, on_saved)
            self._show_hint("The details open as soon as the microscope responds…")
        else:
            name = self._get_sample_name()
            self._details.open_dialog(
                confirm_text, name, capture.record, capture.sample, handle_record
            )

    def _confirm_name(self) -> None:
        """Apply the typed name, and register the sample with the run's details if it is new."""
        state = self._run_control.state
        if self._capture.record is None and state is not None:
            values = self._details.read_run_values(state.preset)
            values["operator"] = values["operator"] or DEMO_OPERATOR
            record = lab.parse_record(values | {"name": self._get_sample_name()})
            self._details.store_previous_details(record, state.preset["name"])
            self._set_unqueried_record(record)
        else:
            self._rename_sample()

    def _rename_sample(self) -> None:
        record, name = self._capture.record, self._get_sample_name()
        if record is not None and record.name != name:
            self._set_unqueried_record(record.model_copy(update={"name": name}))

    def _set_unqueried_record(self, record: lab.SampleRecord) -> None:
        """Set a record that the form has not checked, and warn if its name is repeated."""

        def show_queries(queries: list[lab.Query]) -> None:
            if messages := [query.message for query in queries if query.key == "name"]:
                self.warning_raised.emit(" ".join(messages))

        directory = self._session.open_sample_directory
        self._tasks.submit_task(
            lambda: find_record_queries(record, self._results_directory, directory), show_queries
        )
        self._capture.set_record(record)

    def _get_sample_name(self) -> str:
        return self.name_edit.text().strip() or self.name_edit.placeholderText()

    def _finish_sample(self) -> None:
        def start_next_sample() -> None:
            if self._capture.sample is None:
                self._run_control.start_next_sample()

        self._rename_sample()
        self._capture.finish_sample(start_next_sample)

    def _handle_resumed_sample(self) -> None:
        assert self._capture.record is not None
        self.name_edit.setText(self._capture.record.name)
        self._resend_details()

    def _resend_details(self) -> None:
        """Give the open sample's preset, chamber and dilution to a run that lacks them."""
        sample, record = self._capture.sample, self._capture.record
        if record is not None:
            name = sample.preset.name if sample and sample.preset else self._details.preset_name
            self._details.send_details(record, name)

    def _clear_sample(self) -> None:
        self.name_edit.clear()
        self.name_edit.setPlaceholderText(lab.get_default_sample_name(self._results_directory))
        self._show_sample()

    def _show_sample(self) -> None:
        self.field_panel.show_sample(self._capture.editor)
        self.steps.show_sample()
        self._show_hint(*self.steps.get_hint())

    def _show_hint(self, hint: str, style: str = "muted") -> None:
        self.hint_label.setText(hint)
        set_widget_style(self.hint_label, style)
