"""Operation as a systemd service: the unit file, sd_notify, signals and the journal."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from livetrack.daemon.state import Status
from livetrack.daemon.systemd import SystemdNotifier
from tests.cli.test_run import ROOT, start_command
from tests.support.devices import write_python_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires systemd")
UNIT = ROOT / "systemd/livetrack@.service"


@pytest.fixture(params=["path"])
def notify_socket(request, monkeypatch):
    """Provide a local socket in place of systemd's."""
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        is_abstract = request.param == "abstract"
        listener.bind("\0" * is_abstract + f"{directory}/notify")
        listener.settimeout(240)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" * is_abstract + f"{directory}/notify")
        yield listener


def receive_until(notify_socket, text):
    """Return the datagrams up to the first that contains `text`."""
    datagrams = [notify_socket.recv(4096).decode()]
    deadline_s = time.monotonic() + notify_socket.gettimeout()
    while text not in datagrams[-1]:
        assert time.monotonic() < deadline_s, datagrams[-1]
        datagrams.append(notify_socket.recv(4096).decode())
    return datagrams


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_unit_file_verifies_with_exposure_score_at_most_3(tmp_path):
    unit = tmp_path / "livetrack@rig.service"
    unit.write_text(
        UNIT.read_text().replace("/opt/livetrack/bin", str(Path(sys.executable).parent))
    )
    verify_command = ["systemd-analyze", "verify", "--recursive-errors=no", unit]
    completed = subprocess.run(verify_command, capture_output=True, text=True, check=False)
    assert (completed.returncode, completed.stderr) == (0, "")
    subprocess.run(
        ["systemd-analyze", "security", "--offline=true", "--threshold=30", unit], check=True
    )


@pytest.mark.parametrize("notify_socket", ["path", "abstract"], indirect=True)
def test_watchdog_is_reset_only_by_heartbeat(notify_socket):
    notifier = SystemdNotifier()
    for state, heartbeat_count in [("starting", 0), ("running", 1), ("running", 1), ("running", 2)]:
        notifier.notify_status(Status(state, heartbeat_count=heartbeat_count), "fine")
    for _ in range(3):
        notifier.notify_status(Status("reopening", heartbeat_count=2), "gone")
    notifier.notify_stopping()
    expected = ["READY=1\nSTATUS=fine", "WATCHDOG=1\nSTATUS=fine", "STATUS=gone", "STOPPING=1"]
    assert receive_until(notify_socket, "STOPPING") == expected


def test_sighup_reloads_valid_settings_and_rejects_invalid_ones(notify_socket, tmp_path, request):
    # Under nohup, the run would inherit SIG_IGN and ignore the signal.
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, previous_handler))
    profile = tmp_path / "rig.toml"
    scene = "[simulation]\nwidth_px = 96\nheight_px = 64\n"
    profile.write_text(scene + "cells = 2")
    with start_command("run", profile, "--out", tmp_path / "out") as process:
        assert receive_until(notify_socket, "WATCHDOG=1")[0].startswith("READY=1")
        for cells in ("2", "many", "3"):
            profile.write_text(f"{scene}cells = {cells}")
            process.send_signal(signal.SIGHUP)
            assert "MONOTONIC_USEC=" in receive_until(notify_socket, "RELOADING=1")[-1]
            receive_until(notify_socket, "READY=1")
        receive_until(notify_socket, " frames | ")
        process.terminate()
        receive_until(notify_socket, "STOPPING=1")
        log = process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert re.findall("the same|Not reloaded|have changed", log) == [
        "the same",
        "Not reloaded",
        "have changed",
    ]
    assert all((tmp_path / name / "summary.json").exists() for name in ("out", "out-2"))


def test_sigterm_turns_off_light_when_camera_is_silent(notify_socket, tmp_path):
    """pymmcore-plus 513."""
    (tmp_path / "rig.cfg").write_text(write_python_config("Silent"))
    profile = tmp_path / "rig.toml"
    profile.write_text('[camera]\nconfig = "rig.cfg"\num_per_px = 1\nstall_s = 0.6')
    with start_command("run", profile, "--out", tmp_path / "out") as process:
        receive_until(notify_socket, "NO FRAMES")
        process.terminate()
        # The camera would stay silent for an hour.
        output, log = process.communicate(timeout=30)
    assert process.returncode == 0
    assert "sent no frame" in log
    assert re.findall(r"lamp \w+", output)[-1] == "lamp off"
    assert '"frames": 10' in (tmp_path / "out/summary.json").read_text()


def test_journal_lines_have_priority_prefix_instead_of_time(tmp_path):
    with (tmp_path / "journal").open("w") as journal:
        status = os.fstat(journal.fileno())
        subprocess.run(
            [sys.executable, "-m", "livetrack", "run"],
            stderr=journal,
            env=os.environ | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"},
            check=False,
        )
    assert (tmp_path / "journal").read_text().startswith("<3>livetrack: Specify one source")
