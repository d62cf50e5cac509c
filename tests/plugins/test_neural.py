import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.trials import tracking as trials
from benchmarks.trials.plugins import load_held_out_preset, track_clip
from livetrack.core.frame import Capture, Frame
from livetrack.evaluate.points import Points
from livetrack.evaluate.tracking import score
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack_neural.detector import select_distinct_heads
from tests.support.live import make_small_profile, run_in_background

PRESET = load_preset("human-neural")
WEIGHTS_DIRECTORIES = sorted((Path(__file__).parents[2] / "plugins").glob("*/weights"))


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"optics": "bright_field", "um_per_px": 0.3, "width_px": 531, "height_px": 403},
        {"bit_depth": 12, "um_per_px": 0.8, "width_px": 200, "height_px": 160},
    ],
)
def test_neural_preset_matches_default_preset_across_optics(overrides):
    defaults = {"width_px": 320, "height_px": 256, "cells": 16, "debris": 10, "fps": 50}
    scene = Scene(**defaults | overrides)
    simulation = Simulation(scene)
    frames = list(simulation.frames(2))
    true_points = Points.stack((truth.id, truth.xy_px, truth.t_s) for truth in simulation.truths(2))
    points, summary = track_clip(frames, PRESET)
    assert score(true_points, points, radius_px=3 / scene.um_per_px).idf1 > 85
    assert summary["plugins"]["neural"].startswith("network.onnx on ")
    _, baseline = track_clip(frames, load_preset())
    assert summary["motile_pct"] == pytest.approx(baseline["motile_pct"], abs=8)
    true_pct = 100 * np.mean(simulation.truth(0).on_paper.grade != "d")
    assert [summary["motile_pct"], baseline["motile_pct"]] == pytest.approx([true_pct] * 2, abs=8)
    baseline_vcl_um_s = baseline["kinematics"]["vcl_um_s"]
    assert summary["kinematics"]["vcl_um_s"] == pytest.approx(baseline_vcl_um_s, 0.1)


def test_detector_locates_heads_in_binned_region_on_moved_stage():
    simulation = Simulation(Scene(width_px=320, height_px=256, cells=12, debris=0))
    capture = Capture(0.25, roi_px=(100, 40), binning=2, stage_um=(500, -200))
    detector = create_component("detector", "neural", PRESET)
    detections = detector.detect(Frame.of(0, 0.0, simulation.image(0), capture))
    distances_um = cdist(capture.image_to_sample(simulation.truth(0).xy_px), detections.xy_um)
    assert np.median(distances_um.min(axis=1)) < 1
    assert np.median(detections.size_um[distances_um.argmin(axis=1)]) == pytest.approx(
        PRESET.detect.head_um, rel=0.3
    )


@pytest.mark.parametrize(
    ("distance_heads", "second_score", "is_distinct"),
    [(0.5, 0.8, False), (1.0, 0.8, True), (1.0, 0.2, False), (1.5, 0.2, True)],
)
def test_detector_separates_touching_heads_from_duplicates(
    distance_heads, second_score, is_distinct
):
    xy_heads = np.array([(0, 0), (distance_heads, 0)])
    mask = select_distinct_heads(xy_heads, np.array([0.9, second_score]))
    assert mask.tolist() == [True, is_distinct]


def test_neural_preset_tracks_with_models_from_released_training():
    directory = Path(__file__).parents[1] / "fixtures" / "format_1" / "models" / "neural"
    assignments = [
        f"plugins.neural.model={directory / 'detector.onnx'}",
        f"plugins.strongsort.model={directory / 'embedding.onnx'}",
    ]
    simulation = Simulation(Scene(width_px=320, height_px=256, cells=16, debris=10, fps=50))
    true_points = Points.stack((truth.id, truth.xy_px, truth.t_s) for truth in simulation.truths(1))
    points, summary = track_clip(simulation.frames(1), load_preset("human-neural", assignments))
    assert summary["plugins"]["neural"].startswith("detector.onnx on ")
    assert score(true_points, points, radius_px=6).idf1 > 85


@pytest.mark.parametrize("level", [0, 100, 255])
def test_neural_preset_finds_no_cells_in_noise(level):
    noise = np.random.default_rng(0).normal(level, 3, (10, 120, 160)).clip(0, 255).astype(np.uint8)
    frames = [Frame.of(index, index / 30, image, Capture(0.5)) for index, image in enumerate(noise)]
    assert not len(track_clip(frames, PRESET)[0])


def test_neural_preset_finds_cells_in_live_run():
    with run_in_background(make_small_profile(), preset=PRESET) as live:
        live.wait_until(lambda: len(live.results[-1].cells) >= 8)


def test_neural_preset_reaches_hota_76_on_held_out_videos(data):
    scores = []
    for video in trials.VISEM:
        clip = trials.load_visem_clip(data, video)
        points, _ = track_clip(clip.frames, load_held_out_preset(video))
        scores.append(clip.score_points(points).hota)
    assert np.mean(scores) >= 76


@pytest.mark.parametrize("directory", WEIGHTS_DIRECTORIES, ids=lambda path: path.parent.name)
def test_shipped_weights_are_under_10_mb_with_model_card(directory):
    assert sum(path.stat().st_size for path in directory.iterdir()) < 10e6
    assert (directory / "README.md").is_file()


def test_train_command_prints_install_instructions_without_pytorch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from livetrack.cli import main; main()"
    arguments = "neural", "train", tmp_path, "--out", tmp_path, "--um-per-px", "0.5"
    completed = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert completed.returncode == 1
    assert completed.stderr.endswith("--with torch --with onnxscript\n")
    assert completed.stderr.count("\n") == 1
