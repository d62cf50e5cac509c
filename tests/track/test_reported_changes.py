"""Changes that the frames report: exposure, ROI, binning, stage position, channel and pauses."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from livetrack.core.frame import Frame
from livetrack.core.threads import RangeExecutor
from livetrack.detect.builtin import create_joint_detector
from livetrack.detect.settings import DetectSettings
from livetrack.pipeline.pipeline import Pipeline
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

FPS = 60
CHANGE_TIME_S = 1.5
CHANGE_INDEX = round(CHANGE_TIME_S * FPS)
SIMULATION = Simulation(Scene(fps=FPS, cells=40, debris=15, width_px=480, height_px=360))
CHANGES = {
    "shorter exposure": lambda t_s: {"light": 0.4},
    "slightly longer exposure": lambda t_s: {"light": 1.15},
    "crop": lambda t_s: {"crop_px": 70},
    "temporary crop": lambda t_s: {"crop_px": 70 if t_s < 0.1 else 0},
    "binning": lambda t_s: {"binning": 2},
    "stage step": lambda t_s: {"stage_um": (40.0, -25.0)},
    "continuous stage motion": lambda t_s: {"stage_um": (60.3 * t_s, 20.1 * t_s)},
    "uncertain frames": lambda t_s: {"uncertain": t_s < 0.04, "light": 0.1 if t_s < 0.04 else 0.6},
}

render_cached_image = functools.lru_cache(400)(SIMULATION.image)


def acquire_frame(t_s, light=1.0, crop_px=0, binning=1, stage_um=(0.0, 0.0), uncertain=False):
    image = render_cached_image(t_s, stage_um, light=light).astype(np.uint16)
    image = image[crop_px : 360 - crop_px, crop_px : 480 - crop_px]
    image = sum(image[y::binning, x::binning] for y, x in np.ndindex(binning, binning))
    capture = replace(
        SIMULATION.capture,
        exposure_ms=light,
        roi_px=(crop_px, crop_px),
        binning=binning,
        stage_um=stage_um,
    )
    return replace(Frame.of(round(t_s * FPS), t_s, image, capture), uncertain=uncertain)


def analyse_change(get_options, duration_s=3.5):
    """Return the results, and the windows of progressive cells that span `CHANGE_TIME_S`.

    `get_options` maps the time since `CHANGE_TIME_S` to the options of `acquire_frame`.
    """
    pipeline = Pipeline()
    results = []
    for t_s in SIMULATION.iter_times(duration_s):
        options = get_options(t_s - CHANGE_TIME_S) if t_s >= CHANGE_TIME_S else {}
        results.append(pipeline.step(acquire_frame(t_s, **options)))
    updates = [*(result.motility for result in results), pipeline.finish()]
    records = np.concatenate([update.windows for update in updates])
    windows = pd.DataFrame({name: records[name] for name in records.dtype.names})
    end_s = windows.start_s + windows.duration_s
    spans_change = (windows.start_s < CHANGE_TIME_S - 0.1) & (end_s > CHANGE_TIME_S + 0.2)
    return results, windows[spans_change & (windows.vsl_um_s > 10)].set_index("id")


@functools.cache
def compute_baseline_windows():
    return analyse_change(lambda _: {})[1]


@pytest.mark.parametrize("change", CHANGES)
def test_reported_change_preserves_ids_and_speeds(change):
    results, windows = analyse_change(CHANGES[change])
    assert all(result.view.settled and result.view.field == 0 for result in results)
    ratios = (windows[["vcl_um_s", "vsl_um_s"]] / compute_baseline_windows()).dropna(how="all")
    assert len(ratios) >= 4
    assert ratios[["vcl_um_s", "vsl_um_s"]].median().tolist() == pytest.approx([1, 1], abs=0.03)


def test_tracks_are_unmeasured_only_in_uncertain_frames():
    results, _ = analyse_change(CHANGES["uncertain frames"])
    unmeasured = [result.frame for result in results[10:] if not result.tracks.measured.any()]
    assert unmeasured == [*range(CHANGE_INDEX, CHANGE_INDEX + 3)]
    last_uncertain, first_certain = results[CHANGE_INDEX + 2 : CHANGE_INDEX + 4]
    assert np.isin(last_uncertain.cells.id, first_certain.cells.id).mean() > 0.9


@pytest.mark.parametrize("speed_um_s", [300, 3000, 1e6])
@pytest.mark.parametrize("distance_um", [240, 700])
def test_stage_move_beyond_image_starts_new_field(speed_um_s, distance_um):
    results, _ = analyse_change(lambda t_s: {"stage_um": (min(speed_um_s * t_s, distance_um), 0.0)})
    assert results[-1].view.field >= 1
    assert not np.isin(results[-1].tracks.id, results[CHANGE_INDEX - 1].tracks.id).any()


def test_field_is_unchanged_while_stage_follows_cell():
    initial_truth = SIMULATION.truth(CHANGE_TIME_S)
    cell_id = initial_truth.id[initial_truth.on_paper.kind == "slp"][0]
    stage_um = np.zeros(2)

    def follow_cell(t_s):
        truth = SIMULATION.truth(CHANGE_TIME_S + t_s, tuple(stage_um))
        stage_um[:] += 0.5 * (truth.xy_px[truth.id == cell_id][0] - (240, 180)) / 2
        return {"stage_um": tuple(stage_um)}

    results, _ = analyse_change(follow_cell, duration_s=7)
    assert (np.abs(stage_um) > (200, 150)).any()
    assert all(result.view.settled and result.view.field == 0 for result in results)


def test_background_model_is_translated_by_reported_stage_move():
    def measure_foreground_fraction(actual_um, reported_um):
        detector = create_joint_detector(DetectSettings(), RangeExecutor(1))
        for t_s in SIMULATION.iter_times(1):
            detector.detect(acquire_frame(t_s))
        frame = acquire_frame(1, stage_um=(actual_um, 0.0))
        frame = replace(frame, capture=replace(frame.capture, stage_um=(reported_um, 0.0)))
        mask = detector.detect(frame).context.foreground_mask
        return mask[:, round(30 - actual_um) : 240 - round(actual_um)].mean()

    stationary = measure_foreground_fraction(0, 0)
    reported = measure_foreground_fraction(30, 30)
    unreported = measure_foreground_fraction(30, 0)
    assert reported - stationary < (unreported - stationary) / 3


@pytest.mark.parametrize("pause_s", [1, 600])
def test_pause_preserves_ids_of_stationary_cells_only(pause_s):
    pipeline = Pipeline()
    *_, before = (pipeline.step(acquire_frame(t_s)) for t_s in SIMULATION.iter_times(CHANGE_TIME_S))
    first, *_, last = (
        pipeline.step(acquire_frame(t_s + CHANGE_TIME_S + pause_s))
        for t_s in SIMULATION.iter_times(0.5)
    )
    retained_ids, rows_before, rows_after = np.intersect1d(
        before.tracks.id, last.tracks.id, return_indices=True
    )
    displacement_um = last.tracks.xy_um[rows_after] - before.tracks.xy_um[rows_before]
    assert np.linalg.norm(displacement_um, axis=1).max(initial=0) < 5
    assert len(retained_ids) > 10 or pause_s > 100
    assert (first.view.settled, last.view.settled) == (False, True)


def test_view_stays_settled_when_channel_changes():
    confocal = Simulation(SIMULATION.scene.model_copy(update={"optics": "confocal"}))
    pipeline = Pipeline()
    results = []
    for index, t_s in enumerate(SIMULATION.iter_times(3.5)):
        source, name = (confocal, "probe") if 1.5 <= t_s < 2.5 else (SIMULATION, "phase")
        frame = Frame.of(index, t_s, source.image(t_s), SIMULATION.capture)
        results.append(pipeline.step(replace(frame, channels=(name,))))
    assert all(result.view.settled for result in results)
