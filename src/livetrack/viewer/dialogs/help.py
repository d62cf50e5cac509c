"""The Help menu, and the dialog that displays the manual."""

import re
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage, QKeySequence, QTextDocument
from PySide6.QtWidgets import QDialog, QMainWindow, QMessageBox, QTextBrowser, QWidget

import livetrack
from livetrack.store.summary import RESEARCH_USE_NOTICE
from livetrack.viewer.widgets.common import create_button, create_column, create_row

HELP_PAGES = {
    "Analyse a &sample": "how-to/analyse-sample.md",
    "&Find, correct and compare samples": "how-to/stored-samples.md",
    "&Low counts, bead checks and doses": "how-to/special-counts.md",
    "The &viewer": "how-to/viewer.md",
    "&Warnings in a report": "reference/quality-flags.md",
    "&Troubleshooting": "how-to/troubleshooting.md",
    "&Glossary": "explanation/glossary.md",
    "&Contents": "README.md",
}
"""Path in the manual, by menu text."""

_IMAGE_WIDTH_PX = 780


def find_manual_directory() -> Path:
    """Return the manual's directory: in the installed package, or else in the source checkout."""
    package_directory = Path(livetrack.__file__).parent
    installed_directory = package_directory / "manual"
    if installed_directory.is_dir():
        return installed_directory
    return package_directory.parents[1] / "docs"


class _ManualBrowser(QTextBrowser):
    """A Markdown browser that scales screenshots to its width, and follows links to headings."""

    def doSetSource(self, name: QUrl | str, *args: Any) -> None:  # noqa: N802
        super().doSetSource(name, *args)
        block = self.document().begin()
        while block.isValid():
            anchor = re.sub(r"[^\w -]", "", block.text()).lower().replace(" ", "-")
            if block.blockFormat().headingLevel() and anchor == QUrl(name).fragment():
                rect = self.document().documentLayout().blockBoundingRect(block)
                self.verticalScrollBar().setValue(round(rect.top()))
            block = block.next()

    def loadResource(self, resource_type: int, name: QUrl | str) -> object:  # noqa: N802
        if resource_type != QTextDocument.ResourceType.ImageResource.value:
            return super().loadResource(resource_type, name)
        image = QImage(self.source().resolved(name).toLocalFile())
        return image.scaledToWidth(_IMAGE_WIDTH_PX, Qt.TransformationMode.SmoothTransformation)


class HelpDialog(QDialog):
    """A page of the manual, with working links. It is not modal."""

    def __init__(self, parent: QWidget, page_path: str) -> None:
        super().__init__(parent)
        self.setWindowTitle("livetrack help")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(860, 700)
        self.browser = _ManualBrowser(openExternalLinks=True)
        self.browser.document().setDocumentMargin(16)
        back_button = create_button("Back", self.browser.backward)
        back_button.setEnabled(False)
        self.browser.backwardAvailable.connect(back_button.setEnabled)
        self.browser.setSource(QUrl.fromLocalFile(find_manual_directory() / page_path))
        layout = create_column(
            self.browser, create_row(back_button, None, create_button("Close", self.reject))
        )
        layout.setContentsMargins(10, 10, 10, 10)
        self.setLayout(layout)


def add_help_menu(window: QMainWindow) -> None:
    """Append the Help menu to a window's menu bar. F1 opens its first page."""
    menu = window.menuBar().addMenu("&Help")
    for text, page_path in HELP_PAGES.items():
        menu.addAction(text, partial(_show_help_page, window, page_path))
    menu.actions()[0].setShortcut(QKeySequence.StandardKey.HelpContents)
    menu.addSeparator()
    menu.addAction("&About livetrack", partial(_show_about_box, window))


def _show_help_page(window: QWidget, page_path: str) -> None:
    HelpDialog(window, page_path).show()


def _show_about_box(window: QWidget) -> None:
    text = f"livetrack {version('livetrack')}\n\n{RESEARCH_USE_NOTICE}"
    box = QMessageBox(QMessageBox.Icon.NoIcon, "About livetrack", text, parent=window)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setModal(False)
    box.show()
