import numpy as np
import pytest
from onnx import helper

from livetrack.analysis.gap_closing import GapCloser
from livetrack.core.detections import Detections
from livetrack.core.frame import Capture, Frame
from livetrack.errors import FileFormatError
from livetrack.pipeline.components import CheckedAssociator
from livetrack.pipeline.preset import load_preset
from livetrack.pipeline.result import Result
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.track.association.candidates import CandidatePairs
from livetrack.track.association.protocol import PredictedTracks
from tests.plugin.models import write_identity_model, write_model
from tests.support import scenes

FPS = 25


def build_preset(*options):
    assignments = (f"plugins.strongsort.{option}" for option in options)
    return load_preset("human-neural", ["track.memory_s=0.1", *assignments])


def write_rgb_embedding_model(path, batch_size):
    """Write a model that maps RGB patches to each channel's mean and maximum."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["mean"]),
        helper.make_node("GlobalMaxPool", ["x"], ["maximum"]),
        helper.make_node("Concat", ["mean", "maximum"], ["features"], axis=1),
        helper.make_node("Flatten", ["features"], ["y"]),
    ]
    return write_model(path, nodes, [batch_size, 3, 32, 16])


def build_candidate_pairs(odds):
    """Return all four pairs of two tracks and two detections."""
    return CandidatePairs(np.array([0, 2, 4]), np.array([0, 1, 0, 1]), np.array(odds, float), 2)


def track_detections(detections_by_frame):
    """Yield a result for each frame's detections, associated without appearance."""
    preset = build_preset("appearance=0")
    step = scenes.create_tracking_step(preset.track, CheckedAssociator(preset))
    for index, detections in enumerate(detections_by_frame):
        frame = Frame.of(index, index / FPS, np.zeros((64, 64), np.uint8), Capture(5.0))
        tracks, view = step(detections, frame)
        yield Result(index, frame.t_s, frame.capture, view, tracks, None)


def generate_two_cells(gap_s, offset_um=0):
    """Yield detections of two cells. One disappears at 1 s, and returns with a lateral offset."""
    for t_s in np.arange(4 * FPS) / FPS:
        xy_um = [(20 + 40 * t_s, 250)]
        if not 1 <= t_s < 1 + gap_s:
            xy_um.append((20 + 50 * t_s, 50 + offset_um * (t_s >= 1)))
        yield Detections.of(xy_um)


def close_gaps(results):
    preset = build_preset("appearance=0")
    return GapCloser(CheckedAssociator(preset), preset).close_gaps(results)


def collect_track_ids(results):
    return {int(track_id) for result in results for track_id in result.tracks.id}


@pytest.mark.parametrize("batch_size", ["shipped", "n", 1, 4])
def test_appearance_outweighs_small_difference_in_motion_odds(tmp_path, batch_size):
    model_options = []
    if batch_size != "shipped":
        model_options = [f"model={write_rgb_embedding_model(tmp_path / 'm.onnx', batch_size)}"]
    xy_px = np.array([(60.0, 80), (180, 80)])
    frame = scenes.make_frame(0, scenes.render_spots(xy_px, contrast=(140, -60)))
    detections = Detections.of(xy_px / 2)
    tracks = PredictedTracks(np.arange(2), np.arange(2), np.ones(2, bool), detections.xy_um)

    def associate_second_frame(*options):
        associator = CheckedAssociator(build_preset(*options))
        associator.associate(build_candidate_pairs([99, 1, 1, 99]), tracks, detections, frame)
        crossed_pairs = build_candidate_pairs([50, 70, 70, 50])
        return associator.associate(crossed_pairs, tracks, detections, frame).tolist()

    assert associate_second_frame(*model_options) == [1, 0, 0, 1]
    assert associate_second_frame("appearance=0") == [0, 1, 1, 0]


def test_associator_rejects_embedding_with_wrong_output_shape(tmp_path):
    path = write_identity_model(tmp_path / "m.onnx", ["n", 3, 8, 8])
    with pytest.raises(FileFormatError, match="output is 2×3×8×8, not 2×n"):
        CheckedAssociator(build_preset(f"model={path}"))


def test_filter_update_is_smaller_for_low_confidence_detection():
    def measure_update_um(confidence):
        stationary = Detections.of([(50, 50)], [1])
        displaced = Detections.of([(51, 50)], [confidence])
        *_, coasting = track_detections([*[stationary] * 30, displaced, Detections.of([])])
        return coasting.tracks.xy_um[0, 0] - 50

    assert 0 < measure_update_um(0.2) < measure_update_um(1) / 2


@pytest.mark.parametrize(
    ("move_um", "is_reported"), [((12, -8), False), ((12, -8), True), ((0, 0), False)]
)
def test_shift_um_measures_only_unreported_stage_movement(move_um, is_reported):
    simulation = Simulation(Scene(cells=4, seed=3))
    associator = CheckedAssociator(build_preset("appearance=0"))
    for t_s, stage_um in (0, (0, 0)), (0.1, move_um):
        capture = Capture(0.5, stage_um=stage_um if is_reported else (0, 0))
        detections = Detections.of(capture.image_to_sample(simulation.truth(t_s, stage_um).xy_px))
        frame = Frame.of(0, t_s, simulation.image(t_s, stage_um), capture)
        shift_um = associator.shift_um(detections, frame)
    assert shift_um == pytest.approx(0 if is_reported else -complex(*move_um), abs=1)


def test_gap_closer_links_track_that_online_tracking_splits():
    online_results = list(track_detections(generate_two_cells(0.8)))
    results = list(close_gaps(online_results))
    assert collect_track_ids(online_results) == {0, 1, 2}
    assert collect_track_ids(results) == {0, 1}
    assert [result.frame for result in results] == [result.frame for result in online_results]
    for result in results:
        tracks = result.tracks
        (row,) = np.flatnonzero(tracks.id == 1)
        assert tracks.xy_um[row] == pytest.approx([20 + 50 * result.t_s, 50])
        assert tracks.coasting[row] == (1 <= result.t_s < 1.8)
        assert tracks.slot[row] == 1
        assert tracks.confirmed[row] or result.frame < 3


@pytest.mark.parametrize(("gap_s", "offset_um"), [(1.3, 0), (0.8, 80)])
def test_gap_closer_does_not_link_long_gap_or_distant_track(gap_s, offset_um):
    results = close_gaps(track_detections(generate_two_cells(gap_s, offset_um)))
    assert len(collect_track_ids(results)) == 3


def test_gap_closer_flushes_results_before_read_error():
    def generate_results_then_fail():
        yield from track_detections(generate_two_cells(0))
        raise FileFormatError("truncated")

    results = []
    with pytest.raises(FileFormatError, match="truncated"):
        results.extend(close_gaps(generate_results_then_fail()))
    assert len(results) == 4 * FPS
