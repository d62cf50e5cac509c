"""Options that are entered once for many videos, and the classification of opened paths."""

from contextlib import nullcontext

import numpy as np
import pytest
import tifffile

from livetrack.acquire.files import read_recording_metadata
from livetrack.analysis.jobs import ReadOptions
from livetrack.errors import ConfigurationError
from livetrack.lab.path_kinds import classify_path
from livetrack.lab.video_options import VideoOptions
from livetrack.pipeline.preset import Preset


def write_stack(path, fps=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": "TYX"} | ({"finterval": 1 / fps} if fps else {})
    tifffile.imwrite(path, np.zeros((5, 32, 32), np.uint8), imagej=True, metadata=metadata)
    return path


@pytest.mark.parametrize(
    ("first_fps", "entered_fps", "other_fps", "is_accepted"),
    [
        (None, 50, None, True),
        (None, 50, 50, True),
        (None, 50, 100, False),
        (30, 240, 30, True),
        (30, 240, 60, False),
        (30, None, 60, True),
    ],
)
def test_entered_rate_never_replaces_another_stated_rate(
    tmp_path, first_fps, entered_fps, other_fps, is_accepted
):
    metadata = read_recording_metadata(write_stack(tmp_path / "a.tif", first_fps))
    options = VideoOptions(Preset(), ReadOptions(fps=entered_fps), metadata)
    with nullcontext() if is_accepted else pytest.raises(ConfigurationError, match="frame rate"):
        options.check_video(write_stack(tmp_path / "b.tif", other_fps))


def test_classify_path_distinguishes_videos_from_results(tmp_path):
    video_path = write_stack(tmp_path / "videos/a.tif")
    write_stack(tmp_path / "videos/b.tif")
    assert classify_path(video_path) == "recording"
    assert classify_path(video_path.parent) == "batch"
    summary_path = tmp_path / "results/day/a/summary.json"
    summary_path.parent.mkdir(parents=True)
    summary_path.touch()
    kinds = [classify_path(directory) for directory in summary_path.parents[:3]]
    assert kinds == ["sample", "collection", "collection"]
