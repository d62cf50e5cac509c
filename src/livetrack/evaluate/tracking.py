"""Tracking metrics based on the distance between centres.

The metrics are those of TrackEval, against which the tests compare them. TrackEval builds dense
matrices of all tracks; this module pairs only points that are near each other.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.errors import ConfigurationError, LimitError
from livetrack.evaluate.matching import find_unblocked_pairs, match_pairs
from livetrack.evaluate.points import MAX_FRAMES, Points

DEFAULT_RADIUS_PX = 10.0
MAX_CANDIDATE_PAIRS = 30_000_000
"""Limit on pairs of a true and a predicted point within two radii. It needs a few gigabytes."""
_EPSILON = np.finfo(float).eps
_HIT_SIMILARITY = 0.5
"""Similarity of two points that are one radius apart."""
_HOTA_THRESHOLDS = np.arange(0.05, 0.99, 0.05)


@dataclass(frozen=True, slots=True)
class TrackingScores:
    """Percentages, except for `frames` and `switches`. An undefined score is None."""

    frames: int
    recall: float | None = None
    precision: float | None = None
    f_measure: float | None = None
    hota: float | None = None
    det_a: float | None = None
    ass_a: float | None = None
    idf1: float | None = None
    mota: float | None = None
    track_jaccard: float | None = None
    switches: int | None = None


class Comparison:
    """The true cells, and the predicted points that are scored against them.

    Args:
        truth: True points.
        predicted: Tracked points. Those on a true object that is not a cell are ignored.
        frames: Number of frames to score, from the start. By default, all frames of either.
        radius_px: Maximum distance between a true and a predicted point that match.
    """

    def __init__(
        self,
        truth: Points,
        predicted: Points,
        frames: int | None = None,
        radius_px: float = DEFAULT_RADIUS_PX,
    ) -> None:
        if not 0 < radius_px < math.inf:
            raise ConfigurationError(
                f"`radius_px` is {radius_px}; specify a positive number of pixels."
            )
        if frames is None:
            frames = 1 + int(max(truth.frame.max(initial=-1), predicted.frame.max(initial=-1)))
        self.frame_count = frames
        self.radius_px = radius_px
        self.has_tracks = truth.has_tracks and predicted.has_tracks
        truth = truth.select_rows(truth.frame < frames)
        predicted = predicted.select_rows(predicted.frame < frames)
        self.truth = truth.select_rows(truth.is_sperm)
        self.predicted = _remove_ignored_points(
            predicted, self.truth, truth.select_rows(~truth.is_sperm), radius_px
        )
        self._true_track_indices = _get_track_indices(self.truth)
        self._predicted_track_indices = _get_track_indices(self.predicted)
        self._true_track_lengths = np.bincount(self._true_track_indices)
        self._predicted_track_lengths = np.bincount(self._predicted_track_indices)

        # These arrays have one row per candidate pair of nearby points, in order of frame.
        self._true_rows, self._predicted_rows, distances_px = _find_nearby_pairs(
            self.truth, self.predicted, 2 * radius_px
        )
        self._similarity = 1 - distances_px / (2 * radius_px)
        self._is_hit = self._similarity >= _HIT_SIMILARITY - _EPSILON
        pair_keys = (
            self._true_track_indices[self._true_rows] * len(self.predicted)
            + self._predicted_track_indices[self._predicted_rows]
        )
        pair_keys, self._track_pair_indices = np.unique(pair_keys, return_inverse=True)

        self._track_pairs = np.divmod(pair_keys, max(len(self.predicted), 1))
        """True and predicted track index of each pair of tracks that has a candidate."""
        common_frames = np.intersect1d(self.truth.frame, self.predicted.frame)
        candidate_frames = self.truth.frame[self._true_rows]
        bounds = candidate_frames.searchsorted(np.append(common_frames, MAX_FRAMES)).tolist()
        self._frame_slices = list(map(slice, bounds[:-1], bounds[1:], strict=True))
        """Candidate rows of each frame that has both true and predicted points."""

    def compute_scores(self) -> TrackingScores:
        """Compute the CLEAR metrics, HOTA, IDF1 and the track Jaccard index."""
        true_count = len(self.truth)
        predicted_count = len(self.predicted)
        if not true_count:
            return TrackingScores(self.frame_count, precision=0.0 if predicted_count else None)
        hit_count, switch_count = self._compute_clear_counts()
        recall = 100 * hit_count / true_count
        precision = 100 * hit_count / predicted_count if predicted_count else None
        f_measure = 200 * hit_count / (true_count + predicted_count)
        if not self.has_tracks:
            return TrackingScores(self.frame_count, recall, precision, f_measure)
        det_a, ass_a = self._compute_hota()
        pair_hit_counts = np.bincount(self._track_pair_indices, self._is_hit).astype(float)
        identity_hit_count = float(pair_hit_counts[self._match_track_pairs(pair_hit_counts)].sum())
        match_count = len(self.matched_tracks[0])
        track_count = len(self._true_track_lengths) + len(self._predicted_track_lengths)
        return TrackingScores(
            frames=self.frame_count,
            recall=recall,
            precision=precision,
            f_measure=f_measure,
            hota=100 * float(np.sqrt(det_a * ass_a).mean()),
            det_a=100 * float(det_a.mean()),
            ass_a=100 * float(ass_a.mean()),
            idf1=200 * identity_hit_count / (true_count + predicted_count),
            mota=100 * (hit_count - (predicted_count - hit_count) - switch_count) / true_count,
            track_jaccard=100 * match_count / (track_count - match_count),
            switches=switch_count,
        )

    @cached_property
    def matched_tracks(self) -> tuple[IntArray, IntArray]:
        """The one-to-one matches, as true and predicted indices from `Points.index_tracks`.

        The distance between two tracks is the sum over frames of their distance, which is capped
        at the radius and equals the radius where only one exists. The matching minimizes the
        total. A true track is matched only to a track that is nearer to it than an empty track
        (Chenouard et al. 2014).
        """
        true_tracks, predicted_tracks = self._track_pairs
        proximity = np.bincount(self._track_pair_indices, (2 * self._similarity - 1).clip(0))
        matches = self._match_track_pairs(
            proximity
            + self._count_overlapping_frames()
            - self._predicted_track_lengths[predicted_tracks]
        )
        return true_tracks[matches], predicted_tracks[matches]

    def _compute_clear_counts(self) -> tuple[int, int]:
        """Count hits and ID switches (Bernardin and Stiefelhagen 2008).

        A match of the previous frame takes precedence for as long as it is a hit.
        """
        hit_count = switch_count = 0
        last_pairs = np.full(len(self._true_track_lengths), -1)
        last_match_steps = np.full(len(self._true_track_lengths), -1)
        for step, rows in enumerate(self._frame_slices):
            if not len(hits := rows.start + np.flatnonzero(self._is_hit[rows])):
                continue
            true_rows = self._true_rows[hits]
            predicted_rows = self._predicted_rows[hits]
            pairs = self._track_pair_indices[hits]
            tracks = self._true_track_indices[true_rows]
            is_matched = (last_pairs[tracks] == pairs) & (last_match_steps[tracks] == step - 1)
            remaining = find_unblocked_pairs(
                true_rows - true_rows.min(), predicted_rows - predicted_rows.min(), is_matched
            )
            is_matched[remaining] = match_pairs(
                true_rows[remaining], predicted_rows[remaining], self._similarity[hits[remaining]]
            )
            tracks = tracks[is_matched]
            pairs = pairs[is_matched]
            is_switch = (last_pairs[tracks] != pairs) & (last_match_steps[tracks] >= 0)
            hit_count += len(tracks)
            switch_count += int(is_switch.sum())
            last_pairs[tracks] = pairs
            last_match_steps[tracks] = step
        return hit_count, switch_count

    def _compute_hota(self) -> tuple[FloatArray, FloatArray]:
        """Return DetA and AssA at each of `_HOTA_THRESHOLDS` (Luiten et al. 2021)."""
        true_rows = self._true_rows
        predicted_rows = self._predicted_rows
        similarity = self._similarity
        pair_lengths = (
            self._true_track_lengths[self._track_pairs[0]]
            + self._predicted_track_lengths[self._track_pairs[1]]
        )
        similarity_totals = (
            np.bincount(true_rows, similarity)[true_rows]
            + np.bincount(predicted_rows, similarity)[predicted_rows]
        )
        overlap = np.bincount(
            self._track_pair_indices, similarity / (similarity_totals - similarity)
        )
        gain = (overlap / (pair_lengths - overlap))[self._track_pair_indices] * similarity
        is_matched = np.zeros(len(gain), np.bool_)
        for rows in self._frame_slices:
            is_matched[rows] = match_pairs(true_rows[rows], predicted_rows[rows], gain[rows])

        pairs = self._track_pair_indices[is_matched]
        similarity = similarity[is_matched]
        hit_counts = np.zeros(len(_HOTA_THRESHOLDS))
        association_sums = np.zeros(len(_HOTA_THRESHOLDS))
        for index, threshold in enumerate(_HOTA_THRESHOLDS):
            counts = np.bincount(pairs, similarity >= threshold - _EPSILON, len(pair_lengths))
            hit_counts[index] = counts.sum()
            association_sums[index] = (counts**2 / (pair_lengths - counts)).sum()
        det_a = hit_counts / (len(self.truth) + len(self.predicted) - hit_counts)
        return det_a, association_sums / hit_counts.clip(1)

    def _match_track_pairs(self, gain: FloatArray) -> IntArray:
        """Return the indices of the track pairs in the matching with the maximum total `gain`."""
        true_tracks, predicted_tracks = self._track_pairs
        pairs = np.flatnonzero(gain > 1e-9)
        return pairs[match_pairs(true_tracks[pairs], predicted_tracks[pairs], gain[pairs])]

    def _count_overlapping_frames(self) -> IntArray:
        """Count, for each track pair, the frames in which both tracks have a point."""
        true_tracks, predicted_tracks = self._track_pairs
        # One key encodes track and frame. Predicted tracks are split into runs of consecutive keys.
        stride = MAX_FRAMES + 1
        true_keys = np.sort(self._true_track_indices * stride + self.truth.frame)
        predicted_keys = np.sort(self._predicted_track_indices * stride + self.predicted.frame)
        run_starts = predicted_keys[~np.isin(predicted_keys - 1, predicted_keys)]
        run_ends = predicted_keys[~np.isin(predicted_keys + 1, predicted_keys)]
        first_runs, stop_runs = run_starts.searchsorted(
            [predicted_tracks * stride, (predicted_tracks + 1) * stride]
        )
        # Expand to one row per pair and run, and count the true track's keys within each run.
        run_counts = stop_runs - first_runs
        pairs = np.repeat(np.arange(len(true_tracks)), run_counts)
        runs = np.arange(len(pairs)) + (stop_runs - np.cumsum(run_counts))[pairs]
        key_shifts = (true_tracks - predicted_tracks)[pairs] * stride
        starts, stops = true_keys.searchsorted(
            [run_starts[runs] + key_shifts, run_ends[runs] + 1 + key_shifts]
        )
        return np.bincount(pairs, stops - starts, len(true_tracks)).astype(np.int64)


def score(
    truth: Points,
    predicted: Points,
    frames: int | None = None,
    radius_px: float = DEFAULT_RADIUS_PX,
) -> TrackingScores:
    """Score predicted points against true points. The arguments are those of `Comparison`."""
    return Comparison(truth, predicted, frames, radius_px).compute_scores()


def _find_nearby_pairs(
    truth: Points, predicted: Points, max_distance_px: float
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the true row, predicted row and distance of each nearby pair within a frame."""
    # The frame is a third coordinate, spaced so that no pair spans two frames.
    frame_spacing = math.ceil(min(2 * max_distance_px, 1e10))
    true_tree, predicted_tree = (
        KDTree(
            np.column_stack([points.xy_px, points.frame * float(frame_spacing)]),
            balanced_tree=False,
        )
        for points in (truth, predicted)
    )
    pair_count = true_tree.count_neighbors(predicted_tree, frame_spacing / 2)
    if pair_count > MAX_CANDIDATE_PAIRS:
        raise LimitError(
            f"Truth and results have {pair_count:,} pairs of nearby points, which exceeds the "
            f"limit of {MAX_CANDIDATE_PAIRS:,}; reduce `frames` or `radius_px`."
        )
    pairs = true_tree.sparse_distance_matrix(
        predicted_tree, frame_spacing / 2, output_type="ndarray"
    )
    pairs = pairs[pairs["v"] < max_distance_px]
    order = np.argsort(pairs["i"] * len(predicted) + pairs["j"])
    return pairs["i"][order], pairs["j"][order], pairs["v"][order]


def _remove_ignored_points(
    predicted: Points, cells: Points, ignored: Points, radius_px: float
) -> Points:
    """Remove the predicted points that are near an `ignored` object and hit none of `cells`."""
    if not len(ignored):
        return predicted
    is_scored: BoolArray = np.ones(len(predicted), np.bool_)
    is_scored[_find_nearby_pairs(ignored, predicted, 2 * radius_px)[1]] = False
    is_scored[_find_nearby_pairs(cells, predicted, radius_px)[1]] = True
    return predicted.select_rows(is_scored)


def _get_track_indices(points: Points) -> IntArray:
    return points.index_tracks()[1] if points.has_tracks else np.arange(len(points))
