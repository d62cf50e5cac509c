"""Discovery of Micro-Manager, with real adapter libraries in a temporary Program Files."""

import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from livetrack.acquire.micromanager.backends import AdapterBackend
from livetrack.acquire.micromanager.installations import (
    DEVICE_INTERFACE_VERSION,
    find_adapter_directory,
    get_bundled_directory,
)
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.mmcore import CMMCore
from livetrack.acquire.settings import CameraSettings
from livetrack.errors import ConfigurationError
from livetrack.profile import load_profile
from tests.support.devices import DEMO

requires_compiler = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="requires a C compiler on Linux"
)


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Provide a configuration whose adapter is not among the bundled ones."""
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "Program Files"))
    path = tmp_path / "scope.cfg"
    path.write_text(DEMO.replace("DemoCamera", "Vendor"))
    return path


def install_compatible_build(directory):
    directory.mkdir(parents=True, exist_ok=True)
    (library,) = get_bundled_directory().glob("*mmgr_dal_DemoCamera*")
    shutil.copy(library, directory / library.name.replace("DemoCamera", "Vendor"))
    return directory


def install_other_build(directory, version):
    directory.mkdir(parents=True)
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", directory / "libmmgr_dal_Vendor.so.0"],
        input=f"long GetDeviceInterfaceVersion(void) {{ return {version}; }}".encode(),
        check=True,
    )
    return directory


def open_microscope(config, **settings):
    settings = CameraSettings(config=config, um_per_px=0.5, **settings)
    return closing(Microscope(AdapterBackend(settings)))


def test_interface_version_is_that_of_core():
    assert f"Device API version {DEVICE_INTERFACE_VERSION}," in CMMCore().getAPIVersionInfo()


@pytest.mark.parametrize("relative_path", ["Program Files/Micro-Manager-2.0", "."])
def test_microscope_loads_adapters_from_installation(config, relative_path):
    directory = install_compatible_build(config.parent / relative_path)
    with open_microscope(config) as microscope:
        assert list(microscope.core.getDeviceAdapterSearchPaths()) == [str(directory)]
        assert microscope.core.getDeviceLibrary("Camera") == "Vendor"


def test_init_writes_installation_into_profile(config, cli):
    directory = install_compatible_build(config.parent / "Program Files/Micro-Manager-2.0")
    profile_path = config.with_suffix(".toml")
    completed = cli("init", config, "--um-per-px", 0.5, "--out", profile_path)
    assert str(directory) in completed.stdout
    assert load_profile(profile_path).camera.adapters == directory


@requires_compiler
@pytest.mark.parametrize("version", [74, 76])
@pytest.mark.parametrize("is_specified", [False, True])
def test_incompatible_installation_is_refused_with_build_date(config, version, is_specified):
    directory = install_other_build(config.parent / "Program Files/Micro-Manager-2.0", version)
    with pytest.raises(ConfigurationError, match=f"2.0 has device interface {version}.*2026-02-26"):
        open_microscope(config, adapters=directory if is_specified else None)


@requires_compiler
def test_incompatible_installation_is_skipped_if_another_has_the_adapters(config):
    install_other_build(config.parent / "Program Files/Micro-Manager-2.1", 74)
    compatible = install_compatible_build(config.parent / "Program Files/Micro-Manager-2.0")
    assert find_adapter_directory(config) == compatible
    config.write_text(DEMO)
    assert find_adapter_directory(config) == get_bundled_directory()
