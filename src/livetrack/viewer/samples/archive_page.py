"""The page that searches the stored samples."""

from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from PySide6.QtCore import QDate, QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QDateEdit, QLineEdit

from livetrack import lab
from livetrack.core.summary import Percentages
from livetrack.report.number_format import format_concentration, round_classes
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.labels import (
    MISSING_VALUE_TEXT,
    format_count,
    format_message,
    format_number,
    format_time,
)
from livetrack.viewer.page_stack import Page
from livetrack.viewer.samples.deletion import prompt_for_deletion
from livetrack.viewer.samples.document_output import FileOutput
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import (
    create_button,
    create_column,
    create_combo_box,
    create_label,
    create_row,
)
from livetrack.viewer.widgets.text_table import TextTable

TABLE_FILTER = "Excel workbook (*.xlsx);;CSV (*.csv)"

_SEARCH_DELAY_MS = 150
_CUSTOM_PERIOD = -1
_PERIOD_LABELS = {
    0: "Any date",
    1: "Today",
    7: "Last 7 days",
    30: "Last 30 days",
    _CUSTOM_PERIOD: "Between…",
}
"""By number of days."""
_KIND_LABELS = {
    "semen": "Semen",
    "prepared": "Prepared",
    "low_count": "Low count",
    "beads": "Beads",
}
_HEADINGS = (
    *("Time", "Sample", "Subject", "Type", "Operator"),
    *("Concentration", "Motile", "Progressive", "Verdict"),
)


class _Listing(NamedTuple):
    entries: list[lab.ArchiveEntry]
    rows: list[tuple[str, ...]]
    problems: list[str]
    """A message for each sample that could not be read."""


class ArchivePage(Page):
    """The samples in a directory, newest first, with a search by text and by date.

    Args:
        session: The window's session.
        directory: The results directory, its demo directory, or any directory of results.
    """

    sample_requested = Signal(Path)
    comparison_requested = Signal(list)
    """Carries the selected `ArchiveEntry` objects."""

    def __init__(self, session: Session, directory: Path) -> None:
        super().__init__()
        self._session = session
        self._directory = directory
        self.entries: list[lab.ArchiveEntry] = []
        """The samples that match, in the order of the table."""
        self._tasks = BackgroundTasks(self, self.banner.show_warning)
        self._output = FileOutput(self, session)
        self._search_timer = QTimer(self, singleShot=True, interval=_SEARCH_DELAY_MS)
        self._search_timer.timeout.connect(self._search_samples)
        self._create_filters()
        self._create_buttons()
        self.table = TextTable()
        self.table.row_activated.connect(self._open_sample)
        self.table.selection_changed.connect(self._update_buttons)
        self._build_layout()
        self.setFocusProxy(self.search_edit)
        self._update_buttons()
        self.refresh_page()

    @property
    def is_busy(self) -> bool:
        """True while a search or an export is pending."""
        return self._tasks.is_busy or self._search_timer.isActive() or self._output.is_busy

    def refresh_page(self) -> None:
        """Update the index from the sample directories, and search again."""
        self.count_label.setText("Reading the samples…")
        self._search_samples(should_refresh=True)

    def release_resources(self) -> None:
        """End the background threads."""
        self._search_timer.stop()
        self._tasks.close()
        self._output.close()

    def _create_filters(self) -> None:
        self.search_edit = QLineEdit(placeholderText="Search by subject or name")
        self.search_edit.setClearButtonEnabled(True)
        self.search_edit.textChanged.connect(self._schedule_search)
        self.search_edit.returnPressed.connect(self._open_only_match)
        self.period_combo = create_combo_box(_PERIOD_LABELS)
        self.period_combo.currentIndexChanged.connect(self._schedule_search)
        self.date_edits = [QDateEdit(QDate.currentDate().addDays(days)) for days in (-30, 0)]
        for date_edit in self.date_edits:
            date_edit.setCalendarPopup(True)
            date_edit.setDisplayFormat("yyyy-MM-dd")
            date_edit.dateChanged.connect(self._schedule_search)
            date_edit.hide()
        demo_directory = self._session.demo_directory
        self._is_main_archive = self._directory in (demo_directory, demo_directory.parent)
        self.demo_checkbox = QCheckBox("Demo samples")
        self.demo_checkbox.setChecked(self._directory == demo_directory)
        self.demo_checkbox.toggled.connect(self._select_archive)
        if not (self._is_main_archive and demo_directory.is_dir()):
            self.demo_checkbox.hide()

    def _create_buttons(self) -> None:
        self.close_button = create_button("Close", self.close_requested.emit)
        self.count_label = create_label("", "muted")
        self.open_button = create_button(
            "Open", lambda: self._open_sample(self.table.list_selected_rows()[0]), "primary"
        )
        self.compare_button = create_button(
            "Compare",
            lambda: self.comparison_requested.emit(self._list_selected_entries()),
            tooltip="Hold Ctrl or Shift to select two or more samples",
        )
        self.export_button = create_button(
            "", self._export_table, tooltip="One row for each sample, as XLSX or CSV"
        )
        self.delete_button = create_button("Delete…", self._prompt_for_deletion)

    def _build_layout(self) -> None:
        title = "Samples" if self._is_main_archive else f"Samples in {self._directory.name[:40]}"
        header = create_row(
            self.close_button,
            create_label(title, "heading"),
            self.search_edit,
            self.period_combo,
            *self.date_edits,
            self.demo_checkbox,
            spacing=10,
        )
        footer = create_row(
            self.count_label,
            None,
            self.delete_button,
            self.export_button,
            self.compare_button,
            self.open_button,
        )
        self.set_page_layout(create_column(header, self.banner, self.table, footer))

    def _select_archive(self, is_demo: bool) -> None:
        session = self._session
        self._directory = session.demo_directory if is_demo else session.results_directory
        self.refresh_page()

    def _schedule_search(self) -> None:
        for date_edit in self.date_edits:
            date_edit.setVisible(self.period_combo.currentData() == _CUSTOM_PERIOD)
        self._search_timer.start()

    def _search_samples(self, *, should_refresh: bool = False) -> None:
        directory, text = self._directory, self.search_edit.text()
        day_count = self.period_combo.currentData()
        first_date = date.today() - timedelta(day_count - 1) if day_count else None
        last_date = None
        if day_count == _CUSTOM_PERIOD:
            first_date, last_date = (cast(date, edit.date().toPython()) for edit in self.date_edits)

        def read_listing() -> _Listing:
            if not directory.is_dir():
                return _Listing([], [], [])
            archive = lab.Archive(directory)
            problems = archive.refresh_index() if should_refresh else []
            entries = archive.search_samples(text, first_date=first_date, last_date=last_date)
            return _Listing(entries, list(map(_format_entry, entries)), problems)

        self._tasks.submit_task(read_listing, self._show_listing)

    def _show_listing(self, listing: _Listing) -> None:
        self.entries, rows, problems = listing
        if problems:
            count_text = format_count(len(problems), "sample")
            self.banner.show_warning(
                f"{count_text} could not be read. {format_message(problems[0])}"
            )
        self.table.show_rows(_HEADINGS, rows)
        count_text = format_count(len(rows), "sample") if rows else "No samples found"
        hint = " Hold Ctrl to select several." if len(rows) > 1 else ""
        self.count_label.setText(f"{count_text}.{hint}")
        if len(rows) == 1:
            self.table.selectRow(0)

    def _list_selected_entries(self) -> list[lab.ArchiveEntry]:
        return [self.entries[row] for row in self.table.list_selected_rows()]

    def _list_exported_entries(self) -> list[lab.ArchiveEntry]:
        return self._list_selected_entries() or self.entries

    def _update_buttons(self) -> None:
        selected_count = len(self.table.list_selected_rows())
        self.open_button.setEnabled(selected_count == 1)
        self.delete_button.setEnabled(selected_count == 1)
        self.compare_button.setEnabled(selected_count > 1)
        exported_count = selected_count or len(self.entries)
        self.export_button.setText(f"Export {format_count(exported_count, 'sample')}…")
        self.export_button.setEnabled(exported_count > 0)

    def _open_sample(self, row: int) -> None:
        self.sample_requested.emit(self.entries[row].directory)

    def _open_only_match(self) -> None:
        """Search at once, and open the sample if exactly one matches, as after a barcode scan."""
        self._search_timer.stop()
        self._search_samples()
        self._tasks.submit_callback(
            lambda: self._open_sample(0) if len(self.entries) == 1 else None
        )

    def _export_table(self) -> None:
        writer = partial(lab.write_sample_table, self._list_exported_entries())
        self._output.prompt_and_save(f"Samples {date.today()}.xlsx", TABLE_FILTER, writer)

    def _prompt_for_deletion(self) -> None:
        entry = self._list_selected_entries()[0]
        if entry.directory == self._session.open_sample_directory:
            self.banner.show_warning(f"{entry.name} is open at the microscope. Finish it first.")
            return
        prompt_for_deletion(
            self, self._session, self._tasks, entry.name, entry.directory, self.refresh_page
        )


def _format_entry(entry: lab.ArchiveEntry) -> tuple[str, ...]:
    million_ml = entry.concentration_million_ml
    rounded_pct: dict[str, int] = {}
    if entry.motile_pct is not None and entry.progressive_pct is not None:
        percentages: Percentages = {
            "cells_counted": 0,
            "motile_pct": entry.motile_pct,
            "progressive_pct": entry.progressive_pct,
            "non_progressive_pct": entry.motile_pct - entry.progressive_pct,
            "immotile_pct": 100 - entry.motile_pct,
        }
        rounded_pct = round_classes(percentages, 100)  # As in the report.
    return (
        format_time(entry.time),
        entry.name,
        entry.subject_id or "",
        _KIND_LABELS[entry.kind],
        entry.operator or "",
        MISSING_VALUE_TEXT if million_ml is None else format_concentration(million_ml),
        format_number(rounded_pct.get("motile_pct"), unit="%"),
        format_number(rounded_pct.get("progressive_pct"), unit="%"),
        entry.verdict if entry.is_finished else f"Not finished. {entry.verdict}",
    )
