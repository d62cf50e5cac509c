"""A sample's verdict and main results, in the largest text of the window."""

import re

from PySide6.QtWidgets import QFrame, QLabel, QWidget

from livetrack.core.summary import Summary
from livetrack.report.results import ResultRow, build_result_rows
from livetrack.report.verdict import build_verdict
from livetrack.viewer.widgets.common import (
    create_column,
    create_label,
    create_row,
    set_widget_style,
)

_TILE_COUNT = 4
_MAIN_KEYS = (
    *("sperm_count", "dose_count", "extender_ml", "concentration_million_ml"),
    *("upper_limit_per_ml", "volume_nl", "target", "deviation_pct"),
    *("motile_pct", "progressive_pct", "total_million"),
)
"""The rows that have a tile, in order of priority."""


def format_row_verdict(row: ResultRow) -> str:
    """Return a row's verdict, with a word for the asterisk that the report has a footnote for."""
    return row.verdict.replace("*", ", borderline")


class _ResultTile(QWidget):
    """One result: its name, its value, and its interval and limit."""

    def __init__(self, value_style: str) -> None:
        super().__init__()
        self._name_label = create_label("", "muted", wrap=True)
        self.value_label = create_label("", value_style)
        self._note_label = create_label("", "muted", wrap=True)
        self.setLayout(
            create_column(self._name_label, self.value_label, self._note_label, None, spacing=0)
        )

    def show_row(self, row: ResultRow, *, has_note: bool) -> None:
        is_percentage = row.unit == "%"
        unit = "" if is_percentage else re.sub("^/", "per ", row.unit)
        self._name_label.setText(", ".join(filter(None, (row.label, unit))))
        self.value_label.setText(row.text if is_percentage else row.value)
        note = f"{format_row_verdict(row)} (limit {row.limit})" if row.limit else row.verdict
        self._note_label.setText(note)
        self._note_label.setVisible(has_note and bool(note))


class ResultHeadline(QFrame):
    """The verdict on a coloured band, above the main results. It is hidden without a summary.

    Args:
        is_compact: Use smaller text, which leaves room for a live image.
    """

    def __init__(self, *, is_compact: bool = False) -> None:
        super().__init__()
        self.setObjectName("card")
        self._is_compact = is_compact
        self.verdict_label = create_label(wrap=True)
        self.verdict_label.setProperty("verdict", "compact" if is_compact else "large")
        value_style = "value" if is_compact else "large_value"
        self._tiles = [_ResultTile(value_style) for _ in range(_TILE_COUNT - is_compact)]
        tile_row = create_row(*self._tiles, spacing=16)
        tile_row.setContentsMargins(12, 0, 12, 0)
        layout = create_column(self.verdict_label, tile_row, spacing=4 if is_compact else 12)
        margin = 6 if is_compact else 12
        layout.setContentsMargins(margin, margin, margin, margin)
        self.setLayout(layout)
        self.hide()

    @property
    def value_labels(self) -> list[QLabel]:
        """The labels of the displayed results."""
        return [tile.value_label for tile in self._tiles if not tile.isHidden()]

    def show_summary(self, summary: Summary | None) -> None:
        """Display a sample's results."""
        self.setVisible(summary is not None)
        if summary is None:
            return
        verdict = build_verdict(summary)
        self.verdict_label.setText(verdict.text)
        set_widget_style(self.verdict_label, f"verdict_{verdict.level}")
        rows_by_key = {row.key: row for row in build_result_rows(summary)}
        rows = [rows_by_key[key] for key in _MAIN_KEYS if key in rows_by_key]
        for index, tile in enumerate(self._tiles):
            tile.setVisible(index < len(rows))
            if index < len(rows):
                tile.show_row(rows[index], has_note=not self._is_compact)
