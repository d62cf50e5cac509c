"""Short runs of the benchmarks whose exit status reports lost data or memory growth."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "command_line",
    [
        pytest.param(
            "kill --kills 3 --latest-s 1.5",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="requires fork"),
        ),
        "soak --frames 3000",
        "live --size 128x96 --bits 16 --fps 30 --duration 1 --cells 5 --record",
    ],
)
def test_reliability_benchmark_passes_with_short_run(command_line):
    name, *options = command_line.split()
    command = [sys.executable, "-m", f"benchmarks.{name}", *options]
    subprocess.run(command, cwd=ROOT, check=True, timeout=600)
