"""A run directory that another writer claims, or that disappears."""

import shutil
import sys

import pytest

from livetrack.analysis.recording import analyze
from livetrack.daemon.daemon import Daemon
from livetrack.errors import StorageError
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.store.run.helpers import write_run
from tests.support.clips import SCALE, snapshot_directory, write_clip
from tests.support.live import make_small_profile, run_in_background
from tests.support.waiting import wait_until

POSIX_ONLY = pytest.mark.skipif(sys.platform == "win32", reason="open files cannot be removed")


def test_second_writer_is_refused_until_run_ends(tmp_path):
    directory = tmp_path / "run"
    options = {"endpoint": EPHEMERAL_ENDPOINT, "out": directory, "overwrite": True}
    with run_in_background(make_small_profile(), out=directory) as live:
        with pytest.raises(StorageError, match="Another run is writing"):
            Daemon(make_small_profile(), **options)
        with pytest.raises(StorageError, match="Another run is writing"):
            analyze(write_clip(tmp_path / "a.tif"), directory, overwrite=True, **SCALE)
        live.wait_camera_time(0.2)
    with Run(directory) as run:
        assert len(list(run.results())) == len(live.results)
    with Daemon(make_small_profile(), **options) as daemon:
        frame_count = daemon.run(0.1).frames
    assert export_run(directory)["frames"] == frame_count


@POSIX_ONLY
@pytest.mark.parametrize("change", ["deleted", "moved", "replaced"])
def test_run_stops_with_fault_when_directory_disappears(tmp_path, change):
    directory = tmp_path / "run"
    other_run = write_run(tmp_path / "other")
    other_files = snapshot_directory(other_run)

    def remove_directory(result):
        if result.frame == 0:
            wait_until(lambda: (directory / "frames/0000000000.tif").exists())
            directory.rename(tmp_path / "moved")
            if change != "moved":
                shutil.rmtree(tmp_path / "moved")
            if change == "replaced":
                other_run.rename(directory)

    options = {"endpoint": EPHEMERAL_ENDPOINT, "out": directory, "record": True}
    with (
        Daemon(make_small_profile(), **options) as daemon,
        pytest.raises(StorageError, match="deleted, moved or unmounted"),
    ):
        daemon.run(60, on_result=remove_directory)
    assert daemon.status.t_s < 30
    assert "deleted, moved or unmounted" in daemon.status.fault
    if change == "replaced":
        assert snapshot_directory(directory) == other_files
    else:
        assert not directory.exists()
    if change == "moved":
        assert export_run(tmp_path / "moved")["frames"] == daemon.status.frames
