"""One suite for every simulated vendor adapter, through the code that drives a physical camera."""

import time
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
import pytest

from livetrack.acquire.acquisition import Acquisition
from livetrack.acquire.micromanager import adapters
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.acquire.settings import CameraControlSettings
from livetrack.control.instrument import Instrument
from livetrack.control.parameters import ChannelState, ParameterWrite
from livetrack.control.transaction import SettingsTransaction
from livetrack.errors import DeviceError, StateError
from livetrack.profile import create_simulated_profile
from livetrack.simulate.scene import AdapterName, Scene
from livetrack.simulate.vendor_cameras import (
    VENDOR_CAMERAS,
    BaslerCamera,
    PvcamCamera,
    VendorCamera,
    VendorCameraBackend,
)
from tests.acquire.helpers import read_frames, run_acquisition
from tests.support.live import make_small_profile, run_in_background
from tests.support.waiting import wait_until

SCENE = Scene(width_px=192, height_px=128, cells=2, debris=0, fps=50, exposure_ms=4)
PROFILE = create_simulated_profile(SCENE)
WITH_RATE_PROPERTY = ("basler", "spinnaker", "ids_peak", "andor_sdk3")
WITH_HARDWARE_TIME = ("pvcam", "andor_sdk3")
all_adapters = pytest.mark.parametrize("name", VENDOR_CAMERAS)


class Rig(NamedTuple):
    camera: VendorCamera
    instrument: Instrument
    transaction: SettingsTransaction
    acquisition: Acquisition

    @property
    def parameters(self):
        return self.instrument.parameters

    def apply_value(self, parameter, value):
        """Write a value, and return the first frame that is exposed entirely after the write."""
        (applied,) = self.transaction.apply_writes([ParameterWrite(parameter, value)])
        while True:
            (frame,) = read_frames(self.acquisition, 1)
            first_index = applied.change.first_frame_index
            if first_index is not None and frame.index >= first_index:
                return frame


@contextmanager
def open_rig(camera, **settings):
    source = MicroManagerSource(Microscope(VendorCameraBackend(camera, **settings)))
    instrument = Instrument(
        source, PROFILE.limits, PROFILE.stage, CameraControlSettings(), is_simulated=True
    )
    with run_acquisition(source) as acquisition, closing(instrument):
        wait_until(lambda: source.microscope.is_started)
        yield Rig(camera, instrument, SettingsTransaction(instrument), acquisition)
        assert (acquisition.error, acquisition.reconnect_count) == (None, 0)


def open_adapter(name, **settings):
    return open_rig(VENDOR_CAMERAS[name](SCENE), **settings)


def test_every_adapter_has_description_and_simulation():
    described = [adapter.name for adapter in adapters.ADAPTERS]
    assert described == list(VENDOR_CAMERAS) == list(get_args(AdapterName))


@all_adapters
def test_exposure_reaches_pixels_and_is_restored(name):
    with open_adapter(name, clock="camera") as rig:
        assert rig.instrument.microscope.adapter.name == name
        (before,) = read_frames(rig.acquisition, 1)
        after = rig.apply_value(rig.parameters.exposure, 8)
        assert (before.capture.exposure_ms, after.capture.exposure_ms) == (4, 8)
        assert rig.camera.get_exposure() == 8
        # Under load, the simulation renders earlier exposures late.
        wait_until(
            lambda: read_frames(rig.acquisition, 1)[0].pixels.mean() > 1.9 * before.pixels.mean()
        )
        rig.transaction.restore_original_values()
        assert rig.camera.get_exposure() == 4


@pytest.mark.parametrize("name", WITH_RATE_PROPERTY)
def test_frame_rate_takes_effect_and_switches_are_restored(name):
    with open_adapter(name) as rig:
        camera = rig.camera
        names = adapters.find_adapter(rig.instrument.microscope.core).rate_switches
        switches = {
            key: camera.get_property_value(key) for key in names if camera.has_property(key)
        }
        rig.apply_value(rig.parameters.frame_rate, 20)
        assert camera.get_resulting_fps() == 20
        rig.transaction.restore_original_values()
        assert camera.get_resulting_fps() == 50
        assert switches == {key: camera.get_property_value(key) for key in switches}


@pytest.mark.parametrize("name", WITH_RATE_PROPERTY)
def test_rate_in_profile_properties_takes_effect(name):
    rate_property = next(item.rate_property for item in adapters.ADAPTERS if item.name == name)
    with open_adapter(name, properties={"Camera": {rate_property: 25}}) as rig:
        assert rig.camera.get_resulting_fps() == 25


def test_frame_rate_above_resulting_rate_is_refused_and_restored():
    with open_adapter("basler") as rig:
        with pytest.raises(DeviceError, match="reports 250 fps instead of 400 fps"):
            rig.apply_value(rig.parameters.frame_rate, 400)
        assert rig.camera.get_property_value("AcquisitionFramerateEnable") == "0"
        assert rig.camera.get_resulting_fps() == 50


@all_adapters
def test_binning_and_roi_apply_in_any_order(name):
    with open_adapter(name, clock="camera") as rig:
        parameters = rig.parameters
        steps = [
            (parameters.binning, 2, (0, 0), (64, 96)),
            (parameters.roi, (64, 32, 96, 64), (64, 32), (32, 48)),
            (parameters.roi, (32, 16, 128, 96), (32, 16), (48, 64)),
            (parameters.binning, 1, (32, 16), (96, 128)),
            (parameters.binning, 4, (32, 16), (24, 32)),
        ]
        for parameter, value, origin_px, shape in steps:
            frame = rig.apply_value(parameter, value)
            assert (frame.capture.roi_px, frame.pixels.shape) == (origin_px, shape)
        rig.transaction.restore_original_values()
        assert (rig.camera.get_binning(), rig.camera.get_roi()) == (1, (0, 0, 192, 128))


@all_adapters
def test_profile_with_binning_and_roi_opens(name):
    with open_adapter(name, binning=2, roi_px=(0, 32, 128, 64)) as rig:
        (frame,) = read_frames(rig.acquisition, 1)
        assert (frame.capture.roi_px, frame.pixels.shape) == ((0, 32), (32, 64))
        assert rig.parameters.sensor_size_px == (192, 128)


def test_basler_that_was_binned_at_initialization_retains_full_sensor():
    with open_rig(BaslerCamera(SCENE, initial_binning=2), binning=1) as rig:
        assert read_frames(rig.acquisition, 1)[0].pixels.shape == (128, 192)
        assert rig.apply_value(rig.parameters.binning, 2).pixels.shape == (64, 96)


@all_adapters
def test_triggered_camera_waits_without_reload(name):
    camera_type = VENDOR_CAMERAS[name]
    properties = {"Camera": {camera_type.trigger_property: camera_type.triggered_mode}}
    with open_adapter(name, properties=properties, stall_s=0.05) as rig:
        time.sleep(0.3)
        assert rig.acquisition.acquired_count == 0
        for _ in range(3):
            rig.camera.send_trigger()
        assert [frame.index for frame in read_frames(rig.acquisition, 3)] == [0, 1, 2]
        if name in WITH_RATE_PROPERTY:
            with pytest.raises(StateError, match="waits for a trigger"):
                rig.apply_value(rig.parameters.frame_rate, 20)
        assert camera_type.triggered_mode == rig.camera.get_property_value(
            camera_type.trigger_property
        )


@all_adapters
def test_trigger_mode_set_during_run_disables_stall_timeout(name):
    with open_adapter(name) as rig:
        source = rig.instrument.source
        assert source.get_stall_timeout_s() < 100
        parameter = rig.parameters.create_property_parameter("Camera", rig.camera.trigger_property)
        rig.transaction.apply_writes([ParameterWrite(parameter, rig.camera.triggered_mode)])
        assert source.microscope.is_triggered
        assert source.get_stall_timeout_s() == float("inf")


@pytest.mark.parametrize("name", WITH_HARDWARE_TIME)
def test_hardware_timestamps_are_exact_at_400_fps(name):
    scene = SCENE.model_copy(update={"fps": 400, "exposure_ms": 1, "width_px": 64, "height_px": 64})
    with open_rig(VENDOR_CAMERAS[name](scene)) as rig:
        frames = read_frames(rig.acquisition, 100)
        assert rig.instrument.source.get_status().clock == "camera"
    indices, times_s = np.transpose([(frame.index, frame.t_s) for frame in frames])
    np.testing.assert_allclose(np.diff(times_s) / np.diff(indices), 0.0025, rtol=0.005)


@pytest.mark.parametrize("name", ["basler", "spinnaker", "thorlabs_tsi"])
def test_arrival_times_are_reported_as_such(name):
    with open_adapter(name, clock="camera") as rig:
        read_frames(rig.acquisition, 2)
        assert rig.instrument.source.get_status().clock == "arrival"


def test_deferred_exposure_of_unknown_adapter_is_applied_by_restart():
    class UnknownCamera(PvcamCamera):
        library_name = "Unknown"

    with open_rig(UnknownCamera(SCENE), clock="camera") as rig:
        assert not rig.parameters.exposure.stops_camera
        assert rig.apply_value(rig.parameters.exposure, 8).capture.exposure_ms == 8
        assert rig.camera.get_exposure() == 8


@pytest.mark.parametrize(
    ("method", "parameter_name", "value"),
    [
        ("set_exposure", "exposure", 8),
        ("set_roi", "roi", (64, 32, 96, 64)),
        ("set_binning", "binning", 2),
        ("lamp.set_open", "shutter", False),
        ("focus.set_position_um", "focus", 10),
    ],
)
def test_ignored_write_is_refused(method, parameter_name, value):
    with open_adapter("hamamatsu", clock="camera") as rig, pytest.MonkeyPatch.context() as patch:
        capture = read_frames(rig.acquisition, 1)[0].capture
        device_name, _, method_name = method.rpartition(".")
        patch.setattr(getattr(rig.camera, device_name, rig.camera), method_name, lambda *_: None)
        with pytest.raises(DeviceError, match="was not applied") as raised:
            rig.apply_value(getattr(rig.parameters, parameter_name), value)
        assert "not restored" not in str(raised.value)
        assert rig.instrument.microscope.capture == replace(capture, stage_um=(0, 0))


def test_ignored_property_and_channel_are_refused(monkeypatch):
    with open_adapter("hamamatsu") as rig:
        monkeypatch.setattr(rig.camera.lamp.intensity, "set_value", lambda *_: None)
        monkeypatch.setattr(rig.instrument.microscope.core, "setConfig", lambda *_: None)
        with pytest.raises(DeviceError, match=r"Intensity reads 1\.0 instead of 2"):
            rig.apply_value(rig.parameters.create_property_parameter("Lamp", "Intensity"), 2)
        with pytest.raises(DeviceError, match="State reads 0 instead of 1"):
            rig.apply_value(rig.parameters.create_channel_parameter(), ChannelState("Fluorescence"))


def test_property_stuck_at_small_fraction_of_range_is_refused(monkeypatch):
    with open_adapter("hamamatsu") as rig:
        parameter = rig.parameters.create_property_parameter("Lamp", "Intensity")
        rig.apply_value(parameter, 0.01)
        with monkeypatch.context() as patch:
            patch.setattr(rig.camera.lamp.intensity, "set_value", lambda *_: None)
            for value in 0, 0.02:
                with pytest.raises(DeviceError, match=r"Intensity reads 0\.01"):
                    rig.apply_value(parameter, value)
            rig.apply_value(parameter, 0.011)  # A difference that rounding explains.


def test_profile_selects_simulated_adapter_and_its_rate_property():
    with run_in_background(make_small_profile(adapter="basler")) as live:
        live.apply_action("set_frame_rate", fps=20)
        assert live.camera.get_resulting_fps() == 20
    assert live.camera.get_resulting_fps() == 40
    assert not live.get_events("fault")
