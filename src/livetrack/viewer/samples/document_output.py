"""Saving and printing of a report, a comparison or a control chart."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pypdfium2
from PySide6.QtCore import QObject, QRect, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtPrintSupport import QPrintDialog, QPrinter
from PySide6.QtWidgets import QDialog

from livetrack.analysis.datasets import sanitize_file_name
from livetrack.errors import DeviceError
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.page_stack import Page
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import FileLink, create_button, open_dialog, prompt_for_path

type DocumentWriter = Callable[[Path], Path]
"""Writes the format that the path's suffix names. It runs in the worker, so it is picklable."""

_PRINT_DPI = 300
_POINTS_PER_INCH = 72


class FileOutput(QObject):
    """Saves files for a page, in whose banner the outcomes appear."""

    def __init__(self, page: Page, session: Session) -> None:
        super().__init__(page)
        self._page = page
        self._session = session
        self._tasks = BackgroundTasks(self, page.banner.show_warning)

    @property
    def is_busy(self) -> bool:
        """True while a file is being written."""
        return self._tasks.is_busy

    def prompt_and_save(self, file_name: str, name_filter: str, writer: DocumentWriter) -> None:
        """Prompt for a path, write it in the worker, and offer to open it."""
        directory = self._session.preferences.get_value("save_directory", str(Path.home()))
        on_selected = partial(self.save_file, writer)
        prompt_for_path(
            self._page,
            "Save",
            on_selected,
            Path(directory, file_name),
            name_filter=name_filter,
            save=True,
        )

    def save_file(self, writer: DocumentWriter, path: Path) -> None:
        """Call `writer` in the worker, and offer to open the path that it returns."""
        banner = self._page.banner

        def show_saved_path(saved_path: Path) -> None:
            self._session.preferences.set_value("save_directory", str(saved_path.parent))
            banner.show_message(f"Saved {saved_path}", FileLink("Open", saved_path))

        banner.show_message("Saving…")
        self._tasks.submit_task(
            lambda: self._session.worker.call_function(writer, path), show_saved_path
        )

    def close(self) -> None:
        """End the background thread. A file that is being written is completed."""
        self._tasks.close()


class DocumentOutput(FileOutput):
    """The buttons that save and print a page's document.

    Args:
        page: The page.
        session: Supplies the worker, and stores the last directory.
        get_document: Returns the proposed file name, without a suffix, and the writer.
    """

    def __init__(
        self, page: Page, session: Session, get_document: Callable[[], tuple[str, DocumentWriter]]
    ) -> None:
        super().__init__(page, session)
        self._get_document = get_document
        self.print_button = create_button("Print…", self._prompt_for_printer)
        self.save_button = create_button("Save PDF…", self._prompt_for_document, "primary")

    def set_enabled(self, is_enabled: bool) -> None:
        """Enable or disable both buttons."""
        self.print_button.setEnabled(is_enabled)
        self.save_button.setEnabled(is_enabled)

    def _prompt_for_document(self) -> None:
        name, writer = self._get_document()
        name_filter = "PDF (*.pdf);;Web page (*.html)"
        self.prompt_and_save(f"{sanitize_file_name(name)}.pdf", name_filter, writer)

    def _prompt_for_printer(self) -> None:
        name, writer = self._get_document()
        printer = QPrinter(QPrinter.PrinterMode.HighResolution)
        printer.setDocName(name)

        def print_document() -> None:
            with TemporaryDirectory() as directory:
                path = self._session.worker.call_function(writer, Path(directory) / "print.pdf")
                print_pdf(path, printer)

        def submit_print_job(result: int) -> None:
            if result != QDialog.DialogCode.Accepted:
                return
            self._page.banner.show_message("Printing…")
            self._tasks.submit_task(
                print_document, lambda _: self._page.banner.show_message("Sent to the printer.")
            )

        dialog = QPrintDialog(printer, self._page)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.finished.connect(submit_print_job)
        open_dialog(dialog)


def print_pdf(path: Path, printer: QPrinter) -> None:
    """Print the selected pages of a PDF, each scaled to the paper.

    Raises:
        DeviceError: The printer cannot be opened.
    """
    printer.setFullPage(True)  # The document has its own margins.
    ranges = printer.pageRanges()
    painter = QPainter()
    with closing(pypdfium2.PdfDocument(path)) as document:
        if not painter.begin(printer):
            raise DeviceError("The printer does not respond. Check it, or save a PDF instead.")
        try:
            indices = [
                index
                for index in range(len(document))
                if ranges.isEmpty() or ranges.contains(index + 1)
            ]
            for index in indices:
                if index != indices[0]:
                    printer.newPage()
                bitmap = document[index].render(_PRINT_DPI / _POINTS_PER_INCH)
                image = QImage(
                    bitmap.buffer,
                    bitmap.width,
                    bitmap.height,
                    bitmap.stride,
                    QImage.Format.Format_BGR888,
                )
                paper = painter.viewport()
                size = image.size().scaled(paper.size(), Qt.AspectRatioMode.KeepAspectRatio)
                painter.drawImage(QRect(paper.topLeft(), size), image.copy())
        finally:
            painter.end()
