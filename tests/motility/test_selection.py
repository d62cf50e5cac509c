"""Frames that are acquired for one cell stay out of the sample's statistics."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from livetrack.motility.selection import SelectedFrames
from tests.motility.test_disturbances import render_frames, summarise_frames


@pytest.mark.parametrize("seed", range(5))
def test_count_frames_before_matches_cumulative_sum(seed):
    is_selected = np.random.default_rng(seed).random(60) < 0.4
    frames = SelectedFrames()
    for value in is_selected.tolist():
        frames.add_frame(is_selected=value)
    expected = np.r_[0, np.cumsum(~is_selected)]
    assert frames.count_frames_before(np.arange(61)).tolist() == expected.tolist()


def test_summary_omits_selected_frames_and_tables_keep_them(tmp_path):
    frames = render_frames()
    expected = summarise_frames(tmp_path, frames[:75])
    # Doubled speeds stand for the effect of a higher frame rate on VCL.
    selected = [
        replace(frame, times_s=(0.74 + frame.t_s / 2,), is_selected=True) for frame in frames[75:]
    ]
    summary = summarise_frames(tmp_path, [*frames[:75], *selected])
    assert summary["excluded_s"] == {"selected": pytest.approx(0.75, abs=0.02)}
    assert summary["fields"][0]["frames"] == 75
    assert summary["cells_counted"] == pytest.approx(expected["cells_counted"], rel=0.04)
    assert summary["kinematics"]["vcl_um_s"] == pytest.approx(
        expected["kinematics"]["vcl_um_s"], rel=0.04
    )
    with (tmp_path / "points.csv").open() as file:
        assert list(csv.DictReader(file))[-1]["frame"] == "149"
