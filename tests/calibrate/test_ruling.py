import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.trials.micrometer import render_micrometer
from livetrack.acquire.files import read_image
from livetrack.calibrate import find_ruling
from livetrack.errors import InputError


@settings(max_examples=25)
@given(
    spacing_px=st.floats(5, 30),
    angle_deg=st.floats(-90, 90),
    duty=st.floats(0.1, 0.45),
    blur=st.floats(0, 0.2),
    noise=st.floats(0, 10),
    contrast=st.sampled_from([0.3, 0.8, -2]),
    baseline=st.booleans(),
    clutter=st.booleans(),
)
def test_find_ruling_measures_finest_division_at_any_angle(spacing_px, angle_deg, blur, **options):
    image = render_micrometer(spacing_px, angle_deg, blur=max(0.5, blur * spacing_px), **options)
    ruling = find_ruling(image, any_lines=True)
    assert ruling.spacing_px == pytest.approx(spacing_px, rel=0.005)
    assert abs((ruling.angle_deg - angle_deg + 90) % 180 - 90) < 3


def test_find_ruling_measures_short_scale_in_large_16_bit_image():
    image = np.full((2200, 600), 190, np.uint8)
    image[900:1140, 100:420] = render_micrometer(13.3, 8, lines=21, shading=0, contrast=0.8)
    ruling = find_ruling(image.astype(np.uint16) * 16)
    assert ruling.spacing_px == pytest.approx(13.3, rel=0.002)
    assert 19 <= ruling.lines <= 21


def test_find_ruling_measures_chamber_grid_only_with_any_lines():
    options = {"lengths": (99, 99, 99), "duty": 0.08}
    image = np.minimum(
        render_micrometer(31.7, 20, **options), render_micrometer(31.7, 110, **options)
    )
    with pytest.raises(InputError, match="`lines_um`"):
        find_ruling(image)
    assert find_ruling(image, any_lines=True).spacing_px == pytest.approx(31.7, rel=0.002)


@pytest.mark.parametrize("duty", [0.2, 0.35])
def test_find_ruling_ignores_phase_contrast_halos(duty):
    bright_field = render_micrometer(27.4, -12, duty=duty, noise=1).astype(float)
    image = np.clip(120 + 2 * (bright_field - cv2.GaussianBlur(bright_field, (0, 0), 2)), 0, 255)
    assert find_ruling(image.astype(np.uint8)).spacing_px == pytest.approx(27.4, rel=0.002)


def test_find_ruling_measures_compressed_eyepiece_photo():
    aperture = cv2.circle(np.zeros((240, 320), np.uint8), (160, 120), 115, 1, -1)
    _, jpeg = cv2.imencode(
        ".jpg", render_micrometer(9.3, 3) * aperture, [cv2.IMWRITE_JPEG_QUALITY, 30]
    )
    assert find_ruling(cv2.imdecode(jpeg, 0)).spacing_px == pytest.approx(9.3, rel=0.002)


@pytest.mark.parametrize("lengths", [(9, 6, 3.5), (16, 16, 4)])
@pytest.mark.parametrize("blur", [2.4, 2.8, 3.2])
def test_find_ruling_never_returns_long_tick_spacing_under_blur(blur, lengths):
    image = render_micrometer(7.1, 5, blur=blur, lengths=lengths, duty=0.3, noise=4)
    try:
        spacing_px = find_ruling(image).spacing_px
    except InputError:
        return
    assert spacing_px == pytest.approx(7.1, rel=0.01)


@pytest.mark.parametrize("lengths", [(30, 30, 4), (40, 25, 4), (30, 4, 4)])
@pytest.mark.parametrize("baseline", [False, True])
def test_find_ruling_rejects_long_ticks_without_short_ones(lengths, baseline):
    image = render_micrometer(4.3, 5, blur=2.6, lengths=lengths, duty=0.3, baseline=baseline)
    with pytest.raises(InputError, match="may be long ticks"):
        find_ruling(image)


def test_find_ruling_detects_band_of_blurred_short_ticks():
    options = {"blur": 1.5, "lines": 999, "noise": 1, "contrast": 0.9}
    long_ticks = render_micrometer(22, lengths=(6, 6, 3), duty=0.05, **options)
    short_ticks = render_micrometer(2.2, lengths=(8, 8, 8), duty=0.5, **options)
    assert find_ruling(long_ticks).spacing_px == pytest.approx(22, rel=0.005)
    with pytest.raises(InputError, match="may be long ticks"):
        find_ruling(np.minimum(long_ticks, short_ticks))


@pytest.mark.parametrize("grain_px", [0.5, 2, 4, 8])
def test_find_ruling_rejects_noise(grain_px):
    noise = cv2.GaussianBlur(np.random.default_rng(3).normal(size=(240, 320)), (0, 0), grain_px)
    with pytest.raises(InputError, match="no ruling"):
        find_ruling(np.clip(128 + 25 * noise / noise.std(), 0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((16, 16), np.uint8),
        np.full((240, 320), 65535, np.uint16),
        np.tile(np.uint8([200] * 7 + [199]), (240, 40)),
        render_micrometer(30, lines=3),
    ],
    ids=["black", "saturated", "sensor columns", "three lines"],
)
def test_find_ruling_rejects_image_without_enough_lines(image):
    with pytest.raises(InputError, match="no ruling"):
        find_ruling(image)


@pytest.mark.parametrize("name", ["visem/clips/19.mp4", "svia/S_0001.mp4"])
def test_find_ruling_rejects_semen_sample(data, name):
    with pytest.raises(InputError, match="no ruling"):
        find_ruling(read_image(data / name))
