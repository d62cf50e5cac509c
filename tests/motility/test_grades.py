import numpy as np
import pytest

from benchmarks.trials import motility as trials
from benchmarks.trials.paths import (
    build_tracks,
    generate_path,
    iter_true_tracks,
    measure_paths,
    tabulate_tracks,
)
from livetrack.motility.grades import GRADE_GROUPS, GRADES
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

T = np.arange(240) / 60


def grade_paths(paths, t=T, **settings):
    return [GRADES[code] for code in measure_paths(t, paths, **settings)[0]["grade"]]


@pytest.mark.parametrize("fps", [6, 20, 60, 200])
def test_who_grades_change_at_thresholds(fps):
    t = np.arange(4 * fps) / fps
    paths = [generate_path(t, speed, 3, 8.3, heading=speed) for speed in (27, 23, 6.5, 3.5, 0)]
    assert grade_paths([*paths, generate_path(t, 0, 0.5)], t) == list("abbccd")


def test_three_class_scheme_assigns_each_class():
    paths = [generate_path(T, 30), generate_path(T, 8), generate_path(T, 0), generate_path(T, 0, 0)]
    expected = ["progressive", "progressive", "non_progressive", "immotile"]
    assert grade_paths(paths, scheme="three_class") == expected


def test_circling_cell_is_rapid_despite_low_track_vsl():
    t = np.arange(0, 4 * np.pi, 1 / 60)
    (track,), _ = measure_paths(t, [generate_path(t, 40, turn_rate=1)])
    assert track["vsl_um_s"] < 1
    assert GRADES[track["grade"]] == "a"


def test_track_has_most_frequent_grade_while_statistics_use_latest():
    t = np.arange(480) / 60
    (track,), stats = measure_paths(t, [generate_path(np.minimum(t, 5))])
    assert (GRADES[track["grade"]], stats.immotile_pct) == ("a", 100)


def test_elia_lin_threshold_scales_with_frame_rate():
    paths = [
        generate_path(T, 40, 1.5),
        generate_path(T, 15, 0.5),
        generate_path(T, 15, 4),
        generate_path(T, 8, 2),
        generate_path(T, 0, 0),
    ]
    assert grade_paths(paths, scheme="elia") == ["SLP", "SSP", "NSP", "NP", "immotile"]
    for fps, expected in (20, "NSP"), (60, "SLP"):
        t = np.arange(4 * fps) / fps
        zigzag = np.column_stack([30 * t, np.arange(len(t)) % 2 * 30 / fps * np.sqrt(3)])  # LIN 0.5
        assert grade_paths([zigzag], t, scheme="elia") == [expected]


def test_two_interval_scheme_compares_speeds_with_fastest_step():
    # The fastest step is 400 µm/s, so the limits are 1.2 µm/s over 0.1 s and 4 µm/s over 0.4 s.
    paths = [
        generate_path(T, 400, 0),
        generate_path(T, 6, 0),
        generate_path(T, 0, 1, 5),
        generate_path(T, 1, 0, heading=2),
    ]
    expected = ["progressive", "progressive", "non_progressive", "immotile"]
    assert grade_paths(paths, scheme="two_interval") == expected


def test_hyperactivation_requires_high_vcl_low_lin_and_high_alh():
    paths = [
        generate_path(T, 40, 10, 9),
        generate_path(T, 40, 6, 14),
        generate_path(T, 200, 8, 8),
        generate_path(T, 20, 9, 4),
    ]
    tracks, stats = measure_paths(T, paths)
    assert (tracks["hyperactivated"].tolist(), stats.hyperactivated_pct) == ([1, 0, 0, 0], 25)
    assert measure_paths(T[::4], np.array(paths)[:, ::4])[1].hyperactivated_pct is None


def test_fastest_cells_exclude_track_with_identity_switch(tmp_path):
    t = np.arange(480) / 60
    swapped = np.where(
        t[:, None] < 4,
        generate_path(t, 20),
        generate_path(t - 4, 150, start=generate_path(t, 20)[240]),
    )
    paths = np.stack(
        [generate_path(t, 30), swapped, generate_path(t, 60), generate_path(t, 0, 0)], axis=1
    )
    summary = tabulate_tracks(
        tmp_path, ((t_s, build_tracks(t_s, xy)) for t_s, xy in zip(t, paths, strict=True))
    )
    fastest = {cell["track_id"]: cell["sustained_um_s"] for cell in summary["fastest_cells"]}
    assert list(fastest) == [2, 0]
    assert fastest[2] == pytest.approx(60, rel=0.01)


@pytest.mark.parametrize("duration_s", [0.5, 1, 5])
@pytest.mark.parametrize("fps", [6, 60, 500])
def test_jittering_or_diffusing_cells_are_never_progressive(fps, duration_s):
    rng, t = np.random.default_rng(0), np.arange(duration_s * fps + 1) / fps
    jitter = rng.normal(0, 0.3, (100, len(t), 2))
    diffusion = rng.normal(0, np.sqrt(2 * 0.3 / fps), jitter.shape).cumsum(axis=1)  # 0.3 µm²/s
    tracks, _ = measure_paths(t, [*jitter, *diffusion])
    assert not tracks["frames_by_grade"][:, GRADE_GROUPS["progressive"]].any()
    assert GRADE_GROUPS["immotile"][tracks["grade"][:100]].mean() >= 0.98


def test_unmeasured_tracks_have_grade_but_no_kinematics():
    tracks, stats = measure_paths(
        T, [generate_path(T, 0, 0), generate_path(T, 40, 0)], np.zeros(len(T), bool)
    )
    assert [GRADES[code] for code in tracks["grade"]] == ["d", "a"]
    assert np.isnan(tracks["vcl_um_s"]).all()
    assert (stats.motile_pct, stats.vsl_um_s) == (50, None)


@pytest.mark.parametrize(
    ("duration_s", "scene"),
    [
        (1, Scene()),
        (3, Scene(fps=6)),
        (1, Scene(fps=200)),
        (3, Scene(drift_um_s=(8, -6))),
        (3, Scene(time_jitter=0.4)),
        (3, Scene(speed=1.15, width_px=200, height_px=200, debris=0)),
    ],
)
def test_grade_errors_are_below_two_points_from_true_tracks(tmp_path, duration_s, scene):
    simulation = Simulation(scene)
    errors = trials.measure_grade_errors(
        tabulate_tracks(tmp_path, iter_true_tracks(simulation, duration_s)), simulation
    )
    assert max(map(abs, errors.values())) < 2, errors


@pytest.mark.parametrize("duration_s", [1, 5, 30])
def test_immotile_percentage_is_accurate_from_pixels(tmp_path, duration_s):
    scene = Scene(mix=Mix(slp=35, ssp=15, immotile=50), debris=0, fps=30 if duration_s > 5 else 60)
    summary = trials.summarise_simulation(tmp_path, Simulation(scene), duration_s)
    assert summary["immotile_pct"] == pytest.approx(50, abs=3)


@pytest.mark.parametrize(
    "scene", [Scene(debris=0, drift_um_s=(8, -6)), Scene(debris=0, time_jitter=0.4)]
)
def test_grade_errors_are_below_two_points_from_pixels(tmp_path, scene):
    simulation = Simulation(scene)
    errors = trials.measure_grade_errors(
        trials.summarise_simulation(tmp_path, simulation, 3), simulation
    )
    assert max(map(abs, errors.values())) < 2, errors


def test_progressive_percentage_matches_labels_of_visem_training_clips(tmp_path, data):
    fractions = trials.measure_visem_fractions(tmp_path, data, use_held_out_models=False)
    assert fractions.eval("abs(pixels_pct - labels_pct)").mean() < 5
