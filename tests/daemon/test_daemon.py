"""A live run from start to end, including failures of the source and of analysis."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from livetrack.acquire.files import open_recording
from livetrack.acquire.micromanager.cameras import PacedCamera, ReplayCamera
from livetrack.acquire.settings import CameraSettings
from livetrack.daemon.daemon import Daemon
from livetrack.errors import InputError
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import Preset
from livetrack.profile import Profile
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.tables.tables import Tables
from livetrack.stream.client import Client
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.devices import make_demo_profile, stall_reader

SCENE = Scene(width_px=192, height_px=128, cells=8, debris=3, fps=50)
DEFAULT_TOPICS = ("tracks", "stats", "event", "image")


@pytest.fixture(autouse=True)
def check_no_thread_leak():
    initial_threads = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= initial_threads


def collect_messages(daemon, duration_s=None, topics=DEFAULT_TOPICS, **options):
    """Run a daemon, and return its last status and its messages by topic."""
    with Client(daemon.endpoint, topics) as client, ThreadPoolExecutor() as pool:
        receiver = pool.submit(list, client)
        status = daemon.run(duration_s, wait_for_subscriber=True, **options)
        messages = receiver.result(20)
    return status, {
        topic: [message for message in messages if message.topic == topic] for topic in topics
    }


def test_client_receives_tracks_stats_events_and_images():
    with Daemon(Profile(simulation=SCENE), endpoint=EPHEMERAL_ENDPOINT) as daemon:
        status, messages = collect_messages(daemon, 1.5)
    assert (status.state, status.frames, status.dropped) == ("stopped", 75, 0)
    assert [message.frame for message in messages["tracks"]] == list(range(75))
    assert [event.kind for event in messages["event"]] == ["stopped"]
    first_stats, *_, last = messages["stats"]
    assert first_stats.motile_pct is None
    assert last.motile_pct + last.immotile_pct == pytest.approx(100)
    assert last.fps == pytest.approx(50)
    image = messages["image"][-1]
    np.testing.assert_array_equal(image.pixels, Simulation(SCENE).image(image.t_s))


def test_two_channel_replay_writes_same_tables_as_offline_analysis(tmp_path):
    scene = SCENE.model_copy(update={"optics": "confocal", "probe": True, "bit_depth": 12})
    stack = np.array([frame.planes[::-1] for frame in Simulation(scene).frames(1.2)])
    path = tmp_path / "two.tif"
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TCYX"})
    options = {"fps": 50, "um_per_px": 0.5, "channel": 1}
    camera = ReplayCamera(path, **options)
    with Daemon(camera, endpoint=EPHEMERAL_ENDPOINT, out=tmp_path / "live") as daemon:
        daemon.run()

    pipeline = Pipeline()
    tables = Tables(tmp_path / "offline", Preset(), recording="two.tif")
    with open_recording(path, **options) as recording:
        for frame in recording.frames():
            tables.add(pipeline.step(frame))
    tables.close(pipeline.finish())
    for name in ("points.csv", "tracks.csv", "summary.json"):
        live = (tmp_path / "live" / name).read_text()
        assert live == (tmp_path / "offline" / name).read_text()
        assert live.count("\n") > 2


def test_gap_is_published_after_reader_stall():
    """Micro-Manager 819."""
    with Daemon(
        Profile(camera=make_demo_profile(), buffer_frames=8), endpoint=EPHEMERAL_ENDPOINT
    ) as daemon:

        def stall_on_fourth_frame(result):
            if result.frame == 3:
                stall_reader(daemon.microscope, 0.5)

        status, messages = collect_messages(daemon, 1.0, on_result=stall_on_fourth_frame)
    gaps = [event for event in messages["event"] if event.kind == "gap"]
    last = messages["tracks"][-1]
    assert 8 <= sum(gap.lost for gap in gaps) == last.dropped <= status.dropped
    assert last.frame + 1 == len(messages["tracks"]) + last.dropped


def test_slow_analysis_has_bounded_lag_and_counts_drops(tmp_path):
    """Bonsai DeepLabCut 16, with a second subscriber that never reads."""
    profile = Profile(simulation=SCENE.model_copy(update={"fps": 100}), buffer_frames=8)
    daemon = Daemon(profile, endpoint=EPHEMERAL_ENDPOINT, out=tmp_path)
    with daemon, Client(daemon.endpoint, ()):
        time.sleep(0.1)
        status, messages = collect_messages(daemon, 1.5, on_result=lambda _: time.sleep(0.02))
    frames = [message.frame for message in messages["tracks"]]
    assert status.frames + status.dropped == 150
    assert status.dropped > 50
    # When the camera stopped, at most one ring buffer of frames was waiting.
    assert frames[-8:] == list(range(142, 150))
    assert frames[-12] < 138
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["frames"], summary["lost_frames"]) == (status.frames, status.dropped)


@pytest.mark.parametrize("delay_s", [None, 0.5])
def test_stop_before_first_frame_writes_nothing(tmp_path, delay_s):
    """pymmcore-plus 403 and 409."""
    camera = CameraSettings(config="demo", exposure_ms=1000, roi_px=(0, 0, 64, 64))
    (tmp_path / "notes.txt").write_text("earlier")
    options = {"endpoint": EPHEMERAL_ENDPOINT, "out": tmp_path, "overwrite": True}
    with Daemon(Profile(camera=camera), **options) as daemon:
        timer = threading.Timer(delay_s or 0, daemon.stop)
        timer.start()
        if delay_s is None:
            timer.join()
        status = daemon.run(wait_for_subscriber=delay_s is not None)
        timer.join()
        assert not daemon.microscope.core.getShutterOpen()
    assert (status.state, status.frames, status.dropped, status.t_s) == ("stopped", 0, 0, None)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_source_failure_is_published_and_earlier_frames_are_saved(tmp_path):
    def iter_frames():
        yield from Simulation(SCENE).frames(0.2)
        raise InputError("The file is cut off.")

    daemon = Daemon(PacedCamera(iter_frames()), endpoint=EPHEMERAL_ENDPOINT, out=tmp_path)
    with daemon, Client(daemon.endpoint, ["event"]) as client:
        with pytest.raises(InputError, match="cut off"):
            daemon.run(wait_for_subscriber=True)
        assert [(event.kind, event.frame) for event in client] == [("fault", 9), ("stopped", 9)]
        assert client.receive(0.01) is None
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["frames"], summary["complete"]) == (10, False)


def test_analysis_error_turns_off_light():
    with Daemon(Profile(camera=make_demo_profile()), endpoint=EPHEMERAL_ENDPOINT) as daemon:
        with pytest.raises(ZeroDivisionError):
            daemon.run(on_result=lambda _: 1 / 0)
        assert not daemon.microscope.core.getShutterOpen()
        assert not daemon.microscope.is_sequence_running()
