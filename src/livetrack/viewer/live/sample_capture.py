"""The state of the sample at the microscope: its record, its captures and its scan."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from livetrack import lab
from livetrack.errors import InputError
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.live.field_capture import CAPTURE_WINDOW_COUNT, CapturedField, FieldCapture
from livetrack.viewer.live.run_control import RunControl
from livetrack.viewer.samples.editor import SampleEditor
from livetrack.viewer.session import Session

DEMO_OPERATOR = "Demo"
"""The logged operator of a simulated sample, until the session has one."""

_COUNTING_HINT = "Counting…"
_IDLE_POLL_INTERVAL_MS = 20


class SampleCapture(QObject):
    """Captures fields into one sample after another. A sample is stored from its first field.

    Args:
        parent: Qt parent.
        session: The window's session.
        run_control: The run.
        results_directory: Root directory for samples.
    """

    sample_changed = Signal()
    sample_resumed = Signal()
    sample_closed = Signal()
    field_added = Signal()
    """A field was counted, and no scan continues."""
    sample_saved = Signal(object)
    """Carries the finished `Sample`."""
    hint_changed = Signal(str, str)
    """Carries a text and its style."""

    def __init__(
        self, parent: QObject, session: Session, run_control: RunControl, results_directory: Path
    ) -> None:
        super().__init__(parent)
        self._session = session
        self._run_control = run_control
        self._results_directory = results_directory
        self._tasks = BackgroundTasks(self, self.abort_capture)
        self._field_numbers: dict[tuple[Path | None, int], int] = {}
        """The number in the sample of each captured view, by run directory and field index."""
        self.is_demo = results_directory == session.demo_directory
        self.record: lab.SampleRecord | None = None
        """The confirmed details; None until they are confirmed."""
        self.editor: SampleEditor | None = None
        self.capture: FieldCapture | None = None
        self.remaining_scan_count = 0
        """Number of fields that the scan has yet to capture."""
        run_control.run_disconnected.connect(self.cancel_capture)

    @property
    def sample(self) -> lab.Sample | None:
        """The stored sample."""
        return self.editor.sample if self.editor else None

    @property
    def is_busy(self) -> bool:
        """True while the results of a field or a sample are being computed."""
        return self._tasks.is_busy or bool(self.editor and self.editor.is_busy)

    @property
    def has_open_sample(self) -> bool:
        """True from the start of the first capture until the sample is finished."""
        return self.editor is not None or self.capture is not None or self.is_busy

    @property
    def is_view_captured(self) -> bool:
        """True if the sample has the field that is in view."""
        tracks = self._run_control.connection.tracks
        return tracks is not None and tracks.field in self._list_captured_field_indices()

    def set_record(self, record: lab.SampleRecord) -> None:
        """Confirm the details, and correct the stored sample if there is one."""
        self.record = record
        if self.editor is not None:
            self.editor.submit_change(lab.update_record, record)
        self.sample_changed.emit()

    def resume_sample(self, sample: lab.Sample) -> bool:
        """Continue a stored sample. Return False, with a warning, if another is open."""
        if self.has_open_sample:
            self._session.error_raised.emit("Finish the sample at the microscope first.")
            return False
        self.record = sample.record
        self._open_sample(sample)
        self.sample_resumed.emit()
        return True

    def start_capture(self, *, accepts_same_view: bool = False) -> None:
        """Capture the field in view. It requires `record` and a run that accepts commands."""
        control = self._run_control
        if control.state is None or control.command_queue is None:
            return
        duration_s = CAPTURE_WINDOW_COUNT * control.state.preset["motility"]["window_s"]
        self._session.worker.warm_up_process(lab.is_sample_directory, self._results_directory)
        self.capture = FieldCapture(
            control.connection,
            control.command_queue,
            duration_s,
            accepts_same_view=accepts_same_view,
        )

    def start_scan(self, field_count: int) -> None:
        """Capture fields in succession: by moving the stage, or else as the operator moves it."""
        self.remaining_scan_count = field_count
        if self.is_view_captured:
            self._request_next_field()
        self.start_capture()

    def cancel_capture(self) -> None:
        """End the capture and the scan. The fields that are complete remain."""
        self.capture = None
        self.remaining_scan_count = 0

    def abort_capture(self, message: str) -> None:
        """Call `cancel_capture`, and display the reason."""
        self.cancel_capture()
        self.hint_changed.emit(message, "warning")

    def update_capture(self, *, is_ready: bool) -> None:
        """Advance the capture. `is_ready` means that frames arrive and no routine has the stage."""
        if self.capture and not is_ready:
            self.abort_capture("The capture was interrupted. Press the space bar to try again.")
        elif self.capture and not self.is_busy and not self._run_control.is_between_samples:
            self._advance_capture(self.capture)

    def finish_sample(self, on_done: Callable[[], object] = lambda: None) -> None:
        """Write the report, and call `on_done` even if that fails or there is no sample."""
        self.cancel_capture()
        if self.is_busy:
            QTimer.singleShot(_IDLE_POLL_INTERVAL_MS, self, partial(self.finish_sample, on_done))
        elif (editor := self.editor) is None:
            on_done()
        elif not editor.sample.fields:  # It has no report, and stays in the archive as unfinished.
            editor.close()
            self._close_sample()
            on_done()
        else:

            def handle_saved() -> None:
                self._close_sample()
                self.sample_saved.emit(editor.sample)

            def handle_done() -> None:
                if editor is not self.editor:
                    editor.close()
                    editor.deleteLater()
                on_done()

            self.hint_changed.emit("Writing the report…", "muted")
            editor.submit_change(lab.finish_sample, on_done=handle_saved)
            editor.submit_callback(handle_done)

    def release_resources(self) -> None:
        """End the background threads."""
        self._tasks.close()
        self._session.open_sample_directory = None
        if self.editor is not None:
            self.editor.close()

    def _list_captured_field_indices(self) -> set[int]:
        numbers = {field.number for field in self.sample.fields} if self.sample else set()
        return {
            index
            for (run_directory, index), number in self._field_numbers.items()
            if run_directory == self._run_control.run_directory and number in numbers
        }

    def _advance_capture(self, capture: FieldCapture) -> None:
        scan_text = f" {self.remaining_scan_count} to go." if self.remaining_scan_count else ""
        if self.remaining_scan_count and self.is_view_captured:
            text = "Moving the stage…" if self._run_control.has_stage else "Move to the next field."
            self.hint_changed.emit(text + scan_text, "muted")
            return
        try:
            captured_field = capture.advance_capture(self._list_captured_field_indices())
        except InputError as error:
            self.abort_capture(str(error))
            return
        if captured_field is None or (run_directory := self._run_control.run_directory) is None:
            is_waiting = capture.progress is None
            text = (
                "Waiting for a steady, focused image…" if is_waiting else "Do not move the stage…"
            )
            self.hint_changed.emit(text + scan_text, "muted")
            return
        self.capture = None
        self.remaining_scan_count = max(self.remaining_scan_count - 1, 0)
        if self.remaining_scan_count:
            self._request_next_field()
            self.start_capture()
        self.hint_changed.emit(_COUNTING_HINT, "muted")
        self._add_field(run_directory, captured_field)

    def _request_next_field(self) -> None:
        if self._run_control.has_stage:
            self._run_control.send_command(
                lambda commander: commander.act("next_field"), on_error=self.abort_capture
            )

    def _add_field(self, run_directory: Path, captured_field: CapturedField) -> None:
        def create_sample() -> lab.Sample:
            call_function = self._session.worker.call_function
            return call_function(lab.create_sample, self._results_directory, record)

        def handle_created(sample: lab.Sample) -> None:
            self._open_sample(sample)
            self.hint_changed.emit(_COUNTING_HINT, "muted")
            self._add_field(run_directory, captured_field)
            if self.record is not None and self.record != record:
                self.set_record(self.record)

        def handle_added() -> None:
            assert self.sample is not None
            number = max(field.number for field in self.sample.fields)
            self._field_numbers[run_directory, captured_field.field] = number
            if self.capture is None:
                self.field_added.emit()

        if self.editor is None:
            record = self.record
            self._tasks.submit_task(create_sample, handle_created)
        else:
            self.editor.submit_change(
                lab.add_captured_field,
                run_directory,
                captured_field.frames,
                on_done=handle_added,
                on_error=self.abort_capture,
            )

    def _open_sample(self, sample: lab.Sample) -> None:
        self.editor = SampleEditor(self, self._session, sample)
        self.editor.default_operator = DEMO_OPERATOR if self.is_demo else ""
        self.editor.sample_changed.connect(self._handle_sample_change)
        self._handle_sample_change()

    def _handle_sample_change(self) -> None:
        self._session.open_sample_directory = self.sample.directory if self.sample else None
        self.sample_changed.emit()

    def _close_sample(self) -> None:
        self.editor = self.record = None
        self._field_numbers.clear()
        self._handle_sample_change()
        self.sample_closed.emit()
