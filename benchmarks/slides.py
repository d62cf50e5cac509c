"""Chamber grids, debris and stage micrometers: python -m benchmarks.slides [PART...].

The parts are rulings, debris and micrometer. All are simulated.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import run_parts
from benchmarks.tables import print_table
from benchmarks.trials.micrometer import render_micrometer
from benchmarks.trials.scenes import (
    analyse_frames,
    compute_makler_transmission,
    make_small_scene,
    render_frames,
)
from livetrack.calibrate import find_ruling
from livetrack.errors import InputError
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation


class GridAppearance(NamedTuple):
    """Arguments of `compute_makler_transmission`."""

    contrast: float
    width_um: float
    angle_deg: float = 0
    halo: float = 0


OPTICS = "phase_contrast", "bright_field"
GRIDS = {
    "Bright, 2 µm": GridAppearance(0.5, width_um=2),
    "Dark, 2 µm": GridAppearance(-0.5, width_um=2),
    "Bright with a halo, 3 µm, at 7°": GridAppearance(0.6, width_um=3, angle_deg=7, halo=0.8),
    "Dark with a halo, 3 µm, at 30°": GridAppearance(-0.7, width_um=3, angle_deg=30, halo=0.8),
    "Faint and dark, 1 µm, at 2°": GridAppearance(-0.3, width_um=1, angle_deg=2),
}
MICROMETER_IMAGE_COUNT = 100


def count_cells_per_frame(output_directory, frames):
    summary, _ = analyse_frames(output_directory, frames)
    return float(summary["cells_per_frame"])


def report_rulings(output_directory):
    def count_cells_on_grid(grid, optics, cell_count):
        simulation = make_small_scene(
            optics=optics, cells=cell_count, debris=0, width_px=480, height_px=320
        )
        apply_grid = partial(np.multiply, compute_makler_transmission(simulation.shape, *grid))
        frames = render_frames(simulation, duration_s=0.8, transform=apply_grid)
        return count_cells_per_frame(output_directory, frames)

    cases = [(optics, cell_count) for optics in OPTICS for cell_count in (0, 14)]
    headings = [f"`{optics}`, {cell_count} cells" for optics, cell_count in cases]
    rows = (
        [name, *(count_cells_on_grid(grid, *case) for case in cases)]
        for name, grid in GRIDS.items()
    )
    print_table(["Ruling", *headings], rows)


def report_debris(output_directory):
    rows = []
    for optics in OPTICS:
        scenes = (Scene(optics=optics, cells=0, seed=seed) for seed in range(8))
        counts = [
            count_cells_per_frame(output_directory, Simulation(scene).frames(2)) for scene in scenes
        ]
        rows.append([f"`{optics}`", min(counts), np.mean(counts), max(counts)])
    print_table(["Optics", "Min false cells", "Mean", "Max"], rows)


def report_micrometer(_output_directory):
    rng = np.random.default_rng(0)
    errors_pct = []
    for seed in range(MICROMETER_IMAGE_COUNT):
        spacing_px = rng.uniform(5, 30)
        image = render_micrometer(
            spacing_px,
            angle_deg=rng.uniform(-90, 90),
            duty=rng.uniform(0.1, 0.45),
            blur=max(0.5, rng.uniform(0, 0.2) * spacing_px),
            noise=rng.uniform(0, 10),
            contrast=rng.choice([0.3, 0.8, -2]),
            baseline=rng.random() < 0.5,
            clutter=rng.random() < 0.5,
            seed=seed,
        )
        try:
            ruling = find_ruling(image, any_lines=True)
        except InputError:
            continue
        errors_pct.append(100 * abs(ruling.spacing_px / spacing_px - 1))
    row = (
        MICROMETER_IMAGE_COUNT,
        MICROMETER_IMAGE_COUNT - len(errors_pct),
        f"{np.median(errors_pct):.2f}",
        f"{max(errors_pct):.2f}",
    )
    print_table(["Images", "Refused", "Median error, %", "Worst error, %"], [row])


PARTS = {"rulings": report_rulings, "debris": report_debris, "micrometer": report_micrometer}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        run_parts(PARTS, Path(directory))
