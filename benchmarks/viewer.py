"""The viewer's frame rate and latency, and the effect of a slow viewer on the daemon.

The daemon runs in a separate process, and plays pre-rendered frames. The viewer draws the whole
live page. Latency is from the camera's acquisition of an image until it has been painted.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.common import LOOPBACK_ENDPOINT, cycle_ping_pong
from benchmarks.tables import print_table

STALLS_S = {"Normal": 0.0, "Stalled for 0.2 s after each frame": 0.2}
WARM_UP_S = 3


class PaintRecord(NamedTuple):
    time_s: float
    cell_count: int


class PaintRecorder:
    """A hook in an image view that records the first paint of each frame, then sleeps `stall_s`."""

    def __init__(self, image_view) -> None:
        self.records: dict[float, PaintRecord] = {}
        """Records by frame time."""
        self.stall_s = 0.0
        self._image_view = image_view
        self._draw_foreground = image_view.drawForeground
        image_view.drawForeground = self._draw_and_record

    def _draw_and_record(self, *arguments) -> None:
        self._draw_foreground(*arguments)
        frame = self._image_view.display_frame
        if frame and frame.image and frame.cells.t_s not in self.records:
            self.records[frame.cells.t_s] = PaintRecord(time.perf_counter(), len(frame.cells.id))
            time.sleep(self.stall_s)


def run_daemon(side_px: int, cell_count: int, fps: float, connection) -> None:
    """Send the endpoint. Then answer True with the dropped count and time origin; stop at False."""
    # All livetrack and Qt imports are local, so that each process loads only what it uses.
    from livetrack.acquire.micromanager.cameras import PacedCamera
    from livetrack.core.frame import Frame
    from livetrack.daemon.daemon import Daemon
    from livetrack.simulate.scene import Scene
    from livetrack.simulate.simulation import Simulation

    simulation = Simulation(Scene(width_px=side_px, height_px=side_px, cells=cell_count, fps=fps))
    images = cycle_ping_pong([frame.pixels for frame in simulation.frames(1.5)])
    camera = PacedCamera(
        Frame.of(index, index / fps, image, simulation.capture)
        for index, image in enumerate(images)
    )
    with Daemon(camera, endpoint=LOOPBACK_ENDPOINT) as daemon, ThreadPoolExecutor(1) as executor:
        executor.submit(daemon.run, wait_for_subscriber=True)
        connection.send(daemon.endpoint)
        while connection.recv():
            connection.send((daemon.status.dropped, camera.origin_s))
        daemon.stop()


def run_event_loop(duration_s: float) -> None:
    from PySide6.QtCore import QEventLoop, QTimer

    loop = QEventLoop()
    QTimer.singleShot(round(1000 * duration_s), loop.quit)
    loop.exec()


def iter_rows(recorder: PaintRecorder, connection, duration_s: float):
    """Yield one table row for each of `STALLS_S`."""

    def query_daemon() -> tuple[int, float]:
        connection.send(True)
        return connection.recv()

    for name, stall_s in STALLS_S.items():
        recorder.stall_s = stall_s
        initial_dropped_count, origin_s = query_daemon()
        recorder.records.clear()
        start_s = time.perf_counter()
        start_cpu_s = time.process_time()
        run_event_loop(duration_s)
        elapsed_s = time.perf_counter() - start_s
        cpu_s = time.process_time() - start_cpu_s
        final_dropped_count, _ = query_daemon()
        records = recorder.records
        latencies_s = [record.time_s - origin_s - t_s for t_s, record in records.items()]
        median_ms, p99_ms = 1000 * np.percentile(latencies_s, [50, 99])
        yield (
            name,
            f"{np.mean([record.cell_count for record in records.values()]):.0f}",
            len(records) / elapsed_s,
            f"{median_ms:.0f} ms",
            f"{p99_ms:.0f} ms",
            f"{cpu_s / elapsed_s:.0%} of a core",
            final_dropped_count - initial_dropped_count,
        )


def main(
    side: int = 1024,
    cells: int = 500,
    fps: float = 60,
    duration: float = 20,
    window: Annotated[str, typer.Option(help="WIDTHxHEIGHT")] = "1920x1080",
) -> None:
    from PySide6.QtWidgets import QApplication

    from livetrack.cli.view import has_display
    from livetrack.viewer.main_window import MainWindow
    from livetrack.viewer.preferences import Preferences
    from livetrack.viewer.worker import AnalysisWorker

    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    daemon_process = context.Process(
        target=run_daemon, args=(side, cells, fps, child_connection), daemon=True
    )
    daemon_process.start()
    app = QApplication(["livetrack", *([] if has_display() else ["-platform", "offscreen"])])
    with tempfile.TemporaryDirectory() as directory:
        main_window = MainWindow(Preferences(Path(directory, "viewer.ini")), AnalysisWorker())
        main_window.resize(*map(int, window.split("x")))
        main_window.show()
        main_window.connect_to_daemon(connection.recv())
        image_view = main_window.live_page.image_panel.image_view
        recorder = PaintRecorder(image_view)
        while not image_view.display_frame or image_view.display_frame.cells.t_s < WARM_UP_S:
            run_event_loop(0.1)
        print(f"{side}×{side} at {fps:g} fps, in a {window} window ({app.platformName()})")
        latency_headings = "Latency, median", "Latency, 99%"
        print_table(
            ["Window", "Cells", "Drawn per second", *latency_headings, "CPU", "Daemon lost"],
            iter_rows(recorder, connection, duration),
        )
        main_window.close()
    connection.send(False)
    daemon_process.join()


if __name__ == "__main__":
    typer.run(main)
