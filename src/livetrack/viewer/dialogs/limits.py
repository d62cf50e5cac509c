"""A form for the numeric limits of an image analyser."""

from collections.abc import Callable, Mapping

from PySide6.QtWidgets import QGridLayout, QWidget

from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.labels import format_title
from livetrack.viewer.widgets.common import NumberEdit, create_label, format_edit_value

_ROW_COUNT = 12


class LimitsDialog(FormDialog):
    """A field for each limit. An empty field selects the default.

    Args:
        parent: Qt parent.
        title: What the limits are for.
        defaults: The default of each limit, by key.
        changes: The limits that differ from them.
        on_accept: Receives the new changes. If it raises `InputError`, the form stays open.
    """

    def __init__(
        self,
        parent: QWidget,
        title: str,
        defaults: Mapping[str, float],
        changes: Mapping[str, float],
        on_accept: Callable[[dict[str, float]], object],
    ) -> None:
        description = "A cell outside any limit is abnormal. Clear a field to restore its default."
        super().__init__(parent, f"Limits: {title}", description, "Save")
        self._on_accept = on_accept
        self.edits: dict[str, NumberEdit] = {}
        grid = QGridLayout()
        for index, (key, default) in enumerate(defaults.items()):
            label = format_title(key)
            self.edits[key] = NumberEdit(
                label.lower(), changes.get(key), format_edit_value(default)
            )
            column, row = divmod(index, _ROW_COUNT)
            grid.addWidget(create_label(label), row, 2 * column)
            grid.addWidget(self.edits[key], row, 2 * column + 1)
        self.form_layout.addRow(grid)
        self.on_submit = self._submit_changes

    def _submit_changes(self) -> None:
        values = {key: edit.get_value() for key, edit in self.edits.items()}
        self._on_accept({key: value for key, value in values.items() if value is not None})
        self.accept()
