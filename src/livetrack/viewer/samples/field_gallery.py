"""The thumbnails of a sample's fields."""

from pathlib import Path

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QColor, QIcon, QPainter, QPixmap
from PySide6.QtWidgets import QListWidget, QListWidgetItem

from livetrack import lab
from livetrack.viewer.labels import format_cells, format_number

_TEXT_LINE_COUNT = 2
_DISCARDED_OVERLAY = QColor(255, 255, 255, 170)


class FieldGallery(QListWidget):
    """A thumbnail for each field, in the order of capture. Discarded fields are dimmed."""

    field_activated = Signal(object)
    """Carries the `SampleField` that received a double click or Enter."""

    def __init__(self, thumbnail_width_px: int) -> None:
        super().__init__()
        self._fields: list[lab.SampleField] = []
        self._pixmaps: dict[Path, QPixmap] = {}
        size = QSize(thumbnail_width_px, thumbnail_width_px * 3 // 4)
        text_height_px = _TEXT_LINE_COUNT * self.fontMetrics().lineSpacing()
        self.setViewMode(self.ViewMode.IconMode)
        self.setMovement(self.Movement.Static)
        self.setResizeMode(self.ResizeMode.Adjust)
        self.setIconSize(size)
        self.setGridSize(size + QSize(8, text_height_px + 12))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.itemActivated.connect(
            lambda item: self.field_activated.emit(self._fields[self.row(item)])
        )

    @property
    def selected_field(self) -> lab.SampleField | None:
        """The selected field, or else the last counted one."""
        if self.selectedItems():
            return self._fields[self.row(self.selectedItems()[0])]
        return next((field for field in self._fields[::-1] if not field.is_discarded), None)

    def show_sample(self, sample: lab.Sample | None) -> None:
        """Replace the thumbnails, and clear the selection."""
        previous_count = self.count()
        scroll_position = self.verticalScrollBar().value()
        self.clear()
        if sample is None:
            self._fields = []
            self._pixmaps.clear()
            return
        fields = (*sample.fields, *sample.discarded_fields)
        self._fields = sorted(fields, key=lambda field: field.number)
        for field in self._fields:
            cells = format_cells(field.cell_count)
            replicate = "" if sample.record.kind == "low_count" else f"Replicate {field.replicate}"
            state = "Discarded" if field.is_discarded else replicate
            item = QListWidgetItem(
                self._build_icon(sample, field), f"{field.number}: {cells}\n{state}"
            )
            progressive = format_number(field.progressive_pct, unit="%")
            item.setToolTip(
                f"Field {field.number}: {progressive} progressive. Double-click to open."
            )
            self.addItem(item)
        self.doItemsLayout()
        if 0 < previous_count < self.count():
            self.scrollToBottom()
        else:
            self.verticalScrollBar().setValue(scroll_position)

    def _build_icon(self, sample: lab.Sample, field: lab.SampleField) -> QIcon:
        pixmap = QPixmap(self.iconSize())
        pixmap.fill(QColor("black"))
        with QPainter(pixmap) as painter:
            if path := sample.get_thumbnail_path(field):
                thumbnail = self._load_thumbnail(path)
                corner = pixmap.rect().center() - thumbnail.rect().center()
                painter.drawPixmap(corner, thumbnail)
            if field.is_discarded:
                painter.fillRect(pixmap.rect(), _DISCARDED_OVERLAY)
        return QIcon(pixmap)

    def _load_thumbnail(self, path: Path) -> QPixmap:
        if path not in self._pixmaps:
            self._pixmaps[path] = QPixmap(path).scaled(
                self.iconSize(),
                Qt.AspectRatioMode.KeepAspectRatio,
                Qt.TransformationMode.SmoothTransformation,
            )
        return self._pixmaps[path]
