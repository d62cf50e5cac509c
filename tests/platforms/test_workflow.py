"""A user's commands from end to end, each in its own process, with non-ASCII paths."""

import json
import re
import subprocess
import sys

import pytest

from livetrack.acquire.files import open_recording
from livetrack.store.run.reader import Run
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.waiting import TIMEOUT_S, wait_until

DEMO_PROFILE = """
[camera]
config = "demo"
um_per_px = 0.5
exposure_ms = 20
roi_px = [0, 0, 128, 96]
clock = "camera"

[limits]
exposure_ms = [1, 100]
"""


def build_command(*arguments):
    return [sys.executable, "-m", "livetrack", *map(str, arguments)]


def run_command(*arguments):
    """Run a command that must succeed, and return its output."""
    completed = subprocess.run(
        build_command(*arguments), capture_output=True, text=True, errors="replace"
    )
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def read_until_match(process, pattern):
    """Return the first match of `pattern` in the process's remaining output."""
    output = ""
    while not (match := re.search(pattern, output)):
        line = process.stdout.readline()
        assert line, output
        output += line
    return match[0]


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text("utf-8"))


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "Müller µ 試料"


def test_democamera_run_obeys_commands_and_records_frames(tmp_path, output_directory):
    profile = tmp_path / "camera.toml"
    profile.write_text(DEMO_PROFILE)
    command = build_command(
        "run", profile, "--out", output_directory, "--endpoint", EPHEMERAL_ENDPOINT, "--record"
    )
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            endpoint = read_until_match(process, r"tcp://[\d.]+:\d+")
            # The first run compiles the kernels, which can exceed any command's timeout.
            read_until_match(process, r"frames \|")

            def send_command(*arguments):
                return run_command(
                    "ctl", "--endpoint", endpoint, "--timeout", TIMEOUT_S, *arguments
                )

            def get_status():
                return json.loads(send_command("status", "--json"))

            send_command("act", "set_exposure", "ms=40")
            send_command("mark", "Zugabe 5 µl")
            send_command("halt")
            send_command("resume")
            frame_count = get_status()["frames"]
            wait_until(lambda: get_status()["frames"] > frame_count)
            send_command("stop")
            output = process.communicate(timeout=TIMEOUT_S)[0]
        finally:
            process.kill()
    assert process.returncode == 0, output
    with Run(output_directory) as run:
        assert "Zugabe 5 µl" in str(list(run.events()))
    with open_recording(output_directory) as recording:
        frames = [(frame.pixels.shape, frame.capture.exposure_ms) for frame in recording.frames()]
    assert set(frames) == {((96, 128), 20), ((96, 128), 40)}
    exported_directory = tmp_path / "exported"
    run_command("export", output_directory, "--out", exported_directory)
    assert read_summary(exported_directory)["frames"] == read_summary(output_directory)["frames"]


def test_analyze_counts_simulated_video_and_replaces_results(tmp_path, output_directory):
    run_command(
        "simulate", "--out", output_directory, "--format", "mp4", "--duration", 1, "--cells", 30
    )
    results_directory = output_directory / "results"
    arguments = [output_directory / "video.mp4", "--um-per-px", 0.5, "--out", results_directory]
    run_command("analyze", *arguments)
    summary = read_summary(results_directory)
    assert summary["frames"] == 60
    assert summary["cells_per_frame"] == pytest.approx(30, rel=0.25)
    run_command("analyze", *arguments, "--overwrite", "--export", "overlay")
    assert read_summary(results_directory)["cells_per_frame"] == summary["cells_per_frame"]
    with open_recording(results_directory / "overlay.mp4", um_per_px=0.5) as overlay:
        assert sum(1 for _ in overlay.frames()) > 0
