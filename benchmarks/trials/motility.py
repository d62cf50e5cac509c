"""Motility against ground truth. Tests run small trials, and benchmarks/motility.py all."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks.trials.paths import SETTLED_VIEW, SlotAllocator, tabulate_tracks
from benchmarks.trials.scenes import analyse_frames
from benchmarks.trials.tracking import get_held_out_assignments
from livetrack.analysis import analyze
from livetrack.core.tracks import Tracks
from livetrack.motility.aggregation import FieldAggregator
from livetrack.motility.assessment import assess_sample
from livetrack.motility.monitor import MotilityMonitor
from livetrack.pipeline.preset import Preset, load_preset
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

MEASURES = ("vcl_um_s", "vsl_um_s", "vap_um_s", "alh_um", "bcf_hz")
CLASSES = {"progressive_pct": ["a", "b"], "non_progressive_pct": ["c"], "immotile_pct": ["d"]}


def summarise_simulation(output_directory, simulation, duration_s):
    """Analyse a simulation's images with the whole pipeline, and return the summary."""
    summary, _ = analyse_frames(output_directory, simulation.frames(duration_s))
    return summary


def measure_grade_errors(summary, simulation):
    """Return the signed error of each WHO grade and class, in percentage points."""
    true_grades = simulation.truth(0).on_paper.grade
    errors = {
        grade: summary["grade_pct"][grade] - 100 * np.mean(true_grades == grade) for grade in "abcd"
    }
    return errors | {name: sum(map(errors.get, grades)) for name, grades in CLASSES.items()}


def measure_kinematic_errors(output_directory, fps, beat=1.0, duration_s=3.0, cells=12):
    """Return the relative error of `MEASURES` for each rendered swimmer with a beat from 8 Hz."""
    scene = Scene(
        mix=Mix(slp=1),
        cells=cells,
        debris=0,
        fps=fps,
        beat=beat,
        amplitude=beat**-0.5,
        exposure_ms=1,
    )
    simulation = Simulation(scene)
    summarise_simulation(output_directory, simulation, duration_s)
    points = pd.read_csv(output_directory / "points.csv")
    tracks = pd.read_csv(output_directory / "tracks.csv", index_col=0)
    matches = []
    for t_s, rows in points[points.measured == 1].groupby("t_s"):
        truth = simulation.truth(t_s)
        nearest = KDTree(truth.xy_px).query(rows[["x_px", "y_px"]])[1]
        parameters = truth.on_paper.select_rows(nearest)
        matches.append(
            rows.assign(
                cell=truth.id[nearest],
                speed=parameters.speed_um_s,
                alh=2 * parameters.amplitude_um,
                beat=parameters.beat_hz,
            )
        )
    errors = []
    for track_id, rows in pd.concat(matches).groupby("track_id"):
        match = rows[rows.cell == rows.cell.mode()[0]].iloc[0]
        frames = range(rows.frame.min(), rows.frame.max() + 1)
        if (len(frames) - 1) / fps < 1 or not 8 <= match.beat <= max(fps / 4, 15):
            continue
        truths = (simulation.truth(index / fps) for index in frames)
        path = (
            np.vstack([truth.xy_px[truth.id == match.cell] for truth in truths]) * scene.um_per_px
        )
        vcl = np.linalg.norm(np.diff(path, axis=0), axis=1).mean() * fps
        vsl = np.linalg.norm(path[-1] - path[0]) * fps / (len(path) - 1)
        expected = np.array([vcl, vsl, match.speed, match.alh, 2 * match.beat])
        errors.append(tracks.loc[track_id, list(MEASURES)].astype(float) / expected - 1)
    return pd.DataFrame(errors)


def simulate_open_field(rng, duration_s, fps, cells=100, fractions=(0.45, 0.1, 0.45)):
    """Yield (t_s, tracks) for one field of an unbounded sample.

    Args:
        rng: Random generator.
        duration_s: Duration of the field.
        fps: Frame rate.
        cells: Mean of the Poisson-distributed number of cells in view.
        fractions: Fractions of progressive, non-progressive and immotile cells.
    """
    t = np.arange(0, duration_s, 1 / fps)[:, None]
    half_size = np.array(SETTLED_VIEW.size_um) / 2
    speed_ranges = [(10, 70), (0, 0), (0, 0)]
    z = np.hstack(
        [
            _generate_population(rng, t, duration_s, cells * fraction, speed_range, alh)
            for fraction, speed_range, alh in zip(fractions, speed_ranges, [3, 5, 0], strict=True)
        ]
    )
    is_inside = (abs(z.real) < half_size[0]) & (abs(z.imag) < half_size[1])
    is_ever_inside = is_inside.any(axis=0)
    z, is_inside = z[:, is_ever_inside], is_inside[:, is_ever_inside]
    entry_counts = np.diff(is_inside.astype(int), axis=0, prepend=0).clip(0).cumsum(axis=0)
    frame_indices, slots = np.argwhere(is_inside).T.copy()
    all_true = np.ones(len(slots), bool)
    columns = {
        "id": slots + z.shape[1] * entry_counts[is_inside],
        "slot": slots,
        "xy_um": z[is_inside].view(float).reshape(-1, 2),
        "t_s": t[frame_indices, 0],
        "coasting": ~all_true,
        **dict.fromkeys(("measured", "confirmed", "is_cell", "visible"), all_true),
    }
    boundaries = np.searchsorted(frame_indices, range(len(t) + 1))
    for index, (start, stop) in enumerate(pairwise(boundaries)):
        yield t[index, 0], Tracks(**{name: column[start:stop] for name, column in columns.items()})


def _generate_population(rng, t, duration_s, mean_count, speed_range, alh):
    """Return the complex (frames, cells) positions of the cells whose arcs can cross the field."""
    half_size = np.array(SETTLED_VIEW.size_um) / 2
    extent = half_size + speed_range[1] * duration_s + alh
    count = rng.poisson(mean_count * np.prod(extent / half_size))
    start = rng.uniform(-extent, extent, (count, 2)) @ [1, 1j]
    speed = rng.uniform(*speed_range, count)
    turn_rate = rng.normal(0, 0.15, count)
    heading = np.exp(2j * np.pi * rng.random(count))
    centre = start + 1j * heading * speed / turn_rate
    can_cross = abs(abs(centre) - abs(speed / turn_rate)) < np.hypot(*half_size) + alh
    start, speed, turn_rate, heading = (
        column[can_cross] for column in (start, speed, turn_rate, heading)
    )
    direction = heading * np.exp(1j * turn_rate * t)
    beat = np.sin(2 * np.pi * (rng.uniform(1, 2.5, len(start)) * t + rng.random(len(start))))
    return start + speed * (direction - heading) / (1j * turn_rate) + 0.5j * alh * direction * beat


def measure_interval_coverage(duration_s, samples, fps=6, cells=100):
    """Return, for each estimate, the percentage of open fields whose 95% interval is correct."""
    preset = Preset(chamber={"depth_um": 10})
    concentration = cells * 1e6 / (np.prod(SETTLED_VIEW.size_um) * 10)
    truth = {"motile_pct": 55, "progressive_pct": 45, "concentration_million_ml": concentration}
    rng = np.random.default_rng(0)
    covered_counts = dict.fromkeys(truth, 0)
    for _ in range(samples):
        monitor = MotilityMonitor(preset.motility)
        aggregator = FieldAggregator(preset.motility)
        updates = []
        for t_s, tracks in simulate_open_field(rng, duration_s, fps, cells):
            updates.append(monitor.update_motility(t_s, tracks, SETTLED_VIEW))
            aggregator.add_frame(t_s, SETTLED_VIEW, (0, 0), tracks.coasting)
        updates.append(monitor.finish_tracks())
        aggregator.add_tracks(_concatenate_records([update.ended_tracks for update in updates]))
        aggregator.add_windows(_concatenate_records([update.windows for update in updates]))
        fields = aggregator.build_field_counts()
        intervals = assess_sample(fields, "who2021", preset.chamber, preset.sample)["ci95"]
        for name, value in truth.items():
            covered_counts[name] += intervals[name][0] <= value <= intervals[name][1]
    return {name: 100 * count / samples for name, count in covered_counts.items()}


def _concatenate_records(arrays):
    return np.frombuffer(b"".join(array.tobytes() for array in arrays), arrays[0].dtype)


def summarise_labels(output_directory, path, fps, frame_count=None, scheme="who2021"):
    """Return the summary of a VISEM-Tracking table of boxes, at 0.5 µm per pixel."""
    labels = pd.read_csv(path)
    labels = labels[labels["class"] == 0].drop_duplicates(["frame", "track_id"])
    allocator = SlotAllocator()
    frames = (
        (i / fps, allocator.build_tracks(i / fps, rows.track_id, rows[["x", "y"]].to_numpy() / 2))
        for i, rows in labels[labels.frame < (frame_count or np.inf)].groupby("frame")
    )
    return tabulate_tracks(output_directory, frames, f"motility.scheme={scheme}")


def measure_visem_fractions(output_directory, data_directory, use_held_out_models=True):
    """Return each VISEM clip's cell count and progressive percentage, from labels and pixels.

    The shipped models were trained on these clips. With `use_held_out_models`, each clip is
    analysed with models that were trained without it.
    """
    rows = {}
    for clip in (11, 12, 19, 36):
        video_path = data_directory / f"visem/clips/{clip}.mp4"
        labels_path = data_directory / f"visem/labels/{clip}.csv"
        preset = load_preset("human", get_held_out_assignments(clip) if use_held_out_models else [])
        pixels = analyze(video_path, output_directory, preset=preset, um_per_px=0.5, overwrite=True)
        labels = summarise_labels(output_directory, labels_path, pixels["fps"], pixels["frames"])
        rows[clip] = {
            "labels_cells": labels["cells_per_frame"],
            "pixels_cells": pixels["cells_per_frame"],
            "labels_pct": labels["progressive_pct"],
            "pixels_pct": pixels["progressive_pct"],
        }
    return pd.DataFrame.from_dict(rows, "index")
