"""A Prometheus endpoint for the status of a run, on the loopback interface."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from socket import socket

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from livetrack.daemon.state import Status
from livetrack.errors import NetworkError
from livetrack.stream.admission import MAX_CONNECTIONS


class _StatusCollector(Collector):
    """Reads the status on each scrape, so that it adds no work to the analysis thread."""

    def __init__(self, get_status: Callable[[], Status]) -> None:
        self._get_status = get_status

    def collect(self) -> Iterator[Metric]:
        status = self._get_status()
        for name, description, count in (
            ("frames", "Frames analysed.", status.frames),
            ("dropped_frames", "Frames acquired but not analysed.", status.dropped),
            ("unsaved_frames", "Frames whose results were not saved.", status.unsaved),
            ("camera_reopens", "Times that the camera was reopened.", status.reopened),
        ):
            yield CounterMetricFamily(f"livetrack_{name}", description, count)
        for name, description, value in (
            ("running", "1 while the source is started and healthy.", status.state == "running"),
            ("overloaded", "1 while optional work is skipped.", status.overloaded),
            ("recording", "1 while frames are being recorded.", status.recording),
            ("frames_per_second", "Frames analysed per second.", status.fps),
            ("queue_frames", "Frames waiting for analysis.", status.queue_frames),
            ("queue_capacity_frames", "Capacity of the frame queue.", status.queue_capacity),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"livetrack_{name}", description, float(value))
        latency = GaugeMetricFamily(
            "livetrack_latency_seconds",
            "Time from the arrival of a frame to the publication of its tracks.",
            labels=["quantile"],
        )
        for quantile, latency_ms in (
            ("0.5", status.latency_p50_ms),
            ("0.95", status.latency_p95_ms),
            ("0.99", status.latency_p99_ms),
        ):
            if latency_ms is not None:
                latency.add_metric([quantile], latency_ms / 1000)
        yield latency


@contextmanager
def serve_metrics(port: int, get_status: Callable[[], Status]) -> Iterator[str]:
    """Serve the metrics for the duration of the block, and yield their URL.

    Args:
        port: The TCP port, or 0 for any free one.
        get_status: Called on the server's thread for each scrape.
    """
    registry = CollectorRegistry()
    registry.register(_StatusCollector(get_status))
    try:
        server, thread = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise NetworkError(
            f"Cannot serve metrics on port {port}: {error.strerror}; choose another "
            "stream.prometheus_port."
        ) from error
    connections: list[socket] = []

    def admit_connection(connection: socket, _: object) -> bool:
        """Refuse an excess connection, as idle ones could use up the run's file descriptors."""
        connections[:] = [entry for entry in connections if entry.fileno() >= 0] + [connection]
        return len(connections) <= MAX_CONNECTIONS

    server.verify_request = admit_connection  # type: ignore[assignment, method-assign]
    try:
        yield f"http://127.0.0.1:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
