"""The dialog that registers a sample or corrects its record."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from livetrack import lab
from livetrack.analysis.saved_settings import resolve_preset_name
from livetrack.errors import ConfigurationError, InputError
from livetrack.pipeline.preset import load_preset
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.preset_combo import PresetCombo
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.samples.record_form import RecordForm, RecordValues
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import create_row

DEFAULT_PRESET_NAME = "human"
BEAD_PRESET_NAME = "beads"
CHAMBER_KEYS = ("chamber", "chamber_depth_um", "chamber_correction")


def load_previous_chamber(preferences: Preferences) -> dict[str, Any]:
    """Return the record keys of the last sample's chamber, or none if it had no chamber."""
    chamber = preferences.get_value("details", dict[str, Any]()).get("chamber", {})
    return convert_chamber_table(chamber) if chamber.get("name") or chamber.get("depth_um") else {}


def convert_chamber_table(chamber: RecordValues) -> dict[str, Any]:
    """Convert a preset's `[chamber]` table to the keys of a record."""
    values = chamber.get("name"), chamber.get("depth_um"), chamber.get("correction", 1.0)
    return dict(zip(CHAMBER_KEYS, values, strict=True))


def build_chamber_table(record: lab.SampleRecord) -> dict[str, Any]:
    """Convert a record's chamber to a preset's `[chamber]` table."""
    return {
        "name": record.chamber,
        "depth_um": record.chamber_depth_um,
        "correction": record.chamber_correction,
    }


class RecordDialog(FormDialog):
    """A `RecordForm` that queries implausible values once, and accepts them when resubmitted.

    Args:
        parent: Qt parent.
        session: Supplies the operator of a new sample, and receives the entered one.
        title: Heading of the dialog.
        description: Text below the heading.
        confirm_text: Text of the default button.
        values: Initial values.
        archive_directory: Root of the archive in which a repeated name is queried.
        sample_directory: The sample that is being corrected; None for a new one.
        is_template: The record applies to each sample of a batch.
    """

    def __init__(
        self,
        parent: QWidget,
        session: Session,
        *,
        title: str,
        description: str,
        confirm_text: str,
        values: RecordValues,
        archive_directory: Path,
        sample_directory: Path | None = None,
        is_template: bool = False,
    ) -> None:
        super().__init__(parent, title, description, confirm_text)
        self.setMinimumWidth(580)
        self.on_record: Callable[[lab.SampleRecord], object] = lambda _: self.accept()
        """Receives the confirmed record. It calls `accept` or `show_error`, or raises."""
        self.preset_combo: PresetCombo | None = None
        self._session = session
        self._results_directory = session.results_directory
        self._confirm_text = confirm_text
        self._archive_directory = None if is_template else archive_directory
        self._sample_directory = sample_directory
        self._displayed_queries: list[lab.Query] = []
        self._tasks = BackgroundTasks(self, self.show_error)
        self.finished.connect(lambda: self._tasks.close())
        if sample_directory is None:
            values = {**values, "operator": values.get("operator") or session.proposed_operator}
        self.record_form = RecordForm(values, is_template=is_template)
        self.record_form.kind_changed.connect(self._handle_kind_change)
        self.body_layout.insertWidget(self.body_layout.indexOf(self.error_label), self.record_form)
        if sample_directory is None and (
            plan := session.preferences.get_value("breeding", dict[str, Any]())
        ):
            self.record_form.add_breeding_proposal(plan)
        if (
            sample_directory is None
            and values.get("kind") == "beads"
            and not values.get("bead_lot")
        ):
            self._handle_kind_change("beads")
        self.initial_focus = self.record_form.editors["name"]
        self.on_submit = self._check_record

    def add_preset_row(self, selected: str) -> PresetCombo:
        """Add the selection of the preset, which follows a change to or from a bead check."""
        self.preset_combo = PresetCombo(self._session.results_directory, selected)
        self.form_layout.addRow("Preset", self.preset_combo)
        return self.preset_combo

    def arrange_in_columns(self) -> None:
        """Move the rows of `form_layout` from above the record to its left."""
        index = self.body_layout.indexOf(self.form_layout)
        self.body_layout.removeItem(self.form_layout)
        self.body_layout.removeWidget(self.record_form)
        self.form_layout.setParent(None)
        columns = create_row(self.form_layout, self.record_form, spacing=28)
        columns.setStretch(0, 1)
        columns.setStretch(1, 1)
        self.body_layout.insertLayout(index, columns)
        self.setMinimumWidth(1020)

    def _handle_kind_change(self, kind: str) -> None:
        if kind == "beads" and self._sample_directory is None:
            lot = self._session.preferences.get_value("bead_lot", dict[str, Any]())
            self.record_form.show_values({"bead_lot": lot})
        combo_box = self.preset_combo
        if combo_box is None or not combo_box.isEnabled():
            return
        if kind == "beads" or combo_box.currentData() == BEAD_PRESET_NAME:
            name = BEAD_PRESET_NAME if kind == "beads" else DEFAULT_PRESET_NAME
            combo_box.setCurrentIndex(combo_box.findData(name))

    def _check_record(self) -> None:
        record = self.record_form.build_record()
        if self._sample_directory is None and not record.operator:
            raise ConfigurationError("Type the operator's name or initials.")
        preset_name = self.preset_combo.currentData() if self.preset_combo else None
        self.confirm_button.setEnabled(False)
        self._tasks.submit_task(
            partial(self._list_queries, record, preset_name), partial(self._handle_queries, record)
        )

    def _list_queries(self, record: lab.SampleRecord, preset_name: str | None) -> list[lab.Query]:
        """Query a record on the background thread. A preset without WHO limits is an animal's."""
        preset = None
        with suppress(InputError):  # A run's own preset may be in no file.
            if self._sample_directory is not None:
                preset = lab.load_sample(self._sample_directory).preset
            elif preset_name is not None:
                preset = load_preset(resolve_preset_name(self._results_directory, preset_name))
        if record.species is None and preset is not None and preset.sample.reference == "none":
            record = record.model_copy(update={"species": preset.name})
        return find_record_queries(record, self._archive_directory, self._sample_directory)

    def _handle_queries(self, record: lab.SampleRecord, queries: list[lab.Query]) -> None:
        if any(query not in self._displayed_queries for query in queries):
            self._displayed_queries = queries
            lines = [query.message for query in queries]
            lines.append(f"Correct this, or press “{self._confirm_text}” again if it is right.")
            self.show_error("\n".join(lines))
            return
        if self._sample_directory is None:
            self._store_proposals(record)
        self.run_submit_step(lambda: self.on_record(record))

    def _store_proposals(self, record: lab.SampleRecord) -> None:
        """Store the values that the form of a later sample proposes."""
        preferences = self._session.preferences
        self._session.set_operator(record.operator or "")
        preferences.set_value("details", {"chamber": build_chamber_table(record)})
        for key, table in ("bead_lot", record.bead_lot), ("breeding", record.breeding):
            if table is not None:
                preferences.set_value(key, table.model_dump(mode="json"))


def find_record_queries(
    record: lab.SampleRecord, archive_directory: Path | None, sample_directory: Path | None
) -> list[lab.Query]:
    """Call `list_record_queries` with the archive, if it exists. Call this off the GUI thread."""
    archive = None
    if archive_directory is not None and archive_directory.is_dir():
        archive = lab.Archive(archive_directory)
    return lab.list_record_queries(record, archive, sample_directory)
