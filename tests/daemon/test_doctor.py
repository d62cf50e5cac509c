"""`doctor --exercise` on the simulated adapters and on Micro-Manager's demonstration devices."""

import statistics
from contextlib import closing
from typing import get_args

import pytest

from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.core.frame import Capture
from livetrack.daemon.doctor.exercise import _check_trials, exercise_microscope
from livetrack.daemon.doctor.session import DeviceSession, FrameRecord
from livetrack.daemon.doctor.timing import measure_timing
from livetrack.daemon.doctor.trials import list_trial_planners
from livetrack.daemon.sources import open_source
from livetrack.simulate.scene import AdapterName
from livetrack.simulate.vendor_cameras import VENDOR_CAMERAS, VendorCameraBackend
from tests.control.test_democamera import create_demo_profile
from tests.control.test_safety import NARROW_LIMITS, list_values, make_limited_profile, record_calls
from tests.support.live import make_small_profile

EXPECTED_QUIRKS = {
    None: set(),
    "basler": {"rate_switch", "trigger_mode_names"},
    "spinnaker": {"rate_switch", "trigger_mode_names", "binning_needs_full_roi"},
    "ids_peak": {"relative_roi", "trigger_mode_names"},
    "pvcam": {
        "deferred_exposure",
        "hardware_timestamps",
        "no_rate_property",
        "paired_binning",
        "trigger_mode_names",
    },
    "andor_sdk3": {"rate_switch", "hardware_timestamps", "negative_roi_origin", "paired_binning"},
    "thorlabs_tsi": {"trigger_mode_names", "no_rate_property"},
    "hamamatsu": {"trigger_source", "no_rate_property", "paired_binning"},
}
ACTION_NAMES = {
    *("set_exposure", "set_frame_rate", "set_roi", "set_binning", "set_property", "set_channel"),
    *("shutter", "move_z", "move_xy", "next_field", "pulse", "sequence", "snapshot"),
}


@pytest.fixture(autouse=True)
def shorten_stream(monkeypatch):
    monkeypatch.setattr("livetrack.daemon.doctor.timing.STREAM_DURATION_S", 0.5)


def run_exercise(profile, prepare_camera=lambda camera: None):
    with closing(open_source(profile)) as source:
        prepare_camera(getattr(source.microscope.backend, "camera", None))
        return list(exercise_microscope(source, profile))


def list_quirks(results):
    return {result.values["quirk"] for result in results if "quirk" in result.values}


def list_failures(results):
    return [(result.subject, result.message) for result in results if result.status == "FAIL"]


@pytest.mark.parametrize("adapter", [None, *get_args(AdapterName)])
def test_exercise_finds_quirks_of_adapter_and_restores_settings(adapter):
    results = run_exercise(make_small_profile(adapter=adapter, cells=0, debris=0, fps=20))
    assert list_failures(results) == []
    assert list_quirks(results) == EXPECTED_QUIRKS[adapter]
    assert {result.subject for result in results} >= ACTION_NAMES
    assert results[-1][:2] == ("ok", "restore"), results[-1]


def test_exercise_passes_democamera():
    results = run_exercise(create_demo_profile())
    assert (list_failures(results), list_quirks(results)) == ([], set())
    assert {result.subject for result in results} >= ACTION_NAMES
    assert results[-1][:2] == ("ok", "restore"), results[-1]


def test_exercise_reads_actions_back_from_camera_that_waits_for_trigger():
    profile = make_small_profile(adapter="ids_peak").model_copy(
        update={"limits": make_limited_profile(exposure_ms=(1, 9), fps=(1, 99)).limits}
    )
    camera = VENDOR_CAMERAS["ids_peak"](profile.simulation)
    backend = VendorCameraBackend(camera, properties={"Camera": {"TriggerMode": "On"}})
    with closing(MicroManagerSource(Microscope(backend))) as source:
        results = {result.subject: result for result in exercise_microscope(source, profile)}
    assert list_failures(results.values()) == []
    assert results["stream"].values["fps"] is None
    assert results["set_exposure"].values["read_back"] == 2
    assert results["restore"].status == "ok"


def test_exercise_finds_slow_stage():
    limits = make_limited_profile(stage=NARROW_LIMITS["stage"]).limits
    results = run_exercise(
        make_small_profile(stage_baud=9600).model_copy(update={"limits": limits})
    )
    assert (list_failures(results), list_quirks(results)) == ([], {"slow_stage_link"})


@pytest.mark.parametrize(
    ("half_range_um", "speed_um_s", "expected_status"),
    [(1000, 2000, "ok"), (20, 2000, "warn"), (1000, 1, "warn")],
)
def test_exercise_tries_next_field_only_if_reachable(half_range_um, speed_um_s, expected_status):
    range_um = (-half_range_um, half_range_um)
    profile = make_limited_profile(
        stage={"x_um": range_um, "y_um": (0, 0.1), "speed_um_s": speed_um_s}
    )
    with (
        closing(open_source(profile)) as source,
        closing(DeviceSession(source, profile)) as session,
    ):
        planner = list_trial_planners(session.instrument, None)["next_field"]
        (result,) = _check_trials(session, "next_field", planner)
    assert result.status == expected_status
    if expected_status == "ok":
        width_um = profile.simulation.width_px * profile.simulation.um_per_px
        assert result.values["read_back"] == pytest.approx([1.1 * width_um, 0], abs=0.1)
        assert result.values["restored"] == pytest.approx([0, 0], abs=0.1)


def test_exercise_stays_within_limits_and_returns_to_start():
    stage = {"x_um": (-3, 1), "y_um": (0, 4), "speed_um_s": 100}
    profile = make_limited_profile(**NARROW_LIMITS | {"z_um": (0, 1), "stage": stage})
    with closing(open_source(profile)) as source:
        camera = source.microscope.backend.camera
        xy_moves = record_calls(camera.stage.drive, "start_move")
        z_moves = record_calls(camera.focus.drive, "start_move")
        rates = record_calls(camera, "_set_rate")
        for _ in exercise_microscope(source, profile):
            assert (camera.lamp.get_open(), camera.trigger.level.latest_value) == (False, 0)
    assert all(-3 <= xy.real <= 1 and 0 <= xy.imag <= 4 for _, xy in xy_moves)
    assert (xy_moves[-1][1], [z_um for _, z_um in z_moves]) == (0, [1, 0])
    assert {fps for _, fps in rates} == {20, 40}
    assert set(list_values(camera._exposure_ms)) == {2, 4}
    assert list_values(camera.lamp.intensity) == [1, 0.9, 1]
    assert set(list_values(camera.filter_wheel.position)) == {0}


def test_exercise_drives_nothing_without_limits():
    cameras = []
    results = run_exercise(make_limited_profile(), cameras.append)
    assert [result.subject for result in results] == ["stream", "stage", "sequence", "restore"]
    assert True not in list_values(cameras[0].lamp.open_state)


def test_exercise_does_not_move_drives_that_start_outside_limits():
    stage = {"x_um": (1, 200), "y_um": (-9, 9), "speed_um_s": 1e3}
    cameras = []
    results = run_exercise(make_limited_profile(z_um=(0.5, 9), stage=stage), cameras.append)
    assert [subject for subject, _ in list_failures(results)] == ["move_z", "move_xy", "next_field"]
    assert (cameras[0].stage.get_position_um(), cameras[0].focus.get_position_um()) == ((0, 0), 0)


def test_exercise_fails_devices_that_ignore_actions():
    def disconnect_devices(camera):
        iter_times = camera.simulation.iter_times
        camera.simulation.iter_times = lambda fps: iter_times(fps=40)
        camera.focus.drive.start_move = lambda target_um: None
        camera.lamp.intensity.set_value = lambda value: None

    limits = {key: NARROW_LIMITS[key] for key in ("fps", "z_um", "properties", "exposure_ms")}
    results = run_exercise(make_limited_profile(**limits), disconnect_devices)
    subjects = [subject for subject, _ in list_failures(results)]
    assert subjects == ["set_frame_rate", "set_property", "move_z"]


def test_interrupted_exercise_turns_light_off_and_restores_settings(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("livetrack.daemon.doctor.session.DeviceSession.wait_for_effect", interrupt)
    cameras = []
    with pytest.raises(KeyboardInterrupt):
        run_exercise(make_limited_profile(properties=NARROW_LIMITS["properties"]), cameras.append)
    assert list_values(cameras[0].lamp.intensity) == [1, 0.9, 1]
    assert not cameras[0].lamp.get_open()


def test_measure_timing_matches_known_series():
    indices = [0, 1, 2, 4, 5, 6]
    delays_s = [0, 0.002, 0, 0, 0.001, 0]
    frames = [
        FrameRecord(
            index, index / 50, index / 50 + delay_s, index / 50 + delay_s + 0.003, Capture(1), ()
        )
        for index, delay_s in zip(indices, delays_s, strict=True)
    ]
    arrival_jitter_ms = statistics.pstdev([22, 18, 20, 21, 19])
    assert measure_timing(frames) == pytest.approx((6, 1, 50, 0, arrival_jitter_ms, 3, 3), abs=1e-9)
    assert measure_timing(frames[:4]) is None
