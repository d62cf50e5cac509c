import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from livetrack.acquire.files import list_recordings, open_recording
from livetrack.acquire.micromanager.cameras import ReplayCamera
from livetrack.analysis import analyze
from livetrack.core.frame import Capture, Frame
from livetrack.daemon.daemon import Daemon
from livetrack.errors import InputError, StateError, StorageError
from livetrack.profile import Profile
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from livetrack.store.run.recorder import Recorder
from livetrack.store.run.settings import StoreSettings
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.store.run.helpers import SCENE, assert_identical, create_writer, write_run

CAPTURE = Capture(0.586, exposure_ms=2, bit_depth=12)


def make_noise_frame(index, shape=(17, 23), dtype=np.uint16, planes=1, capture=CAPTURE, **fields):
    """Return frame `index` of an 8 fps recording of random pixels."""
    pixels = np.random.default_rng(index).integers(0, np.iinfo(dtype).max, (planes, *shape), dtype)
    times_s = tuple(index / 8 + plane_index / 64 for plane_index in range(planes))
    return Frame(index, tuple(pixels), times_s, capture, **fields)


def record_frames(directory, frames):
    writer, _ = create_writer(directory, record=True)
    for frame in frames:
        writer.recorder.submit_frame(frame)
    writer.close()


def read_recorded_indices(directory):
    with Run(directory) as run:
        return [frame.index for frame in run.recorded_frames()]


def test_recorder_preserves_frames_in_uniform_segments_when_settings_change(tmp_path):
    two_channels = {"planes": 2, "dtype": np.uint8, "tracked": 1, "channels": ("µ", "b")}
    frames = [
        make_noise_frame(0),
        make_noise_frame(1, capture=replace(CAPTURE, exposure_ms=5, stage_um=(np.float64(3), 4.0))),
        make_noise_frame(4, uncertain=True),
        make_noise_frame(5, shape=(20, 16), capture=replace(CAPTURE, roi_px=(8, 2))),
        make_noise_frame(6, shape=(20, 16), capture=replace(CAPTURE, binning=2)),
        make_noise_frame(7, **two_channels),
        make_noise_frame(8, **two_channels),
        make_noise_frame(9),
    ]
    writer, events = create_writer(tmp_path, record=True)
    for frame in frames:
        borrowed = replace(frame, planes=tuple(plane.copy() for plane in frame.planes))
        writer.recorder.submit_frame(borrowed)
        borrowed.pixels[:] = 0  # The ring buffer reuses the memory.
    writer.close()
    assert [kind for kind, _ in events] == ["recording_started", "recording_stopped"]
    with open_recording(tmp_path) as recording, Run(tmp_path) as run:
        assert_identical(list(recording.frames()), frames)
        assert_identical([run.frame(7), run.frame(3), run.frame(10)], [frames[5], None, None])
    paths = sorted(tmp_path.glob("frames/*"))
    assert [int(path.stem) for path in paths] == [0, 5, 6, 7, 9]
    planes = [plane for frame in frames for plane in frame.planes]
    stacks = [tifffile.imread(path) for path in paths]
    pages = [page for stack in stacks for page in stack.reshape(-1, *stack.shape[-2:])]
    assert_identical(pages, planes)
    with Image.open(paths[0]) as stack:
        assert_identical([np.array(page) for page in ImageSequence.Iterator(stack)], planes[:3])
    with tifffile.TiffFile(paths[3]) as tiff:
        metadata = json.loads(tiff.pages[2].description)
        assert (metadata["frame"], metadata["t_s"], metadata["channel"]) == (8, 1, "µ")
        assert metadata["capture"]["exposure_ms"] == 2
        assert 1e4 / tiff.pages[2].resolution[0] == pytest.approx(0.586)
    with open_recording(paths[3]) as segment:
        assert_identical(list(segment.frames()), frames[5:7])


def test_start_includes_pre_trigger_frames_and_ends_by_camera_clock(tmp_path):
    writer, _ = create_writer(tmp_path, pre_trigger_s=0.5)
    recorder = writer.recorder
    requests = {
        10: lambda: recorder.start(pre_s=0.25, duration_s=0.25),
        11: lambda: recorder.start(pre_s=0.25, duration_s=0.5),  # Only extends the recording.
        17: lambda: recorder.start(pre_s=9, duration_s=0),  # Limited by the previous recording.
        30: lambda: recorder.start(pre_s=9),  # Limited by the buffer.
        33: recorder.stop,
        40: lambda: recorder.start(pre_s=0.25),  # No frame follows.
    }
    with ThreadPoolExecutor(1) as other_thread:
        for index in range(40):
            recorder.submit_frame(make_noise_frame(index))
            if request := requests.get(index + 1):
                other_thread.submit(request).result()
    writer.close()
    assert read_recorded_indices(tmp_path) == [*range(8, 17), *range(25, 33), 38, 39]


def test_pre_trigger_buffer_is_limited_by_buffer_mb(tmp_path):
    writer, _ = create_writer(tmp_path, buffer_mb=1)
    writer.recorder.keep(3600)
    for index in range(20):
        if index == 19:
            writer.recorder.start(pre_s=3600)
        writer.recorder.submit_frame(make_noise_frame(index, shape=(300, 500)))
    writer.close()
    assert read_recorded_indices(tmp_path) == [16, 17, 18, 19]


def test_snapshot_saves_next_certain_frame_or_explicit_frame(tmp_path):
    writer, _ = create_writer(tmp_path)
    recorder = writer.recorder
    next_frame_future = recorder.snapshot()
    for index in range(3):
        recorder.submit_frame(make_noise_frame(index, uncertain=index == 0))
    explicit_futures = [recorder.snapshot(make_noise_frame(7), "../DAPI") for _ in range(2)]
    unserved_future = recorder.snapshot()
    writer.close()
    assert_identical(tifffile.imread(next_frame_future.result()), make_noise_frame(1).pixels)
    assert [future.result().relative_to(tmp_path).as_posix() for future in explicit_futures] == [
        "snapshots/0000000007__DAPI.tif",
        "snapshots/0000000007__DAPI_2.tif",
    ]
    with pytest.raises(StateError, match="has ended"):
        unserved_future.result()
    assert read_recorded_indices(tmp_path) == []


def test_analyze_reproduces_live_tables_from_recorded_run(tmp_path):
    run_directory = tmp_path / "run"
    profile = Profile(simulation=SCENE, store={"segment_mb": 1, "keep_free_mb": 0})
    with Daemon(profile, endpoint=EPHEMERAL_ENDPOINT, out=run_directory, record=True) as daemon:
        status = daemon.run(1.5)
    assert len(list(run_directory.glob("frames/*.tif"))) > 1
    assert analyze(run_directory, tmp_path / "offline")["frames"] == status.frames == 45
    for name in ("points.csv", "tracks.csv", "fluorescence.csv"):
        live_table = (run_directory / name).read_text()
        assert live_table == (tmp_path / "offline" / name).read_text()
        assert live_table.count("\n") > 5
    assert (run_directory / "report.html").exists()
    with Run(run_directory) as run:
        assert run.header.profile["simulation"]["cells"] == 10
        assert list(run.stats())[-1]["cells"] > 0
    summary = export_run(run_directory, tmp_path / "range", frames=[range(25, 45)])
    assert [entry["frame"] for entry in summary["pictures"]] == [25]
    write_run(tmp_path / "no frames")
    assert list_recordings(tmp_path) == [run_directory]
    with pytest.raises(InputError, match="No frames were recorded"):
        analyze(tmp_path / "no frames", tmp_path / "none")


def test_daemon_replaces_run_only_with_overwrite_and_not_while_replaying_it(tmp_path):
    record_frames(tmp_path, map(make_noise_frame, (5, 6)))
    (tmp_path / "frames/notes.txt").write_text("a user's file")
    (tmp_path / "decisions.csv").write_text("from the earlier run")
    options = {"endpoint": EPHEMERAL_ENDPOINT, "out": tmp_path}
    with pytest.raises(StorageError, match="`overwrite`"):
        Daemon(Profile(simulation=SCENE), **options)
    with pytest.raises(InputError, match="being replayed"):
        Daemon(ReplayCamera(tmp_path), **options, overwrite=True)
    with Daemon(ReplayCamera(tmp_path), endpoint=EPHEMERAL_ENDPOINT) as daemon:
        assert (daemon.run().frames, daemon.status.dropped) == (2, 0)
    with Daemon(Profile(simulation=SCENE), **options, overwrite=True) as daemon:
        daemon.run(0.1)
    assert [path.name for path in tmp_path.glob("frames/*")] == ["notes.txt"]
    assert not (tmp_path / "decisions.csv").exists()


def test_replay_reproduces_recorded_frames_when_settings_change(tmp_path):
    cropped_capture = replace(CAPTURE, roi_px=(8, 4), stage_um=(3.0, 0.0))
    frames = [
        make_noise_frame(0, (32, 32), uncertain=True),
        make_noise_frame(1, (32, 32)),
        make_noise_frame(2, (16, 24), capture=cropped_capture),
        make_noise_frame(3, (48, 48), planes=2, channels=("Phase", "FITC")),
        make_noise_frame(5, (32, 32)),
    ]
    record_frames(tmp_path, frames)
    replayed_frames = []
    with Daemon(ReplayCamera(tmp_path), endpoint=EPHEMERAL_ENDPOINT) as daemon:
        analyse_frame = daemon.session.analyse_frame

        def capture_frame(frame, **options):
            replayed_frames.append(deepcopy(frame))
            return analyse_frame(frame, **options)

        daemon.session.analyse_frame = capture_frame
        daemon.run()
    for actual, expected in zip(replayed_frames, frames, strict=True):
        assert_identical(
            replace(actual, channels=actual.channel_names),
            replace(expected, channels=expected.channel_names),
        )


@pytest.mark.parametrize(("pre_trigger_s", "key"), [(0, "pre_trigger_s"), (5, "buffer_mb")])
def test_start_names_limiting_key_when_pre_trigger_buffer_is_short(tmp_path, pre_trigger_s, key):
    events = []
    settings = StoreSettings(pre_trigger_s=pre_trigger_s, buffer_mb=1)
    with closing(Recorder(tmp_path, settings, lambda *event: events.append(event))) as recorder:
        for index in range(8):
            recorder.submit_frame(make_noise_frame(index, (400, 400)))
        recorder.start(pre_s=0.9)
    assert [key in message for kind, message in events if kind == "notice"] == [True]
