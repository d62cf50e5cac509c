import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from livetrack.detect.debris.network import (
    CONV1_DILATION,
    CONV2_DILATION,
    DEFAULT_WEIGHTS_PATH,
    DebrisNetwork,
    compute_log_odds,
)
from livetrack.detect.debris.polar_sampling import (
    ANGLE_COUNT,
    RING_COUNT,
    compute_ring_offsets,
    sample_rings,
)
from livetrack.errors import FileFormatError
from tests.support.scenes import render_spots


def compute_reference_log_odds(network, rings, context):
    values = rings.reshape(RING_COUNT, ANGLE_COUNT)
    for layer, dilation in ((network.first, CONV1_DILATION), (network.second, CONV2_DILATION)):
        taps = np.stack([np.roll(values, -k * dilation, axis=1) for k in range(3)], axis=1)
        values = (layer[:, :-1] @ taps.reshape(-1, ANGLE_COUNT) + layer[:, -1:]).clip(0)
    hidden = (network.hidden @ [*values.mean(axis=1), *values.max(axis=1), *context, 1]).clip(0)
    return network.last[0] @ [*hidden, 1]


@pytest.mark.parametrize("rotation", [0, 7])
def test_network_matches_numpy_at_any_rotation(rotation):
    network = DebrisNetwork.load_weights()
    context = np.float32([1, -0.4])
    rings = np.random.default_rng(0).normal(0, 0.3, (5, RING_COUNT, ANGLE_COUNT)).astype(np.float32)
    expected = [compute_reference_log_odds(network, example, context) for example in rings]
    rotated = np.roll(rings, rotation, axis=2).reshape(5, -1)
    np.testing.assert_allclose(compute_log_odds(network, rotated, context), expected, atol=1e-3)


def test_sample_rings_returns_interpolated_pixels_minus_background():
    image = render_spots([(50, 40), (54, 43)], noise=0, sigma=1.5).astype(np.float32)
    offsets = compute_ring_offsets(1.2)
    xy_px = np.array([[50.3, 40.6]])
    x, y = xy_px.T + offsets
    values = (map_coordinates(image, [y, x], order=1) - 100) / 50
    expected = 2 * values / (0.7 + abs(values))
    np.testing.assert_allclose(sample_rings(image, offsets, xy_px, 1 / 50)[0], expected, atol=0.01)


@pytest.mark.parametrize(
    "content",
    [None, b"", b"not a model", DEFAULT_WEIGHTS_PATH.read_bytes()[:5000]],
    ids=["missing", "empty", "text", "truncated"],
)
def test_load_weights_names_invalid_file(tmp_path, content):
    if content is not None:
        (tmp_path / "model.npz").write_bytes(content)
    with pytest.raises(FileFormatError, match=r"model\.npz is not a debris model"):
        DebrisNetwork.load_weights(tmp_path / "model.npz")
