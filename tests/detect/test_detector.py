import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, zoom
from scipy.spatial.distance import cdist

from livetrack.core.detections import ELONGATION_COS, ELONGATION_SIN
from livetrack.core.frame import Capture
from livetrack.core.threads import RangeExecutor
from livetrack.detect.binning import BinnedImage
from livetrack.detect.builtin import DETECTOR_FACTORIES
from livetrack.detect.dog import DifferenceOfGaussians
from livetrack.detect.settings import BUILTIN_DETECTORS, DetectSettings
from livetrack.errors import ConfigurationError, LimitError
from tests.support.scenes import make_frame, render_spots

EXECUTOR = RangeExecutor(1)
HEADS_PX = np.array([(40.3, 30.8), (120.5, 80.1), (200.9, 130.4), (60.0, 120.6)])


def detect_frames(frames, **options):
    settings = DetectSettings(**options)
    detector = DETECTOR_FACTORIES[settings.detector](settings, EXECUTOR, None)
    return [detector.detect(frame) for frame in frames]


def render_frames(positions_px, **options):
    return [
        make_frame(index, render_spots(xy_px, seed=index, **options))
        for index, xy_px in enumerate(positions_px)
    ]


def compute_errors_px(detections, true_xy_px, um_per_px=0.5):
    assert len(detections) == len(true_xy_px)
    return cdist(true_xy_px, detections.xy_um / um_per_px).min(axis=1)


def test_detector_factories_match_builtin_names():
    assert tuple(DETECTOR_FACTORIES) == BUILTIN_DETECTORS


@given(st.integers(16, 70), st.integers(16, 70), st.sampled_from([1.0, 0.5, 1 / 3, 0.25]))
def test_binning_and_filter_match_numpy_and_scipy(height, width, um_per_px):
    pixels = np.random.default_rng(0).uniform(0, 255, (height, width))
    frame = make_frame(0, pixels, capture=Capture(um_per_px))
    image = BinnedImage(frame, 4.5)
    image.load_frame(frame, EXECUTOR)
    factor = round(1 / um_per_px)
    row_count, column_count = height // factor, width // factor
    cropped = frame.pixels[: row_count * factor, : column_count * factor]
    blocks = cropped.reshape(row_count, factor, column_count, factor)
    np.testing.assert_allclose(image.pixels, blocks.mean(axis=(1, 3)), rtol=1e-5)
    if min(row_count, column_count) >= 11:
        dog_filter = DifferenceOfGaussians(image)
        dog_filter.compute_response(EXECUTOR)
        narrow = gaussian_filter(image.pixels, 1.3, radius=5)
        even = np.pad(image.pixels, ((0, row_count % 2), (0, column_count % 2)), "edge")
        halved = even.reshape(len(even) // 2, 2, -1, 2).mean(axis=(1, 3))
        blurred = gaussian_filter(halved, np.sqrt(4.0**2 - 1) / 2, radius=5)
        wide = zoom(blurred, 2, order=1, mode="nearest", grid_mode=True)[:row_count, :column_count]
        np.testing.assert_allclose(dog_filter.response, narrow - wide, atol=1e-3)


@pytest.mark.parametrize("um_per_px", [0.5, 0.8, 1.0, 1.5])
def test_filter_is_within_one_percent_of_full_resolution_gaussians(um_per_px):
    frame = make_frame(0, render_spots(HEADS_PX), capture=Capture(um_per_px))
    image = BinnedImage(frame, 4.5)
    image.load_frame(frame, EXECUTOR)
    dog_filter = DifferenceOfGaussians(image)
    dog_filter.compute_response(RangeExecutor(2))
    narrow, wide = (
        gaussian_filter(image.pixels, sigma * image.px_per_unit, radius=11) for sigma in (1.3, 4)
    )
    expected = narrow - wide
    np.testing.assert_allclose(dog_filter.response, expected, atol=0.01 * abs(expected).max())


@pytest.mark.parametrize("sigma", [1, 5, 40])
def test_estimate_noise_ignores_cells(sigma):
    pixels = render_spots(HEADS_PX, 2000, level=1000, noise=sigma, shape=(300, 400))
    frame = make_frame(0, pixels, dtype=np.uint16, capture=Capture(1.0))
    image = BinnedImage(frame, 4.5)
    image.load_frame(frame, EXECUTOR)
    assert image.estimate_noise() == pytest.approx(sigma, rel=0.1)


@pytest.mark.parametrize("contrast", [100, -70])
@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 16), (np.uint16, 250)])
def test_detector_locates_stationary_heads_to_subpixel_accuracy_in_first_frame(
    contrast, dtype, scale
):
    frame = make_frame(0, render_spots(HEADS_PX, contrast) * scale, dtype=dtype)
    (detections,) = detect_frames([frame])
    assert compute_errors_px(detections, HEADS_PX).max() < 0.12


@pytest.mark.parametrize("um_per_px", [0.2, 0.3, 0.65, 0.8, 1.3])
def test_detector_locates_heads_at_any_pixel_size(um_per_px):
    true_xy_px = HEADS_PX / 2 / um_per_px
    shape = round(80 / um_per_px), round(120 / um_per_px)
    image = render_spots(true_xy_px, shape=shape, sigma=1.3 / um_per_px)
    (detections,) = detect_frames([make_frame(0, image, capture=Capture(um_per_px))])
    assert compute_errors_px(detections, true_xy_px, um_per_px).max() * um_per_px < 0.15


def test_detector_returns_sample_coordinates_with_roi_and_binning():
    capture = Capture(0.25, roi_px=(100, 40), binning=2, stage_um=(1000, -50))
    (detections,) = detect_frames([make_frame(0, render_spots(HEADS_PX), capture=capture)])
    sensor_px = (100, 40) + (HEADS_PX + 0.5) * 2 - 0.5
    assert cdist(sensor_px * 0.25 + (1000, -50), detections.xy_um).min(axis=1).max() < 0.06


def test_elongation_encodes_long_axis():
    direction = np.array([np.cos(0.5), np.sin(0.5)])
    image = render_spots([(100, 80) + offset * direction for offset in (-3, 0, 3)], 50)
    (detections,) = detect_frames([make_frame(0, image)])
    features = detections.features[0]
    angle_rad = np.arctan2(features[ELONGATION_SIN], features[ELONGATION_COS]) / 2
    assert angle_rad == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("detector", BUILTIN_DETECTORS)
@pytest.mark.parametrize("noise", [0, 0.4, 3, 20])
def test_detector_returns_nothing_for_blank_field(detector, noise):
    frames = render_frames([[]] * 12, noise=noise)
    assert sum(map(len, detect_frames(frames, detector=detector))) == 0


@pytest.mark.parametrize("detector", BUILTIN_DETECTORS)
def test_detector_locates_moving_heads(detector):
    positions_px = [HEADS_PX * (0.4, 1) + (3 * index, 0) for index in range(40)]
    detections = detect_frames(render_frames(positions_px, sigma=3.2), detector=detector)[-1]
    assert compute_errors_px(detections, positions_px[-1]).max() < 2


def test_detector_takes_polarity_from_moving_heads_despite_darker_debris():
    debris_px = [(20 + 25 * column, 140) for column in range(8)]
    heads_px = [[(20 + 3 * index, y) for y in (25, 60, 95)] for index in range(40)]
    frames = render_frames([xy + debris_px for xy in heads_px], contrast=[70] * 3 + [-80] * 8)
    detections = detect_frames(frames)[-1]
    assert cdist(heads_px[-1], detections.xy_um * 2).min(axis=1).max() < 0.3
    assert cdist(debris_px, detections.xy_um * 2).min() > 5


def test_joint_detector_accepts_faint_head_only_if_moving():
    positions_px = [[*HEADS_PX, (20 + 3 * index, 55), (170, 25)] for index in range(30)]
    frames = render_frames(positions_px, contrast=[120] * 4 + [30, 30])
    assert compute_errors_px(detect_frames(frames)[-1], positions_px[-1][:-1]).max() < 0.6
    assert len(detect_frames(frames, detector="dog")[-1]) == len(HEADS_PX)


def test_detector_has_no_false_detection_when_stationary_cell_starts_moving():
    path_px = [(30 + 4 * max(index - 150, 0), 80) for index in range(190)]
    frames = [
        make_frame(index, render_spots([xy_px], seed=index % 20, shape=(120, 220)))
        for index, xy_px in enumerate(path_px)
    ]
    for detections, xy_px in zip(detect_frames(frames), path_px, strict=True):
        assert compute_errors_px(detections, [xy_px]).max() < 0.3


def test_detector_has_no_false_detection_during_flicker():
    gains = [1.0] * 10 + [1.1, 0.9, 1.4, 1.0, 0.5, 1.0] + [0.6] * 10
    outputs = detect_frames(
        make_frame(index, render_spots(HEADS_PX, seed=index) * gain)
        for index, gain in enumerate(gains)
    )
    assert all(compute_errors_px(detections, HEADS_PX).max() < 0.3 for detections in outputs)
    step_indices = [index for index, output in enumerate(outputs) if output.has_light_changed]
    assert step_indices == [12, 13, 14, 15, 16]


def test_detector_locates_heads_next_to_very_bright_object():
    heads_px = [*HEADS_PX, (160, 30), (20, 75)]
    image = render_spots([*heads_px, (205, 70)], [200] * 6 + [5000], level=500)
    (detections,) = detect_frames([make_frame(0, image, dtype=np.uint16)])
    assert cdist(heads_px, detections.xy_um * 2).min(axis=1).max() < 0.3


@pytest.mark.parametrize("um_per_px", [1e-4, 6.5])
def test_detector_rejects_implausible_pixel_size(um_per_px):
    with pytest.raises(ConfigurationError, match="Check `um_per_px`"):
        detect_frames([make_frame(0, render_spots([]), capture=Capture(um_per_px))])


def test_detector_rejects_frame_with_too_many_objects():
    tile = render_spots([(4, 4)], shape=(8, 8), sigma=1.3, noise=0)
    frame = make_frame(0, np.tile(tile, (170, 170)), capture=Capture(1.0))
    with pytest.raises(LimitError, match="exceeds the limit of 25,000"):
        detect_frames([frame], heads="bright")
