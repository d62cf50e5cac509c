"""The measures of exact centrelines, against the parameters of the wave that generated them."""

import math

import numpy as np
import pytest

from benchmarks.trials.flagella import ARC_STEP_UM, BeatingCell, compute_centrelines
from livetrack.flagellum.figures import compute_waveform_figures
from livetrack.flagellum.monitor import WaveformMonitor
from livetrack.flagellum.records import FlagellumTraces
from livetrack.flagellum.series import TraceSeries
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.flagellum.tracks import TrackWaveformMeter
from livetrack.flagellum.waveform import measure_waveform

SETTINGS = FlagellumSettings(viscosity_mpa_s=1.4)
CELL = BeatingCell(100 + 50j, tail_direction_rad=3.0, beat_hz=12.0, length_um=44)


def build_series(cell, t_s, *, noise_um=0.0, seed=0):
    lines_um = compute_centrelines(cell, t_s)[:, :: round(1 / ARC_STEP_UM)]
    xy_um = np.dstack([lines_um.real, lines_um.imag])
    xy_um += np.random.default_rng(seed).normal(0, noise_um, xy_um.shape)
    length_um = np.full(len(t_s), cell.length_um, np.float32)
    return TraceSeries(t_s, xy_um.astype(np.float32), length_um, np.zeros(len(t_s), bool))


def measure_cell(cell=CELL, fps=200, duration_s=1.0, settings=SETTINGS, **options):
    t_s = np.arange(round(duration_s * fps)) / fps
    return measure_waveform(build_series(cell, t_s, **options), settings)


@pytest.mark.parametrize("seed", range(12))
def test_measure_waveform_recovers_random_wave(seed):
    rng = np.random.default_rng(seed)
    cell = CELL._replace(
        tail_direction_rad=rng.uniform(-4, 4),
        beat_hz=rng.uniform(6, 30),
        is_free=seed % 2 == 0,
        wavelength_um=rng.uniform(22, 45),
        curvature_per_um=rng.uniform(0.06, 0.15),
        mean_curvature_per_um=rng.uniform(-0.02, 0.02),
        second_harmonic=rng.uniform(0.1, 0.4),
    )
    waveform = measure_cell(cell, noise_um=0.04, seed=seed)
    assert waveform.status == "ok"
    assert waveform.beat_hz == pytest.approx(cell.beat_hz, rel=0.005)
    assert waveform.wavelength_um == pytest.approx(cell.wavelength_um, rel=0.03)
    assert waveform.wave_speed_um_s == pytest.approx(cell.beat_hz * cell.wavelength_um, rel=0.03)
    assert waveform.curvature_per_um == pytest.approx(cell.curvature_per_um, rel=0.06)
    assert waveform.second_harmonic == pytest.approx(cell.second_harmonic, abs=0.04)
    mean_curvature_per_um = abs(cell.mean_curvature_per_um)
    assert waveform.mean_curvature_per_um == pytest.approx(mean_curvature_per_um, abs=5e-4)
    assert waveform.asymmetry_rad == pytest.approx(44 * mean_curvature_per_um, abs=0.03)
    assert waveform.length_um == 44
    assert math.isnan(waveform.required_fps)


def test_amplitude_and_power_match_closed_forms_for_small_transverse_wave():
    beat_hz, amplitude_um, length_um = 20, 0.8, 44
    t_s, x_um = np.arange(200) / 200, np.arange(length_um + 1.0)
    y_um = amplitude_um * np.sin(2 * np.pi * (x_um / 40 - beat_hz * t_s[:, None]))
    series = build_series(CELL, t_s)._replace(xy_um=np.dstack(np.broadcast_arrays(x_um, y_um)))
    waveform = measure_waveform(series, SETTINGS)
    # Half a wavelength from the neck, the two points move in antiphase.
    assert waveform.amplitude_um == pytest.approx(2 * amplitude_um, rel=0.02)
    normal_drag_n_s_m2 = 2 * 1.81 * 0.69e-3
    mean_square_m2_s2 = (2 * np.pi * beat_hz * amplitude_um * 1e-6) ** 2 / 2
    expected_w = normal_drag_n_s_m2 * mean_square_m2_s2 * length_um * 1e-6
    assert waveform.power_fw == pytest.approx(1e15 * expected_w, rel=0.04)


def test_power_is_unknown_without_viscosity():
    waveform = measure_cell(settings=FlagellumSettings())
    assert waveform.status == "ok"
    assert math.isnan(waveform.power_fw)


def test_measure_waveform_is_unbiased_with_missing_frames():
    t_s = np.flatnonzero(np.random.default_rng(0).random(300) < 0.7) / 200
    waveform = measure_waveform(build_series(CELL, t_s), SETTINGS)
    assert waveform.beat_hz == pytest.approx(12, rel=0.005)
    assert waveform.curvature_per_um == pytest.approx(CELL.curvature_per_um, rel=0.06)
    assert waveform.power_fw == pytest.approx(measure_cell().power_fw, rel=0.05)


@pytest.mark.parametrize(
    ("beat_hz", "fps", "expected_status"),
    [
        (30, 49, "aliased"),
        (40, 60, "aliased"),
        (24, 50, "low_frame_rate"),
        (25, 50, "low_frame_rate"),
        (30, 30, "low_frame_rate"),
        (30, 25, "low_frame_rate"),
    ],
)
def test_unresolved_beat_is_unknown_with_sufficient_rate(beat_hz, fps, expected_status):
    cell = CELL._replace(beat_hz=beat_hz)
    waveform = measure_cell(cell, fps, duration_s=2, noise_um=0.03)
    assert waveform.status == expected_status
    assert np.isnan([waveform.beat_hz, waveform.wavelength_um, waveform.amplitude_um]).all()
    repeated = measure_cell(cell, waveform.required_fps + 1)
    assert repeated.beat_hz == pytest.approx(beat_hz, rel=0.01)
    assert math.isfinite(repeated.power_fw)


def test_harmonic_and_power_are_unknown_if_only_fundamental_is_resolved():
    waveform = measure_cell(CELL._replace(beat_hz=15.1), fps=50)
    assert waveform.beat_hz == pytest.approx(15.1, rel=0.01)
    assert np.isnan([waveform.second_harmonic, waveform.power_fw]).all()
    assert waveform.required_fps == 68


def test_bent_static_flagellum_has_no_beat_at_any_noise():
    cell = CELL._replace(beat_hz=0, mean_curvature_per_um=0.03)
    for seed in range(60):
        waveform = measure_cell(cell, fps=100, noise_um=0.005 * seed, seed=seed)
        assert waveform.status == "no_beat"
        assert math.isnan(waveform.asymmetry_rad)


def test_yaw_of_whole_cell_is_not_taken_for_beat():
    t_s = np.arange(300) / 200
    yaw = np.exp(0.9j * np.sin(2 * np.pi * 4 * t_s))[:, None]
    for beat_hz, expected_hz in (17, 17), (0, math.nan):
        series = build_series(CELL._replace(beat_hz=beat_hz, neck_um=0j), t_s, noise_um=0.03)
        points_um = (series.xy_um @ (1, 1j)) * yaw
        series = series._replace(xy_um=np.dstack([points_um.real, points_um.imag]))
        actual_hz = measure_waveform(series, SETTINGS).beat_hz
        assert actual_hz == pytest.approx(expected_hz, rel=0.01, nan_ok=True)


def test_few_or_truncated_traces_give_no_values():
    assert measure_cell(duration_s=0.05).status == "too_brief"
    series = build_series(CELL, np.arange(200) / 200)._replace(is_truncated=np.ones(200, bool))
    assert math.isnan(measure_waveform(series, SETTINGS).length_um)


def test_track_meter_reports_median_of_intervals_across_gap():
    meter = TrackWaveformMeter(SETTINGS)
    for start_s, frame_count, beat_hz in (0, 700, 10), (9, 150, 20):
        series = build_series(
            CELL._replace(beat_hz=beat_hz), start_s + np.arange(frame_count) / 100
        )
        for t_s, xy_um in zip(series.t_s, series.xy_um, strict=True):
            meter.add_trace(7, t_s, xy_um, 44.0, 0.5, is_truncated=False)
    (track,) = meter.finish_tracks().values()
    assert track.waveform.beat_hz == pytest.approx(10, rel=0.01)
    assert (track.traced_frame_count, track.confidence) == (850, 0.5)


def test_monitor_follows_change_of_beat_and_forgets_lost_cell():
    monitor = WaveformMonitor(SETTINGS)
    latest = []
    for start_s, asymmetry_rad, count in (0, 0, 1), (2, 1.0, 1), (4, 0, 0):
        cell = CELL._replace(mean_curvature_per_um=asymmetry_rad / 44)
        series = build_series(cell, start_s + np.arange(200) / 100)
        for t_s, xy_um in zip(series.t_s, series.xy_um, strict=True):
            columns = np.array([7]), xy_um[None], np.array([44.0]), np.ones(1), np.zeros(1, bool)
            traces = FlagellumTraces(0, t_s, (0, 0), *(column[:count] for column in columns))
            waveforms = monitor.update_waveforms(traces)
        latest.append(waveforms)
    assert [each[7].asymmetry_rad for each in latest[:2]] == pytest.approx([0, 1], abs=0.03)
    assert latest[2] == {}


def test_figures_show_peak_at_beat_and_shapes_from_neck():
    figures = compute_waveform_figures(build_series(CELL, np.arange(200) / 200))
    assert figures.frequencies_hz[figures.amplitudes.argmax()] == pytest.approx(12, abs=0.3)
    assert not figures.shapes_um[:, 0].any()
    assert figures.curvature_limit_per_um == pytest.approx(CELL.curvature_per_um, rel=0.05)
    assert figures.kymograph_rgb.shape == (20, 200, 3)


@pytest.mark.parametrize("change_s", [0.2, 0.5, 0.9])
def test_measure_waveform_is_correct_across_change_of_frame_rate(change_s):
    t_s = np.append(np.arange(0, change_s, 1 / 60), np.arange(change_s, 1, 1 / 200))
    waveform = measure_waveform(build_series(CELL, t_s), SETTINGS)
    assert waveform.beat_hz == pytest.approx(CELL.beat_hz, rel=0.01)
    assert waveform.wavelength_um == pytest.approx(CELL.wavelength_um, rel=0.03)
    assert waveform.curvature_per_um == pytest.approx(CELL.curvature_per_um, rel=0.1)
    assert waveform.second_harmonic < 0.03
    assert waveform.power_fw == pytest.approx(measure_cell().power_fw, rel=0.1)


def test_measure_waveform_tolerates_timestamp_jitter():
    t_s = np.arange(200) / 200
    jittered_s = t_s + np.random.default_rng(0).uniform(-0.2, 0.2, 200) / 200
    waveform = measure_waveform(build_series(CELL, t_s)._replace(t_s=jittered_s), SETTINGS)
    assert waveform.beat_hz == pytest.approx(CELL.beat_hz, rel=0.005)


def test_random_walks_with_gaps_give_no_beat_and_no_warning():
    rng = np.random.default_rng(0)
    for _ in range(150):
        count = rng.integers(1, 120)
        t_s = np.cumsum(rng.choice([1, 1, 1, 1, 2, 7], count)) / rng.choice([30, 150])
        angles_rad = rng.normal(0, rng.choice([0, 0.1, 1]), (count, 40)).cumsum(axis=1)
        points_um = np.exp(1j * (angles_rad + rng.choice([0, 3]) * rng.random((count, 1))))
        points_um = points_um.cumsum(axis=1)
        length_um = rng.integers(8, rng.integers(9, 40), count).astype(np.float32)
        points_um[np.arange(40) > length_um[:, None]] = complex(np.nan, np.nan)
        xy_um = np.dstack([points_um.real, points_um.imag]).astype(np.float32)
        series = TraceSeries(t_s, xy_um, length_um, rng.random(count) < 0.5)
        assert measure_waveform(series, SETTINGS).status != "ok"
        compute_waveform_figures(series)
