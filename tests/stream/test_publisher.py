import time
from dataclasses import replace

import msgpack
import numpy as np
import psutil
import pytest
import zmq

from livetrack.errors import NetworkError
from livetrack.motility.grades import GRADES
from livetrack.pipeline.pipeline import Pipeline
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.stream import publisher as publisher_module
from livetrack.stream.publisher import Publisher
from livetrack.stream.settings import EPHEMERAL_ENDPOINT, StreamSettings, validate_loopback_endpoint
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def last_frame_and_result():
    pipeline = Pipeline(threads=1)
    scene = Scene(width_px=256, height_px=192, cells=12, debris=0, bit_depth=12, fps=30)
    *_, last = ((frame, pipeline.step(frame)) for frame in Simulation(scene).frames(1.5))
    return last


@pytest.fixture
def publisher():
    with Publisher(StreamSettings(endpoint=EPHEMERAL_ENDPOINT)) as instance:
        yield instance


@pytest.fixture
def open_subscriber():
    context = zmq.Context()
    sockets = []

    def connect_socket(endpoint, topic, queue_length=1000):
        sockets.append(socket := context.socket(zmq.SUB))
        socket.rcvtimeo, socket.rcvhwm = 10_000, queue_length
        socket.subscribe(topic)
        socket.connect(endpoint)
        return socket

    yield connect_socket
    context.destroy(linger=0)


def test_send_tracks_publishes_parallel_arrays(publisher, open_subscriber, last_frame_and_result):
    _, result = last_frame_and_result
    assert not publisher.has_subscriber()
    socket = open_subscriber(publisher.endpoint, "tracks")
    wait_until(publisher.has_subscriber)
    publisher.send_tracks(result, 3, time.perf_counter() - 0.25)
    topic, body = socket.recv_multipart()
    message = msgpack.unpackb(body)
    cells = result.cells
    assert topic == b"tracks"
    assert 250 <= message.pop("latency_ms") < 5000
    assert any(message["grade"])
    assert message == {
        "v": 1,
        "frame": 44,
        "t_s": 44 / 30,
        "id": list(cells.id),
        "x_px": list(cells.x_px),
        "y_px": list(cells.y_px),
        "grade": [GRADES[code] for code in cells.grade],
        "coasting": list(cells.coasting),
        "stage_um": [0, 0],
        "field": 0,
        "settled": True,
        "dropped": 3,
    }


def test_send_images_copies_pixels_before_buffer_reuse(
    publisher, open_subscriber, last_frame_and_result
):
    frame, _ = last_frame_and_result
    socket = open_subscriber(publisher.image_endpoint, "image")
    while not socket.poll(10):
        buffer = frame.pixels.copy()
        publisher.send_images_throttled(replace(frame, planes=(buffer,)))
        buffer[:] = 0
    _, body, pixels = socket.recv_multipart()
    header = msgpack.unpackb(body)
    image = np.frombuffer(pixels, header["dtype"]).reshape(header["shape"])
    np.testing.assert_array_equal(image, frame.pixels)
    assert (header["v"], header["frame"], header["bit_depth"]) == (1, 44, 12)


def test_send_images_limits_rate(publisher, open_subscriber, last_frame_and_result):
    socket = open_subscriber(publisher.image_endpoint, "")
    while not socket.poll(10):
        publisher.send_images_throttled(last_frame_and_result[0])
    start_s = time.perf_counter()
    image_count = 0
    for _ in range(200):
        publisher.send_images_throttled(last_frame_and_result[0])
        image_count += bool(socket.poll(1) and socket.recv_multipart())
    assert image_count <= 3 + publisher_module.MAX_IMAGE_FPS * (time.perf_counter() - start_s)


def test_send_images_bounds_memory_with_stalled_subscriber(
    publisher, open_subscriber, last_frame_and_result, monkeypatch
):
    monkeypatch.setattr(publisher_module, "MAX_IMAGE_FPS", 1e9)
    monkeypatch.setattr(publisher_module, "MAX_IMAGE_BYTES_PER_S", 1e18)
    frame = replace(last_frame_and_result[0], planes=(np.ones((1024, 2048), np.uint16),))
    socket = open_subscriber(publisher.image_endpoint, "image", queue_length=1)
    while not socket.poll(10):
        publisher.send_images_throttled(frame)
    initial_bytes = psutil.Process().memory_info().rss
    for _ in range(200):
        publisher.send_images_throttled(frame)
    assert psutil.Process().memory_info().rss - initial_bytes < 20 * frame.pixels.nbytes


def test_publisher_names_port_in_use(publisher):
    with pytest.raises(NetworkError, match=f"{publisher.endpoint}: the port is in use.*`endpoint`"):
        Publisher(StreamSettings(endpoint=publisher.endpoint))


def test_validate_loopback_endpoint_normalizes_aliases():
    assert validate_loopback_endpoint("tcp://localhost:*") == "tcp://127.0.0.1:0"
    assert validate_loopback_endpoint("tcp://127.0.0.2:65535") == "tcp://127.0.0.2:65535"


@pytest.mark.parametrize(
    "endpoint",
    [
        "tcp://*:1",
        "tcp://0.0.0.0:1",
        "tcp://127.0.0.1.invalid:1",
        "tcp://eth0;127.0.0.1:1",
        "tcp://127.0.0.999:1",
        "tcp://127.0.0.1:65536",
        "ipc://stream",
        "5555",
    ],
)
def test_validate_loopback_endpoint_rejects_other_endpoints(endpoint):
    with pytest.raises(ValueError, match=r"tcp://127\.0\.0\.1|127\.0\.0\.999"):
        validate_loopback_endpoint(endpoint)


def test_tracks_message_carries_speeds_and_intensities_on_request(
    last_frame_and_result, open_subscriber
):
    _, result = last_frame_and_result
    intensities = np.arange(len(result.tracks), dtype=np.float32)
    intensities[result.tracks.cell_mask.argmax()] = np.nan
    result = replace(result, intensities={"GFP": intensities})
    settings = StreamSettings(endpoint=EPHEMERAL_ENDPOINT, speeds=True, intensities=True)
    with Publisher(settings) as publisher:
        subscriber = open_subscriber(publisher.endpoint, "tracks")
        wait_until(publisher.has_subscriber)
        publisher.send_tracks(result, 0, time.perf_counter())
        message = msgpack.unpackb(subscriber.recv_multipart()[1])
    assert message["intensities"] == {"GFP": [None, *intensities[result.tracks.cell_mask][1:]]}
    assert any(message["vsl_um_s"])
    for name in "vcl_um_s", "vsl_um_s", "vap_um_s":
        np.testing.assert_array_equal(np.array(message[name], float), result.latest(name))
