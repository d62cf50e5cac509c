"""Concentration is computed from the area in which cells can be seen."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from livetrack import Capture, Frame
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.measure.mask import ImageMask
from livetrack.measure.observed_area import AreaMonitor
from livetrack.measure.settings import MaskSettings, QualitySettings
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from tests.motility.test_disturbances import summarise_frames

HEIGHT, WIDTH = 480, 640
Y, X = np.indices((HEIGHT, WIDTH))
UM_PER_PX = 0.5


def create_disc(x, y, radius):
    return np.hypot(X - x, Y - y) < radius


def render_image(is_visible, cell_count, seed, level=120.0):
    """Return bright heads at random positions where `is_visible`, and those positions."""
    rng = np.random.default_rng(seed)
    xy = rng.integers((0, 0), (WIDTH, HEIGHT), (cell_count, 2))
    xy = xy[is_visible[xy[:, 1], xy[:, 0]]]
    impulses = np.zeros((HEIGHT, WIDTH), np.float32)
    impulses[xy[:, 1], xy[:, 0]] = 2500
    return level + cv2.GaussianBlur(impulses, (0, 0), 2), xy


def measure_fractions(image, xy_px, mask=None):
    noise = np.random.default_rng(0).normal(0, 1.5, image.shape)
    frame = Frame.of(0, 0.0, (image + noise).clip(0, 255).astype(np.uint8), Capture(UM_PER_PX))
    ids, is_true = np.arange(len(xy_px)), np.ones(len(xy_px), bool)
    tracks = Tracks(ids, ids, xy_px * UM_PER_PX, 0.0 * ids, is_true, ~is_true, *[is_true] * 3)
    view = View(0, True, None, (WIDTH * UM_PER_PX, HEIGHT * UM_PER_PX))
    monitor = AreaMonitor(QualitySettings(), 4.5, ImageMask(mask or MaskSettings()))
    excluded_um2 = monitor.measure_excluded_area(frame, view, tracks)
    return {cause: area / view.observed_um2 for cause, area in excluded_um2.items()}


@pytest.mark.parametrize("cell_count", [0, 3, 80])
@pytest.mark.parametrize(
    ("is_lit", "blur_px"),
    [
        (create_disc(320, 240, 240), 3),
        (create_disc(250, 200, 170), 12),
        (create_disc(320, 240, 340), 1),
        (abs(Y - 240) < 180, 0.1),
        (X > 100, 0.1),
    ],
)
def test_unlit_area_equals_true_area(is_lit, blur_px, cell_count):
    image, xy = render_image(is_lit, cell_count, seed=1)
    image *= cv2.GaussianBlur(is_lit.astype(np.float32), (0, 0), blur_px)
    assert measure_fractions(image, xy) == {"unlit": pytest.approx(1 - is_lit.mean(), abs=0.025)}


def test_black_bar_is_excluded_with_its_caption():
    image, xy = render_image(Y >= 60, 40, seed=2)
    image[:60] = 0
    text = cv2.putText(np.zeros(X.shape, np.uint8), "2026-03-14 10:21", (20, 35), 0, 0.6, 255)
    assert measure_fractions(image + text, xy) == {"unlit": pytest.approx(0.125, abs=0.01)}


@pytest.mark.parametrize("cell_count", [2, 60])
@pytest.mark.parametrize("circle", [(300, 200, 110), (0, 0, 260), (700, 240, 300)])
def test_bubble_is_excluded(circle, cell_count):
    x, y, radius = circle
    is_air = create_disc(x, y, radius + 4)
    image, xy = render_image(~is_air, cell_count, seed=3)
    image[is_air & ~create_disc(x, y, radius - 4)] *= 0.4
    fractions = measure_fractions(image, xy)
    assert fractions == {"obstructed": pytest.approx(is_air.mean(), abs=0.02)}


def test_opaque_object_is_excluded():
    is_opaque = (abs(X - 300) < 80) & (abs(Y - 200) < 50)
    image, xy = render_image(~is_opaque, 40, seed=4)
    image[is_opaque] = 15
    assert measure_fractions(image, xy) == {"obstructed": pytest.approx(is_opaque.mean(), abs=0.01)}


def test_defocused_side_is_excluded():
    image, xy = render_image(X >= 0, 120, seed=5)
    image[:, :320] = 120 + 3 * (cv2.GaussianBlur(image, (0, 0), 6)[:, :320] - 120)
    assert measure_fractions(image, xy[xy[:, 0] >= 320]) == {"focus": pytest.approx(0.5, abs=0.02)}


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_excluded_by_shading_rulings_or_chance(seed):
    rng = np.random.default_rng(seed)
    image, xy = render_image(X >= 0, rng.choice([0, 4, 15, 60, 200]), seed)
    glow = np.exp(-(np.hypot(X - 320, Y - 240) ** 2) / (2 * rng.uniform(150, 300) ** 2))
    ruled = np.where((X % 200 < 4) | (Y % 200 < 4), 0.5 * image, image)
    for variant in image, image * glow, image - 120 + 40 * glow, image - 118, ruled:
        assert measure_fractions(variant, xy) == {}


def test_masked_area_is_not_excluded_again_as_unlit():
    image, xy = render_image(X >= 160, 40, seed=6)
    image[:, :160] = 0
    fractions = measure_fractions(image, xy, MaskSettings(exclude=[(0, 0, 80, HEIGHT)]))
    assert fractions == {"mask": 0.125, "unlit": pytest.approx(0.125, abs=0.01)}


@cache
def render_frames():
    scene = Scene(seed=4, cells=36, debris=4, fps=50, width_px=384, height_px=240)
    return tuple(Simulation(scene).frames(2))


def test_concentration_with_black_bar_equals_that_of_cropped_frames(tmp_path):
    cropped = [replace(frame, planes=(frame.pixels[:, :256].copy(),)) for frame in render_frames()]
    padded = [
        replace(frame, planes=(np.pad(frame.pixels, ((0, 0), (0, 128))),)) for frame in cropped
    ]
    expected, summary = summarise_frames(tmp_path, cropped), summarise_frames(tmp_path, padded)
    key = "concentration_million_ml"
    assert summary[key] == pytest.approx(expected[key], rel=0.05)
    assert summary["excluded_area_pct"] == {"unlit": pytest.approx(33.3, abs=1.5)}
    assert expected["excluded_area_pct"] == {}
