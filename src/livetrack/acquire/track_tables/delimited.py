"""Track tables in delimited text: TrackMate spots, trackpy trajectories and livetrack points."""

import math
import re
from dataclasses import replace
from pathlib import Path

from livetrack.acquire.track_tables.raw import FieldInterval, RawTrackTable, check_spot_count
from livetrack.core.summary import FieldEntry, Summary
from livetrack.errors import FileFormatError
from livetrack.store.csv_io import open_table
from livetrack.store.results import ResultsReader

type _Layout = tuple[str, ...]
"""A program's column names, in the order of `_COLUMN_ROLES`. The first four are required."""

_COLUMN_ROLES = ("track", "frame", "x", "y", "z", "t", "measured", "x_px", "y_px")
_SAMPLE_LAYOUT = ("track_id", "frame", "x_um", "y_um", "z_um", "t_s", "measured", "x_px", "y_px")
_IMAGE_LAYOUT = ("track_id", "frame", "x_px", "y_px", "z_px", "t_s", "measured")
_UNITS_BY_LAYOUT: dict[_Layout, dict[str, str]] = {
    _SAMPLE_LAYOUT: {"x": "µm", "t": "s"},
    _IMAGE_LAYOUT: {"x": "pixel", "t": "s"},
    ("track_id", "frame", "position_x", "position_y", "position_z", "position_t"): {},
    ("particle", "frame", "x", "y", "z"): {"x": "pixel"},
    ("track_id", "frame", "x", "y", "z"): {},
}
_MISSING_TRACK_VALUES = ("", "none", "nan", "na", "n/a")
_UNIT_PATTERN = re.compile(r"\((.*)\)")


def read_delimited(path: Path) -> RawTrackTable:
    """Read the spots that belong to tracks."""
    # The only non-ASCII character needed is a unit's µ, which is recognized even if undecodable.
    with open_table(path, lambda names: _find_layout(names) is not None, strict=False) as table:
        if (layout := _find_layout(table.column_names)) is None:
            raise FileFormatError(
                "no line names the columns of a track table; use TrackMate's spots (TRACK_ID, "
                "FRAME, POSITION_X, POSITION_Y), trackpy's linked table (particle, frame, x, y) "
                "or points.csv."
            )
        names_by_role = {
            role: name
            for role, name in zip(_COLUMN_ROLES, layout, strict=False)
            if name in table.column_names
        }
        spot_filter = _SpotFilter(
            {role: table.column_names.index(name) for role, name in names_by_role.items()},
            _UNITS_BY_LAYOUT[layout],
        )
        columns = table.read_columns(
            list(names_by_role.values()), row_filter=spot_filter.accept_row, require_finite=True
        )
    raw_table = RawTrackTable(
        columns={role: columns[name] for role, name in names_by_role.items()},
        space_unit=spot_filter.units.get("x"),
        time_unit=spot_filter.units.get("t"),
    )
    is_results = layout in (_SAMPLE_LAYOUT, _IMAGE_LAYOUT) and path.name == "points.csv"
    if not is_results or not path.with_name("summary.json").exists():
        return raw_table
    summary = ResultsReader(path.parent).summary
    unit_um = 1.0 if layout == _SAMPLE_LAYOUT else summary["um_per_px"] or 1.0
    fields = [_build_field_interval(field, summary, unit_um) for field in summary["fields"]]
    return replace(raw_table, pixel_size=summary["um_per_px"], fields=fields or raw_table.fields)


class _SpotFilter:
    """Accepts the rows that are spots of tracks, and collects the units from a row of units."""

    def __init__(self, indices_by_role: dict[str, int], default_units: dict[str, str]) -> None:
        self.units = default_units
        self._indices = indices_by_role
        self._spot_count = 0

    def accept_row(self, row: list[str]) -> bool:
        """Return True if `row` is a spot that has a track."""
        # TrackMate writes two more header rows, and then a row of units.
        if _UNIT_PATTERN.fullmatch(row[self._indices["x"]].strip()):
            self.units = {
                role: match[1]
                for role, index in self._indices.items()
                if (match := _UNIT_PATTERN.search(row[index]))
            }
            return False
        if row[self._indices["frame"]].strip().casefold() == "frame":
            return False
        if row[self._indices["track"]].strip().casefold() in _MISSING_TRACK_VALUES:
            return False
        self._spot_count += 1
        check_spot_count(self._spot_count)
        return True


def _find_layout(names: list[str]) -> _Layout | None:
    return next((layout for layout in _UNITS_BY_LAYOUT if set(layout[:4]) <= set(names)), None)


def _build_field_interval(field: FieldEntry, summary: Summary, unit_um: float) -> FieldInterval:
    interval = FieldInterval(field["start_s"], field["start_s"] + field["duration_s"])
    if not (summary["size_px"] and summary["um_per_px"] and field["area_um2"]):
        return interval
    # `size_px` is that of the first frame. A later field may have used another sensor region.
    width, height = summary["size_px"]
    scale = math.sqrt(field["area_um2"] / (width * height)) / unit_um
    return interval._replace(size=(width * scale, height * scale))
