"""The latency of a rule, the duration of following, and the speed bias from setting changes.

    python -m benchmarks.control [reaction | follow | changes] [--seeds N] [--seconds S]

Each part is a live run of the simulated microscope, so run it on an idle machine.
"""

import argparse
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import repeat
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

from livetrack.daemon.daemon import Daemon
from livetrack.pipeline.pipeline import Pipeline
from livetrack.profile import create_simulated_profile
from livetrack.rules.actions import FollowCell
from livetrack.rules.decisions import Decision
from livetrack.rules.schema import RuleSet
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation
from livetrack.stream.settings import EPHEMERAL_ENDPOINT

LAMP = {"action": "set_property", "device": "Lamp", "property": "Intensity"}
CHANGES = {
    "exposure, 4 to 2 ms": {"action": "set_exposure", "ms": 2, "for_s": 0.5},
    "lamp, halved": LAMP | {"value": 0.5, "for_s": 0.5},
    "ROI": {"action": "set_roi", "roi_px": (48, 32, 416, 320), "for_s": 0.5},
    "binning, 1 to 2": {"action": "set_binning", "binning": 2, "for_s": 0.5},
    "rate, 60 to 100 fps": {"action": "set_frame_rate", "fps": 100, "for_s": 0.5},
    "channel": {"action": "set_channel", "channel": "Fluorescence", "for_s": 0.5},
    "a fluorescence image": {"action": "snapshot", "channel": "Fluorescence", "save": False},
    "stage, 30 µm": {"action": "move_xy", "by_um": (24, 18), "for_s": 0.5},
    "focus, 2 µm": {"action": "move_z", "by_um": 2, "for_s": 0.5},
}
SWIMMERS = Scene(width_px=512, height_px=384, cells=30, debris=15, mix=Mix(slp=2, immotile=1))
SPEED_COLUMNS = ("vsl_um_s", "vap_um_s", "vcl_um_s")


def open_daemon(scene, *tables):
    named_rules = [{"name": str(index)} | table for index, table in enumerate(tables)]
    rules = RuleSet.model_validate({"rule": named_rules, "stale_ms": 60_000})
    return Daemon(
        create_simulated_profile(scene), rules=rules, endpoint=EPHEMERAL_ENDPOINT, threads=1
    )


def measure_reaction(duration_s):
    """Return per firing the ms from the end of analysis to the call, and on to the next frame."""
    condition = {"all": [{"stat": "progressive_pct", "above": 10}, {"every_s": 0.1}]}
    rule = {"when": condition, "do": [{"action": "set_exposure", "ms": 4}]}
    analysed_s = {}
    arrived_s = {}
    call_times_s = []
    cause_frames = []
    with open_daemon(Scene(fps=100), rule) as daemon:
        camera = daemon.microscope.backend.camera
        run = daemon.components
        set_exposure = camera.set_exposure
        consume_result = run.rule_sink.consume_result
        dispatch_decision = run.dispatcher.dispatch_decision

        def record_call(exposure_ms):
            call_times_s.append(time.perf_counter())
            set_exposure(exposure_ms)

        def record_result(result, timed_frame):
            analysed_s[result.frame] = time.perf_counter()
            arrived_s[result.frame] = timed_frame.arrived_s
            consume_result(result, timed_frame)

        def record_decision(decision, **options):
            cause_frames.append(decision.frame_index)
            return dispatch_decision(decision, **options)

        camera.set_exposure = record_call
        run.rule_sink.consume_result = record_result
        run.dispatcher.dispatch_decision = record_decision
        daemon.run(duration_s)
    intervals_s = [
        (call_s - analysed_s[frame], arrived_s[frame + 1] - call_s)
        for frame, call_s in zip(cause_frames, call_times_s, strict=False)
        if frame + 1 in arrived_s
    ]
    return 1000 * np.transpose(intervals_s)


class FollowTrial:
    """An `on_result` callback that follows the fastest cell and compares it with the truth."""

    def __init__(self, daemon, duration_s):
        self.daemon = daemon
        self.dispatcher = daemon.components.dispatcher
        self.duration_s = duration_s
        self.simulation = daemon.microscope.backend.camera.simulation
        self.fastest_index = self.simulation.population.speed_um_s.argmax()
        self.centre_px = np.array(self.simulation.shape[::-1]) / 2
        self.track_id = self.true_id = self.start_s = self.last_correct_s = None
        self.centre_distances_um = []
        self.speeds_um_s = []
        self.measured_flags = []
        self.id_change_count = 0

    @property
    def followed_s(self):
        return 0 if self.track_id is None else self.last_correct_s - self.start_s

    def __call__(self, result):
        if self.track_id is not None:
            self.measured_flags.append(result.tracks.measured.any())
        if result.frame % 6 == 0 and result.t_s > 1.5:
            truth = self.simulation.truth(result.t_s, result.capture.stage_um)
            if self.track_id is None:
                self.select_target(result, truth)
            else:
                self.check_target(result, truth)

    def select_target(self, result, truth):
        row = np.argmax(truth.id % len(self.simulation.population) == self.fastest_index)
        cells = result.cells
        errors_px = np.hypot(cells.x_px - truth.xy_px[row, 0], cells.y_px - truth.xy_px[row, 1])
        is_central = (abs(truth.xy_px[row] / self.centre_px - 1) < 0.6).all()
        if is_central and errors_px.min(initial=9) < 2 and cells.grade[errors_px.argmin()]:
            self.track_id = int(cells.id[errors_px.argmin()])
            self.true_id = truth.id[row]
            self.start_s = self.last_correct_s = result.t_s
            self.dispatcher.dispatch_decision(Decision((FollowCell(cell=self.track_id),)))

    def check_target(self, result, truth):
        followed_id = self.dispatcher.routines.followed_track_id
        if followed_id not in (None, self.track_id):
            self.track_id = followed_id
            self.id_change_count += 1
        true_px = truth.xy_px[truth.id == self.true_id]
        tracked_um = result.tracks.xy_um[result.tracks.id == self.track_id]
        tracked_px = result.capture.sample_to_sensor(tracked_um)
        if len(true_px) and len(tracked_px) and np.linalg.norm(true_px - tracked_px) < 6:
            self.last_correct_s = result.t_s
            if self.followed_s > 1:
                distance_px = np.linalg.norm(true_px - self.centre_px)
                self.centre_distances_um.append(distance_px * result.capture.um_per_px)
                is_target = result.cells.id == self.track_id
                self.speeds_um_s += result.latest("vap_um_s")[is_target].tolist()
        if self.followed_s >= self.duration_s or result.t_s > self.last_correct_s + 1:
            self.daemon.stop()


def measure_following(seed, duration_s, stage_baud):
    """Follow a cell of 100 µm/s among 100 per field, with the stage's default lag of 20 ms.

    Returns:
        The time followed, the 95th percentile of the distance from the centre, the median VAP, and
        the fraction of the frames in that time that were measured.
    """
    scene = Scene(seed=seed, cells=100, debris=40, stage_baud=stage_baud)
    max_speed_um_s = Simulation(scene).population.speed_um_s.max()
    with open_daemon(scene.model_copy(update={"speed": 100 / max_speed_um_s})) as daemon:
        trial = FollowTrial(daemon, duration_s)
        daemon.run(duration_s + 60, on_result=trial)
    print(
        f"Seed {seed}: {trial.followed_s:.1f} s, {trial.id_change_count} new ids", file=sys.stderr
    )
    distance_um = np.percentile(trial.centre_distances_um or [np.nan], 95)
    speed_um_s = np.nanmedian(trial.speeds_um_s or [np.nan])
    return trial.followed_s, distance_um, speed_um_s, np.mean(trial.measured_flags or [np.nan])


def group_windows_by_cell(results, simulation):
    """Return the windows of the rapid cells, by true id."""
    true_ids = {}
    windows_by_cell = defaultdict(list)
    for result in results:
        tracks = result.tracks
        if result.frame % 10 == 0 and tracks.measured.any():
            truth = simulation.truth(result.t_s, result.capture.stage_um)
            xy_px = result.capture.sample_to_sensor(tracks.xy_um[tracks.measured])
            distance_matrix_px = np.linalg.norm(xy_px[:, None] - truth.xy_px, axis=2)
            track_ids = tracks.id[tracks.measured]
            for track_id, distances_px in zip(track_ids, distance_matrix_px, strict=True):
                if distances_px.min() < 3 and truth.kind[distances_px.argmin()] == "slp":
                    true_ids[track_id] = truth.id[distances_px.argmin()]
        for window in result.motility.windows:
            has_speeds = np.isfinite([window[name] for name in SPEED_COLUMNS]).all()
            if window["id"] in true_ids and has_speeds:
                windows_by_cell[true_ids[window["id"]]].append(window)
    return windows_by_cell


def measure_undisturbed_speeds(scene, duration_s):
    simulation = Simulation(scene)
    with closing(simulation.frames(duration_s)) as frames:
        return group_windows_by_cell(map(Pipeline(threads=1).step, frames), simulation)


class SpeedComparison(NamedTuple):
    speed_ratios: np.ndarray
    """For each of `SPEED_COLUMNS`, relative to the same cells and times in the reference."""
    window_count: int
    measured_frame_fraction: float


def measure_across_changes(scene, rule_tables, duration_s, reference_windows_by_cell):
    results = []
    with open_daemon(scene, *rule_tables) as daemon:
        daemon.run(duration_s, on_result=results.append)
    speed_pairs = []
    for true_id, windows in group_windows_by_cell(results, Simulation(scene)).items():
        if true_id not in reference_windows_by_cell:
            continue
        references = np.array(reference_windows_by_cell[true_id])
        midpoints_s = references["start_s"] + references["duration_s"] / 2
        for window in windows:
            midpoint_s = window["start_s"] + window["duration_s"] / 2
            if midpoint_s > 1 and abs(midpoints_s - midpoint_s).min() < 0.6:
                expected = [
                    np.interp(midpoint_s, midpoints_s, references[name]) for name in SPEED_COLUMNS
                ]
                speed_pairs.append([[window[name] for name in SPEED_COLUMNS], expected])
    measured_sums, expected_sums = np.sum(speed_pairs, axis=0)
    is_measured = [result.tracks.measured.any() for result in results if result.t_s > 1]
    return SpeedComparison(measured_sums / expected_sums, len(speed_pairs), np.mean(is_measured))


def print_reaction_table(duration_s):
    latencies_ms, margins_ms = measure_reaction(duration_s)
    median_ms, p95_ms = np.percentile(latencies_ms, [50, 95])
    print("| Firings | End of analysis to the call, median | 95% | Before the next frame |")
    print("|---|---|---|---|")
    print(
        f"| {len(latencies_ms)} | {median_ms:.2f} ms | {p95_ms:.2f} ms "
        f"| {np.mean(margins_ms > 0):.1%} |\n"
    )


def print_changes_table(duration_s):
    reference = measure_undisturbed_speeds(SWIMMERS, duration_s)
    print("| Change | Frames measured | Windows | VSL | VAP | VCL |\n|---|---|---|---|---|---|")
    for name, action in CHANGES.items():
        rule = {"when": {"every_s": 1}, "do": [action]}
        comparison = measure_across_changes(SWIMMERS, [rule], duration_s, reference)
        biases = " | ".join(f"{ratio - 1:+.1%}" for ratio in comparison.speed_ratios)
        print(
            f"| {name} | {comparison.measured_frame_fraction:.1%} | {comparison.window_count} "
            f"| {biases} |",
            flush=True,
        )
    print()


def print_following_table(seed_count, duration_s, process_count, stage_baud):
    with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
        outcomes = list(
            pool.map(measure_following, range(seed_count), repeat(duration_s), repeat(stage_baud))
        )
    followed_s, distances_um, speeds_um_s, measured_fractions = np.transpose(outcomes)
    print("| Seeds | Followed throughout | Off centre, 95%, worst seed | Measured VAP |")
    print("|---|---|---|---|")
    print(
        f"| {seed_count} | {np.sum(followed_s >= duration_s)} | {np.nanmax(distances_um):.0f} µm "
        f"| {np.nanmin(speeds_um_s):.1f} to {np.nanmax(speeds_um_s):.1f} µm/s |"
    )
    print(f"\nFrames measured, worst seed: {np.nanmin(measured_fractions):.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("reaction", "follow", "changes"))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--at-once", type=int, default=3, help="seeds to follow in parallel")
    parser.add_argument("--baud", type=int, help="rate of the followed stage's serial link")
    options = parser.parse_args()
    if options.part in (None, "reaction"):
        print_reaction_table(options.seconds or 40)
    if options.part in (None, "changes"):
        print_changes_table(options.seconds or 12)
    if options.part in (None, "follow"):
        print_following_table(options.seeds, options.seconds or 60, options.at_once, options.baud)


if __name__ == "__main__":
    main()
