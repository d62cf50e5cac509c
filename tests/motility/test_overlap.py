"""An area that several fields show counts once."""

import numpy as np
import pytest

from livetrack import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.motility.overlap import OverlapEstimator

SIZE_UM = np.array([320, 240])


def estimate_weights(origins_um, seed, objects_per_field=20, dirt_count=0):
    """Show a random sample at each origin, with dirt that is fixed to the camera."""
    rng = np.random.default_rng(seed)
    sample_um = rng.uniform(0, 10 * SIZE_UM, (100 * objects_per_field, 2))
    dirt_um = rng.uniform(0, SIZE_UM, (dirt_count, 2))
    estimator = OverlapEstimator()
    for field, origin_um in enumerate(origins_um):
        xy_um = sample_um - origin_um
        xy_um = np.r_[dirt_um, xy_um[((xy_um > 0) & (xy_um < SIZE_UM)).all(axis=1)]]
        ids, is_true = np.arange(len(xy_um)), np.ones(len(xy_um), bool)
        for t_s in field, field + 0.5:
            measured_um = xy_um + rng.normal(0, 0.2, xy_um.shape)
            flags = is_true, ~is_true, is_true, ids >= dirt_count, is_true
            tracks = Tracks(ids, ids, measured_um, np.full(len(ids), t_s), *flags)
            estimator.add_frame(t_s, Capture(1), View(field, True, None, (320, 240)), tracks)
    return list(estimator.compute_weights(list(range(len(origins_um)))).values())


@pytest.mark.parametrize("objects_per_field", [20, 400])
@pytest.mark.parametrize("seed", range(6))
def test_weights_sum_to_area_of_union(seed, objects_per_field):
    origins_um = np.random.default_rng(seed).integers(0, 100, (5, 2))
    is_covered = np.zeros((340, 420), bool)
    for x, y in origins_um:
        is_covered[y : y + 240, x : x + 320] = True
    weights = estimate_weights(origins_um, seed, objects_per_field, dirt_count=10)
    assert sum(weights) == pytest.approx(is_covered.sum() / SIZE_UM.prod(), rel=0.03)


def test_revisited_field_shares_its_weight():
    assert estimate_weights([(0, 0), (1000, 1000), (0, 0)], seed=0) == [0.5, 1, 0.5]


@pytest.mark.parametrize(("objects_per_field", "dirt_count"), [(0, 30), (3, 30), (20, 0), (400, 5)])
def test_separate_fields_have_full_weight(objects_per_field, dirt_count):
    origins_um = np.indices((5, 5)).reshape(2, -1).T * 1.1 * SIZE_UM
    weights = estimate_weights(origins_um, 0, objects_per_field, dirt_count)
    assert np.mean(weights) > 0.995
