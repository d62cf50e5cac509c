import csv
import json
import shutil

import pytest

from livetrack import analyze, load_preset
from livetrack.store.corrections import Corrections
from tests.public_api.names import DATA_DIRECTORY, find_missing_keys, load_names

NAMES = load_names("files")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, plugin_directory, run_command):
    """Simulate a two-channel video, and analyze it alone, in a batch and as a pooled sample."""
    directory = tmp_path_factory.mktemp("outputs")
    run_command(
        *("simulate", "--out", directory / "simulation", "--optics", "confocal", "--fps", 10),
        *("--duration", 3, "--cells", 8, "--debris", 2, "--set", "probe=true"),
        *("--set", "width_px=192", "--set", "height_px=160", "--set", "bleach_per_s=0.1"),
    )
    video_path = directory / "simulation" / "video.ome.tif"
    assignments = ["analysers=probe_analyser", "sample.seen=all", "sample.reference=who2021"]
    assignments += ["flagellum.enabled=true"]
    analyze(
        video_path,
        directory / "results",
        preset=load_preset("confocal_midpiece", assignments),
        channel="sperm",
        rules=shutil.copy(DATA_DIRECTORY / "rules.toml", plugin_directory),
        corrections=Corrections(excluded={0}),
        export=NAMES["export_formats"],
    )
    video_paths = [shutil.copy(video_path, directory / f"{name}.ome.tif") for name in "ab"]
    command = "analyze", *video_paths, "--preset", "confocal_midpiece", "--channel", "sperm"
    run_command(*command, "--processes", 1, "--out", directory / "batch")
    run_command(*command, "--processes", 1, "--out", directory / "pooled", "--pool")
    return directory


@pytest.mark.parametrize("file_name", NAMES["columns"])
def test_table_has_documented_columns(file_name, output_directory):
    with (output_directory / file_name).open(encoding="utf-8-sig", newline="") as file:
        assert set(NAMES["columns"][file_name]) <= set(next(csv.reader(file)))


@pytest.mark.parametrize(
    ("subdirectory", "names_key"), [("results", "summary_keys"), ("pooled", "pooled_summary_keys")]
)
def test_summary_has_documented_keys(subdirectory, names_key, output_directory):
    summary = json.loads((output_directory / subdirectory / "summary.json").read_bytes())
    assert find_missing_keys(summary, NAMES[names_key]) == []


@pytest.mark.parametrize(
    ("subdirectory", "names_key"),
    [("results", "other_result_files"), ("simulation", "simulation_files")],
)
def test_output_directory_has_documented_files(subdirectory, names_key, output_directory):
    actual_names = {path.name for path in (output_directory / subdirectory).iterdir()}
    assert set(NAMES[names_key]) <= actual_names


def test_analyze_fires_toml_and_python_rules_that_use_every_documented_key(output_directory):
    with (output_directory / "results" / "decisions.csv").open(encoding="utf-8-sig") as file:
        assert {"statistics", "python"} <= {row["rule"] for row in csv.DictReader(file)}
