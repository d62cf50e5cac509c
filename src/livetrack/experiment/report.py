"""The report of an experiment: dose against response, each condition, and each well."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, override

import numpy as np

from livetrack.experiment.conditions import ConditionResult, DoseResponse, iter_dose_series
from livetrack.experiment.progress import Progress
from livetrack.experiment.schema import Experiment
from livetrack.experiment.wells import WellResult
from livetrack.report.responses import get_measure_format
from livetrack.report.svg import Plot, PlotAxis
from livetrack.report.templates import load_template_file
from livetrack.store.summary import RESEARCH_USE_NOTICE

_REPORTED_MEASURE_PREFIXES = (
    *("motile_pct", "progressive_pct", "hyperactivated_pct", "vcl_um_s", "vap_um_s"),
    *("dff_", "responding_pct_", "channel_ratio", "fmi_"),
)
_WELL_COLOUR = "#d55e00"
_MEAN_COLOUR = "#17384f"
_CONDITION_COLOURS = ("#222222", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_INTERVAL_OFFSET = 0.12
"""Distance of an interval from its wells, as a fraction of that between two doses."""


class _DoseAxis(PlotAxis):
    """An axis on which the doses are evenly spaced, so that it can include 0."""

    def __init__(self, label: str, doses: Sequence[float]) -> None:
        super().__init__(label, 0, 1)
        self.low, self.high = -0.5, len(doses) - 0.5
        self._doses = doses

    @override
    def list_ticks(self) -> list[tuple[float, str]]:
        count = len(self._doses)
        ticks = [((index + 0.5) / count, f"{dose:g}") for index, dose in enumerate(self._doses)]
        return ticks[:: count // 7 + 1]


class _PhaseSection(NamedTuple):
    title: str
    is_change: bool
    plots: list[Plot]
    curves: list[DoseResponse]
    results_by_measure: dict[str, list[ConditionResult]]


def render_report(
    experiment: Experiment,
    progress: Progress,
    wells: Sequence[WellResult],
    conditions: Sequence[ConditionResult],
    curves: Sequence[DoseResponse],
) -> str:
    """Return the page. Of a time plan, it tabulates the first and the last time point."""
    conditions = [
        result
        for result in conditions
        if result.comparison.measure.startswith(_REPORTED_MEASURE_PREFIXES)
    ]
    times = list(dict.fromkeys(result.comparison[:2] for result in conditions))
    plotted_times = [time for time in times[1:] if time[1] == 0 or time == times[-1]] or times
    return load_template_file(Path(__file__).with_name("report.html")).render(
        experiment=experiment,
        preset_name=progress.preset["name"],
        updated_at=datetime.fromtimestamp(progress.updated_at).astimezone(),
        version=version("livetrack"),
        notice=RESEARCH_USE_NOTICE,
        sections=[_build_section(experiment, time, conditions, curves) for time in plotted_times],
        time_courses=_plot_time_courses(experiment, conditions),
        wells=wells,
        get_measure_format=get_measure_format,
    )


def _build_section(
    experiment: Experiment,
    time: tuple[int, int],
    conditions: Sequence[ConditionResult],
    curves: Sequence[DoseResponse],
) -> _PhaseSection:
    phase_index, time_index = time
    results = [result for result in conditions if result.comparison[:2] == time]
    results_by_measure = defaultdict(list)
    for result in results:
        results_by_measure[result.comparison.measure].append(result)
    plots = []
    for compound, comparison, series in iter_dose_series(results):
        label = get_measure_format(comparison.measure).label
        if time != (0, 0) and series[0].value is not None:
            label = f"Δ {label}"
        dose_label = ", ".join(filter(None, [compound or "Dose", experiment.dose_unit]))
        plots.append(_plot_dose_series(series, dose_label, label))
    title = experiment.phases[phase_index].name + (f", time point {time_index}" * bool(time_index))
    return _PhaseSection(
        title=title,
        is_change=time != (0, 0),
        plots=plots,
        curves=[curve for curve in curves if curve.comparison[:2] == time],
        results_by_measure=dict(results_by_measure),
    )


def _plot_dose_series(series: Sequence[ConditionResult], x_label: str, label: str) -> Plot:
    doses = sorted({result.condition.dose or 0 for result in series})
    positions = np.array([doses.index(result.condition.dose or 0) for result in series], float)
    means = np.array([np.mean(result.responses) for result in series])
    intervals = [result.change or result.value for result in series]
    limits = np.array([(each and each.limits) or (np.nan, np.nan) for each in intervals])
    responses = np.concatenate([result.responses for result in series])
    extent = np.concatenate([responses, limits.ravel(), [0]])
    y_label = label.partition(", ")[0]  # The legend has room for the unit and the channel.
    plot = Plot(_DoseAxis(x_label, doses), PlotAxis(y_label, np.nanmin(extent), np.nanmax(extent)))
    bar_heights = np.column_stack([limits, np.full(len(series), np.nan)]).ravel()
    plot.add_line(positions.repeat(3), bar_heights, "#9db9cc")
    plot.add_line(positions, means, _MEAN_COLOUR, label)
    well_positions = positions.repeat([len(result.responses) for result in series])
    plot.add_dots(well_positions + _INTERVAL_OFFSET, responses, _WELL_COLOUR)
    return plot


def _plot_time_courses(experiment: Experiment, conditions: Sequence[ConditionResult]) -> list[Plot]:
    """Plot each condition's mean at each time point of the last phase, if it has several."""
    points: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for result in conditions:
        phase_index, time_index, measure = result.comparison
        if phase_index == len(experiment.phases) - 1 and (mean := result.value or result.change):
            points[measure][result.condition.name].append((time_index, mean.value))
    plots = []
    for measure, points_by_condition in points.items():
        times, values = np.concatenate(list(points_by_condition.values())).T
        if not times.any():
            continue
        label = get_measure_format(measure).label
        plot = Plot(
            PlotAxis("Time point", 0, times.max()),
            PlotAxis(label, min(values.min(), 0), values.max()),
        )
        colours = cycle(_CONDITION_COLOURS)
        for (name, series), colour in zip(points_by_condition.items(), colours, strict=False):
            series_times, series_values = np.array(series).T
            plot.add_line(series_times, series_values, colour, name)
        plots.append(plot)
    return plots
