"""Small widgets, and factory functions for declarative layouts.

A `style` is an object name that the style sheet in `theme` selects.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QDialog,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from livetrack.errors import ConfigurationError

type LayoutItem = QWidget | QLayout | None
"""None is a stretchable space."""


def create_label(text: str = "", style: str = "", *, wrap: bool = False) -> QLabel:
    """Create a label whose text is never interpreted as HTML."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    label.setObjectName(style)
    return label


def set_widget_style(widget: QWidget, style: str) -> None:
    """Change the style of a visible widget."""
    if widget.objectName() != style:
        widget.setObjectName(style)
        # Qt re-evaluates the selectors only when a style sheet changes, so toggle an empty one.
        widget.setStyleSheet("" if widget.styleSheet() else "/**/")


def create_button(
    text: str, on_click: Callable[[], object], style: str = "", tooltip: str = ""
) -> QPushButton:
    """Create a button that a click does not focus, so that the page receives the space bar."""
    button = QPushButton(text, autoDefault=False)
    button.setObjectName(style)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.clicked.connect(lambda: on_click())
    return button


def create_combo_box(options: Mapping[Any, str], selected: Any = None) -> QComboBox:
    """Create a combo box of the texts in `options`, whose `currentData` is the selected key."""
    combo_box = QComboBox()
    for value, text in options.items():
        combo_box.addItem(text, value)
    combo_box.setCurrentIndex(max(combo_box.findData(selected), 0))
    return combo_box


def create_row(*items: LayoutItem, spacing: int = 8) -> QHBoxLayout:
    """Create a horizontal layout without margins."""
    return _populate_layout(QHBoxLayout(), items, spacing)


def create_column(*items: LayoutItem, spacing: int = 8) -> QVBoxLayout:
    """Create a vertical layout without margins."""
    return _populate_layout(QVBoxLayout(), items, spacing)


def _populate_layout[Layout: QBoxLayout](
    layout: Layout, items: tuple[LayoutItem, ...], spacing: int
) -> Layout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout


def create_card(layout: QLayout, margin: int = 12) -> QFrame:
    """Create a bordered panel around a layout."""
    card = QFrame()
    card.setObjectName("card")
    layout.setContentsMargins(margin, margin, margin, margin)
    card.setLayout(layout)
    return card


def create_side_card(content: QWidget, width_chars: int) -> QFrame:
    """Create a card of fixed width, so that its content never resizes the adjacent image."""
    card = create_card(create_column(content))
    card.setFixedWidth(max(content.fontMetrics().averageCharWidth(), 7) * width_chars)
    return card


def create_scroll_area(*items: LayoutItem) -> QScrollArea:
    """Create a column that scrolls vertically if it does not fit."""
    layout = create_column(*items)
    layout.setContentsMargins(0, 10, 2, 0)
    content = QWidget()
    content.setObjectName("page")
    content.setLayout(layout)
    area = QScrollArea(widgetResizable=True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(content)
    return area


def format_edit_value(value: float | None) -> str:
    """Return the text that a `NumberEdit` displays for a value."""
    return "" if value is None else f"{value:.6g}"


class NumberEdit(QLineEdit):
    """A number with a decimal point or comma. Unlike a spin box, it can be empty.

    Args:
        field_name: Noun phrase for error messages, such as "the pixel size".
        value: Initial value.
        placeholder: Text that is displayed while it is empty.
    """

    def __init__(self, field_name: str, value: float | None = None, placeholder: str = "") -> None:
        super().__init__(placeholderText=placeholder)
        self._field_name = field_name
        self.set_value(value)

    def set_value(self, value: float | None) -> None:
        """Display a value, or clear the text for None."""
        self.setText(format_edit_value(value))

    def get_value(self) -> float | None:
        """Return None if the text is empty, and otherwise `get_required_value()`."""
        return self.get_required_value() if self.text().strip() else None

    def get_required_value(self) -> float:
        """Return the value, or raise `ConfigurationError` if the text is not a finite number."""
        with suppress(ValueError):
            if math.isfinite(value := float(self.text().replace(",", "."))):
                return value
        raise ConfigurationError(f"Type {self._field_name} as a number.")


class FileLink(NamedTuple):
    """A button that opens a file or directory."""

    text: str
    path: Path


class MessageBanner(QFrame):
    """A message or warning that remains until it is replaced or dismissed."""

    def __init__(self) -> None:
        super().__init__()
        self._text_label = create_label(wrap=True)
        self._linked_path = Path()
        self._open_button = create_button("", lambda: open_in_desktop(self._linked_path))
        dismiss_button = create_button("Dismiss", self.hide)
        layout = create_row(self._text_label, self._open_button, dismiss_button)
        layout.setContentsMargins(10, 4, 4, 4)
        layout.setStretchFactor(self._text_label, 1)
        self.setLayout(layout)
        self.hide()

    def get_text(self) -> str:
        """Return the message, or an empty string while the banner is hidden."""
        return "" if self.isHidden() else self._text_label.text()

    def show_message(
        self, text: str, file_link: FileLink | None = None, style: str = "info"
    ) -> None:
        """Display a message, optionally with a button that opens a file."""
        self._text_label.setText(text)
        self._open_button.setVisible(file_link is not None)
        if file_link is not None:
            self._open_button.setText(file_link.text)
            self._linked_path = file_link.path
        set_widget_style(self, style)
        self.show()

    def show_warning(self, text: str) -> None:
        """Display a highlighted message."""
        self.show_message(text, style="warning")

    def set_conditional_warning(self, text: str, *, is_active: bool) -> None:
        """Display a warning while `is_active` is true, without replacing another message."""
        if is_active and self.isHidden():
            self.show_warning(text)
        elif not is_active and self.get_text() == text:
            self.hide()


def open_in_desktop(path: Path) -> None:
    """Open a file or directory in the desktop's default application."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(path.absolute()))


def open_dialog(dialog: QDialog) -> None:
    """Show a dialog as modal, unless that would block a visible emergency stop."""
    window = dialog.parentWidget()
    buttons = window.window().findChildren(QPushButton, "stop") if window else []
    if any(button.isVisible() for button in buttons):
        dialog.show()
    else:
        QDialog.open(dialog)


def prompt_for_paths(
    parent: QWidget, caption: str, on_selected: Callable[[list[Path]], object]
) -> None:
    """Open a dialog for one or more existing files, without blocking the event loop."""
    dialog = QFileDialog(parent, caption)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFiles)
    dialog.filesSelected.connect(lambda names: on_selected([Path(name) for name in names]))
    open_dialog(dialog)


def prompt_for_path(
    parent: QWidget,
    caption: str,
    on_selected: Callable[[Path], object],
    initial_path: Path | str = "",
    *,
    name_filter: str = "",
    select_directory: bool = False,
    save: bool = False,
) -> None:
    """Open a file dialog without blocking the event loop.

    Args:
        parent: Qt parent.
        caption: Title of the dialog.
        on_selected: Receives the path, unless the dialog is cancelled.
        initial_path: Preselected path. With `save`, its suffix is the default suffix.
        name_filter: Qt name filter, such as "Presets (*.toml)".
        select_directory: Select an existing directory instead of an existing file.
        save: Select a file to write.
    """
    dialog = QFileDialog(parent, caption, str(initial_path), name_filter)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if save:
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(Path(initial_path).suffix)
        dialog.filterSelected.connect(
            lambda text: dialog.setDefaultSuffix(text.rpartition(".")[2].rstrip(")"))
        )
    else:
        modes = QFileDialog.FileMode
        dialog.setFileMode(modes.Directory if select_directory else modes.ExistingFile)
    dialog.fileSelected.connect(lambda name: on_selected(Path(name)))
    open_dialog(dialog)
