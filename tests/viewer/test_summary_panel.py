"""The cell count and the concentration in the summary panel."""

import pytest

from livetrack.motility.assessment import assess_sample
from livetrack.motility.settings import ChamberSettings, SampleSettings
from livetrack.viewer.widgets.summary_panel import SummaryPanel


@pytest.mark.parametrize(
    ("cell_count", "is_measured", "expected_text"),
    [
        (0, False, "Not measured"),
        (0, True, "0 cells"),
        (0.4, True, "0.4 cells"),
        (1.2, True, "1 cell"),
    ],
)
def test_summary_panel_shows_zero_cells_only_if_measured(
    qtbot, cell_count, is_measured, expected_text
):
    assessment = assess_sample([], "who2021", ChamberSettings(name="makler"), SampleSettings())
    panel = SummaryPanel("Result")
    qtbot.addWidget(panel)
    summary = assessment | {"cells_counted": cell_count, "flags": []}
    panel.show_summary(summary, {}, is_measured=is_measured)
    assert panel.cell_count_label.text() == expected_text
    assert is_measured or "no chamber" not in panel.value_table.text()
