from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from livetrack.detect.cells.network import SHIPPED_MODEL_PATH, CellNetwork, normalize_image
from livetrack.errors import ConfigurationError, FileFormatError, LimitError
from livetrack.simulate.scene import DebrisMix, Mix, Optics, Scene
from livetrack.simulate.simulation import Simulation

REPOSITORY = Path(__file__).parents[2]
HEAD_UM = 4.5


@pytest.fixture(scope="module")
def network():
    return CellNetwork()


def detect_scene(network, **values):
    """Return the observations of a scene's first frame with a score above 0.5, and its truth."""
    scene = Scene(**values)
    simulation = Simulation(scene)
    cells = network.detect_cells(simulation.image(0), HEAD_UM / scene.um_per_px, 0.5)
    return cells, simulation.truth(0)


def match_points(found_px, expected_px, radius_px):
    is_far = cdist(found_px, expected_px) > radius_px
    found_rows, expected_rows = linear_sum_assignment(is_far)
    is_match = ~is_far[found_rows, expected_rows]
    return found_rows[is_match], expected_rows[is_match]


def compute_f_score(cells, truth, radius_px=4):
    return 2 * len(match_points(cells.xy_px, truth.xy_px, radius_px)[0]) / (len(cells) + len(truth))


@pytest.mark.parametrize("optics", get_args(Optics))
def test_detect_cells_finds_heads_in_any_optics(network, optics):
    assert compute_f_score(*detect_scene(network, optics=optics, noise=0.01)) > 0.85


@pytest.mark.parametrize("um_per_px", [0.23, 0.5, 0.8])
def test_detect_cells_returns_position_and_direction_in_input_pixels(network, um_per_px):
    cells, truth = detect_scene(network, um_per_px=um_per_px, width_px=613, height_px=451, cells=20)
    rows, truth_rows = match_points(cells.xy_px, truth.xy_px, 2 / um_per_px)
    errors_um = (cells.xy_px[rows] - truth.xy_px[truth_rows]) * um_per_px
    assert len(rows) >= 16
    assert np.abs(errors_um.mean(axis=0)).max() < 0.15
    assert np.median(np.hypot(*errors_um.T)) < 0.3
    assert np.median(np.cos(cells.direction_rad[rows] - truth.angle_rad[truth_rows])) > 0.95


@pytest.mark.parametrize("symmetry_index", range(1, 8))
def test_detect_cells_returns_input_coordinates_for_any_symmetry(network, symmetry_index):
    scene = Scene(optics="positive_phase", width_px=251, height_px=190, cells=12, noise=0.005)
    simulation = Simulation(scene)
    truth = simulation.truth(0)
    cells = network.detect_cells(simulation.image(0), 9, 0.5, symmetry_index)
    rows, truth_rows = match_points(cells.xy_px, truth.xy_px, 4)
    assert len(rows) >= 0.75 * len(truth)
    assert np.median(np.hypot(*(cells.xy_px[rows] - truth.xy_px[truth_rows]).T)) < 0.6
    assert np.median(np.cos(cells.direction_rad[rows] - truth.angle_rad[truth_rows])) > 0.95
    expected_map = network.detect_cells(simulation.image(0), 9).tail_map
    assert 0.75 < np.corrcoef(cells.tail_map.ravel(), expected_map.ravel())[0, 1] < 1


@pytest.mark.parametrize("size", [0.65, 1.0, 1.5])
def test_length_estimate_converges_when_nominal_length_is_wrong(network, size):
    simulation = Simulation(Scene(optics="positive_phase", size=size, cells=30))
    pixels = simulation.image(0)
    cells = network.detect_cells(pixels, 9, 0.5)
    assert compute_f_score(cells, simulation.truth(0)) > 0.8
    # One estimate is biased towards the nominal length.
    for _ in range(3):
        cells = network.detect_cells(pixels, float(np.median(cells.head_length_px)), 0.5)
    assert np.median(cells.head_length_px) == pytest.approx(9 * size, rel=0.2)


def test_detect_cells_separates_touching_heads(network):
    scene = Scene(optics="positive_phase", cells=1, debris=0, mix=Mix(immotile=1), noise=0.005)
    simulation = Simulation(scene.model_copy(update={"width_px": 200, "height_px": 200}))
    truth = simulation.truth(0)
    offset_px = 3.5 * np.array([-np.sin(truth.angle_rad[0]), np.cos(truth.angle_rad[0])])
    expected_px = np.array([100 - offset_px, 100 + offset_px])
    first, second = (
        simulation.image(0, tuple((truth.xy_px[0] - xy_px) * scene.um_per_px))
        for xy_px in expected_px
    )
    cells = network.detect_cells(np.minimum(first, second), 9, 0.3)
    assert len(match_points(cells.xy_px, expected_px, 2)[0]) == 2


@pytest.mark.parametrize("optics", ["phase_contrast", "positive_phase", "negative_phase"])
def test_tail_score_distinguishes_cells_from_ovals(network, optics):
    cells, _ = detect_scene(network, optics=optics, cells=30, debris=0, mix=Mix(immotile=1))
    scene = Scene(optics=optics, cells=0, debris=30, debris_mix=DebrisMix(oval=1))
    ovals = network.detect_cells(Simulation(scene).image(0), 9, 0.2)
    assert len(ovals) >= 15
    assert np.mean(cells.tail_score[:, None] > ovals.tail_score) > 0.95
    assert np.median(cells.tail_score) > 0.8


def test_tail_map_follows_rendered_tails(network):
    simulation = Simulation(Scene(optics="positive_phase", um_per_px=0.3, cells=15, noise=0.005))
    cells = network.detect_cells(simulation.image(0), HEAD_UM / 0.3)
    y, x = np.nonzero(cells.tail_map > 0.5)
    x, y = ((np.column_stack([x, y]) + 0.5) * cells.tail_map_scale_xy).astype(int).T
    is_near_tail = cv2.dilate(simulation.render_tail_mask(0), np.ones((5, 5))) > 0.5
    assert len(x) > 300
    assert is_near_tail[y, x].mean() > 0.9


@pytest.mark.parametrize(
    "values",
    [
        {"noise": 0},
        {"noise": 0.1},
        {"optics": "confocal"},
        {"bubbles": 3, "captions": 3, "field_stop": True},
    ],
)
def test_detect_cells_finds_no_tailed_cell_in_empty_field(network, values):
    cells, _ = detect_scene(network, cells=0, debris=0, **values)
    assert (cells.tail_score > 0.5).sum() == 0


def test_detect_cells_rarely_takes_lines_for_cells(network):
    lines = {"scratches": 8, "fibres": 3, "ruling_um": 100, "jpeg_quality": 60}
    cells, _ = detect_scene(network, cells=0, debris=0, **lines)
    assert (cells.tail_score > 0.5).sum() <= 1


def test_detect_cells_is_independent_of_bit_depth_and_thread(network):
    pixels = Simulation(Scene()).image(0)
    expected = network.detect_cells(pixels, 9)
    images = [pixels, pixels.astype(np.uint16) * 256, pixels / 256] * 2
    with ThreadPoolExecutor(3) as executor:
        for cells in executor.map(network.detect_cells, images, [9] * len(images)):
            np.testing.assert_allclose(cells.xy_px, expected.xy_px, atol=1e-3)
            np.testing.assert_allclose(cells.head_score, expected.head_score, atol=1e-3)
    assert np.all(np.diff(expected.head_score) <= 0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (17, 31)])
@pytest.mark.parametrize("value", [0, 255])
def test_detect_cells_returns_empty_columns_for_uniform_image(network, shape, value):
    cells = network.detect_cells(np.full(shape, value, np.uint8), 12)
    assert cells.xy_px.shape == (0, 2)
    assert cells.tail_map.max() < 0.5


def test_normalize_image_does_not_amplify_quantization_noise():
    image = 200 + (np.random.default_rng(0).random((100, 100)) < 0.02).astype(np.float32)
    assert np.abs(normalize_image(image)).max() < 0.7


@pytest.mark.parametrize(
    ("shape", "arguments", "error", "message"),
    [
        ((9, 9, 3), (9,), ConfigurationError, "pixels"),
        ((9, 9), (0,), ConfigurationError, "head_length_px"),
        ((9, 9), (np.nan,), ConfigurationError, "head_length_px"),
        ((9, 9), (9, 1), ConfigurationError, "min_head_score"),
        ((500, 500), (0.1,), LimitError, "pixel size"),
    ],
)
def test_detect_cells_rejects_invalid_arguments(network, shape, arguments, error, message):
    with pytest.raises(error, match=message):
        network.detect_cells(np.zeros(shape, np.uint8), *arguments)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (REPOSITORY / "missing.onnx", "no model file"),
        (SHIPPED_MODEL_PATH.with_suffix(".npz"), "ONNX Runtime can load"),
        (REPOSITORY / "training/folds/embryo/plain.onnx", "not a whole-cell model"),
    ],
)
def test_cell_network_rejects_other_files(path, message):
    with pytest.raises(FileFormatError, match=message):
        CellNetwork(path)
