"""A sortable view of tracks.csv."""

from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTableView

from livetrack.errors import LimitError
from livetrack.palette import GRADE_COLOURS
from livetrack.store.results import ResultsReader
from livetrack.viewer.labels import (
    FORWARD_SPEED_LABEL,
    KINEMATIC_LABELS,
    QuantityLabel,
    format_duration,
    format_number,
    format_title,
)

MAX_REVIEW_TRACKS = 200_000

type TrackRows = list[dict[str, Any]]
ModelIndex = QModelIndex | QPersistentModelIndex

_COLUMN_LABELS = {
    "track_id": QuantityLabel("Cell", "Number in the image and in tracks.csv", "", 0),
    "grade": QuantityLabel("Grade", "Grade held for the longest time", "", 0),
    "forward_um_s": FORWARD_SPEED_LABEL,
    "duration_s": QuantityLabel("Tracked, s", "Duration of the track", "", 1),
    **KINEMATIC_LABELS,
}
_COLUMN_KEYS = list(_COLUMN_LABELS)
_COLUMN_TYPES = {"track_id": int, "grade": str, "motility": str}
_MAX_ABBREVIATION_LENGTH = 3
_ItemRole = Qt.ItemDataRole
_ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_ROOT_INDEX = QModelIndex()


def read_track_rows(directory: Path) -> TrackRows:
    """Read a directory's tracks.csv into typed values, with None for an empty value."""
    results = ResultsReader(directory)
    with results.wrap_read_errors():
        rows = [
            {
                key: _COLUMN_TYPES.get(key, float)(text) if text else None
                for key, text in row.items()
            }
            for row in islice(results.read_table("tracks.csv"), MAX_REVIEW_TRACKS + 1)
        ]
    if len(rows) > MAX_REVIEW_TRACKS:
        raise LimitError(
            f"{directory} exceeds the review limit of {MAX_REVIEW_TRACKS:,} tracks. "
            "Open its report.html instead."
        )
    return rows


def _format_cell(key: str, value: Any) -> str:
    if key == "track_id":
        return str(value)
    if key == "duration_s":
        return format_duration(value)
    if key != "grade":
        return format_number(value, _COLUMN_LABELS[key].decimals)
    if value is None:
        return "too brief"
    return format_title(value) if len(value) > _MAX_ABBREVIATION_LENGTH else str(value)


def _get_alignment(key: str) -> Qt.AlignmentFlag:
    return _ALIGN_LEFT if key in ("track_id", "grade") else _ALIGN_RIGHT


class _TrackTableModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: TrackRows = []

    def rowCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:  # noqa: N802
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:  # noqa: N802
        return 0 if parent.isValid() else len(_COLUMN_KEYS)

    def headerData(self, section: int, _: Qt.Orientation, role: int = _ItemRole.DisplayRole) -> Any:  # noqa: N802
        if section >= len(_COLUMN_KEYS):
            return None
        key = _COLUMN_KEYS[section]
        label = _COLUMN_LABELS[key]
        match role:
            case _ItemRole.DisplayRole:
                return f"{label.abbreviation}, {label.unit}" if label.unit else label.abbreviation
            case _ItemRole.ToolTipRole:
                return f"{label.description}, {label.unit}" if label.unit else label.description
            case _ItemRole.TextAlignmentRole:
                return _get_alignment(key)
        return None

    def data(self, index: ModelIndex, role: int = _ItemRole.DisplayRole) -> Any:
        key = _COLUMN_KEYS[index.column()]
        value = self.rows[index.row()].get(key)  # Older tables lack the forward speed.
        match role:
            case _ItemRole.DisplayRole:
                return _format_cell(key, value)
            case _ItemRole.DecorationRole if key == "grade":
                return QColor(GRADE_COLOURS[value])
            case _ItemRole.TextAlignmentRole:
                return _get_alignment(key)
        return None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        key = _COLUMN_KEYS[column]
        sorted_rows = [row for row in self.rows if row.get(key) is not None]
        sorted_rows.sort(key=itemgetter(key), reverse=order == Qt.SortOrder.DescendingOrder)
        self.beginResetModel()
        self.rows = sorted_rows + [row for row in self.rows if row.get(key) is None]
        self.endResetModel()


class TrackTableView(QTableView):
    """A table of tracks. A click on a heading sorts it, with the missing values last."""

    track_selected = Signal(int)
    """Carries the id of the track that the user selected."""

    def __init__(self) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAlternatingRowColors(True)
        self._model = _TrackTableModel()
        self._selected_id: int | None = None
        self.setModel(self._model)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setSelectionMode(self.SelectionMode.SingleSelection)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        header = self.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        header.setHighlightSections(False)
        self.setSortingEnabled(True)
        self.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        header.sortIndicatorChanged.connect(lambda: self.select_track(self._selected_id))
        self.selectionModel().selectionChanged.connect(self._handle_selection_change)

    @property
    def rows(self) -> TrackRows:
        """The rows in their displayed order."""
        return self._model.rows

    def show_rows(self, rows: TrackRows) -> None:
        """Replace the rows, and preserve the sort order and the selection."""
        header = self.horizontalHeader()
        self._model.rows = rows
        self._model.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())
        self.select_track(self._selected_id)

    def select_track(self, track_id: int | None) -> dict[str, Any] | None:
        """Select and return a track's row. If it has none, clear the selection and return None."""
        self._selected_id = track_id
        for index, row in enumerate(self.rows):
            if row["track_id"] == track_id:
                self.selectRow(index)
                return row
        self.clearSelection()
        return None

    def _handle_selection_change(self) -> None:
        for index in self.selectionModel().selectedRows():
            if (track_id := self.rows[index.row()]["track_id"]) != self._selected_id:
                self._selected_id = track_id
                self.track_selected.emit(track_id)
