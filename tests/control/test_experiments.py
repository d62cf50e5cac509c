"""The four example files, on the simulated microscope."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from livetrack.acquire.files import open_recording
from livetrack.calibrate.stage_matrix import calibrate_stage, create_calibration_settings
from livetrack.control.instrument import Instrument
from livetrack.daemon.sources import open_source
from livetrack.errors import InputError
from livetrack.simulate.scene import Mix
from tests.support.live import load_example_rules, make_small_profile, run_in_background


def calibrate_profile(profile):
    stage_settings = create_calibration_settings(profile.stage, profile.limits)
    with closing(open_source(profile)) as source:
        instrument = Instrument(
            source, profile.limits, stage_settings, profile.camera_control, is_simulated=True
        )
        with closing(instrument):
            return calibrate_stage(instrument, profile.limits)


def find_true_cell(camera, result, x_px, y_px):
    """Return the id and the properties of the true cell nearest to a position in a frame."""
    truth = camera.simulation.truth(result.t_s, result.capture.stage_um)
    row = np.linalg.norm(truth.xy_px - (x_px, y_px), axis=1).argmin()
    return truth.id[row], truth.on_paper.select_rows(np.array([row]))


def test_follow_keeps_cell_centred_after_stage_calibration(tmp_path):
    profile = make_small_profile(stage_angle_deg=30, stage_mirrored=True, fps=60, seed=1)
    matrix = calibrate_profile(profile).matrix
    cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
    np.testing.assert_allclose(matrix, [[cos, sin], [sin, -cos]], atol=0.02)

    stage = profile.stage.model_copy(update={"matrix": matrix})
    profile = profile.model_copy(update={"stage": stage})
    with run_in_background(profile, load_example_rules("follow.toml"), out=tmp_path) as live:
        track_id = live.wait_for_event("follow_started").details["cell"]
        live.wait_camera_time(3)
        assert live.commander.status().following == track_id
    last_result = next(
        r for r in reversed(live.results) if track_id in r.cells.id[~r.cells.coasting]
    )
    row = list(last_result.cells.id).index(track_id)
    x_px, y_px = last_result.cells.x_px[row], last_result.cells.y_px[row]
    assert np.hypot(x_px - 128, y_px - 96) < 50
    assert np.hypot(*last_result.capture.stage_um) > 30
    assert last_result.view.is_selected
    track = pd.read_csv(tmp_path / "tracks.csv", index_col="track_id").loc[track_id]
    speed_um_s = find_true_cell(live.camera, last_result, x_px, y_px)[1].speed_um_s[0]
    assert track.vap_um_s == pytest.approx(speed_um_s, rel=0.1)


def test_stage_calibration_fails_without_stationary_objects():
    with pytest.raises(InputError, match="did not move with the stage"):
        calibrate_profile(make_small_profile(cells=0, debris=0))


def test_survey_counts_two_replicates_of_200_cells(tmp_path):
    profile = make_small_profile(
        width_px=512, height_px=384, um_per_px=1.0, cells=120, debris=10, fps=25
    )
    with run_in_background(profile, load_example_rules("survey.toml"), out=tmp_path) as live:
        assert live.wait_for_event("survey_ended").details["complete"]
        live.run_future.result(90)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [replicate["fields"] for replicate in summary["replicates"]] == [2, 2]
    assert all(200 <= replicate["cells_counted"] < 260 for replicate in summary["replicates"])
    assert summary["motile_pct"] == pytest.approx(64, abs=6)
    assert (tmp_path / "report.html").is_file()


def test_hyperactivation_rule_crops_accelerates_and_records(tmp_path):
    mix = Mix(hyperactivated=1, slp=2, immotile=5)
    profile = make_small_profile(width_px=384, height_px=320, cells=16, mix=mix)
    with run_in_background(
        profile, load_example_rules("hyperactivation.toml"), out=tmp_path
    ) as live:
        live.wait_for_event("action_reverted", 3)
        live.wait_for_event("recording_stopped")
        live.wait_until(lambda: live.images[-1].shape == (320, 384))
        live.wait_camera_time(0.1)
    cause = live.get_events("rule_fired")[1].details
    result = next(result for result in live.results if result.frame == cause["cause_frame"])
    cell_px = cause["values"]["cell_x_px"], cause["values"]["cell_y_px"]
    assert find_true_cell(live.camera, result, *cell_px)[1].kind == ["hyperactivated"]
    with open_recording(tmp_path) as recording:
        frames = [frame for frame in recording.frames() if not frame.uncertain]
    assert frames[0].t_s < cause["cause_t_s"] - 0.3
    cropped_frames = [frame for frame in frames if frame.pixels.shape == (256, 256)]
    assert np.median(np.diff([frame.t_s for frame in cropped_frames])) == pytest.approx(1 / 150)
    assert all(
        0 <= position - edge < 256
        for position, edge in zip(cell_px, cropped_frames[0].capture.roi_px, strict=True)
    )
    # The recording's first frame may precede the dimming of the lamp, so use a later one.
    dim_level = np.median([frame for frame in frames if frame.t_s < cause["cause_t_s"]][-1].pixels)
    assert np.median(cropped_frames[len(cropped_frames) // 2].pixels) == pytest.approx(
        2 * dim_level, rel=0.1
    )
    assert np.median(live.images[-1]) == pytest.approx(dim_level, abs=1)
    assert live.frames[-1].t_s - live.frames[-2].t_s == pytest.approx(1 / 50)
    # The first cropped frame is analysed before the outcome is known.
    cropped_views = [r.view for r in live.results if r.view.size_um == (128, 128)]
    assert np.mean([view.is_selected for view in cropped_views]) > 0.95
    assert not result.view.is_selected
    assert not live.results[-1].view.is_selected
    assert json.loads((tmp_path / "summary.json").read_text())["excluded_s"]["selected"] > 0


def test_fluorescence_snapshot_gives_each_track_its_intensity(tmp_path):
    profile = make_small_profile(variation=0, depth_um=0, uneven_light=0, debris=0, photons=2000)
    with run_in_background(profile, load_example_rules("fluorescence.toml"), out=tmp_path) as live:
        result = live.wait_until(lambda: [r for r in live.results[-20:] if r.readings])[0]
        track_id = int(result.cells.id[np.nanargmax(result.intensity("Fluorescence"))])
        assert live.commander.cell(track_id).intensities["Fluorescence"] > 0
        live.wait_camera_time(0.2)
    intensities = pd.read_csv(tmp_path / "tracks.csv", index_col="track_id").intensity_Fluorescence
    pairs = [
        (intensities[track_id], find_true_cell(live.camera, result, x_px, y_px)[1].probe[0])
        for track_id, x_px, y_px in zip(
            result.cells.id, result.cells.x_px, result.cells.y_px, strict=True
        )
        if track_id in intensities.dropna()
    ]
    assert len(pairs) >= 6
    assert np.corrcoef(np.transpose(pairs))[0, 1] > 0.95
    assert not any(frame.uncertain for frame in live.frames)
