import csv
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from benchmarks.trials import plugins as trials
from livetrack.analysis import analyze
from livetrack.errors import InputError
from livetrack.motility.settings import MotilitySettings
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.results import ResultsReader
from livetrack_classes import WEIGHTS
from livetrack_classes.cli import app
from livetrack_classes.model import ENCODER, MACHINE, SegmentEncoder
from livetrack_classes.segments import TrackSegment
from livetrack_classes.training.examples import get_labels
from livetrack_classes.training.svm import predict_held_out
from tests.plugin.models import write_identity_model
from tests.support.live import build_rules, make_small_profile, run_in_background

T_S = np.arange(21) / 20


class AnalysedSample(NamedTuple):
    points_path: Path
    results_directory: Path
    true_class_by_id: dict[int, str]


def build_preset(*assignments):
    return load_preset("human", ["analysers=classes", *assignments])


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def read_track_classes(results_directory):
    rows = ResultsReader(results_directory).read_table("findings_classes_tracks.csv")
    return {int(row["track_id"]): row["track_class"] for row in rows}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Return a track table with two motile classes and immotile cells, and its results."""
    directory = tmp_path_factory.mktemp("sample")
    points_path = directory / "points.csv"
    simulation = Simulation(Scene(cells=100, debris=0, mix=Mix(slp=2, np=2, immotile=1), fps=30))
    true_class_by_id = {}
    with points_path.open("w") as table:
        print("frame,t_s,track_id,x_px,y_px", file=table)
        for frame, truth in enumerate(simulation.truths(3.1)):
            true_class_by_id |= dict(zip(truth.id.tolist(), truth.kind, strict=True))
            for track_id, (x, y) in zip(truth.id, truth.xy_px, strict=True):
                print(frame, frame / 30, track_id, x, y, sep=",", file=table)
    analyze(points_path, directory / "out", preset=build_preset(), um_per_px=0.5)
    return AnalysedSample(points_path, directory / "out", true_class_by_id)


@pytest.mark.parametrize(
    ("speed_um_s", "zigzag_um", "expected"),
    [(40, 1, "SLP"), (16, 0.3, "SSP"), (30, 4, "NSP"), (5, 1, "NP"), (0.5, 0.1, "immotile")],
)
def test_classifier_matches_elia_thresholds_on_zigzags(speed_um_s, zigzag_um, expected):
    segment = TrackSegment(T_S, speed_um_s * T_S + 1j * zigzag_um * (np.arange(21) % 2))
    assert segment.vcl_um_s == pytest.approx(np.hypot(speed_um_s, 20 * zigzag_um))
    assert segment.classify_by_thresholds(MotilitySettings()) == expected
    assert expected == "immotile" or trials.classify_segments([segment]) == [expected]


@given(st.integers(0, 10_000))
def test_features_are_invariant_to_rigid_motion_reflection_and_time_offset(seed):
    rng = np.random.default_rng(seed)
    path = (rng.normal(size=(21, 2)) @ (1, 1j)).cumsum()
    transformed = TrackSegment(T_S + 500, path.conj() * np.exp(1j * rng.uniform(0, 7)) + 300)
    expected = TrackSegment(T_S, path).compute_features()
    assert transformed.compute_features() == pytest.approx(expected, abs=1e-4)


def test_weights_compensate_for_segments_that_cross_field_edge():
    rng = np.random.default_rng(0)
    width_um, height_um = size_um = 160, 120
    t_s = T_S[:17]
    starts = rng.uniform(0, size_um, (3000, 2)) @ (1, 1j)
    paths = starts[:, None] + 60 * t_s * np.exp(1j * rng.uniform(0, 2 * np.pi, (3000, 1)))
    inside_paths = [
        path for path in paths if 0 < path[-1].real < width_um and 0 < path[-1].imag < height_um
    ]
    assert len(inside_paths) < 2000
    total_weight = sum(TrackSegment(t_s, path).compute_weight(size_um) for path in inside_paths)
    assert total_weight == pytest.approx(3000, 0.04)


def test_classifier_reaches_98_percent_on_simulated_tracks():
    segments, labels = trials.simulate_balanced_segments()
    assert trials.compute_accuracy_and_recalls(labels, trials.classify_segments(segments))[0] >= 98


def test_classifier_reaches_90_percent_on_held_out_videos(data):
    examples = trials.load_visem_examples(data)
    predictions = predict_held_out(SegmentEncoder(WEIGHTS / ENCODER), examples)
    accuracy, *recalls = trials.compute_accuracy_and_recalls(get_labels(examples), predictions)
    assert accuracy >= 90
    assert min(recalls) >= 75


def test_analyze_writes_track_classes_and_report_section(sample):
    class_by_id = read_track_classes(sample.results_directory)
    assert len(class_by_id) > 90
    is_correct = [
        name.lower() == sample.true_class_by_id[track_id] for track_id, name in class_by_id.items()
    ]
    assert np.mean(is_correct) > 0.95
    report = (sample.results_directory / "report.html").read_text("utf-8")
    for text in "PC1, ", "first three principal components", "Confusion matrix", "Group 2":
        assert text in report


def test_cluster_command_separates_two_classes_without_labels(sample, tmp_path):
    run_command("cluster", sample.results_directory, "--out", tmp_path, "--groups", 2)
    with (tmp_path / "subpopulations.csv").open() as table:
        pairs = {
            (row["subpopulation"], sample.true_class_by_id[int(row["track_id"])])
            for row in csv.DictReader(table)
        }
    assert pairs == {("1", "slp"), ("2", "np")}
    with pytest.raises(InputError, match="already holds"):
        run_command("cluster", sample.results_directory, "--out", tmp_path)


def test_train_command_learns_custom_labels(sample, tmp_path):
    labelled_directory = shutil.copytree(sample.results_directory, tmp_path / "labelled")
    model_directory = tmp_path / "model"
    with pytest.raises(InputError, match="no column label"):
        run_command("train", labelled_directory, "--out", model_directory)
    label_by_class = {"slp": "<rápido>", "np": "slow", "immotile": ""}
    label_by_id = {
        track_id: label_by_class[name] for track_id, name in sample.true_class_by_id.items()
    }
    rows = "".join(f"{track_id},{label}\n" for track_id, label in label_by_id.items())
    (labelled_directory / "tracks.csv").write_text(f"track_id,label\n{rows}", "utf-8-sig")
    output = run_command("train", labelled_directory, "--out", model_directory)
    assert "Held-out accuracy: 100.0%" in output

    preset = build_preset(f"plugins.classes.model={model_directory}")
    analyze(sample.points_path, tmp_path / "out", preset=preset, um_per_px=0.5)
    for track_id, name in read_track_classes(tmp_path / "out").items():
        assert name in (label_by_id[track_id], "immotile")
    report = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "&lt;rápido&gt;" in report
    assert "<rápido>" not in report


def test_rule_selects_cell_by_class_in_live_run():
    condition = {"cell": {"finding": "classes.class", "equals": "SLP"}}
    rules = build_rules({"when": condition, "do": [{"action": "mark", "text": "SLP"}]})
    with run_in_background(make_small_profile(), rules, build_preset()) as live:
        assert live.wait_for_event("rule_fired").details["values"]["cell_vap_um_s"] > 20


@pytest.mark.parametrize("file_name", [ENCODER, MACHINE])
@pytest.mark.parametrize("fault", ["text", "shape", "pickle", "array", "absent"])
def test_analyser_rejects_invalid_model_file(tmp_path, file_name, fault):
    path = shutil.copytree(WEIGHTS, tmp_path / "model") / file_name
    path.unlink()
    match fault:
        case "text":
            path.write_text("weights")
        case "shape":
            write_identity_model(path, ["n", 5, 9])
        case "pickle":
            with path.open("wb") as file:
                np.savez(file, embeddings=np.array([{}]))
        case "array":
            with path.open("wb") as file:
                np.save(file, [1])
    preset = build_preset(f"plugins.classes.model={path.parent}")
    with pytest.raises(InputError, match=file_name):
        create_component("analyser", "classes", preset)
