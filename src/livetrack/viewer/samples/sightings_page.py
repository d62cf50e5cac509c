"""The page on which an operator confirms or rejects each candidate of a low-count sample."""

import time
from bisect import bisect_right

from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QShortcut
from PySide6.QtWidgets import QListWidget, QWidget

from livetrack import lab
from livetrack.palette import GRADE_LABELS
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.display_frame import DisplayFrame
from livetrack.viewer.page_stack import Page
from livetrack.viewer.samples.editor import SampleEditor
from livetrack.viewer.samples.result_panel import ResultHeadline
from livetrack.viewer.samples.sighting_loop import read_sighting_loop
from livetrack.viewer.widgets.common import (
    create_button,
    create_column,
    create_label,
    create_row,
    create_side_card,
)
from livetrack.viewer.widgets.image_view import ImageView, StatusText

_PLAYBACK_INTERVAL_MS = 30
_DECISION_LABELS = {"pending": "To check", "confirmed": "Sperm", "rejected": "Not a sperm"}
_HELP_TEXT = "Decide on the object in the green square. Select a row to change its decision."


class SightingsPage(Page):
    """The list of candidates beside the loop of the selected one. A decision selects the next."""

    def __init__(self, editor: SampleEditor) -> None:
        super().__init__()
        self._editor = editor
        self.sightings: list[lab.Sighting] = []
        self.loop: list[DisplayFrame] = []
        """The frames of the selected sighting; empty while they are being read."""
        self._tasks = BackgroundTasks(self, self.banner.show_warning)
        self.headline = ResultHeadline(is_compact=True)
        self.image_view = ImageView()
        if (summary := editor.sample.summary) is not None:
            self.image_view.overlay_style.apply_preset(summary["preset"])
            self.image_view.overlay_style.head_um *= 1.6  # Keep the square clear of the head.
        self.sighting_list = QListWidget()
        self.sighting_list.currentRowChanged.connect(lambda: self._load_loop())
        self.sighting_list.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.status_label = create_label("", "muted")
        self.close_button = create_button("Close", self.close_requested.emit)
        self.confirm_button = create_button("Sperm  (Y)", lambda: self._decide(True), "primary")
        self.reject_button = create_button("Not a sperm  (N)", lambda: self._decide(False))
        QShortcut(Qt.Key.Key_Y, self, self.confirm_button.click).setAutoRepeat(False)
        QShortcut(Qt.Key.Key_N, self, self.reject_button.click).setAutoRepeat(False)
        self._build_layout()
        self._timer = QTimer(self, interval=_PLAYBACK_INTERVAL_MS)
        self._timer.timeout.connect(self._advance_loop)
        self._timer.start()
        editor.sample_changed.connect(self._load_sightings)
        self._load_sightings()
        self._advance_loop()

    @property
    def is_busy(self) -> bool:
        """True while a decision is being saved, or a loop is being read."""
        return self._editor.is_busy or self._tasks.is_busy

    def release_resources(self) -> None:
        """Stop the playback and the background thread."""
        self._timer.stop()
        self._tasks.close()

    def _build_layout(self) -> None:
        side_panel = QWidget()
        side_panel.setLayout(
            create_column(
                create_row(self.confirm_button, self.reject_button),
                create_label(_HELP_TEXT, "muted", wrap=True),
                self.sighting_list,
            )
        )
        title = f"Candidates in {self._editor.sample.record.name[:40]}"
        header = create_row(
            self.close_button, create_label(title, "heading"), self.status_label, None, spacing=10
        )
        body = create_row(self.image_view, create_side_card(side_panel, width_chars=50))
        layout = create_column(header, self.banner, self.headline, body)
        layout.setStretchFactor(body, 1)
        self.set_page_layout(layout)

    def _load_sightings(self) -> None:
        sample = self._editor.sample
        self.headline.show_summary(sample.summary)
        self._tasks.submit_task(lambda: lab.list_sightings(sample), self._show_sightings)

    def _show_sightings(self, sightings: list[lab.Sighting]) -> None:
        self.sightings = sightings
        previous_row = max(self.sighting_list.currentRow(), 0)
        pending_rows = [row for row, entry in enumerate(sightings) if entry.decision == "pending"]
        later_rows = [row for row in pending_rows if row >= previous_row]
        with QSignalBlocker(self.sighting_list):
            self.sighting_list.clear()
            self.sighting_list.addItems(list(map(_format_sighting, sightings)))
            self.sighting_list.setCurrentRow((later_rows or pending_rows or [previous_row])[0])
        checked_count = len(sightings) - len(pending_rows)
        self.status_label.setText(f"{checked_count} of {len(sightings)} checked")
        self._load_loop()

    def _get_selected_sighting(self) -> lab.Sighting | None:
        row = self.sighting_list.currentRow()
        return self.sightings[row] if row >= 0 else None

    def _load_loop(self) -> None:
        self.loop = []
        if (sighting := self._get_selected_sighting()) is None:
            self.image_view.set_status_message(StatusText("No candidates were found"))
            return
        sample = self._editor.sample
        field = next(field for field in sample.fields if field.number == sighting.field_number)

        def show_loop(loop: list[DisplayFrame]) -> None:
            if sighting == self._get_selected_sighting():
                self.loop = loop
                has_images = any(frame.image for frame in loop)
                message = StatusText("No images", "Its video or its recorded images are missing.")
                self.image_view.set_status_message(None if has_images else message)

        self._tasks.submit_task(
            lambda: read_sighting_loop(sample.get_dataset(field), sighting), show_loop
        )

    def _advance_loop(self) -> None:
        for button in self.confirm_button, self.reject_button:
            button.setEnabled(bool(self.loop) and not self.is_busy)
        if self.loop and self.isVisible():
            start_s, end_s = self.loop[0].cells.t_s, self.loop[-1].cells.t_s
            t_s = start_s + time.monotonic() % max(end_s - start_s, 1e-3)
            index = bisect_right(self.loop, t_s, key=lambda frame: frame.cells.t_s) - 1
            self.image_view.show_frame(self.loop[index])

    def _decide(self, is_sperm: bool) -> None:
        if (sighting := self._get_selected_sighting()) is not None:
            self._editor.submit_change(lab.decide_sighting, sighting, is_sperm)
            self._advance_loop()


def _format_sighting(sighting: lab.Sighting) -> str:
    text = f"Field {sighting.field_number}: {_DECISION_LABELS[sighting.decision]}"
    has_grade = sighting.grade is not None and sighting.decision != "rejected"
    return f"{text} ({GRADE_LABELS[sighting.grade]})" if has_grade else text
