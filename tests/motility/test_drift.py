import numpy as np
import pytest

from benchmarks.trials.paths import build_tracks, generate_path, measure_paths, tabulate_tracks
from livetrack.motility.grades import GRADES

T = np.arange(180) / 60
FLOW = T[:, None] * [8, -6]


def add_noise(paths):
    return np.random.default_rng(0).normal(paths, 0.1)


def test_drift_is_subtracted_from_all_but_adherent_objects():
    swimmers = [generate_path(T, 30, heading=heading) + FLOW for heading in range(12)]
    tracks, stats = measure_paths(T, add_noise([*swimmers, *[FLOW] * 4, *[0 * FLOW] * 8]))
    assert stats.drift_um_s == pytest.approx(10, abs=0.1)
    assert "".join(GRADES[code] for code in tracks["grade"]) == "a" * 12 + "d" * 12
    assert tracks["vsl_um_s"][:12] == pytest.approx(30, rel=0.02)
    assert tracks["vsl_um_s"][12:].max() < 0.3


def test_drift_correction_is_disabled_by_zero_limit():
    _, stats = measure_paths(T, add_noise([FLOW] * 5), max_drift_um_s=0)
    assert (stats.progressive_pct, stats.drift_um_s) == (100, 0)


@pytest.mark.parametrize("alh", [1, 4])
def test_drift_is_zero_for_parallel_swimmers(alh):
    _, stats = measure_paths(
        T, add_noise([generate_path(T, 20, alh, phase=phase) for phase in range(30)])
    )
    assert (stats.progressive_pct, stats.drift_um_s) == (100, 0)


@pytest.mark.parametrize("min_speed", [8, 30])
@pytest.mark.parametrize("cells", [5, 15, 50, 200])
def test_drift_is_zero_for_swimmers_without_resolved_beat(cells, min_speed):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        paths = [
            generate_path(T[::10], rng.uniform(min_speed, 30), 0, heading=rng.uniform(0, 2 * np.pi))
            for _ in range(cells)
        ]
        tracks, _ = measure_paths(T[::10], paths)
        true_speeds = [np.hypot(*path[-1]) / T[-10] for path in paths]
        assert tracks["vsl_um_s"] == pytest.approx(true_speeds), seed


def test_drift_estimate_follows_decaying_flow():
    t = np.arange(600) / 60
    tracks, stats = measure_paths(t, add_noise([60 * (1 - np.exp(-t / 5))[:, None] * [1, 0]] * 6))
    assert (tracks["frames_by_grade"][:, GRADES.index("d")] == 600).all()
    assert stats.drift_um_s == pytest.approx(12 * np.exp(-9.4 / 5), abs=0.2)


def test_drift_is_detected_in_fast_flow_with_beating_swimmers():
    swimmers = [generate_path(T, 30, heading=heading) + 3 * FLOW for heading in range(6)]
    tracks, _ = measure_paths(T, add_noise([*swimmers, *[3 * FLOW] * 6, *[0 * FLOW] * 6]))
    assert "".join(GRADES[code] for code in tracks["grade"]) == "a" * 6 + "d" * 12


def list_grades(tracks):
    return "".join(GRADES[code] for code in tracks["grade"])


def convert_to_path(points_um):
    return np.column_stack([points_um.real, points_um.imag])


@pytest.mark.parametrize(
    ("fps", "amplitude_um", "frequency_hz"),
    [(60, 1, 7), (60, 4, 2.5), (25, 2, 9), (200, 1.5, 5), (30, 1, 50), (50, 0.5, 12)],
)
def test_vibration_changes_neither_grades_nor_speeds(fps, amplitude_um, frequency_hz):
    t = np.arange(3 * fps) / fps
    swimmers = [generate_path(t, 40, 4, 6 + index / 3, heading=index) for index in range(12)]
    paths = add_noise([*swimmers, generate_path(t, 0, 5, 4), *np.zeros((5, len(t), 2))])
    vibration = amplitude_um * np.sin(2 * np.pi * frequency_hz * t[:, None] * [1, 0.77])
    expected, _ = measure_paths(t, paths)
    tracks, _ = measure_paths(t, paths + vibration)
    assert list_grades(tracks) == "a" * 12 + "c" + "d" * 5
    assert tracks["vcl_um_s"][:13] == pytest.approx(expected["vcl_um_s"][:13], rel=0.03)


def test_cells_that_beat_in_phase_are_not_a_vibration():
    tracks, _ = measure_paths(T, add_noise([generate_path(T, 30)] * 10))
    assert list_grades(tracks) == "a" * 10
    assert tracks["alh_um"] == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("vibration_um", [0, 2])
@pytest.mark.parametrize("peak_um_s", [10, 25, 50])
def test_flow_is_subtracted_at_each_depth(peak_um_s, vibration_um):
    flows = T[:, None] * [0.6, 0.8] * np.linspace(0.2, 1, 12)[:, None, None] * peak_um_s
    swimmers = [generate_path(T, 60, heading=heading) + flows[6] for heading in range(6)]
    twitching = [generate_path(T, 0, 5, 4, heading=row) + flows[row] for row in (0, 5, 11)]
    vibration = vibration_um * np.sin(2 * np.pi * T[:, None] * [6, 8.3])
    start_um = np.random.default_rng(0).uniform(0, 300, (21, 1, 2))
    tracks, _ = measure_paths(T, add_noise([*swimmers, *twitching, *flows]) + start_um + vibration)
    assert list_grades(tracks) == "a" * 6 + "c" * 3 + "d" * 12


@pytest.mark.parametrize("gradient_per_s", [0.1, 0.1j, -0.05 + 0.05j])
def test_flow_is_subtracted_at_each_position(gradient_per_s):
    start_um = np.random.default_rng(1).uniform(-120, 120, (30, 2)) @ [1, 1j]
    paths = [
        convert_to_path(start + T * (20 + gradient_per_s * start))
        + (generate_path(T, 0, 5, 4, heading=index) if index < 8 else 0)
        for index, start in enumerate(start_um)
    ]
    tracks, _ = measure_paths(T, add_noise(paths))
    assert list_grades(tracks) == "c" * 8 + "d" * 22


def test_summary_reports_flow_vector(tmp_path):
    frames = ((t, build_tracks(t, [xy] * 5)) for t, xy in zip(T, FLOW, strict=True))
    (field,) = tabulate_tracks(tmp_path, frames)["fields"]
    assert field["flow_um_s"] == pytest.approx([8, -6], rel=0.08)
