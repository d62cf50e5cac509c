"""Limits, doses, the emergency stop and the shutdown, verified by the calls to the devices."""

import json
import math
import signal
import threading
import time
from contextlib import suppress

import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from livetrack.cli.live import run_daemon
from livetrack.control.limits import ActionConstraints, Limits
from livetrack.daemon.daemon import Daemon
from livetrack.daemon.handlers import check_action
from livetrack.errors import InputError
from livetrack.profile import Profile
from livetrack.rules.action_tables import parse_action
from livetrack.rules.actions import ACTION_TYPES
from livetrack.stream.commander import Commander
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.live import SMALL, build_rules, make_small_profile, run_in_background
from tests.support.waiting import wait_until

NARROW_LIMITS = {
    "exposure_ms": (2, 8),
    "fps": (20, 60),
    "roi": True,
    "binning": (1, 2),
    "z_um": (-5, 5),
    "stage": {"x_um": (-150, 150), "y_um": (-30, 120), "speed_um_s": 5000},
    "channels": {"Transmitted": {"dose_s": 1e6}},
    "lights": {"TTL": {"device": "TTL", "property": "State", "pulse_ms": 20, "dose_s": 0.2}},
    "properties": {"Lamp": {"Intensity": {"min": 0.5, "max": 1.5}}},
}
DEVICE_ACTIONS = [
    {"action": "set_exposure", "ms": 3},
    {"action": "set_frame_rate", "fps": 30},
    {"action": "set_roi", "roi_px": (16, 16, 128, 96)},
    {"action": "set_binning", "binning": 2},
    {"action": "set_channel", "channel": "Fluorescence"},
    {"action": "set_property", "device": "Lamp", "property": "Intensity", "value": 2},
    {"action": "shutter", "open": True},
    {"action": "move_z", "by_um": 1},
    {"action": "move_xy", "by_um": (1, 1)},
    {"action": "pulse", "light": "TTL", "ms": 1000},
    {"action": "next_field"},
    {"action": "follow", "cell": "fastest"},
    {"action": "survey"},
    {"action": "snapshot", "channel": "Fluorescence"},
    {"action": "sequence", "sequence": {"z_plan": {"range": 2, "step": 1}}},
]


def make_limited_profile(**limits):
    return make_small_profile().model_copy(update={"limits": Limits.model_validate(limits)})


def record_calls(device, method_name):
    """Return a list that receives the time and the arguments of each call of a method."""
    calls = []
    method = getattr(device, method_name)

    def record_call(*arguments):
        calls.append((time.perf_counter(), *arguments))
        return method(*arguments)

    setattr(device, method_name, record_call)
    return calls


def list_values(timeline):
    return [value for _, value in list(timeline._changes)]


def test_actions_are_refused_without_a_limit(tmp_path):
    profile = Profile(simulation=SMALL)
    rules = build_rules({"when": {"every_s": 1}, "do": DEVICE_ACTIONS[7:]})
    with pytest.raises(InputError, match=r"Rule 'rule 0', move_z: .*no limits\.z_um"):
        Daemon(profile, rules=rules, endpoint=EPHEMERAL_ENDPOINT)
    with run_in_background(profile, out=tmp_path) as live:
        for action in DEVICE_ACTIONS:
            with pytest.raises(InputError, match=r"The profile has no limits\."):
                live.commander.act_all([action])
    assert not live.get_events("action_applied")


def test_dry_run_checks_and_reports_without_executing():
    rules = build_rules({"when": {"elapsed_s": 0}, "do": [*DEVICE_ACTIONS, {"action": "stop"}]})
    with run_in_background(make_small_profile(), rules, dry_run=True) as live:
        live.wait_for_event("action_skipped", len(DEVICE_ACTIONS) + 1)
        with pytest.raises(InputError, match="outside"):
            live.commander.act("set_exposure", ms=5000)
        live.wait_camera_time(0.1)
    assert {(frame.capture, frame.channels) for frame in live.frames} == {
        (live.frames[0].capture, ("Transmitted",))
    }
    assert 1 not in list_values(live.camera.trigger.level)


def build_number_strategy(low, high):
    edge_cases = [low, high, 0, -1e300, 1e300, math.nan, "3", True]
    return st.floats(low, high) | st.sampled_from(edge_cases)


def build_action_strategy(name, **fields):
    is_timed = "for_s" in ACTION_TYPES[name].model_fields
    optional = {"for_s": st.floats(0.001, 0.05)} if is_timed else {}
    return st.fixed_dictionaries({"action": st.just(name), **fields}, optional=optional)


POSITIONS = st.tuples(st.floats(-200, 200), build_number_strategy(-60, 150))
CHANNELS = st.sampled_from(["Transmitted", "Fluorescence"])
REGIONS = st.tuples(*[st.integers(0, 120)] * 2, *[st.integers(64, 200)] * 2)
Z_PLANS = st.fixed_dictionaries({"relative": st.lists(build_number_strategy(-4, 4), max_size=2)})
RANDOM_ACTIONS = st.one_of(
    build_action_strategy("set_exposure", ms=build_number_strategy(1, 10)),
    build_action_strategy("set_frame_rate", fps=build_number_strategy(10, 80)),
    build_action_strategy("set_roi", roi_px=REGIONS),
    build_action_strategy("set_binning", binning=st.integers(1, 4)),
    build_action_strategy("set_channel", channel=CHANNELS),
    build_action_strategy(
        "set_property",
        device=st.just("Lamp"),
        property=st.just("Intensity"),
        value=build_number_strategy(0, 2),
    ),
    build_action_strategy(
        "set_property", device=st.just("TTL"), property=st.just("State"), value=st.just(1)
    ),
    build_action_strategy("move_xy", to_um=POSITIONS),
    build_action_strategy("move_xy", by_um=POSITIONS),
    build_action_strategy("move_z", to_um=build_number_strategy(-7, 7)),
    build_action_strategy("move_z", by_um=build_number_strategy(-4, 4)),
    build_action_strategy("pulse", light=st.just("TTL"), ms=build_number_strategy(1, 30)),
    build_action_strategy("next_field"),
    build_action_strategy("follow", cell=st.just("fastest")),
    build_action_strategy(
        "snapshot", channel=CHANNELS, exposure_ms=build_number_strategy(1, 10), save=st.just(False)
    ),
    build_action_strategy("sequence", sequence=st.fixed_dictionaries({"z_plan": Z_PLANS})),
)


# A run calls `gc.freeze`, which hides the referrers of Hypothesis's generator from its own check.
@pytest.mark.filterwarnings("ignore:.*register_random.*:hypothesis.errors.HypothesisWarning")
def test_devices_stay_within_limits_under_random_rules_and_commands(tmp_path):
    profile = make_limited_profile(**NARROW_LIMITS)
    with run_in_background(profile, build_rules(), out=tmp_path) as live:
        camera = live.camera
        commander = live.commander
        xy_moves = record_calls(camera.stage.drive, "start_move")
        z_moves = record_calls(camera.focus.drive, "start_move")
        rates = record_calls(camera, "_set_rate")
        binnings = set()
        clear_roi = camera.clear_roi
        camera.clear_roi = lambda: (binnings.add(camera.get_binning()), clear_roi())

        @settings(max_examples=80)
        @example([{"action": "set_exposure", "ms": 3}, {"action": "set_frame_rate", "fps": 30}], 0)
        @example([{"action": "set_binning", "binning": 2, "for_s": 0.01}], 0)
        @given(st.lists(RANDOM_ACTIONS, min_size=1, max_size=2), st.integers(0, 9))
        def send_command(actions, selector):
            with suppress(InputError):
                if selector < 7:
                    commander.act_all(actions)
                elif selector < 9:
                    commander.set_rules([{"name": "r", "when": {"every_s": 0.1}, "do": actions}])
                else:
                    commander.emergency_stop() if len(actions) > 1 else commander.pause()
                    commander.resume()

        # A pause cancels the queued actions, so the number that are applied depends on the load.
        for random_seed in range(5):
            seed(random_seed)(send_command)()
            events = live.get_events("action_applied")
            applied = {event.details["action"]["action"] for event in events}
            if len(applied) >= 6:
                break
    assert len(applied) >= 6
    assert all(-150 <= xy.real <= 150 and -30 <= xy.imag <= 120 for _, xy in xy_moves)
    assert all(-5 <= z_um <= 5 for _, z_um in z_moves)
    assert all(20 <= fps <= 60 for _, fps in rates)
    assert binnings <= {1, 2}
    assert all(2 <= exposure_ms <= 8 for exposure_ms in list_values(camera._exposure_ms))
    assert all(0.5 <= intensity <= 1.5 for intensity in list_values(camera.lamp.intensity))
    assert set(list_values(camera.filter_wheel.position)) == {0}
    assert (camera.lamp.get_open(), camera.trigger.level.latest_value) == (False, 0)


def test_emergency_stop_ends_speed_limited_move_and_lights_while_analysis_hangs():
    stage = {"x_um": (-5000, 5000), "y_um": (0, 0), "speed_um_s": 100}
    lights = {"TTL": NARROW_LIMITS["lights"]["TTL"] | {"pulse_ms": 1e5, "dose_s": 100}}
    actions = [
        {"action": "pulse", "light": "TTL", "ms": 1e5, "wait": False},
        {"action": "move_xy", "to_um": (5000, 0)},
    ]
    with run_in_background(make_limited_profile(stage=stage, lights=lights), build_rules()) as live:
        camera = live.camera
        moves = record_calls(camera.stage.drive, "start_move")
        start_s = time.perf_counter()
        live.commander.set_rules([{"name": "move", "when": {"elapsed_s": 0}, "do": actions}])
        live.wait_until(lambda: len(moves) > 20)

        blocked = threading.Event()
        released = threading.Event()
        step = live.daemon.session.pipeline.step

        def block_step(frame):
            blocked.set()
            released.wait(60)
            return step(frame)

        live.daemon.session.pipeline.step = block_step
        blocked.wait(60)
        with Commander(live.daemon.endpoint, timeout_s=30) as new_commander:
            new_commander.emergency_stop()
        move_count = len(moves)
        position_um = camera.stage.get_position_um()
        assert (camera.lamp.get_open(), camera.trigger.level.latest_value) == (False, 0)
        released.set()
        time.sleep(0.1)
        assert (len(moves), camera.stage.get_position_um()) == (move_count, position_um)
        assert all(xy.real <= 100 * (t_s - start_s + 0.01) for t_s, xy in moves)
        assert live.commander.status().state == "halted"
        for action in actions:
            with pytest.raises(InputError, match="resume first"):
                live.commander.act_all([action])
        live.commander.resume()
        live.wait_camera_time(0.1)
        assert camera.lamp.get_open()
        assert (len(moves), camera.trigger.level.latest_value) == (move_count, 0)


def test_stage_does_not_move_when_it_starts_outside_its_travel():
    stage = {"x_um": (100, 200), "y_um": (-9, 9), "speed_um_s": 1e3}
    with run_in_background(make_limited_profile(stage=stage)) as live:
        with pytest.raises(InputError, match="origin may be wrong"):
            live.commander.act("move_xy", to_um=(150, 0))
        assert live.core.getXYPosition() == (0, 0)


def test_light_stays_off_after_its_dose_is_exhausted():
    channels = {"Fluorescence": {"dose_s": 0.3}, "Transmitted": {"dose_s": 1e6}}
    profile = make_limited_profile(channels=channels, lights=NARROW_LIMITS["lights"])
    with run_in_background(profile) as live:
        pulse_count = 0
        with pytest.raises(InputError, match=r"limits\.lights\.TTL\.dose_s"):  # noqa: PT012
            for pulse_count in range(12):  # noqa: B007
                live.commander.act("pulse", light="TTL", ms=20)
                wait_until(lambda: "lights.TTL" not in live.instrument.lights._on_since_s)
        assert 1 <= pulse_count <= 10

        live.commander.act("set_channel", channel="Fluorescence")
        assert "dose_s is used up" in live.wait_for_event("fault").message
        assert not live.camera.lamp.get_open()
        live.wait_until(lambda: live.commander.status().state == "paused")
        with pytest.raises(InputError, match="Only 0 s"):
            live.commander.resume()
        live.commander.act("set_channel", channel="Transmitted")
        assert not live.camera.lamp.get_open()
        live.commander.resume()
        assert live.camera.lamp.get_open()


def test_shutdown_turns_off_lights_and_restores_settings_after_analysis_crash():
    rules = build_rules({"when": {"elapsed_s": 0}, "do": DEVICE_ACTIONS[:10]})
    daemon = Daemon(make_small_profile(), rules=rules, endpoint=EPHEMERAL_ENDPOINT, threads=1)
    with daemon:
        camera = daemon.microscope.backend.camera
        with pytest.raises(ZeroDivisionError):
            daemon.run(on_result=lambda _: 1 / (1 not in list_values(camera.trigger.level)))
        assert (camera.lamp.get_open(), camera.trigger.level.latest_value) == (False, 0)
        assert camera.get_capture() == camera.simulation.capture
        assert (camera.shape(), camera.filter_wheel.get_state()) == ((192, 256), 0)
        fps = daemon.microscope.core.getProperty("Camera", "FrameRate")
        assert (fps, camera.lamp.intensity.latest_value) == (40, 1)


def test_overlapping_timed_changes_revert_to_original_value():
    with run_in_background(make_small_profile()) as live:
        live.commander.act("set_exposure", ms=2, for_s=60)
        live.commander.act("set_exposure", ms=6, for_s=0.05)
        live.wait_for_event("action_reverted")
        assert list_values(live.camera._exposure_ms) == [4, 2, 6, 4]


@pytest.mark.parametrize(
    "sequence",
    [
        {},
        {"z_plan": {"range": 1e6, "step": 1e-9}},
        {"time_plan": {"interval": 0, "loops": 10**12}},
        {"metadata": {"n": 10**30}},
        {"metadata": json.loads("[" * 300 + "]" * 300)},
        {"autofocus_plan": {"axes": ["p"]}},
        {"stage_positions": [{"x": 0, "y": 0, "sequence": {"channels": ["A"]}}]},
    ],
)
def test_sequence_is_refused_if_empty_oversized_or_unsupported(sequence):
    profile = make_small_profile()
    constraints = ActionConstraints(profile.limits, profile.stage, profile.camera_control)
    with pytest.raises(InputError, match="sequence"):
        check_action(parse_action({"action": "sequence", "sequence": sequence}), constraints)


def test_timed_channel_reverts_during_long_move():
    stage = {"x_um": (-5000, 5000), "y_um": (0, 0), "speed_um_s": 10}
    actions = [
        {"action": "set_channel", "channel": "Fluorescence", "for_s": 0.5},
        {"action": "move_xy", "to_um": (5000, 0)},
    ]
    profile = make_limited_profile(stage=stage, channels={"Fluorescence": {"dose_s": 1000}})
    with run_in_background(profile, build_rules({"when": {"elapsed_s": 0}, "do": actions})) as live:
        live.wait_for_event("action_reverted")
        live.wait_until(lambda: live.frames[-1].channels == ("Transmitted",))
        assert list_values(live.camera.filter_wheel.position)[-1] == 0
        assert len(live.get_events("action_applied")) == 1


def test_pause_ends_pulse_and_cancels_revert_of_timed_move():
    lights = {"TTL": NARROW_LIMITS["lights"]["TTL"] | {"pulse_ms": 1e6, "dose_s": 1000}}
    with run_in_background(make_limited_profile(z_um=(-5, 5), lights=lights)) as live:
        live.commander.act("pulse", light="TTL", ms=1e6)
        live.commander.act("move_z", to_um=3, for_s=2)
        live.commander.pause()
        assert "does not go back" in live.wait_for_event("action_skipped").message
        assert (live.camera.trigger.level.latest_value, live.core.getPosition()) == (0, 3)


def test_focus_is_not_reverted_after_manual_move_outside_limits():
    with run_in_background(make_limited_profile(z_um=(-5, 5))) as live:
        live.commander.act("move_z", to_um=3, for_s=2)
        live.core.setPosition(-4000)
        assert "outside limits.z_um" in live.wait_for_event("fault").message
        assert live.core.getPosition() == -4000


def test_ctrl_c_turns_off_light_while_analysis_hangs():
    daemon = Daemon(make_small_profile(), endpoint=EPHEMERAL_ENDPOINT, threads=1)
    lamp = daemon.microscope.backend.camera.lamp
    analyse_frame = daemon.session.analyse_frame

    def block_until_light_off(frame, **options):
        assert lamp.get_open()
        daemon.session.analyse_frame = analyse_frame
        signal.raise_signal(signal.SIGINT)
        wait_until(lambda: not lamp.get_open())
        return analyse_frame(frame, **options)

    daemon.session.analyse_frame = block_until_light_off
    run_daemon(lambda: daemon, duration_s=None, wait_for_subscriber=False)
    assert daemon.status.frames
