"""`livetrack demo` runs headless where no window can open, and lists its requirements."""

import os
import subprocess
import sys

import pytest

from livetrack.stream.settings import EPHEMERAL_ENDPOINT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's dynamic loader")


@pytest.mark.parametrize(
    ("qt_platform", "broken_library", "expected"),
    [
        ("", None, "sets DISPLAY or WAYLAND_DISPLAY"),
        ("offscreen", "libEGL.so.1", "libegl1"),  # The import raises.
        ("xcb", "libxcb-cursor.so.0", "libxcb-cursor0"),  # Qt aborts the process.
    ],
)
def test_demo_falls_back_to_headless(tmp_path, qt_platform, broken_library, expected):
    environment = os.environ | {"QT_QPA_PLATFORM": qt_platform}
    for name in "DISPLAY", "WAYLAND_DISPLAY":
        environment.pop(name, None)
    if broken_library:
        (tmp_path / broken_library).touch()
        environment["LD_LIBRARY_PATH"] = str(tmp_path)
    command = [sys.executable, "-c", "from livetrack.cli import main; main()", "demo"]
    result = subprocess.run(
        [*command, "--duration=0.2", "--out=run", "--endpoint", EPHEMERAL_ENDPOINT],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert expected in result.stderr
    assert "Running headless." in result.stderr
    assert (tmp_path / "run" / "report.html").exists()
