"""The input of every associator, and the operations on it that several of them use."""

from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.jit.decorators import inline_kernel, kernel


class CandidatePairs(NamedTuple):
    """Gated pairs of a track and a detection, in compressed sparse row format."""

    start: IntArray
    """Track `i` has the pairs `start[i]:start[i + 1]`."""
    detection: IntArray
    """For each pair, the index of its detection."""
    odds: FloatArray
    """For each pair, its likelihood divided by that of a missed track and a new object."""
    detection_count: int


@kernel
def match_greedily(pairs: CandidatePairs, score: FloatArray, min_score: float) -> IntArray:
    """Match tracks and detections one to one, in descending order of score.

    A track displaces one with a lower score, which then searches again (Manne and Halappanavar
    2014). The matching is the same as that from sorting all pairs.

    Args:
        pairs: Candidate pairs.
        score: Score of each pair.
        min_score: Only pairs with a higher score are matched.

    Returns:
        For each track, the index of its pair or -1.
    """
    selected_pairs = np.full(len(pairs.start) - 1, -1)
    owners = np.full(pairs.detection_count, -1)
    for first_track in range(len(selected_pairs)):
        track = first_track
        while track >= 0:
            best_pair = -1
            best_score = min_score
            for pair in range(pairs.start[track], pairs.start[track + 1]):
                owner = owners[pairs.detection[pair]]
                if score[pair] > best_score and (
                    owner < 0 or score[pair] > score[selected_pairs[owner]]
                ):
                    best_pair = pair
                    best_score = score[pair]
            selected_pairs[track] = best_pair
            if best_pair < 0:
                break
            detection = pairs.detection[best_pair]
            owners[detection], track = track, owners[detection]
    return selected_pairs


@kernel
def build_hard_assignment(pairs: CandidatePairs, selected_pairs: IntArray) -> FloatArray:
    """Return probability 1 for `selected_pairs`, in which -1 is ignored, and 0 for all others."""
    probability = np.zeros(len(pairs.odds))
    for pair in selected_pairs:
        if pair >= 0:
            probability[pair] = 1.0
    return probability


@inline_kernel
def normalize_track_odds(pairs: CandidatePairs, track: int, probability: FloatArray) -> None:
    """Set `probability` for the pairs of `track`, ignoring all other tracks."""
    total_odds = 1.0
    for pair in range(pairs.start[track], pairs.start[track + 1]):
        total_odds += pairs.odds[pair]
    for pair in range(pairs.start[track], pairs.start[track + 1]):
        probability[pair] = pairs.odds[pair] / total_odds
