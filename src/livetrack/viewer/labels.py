"""Display names and text formatting for the window."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from livetrack.core.findings import FindingValue
from livetrack.core.summary import PercentageKey
from livetrack.errors import replace_parameter_names
from livetrack.motility.flags import format_cell_count
from livetrack.motility.settings import ChamberSettings
from livetrack.viewer.display_frame import DisplayFrame


class QuantityLabel(NamedTuple):
    """The presentation of one measured quantity."""

    abbreviation: str
    description: str
    unit: str
    decimals: int


KINEMATIC_LABELS = {
    "vcl_um_s": QuantityLabel("VCL", "Curvilinear velocity", "µm/s", 1),
    "vap_um_s": QuantityLabel("VAP", "Average-path velocity", "µm/s", 1),
    "vsl_um_s": QuantityLabel("VSL", "Straight-line velocity", "µm/s", 1),
    "lin": QuantityLabel("LIN", "Linearity", "", 2),
    "str": QuantityLabel("STR", "Straightness", "", 2),
    "wob": QuantityLabel("WOB", "Wobble", "", 2),
    "alh_um": QuantityLabel("ALH", "Lateral head amplitude", "µm", 1),
    "bcf_hz": QuantityLabel("BCF", "Beat-cross frequency", "Hz", 1),
}

FORWARD_SPEED_LABEL = QuantityLabel(
    "Speed",
    "Forward speed, which decides the grade. VSL spans the whole track, so it is lower for a cell "
    "that circles",
    "µm/s",
    1,
)

PERCENTAGE_LABELS: dict[PercentageKey, str] = {
    "motile_pct": "Motile",
    "progressive_pct": "Progressive",
    "non_progressive_pct": "Non-progressive",
    "immotile_pct": "Immotile",
}

MISSING_VALUE_TEXT = "–"
FIRST_START_HINT = "The first start after installation takes about half a minute."

_PARAMETER_LABELS = {
    "um_per_px": "the pixel size",
    "fps": "the frame rate",
    "channel": "the channel",
    "position": "the recording",
    "preset": "the preset",
    "interval_s": "the time between images",
    "duration_s": "the duration",
    "endpoint": "the address",
    "dry_run": "dry run",
    "out": "the results directory",
    "overwrite": "permission to overwrite",
}
_UNIT_SYMBOLS = {"um2": "µm²", "um": "µm", "pct": "%"}


def format_message(message: str) -> str:
    """Replace the parameter names in an error or event message with the window's labels."""
    text = replace_parameter_names(message, _PARAMETER_LABELS)
    return text[:1].upper() + text[1:] if message.startswith("`") else text


def format_number(value: float | None, decimals: int = 0, unit: str = "") -> str:
    """Format a value with its unit, or return a dash for None."""
    if value is None:
        return MISSING_VALUE_TEXT
    separator = "" if unit in ("", "%") else " "
    return f"{value:,.{decimals}f}{separator}{unit}"


def format_duration(duration_s: float | None, unit: str = "") -> str:
    """Format a duration to a tenth of a second, without rounding a short one to 0."""
    if duration_s is not None and duration_s < 0.1:
        return f"< {format_number(0.1, 1, unit)}"
    return format_number(duration_s, 1, unit)


def format_time(time: datetime) -> str:
    """Format a date and a time of day, in the local time zone."""
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def format_preset_name(name: str) -> str:
    """Format the name or path of a preset. A name that a user typed keeps its capitals."""
    stem = Path(name).name.removesuffix(".toml").replace("_", " ")
    return stem[:1].upper() + stem[1:]


def format_sample_conditions(preset: Mapping[str, Any]) -> str:
    """Format the chamber depth and the dilution of a serialised preset."""
    depth_um = ChamberSettings(**preset["chamber"]).effective_depth_um
    dilution = preset["sample"]["dilution"]
    chamber_text = f"{depth_um:g} µm chamber" if depth_um else "No chamber selected"
    dilution_text = "undiluted" if dilution == 1 else f"diluted 1 in {dilution:g}"
    return f"{chamber_text}, {dilution_text}"


def format_cells(mean_count: float) -> str:
    """Format a mean number of cells as the report does, as in "0.4 cells" or "1 cell"."""
    text = format_cell_count(mean_count)
    return f"{text} cell" if text == "1" else f"{text} cells"


def format_count(count: int, noun: str) -> str:
    """Format a count with a singular or plural noun, as in "1 field" or "2 fields"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_findings(display_frame: DisplayFrame, track_id: int | None = None) -> dict[str, str]:
    """Format the analysers' values for the cell `track_id`, or for the whole image, by label."""
    entries = {}
    for finding in display_frame.findings:
        values = finding.values
        if track_id is not None:
            rows = [row for row, row_id in enumerate(finding.id) if row_id == track_id]
            values = {key: column[row] for key, column in finding.cells.items() for row in rows}
        for key, value in values.items():
            label = format_title(f"{finding.analyser}: {key.removesuffix('_pct')}")
            entries[label] = format_value(key, value)
    return entries


def format_value(key: str, value: FindingValue) -> str:
    """Format an analyser's value. A `key` that ends in `_pct` is a percentage."""
    if value is None or isinstance(value, str):
        return format_title(value or MISSING_VALUE_TEXT)
    if key.endswith("_pct"):
        return format_number(value, unit="%")
    return format_number(value) if abs(value) >= 100 else f"{value:.3g}"


def format_title(key: str) -> str:
    """Convert a key to a label, as in "head_area_um2" to "Head area, µm²"."""
    stem, _, suffix = key.rpartition("_")
    if stem and suffix in _UNIT_SYMBOLS:
        key = f"{stem}, {_UNIT_SYMBOLS[suffix]}"
    return key.replace("_", " ").capitalize()
