"""The permissions of stored samples, under a umask that would let everyone read them."""

import os
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from livetrack.analysis.jobs import Job, ReadOptions
from livetrack.errors import ConfigurationError
from livetrack.pipeline.preset import Preset
from livetrack.store import permissions
from livetrack.store.permissions import GROUP_VARIABLE, create_private_directory
from tests.support.clips import SCALE, write_clip
from tests.support.live import make_small_profile, run_in_background

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="file modes")


@pytest.fixture(params=["private", "shared"])
def check_permissions(request, monkeypatch):
    """Return a function that checks the mode and the group of some paths."""
    import grp

    group_id = os.getgid()
    modes = {False: 0o600, True: 0o700}
    monkeypatch.delenv(GROUP_VARIABLE, raising=False)
    if request.param == "shared":
        # Prefer a group that new files do not get by default.
        group_ids = os.getgroups() if os.getuid() else [entry.gr_gid for entry in grp.getgrall()]
        named_ids = {entry.gr_gid for entry in grp.getgrall()}
        group_id = min({*group_ids} & named_ids - {group_id}, default=group_id)
        modes = {False: 0o640, True: 0o750}
        monkeypatch.setenv(GROUP_VARIABLE, grp.getgrgid(group_id).gr_name)

    def check_paths(paths):
        for path in paths:
            status = path.stat()
            actual = stat.S_IMODE(status.st_mode), status.st_gid
            assert actual == (modes[path.is_dir()], group_id), path

    previous_umask = os.umask(0o022)
    yield check_paths
    os.umask(previous_umask)


def test_run_restricts_every_file_but_not_existing_directory(tmp_path, check_permissions):
    (directory := tmp_path / "run").mkdir()
    with run_in_background(make_small_profile(), out=directory, record=True) as live:
        live.commander.mark("note")
        live.commander.act("snapshot")
        live.wait_for_event("snapshot")
    paths = list(directory.rglob("*"))
    assert {"decisions.csv", "report.html", "frames", "snapshots"} <= {path.name for path in paths}
    check_permissions(paths)
    assert stat.S_IMODE(directory.stat().st_mode) == 0o755


def test_analysis_restricts_results_exports_and_new_parents(tmp_path, check_permissions):
    clip = write_clip(tmp_path / "a.tif")
    for fps, export in (60, ()), (30, ()), (30, ("trackmate", "geff")):
        options = ReadOptions(**SCALE | {"fps": fps})
        assert Job(clip, tmp_path / "out/a", Preset(), options, export).run_analysis() is None
    assert (tmp_path / "out/superseded/1_a/summary.json").exists()
    check_permissions([tmp_path / "out", *(tmp_path / "out").rglob("*")])


def test_unknown_group_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv(GROUP_VARIABLE, "no such group")
    with pytest.raises(ConfigurationError, match=f"'no such group'. Set {GROUP_VARIABLE}"):
        create_private_directory(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_staging_directory_inherits_access_list_on_windows(tmp_path, monkeypatch):
    """On Windows, `os.mkdir` replaces the inherited access list only for the mode 0o700."""
    modes = []
    monkeypatch.setattr(permissions, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "mkdir", lambda _, mode: modes.append(mode))
    with permissions.create_staging_directory(tmp_path):
        assert modes == [0o777]
