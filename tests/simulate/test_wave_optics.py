import numpy as np
import pytest
from scipy import ndimage

from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation
from livetrack.simulate.wave_optics import WAVELENGTH_UM, ImageFormer, WaveOptics

PERIOD_UM = 2.0
GRATING_RAD = np.tile(0.001 * np.cos(np.arange(64, dtype=np.float32) * np.pi / 8), (1, 8, 1))


def compute_grating_contrast(optics, defocus_um=0.0):
    former = ImageFormer(optics, GRATING_RAD.shape[1:], PERIOD_UM / 16, [defocus_um])
    return former.compute_contrast(GRATING_RAD)


@pytest.mark.parametrize("defocus_um", [-3.0, 0.0, 1.0, 5.0])
def test_bright_field_matches_weak_phase_transfer_function(defocus_um):
    gain = 2 * np.sin(np.pi * WAVELENGTH_UM * defocus_um / PERIOD_UM**2)
    contrast = compute_grating_contrast(WaveOptics(blur_per_defocus=0), defocus_um)
    np.testing.assert_allclose(contrast, gain * GRATING_RAD[0], atol=1e-5)


@pytest.mark.parametrize("amplitude", [-0.5, 0.25])
def test_phase_contrast_matches_zernike_formula(amplitude):
    contrast = compute_grating_contrast(WaveOptics(direct_amplitude=1j * amplitude))
    np.testing.assert_allclose(contrast, 2 * GRATING_RAD[0] / amplitude, atol=5e-5)


def test_dark_field_is_square_of_thickness():
    contrast = compute_grating_contrast(WaveOptics(direct_amplitude=0, stray_light=1e-6))
    np.testing.assert_allclose(contrast, GRATING_RAD[0] ** 2 / 1e-6, atol=0.01)


@pytest.mark.parametrize(
    ("optics", "defocus_um", "sign"),
    [
        ("positive_phase", 0, -1),
        ("negative_phase", 0, 1),
        ("dark_field", 0, 1),
        ("transparent", -3, 1),
        ("transparent", 3, -1),
    ],
)
def test_heads_have_expected_polarity_at_truth_positions(optics, defocus_um, sign):
    scene = Scene(
        optics=optics,
        cells=8,
        debris=0,
        mix=Mix(immotile=1),
        depth_um=0,
        noise=0,
        uneven_light=0,
        width_px=250,
        height_px=170,
    )
    simulation = Simulation(scene)
    image = simulation.image(0, defocus_um=defocus_um).astype(float)
    heads = ndimage.map_coordinates(image, simulation.truth(0).xy_px.T[::-1], order=1)
    assert np.median(sign * (heads / np.median(image) - 1)) > 0.1
