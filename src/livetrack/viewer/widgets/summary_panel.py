"""The panel that displays the summary of a field or a sample."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple, cast

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QGridLayout, QLabel, QWidget

from livetrack.core.summary import Assessment, FlaggedAssessment, Summary
from livetrack.palette import GRADE_COLOURS, GRADE_LABELS
from livetrack.report.number_format import format_concentration, round_percentages
from livetrack.viewer.labels import PERCENTAGE_LABELS, format_cells, format_message, format_number
from livetrack.viewer.widgets.common import create_column, create_label
from livetrack.viewer.widgets.theme import get_theme_colours

_VALUE_ALIGNMENT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_MAX_UNWRAPPED_LENGTH = 18
_ESTIMATE_HALF_WIDTH_PCT = 0.6


class KeyValueTable(QLabel):
    """Labels and values in two columns. It is hidden while empty."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.RichText, wordWrap=True)

    def show_entries(self, entries: Mapping[str, str], legend_colours: Sequence[str] = ()) -> None:
        """Replace the rows. `legend_colours` adds a dot of one colour before each label."""
        dots = [f'<span style="color:{colour}">●</span>&nbsp;' for colour in legend_colours]
        rows = "".join(
            f"<tr><td>{dot}{escape(name)}</td><td align=right>{_format_value_html(text)}</td></tr>"
            for dot, (name, text) in zip(dots or [""] * len(entries), entries.items(), strict=True)
        )
        self.setText(f'<table width="100%" cellpadding="1">{rows}</table>')
        self.setHidden(not entries)


def _format_value_html(text: str) -> str:
    """Escape a value. Only a long text may wrap, so that it does not widen the panel."""
    return escape(text) if len(text) > _MAX_UNWRAPPED_LENGTH else f"<nobr>{escape(text)}</nobr>"


class _Segment(NamedTuple):
    start_pct: float
    end_pct: float
    colour: QColor


class _SegmentBar(QWidget):
    """Coloured segments on a scale of 0 to 100%."""

    def __init__(self, height: int) -> None:
        super().__init__()
        self.setFixedHeight(height)
        self._segments: list[_Segment] = []

    def show_segments(self, segments: list[_Segment]) -> None:
        self._segments = segments
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:  # noqa: N802
        scale = self.width() / 100
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(get_theme_colours().border))
            for start_pct, end_pct, colour in self._segments:
                rect = QRectF(start_pct * scale, 0, (end_pct - start_pct) * scale, self.height())
                painter.fillRect(rect, colour)


class _PercentageRow:
    """A percentage and its confidence interval, as text and as a graphic."""

    def __init__(self, grid: QGridLayout, grid_row: int, title: str) -> None:
        self._value_label = create_label("", "strong")
        self._value_label.setMinimumWidth(
            self._value_label.fontMetrics().horizontalAdvance("1000%")
        )
        self._value_label.setAlignment(_VALUE_ALIGNMENT)
        self._interval_label = interval_label = create_label("", "muted")
        interval_label.setMinimumWidth(interval_label.fontMetrics().horizontalAdvance("00 to 100"))
        interval_label.setAlignment(_VALUE_ALIGNMENT)
        interval_label.setToolTip("95% confidence interval")
        self._segment_bar = _SegmentBar(height=6)
        grid.addWidget(create_label(title), grid_row, 0)
        grid.addWidget(self._value_label, grid_row, 1)
        grid.addWidget(interval_label, grid_row, 2)
        grid.addWidget(self._segment_bar, grid_row + 1, 0, 1, 3)
        grid.setRowMinimumHeight(grid_row + 2, 5)

    def show_percentage(self, pct: float | None, bounds: Sequence[float] | None) -> None:
        self._value_label.setText(format_number(pct, unit="%"))
        self._interval_label.setText("{:.0f} to {:.0f}".format(*bounds) if bounds else "")
        segments = []
        if bounds and pct is not None:
            theme = get_theme_colours()
            segments = [
                _Segment(bounds[0], bounds[1], QColor(theme.accent).lighter(125)),
                _Segment(
                    pct - _ESTIMATE_HALF_WIDTH_PCT,
                    pct + _ESTIMATE_HALF_WIDTH_PCT,
                    QColor(theme.text),
                ),
            ]
        self._segment_bar.show_segments(segments)


class SummaryPanel(QWidget):
    """The motility percentages, the grades, the concentration and the quality flags."""

    def __init__(self, heading: str, *, has_concentration: bool = True) -> None:
        super().__init__()
        self._has_concentration = has_concentration
        grid = QGridLayout()
        grid.setVerticalSpacing(2)
        grid.setColumnStretch(0, 1)
        self.cell_count_label = create_label("", "strong")
        grid.addWidget(create_label(heading, "heading"), 0, 0)
        grid.addWidget(self.cell_count_label, 0, 1, 1, 2, _VALUE_ALIGNMENT)
        grid.setRowMinimumHeight(0, 26)
        self._percentage_rows = {
            name: _PercentageRow(grid, 3 * index + 1, title)
            for index, (name, title) in enumerate(PERCENTAGE_LABELS.items())
        }
        self._grade_bar = _SegmentBar(height=14)
        self._grade_legend = KeyValueTable()
        self.value_table = KeyValueTable()
        self.flags_label = create_label("", "warning", wrap=True)
        note = create_label("Ranges are 95% confidence intervals.", "muted")
        self.setLayout(
            create_column(
                grid, note, self._grade_bar, self._grade_legend, self.value_table, self.flags_label
            )
        )
        self.flags_label.hide()

    def show_summary(
        self, summary: FlaggedAssessment, extra_values: Mapping[str, str], *, is_measured: bool
    ) -> None:
        """Display an assessment with its flags.

        Args:
            summary: The assessment.
            extra_values: Further formatted values, by label.
            is_measured: False if no field could be measured, so that the count of 0 is not shown.
        """
        count_text = format_cells(summary["cells_counted"])
        self.cell_count_label.setText(count_text if is_measured else "Not measured")
        concentration_text = (
            _describe_concentration(summary) if is_measured else format_number(None)
        )
        rounded_pct = round_percentages(cast(Summary, summary))
        for name, row in self._percentage_rows.items():
            row.show_percentage(rounded_pct.get(name), summary["ci95"][name])
        self._show_grades(
            {name: rounded_pct.get(f"grade_{name}_pct") for name in summary["grade_pct"]}
        )
        entries = {
            "Concentration": concentration_text,
            "VCL of motile cells": format_number(summary["kinematics"]["vcl_um_s"], unit="µm/s"),
        }
        if not self._has_concentration:
            del entries["Concentration"]
        self.value_table.show_entries(entries | dict(extra_values))
        self.flags_label.setText(
            "\n\n".join(format_message(flag["message"]) for flag in summary["flags"])
        )
        self.flags_label.setVisible(bool(summary["flags"]))

    def _show_grades(self, grade_pct: Mapping[str, float | None]) -> None:
        segments = []
        start_pct = 0.0
        for grade, pct in grade_pct.items():
            end_pct = start_pct + (pct or 0)
            segments.append(_Segment(start_pct, end_pct, QColor(GRADE_COLOURS[grade])))
            start_pct = end_pct
        self._grade_bar.show_segments(segments)
        entries = {
            GRADE_LABELS[grade]: format_number(pct, unit="%") for grade, pct in grade_pct.items()
        }
        colours = [GRADE_COLOURS[grade] for grade in (*grade_pct, None)]
        self._grade_legend.show_entries(entries | {GRADE_LABELS[None]: ""}, colours)


def _describe_concentration(summary: Assessment) -> str:
    million_ml = summary["concentration_million_ml"]
    return "no chamber" if million_ml is None else format_concentration(million_ml)
