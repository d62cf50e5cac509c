from contextlib import closing
from pathlib import Path

import pytest

from livetrack.acquire.micromanager.backends import AdapterBackend
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.daemon.daemon import Daemon
from livetrack.errors import InputError
from livetrack.profile import load_profile
from livetrack.simulate.scene import Scene
from livetrack.stream.settings import EPHEMERAL_ENDPOINT

PROFILE_DIRECTORY = Path(__file__).parents[1] / "hardware_profiles"


def write_profile(directory, text):
    (path := directory / "microscope.toml").write_text(text)
    return path


def open_microscope(profile_path):
    return closing(Microscope(AdapterBackend(load_profile(profile_path).camera)))


def test_simulated_profile_equals_default_scene():
    scene = load_profile(PROFILE_DIRECTORY / "simulated.toml").simulation
    assert scene.model_dump() == Scene().model_dump()


def test_democamera_profile_configures_camera():
    with open_microscope(PROFILE_DIRECTORY / "democamera.toml") as microscope:
        capture = microscope.capture
        assert microscope.shape == (384, 512)
        assert (capture.um_per_px, capture.exposure_ms, capture.bit_depth) == (0.5, 20, 12)


@pytest.mark.parametrize(
    "path", sorted(PROFILE_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem
)
def test_shipped_profile_runs_without_hardware(path):
    text = path.read_text(encoding="utf-8")
    profile = load_profile(path, um_per_px=0.5)
    assert "no hardware" in text or "Not run on hardware" in text
    assert ("offers no hardware actions" in text) != profile.can_perform_actions
    simulated_profile = load_profile(path, simulate=profile.simulation is not None)
    with Daemon(simulated_profile, endpoint=EPHEMERAL_ENDPOINT) as daemon:
        status = daemon.run(0.05)
    assert (status.frames > 0, status.dropped, status.fault) == (True, 0, None)


def test_capture_has_line_time_of_profile(tmp_path):
    path = write_profile(tmp_path, '[camera]\nconfig = "demo"\nline_time_s = 0.0002')
    with open_microscope(path) as microscope:
        assert microscope.capture.line_time_s == 0.0002


def test_load_profile_resolves_paths_relative_to_file(tmp_path):
    path = write_profile(tmp_path, '[camera]\nconfig = "mm/scope.cfg"\nadapters = "mm"')
    camera = load_profile(path, um_per_px=0.3).camera
    assert (camera.config, camera.adapters) == (tmp_path / "mm/scope.cfg", tmp_path / "mm")
    assert camera.um_per_px == 0.3


def test_load_profile_accepts_micromanager_configuration(tmp_path):
    assert load_profile(tmp_path / "Scope.CFG").camera.config == tmp_path / "Scope.CFG"


def test_load_profile_applies_overrides_to_simulation():
    scene = load_profile(PROFILE_DIRECTORY / "simulated.toml", fps=25, um_per_px=1).simulation
    assert (scene.fps, scene.um_per_px) == (25, 1)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("[stream]", {}, r"give one of \[camera\]"),
        ('[watch]\nfolder = "."\n[camera]\nconfig = "demo"', {}, "give one of"),
        ("[push]", {}, "`um_per_px`.*push.um_per_px"),
        ('camera = "demo"', {"um_per_px": 1}, "camera"),
        ('[camera]\nconfig = "demo"', {"simulate": True}, r"no \[simulation\]"),
        ('[camera]\nconfig = "demo"\nexposure = 3', {}, "unknown key 'camera.exposure'"),
        ('[camera]\nconfig = "demo"', {"fps": 50}, "`fps` does not apply"),
        ('[camera]\nconfig = "demo"', {"um_per_px": 0}, "greater than 0"),
        ("[simulation]\nwidth_px = 100000", {}, "width_px"),
        ('[simulation]\n[stream]\nendpoint = "5555"', {}, "not a TCP endpoint"),
    ],
)
def test_load_profile_rejects_invalid_profile(tmp_path, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load_profile(write_profile(tmp_path, text), **overrides)
