"""A disturbed recording gives the undisturbed result, or None with the cause."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tifffile

from benchmarks.trials.paths import build_tracks, generate_path, measure_paths, tabulate_tracks
from livetrack import Capture, Frame, Pipeline, Tables, analyze, load_preset
from livetrack.motility.flags import format_cell_count
from livetrack.report import write_report
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.summary import pool


@cache
def render_frames(cell_count=14, duration_s=3, fps=50, seed=2, **values):
    scene = Scene(
        seed=seed, cells=cell_count, debris=0, fps=fps, width_px=256, height_px=192, **values
    )
    return tuple(Simulation(scene).frames(duration_s))


def summarise_frames(directory, frames):
    pipeline = Pipeline(load_preset("human", ["chamber.name=leja20"]), threads=1)
    tables = Tables(directory, pipeline.preset, overwrite=True)
    for frame in frames:
        tables.add(pipeline.step(frame))
    return tables.close(pipeline.finish())


def summarise_paths(directory, times_s, paths, **flags):
    frames = (
        (t_s, build_tracks(t_s, np.asarray(paths)[:, index], **flags))
        for index, t_s in enumerate(times_s)
    )
    return tabulate_tracks(directory, frames)


def get_flag_codes(summary):
    return {flag["code"] for flag in summary["flags"]}


@pytest.mark.parametrize(("fps", "pause_s"), [(60, 8), (25, 0.5), (200, 600)])
def test_frame_rate_omits_pause(tmp_path, fps, pause_s):
    t = np.arange(3 * fps) / fps
    t[2 * fps :] += pause_s
    summary = summarise_paths(tmp_path, t, np.zeros((1, len(t), 2)))
    assert summary["fps"] == pytest.approx(fps)
    assert summary["excluded_s"] == {"gap": pytest.approx(pause_s + 1 / fps)}


def test_frame_rate_includes_lasting_change_of_rate(tmp_path):
    t = np.r_[np.arange(10) / 5, 2 + np.arange(201) / 100]
    summary = summarise_paths(tmp_path, t, np.zeros((1, len(t), 2)))
    assert (summary["fps"], summary["excluded_s"]) == (pytest.approx(210 / 4), {})


@pytest.mark.parametrize(
    ("fps", "gap_s", "period_s"), [(40, 0.3, 1), (60, 0.15, 0.45), (50, 0.4, 1.3), (100, 0.2, 0.7)]
)
def test_kinematics_are_unbiased_by_periodic_gaps(tmp_path, fps, gap_s, period_s):
    t = np.arange(5 * fps) / fps
    t = t[t % period_s < period_s - gap_s]
    beats_hz = np.linspace(7, 11, 9)
    paths = [generate_path(t, 40, 3, beat_hz, heading=beat_hz) for beat_hz in beats_hz]
    tracks, _ = measure_paths(t, paths)
    assert tracks["vap_um_s"] == pytest.approx(40, rel=0.04)
    kinematics = summarise_paths(tmp_path, t, paths)["kinematics"]
    assert kinematics["vsl_um_s"] <= kinematics["vap_um_s"] == pytest.approx(40, rel=0.04)
    assert kinematics["bcf_hz"] == pytest.approx(18, rel=0.05)


def test_pipeline_speeds_are_unbiased_by_periodic_gaps(tmp_path):
    frames = render_frames(fps=40, duration_s=5)
    expected = summarise_frames(tmp_path, frames)
    summary = summarise_frames(tmp_path, [frame for frame in frames if frame.t_s % 1 < 0.7])
    assert summary["fps"] == pytest.approx(40)
    assert summary["motile_pct"] == pytest.approx(expected["motile_pct"], abs=6)
    for name in ("vcl_um_s", "vap_um_s"):
        assert summary["kinematics"][name] == pytest.approx(expected["kinematics"][name], rel=0.1)


@pytest.mark.parametrize(("fps", "beat_hz"), [(50, 17), (50, 22), (60, 24), (40, 18), (36, 21)])
def test_hyperactivation_is_measured_for_fast_beat(tmp_path, fps, beat_hz):
    t = np.arange(3 * fps) / fps
    summary = summarise_paths(tmp_path, t, [generate_path(t, 40, 9, beat_hz)])
    assert summary["hyperactivated_pct"] == pytest.approx(100)
    assert summary["kinematics"]["alh_um"] == pytest.approx(9, rel=0.1)


@pytest.mark.parametrize(
    ("fps", "max_beat_hz", "is_measurable"),
    [(50, 22, True), (60, 25, True), (49, 20, True), (40, 22, False), (45, 24, False)],
)
def test_mean_bcf_covers_all_cells_or_is_none(tmp_path, fps, max_beat_hz, is_measurable):
    t = np.arange(3 * fps) / fps
    beats_hz = np.linspace(8, max_beat_hz, 12)
    noise_um = np.random.default_rng(fps).normal(0, 0.08, (12, len(t), 2))
    paths = noise_um + [generate_path(t, 40, 4, beat_hz, heading=beat_hz) for beat_hz in beats_hz]
    summary = summarise_paths(tmp_path, t, paths)
    expected_hz = pytest.approx(2 * beats_hz.mean(), rel=0.04) if is_measurable else None
    assert summary["kinematics"]["bcf_hz"] == expected_hz
    assert measure_paths(t, paths)[1].bcf_hz == expected_hz
    alh_um = summary["kinematics"]["alh_um"]
    assert alh_um == pytest.approx(4, rel=0.06) or (alh_um is None and not is_measurable)
    assert ("fast_beat" in get_flag_codes(summary)) is not is_measurable


def test_pooled_mean_is_none_if_one_recording_cannot_measure_it(tmp_path):
    summaries = []
    for fps in (60, 20):
        t = np.arange(2 * fps) / fps
        summaries.append(summarise_paths(tmp_path, t, [generate_path(t)]))
    kinematics = pool(summaries, load_preset("human"))["kinematics"]
    assert kinematics["bcf_hz"] is None
    assert kinematics["vsl_um_s"] == pytest.approx(40, rel=0.05)


@pytest.mark.parametrize(("uncertain_count", "period"), [(2, 10), (5, 10), (1, 3), (6, 50)])
def test_concentration_is_unbiased_by_uncertain_frames(tmp_path, uncertain_count, period):
    frames = render_frames()
    expected = summarise_frames(tmp_path, frames)
    summary = summarise_frames(
        tmp_path,
        [replace(f, uncertain=f.index % period >= period - uncertain_count) for f in frames],
    )
    key = "concentration_million_ml"
    assert summary[key] == pytest.approx(expected[key], rel=0.08)
    bcf_hz = summary["kinematics"]["bcf_hz"]
    assert bcf_hz is None or bcf_hz == pytest.approx(expected["kinematics"]["bcf_hz"], rel=0.12)
    assert "too_crowded" not in get_flag_codes(summary)


@pytest.mark.parametrize("cell_count", [2, 4, 9, 25])
@pytest.mark.parametrize("dark_level", [0, 8])
def test_concentration_is_unbiased_by_lamp_failure(tmp_path, cell_count, dark_level):
    frames = render_frames(cell_count, 2)
    expected = summarise_frames(tmp_path, frames)
    noise = np.random.default_rng(0).poisson(dark_level, (200, 192, 256)).astype(np.uint8)
    dark_frames = [Frame.of(i, i / 50, noise[i - 100], frames[0].capture) for i in range(100, 300)]
    summary = summarise_frames(tmp_path, [*frames, *dark_frames])
    for key in ("concentration_million_ml", "cells_per_frame"):
        assert summary[key] == pytest.approx(expected[key], rel=0.03)
    assert summary["excluded_s"]["dark"] == pytest.approx(4, abs=0.15)
    assert "s no light" in write_report(tmp_path).read_text("utf-8")


def test_lamp_failure_is_recognised_behind_caption(tmp_path):
    path = tmp_path / "captioned.tif"
    frames = render_frames(captions=1, lamp_off_s=(1.5, 3))
    tifffile.imwrite(path, np.array([frame.pixels for frame in frames]))
    summary = analyze(path, tmp_path / "results", um_per_px=0.5, fps=50)
    assert max(summary["excluded_s"], key=summary["excluded_s"].get) == "dark"
    expected = summarise_frames(tmp_path, frames[:75])["cells_per_frame"]
    assert summary["cells_per_frame"] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("bit_depth", "shift"), [(8, 0), (12, 0), (12, 4), (10, 6), (14, 2)])
def test_overexposed_recording_has_no_result_and_names_cause(tmp_path, bit_depth, shift):
    images = np.array([frame.pixels for frame in render_frames()[:50]])
    levels = (images * 0.98 / np.median(images)).clip(0, 1) * (2**bit_depth - 1)
    pixels = levels.astype(np.uint8 if bit_depth == 8 else np.uint16) << shift
    frames = [Frame.of(i, i / 50, image, Capture(0.5)) for i, image in enumerate(pixels)]
    summary = summarise_frames(tmp_path, frames)
    assert summary["motile_pct"] is summary["concentration_million_ml"] is None
    assert list(summary["excluded_s"]) == ["overexposed"]
    assert get_flag_codes(summary) == {"no_field", "saturated", "excluded_time"}


@pytest.mark.parametrize(("cell_count", "code"), [(3, "poor_detection"), (60, "too_crowded")])
def test_dilution_is_advised_only_for_dense_field(tmp_path, cell_count, code):
    positions_um = np.random.default_rng(0).uniform(0, 240, (cell_count, 1, 2))
    summary = summarise_paths(
        tmp_path,
        np.arange(50) / 50,
        positions_um.repeat(50, axis=1),
        measured=np.arange(cell_count) % 2 == 0,
    )
    assert get_flag_codes(summary) & {"poor_detection", "too_crowded"} == {code}


@pytest.mark.parametrize(
    ("cell_count", "expected"),
    [(0, "0"), (0.04, "0.04"), (0.43, "0.4"), (0.97, "1"), (199.9, "199"), (1234.5, "1,234")],
)
def test_format_cell_count_shows_zero_only_without_cells(cell_count, expected):
    assert format_cell_count(cell_count) == expected
