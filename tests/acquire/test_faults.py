import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from livetrack.acquire import acquisition as acquisition_module
from livetrack.acquire.micromanager import microscope as microscope_module
from livetrack.acquire.micromanager import source as source_module
from livetrack.acquire.micromanager.assembler import FrameAssembler
from livetrack.acquire.micromanager.backends import AdapterBackend
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.control.lights import turn_off_lights
from livetrack.daemon.daemon import Daemon
from livetrack.errors import DeviceError
from livetrack.profile import Profile
from livetrack.stream.client import Client
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.acquire.helpers import read_frames, run_acquisition
from tests.support.devices import TWO_CAMERAS, Flaky, make_demo_profile, write_python_config
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def shorten_timeouts(monkeypatch):
    monkeypatch.setattr(Flaky, "load_count", 0)
    monkeypatch.setattr(source_module, "_SEQUENCE_STOPPED_TIMEOUT_S", 0.1)
    monkeypatch.setattr(acquisition_module, "MIN_RETRY_DELAY_S", 0.05)


def open_adapter_source(settings):
    return MicroManagerSource(Microscope(AdapterBackend(settings)))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("camera", "cause", "retry_delays"),
    [
        ("Stalling", "sent no frame", ["0.05"]),
        ("Throwing", "USB transfer failed", ["0.05"]),
        ("Vanishing", "could not be initialised", ["0.05", "0.1", "0.2"]),
    ],
)
def test_daemon_reports_and_reopens_failed_camera(
    create_settings, capsys, camera, cause, retry_delays
):
    profile = Profile(camera=create_settings(write_python_config(camera), stall_s=0.6))
    topics = ("tracks", "event", "status")
    with (
        Daemon(profile, endpoint=EPHEMERAL_ENDPOINT) as daemon,
        Client(daemon.endpoint, topics) as client,
        ThreadPoolExecutor() as executor,
    ):
        messages = executor.submit(list, client)
        status = daemon.run(
            wait_for_subscriber=True, on_result=lambda result: result.frame > 20 and daemon.stop()
        )
        tracks, events, statuses = (
            [message for message in messages.result(20) if message.topic == topic]
            for topic in topics
        )
    fault_text = " ".join(event.message for event in events if event.kind == "fault")
    assert cause in fault_text
    assert re.findall(r"Reopening it in (\S+) s", fault_text) == retry_delays
    assert {"recovered", "gap"} <= {event.kind for event in events}
    assert "reopening" in {message.state for message in statuses}
    indices, times_s = np.array([(message.frame, message.t_s) for message in tracks]).T
    assert (np.diff(indices) > 0).all()
    assert (np.diff(times_s) > 0).all()
    assert times_s[10] - times_s[9] > 0.3
    assert (status.reopened, status.frames + status.dropped) == (1, indices[-1] + 1)
    assert status.dropped == sum(event.lost for event in events if event.kind == "gap")
    assert re.findall(r"lamp (\w+)", capsys.readouterr().out) == ["on", "off", "on", "off"]


def test_triggered_camera_does_not_stall_between_triggers(create_settings):
    settings = create_settings(write_python_config("Triggered"), stall_s=0.3)
    with run_acquisition(open_adapter_source(settings)) as acquisition:
        frames = read_frames(acquisition, 8)
    assert [frame.index for frame in frames] == list(range(8))
    assert frames[5].t_s - frames[4].t_s > 0.5
    assert acquisition.reconnect_count == 0
    assert list(acquisition.source.events.drain_events()) == []


def test_stall_timeout_exceeds_long_exposure():
    with closing(open_adapter_source(make_demo_profile(exposure_ms=9000))) as source:
        assert source.get_stall_timeout_s() > 9


@pytest.mark.parametrize("is_multi_camera", [False, True])
def test_reconnection_preserves_settings_and_stage_position(create_settings, is_multi_camera):
    if is_multi_camera:
        settings = create_settings(TWO_CAMERAS, channel="Right")
    else:
        settings = make_demo_profile(
            {"BitDepth": 12}, binning=2, roi_px=(16, 8, 64, 48), exposure_ms=7
        )
    with run_acquisition(open_adapter_source(settings)) as acquisition:
        core = acquisition.source.microscope.core
        if not is_multi_camera:
            core.setZPosition(12)
        before = read_frames(acquisition, 3)[-1]
        core.stopSequenceAcquisition()
        while (after := read_frames(acquisition, 1)[0]).t_s < before.t_s + 0.3:
            pass
        assert is_multi_camera or core.getZPosition() == 12
    assert (acquisition.reconnect_count, acquisition.error) == (1, None)
    assert (after.capture, after.pixels.shape) == (before.capture, before.pixels.shape)
    assert len(after.planes) == 1 + is_multi_camera


def test_acquisition_fails_if_outage_lasts_until_end(create_settings, monkeypatch):
    monkeypatch.setattr(acquisition_module, "MIN_RETRY_DELAY_S", 30)
    source = open_adapter_source(create_settings(write_python_config("Unplugged")))
    with run_acquisition(source, 0.5) as acquisition:
        assert len(read_frames(acquisition, 100)) == acquisition.acquired_count == 20
    assert "not back by the end" in str(acquisition.error)


def test_acquisition_ends_with_light_off_and_no_device_fault_after_bug(monkeypatch):
    monkeypatch.setattr(FrameAssembler, "add_image", lambda *_: 1 / 0)
    source = open_adapter_source(make_demo_profile())
    with run_acquisition(source) as acquisition:
        wait_until(lambda: acquisition.ring_buffer.is_finished)
        assert not source.microscope.core.getShutterOpen()
    assert isinstance(acquisition.error, ZeroDivisionError)
    assert list(source.events.drain_events()) == []


def test_stop_camera_closes_shutter_when_driver_hangs(create_settings, monkeypatch):
    monkeypatch.setattr(microscope_module, "_DRIVER_TIMEOUT_S", 0.1)
    microscope = Microscope(AdapterBackend(create_settings(write_python_config("Counting"))))
    unblocked = threading.Event()
    stop_sequence = microscope.core.stopSequenceAcquisition

    def stop_after_hang(label):
        unblocked.wait(30)
        stop_sequence(label)

    microscope.core.stopSequenceAcquisition = stop_after_hang
    microscope.start_camera()
    with pytest.raises(DeviceError, match="does not respond"):
        microscope.stop_camera()
    assert not microscope.core.getShutterOpen()
    unblocked.set()
    time.sleep(0.1)
    microscope.close()


def test_turn_off_lights_closes_shutters_without_camera(create_settings, capsys):
    config = write_python_config("NoSuchCamera").replace("devices,Lamp", "devices,InitiallyOnLamp")
    assert turn_off_lights(create_settings(config)) == ["Lamp"]
    assert capsys.readouterr().out == "lamp off\n"
    assert turn_off_lights(make_demo_profile()) == ["LED Shutter", "White Light Shutter"]
