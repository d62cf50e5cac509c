"""Motility against ground truth: python -m benchmarks.motility [PART...].

The parts kinematics, mixtures, coverage, disturbances, fluorescence and cost are simulated. The
parts ablation, vibration, quality and visem need LIVETRACK_DATA.
"""

import sys
import tempfile
from collections import Counter
from functools import partial
from itertools import islice, starmap
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import tables
from benchmarks.common import get_data_path, run_parts, time_method
from benchmarks.trials import ablation, disturbances
from benchmarks.trials import motility as trials
from benchmarks.trials.fluorescence import measure_probe_errors
from benchmarks.trials.paths import iter_true_tracks, tabulate_tracks
from benchmarks.trials.scenes import analyse_frames, make_small_scene, render_frames
from livetrack import Pipeline, open_recording
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

DEFOCUS_UM = (0, 5, 10, 15, 20, 30)
VISEM_CLIPS = (11, 12, 19, 36)
VIBRATIONS = (0.5, (13, 17)), (1, (7, 5)), (3, (2, 9))
"""The amplitude in µm, and the frequencies along x and y in Hz."""
SEEDS = range(2000, 2200)
"""Of the disturbed simulations. No parameter was chosen with them."""
HALF_IMMOTILE = Mix(slp=35, ssp=15, immotile=50)
MIXTURES = {
    **{
        f"Half immotile, {duration_s} s": (Scene(mix=HALF_IMMOTILE, debris=0), duration_s)
        for duration_s in (1, 5, 30)
    },
    "All kinds": (Scene(debris=0), 5),
    "All kinds, with debris": (Scene(), 5),
    "Drift of 10 µm/s": (Scene(debris=0, drift_um_s=(8, -6)), 5),
    "Frame times ±40%": (Scene(debris=0, time_jitter=0.4), 5),
    **{f"{fps} fps": (Scene(debris=0, fps=fps), 5) for fps in (6, 15, 30, 200)},
}
"""The scene and the duration in seconds, by row name."""

print_table = partial(tables.print_table, nan_text="empty")


def report_kinematics(output_directory):
    def measure_row(fps, beat_scale):
        errors = trials.measure_kinematic_errors(output_directory, fps, beat_scale, cells=20)
        min_beat_hz = max(8, 7 * beat_scale)
        max_beat_hz = min(16 * beat_scale, max(fps / 4, 15))
        beat_range = f"{min_beat_hz:.0f} to {max_beat_hz:.0f}"
        return fps, beat_range, len(errors), *(100 * errors.abs().median())

    cases = (6, 1), (15, 1), (30, 1), (60, 1), (120, 1), (120, 1.9), (200, 1), (200, 3)
    headings = "fps", "Beat, Hz", "Tracks", "VCL", "VSL", "VAP", "ALH", "BCF"
    print_table(headings, starmap(measure_row, cases))


def report_mixtures(output_directory):
    def iter_rows():
        for name, (scene, duration_s) in MIXTURES.items():
            simulation = Simulation(scene)
            summary = tabulate_tracks(output_directory, iter_true_tracks(simulation, duration_s))
            true_track_errors = trials.measure_grade_errors(summary, simulation)
            summary = trials.summarise_simulation(output_directory, simulation, duration_s)
            pixel_errors = trials.measure_grade_errors(summary, simulation)
            yield (
                name,
                max(abs(true_track_errors[grade]) for grade in "abcd"),
                max(abs(pixel_errors[grade]) for grade in "abcd"),
                f"{pixel_errors['progressive_pct']:+.1f}",
                f"{pixel_errors['immotile_pct']:+.1f}",
            )

    print_table(
        ["Sample", "Worst grade, true tracks", "Worst grade, pixels", "Progressive", "Immotile"],
        iter_rows(),
    )


def report_coverage(_output_directory):
    rows = (
        [duration_s, *trials.measure_interval_coverage(duration_s, samples=4000, fps=10).values()]
        for duration_s in (1, 5, 30)
    )
    print_table(["Duration, s", "Motile", "Progressive", "Concentration"], rows)


def report_disturbances(output_directory):
    outcomes = [disturbances.run_disturbed_simulation(output_directory, seed) for seed in SEEDS]

    def summarise_outcomes(name, selected):
        rates = np.mean(
            [
                (o.has_correct_motility, o.has_correct_concentration, o.is_correct, o.is_null)
                for o in selected
            ],
            axis=0,
        )
        return name, len(selected), *(100 * rates)

    rows = [
        summarise_outcomes(name.capitalize(), [o for o in outcomes if name in o.disturbances])
        for name in disturbances.DISTURBANCES
    ]
    print_table(
        ["Includes", "Simulations", "Motility", "Concentration", "Both", "Null"],
        [*rows, summarise_outcomes("Any", outcomes)],
    )
    for outcome in outcomes:
        if not outcome.is_correct:
            print(outcome, file=sys.stderr)


def report_vibration(output_directory):
    def measure_row(clip):
        frames = disturbances.read_frames(get_data_path(f"visem/clips/{clip}.mp4"), 196)
        shaken = (disturbances.add_vibration(frames, *case) for case in VIBRATIONS)
        summaries = (analyse_frames(output_directory, case)[0] for case in (frames, *shaken))
        return clip, *(summary["motile_pct"] or "null" for summary in summaries)

    headings = (f"{amplitude} µm, {x_hz} and {y_hz} Hz" for amplitude, (x_hz, y_hz) in VIBRATIONS)
    print_table(["Clip", "As recorded", *headings], map(measure_row, VISEM_CLIPS))


def report_ablation(output_directory):
    def measure_mean(recordings, preset="human"):
        rows = [
            ablation.measure_variants(output_directory, frames, preset) for frames in recordings
        ]
        return np.nanmean(np.array(rows, float), axis=0)

    def simulate_recordings(seed_count, **values):
        return (make_small_scene(seed=100 + k, **values).frames(2) for k in range(seed_count))

    def read_clips(frame_count):
        paths = (get_data_path(f"visem/clips/{clip}.mp4") for clip in VISEM_CLIPS)
        return (disturbances.read_frames(path, frame_count) for path in paths)

    stills = [frames[0] for frames in read_clips(1)]
    bull_frames = disturbances.read_frames(get_data_path("other_optics/bull/close"), None, 0.35, 25)
    columns = {
        "Two dead cells adrift (0)": measure_mean(
            simulate_recordings(8, cells=2, debris=0, mix=Mix(immotile=1), drift_um_s=(12, 5))
        ),
        "Half dead, noisy (50)": measure_mean(
            simulate_recordings(12, mix=HALF_IMMOTILE, optics="bright_field", noise=0.04)
        ),
        "Stuck cells (100)": measure_mean(simulate_recordings(4, mix=Mix(stuck=1))),
        "Layered flow (0)": measure_mean(
            [disturbances.render_layered_flow(stills[:3], (24, 15, 6))]
        ),
        "Bull (about 70)": measure_mean([bull_frames], "bull"),
        "VISEM": measure_mean(read_clips(196)),
    }
    print_table(["Evidence", *columns], zip(ablation.VARIANTS, *columns.values(), strict=True))


def report_fluorescence(output_directory):
    def measure_probe_row(fps, delay_ms):
        errors, summary = measure_probe_errors(output_directory, fps, delay_ms / 1000)
        ok_pct = summary["fluorescence"]["probe"]["status_pct"]["ok"]
        return fps, delay_ms, len(errors), *(100 * errors.abs().quantile([0.5, 0.9])), ok_pct

    def measure_bleaching_row(rate_pct):
        scene = Scene(optics="confocal", debris=10, fps=20, bleach_per_s=rate_pct / 100)
        frames = Simulation(scene).frames(20)
        summary, _ = analyse_frames(output_directory, frames, preset="confocal_midpiece")
        (fit,) = (channel["bleaching"] for channel in summary["fluorescence"].values())
        low_pct, high_pct = 100 * np.array(fit["ci95"])
        return rate_pct, f"{100 * fit['rate_per_s']:.2f}", f"{low_pct:.2f} to {high_pct:.2f}"

    cases = (60, 0), (30, 16), (60, -300), (10, -50), (10, 50), (6, 83)
    print_table(
        ["fps", "Probe later by, ms", "Tracks", "Median error, %", "90th percentile", "`ok`, %"],
        starmap(measure_probe_row, cases),
    )
    print_table(
        ["Bleaching, % per second", "Fitted", "95% interval"],
        map(measure_bleaching_row, (0.0, 1.0, 10.0)),
    )


def report_quality(output_directory):
    def measure_relative_size(frames, preset="human"):
        summary, _ = analyse_frames(output_directory, frames, preset=preset)
        return summary["image"]["size"] or ("blank" if summary["fields"] else "excluded")

    def iter_simulated_rows():
        for optics in ("phase_contrast", "bright_field", "confocal"):
            simulation = Simulation(Scene(optics=optics))
            preset = "confocal_midpiece" if optics == "confocal" else "human"
            sizes = [
                measure_relative_size(render_frames(simulation, defocus_um=defocus_um), preset)
                for defocus_um in DEFOCUS_UM
            ]
            yield f"`{optics}`", *sizes

    def measure_clip_row(name, relative_path, um_per_px):
        sizes = []
        for factor in (0.5, 1, 2):
            with open_recording(get_data_path(relative_path), um_per_px=factor * um_per_px) as clip:
                sizes.append(f"{measure_relative_size(islice(clip.frames(), 100)):.2f}")
        return name, *sizes

    defocus_headings = [f"{defocus_um} µm" for defocus_um in DEFOCUS_UM]
    print_table(["Simulated optics", *defocus_headings], iter_simulated_rows())
    clips = [(f"VISEM {video}", f"visem/clips/{video}.mp4", 0.5) for video in VISEM_CLIPS]
    clips += [(f"SVIA {video}", f"svia/S_000{video}.mp4", 0.3) for video in (1, 2, 3)]
    print_table(
        ["Clip", "Half the pixel size", "As estimated", "Twice"], starmap(measure_clip_row, clips)
    )


def report_cost(_output_directory):
    def measure_row(scene):
        frames = list(Simulation(scene).frames(10))
        pipeline = Pipeline(threads=1)
        pipeline.compile_kernels(np.uint8)
        timed_methods = {
            "step": pipeline,
            "measure_quality": pipeline._quality_monitor,
            "measure_fluorescence": pipeline._fluorescence_meter,
        }
        totals_s = Counter()
        for method_name, owner in timed_methods.items():
            time_method(owner, method_name, totals_s, key=method_name)
        for frame in frames:
            pipeline.step(frame)
        means_us = (round(1e6 * totals_s[name] / len(frames)) for name in timed_methods)
        return len(frames[-1].planes), *means_us

    print_table(
        ["Planes", "Pipeline, µs per frame", "Image quality", "Fluorescence"],
        map(measure_row, [Scene(), Scene(optics="confocal", probe=True)]),
    )


def report_visem(output_directory):
    fractions = trials.measure_visem_fractions(output_directory, get_data_path())
    mean_difference = (fractions.pixels_pct - fractions.labels_pct).abs().mean()
    print_table(
        ["Clip", "Cells, labels", "Cells, pixels", "Progressive, labels", "Progressive, pixels"],
        [*fractions.itertuples(), ("Mean difference", "", "", "", mean_difference)],
    )

    classes = ["progressive", "non_progressive", "immotile"]
    lab_pct = pd.read_csv(get_data_path("visem/lab_motility.csv"), index_col="video")[classes]
    label_paths = [get_data_path(f"visem/labels/{video}.csv") for video in lab_pct.index]
    predictions = {"Always the lab's mean": lab_pct.mean()}
    for scheme in ("who2021", "two_interval"):
        summaries = [
            trials.summarise_labels(output_directory, path, fps=49, scheme=scheme)
            for path in label_paths
        ]
        predictions[f"`{scheme}`"] = [
            [summary[f"{name}_pct"] for name in classes] for summary in summaries
        ]
    rows = []
    for name, predicted_pct in predictions.items():
        errors = (lab_pct - np.array(predicted_pct)).abs().mean()
        correlation = ""
        if np.ndim(predicted_pct) == 2:
            correlation = (
                f"{np.corrcoef(lab_pct.progressive, np.array(predicted_pct)[:, 0])[0, 1]:.2f}"
            )
        rows.append([name, *errors, errors.mean(), correlation])
    print_table(
        ["Rule", "Progressive", "Non-progressive", "Immotile", "Mean", "Correlation, progressive"],
        rows,
    )


PARTS = {
    "kinematics": report_kinematics,
    "mixtures": report_mixtures,
    "coverage": report_coverage,
    "disturbances": report_disturbances,
    "vibration": report_vibration,
    "ablation": report_ablation,
    "fluorescence": report_fluorescence,
    "quality": report_quality,
    "cost": report_cost,
    "visem": report_visem,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        run_parts(PARTS, Path(directory))
