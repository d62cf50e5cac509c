"""Painting of cell markers, trajectories, labels and a scale bar over an image."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QImage, QPainter, QPainterPath, QPen

from livetrack.core.arrays import FloatArray
from livetrack.motility.grades import GRADES
from livetrack.palette import CANDIDATE_COLOUR, FLAGELLUM_COLOUR, GRADE_COLOURS
from livetrack.report.labels import floor_to_125_series
from livetrack.viewer.display_frame import DisplayFrame

DEBRIS_COLOUR = "#ff66ff"
MASK_COLOUR = "#00d68f"

_GRADE_QCOLOURS = [QColor(GRADE_COLOURS[grade]) for grade in GRADES]
_WHITE = QColor("white")
_LABEL_BACKGROUND = QColor(0, 0, 0, 170)
_MIN_RING_RADIUS_PX = 5.0
_MAX_RING_RADIUS_PX = 200.0
_LABEL_SIZE_PX = 11
_MAX_TRAJECTORY_POINTS = 61
_DENSE_CELL_COUNT = 150
"""From this number of visible cells, trajectories are thinner and have half the points."""


@dataclass(slots=True)
class OverlayStyle:
    """The visible layers, the selection, and the sizes that depend on the preset."""

    show_cells: bool = True
    show_trajectories: bool = True
    show_flagella: bool = True
    show_ids: bool = False
    show_debris: bool = False
    show_mask: bool = False
    trajectory_duration_s: float = 1.0
    selected_id: int | None = None
    head_um: float = 4.5
    """Radius of a ring. Zero hides the scale bar, for an uncalibrated image."""
    smoothing_s: float = 1 / 6
    """Window of the selected cell's average path."""
    mask_table: Mapping[str, Any] | None = None
    """The preset's `[mask]`, whose excluded area is dimmed."""

    def apply_preset(self, preset: Mapping[str, Any]) -> None:
        """Copy the head size, the smoothing window and the mask from a serialised preset."""
        self.head_um = preset["detect"]["head_um"]
        self.smoothing_s = preset["motility"]["smoothing_s"]
        self.mask_table = preset.get("mask")


class OverlayPainter:
    """The overlay of one frame at one zoom.

    Args:
        display_frame: Frame to annotate.
        style: Layers to paint.
        zoom: Screen pixels per sensor pixel.
        offset: Screen position of the sensor's origin, shape (2,).
        viewport_rect: Paintable area, in screen pixels.
    """

    def __init__(
        self,
        display_frame: DisplayFrame,
        style: OverlayStyle,
        zoom: float,
        offset: FloatArray,
        viewport_rect: QRect,
    ) -> None:
        self._frame = display_frame
        self._style = style
        self._zoom = zoom
        self._offset = offset
        self._viewport_rect = viewport_rect
        head_size = style.head_um / display_frame.um_per_px * zoom
        self.radius = min(max(head_size, _MIN_RING_RADIUS_PX), _MAX_RING_RADIUS_PX)
        """Radius of a ring, in screen pixels."""
        self._screen_positions = self._map_to_screen(display_frame.cells.xy_px)

    def paint_overlay(self, painter: QPainter) -> None:
        """Paint all visible layers."""
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        box_px = self._frame.box_px
        corner = QPointF(*self._map_to_screen(np.array([box_px.left, box_px.top])))
        image_rect = QRectF(corner, corner + QPointF(box_px.width, box_px.height) * self._zoom)
        painter.drawImage(0, 0, self._render_markers(image_rect))
        if self._style.show_debris and self._frame.debris is not None:
            self._paint_debris(painter, self._map_to_screen(self._frame.debris.xy_px))
        if self._style.show_cells and self._frame.candidates is not None:
            self._paint_candidates(painter, self._map_to_screen(self._frame.candidates.xy_px))
        for finding in self._frame.findings:
            for outline_px in filter(len, finding.outlines_px):
                polygon = self._map_to_screen(np.array([[*outline_px, outline_px[0]]]))
                painter.strokePath(_build_polyline_path(polygon), QPen(QColor(MASK_COLOUR), 0))
        self._paint_selection(painter)
        font = QFont(painter.font())
        font.setPixelSize(_LABEL_SIZE_PX)
        painter.setFont(font)
        for track_id, label_rect in self.compute_label_rects(painter).items():
            painter.fillRect(label_rect, _LABEL_BACKGROUND)
            painter.setPen(_WHITE)
            painter.drawText(label_rect, Qt.AlignmentFlag.AlignCenter, str(track_id))
        self._paint_scale_bar(painter, image_rect.intersected(self._viewport_rect))

    def compute_label_rects(self, painter: QPainter) -> dict[int, QRect]:
        """Return each label's rectangle by track id, omitting any that covers a head or a label."""
        selected_row = self._frame.cells.find_row(self._style.selected_id)
        track_ids = self._frame.cells.id.tolist()
        rows = [] if selected_row is None else [selected_row]
        if self._style.show_ids:
            rows += [row for row in range(len(track_ids)) if row != selected_row]
        if not rows:
            return {}
        radius = round(self.radius)
        centres = self._screen_positions.round().astype(int).tolist()
        occupied = np.zeros((self._viewport_rect.height(), self._viewport_rect.width()), np.bool_)

        def get_slices(rect: QRect) -> tuple[slice, slice]:
            rect = rect.intersected(self._viewport_rect)
            return slice(rect.top(), rect.bottom() + 1), slice(rect.left(), rect.right() + 1)

        for x, y in centres:
            occupied[get_slices(QRect(x - radius, y - radius, 2 * radius, 2 * radius))] = True
        digit_width = painter.fontMetrics().horizontalAdvance("0")
        height = _LABEL_SIZE_PX + 2
        label_rects = {}
        for row in rows:
            x, y = centres[row]
            width = digit_width * len(str(track_ids[row])) + 4
            gap = radius + (5 if row == selected_row else 1)
            for label_x in (x + gap, x - gap - width):
                rect = QRect(label_x, y - height // 2, width, height)
                if self._viewport_rect.contains(rect) and not occupied[get_slices(rect)].any():
                    occupied[get_slices(rect)] = True
                    label_rects[track_ids[row]] = rect
                    break
        return label_rects

    def _map_to_screen(self, xy_px: FloatArray) -> FloatArray:
        screen_xy = xy_px * self._zoom
        for axis in 0, 1:  # Several times faster than broadcasting over an axis of length 2.
            screen_xy[..., axis] += self._offset[axis]
        return screen_xy

    def _render_markers(self, image_rect: QRectF) -> QImage:
        """Render trajectories and rings on a transparent layer, then erase it over each head."""
        style = self._style
        layer = _create_transparent_image(self._viewport_rect.width(), self._viewport_rect.height())
        corners = (self._screen_positions - self.radius - 2).round().astype(int).tolist()
        with QPainter(layer) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setClipRect(image_rect.toRect())
            if style.show_trajectories:
                self._paint_trajectories(painter)
            if style.show_flagella and self._frame.flagella_px is not None:
                self._paint_flagella(painter, self._map_to_screen(self._frame.flagella_px))
            if style.selected_id is not None:
                path, average_path = (
                    _build_polyline_path(self._map_to_screen(points_px)[None])
                    for points_px in self._frame.compute_paths(style.selected_id, style.smoothing_s)
                )
                painter.strokePath(average_path, QPen(_LABEL_BACKGROUND, 4))
                painter.strokePath(path, QPen(_WHITE, 0))
                painter.strokePath(average_path, QPen(_WHITE, 2))
            if style.show_cells:
                rings = [_render_ring(GRADE_COLOURS[grade], self.radius) for grade in GRADES]
                for (x, y), code in zip(corners, self._frame.cells.grade.tolist(), strict=True):
                    painter.drawImage(x, y, rings[code])
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_DestinationOut)
            disc = _render_ring("white", self.radius, filled=True)
            for x, y in corners:
                painter.drawImage(x, y, disc)
        return layer

    def _paint_trajectories(self, painter: QPainter) -> None:
        cells = self._frame.cells
        half_size = np.array([self._viewport_rect.width(), self._viewport_rect.height()]) / 2
        is_near_view = (np.abs(self._screen_positions - half_size) < 1.5 * half_size).all(axis=1)
        is_dense = is_near_view.sum() >= _DENSE_CELL_COUNT
        point_count = _MAX_TRAJECTORY_POINTS // 2 + 1 if is_dense else _MAX_TRAJECTORY_POINTS
        trajectories = self._map_to_screen(
            self._frame.get_trajectories(
                cells.id[is_near_view], self._style.trajectory_duration_s, point_count
            )
        )
        # Skip a trajectory that stays inside its ring, since it would be erased.
        is_moving = (np.abs(trajectories - trajectories[:, :1]) > self.radius / 2).any(axis=(1, 2))
        trajectories = trajectories[is_moving]
        grades = cells.grade[is_near_view][is_moving]
        for code in np.unique(grades).tolist():
            path = _build_polyline_path(trajectories[grades == code])
            # Two strokes of a one-pixel pen are many times faster than one of a wider pen.
            pen = QPen(_GRADE_QCOLOURS[code], 0)
            painter.strokePath(path, pen)
            if not is_dense:
                painter.strokePath(path.translated(0.5, 0.5), pen)

    def _paint_flagella(self, painter: QPainter, centrelines: FloatArray) -> None:
        path = _build_polyline_path(centrelines)
        for offset in 0, 0.5:
            painter.strokePath(path.translated(offset, offset), QPen(QColor(FLAGELLUM_COLOUR), 0))

    def _paint_debris(self, painter: QPainter, centres: FloatArray) -> None:
        diamond = self.radius * 1.3 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1), (1, 0)])
        path = _build_polyline_path(centres[:, None] + diamond)
        painter.strokePath(path, QPen(QColor(DEBRIS_COLOUR), 0))

    def _paint_candidates(self, painter: QPainter, centres: FloatArray) -> None:
        square = self.radius * np.array([(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)])
        path = _build_polyline_path(centres[:, None] + square)
        painter.strokePath(path, QPen(QColor(CANDIDATE_COLOUR), 2))

    def _paint_selection(self, painter: QPainter) -> None:
        frame = self._frame
        for positions in filter(None, (frame.cells, frame.candidates, frame.debris)):
            if (row := positions.find_row(self._style.selected_id)) is not None:
                painter.setPen(QPen(_WHITE, 2))
                centre = QPointF(*self._map_to_screen(positions.xy_px[row]))
                painter.drawEllipse(centre, self.radius + 4, self.radius + 4)

    def _paint_scale_bar(self, painter: QPainter, visible_rect: QRectF) -> None:
        if not self._style.head_um:
            return
        pixels_per_um = self._zoom / self._frame.um_per_px
        length_um = floor_to_125_series(min(self._viewport_rect.width() / 5, 150) / pixels_per_um)
        length = length_um * pixels_per_um
        rect = QRectF(0, 0, length + 20, 32)
        corner = (visible_rect or QRectF(self._viewport_rect)).bottomRight()
        rect.moveBottomRight(corner - QPointF(8, 8))
        painter.fillRect(rect, _LABEL_BACKGROUND)
        painter.fillRect(QRectF(rect.left() + 10, rect.bottom() - 10, length, 3), _WHITE)
        painter.setPen(_WHITE)
        text = f"{length_um:g} µm"
        painter.drawText(rect.adjusted(0, 4, 0, 0), Qt.AlignmentFlag.AlignHCenter, text)


@lru_cache(2 * len(GRADES))
def _render_ring(colour: str, radius: float, *, filled: bool = False) -> QImage:
    """Render a ring, or with `filled` the disc inside that ring."""
    size = round(2 * radius) + 5
    image = _create_transparent_image(size, size)
    drawn_radius = radius - 1 if filled else radius
    with QPainter(image) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen if filled else QPen(QColor(colour), 1.8))
        painter.setBrush(QColor(colour) if filled else Qt.BrushStyle.NoBrush)
        painter.drawEllipse(QPointF(radius + 2, radius + 2), drawn_radius, drawn_radius)
    return image


def _create_transparent_image(width: int, height: int) -> QImage:
    image = QImage(width, height, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    return image


def _build_polyline_path(polylines: FloatArray) -> QPainterPath:
    """Build one path from an array of shape (lines, points, 2), with a break at each NaN."""
    is_valid = ~np.isnan(polylines[..., 0])
    connects_to_next = np.zeros_like(is_valid)
    connects_to_next[:, :-1] = is_valid[:, 1:]
    path: QPainterPath = pg.arrayToQPath(
        polylines[..., 0][is_valid],
        polylines[..., 1][is_valid],
        connect=connects_to_next[is_valid],
        finiteCheck=False,
    )
    return path
