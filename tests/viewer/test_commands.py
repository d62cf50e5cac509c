"""The commands that open the window, the supervised daemon, and the example subscribers."""

import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from livetrack.cli.view import open_viewer
from livetrack.errors import InputError
from livetrack.stream.client import Client
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.viewer.driver import (
    TIMEOUT_S,
    run_daemon_process,
    run_daemon_thread,
    write_small_profile,
)

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
SUPERVISED_WITHOUT_QT = (
    "import runpy, sys; sys.modules.update(PySide6=None, pyqtgraph=None); "
    "runpy.run_module('livetrack.cli.supervised', run_name='__main__')"
)


def test_demo_opens_window_with_display(tmp_path):
    script = (
        "import atexit, sys; from livetrack.cli import main; "
        "atexit.register(lambda: print('window', 'livetrack.viewer.main_window' in sys.modules)); "
        "main()"
    )
    arguments = ["demo", "--duration=0.5", "--endpoint", EPHEMERAL_ENDPOINT, "--out=run"]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=tmp_path,
        env=os.environ | {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0
    assert "Traceback" not in process.stderr
    assert "Streaming at" in process.stdout
    assert '"endpoint"' not in process.stdout
    assert "window True" in process.stdout
    assert (tmp_path / "run/report.html").exists()


def test_supervised_daemon_streams_without_qt_until_stdin_closes(tmp_path):
    arguments = "run", write_small_profile(tmp_path), "--out=run", "--endpoint", EPHEMERAL_ENDPOINT
    with run_daemon_process(
        *arguments, cwd=tmp_path, python_arguments=("-c", SUPERVISED_WITHOUT_QT)
    ) as (daemon, endpoint):
        command = [sys.executable, "-u", EXAMPLES_DIRECTORY / "subscriber.py", endpoint]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as subscriber:
            assert any(" 0 rapid" not in line for line in subscriber.stdout)
            daemon.stdin.close()  # The exit of the window's process has the same effect.
            assert daemon.wait(TIMEOUT_S) == 0
            assert subscriber.wait(TIMEOUT_S) == 0
    assert (tmp_path / "run/report.html").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_napari_example_draws_points_on_heads():
    from napari.components import ViewerModel

    update_layers = runpy.run_path(EXAMPLES_DIRECTORY / "napari_layer.py")["update"]
    viewer = ViewerModel()
    tracks = {}
    deadline_s = time.monotonic() + TIMEOUT_S
    with run_daemon_thread(None) as daemon, Client(daemon.endpoint, ["tracks", "image"]) as client:
        while "cells" not in viewer.layers or len(viewer.layers["cells"].data) < 10:
            assert time.monotonic() < deadline_s
            update_layers(viewer, client, tracks)
    pixels = viewer.layers["image"].data
    points = viewer.layers["cells"].data
    rows, columns = points.round().astype(int).clip(0, np.subtract(pixels.shape, 1)).T
    assert np.median(pixels[rows, columns]) > 1.5 * np.median(pixels)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize(
    ("platform", "target", "message"),
    [("", None, "no screen"), ("unknown", None, "Qt cannot open"), ("", "gone.mp4", "is no gone")],
)
def test_view_command_reports_startup_error(monkeypatch, tmp_path, platform, target, message):
    monkeypatch.chdir(tmp_path)
    for name in "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("QT_QPA_PLATFORM", platform)
    with pytest.raises(InputError, match=message):
        open_viewer(target)
