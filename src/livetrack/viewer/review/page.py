"""The page of a finished run, a captured sample or an analysed video."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QLayout, QProgressBar, QSplitter, QTabWidget, QWidget

from livetrack.analysis import review
from livetrack.analysis.datasets import ReviewDataset
from livetrack.core.summary import Summary
from livetrack.errors import InputError
from livetrack.lab import reanalyse_sample
from livetrack.report import save_report
from livetrack.store.corrections import AddedCell
from livetrack.viewer.display_frame import HISTORY_DURATION_S, DisplayFrame
from livetrack.viewer.flagellum_data import read_stored_waveform
from livetrack.viewer.labels import (
    format_duration,
    format_findings,
    format_message,
    format_number,
)
from livetrack.viewer.page_stack import Page
from livetrack.viewer.review.corrections_panel import CorrectionsPanel
from livetrack.viewer.review.dataset_editor import DatasetEditor, FieldReference
from livetrack.viewer.review.player import PlaybackControls
from livetrack.viewer.review.review_data import ReviewData
from livetrack.viewer.review.thresholds_dialog import ThresholdsDialog
from livetrack.viewer.review.track_table import TrackRows, TrackTableView
from livetrack.viewer.samples.document_output import DocumentOutput, DocumentWriter
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.cell_panel import CellPanel
from livetrack.viewer.widgets.common import (
    create_button,
    create_column,
    create_label,
    create_row,
    create_scroll_area,
    create_side_card,
    prompt_for_path,
)
from livetrack.viewer.widgets.image_panel import ImagePanel
from livetrack.viewer.widgets.summary_panel import KeyValueTable, SummaryPanel
from livetrack.viewer.widgets.waveform_panel import WaveformPanel

_OVERVIEW_TAB, _CELL_TAB, _CORRECTIONS_TAB = range(3)
_PROGRESS_REFRESH_MS = 100


class ReviewPage(Page):
    """The image above the table of tracks, with the results on the right.

    Args:
        review_data: The dataset.
        session: The window's session.
        reference: The sample to which the dataset belongs, if any, and the field to show first.
    """

    def __init__(
        self, review_data: ReviewData, session: Session, reference: FieldReference | None = None
    ) -> None:
        super().__init__()
        self.summary = review_data.summary
        self._frame_provider = review_data.frame_provider
        self._session = session
        self._reference = reference
        self._editor = DatasetEditor(self, session, review_data, reference)
        self._editor.results_changed.connect(self._show_results)
        self.output = DocumentOutput(self, session, self._get_report)
        self._create_widgets()
        self._build_layout()
        self.image_panel.apply_preset(self.summary["preset"])
        self._image_view.clicked.connect(self._handle_image_click)
        self.track_table.track_selected.connect(self._seek_to_track)
        self.corrections.candidate_panel.candidate_selected.connect(self._seek_to_candidate)
        self.corrections.edit_requested.connect(self._apply_edit)
        self.corrections.add_button.toggled.connect(self._set_add_cell_mode)
        self.player.frame_shown.connect(self._show_frame_details)
        QShortcut(Qt.Key.Key_Space, self, self.player.toggle_playback)
        QShortcut(QKeySequence.StandardKey.Undo, self, self.corrections.undo_button.click)
        self._timer = QTimer(self, interval=_PROGRESS_REFRESH_MS)
        self._timer.timeout.connect(self._update_busy_state)
        self._timer.start()
        self._show_results(self.summary, review_data.rows)
        self._update_busy_state()
        for entry in self.summary["fields"][1:]:
            if reference is not None and entry["field"] == reference.field.source_field:
                self.player.seek_to_time(entry["start_s"], lambda: None)
        if not self._frame_provider.has_pixels:
            reason = format_message(self._frame_provider.video_error or "No images were recorded.")
            self.banner.show_message(f"Only the trails can be shown. {reason}")

    @property
    def dataset(self) -> ReviewDataset:
        """The displayed dataset."""
        return self._editor.dataset

    @property
    def is_busy(self) -> bool:
        """True while results are being recomputed or saved."""
        return self._editor.is_busy or self.output.is_busy

    def select_cell(self, track_id: int | None) -> None:
        """Select a track, which may be a cell, a candidate or debris, or clear the selection."""
        self._image_view.select_track(track_id)
        self.cell_panel.select_cell(track_id)
        self._show_waveform(track_id)
        row = self.track_table.select_track(track_id)
        is_candidate = self.corrections.candidate_panel.select_track(track_id)
        self.corrections.select_track(track_id, is_cell=row is not None)
        if row is not None:
            extra_values = {
                "Forward speed, for the grade": format_number(row.get("forward_um_s"), 1, "µm/s"),
                "Tracked for": format_duration(row["duration_s"], "s"),
            }
            for name, channel in self.summary["fluorescence"].items():
                extra_values[f"Brightness, {name}"] = format_number(row.get(channel["column"]))
            self.cell_panel.show_values(row["grade"], row, extra_values)
        elif is_candidate:
            self.cell_panel.state_label.setText("Not counted: an unconfirmed candidate.")
        elif track_id is not None:
            self.cell_panel.state_label.setText(
                "Not counted: debris, excluded, or seen too briefly."
            )
        self._show_frame_details()

    def open_thresholds_dialog(self) -> None:
        """Edit the grading thresholds, with a preview on this page."""
        dialog = ThresholdsDialog(
            self,
            self.summary["preset"],
            self._session.results_directory,
            can_apply=self._reference is not None,
        )
        dialog.preview_requested.connect(self._editor.preview_grades)
        dialog.finished.connect(lambda: self._editor.preview_grades(None))
        if self._reference is not None:
            editor = self._reference.editor
            dialog.change_confirmed.connect(partial(editor.submit_change, reanalyse_sample))
        self._editor.preview_grades([])
        self.tabs.setCurrentIndex(_OVERVIEW_TAB)
        dialog.show()
        dialog.move(self.mapToGlobal(self.rect().bottomLeft() - dialog.rect().bottomLeft()))

    def release_resources(self) -> None:
        """Stop the background threads and close the files."""
        self._timer.stop()
        self.player.close_frame_provider()
        self._editor.close()
        self.output.close()

    def _create_widgets(self) -> None:
        self.image_panel = ImagePanel()
        self.image_panel.layer_checkboxes["mask"].hide()
        self._image_view = self.image_panel.image_view
        self.track_table = TrackTableView()
        fps = self.summary["fps"] or 1
        self.player = PlaybackControls(
            self._frame_provider, self.image_panel, fps, on_error=self.banner.show_warning
        )
        self.corrections = CorrectionsPanel(self.summary)
        self.summary_panel = SummaryPanel(
            "This field" if self._reference else "Result",
            has_concentration=self._reference is None,  # The sample has the chamber and dilution.
        )
        self.waveform_panel = WaveformPanel()
        self.cell_panel = CellPanel(
            self.corrections.classification_button, self.corrections.grade_combo
        )
        self.image_findings_table = KeyValueTable()
        self.cell_findings_table = KeyValueTable()
        self.close_button = create_button("Close", self.close_requested.emit)
        self.thresholds_button = create_button("Thresholds…", self.open_thresholds_dialog)
        self.save_buttons = {
            "video": create_button("Save video…", self._save_video, tooltip="Images with tracks"),
            "tables": create_button("Save tables…", self._save_tables),
        }
        self._progress_bar = QProgressBar(textVisible=False)
        self._progress_bar.setFixedWidth(120)
        self._cancel_button = create_button("Cancel", self._session.worker.request_stop)

    def _build_layout(self) -> None:
        self.tabs = tabs = QTabWidget()
        tabs.tabBar().setDrawBase(False)
        overview = create_scroll_area(self.summary_panel, self.image_findings_table, None)
        tabs.addTab(overview, "Overview")
        tabs.addTab(
            create_scroll_area(
                self.cell_panel, self.cell_findings_table, self.waveform_panel, None
            ),
            "Cell",
        )
        tabs.addTab(create_scroll_area(self.corrections), "Corrections")
        image_area = QWidget()
        image_area.setLayout(create_column(self.banner, self.image_panel, self.player, spacing=6))
        splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        splitter.addWidget(image_area)
        splitter.addWidget(self.track_table)
        splitter.setSizes([780, 220])
        splitter.setHandleWidth(8)
        body = create_row(splitter, create_side_card(tabs, width_chars=44))
        layout = create_column(self._build_header(), body)
        layout.setStretchFactor(body, 1)
        self.set_page_layout(layout)

    def _build_header(self) -> QLayout:
        summary = self.summary
        directory = self.dataset.directory
        name = summary["preset"]["sample"]["name"] or summary["recording"] or directory.name
        if self._reference is not None:
            editor, field = self._reference
            name = f"{editor.sample.record.name[:28]}, field {field.number}"
        # The report of a sample is on the sample's page.
        report_buttons = (
            () if self._reference else (self.output.print_button, self.output.save_button)
        )
        description = (
            f"{format_number(summary['fps'], 1)} frames/s, {summary['um_per_px']:.4g} µm per pixel"
        )
        return create_row(
            self.close_button,
            create_label(name[:40], "heading"),
            create_label(description, "muted"),
            None,
            self._progress_bar,
            self._cancel_button,
            self.thresholds_button,
            *self.save_buttons.values(),
            *report_buttons,
            spacing=10,
        )

    def _show_results(self, summary: Summary, rows: TrackRows) -> None:
        self.summary = summary
        extra_values = {"Hyperactivated": format_number(summary["hyperactivated_pct"], unit="%")}
        if (agreement := summary["agreement"]) is not None:
            extra_values["Replicates"] = "agree" if agreement["agree"] else "disagree"
        if candidate_count := summary.get("candidate_count"):
            extra_values["Unconfirmed candidates"] = f"{candidate_count:,}"
        self.corrections.show_summary(summary)
        # The number of cells is assessed for the whole sample, not for one of its fields.
        omitted_code = "too_few_cells" if self._reference else None
        flags = [flag for flag in summary["flags"] if flag["code"] != omitted_code]
        self.summary_panel.show_summary(
            summary | {"flags": flags}, extra_values, is_measured=bool(summary["fields"])
        )
        self.track_table.show_rows(rows)
        correction_count = len(summary["corrections"])
        tab_text = f"Corrections ({correction_count})" if correction_count else "Corrections"
        self.tabs.setTabText(_CORRECTIONS_TAB, tab_text)
        self.player.set_results(rows, summary, self._editor.get_field_numbers())
        self.select_cell(self._image_view.overlay_style.selected_id)

    def _update_busy_state(self) -> None:
        completed_count, total_count = self._session.worker.progress
        self._progress_bar.setRange(0, total_count)
        self._progress_bar.setValue(completed_count)
        for widget in self._progress_bar, self._cancel_button:
            widget.setVisible(self.is_busy)
        is_locked = self.is_busy or self._editor.is_previewing
        self.corrections.set_busy(is_locked)
        self.output.set_enabled(not is_locked)
        for button in self.thresholds_button, self.save_buttons["tables"]:
            button.setEnabled(not is_locked)
        self.save_buttons["video"].setEnabled(self._frame_provider.has_pixels and not is_locked)

    def _show_waveform(self, track_id: int | None) -> None:
        self.waveform_panel.show_waveform(None)
        if track_id is not None:
            try:
                waveform = read_stored_waveform(self.dataset.directory, track_id)
            except InputError as error:
                self.banner.show_warning(format_message(str(error)))
            else:
                self.waveform_panel.show_waveform(waveform)

    def _show_frame_details(self) -> None:
        if (frame := self._image_view.display_frame) is None:
            return
        style = self._image_view.overlay_style
        self.image_findings_table.show_entries(format_findings(frame))
        if style.selected_id is None:
            self.cell_findings_table.show_entries({})
        else:
            self.cell_findings_table.show_entries(format_findings(frame, style.selected_id))
            self.cell_panel.show_path(frame, style.selected_id, style.smoothing_s)

    def _seek_to_track(self, track_id: int) -> None:
        self.select_cell(track_id)
        self.tabs.setCurrentIndex(_CELL_TAB)
        if row := self.track_table.select_track(track_id):
            t_s = row["start_s"] + min(row["duration_s"] or 0, HISTORY_DURATION_S)
            self.player.seek_to_time(t_s, lambda: self._pan_to_track(track_id))

    def _seek_to_candidate(self, track_id: int, t_s: float) -> None:
        self.select_cell(track_id)
        self.player.seek_to_time(t_s, lambda: self._pan_to_track(track_id))

    def _pan_to_track(self, track_id: int) -> None:
        if frame := self._image_view.display_frame:
            for positions in filter(None, (frame.cells, frame.candidates)):
                if (row := positions.find_row(track_id)) is not None:
                    self._image_view.pan_to_point(*positions.xy_px[row])

    def _set_add_cell_mode(self, is_adding: bool) -> None:
        cursor = Qt.CursorShape.CrossCursor if is_adding else Qt.CursorShape.ArrowCursor
        self._image_view.viewport().setCursor(cursor)
        self.player.pause_playback()

    def _handle_image_click(self, track_id: int | None, x_px: float, y_px: float) -> None:
        frame = self._image_view.display_frame
        if self.corrections.add_button.isChecked() and frame is not None:
            self.corrections.add_button.setChecked(False)
            self._add_cell(frame, x_px, y_px)
        else:
            self.select_cell(track_id)
            is_candidate = self.corrections.candidate_panel.select_track(track_id)
            track_tab = _CORRECTIONS_TAB if is_candidate else _CELL_TAB
            self.tabs.setCurrentIndex(_OVERVIEW_TAB if track_id is None else track_tab)

    def _add_cell(self, frame: DisplayFrame, x_px: float, y_px: float) -> None:
        field = self._frame_provider.find_field_at(frame.cells.t_s)
        distances_um = frame.cells.compute_distances_px(x_px, y_px) * frame.um_per_px
        if field is None or not frame.box_px.contains_point(x_px, y_px):
            self.banner.show_warning("Click inside the image, in a frame of a counted field.")
        elif (distances_um < self._image_view.overlay_style.head_um / 2).any():
            self.banner.show_warning("That cell is already counted.")
        else:
            self._apply_edit(review.add_missed_cell(self.summary, AddedCell(field, x_px, y_px)))

    def _apply_edit(self, edit: review.CorrectionEdit) -> None:
        self._editor.apply_edit(edit)
        self._update_busy_state()

    def _get_report(self) -> tuple[str, DocumentWriter]:
        directory = self.dataset.directory
        return f"{directory.name} report", partial(save_report, directory)

    def _get_file_stem(self) -> str:
        if self._reference is None:
            return self.dataset.directory.name
        editor, field = self._reference
        return f"{editor.sample.directory.name} field {field.number}"

    def _save_tables(self) -> None:
        on_selected = partial(self.output.save_file, partial(review.save_tables, self.dataset))
        prompt_for_path(self, "Save the tables in", on_selected, Path.home(), select_directory=True)

    def _save_video(self) -> None:
        writer = partial(review.save_video, self.dataset)
        self.output.prompt_and_save(f"{self._get_file_stem()} tracked.mp4", "Video (*.mp4)", writer)
