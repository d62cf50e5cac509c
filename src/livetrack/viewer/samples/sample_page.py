"""The page of one stored sample: its result, its fields, its record and its log."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, Signal, SignalInstance
from PySide6.QtWidgets import QLayout, QMenu, QProgressBar, QPushButton, QTabWidget

from livetrack import lab
from livetrack.report import save_report
from livetrack.report.method import describe_scheme
from livetrack.report.results import build_result_rows, describe_agreement
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.labels import format_count, format_message, format_time
from livetrack.viewer.page_stack import Page
from livetrack.viewer.samples.deletion import prompt_for_deletion
from livetrack.viewer.samples.document_output import DocumentOutput
from livetrack.viewer.samples.editor import SampleEditor
from livetrack.viewer.samples.field_panel import FieldPanel
from livetrack.viewer.samples.record_dialog import RecordDialog
from livetrack.viewer.samples.result_panel import ResultHeadline, format_row_verdict
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import (
    create_button,
    create_card,
    create_column,
    create_label,
    create_row,
    create_scroll_area,
    open_in_desktop,
    prompt_for_path,
)
from livetrack.viewer.widgets.text_table import TextTable

_REFRESH_MS = 100
_THUMBNAIL_WIDTH_PX = 168
_MAX_TITLE_LENGTH = 40
_RESULT_HEADINGS = ("Result", "Value", "95% interval", "Limit", "Verdict")
_LOG_HEADINGS = ("Time", "Operator", "Revision", "Change")
_READ_ONLY_TEXT = "These results were made outside the window, so they cannot be corrected here."


class SamplePage(Page):
    """A sample's verdict above its results and fields, with every action on a stored sample.

    Args:
        session: The window's session.
        sample: The sample.
        can_capture: True if a live run is open, to which the sample can return.
    """

    sightings_requested = Signal(object)
    """Carries the `SampleEditor`, as do the following signals."""
    thresholds_requested = Signal(object)
    capture_requested = Signal(object)
    videos_requested = Signal(object)
    reanalysis_requested = Signal(object)

    def __init__(self, session: Session, sample: lab.Sample, *, can_capture: bool) -> None:
        super().__init__()
        self._session = session
        self._can_capture = can_capture
        self._tasks = BackgroundTasks(self, self.banner.show_warning)
        self.editor = SampleEditor(self, session, sample)
        self.editor.sample_changed.connect(self._show_sample)
        self.output = DocumentOutput(self, session, self._get_report)
        self._create_widgets()
        self._build_layout()
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self._update_busy_state)
        self._timer.start()
        self._show_sample()
        if not sample.is_editable:
            self.banner.show_message(_READ_ONLY_TEXT)

    @property
    def is_busy(self) -> bool:
        """True while the sample is being changed or saved."""
        return self.editor.is_busy or self.output.is_busy or self._tasks.is_busy

    def release_resources(self) -> None:
        """Stop the timer and the background threads."""
        self._timer.stop()
        self._tasks.close()
        self.editor.close()
        self.output.close()

    def _create_widgets(self) -> None:
        self.close_button = create_button("Close", self.close_requested.emit)
        self.title_label = create_label("", "heading")
        self.subtitle_label = create_label("", "muted", wrap=True)
        self.headline = ResultHeadline()
        self.result_table = TextTable()
        self.notes_label = create_label("", "muted", wrap=True)
        self.flags_label = create_label("", "warning", wrap=True)
        self.log_table = TextTable()
        self.field_panel = FieldPanel(_THUMBNAIL_WIDTH_PX, is_wide=True)
        self._progress_bar = QProgressBar(textVisible=False)
        self._progress_bar.setFixedWidth(100)
        self.details_button = create_button("Details…", self._open_details_dialog)
        self.sightings_button = create_button("", self._build_request(self.sightings_requested))
        self.finish_button = create_button(
            "Finish sample", lambda: self.editor.submit_change(lab.finish_sample)
        )
        self.reanalyse_button = create_button(
            "Analyse the video again…", self._build_request(self.reanalysis_requested)
        )
        self.more_button = QPushButton("More   ")
        menu = QMenu(self.more_button)
        self.more_button.setMenu(menu)
        handlers = {
            "thresholds": (
                "Change the thresholds…",
                self._build_request(self.thresholds_requested),
            ),
            "capture": ("Capture more fields", self._build_request(self.capture_requested)),
            "videos": ("Add videos…", self._build_request(self.videos_requested)),
            "attach": ("Attach morphology or vitality results…", self._prompt_for_attachment),
            "directory": ("Show the files", lambda: open_in_desktop(self.editor.sample.directory)),
            "delete": ("Delete the sample…", self._prompt_for_deletion),
        }
        self.menu_actions = {key: menu.addAction(*entry) for key, entry in handlers.items()}

    def _build_request(self, signal: SignalInstance) -> Callable[[], None]:
        return lambda: signal.emit(self.editor)

    def _build_layout(self) -> None:
        self.tabs = tabs = QTabWidget()
        tabs.tabBar().setDrawBase(False)
        tabs.addTab(self.result_table, "Results")
        tabs.addTab(create_scroll_area(self.flags_label, self.notes_label, None), "Checks")
        tabs.addTab(self.log_table, "Changes")
        fields_column = create_column(create_label("Fields", "heading"), self.field_panel)
        body = create_row(create_card(create_column(tabs)), create_card(fields_column))
        body.setStretch(0, 5)
        body.setStretch(1, 3)
        layout = create_column(self._build_header(), self.banner, self.headline, body)
        layout.setStretchFactor(body, 1)
        self.set_page_layout(layout)

    def _build_header(self) -> QLayout:
        header = create_row(
            self.close_button,
            self.title_label,
            self.subtitle_label,
            self._progress_bar,
            self.reanalyse_button,
            self.sightings_button,
            self.finish_button,
            self.details_button,
            self.more_button,
            self.output.print_button,
            self.output.save_button,
            spacing=10,
        )
        header.setStretchFactor(self.subtitle_label, 1)
        return header

    def _show_sample(self) -> None:
        sample = self.editor.sample
        summary = sample.summary
        self.title_label.setText(sample.record.name[:_MAX_TITLE_LENGTH])
        self.subtitle_label.setText(_describe_sample(sample))
        self.headline.show_summary(summary)
        self.field_panel.show_sample(self.editor)
        result_rows = [
            (row.label, row.text, row.interval, row.limit, format_row_verdict(row))
            for row in (build_result_rows(summary) if summary else ())
        ]
        self.result_table.show_rows(_RESULT_HEADINGS, result_rows)
        warnings = [format_message(flag["message"]) for flag in summary["flags"]] if summary else []
        self.flags_label.setText("\n\n".join(warnings))
        self.flags_label.setVisible(bool(warnings))
        checks_text = f"Checks ({format_count(len(warnings), 'warning')})"
        self.tabs.setTabText(1, checks_text if warnings else "Checks")
        notes = (
            [*describe_agreement(summary), f"Grades: {describe_scheme(summary)}"] if summary else []
        )
        self.notes_label.setText("\n\n".join(notes))
        log_rows = [
            (format_time(entry.time), entry.operator, str(entry.revision or ""), entry.change)
            for entry in reversed(sample.log)
        ]
        self.log_table.show_rows(_LOG_HEADINGS, log_rows)
        low_count = summary.get("low_count") if summary else None
        pending_count = low_count["pending_count"] if low_count else 0
        self.sightings_button.setText(f"Check candidates ({pending_count})")
        self.sightings_button.setVisible(low_count is not None and sample.is_editable)
        self.finish_button.setVisible(sample.is_editable and not sample.is_finished)
        self.reanalyse_button.setVisible(not sample.is_editable)
        self.details_button.setVisible(sample.is_editable)
        self._update_busy_state()

    def _update_busy_state(self) -> None:
        sample, is_idle = self.editor.sample, not self.is_busy
        has_results = sample.summary is not None
        completed_count, total_count = self._session.worker.progress
        self._progress_bar.setRange(0, total_count)
        self._progress_bar.setValue(completed_count)
        self._progress_bar.setHidden(is_idle)
        self.field_panel.update_buttons(is_idle=is_idle)
        self.output.set_enabled(is_idle and has_results)
        self.finish_button.setEnabled(is_idle and has_results)
        for button in (
            self.close_button,
            self.details_button,
            self.sightings_button,
            self.more_button,
        ):
            button.setEnabled(is_idle)
        for key, action in self.menu_actions.items():
            action.setEnabled(sample.is_editable or key == "directory")
        self.menu_actions["capture"].setEnabled(sample.is_editable and self._can_capture)
        self.menu_actions["thresholds"].setEnabled(sample.is_editable and has_results)

    def _get_report(self) -> tuple[str, Callable[[Path], Path]]:
        sample = self.editor.sample
        return sample.record.name, partial(save_report, sample.directory)

    def _open_details_dialog(self) -> None:
        sample = self.editor.sample
        dialog = RecordDialog(
            self,
            self._session,
            title="Sample details",
            description="A change is logged with your name, and revises the report.",
            confirm_text="Save",
            values=sample.record.model_dump(mode="json"),
            archive_directory=self._session.find_archive_directory(sample.directory),
            sample_directory=sample.directory,
        )

        def save_record(record: lab.SampleRecord) -> None:
            dialog.accept()
            self.editor.submit_change(lab.update_record, record)

        dialog.on_record = save_record
        # Ask first, so that the entered values are not lost if the question is cancelled.
        self._session.request_operator(lambda _: dialog.show())

    def _prompt_for_attachment(self) -> None:
        prompt_for_path(
            self,
            "Choose the directory of the results",
            partial(self.editor.submit_change, lab.attach_results),
            self._session.results_directory,
            select_directory=True,
        )

    def _prompt_for_deletion(self) -> None:
        sample = self.editor.sample
        prompt_for_deletion(
            self,
            self._session,
            self._tasks,
            sample.record.name,
            sample.directory,
            self.close_requested.emit,
        )


def _describe_sample(sample: lab.Sample) -> str:
    subject_id = sample.record.subject_id
    state = f"revision {sample.revision}" if sample.is_finished else "not finished"
    parts = [
        subject_id and f"Subject {subject_id[:_MAX_TITLE_LENGTH]}",
        format_time(sample.created_at),
        state if sample.is_editable else None,
    ]
    return ", ".join(filter(None, parts))
