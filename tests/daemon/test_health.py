"""Latency, overload and the Prometheus metrics of a live run."""

import http.client
import time
from contextlib import closing
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from livetrack.daemon.daemon import Daemon
from livetrack.profile import Profile
from livetrack.stream.settings import EPHEMERAL_ENDPOINT, StreamSettings
from tests.daemon.test_daemon import SCENE, collect_messages


def test_status_topic_and_metrics_agree_with_tracks():
    stream = StreamSettings(endpoint=EPHEMERAL_ENDPOINT, prometheus_port=0)
    with Daemon(Profile(simulation=SCENE, stream=stream)) as daemon:
        _, messages = collect_messages(daemon, 0.5, topics=("tracks", "status"))
        with closing(http.client.HTTPConnection(urlsplit(daemon.metrics_url).netloc)) as server:
            server.request("GET", "/metrics")
            families = text_string_to_metric_families(server.getresponse().read().decode())
    metrics = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    last = messages["status"][-1]
    assert (last.state, last.frames, last.dropped, last.queue_frames) == ("stopped", 25, 0, 0)
    # The status measures latency just after the tracks are sent, so it is slightly higher.
    latencies_ms = sorted(message.latency_ms for message in messages["tracks"])
    assert latencies_ms[12] <= last.latency_p50_ms <= last.latency_p95_ms <= last.latency_p99_ms
    assert last.latency_p99_ms >= latencies_ms[-1]
    assert metrics["livetrack_frames_total",] == 25
    assert metrics["livetrack_latency_seconds", "0.95"] == last.latency_p95_ms / 1000


def test_overload_skips_images_before_dropping_frames():
    def delay_analysis(result):
        if result.frame == 10:
            while len(ring) < 40:
                time.sleep(0.01)
        elif len(ring):
            time.sleep(0.005)

    with Daemon(Profile(simulation=SCENE, buffer_frames=64), endpoint=EPHEMERAL_ENDPOINT) as daemon:
        ring = ()
        stream_sink = daemon.components.stream_sink
        publish_updates = stream_sink.publish_updates

        def capture_ring_buffer(acquisition):
            nonlocal ring
            ring = acquisition.ring_buffer
            publish_updates(acquisition)

        stream_sink.publish_updates = capture_ring_buffer
        status, messages = collect_messages(daemon, 2.0, on_result=delay_analysis)
    assert (status.frames, status.dropped) == (100, 0)
    assert [event.kind for event in messages["event"]] == ["overload", "stopped"]
    image_frames = {image.frame for image in messages["image"]}
    assert not image_frames & set(range(11, 50))
    assert max(image_frames) > 50
