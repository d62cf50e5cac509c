"""The controls that exclude, restore, regrade and add cells, and undo those corrections."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QListWidget, QWidget

from livetrack.analysis import review
from livetrack.core.summary import CorrectionEntry, Summary
from livetrack.palette import GRADE_LABELS
from livetrack.viewer.review.candidate_panel import CandidatePanel
from livetrack.viewer.widgets.common import create_button, create_column, create_label, create_row

_HELP_TEXT = (
    "To exclude or regrade a cell, click it in the image or the table. To restore a rejected "
    "object, tick Debris and click it. Each change is logged, and updates the results."
)
_ADD_CELL_TEXT = "Add a missed still cell"


class CorrectionsPanel(QWidget):
    """The list of corrections. The page shows the selected track's controls beside its values."""

    edit_requested = Signal(object)
    """Carries a `CorrectionEdit`."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self._summary = summary
        self._track_id: int | None = None
        self._is_cell = False
        self.classification_button = create_button("", self._toggle_classification)
        self.grade_combo = QComboBox(placeholderText="Regrade as…")
        self.grade_combo.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.grade_combo.activated.connect(self._regrade_cell)
        self.add_button = create_button(_ADD_CELL_TEXT, lambda: None)
        self.add_button.setCheckable(True)
        self.add_button.toggled.connect(
            lambda is_adding: self.add_button.setText(
                "Now click on its head" if is_adding else _ADD_CELL_TEXT
            )
        )
        self.undo_button = create_button(
            "Undo",
            self._undo_correction,
            tooltip="The selected correction, or else the last (Ctrl+Z)",
        )
        self.correction_list = QListWidget()
        self.candidate_panel = CandidatePanel()
        self.candidate_panel.decided.connect(self._decide_candidate)
        self._entries: list[CorrectionEntry] = []
        """The corrections in the order in which they appeared, which the summary lacks."""
        self.setLayout(
            create_column(
                self.candidate_panel,
                create_label(_HELP_TEXT, "muted", wrap=True),
                create_row(self.add_button, self.undo_button),
                self.correction_list,
            )
        )

    def show_summary(self, summary: Summary) -> None:
        """Display the corrections and the candidates of new results."""
        self._summary = summary
        positions = {review.format_correction(entry): i for i, entry in enumerate(self._entries)}
        self._entries = sorted(
            summary["corrections"],
            key=lambda entry: positions.get(review.format_correction(entry), len(positions)),
        )
        self.correction_list.clear()
        self.correction_list.addItems(list(map(review.format_correction, self._entries)))
        self.candidate_panel.show_candidates(summary.get("candidates", ()))
        self.grade_combo.clear()
        for grade in summary["grade_pct"]:
            self.grade_combo.addItem(GRADE_LABELS[grade], grade)

    def select_track(self, track_id: int | None, *, is_cell: bool) -> None:
        """Set the track to which the classification button and the grade apply."""
        self._track_id = track_id
        self._is_cell = is_cell
        self.classification_button.setText("Exclude this cell" if is_cell else "Restore as a cell")

    def set_busy(self, is_busy: bool) -> None:
        """Disable the controls while the results are being computed or previewed."""
        for button in self.classification_button, self.add_button:
            button.setEnabled(not is_busy)
        self.grade_combo.setEnabled(self._is_cell and not is_busy)
        self.undo_button.setEnabled(bool(self._entries) and not is_busy)
        self.candidate_panel.set_busy(is_busy)

    def _toggle_classification(self) -> None:
        if self._track_id is not None:
            self.edit_requested.emit(
                review.toggle_track_correction(self._summary, self._track_id, is_cell=self._is_cell)
            )

    def _regrade_cell(self, index: int) -> None:
        grade = self.grade_combo.itemData(index)
        self.grade_combo.setCurrentIndex(-1)
        if self._track_id is not None:
            self.edit_requested.emit(review.regrade_cell(self._summary, self._track_id, grade))

    def _decide_candidate(self, track_id: int, is_cell: bool) -> None:
        self.edit_requested.emit(review.decide_candidate(self._summary, track_id, is_cell=is_cell))

    def _undo_correction(self) -> None:
        entry = self._entries[self.correction_list.currentRow()]  # -1 without a selection.
        index = self._summary["corrections"].index(entry)
        self.edit_requested.emit(review.undo_correction(self._summary, index))
