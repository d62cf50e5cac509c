"""The progress of the open sample, and the prompts for its next step."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLabel, QProgressBar, QSpinBox, QWidget

from livetrack import lab
from livetrack.motility.flags import MIN_CELLS_PER_REPLICATE
from livetrack.report.results import describe_agreement
from livetrack.viewer.dialogs.form import FormDialog, prompt_for_confirmation
from livetrack.viewer.live.run_control import RunControl
from livetrack.viewer.live.sample_capture import SampleCapture
from livetrack.viewer.widgets.common import (
    create_button,
    create_column,
    create_label,
    create_row,
    set_widget_style,
)

_REPLICATE_COUNT = 2
_DEFAULT_SCAN_FIELD_COUNT = 50
_MAX_SCAN_FIELD_COUNT = 500
_HINTS = {
    "capture": ("Move to a new field, then press the space bar.", "muted"),
    "load_second_aliquot": ("Replicate 1 has enough cells. Load the second aliquot.", "strong"),
    "repeat_replicates": ("The replicates disagree. Mix the sample and start again.", "warning"),
    "finish": ("Enough cells, and the replicates agree. Finish the sample.", "success"),
}
"""Text and style, by `Sample.next_step`."""


class _ReplicateWidgets(NamedTuple):
    label: QLabel
    progress_bar: QProgressBar


class SampleSteps(QWidget):
    """The two replicates of a sample, or the scan of a low-count one."""

    sightings_requested = Signal(object)
    """Carries the `SampleEditor`."""

    def __init__(self, sample_capture: SampleCapture, run_control: RunControl) -> None:
        super().__init__()
        self._capture = sample_capture
        self._run_control = run_control
        self._dialog: FormDialog | None = None
        self.replicate_widgets = [
            _ReplicateWidgets(
                create_label(), QProgressBar(textVisible=False, maximum=MIN_CELLS_PER_REPLICATE)
            )
            for _ in range(_REPLICATE_COUNT)
        ]
        self.aliquot_button = create_button("", self._prompt_for_aliquot)
        self.scan_spin = QSpinBox(minimum=1, maximum=_MAX_SCAN_FIELD_COUNT, suffix=" fields")
        self.scan_spin.setValue(_DEFAULT_SCAN_FIELD_COUNT)
        self.scan_button = create_button(
            "Scan", self._start_scan, tooltip="Capture this many fields, one after another"
        )
        self.sightings_button = create_button("", self._request_sightings)
        self._replicate_group, self._scan_group = QWidget(), QWidget()
        columns = [create_column(*widgets, spacing=3) for widgets in self.replicate_widgets]
        self._replicate_group.setLayout(create_column(*columns, self.aliquot_button, spacing=6))
        scan_row = create_row(self.scan_button, self.scan_spin)
        self._scan_group.setLayout(create_column(scan_row, self.sightings_button, spacing=6))
        self.setLayout(create_column(self._replicate_group, self._scan_group))
        sample_capture.field_added.connect(self._prompt_for_next_step)

    @property
    def _is_low_count(self) -> bool:
        record = self._capture.record
        return record is not None and record.kind == "low_count"

    @property
    def _pending_count(self) -> int:
        sample = self._capture.sample
        low_count = sample.summary.get("low_count") if sample and sample.summary else None
        return low_count["pending_count"] if low_count else 0

    def get_hint(self) -> tuple[str, str]:
        """Return the instruction for the next step, and its style."""
        sample = self._capture.sample
        if self._is_low_count:
            if self._pending_count:
                return "Check the candidates before you finish the sample.", "strong"
            return "Press Scan, or the space bar for one field.", "muted"
        if sample is None or not sample.fields:
            return "Focus on a field, then press the space bar.", "muted"
        return _HINTS[sample.next_step]

    def show_sample(self) -> None:
        """Display the counts of the open sample."""
        sample = self._capture.sample
        self._replicate_group.setHidden(self._is_low_count)
        self._scan_group.setVisible(self._is_low_count)
        self.sightings_button.setText(f"Check candidates ({self._pending_count})")
        is_first = sample is None or sample.current_replicate == 1
        self.aliquot_button.setText("Second aliquot…" if is_first else "Start again…")
        for number, (label, progress_bar) in enumerate(self.replicate_widgets, 1):
            cell_count = int(sample.get_replicate_cell_count(number)) if sample else 0
            is_full = cell_count >= MIN_CELLS_PER_REPLICATE
            suffix = "cells, enough" if is_full else f"of {MIN_CELLS_PER_REPLICATE} cells"
            label.setText(f"Replicate {number}:  {cell_count} {suffix}")
            is_current = number == (sample.current_replicate if sample else 1)
            set_widget_style(label, "success" if is_full else "" if is_current else "muted")
            progress_bar.setValue(min(cell_count, MIN_CELLS_PER_REPLICATE))

    def update_buttons(self, *, is_idle: bool, is_ready: bool) -> None:
        """Enable the buttons that apply while no capture or computation is in progress."""
        sample = self._capture.sample
        for button in self.aliquot_button, self.sightings_button:
            button.setEnabled(is_idle and sample is not None and bool(sample.fields))
        can_record = self._run_control.run_directory is not None
        self.scan_button.setEnabled(is_idle and is_ready and can_record)

    def request_capture(self) -> None:
        """Start a capture, unless a question about it must be answered first."""
        if self._dialog is not None:
            self._dialog.raise_()
            self._dialog.activateWindow()
        elif self._is_low_count and self._capture.is_view_captured:
            self._show_question(
                "Is this a new field?",
                "No movement was detected, which can happen if the field is empty. The same field "
                "must not be captured twice.",
                "It is a new field",
                lambda: self._capture.start_capture(accepts_same_view=True),
            )
        else:
            self._capture.start_capture()

    def _start_scan(self) -> None:
        self._capture.start_scan(self.scan_spin.value())

    def _request_sightings(self) -> None:
        self.sightings_requested.emit(self._capture.editor)

    def _prompt_for_next_step(self) -> None:
        sample = self._capture.sample
        if not self._is_low_count and sample and sample.next_step == "load_second_aliquot":
            self._prompt_for_aliquot()

    def _prompt_for_aliquot(self) -> None:
        if (editor := self._capture.editor) is None or editor.sample.summary is None:
            return
        if editor.sample.current_replicate == 1:
            self._show_question(
                "Load the second aliquot",
                "Mix the sample again, and load a new aliquot into a fresh chamber. The next "
                "fields are replicate 2. Cancel to add more fields to replicate 1.",
                "It is loaded",
                lambda: editor.submit_change(lab.start_next_replicate),
            )
        else:
            self._show_question(
                "Start again with two new aliquots?",
                " ".join(describe_agreement(editor.sample.summary))
                + " All fields are discarded, and the details remain. This is logged.",
                "Start again",
                lambda: editor.submit_change(lab.restart_replicates),
            )

    def _show_question(
        self, title: str, description: str, confirm_text: str, on_confirmed: Callable[[], object]
    ) -> None:
        if self._dialog is not None:
            self._dialog.reject()
        self._dialog = prompt_for_confirmation(self, title, description, confirm_text, on_confirmed)
        self._dialog.finished.connect(lambda: setattr(self, "_dialog", None))
        self._capture.sample_closed.connect(self._dialog.reject)
