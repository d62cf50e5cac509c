"""What the default pipeline counts as a sperm."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.trials import artefacts, flagella
from livetrack.core.frame import Capture
from livetrack.detect.debris.network import DEFAULT_WEIGHTS_PATH
from livetrack.errors import FileFormatError
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation
from tests.support.scenes import make_frame, render_spots

STATIONARY_SPOTS_PX = [(40, 30), (120, 35), (200, 25)]


def analyse_frames(frames, *assignments):
    pipeline = Pipeline(load_preset("human", assignments), threads=1)
    results = list(map(pipeline.step, frames))
    pipeline.finish()
    return pipeline, results


def get_cell_positions_px(result):
    return np.column_stack([result.cells.x_px, result.cells.y_px])


def count_candidates(result):
    is_candidate = result.tracks.is_candidate
    return 0 if is_candidate is None else (is_candidate & result.tracks.confirmed).sum()


def measure_recall_and_precision(simulation, result):
    distances_px = cdist(simulation.truth(result.t_s).xy_px, get_cell_positions_px(result))
    is_match = distances_px * simulation.scene.um_per_px < 3
    return is_match.any(axis=1).mean(), is_match.any(axis=0).mean()


def score_scene(scene, *assignments):
    simulation = Simulation(scene)
    _, results = analyse_frames(simulation.frames(1), *assignments)
    return measure_recall_and_precision(simulation, results[-1])


@pytest.mark.parametrize("optics", ["phase_contrast", "bright_field", "confocal"])
@pytest.mark.parametrize(("um_per_px", "blur_um"), [(0.2, 0.3), (0.5, 1.0), (1.3, 0.3)])
def test_classifier_separates_cells_from_debris_for_any_optics(optics, um_per_px, blur_um):
    side_px = round(240 / um_per_px)
    scene = Scene(
        optics=optics,
        um_per_px=um_per_px,
        blur_um=blur_um,
        width_px=side_px,
        height_px=side_px,
        fps=15,
    )
    recall, precision = score_scene(scene)
    assert recall >= 0.9
    assert precision >= 0.85


def test_pipeline_counts_debris_when_rejection_is_disabled():
    _, precision = score_scene(Scene(debris=120, fps=15), "detect.reject_debris=false")
    assert precision < 0.7


@pytest.mark.parametrize("optics", ["phase_contrast", "bright_field"])
def test_classifier_accepts_cells_when_all_are_immotile(optics):
    assert min(score_scene(Scene(mix=Mix(immotile=1), optics=optics, fps=15))) >= 0.9


@pytest.mark.parametrize("bias", [-4, -8, -20])
def test_reference_cells_preserve_recall_with_biased_debris_model(tmp_path, bias):
    weights = dict(np.load(DEFAULT_WEIGHTS_PATH))
    weights["last"][0, -1] += bias
    np.savez(tmp_path / "biased.npz", **weights)
    recall, _ = score_scene(Scene(fps=15), f"detect.debris_model={tmp_path / 'biased.npz'}")
    assert recall >= 0.9


def test_stationary_spots_are_candidates_when_nothing_swims():
    frames = (make_frame(i, render_spots(STATIONARY_SPOTS_PX, seed=i)) for i in range(40))
    _, results = analyse_frames(frames)
    assert not any(len(result.cells) for result in results)
    assert count_candidates(results[-1]) == len(STATIONARY_SPOTS_PX)


def test_stationary_spots_are_cells_only_if_they_resemble_tailless_swimmers():
    def render_frame(index):
        swimmers_px = [(20 + 2 * index, 90), (220 - 2 * index, 130)]
        contrasts = [100, 100, 35, 100, 100]
        return make_frame(index, render_spots(STATIONARY_SPOTS_PX + swimmers_px, contrasts, index))

    *_, result = analyse_frames(map(render_frame, range(50)))[1]
    is_counted = cdist(STATIONARY_SPOTS_PX, get_cell_positions_px(result)).min(axis=1) < 1
    assert is_counted.tolist() == [True, True, False]
    assert (len(result.cells), count_candidates(result)) == (4, 0)


def test_stationary_spots_are_not_cells_when_swimmers_have_tails():
    simulation = Simulation(Scene(cells=20, debris=0, fps=25))
    spots_px = [(x, y) for x in range(60, 600, 130) for y in (100, 240, 380)]
    spots = render_spots(spots_px, level=0, shape=simulation.shape, noise=0)
    _, results = analyse_frames(
        make_frame(frame.index, frame.pixels + spots, fps=25) for frame in simulation.frames(1)
    )
    recall, precision = measure_recall_and_precision(simulation, results[-1])
    assert min(recall, precision) >= 0.9
    assert count_candidates(results[-1]) == 0


@pytest.mark.parametrize("name", artefacts.SPERM_FREE_RENDERERS)
def test_pipeline_counts_no_cell_in_field_without_sperm(name):
    _, results = analyse_frames(artefacts.SPERM_FREE_RENDERERS[name](seed=2))
    assert len(results[-1].cells) == 0


@pytest.mark.parametrize("contrast", [-0.25, 0.25])
def test_bends_of_beating_tail_are_not_cells(contrast):
    cell = flagella.BeatingCell(25 + 30j, 0, beat_hz=10)
    images, *_ = flagella.render_cells([cell], 70, (160, 160), fps=70, contrast=contrast)
    _, results = analyse_frames(make_frame(i, image, fps=70) for i, image in enumerate(images * 6))
    assert {len(result.cells) for result in results[10:] if result.view.settled} == {1}


def test_beads_preset_counts_beads_as_immotile():
    pipeline = Pipeline(load_preset("beads"), threads=1)
    results = list(map(pipeline.step, artefacts.render_beads(seed=3)))
    assert len(results[-1].cells) == pytest.approx(150, rel=0.1)
    assert pipeline.stats().motile_pct == 0


@pytest.mark.parametrize(
    ("scale_factor", "is_flagged"), [(0.7, True), (1.0, False), (1.3, True), (1.6, True)]
)
def test_pipeline_finds_same_cells_with_wrong_pixel_size(scale_factor, is_flagged):
    simulation = Simulation(Scene(fps=25))
    capture = Capture(simulation.scene.um_per_px * scale_factor)
    pipeline = Pipeline(threads=1)
    *_, result = (
        pipeline.step(replace(frame, capture=capture)) for frame in simulation.frames(1.6)
    )
    assert min(measure_recall_and_precision(simulation, result)) >= 0.93
    flag_codes = {flag.code for flag in pipeline.stats().flags}
    assert ("head_size" in flag_codes) == is_flagged


def test_cells_keep_ids_when_polarity_turns_in_half_of_image():
    simulation = Simulation(Scene(cells=40, debris=0, optics="bright_field", fps=25, seed=3))
    split_px = simulation.shape[1] // 2

    def render_frame(frame):
        image = frame.pixels.astype(float)
        image[:, split_px:] = 2 * np.median(image) - image[:, split_px:]
        return make_frame(frame.index, image, fps=25)

    _, results = analyse_frames(map(render_frame, simulation.frames(2)))
    assert min(measure_recall_and_precision(simulation, results[-1])) >= 0.9
    first, last = results[5], results[-1]
    first_truth, last_truth = simulation.truth(first.t_s), simulation.truth(last.t_s)
    _, first_rows, last_rows = np.intersect1d(first_truth.id, last_truth.id, return_indices=True)
    start_px, end_px = first_truth.xy_px[first_rows], last_truth.xy_px[last_rows]
    has_crossed = (start_px[:, 0] < split_px) != (end_px[:, 0] < split_px)
    start_ids = first.cells.id[cdist(start_px, get_cell_positions_px(first)).argmin(axis=1)]
    end_ids = last.cells.id[cdist(end_px, get_cell_positions_px(last)).argmin(axis=1)]
    assert has_crossed.any()
    np.testing.assert_array_equal(end_ids[has_crossed], start_ids[has_crossed])


def test_cell_evidence_gives_direction_and_tail_of_swimmers():
    simulation = Simulation(Scene(cells=20, debris=0, mix=Mix(slp=1), fps=25))
    pipeline, results = analyse_frames(simulation.frames(1))
    before, after = results[-11].tracks, results[-1].tracks
    evidence = pipeline.get_cell_evidence(after)
    _, before_rows, rows = np.intersect1d(before.id, after.id, return_indices=True)
    dx_um, dy_um = (after.xy_um[rows] - before.xy_um[before_rows]).T
    assert np.nanmedian(np.cos(evidence.direction_rad[rows] - np.arctan2(dy_um, dx_um))) > 0.8
    assert np.nanmedian(evidence.tail_score) > 0.7


def test_pipeline_names_invalid_cell_model(tmp_path):
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(FileFormatError, match=r"model\.onnx is not a model"):
        Pipeline(load_preset("human", [f"detect.cell_model={tmp_path / 'model.onnx'}"]))
