"""The page that analyses the samples of a batch, one after another."""

import os
from collections.abc import Sequence
from datetime import date
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QProgressBar

from livetrack import lab
from livetrack.errors import InputError
from livetrack.lab.video_options import VideoOptions, analyse_batch_item, write_batch_table
from livetrack.report.results import build_result_rows
from livetrack.report.verdict import build_verdict
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.labels import FIRST_START_HINT, format_count
from livetrack.viewer.page_stack import Page
from livetrack.viewer.samples.archive_page import TABLE_FILTER
from livetrack.viewer.samples.document_output import FileOutput
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import create_button, create_column, create_label, create_row
from livetrack.viewer.widgets.text_table import TextTable

_RESULT_KEYS = ("concentration_million_ml", "motile_pct", "progressive_pct")
_HEADINGS = ("Sample", "Videos", "Concentration", "Motile", "Progressive", "Verdict")
_REFRESH_MS = 100
_STEPS_PER_SAMPLE = 100


class BatchPage(Page):
    """A row for each sample, with its state or result. A failure does not stop the others."""

    sample_requested = Signal(Path)

    def __init__(
        self, session: Session, title: str, items: Sequence[lab.BatchItem], options: VideoOptions
    ) -> None:
        super().__init__()
        self._session = session
        self._items = items
        self._options = options
        self.outcomes: list[lab.Sample | str] = []
        """The sample or the error message of each item that has ended."""
        self._is_stopping = False
        self._tasks = BackgroundTasks(self, self._handle_outcome)
        self._output = FileOutput(self, session)
        self.close_button = create_button("Close", self.close_requested.emit)
        self.stop_button = create_button("", self._toggle_analysis)
        self.export_button = create_button("Export table…", self._export_table)
        self.open_button = create_button("Open", self._open_sample, "primary")
        self.status_label = create_label("", "muted")
        self.progress_bar = QProgressBar(textVisible=False, maximum=len(items) * _STEPS_PER_SAMPLE)
        self.table = TextTable()
        self.table.row_activated.connect(lambda: self._open_sample())
        header = create_row(
            self.close_button,
            create_label(title[:60], "heading"),
            self.status_label,
            None,
            self.stop_button,
            self.export_button,
            self.open_button,
            spacing=10,
        )
        self.set_page_layout(create_column(header, self.progress_bar, self.banner, self.table))
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self._show_progress)
        self._timer.start()
        self._analyse_next_item()

    @property
    def is_busy(self) -> bool:
        """True while a sample is being analysed."""
        return self._tasks.is_busy

    def refresh_page(self) -> None:
        """Read the samples again, which may have been corrected, renamed or deleted."""
        for index, outcome in enumerate(self.outcomes):
            if isinstance(outcome, lab.Sample):
                try:
                    self.outcomes[index] = lab.load_sample(outcome.directory)
                except InputError:
                    self.outcomes[index] = "Renamed or deleted."
        self._show_rows()

    def release_resources(self) -> None:
        """Cancel the current sample and those after it."""
        if self.is_busy:
            self._session.worker.request_stop()
        self._timer.stop()
        self._tasks.close()
        self._output.close()

    def _analyse_next_item(self) -> None:
        if len(self.outcomes) < len(self._items) and not self._is_stopping:
            arguments = (
                self._session.results_directory,
                self._items[len(self.outcomes)],
                self._options,
            )
            self._tasks.submit_task(
                partial(self._session.worker.call_function, analyse_batch_item, *arguments),
                self._handle_outcome,
            )
        self._show_rows()

    def _handle_outcome(self, outcome: lab.Sample | str) -> None:
        if isinstance(outcome, lab.Sample) or not self._is_stopping:
            directory = self._items[len(self.outcomes)].paths[0].parent
            self.outcomes.append(
                outcome.replace(f"{directory}{os.sep}", "") if isinstance(outcome, str) else outcome
            )
        self._analyse_next_item()

    def _toggle_analysis(self) -> None:
        self._is_stopping = self.is_busy
        if self._is_stopping:
            self._session.worker.request_stop()
        else:
            self._analyse_next_item()

    def _show_rows(self) -> None:
        rows = []
        for index, item in enumerate(self._items):
            if index < len(self.outcomes):
                outcome = self.outcomes[index]
            else:
                outcome = (
                    "Analysing…" if index == len(self.outcomes) and self.is_busy else "Waiting"
                )
            rows.append((item.record.name, str(len(item.paths)), *_format_outcome(outcome)))
        self.table.show_rows(_HEADINGS, rows)
        self._show_progress()

    def _show_progress(self) -> None:
        completed_count, total_count = self._session.worker.progress if self.is_busy else (0, 0)
        fraction = completed_count / total_count if total_count else 0
        # The worker's progress restarts for each video and for its tables.
        step_count = round((len(self.outcomes) + fraction) * _STEPS_PER_SAMPLE)
        self.progress_bar.setValue(max(step_count, self.progress_bar.value()))
        done_count = len(self._list_samples())
        text = f"{done_count} of {format_count(len(self._items), 'sample')} analysed"
        if failed_count := len(self.outcomes) - done_count:
            text += f", {failed_count} failed"
        self.status_label.setText(text if step_count else f"{text}. {FIRST_START_HINT}")
        self.stop_button.setText("Stop" if self.is_busy else "Continue")
        self.stop_button.setVisible(len(self.outcomes) < len(self._items))
        self.close_button.setEnabled(not self.is_busy)
        self.export_button.setEnabled(done_count > 0 and not self.is_busy)
        self.open_button.setEnabled(self._get_selected_sample() is not None)

    def _list_samples(self) -> list[lab.Sample]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, lab.Sample)]

    def _get_selected_sample(self) -> lab.Sample | None:
        """Return None during the analysis too, which occupies the worker."""
        rows = self.table.list_selected_rows()
        outcome = self.outcomes[rows[0]] if rows and rows[0] < len(self.outcomes) else None
        return outcome if isinstance(outcome, lab.Sample) and not self.is_busy else None

    def _open_sample(self) -> None:
        if (sample := self._get_selected_sample()) is not None:
            self.sample_requested.emit(sample.directory)

    def _export_table(self) -> None:
        directories = [sample.directory for sample in self._list_samples()]
        writer = partial(write_batch_table, self._session.results_directory, directories)
        self._output.prompt_and_save(f"Batch {date.today()}.xlsx", TABLE_FILTER, writer)


def _format_outcome(outcome: lab.Sample | str) -> tuple[str, ...]:
    if isinstance(outcome, str) or outcome.summary is None:
        message = outcome if isinstance(outcome, str) else "No counted field."
        return (*[""] * len(_RESULT_KEYS), message)
    values = {row.key: row.text for row in build_result_rows(outcome.summary)}
    return (*(values.get(key, "") for key in _RESULT_KEYS), build_verdict(outcome.summary).text)
