"""Time to render a frame and to compute its ground truth: python -m benchmarks.simulator."""

import statistics
import time
from collections.abc import Callable

from benchmarks.tables import print_header, print_row
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

FRAME_COUNT = 100
SCENES = (
    Scene(cells=140),
    Scene(cells=140, optics="bright_field"),
    Scene(cells=140, optics="confocal"),
    Scene(cells=2000, debris=570, width_px=2048, height_px=2048),
)


def measure_median_ms(function: Callable[[float], object]) -> float:
    """Return the median duration of `function(t_s)` over consecutive frames at 60 fps."""
    durations_s = []
    for index in range(FRAME_COUNT):
        start_s = time.perf_counter()
        function(index / 60)
        durations_s.append(time.perf_counter() - start_s)
    return 1000 * statistics.median(durations_s)


def main() -> None:
    print_header(["Optics", "Pixels", "Cells", "Image, ms", "Truth, ms"])
    for scene in SCENES:
        simulation = Simulation(scene)
        image_ms = measure_median_ms(simulation.image)
        truth_ms = measure_median_ms(simulation.truth)
        size = f"{scene.width_px}×{scene.height_px}"
        print_row([f"`{scene.optics}`", size, f"{scene.cells:,}", image_ms, truth_ms])


if __name__ == "__main__":
    main()
