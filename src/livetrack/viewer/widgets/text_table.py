"""A read-only table of text, which creates no object per cell."""

from collections.abc import Sequence
from html import escape
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtWidgets import QTableView

ModelIndex = QModelIndex | QPersistentModelIndex

_ROOT_INDEX = QModelIndex()
_MEASURED_ROW_COUNT = 100
"""Number of rows from which the column widths are computed."""
_MAX_COLUMN_WIDTH_PX = 420
_COLUMN_PADDING_PX = 18


class _TextTableModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.headings: Sequence[str] = ()
        self.rows: Sequence[Sequence[str]] = ()

    def rowCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:  # noqa: N802
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:  # noqa: N802
        return 0 if parent.isValid() else len(self.headings)

    def headerData(  # noqa: N802
        self, section: int, _: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole
    ) -> Any:
        is_heading = role == Qt.ItemDataRole.DisplayRole and section < len(self.headings)
        return self.headings[section] if is_heading else None

    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        text = self.rows[index.row()][index.column()]
        if role == Qt.ItemDataRole.ToolTipRole and len(text) > 30:
            return f"<p>{escape(text)}</p>"  # Rich text wraps.
        return text if role == Qt.ItemDataRole.DisplayRole else None


class TextTable(QTableView):
    """Rows of plain text, of which several can be selected. A long text also has a tooltip."""

    row_activated = Signal(int)
    """Carries the index of the row that received a double click or Enter."""
    selection_changed = Signal()

    def __init__(self) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self._model = _TextTableModel()
        self.setModel(self._model)
        self.setAlternatingRowColors(True)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setSelectionMode(self.SelectionMode.ExtendedSelection)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 10)
        header = self.horizontalHeader()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setHighlightSections(False)
        header.setStretchLastSection(True)
        header.setResizeContentsPrecision(_MEASURED_ROW_COUNT)
        self.activated.connect(lambda index: self.row_activated.emit(index.row()))
        self.selectionModel().selectionChanged.connect(lambda: self.selection_changed.emit())

    @property
    def rows(self) -> Sequence[Sequence[str]]:
        """The displayed text."""
        return self._model.rows

    def show_rows(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Replace the content, and clear the selection."""
        self._model.beginResetModel()
        self._model.headings, self._model.rows = headings, rows
        self._model.endResetModel()
        header = self.horizontalHeader()
        for column in range(len(headings) - 1):
            width_px = max(self.sizeHintForColumn(column), header.sectionSizeHint(column))
            self.setColumnWidth(column, min(width_px + _COLUMN_PADDING_PX, _MAX_COLUMN_WIDTH_PX))
        self.selection_changed.emit()

    def list_selected_rows(self) -> list[int]:
        """Return the indices of the selected rows, in ascending order."""
        return sorted(index.row() for index in self.selectionModel().selectedRows())
