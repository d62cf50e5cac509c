"""A form in which the operator corrects a mask with a brush."""

from collections.abc import Callable

import cv2
import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QSlider, QWidget

from livetrack.core.arrays import BoolArray, UInt8Array
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.widgets.common import create_button, create_row

_MASK_RGBA = 240, 228, 66, 80
_MAX_UNDO_COUNT = 30


class OutlineDialog(FormDialog):
    """An image with an editable mask.

    Args:
        parent: Qt parent.
        image: RGB pixels.
        mask: Initial mask, of the same height and width.
        on_accept: Receives the edited mask.
    """

    title = "Correct the outline"
    description = "Drag to add to the region. Drag with the right button, or with Shift, to erase."
    confirm_text = "Measure again"

    def __init__(
        self,
        parent: QWidget,
        image: UInt8Array,
        mask: BoolArray,
        on_accept: Callable[[BoolArray], object],
    ) -> None:
        super().__init__(parent, self.title, self.description, self.confirm_text)
        self._on_accept = on_accept
        self.canvas = MaskCanvas(image, mask)
        self.brush_slider = QSlider(Qt.Orientation.Horizontal)
        self.brush_slider.setRange(2, 60)
        self.brush_slider.valueChanged.connect(self.canvas.set_brush_size)
        self.brush_slider.setValue(14)
        self.undo_button = create_button("Undo", self.canvas.undo_stroke)
        self.form_layout.addRow("Brush size", create_row(self.brush_slider, self.undo_button))
        self.body_layout.insertWidget(2, self.canvas, stretch=1)
        self.on_submit = self._submit_mask
        self.resize(760, 720)

    def _submit_mask(self) -> None:
        self.accept()
        self._on_accept(self.canvas.region_mask > 0)


class MaskCanvas(QWidget):
    """An image that is scaled to fit, on which the mouse paints `region_mask`."""

    def __init__(self, image: UInt8Array, mask: BoolArray) -> None:
        super().__init__()
        height, width = mask.shape
        self.region_mask = mask.astype(np.uint8)
        self._image = QImage(
            image.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888
        ).copy()
        self._undo_masks: list[UInt8Array] = []
        self._brush_size = 1
        self._last_point_px = 0, 0
        self.setMinimumSize(300, 300)
        self.setCursor(Qt.CursorShape.CrossCursor)

    def set_brush_size(self, size: int) -> None:
        """Set the diameter of the brush, in screen pixels."""
        self._brush_size = size

    def replace_mask(self, mask: BoolArray) -> None:
        """Replace the whole mask, as one step that can be undone."""
        self._undo_masks = [*self._undo_masks, self.region_mask][-_MAX_UNDO_COUNT:]
        self.region_mask = mask.astype(np.uint8)
        self.update()

    def undo_stroke(self) -> None:
        """Restore the mask from before the latest stroke."""
        if self._undo_masks:
            self.region_mask = self._undo_masks.pop()
            self.update()

    def get_image_rectangle(self) -> QRectF:
        """Return where the image is displayed."""
        size = self._image.size().toSizeF().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)
        rectangle = QRectF(QPointF(), size)
        rectangle.moveCenter(QRectF(self.rect()).center())
        return rectangle

    def paintEvent(self, _: QPaintEvent) -> None:  # noqa: N802
        """Draw the image and the mask."""
        height, width = self.region_mask.shape
        tint = QImage(self.region_mask.data, width, height, width, QImage.Format.Format_Indexed8)
        tint.setColorTable([0, QColor(*_MASK_RGBA).rgba()])
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            for layer in self._image, tint:
                painter.drawImage(self.get_image_rectangle(), layer)

    def mousePressEvent(self, event: QMouseEvent) -> None:  # noqa: N802
        """Start a stroke."""
        self.replace_mask(self.region_mask > 0)
        self._last_point_px = self._convert_to_image_px(event.position())
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:  # noqa: N802
        """Extend the stroke. Qt sends this event only while a button is down."""
        point_px = self._convert_to_image_px(event.position())
        is_erasing = bool(event.buttons() & Qt.MouseButton.RightButton) or bool(
            event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        )
        thickness_px = self._brush_size * self._image.width() / self.get_image_rectangle().width()
        cv2.line(
            self.region_mask,
            self._last_point_px,
            point_px,
            int(not is_erasing),
            max(round(thickness_px), 1),
        )
        self._last_point_px = point_px
        self.update()

    def _convert_to_image_px(self, position: QPointF) -> tuple[int, int]:
        rectangle = self.get_image_rectangle()
        offset = (position - rectangle.topLeft()) * (self._image.width() / rectangle.width())
        return int(offset.x()), int(offset.y())
