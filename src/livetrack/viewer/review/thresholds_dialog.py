"""The dialog that edits the grading thresholds, while the overlay follows."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QLineEdit, QWidget

from livetrack.analysis.saved_settings import save_preset
from livetrack.core.settings import apply_overrides, validate_settings
from livetrack.errors import ConfigurationError
from livetrack.pipeline.preset import Preset
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.widgets.common import (
    create_button,
    create_combo_box,
    create_label,
    create_row,
)


class _Threshold(NamedTuple):
    label: str
    unit: str
    step: float
    schemes: tuple[str, ...] = ()
    """The schemes that use it; empty for all."""


_SCHEME_LABELS = {
    "who2021": "Four grades, a to d",
    "three_class": "Three classes",
    "elia": "Five classes, after Elia",
    "two_interval": "Three classes, by relative speed",
}
_THRESHOLDS = {
    "immotile_range_um": _Threshold(
        "Immotile if it stays within", "µm", 0.5, ("who2021", "three_class", "elia")
    ),
    "progressive_um_s": _Threshold("Progressive from", "µm/s", 1, ("who2021", "three_class")),
    "rapid_um_s": _Threshold("Rapid from", "µm/s", 5, ("who2021", "three_class")),
    "elia_progressive_um_s": _Threshold("Progressive above a VSL of", "µm/s", 1, ("elia",)),
    "elia_rapid_um_s": _Threshold("Fast from a VSL of", "µm/s", 1, ("elia",)),
    "elia_lin_at_20_fps": _Threshold("Straight from a LIN of", "", 0.02, ("elia",)),
    "two_interval_moving": _Threshold(
        "Motile from a relative speed of", "", 0.001, ("two_interval",)
    ),
    "two_interval_progressive": _Threshold(
        "Progressive from a relative speed of", "", 0.001, ("two_interval",)
    ),
    "hyperactive_vcl_um_s": _Threshold("Hyperactivated from a VCL of", "µm/s", 10),
    "hyperactive_lin": _Threshold("with a LIN of at most", "", 0.05),
    "hyperactive_alh_um": _Threshold("and an ALH of at least", "µm", 0.5),
}
"""By key of `[motility]`."""
_MAX_VALUE = 10_000
_PREVIEW_DELAY_MS = 200


class ThresholdsDialog(FormDialog):
    """A form of the grading scheme and its thresholds. It changes nothing until it is accepted.

    Args:
        parent: Qt parent.
        preset: The current settings, as in a summary.
        results_directory: Directory that holds the saved presets.
        can_apply: False if the results belong to no sample, so that only a preset can be saved.
    """

    preview_requested = Signal(object)
    """Carries the changed settings as assignments."""
    change_confirmed = Signal(object)
    """Carries the same, unless nothing has changed."""

    def __init__(
        self,
        parent: QWidget,
        preset: Mapping[str, Any],
        results_directory: Path,
        *,
        can_apply: bool,
    ) -> None:
        description = "The image and the result follow each change. Cancel restores them."
        super().__init__(parent, "Thresholds", description, "Apply to the sample")
        self.setMinimumWidth(400)
        self._preset = validate_settings(Preset, dict(preset), "The preset")
        self._results_directory = results_directory
        self._timer = QTimer(self, singleShot=True, interval=_PREVIEW_DELAY_MS)
        self._timer.timeout.connect(partial(self.run_submit_step, self._request_preview))
        self.finished.connect(self._timer.stop)
        self.scheme_combo = create_combo_box(_SCHEME_LABELS, self._preset.motility.scheme)
        self.scheme_combo.currentIndexChanged.connect(self._handle_edit)
        self.form_layout.addRow("Grades", self.scheme_combo)
        self.spin_boxes = {key: self._add_spin_box(key) for key in _THRESHOLDS}
        self._initial_values = {key: box.value() for key, box in self.spin_boxes.items()}
        self.name_edit = QLineEdit(placeholderText="Name of a new preset")
        self.save_button = create_button(
            "Save as a preset", partial(self.run_submit_step, self._save_preset)
        )
        self.saved_label = create_label("", "success", wrap=True)
        self.form_layout.addRow(create_row(self.name_edit, self.save_button))
        self.form_layout.addRow(self.saved_label)
        self.confirm_button.setDefault(False)  # Enter ends the typing of a value.
        if not can_apply:
            self.confirm_button.hide()
        self.on_submit = self._submit_change
        self._update_visible_rows()

    def _add_spin_box(self, key: str) -> QDoubleSpinBox:
        label, unit, step, _ = _THRESHOLDS[key]
        decimals = 1 if unit else 3
        spin_box = QDoubleSpinBox(decimals=decimals, singleStep=step, suffix=f" {unit}".rstrip())
        spin_box.setRange(10**-decimals, _MAX_VALUE if unit else 1)
        spin_box.setValue(getattr(self._preset.motility, key))
        spin_box.valueChanged.connect(self._handle_edit)
        self.form_layout.addRow(label, spin_box)
        return spin_box

    def _update_visible_rows(self) -> None:
        scheme = self.scheme_combo.currentData()
        for key, threshold in _THRESHOLDS.items():
            is_used = not threshold.schemes or scheme in threshold.schemes
            self.form_layout.setRowVisible(self.spin_boxes[key], is_used)

    def _handle_edit(self) -> None:
        self._update_visible_rows()
        self._timer.start()

    def _build_assignments(self) -> list[str]:
        values = {key: box.value() for key, box in self.spin_boxes.items()}
        if values["progressive_um_s"] > values["rapid_um_s"]:
            raise ConfigurationError("The rapid speed must be at least the progressive speed.")
        assignments = [
            f"motility.{key}={value!r}"
            for key, value in values.items()
            if value != self._initial_values[key]
        ]
        if (scheme := self.scheme_combo.currentData()) != self._preset.motility.scheme:
            assignments.append(f"motility.scheme={scheme}")
        self.error_label.hide()
        return assignments

    def _request_preview(self) -> None:
        self.preview_requested.emit(self._build_assignments())

    def _save_preset(self) -> None:
        preset = apply_overrides(self._preset, self._build_assignments())
        path = save_preset(self._results_directory, self.name_edit.text(), preset)
        self.saved_label.setText(f"Saved. Choose “{path.stem}” as the preset of later samples.")

    def _submit_change(self) -> None:
        assignments = self._build_assignments()
        self.accept()
        if assignments:
            self.change_confirmed.emit(assignments)
