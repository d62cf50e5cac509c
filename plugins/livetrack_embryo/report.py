"""The report's section on embryos, for image files and for runs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from livetrack.plugin import (
    FloatArray,
    ImageRow,
    Plot,
    PlotAxis,
    encode_data_url,
    load_template_file,
    read_still_image,
)

MICROMETRE_COLUMNS = {
    "te_area_um2": "Area, µm²",
    "te_thickness_um": "Thickness, µm",
    "diameter_um": "Diameter, µm",
}
PIXEL_COLUMNS = {
    "te_area_px": "Area, pixels",
    "te_thickness_px": "Thickness, pixels",
    "diameter_px": "Diameter, pixels",
}

_TIME_UNITS_S = {"h": 3600, "min": 60, "s": 1}
_MAX_ROWS = 60
_MAX_THUMBNAILS = 12
_MAX_TIME_SERIES = 12
_MAX_PLOT_POINTS = 1000
_THUMBNAIL_SIZE_PX = 360


def render_section(rows: Sequence[ImageRow], overlay_directory: Path | None) -> str:
    """Render the section as HTML.

    Args:
        rows: Rows of the results table.
        overlay_directory: Directory of the overlay images, or None if there are none.
    """
    measured = [row for row in rows if row["reason"] is None]
    sizes = MICROMETRE_COLUMNS if all(row["diameter_um"] for row in measured) else PIXEL_COLUMNS
    series = defaultdict(list)
    for row in rows:
        if row["t_s"] is not None or row["frame"] is not None:
            file = Path(str(row.get("file", "")))
            series[file.parent if row["frame"] is None else file].append(row)
    overlay_rows = _sample_evenly([row for row in rows if row.get("picture")], _MAX_THUMBNAILS)
    return load_template_file(Path(__file__).with_name("section.html")).render(
        total=len(rows),
        measured=len(measured),
        validations={row["validation"] for row in rows} - {None},
        reasons=Counter(row["reason"] for row in rows if row["reason"]).most_common(
            _MAX_THUMBNAILS
        ),
        crowded=any(int(row["blastocysts"] or 0) > 1 for row in measured),
        sizes=sizes,
        rows=_sample_evenly(rows, _MAX_ROWS),
        courses=[
            (file.name, _plot_time_series(series[file], sizes))
            for file in list(series)[:_MAX_TIME_SERIES]
        ],
        thumbnails=[
            (
                row,
                encode_data_url(
                    read_still_image(overlay_directory / str(row["picture"])).to_rgb(),
                    _THUMBNAIL_SIZE_PX,
                ),
            )
            for row in overlay_rows
            if overlay_directory
        ],
    )


def _sample_evenly(rows: Sequence[ImageRow], max_count: int) -> Sequence[ImageRow]:
    """Return at most `max_count` evenly spaced rows, including the first and the last."""
    indices = np.linspace(0, len(rows) - 1, min(len(rows), max_count)).round()
    return [rows[int(index)] for index in indices]


def _plot_time_series(rows: Sequence[ImageRow], sizes: dict[str, str]) -> list[Plot]:
    rows = _sample_evenly(rows, _MAX_PLOT_POINTS)
    if sum(row["reason"] is None for row in rows) < 2:
        return []
    label, x_values = "Frame", _get_column(rows, "frame")
    if rows[0]["t_s"] is not None:
        t_s = _get_column(rows, "t_s")
        unit = next((name for name, s in _TIME_UNITS_S.items() if t_s.max() >= 2 * s), "s")
        label, x_values = f"Time, {unit}", t_s / _TIME_UNITS_S[unit]
    plots = []
    for key, name in sizes.items():
        values = _get_column(rows, key)
        plots.append(
            Plot(
                PlotAxis(label, x_values.min(), x_values.max()),
                PlotAxis(name, 0, np.nanmax(values)),
            )
        )
        plots[-1].add_line(x_values, values, "#17384f")
    return plots


def _get_column(rows: Sequence[ImageRow], key: str) -> FloatArray:
    return np.array([np.nan if row[key] is None else row[key] for row in rows], float)
