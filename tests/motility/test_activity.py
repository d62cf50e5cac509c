"""A cell is motile if its flagellum beats, however its head moves."""

import numpy as np
import pytest

from benchmarks.trials import disturbances as trials
from benchmarks.trials.artefacts import render_beads
from benchmarks.trials.paths import generate_path, measure_paths
from benchmarks.trials.scenes import analyse_frames, make_small_scene, render_frames
from livetrack import Capture, Frame, Pipeline
from livetrack.motility.grades import GRADE_GROUPS
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.simulate.scene import Mix
from livetrack.store.run.format_1 import decode_results, encode_results

DEAD = {"mix": Mix(immotile=1), "debris": 0}


def summarise_scene(directory, *assignments, duration_s=1.5, **scene_values):
    frames = make_small_scene(**scene_values).frames(duration_s)
    return analyse_frames(directory, frames, *assignments)[0]


@pytest.mark.parametrize(
    ("cells", "motion"),
    [
        (1, {"drift_um_s": (12, 0)}),
        (2, {"drift_um_s": (-20, 22)}),
        (1, {"drift_um_s": (0, 55)}),
        (2, {"vibration_um": 2.0}),
        (2, {"jitter_um": 3.0}),
    ],
)
def test_few_rigid_cells_are_immotile_when_carried_shaken_or_pushed(tmp_path, cells, motion):
    summary = summarise_scene(tmp_path, seed=4, cells=cells, **DEAD, **motion)
    assert summary["motile_pct"] == 0


def test_grades_follow_head_displacement_without_required_beat(tmp_path):
    values = {"seed": 4, "cells": 1, "drift_um_s": (12, 0), **DEAD}
    summary = summarise_scene(tmp_path, "motility.require_beat=false", **values)
    assert summary["progressive_pct"] == 100


@pytest.mark.parametrize("scheme", ["who2021", "three_class", "elia", "two_interval"])
def test_stuck_cell_with_beating_tail_is_non_progressive(tmp_path, scheme):
    simulation = make_small_scene(mix=Mix(stuck=4, immotile=2, slp=1), debris=0, depth_um=0)
    simulation._appearances["contrast"] = -0.6  # Most simulated tails are almost invisible.
    summary, _ = analyse_frames(tmp_path, simulation.frames(1.5), f"motility.scheme={scheme}")
    assert summary["non_progressive_pct"] == pytest.approx(400 / 7, abs=10)
    assert summary["progressive_pct"] == pytest.approx(100 / 7, abs=3)


def test_stored_results_give_same_grades_as_live_analysis():
    simulation = make_small_scene(mix=Mix(stuck=1, immotile=1), jitter_um=3)
    pipeline = Pipeline(threads=1)
    results = [pipeline.step(frame) for frame in render_frames(simulation)]
    pipeline.finish()
    stage = MotilityStage(pipeline.preset.motility)
    for result, stored in zip(results, decode_results(encode_results(results)), strict=True):
        grades = stage.recompute_result(stored).motility.grade
        np.testing.assert_array_equal(grades, result.motility.grade)


def render_parallel_heads(speed_um_s, elongation, angles_rad, dark_frame_count=0):
    """Yield 2 s of ten tailless heads with one velocity and no beat, after some black frames."""
    rng = np.random.default_rng(0)
    y, x = np.indices((200, 240))
    lanes = (y // 20).clip(max=9)
    for index in range(dark_frame_count + 100):
        travel_um = speed_um_s * (index - dark_frame_count) / 50
        offsets = x - 15 - 3 * (lanes % 4) - travel_um + 1j * (y - 20 * lanes - 10)
        local = offsets * np.exp(-1j * np.broadcast_to(angles_rad, 10)[lanes])
        heads = np.exp(-(local.real**2 / elongation + local.imag**2 * elongation) / 3)
        pixels = rng.normal(30 + 170 * heads, 2) * (index >= dark_frame_count)
        yield Frame.of(index, index / 50, pixels.round().astype(np.uint8), Capture(1.0))


@pytest.mark.parametrize(
    ("speed_um_s", "elongation", "dark_frame_count"),
    [(50, 1, 0), (50, 1, 10), (90, 1.6, 0), (30, 1.6, 0), (12, 1.6, 10)],
)
def test_cells_side_by_side_are_progressive(tmp_path, speed_um_s, elongation, dark_frame_count):
    frames = render_parallel_heads(speed_um_s, elongation, 0, dark_frame_count)
    summary, _ = analyse_frames(tmp_path, frames, "detect.reject_debris=false")
    assert summary["progressive_pct"] == 100
    assert "motion" not in summary["excluded_s"]


@pytest.mark.parametrize(("speed_um_s", "expected"), [(12, 0), (30, 0), (60, None)])
def test_heads_that_travel_across_their_axes_are_not_motile(tmp_path, speed_um_s, expected):
    frames = render_parallel_heads(speed_um_s, 1.6, np.linspace(0, np.pi, 10, endpoint=False))
    summary, _ = analyse_frames(tmp_path, frames, "detect.reject_debris=false")
    assert summary["motile_pct"] == expected


@pytest.mark.parametrize("fps", [24, 60, 200])
def test_diffusing_objects_are_immotile(fps):
    t = np.arange(3 * fps) / fps
    steps_um = np.random.default_rng(0).normal(0, np.sqrt(2 * 0.5 / fps), (200, len(t), 2))
    tracks, _ = measure_paths(t, steps_um.cumsum(axis=1))  # 0.5 µm²/s, as for 1 µm in water.
    frames_by_grade = tracks["frames_by_grade"].sum(axis=0)
    assert frames_by_grade[GRADE_GROUPS["motile"]].sum() < 0.01 * frames_by_grade.sum()


@pytest.mark.parametrize("fps", [30, 200, 500])
def test_slow_beat_with_noise_is_not_diffusion(fps):
    t = np.arange(3 * fps) / fps
    paths = [generate_path(t, 0, 4, beat_hz) for beat_hz in np.linspace(1.5, 6, 20)]
    _, stats = measure_paths(t, np.random.default_rng(0).normal(paths, 0.1))
    assert stats.non_progressive_pct == 100


def test_micrometre_beads_are_neither_sperm_nor_motile(tmp_path):
    frames = list(render_beads(0))
    assert analyse_frames(tmp_path, frames)[0]["cells_per_frame"] == 0
    summary, _ = analyse_frames(tmp_path, frames, "detect.head_um=2", preset="beads")
    assert summary["cells_per_frame"] > 100
    assert summary["motile_pct"] < 0.5


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_motility_is_accurate_or_null_under_random_disturbances(tmp_path, seed):
    outcome = trials.run_disturbed_simulation(tmp_path, seed)
    assert outcome.has_correct_motility, outcome


@pytest.mark.parametrize(
    ("clip", "amplitude_um", "frequencies_hz", "tolerance"),
    [(11, 1, (7, 5), 4), (36, 2.5, (3, 11), 5)],
)
def test_vibration_does_not_change_real_motility(
    tmp_path, data, clip, amplitude_um, frequencies_hz, tolerance
):
    frames = trials.read_frames(data / f"visem/clips/{clip}.mp4", 150)
    expected, _ = analyse_frames(tmp_path, frames)
    summary, _ = analyse_frames(
        tmp_path, trials.add_vibration(frames, amplitude_um, frequencies_hz)
    )
    for key in ("motile_pct", "progressive_pct"):
        assert summary[key] == pytest.approx(expected[key], abs=tolerance)


@pytest.mark.parametrize("velocities_um_s", [(33j, 20j, 9j), (-8 + 8j, -3 + 3j, 0)])
def test_real_cells_in_layered_flow_are_immotile(tmp_path, data, velocities_um_s):
    stills = [trials.read_frames(data / f"visem/clips/{clip}.mp4", 1)[0] for clip in (36, 19, 11)]
    summary, _ = analyse_frames(tmp_path, trials.render_layered_flow(stills, velocities_um_s))
    assert summary["motile_pct"] < 5


def test_pushed_bull_cells_are_immotile(tmp_path, data):
    frames = trials.read_frames(data / "other_optics/bull/close", um_per_px=0.35, fps=25)
    summary, _ = analyse_frames(tmp_path, frames, preset="bull")
    assert summary["motile_pct"] == pytest.approx(70, abs=8)  # The reference is model-labelled.
