"""`livetrack shortcut`. On Windows, these tests write to the user's desktop and clean up."""

import configparser
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="desktop entries")


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SUDO_USER", raising=False)
    return tmp_path


def read_desktop_command(path):
    entry = configparser.ConfigParser(interpolation=None)
    entry.read(path, "utf-8")
    assert entry["Desktop Entry"]["Terminal"] == "false"
    return entry["Desktop Entry"]["Exec"].replace("\\\\", "\\").replace("%%", "%")


@LINUX_ONLY
def test_shortcut_runs_view_command_of_installed_package(home_directory, cli):
    completed = cli("shortcut")
    path = home_directory / "Desktop/livetrack.desktop"
    assert (completed.returncode, completed.stdout) == (0, f"Wrote {path}.\n")
    assert os.access(path, os.X_OK)
    menu_path = home_directory / ".local/share/applications/livetrack.desktop"
    assert menu_path.read_bytes() == path.read_bytes()
    # The viewer's default results directory has the name of the package.
    (home_directory / "livetrack").mkdir()
    command = [*shlex.split(read_desktop_command(path)), "--help"]
    assert "Open the window" in subprocess.check_output(command, cwd=home_directory, text=True)


@LINUX_ONLY
def test_shortcut_quotes_interpreter_and_profile(home_directory, cli, monkeypatch):
    interpreter = home_directory / "my  python"
    interpreter.write_text(f"#!{sys.executable}\nimport json, sys; print(json.dumps(sys.argv[1:]))")
    interpreter.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    profile = home_directory / 'rig "A" 100% $HOME\\µ.toml'
    profile.touch()
    assert cli("shortcut", profile.name, "--name", "Rig").returncode == 0
    # Inside double quotes, the specification's escapes are those of a shell.
    command = read_desktop_command(home_directory / "Desktop/Rig.desktop")
    arguments = json.loads(subprocess.check_output(command, shell=True))
    assert arguments[-2:] == ["view", str(profile)]


@pytest.mark.skipif(sys.platform != "win32", reason="shell links")
def test_shortcut_links_to_interpreter_without_console(tmp_path, cli, monkeypatch):
    from pyshortcuts import get_folders
    from pyshortcuts import shortcut as shortcut_module
    from pythoncom import CLSCTX_INPROC_SERVER, CoCreateInstance, IID_IPersistFile
    from win32com.shell import shell

    describe_shortcut = shortcut_module.shortcut

    def describe_with_icon_index(*arguments, **options):
        """Add the icon's index in its file, which Wine requires and pyshortcuts omits."""
        description = describe_shortcut(*arguments, **options)
        return description._replace(icon=f"{description.icon},0")

    monkeypatch.setattr(shortcut_module, "shortcut", describe_with_icon_index)
    profile = tmp_path / "rig A.toml"
    profile.touch()
    directories = get_folders()
    paths = [
        Path(directory, "livetrack-test.lnk")
        for directory in (directories.desktop, directories.startmenu)
    ]
    try:
        completed = cli("shortcut", profile.name, "--name", "livetrack-test")
        assert completed.returncode == 0, completed.stderr
        for path in paths:
            link = CoCreateInstance(
                shell.CLSID_ShellLink, None, CLSCTX_INPROC_SERVER, shell.IID_IShellLink
            )
            link.QueryInterface(IID_IPersistFile).Load(str(path))
            target = link.GetPath(shell.SLGP_RAWPATH)[0]
            assert Path(target).samefile(Path(sys.executable).with_name("pythonw.exe"))
            assert link.GetArguments() == f'-P -m livetrack view "{profile}"'
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["missing.toml"], "no file missing.toml"), (["--name", "../rig"], "--name is '../rig'")],
)
def test_shortcut_rejects_invalid_arguments(home_directory, cli, arguments, message):
    completed = cli("shortcut", *arguments)
    assert completed.returncode == 1
    assert message in completed.stderr
    assert not (home_directory / "Desktop").exists()


@LINUX_ONLY
def test_shortcut_reports_unwritable_desktop(home_directory, cli):
    (home_directory / "Desktop").touch()
    completed = cli("shortcut")
    assert completed.returncode == 1
    assert "Cannot write the shortcut" in completed.stderr
