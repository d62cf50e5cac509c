"""Changes that livetrack did not make, on Micro-Manager's C++ demonstration devices."""

import pytest

from tests.control.test_democamera import create_demo_profile
from tests.support.live import run_in_background

UNCALIBRATED_OBJECTIVE = "Objective-2"


def create_profile(um_per_px):
    profile = create_demo_profile()
    camera = profile.camera.model_copy(update={"um_per_px": um_per_px})
    return profile.model_copy(update={"camera": camera})


def wait_for_frame(live, predicate):
    """Return the first certain frame from now on for which `predicate` is true."""
    first_row = len(live.frames)
    return live.wait_until(
        lambda: [f for f in live.frames[first_row:] if not f.uncertain and predicate(f)]
    )[0]


@pytest.mark.parametrize(("profile_um_per_px", "expected"), [(None, 0.25), (0.8, 0.4)])
def test_nosepiece_changes_pixel_size_and_starts_new_field(profile_um_per_px, expected):
    with run_in_background(create_profile(profile_um_per_px)) as live:
        live.wait_camera_time(0.2)
        field = live.results[-1].view.field
        live.core.setProperty("Objective", "Label", "Nikon 40X Plan Fluor ELWD")
        wait_for_frame(live, lambda frame: frame.capture.um_per_px == expected)
        assert f"um_per_px = {expected}" in live.wait_for_event("notice").message
        live.wait_until(lambda: live.results[-1].capture.um_per_px == expected)
        assert live.results[-1].view.field > field
    assert not live.get_events("fault")


@pytest.mark.parametrize("profile_um_per_px", [None, 0.8])
def test_uncalibrated_objective_suspends_measurement(profile_um_per_px):
    with run_in_background(create_profile(profile_um_per_px)) as live:
        objective = live.core.getProperty("Objective", "Label")
        live.core.setProperty("Objective", "Label", UNCALIBRATED_OBJECTIVE)
        assert "no pixel size" in live.wait_for_event("fault").message
        live.wait_until(lambda: live.frames[-1].uncertain)
        first_row = len(live.frames)
        live.commander.act("set_exposure", ms=20)
        live.wait_camera_time(0.3)
        assert all(frame.uncertain for frame in live.frames[first_row:])
        live.core.setProperty("Objective", "Label", objective)
        frame = wait_for_frame(live, lambda frame: frame.capture.exposure_ms == 20)
        assert frame.capture.um_per_px == (profile_um_per_px or 0.5)


def test_exposure_channel_and_roi_reach_next_frames():
    with run_in_background(create_demo_profile()) as live:
        live.core.setExposure(17)
        wait_for_frame(live, lambda frame: frame.capture.exposure_ms == 17)
        live.core.setConfig("Channel", "FITC")
        wait_for_frame(live, lambda frame: frame.channels == ("FITC",))
        live.core.setROI(16, 8, 64, 48)
        frame = wait_for_frame(live, lambda frame: frame.capture.roi_px == (16, 8))
        assert frame.pixels.shape == (48, 64)

        live.apply_action("set_exposure", ms=30, for_s=0.1)
        live.wait_for_event("action_reverted")
        assert live.core.getExposure() == 17
    assert not live.get_events("fault")


def test_own_actions_are_not_reported_as_external():
    with run_in_background(create_demo_profile()) as live:
        live.apply_action("set_exposure", ms=30)
        live.apply_action("set_channel", channel="FITC")
        live.apply_action("set_binning", binning=2)
        live.wait_camera_time(0.2)
    assert not [event for event in live.get_events("notice") if "outside" in event.message]
