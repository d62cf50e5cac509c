import numpy as np
import pytest

from benchmarks.trials.reference_gmm import compute_reference_masks
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background import BACKGROUND_MODELS
from livetrack.detect.background.gmm import GaussianMixture
from tests.support.scenes import render_spots

SERIAL_EXECUTOR = RangeExecutor(1)
FOR_EACH_MODEL = pytest.mark.parametrize("name", BACKGROUND_MODELS)


def segment_images(model, images, executor=SERIAL_EXECUTOR, gain=1.0):
    masks = np.empty(np.shape(images), np.uint8)
    for image, mask in zip(images, masks, strict=True):
        model.segment_foreground(image.astype(np.float32), gain, 1 / 60, mask, executor)
    return masks


def render_moving_and_stationary_head(frame_count):
    return [
        render_spots([(20 + 3 * index, 40), (100, 120)], seed=index).astype(np.float32)
        for index in range(frame_count)
    ]


@FOR_EACH_MODEL
def test_model_marks_only_moving_head_as_foreground(name):
    first_image, *images = render_moving_and_stationary_head(60)
    mask = segment_images(BACKGROUND_MODELS[name](first_image, 2.0), images)[-1]
    assert mask[40, 20 + 3 * 59]
    assert mask[116:125, 96:105].mean() < 0.1
    assert mask[60:100].mean() < 0.02


@FOR_EACH_MODEL
def test_model_ignores_illumination_change_with_compensating_gain(name):
    first_image, *images = render_moving_and_stationary_head(30)
    model = BACKGROUND_MODELS[name](first_image, 2.0)
    segment_images(model, images[:-1])
    (mask,) = segment_images(model, [images[-1] * 1.5], gain=1 / 1.5)
    assert mask[60:100].mean() < 0.02


@FOR_EACH_MODEL
def test_model_returns_same_masks_with_two_threads(name):
    rng = np.random.default_rng(0)
    first_image, *images = rng.normal(100, 3, (6, 1000, 1000)).astype(np.float32)
    executor = RangeExecutor(2)
    serial_masks = segment_images(BACKGROUND_MODELS[name](first_image, 2.0), images)
    parallel_masks = segment_images(BACKGROUND_MODELS[name](first_image, 2.0), images, executor)
    executor.close()
    assert np.array_equal(serial_masks, parallel_masks)
    assert np.any(serial_masks)


def test_mixture_matches_reference_for_multimodal_pixels():
    rng = np.random.default_rng(0)
    levels = rng.choice([50, 90, 140, 200], (400, 2, 70), p=[0.55, 0.3, 0.1, 0.05])
    levels[:110] = 50  # While the rate is 1/n, new components tie and their order is arbitrary.
    images = rng.normal(levels, 3).astype(np.float32)
    actual = segment_images(GaussianMixture(images[0], 2.0), images[1:])
    expected = compute_reference_masks(images, 2.0)
    assert 0.1 < expected.mean() < 0.5
    assert np.mean(actual == expected) > 0.999


def test_mixture_matches_reference_for_mostly_static_pixels():
    rng = np.random.default_rng(1)
    is_occluded = rng.random((400, 1, 70)) < 0.01
    is_occluded[:110] = False
    levels = np.linspace(50, 60, 400)[:, None, None] + 40 * is_occluded
    images = rng.normal(levels, 3).astype(np.float32)
    actual = segment_images(GaussianMixture(images[0], 2.0), images[1:])
    expected = compute_reference_masks(images, 2.0)
    assert 2 * np.sum(actual & expected) / (actual.sum() + expected.sum()) > 0.99


@pytest.mark.parametrize("dt_s", [1e-4, 1 / 60, 1e3])
def test_mixture_stays_finite_for_extreme_rates_and_levels(dt_s):
    images = np.random.default_rng(0).choice([0, 1, 3e4, 65535], (200, 3, 21)).astype(np.float32)
    images[100:] = 0
    model = GaussianMixture(images[0], 0.5)
    mask = np.empty((3, 21), np.uint8)
    for image in images:
        model.segment_foreground(image, 1.0, dt_s, mask, SERIAL_EXECUTOR)
    assert np.isfinite(model.state).all()
    assert not mask.any() or dt_s < 1
