"""`pytest` runs everything, in parallel. Tests that are named run in one process, unless `-n`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from livetrack.core.runtime import configure_garbage_collector
from tests.qt import get_qt_import_error

ROOT = Path(__file__).parents[1]
# The longest files go first, so that no worker is left with one of them at the end.
SLOWEST_TEST_PREFIXES = (
    "plugins/test_neural",
    "viewer/",
    "docs/",
    "test_proofs",
    "cli/",
    "control/",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
configure_garbage_collector()

# Dozens of tests start a process, which without bytecode spends seconds on compiling its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# A library's idle threads would spin on the cores that other workers need.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(pluginmanager):
    """Disable pytest-qt if Qt cannot be imported, as its configure hook would end the session."""
    if get_qt_import_error():
        pluginmanager.set_blocked("pytest-qt")


def pytest_xdist_auto_num_workers(config):
    """Two a core, since many tests wait for a camera. A file's tests stay with one worker."""
    named = config.args_source == pytest.Config.ArgsSource.ARGS
    return 0 if named else min(2 * os.cpu_count(), 8)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Fill numba's cache before the workers start, or each would compile the same kernels."""
    if session.config.getoption("numprocesses") and not session.config.getoption("collectonly"):
        subprocess.run([sys.executable, "-m", "tests.kernels"], cwd=ROOT, check=True)


def pytest_collection_modifyitems(items):
    def turn(item):
        name = item.nodeid.removeprefix("tests/")
        return next(
            (i for i, start in enumerate(SLOWEST_TEST_PREFIXES) if name.startswith(start)),
            len(SLOWEST_TEST_PREFIXES),
        )

    items.sort(key=turn)


@pytest.fixture(scope="session")
def data():
    """The directory of real recordings."""
    directory = os.environ.get("LIVETRACK_DATA")
    if not directory:
        pytest.skip("set LIVETRACK_DATA to the directory of real recordings")
    return Path(directory)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run `livetrack` in this process and in `tmp_path`, for its exit code, output and errors."""
    from livetrack.cli import main

    def call(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["livetrack", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capfd.readouterr())

    return call
