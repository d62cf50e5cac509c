import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from livetrack.track.association import BUILTIN_ASSOCIATORS
from livetrack.track.gating import Measurements, build_candidate_pairs
from livetrack.track.parameters import GATING, TrackerParameters
from livetrack.track.spatial_index import build_grid, find_nearest_point
from livetrack.track.state import TRACK_STATE, Bounds
from tests.support.scenes import find_track_id, track_detections

FOR_EACH_ASSOCIATOR = pytest.mark.parametrize("associator", BUILTIN_ASSOCIATORS)


def compute_swimmer_position(t_s, start_um, velocity_um_s, beat_hz=11):
    normal = np.array([-velocity_um_s[1], velocity_um_s[0]]) / np.hypot(*velocity_um_s)
    beat_um = 1.5 * normal * np.sin(2 * np.pi * beat_hz * t_s)
    return start_um + t_s * np.array(velocity_um_s) + beat_um


def merge_touching_heads(a_um, b_um):
    return [(a_um + b_um) / 2] if np.hypot(*(a_um - b_um)) < 4 else [a_um, b_um]


@given(st.integers(0, 10_000), st.integers(1, 200), st.floats(0.1, 30))
def test_find_nearest_point_matches_exhaustive_search(seed, count, radius_um):
    rng = np.random.default_rng(seed)
    xy_um = rng.uniform(-10, 110, (count, 2))
    x_um, y_um = rng.uniform(-20, 120, 2)
    grid = build_grid(xy_um, Bounds(0.0, 0.0, 100.0, 90.0))
    index, _ = find_nearest_point(grid, xy_um, x_um, y_um, radius_um, -1)
    (distances_um,) = cdist([(x_um, y_um)], xy_um)
    assert index == (distances_um.argmin() if distances_um.min() < radius_um else -1)


@FOR_EACH_ASSOCIATOR
@pytest.mark.parametrize("fps", [6, 30, 200])
def test_tracker_preserves_ids_of_separate_swimmers(associator, fps):
    positions_um = [
        [
            compute_swimmer_position(index / fps, (30, 40 + 60 * cell), (20 + 15 * cell, 5))
            for cell in range(5)
        ]
        for index in range(2 * fps)
    ]
    tracks = track_detections(positions_um, fps, associator=associator)[-1]
    assert [find_track_id(tracks, xy_um) for xy_um in positions_um[-1]] == [0, 1, 2, 3, 4]
    assert np.array_equal(tracks.xy_um[tracks.id.argsort()], positions_um[-1])


@pytest.mark.parametrize("fps", [15, 60, 200])
@pytest.mark.parametrize("velocity_um_s", [(0, 40), (-50, 8), (45, 25), None])
def test_tracker_preserves_ids_through_merged_detection(fps, velocity_um_s):
    crossing_um = np.array([150.0, 150.0])
    times_s = np.arange(2 * fps) / fps - 1
    path_a = [compute_swimmer_position(t_s, crossing_um, (50, 0)) for t_s in times_s]
    path_b = [
        compute_swimmer_position(t_s, crossing_um, velocity_um_s, 8)
        if velocity_um_s
        else crossing_um
        for t_s in times_s
    ]
    history = track_detections(map(merge_touching_heads, path_a, path_b, strict=True), fps)
    assert find_track_id(history[-1], path_a[-1]) == 0
    assert find_track_id(history[-1], path_b[-1]) == 1
    merged = history[fps]
    assert merged.cell_mask.sum() == 2
    assert not (merged.measured | merged.coasting).any()


@FOR_EACH_ASSOCIATOR
@pytest.mark.parametrize(("gap_frames", "has_same_id"), [(2, True), (15, True), (150, False)])
def test_tracker_preserves_id_only_across_short_gap(associator, gap_frames, has_same_id):
    positions_um = [
        []
        if 50 <= index < 50 + gap_frames
        else [compute_swimmer_position(index / 50, (20, 100), (40, 0))]
        for index in range(60 + gap_frames)
    ]
    history = track_detections(positions_um, associator=associator)
    assert history[51].coasting.all()
    assert (history[-1].id.tolist() == [0]) == has_same_id
    assert history[-1].cell_mask.sum() == 1


def test_tracker_confirms_almost_no_random_detections():
    history = track_detections(np.random.default_rng(0).uniform(0, 400, (100, 3, 2)))
    assert sum(tracks.cell_mask.sum() for tracks in history) <= 3


@FOR_EACH_ASSOCIATOR
@pytest.mark.parametrize(("count", "side_um"), [(10_000, 300), (150, 3)])
def test_tracker_stays_finite_when_all_gates_overlap(associator, count, side_um):
    rng = np.random.default_rng(0)
    positions_um = rng.uniform(0, side_um, (count, 2)) + rng.normal(0, 0.5, (5, count, 2))
    tracks = track_detections(positions_um, associator=associator)[-1]
    assert count <= len(tracks) <= 5 * count
    assert np.isfinite(tracks.xy_um).all()


def test_gating_keeps_only_nearest_candidates_in_dense_cluster():
    xy_um = np.random.default_rng(0).uniform(50, 53, (150, 2))
    tracks = np.zeros(150, TRACK_STATE)
    tracks["x"], tracks["y"] = xy_um.T
    for name in ("innovation_variance_um2", "log_contrast_variance", "elongation_variance"):
        tracks[name] = 1
    measurements = Measurements(
        xy_um, features=np.zeros((150, 3)), crowding=np.zeros(150), noise_um2=np.zeros(150)
    )
    grid = build_grid(xy_um, Bounds(0.0, 0.0, 100.0, 100.0))
    parameters = TrackerParameters(
        head_um=4.5, max_speed_um_s=300.0, max_coasting_s=0.5, associator_index=0
    )
    pairs = build_candidate_pairs(tracks, measurements, grid, 0.02, parameters)
    nearest = cdist(xy_um, xy_um).argsort(axis=1)[:, : GATING.max_candidates_per_track]
    assert np.array_equal(np.sort(pairs.detection.reshape(150, -1)), np.sort(nearest))


@FOR_EACH_ASSOCIATOR
@given(st.integers(0, 10_000))
def test_tracks_satisfy_id_slot_and_measurement_invariants(associator, seed):
    rng = np.random.default_rng(seed)
    paths_um = rng.uniform(0, 80, (30, 2)) + rng.normal(0, 0.7, (20, 30, 2)).cumsum(axis=0)
    positions_um = [xy_um[rng.random(30) < 0.9] for xy_um in paths_um]
    history = track_detections(positions_um, fps=20, side_um=80, associator=associator)
    previous_slots = {}
    deleted_ids = set()
    for tracks, xy_um in zip(history, positions_um, strict=True):
        slots = dict(zip(tracks.id.tolist(), tracks.slot.tolist(), strict=True))
        assert len(set(slots.values())) == len(tracks)
        assert not deleted_ids & slots.keys()
        assert all(previous_slots.get(track_id, slot) == slot for track_id, slot in slots.items())
        deleted_ids |= previous_slots.keys() - slots.keys()
        previous_slots = slots
        measured_um = list(map(tuple, tracks.xy_um[tracks.measured]))
        assert len(set(measured_um)) == len(measured_um)
        assert set(measured_um) <= set(map(tuple, xy_um))
