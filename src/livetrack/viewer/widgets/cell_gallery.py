"""A grid of the cells in still images, in which one key overrides a label."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QPainter, QPixmap
from PySide6.QtWidgets import QListView, QWidget

from livetrack.plugin.images import ImageRow
from livetrack.viewer.labels import format_title
from livetrack.viewer.widgets.common import (
    create_column,
    create_combo_box,
    create_label,
    create_row,
)

type ModelIndex = QModelIndex | QPersistentModelIndex

_THUMBNAIL_PX = 150
_CAPTION_LINE_COUNT = 4
_CACHED_THUMBNAIL_COUNT = 600


def get_cell_square(row: ImageRow) -> tuple[int, int, int, int] | None:
    """Return the left, top, width and height of a row's cell in its picture, if it has one."""
    if not row.get("radius_px"):
        return None
    x_px, y_px, radius_px = (round(float(row[key] or 0)) for key in ("x_px", "y_px", "radius_px"))
    return x_px - radius_px, y_px - radius_px, 2 * radius_px, 2 * radius_px


class CellGallery(QWidget):
    """Each cell with its outlines, label and defects.

    Args:
        directory: Directory of the rows' pictures.
        rows: All rows of the table. Those without a cell are omitted.
        key_titles: The title of each letter that overrides a label.
    """

    row_selected = Signal(int)
    override_requested = Signal(int, object)
    """Carries the row's index, and the letter or None to remove the override."""

    def __init__(
        self, directory: Path, rows: Sequence[ImageRow], key_titles: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._key_titles = key_titles
        self._model = _CellModel(directory, rows)
        self.view = _GalleryView(self._model)
        labels = sorted({str(row["label"]) for row in rows if row.get("label")})
        self.filter_combo = create_combo_box(
            {None: "All cells"} | {label: format_title(label) for label in labels}
        )
        self.filter_combo.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        keys = [f"{key}: {title.lower()}" for key, title in key_titles.items()]
        hint = create_label(",  ".join([*keys, "Backspace: automatic label"]), "muted", wrap=True)
        header = create_row(self.filter_combo, hint)
        header.setStretchFactor(hint, 1)
        self.setLayout(create_column(header, self.view))
        self.setFocusProxy(self.view)
        self.filter_combo.currentIndexChanged.connect(self._apply_filter)
        self.view.key_pressed.connect(self._handle_key)
        self.view.selectionModel().currentChanged.connect(self._emit_selection)
        self._apply_filter()

    def set_rows(self, rows: Sequence[ImageRow]) -> None:
        """Display new labels. A relabelled cell stays in place, even if the filter excludes it."""
        self._model.rows = rows
        self.view.viewport().update()

    def select_row(self, row_index: int) -> None:
        """Select the cell of a table row, if it is displayed."""
        if row_index in self._model.row_indices:
            self.view.setCurrentIndex(self._model.index(self._model.row_indices.index(row_index)))

    def _apply_filter(self) -> None:
        self._model.filter_rows(self.filter_combo.currentData())
        self.view.setCurrentIndex(self._model.index(0))

    def _emit_selection(self, index: QModelIndex) -> None:
        if index.isValid():
            self.row_selected.emit(self._model.row_indices[index.row()])

    def _handle_key(self, key: str | None) -> None:
        index = self.view.currentIndex()
        if index.isValid() and (key is None or key in self._key_titles):
            self.override_requested.emit(self._model.row_indices[index.row()], key)


class _CellModel(QAbstractListModel):
    def __init__(self, directory: Path, rows: Sequence[ImageRow]) -> None:
        super().__init__()
        self.rows = rows
        self.row_indices: list[int] = []
        self.item_size = QSize()
        read_picture = lru_cache(2)(lambda name: QPixmap(directory / name))

        def build_thumbnail(name: str, square: tuple[int, int, int, int]) -> QPixmap:
            thumbnail = QPixmap(_THUMBNAIL_PX, _THUMBNAIL_PX)
            thumbnail.fill(Qt.GlobalColor.gray)
            with QPainter(thumbnail) as painter:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                painter.setWindow(*square)
                painter.drawPixmap(0, 0, read_picture(name))
            return thumbnail

        self._get_thumbnail = lru_cache(_CACHED_THUMBNAIL_COUNT)(build_thumbnail)

    def filter_rows(self, label: str | None) -> None:
        self.beginResetModel()
        self.row_indices = [
            index
            for index, row in enumerate(self.rows)
            if get_cell_square(row) and label in (None, row.get("label"))
        ]
        self.endResetModel()

    def rowCount(self, parent: ModelIndex | None = None) -> int:  # noqa: N802
        return len(self.row_indices)

    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row = self.rows[self.row_indices[index.row()]]
        if role == Qt.ItemDataRole.SizeHintRole:
            return self.item_size
        if role == Qt.ItemDataRole.DecorationRole:
            return self._get_thumbnail(str(row["picture"]), get_cell_square(row))
        if role == Qt.ItemDataRole.DisplayRole:
            title = format_title(str(row.get("label") or "no label"))
            details = ", ".join(str(row.get("defects") or "").split()).replace("_", " ")
            suffix = " (operator)" if row.get("operator_label") else ""
            return f"{title}{suffix}\n{details or row.get('reason') or ''}".strip()
        return None


class _GalleryView(QListView):
    key_pressed = Signal(object)

    def __init__(self, model: _CellModel) -> None:
        super().__init__(viewMode=QListView.ViewMode.IconMode, wordWrap=True)
        self.setModel(model)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setUniformItemSizes(True)  # Otherwise the layout would load every thumbnail.
        caption_px = _CAPTION_LINE_COUNT * self.fontMetrics().lineSpacing()
        model.item_size = QSize(_THUMBNAIL_PX + 12, _THUMBNAIL_PX + caption_px + 8)

    def keyPressEvent(self, event: QKeyEvent) -> None:  # noqa: N802
        is_shortcut = event.modifiers() & ~Qt.KeyboardModifier.ShiftModifier
        if event.key() in (Qt.Key.Key_Backspace, Qt.Key.Key_Delete):
            self.key_pressed.emit(None)
        elif event.text().isalpha() and not is_shortcut:
            if not event.isAutoRepeat():
                self.key_pressed.emit(event.text().upper())
        else:
            super().keyPressEvent(event)
