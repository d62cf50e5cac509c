"""CPU time and memory of each feature, at a baseline input size and at ten times that size.

Each feature runs in a separate process, first on a small input to load its code. It is then
measured at the baseline size, at ten times the duration, and with ten times the cells in the same
field. The exit status is 1 if time or memory grew faster than the input.
"""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.inputs import InputCache, InputSize
from benchmarks.startup import report_startup
from benchmarks.tables import print_header, print_row
from benchmarks.workloads import WORKLOADS

WARM_UP_SIZE = InputSize(duration_s=1, cell_count=30)
MAX_GROWTH_FACTOR = 13
"""Limit for a tenfold input, with a margin because single timings vary."""
TIME_TOLERANCE_S = 0.01
MEMORY_TOLERANCE_MB = 3
FAILURE_MARKER = " **!**"


class Cost(NamedTuple):
    cpu_s: float
    memory_mb: float
    """Peak resident memory in excess of that after the warm-up."""


def get_process_context():
    """Return a context that forks after the imports, which saves a second per feature."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["benchmarks.inputs", "livetrack.daemon"])
    return multiprocessing.get_context("forkserver")


def time_workload(part: str, index: int, inputs: InputCache, output_directory: Path) -> float:
    """Return the CPU seconds of `WORKLOADS[part][index]`, which itself cannot be pickled."""
    function = WORKLOADS[part][index].function
    start_s = time.process_time()
    function(inputs, output_directory)
    return time.process_time() - start_s


def measure_workload(part: str, index: int, sizes: list[InputSize], directory: Path) -> list[Cost]:
    """Return a workload's cost at each size. The first size is measured twice."""
    caches = [InputCache(directory, size) for size in (WARM_UP_SIZE, sizes[0], *sizes)]
    for inputs in caches:
        for name in WORKLOADS[part][index].input_names:
            _ = inputs[name]  # Writes the input in this process, outside the measurement.
    costs: list[Cost] = []
    warm_bytes = 0
    with ProcessPoolExecutor(1, get_process_context()) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        for run_index, inputs in enumerate(caches):
            pool.submit(gc.collect).result()
            if run_index == 1:
                warm_bytes = process.memory_info().rss
            peak_bytes = warm_bytes
            with tempfile.TemporaryDirectory(dir=directory) as output_directory:
                future = pool.submit(time_workload, part, index, inputs, Path(output_directory))
                while wait([future], timeout=0.004).not_done:
                    peak_bytes = max(peak_bytes, process.memory_info().rss)
            costs.append(Cost(future.result(), (peak_bytes - warm_bytes) / 1e6))
    _, first, second, *scaled_costs = costs
    baseline = Cost((first.cpu_s + second.cpu_s) / 2, max(first.memory_mb, second.memory_mb))
    return [baseline, *scaled_costs]


def report_scaling(part: str, name_filter: str, duration_scale: float, directory: Path) -> bool:
    """Print a part's table, and return whether every cost is within `MAX_GROWTH_FACTOR`."""
    scaled_headings = "10× length", "10× cells"
    print_header(
        ["Feature", "Baseline: s, cells", "CPU, s", *scaled_headings, "MB", *scaled_headings]
    )
    is_linear = True
    for index, workload in enumerate(WORKLOADS[part]):
        if name_filter.lower() not in workload.name.lower():
            continue
        duration_s = duration_scale * workload.baseline_size.duration_s
        cell_count = workload.baseline_size.cell_count
        sizes = [InputSize(duration_s, cell_count), InputSize(10 * duration_s, cell_count)]
        if part != "readers":
            sizes.append(InputSize(duration_s, 10 * cell_count))
        baseline, *scaled_costs = measure_workload(part, index, sizes, directory)
        max_cpu_s = MAX_GROWTH_FACTOR * (baseline.cpu_s + TIME_TOLERANCE_S)
        max_memory_mb = MAX_GROWTH_FACTOR * (baseline.memory_mb + MEMORY_TOLERANCE_MB)
        time_columns = [f"{baseline.cpu_s:.3f}", "", ""]
        memory_columns = [f"{baseline.memory_mb:.0f}", "", ""]
        for column, cost in enumerate(scaled_costs, start=1):
            is_too_slow = cost.cpu_s > max_cpu_s
            is_too_large = cost.memory_mb > max_memory_mb
            time_ratio = cost.cpu_s / baseline.cpu_s
            time_columns[column] = f"{time_ratio:.1f}×{FAILURE_MARKER * is_too_slow}"
            memory_columns[column] = f"{cost.memory_mb:.0f}{FAILURE_MARKER * is_too_large}"
            is_linear &= not (is_too_slow or is_too_large)
        print_row([workload.name, f"{duration_s:g}, {cell_count}", *time_columns, *memory_columns])
    return is_linear


def main() -> None:
    part_names = ["start", *WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=part_names, help="The default is all.")
    parser.add_argument("--only", default="", help="Measure only rows whose names contain this.")
    parser.add_argument("--scale", type=float, default=1, help="Factor for the baseline duration.")
    parser.add_argument("--keep", type=Path, help="A directory in which to cache the inputs.")
    arguments = parser.parse_args()
    is_linear = True
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.keep or Path(temporary_directory)).absolute()
        directory.mkdir(exist_ok=True)
        for part in arguments.parts or part_names:
            if len(arguments.parts) != 1:
                print(f"\n### `{part}`\n")
            if part == "start":
                report_startup(arguments.only, directory)
            else:
                is_linear &= report_scaling(part, arguments.only, arguments.scale, directory)
    sys.exit(0 if is_linear else 1)


if __name__ == "__main__":
    main()
