import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from livetrack.acquire.acquisition import Acquisition
from livetrack.acquire.micromanager.backends import AdapterBackend, PacedBackend
from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.acquire.settings import CameraSettings
from livetrack.core.frame import Capture, Frame
from livetrack.errors import FileFormatError, InputError
from livetrack.simulate.camera import SimulatedCamera
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from tests.acquire.helpers import copy_frame, run_acquisition
from tests.support.devices import (
    DEMO,
    TWO_CAMERAS,
    make_demo_profile,
    stall_reader,
    write_python_config,
)


def acquire_frames(backend, duration_s=0.1, *, buffer_frames=None, on_frame=lambda *_: None):
    """Return all frames, which must be monotonic, and the finished acquisition."""
    microscope = Microscope(backend, buffer_frames)
    frames = []
    with run_acquisition(MicroManagerSource(microscope), duration_s) as acquisition:
        while not acquisition.ring_buffer.is_finished:
            if timed_frame := acquisition.ring_buffer.get_frame(1):
                frames.append(copy_frame(timed_frame.frame))
                on_frame(microscope, timed_frame.frame)
    assert (np.diff([frame.index for frame in frames]) > 0).all()
    assert (np.diff([frame.t_s for frame in frames]) > 0).all()
    return frames, acquisition


def create_demo_backend(properties=(), **settings):
    return AdapterBackend(make_demo_profile(properties, **settings))


def create_blank_frames(count):
    image = np.zeros((16, 16), np.uint8)
    return [Frame.of(index, index / 100, image, Capture(1)) for index in range(count)]


@pytest.mark.parametrize(
    ("properties", "dtype", "bit_depth"),
    [
        ({"PixelType": "8bit"}, np.uint8, 8),
        ({"BitDepth": 12}, np.uint16, 12),
        ({"BitDepth": 16}, np.uint16, 16),
        ({"PixelType": "32bitRGB"}, np.uint8, 8),
        ({"PixelType": "64bitRGB"}, np.uint16, 16),
    ],
)
def test_adapter_streams_each_pixel_type(properties, dtype, bit_depth):
    frames, acquisition = acquire_frames(create_demo_backend(properties))
    assert [frame.index for frame in frames] == list(range(acquisition.acquired_count))
    assert frames[0].t_s == 0
    assert (frames[0].pixels.shape, frames[0].pixels.dtype) == ((96, 128), dtype)
    assert frames[0].capture == Capture(1.0, exposure_ms=10, bit_depth=bit_depth)
    assert 0 < frames[0].pixels.max() < 2**bit_depth


def test_adapter_converts_colour_with_same_weights_as_files():
    properties = {"PixelType": "32bitRGB", "Mode": "Color Test Pattern"}
    with closing(Microscope(create_demo_backend(properties))) as microscope:
        rgb = microscope.core.snap()
    frames, _ = acquire_frames(create_demo_backend(properties), 0.001)
    np.testing.assert_allclose(frames[0].pixels, rgb @ [0.299, 0.587, 0.114], atol=0.6)


def test_capture_uses_sensor_pixels_with_binning():
    backend = create_demo_backend(binning=2, roi_px=(20, 8, 64, 48), groups={"Objective": "20X"})
    frames, _ = acquire_frames(backend)
    capture = frames[0].capture
    assert frames[0].pixels.shape == (24, 32)
    assert (capture.um_per_px, capture.roi_px, capture.binning) == (0.5, (20, 8), 2)


def test_multi_camera_delivers_one_plane_per_channel(create_settings):
    frames, _ = acquire_frames(AdapterBackend(create_settings(TWO_CAMERAS, channel="Right")), 0.2)
    assert [frame.index for frame in frames] == list(range(len(frames)))
    for frame in frames:
        stripes, ramp = frame.planes
        assert stripes.max() < ramp.max() == 255
        assert frame.tracked == 1
    assert any(frame.times_s[0] != frame.times_s[1] for frame in frames)


def test_acquisition_counts_gap_after_core_buffer_overflow(create_settings):
    """Micro-Manager issue 819: the core clears its buffer and sets no flag."""

    def stall_once(microscope, frame):
        if frame.index == 2:
            stall_reader(microscope, 0.5)

    backend = AdapterBackend(create_settings(DEMO, exposure_ms=5))
    frames, acquisition = acquire_frames(backend, 0.9, buffer_frames=8, on_frame=stall_once)
    steps = np.diff([frame.index for frame in frames])
    assert steps.max() > 8
    assert acquisition.acquired_count >= len(frames) + (steps - 1).sum()
    assert frames[steps.argmax() + 1].t_s - frames[steps.argmax()].t_s > 0.3


def test_acquisition_counts_frames_lost_just_before_end():
    all_frames = create_blank_frames(30)
    camera = PacedCamera(all_frames[:5] + all_frames[20:])
    frames, acquisition = acquire_frames(PacedBackend(camera), 0.095)
    assert (len(frames), acquisition.acquired_count) == (5, 10)


def test_frames_stay_monotonic_after_restart_with_new_roi():
    """mmCoreAndDevices issue 641: the counter and the clock restart."""

    def restart_with_roi(microscope, frame):
        if frame.index == 10:
            microscope.core.stopSequenceAcquisition()
            time.sleep(0.2)
            microscope.core.setROI(16, 8, 64, 32)
            microscope.core.startContinuousSequenceAcquisition()

    frames, acquisition = acquire_frames(create_demo_backend(), 1.0, on_frame=restart_with_roi)
    restart = [frame.capture.roi_px for frame in frames].index((16, 8))
    assert acquisition.error is None
    assert {frame.pixels.shape for frame in frames[:restart]} == {(96, 128)}
    assert {frame.pixels.shape for frame in frames[restart:]} == {(32, 64)}
    assert frames[restart].t_s - frames[restart - 1].t_s > 0.2
    assert frames[restart].index - frames[restart - 1].index > 5


def test_python_camera_pixels_match_indices_during_overflow(create_settings):
    def stall_periodically(microscope, frame):
        if "pop_image" not in vars(microscope.buffer) and frame.index % 5 == 0:
            stall_reader(microscope, 0.02)

    backend = AdapterBackend(create_settings(write_python_config("Fast")))
    frames, acquisition = acquire_frames(backend, 0.5, buffer_frames=8, on_frame=stall_periodically)
    assert 10 < len(frames) < acquisition.acquired_count
    assert all((frame.pixels == frame.index).all() for frame in frames)


def test_source_fits_clock_for_bursty_camera(create_settings):
    backend = AdapterBackend(create_settings(write_python_config("Bursty"), clock="auto"))
    frames, acquisition = acquire_frames(backend, 0.9)
    assert acquisition.source.get_status().clock == "fitted"
    assert np.diff([frame.t_s for frame in frames]) == pytest.approx(0.025, rel=0.4)


def test_source_discards_repeated_images_without_counting_losses(create_settings):
    backend = AdapterBackend(create_settings(write_python_config("Repeating")))
    frames, acquisition = acquire_frames(backend, 0.3)
    assert [frame.pixels[0, 0] for frame in frames] == [frame.index for frame in frames]
    assert acquisition.acquired_count == len(frames)
    assert acquisition.repeated_count > 3


def test_source_retains_frames_of_constant_image():
    frames, acquisition = acquire_frames(create_demo_backend({"FastImage": 1}))
    assert len(frames) > 1
    assert acquisition.repeated_count == 0


@pytest.mark.parametrize("is_python_device", [False, True])
def test_shutter_is_open_only_while_streaming(create_settings, is_python_device):
    python_settings = create_settings(write_python_config("Counting"))
    backend = AdapterBackend(python_settings) if is_python_device else create_demo_backend()
    with closing(Microscope(backend)) as microscope:
        acquisition = Acquisition(MicroManagerSource(microscope))
        assert not microscope.core.getShutterOpen()
        acquisition.start_thread()
        assert acquisition.ring_buffer.get_frame(5)
        assert microscope.core.getShutterOpen()
        acquisition.stop_thread()
        assert not microscope.core.getShutterOpen()


def test_microscope_closes_shutter_that_was_left_open():
    settings = CameraSettings(config="demo", properties={"White Light Shutter": {"State": 1}})
    with closing(Microscope(AdapterBackend(settings))) as microscope:
        assert not microscope.core.getShutterOpen()


def test_simulated_camera_delivers_exact_simulation_frames():
    scene = Scene(
        optics="confocal", probe=True, width_px=90, height_px=70, bit_depth=12, time_jitter=0.3
    )
    frames, _ = acquire_frames(PacedBackend(SimulatedCamera(scene)), 0.3)
    assert len(frames) >= 18
    for frame, expected in zip(frames, Simulation(scene).frames(), strict=False):
        assert (frame.index, frame.times_s) == (expected.index, expected.times_s)
        assert frame.capture == expected.capture
        np.testing.assert_array_equal(frame.planes, expected.planes)


@pytest.mark.parametrize("error", [FileFormatError("truncated"), KeyError("bug")])
def test_paced_camera_reports_unchanged_error_after_preceding_frames(error):
    def iter_frames():
        yield from create_blank_frames(3)
        raise error

    frames, acquisition = acquire_frames(PacedBackend(PacedCamera(iter_frames())), None)
    assert (len(frames), acquisition.error) == (3, error)


def test_microscope_loads_configuration_with_windows_encoding(create_settings):
    content = ("# 0.5 µm\n" + DEMO).replace("\n", "\r\n").encode("cp1252")
    frames, _ = acquire_frames(AdapterBackend(create_settings(content)))
    assert frames


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "no camera"),
        ("Device,Z,DemoCamera,DStage\nProperty,Core,Initialize,1\n", {}, "has no camera"),
        ("Device,Camera,NoSuchAdapter,Cam\n", {}, "NoSuchAdapter.*camera.adapters"),
        (DEMO, {"um_per_px": None}, "no pixel size.*`um_per_px`"),
        (DEMO, {"adapters": "nowhere"}, "not a directory"),
        (DEMO, {"config": "nowhere.cfg"}, "Cannot read nowhere.cfg"),
        (DEMO, {"binning": 3}, "camera.binning"),
        (DEMO, {"roi_px": (500, 0, 64, 64)}, "past the sensor"),
        (DEMO, {"roi_px": (0, 0, 8, 8)}, "too small"),
        (DEMO, {"groups": {"Channel": "DAPI"}}, "camera.groups"),
        (DEMO, {"properties": {"Camera": {"Colour": 1}}}, "camera.properties"),
        (DEMO, {"properties": {"Camera": {"PixelType": "32bit"}}}, "32-bit pixels"),
        (TWO_CAMERAS, {"channel": "Top"}, "Left, Right"),
    ],
)
def test_microscope_rejects_invalid_settings_in_one_line(
    create_settings, content, settings, message
):
    with pytest.raises(InputError, match=message) as error_info:
        Microscope(AdapterBackend(create_settings(content, **settings)))
    assert "\n" not in str(error_info.value)


def test_mmcore_import_preserves_root_log_level():
    code = "import logging, livetrack.acquire.micromanager.mmcore; print(logging.getLogger().level)"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"30"
