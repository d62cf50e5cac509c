"""The quality-control page: the bead checks of one lot, as a Levey-Jennings chart."""

from functools import partial
from pathlib import Path

import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox

from livetrack import lab
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.labels import format_time
from livetrack.viewer.page_stack import Page
from livetrack.viewer.samples.document_output import DocumentOutput, DocumentWriter
from livetrack.viewer.session import Session
from livetrack.viewer.widgets.common import create_button, create_column, create_label, create_row
from livetrack.viewer.widgets.text_table import TextTable
from livetrack.viewer.widgets.theme import get_theme_colours

_HEADINGS = ("Check", "Time", "Sample", "Million/mL", "From target", "Outcome")
_NO_CHECKS_TEXT = (
    "There is no bead check yet. Count the beads as you would a sample, at the microscope or from "
    "a video, and under Details set its type to Bead check."
)
_AXIS_RANGE_SD = 3.6


class ControlPage(Page):
    """The chart and the table of the selected lot's checks, in the archive at `directory`."""

    sample_requested = Signal(Path)

    def __init__(self, session: Session, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self.chart: lab.ControlChart | None = None
        self._tasks = BackgroundTasks(self, self.banner.show_warning)
        self.output = DocumentOutput(self, session, self._get_document)
        self.close_button = create_button("Close", self.close_requested.emit)
        self.lot_combo = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.lot_combo.activated.connect(lambda: self.refresh_page())
        self.plot = pg.PlotWidget(background=get_theme_colours().card, enableMenu=False)
        self.plot.setMouseEnabled(x=False, y=False)
        self.plot.hideButtons()
        self.table = TextTable()
        self.table.row_activated.connect(self._open_sample)
        self.notes_label = create_label("", "muted", wrap=True)
        header = create_row(
            self.close_button,
            create_label("Quality control", "heading"),
            None,
            create_label("Bead lot", "muted"),
            self.lot_combo,
            self.output.print_button,
            self.output.save_button,
            spacing=10,
        )
        layout = create_column(header, self.banner, self.plot, self.notes_label, self.table)
        layout.setStretchFactor(self.plot, 3)
        layout.setStretchFactor(self.table, 2)
        self.set_page_layout(layout)
        self.output.set_enabled(False)
        self.refresh_page()

    def refresh_page(self) -> None:
        """Read the lots, and the checks of the selected one."""
        directory, selected_name = self._directory, self.lot_combo.currentText()

        def read_chart() -> tuple[list[str], lab.ControlChart | None]:
            if not directory.is_dir():
                return [], None
            archive = lab.Archive(directory)
            archive.refresh_index()
            if not (names := list(dict.fromkeys(lot.name for lot in archive.list_bead_lots()))):
                return [], None
            name = selected_name if selected_name in names else names[0]
            return names, lab.build_control_chart(archive, name)

        self._tasks.submit_task(read_chart, lambda result: self._show_chart(*result))

    def release_resources(self) -> None:
        """End the background threads."""
        self._tasks.close()
        self.output.close()

    def _show_chart(self, lot_names: list[str], chart: lab.ControlChart | None) -> None:
        self.chart = chart
        self.lot_combo.clear()
        self.lot_combo.addItems(lot_names)
        self.plot.clear()
        self.output.set_enabled(chart is not None)
        self.notes_label.setText("\n".join(chart.notes) if chart else "")
        points = list(enumerate(chart.points, 1)) if chart else []
        self.table.show_rows(_HEADINGS, [_format_point(*entry) for entry in reversed(points)])
        if chart is None:
            self.banner.show_message(_NO_CHECKS_TEXT)
        else:
            self.lot_combo.setCurrentText(chart.lot.name)
            self._plot_chart(chart)

    def _plot_chart(self, chart: lab.ControlChart) -> None:
        theme = get_theme_colours()
        target = chart.lot.target_million_ml
        ticks = []
        for sd_count in range(-3, 4):
            level = target + sd_count * chart.sd
            colour = {0: theme.text, 3: theme.danger}.get(abs(sd_count), theme.muted)
            style = {1: Qt.PenStyle.DotLine, 2: Qt.PenStyle.DashLine}.get(abs(sd_count))
            self.plot.addLine(y=level, pen=pg.mkPen(colour, style=style or Qt.PenStyle.SolidLine))
            name = f"{sd_count:+} SD" if sd_count else "Target"
            ticks.append((level, f"{name}  {level:.1f}"))
        values = [point.value for point in chart.points]
        ordinals = list(range(1, len(values) + 1))
        is_rejected = [bool(p.violations) or not p.is_within_tolerance for p in chart.points]
        self.plot.plot(
            ordinals,
            values,
            pen=pg.mkPen(theme.accent, width=1.5),
            symbol=["x" if flag else "o" for flag in is_rejected],
            symbolBrush=[theme.danger if flag else theme.accent for flag in is_rejected],
            symbolPen=None,
            symbolSize=12,
            antialias=True,
        )
        margin = _AXIS_RANGE_SD * chart.sd
        self.plot.setYRange(min(target - margin, *values, target), max(target + margin, *values, 0))
        self.plot.setXRange(0.5, max(len(values), 10) + 0.5, padding=0)
        self.plot.getAxis("left").setTicks([ticks])
        self.plot.getAxis("left").setWidth(
            self.fontMetrics().horizontalAdvance("+3 SD  000.0") + 34
        )
        self.plot.getAxis("bottom").setTickSpacing(levels=[(len(values) // 30 + 1, 0)])
        for side, text in ("left", "Million/mL"), ("bottom", "Check"):
            self.plot.getAxis(side).setPen(theme.border)
            self.plot.getAxis(side).setTextPen(theme.text)
            self.plot.setLabel(side, text, color=theme.muted)

    def _open_sample(self, row: int) -> None:
        if self.chart is not None:
            self.sample_requested.emit(self.chart.points[-1 - row].directory)

    def _get_document(self) -> tuple[str, DocumentWriter]:
        assert self.chart is not None
        return f"Bead lot {self.chart.lot.name}", partial(lab.save_control_chart, self.chart)


def _format_point(ordinal: int, point: lab.ControlPoint) -> tuple[str, ...]:
    tolerance_text = "Within tolerance" if point.is_within_tolerance else "Outside tolerance"
    return (
        str(ordinal),
        format_time(point.time),
        point.name,
        f"{point.value:.1f}",
        f"{point.deviation_pct:+.1f}%",
        ". ".join((tolerance_text, *point.violations)),
    )
