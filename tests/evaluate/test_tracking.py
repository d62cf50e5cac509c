import runpy
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from trackeval import metrics

from livetrack.errors import InputError
from livetrack.evaluate.points import Points
from livetrack.evaluate.report import evaluate
from livetrack.evaluate.tracking import Comparison, TrackingScores, score


def build_parallel_tracks(ids, shift_px=0.0):
    """Return tracks 100 px apart, with the IDs `ids[frame][lane]`. None is a missed detection."""
    return Points.stack(
        (
            [name for name in row if name is not None],
            [(t, 100 * lane + shift_px) for lane, name in enumerate(row) if name is not None],
            t,
        )
        for t, row in enumerate(ids)
    )


TRUTH = build_parallel_tracks([(0, 1)] * 10)


def test_score_is_perfect_for_relabelled_truth():
    assert score(TRUTH, build_parallel_tracks([("b", "a")] * 10)) == TrackingScores(
        10, *[100.0] * 9, switches=0
    )


def test_score_matches_analytic_values_for_id_swap():
    scores = score(TRUTH, build_parallel_tracks([(0, 1)] * 5 + [(1, 0)] * 5))
    assert (scores.f_measure, scores.idf1, scores.switches) == (100, 50, 2)
    assert scores.mota == pytest.approx(90)
    assert scores.hota == pytest.approx(100 * (5 / 15) ** 0.5)
    assert scores.track_jaccard == 100  # A half-correct track is nearer than an empty one.


def test_track_jaccard_penalizes_fragmented_and_false_tracks():
    scores = score(TRUTH, build_parallel_tracks([(0, 1, 7)] * 6 + [(0, 2, None)] * 4))
    assert scores.track_jaccard == 50
    assert (scores.recall, scores.precision) == (100, pytest.approx(100 * 20 / 26))


def test_score_counts_hits_within_radius():
    shifted = build_parallel_tracks([(0, 1)] * 10, shift_px=9.9)
    assert (score(TRUTH, shifted).f_measure, score(TRUTH, shifted, radius_px=9.8).f_measure) == (
        100,
        0,
    )


def test_score_counts_missing_frames_unless_frames_is_limited():
    truncated = build_parallel_tracks([(0, 1)] * 4)
    assert (score(TRUTH, truncated).recall, score(TRUTH, truncated, frames=4).recall) == (40, 100)


def test_score_handles_empty_predictions_and_empty_truth():
    empty = Points.stack([])
    scores = score(TRUTH, empty)
    assert (scores.hota, scores.idf1, scores.track_jaccard, scores.precision) == (0, 0, 0, None)
    assert score(empty, TRUTH) == TrackingScores(10, precision=0)


def test_score_ignores_points_on_non_sperm_objects():
    truth = Points.of(TRUTH.frame, TRUTH.id, TRUTH.xy_px, is_sperm=TRUTH.id == 0)
    assert (
        score(truth, TRUTH).hota
        == score(truth, build_parallel_tracks([(0, None)] * 10)).hota
        == 100
    )


@given(st.integers(0, 1000))
def test_score_is_independent_of_row_order(seed):
    rng = np.random.default_rng(seed)
    columns = TRUTH.frame, TRUTH.id ^ (TRUTH.frame > seed % 10), rng.normal(TRUTH.xy_px, 6)
    order = rng.permutation(20)
    shuffled = Points.of(*(column[order] for column in columns))
    assert score(TRUTH, shuffled) == score(TRUTH, Points.of(*columns))


def test_score_rejects_too_many_candidate_pairs():
    coincident = Points.of(np.zeros(6000), np.arange(6000), np.zeros((6000, 2)))
    with pytest.raises(InputError, match="`frames`"):
        score(coincident, coincident)


def generate_random_walks(rng, tracks=8, frames=25):
    """Return dense tracks with missed detections and some empty frames."""
    xy_px = rng.uniform(0, 30, (tracks, 2)) + rng.normal(0, 2, (frames, tracks, 2)).cumsum(axis=0)
    frame, track = np.indices((frames, tracks))
    is_detected = (rng.random(frame.shape) < 0.8) & (rng.random((frames, 1)) < 0.9)
    names = track + tracks * (frame > rng.integers(0, frames, tracks))
    return Points.of(frame[is_detected], names[is_detected], xy_px[is_detected])


@pytest.mark.parametrize("seed", range(25))
def test_score_agrees_with_trackeval_and_dense_assignment(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = (
        generate_random_walks(rng),
        generate_random_walks(rng, tracks=rng.integers(1, 12)),
    )
    (true_ids, true_indices), (predicted_ids, predicted_indices) = (
        truth.index_tracks(),
        predicted.index_tracks(),
    )
    rows = [(truth.get_frame_slice(frame), predicted.get_frame_slice(frame)) for frame in range(25)]
    distances_px = [
        cdist(truth.xy_px[true_rows], predicted.xy_px[predicted_rows])
        for true_rows, predicted_rows in rows
    ]
    sequence = {
        "num_timesteps": 25,
        "similarity_scores": [(1 - distances / 20).clip(0) for distances in distances_px],
        "gt_ids": [true_indices[true_rows] for true_rows, _ in rows],
        "tracker_ids": [predicted_indices[predicted_rows] for _, predicted_rows in rows],
        "num_gt_ids": len(true_ids),
        "num_tracker_ids": len(predicted_ids),
        "num_gt_dets": len(truth),
        "num_tracker_dets": len(predicted),
    }
    expected = {}
    for metric in metrics.HOTA, metrics.CLEAR, metrics.Identity:
        expected |= metric({"PRINT_CONFIG": False}).eval_sequence(sequence)
    scores = score(truth, predicted)
    names = "CLR_Re", "CLR_Pr", "CLR_F1", "HOTA", "DetA", "AssA", "IDF1", "MOTA"
    assert astuple(scores)[1:9] == pytest.approx([100 * np.mean(expected[name]) for name in names])
    assert scores.switches == expected["IDSW"]

    gain = np.zeros((len(true_ids), len(predicted_ids))) - np.bincount(predicted_indices)
    for (true_rows, predicted_rows), distances in zip(rows, distances_px, strict=True):
        gain[np.ix_(true_indices[true_rows], predicted_indices[predicted_rows])] += 2 - np.minimum(
            distances / 10, 1
        )
    best = gain.clip(0)[linear_sum_assignment(gain.clip(0), maximize=True)].sum()
    assert gain[Comparison(truth, predicted).matched_tracks].sum() == pytest.approx(best)


@pytest.mark.parametrize(
    "labels", ["visem/labels/11.csv", "visem/labels/36.csv", "svia/S_0001.csv"]
)
def test_evaluate_agrees_with_reference_script(data, tmp_path, labels):
    script = data.parent / "tools" / "score_tracks.py"
    if not script.exists():
        pytest.skip("there is no tools/score_tracks.py beside the data")
    truth, rng = pd.read_csv(data / labels), np.random.default_rng(0)
    predicted = truth[truth.frame < 140].sample(frac=0.9, random_state=0)
    predicted = pd.DataFrame(
        {
            "frame": predicted.frame,
            "track_id": predicted.groupby("frame")
            .cumcount()
            .where(
                predicted.track_id < 0,
                predicted.track_id + 1000 * ((predicted.frame + predicted.track_id) // 70),
            ),
            "x_px": rng.normal(predicted.x, 5),
            "y_px": rng.normal(predicted.y, 5),
        }
    )
    predicted.to_csv(tmp_path / "points.csv", index=False)
    expected = runpy.run_path(str(script))["score"](truth, predicted, 120)
    scores = evaluate(tmp_path, data / labels, frames=120).scores
    names = {"F": "f_measure", "DetA": "det_a", "AssA": "ass_a"}
    actual = {key: round(getattr(scores, names.get(key, key.lower())), 1) for key in expected}
    assert actual == expected
    assert (scores.hota is None) == ("HOTA" not in expected)
