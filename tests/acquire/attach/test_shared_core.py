from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import useq

from livetrack import Daemon
from livetrack.errors import ConfigurationError, StateError
from livetrack.profile import Profile
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.live import LiveRun, build_rules, run_in_background
from tests.support.waiting import wait_until

LIMITS = {"exposure_ms": [1, 50], "roi": True, "binning": [1, 2]}


def read_core_state(core):
    return {
        "properties": {
            (device, name): value
            for device, name, value in core.getSystemState()
            if name != "ActualInterval-ms"
        },
        "roi": core.getROI(),
        "is_streaming": core.isSequenceRunning(),
        "is_shutter_open": core.getShutterOpen(),
        "buffer_mb": core.getCircularBufferMemoryFootprint(),
        "slot_counts": [len(core.events.propertyChanged), len(core.mda.events.frameReady)],
    }


def assert_consecutive(frames):
    assert np.all(np.diff([frame.index for frame in frames]) > 0)
    assert np.all(np.diff([frame.t_s for frame in frames]) > 0)


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("has_auto_shutter", [False, True])
def test_rule_acts_and_core_is_restored(core, is_live, has_auto_shutter):
    core.setAutoShutter(has_auto_shutter)
    core.setShutterOpen(not has_auto_shutter)
    if is_live:
        core.startContinuousSequenceAcquisition()
    initial_state = read_core_state(core)
    actions = [{"action": "set_exposure", "ms": 15}, {"action": "set_binning", "binning": 2}]
    rules = build_rules({"when": {"elapsed_s": 0.1}, "do": actions})
    with run_in_background(core, rules, limits=LIMITS) as live:
        live.wait_until(lambda: live.images[-1].shape == (48, 64))
        assert (core.getExposure(), core.getShutterOpen()) == (15, True)
        with pytest.raises(StateError, match=r"limits\.exposure_ms"):
            live.commander.act("set_exposure", ms=80)
    assert_consecutive(live.frames)
    assert live.frames[0].index == 0
    assert live.frames[0].capture.um_per_px == 0.5
    assert read_core_state(core) == initial_state
    core.stopSequenceAcquisition()
    assert core.snap().shape == (96, 128)


def test_live_mode_keeps_its_images_and_light_through_end_of_run(core):
    shutter_states = []
    core.events.shutterOpenChanged.connect(lambda _, is_open: shutter_states.append(is_open))
    core.startContinuousSequenceAcquisition()
    # Notifications are asynchronous, so those of the fixture can precede the shutter's opening.
    wait_until(lambda: True in shutter_states)
    shutter_states.clear()
    with run_in_background(core) as live:
        live.wait_camera_time(0.5)
    buffered = [core.popNextImage().tobytes() for _ in range(core.getRemainingImageCount())]
    first_index = buffered.index(live.images[-10].tobytes())
    assert buffered[first_index:][:10] == [image.tobytes() for image in live.images[-10:]]
    assert all(shutter_states)


def test_frames_follow_owner_through_stop_new_roi_and_objective(core):
    core.startContinuousSequenceAcquisition()
    with run_in_background(core) as live:
        core.stopSequenceAcquisition()
        core.setROI(32, 16, 64, 48)
        core.startContinuousSequenceAcquisition()
        live.wait_until(lambda: live.images[-1].shape == (48, 64))
        core.setProperty("Objective", "Label", "Nikon 40X Plan Fluor ELWD")
        live.wait_until(lambda: live.frames[-1].capture.um_per_px == 0.25)
        core.stopSequenceAcquisition()
        live.wait_until(lambda: not live.daemon.microscope.is_started)
        assert not core.isSequenceRunning()
    assert_consecutive(live.frames)
    for frame, image in zip(live.frames, live.images, strict=True):
        assert frame.capture.roi_px == ((32, 16) if image.shape == (48, 64) else (0, 0))
    assert not live.get_events("fault")


@pytest.mark.parametrize("channels", [[], ["DAPI", "FITC"]])
def test_sequence_is_analysed_with_its_channels_and_positions(core, channels):
    sequence = useq.MDASequence(
        stage_positions=[(0, 0), (400, 100)],
        time_plan={"interval": 0, "loops": 6},
        channels=channels,
        axis_order="ptc",
    )
    acquired = []
    core.mda.events.frameReady.connect(lambda image, *_: acquired.append(image))
    profile = Profile(
        attach={"start_camera": False, "channel": "FITC"}, stage={"matrix": [[-1, 0], [0, 1]]}
    )
    daemon = Daemon(core, profile=profile, endpoint=EPHEMERAL_ENDPOINT, threads=1)
    with daemon, ThreadPoolExecutor(1) as pool:
        live = LiveRun(daemon)
        live.run_future = pool.submit(daemon.run)
        try:
            wait_until(lambda: daemon.status.state == "running")
            assert not core.isSequenceRunning()
            core.mda.run(sequence)
        finally:
            daemon.stop()
    assert [frame.index for frame in live.frames] == list(range(12))
    np.testing.assert_array_equal(live.images, acquired[1::2] if channels else acquired)
    assert live.frames[0].channels == (tuple(channels) or ("Camera",))
    stage_um = [frame.capture.stage_um for frame in live.frames]
    np.testing.assert_allclose(stage_um, [(0, 0)] * 6 + [(-400, 100)] * 6, atol=0.1)
    assert_consecutive(live.frames)


def test_sequence_is_protected_from_actions_and_exit_but_not_emergency_stop(core):
    sequence = useq.MDASequence(time_plan={"interval": 0.05, "loops": 5000})
    with run_in_background(core, limits=LIMITS) as live:
        live.commander.act("set_exposure", ms=10)
        thread = core.run_mda(sequence)
        live.wait_until(lambda: live.frames[-1].channels == ("Camera",))
        with pytest.raises(StateError, match="another program's acquisition"):
            live.commander.act("set_binning", binning=2)
    assert_consecutive(live.frames)
    assert core.mda.is_running()
    with run_in_background(core) as live:
        live.commander.emergency_stop()
        thread.join(60)
    assert not core.mda.is_running()
    assert not core.getShutterOpen()


def test_paused_live_mode_resumes_and_halted_one_stays_off(core):
    core.startContinuousSequenceAcquisition()
    with run_in_background(core) as live:
        live.commander.pause()
        assert not core.isSequenceRunning()
        assert not core.getShutterOpen()
        live.commander.resume()
        live.wait_camera_time(0.1)
        assert core.getShutterOpen()
        live.commander.emergency_stop()
        wait_until(lambda: not core.isSequenceRunning())
    assert not core.isSequenceRunning()
    assert not core.getShutterOpen()


def test_dose_limit_applies_to_live_mode_of_owner(core):
    core.setConfig("Channel", "FITC")
    core.startContinuousSequenceAcquisition()
    limits = {"channels": {"FITC": {"dose_s": 3}}}
    with run_in_background(core, limits=limits) as live:
        assert "dose_s is used up" in live.wait_for_event("fault").message
        wait_until(lambda: not core.isSequenceRunning())
    assert not core.getShutterOpen()


def test_unusable_core_is_rejected_and_remains_loaded(core):
    for name in core.getAvailablePixelSizeConfigs():
        core.deletePixelSizeConfig(name)
    with pytest.raises(ConfigurationError, match=r"no pixel size.*`um_per_px`"):
        Daemon(core, endpoint=EPHEMERAL_ENDPOINT)
    with pytest.raises(ConfigurationError, match="exposure_ms"):
        Daemon(core, limits={"exposure_ms": 5}, um_per_px=0.5, endpoint=EPHEMERAL_ENDPOINT)
    with pytest.raises(ConfigurationError, match="`source` must be"):
        Daemon("scope.cfg", endpoint=EPHEMERAL_ENDPOINT)
    assert not len(core.mda.events.frameReady)
    assert core.snap().shape == (96, 128)
