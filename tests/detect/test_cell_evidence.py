import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from livetrack.core.detections import CellEvaluation
from livetrack.core.threads import RangeExecutor
from livetrack.detect.cells.head_size import HeadSizeEstimator
from livetrack.detect.cells.matching import mark_points_behind_heads, match_points
from livetrack.detect.cells.stationary_heads import StationaryHeads
from livetrack.detect.peak_detector import PeakDetector
from livetrack.detect.polarity import HeadPolarities
from livetrack.detect.settings import DetectSettings
from tests.support.scenes import make_frame, render_spots


def create_evaluation(count, **columns):
    """Return an evaluation of `count` confirmed, bright heads, with `columns` replaced."""
    evaluation = CellEvaluation(
        t_s=0.0,
        xy_um=np.zeros((count, 2)),
        head_score=np.ones(count),
        tail_score=np.ones(count),
        is_confirmed=np.ones(count, np.bool_),
        direction_rad=np.zeros(count),
        length_um=np.full(count, 4.5),
        peak_heights=np.tile([0.3, 0.0], (count, 1)),
    )
    return evaluation._replace(**{name: np.array(value) for name, value in columns.items()})


@given(st.integers(0, 25), st.integers(0, 25), st.integers(0, 1000))
def test_match_points_equals_sequential_greedy_matching(count, other_count, seed):
    xy, other_xy = np.split(np.random.default_rng(seed).random((count + other_count, 2)), [count])
    distances = cdist(xy, other_xy)
    expected = np.full(count, -1)
    while distances.min(initial=np.inf) < 0.2:
        row, other_row = np.unravel_index(distances.argmin(), distances.shape)
        expected[row] = other_row
        distances[row] = distances[:, other_row] = np.inf
    np.testing.assert_array_equal(match_points(xy, other_xy, 0.2), expected)


def test_mark_points_behind_heads_selects_only_midpiece():
    behind, ahead, beside, distant = (50, 43), (50, 57), (57, 50), (50, 20)
    xy_um = np.array([behind, ahead, beside, distant], float)
    is_midpiece = mark_points_behind_heads(
        xy_um, np.array([[50.0, 50]]), np.array([np.pi / 2]), 4.5
    )
    assert is_midpiece.tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("count", "length_um", "expected_um"),
    [(30, 4.8, 4.5), (30, 6, 6), (30, 3.2, 3.2), (30, 20, 7.2), (2, 6, 4.5), (3, 5.2, 4.5)],
)
def test_head_size_changes_only_on_clear_evidence(count, length_um, expected_um):
    estimator = HeadSizeEstimator(4.5)
    estimator.add_evaluation(create_evaluation(count, length_um=[length_um] * count))
    assert estimator.head_um == pytest.approx(expected_um)


@pytest.mark.parametrize(
    ("dark_count", "candidate_signs", "expected"),
    [(1, (1, -1), {1: 0.3}), (8, (1, -1), {1: 0.3, -1: 0.1}), (8, (1,), {1: 0.3})],
)
def test_polarities_include_second_sign_only_if_heads_need_it(
    dark_count, candidate_signs, expected
):
    polarities = HeadPolarities(candidate_signs)
    heights = [(0.3, 0.1)] * 20 + [(0.01, 0.1)] * dark_count
    polarities.add_evaluation(create_evaluation(len(heights), peak_heights=heights))
    assert polarities.levels == expected


def test_polarities_ignore_second_sign_of_barely_confirmed_objects():
    polarities = HeadPolarities((1, -1))
    heights, scores = [(0.3, 0.1)] * 12 + [(0.01, 0.1)] * 4, [0.9] * 12 + [0.6] * 4
    polarities.add_evaluation(create_evaluation(16, peak_heights=heights, head_score=scores))
    assert polarities.levels == {1: 0.3}


def test_stationary_heads_add_only_unexplained_heads_that_stay_in_position():
    peaks = PeakDetector(DetectSettings(), RangeExecutor(1)).detect(
        make_frame(0, render_spots([(40, 40), (120, 40)]))
    )
    with_peak, touching, faint = (20.2, 20), [(59, 20), (63.5, 20)], (30, 60)
    heads = StationaryHeads()
    for swimmer_x_um, expected_um in (70, []), (80, [touching[1], faint]):
        evaluation = create_evaluation(5, xy_um=[with_peak, *touching, faint, (swimmer_x_um, 60)])
        heads.add_evaluation(evaluation, peaks.xy_um, 4.5)
        xy_um, features = heads.append_heads(peaks.xy_um, peaks.features, peaks.context)
        assert list(map(tuple, xy_um[2:])) == expected_um
        assert len(features) == len(xy_um)
