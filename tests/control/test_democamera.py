"""Each action on Micro-Manager's C++ demonstration devices."""

import time

import pytest

from livetrack.control.lights import turn_off_lights
from livetrack.daemon.daemon import Daemon
from livetrack.errors import InputError
from livetrack.profile import Profile, load_profile
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.live import EXAMPLES, run_in_background

DEMO_PROFILE = load_profile(EXAMPLES.parent / "hardware_profiles" / "democamera.toml")


def create_demo_profile(**limits):
    values = DEMO_PROFILE.model_dump(exclude_unset=True)
    values["camera"] |= {"roi_px": (0, 0, 128, 96)}
    values["limits"] |= limits
    return Profile.model_validate(values)


def read_device_state(core):
    motors = ("Z", "XY")
    properties = {
        (device, name): value
        for device, name, value in core.getSystemState()
        if device not in motors
    }
    return properties | {"roi": list(core.getROI())}


def test_actions_reach_devices_and_shutdown_restores_settings(tmp_path):
    with run_in_background(create_demo_profile(), out=tmp_path) as live:
        core = live.core
        initial_state = read_device_state(core)

        def apply_action(action, **settings):
            return live.frames[live.apply_action(action, **settings)].capture

        assert apply_action("set_exposure", ms=40).exposure_ms == core.getExposure() == 40
        assert apply_action("set_frame_rate", fps=40).exposure_ms == 25
        assert apply_action("set_roi", roi_px=(64, 32, 96, 64)).roi_px == (64, 32)
        binned = apply_action("set_binning", binning=2)
        assert (binned.binning, binned.roi_px, binned.um_per_px) == (2, (64, 32), 0.5)
        assert live.images[-1].shape == (32, 48)
        assert live.frames[live.apply_action("set_channel", channel="FITC")].channels == ("FITC",)
        assert core.getProperty("Dichroic", "Label") == "Q505LP"
        live.apply_action("set_property", device="Camera", property="Gain", value=3)
        assert core.getProperty("Camera", "Gain") == "3"
        live.apply_action("shutter", open=False)
        assert not core.getShutterOpen()
        live.apply_action("shutter", open=True)
        assert core.getShutterOpen()
        live.commander.act("pulse", light="blue", ms=1000)
        assert core.getProperty("LED", "Label") == "470nm"
        live.apply_action("move_z", to_um=12.5)
        assert core.getPosition() == 12.5
        assert apply_action("move_xy", to_um=(40, -20)).stage_um == pytest.approx(
            (40, -20), abs=0.6
        )
        assert apply_action("next_field").stage_um == pytest.approx((40 + 1.1 * 64, -20), abs=0.6)

        first_row = live.apply_action("snapshot", channel="DAPI", exposure_ms=5)
        two_plane_frame = live.wait_until(
            lambda: [f for f in live.frames[first_row:] if len(f.planes) == 2]
        )[0]
        assert two_plane_frame.channels == ("FITC", "DAPI")
        assert live.frames[first_row - 1].t_s < two_plane_frame.times_s[1] < two_plane_frame.t_s
        sequence = {"channels": ["DAPI"], "stage_positions": [(0, 0, 1), (10, 0, 2)]}
        live.apply_action("sequence", sequence=sequence)
        live.wait_for_event("snapshot", 3)
        assert (core.getPosition(), core.getCurrentConfig("Channel")) == (12.5, "FITC")
        live.commander.act("record", for_s=0.1)
        live.wait_for_event("recording_stopped")
        live.commander.act("stop")
        live.run_future.result(60)

        assert not core.getShutterOpen()
        final_state = read_device_state(core)
        changed = {key for key in initial_state if initial_state[key] != final_state[key]}
        assert changed - {("Camera", "ActualInterval-ms")} == {("White Light Shutter", "State")}
    times_s = [frame.t_s for frame in live.frames]
    assert times_s == sorted(set(times_s))
    assert not live.get_events("fault")


def test_stage_sends_no_step_while_busy():
    with run_in_background(create_demo_profile()) as live:
        stage = live.instrument.stage
        busy_flags = []
        set_xy_position = live.core.setXYPosition

        def record_step(*arguments):
            busy_flags.append(live.core.deviceBusy("XY"))
            set_xy_position(*arguments)

        live.core.setXYPosition = record_step
        for x_um in range(0, 300, 10):
            stage.set_target((x_um, 0))
            time.sleep(0.002)
        stage.move_to((300, 0))
        assert live.core.getXYPosition() == pytest.approx((300, 0), abs=0.1)
    assert len(busy_flags) >= 3
    assert not any(busy_flags)


def test_turn_off_lights_includes_profile_lights():
    assert "LED" in turn_off_lights(DEMO_PROFILE.camera, DEMO_PROFILE.limits.lights.values())


def test_pause_loses_no_frame_and_causes_no_stall_fault():
    profile = create_demo_profile()
    profile = profile.model_copy(
        update={"camera": profile.camera.model_copy(update={"clock": "auto"})}
    )
    with run_in_background(profile) as live:
        live.wait_camera_time(0.3)
        live.commander.pause()
        paused_s = time.perf_counter()
        assert not live.core.getShutterOpen()
        assert not live.core.isSequenceRunning()
        assert live.commander.status().state == "paused"
        time.sleep(2.2)
        paused_s = time.perf_counter() - paused_s
        last_row = len(live.frames) - 1
        live.commander.resume()
        live.wait_until(lambda: len(live.frames) > last_row + 2)
    assert live.frames[last_row + 1].index == live.frames[last_row].index + 1
    assert live.frames[last_row + 1].t_s - live.frames[last_row].t_s > paused_s
    assert not live.get_events("fault")


@pytest.mark.parametrize(
    ("limits", "pattern"),
    [
        ({"properties": {"Laser": {"Power": {"min": 0, "max": 1}}}}, "no Laser"),
        ({"properties": {"Z": {"Position": {"min": 0, "max": 1e3}}}}, "bypass"),
        ({"properties": {"Camera": {"Binning": {"one_of": [8]}}}}, "bypass"),
        ({"properties": {"XY": {"TransposeMirrorX": {"one_of": [1]}}}}, "bypass"),
        ({"properties": {"LED": {"State": {"one_of": [1]}}}}, "bypass"),
        ({"properties": {"Excitation": {"State": {"one_of": [1]}}}}, "bypass"),
        ({"channels": {"GFP": {"dose_s": 1}}}, "no preset 'GFP'.*FITC"),
    ],
)
def test_daemon_rejects_limits_for_absent_or_reserved_properties(limits, pattern):
    with pytest.raises(InputError, match=pattern):
        Daemon(create_demo_profile(**limits), endpoint=EPHEMERAL_ENDPOINT)
