from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from livetrack.core.settings import validate_settings
from livetrack.errors import InputError
from livetrack.evaluate.descriptors import measure_descriptors
from livetrack.evaluate.points import Points
from livetrack.motility.grades import GRADES
from livetrack.motility.settings import MotilitySettings
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import MAX_ABSENCE_S, Simulation

MIX = Mix(slp=5, ssp=4, nsp=3, np=2, hyperactivated=1, immotile=5)
WIDE_SCENE = {"width_px": 400, "height_px": 400, "um_per_px": 5.0, "debris": 0}


def collect_true_points(simulation, duration_s):
    return Points.stack(
        (truth.id, truth.xy_px, truth.t_s) for truth in simulation.truths(duration_s)
    )


def compute_paths_um(simulation, times_s):
    """Return the (time, cell) complex positions, and the parameters, of cells always in view."""
    truths = [simulation.truth(t_s) for t_s in times_s]
    is_always_in_view = np.all([truth.id == truths[0].id for truth in truths], axis=0)
    xy = np.array([truth.xy_px[is_always_in_view] for truth in truths]) * simulation.scene.um_per_px
    return xy @ [1, 1j], truths[0].on_paper.select_rows(is_always_in_view.nonzero()[0])


@given(
    seed=st.integers(0, 1000),
    t_s=st.floats(0, 1e5),
    stage_um=st.tuples(st.floats(-1e4, 1e4), st.floats(-1e4, 1e4)),
    drift=st.floats(-30, 30),
)
def test_every_view_has_same_count_and_mix(seed, t_s, stage_um, drift):
    scene = Scene(seed=seed, cells=20, debris=7, mix=MIX, drift_um_s=(drift, 3), width_px=200)
    simulation = Simulation(scene)
    cells, debris = simulation.truth(t_s, stage_um), simulation.debris(t_s, stage_um)
    assert Counter(cells.kind) == Counter(MIX.model_dump())
    assert len({*cells.id, *debris.id}) == 27
    assert np.all((cells.xy_px >= -0.5) & (cells.xy_px <= (199.5, 479.5)))


def test_trajectories_are_independent_of_rate_optics_and_access_order():
    slow, fast = Simulation(Scene(fps=6)), Simulation(Scene(fps=200, optics="bright_field"))
    fast.truth(500.0)
    np.testing.assert_array_equal(slow.truth(2.5).xy_px, fast.truth(2.5).xy_px)
    assert not np.allclose(slow.truth(2.5).xy_px, Simulation(Scene(seed=1)).truth(2.5).xy_px)


def test_average_path_has_constant_speed_across_arc_cycles():
    simulation = Simulation(Scene(amplitude=0, jitter_um=0, mix=MIX, **WIDE_SCENE))
    paths, nominal = compute_paths_um(simulation, np.arange(31, 33, 0.01))
    speeds = abs(np.diff(paths, axis=0)) / 0.01
    np.testing.assert_allclose(speeds, np.tile(nominal.speed_um_s, (199, 1)), rtol=1e-3)


def test_head_traces_nominal_sine_without_wander():
    scene = Scene(
        wander=0, speed=1.5, beat=0.8, amplitude=2, mix=Mix(slp=1), cells=12, **WIDE_SCENE
    )
    t_s = np.arange(0, 1, 0.005)
    paths, nominal = compute_paths_um(Simulation(scene), t_s)
    assert len(nominal) > 6
    for cell, path in enumerate(paths.T):
        phase = 2 * np.pi * nominal.beat_hz[cell] * t_s
        basis = np.column_stack([t_s**0, t_s, np.sin(phase), np.cos(phase)])
        fit = np.linalg.lstsq(basis, path)[0]
        np.testing.assert_allclose(basis @ fit, path, atol=1e-6)
        assert abs(fit[1]) == pytest.approx(nominal.speed_um_s[cell])
        assert np.linalg.norm(fit[2:]) == pytest.approx(nominal.amplitude_um[cell])


@pytest.mark.parametrize("scheme", ["who2021", "elia"])
def test_true_trajectories_grade_as_their_nominal_class(scheme):
    simulation = Simulation(Scene(cells=200, mix=MIX, **WIDE_SCENE))
    table = measure_descriptors(
        collect_true_points(simulation, 2), 5.0, MotilitySettings(scheme=scheme)
    )
    nominal = simulation.truth(0).on_paper
    names = {"hyperactivated": "NSP", "immotile": "immotile"}
    elia_classes = [names.get(kind, kind.upper()) for kind in nominal.kind]
    measured_grades = np.array(GRADES)[table["grade"][:200]]
    is_graded = table["grade"][:200] > 0
    assert is_graded.mean() > 0.95
    assert (
        np.mean(
            (measured_grades == (elia_classes if scheme == "elia" else nominal.grade))[is_graded]
        )
        > 0.97
    )
    is_hyperactivated = (table["vcl_um_s"] >= 150) & (table["lin"] <= 0.5) & (table["alh_um"] >= 7)
    np.testing.assert_array_equal(
        is_hyperactivated[:200][is_graded], (nominal.kind == "hyperactivated")[is_graded]
    )


def test_immotile_cells_have_specified_spacing_jitter_and_drift():
    scene = Scene(cells=140, mix=Mix(immotile=1), jitter_um=0.5, drift_um_s=(0.3, -0.2))
    simulation = Simulation(scene)
    t_s = np.arange(0, 40, 0.37)
    assert pdist(simulation.truth(0).xy_px).min() * scene.um_per_px > 7
    paths, _ = compute_paths_um(simulation, t_s)
    assert np.std(paths - (0.3 - 0.2j) * t_s[:, None], axis=0).mean() == pytest.approx(0.5, 0.05)


def test_truths_end_tracks_after_max_absence():
    simulation = Simulation(Scene(width_px=160, height_px=120, fps=30, wander=3))
    points = collect_true_points(simulation, 15)
    order = np.argsort(points.id, kind="stable")
    is_same_track = np.diff(points.id[order]) == 0
    gaps_s = np.diff(points.t_s[order])[is_same_track]
    steps_um = np.hypot(*np.diff(points.xy_px[order], axis=0).T)[is_same_track] * 0.5
    assert np.array_equal(np.unique(points.id), np.arange(points.id.max() + 1))
    assert points.id.max() > 150
    assert 2 / 30 < gaps_s.max() < MAX_ABSENCE_S + 2 / 30
    assert (steps_um / gaps_s).max() < 500


def test_scanned_truth_uses_time_of_each_row():
    scan = Simulation(Scene(optics="confocal", fps=6, cells=30))
    truth = scan.truth(1.0)
    instant = Simulation(Scene(cells=30))
    np.testing.assert_allclose(truth.t_s, 1 + truth.xy_px[:, 1] * 0.9 / 6 / 480)
    for cell, xy_px, t_s in zip(truth.id, truth.xy_px, truth.t_s, strict=True):
        instant_truth = instant.truth(t_s)
        np.testing.assert_allclose(
            instant_truth.xy_px[instant_truth.id == cell][0], xy_px, atol=0.02
        )


def test_jittered_frame_times_increase_at_mean_rate():
    times_s = np.array(list(Simulation(Scene(fps=50, time_jitter=0.45)).iter_times(10)))
    assert len(times_s) == 500
    assert times_s[0] == 0
    assert np.diff(times_s).min() > 0
    assert 0.4 < abs(times_s * 50 - np.arange(500)).max() <= 0.45


@pytest.mark.parametrize(
    "values",
    [{"mix": {"slp": 0}}, {"probe": True}, {"width_px": 16_000, "height_px": 16_000}, {"fps": 0}],
)
def test_scene_rejects_invalid_values(values):
    with pytest.raises(InputError, match="scene"):
        validate_settings(Scene, values, "scene")
