"""The page that displays the results of an analysis of image files, and corrects them."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QPixmap, QResizeEvent
from PySide6.QtWidgets import QLabel, QSizePolicy, QSplitter, QTableView

from livetrack.acquire.files.stills import StillImage
from livetrack.core.arrays import BoolArray
from livetrack.plugin.batch import ROWS_FILE_NAME, ImageBatchResult
from livetrack.plugin.corrections import BatchEditor
from livetrack.plugin.images import ImageRow
from livetrack.store.result_files import REPORT_FILE_NAME
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.dialogs.outline import OutlineDialog
from livetrack.viewer.labels import format_message, format_title, format_value
from livetrack.viewer.page_stack import Page
from livetrack.viewer.widgets.cell_gallery import CellGallery, ModelIndex, get_cell_square
from livetrack.viewer.widgets.common import (
    create_button,
    create_column,
    create_label,
    create_row,
    open_in_desktop,
)
from livetrack.viewer.widgets.theme import get_theme_colours

_COLUMN_SIZING_ROW_COUNT = 50


class ImageResultsPage(Page):
    """The table of results, below the annotated image of the selected row and a gallery of cells.

    Each correction is saved at once, on a background thread.
    """

    def __init__(self, directory: Path, result: ImageBatchResult) -> None:
        super().__init__()
        self.directory = directory
        self.gallery: CellGallery | None = None
        self._editor: BatchEditor | None = None
        self._corrections: deque[Callable[[], object]] = deque()
        self._tasks = BackgroundTasks(self, self.banner.show_warning)
        self._model = _RowModel(result.columns, result.rows)
        self.image_label = _ScaledImageLabel()
        self.table = self._build_table()
        self.close_button = create_button("Close", self.close_requested.emit)
        self.outline_button = create_button("Correct the outline…", self._open_outline_dialog)
        self._upper_splitter = QSplitter()
        self._build_layout()
        self.banner.show_message(format_message(result.text))
        self.table.selectionModel().currentRowChanged.connect(self._show_row)
        self.table.selectRow(0)
        if (directory / ROWS_FILE_NAME).exists():
            self._tasks.submit_task(partial(BatchEditor, directory), self._enable_corrections)

    def release_resources(self) -> None:
        """Save any queued corrections, and end the background thread."""
        self._tasks.close(cleanup=self._apply_corrections)

    def _build_layout(self) -> None:
        self._upper_splitter.addWidget(self.image_label)
        splitter = QSplitter(Qt.Orientation.Vertical)
        splitter.addWidget(self._upper_splitter)
        splitter.addWidget(self.table)
        splitter.setSizes([650, 250])
        report_path = self.directory / REPORT_FILE_NAME
        header = create_row(
            self.close_button,
            create_label(self.directory.name, "heading"),
            None,
            self.outline_button,
            create_button("Show the files", lambda: open_in_desktop(self.directory)),
            create_button("Open the report", lambda: open_in_desktop(report_path), "primary"),
        )
        layout = create_column(header, self.banner, splitter)
        layout.setStretchFactor(splitter, 1)
        self.set_page_layout(layout)
        self.outline_button.hide()

    def _build_table(self) -> QTableView:
        table = QTableView(showGrid=False, wordWrap=False)
        table.setModel(self._model)
        table.setSelectionBehavior(table.SelectionBehavior.SelectRows)
        table.setSelectionMode(table.SelectionMode.SingleSelection)
        table.setAlternatingRowColors(True)
        table.verticalHeader().hide()
        table.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        table.horizontalHeader().setResizeContentsPrecision(_COLUMN_SIZING_ROW_COUNT)
        self._hide_empty_columns(table)
        table.resizeColumnsToContents()
        return table

    def _hide_empty_columns(self, table: QTableView) -> None:
        for index, key in enumerate(self._model.columns):
            table.setColumnHidden(index, all(row[key] is None for row in self._model.rows))

    def _enable_corrections(self, editor: BatchEditor) -> None:
        self._editor = editor
        self.outline_button.setVisible(editor.analyser.mask_suffix is not None)
        if editor.analyser.override_keys and any(map(get_cell_square, self._model.rows)):
            self.gallery = CellGallery(
                self.directory, self._model.rows, editor.analyser.override_keys
            )
            self.gallery.row_selected.connect(self.table.selectRow)
            self.gallery.override_requested.connect(
                lambda index, key: self._queue_correction(
                    partial(editor.override_label, index, key)
                )
            )
            self._upper_splitter.insertWidget(0, self.gallery)
            self._upper_splitter.setSizes([700, 500])
            self.gallery.setFocus()

    def _show_row(self, index: QModelIndex) -> None:
        row = self._model.rows[index.row()]
        # Unlike the constructor of `QPixmap`, `QImage` does not cache a file that is rewritten.
        image = QImage(self.directory / str(row["picture"])) if row["picture"] else QImage()
        pixmap = QPixmap.fromImage(image)
        if not pixmap.isNull() and (square := get_cell_square(row)):
            with QPainter(pixmap) as painter:
                painter.setPen(QPen(QColor(get_theme_colours().accent), pixmap.width() / 250))
                painter.drawRect(*square)
        self.image_label.set_source_pixmap(pixmap)
        self.outline_button.setEnabled(bool(row["picture"]))
        if self.gallery:
            self.gallery.select_row(index.row())

    def _open_outline_dialog(self) -> None:
        assert self._editor
        editor, row_index = self._editor, self.table.currentIndex().row()

        def queue_mask(mask: BoolArray) -> None:
            self._queue_correction(partial(editor.replace_mask, row_index, mask))

        def show_dialog(source: tuple[StillImage, BoolArray]) -> None:
            OutlineDialog(self, source[0].to_rgb(), source[1], queue_mask).open()

        self._tasks.submit_task(partial(editor.read_mask, row_index), show_dialog)

    def _queue_correction(self, correction: Callable[[], object]) -> None:
        self._corrections.append(correction)
        self._tasks.submit_task(self._apply_corrections, self._show_result)

    def _apply_corrections(self) -> ImageBatchResult | None:
        """Apply every queued correction and save once. It runs on the background thread."""
        if not (self._editor and self._corrections):
            return None
        while self._corrections:
            self._corrections.popleft()()
        return self._editor.save()

    def _show_result(self, result: ImageBatchResult | None) -> None:
        if result:
            self._model.rows = result.rows
            self._hide_empty_columns(self.table)
            self.table.viewport().update()
            self.banner.show_message(format_message(result.text))
            self._show_row(self.table.currentIndex())
            if self.gallery:
                self.gallery.set_rows(result.rows)


class _RowModel(QAbstractTableModel):
    def __init__(self, columns: Sequence[str], rows: Sequence[ImageRow]) -> None:
        super().__init__()
        self.columns, self.rows = columns, rows

    def rowCount(self, parent: ModelIndex | None = None) -> int:  # noqa: N802
        return len(self.rows)

    def columnCount(self, parent: ModelIndex | None = None) -> int:  # noqa: N802
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:  # noqa: N802
        if role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return f"{format_title(self.columns[section])}  "
        return None

    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        key = self.columns[index.column()]
        value = self.rows[index.row()][key]
        if key == "file":
            return Path(str(value)).name
        return value if isinstance(value, str) else format_value(key, value)


class _ScaledImageLabel(QLabel):
    """An image that is scaled to the available space."""

    def __init__(self) -> None:
        super().__init__(alignment=Qt.AlignmentFlag.AlignCenter)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self._source_pixmap = QPixmap()

    def set_source_pixmap(self, pixmap: QPixmap) -> None:
        self._source_pixmap = pixmap
        if not pixmap.isNull():
            pixmap = pixmap.scaled(
                self.size(),
                Qt.AspectRatioMode.KeepAspectRatio,
                Qt.TransformationMode.SmoothTransformation,
            )
        self.setPixmap(pixmap)

    def resizeEvent(self, _: QResizeEvent) -> None:  # noqa: N802
        self.set_source_pixmap(self._source_pixmap)
