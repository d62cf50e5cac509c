"""Compile the kernels that most tests need, in parallel: `python -m tests.kernels`."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from operator import call
from pathlib import Path


def compile_motility_kernels():
    import numpy as np

    from benchmarks.trials.paths import build_tracks, generate_path, tabulate_tracks

    times_s = np.arange(90) / 60
    paths_um = np.stack([generate_path(times_s), generate_path(times_s, 0)], axis=1)
    frames = ((t_s, build_tracks(t_s, xy_um)) for t_s, xy_um in zip(times_s, paths_um, strict=True))
    with tempfile.TemporaryDirectory() as output_directory:
        tabulate_tracks(Path(output_directory), frames)


def compile_simulation_kernels():
    from livetrack.simulate.scene import Scene
    from livetrack.simulate.simulation import Simulation

    for bit_depth in (8, 12):
        Simulation(Scene(width_px=64, height_px=64, cells=2, bit_depth=bit_depth)).image(0)


def compile_flagellum_kernels():
    from livetrack.pipeline.flagellum_stage import FlagellumStage
    from livetrack.pipeline.preset import Preset

    FlagellumStage(Preset(), is_live=False).compile_kernels()


def compile_pipeline_kernels():
    from livetrack.pipeline.pipeline import Pipeline

    for dtype in ("uint8", "uint16"):
        Pipeline(threads=1).compile_kernels(dtype)


if __name__ == "__main__":
    # The pipeline calls the motility kernels last, by which time they are in the cache.
    jobs = compile_pipeline_kernels, compile_motility_kernels, compile_simulation_kernels
    jobs += (compile_flagellum_kernels,)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(call, jobs))
