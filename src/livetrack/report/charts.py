"""The report's histograms, time series and scatter plots."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.response_summary import MarkEntry
from livetrack.core.summary import ChannelSummary
from livetrack.palette import GRADE_COLOURS
from livetrack.report.responses import draw_marks
from livetrack.report.svg import Plot, PlotAxis
from livetrack.report.track_rows import TrackRow
from livetrack.store.results import ResultsReader

_DISTRIBUTION_LABELS = {
    "vcl_um_s": "VCL, µm/s",
    "vap_um_s": "VAP, µm/s",
    "vsl_um_s": "VSL, µm/s",
    "lin": "LIN",
    "alh_um": "ALH, µm",
    "bcf_hz": "BCF, Hz",
}
_TIME_COURSE_SERIES: dict[str, dict[str, str | None]] = {
    "% of cells": {"motile_pct": "Motile", "progressive_pct": "Progressive"},
    "Motile cells, µm/s": {"vcl_um_s": "VCL", "vap_um_s": "VAP", "vsl_um_s": "VSL"},
    "Cells in view": {"cells_per_frame": None},
}
"""By the label of a plot's y axis: its columns of time_course.csv, and their legend entries."""
_LINE_COLOURS = ("#222222", GRADE_COLOURS["a"], GRADE_COLOURS["c"])
_BINS_PER_TICK = 5
_MAX_LINE_POINTS = 200
_MAX_DOTS = 1500


class ChannelSeries(NamedTuple):
    """The fluorescence of one channel in one recording."""

    name: str
    recording: str | None
    statistics: ChannelSummary
    """The channel's entry in the summary."""
    plots: list[Plot]


def plot_distributions(tracks: Sequence[TrackRow]) -> list[Plot]:
    """Plot a histogram of each descriptor over the motile tracks, stacked by grade."""
    motile_tracks = [track for track in tracks if track.row["motility"] != "immotile"]
    plots = []
    for name, label in _DISTRIBUTION_LABELS.items():
        if not (valid_tracks := [track for track in motile_tracks if track.row[name]]):
            continue
        values = _parse_column((track.row for track in valid_tracks), name)
        weights = np.array([track.weight for track in valid_tracks])
        weights *= 100 / weights.sum()
        x_axis = PlotAxis(label, 0, 1 if name == "lin" else values.max())
        bin_count = round(x_axis.high / x_axis.tick_step) * _BINS_PER_TICK
        edges = np.linspace(0, x_axis.high, bin_count + 1)
        totals = np.histogram(values, edges, weights=weights)[0]
        plot = Plot(x_axis, PlotAxis("% of motile", 0, totals.max()))
        bottoms = np.zeros(bin_count)
        for colour, rows in _group_by_grade(valid_tracks):
            tops = bottoms + np.histogram(values[rows], edges, weights=weights[rows])[0]
            plot.add_bars(edges, bottoms, tops, colour)
            bottoms = tops
        plots.append(plot)
    return plots


def plot_time_course(results: ResultsReader) -> list[Plot]:
    """Plot the percentages, the speeds and the cell count, if they span at least two time bins."""
    rows = list(results.read_table("time_course.csv"))
    plots = (
        _plot_time_series(rows, label, columns, results.summary.get("marks", ()))
        for label, columns in _TIME_COURSE_SERIES.items()
    )
    return [plot for plot in plots if plot] if results.summary["cells_counted"] else []


def plot_fluorescence(results: ResultsReader, tracks: Sequence[TrackRow]) -> list[ChannelSeries]:
    """Plot each channel's intensity against time, and against the speed of each track."""
    channels = []
    for name, statistics in results.summary["fluorescence"].items():
        rows = [row for row in results.read_table("bleaching.csv") if row["channel"] == name]
        marks = results.summary.get("marks", ())
        plots = [_plot_time_series(rows, "Intensity", {"intensity": None}, marks)]
        plots += [
            _plot_intensity_scatter(tracks, statistics["column"], speed_column)
            for speed_column in ("vcl_um_s", "vsl_um_s")
        ]
        recording = results.summary["recording"]
        channels.append(ChannelSeries(name, recording, statistics, list(filter(None, plots))))
    return channels


def _plot_time_series(
    rows: Sequence[dict[str, str]],
    label: str,
    columns: Mapping[str, str | None],
    marks: Sequence[MarkEntry],
) -> Plot | None:
    t_s = _parse_column(rows, "t_s")
    series = np.array([_parse_column(rows, name) for name in columns])
    if np.isfinite(series).any(axis=0).sum() < 2:
        return None
    unit, unit_s = ("h", 3600) if t_s[-1] > 18_000 else ("min", 60) if t_s[-1] > 300 else ("s", 1)
    times = _downsample_values(t_s / unit_s)
    series = np.array([_downsample_values(values) for values in series])
    y_max = 100 if label.startswith("%") else np.nanmax(series)
    plot = Plot(
        PlotAxis(f"Time, {unit}", times[0], times[-1]),
        PlotAxis(label, min(np.nanmin(series), 0), y_max),
    )
    for values, colour, name in zip(series, _LINE_COLOURS, columns.values(), strict=False):
        if np.isfinite(values).any():
            plot.add_line(times, values, colour, name)
    draw_marks(plot, marks, unit_s)
    return plot


def _plot_intensity_scatter(
    tracks: Sequence[TrackRow], intensity_column: str, speed_column: str
) -> Plot | None:
    tracks = [track for track in tracks if track.row[intensity_column] and track.row[speed_column]]
    if not (tracks := tracks[:: len(tracks) // _MAX_DOTS + 1]):
        return None
    speeds = _parse_column((track.row for track in tracks), speed_column)
    intensities = _parse_column((track.row for track in tracks), intensity_column)
    plot = Plot(
        PlotAxis(_DISTRIBUTION_LABELS[speed_column], 0, speeds.max()),
        PlotAxis("Intensity", min(intensities.min(), 0), intensities.max()),
    )
    for colour, rows in _group_by_grade(tracks):
        plot.add_dots(speeds[rows], intensities[rows], colour)
    return plot


def _parse_column(rows: Iterable[dict[str, str]], name: str) -> FloatArray:
    return np.array([float(row[name] or "nan") for row in rows])


def _downsample_values(values: FloatArray) -> FloatArray:
    """Average consecutive values, ignoring NaN, into at most as many as a print can resolve."""
    bins = np.arange(len(values)) * min(_MAX_LINE_POINTS, len(values)) // len(values)
    counts = np.bincount(bins, np.isfinite(values))
    return np.bincount(bins, np.nan_to_num(values)) / np.where(counts, counts, np.nan)


def _group_by_grade(tracks: Sequence[TrackRow]) -> Iterator[tuple[str, list[int]]]:
    """Yield the colour of each grade that occurs, and the indices of its tracks."""
    for grade, colour in GRADE_COLOURS.items():
        if rows := [index for index, track in enumerate(tracks) if track.row["grade"] == grade]:
            yield colour, rows
