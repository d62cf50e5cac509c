import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from benchmarks.trials import fluorescence as trials
from benchmarks.trials.paths import build_tracks
from benchmarks.trials.scenes import analyse_frames, make_small_scene, render_frames
from livetrack.core.frame import Frame
from livetrack.errors import InputError
from livetrack.measure.fluorescence import FluorescenceMeter
from livetrack.measure.records import READING_STATUSES
from livetrack.measure.settings import FluorescenceSettings
from livetrack.pipeline.pipeline import Pipeline
from livetrack.store.tables import tables
from tests.support.scenes import CAPTURE, render_spots

FLUX = 2 * np.pi * 2.6**2
"""The flux of a spot with a peak of 1."""


def render_plane(xy_px, peak=500.0, **options):
    return render_spots(xy_px, peak, **options).round().clip(0, 4095).astype(np.uint16)


def measure_spots(tracked_px, pixels):
    """Return the intensities and status names of cells that are tracked at `tracked_px`."""
    meter = FluorescenceMeter(FluorescenceSettings(), head_um=4.5, is_stained=True)
    tracks = build_tracks(0, np.array(tracked_px) / 2)
    (reading,) = meter.measure_fluorescence(Frame.of(0, 0.0, pixels, CAPTURE), tracks, settled=True)
    return reading.intensity, [READING_STATUSES[code] for code in reading.status]


def test_intensity_is_flux_above_sloping_background():
    xy, peaks = [(40.3, 50), (100, 80.5), (170, 40), (200, 120)], np.array([900, 200, 30, 0])
    slope = np.arange(240, dtype=np.uint16) // 4
    intensity, statuses = measure_spots(xy, render_plane(xy, peaks) + slope)
    assert statuses == ["ok"] * 4
    assert intensity == pytest.approx(peaks * FLUX, rel=0.02, abs=200)


def test_intensity_of_dark_cells_is_unbiased_at_low_photon_counts():
    xy = np.mgrid[20:620:30, 20:620:30].reshape(2, -1).T
    for photons in 0.03, 0.5, 20:
        image = np.random.default_rng(0).poisson(photons, (640, 640)).astype(np.uint8)
        intensity, _ = measure_spots(xy, image)
        assert np.isnan(intensity).mean() < 0.03
        assert abs(np.nanmean(intensity)) < 0.35 * np.nanstd(intensity)


def test_aperture_centres_on_stain_beside_tracked_point():
    intensity, statuses = measure_spots([(100, 80)], render_plane([(108, 80)]))
    assert (intensity, statuses) == (pytest.approx([500 * FLUX], rel=0.03), ["ok"])


@pytest.mark.parametrize(
    ("tracked", "spots", "peak", "statuses"),
    [
        ([(100, 80), (112, 80)], [(100, 80)], 500, ["crowded"] * 2),
        ([(100, 80)], [(100, 80), (112, 80)], 500, ["crowded"]),
        ([(100, 80)], [(100, 80)], 5000, ["saturated"]),
        ([(4, 80)], [(4, 80)], 500, ["edge"]),
    ],
)
def test_invalid_reading_is_nan_with_status(tracked, spots, peak, statuses):
    intensity, actual_statuses = measure_spots(tracked, render_plane(spots, peak))
    assert (actual_statuses, np.isnan(intensity).all()) == (statuses, True)


@pytest.mark.parametrize("distance_px", range(12, 30, 2))
@pytest.mark.parametrize("tracked", [1, 2])
def test_reading_is_accurate_or_crowded_with_bright_neighbour(distance_px, tracked):
    xy = [(100, 80), (100 + distance_px, 80)]
    intensity, statuses = measure_spots(xy[:tracked], render_plane(xy, [300, 1500]))
    assert statuses[0] == "crowded" or intensity[0] == pytest.approx(300 * FLUX, rel=0.1)
    assert statuses[0] == "ok" or distance_px < 22


@pytest.mark.parametrize(("fps", "probe_delay_s"), [(40, 0), (10, 0.05), (10, -0.05), (40, -0.3)])
def test_probe_ratio_is_accurate_with_delayed_plane(tmp_path, fps, probe_delay_s):
    errors, summary = trials.measure_probe_errors(
        tmp_path, fps, probe_delay_s, duration_s=2, cells=30
    )
    assert errors.abs().median() < 0.02
    assert errors.abs().quantile(0.9) < 0.06
    assert summary["fluorescence"]["probe"]["status_pct"]["ok"] > 55


@pytest.mark.parametrize("rate_per_s", [0, 0.15])
def test_bleaching_rate_is_fitted_and_time_course_written(tmp_path, rate_per_s):
    simulation = make_small_scene(
        optics="confocal", probe=True, fps=15, bleach_per_s=rate_per_s, debris=0
    )
    summary, _ = analyse_frames(tmp_path, simulation.frames(6), preset="confocal_midpiece")
    for channel, course in pd.read_csv(tmp_path / "bleaching.csv").groupby("channel"):
        bleaching = summary["fluorescence"][channel]["bleaching"]
        assert bleaching["rate_per_s"] == pytest.approx(rate_per_s, abs=0.01)
        assert not rate_per_s or bleaching["half_life_s"] == pytest.approx(4.62, rel=0.07)
        slope = np.polyfit(course.t_s, np.log(course.intensity), 1)[0]
        assert (len(course), -slope) == (6, pytest.approx(rate_per_s, abs=0.04))


def iter_stained_frames(simulation, name, duration_s=3, frame_interval=10):
    """Yield phase contrast frames, some with an earlier plane in which fast cells are bright."""
    for frame in render_frames(simulation, duration_s):
        if frame.index % frame_interval == frame_interval - 1:
            truth = simulation.truth(t_s := frame.t_s - 0.015)
            peaks = 100 + 10 * truth.on_paper.speed_um_s
            stain = render_plane(truth.xy_px, peaks, shape=simulation.shape, seed=frame.index)
            planes, times_s = (frame.pixels, stain), (frame.t_s, t_s)
            capture = replace(frame.capture, bit_depth=None)
            yield Frame(frame.index, planes, times_s, capture, channels=("phase", name))
        else:
            yield replace(frame, channels=("phase",))


def test_intermittent_channel_is_correlated_with_motility(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_BYTES", 2000)
    simulation = make_small_scene(debris=4)
    summary, _ = analyse_frames(
        tmp_path, iter_stained_frames(simulation, "JC-1"), "fluorescence.channels=JC-1"
    )
    (channel_summary,) = summary["fluorescence"].values()
    assert channel_summary["correlation"]["vap_um_s"] > 0.95
    assert (
        channel_summary["by_grade"]["a"]
        > channel_summary["by_grade"]["b"]
        > channel_summary["by_grade"]["d"]
    )

    rows, tracks = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("fluorescence", "tracks"))
    assert set(rows.frame % 10) == {9}
    assert (rows.intensity.notna() == (rows.status == "ok")).all()
    assert len(rows.merge(pd.read_csv(tmp_path / "points.csv"), on=["frame", "track_id"])) == len(
        rows
    )
    means = rows.groupby("track_id").intensity.mean().reindex(tracks.track_id)
    np.testing.assert_allclose(tracks[channel_summary["column"]], means, atol=0.11)
    assert tracks[tracks.grade == "d"][channel_summary["column"]].median() == pytest.approx(
        100 * FLUX, 0.05
    )
    valid = tracks.dropna(subset=["vsl_um_s", channel_summary["column"]])
    (xx, xy), (_, yy) = np.cov(
        valid.vsl_um_s, valid[channel_summary["column"]], fweights=valid.frames
    )
    assert channel_summary["correlation"]["vsl_um_s"] == pytest.approx(
        xy / np.sqrt(xx * yy), abs=1e-4
    )


def test_result_retains_latest_intensity_between_planes():
    simulation, pipeline = make_small_scene(debris=0), Pipeline(threads=1)
    *_, result = map(pipeline.step, iter_stained_frames(simulation, "stain", duration_s=0.9))
    assert not result.readings
    truth, cells = simulation.truth(result.t_s), result.cells
    nearest = KDTree(truth.xy_px).query(np.c_[cells.x_px, cells.y_px])[1]
    ratios = result.intensity("stain") / FLUX / (100 + 10 * truth.on_paper.speed_um_s[nearest])
    assert ratios[~np.isnan(ratios)] == pytest.approx(1, abs=0.1)
    assert np.isnan(ratios).mean() < 0.4


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", '-2, "α"\nβ'])
def test_channel_name_is_escaped_in_tables(tmp_path, name):
    summary, _ = analyse_frames(
        tmp_path, iter_stained_frames(make_small_scene(), name, duration_s=0.6)
    )
    assert list(summary["fluorescence"]) == ["phase", name]
    for table in "fluorescence", "bleaching", "tracks":
        path = tmp_path / f"{table}.csv"
        assert path.read_bytes().startswith(b"\xef\xbb\xbf") != name.isascii()
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        names = {row.get("channel") for row in rows}
        assert names == {"phase", f"'{name}"} or f"intensity_{name}" in rows[0]


def test_invalid_channel_conditions_are_flagged(tmp_path):
    simulation = make_small_scene(optics="confocal", fps=20)
    frames = (
        replace(frame, capture=replace(frame.capture, exposure_ms=1.0 + (frame.index > 20)))
        for frame in render_frames(simulation, 2, light=3)
    )
    assignment = 'fluorescence.channels=["channel_0", "GFP"]'
    summary, _ = analyse_frames(tmp_path, frames, assignment, preset="confocal_midpiece")
    messages = " ".join(flag["message"] for flag in summary["flags"] if "fluor" in flag["code"])
    assert all(
        phrase in messages for phrase in ("a channel 'GFP'", "saturated", "not on one scale")
    )
    assert summary["fluorescence"]["channel_0"]["bleaching"]["rate_per_s"] is None


def test_plane_is_unplaced_if_distant_in_time_and_rejected_if_resized():
    pipeline, frames = Pipeline(threads=1), list(render_frames(make_small_scene()))
    for frame in frames[:-2]:
        pipeline.step(frame)
    frame = frames[-2]
    distant = replace(frame, planes=frame.planes * 3, times_s=(frame.t_s, 0.0, frame.t_s + 1))
    for reading in pipeline.step(distant).readings[1:]:
        assert {READING_STATUSES[code] for code in reading.status} == {"unplaced"}
    frame = frames[-1]
    halved = replace(frame, planes=(frame.pixels, frame.pixels[::2]), times_s=frame.times_s * 2)
    with pytest.raises(InputError, match="differs in size"):
        pipeline.step(halved)
