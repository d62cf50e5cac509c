"""Counts on unfamiliar optics and in samples with few or no sperm.

    python -m benchmarks.optics [PART...] [--preset NAME] [--set KEY=VALUE] [--overlays DIRECTORY]

The parts bull and counts need LIVETRACK_DATA. The parts empty and rare are simulated.
"""

import argparse
from argparse import Namespace
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.common import get_data_path
from benchmarks.tables import print_table
from benchmarks.trials import artefacts
from benchmarks.trials.plugins import track_clip
from livetrack import load_preset, open_recording
from livetrack.evaluate.readers import read_points
from livetrack.evaluate.tracking import score
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

EMPTY_SEEDS = range(4)
RARE_CASES = {
    "Two motile, one immotile": (Mix(slp=1, np=1, immotile=1), range(10)),
    "All immotile": (Mix(immotile=1), range(10, 20)),
}
"""The kinds of the three cells, and the seeds."""
RARE_RADIUS_PX = 6
OVERLAY_WIDTH_PX = 1280


class RealRecording(NamedTuple):
    """A recording in the directory other_optics, with its estimated calibration."""

    name: str
    um_per_px: float
    fps: float
    preset: str = "human"


BULL_RADII_PX = {
    RealRecording("bull/dense", 1.0, 25, "bull"): 6,
    RealRecording("bull/close", 0.35, 25, "bull"): 18,
}
REFERENCE_COUNTS = {
    RealRecording("human_brightfield.avi", 0.115, 60): 14,
    RealRecording("negative_phase.mp4", 0.45, 30): 27,
    RealRecording("negative_phase.mp4", 0.6, 30): 27,
}
"""Cells in one frame, model-labelled."""
ORGANISM_COUNTS = [
    (RealRecording("euglena.mp4", 1.3, 7.1, "objects"), 45, 65),
    (RealRecording("bacteria.mp4", 0.1, 100, "objects"), 3, 21),
]
"""The length of a cell in µm, and a model-labelled count."""


def track_frames(frames, options, preset="human"):
    """Return the points and the summary, with the command line's preset and assignments."""
    return track_clip(frames, load_preset(options.preset or preset, options.set))


def track_recording(recording, options):
    """Return the points and the summary of a `RealRecording`, and save its overlay if requested."""
    path = get_data_path("other_optics", recording.name)
    with open_recording(path, fps=recording.fps, um_per_px=recording.um_per_px) as reader:
        points, summary = track_frames(reader.frames(), options, recording.preset)
        if options.overlays:
            frame = next(reader.frames(summary["frames"] // 2))
            file_name = f"{path.stem}_{recording.um_per_px}.png"
            save_overlay(options.overlays / file_name, frame, points, summary)
    return points, summary


def save_overlay(path, frame, points, summary):
    """Save a frame with a circle around each cell, and a square around each candidate."""
    scale = OVERLAY_WIDTH_PX / frame.pixels.shape[1]
    image = cv2.cvtColor(cv2.resize(frame.pixels, None, fx=scale, fy=scale), cv2.COLOR_GRAY2BGR)
    radius_px = round(scale * summary["preset"]["detect"]["head_um"] / summary["um_per_px"])
    for xy_px in points.xy_px[points.get_frame_slice(frame.index)]:
        centre = ((xy_px + 0.5) * scale).astype(int).tolist()
        cv2.circle(image, centre, radius_px, (0, 255, 0), 1, cv2.LINE_AA)
    for candidate in summary["candidates"]:
        centre = [int((candidate[key] + 0.5) * scale) for key in ("x_px", "y_px")]
        cv2.drawMarker(image, centre, (255, 0, 255), cv2.MARKER_SQUARE, 2 * radius_px)
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, image)


def report_bull(options):
    def measure_row(recording, radius_px):
        points, summary = track_recording(recording, options)
        truth = read_points(get_data_path("other_optics", f"{recording.name}.csv"))
        scores = score(truth, points, summary["frames"], radius_px)
        return f"`{recording.name}`", scores.recall, scores.precision, scores.f_measure

    rows = starmap(measure_row, BULL_RADII_PX.items())
    print_table(["Recording", "Recall", "Precision", "F"], rows)


def report_counts(options):
    def measure_row(recording, reference_count):
        _, summary = track_recording(recording, options)
        name = f"`{recording.name}`"
        return name, f"{recording.um_per_px:g}", summary["cells_per_frame"], reference_count

    rows = starmap(measure_row, REFERENCE_COUNTS.items())
    print_table(["Recording", "µm per pixel", "Cells per frame", "Reference"], rows)


def report_objects(options):
    def measure_row(recording, length_um, reference_count):
        assignments = [f"detect.head_um={length_um}", *options.set]
        _, summary = track_recording(recording, Namespace(**vars(options) | {"set": assignments}))
        return f"`{recording.name}`", f"{length_um:g}", summary["cells_per_frame"], reference_count

    rows = starmap(measure_row, ORGANISM_COUNTS)
    print_table(["Recording", "Length, µm", "Cells per frame", "Reference"], rows)


def report_empty(options):
    def measure_row(name, render_frames):
        summaries = [track_frames(render_frames(seed), options)[1] for seed in EMPTY_SEEDS]
        counts = [summary["cells_per_frame"] or 0 for summary in summaries]
        candidate_count = np.mean([summary["candidate_count"] for summary in summaries])
        return name, f"{np.mean(counts):.2f}", f"{max(counts):.2f}", candidate_count

    renderers = artefacts.SPERM_FREE_RENDERERS
    rows = starmap(measure_row, renderers.items())
    print_table(["Field without sperm", "Mean cells per frame", "Maximum", "Mean candidates"], rows)


def measure_rare_cells(seed, mix, options):
    """Return the numbers per frame of true cells, of those that were found, and of false cells."""
    optics = "bright_field" if seed % 2 else "phase_contrast"
    scene = Scene(seed=seed, cells=3, debris=200, mix=mix, optics=optics, fps=artefacts.FPS)
    simulation = Simulation(scene)
    points, _ = track_frames(simulation.frames(artefacts.DURATION_S), options)
    counts = []
    for index, truth in enumerate(simulation.truths(artefacts.DURATION_S)):
        xy_px = points.xy_px[points.get_frame_slice(index)]
        found_count = (cdist(truth.xy_px, xy_px) < RARE_RADIUS_PX).any(axis=1).sum()
        counts.append((len(truth), found_count, max(len(xy_px) - found_count, 0)))
    return np.mean(counts, axis=0)


def report_rare(options):
    def format_row(name, counts):
        true_count, found_count, false_count = np.mean(counts, axis=0)
        return name, len(counts), 100 * found_count / true_count, f"{false_count:.2f}"

    counts_by_name = {
        name: [measure_rare_cells(seed, mix, options) for seed in seeds]
        for name, (mix, seeds) in RARE_CASES.items()
    }
    counts_by_name["Both"] = np.concatenate(list(counts_by_name.values()))
    rows = starmap(format_row, counts_by_name.items())
    print_table(["Three sperm", "Seeds", "Found, %", "False cells per frame"], rows)


PARTS = {
    "bull": report_bull,
    "counts": report_counts,
    "objects": report_objects,
    "empty": report_empty,
    "rare": report_rare,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART")
    parser.add_argument("--preset", help="replace the preset of each recording's species")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--overlays", type=Path, help="save an image of each real recording here")
    options = parser.parse_args()
    for name in options.parts or PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
