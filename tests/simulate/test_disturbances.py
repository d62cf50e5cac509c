import numpy as np
import pytest

from benchmarks.trials.scenes import make_small_scene
from livetrack.simulate.scene import Mix, Scene


def test_vibration_and_bumps_equal_stage_offsets():
    disturbed = make_small_scene(vibration_um=2, vibration_hz=1, bump_um=30, bump_interval_s=1)
    stage_um = 32, 2 * np.sin(0.71 * 2 * np.pi * 1.25)
    expected = make_small_scene()
    assert disturbed.truth(1.25).xy_px == pytest.approx(expected.truth(1.25, stage_um).xy_px)
    np.testing.assert_array_equal(disturbed.image(1.25), expected.image(1.25, stage_um))


def test_freeze_and_copies_repeat_images_exactly():
    simulation = make_small_scene(fps=10, image_copies=2, freeze_s=(0.4, 0.75))
    images = np.array([frame.pixels for frame in simulation.frames(1)])
    assert np.flatnonzero(np.diff(images, axis=0).any(axis=(1, 2))).tolist() == [1, 3, 7]


def test_lamp_is_off_only_in_its_interval():
    simulation = make_small_scene(lamp_off_s=(1, 2))
    before, during, after = (simulation.image(t_s).mean() for t_s in (0.9, 1.5, 2))
    assert during < 0.1 * before == pytest.approx(0.1 * after, rel=0.05)


def test_sheared_flow_has_mean_of_parabolic_profile():
    simulation = make_small_scene(
        cells=2000, mix=Mix(immotile=1), jitter_um=0, drift_um_s=(30, 0), flow_shear=1
    )
    speeds_um_s = (simulation.truth(1e-7).xy_px - simulation.truth(0).xy_px)[:, 0] * 0.5e7
    assert speeds_um_s.mean() == pytest.approx(20, rel=0.03)


def test_stuck_cell_moves_only_its_tail():
    simulation = make_small_scene(mix=Mix(stuck=1), debris=0, drift_um_s=(10, 0))
    assert set(simulation.truth(0).on_paper.grade) == {"c"}
    np.testing.assert_array_equal(simulation.truth(0).xy_px, simulation.truth(0.06).xy_px)
    first, second = simulation.render_tail_mask(0), simulation.render_tail_mask(0.06)
    assert np.minimum(first, second).sum() < 0.6 * first.sum()


def test_scene_rejects_reversed_interval():
    with pytest.raises(ValueError, match=r"freeze_s ends before it starts \(2 > 1\)"):
        Scene(freeze_s=(2, 1))
