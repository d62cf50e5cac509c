"""Minimum accuracy of the defaults. Each VISEM video uses a model that was trained without it."""

import numpy as np
import pytest

from benchmarks.trials import tracking as trials

TUNED_TRACKPY_HOTA = 65.1, 67.6, 36.2, 74.2


def test_tracking_reaches_target_scores_on_visem(data):
    hota_scores, count_ratios, moving_f_scores = [], [], []
    for video in trials.VISEM:
        clip = trials.load_visem_clip(data, video)
        points, _ = clip.track_frames()
        hota_scores.append(clip.score_points(points).hota)
        count_ratios.append(len(points) / len(clip.frames) / clip.compute_cells_per_frame())
        moving_f_scores.append(clip.compute_moving_f_score(trials.select_moving_points(points)))
    assert np.mean(hota_scores) >= 73
    assert np.greater(hota_scores, TUNED_TRACKPY_HOTA).all()
    assert np.sum(np.abs(np.subtract(count_ratios, 1)) <= 0.1) >= 3
    assert np.mean(moving_f_scores) >= 90


def test_detection_reaches_target_f_measure_on_svia(data):
    clips = [trials.load_svia_clip(data, name) for name in trials.SVIA]
    assert np.mean([clip.score_points(clip.track_frames()[0]).f_measure for clip in clips]) >= 93


@pytest.mark.parametrize(("fps", "max_error_pct"), [(6, 25), (30, 6), (120, 6)])
def test_tracking_limits_identity_errors_in_dense_simulation(fps, max_error_pct):
    clip = trials.simulate_clip(fps, seed=21, duration_s=3)
    points, _ = clip.track_frames()
    assert 100 - clip.score_points(points).idf1 < max_error_pct
