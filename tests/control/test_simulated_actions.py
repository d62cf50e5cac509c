"""The effect of each action on the simulated image, and on the settings that frames report."""

import json
import time

import numpy as np
import pandas as pd
import pytest
import tifffile

from livetrack.errors import InputError
from livetrack.store.run.reader import Run
from tests.support.live import build_rules, make_small_profile, run_in_background


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    profile = make_small_profile(stage_angle_deg=90, stage_mirrored=True)
    profile = profile.model_copy(
        update={"stage": profile.stage.model_copy(update={"matrix": ((0, 1), (1, 0))})}
    )
    with run_in_background(profile, out=tmp_path_factory.mktemp("run")) as run:
        yield run
    assert not run.get_events("fault")


def test_exposure_sets_brightness_and_is_stamped_on_certain_frames(live):
    start_row = len(live.frames)
    for ms in (2, 6, 3, 4):
        assert live.frames[live.apply_action("set_exposure", ms=ms)].capture.exposure_ms == ms
    frame_images = list(zip(live.frames[start_row:], live.images[start_row:], strict=False))
    levels_per_ms = [
        np.median(image) / f.capture.exposure_ms for f, image in frame_images if not f.uncertain
    ]
    assert levels_per_ms == pytest.approx([levels_per_ms[0]] * len(levels_per_ms), rel=0.05)
    assert sum(frame.uncertain for frame, _ in frame_images) <= 8


def test_stamped_stage_position_matches_true_position(live):
    start_row = len(live.frames)
    live.apply_action("move_xy", by_um=(30, 0))
    live.wait_camera_time(0.1)
    assert live.frames[-1].capture.stage_um == pytest.approx((0, 30), abs=0.1)
    live.apply_action("move_xy", to_um=(0, 0))
    for frame in live.frames[start_row:]:
        true_um = live.camera.stage.get_view_origin_um(live.camera.origin_s + frame.t_s)
        assert frame.uncertain or frame.capture.stage_um == pytest.approx(true_um, abs=2)


def test_roi_change_preserves_ids_and_sensor_coordinates(live):
    """pycro-manager 620."""
    live.wait_until(lambda: live.results[-1].view.settled)
    live.wait_camera_time(1)
    first_row = live.apply_action("set_roi", roi_px=(64, 48, 128, 96), for_s=0.5)
    previous, following = live.results[first_row - 1], live.results[first_row]
    assert (live.images[first_row].shape, following.capture.roi_px) == ((96, 128), (64, 48))
    assert following.frame == previous.frame + 1
    truth = live.camera.simulation.truth(following.t_s).xy_px
    is_detected = ~following.cells.coasting
    xy_px = np.column_stack([following.cells.x_px, following.cells.y_px])[is_detected]
    assert np.median(np.linalg.norm(xy_px[:, None] - truth, axis=2).min(axis=1)) < 1.5
    assert set(following.cells.id[is_detected]) <= set(previous.tracks.id)
    live.wait_until(lambda: live.images[-1].shape == (192, 256))


def test_binning_and_rate_apply_and_revert(live):
    actions = [
        {"action": "set_binning", "binning": 2, "for_s": 0.3},
        {"action": "set_frame_rate", "fps": 400, "for_s": 0.05},
    ]
    start_row = len(live.frames)
    live.commander.act_all(actions)
    live.wait_until(lambda: any(frame.capture.binning == 2 for frame in live.frames[start_row:]))
    live.wait_until(lambda: live.frames[-1].capture.binning == 1)
    binned = [frame for frame in live.frames[start_row:] if frame.capture.binning == 2]
    assert binned[0].pixels.shape == (96, 128)
    assert binned[0].capture.exposure_ms == 2.5
    live.wait_camera_time(0.1)
    assert live.frames[-1].t_s - live.frames[-2].t_s == pytest.approx(1 / 40)
    assert live.frames[-1].capture.exposure_ms == 4


def test_focus_move_blurs_image(live):
    def measure_contrast(row):
        return np.ptp(np.percentile(live.images[row], [0.1, 99.9]))

    assert measure_contrast(live.apply_action("move_z", by_um=30)) < 0.5 * measure_contrast(
        live.apply_action("move_z", to_um=0)
    )


def test_lamp_shutter_and_channel_change_brightness(live):
    def measure_level(action, **settings):
        return np.median(live.images[live.apply_action(action, **settings)])

    lamp = {"device": "Lamp", "property": "Intensity"}
    dim_level = measure_level("set_property", **lamp, value=0.5)
    full_level = measure_level("set_property", **lamp, value=1)
    assert dim_level == pytest.approx(full_level / 2, rel=0.05)
    assert measure_level("shutter", open=False) == 0
    assert measure_level("shutter", open=True) == pytest.approx(full_level, abs=1)
    first_row = live.apply_action("set_channel", channel="Fluorescence", for_s=0.3)
    assert live.frames[first_row].channels == ("Fluorescence",)
    assert np.median(live.images[first_row]) < 5 < 40 < live.images[first_row].max()
    live.wait_until(lambda: live.frames[-1].channels == ("Transmitted",))


def test_pulse_ends_on_time_and_consumes_dose(live):
    level = live.camera.trigger.level
    live.commander.act("pulse", light="TTL", ms=30)
    live.wait_until(lambda: level.latest_value == 0)
    (on_s, high), (off_s, _) = list(level._changes)[-2:]
    assert high == 1
    assert 0.03 <= off_s - on_s <= 60 - live.commander.status().devices.dose_left_s["lights.TTL"]


def test_snapshot_is_saved_without_interrupting_stream(live):
    """pymmcore-widgets 472."""
    live.commander.act("snapshot")
    live.wait_for_event("snapshot")
    (path,) = (live.daemon.store.directory / "snapshots").iterdir()
    row = [frame.index for frame in live.frames].index(int(path.stem))
    np.testing.assert_array_equal(tifffile.imread(path), live.images[row])
    live.wait_camera_time(0.1)
    assert np.diff([f.t_s for f in live.frames[row - 1 : row + 3]]) == pytest.approx([1 / 40] * 3)


def test_sequence_uses_relative_moves_and_restores_settings(live):
    live.commander.act("move_z", to_um=20)
    sequence = {"channels": ["Transmitted", "Fluorescence"], "z_plan": {"range": 40, "step": 20}}
    snapshot_count = len(live.get_events("snapshot"))
    first_row = live.apply_action("sequence", sequence=sequence)
    live.wait_for_event("snapshot", snapshot_count + 6)
    directory = live.daemon.store.directory / "snapshots"
    sharpness = [tifffile.imread(next(directory.glob(f"*c0_z{z}.tif"))).max() for z in range(3)]
    assert sharpness[0] > sharpness[1] > sharpness[2]
    assert live.core.getPosition() == pytest.approx(20, abs=0.1)
    assert live.frames[first_row].channels == ("Transmitted",)
    with pytest.raises(InputError, match=r"limits\.z_um"):
        live.commander.act("sequence", sequence={"z_plan": {"above": 90, "below": 0, "step": 45}})
    live.commander.act("move_z", to_um=0)


def test_slow_device_delays_no_frame_after_single_trigger(tmp_path):
    """pymmcore-plus 418 and 445."""
    rule = {"when": {"elapsed_s": 0.6}, "do": [{"action": "set_exposure", "ms": 2}]}
    with run_in_background(make_small_profile(), build_rules(rule), out=tmp_path) as live:
        set_exposure = live.camera.set_exposure
        frame_counts = []

        def set_exposure_slowly(ms):
            initial_count = len(live.results)
            time.sleep(0.11)
            if not frame_counts:
                live.wait_until(lambda: len(live.results) > initial_count + 2)
                frame_counts.append(len(live.results) - initial_count)
            set_exposure(ms)

        live.commander.switch_rule("rule 0", False)
        live.camera.set_exposure = set_exposure_slowly
        live.commander.set_rules([{"name": "slow"} | rule | {"max_fires": 1}])
        live.wait_until(
            lambda: [e for e in live.get_events("action_shown") if e.details["rule"] == "slow"]
        )
    row = pd.read_csv(tmp_path / "decisions.csv").iloc[-1]
    assert (row.rule, row.action, row.outcome) == ("slow", "set_exposure ms=2.0", "applied")
    assert json.loads(row["values"])["elapsed_s"] == row.cause_t_s >= 0.6
    assert 0 < row.issued_ms <= row.acknowledged_ms - 110
    uncertain_indices = [frame.index for frame in live.frames if frame.uncertain]
    assert row.cause_frame < uncertain_indices[-2] < uncertain_indices[-1] == row.first_frame - 1
    with Run(tmp_path) as run:
        assert {"rule_fired", "action_applied", "action_shown"} <= {e["kind"] for e in run.events()}


def test_refused_action_restores_settings_and_resumes_stream():
    """Micro-Manager 325."""
    with run_in_background(make_small_profile()) as live:
        live.commander.act("set_roi", roi_px=(32, 32, 128, 128))
        set_roi = live.camera.set_roi

        def reject_narrow_roi(x, y, width, height):
            if width < 64:
                raise ValueError("too narrow")
            set_roi(x, y, width, height)

        live.camera.set_roi = reject_narrow_roi
        actions = [
            {"action": "set_frame_rate", "fps": 20},
            {"action": "set_roi", "roi_px": (0, 0, 32, 32)},
            {"action": "mark", "text": "never"},
        ]
        with pytest.raises(InputError, match="too narrow"):
            live.commander.act_all(actions)
        live.wait_camera_time(0.2)
        assert (live.frames[-1].capture.roi_px, live.images[-1].shape) == ((32, 32), (128, 128))
        assert float(live.core.getProperty("Camera", "FrameRate")) == 40
    assert (len(live.get_events("action_refused")), live.get_events("mark")) == (3, [])
