"""The base class of the window's forms."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDialog, QFormLayout, QWidget

from livetrack.errors import InputError
from livetrack.viewer.labels import format_message
from livetrack.viewer.widgets.common import create_button, create_column, create_label, create_row


class FormDialog(QDialog):
    """A form that stays open and displays the message if `on_submit` raises `InputError`.

    Over a live run, use `show` and not the modal `open`, so that the stop button remains usable.
    """

    def __init__(self, parent: QWidget, title: str, description: str, confirm_text: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(520)
        self.on_submit: Callable[[], object] = self.accept
        self.initial_focus: QWidget | None = None
        """The widget to focus, instead of the first field."""
        self.form_layout = QFormLayout()
        self.form_layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.form_layout.setSpacing(8)
        self.description_label = create_label(description, "muted", wrap=True)
        self.error_label = create_label("", "warning", wrap=True)
        self.confirm_button = create_button(
            confirm_text, lambda: self.run_submit_step(self.on_submit), "primary"
        )
        self.body_layout = create_column(
            create_label(title, "heading"),
            self.description_label,
            self.form_layout,
            self.error_label,
            create_row(None, create_button("Cancel", self.reject), self.confirm_button),
            spacing=12,
        )
        self.body_layout.setContentsMargins(20, 16, 20, 16)
        self.setLayout(self.body_layout)
        self.error_label.hide()
        self.confirm_button.setDefault(True)

    def show_error(self, message: str) -> None:
        """Display an error message below the fields."""
        self.error_label.setText(format_message(message))
        self.error_label.show()
        self.confirm_button.setEnabled(True)
        self.resize(self.width(), max(self.height(), self.heightForWidth(self.width())))

    def showEvent(self, event: QShowEvent) -> None:  # noqa: N802
        """Focus the first field. The buttons are created earlier, so they precede it."""
        super().showEvent(event)
        self.confirm_button.setFocus()
        self.focusNextChild()
        if self.initial_focus is not None and self.initial_focus.isVisible():
            self.initial_focus.setFocus(Qt.FocusReason.TabFocusReason)

    def run_submit_step(self, step: Callable[[], object]) -> None:
        """Call `step`, and display the message of any `InputError`."""
        try:
            step()
        except InputError as error:
            self.show_error(str(error))


def prompt_for_confirmation(
    parent: QWidget,
    title: str,
    description: str,
    confirm_text: str,
    on_confirmed: Callable[[], object],
) -> FormDialog:
    """Show a question that is not modal, and return its dialog. No stray key answers it."""
    dialog = FormDialog(parent, title, description, confirm_text)
    dialog.confirm_button.setDefault(False)
    dialog.initial_focus = dialog.description_label
    dialog.description_label.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    dialog.accepted.connect(on_confirmed)
    dialog.show()
    return dialog
