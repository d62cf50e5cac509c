import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from mm_test_adapters import device_adapter_path
from typer.testing import CliRunner

from livetrack.cli import app
from livetrack.profile import load_profile
from tests.support.devices import DEMO, TWO_CAMERAS, write_python_config


@pytest.fixture
def invoke_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def test_init_writes_profile_that_passes_doctor(invoke_command):
    shutil.copy(Path(device_adapter_path()) / "MMConfig_demo.cfg", "Bänk 2.cfg")
    assert invoke_command("init", "Bänk 2.cfg", "--um-per-px", 0.5).exit_code == 0
    profile = Path("Bänk 2.toml")
    text = profile.read_text(encoding="utf-8").replace('# "Objective"', '"Objective"')
    profile.write_text(text + '[stream]\nendpoint = "tcp://127.0.0.1:0"', encoding="utf-8")
    assert load_profile(profile).camera.groups == {"Objective": "10X"}
    before_limits, _, limits_text = text.partition("[limits]")
    Path("with_limits.toml").write_text(
        f"{before_limits}[limits]" + re.sub(r"\n# (\w+ =)", r"\n\1", limits_text), "utf-8"
    )
    assert not load_profile(profile).limits.model_fields_set
    assert load_profile("with_limits.toml").limits.stage.speed_um_s == 1000
    assert "--overwrite" in str(invoke_command("init", "Bänk 2.cfg").exception)

    report = invoke_command("doctor", profile)
    assert report.exit_code == 0
    for expected in ("Device API version 75", "Camera: DemoCamera DCam", "0.5 µm", "MB/s", "GPU"):
        assert expected in report.output
    assert re.search(r"About [\d,]+ fps: .* 512×512", report.output)


def test_init_selects_channel_and_requires_unknown_pixel_size(invoke_command):
    Path("two.cfg").write_text(TWO_CAMERAS)
    assert "`um_per_px`" in str(invoke_command("init", "two.cfg").exception)
    assert not Path("two.toml").exists()
    invoke_command("init", "two.cfg", "--um-per-px", 0.4)
    assert load_profile("two.toml").camera.channel == "Left"


def test_doctor_reports_every_failure(invoke_command):
    Path("rig.cfg").write_text(DEMO)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        Path("rig.toml").write_text(
            f'[camera]\nconfig = "rig.cfg"\n[stream]\nendpoint = "{endpoint}"\n'
            "[simulation]\nwidth_px = 64\nheight_px = 64\ncells = 2\ndebris = 0"
        )
        report = invoke_command("doctor", "rig.toml")
    assert report.exit_code == 1
    assert re.findall(r"FAIL +(\w+)", report.output) == ["devices", "ports"]
    assert "frame rate" in report.output


def test_doctor_reports_invalid_limits_and_group(invoke_command):
    Path("rig.toml").write_text(
        '[camera]\nconfig = "demo"\nroi_px = [0, 0, 64, 64]\n'
        "[limits.channels]\nGFP = { dose_s = 1 }\n"
        '[stream]\nendpoint = "tcp://127.0.0.1:0"\ngroup = "no such group"'
    )
    failures = re.findall(r"FAIL +(.+)", invoke_command("doctor", "rig.toml").output)
    assert ["'GFP'" in failures[0], "no such group" in failures[1]] == [True, True]


def test_doctor_drives_no_device_by_default(invoke_command):
    Path("rig.cfg").write_text(write_python_config("Counting"))
    Path("rig.toml").write_text(
        'camera = { config = "rig.cfg", um_per_px = 0.5 }\nlimits.shutter = true\n'
        'stream.endpoint = "tcp://127.0.0.1:0"'
    )
    report = invoke_command("doctor", "rig.toml")
    assert (report.exit_code, list(Path().glob("*.json"))) == (0, [])
    assert "lamp on" not in report.output

    exercised = invoke_command("doctor", "rig.toml", "--exercise")
    assert re.findall(r"lamp \w+", exercised.output) == ["lamp on", "lamp off"]
    (path,) = Path().glob("livetrack-doctor_*.json")
    checks = {check["subject"]: check for check in json.loads(path.read_text("utf-8"))["checks"]}
    assert checks["shutter"]["values"]["read_back"] is True
    assert checks["stream"]["values"]["fps"] > 0
    assert "exists" in str(invoke_command("doctor", "rig.toml", "--report", path).exception)


@pytest.mark.parametrize(
    "source", ['camera.config = "Jane Doe/rig.cfg"', 'watch.folder = "Jane Doe"']
)
def test_doctor_report_omits_paths_keys_and_sample_details(invoke_command, tmp_path, source):
    Path("Jane Doe").mkdir()
    Path("Jane Doe/Doe.key_secret").write_text("Doe's secret")
    Path("rig.toml").write_text(
        f"{source}\nsimulation = {{ width_px = 64, height_px = 64, cells = 2, debris = 0 }}\n"
        '[stream]\nendpoint = "tcp://127.0.0.1:0"\nkey = "Jane Doe/Doe.key_secret"\n'
        'allowed_keys = ["Jane Doe/Doe 2.key"]'
    )
    options = ("--out", "Jane Doe/run", "--set", "sample.name=Doe", "--report", "report.json")
    assert "Jane Doe" in invoke_command("doctor", "rig.toml", *options).output
    text = Path("report.json").read_text("utf-8")
    assert not re.search(f"Jane|Doe|{re.escape(tmp_path.name)}", text)
    assert {"ports", "disk"} <= {check["subject"] for check in json.loads(text)["checks"]}
