from typing import get_args

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from livetrack.errors import InputError
from livetrack.simulate.scene import Mix, Optics, Scene
from livetrack.simulate.simulation import Simulation

OPTICS = ["phase_contrast", "bright_field", "confocal"]
NOISELESS_SCENE = {
    "noise": 0,
    "uneven_light": 0,
    "bit_depth": 16,
    "width_px": 200,
    "height_px": 200,
}


@given(
    optics=st.sampled_from(get_args(Optics)),
    bit_depth=st.sampled_from([8, 12, 16]),
    um_per_px=st.floats(0.1, 5),
    side_px=st.integers(16, 90),
    cells=st.integers(0, 20),
    debris=st.integers(0, 20),
    t_s=st.floats(0, 1e4),
)
def test_image_is_deterministic_and_within_bit_depth(side_px, t_s, **values):
    scene = Scene(width_px=side_px, height_px=33, **values)
    image = Simulation(scene).image(t_s)
    assert image.shape == (33, side_px)
    assert image.dtype == (np.uint8 if scene.bit_depth == 8 else np.uint16)
    assert 0 < image.max() < 2**scene.bit_depth
    np.testing.assert_array_equal(image, Simulation(scene).image(t_s))


@pytest.mark.parametrize("um_per_px", [0.2, 0.5, 1.3])
@pytest.mark.parametrize("optics", OPTICS)
def test_truth_position_matches_image_centroid(optics, um_per_px):
    errors_um = []
    for seed in range(12):
        scene = Scene(
            seed=seed,
            optics=optics,
            um_per_px=um_per_px,
            cells=1,
            debris=0,
            photons=5000,
            **NOISELESS_SCENE,
        )
        simulation = Simulation(scene)
        # Move the stage so that the cell is near the centre.
        stage_um = tuple((simulation.truth(0.3).xy_px[0] - (99.3, 100.4)) * um_per_px)
        image = simulation.image(0.3, stage_um, light=0.5).astype(float)
        signal = (image - np.median(image)) * (-1 if optics == "bright_field" else 1)
        # Upsample, because only two or three pixels may exceed the threshold.
        signal = cv2.resize(signal, None, fx=4, fy=4, interpolation=cv2.INTER_LANCZOS4)
        y, x = (np.array(ndimage.center_of_mass((signal - 0.6 * signal.max()).clip(0))) - 1.5) / 4
        errors_um.append(np.hypot(*(simulation.truth(0.3, stage_um).xy_px[0] - (x, y))) * um_per_px)
    # In phase contrast the dark midpiece dims the back of the head, as it does in real images.
    assert np.median(errors_um) < (0.2 if optics == "phase_contrast" else 0.15)
    assert max(errors_um) < 0.6


def test_head_orientation_matches_direction_of_motion():
    scene = Scene(optics="confocal", cells=1, debris=0, mix=Mix(slp=1), amplitude=0, photons=5000)
    simulation = Simulation(scene)
    before, truth = simulation.truth(0.999), simulation.truth(1.0)
    step = (truth.xy_px - before.xy_px)[0] @ [1, 1j]
    image = simulation.image(1.0)
    y, x = np.nonzero(image > image.max() / 3)
    axis = np.linalg.eigh(np.cov(x, y))[1][:, 1] @ [1, 1j]
    assert np.angle(step / np.exp(1j * truth.angle_rad[0])) == pytest.approx(0, abs=0.01)
    assert abs((axis / step * abs(step)).real) > 0.98


def test_image_responds_to_stage_light_and_defocus():
    simulation = Simulation(Scene(cells=8, debris=8, **NOISELESS_SCENE))
    image = simulation.image(1.0, light=0.25).astype(float)
    shifted = simulation.image(1.0, stage_um=(20.0, 35.0), light=0.25)
    np.testing.assert_allclose(shifted[:-70, :-40], image[70:, 40:], atol=2)
    np.testing.assert_allclose(simulation.image(1.0, light=0.125), image / 2, atol=1)
    defocused = simulation.image(1.0, defocus_um=20, light=0.25).astype(float)
    assert ndimage.laplace(defocused).std() < 0.2 * ndimage.laplace(image).std()


def test_camera_noise_has_specified_sigma_and_is_independent_per_frame():
    simulation = Simulation(Scene(cells=0, debris=0, **NOISELESS_SCENE | {"noise": 0.05}))
    first, second = (frame.pixels.ravel() for frame in simulation.frames(2 / 60))
    assert first.std() / first.mean() == pytest.approx(0.05, rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize("photons", [8, 300])
def test_confocal_noise_is_poisson(photons):
    stationary = {"mix": Mix(immotile=1), "jitter_um": 0, "bleach_per_s": 0, "debris": 0}
    scene = Scene(optics="confocal", photons=photons, cells=20, **stationary, **NOISELESS_SCENE)
    stack = np.array([frame.pixels for frame in Simulation(scene).frames(2)])
    counts = stack / np.unique(stack)[1]
    mean, variance = counts.mean(axis=0), counts.var(axis=0, ddof=1)
    is_lit = (mean > 0.1 * photons) & (mean < 0.5 * photons)
    assert np.mean(variance[is_lit] / mean[is_lit]) == pytest.approx(1, abs=0.05)


def test_fluorescence_follows_bleaching_and_probe_intensity():
    stationary = {"mix": Mix(immotile=1), "jitter_um": 0, "debris": 0, "cells": 1, "photons": 5000}
    simulation = Simulation(
        Scene(optics="confocal", probe=True, bleach_per_s=0.1, **stationary, **NOISELESS_SCENE)
    )
    tracked, probe = next(simulation.frames()).planes
    cell_mask = tracked > tracked.max() / 5

    def measure_signal(image):
        return (image[cell_mask] - image[~cell_mask].mean()).sum()

    expected = simulation.truth(0).on_paper.probe[0]
    assert measure_signal(probe) / measure_signal(tracked) == pytest.approx(expected, rel=0.03)
    assert measure_signal(simulation.image(10.0)) / measure_signal(tracked) == pytest.approx(
        np.exp(-1), rel=0.03
    )
    with pytest.raises(InputError, match="no channel 2"):
        simulation.image(0.0, channel=2)
