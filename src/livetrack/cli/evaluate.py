"""`livetrack evaluate`."""

import json
from collections.abc import Iterable
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from livetrack.cli.options import AssignmentsOption, PresetOption
from livetrack.cli.output import print_message
from livetrack.plugin.options import FpsOption, UmPerPxOption

if TYPE_CHECKING:
    from livetrack.evaluate.report import EvaluationReport

_SCORE_LABELS = {
    "hota": "HOTA",
    "det_a": "  detection",
    "ass_a": "  association",
    "idf1": "IDF1",
    "mota": "MOTA",
    "track_jaccard": "Track Jaccard",
    "f_measure": "F-measure",
    "recall": "  recall",
    "precision": "  precision",
    "switches": "Id switches",
    "frames": "Frames",
}


def evaluate_tracks(
    results: Annotated[Path, Argument(help="Directory of results, or a .csv of tracked points.")],
    truth: Annotated[
        Path,
        Argument(help="Ground truth: a simulation's directory, a .csv, or VISEM's labels_ftid."),
    ],
    frames: Annotated[
        int | None, Option(help="Score only this many frames from the start.")
    ] = None,
    radius_px: Annotated[
        float, Option(help="Maximum distance at which a point matches a cell, in pixels.")
    ] = 10.0,
    fps: FpsOption = None,
    um_per_px: UmPerPxOption = None,
    preset: PresetOption = "human",
    assignments: AssignmentsOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Score tracks and their kinematics against the ground truth."""
    from livetrack.evaluate.report import evaluate
    from livetrack.pipeline.preset import load_preset

    report = evaluate(
        results,
        truth,
        frames=frames,
        radius_px=radius_px,
        fps=fps,
        um_per_px=um_per_px,
        settings=load_preset(preset, assignments or ()).motility,
    )
    if as_json:
        echo(json.dumps(asdict(report), allow_nan=False))
    else:
        _print_report(report)


def _print_report(report: EvaluationReport) -> None:
    for key, label in _SCORE_LABELS.items():
        _print_row(label, [getattr(report.scores, key)])
    print_message("")
    if report.descriptors is None:
        print_message("For the errors of the descriptors, specify --um-per-px and --fps.")
        return
    _print_row("Error, %", ["tracks", "median", "mean", "bias"])
    for name, errors in report.descriptors.items():
        _print_row(name.partition("_")[0].upper(), astuple(errors))
    if (flagella := report.flagella) is not None:
        for name, errors in flagella.measures.items():
            _print_row(f"Tail {name.partition('_')[0]}", astuple(errors))
        print_message("")
        _print_row("Tails traced, %", [flagella.traced_pct])
        distances_um = flagella.median_distance_um, flagella.p95_distance_um
        _print_row("Centreline error", ["median", "95%"])
        _print_row("  µm", [None if value is None else f"{value:.2f}" for value in distances_um])


def _print_row(label: str, values: Iterable[float | str | None]) -> None:
    print_message(f"{label:<16}" + "".join(f"{_format_value(value):>8}" for value in values))


def _format_value(value: float | str | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else str(value)
