"""The panel that displays one cell's path, average path and measurements."""

from collections.abc import Mapping

import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from livetrack.palette import GRADE_COLOURS, GRADE_LABELS
from livetrack.viewer.display_frame import DisplayFrame
from livetrack.viewer.labels import KINEMATIC_LABELS, format_number
from livetrack.viewer.widgets.common import create_column, create_label, create_row
from livetrack.viewer.widgets.summary_panel import KeyValueTable
from livetrack.viewer.widgets.theme import get_theme_colours

_NO_SELECTION_HINT = "Click a cell in the image to see its path and its velocities."
_MIN_PLOT_RANGE_UM = 10.0


class CellPanel(QWidget):
    """Details of the selected cell, below `buttons` that the page supplies."""

    def __init__(self, *buttons: QWidget) -> None:
        super().__init__()
        self.name_label = create_label("", "heading")
        self.state_label = create_label("", "muted", wrap=True)
        self.value_table = KeyValueTable()
        plot = pg.PlotWidget(background=get_theme_colours().image_background, enableMenu=False)
        plot.setFixedHeight(170)
        plot.setAspectLocked()
        plot.invertY()
        plot.hideAxis("left")
        plot.hideButtons()
        plot.setMouseEnabled(x=False, y=False)
        plot.setLimits(minXRange=_MIN_PLOT_RANGE_UM, minYRange=_MIN_PLOT_RANGE_UM)
        plot.getAxis("bottom").setStyle(maxTextLevel=0)
        self.path_curve = plot.plot(antialias=True)
        self.average_path_curve = plot.plot(pen=pg.mkPen("white", width=2), antialias=True)
        self._path_colour = GRADE_COLOURS[None]
        legend = create_label("Path in µm, with the average path in white", "muted", wrap=True)
        self._details_widget = QWidget()
        self._details_widget.setLayout(
            create_column(create_row(*buttons), plot, legend, self.value_table, spacing=6)
        )
        self.setLayout(
            create_column(self.name_label, self.state_label, self._details_widget, spacing=4)
        )
        self.select_cell(None)

    def select_cell(self, track_id: int | None) -> None:
        """Clear the panel for another cell, or for no selection."""
        self.name_label.setText("No cell selected" if track_id is None else f"Cell {track_id}")
        self.state_label.setText(_NO_SELECTION_HINT if track_id is None else "")
        self._details_widget.setHidden(track_id is None)
        self.value_table.show_entries({})
        self.path_curve.clear()
        self.average_path_curve.clear()

    def show_values(
        self,
        grade: str | None,
        kinematics: Mapping[str, float | None],
        extra_values: Mapping[str, str],
    ) -> None:
        """Display the cell's grade, its kinematics, and further formatted values by label."""
        self.state_label.setText(GRADE_LABELS[grade])
        self._path_colour = GRADE_COLOURS[grade]
        self.path_curve.setPen(self._path_colour)
        entries = {}
        for name, label in KINEMATIC_LABELS.items():
            text = format_number(kinematics.get(name), label.decimals, label.unit)
            entries[f"{label.abbreviation}, {label.description.lower()}"] = text
        self.value_table.show_entries(entries | dict(extra_values))

    def show_path(self, display_frame: DisplayFrame, track_id: int, smoothing_s: float) -> None:
        """Plot a track's path and its average over `smoothing_s`, if the history contains it."""
        path_px, average_px = display_frame.compute_paths(track_id, smoothing_s)
        if len(path_px):
            origin_px = path_px.min(axis=0)
            um_per_px = display_frame.um_per_px
            self.path_curve.setData((path_px - origin_px) * um_per_px, pen=self._path_colour)
            self.average_path_curve.setData((average_px - origin_px) * um_per_px)
