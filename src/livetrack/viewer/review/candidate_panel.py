"""The list of unconfirmed candidates, which an operator confirms or rejects one at a time."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QListWidget, QWidget

from livetrack.core.summary import CandidateEntry
from livetrack.viewer.widgets.common import create_button, create_column, create_label, create_row

_HELP_TEXT = (
    "These objects, in green squares, resemble heads but show no tail. Each is counted only "
    "after you confirm it."
)


class CandidatePanel(QWidget):
    """The candidates of a summary, with buttons for the selected one. It is hidden while empty."""

    candidate_selected = Signal(int, float)
    """Carries the track id of the selected candidate, and a time at which it is visible."""
    decided = Signal(int, bool)
    """Carries the track id of a candidate, and whether the user confirmed it as a cell."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: Sequence[CandidateEntry] = ()
        self.candidate_list = QListWidget()
        self.candidate_list.currentRowChanged.connect(self._emit_selection)
        self.confirm_button = create_button("Confirm as sperm", lambda: self._emit_decision(True))
        self.reject_button = create_button("Not a sperm", lambda: self._emit_decision(False))
        buttons = create_row(self.confirm_button, self.reject_button)
        heading = create_label("Unconfirmed candidates", "strong")
        help_label = create_label(_HELP_TEXT, "muted", wrap=True)
        self.setLayout(create_column(heading, help_label, buttons, self.candidate_list))

    def show_candidates(self, entries: Sequence[CandidateEntry]) -> None:
        """Replace the list, and clear the selection."""
        self._entries = entries
        self.setHidden(not entries)
        with QSignalBlocker(self.candidate_list):
            self.candidate_list.clear()
            self.candidate_list.addItems(list(map(_format_entry, entries)))

    def select_track(self, track_id: int | None) -> bool:
        """Select a track's row without a signal, and return whether the track is a candidate."""
        track_ids = [entry["track_id"] for entry in self._entries]
        row = -1 if track_id is None or track_id not in track_ids else track_ids.index(track_id)
        with QSignalBlocker(self.candidate_list):
            self.candidate_list.setCurrentRow(row)
        return row >= 0

    def set_busy(self, is_busy: bool) -> None:
        """Enable the buttons if a candidate is selected and the results are not being computed."""
        for button in self.confirm_button, self.reject_button:
            button.setEnabled(self.candidate_list.currentRow() >= 0 and not is_busy)

    def _emit_selection(self, row: int) -> None:
        if row >= 0:
            self.candidate_selected.emit(self._entries[row]["track_id"], self._entries[row]["t_s"])

    def _emit_decision(self, is_cell: bool) -> None:
        if (row := self.candidate_list.currentRow()) >= 0:
            self.decided.emit(self._entries[row]["track_id"], is_cell)


def _format_entry(entry: CandidateEntry) -> str:
    position = f"({entry['x_px']:.0f}, {entry['y_px']:.0f})"
    return f"Candidate {entry['track_id']} at {position}, {entry['t_s']:.1f} s"
