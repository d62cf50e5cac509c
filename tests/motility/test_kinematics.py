import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.trials import motility as trials
from benchmarks.trials.paths import generate_path, measure_paths

BEAT_COLUMNS = ("alh_um", "alh_max_um", "bcf_hz", "mad_deg", "dnc_um2_s")


def compute_expected_kinematics(t, path):
    steps = np.diff(path @ [1, 1j])
    duration_s = t[-1] - t[0]
    return {
        "vcl_um_s": abs(steps).sum() / duration_s,
        "vsl_um_s": abs(steps.sum()) / duration_s,
        "mad_deg": abs(np.angle(steps[1:] / steps[:-1], deg=True)).mean(),
    }


@pytest.mark.parametrize("jitter", [0, 0.3])
@pytest.mark.parametrize(("fps", "beat_hz"), [(60, 8), (60, 15), (100, 21), (200, 50), (500, 9)])
def test_kinematics_match_analytic_values_for_curving_swimmer(fps, beat_hz, jitter):
    frames = np.arange(4 * fps)
    t = (frames + np.random.default_rng(0).uniform(-jitter, jitter, len(frames))) / fps
    path = generate_path(t, speed=45, alh=3.5, beat_hz=beat_hz, turn_rate=0.6)
    (track,), _ = measure_paths(t, [path])
    for name, value in compute_expected_kinematics(t, path).items():
        assert track[name] == pytest.approx(value, rel=1e-6), name
    assert track["vap_um_s"] == pytest.approx(45, rel=0.01)
    assert track["alh_um"] == pytest.approx(3.5, rel=0.05)
    assert track["bcf_hz"] == pytest.approx(2 * beat_hz, rel=0.01)
    vcl, vsl, vap = (track[f"{name}_um_s"] for name in ("vcl", "vsl", "vap"))
    ratios = [track[name] for name in ("lin", "str", "wob", "dnc_um2_s")]
    assert ratios == pytest.approx([vsl / vcl, vsl / vap, vap / vcl, vcl * track["alh_um"]])


@pytest.mark.parametrize("alh_um", [3, 6, 10])
@pytest.mark.parametrize("speed_um_s", [8, 13, 30])
@pytest.mark.parametrize("beat_hz", [3.5, 4, 5, 6])
def test_average_path_does_not_follow_slow_wide_beat(beat_hz, speed_um_s, alh_um):
    t = np.arange(240) / 60
    (track,), _ = measure_paths(t, [generate_path(t, speed_um_s, alh_um, beat_hz)])
    assert track["vap_um_s"] == pytest.approx(speed_um_s, rel=0.1)
    assert track["alh_um"] == pytest.approx(alh_um, rel=0.1)
    assert track["bcf_hz"] == pytest.approx(2 * beat_hz, rel=0.05)


@pytest.mark.parametrize("fps", [6, 10, 15, 20, 25, 30, 40, 50, 60, 120, 200])
def test_kinematics_are_accurate_or_nan_at_any_frame_rate(fps):
    t, beats = np.arange(3 * fps) / fps, np.arange(8, 25, 0.7)
    paths = [generate_path(t, 40, 3, beat_hz, heading=beat_hz) for beat_hz in beats]
    tracks, _ = measure_paths(t, paths)
    assert (tracks["grade"] == 1).all()
    assert tracks["vsl_um_s"] == pytest.approx(40, rel=0.01)
    for name, expected, tolerance in (
        ("vap_um_s", 40, 0.03),
        ("alh_um", 3, 0.1),
        ("bcf_hz", 2 * beats, 0.05),
    ):
        assert not (abs(tracks[name] / expected - 1) > tolerance).any(), name
        assert fps < 60 or not np.isnan(tracks[name][beats <= fps / 4]).any()
    assert fps > 30 or all(np.isnan(tracks[name]).all() for name in BEAT_COLUMNS)


def test_kinematics_are_unbiased_by_unmeasured_frames():
    t = np.arange(400) / 100
    path, measured = generate_path(t), np.arange(400) % 53 < 44
    corrupted = np.where(measured[:, None], path, path + 30)
    (complete,), (interrupted,) = (
        measure_paths(t, [path])[0],
        measure_paths(t, [corrupted], measured)[0],
    )
    for name in ("vcl_um_s", "vsl_um_s", "vap_um_s", "alh_um", "bcf_hz", "mad_deg"):
        assert interrupted[name] == pytest.approx(complete[name], rel=0.03), name


def test_vcl_is_unbiased_by_lost_frames():
    t = np.arange(240) / 60
    acquired_t = t[np.arange(240) % 20 > 3]
    (complete,), (interrupted,) = (
        measure_paths(t, [generate_path(t)])[0],
        measure_paths(acquired_t, [generate_path(acquired_t)])[0],
    )
    assert interrupted["vcl_um_s"] == pytest.approx(complete["vcl_um_s"], rel=0.02)


def test_beat_is_reported_for_twitching_but_not_immotile_cell():
    t = np.arange(180) / 60
    noise = np.random.default_rng(0).normal(0, 0.1, (180, 2))
    (twitching, immotile), _ = measure_paths(t, [generate_path(t, 0, 4, 5) + noise, noise])
    assert (twitching["alh_um"], twitching["bcf_hz"]) == pytest.approx((4, 10), rel=0.05)
    assert np.isnan([immotile["alh_um"], immotile["bcf_hz"]]).all()


def test_short_track_has_duration_but_no_kinematics():
    t = np.arange(5) / 60
    (track,), _ = measure_paths(t, [generate_path(t)])
    assert (track["frames"], track["grade"], track["duration_s"]) == (5, 0, t[-1])
    assert np.isnan(
        [track[name] for name in ("vcl_um_s", "vsl_um_s", "vap_um_s", *BEAT_COLUMNS)]
    ).all()


@given(st.integers(0, 2**32), st.floats(2, 400), st.integers(1, 300), st.floats(0, 0.9))
def test_speeds_are_ordered_and_frames_conserved_for_random_walk(
    seed, fps, frames, miss_probability
):
    rng = np.random.default_rng(seed)
    t = rng.exponential(1 / fps, frames).cumsum()
    paths = rng.normal(0, 1, (4, frames, 2)).cumsum(axis=1)
    tracks, _ = measure_paths(t, paths, rng.random((frames, 4)) >= miss_probability)
    assert (tracks["frames_by_grade"].sum(axis=1) == frames).all()
    assert not (tracks["vsl_um_s"] > tracks["vap_um_s"]).any()
    assert not (tracks["vap_um_s"] > tracks["vcl_um_s"]).any()
    assert not any(np.isinf(tracks[name]).any() for name in ("vcl_um_s", "vsl_um_s", *BEAT_COLUMNS))


@pytest.mark.parametrize(("fps", "beat"), [(60, 1), (120, 1.9)])
def test_kinematics_are_accurate_from_rendered_video(tmp_path, fps, beat):
    errors = trials.measure_kinematic_errors(tmp_path, fps, beat, duration_s=2, cells=16)
    assert errors.count().min() >= 8
    assert (errors.abs().median() < [0.02, 0.02, 0.02, 0.08, 0.05]).all(), errors.abs().median()
