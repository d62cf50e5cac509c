"""Plots of the last minute's statistics, with a marker for each firing of a rule."""

from collections import deque
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt

from livetrack.palette import GRADE_COLOURS
from livetrack.stream.messages import StatsMessage
from livetrack.viewer.widgets.theme import get_theme_colours

TREND_DURATION_S = 60.0
_MAX_RULE_MARKERS = 30
_MAX_LABEL_LENGTH = 24
_MIN_LABEL_SPACING_S = 12.0
_LABEL_CHARACTER_WIDTH_S = 1.5
_VELOCITY_AXIS_STEP_UM_S = 50
_TITLE_HEIGHT_PX = 22
_PLOTTED_STATISTICS = ("motile_pct", "progressive_pct", "vcl_um_s", "vsl_um_s")
"""Two curves per plot."""
_LEGENDS = (("motile", "progressive", "%"), ("VCL", "VSL", "µm/s"))
"""The names of each plot's two curves, and their unit."""


class RuleMarker(NamedTuple):
    """One firing of a rule."""

    t_s: float
    rule_name: str


class TrendPlot(pg.GraphicsLayoutWidget):  # type: ignore[misc]
    """A plot of percentages and a plot of velocities, against time before the latest frame."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(124)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.ci.setContentsMargins(0, 0, 0, 0)
        self.rule_markers: deque[RuleMarker] = deque(maxlen=_MAX_RULE_MARKERS)
        self._times_s: deque[float] = deque()
        self._rows: deque[list[float | None]] = deque()
        self._plots = [self.addPlot(enableMenu=False) for _ in _LEGENDS]
        self._curves = [
            plot.plot(connect="finite", antialias=True) for plot in self._plots for _ in range(2)
        ]
        self._marker_lines = [plot.plot(connect="pairs") for plot in self._plots]
        self._marker_labels: list[pg.TextItem] = []
        for plot in self._plots:
            plot.setMouseEnabled(x=False, y=False)
            plot.hideButtons()
            plot.setRange(xRange=(-TREND_DURATION_S, 0), yRange=(0, 100), padding=0.06)
            plot.getAxis("bottom").setTicks([[(-50, "50 s ago"), (-25, "25 s ago"), (0, "now")]])
        self._apply_theme_colours()

    def add_statistics(self, stats: StatsMessage) -> None:
        """Append a time point. An earlier time indicates a new run, and clears the plots."""
        if self._times_s and stats.t_s < self._times_s[-1]:
            self._times_s.clear()
            self._rows.clear()
            self.rule_markers.clear()
        self._times_s.append(stats.t_s)
        self._rows.append([getattr(stats, name) for name in _PLOTTED_STATISTICS])
        while self._times_s[0] < stats.t_s - TREND_DURATION_S:
            self._times_s.popleft()
            self._rows.popleft()

    def add_rule_marker(self, t_s: float, rule_name: str) -> None:
        """Mark the time at which a rule fired."""
        self.rule_markers.append(RuleMarker(t_s, rule_name))

    def redraw_curves(self) -> None:
        """Draw the statistics and the markers added so far."""
        if not self._rows:
            return
        latest_s = self._times_s[-1]
        relative_times_s = np.array(self._times_s) - latest_s
        columns = dict(zip(_PLOTTED_STATISTICS, np.array(self._rows, float).T, strict=True))
        for curve, values in zip(self._curves, columns.values(), strict=True):
            curve.setData(relative_times_s, values)
        max_vcl_um_s = np.nan_to_num(columns["vcl_um_s"]).max()
        step_count = np.ceil(max_vcl_um_s / _VELOCITY_AXIS_STEP_UM_S + 0.01)
        axis_maxima = 100.0, _VELOCITY_AXIS_STEP_UM_S * step_count
        markers = [
            marker._replace(t_s=marker.t_s - latest_s)
            for marker in self.rule_markers
            if marker.t_s >= self._times_s[0]
        ]
        marker_times_s = np.repeat([marker.t_s for marker in markers], 2)
        for plot, lines, y_max in zip(self._plots, self._marker_lines, axis_maxima, strict=True):
            plot.setYRange(0, y_max, padding=0.08)
            plot.getAxis("left").setTicks([[(y, f"{y:g}") for y in (0, y_max / 2, y_max)]])
            lines.setData(marker_times_s, np.tile([0, y_max], len(markers)))
        self._label_markers(markers)

    def changeEvent(self, event: QEvent) -> None:  # noqa: N802
        """Apply a change of theme. Qt also calls this before `__init__` has finished."""
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and hasattr(self, "_marker_labels"):
            self._apply_theme_colours()

    def _label_markers(self, markers: list[RuleMarker]) -> None:
        """Label the markers from the newest, and skip a label that would overlap the previous."""
        for item in self._marker_labels:
            self._plots[0].removeItem(item)
        self._marker_labels = []
        occupied_from_s = np.inf
        for marker in reversed(markers):
            if marker.t_s < occupied_from_s:
                text = marker.rule_name[:_MAX_LABEL_LENGTH]
                item = pg.TextItem(text, get_theme_colours().text, anchor=(1, 0.2))
                item.setPos(marker.t_s, 100)
                self._plots[0].addItem(item, ignoreBounds=True)
                self._marker_labels.append(item)
                width_s = max(_MIN_LABEL_SPACING_S, _LABEL_CHARACTER_WIDTH_S * len(text))
                occupied_from_s = marker.t_s - width_s

    def _apply_theme_colours(self) -> None:
        theme = get_theme_colours()
        first_colour = theme.accent
        second_colour = GRADE_COLOURS["progressive"]
        self.setBackground(theme.card)
        for curve, colour in zip(self._curves, (first_colour, second_colour) * 2, strict=True):
            curve.setPen(colour, width=1)
        for plot, lines, legend in zip(self._plots, self._marker_lines, _LEGENDS, strict=True):
            first_name, second_name, unit = legend
            plot.setTitle(
                f'<span style="color:{first_colour}">●</span> {first_name} &nbsp;'
                f'<span style="color:{second_colour}">●</span> {second_name} &nbsp;({unit})',
                color=theme.text,
                size=f"{self.font().pointSize()}pt",
            )
            plot.titleLabel.setMaximumHeight(_TITLE_HEIGHT_PX)
            plot.layout.setRowFixedHeight(0, _TITLE_HEIGHT_PX)
            lines.setPen(theme.muted, style=Qt.PenStyle.DashLine)
            for side in "left", "bottom":
                plot.getAxis(side).setPen(theme.border)
                plot.getAxis(side).setTextPen(theme.muted)
