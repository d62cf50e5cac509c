import threading
import time

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from livetrack.analysis import analyze
from livetrack.errors import InputError
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.tables.tables import RESULT_FILE_NAMES
from tests.support.clips import SCALE
from tests.support.live import build_rules


@pytest.fixture(scope="module")
def images():
    simulation = Simulation(Scene(cells=6, debris=0, width_px=200, height_px=160))
    return np.array([simulation.image(i / 60) for i in range(500)])


@pytest.fixture(scope="module")
def clip(tmp_path_factory, images):
    path = tmp_path_factory.mktemp("clip") / "clip.tif"
    tifffile.imwrite(path, images, imagej=True, metadata={"axes": "TYX"})
    return path


def test_analyze_is_lossless_and_deterministic_with_slow_consumer(clip, tmp_path):
    progress_calls = []

    def record_progress_slowly(count, total):
        progress_calls.append((count, total))
        time.sleep(0.002)

    slow = analyze(clip, tmp_path / "slow", progress=record_progress_slowly, threads=1, **SCALE)
    analyze(clip, tmp_path / "fast", threads=2, **SCALE)
    assert progress_calls == [(count, 500) for count in range(1, 501)]
    assert (slow["frames"], slow["complete"]) == (500, True)
    assert pd.read_csv(tmp_path / "slow/points.csv").frame.nunique() == 500
    for name in RESULT_FILE_NAMES:
        assert (tmp_path / "slow" / name).read_bytes() == (tmp_path / "fast" / name).read_bytes()


def test_analyze_writes_partial_results_and_joins_threads_on_stop(clip, tmp_path):
    stop = threading.Event()
    initial_threads = threading.enumerate()
    summary = analyze(
        clip, tmp_path, stop=stop, progress=lambda count, _: count == 90 and stop.set(), **SCALE
    )
    assert (summary["frames"], summary["complete"]) == (90, False)
    assert "incomplete" in [flag["code"] for flag in summary["flags"]]
    assert pd.read_csv(tmp_path / "points.csv").frame.max() == 89
    assert set(threading.enumerate()) <= set(initial_threads)


def test_analyze_writes_partial_results_and_raises_on_damage(images, tmp_path):
    for index, image in enumerate(images[:50]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image if index != 37 else image[:50])
    with pytest.raises(InputError, match="first 37 frames are in the results"):
        analyze(tmp_path, tmp_path / "out", **SCALE)
    assert '"complete": false' in (tmp_path / "out/summary.json").read_text()


@pytest.mark.parametrize("noise", [0, 3])
def test_analyze_reports_no_cells_for_blank_clip(tmp_path, noise):
    blank = np.random.default_rng(0).normal(100, noise, (60, 160, 200)).astype(np.uint8)
    tifffile.imwrite(tmp_path / "blank.tif", blank, imagej=True, metadata={"axes": "TYX"})
    summary = analyze(tmp_path / "blank.tif", tmp_path, **SCALE)
    assert summary["cells_per_frame"] == 0
    assert {summary[name] for name in summary if name.endswith("ile_pct")} == {None}
    assert [flag["code"] for flag in summary["flags"]] == ["no_cells"]
    assert pd.read_csv(tmp_path / "points.csv").empty
    assert pd.read_csv(tmp_path / "tracks.csv").empty


def test_analyze_rejects_image_directory_as_output(images, tmp_path):
    for index in range(3):
        cv2.imwrite(tmp_path / f"field_{index}.png", images[index])
    with pytest.raises(InputError, match="among the files"):
        analyze(tmp_path, tmp_path, overwrite=True, **SCALE)
    assert len(list(tmp_path.iterdir())) == 3


def test_intensity_rule_fires_with_gap_closing(tmp_path):
    scene = Scene(optics="confocal", fps=30, cells=8, debris=0, width_px=320, height_px=240)
    stack = np.array([frame.pixels for frame in Simulation(scene).frames(1.5)])
    tifffile.imwrite(tmp_path / "clip.tif", stack, imagej=True, metadata={"axes": "TYX"})
    (tmp_path / "rules.toml").write_text(
        '[[rule]]\nname = "bright"\nwhen.cell = { brighter_than = 1, channel = "channel_0" }\n'
        'do = [{ action = "next_field" }]\n'
    )

    def count_decisions(longest_gap_s):
        assignments = [
            "track.associator=strongsort",
            "plugins.strongsort.appearance=0",
            f"plugins.strongsort.longest_gap_s={longest_gap_s}",
        ]
        directory = tmp_path / f"gap_{longest_gap_s}"
        analyze(
            tmp_path / "clip.tif",
            directory,
            preset=load_preset("confocal_midpiece", assignments),
            rules=tmp_path / "rules.toml",
            fps=scene.fps,
            um_per_px=scene.um_per_px,
        )
        return len(pd.read_csv(directory / "decisions.csv"))

    expected_count = count_decisions(longest_gap_s=0)
    assert expected_count >= 3
    assert count_decisions(longest_gap_s=1) == pytest.approx(expected_count, abs=1)


def test_analyze_rejects_rule_with_oversized_sequence(tmp_path):
    sequence = {"time_plan": {"interval": 1, "loops": 10**9}}
    rule = {"when": {"elapsed_s": 0.1}, "do": [{"action": "sequence", "sequence": sequence}]}
    with pytest.raises(InputError, match="from 1 to 1,000 images"):
        analyze(tmp_path / "a.tif", tmp_path / "out", rules=build_rules(rule))


@pytest.mark.parametrize(
    "assignment",
    [
        "sample.dilution=1e308",
        "sample.volume_ml=1e308",
        "chamber.correction=1e308",
        "chamber.depth_um=1e-308",
    ],
)
def test_analyze_rejects_detail_that_would_overflow_concentration(cli, assignment):
    ended = cli("analyze", "a.tif", "--out", "out", "--set", assignment)
    assert ended.returncode == 1
    assert f"{assignment.partition('=')[0]}: Input should be" in ended.stderr
