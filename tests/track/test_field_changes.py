"""Changes that the frames do not report: a stage jump, a refocus or an illumination step."""

import numpy as np
import pytest

from livetrack.core.frame import Frame
from livetrack.pipeline.pipeline import Pipeline
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation

IMMOTILE_MIX = Mix(immotile=1)
CHANGE_TIME_S = 1.0


def analyse_change(get_options, mix=IMMOTILE_MIX, fps=30, duration_s=3.5, debris=20):
    """Return the results and the motility windows of the published cells.

    `get_options` maps the time since `CHANGE_TIME_S` to the options of `Simulation.image`.
    """
    scene = Scene(mix=mix, fps=fps, debris=debris, cells=30, width_px=480, height_px=360)
    simulation = Simulation(scene)
    pipeline = Pipeline()
    results = []
    for index, t_s in enumerate(simulation.iter_times(duration_s)):
        image = simulation.image(t_s, **get_options(t_s - CHANGE_TIME_S))
        results.append(pipeline.step(Frame.of(index, t_s, image, simulation.capture)))
    updates = [*(result.motility for result in results), pipeline.finish()]
    windows = np.concatenate([update.windows for update in updates])
    published_ids = np.concatenate([result.cells.id for result in results])
    return results, windows[np.isin(windows["id"], published_ids)]


def create_stage_jump(stage_um):
    return lambda t_s: {"stage_um": stage_um if t_s >= 0 else (0, 0)}


def list_changes(results):
    return [result.view.change for result in results if result.view.change]


def compute_retained_id_fraction(results):
    """Return the fraction of the last frame's cells whose ids existed before the change."""
    before = next(result for result in results if result.t_s > CHANGE_TIME_S - 0.2)
    return np.isin(results[-1].cells.id, before.tracks.id).mean()


def assert_no_progression(windows):
    assert len(windows) > 30
    assert np.nanmax(windows["vsl_um_s"]) < 3


@pytest.mark.parametrize("fps", [6, 30, 120])
def test_large_jump_starts_new_field(fps):
    results, windows = analyse_change(create_stage_jump((700, 450)), fps=fps)
    assert list_changes(results) == ["jump"]
    assert (results[-1].view.field, results[-1].view.settled) == (1, True)
    assert compute_retained_id_fraction(results) == 0
    assert_no_progression(windows)


def test_large_jump_is_detected_when_all_cells_are_motile():
    results, _ = analyse_change(create_stage_jump((700, 450)), Mix(slp=1), debris=0)
    assert list_changes(results) == ["jump"]
    assert compute_retained_id_fraction(results) == 0


@pytest.mark.parametrize("shift_um", [2, 6, 20])
def test_small_jump_preserves_ids_and_adds_no_speed(shift_um):
    results, windows = analyse_change(create_stage_jump((shift_um, shift_um / 2)))
    assert list_changes(results) == ["jump"]
    assert results[-1].view.field == 0
    assert compute_retained_id_fraction(results) > 0.8
    assert_no_progression(windows)


@pytest.mark.parametrize(
    ("speed_um_s", "fps"), [(60, 30), (60, 120), (300, 30), (300, 120), (3000, 30)]
)
def test_view_is_unsettled_during_continuous_stage_motion(speed_um_s, fps):
    direction = np.array([0.8, 0.6])
    results, windows = analyse_change(
        lambda t_s: {"stage_um": tuple(np.clip(t_s, 0, 1) * speed_um_s * direction)}, fps=fps
    )
    assert not any(
        result.view.settled
        for result in results
        if CHANGE_TIME_S + 0.15 < result.t_s < CHANGE_TIME_S + 1
    )
    assert (results[-1].view.field, results[-1].view.settled) == (1, True)
    assert_no_progression(windows)


@pytest.mark.parametrize("fps", [6, 60])
def test_measurement_continues_after_onset_of_drift(fps):
    results, _ = analyse_change(lambda t_s: {"stage_um": (15 * max(t_s, 0), 0)}, fps=fps)
    assert (results[-1].view.field, results[-1].view.settled) == (0, True)
    assert results[-1].tracks.measured.mean() > 0.7


def test_refocus_is_reported_and_preserves_field():
    results, windows = analyse_change(
        lambda t_s: {"defocus_um": 14 * max(0, 1 - abs(t_s - 0.4) / 0.4)}
    )
    assert "focus" in list_changes(results)
    assert (results[-1].view.field, results[-1].view.settled) == (0, True)
    assert len(results[-1].cells) == pytest.approx(30, abs=3)
    assert_no_progression(windows)


@pytest.mark.parametrize(("light", "duration_s"), [(0.5, 9), (1.4, 9), (0.0, 0.03), (0.0, 0.5)])
def test_illumination_step_preserves_field_and_ids(light, duration_s):
    results, windows = analyse_change(lambda t_s: {"light": light if 0 <= t_s < duration_s else 1})
    assert set(list_changes(results)) == {"light"}
    assert results[-1].view.field == 0
    assert compute_retained_id_fraction(results) > 0.9
    assert max(len(result.cells) for result in results[10:]) <= 34
    assert_no_progression(windows)


@pytest.mark.parametrize("fps", [6, 30, 120])
@pytest.mark.parametrize("mix", [IMMOTILE_MIX, Mix(slp=1, hyperactivated=1), Scene().mix])
def test_view_stays_settled_without_disturbance(fps, mix):
    results, _ = analyse_change(lambda _: {}, mix, fps, duration_s=2, debris=0)
    assert all(result.view.settled for result in results)
