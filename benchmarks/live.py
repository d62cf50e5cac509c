"""Frame loss, latency and memory of a live run, with a subscriber in another process.

Pre-rendered frames, played forwards and backwards, pass through the Micro-Manager core, the ring
buffer, the pipeline, the stream and the run directory. Latency is from the camera's delivery of a
frame to the core until the subscriber has decoded that frame's tracks.
"""

import multiprocessing
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgpack
import numpy as np
import psutil
import typer
import zmq

from benchmarks.common import LOOPBACK_ENDPOINT, cycle_ping_pong, time_method, wrap_with_timer
from benchmarks.tables import print_table

RENDERED_PIXEL_COUNT = 64e6
MIN_RENDERED_FRAME_COUNT = 48
STORE_METHOD_NAMES = "add_result", "add_stats", "_flush_queues"
"""The methods of `RunWriter` that count as storage time. The last is its thread's only work."""


def run_subscriber(endpoint: str, frame_count: int, connection) -> None:
    """Send each frame's arrival time and cell count to `connection` when the run stops.

    The times are from `perf_counter`, which is the same clock in all processes.
    """
    arrival_times_s, cell_counts = np.full((2, frame_count), np.nan)
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.subscribe("tracks")
        socket.subscribe("event")
        socket.connect(endpoint)
        while (message := msgpack.unpackb(socket.recv_multipart()[1])).get("kind") != "stopped":
            if "id" in message:
                arrival_times_s[message["frame"]] = time.perf_counter()
                cell_counts[message["frame"]] = len(message["id"])
    connection.send((arrival_times_s, cell_counts))


def print_latencies(analysis_times_s: np.ndarray, latencies_s: np.ndarray) -> None:
    durations_by_name = {
        "analysis": analysis_times_s,
        "latency to subscriber": latencies_s,
        "latency beyond analysis": latencies_s - analysis_times_s,
    }
    rows = (
        [name, *(f"{ms:.2f}" for ms in 1000 * np.nanpercentile(durations_s, [50, 99, 100]))]
        for name, durations_s in durations_by_name.items()
    )
    print_table(["ms", "Median", "99%", "Max"], rows)


def print_memory(memory_mb: list[float], images: list[np.ndarray]) -> None:
    peaks = ", ".join(f"{quarter.max():.0f}" for quarter in np.array_split(memory_mb, 4))
    images_mb = sum(image.nbytes for image in images) / 1e6
    print(f"\nPeak memory by quarter: {peaks} MB, with {images_mb:.0f} of pre-rendered frames.")


def main(
    size: Annotated[str, typer.Option(help="WIDTHxHEIGHT")] = "640x480",
    fps: float = 200,
    duration: float = 60,
    cells: int = 150,
    threads: int | None = None,
    bits: int = 8,
    record: Annotated[bool, typer.Option(help="Also record the frames.")] = False,
) -> None:
    # These imports are local, so that the subscriber's process does not load livetrack.
    from livetrack.acquire.micromanager.cameras import INDEX_TAG, PacedCamera
    from livetrack.core.frame import Frame
    from livetrack.daemon.daemon import Daemon
    from livetrack.simulate.scene import Scene
    from livetrack.simulate.simulation import Simulation
    from livetrack.store.run.reader import Run

    width, height = map(int, size.split("x"))
    scene = Scene(width_px=width, height_px=height, fps=fps, cells=cells, bit_depth=bits)
    simulation = Simulation(scene)
    frame_count = round(duration * fps)
    rendered_count = max(int(RENDERED_PIXEL_COUNT / width / height), MIN_RENDERED_FRAME_COUNT)
    images = [simulation.image(index / fps) for index in range(min(rendered_count, frame_count))]
    delivery_times_s, analysis_times_s = np.full((2, frame_count), np.nan)
    memory_mb: list[float] = []
    cpu_totals_s: Counter[str] = Counter()
    process = psutil.Process()

    class TimedCamera(PacedCamera):
        def start_sequence(self, n, get_buffer):
            for tags in super().start_sequence(n, get_buffer):
                delivery_times_s[tags[INDEX_TAG]] = time.perf_counter()
                yield tags

    def sample_memory(result):
        if result.frame % min(20, frame_count // 8) == 0:
            memory_mb.append(process.memory_info().rss / 1e6)

    def install_timers(daemon):
        pipeline = daemon.session.pipeline
        step = pipeline.step

        def step_timed(frame):
            start_s = time.perf_counter()
            result = step(frame)
            analysis_times_s[frame.index] = time.perf_counter() - start_s
            return result

        pipeline.step = wrap_with_timer(step_timed, cpu_totals_s, "pipeline", time.thread_time)
        for name in STORE_METHOD_NAMES:
            time_method(daemon.store, name, cpu_totals_s, key=name, clock=time.thread_time)

    camera = TimedCamera(
        Frame.of(index, index / fps, image, simulation.capture)
        for index, image in zip(range(frame_count), cycle_ping_pong(images), strict=False)
    )
    with (
        tempfile.TemporaryDirectory() as run_directory,
        Daemon(
            camera, endpoint=LOOPBACK_ENDPOINT, out=run_directory, record=record, threads=threads
        ) as daemon,
    ):
        install_timers(daemon)
        context = multiprocessing.get_context("spawn")
        connection, child_connection = context.Pipe()
        arguments = daemon.endpoint, frame_count, child_connection
        context.Process(target=run_subscriber, args=arguments, daemon=True).start()
        status = daemon.run(wait_for_subscriber=True, on_result=sample_memory)
        arrival_times_s, cell_counts = connection.recv()
        with Run(run_directory) as run:
            saved_count = sum(1 for _ in run.results())
            recorded_count = run.recorded_count
        results_mb = Path(run_directory, "results.bin").stat().st_size / 1e6

    pipeline_cpu_s = cpu_totals_s.pop("pipeline")
    print(
        f"Of {frame_count:,} frames, {status.dropped:,} were lost and "
        f"{np.isfinite(cell_counts).sum():,} were received, with {np.nanmean(cell_counts):,.0f} "
        f"cells each.\n{saved_count:,} results took {results_mb:.0f} MB, and "
        f"{cpu_totals_s.total() / pipeline_cpu_s:.1%} of the pipeline's time to store; "
        f"{recorded_count:,} frames were recorded."
    )
    print_latencies(analysis_times_s, arrival_times_s - delivery_times_s)
    print_memory(memory_mb, images)
    expected_recorded_count = status.frames if record else 0
    if saved_count != status.frames or recorded_count != expected_recorded_count:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
