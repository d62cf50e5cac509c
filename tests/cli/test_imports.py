"""The libraries that a command loads, which determine its start-up time."""

import subprocess
import sys

import pytest

OPTIONAL_LIBRARIES = {
    "PySide6",
    "pandas",
    "prometheus_client",
    "sklearn",
    "zarr",
    "plutoprint",
    "pypdfium2",
}


@pytest.mark.parametrize(
    ("module", "further_unused_modules"),
    [
        ("livetrack.analysis.recording", {"pymmcore_plus", "useq", "zmq"}),
        ("livetrack.daemon.daemon", {"av", "livetrack.simulate.simulation"}),
    ],
)
def test_import_loads_no_library_that_is_only_sometimes_used(module, further_unused_modules):
    code = f"import sys, livetrack.cli, {module}; print(*sys.modules)"
    loaded_modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded_modules & (OPTIONAL_LIBRARIES | further_unused_modules)
