from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import zmq

from livetrack.acquire.push import PushSource
from livetrack.acquire.settings import PushSettings
from livetrack.core.frame import Capture
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.acquire.helpers import read_frames, run_acquisition

PIXELS = np.arange(32 * 48, dtype=np.uint16).reshape(32, 48)


def encode_header(index, t_s, **overrides):
    values = {"v": 1, "frame": index, "t_s": t_s, "shape": [32, 48], "dtype": "uint16"}
    return msgpack.packb(values | overrides)


@contextmanager
def connect_sender(**settings):
    """Yield a running acquisition from a push source, and a function that sends it a message."""
    source = PushSource(PushSettings(endpoint=EPHEMERAL_ENDPOINT, um_per_px=0.5, **settings))
    with (
        run_acquisition(source) as acquisition,
        zmq.Context() as context,
        context.socket(zmq.PUSH) as socket,
    ):
        socket.linger = 0
        socket.connect(source.endpoint)
        yield acquisition, socket.send_multipart


def test_push_source_preserves_pixels_times_and_gaps_across_restart():
    with connect_sender(channel=1) as (acquisition, send_message):
        for index, t_s in [(7, 100), (8, 100.25), (11, 101.0), (0, 0.0), (1, 0.25)]:
            send_message([encode_header(index, t_s), PIXELS, PIXELS + index])
        frames = read_frames(acquisition, 5)
    times_s = [frame.t_s for frame in frames]
    assert [frame.index for frame in frames] == [0, 1, 4, 5, 6]
    assert times_s[:3] == [0, 0.25, 1]
    assert times_s[3] > 1
    assert times_s[4] - times_s[3] == pytest.approx(0.25)
    np.testing.assert_array_equal(frames[1].pixels, PIXELS + 8)


def test_push_source_continues_after_invalid_messages():
    with connect_sender() as (acquisition, send_message):
        for message in (
            [b"hello"],
            [encode_header(0, 0)],
            [encode_header(0, 0), PIXELS[1:]],
            [encode_header(0, float("nan")), PIXELS],
            [encode_header(0, 0, v=2), PIXELS],
            [encode_header(0, 0, dtype="float32"), PIXELS],
            [encode_header(0, 0, shape=[-32, -48]), PIXELS],
            [encode_header(0, 0, shape=[10**6, 10**6]), PIXELS],
            [encode_header(3, 1.0), PIXELS],
        ):
            send_message(message)
        assert [frame.index for frame in read_frames(acquisition, 1)] == [0]
    assert acquisition.error is None
    *_, last_event = acquisition.source.events.drain_events()
    assert "8 so far" in last_event.message


def test_push_settings_reject_non_loopback_endpoint():
    with pytest.raises(ValueError, match="loopback"):
        PushSettings(endpoint="tcp://0.0.0.0:5557", um_per_px=1)


def test_push_source_attaches_stage_roi_and_exposure_to_their_frame():
    settings = {"stage_um": (120.5, -40), "roi_px": (64, 32), "binning": 2, "exposure_ms": 4}
    with connect_sender() as (acquisition, send_message):
        send_message([encode_header(0, 0, stage_um=[float("nan"), 0]), PIXELS])
        send_message([encode_header(0, 0, uncertain=True, **settings), PIXELS])
        send_message([encode_header(1, 0.1), PIXELS + 1])
        first, second = read_frames(acquisition, 2)
    assert (first.capture, first.uncertain) == (Capture(0.5, **settings), True)
    assert (second.capture, second.uncertain) == (Capture(0.5), False)
