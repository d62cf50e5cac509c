"""The panel with one flagellum's measures, superposed shapes, curvature kymograph and spectrum."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QWidget

from livetrack.flagellum.figures import WaveformFigures
from livetrack.flagellum.labels import MEASURE_LABELS, STATUS_LABELS
from livetrack.palette import FLAGELLUM_COLOUR
from livetrack.viewer.flagellum_data import CellWaveform
from livetrack.viewer.labels import format_number
from livetrack.viewer.widgets.common import create_column, create_label
from livetrack.viewer.widgets.summary_panel import KeyValueTable
from livetrack.viewer.widgets.theme import get_theme_colours

_PLOT_HEIGHT_PX = 120


def create_flagellum_checkbox() -> QCheckBox:
    """Create the switch of `flagellum.enabled`."""
    checkbox = QCheckBox("Trace flagella")
    checkbox.setToolTip("Measure the beat of each visible tail. Use 100 frames/s or more.")
    checkbox.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return checkbox


class WaveformPanel(QWidget):
    """The flagellum of the selected cell. It is hidden unless it has one to show."""

    def __init__(self) -> None:
        super().__init__()
        self.status_label = create_label("", "muted", wrap=True)
        self.value_table = KeyValueTable()
        shape_plot, kymograph_plot, spectrum_plot = (_create_plot() for _ in range(3))
        shape_plot.setAspectLocked()
        shape_plot.invertY()
        spectrum_plot.hideAxis("left")
        self.shape_curve = shape_plot.plot(pen=FLAGELLUM_COLOUR, connect="finite", antialias=True)
        self.kymograph_image = pg.ImageItem(axisOrder="row-major")
        kymograph_plot.addItem(self.kymograph_image)
        self.spectrum_curve = spectrum_plot.plot(pen=FLAGELLUM_COLOUR, antialias=True)
        self._kymograph_label = create_label("", "muted", wrap=True)
        self._figures_widget = QWidget()
        self._figures_widget.setLayout(
            create_column(
                shape_plot,
                create_label("Successive shapes in µm, from the neck", "muted", wrap=True),
                kymograph_plot,
                self._kymograph_label,
                spectrum_plot,
                create_label("Spectrum of the tangent angle, in Hz", "muted", wrap=True),
                spacing=4,
            )
        )
        heading = create_label("Flagellum", "heading")
        self.setLayout(
            create_column(
                heading, self.status_label, self.value_table, self._figures_widget, spacing=4
            )
        )
        self.hide()

    def show_waveform(self, waveform: CellWaveform | None) -> None:
        """Display a cell's flagellum, or with None hide the panel."""
        self.setHidden(waveform is None)
        if waveform is None:
            return
        status_text = f"{STATUS_LABELS.get(waveform.status, waveform.status)}."
        if required_fps := waveform.measures.get("required_fps"):
            status_text += f" For all measures, use {required_fps:.0f} frames/s or more."
        self.status_label.setText(status_text)
        self.value_table.show_entries(
            {
                label.name: format_number(value, label.decimals, label.unit)
                for name, label in MEASURE_LABELS.items()
                if (value := waveform.measures.get(name)) is not None
            }
        )
        self._figures_widget.setHidden(waveform.figures is None)
        if waveform.figures is not None:
            self._show_figures(waveform.figures)

    def _show_figures(self, figures: WaveformFigures) -> None:
        # A point of NaN after each shape separates it from the next.
        shapes_um = np.pad(figures.shapes_um, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        self.shape_curve.setData(shapes_um.reshape(-1, 2))
        start_um, end_um = figures.arc_range_um
        self.kymograph_image.setImage(figures.kymograph_rgb, levels=(0, 255))
        self.kymograph_image.setRect(0, start_um, figures.duration_s, end_um - start_um)
        self._kymograph_label.setText(
            "Curvature by time in s and distance from the neck in µm, from blue to red over "
            f"±{figures.curvature_limit_per_um:.2f} per µm"
        )
        self.spectrum_curve.setData(figures.frequencies_hz, figures.amplitudes)


def _create_plot() -> pg.PlotWidget:
    plot = pg.PlotWidget(background=get_theme_colours().image_background, enableMenu=False)
    plot.setFixedHeight(_PLOT_HEIGHT_PX)
    plot.hideButtons()
    plot.setMouseEnabled(x=False, y=False)
    for name in "left", "bottom":
        plot.getAxis(name).setStyle(maxTextLevel=0)
    return plot
