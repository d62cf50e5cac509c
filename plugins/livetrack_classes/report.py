"""The report's section on track classes."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import cycle, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from livetrack.errors import InputError
from livetrack.palette import GRADE_COLOURS, GRADE_LABELS
from livetrack.plugin import FloatArray, Plot, PlotAxis, ResultsReader, load_template_file
from livetrack_classes.model import LabelArray, SvmClassifier
from livetrack_classes.segments import ELIA_CLASSES
from livetrack_classes.subpopulations import (
    MIN_TRACKS_PER_GROUP,
    TrackEmbedding,
    cluster_tracks,
    read_motile_tracks,
)

_COLOURS = ("#009e73", "#e69f00", "#0072b2", "#000000", "#cc79a7", "#56b4e9", "#d55e00", "#888888")
_MAX_PLOTTED_TRACKS = 1500
# Projection from the unit cube to SVG coordinates.
_CUBE_PROJECTION = np.array([[58.0, 11.0], [34.0, -19.0], [0.0, -68.0]])
_CUBE_ORIGIN = np.array([64.0, 92.0])
_CUBE_LABEL_POSITIONS = [(0.45, -0.35, -0.08), (1.25, 0.5, -0.05), (-0.22, 0, 0.5)]


class _ConfusionTable(NamedTuple):
    title: str
    row_prefix: str
    row_names: list[str]
    column_names: list[str]
    counts: Counter[tuple[str, str]]
    """Segment counts by reference class and predicted class."""


class _GroupRow(NamedTuple):
    name: str
    track_count: int
    pct: float
    vsl_um_s: float
    vcl_um_s: float
    modal_class: str


class _CubePlot(NamedTuple):
    """SVG paths of a three-dimensional scatter plot."""

    edges: str
    drop_lines: str
    """Vertical lines from the points to the base, which indicate depth."""
    points: list[tuple[str, str]]
    """Colour and path of each class."""
    label_positions: list[str]


def render_section(results: ResultsReader, analyser_name: str, classifier_path: Path) -> str:
    """Render the section as HTML.

    Args:
        results: Results that contain the analyser's findings.
        analyser_name: Entry-point name of the analyser.
        classifier_path: The model's SVM file. If it is unreadable, its confusion table is omitted.
    """
    tracks, confusion_counts = read_motile_tracks(results, analyser_name)
    class_names = _sort_class_names({prediction for _, prediction in confusion_counts})
    class_weights = {
        name: sum(track.weight_by_class.get(name, 0.0) for track in tracks) for name in class_names
    }
    colours = {
        name: GRADE_COLOURS[name] if name in ELIA_CLASSES else colour
        for name, colour in zip(class_names, cycle(_COLOURS))
    }
    confusion_tables = [
        _ConfusionTable(
            title="This sample",
            row_prefix="By thresholds",
            row_names=list(ELIA_CLASSES),
            column_names=_sort_class_names({*class_names, *ELIA_CLASSES}),
            counts=confusion_counts,
        )
    ]
    with suppress(InputError):  # A custom model may be on another computer.
        confusion_tables.append(_build_held_out_table(SvmClassifier.from_file(classifier_path)))
    total_weight = sum(class_weights.values())
    return load_template_file(Path(__file__).with_name("section.html")).render(
        **_build_cluster_context(tracks, colours),
        percentages={name: 100 * weight / total_weight for name, weight in class_weights.items()},
        track_count=len(tracks),
        colours=colours,
        labels=GRADE_LABELS,
        confusion_tables=confusion_tables,
    )


def _sort_class_names(names: Collection[str]) -> list[str]:
    """Return Elia's classes in their standard order, followed by the others alphabetically."""
    elia_names = [name for name in ELIA_CLASSES if name in names]
    return elia_names + sorted(set(names).difference(ELIA_CLASSES))


def _build_held_out_table(classifier: SvmClassifier) -> _ConfusionTable:
    name_pairs = product(classifier.class_names, classifier.class_names)
    sorted_names = _sort_class_names(classifier.class_names)
    return _ConfusionTable(
        title="Cross-validation",
        row_prefix="Labelled",
        row_names=sorted_names,
        column_names=sorted_names,
        counts=Counter(dict(zip(name_pairs, classifier.confusion.ravel().tolist(), strict=True))),
    )


def _build_cluster_context(
    tracks: list[TrackEmbedding], class_colours: dict[str, str]
) -> dict[str, Any]:
    """Return the template's variables for the plots and the table of subpopulations."""
    if len(tracks) < MIN_TRACKS_PER_GROUP:
        return {"plots": [], "cube": None, "groups": []}
    clustering = cluster_tracks(tracks)
    group_names = np.array([f"Group {group}" for group in clustering.group])
    group_colours = {
        f"Group {index + 1}": _COLOURS[index] for index in range(clustering.group.max())
    }
    group_rows = [
        _summarise_group(
            name, [tracks[row] for row in np.flatnonzero(group_names == name)], _sum_weights(tracks)
        )
        for name in group_colours
    ]
    plotted = slice(None, None, len(tracks) // _MAX_PLOTTED_TRACKS + 1)
    points = clustering.components[plotted]
    classes = np.array([track.modal_class for track in tracks])[plotted]
    variance_ratios = clustering.explained_variance_ratios
    return {
        "plots": [
            _build_scatter_plot(points, variance_ratios, classes, class_colours),
            _build_scatter_plot(points, variance_ratios, group_names[plotted], group_colours),
        ],
        "cube": _build_cube_plot(points, classes, class_colours),
        "groups": group_rows,
    }


def _summarise_group(name: str, tracks: list[TrackEmbedding], total_weight: float) -> _GroupRow:
    vsl_um_s, vcl_um_s = np.mean([(track.vsl_um_s, track.vcl_um_s) for track in tracks], axis=0)
    return _GroupRow(
        name=name,
        track_count=len(tracks),
        pct=100 * _sum_weights(tracks) / total_weight,
        vsl_um_s=vsl_um_s,
        vcl_um_s=vcl_um_s,
        modal_class=Counter(track.modal_class for track in tracks).most_common(1)[0][0],
    )


def _sum_weights(tracks: list[TrackEmbedding]) -> float:
    return sum(sum(track.weight_by_class.values()) for track in tracks)


def _build_scatter_plot(
    points: FloatArray, variance_ratios: FloatArray, labels: LabelArray, colours: dict[str, str]
) -> Plot:
    """Plot the first two principal components, coloured by label."""
    x_axis, y_axis = (
        PlotAxis(f"PC{index + 1}, {variance_ratios[index]:.0%}", values.min(), values.max())
        for index, values in enumerate(points.T[:2])
    )
    plot = Plot(x_axis, y_axis)
    for label, colour in colours.items():
        plot.add_dots(points[labels == label, 0], points[labels == label, 1], colour)
    plot.key = colours
    return plot


def _build_cube_plot(points: FloatArray, labels: LabelArray, colours: dict[str, str]) -> _CubePlot:
    """Plot the first three principal components, coloured by label."""
    scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9)
    edges = np.array(
        [
            (corner, corner + axis)
            for corner in np.array(list(product((0, 1), repeat=3)))
            for axis in np.eye(3)
            if not corner @ axis
        ]
    )
    return _CubePlot(
        edges=_format_lines(edges[:, 0], edges[:, 1]),
        drop_lines=_format_lines(scaled * (1, 1, 0), scaled),
        points=[
            (colour, _format_lines(scaled[labels == label], scaled[labels == label]))
            for label, colour in colours.items()
        ],
        label_positions=_project_points(_CUBE_LABEL_POSITIONS),
    )


def _format_lines(starts: FloatArray, ends: FloatArray) -> str:
    """Return an SVG path of lines between (n, 3) points of the unit cube."""
    lines = zip(_project_points(starts), _project_points(ends), strict=True)
    return "".join(f"M{start}L{end}" for start, end in lines)


def _project_points(points: ArrayLike) -> list[str]:
    """Return the SVG coordinates of (n, 3) points of the unit cube."""
    return [f"{x:.1f} {y:.1f}" for x, y in np.asarray(points) @ _CUBE_PROJECTION + _CUBE_ORIGIN]
