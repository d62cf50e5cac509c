import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import msgpack
import pytest
import zmq

from livetrack.acquire.files import open_recording
from livetrack.motility.grades import GRADES
from livetrack.pipeline.pipeline import Pipeline
from livetrack.store.run.reader import Run
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.clips import write_clip
from tests.support.devices import write_python_config

ROOT = Path(__file__).parents[2]
SIMULATED_PROFILE = ROOT / "hardware_profiles/simulated.toml"


@contextmanager
def start_command(*arguments):
    """Start a command in a child process that can import the test devices."""
    command = [
        sys.executable,
        "-m",
        "livetrack",
        *map(str, arguments),
        "--endpoint",
        EPHEMERAL_ENDPOINT,
    ]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.getenv("PYTHONPATH", "")])
    }
    with (
        tempfile.TemporaryDirectory() as cwd,
        subprocess.Popen(
            command, cwd=cwd, env=environment, stdout=PIPE, stderr=PIPE, text=True
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def receive_messages(process, topic):
    """Yield messages until the run stops, using only the documented wire format."""
    endpoint = re.search(r"tcp://[\d.]+:\d+", process.stdout.readline())[0]
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.linger = 0
        subscriber.subscribe(topic)
        subscriber.subscribe("event")
        subscriber.connect(endpoint)
        while True:
            if not subscriber.poll(1000):
                assert process.poll() is None, process.stderr.read()
                continue
            message = msgpack.unpackb(subscriber.recv_multipart()[1])
            if message.get("kind") == "stopped":
                return
            yield message


def test_replay_streams_same_tracks_as_offline_pipeline(data):
    clip = data / "visem/clips/12.mp4"
    pipeline = Pipeline()
    with open_recording(clip, um_per_px=0.5) as recording:
        offline = [pipeline.step(frame) for frame in recording.frames()]
    pipeline.finish()
    with start_command(
        "run", "--replay", clip, "--um-per-px", 0.5, "--wait-for-subscriber"
    ) as process:
        live = list(receive_messages(process, "tracks"))
        assert process.communicate(timeout=30)[1] == ""
        assert process.returncode == 0
    assert len(live) == len(offline) == 493
    for message, result in zip(live, offline, strict=True):
        cells = result.cells
        assert (message["frame"], message["t_s"], message["dropped"]) == (
            result.frame,
            result.t_s,
            0,
        )
        for column in ("id", "x_px", "y_px", "coasting"):
            assert message[column] == getattr(cells, column).tolist()
        assert message["grade"] == [GRADES[code] for code in cells.grade]
    assert len(live[-1]["id"]) > 10


def test_demo_saves_run_in_dated_directory_by_default(tmp_path, cli):
    completed = cli("demo", "--headless", "--duration", 1, "--endpoint", EPHEMERAL_ENDPOINT)
    assert (completed.returncode, completed.stderr) == (0, "")
    assert "60 frames | 0 lost" in completed.stdout
    (run_directory,) = (tmp_path / "livetrack-runs").iterdir()
    assert re.fullmatch(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d", run_directory.name)
    assert f"Saving in {run_directory}" in completed.stdout
    assert json.loads((run_directory / "summary.json").read_text())["cells_per_frame"] > 25


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_run_turns_light_off_and_saves_all_frames_on_signal(tmp_path, name):
    """Regression test for pymmcore-plus issue 513."""
    config = tmp_path / "rig.cfg"
    config.write_text(write_python_config("Counting"))
    options = ("--um-per-px", 1, "--out", tmp_path / "out", "--record", "--wait-for-subscriber")
    with start_command("run", config, *options) as process:
        published = []
        for message in receive_messages(process, "tracks"):
            published += [message["frame"]] * ("id" in message)
            if len(published) == 10:
                process.send_signal(signal.Signals[name])
        output, errors = process.stdout.read(), process.stderr.read()
        assert process.wait(30) == 0
    assert re.fullmatch(r".* Recording from frame 0\.\n.* Recorded frames 0 to \d+\.\n", errors)
    assert re.findall(r"lamp \w+", output) == ["lamp on", "lamp off"]
    assert json.loads((tmp_path / "out/summary.json").read_text())["frames"] == len(published)
    with Run(tmp_path / "out") as run:
        assert [frame.index for frame in run.recorded_frames()] == published
        assert run.footer.frames == len(published)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX signals")
def test_run_exits_on_signal_during_compilation(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    with start_command("run", ROOT / "hardware_profiles/democamera.toml") as process:
        assert "Streaming" in process.stdout.readline()
        run_directory = Path(process.stdout.readline().removeprefix("Saving in ").strip())
        process.terminate()
        assert process.communicate(timeout=60) == ("", "")
        assert not run_directory.exists()
        assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "PROFILE or --replay"),
        (("missing.toml",), "Cannot read missing.toml"),
        (("stage.cfg",), "stage.cfg has no camera"),
        (("--replay", "notes.mp4"), "notes.mp4"),
        ((SIMULATED_PROFILE, "--duration", 0), "--duration"),
        ((SIMULATED_PROFILE, "--set", "track.sped=1"), "unknown key 'track.sped'"),
        ((SIMULATED_PROFILE, "--out", "."), "--overwrite"),
        ((SIMULATED_PROFILE,), "port is in use"),
    ],
)
def test_run_reports_bad_input_in_one_line(tmp_path, cli, arguments, message):
    (tmp_path / "stage.cfg").write_text("Device,Z,DemoCamera,DStage\nProperty,Core,Initialize,1\n")
    (tmp_path / "notes.mp4").write_text("Not a video.")
    (tmp_path / "tracks.csv").write_text("earlier")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"tcp://127.0.0.1:{listener.getsockname()[1] if 'port' in message else 0}"
        completed = cli("run", *arguments, "--endpoint", endpoint)
    assert (completed.returncode, completed.stdout) == (1, "")
    assert message in completed.stderr
    assert completed.stderr.count("\n") == 1
    assert (tmp_path / "tracks.csv").read_text() == "earlier"


def test_replay_uses_stream_and_store_of_profile_without_opening_its_camera(cli, tmp_path):
    write_clip(tmp_path / "clip.tif")
    (tmp_path / "scope.toml").write_text(
        '[camera]\nconfig = "absent.cfg"\n[limits]\nexposure_ms = [1, 5]\n'
        '[stream]\nendpoint = "tcp://127.0.0.1:0"\n[store]\nfolder = "runs"\nrecord = true\n'
    )
    options = "--fps", 60, "--um-per-px", 0.5, "--duration", 0.2
    completed = cli("run", "scope.toml", "--replay", "clip.tif", *options)
    assert not completed.returncode, completed.stderr
    with Run(*(tmp_path / "runs").iterdir()) as run:
        assert (run.header.recording, run.recorded_count) == ("clip.tif", 12)
