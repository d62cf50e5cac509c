"""Marks, the responses to them, and direction."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from livetrack import analyze
from livetrack.core.frame import Frame
from livetrack.motility.grades import A
from livetrack.motility.records import TRACK_RECORD
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import Preset
from livetrack.report import write_report
from livetrack.simulate.scene import PlateScene
from livetrack.store.tables.direction import DirectionStatistics, compute_rayleigh_p
from livetrack.store.tables.marks import select_marks
from livetrack.store.tables.tables import Tables
from livetrack.store.tables.track_estimates import (
    TrackSums,
    compare_cells,
    estimate_difference,
    estimate_percentage,
    estimate_ratio,
)
from tests.support.live import make_small_profile, run_in_background
from tests.support.scenes import CAPTURE, render_spots

DRUG_MARK = {"t_s": 4, "text": "=drug <b>"}
TIMES_S = np.arange(400) / 50


def analyse_paths(directory, distances_um, headings_deg, **response):
    """Analyse straight paths, given each cell's distance at each of `TIMES_S`."""
    cell_count = len(headings_deg)
    directions = np.exp(1j * np.radians(headings_deg))[:, None]
    beat_um = 1.5j * np.sin(2 * np.pi * 8 * TIMES_S) * (np.gradient(distances_um, axis=1) > 0)
    xy_um = (
        1000 + 1000j + 30 * np.arange(cell_count)[:, None] + directions * (distances_um + beat_um)
    )
    table = {
        "track_id": np.arange(cell_count).repeat(len(TIMES_S)),
        "t_s": np.tile(TIMES_S, cell_count),
        "frame": np.tile(np.arange(len(TIMES_S)), cell_count),
        "x_um": xy_um.real.ravel(),
        "y_um": xy_um.imag.ravel(),
    }
    pd.DataFrame(table).to_csv(directory / "paths.csv", index=False)
    return analyze(directory / "paths.csv", directory / "out", preset=Preset(response=response))


def test_motility_before_and_after_mark_matches_paths(tmp_path):
    before_um_s = np.linspace(30, 50, 20)
    after_um_s = 1.5 * before_um_s * (np.arange(20) % 4 > 0)
    distances_um = np.outer(before_um_s, np.minimum(TIMES_S, 4))
    distances_um += np.outer(after_um_s, np.maximum(TIMES_S - 4, 0))
    analyse_paths(tmp_path, distances_um, 18 * np.arange(20), marks=[DRUG_MARK])
    responses = pd.read_csv(tmp_path / "out" / "responses.csv", index_col="measure")
    assert list(responses.loc["motile_pct", ["before", "after"]]) == pytest.approx([100, 75])
    assert responses.loc["motile_pct", "change_high"] < 0
    speed = responses.loc["vap_um_s"]
    assert [speed.before, speed.after] == pytest.approx([40, after_um_s.sum() / 15], rel=0.01)
    expected_interval = stats.ttest_1samp(before_um_s, 0).confidence_interval()
    assert [speed.before_low, speed.before_high] == pytest.approx(expected_interval, rel=0.01)
    marks = pd.read_csv(tmp_path / "out" / "time_course.csv", index_col="t_s").mark
    assert marks.dropna().to_dict() == {4: "'=drug <b>"}
    assert "4.0 s: =drug &lt;b&gt;" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("concentration", [0, 2])
def test_direction_matches_circular_statistics(tmp_path, concentration):
    headings_rad = np.random.default_rng(0).vonmises(np.radians(120), concentration, 40)
    headings_deg = np.degrees(headings_rad) % 360
    summary = analyse_paths(tmp_path, np.outer([40] * 40, TIMES_S), headings_deg, axis_deg=120)
    tracks = pd.read_csv(tmp_path / "out" / "tracks.csv").sort_values("track_id")
    np.testing.assert_allclose(tracks.heading_deg, headings_deg, atol=0.5)
    direction = summary["direction"]
    assert direction["resultant_length"] == pytest.approx(1 - stats.circvar(headings_rad), abs=0.01)
    assert (direction["rayleigh_p"] < 0.05) == bool(concentration)
    expected = stats.ttest_1samp(np.cos(headings_rad - np.radians(120)), 0).confidence_interval()
    assert direction["fmi"]["axis"]["ci95"] == pytest.approx(expected, abs=0.01)
    counts = np.histogram((headings_deg + 15) % 360, np.arange(0, 361, 30))[0]
    assert direction["rose_pct"] == pytest.approx(2.5 * counts, abs=2.6)
    assert "Rose plot" in (tmp_path / "out" / "report.html").read_text()


def test_many_brief_downstream_tracks_do_not_outweigh_equal_upstream_time():
    cells = np.zeros(50, TRACK_RECORD)
    cells["id"], cells["grade"], cells["str"] = np.arange(50), A, 1
    cells["heading_deg"] = [90] * 40 + [270] * 10
    cells["duration_s"] = cells["frames"] = [1] * 40 + [4] * 10
    fields = [{"flow_um_s": [0, 10], "frames": 1}, {"flow_um_s": [0, 30], "frames": 3}]
    for rows, expected_index in (cells, 0), (cells[40:], 1):
        statistics = DirectionStatistics()
        statistics.add_records(rows, rows)
        direction = statistics.build_summary(fields, axis_deg=None)
        assert direction["fmi"]["upstream"]["value"] == pytest.approx(expected_index)
        assert direction["flow_um_s"] == [0, 25]


def test_rayleigh_p_matches_random_headings():
    vectors = np.exp(2j * np.pi * np.random.default_rng(0).random((40_000, 10)))
    for probability in 0.05, 0.01:
        length = np.quantile(abs(vectors.mean(axis=1)), 1 - probability)
        assert compute_rayleigh_p(length, 10) == pytest.approx(probability, rel=0.15)


def test_intervals_of_change_cover_truth_for_partly_paired_tracks():
    rng = np.random.default_rng(0)
    covered_counts = np.zeros(3)
    for _ in range(500):
        levels, ids = rng.normal(50, 10, 90), np.arange(90)
        means, percentages = [], []
        for rows, shift in (ids[:60], 0), (ids[30:], 10):
            weights = rng.uniform(1, 10, 60)
            values = levels[rows] + shift + rng.normal(0, 4, 60)
            means.append(estimate_ratio(rows, weights * values, weights))
            percentages.append(estimate_percentage(rows, weights * (values > 50), weights))
        readings = (levels[:, None] * factor + rng.normal(0, 3, (90, 3)) for factor in (1, 1.5))
        sums = [TrackSums.sum_intensities(ids.repeat(3), values.ravel()) for values in readings]
        intervals = [
            estimate_difference(*means)[1:],
            estimate_difference(*percentages)[1:],
            compare_cells(*sums, min_dff=0.2).estimate_mean_dff()[1:3],
        ]
        truths = 10, 100 * stats.norm.cdf(10 / np.hypot(10, 4)) - 50, 0.5
        covered_counts += [low < x < high for x, (low, high) in zip(truths, intervals, strict=True)]
    assert covered_counts / 500 == pytest.approx([0.95] * 3, abs=0.03)


@pytest.fixture(scope="module")
def stained_results():
    """Twelve stationary cells. The probe bleaches at 0.02/s, and doubles in nine from 4 s."""
    xy_px = np.mgrid[30:220:55, 30:150:50].reshape(2, -1).T
    gains = np.where(np.arange(12) < 9, 2.0, 1.0)
    pipeline = Pipeline(Preset(detect={"reject_debris": False}), threads=1)
    results = []
    for index in range(80):
        t_s = index / 10
        probe_peaks = 400 * np.exp(-0.02 * t_s) * (gains if t_s > 4 else np.ones(12))
        planes = tuple(
            render_spots(xy_px, peaks, seed=2 * index + offset).round().astype(np.uint16)
            for offset, peaks in enumerate([800.0, probe_peaks])
        )
        frame = Frame(index, planes, (t_s, t_s), CAPTURE, channels=("stain", "probe"))
        results.append(pipeline.step(frame))
    return results, pipeline.finish()


def write_tables(directory, stained_results, preset):
    tables = Tables(directory, preset)
    for result in stained_results[0]:
        tables.add(result)
    return tables.close(stained_results[1])


def test_rise_after_mark_is_a_response_and_not_bleaching(tmp_path, stained_results):
    preset = Preset(response={"marks": [DRUG_MARK]}, fluorescence={"ratio": ("probe", "stain")})
    summary = write_tables(tmp_path, stained_results, preset)
    bleaching = summary["fluorescence"]["probe"]["bleaching"]
    assert bleaching["rate_per_s"] == pytest.approx(0.02, abs=0.005)
    responses = {entry["measure"]: entry for entry in summary["responses"]}
    decay = np.exp(-0.02 * 4)
    assert responses["dff_probe"]["change"] == pytest.approx(1.75 * decay - 1, abs=0.02)
    assert responses["responding_pct_probe"]["change"] == 75
    assert responses["responding_pct_stain"]["change"] == 0
    ratio = responses["channel_ratio"]
    assert [ratio["before"], ratio["after"]] == pytest.approx([0.48, 0.84 * decay], abs=0.01)
    assert ratio["before"] < summary["channel_ratio"] < ratio["after"]
    tracks = pd.read_csv(tmp_path / "tracks.csv")
    expected_ratios = tracks.intensity_probe / tracks.intensity_stain
    np.testing.assert_allclose(tracks.channel_ratio, expected_ratios, atol=1e-3)
    cells = pd.read_csv(tmp_path / "cell_responses.csv").query("channel == 'probe'")
    assert sorted(cells.dff) == pytest.approx([decay - 1] * 3 + [2 * decay - 1] * 9, abs=0.03)
    assert "ΔF/F₀, probe" in write_report(tmp_path).read_text()


def test_rise_without_mark_has_no_bleaching_rate(tmp_path, stained_results):
    summary = write_tables(tmp_path, stained_results, Preset())
    assert summary["fluorescence"]["probe"]["bleaching"]["rate_per_s"] is None
    assert "fluorescence_increased" in [flag["code"] for flag in summary["flags"]]
    assert not (tmp_path / "responses.csv").exists()


def test_selected_frames_keep_their_phase_and_only_their_marks():
    kinds = "phase_started", "phase_started", "mark", "fault", "mark", "mark"
    events = [
        {"kind": kind, "frame": 10 * index, "t_s": index, "message": str(index)}
        for index, kind in enumerate(kinds)
    ]
    assert [mark["text"] for mark in select_marks(events, [range(25, 45)])] == ["1", "4"]


def test_live_mark_and_fluorescence_channel_reach_the_results(tmp_path):
    profile = make_small_profile(plate=PlateScene(doses=[[1e6]], dff=1, well_variation=0), speed=0)
    with run_in_background(profile, out=tmp_path, record=True) as live:
        live.wait_camera_time(1)
        live.commander.act("set_channel", channel="Fluorescence")
        live.wait_camera_time(2.5)
        live.commander.act_all(
            [{"action": "mark", "text": "drug"}, {"action": "pulse", "light": "TTL", "ms": 1}]
        )
        live.wait_camera_time(2.5)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert list(summary["fluorescence"]) == ["Fluorescence"]
    assert [mark["text"] for mark in summary["marks"]] == ["drug"]
    changes = {entry["measure"]: entry["change"] for entry in summary["responses"]}
    assert changes["dff_Fluorescence"] == pytest.approx(0.9, abs=0.2)  # The mean includes the rise.
    assert "drug" in (tmp_path / "time_course.csv").read_text()
    assert analyze(tmp_path, tmp_path / "again", threads=1)["marks"] == summary["marks"]
