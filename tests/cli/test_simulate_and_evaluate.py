import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from livetrack.cli import app
from livetrack.core.settings import read_toml
from livetrack.errors import InputError


def invoke_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_simulate_options_override_scene_file(tmp_path):
    scene_path = tmp_path / "input.toml"
    scene_path.write_text("cells = 3\nseed = 5\nwidth_px = 64\nheight_px = 64\n")
    options = "--duration", 0.1, "--cells", 4, "--set", "mix.np=1", "--set", "drift_um_s=[2,0]"
    invoke_command("simulate", scene_path, "--out", tmp_path / "out", *options)
    saved_scene = read_toml(tmp_path / "out" / "scene.toml")
    assert (saved_scene["cells"], saved_scene["seed"], saved_scene["drift_um_s"]) == (4, 5, [2, 0])
    assert (saved_scene["mix"]["np"], saved_scene["mix"]["slp"]) == (1, 0)
    with pytest.raises(InputError, match="phase_contrast"):
        invoke_command("simulate", "--out", tmp_path / "other", "--optics", "dic")


def test_evaluate_scores_ground_truth_as_perfect(tmp_path):
    invoke_command("simulate", "--out", tmp_path, "--duration", 1, "--cells", 10, "--format", "mp4")
    arguments = "evaluate", tmp_path / "truth.csv", tmp_path
    assert "--um-per-px" in invoke_command(*arguments)
    assert "VCL" in invoke_command(*arguments, "--um-per-px", 0.5)
    report = json.loads(invoke_command(*arguments, "--um-per-px", 0.5, "--json"))
    assert report["scores"]["hota"] == report["scores"]["track_jaccard"] == 100
    assert report["descriptors"]["vcl_um_s"]["mean_pct"] == 0


def test_evaluate_scores_descriptors_from_tracks_table(tmp_path):
    simulation, results = tmp_path / "sim", tmp_path / "results"
    size = "--set", "width_px=320", "--set", "height_px=240"
    invoke_command(
        "simulate", "--out", simulation, "--duration", 2, "--cells", 10, "--debris", 0, *size
    )
    invoke_command("analyze", simulation / "video.ome.tif", "--out", results)
    report = json.loads(invoke_command("evaluate", results, simulation, "--json"))
    assert report["scores"]["frames"] == 120
    assert report["scores"]["idf1"] > 80
    assert report["descriptors"]["vsl_um_s"]["median_pct"] < 5

    tracks = pd.read_csv(results / "tracks.csv")
    tracks.assign(vsl_um_s=2 * tracks.vsl_um_s).to_csv(results / "tracks.csv", index=False)
    report = json.loads(invoke_command("evaluate", results, simulation, "--json"))
    assert report["descriptors"]["vsl_um_s"]["bias_pct"] == pytest.approx(100, abs=10)
