"""The dialog that edits the letterhead of the reports."""

from pathlib import Path

from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from livetrack.report.letterhead import Letterhead, save_letterhead
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.widgets.common import (
    create_button,
    create_combo_box,
    create_label,
    create_row,
    prompt_for_path,
)


class LetterheadDialog(FormDialog):
    """A form for the laboratory's name, address, logo and paper size."""

    def __init__(self, parent: QWidget, results_directory: Path, letterhead: Letterhead) -> None:
        description = "These head each report that is saved or printed from now on."
        super().__init__(parent, "Letterhead", description, "Save")
        self._results_directory = results_directory
        self._logo_path: Path | None = None
        self.name_edit = QLineEdit(letterhead.name)
        self.address_edit = QPlainTextEdit(letterhead.address, tabChangesFocus=True)
        self.address_edit.setFixedHeight(5 * self.fontMetrics().lineSpacing())
        self.paper_combo = create_combo_box({"A4": "A4", "letter": "US Letter"}, letterhead.paper)
        self._logo_label = create_label()
        self.logo_button = create_button("Choose…", self._prompt_for_logo)
        remove_button = create_button("Remove", lambda: self._set_logo_path(None))
        self.form_layout.addRow("Laboratory", self.name_edit)
        self.form_layout.addRow("Address", self.address_edit)
        self.form_layout.addRow(
            "Logo", create_row(self._logo_label, None, self.logo_button, remove_button)
        )
        self.form_layout.addRow("Paper", self.paper_combo)
        self._set_logo_path(letterhead.logo)
        self.on_submit = self._save_letterhead

    def _prompt_for_logo(self) -> None:
        name_filter = "Images (*.png *.jpg *.jpeg)"
        prompt_for_path(self, "Choose a logo", self._set_logo_path, name_filter=name_filter)

    def _set_logo_path(self, path: Path | None) -> None:
        self._logo_path = path
        self._logo_label.setText(path.name if path else "None")

    def _save_letterhead(self) -> None:
        letterhead = Letterhead(
            name=self.name_edit.text().strip(),
            address=self.address_edit.toPlainText().strip(),
            logo=self._logo_path,
            paper=self.paper_combo.currentData(),
        )
        save_letterhead(self._results_directory, letterhead)
        self.accept()
