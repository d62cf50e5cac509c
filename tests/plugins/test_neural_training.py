import re
import subprocess
import sys

import numpy as np
import pytest
import tifffile

from livetrack import analyze, load_preset
from livetrack.analysis.labels import LabelledFrame
from livetrack.errors import ConfigurationError, FileFormatError
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack_neural.training.scoring import format_scores, score_model
from livetrack_neural.training.videos import read_videos, split_videos
from tests.support.clips import SCALE, write_clip


def write_labelled_video(directory, name, seed, um_per_px=0.5):
    """Write 12 simulated frames and their labels, and return the ground truth of each frame."""
    scene = Scene(seed=seed, cells=8, debris=0, width_px=320, height_px=256, um_per_px=um_per_px)
    simulation = Simulation(scene)
    for subdirectory in "clips", "labels":
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
    images = np.array([frame.pixels for frame in simulation.frames(0.2)])
    tifffile.imwrite(directory / "clips" / f"{name}.tif", images, metadata={"axes": "TYX"})
    truths = list(simulation.truths(0.2))
    rows = (
        f"{index},{track_id},{x},{y},20,20\n"
        for index, truth in enumerate(truths)
        for track_id, (x, y) in zip(truth.id, truth.xy_px, strict=True)
    )
    (directory / "labels" / f"{name}.csv").write_text("frame,track_id,x,y,w,h\n" + "".join(rows))
    return truths


def build_video(fields):
    """Return one unlabelled frame for each field index."""
    ids, xy_px, is_sperm = np.empty(0, int), np.empty((0, 2)), np.empty(0, bool)
    return [LabelledFrame(np.zeros((16, 16)), 9, field, ids, xy_px, is_sperm) for field in fields]


def test_labelled_video_is_resampled_to_network_scale(tmp_path):
    truths = write_labelled_video(tmp_path, "a", seed=0, um_per_px=0.25)
    [video] = read_videos([tmp_path], head_px=18).values()
    for frame, truth in zip(video, truths[::4], strict=True):
        assert frame.pixels.shape == (128, 160)
        assert frame.xy_px == pytest.approx(truth.xy_px / 2 - 0.25)


def test_read_videos_combines_results_with_equal_names(tmp_path):
    directories = [tmp_path / day / "results" for day in ("monday", "tuesday")]
    for directory in directories:
        analyze(write_clip(directory.with_name("clip.tif")), directory, **SCALE)
    videos = read_videos([*directories, directories[0]], head_px=None)
    assert list(videos) == ["results", "tuesday-results"]


def test_read_videos_rejects_missing_labels_and_pixel_size(tmp_path):
    with pytest.raises(FileFormatError, match="no results and no labelled video"):
        read_videos([tmp_path], head_px=9)
    write_labelled_video(tmp_path, "a", seed=0)
    with pytest.raises(ConfigurationError, match="um_per_px"):
        read_videos([tmp_path], head_px=None)


@pytest.mark.parametrize(
    ("fields_by_name", "held_out_count", "description"),
    [
        ({"a": [0, 0], "b": [0, 0, 0]}, 3, "b"),
        ({"a": [0, 0, 1, 2, 2]}, 2, "the last 1 of 3 fields of a"),
        ({"a": [0] * 8}, 2, "optimistic"),
    ],
)
def test_split_holds_out_largest_independent_unit(fields_by_name, held_out_count, description):
    videos = {name: build_video(fields) for name, fields in fields_by_name.items()}
    split = split_videos(videos)
    assert len(split.held_out) == held_out_count
    assert description in split.description
    partition = [frame for video in (*split.training, split.held_out) for frame in video]
    assert list(map(id, partition)) == [id(frame) for video in videos.values() for frame in video]


def test_split_rejects_single_frame():
    with pytest.raises(ConfigurationError, match="one labelled frame"):
        split_videos({"a": build_video([0])})


def test_score_model_measures_agreement_with_labels(tmp_path):
    write_labelled_video(tmp_path, "a", seed=0)
    [video] = read_videos([tmp_path], head_px=9).values()
    assert score_model(None, video).f_measure > 80
    displaced = [frame._replace(xy_px=frame.xy_px + 1000) for frame in video]
    assert format_scores(score_model(None, displaced)) == "F 0.0, recall 0.0, precision 0.0"
    assert "recall undefined" in format_scores(score_model(None, build_video([0])))


def test_train_command_prints_scores_and_writes_usable_models(tmp_path):
    pytest.importorskip("torch")
    write_labelled_video(tmp_path / "labelled", "a", seed=1)
    clip_path = write_clip(tmp_path / "clip.tif")
    expected = analyze(clip_path, tmp_path / "results", **SCALE)
    arguments = "labelled", "results", "--um-per-px", "0.5", "--steps", "10", "--out", "model"
    output = subprocess.check_output(
        [sys.executable, "-m", "livetrack", "neural", "train", *arguments], cwd=tmp_path, text=True
    )
    assert re.search(r"step 10 of 10, loss \d", output)
    before, after = map(float, re.findall(r"(?:before|after): +F ([\d.]+)", output))
    assert min(before, after) > 70
    assignments = [
        f"detect.cell_model={tmp_path / 'model' / 'detector.onnx'}",
        f"plugins.strongsort.model={tmp_path / 'model' / 'embedding.onnx'}",
    ]
    preset = load_preset("human-neural", assignments)
    summary = analyze(clip_path, tmp_path / "adapted", preset=preset, **SCALE)
    assert summary["plugins"]["neural"].startswith("detector.onnx on ")
    assert summary["cells_counted"] == pytest.approx(expected["cells_counted"], abs=1)
