"""The widget that draws a frame, with zooming, panning and selection."""

from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFont, QPainter

from livetrack.core.frame import Capture
from livetrack.measure.mask import rasterize_mask
from livetrack.measure.settings import MaskSettings
from livetrack.viewer.display_frame import DisplayFrame, ImageLayer, SensorRegion
from livetrack.viewer.widgets.overlay import MASK_COLOUR, OverlayPainter, OverlayStyle
from livetrack.viewer.widgets.theme import get_theme_colours

_CLICK_RADIUS_PX = 14
"""Distance on the screen within which a click selects a head."""
_BACKGROUND_STEP_COUNT = 16
"""Quantisation of the background level, which prevents flicker."""
_MASK_LUT = np.array([(0, 0, 0, 0), (*QColor(MASK_COLOUR).getRgb()[:3], 130)], np.uint8)  # type: ignore[index]
_EXCLUDED_LUT = np.array([(0, 0, 0, 0), (0, 0, 0, 150)], np.uint8)


class StatusText(NamedTuple):
    """A message that is drawn over a dimmed image."""

    title: str
    detail: str = ""
    is_alarm: bool = False


class ImageView(pg.GraphicsView):  # type: ignore[misc]
    """A view of one `DisplayFrame`. The wheel zooms, a drag pans, and a double click fits."""

    clicked = Signal(object, float, float)
    """Carries the track id at the click or None, and x and y in sensor pixels."""

    def __init__(self) -> None:
        super().__init__(background=get_theme_colours().image_background)
        self.overlay_style = OverlayStyle()
        self.display_frame: DisplayFrame | None = None
        self.status_message: StatusText | None = None
        self.painted_frame_count = 0
        """Number of distinct frames that have been painted."""
        self._has_unpainted_frame = False
        self._is_fitted = True
        self._contrast = 0.5
        self._intensity_range: tuple[float, float] | None = None
        self._box_px: SensorRegion | None = None
        self.view_box = pg.ViewBox(
            lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0
        )
        self.view_box.disableAutoRange()
        self._image_item = pg.ImageItem(axisOrder="row-major")
        self._mask_item = pg.ImageItem(axisOrder="row-major")
        self._mask_item.setLookupTable(_MASK_LUT)
        self.view_box.addItem(self._image_item)
        self.view_box.addItem(self._mask_item)
        self._excluded_item = pg.ImageItem(axisOrder="row-major")
        self._excluded_item.setLookupTable(_EXCLUDED_LUT)
        self.view_box.addItem(self._excluded_item)
        self._excluded_key: tuple[object, ...] = ()
        self.setCentralItem(self.view_box)
        self.setMinimumSize(320, 240)
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        self.scene().sigMouseClicked.connect(self._handle_click)
        self.view_box.sigResized.connect(self._handle_resize)
        self.view_box.sigRangeChangedManually.connect(self._handle_manual_zoom)

    def show_frame(self, display_frame: DisplayFrame) -> None:
        """Display a frame, and fit the view if the sensor region has changed."""
        self.display_frame = display_frame
        self._has_unpainted_frame = True
        if display_frame.box_px != self._box_px:
            self._box_px = display_frame.box_px
            self.fit_image()
        self.redraw_frame()

    def redraw_frame(self) -> None:
        """Redraw the current frame, as a change of `overlay_style` requires."""
        frame = self.display_frame
        image = frame.image if frame else None
        mask = frame.mask if frame and self.overlay_style.show_mask else None
        self._image_item.setVisible(image is not None)
        self._mask_item.setVisible(mask is not None)
        if image is not None:
            levels = self._compute_display_levels(image)
            self._image_item.setImage(image.pixels, levels=levels, rect=QRectF(*image.box_px))
        if mask is not None:
            self._mask_item.setImage(mask.pixels, levels=(0, 1), rect=QRectF(*mask.box_px))
        self._update_excluded_area()
        self.viewport().update()

    def select_track(self, track_id: int | None) -> None:
        """Highlight a track, or none."""
        self.overlay_style.selected_id = track_id
        self.redraw_frame()

    def set_status_message(self, message: StatusText | None) -> None:
        """Dim the image behind a message, or remove the message."""
        if message != self.status_message:
            self.status_message = message
            self.viewport().update()

    def set_contrast(self, contrast: float) -> None:
        """Set the contrast from 0 to 1. At 0.5, the intensity range maps to black and white."""
        self._contrast = contrast
        self.redraw_frame()

    def fit_image(self) -> None:
        """Zoom to the entire image."""
        self._is_fitted = True
        if self._box_px is not None:
            self.view_box.setRange(QRectF(*self._box_px), padding=0)

    def zoom_view(self, factor: float) -> None:
        """Magnify the view about its centre."""
        self._is_fitted = False
        self.view_box.scaleBy((1 / factor, 1 / factor))

    def pan_to_point(self, x_px: float, y_px: float) -> None:
        """Centre the view on a point if that point is not visible."""
        visible_rect = self.view_box.viewRect()
        if not visible_rect.contains(x_px, y_px):
            visible_rect.moveCenter(QPointF(x_px, y_px))
            self.view_box.setRange(visible_rect, padding=0)

    def map_to_screen(self, x_px: float, y_px: float) -> QPointF:
        """Convert sensor coordinates to viewport coordinates."""
        scene_point = self.view_box.mapViewToScene(QPointF(x_px, y_px))
        return QPointF(self.viewportTransform().map(scene_point))

    def build_overlay(self) -> OverlayPainter | None:
        """Build the painter of the current frame at the current zoom."""
        if self.display_frame is None:
            return None
        origin = self.map_to_screen(0, 0)
        return OverlayPainter(
            self.display_frame,
            self.overlay_style,
            zoom=self.map_to_screen(1, 0).x() - origin.x(),
            offset=np.array([origin.x(), origin.y()]),
            viewport_rect=self.viewport().rect(),
        )

    def drawForeground(self, painter: QPainter, _: QRectF) -> None:  # noqa: N802
        """Paint the overlay and the status message, after Qt has painted the image."""
        painter.save()
        painter.resetTransform()
        if (overlay := self.build_overlay()) is not None:
            overlay.paint_overlay(painter)
        if self.status_message is not None:
            self._paint_status_message(painter, self.status_message)
        painter.restore()
        self.painted_frame_count += self._has_unpainted_frame
        self._has_unpainted_frame = False

    def _update_excluded_area(self) -> None:
        mask_table, box_px = self.overlay_style.mask_table, self._box_px
        if box_px is None or (mask_table, box_px) == self._excluded_key:
            return
        self._excluded_key = mask_table, box_px
        settings = MaskSettings.model_validate(mask_table or {})
        self._excluded_item.setVisible(not settings.is_empty)
        if not settings.is_empty:
            is_excluded = rasterize_mask(settings, box_px.shape, Capture(1.0, box_px.roi_px))
            self._excluded_item.setImage(
                is_excluded.view(np.uint8), levels=(0, 1), rect=QRectF(*box_px)
            )

    def _paint_status_message(self, painter: QPainter, message: StatusText) -> None:
        viewport_rect = self.viewport().rect()
        painter.fillRect(viewport_rect, QColor(0, 0, 0, 150))
        theme = get_theme_colours()
        band = QRectF(0, viewport_rect.height() / 2 - 60, viewport_rect.width(), 120)
        painter.fillRect(band, QColor(theme.danger if message.is_alarm else theme.image_background))
        painter.setPen(QColor("white"))
        flags = Qt.AlignmentFlag.AlignHCenter | Qt.TextFlag.TextWordWrap
        font = QFont(self.font())
        painter.setFont(font)
        painter.drawText(band.adjusted(24, 64, -24, 0), flags, message.detail)
        font.setPointSize(20)
        font.setBold(True)
        painter.setFont(font)
        painter.drawText(band.adjusted(0, 20, 0, 0), flags, message.title)

    def _compute_display_levels(self, image: ImageLayer) -> tuple[float, float]:
        """Return the black and white levels, with hysteresis so that the image does not flicker."""
        sampled_rows = image.pixels[:: len(image.pixels) // 128 + 1]
        low = float(sampled_rows.min())
        high = float(sampled_rows.max()) + 1
        if (
            self._intensity_range is None
            or np.abs(np.subtract((low, high), self._intensity_range)).max() > (high - low) / 3
        ):
            self._intensity_range = low, high
        low, high = self._intensity_range
        step = (high - low) / _BACKGROUND_STEP_COUNT
        background = low + round((float(np.median(sampled_rows[:, ::16])) - low) / step) * step
        gain = 4 ** (2 * self._contrast - 1)
        return background - (background - low) / gain, background + (high - background) / gain

    def _handle_resize(self) -> None:
        if self._is_fitted:
            self.fit_image()

    def _handle_manual_zoom(self) -> None:
        self._is_fitted = False

    def _handle_click(self, event: Any) -> None:
        if event.double():
            self.fit_image()
        elif event.button() == Qt.MouseButton.LeftButton and (overlay := self.build_overlay()):
            point = self.view_box.mapSceneToView(event.scenePos())
            radius_px = max(_CLICK_RADIUS_PX, overlay.radius) * self.view_box.viewPixelSize()[0]
            self.clicked.emit(self._find_nearest_track(point, radius_px), point.x(), point.y())

    def _find_nearest_track(self, point: QPointF, radius_px: float) -> int | None:
        assert self.display_frame is not None
        debris = self.display_frame.debris if self.overlay_style.show_debris else None
        nearest_id = None
        for positions in self.display_frame.cells, self.display_frame.candidates, debris:
            if positions is not None and len(positions.id):
                distances_px = positions.compute_distances_px(point.x(), point.y())
                if distances_px.min() < radius_px:
                    radius_px = distances_px.min()
                    nearest_id = int(positions.id[distances_px.argmin()])
        return nearest_id
