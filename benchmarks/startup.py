"""Start-up time: python -m benchmarks.startup [--first] [PROFILE].

It times `livetrack run` to the first image and the first tracks, by default on Micro-Manager's
DemoCamera. With --first, the kernel cache is empty.

The time and memory of other commands are the `start` part of benchmarks.features.
"""

import argparse
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.inputs import UM_PER_PX, InputCache, InputSize
from benchmarks.tables import print_header, print_row
from livetrack import Client

PROFILES_DIRECTORY = Path(__file__).parents[1] / "hardware_profiles"
CAMERA_PROFILE = '[camera]\nconfig = "demo"\num_per_px = 0.5\nexposure_ms = 20\n'


class ProcessCost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


class LiveStart(NamedTuple):
    image_s: float
    tracks_s: float
    cpu_s: float
    """CPU time of the run and its worker processes, up to the first tracks."""


def find_unused_endpoint() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


def get_children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure_command(arguments: Sequence[object], environment: Mapping[str, str]) -> ProcessCost:
    """Measure a livetrack command until it exits or, for a live run, publishes its first tracks."""
    command = [sys.executable, "-m", "livetrack", *map(str, arguments)]
    is_live = arguments[0] in ("run", "demo")
    with contextlib.ExitStack() as stack:
        if is_live:
            endpoint = find_unused_endpoint()
            client = stack.enter_context(Client(endpoint, topics=["tracks"]))
            command += ["--endpoint", endpoint]
        peak_bytes = 0
        start_cpu_s = get_children_cpu_s()
        start_s = time.perf_counter()
        process = psutil.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
        while process.poll() is None and not (is_live and client.receive(0)):
            with contextlib.suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.004)
        wall_s = time.perf_counter() - start_s
        if is_live:
            cpu_times = process.cpu_times()
            cpu_s = cpu_times.user + cpu_times.system
            process.terminate()
        else:
            cpu_s = get_children_cpu_s() - start_cpu_s
        exit_code = process.wait()
    assert not exit_code, command
    return ProcessCost(wall_s, cpu_s, peak_bytes / 1e6)


def measure_live_start(profile_path: Path, directory: Path) -> LiveStart:
    """Time a run, with a subscriber to its preview. Its results are written in `directory`."""
    endpoint = find_unused_endpoint()
    command = [sys.executable, "-m", "livetrack", "run", str(profile_path), "--endpoint", endpoint]
    command += ["--out", str(directory / "output"), "--overwrite"]
    first_times_s: dict[str, float] = {}
    with Client(endpoint, topics=["preview", "tracks"]) as client:
        start_s = time.perf_counter()
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        try:
            while "tracks" not in first_times_s:
                assert process.poll() is None, command
                if message := client.receive(0.1):
                    first_times_s.setdefault(message.topic, time.perf_counter() - start_s)
            cpu_s = sum(process.cpu_times()[:4])
        finally:
            process.terminate()
            process.wait()
    return LiveStart(min(first_times_s.values()), first_times_s["tracks"], cpu_s)


def create_cold_environment(directory: Path) -> dict[str, str]:
    """Return environment variables under which only the standard library has cached bytecode.

    This is the state at the first command after an installer that compiles nothing.
    """
    cache_directory = directory / "bytecode"
    environment = {"PYTHONPYCACHEPREFIX": str(cache_directory)}
    measure_command(["--help"], environment | {"PYTHONDONTWRITEBYTECODE": ""})
    stdlib_directory = Path(sysconfig.get_path("stdlib"))
    stdlib_cache_directory = cache_directory / stdlib_directory.relative_to(stdlib_directory.anchor)
    for path in cache_directory.rglob("*.pyc"):
        if not path.is_relative_to(stdlib_cache_directory) or "site-packages" in path.parts:
            path.unlink()
    return environment | {"PYTHONDONTWRITEBYTECODE": "1"}


def report_startup(name_filter: str, directory: Path) -> None:
    """Print the cost of each command whose name contains `name_filter`."""
    inputs = InputCache(directory, InputSize(duration_s=5, cell_count=40))
    batch_directory = directory / "batch"
    batch_directory.mkdir(exist_ok=True)
    for index in range(10):
        shutil.copy(inputs["clip.avi"], batch_directory / f"{index}.avi")
    output_options = "--out", directory / "output", "--overwrite"
    analyze_options = "--um-per-px", UM_PER_PX, *output_options
    commands = {
        "`--help`": ["--help"],
        "`--help`, with no bytecode but Python's own": ["--help"],
        "`demo --headless`, to the first tracks": ["demo", "--headless", *output_options],
        **{
            f"`run {name}`, likewise": ["run", PROFILES_DIRECTORY / name, *output_options]
            for name in ("simulated.toml", "democamera.toml")
        },
        "`analyze`, an MP4 of 5 s": ["analyze", inputs["clip.mp4"], *analyze_options],
        "`analyze`, an AVI of 5 s": ["analyze", inputs["clip.avi"], *analyze_options],
        "`analyze`, a directory of ten such": ["analyze", batch_directory, *analyze_options],
    }
    print_header(["Command", "Wall, s", "CPU, s", "Peak, MB"])
    for name, arguments in commands.items():
        if name_filter.lower() not in name.lower():
            continue
        environment = {"PYTHONDONTWRITEBYTECODE": ""}
        if "bytecode" in name:
            environment = create_cold_environment(directory)
        # Use the median of three runs, because the first may compile.
        cost = sorted(measure_command(arguments, environment) for _ in range(3))[1]
        print_row([name, f"{cost.wall_s:.2f}", f"{cost.cpu_s:.2f}", f"{cost.peak_mb:.0f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", action="store_true")
    parser.add_argument("profile", nargs="?", type=Path)
    arguments = parser.parse_args()
    os.environ["PYTHONDONTWRITEBYTECODE"] = ""
    with tempfile.TemporaryDirectory() as directory:
        if arguments.first:
            os.environ["NUMBA_CACHE_DIR"] = directory
        if (profile_path := arguments.profile) is None:
            profile_path = Path(directory, "camera.toml")
            profile_path.write_text(CAMERA_PROFILE, encoding="utf-8")
        run_count = 1 if arguments.first else 5
        starts = [measure_live_start(profile_path, Path(directory)) for _ in range(run_count)]
    median = sorted(starts)[run_count // 2]
    print_header(["Start", "Image, s", "Tracks, s", "CPU, s"])
    print_row(["First" if arguments.first else "Later", *(f"{value:.2f}" for value in median)])


if __name__ == "__main__":
    main()
