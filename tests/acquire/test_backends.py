"""The contract of `CameraBackend`, which every implementation passes, then the USB camera's cases.

A named pipe of raw video replaces the USB device, as OpenCV reads both with the same calls.
"""

import itertools
import os
import threading
import time
from contextlib import closing, suppress

import numpy as np
import pytest
import tifffile

from livetrack.acquire.micromanager import source as source_module
from livetrack.acquire.micromanager.backends import AdapterBackend, PacedBackend, UsbBackend
from livetrack.acquire.micromanager.cameras import PacedCamera, ReplayCamera
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.acquire.settings import UsbSettings
from livetrack.core.frame import Capture, Frame
from livetrack.errors import ConfigurationError, DeviceError
from livetrack.simulate.camera import SimulatedCamera
from livetrack.simulate.scene import Scene
from tests.acquire.helpers import read_frames, run_acquisition
from tests.support.devices import make_demo_profile
from tests.support.waiting import wait_until

SHAPE = (48, 64)
UM_PER_PX = 0.6


def write_raw_video(path, pixel_values):
    with suppress(BrokenPipeError), path.open("wb", buffering=0) as video:
        video.write(b"YUV4MPEG2 W64 H48 F100:1 Ip A1:1 Cmono\n")
        for value in pixel_values:
            video.write(b"FRAME\n" + bytes([value]) * (64 * 48))
            time.sleep(0.01)


def connect_usb_device(path, pixel_values):
    if not hasattr(os, "mkfifo"):
        pytest.skip("needs named pipes")
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    threading.Thread(target=write_raw_video, args=(path, pixel_values), daemon=True).start()


def create_adapter_backend(directory):
    return AdapterBackend(make_demo_profile(roi_px=(16, 8, 64, 48), um_per_px=UM_PER_PX))


def create_usb_backend(directory):
    connect_usb_device(directory / "video0", itertools.cycle(range(256)))
    return UsbBackend(UsbSettings(device=directory / "video0", um_per_px=UM_PER_PX, clock="camera"))


def create_paced_backend(directory):
    frames = (
        Frame.of(index, index / 100, np.zeros(SHAPE, np.uint8), Capture(UM_PER_PX))
        for index in itertools.count()
    )
    return PacedBackend(PacedCamera(frames))


def create_replay_backend(directory):
    path = directory / "video.tif"
    tifffile.imwrite(
        path, np.zeros((1000, *SHAPE), np.uint8), imagej=True, metadata={"axes": "TYX"}
    )
    return PacedBackend(ReplayCamera(path, fps=50, um_per_px=UM_PER_PX))


def create_simulated_backend(directory):
    scene = Scene(width_px=64, height_px=48, um_per_px=UM_PER_PX, cells=2, debris=0)
    return PacedBackend(SimulatedCamera(scene))


@pytest.fixture(
    params=[
        create_adapter_backend,
        create_usb_backend,
        create_paced_backend,
        create_replay_backend,
        create_simulated_backend,
    ]
)
def backend(request, tmp_path):
    return request.param(tmp_path)


def assert_monotonic(frames):
    assert (np.diff([(frame.index, frame.t_s) for frame in frames], axis=0) > 0).all()


def test_backend_streams_frames_in_declared_format(backend):
    microscope = Microscope(backend)
    state = microscope.get_state()
    assert (state.image_format.shape, state.capture.um_per_px) == (SHAPE, UM_PER_PX)
    assert not state.is_triggered
    with run_acquisition(MicroManagerSource(microscope)) as acquisition:
        frames = read_frames(acquisition, 5)
    assert (len(frames), frames[0].t_s, acquisition.error) == (5, 0, None)
    assert_monotonic(frames)
    for frame in frames:
        assert (frame.pixels.shape, frame.pixels.dtype) == (SHAPE, state.image_format.dtype)
        assert (frame.capture, frame.channels) == (state.capture, frames[0].channels)
        assert len(frame.planes) == len(state.image_format.channels)


def test_backend_resumes_after_interruption_without_losing_frames(backend):
    source = MicroManagerSource(Microscope(backend))
    with run_acquisition(source) as acquisition:
        frames = read_frames(acquisition, 3)
        with source.interrupt_stream():
            assert not source.microscope.is_sequence_running()
            assert not source.microscope.shutter.is_open
        resumed_s = time.perf_counter()
        while (timed_frame := wait_until(lambda: acquisition.ring_buffer.get_frame(1))) and (
            timed_frame.arrived_s < resumed_s
        ):
            frames.append(timed_frame.frame)
        frames += [timed_frame.frame, *read_frames(acquisition, 3)]
    assert [frame.index for frame in frames] == list(range(len(frames)))
    assert_monotonic(frames)


def test_backend_either_reloads_with_same_settings_or_never_stalls(backend, tmp_path):
    with closing(MicroManagerSource(Microscope(backend))) as source:
        can_stall = source.get_stall_timeout_s() < float("inf")
        assert can_stall == backend.traits.can_reconnect == source.capabilities.can_reconnect
        if can_stall:
            before = source.microscope.get_state()
            if (tmp_path / "video0").exists():
                connect_usb_device(tmp_path / "video0", itertools.cycle(range(256)))
            source.reconnect_device()
            source.microscope.refresh_settings(include_format=True)
            assert source.microscope.get_state() == before
            source.start_acquisition()
            assert wait_until(source.read_frames)


def test_usb_backend_reconnects_after_unplugging(tmp_path, monkeypatch):
    monkeypatch.setattr(source_module, "_SEQUENCE_STOPPED_TIMEOUT_S", 0.1)
    connect_usb_device(device := tmp_path / "video0", range(40))
    backend = UsbBackend(UsbSettings(device=device, um_per_px=UM_PER_PX, clock="camera"))
    with run_acquisition(MicroManagerSource(Microscope(backend))) as acquisition:
        device.unlink()
        frames = read_frames(acquisition, 39)
        connect_usb_device(device, range(100, 140))
        frames += read_frames(acquisition, 5)
    assert [frame.pixels[0, 0] for frame in frames] == [*range(1, 40), *range(101, 106)]
    assert (frames[0].pixels.shape, frames[0].capture.um_per_px) == (SHAPE, UM_PER_PX)
    assert_monotonic(frames)


def test_usb_backend_rejects_missing_device(tmp_path):
    with pytest.raises(DeviceError, match="gives no image"):
        Microscope(UsbBackend(UsbSettings(device=tmp_path / "video0", um_per_px=1)))


def test_usb_backend_rejects_unsupported_size(tmp_path):
    write_raw_video(device := tmp_path / "video0", range(2))
    with pytest.raises(ConfigurationError, match="gives 64×48"):
        Microscope(UsbBackend(UsbSettings(device=device, um_per_px=1, size_px=(640, 480))))
