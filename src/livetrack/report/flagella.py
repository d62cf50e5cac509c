"""The report's section on flagella: the sample's distributions, and the waveform of one cell."""

import base64
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.flagellum.figures import WaveformFigures, compute_waveform_figures
from livetrack.flagellum.labels import MEASURE_LABELS, STATUS_LABELS, MeasureLabel
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.palette import GRADE_COLOURS
from livetrack.report.svg import PLOT_HEIGHT, PLOT_WIDTH, Plot, PlotAxis
from livetrack.store.centrelines import FLAGELLA_FILE_NAME, CentrelineReader
from livetrack.store.results import ResultsReader

_BINS_PER_TICK = 5
_COLOUR = GRADE_COLOURS["d"]
_PLOTTED_MEASURE_COUNT = 6

type _Row = dict[str, str]


class MeasureSummary(NamedTuple):
    """The distribution of one measure over the tracks that have it."""

    label: MeasureLabel
    values: FloatArray

    @property
    def quartiles(self) -> list[float]:
        """The lower quartile, the median and the upper quartile."""
        return list(np.percentile(self.values, [25, 50, 75]).tolist())


class ExampleCell(NamedTuple):
    """The figures of one cell."""

    recording: str | None
    row: _Row
    """Its row of flagella.csv."""
    plots: list[Plot]
    curvature_limit_per_um: float


class FlagellaSection(NamedTuple):
    """The values of flagella.html."""

    status_counts: dict[str, int]
    """Number of tracks by the label of their status."""
    measures: list[MeasureSummary]
    distributions: list[Plot]
    example: ExampleCell | None


def build_flagella_section(recordings: Sequence[ResultsReader]) -> FlagellaSection:
    """Summarise the flagella of the recordings, which must all have flagella.csv."""
    rows = [(each, row) for each in recordings for row in each.read_table(FLAGELLA_FILE_NAME)]
    beating = [(each, row) for each, row in rows if row["status"] == "ok"]
    measures = [
        MeasureSummary(label, np.array(values))
        for name, label in MEASURE_LABELS.items()
        if (values := [float(row[name]) for _, row in beating if row[name]])
    ]
    selected = [
        (each, row)
        for each, row in rows
        if int(row["track_id"]) == _get_settings(each).report_track
    ]
    example = max(selected or beating, key=lambda pair: _rank_example(pair[1]), default=None)
    return FlagellaSection(
        status_counts=dict(Counter(STATUS_LABELS[row["status"]] for _, row in rows).most_common()),
        measures=measures,
        distributions=[_plot_histogram(measure) for measure in measures[:_PLOTTED_MEASURE_COUNT]],
        example=None if example is None else _build_example(*example),
    )


def _get_settings(results: ResultsReader) -> FlagellumSettings:
    return FlagellumSettings(**results.summary["preset"]["flagellum"])


def _rank_example(row: _Row) -> tuple[bool, float]:
    """Prefer a cell that has a wavelength, and then the one with the most traced length."""
    return bool(row["wavelength_um"]), int(row["traced_frames"]) * float(row["length_um"] or 0)


def _build_example(results: ResultsReader, row: _Row) -> ExampleCell | None:
    series = CentrelineReader(results.directory).read_series(
        int(row["track_id"]), float(row["example_start_s"] or 0), _get_settings(results).window_s
    )
    if (figures := compute_waveform_figures(series)) is None:
        return None
    plots = [_plot_shapes(figures), _plot_kymograph(figures), _plot_spectrum(figures)]
    return ExampleCell(results.summary["recording"], row, plots, figures.curvature_limit_per_um)


def _plot_histogram(measure: MeasureSummary) -> Plot:
    x_axis = PlotAxis(measure.label.title, 0, measure.values.max())
    edges = np.linspace(0, x_axis.high, round(x_axis.high / x_axis.tick_step) * _BINS_PER_TICK + 1)
    percentages = 100 * np.histogram(measure.values, edges)[0] / len(measure.values)
    plot = Plot(x_axis, PlotAxis("% of tracks", 0, percentages.max()))
    plot.add_bars(edges, np.zeros(len(percentages)), percentages, _COLOUR)
    return plot


def _plot_shapes(figures: WaveformFigures) -> Plot:
    (left, bottom), (right, top) = np.nanpercentile(figures.shapes_um, [0, 100], axis=(0, 1))
    width_um = max(right - left, (top - bottom) * PLOT_WIDTH / PLOT_HEIGHT)
    x_axis = PlotAxis("Along the cell, µm", left, left + width_um)
    # Both axes have the same scale, so that the shapes are not distorted.
    half_height_um = (x_axis.high - x_axis.low) * PLOT_HEIGHT / PLOT_WIDTH / 2
    centre_um = -(top + bottom) / 2
    y_axis = PlotAxis(
        "Across, µm", centre_um - half_height_um, centre_um + half_height_um, is_exact=True
    )
    plot = Plot(x_axis, y_axis)
    for index, (x_um, y_um) in enumerate(figures.shapes_um.transpose(0, 2, 1)):
        opacity = round(255 * (0.25 + 0.75 * (index + 1) / len(figures.shapes_um)))
        plot.add_line(x_um, -y_um, f"{_COLOUR}{opacity:02x}")
    return plot


def _plot_kymograph(figures: WaveformFigures) -> Plot:
    plot = Plot(
        PlotAxis("Time, s", 0, figures.duration_s, is_exact=True),
        PlotAxis("From the neck, µm", *figures.arc_range_um, is_exact=True),
    )
    _, png = cv2.imencode(".png", figures.kymograph_rgb[::-1, :, ::-1])
    plot.png_base64 = base64.b64encode(png.tobytes()).decode()
    return plot


def _plot_spectrum(figures: WaveformFigures) -> Plot:
    frequencies_hz = figures.frequencies_hz
    x_axis = PlotAxis("Frequency, Hz", 0, frequencies_hz[-1], is_exact=True)
    plot = Plot(x_axis, PlotAxis("Relative amplitude", 0, 1))
    plot.add_line(frequencies_hz, figures.amplitudes, _COLOUR)
    return plot
