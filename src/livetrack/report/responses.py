"""The data of the report's sections on marks and on direction: templates/responses.html."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from livetrack.core.response_summary import DirectionSummary, MarkEntry, ResponseEntry
from livetrack.core.summary import Summary
from livetrack.report.svg import Plot

ROSE_RADIUS = 40
"""Radius of the largest sector, in SVG units."""
MAX_LISTED_MARKS = 20
_MARK_COLOUR = "#b5179e"
_MEASURE_FORMATS = {
    "motile_pct": ("Motile, %", ".1f"),
    "progressive_pct": ("Progressive, %", ".1f"),
    "hyperactivated_pct": ("Hyperactivated, %", ".1f"),
    "vcl_um_s": ("VCL, µm/s", ".1f"),
    "vap_um_s": ("VAP, µm/s", ".1f"),
    "vsl_um_s": ("VSL, µm/s", ".1f"),
    "channel_ratio": ("Channel ratio", ".3f"),
    "fmi_axis": ("Migration along the axis", ".2f"),
    "fmi_upstream": ("Migration upstream", ".2f"),
}
_CHANNEL_MEASURE_FORMATS = {
    "intensity_": ("Intensity, {}", ",.0f"),
    "dff_": ("ΔF/F₀, {}", ".2f"),
    "responding_pct_": ("Responding, %, {}", ".0f"),
}


class MeasureFormat(NamedTuple):
    """The presentation of a measure."""

    label: str
    format_spec: str


class MarkSection(NamedTuple):
    """A mark, and the measures that have values on both of its sides."""

    mark: MarkEntry
    responses: list[tuple[MeasureFormat, ResponseEntry]]


def get_measure_format(measure: str) -> MeasureFormat:
    """Return the label and the number format of a measure of responses.csv or conditions.csv."""
    for prefix, (label, format_spec) in _CHANNEL_MEASURE_FORMATS.items():
        if measure.startswith(prefix):
            return MeasureFormat(label.format(measure.removeprefix(prefix)), format_spec)
    return MeasureFormat(*_MEASURE_FORMATS.get(measure, (measure, ".3g")))


def list_mark_sections(summary: Summary) -> list[MarkSection]:
    """Return the first `MAX_LISTED_MARKS` marks with their responses."""
    sections = [MarkSection(mark, []) for mark in summary.get("marks", [])[:MAX_LISTED_MARKS]]
    for entry in summary.get("responses", []):
        if entry["mark"] < len(sections):
            sections[entry["mark"]].responses.append((get_measure_format(entry["measure"]), entry))
    return sections


def draw_marks(plot: Plot, marks: Sequence[MarkEntry], unit_s: float) -> None:
    """Add a vertical line at each mark to a plot whose x axis is time in units of `unit_s`."""
    times = np.array([mark["t_s"] / unit_s for mark in marks[:MAX_LISTED_MARKS]])
    if len(times := times[(times >= plot.x.low) & (times <= plot.x.high)]):
        heights = np.tile([plot.y.low, plot.y.high, np.nan], len(times))
        plot.add_line(times.repeat(3), heights, _MARK_COLOUR, "Mark")


def build_rose_path(direction: DirectionSummary) -> str:
    """Return the SVG path of a rose plot around (0, 0). A sector's area shows its percentage."""
    percentages = direction["rose_pct"]
    sector_rad = 2 * math.pi / len(percentages)
    commands = []
    for index, pct in enumerate(percentages):
        radius = ROSE_RADIUS * math.sqrt(pct / max(percentages))
        start, end = (cmath.rect(radius, (index + side) * sector_rad) for side in (-0.5, 0.5))
        commands.append(
            f"M0 0L{start.real:.1f} {start.imag:.1f}"
            f"A{radius:.1f} {radius:.1f} 0 0 1 {end.real:.1f} {end.imag:.1f}z"
        )
    return "".join(commands)
