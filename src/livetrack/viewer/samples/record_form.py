"""The form fields of a sample's record."""

import string
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any, cast

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QLineEdit, QTabWidget, QWidget

from livetrack import lab
from livetrack.errors import ConfigurationError
from livetrack.lab.record import Label
from livetrack.motility.settings import CHAMBER_DEPTHS_UM
from livetrack.viewer.widgets.common import (
    NumberEdit,
    create_button,
    create_combo_box,
    create_label,
    format_edit_value,
)

type RecordValues = Mapping[str, Any]
"""Some keys of a `SampleRecord`, in their JSON form."""

KIND_LABELS = {
    "semen": "Semen analysis",
    "prepared": "Prepared or thawed sample",
    "low_count": "Low count: azoospermia, or after vasectomy",
    "beads": "Bead check",
}

_CUSTOM_CHAMBER = "other"
_MANUFACTURER_NAMES = {"microcell": "MicroCell", "cellvu": "Cell-VU"}
_TIME_FORMAT = "%Y-%m-%d %H:%M"
_NOT_ASSESSED = {None: "Not assessed"}
_CHOICES: dict[str, Mapping[Any, str]] = {
    "kind": KIND_LABELS,
    "liquefaction": _NOT_ASSESSED | {"complete": "Complete", "incomplete": "Incomplete"},
    "viscosity": _NOT_ASSESSED | {"normal": "Normal", "increased": "Increased"},
    "agglutination": _NOT_ASSESSED
    | {name: name.capitalize() for name in ("none", "isolated", "moderate", "large", "gross")},
    "breeding.basis": {
        "progressive": "Progressive sperm",
        "motile": "Motile sperm",
        "total": "All sperm",
    },
}
_TEXT_KEYS = {
    "name",
    "subject_id",
    "species",
    "operator",
    "comment",
    "collected_at",
    "bead_lot.name",
}
_PLACEHOLDERS = {
    "collected_at": "09:30 for today, or 2027-01-31 09:30",
    "species": "as the preset",
    "dilution": "1 if undiluted, 5 for one part in five",
    "minutes_since_collection": "computed from the collection time",
    "bead_lot.tolerance_pct": "10",
}
_REQUIRED_ENTRIES = {
    "bead_lot": ({"name", "target_million_ml"}, "Type the bead lot and its target concentration."),
    "breeding": (
        {"dose_million", "dose_volume_ml"},
        "On the Breeding tab, type the spermatozoa per dose and the dose volume.",
    ),
}
"""The keys that each nested table requires, and the error message if one is missing."""
_BEAD_KEYS = ("bead_lot.name", "bead_lot.target_million_ml", "bead_lot.tolerance_pct")
_SUBJECT_KEYS = ("subject_id", "species", "collected_at", "abstinence_days")
_INDIVIDUAL_KEYS = ("name", "subject_id", "collected_at", "abstinence_days")
"""Keys of the first tab that the samples of a batch cannot share."""
_TABS = {
    "Sample": (
        *("name", "kind", *_SUBJECT_KEYS, *_BEAD_KEYS),
        *("operator", "chamber", "chamber_depth_um", "dilution", "volume_ml"),
    ),
    "Observations": (
        *("ph", "liquefaction", "liquefaction_min", "viscosity", "agglutination"),
        *("round_cells_million_ml", "vitality_pct", "normal_forms_pct", "temperature_c"),
        *("minutes_since_collection", "comment"),
    ),
    "Breeding": tuple(f"breeding.{key}" for key in lab.BreedingPlan.model_fields),
}
"""The keys on each tab. A dot separates a nested table from its key."""
_OBSERVATIONS_TAB, _BREEDING_TAB = 1, 2
_BREEDING_NOTE = (
    "For animal breeding. With a dose and the sample's volume, the result includes the number of "
    "doses and the volume of extender."
)


class RecordForm(QTabWidget):
    """An editor of every key of a `SampleRecord`. An empty field is None or the default.

    Args:
        values: Initial values.
        is_template: Hide the fields that differ between the samples of a batch.
    """

    kind_changed = Signal(str)

    def __init__(self, values: RecordValues, *, is_template: bool = False) -> None:
        super().__init__()
        self.tabBar().setDrawBase(False)
        self.editors: dict[str, QLineEdit | QComboBox] = {}
        """The widget of each key."""
        self._is_template = is_template
        self._layouts: dict[str, QFormLayout] = {}
        self._chamber_correction = 1.0
        self._initial_chamber: tuple[str | None, float | None] = None, None
        self._initial_values: dict[str, Any] = {}
        for title, keys in _TABS.items():
            self.addTab(self._build_tab(keys), title)
        self._layouts["breeding.basis"].insertRow(
            0, create_label(_BREEDING_NOTE, "muted", wrap=True)
        )
        self.show_values(values)
        self._get_combo("chamber").currentIndexChanged.connect(self._update_visible_rows)
        self._get_combo("kind").currentIndexChanged.connect(self._update_visible_rows)
        self._get_combo("kind").activated.connect(
            lambda: self.kind_changed.emit(self._get_combo("kind").currentData())
        )

    def show_values(self, values: RecordValues) -> None:
        """Display some keys, and leave the others unchanged."""
        flat_values = dict(values)
        for table in "bead_lot", "breeding":
            flat_values |= {
                f"{table}.{key}": item for key, item in (values.get(table) or {}).items()
            }
        if "chamber" in values:
            self._initial_chamber = values["chamber"], values.get("chamber_depth_um")
            self._chamber_correction = values.get("chamber_correction", 1.0)
            name, depth_um = self._initial_chamber
            flat_values["chamber"] = _CUSTOM_CHAMBER if depth_um else name and name.lower()
        for key in flat_values.keys() & self.editors.keys():
            editor, value = self.editors[key], flat_values[key]
            self._initial_values[key] = value
            if isinstance(editor, QComboBox):
                editor.setCurrentIndex(max(editor.findData(value), 0))
            else:
                editor.setText(_format_text(key, value))
        self._update_visible_rows()

    def add_breeding_proposal(self, plan: RecordValues) -> None:
        """Add a button that enters the doses and pass limits of an earlier sample."""
        button = create_button(
            "Use the previous dose and limits", lambda: self.show_values({"breeding": plan})
        )
        self._layouts["breeding.basis"].addRow("", button)

    def build_record(self) -> lab.SampleRecord:
        """Return the entered record, or raise `ConfigurationError`."""
        values: dict[str, Any] = {"bead_lot": {}, "breeding": {}}
        for key in self.editors:
            table, _, name = key.rpartition(".")
            if self._is_applicable(key) and (value := self._read_value(key)) is not None:
                (values[table] if table else values)[name] = value
        if values["kind"] != "beads":
            values["bead_lot"] = None
        if values["breeding"].keys() <= {"basis"}:
            values["breeding"] = None
        for table, (required_keys, message) in _REQUIRED_ENTRIES.items():
            if values[table] is not None and not required_keys <= values[table].keys():
                raise ConfigurationError(message)
        if self._is_template:
            values["name"] = "Batch"
        return lab.parse_record(values | self._read_chamber())

    def _build_tab(self, keys: tuple[str, ...]) -> QWidget:
        layout = QFormLayout(verticalSpacing=6)
        layout.setContentsMargins(0, 10, 0, 0)
        layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for key in keys:
            label = _get_label(key)
            self.editors[key] = _create_editor(key, label.text)
            self._layouts[key] = layout
            layout.addRow(", ".join(filter(None, (label.text, label.unit))), self.editors[key])
        tab = QWidget()
        tab.setLayout(layout)
        return tab

    def _get_combo(self, key: str) -> QComboBox:
        return cast(QComboBox, self.editors[key])

    def _is_applicable(self, key: str) -> bool:
        is_beads = self._get_combo("kind").currentData() == "beads"
        if self._is_template and key in (*_INDIVIDUAL_KEYS, "volume_ml"):
            return False
        if key == "chamber_depth_um":
            return bool(self._get_combo("chamber").currentData() == _CUSTOM_CHAMBER)
        if key in _BEAD_KEYS:
            return bool(is_beads)
        return not (is_beads and key in (*_SUBJECT_KEYS, "volume_ml", *_TABS["Breeding"]))

    def _update_visible_rows(self) -> None:
        for key in _TABS["Sample"]:
            self._layouts[key].setRowVisible(self.editors[key], self._is_applicable(key))
        self.setTabVisible(_OBSERVATIONS_TAB, not self._is_template)
        self.setTabVisible(_BREEDING_TAB, self._is_applicable("breeding.basis"))

    def _read_value(self, key: str) -> Any:
        editor = self.editors[key]
        if isinstance(editor, QComboBox):
            return editor.currentData()
        initial_value = self._initial_values.get(key)
        if editor.text() == _format_text(key, initial_value):
            return initial_value  # The text is rounded, which must not be logged as a change.
        if key == "dilution" and not set(editor.text()).isdisjoint(":+/"):
            # Laboratories differ on whether 1:5 is a factor of 5 or of 6.
            raise ConfigurationError(f"Type the dilution as one number: {_PLACEHOLDERS[key]}.")
        if isinstance(editor, NumberEdit):
            return editor.get_value()
        text = editor.text().strip()
        return parse_collection_time(text) if text and key == "collected_at" else text or None

    def _read_chamber(self) -> dict[str, Any]:
        name, depth_um = self._get_combo("chamber").currentData(), None
        initial_name, initial_depth_um = self._initial_chamber
        if name == _CUSTOM_CHAMBER:
            if (depth_um := self._read_value("chamber_depth_um")) is None:
                raise ConfigurationError("Type the chamber depth as a number.")
            name = initial_name if depth_um == initial_depth_um else None
        elif initial_name and name == initial_name.lower():
            name = initial_name
        # A correction factor applies to one chamber only.
        is_unchanged = (name, depth_um) == self._initial_chamber
        correction = self._chamber_correction if is_unchanged else 1.0
        return {"chamber": name, "chamber_depth_um": depth_um, "chamber_correction": correction}


def parse_collection_time(text: str) -> datetime:
    """Parse a time of today, or an ISO 8601 date with a time.

    Raises:
        ConfigurationError: `text` is neither.
    """
    with suppress(ValueError):
        return datetime.combine(date.today(), time.strptime(text.replace(".", ":"), "%H:%M"))
    with suppress(ValueError):
        if ":" in text:
            return datetime.fromisoformat(text)
    raise ConfigurationError(f"Type the collection time as {_PLACEHOLDERS['collected_at']}.")


def _get_label(key: str) -> Label:
    return lab.RECORD_LABELS[key.removesuffix(".name").rpartition(".")[2]]


def _create_editor(key: str, label_text: str) -> QLineEdit | QComboBox:
    if key == "chamber":
        labels: dict[str | None, str] = {None: "Unknown (no concentration)"}
        labels |= {name: _format_chamber_label(name) for name in CHAMBER_DEPTHS_UM}
        return create_combo_box(labels | {_CUSTOM_CHAMBER: "Another depth"})
    if key in _CHOICES:
        return create_combo_box(_CHOICES[key])
    if key in _TEXT_KEYS:
        return QLineEdit(placeholderText=_PLACEHOLDERS.get(key, ""))
    return NumberEdit(f"“{label_text}”", placeholder=_PLACEHOLDERS.get(key, ""))


def _format_text(key: str, value: Any) -> str:
    if key == "collected_at" and value is not None:
        return datetime.fromisoformat(value).astimezone().strftime(_TIME_FORMAT)
    return value or "" if key in _TEXT_KEYS else format_edit_value(value)


def _format_chamber_label(name: str) -> str:
    key = name.rstrip(string.digits)
    return f"{_MANUFACTURER_NAMES.get(key, key.title())}, {CHAMBER_DEPTHS_UM[name]:g} µm deep"
