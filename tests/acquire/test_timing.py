import pytest

from livetrack.acquire.timing import FrameTimestamp, SequenceUnwrapper


@pytest.mark.parametrize(
    ("timestamp", "expected"),
    [
        pytest.param(FrameTimestamp(15, 0.15, 100.15), (15, 0.15), id="jump without restart"),
        pytest.param(FrameTimestamp(0, 0.01, 100.3), (30, 0.3), id="counter and clock"),
        pytest.param(FrameTimestamp(0, 0.3, 100.3), (30, 0.3), id="counter only"),
        pytest.param(FrameTimestamp(10, 0.0, 100.1), (10, 0.1), id="clock only"),
        pytest.param(FrameTimestamp(20, 0.02, 100.5), (50, 0.5), id="new index above old"),
    ],
)
def test_unwrapper_estimates_lost_frames_after_camera_restart(timestamp, expected):
    unwrapper = SequenceUnwrapper()
    for index in range(10):
        unwrapper.unwrap_timestamp(FrameTimestamp(index, index / 100, 100 + index / 100))
    assert unwrapper.unwrap_timestamp(timestamp) == pytest.approx(expected)
    next_timestamp = FrameTimestamp(
        timestamp.frame_index + 1, timestamp.timestamp_s + 0.01, timestamp.arrived_s + 0.01
    )
    expected_index, expected_s = expected
    assert unwrapper.unwrap_timestamp(next_timestamp) == pytest.approx(
        (expected_index + 1, expected_s + 0.01)
    )


def test_unwrapper_loses_no_frame_after_expected_restart():
    unwrapper = SequenceUnwrapper()
    unwrapper.unwrap_timestamp(FrameTimestamp(9, 0.09, 100.0))
    unwrapper.expect_restart()
    assert unwrapper.unwrap_timestamp(FrameTimestamp(0, 0.0, 102.0)) == pytest.approx((10, 2.09))
    assert unwrapper.restart_count == 0


def test_unwrapper_concatenates_independent_series_from_zero():
    unwrapper = SequenceUnwrapper(has_independent_series=True)
    timestamps = [(7, 50.0, 100.0), (9, 50.5, 100.5), (0, 3.0, 104.5), (1, 3.0, 104.5)]
    indices, times_s = zip(
        *(unwrapper.unwrap_timestamp(FrameTimestamp(*values)) for values in timestamps), strict=True
    )
    assert indices == (0, 2, 3, 4)
    assert times_s == pytest.approx((0, 0.5, 4.5, 4.501))
