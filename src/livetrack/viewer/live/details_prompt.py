"""The registration of a live sample: its record, and the run's preset, chamber and dilution."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from livetrack import lab
from livetrack.stream.commander import Commander
from livetrack.stream.commands import StatusReply
from livetrack.viewer.live.run_control import RunControl
from livetrack.viewer.samples.record_dialog import (
    BEAD_PRESET_NAME,
    DEFAULT_PRESET_NAME,
    RecordDialog,
    build_chamber_table,
    convert_chamber_table,
    load_previous_chamber,
)
from livetrack.viewer.session import Session

_RUN_SAMPLE_KEYS = ("dilution", "volume_ml", "temperature_c", "minutes_since_collection")
"""The keys of a run's `[sample]` that a record has too."""
_DESCRIPTION = (
    "Check these for each sample. The preset determines the grades, and the chamber and the "
    "dilution the concentration. The other details are printed in the report."
)


class DetailsPrompt:
    """Proposes the previous sample's preset and chamber, and applies them only once confirmed.

    Args:
        parent: Qt parent of the dialog.
        session: The window's session.
        run_control: The run.
        results_directory: Root directory for samples.
        owns_daemon: True if the window started the run, so that stored details are proposed.
    """

    def __init__(
        self,
        parent: QWidget,
        session: Session,
        run_control: RunControl,
        results_directory: Path,
        *,
        owns_daemon: bool,
    ) -> None:
        self._parent = parent
        self._session = session
        self._run_control = run_control
        self._results_directory = results_directory
        self._dialog: RecordDialog | None = None
        self.preset_name = DEFAULT_PRESET_NAME
        """The preset of the most recently confirmed sample."""
        self._previous_chamber: dict[str, Any] = {}
        self._was_undiluted_semen = True
        if owns_daemon:
            preferences = session.preferences
            self.preset_name = preferences.get_value("live_preset", DEFAULT_PRESET_NAME)
            self._previous_chamber = load_previous_chamber(preferences)

    @property
    def is_open(self) -> bool:
        """True while the form is displayed."""
        return self._dialog is not None

    def needs_confirmation(self, preset: Mapping[str, Any]) -> bool:
        """Return True if a sample with the run's `preset` could inherit an unconfirmed value."""
        return (
            self._propose_preset_name(preset) != DEFAULT_PRESET_NAME
            or bool(self._previous_chamber)
            or not self._was_undiluted_semen
        )

    def read_run_values(self, preset: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keys of a record that the run's `preset` specifies."""
        values = convert_chamber_table(preset["chamber"])
        values["kind"] = (
            "beads" if self._propose_preset_name(preset) == BEAD_PRESET_NAME else "semen"
        )
        if not self._run_control.is_between_samples:  # `preset` would be the previous sample's.
            values |= {key: preset["sample"][key] for key in _RUN_SAMPLE_KEYS}
        return values | {"operator": self._session.operator or preset["sample"]["operator"]}

    def store_previous_details(self, record: lab.SampleRecord, preset_name: str) -> None:
        """Record the details of the current sample, to propose them for the next."""
        self.preset_name = preset_name
        chamber = convert_chamber_table(build_chamber_table(record))
        self._previous_chamber = chamber if record.chamber or record.chamber_depth_um else {}
        self._was_undiluted_semen = record.dilution == 1 and record.kind == "semen"

    def open_dialog(
        self,
        confirm_text: str,
        name: str,
        record: lab.SampleRecord | None,
        sample: lab.Sample | None,
        on_confirmed: Callable[[lab.SampleRecord], object],
    ) -> None:
        """Show the form, and call `on_confirmed` when the run has accepted its values.

        Args:
            confirm_text: Text of the default button.
            name: The sample's name.
            record: The confirmed record, if there is one.
            sample: The stored sample, once it has a field. Its preset is then fixed.
            on_confirmed: Not called if the dialog is cancelled.
        """
        if (state := self._run_control.state) is None:
            return
        if self._dialog is not None:
            self._dialog.raise_()
            self._dialog.activateWindow()
            return
        values = (
            record.model_dump(mode="json")
            if record
            else self.read_run_values(state.preset) | self._previous_chamber
        )
        self._dialog = dialog = RecordDialog(
            self._parent,
            self._session,
            title="Sample details",
            description=_DESCRIPTION,
            confirm_text=confirm_text,
            values=values | {"name": name},
            archive_directory=self._results_directory,
            sample_directory=sample.directory if sample else None,
        )
        dialog.finished.connect(lambda: setattr(self, "_dialog", None))
        preset_name = state.preset["name"] if record else self._propose_preset_name(state.preset)
        preset_combo = dialog.add_preset_row(preset_name)
        preset_combo.setEnabled(sample is None)

        def send_details(entered: lab.SampleRecord) -> None:
            def handle_reply(reply: StatusReply) -> None:
                self.store_previous_details(entered, reply.preset["name"])
                if self._dialog is dialog:
                    dialog.accept()
                on_confirmed(entered)

            def handle_error(message: str) -> None:
                if self._dialog is dialog:
                    dialog.show_error(message)
                else:
                    self._run_control.warning_raised.emit(message)

            self.send_details(entered, preset_combo.currentData(), handle_reply, handle_error)

        dialog.on_record = send_details
        dialog.show()

    def send_details(
        self,
        record: lab.SampleRecord,
        preset_name: str,
        on_success: Callable[[StatusReply], object] = lambda _: None,
        on_error: Callable[[str], object] | None = None,
    ) -> None:
        """Give the run the values that its statistics need. Names stay in the sample's record."""

        def apply_details(commander: Commander) -> StatusReply:
            self._run_control.switch_preset(commander, preset_name)
            return commander.set_sample({"dilution": record.dilution}, build_chamber_table(record))

        def handle_reply(reply: StatusReply) -> None:
            self._run_control.state = reply
            on_success(reply)

        self._run_control.send_command(apply_details, handle_reply, on_error)

    def _propose_preset_name(self, preset: Mapping[str, Any]) -> str:
        """Return the run's preset if one has been selected, and otherwise the previous one."""
        is_selected = preset["name"] != DEFAULT_PRESET_NAME
        return str(preset["name"]) if is_selected else self.preset_name
