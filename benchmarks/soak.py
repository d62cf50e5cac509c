"""Frame loss and memory of a long run and its export: python -m benchmarks.soak [--frames N].

A small field of short tracks passes through the Micro-Manager core, the ring buffer, the pipeline,
the stream and the run directory, while subscribers in another process connect, stall and
disconnect. The timestamps are those of 60 fps, but the camera delivers frames as fast as they are
analysed, so that hours take minutes.
"""

import multiprocessing
import random
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import typer

from benchmarks.common import cycle_ping_pong
from benchmarks.tables import print_row, print_table
from livetrack.stream.client import Client
from livetrack.stream.settings import EPHEMERAL_ENDPOINT

FPS = 60
MAX_PENDING_FRAME_COUNT = 32
MAX_STALLED_CLIENT_COUNT = 3
MAX_MEMORY_GROWTH_FACTOR = 1.05
TOPICS = ("tracks", "stats", "event", "status", "image")


def run_subscribers(endpoint: str, subscriber_counter) -> None:
    """Connect one client per second. Each reads for 0.2 s, stalls, and is closed at random."""
    rng = random.Random(0)
    stalled_clients = []
    while True:
        client = Client(endpoint, TOPICS)
        deadline_s = time.monotonic() + 0.2
        while time.monotonic() < deadline_s:
            client.receive(0.05)
        stalled_clients.append(client)
        subscriber_counter.value += 1
        time.sleep(0.8)
        if len(stalled_clients) > MAX_STALLED_CLIENT_COUNT:
            stalled_clients.pop(rng.randrange(len(stalled_clients))).close()


def run_soak_test(frame_count: int, run_directory: Path):
    """Return the final status, about 200 memory samples in MB, and the number of subscribers."""
    # These imports are local, so that the subscribers' process loads only the client.
    from livetrack.acquire.micromanager.cameras import (
        CHANNEL_TAG,
        INDEX_TAG,
        TIME_TAG,
        PacedCamera,
    )
    from livetrack.core.frame import Frame
    from livetrack.daemon.daemon import Daemon
    from livetrack.simulate.scene import Scene
    from livetrack.simulate.simulation import Simulation

    simulation = Simulation(Scene(width_px=96, height_px=64, cells=5, debris=1, speed=2, fps=FPS))
    images = cycle_ping_pong([simulation.image(index / FPS) for index in range(1200)])
    free_slots = threading.Semaphore(MAX_PENDING_FRAME_COUNT)
    process = psutil.Process()
    memory_mb = []

    class BackpressuredCamera(PacedCamera):
        def start_sequence(self, n, get_buffer):
            for index in range(frame_count):
                free_slots.acquire()
                get_buffer(simulation.shape, simulation.dtype)[:] = next(images)
                yield {INDEX_TAG: index, TIME_TAG: index / FPS, CHANNEL_TAG: 0}

    def handle_result(result):
        free_slots.release()
        if result.frame % (frame_count // 200) == 0:
            memory_mb.append(process.memory_info().rss / 1e6)
        if result.frame == frame_count - 1:
            daemon.stop()

    camera = BackpressuredCamera([Frame.of(0, 0.0, simulation.image(0), simulation.capture)])
    context = multiprocessing.get_context("spawn")
    with Daemon(camera, endpoint=EPHEMERAL_ENDPOINT, out=run_directory, threads=1) as daemon:
        subscriber_counter = context.Value("i")
        subscriber_process = context.Process(
            target=run_subscribers, args=(daemon.endpoint, subscriber_counter), daemon=True
        )
        subscriber_process.start()
        try:
            status = daemon.run(wait_for_subscriber=True, on_result=handle_result)
            return status, memory_mb, subscriber_counter.value
        finally:
            subscriber_process.kill()


def measure_export_memory_mb(*arguments: object) -> float:
    """Run `livetrack export` with `arguments`, and return its peak resident memory."""
    command = [sys.executable, "-m", "livetrack", "export", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0
    return peak_bytes / 1e6


def main(frames: int = 1_000_000) -> None:
    from livetrack.store.run.reader import Run

    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory, "run")
        status, memory_mb, subscriber_count = run_soak_test(frames, run_directory)
        with Run(run_directory) as run:
            saved_count = sum(result.frame == index for index, result in enumerate(run.results()))
        size_mb = sum(path.stat().st_size for path in run_directory.glob("results.*")) / 1e6
        print(
            f"{status.frames:,} frames, {status.dropped} lost, "
            f"{saved_count:,} stored in {size_mb:.0f} MB.\n"
            f"{subscriber_count} subscribers connected."
        )
        first_mb, *_, last_mb = (np.max(tenth) for tenth in np.array_split(memory_mb, 10))
        rows = [
            ["The run's first tenth", f"{first_mb:.0f}"],
            ["Its last tenth", f"{last_mb:.0f} ({last_mb / first_mb - 1:+.1%})"],
        ]
        print_table(["Peak memory", "MB"], rows)
        partial_export_mb = measure_export_memory_mb(
            run_directory, "--frames", f"0-{frames // 10}", "--out", Path(directory, "tenth")
        )
        print_row(["Exporting a tenth", f"{partial_export_mb:.0f}"])
        print_row(["Exporting it all", f"{measure_export_memory_mb(run_directory):.0f}"])
        with (run_directory / "tracks.csv").open("rb") as file:
            print(f"\n{sum(1 for _ in file) - 1:,} tracks")
    if saved_count != frames or last_mb > MAX_MEMORY_GROWTH_FACTOR * first_mb:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
