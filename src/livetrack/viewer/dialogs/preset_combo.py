"""The selection of a preset, with a prompt for the length that the `objects` preset requires."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox

from livetrack.analysis.saved_settings import list_available_presets, save_object_preset
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.labels import format_preset_name
from livetrack.viewer.widgets.common import NumberEdit

OBJECTS_PRESET_NAME = "objects"


class ObjectLengthDialog(FormDialog):
    """Asks for the length of the objects."""

    def __init__(self, parent: QComboBox) -> None:
        super().__init__(
            parent,
            "Length of the objects",
            "Type the typical length of one organism, from 1 to 300 µm. It is saved as a preset.",
            "Use this length",
        )
        self.length_edit = NumberEdit("the length")
        self.form_layout.addRow("Length, µm", self.length_edit)


class PresetCombo(QComboBox):
    """A combo box of the shipped presets, the saved ones and `selected`."""

    preset_selected = Signal(str)
    """Carries the name of a usable preset that the user has selected."""

    def __init__(self, results_directory: Path, selected: str) -> None:
        super().__init__()
        self._results_directory = results_directory
        for name in list_available_presets(results_directory):
            self.add_preset(name)
        self.select_preset(selected)
        self.activated.connect(self._handle_activation)

    def add_preset(self, name: str) -> None:
        """Offer the name or path of a preset, unless it is already listed."""
        if self.findData(name) < 0:
            self.addItem(format_preset_name(name), name)

    def select_preset(self, name: str) -> None:
        """Make a preset the current item, without emitting `preset_selected`."""
        self.add_preset(name)
        self.setCurrentIndex(self.findData(name))

    def _handle_activation(self) -> None:
        if self.currentData() != OBJECTS_PRESET_NAME:
            self.preset_selected.emit(self.currentData())
            return
        dialog = ObjectLengthDialog(self)

        def apply_length() -> None:
            name = save_object_preset(
                self._results_directory, dialog.length_edit.get_required_value()
            )
            dialog.accept()
            self.select_preset(name)
            self.preset_selected.emit(name)

        dialog.on_submit = apply_length
        dialog.show()
