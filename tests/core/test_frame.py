import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livetrack.core.frame import Capture, Frame, check_frame_size
from livetrack.errors import InputError

GREY = np.zeros((16, 20), np.uint8)


@given(st.integers(0, 999), st.integers(1, 8), st.floats(-1e4, 1e4), st.floats(0, 500))
def test_capture_conversions_match_documented_formula(corner, binning, stage_um, x):
    capture = Capture(0.3, (corner, 2 * corner), binning, (stage_um, -stage_um))
    xy_um = capture.image_to_sample(np.array([[x, x]]))
    expected = np.array([[corner, 2 * corner]]) + (x + 0.5) * binning - 0.5
    np.testing.assert_allclose(capture.sample_to_sensor(xy_um), expected, atol=1e-6)
    np.testing.assert_allclose(capture.sample_to_image(xy_um), x, atol=1e-6)


@pytest.mark.parametrize("um_per_px", [0, -1, float("nan"), float("inf")])
def test_capture_rejects_invalid_pixel_size(um_per_px):
    with pytest.raises(InputError, match="positive"):
        Capture(um_per_px)


@pytest.mark.parametrize("channels", [3, 4])
def test_frame_converts_colour_to_luma_without_copying_grey(channels):
    colour = np.tile(np.uint8([200, 100, 50, 255][:channels]), (16, 20, 1))
    assert Frame.of(0, 0, colour, Capture(1)).pixels[0, 0] == round(59.8 + 58.7 + 5.7)
    assert Frame.of(0, 0, GREY, Capture(1)).pixels is GREY


@pytest.mark.parametrize(
    ("image", "message"),
    [(GREY.astype(float), "8 or 16"), (np.stack([GREY] * 2, 2), "one plane"), (GREY[:8], "small")],
)
def test_frame_rejects_unsupported_image(image, message):
    with pytest.raises(InputError, match=message):
        Frame.of(0, 0, image, Capture(1))


@pytest.mark.parametrize("size", [(16_385, 16), (9000, 9000)])
def test_frame_size_check_rejects_oversized_frame(size):
    with pytest.raises(InputError, match="limit"):
        check_frame_size(*size)


@pytest.mark.parametrize(
    ("channels", "names"),
    [
        ((), ["channel_0", "channel_1", "channel_2"]),
        (("phase", "", "GFP"), ["phase", "channel_1", "GFP"]),
        (("Gray", "Gray", "Red"), ["Gray_0", "Gray_1", "Red"]),
    ],
)
def test_channel_names_are_unique(channels, names):
    frame = Frame(0, (GREY,) * 3, (0.0, 0.1, 0.2), Capture(1), tracked=1, channels=channels)
    assert (frame.channel_names, frame.t_s) == (names, 0.1)
