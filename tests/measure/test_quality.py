from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from benchmarks.trials.scenes import analyse_frames, make_small_scene, render_frames
from livetrack.acquire.files import open_recording
from livetrack.core.frame import Frame
from livetrack.detect.cells.classifier import CellClassifier
from livetrack.detect.protocols import TrackClasses
from livetrack.measure.blob_scale import estimate_blob_scale_px
from livetrack.measure.neighbours import count_neighbours
from livetrack.measure.photometry import create_read_only_view, get_saturation_level
from tests.support.scenes import make_frame, render_spots

OPTICS = {"phase_contrast": "human", "bright_field": "human", "confocal": "confocal_midpiece"}
IMAGE_CODES = {"poor_focus", "head_size", "saturated", "clumps"}


def get_image_flag_codes(summary, stats):
    """Return the image flag codes, which must be equal in the summary and the live statistics."""
    codes = {flag["code"] for flag in summary["flags"]} & IMAGE_CODES
    assert {flag.code for flag in stats.flags} & IMAGE_CODES == codes
    return codes


@pytest.mark.parametrize("um_per_px", [0.25, 0.5, 1.0])
@pytest.mark.parametrize("optics", OPTICS)
def test_image_flags_are_absent_for_good_simulations(tmp_path, optics, um_per_px):
    simulation = make_small_scene(
        optics=optics, um_per_px=um_per_px, cells=int(24 * um_per_px), debris=6
    )
    assert not get_image_flag_codes(
        *analyse_frames(tmp_path, render_frames(simulation), preset=OPTICS[optics])
    )


@pytest.mark.parametrize(
    ("clip", "um_per_px"),
    [(f"visem/clips/{n}.mp4", 0.5) for n in (11, 12, 19, 36, "12_full_lowbitrate")]
    + [(f"svia/S_000{n}.mp4", 0.3) for n in (1, 2, 3)],
)
def test_image_flags_are_absent_for_good_real_clips(tmp_path, data, clip, um_per_px):
    with open_recording(data / clip, um_per_px=um_per_px) as recording:
        assert not get_image_flag_codes(*analyse_frames(tmp_path, islice(recording.frames(), 60)))


@pytest.mark.parametrize("head_um", [1, 2, 12, 40])
def test_wrong_head_size_is_flagged(tmp_path, head_um):
    results = analyse_frames(
        tmp_path, render_frames(make_small_scene()), f"detect.head_um={head_um}"
    )
    assert "head_size" in get_image_flag_codes(*results)


@pytest.mark.parametrize("um_per_px", [0.2, 1.25])
def test_wrong_pixel_size_is_flagged(tmp_path, um_per_px):
    frames = (
        replace(frame, capture=replace(frame.capture, um_per_px=um_per_px))
        for frame in render_frames(make_small_scene())
    )
    assert "head_size" in get_image_flag_codes(*analyse_frames(tmp_path, frames))


def test_slightly_blurred_field_is_flagged_but_counted(tmp_path):
    summary, stats = analyse_frames(tmp_path, render_frames(make_small_scene(), defocus_um=9.5))
    assert get_image_flag_codes(summary, stats) == {"poor_focus"}
    assert summary["cells_per_frame"] == pytest.approx(14, abs=3)


@pytest.mark.parametrize("optics", OPTICS)
def test_out_of_focus_field_has_no_results(tmp_path, optics):
    frames = render_frames(make_small_scene(optics=optics), defocus_um=24)
    summary, stats = analyse_frames(tmp_path, frames, preset=OPTICS[optics])
    assert get_image_flag_codes(summary, stats) == {"poor_focus"}
    assert (summary["fields"], summary["motile_pct"], stats.motile_pct) == ([], None, None)
    assert pd.read_csv(tmp_path / "points.csv").empty


def test_out_of_focus_interval_is_excluded(tmp_path):
    simulation = make_small_scene()
    frames = (
        Frame.of(
            i, t, simulation.image(t, defocus_um=np.interp(t, [1, 2], [20, 0])), simulation.capture
        )
        for i, t in enumerate(simulation.iter_times(4))
    )
    summary, stats = analyse_frames(tmp_path, frames)
    assert not get_image_flag_codes(summary, stats)
    assert 1.2 < summary["image"]["out_of_focus_s"] < 2.6
    assert summary["fields"][0]["start_s"] > 1.2
    assert summary["cells_counted"] == pytest.approx(14, abs=1.5)


def test_dark_interval_does_not_reduce_cell_counts(tmp_path):
    simulation = make_small_scene(fps=20)
    frames = (
        Frame.of(
            i, t, simulation.image(t, (900 * (t > 3), 0), light=not 1 < t < 5), simulation.capture
        )
        for i, t in enumerate(simulation.iter_times(7))
    )
    summary, _ = analyse_frames(tmp_path, frames)
    assert [field["cells"] for field in summary["fields"]] == pytest.approx([14, 14], abs=2)


@pytest.mark.parametrize(("optics", "bits"), [("phase_contrast", 8), ("bright_field", 12)])
def test_overexposure_is_flagged_without_bit_depth(tmp_path, optics, bits):
    frames = render_frames(make_small_scene(optics=optics, bit_depth=bits), light=2.6)
    frames = (replace(frame, capture=replace(frame.capture, bit_depth=None)) for frame in frames)
    assert "saturated" in get_image_flag_codes(*analyse_frames(tmp_path, frames))


def test_clumps_are_flagged(tmp_path):
    isolated = [(20 + 40 * (k % 6), 20 + 120 * (k // 6)) for k in range(12)]
    clump = [(110 + 11 * (k % 3), 70 + 11 * (k // 3)) for k in range(9)]
    for heads, codes in (isolated, set()), (isolated + clump, {"clumps"}):
        frames = (make_frame(i, render_spots(heads, seed=i, sigma=2.2)) for i in range(40))
        assert get_image_flag_codes(*analyse_frames(tmp_path, frames)) == codes


def test_rolling_statistics_include_count_flags(tmp_path):
    frames = render_frames(make_small_scene(cells=110, debris=40, fps=30, drift_um_s=(8, 0)), 2)
    _, stats = analyse_frames(tmp_path, (frame for frame in frames if frame.index % 10 != 5))
    expected_codes = {"too_crowded", "drift", "slow_frame_rate", "lost_frames"}
    assert {flag.code for flag in stats.flags} == expected_codes


@pytest.mark.parametrize("optics", OPTICS)
def test_blank_clip_has_no_cells_flag(tmp_path, optics):
    frames = render_frames(make_small_scene(optics=optics, cells=0, debris=0))
    summary, stats = analyse_frames(tmp_path, frames, "chamber.name=makler", preset=OPTICS[optics])
    assert (summary["cells_per_frame"], summary["motile_pct"], stats.motile_pct) == (0, None, None)
    assert [flag["code"] for flag in summary["flags"]] == ["no_cells"]
    assert [flag.code for flag in stats.flags] == ["no_cells"]


def test_no_cells_flag_reports_rejected_debris(tmp_path, monkeypatch):
    def reject_all_tracks(_classifier, tracks, *_args):
        return TrackClasses(np.zeros(len(tracks), np.bool_))

    monkeypatch.setattr(CellClassifier, "classify_tracks", reject_all_tracks)
    summary, stats = analyse_frames(tmp_path, render_frames(make_small_scene()))
    assert (summary["cells_per_frame"], summary["motile_pct"], stats.motile_pct) == (0, None, None)
    for message in summary["flags"][0]["message"], stats.flags[0].message:
        assert "objects a frame were rejected as debris" in message


def test_blob_scale_doubles_with_image_and_ignores_hot_pixels():
    xy = np.random.default_rng(0).uniform(20, 140, (8, 2))
    fine, coarse = (
        render_spots(k * xy, 100, level=500, shape=(160 * k, 160 * k), sigma=3 * k) for k in (1, 2)
    )
    hot = fine.copy()
    hot[7::31, 9::37] = 700
    scales = [
        estimate_blob_scale_px(create_read_only_view(image.astype(np.uint16)))
        for image in (fine, coarse, hot)
    ]
    assert scales[1:] == pytest.approx([2 * scales[0], scales[0]], rel=0.2)
    assert np.isnan(
        estimate_blob_scale_px(
            create_read_only_view(cv2.convertScaleAbs(render_spots([], noise=9)))
        )
    )


@given(st.integers(0, 2**32), st.floats(0.1, 30))
def test_count_neighbours_matches_pairwise_distances(seed, radius):
    xy = np.random.default_rng(seed).uniform(0, 50, (40, 2))
    expected = (cdist(xy, xy) < radius).sum(axis=1) - 1
    assert count_neighbours(xy, xy, radius, np.arange(40)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("brightest", "stated", "expected"),
    [
        (255, None, 1023),
        (4095, None, 4095),
        (4096, None, 16383),
        (1023, 12, 4095),
        (9000, 12, 16383),
    ],
)
def test_saturation_level_uses_stated_or_lowest_common_depth(brightest, stated, expected):
    assert get_saturation_level(np.full((2, 2), brightest, np.uint16), stated) == expected
