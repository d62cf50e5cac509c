"""Timed settings during sequences, verified by the order of the calls to the devices."""

import pytest

from tests.control.test_safety import list_values, make_limited_profile
from tests.support.live import build_rules, make_small_profile, run_in_background

TIMED_LAMP = {
    "action": "set_property",
    "device": "Lamp",
    "property": "Intensity",
    "value": 2,
    "for_s": 0.5,
}
TIMED_CHANNEL = {"action": "set_channel", "channel": "Fluorescence", "for_s": 0.5}
CHANNELS = {"Transmitted": {"dose_s": 1e6}, "Fluorescence": {"dose_s": 1e6}}


def record_snaps(live, read_state):
    """Return a list that receives `read_state()` before each single image."""
    states = []
    snap_image = live.daemon.microscope.snap_image

    def record_snap(**options):
        states.append(read_state())
        return snap_image(**options)

    live.daemon.microscope.snap_image = record_snap
    return states


@pytest.mark.parametrize(
    "sequence",
    [{"time_plan": {"interval": 3600, "loops": 2}}, {"stage_positions": [{"x": 5000, "y": 0}]}],
    ids=["wait", "move"],
)
def test_timed_lamp_reverts_before_sequence_ends(tmp_path, sequence):
    profile = make_limited_profile(
        stage={"x_um": (-5000, 5000), "y_um": (0, 0), "speed_um_s": 1},
        properties={"Lamp": {"Intensity": {"min": 0, "max": 4}}},
    )
    with run_in_background(profile, build_rules(), out=tmp_path) as live:
        live.commander.set_rules(
            [
                {
                    "name": "r",
                    "when": {"elapsed_s": 0},
                    "do": [TIMED_LAMP, {"action": "sequence", "sequence": sequence}],
                }
            ]
        )
        live.wait_for_event("action_reverted")
        assert list_values(live.camera.lamp.intensity) == [1, 2, 1]
        assert len(live.get_events("action_applied")) == 1
        assert not live.get_events("action_refused")


def test_sequence_keeps_its_exposure_and_does_not_restore_reverted_value(tmp_path):
    sequence = {
        "channels": [{"config": "Transmitted", "exposure": 3}],
        "time_plan": {"interval": 1, "loops": 2},
    }
    with run_in_background(make_small_profile(), out=tmp_path) as live:
        exposures_ms = record_snaps(live, live.core.getExposure)
        live.commander.act_all(
            [
                {"action": "set_exposure", "ms": 9, "for_s": 0.5},
                {"action": "sequence", "sequence": sequence},
            ]
        )
        assert (exposures_ms, live.core.getExposure()) == ([3, 3], 4)


def test_image_keeps_its_channel_when_channel_reverts_during_move(tmp_path):
    stage = {"x_um": (-500, 500), "y_um": (0, 0), "speed_um_s": 100}
    sequence = {"channels": ["Fluorescence"], "stage_positions": [{"x": 100, "y": 0}]}
    with run_in_background(
        make_limited_profile(stage=stage, channels=CHANNELS), out=tmp_path
    ) as live:
        positions = record_snaps(live, live.camera.filter_wheel.get_state)
        live.commander.act_all([TIMED_CHANNEL, {"action": "sequence", "sequence": sequence}])
        assert (positions, live.camera.filter_wheel.get_state()) == ([1], 0)


def test_image_is_delayed_if_revert_is_due_during_its_exposure():
    profile = make_limited_profile(
        exposure_ms=(1, 1000),
        fps=(1, 40),
        channels=CHANNELS,
        properties={"Lamp": {"Intensity": {"min": 0, "max": 4}}},
    )
    snapshot = {"action": "snapshot", "channel": "Fluorescence", "exposure_ms": 600, "save": False}
    with run_in_background(profile) as live:
        live.commander.act("set_frame_rate", fps=1)  # The interval limits the exposure.
        intensities = record_snaps(live, lambda: live.camera.lamp.intensity.latest_value)
        live.commander.act_all([TIMED_LAMP, snapshot])
        assert intensities == [1]


def test_timed_focus_reverts_between_images(tmp_path):
    sequence = {"time_plan": {"interval": 1, "loops": 2}}
    with run_in_background(make_small_profile(), out=tmp_path) as live:
        positions_um = record_snaps(live, live.core.getPosition)
        live.commander.act_all(
            [
                {"action": "move_z", "to_um": 3, "for_s": 0.5},
                {"action": "sequence", "sequence": sequence},
            ]
        )
        assert positions_um[1] == live.core.getPosition() == 0
