"""A run on a disk that is full, slow or stalled."""

import errno
import os
import threading

import pandas as pd
import pytest
import tifffile

from livetrack.daemon.daemon import Daemon
from livetrack.errors import InputError, StorageError
from livetrack.profile import Profile
from livetrack.store import files
from livetrack.store.run import format_1, journal, tiff_segment
from livetrack.store.run import writer as writer_module
from livetrack.store.run.export import export_run
from livetrack.store.run.journal import write_all
from livetrack.store.run.reader import Run
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.store.run.helpers import SCENE, analyse_scene, assert_identical, create_writer
from tests.support.waiting import wait_until


class FaultyDisk:
    """A replacement for `write_all` that can block, or fail after half of a write."""

    def __init__(self):
        self.is_full = False
        self.responsive = threading.Event()
        self.responsive.set()

    def __call__(self, file, data):
        self.responsive.wait()
        if self.is_full:
            write_all(file, bytes(data)[: len(data) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_all(file, data)


@pytest.fixture
def disk(monkeypatch):
    initial_threads = set(threading.enumerate())
    faulty_disk = FaultyDisk()
    for module in (journal, tiff_segment):
        monkeypatch.setattr(module, "write_all", faulty_disk)
    yield faulty_disk
    faulty_disk.responsive.set()
    wait_until(lambda: set(threading.enumerate()) <= initial_threads)


def submit_frames(writer, start, stop):
    frames, results, _ = analyse_scene()
    for frame, result in zip(frames[start:stop], results[start:stop], strict=True):
        writer.add_result(result)
        writer.recorder.submit_frame(frame)


def get_fault_messages(events):
    return [message for kind, message in events if kind == "fault"]


def test_writer_loses_frames_but_no_result_when_full_disk_recovers(tmp_path, disk):
    writer, events = create_writer(tmp_path, record=True)
    frames, results, _ = analyse_scene()
    submit_frames(writer, 0, 20)
    with Run(tmp_path) as run:
        wait_until(lambda: run.refresh() or len(run.frames) == len(run.recorded) == 20)
        disk.is_full = True
        for index in range(20, 40):
            submit_frames(writer, index, index + 1)
            wait_until(lambda: writer._write_error is not None and not writer.recorder.is_recording)
        run.refresh()
        assert_identical(list(run.results()), results[:20])
        disk.is_full = False
        wait_until(lambda: writer._write_error is None)
        submit_frames(writer, 40, 60)
        writer.close()
        run.refresh()
        assert_identical(list(run.results()), results[:60])
        assert_identical(list(run.recorded_frames()), frames[:20])
    assert len(tifffile.imread(tmp_path / "frames/0000000000.tif")) == 2 * 20
    recording_fault, results_fault = get_fault_messages(events)
    assert "FRAME RECORDING HAS STOPPED" in recording_fault
    assert "NOT BEING SAVED" in results_fault
    assert "no space left" in results_fault
    assert events[-1][0] == "recovered"


def test_daemon_stops_recording_but_keeps_tracking_on_nearly_full_disk(tmp_path):
    profile = Profile(simulation=SCENE, store={"record": True, "keep_free_mb": 1e12})
    with Daemon(profile, endpoint=EPHEMERAL_ENDPOINT, out=tmp_path) as daemon:
        status = daemon.run(0.5)
    assert (status.frames, status.dropped, status.unsaved) == (15, 0, 0)
    assert "nearly full" in status.fault
    with Run(tmp_path) as run:
        assert (len(run.frames), len(run.recorded), run.footer.complete) == (15, 0, True)
        assert [event["message"] for event in run.events()] == [status.fault]


def test_recorder_stops_but_saves_queued_frames_on_slow_disk(tmp_path, disk):
    writer, events = create_writer(tmp_path, record=True, buffer_mb=1)
    disk.responsive.clear()
    submit_frames(writer, 0, 120)
    assert not writer.recorder.is_recording
    assert "too slow" in get_fault_messages(events)[0]
    disk.responsive.set()
    writer.close()
    with Run(tmp_path) as run:
        assert (run.frames, run.recorded) == (range(120), range(11))
        assert_identical(list(run.recorded_frames()), analyse_scene().frames[:11])


def test_writer_reports_loss_and_splits_tracks_when_queue_overflows(tmp_path, disk, monkeypatch):
    row_count = sum(map(writer_module._estimate_row_count, analyse_scene().results[:40]))
    monkeypatch.setattr(writer_module, "MAX_PENDING_ROWS", row_count)
    writer, events = create_writer(tmp_path)
    disk.responsive.clear()
    submit_frames(writer, 0, 80)
    assert writer.unsaved_count == 40
    assert "LOST from frame 40" in get_fault_messages(events)[0]
    disk.responsive.set()
    wait_until(lambda: not writer._pending_results)
    submit_frames(writer, 80, 110)
    with pytest.raises(StorageError, match="lacks 40 of its 110"):
        writer.close()
    summary = export_run(tmp_path)
    assert (summary["frames"], summary["lost_frames"], summary["complete"]) == (70, 40, False)
    assert "slow_disk" in {flag["code"] for flag in summary["flags"]}
    assert len(summary["fields"]) == 1
    assert pd.read_csv(tmp_path / "tracks.csv").duration_s.max() < 40 / 30


@pytest.mark.parametrize(("fault", "reason"), [("full", "no space left"), ("stalled", "too slow")])
def test_daemon_tracks_and_exits_when_disk_never_recovers(
    tmp_path, disk, monkeypatch, fault, reason
):
    monkeypatch.setattr(files, "STALL_TIMEOUT_S", 0.3 if fault == "stalled" else 60)
    monkeypatch.setattr(writer_module, "MAX_WRITE_LAG_S", 0.3)

    def inject_fault(result):
        if result.frame == 9:
            wait_until(lambda: daemon.store._saved_count == 10)
            disk.is_full = fault == "full"
            if fault == "stalled":
                disk.responsive.clear()

    with Daemon(Profile(simulation=SCENE), endpoint=EPHEMERAL_ENDPOINT, out=tmp_path) as daemon:
        daemon.recorder.start()
        with pytest.raises(InputError, match=f"lacks 20 of its 30 frames.*{reason}"):
            daemon.run(1, on_result=inject_fault)
    assert (daemon.status.frames, daemon.status.dropped, daemon.status.unsaved) == (30, 0, 20)
    assert export_run(tmp_path)["frames"] == 10


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_daemon_reports_death_of_writer_thread(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(format_1, "encode_results", lambda _: 1 / 0)
    daemon = Daemon(Profile(simulation=SCENE), endpoint=EPHEMERAL_ENDPOINT, out=tmp_path)
    with daemon, pytest.raises(InputError, match="lacks 15 of its 15"):
        daemon.run(0.5)
    assert "Thread livetrack-store died" in caplog.text
