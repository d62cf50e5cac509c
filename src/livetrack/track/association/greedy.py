"""Associators that need no search over joint assignments."""

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import kernel
from livetrack.track.association.candidates import (
    CandidatePairs,
    build_hard_assignment,
    match_greedily,
    normalize_track_odds,
)


@kernel
def associate_nearest_neighbour(pairs: CandidatePairs) -> FloatArray:
    """Assign the pairs that are more likely than a miss, in descending order of odds."""
    return build_hard_assignment(pairs, match_greedily(pairs, pairs.odds, 1.0))


@kernel
def associate_pdaf(pairs: CandidatePairs) -> FloatArray:
    """Normalise the odds of each track independently (Bar-Shalom and Tse 1975)."""
    probability = np.empty(len(pairs.odds))
    for track in range(len(pairs.start) - 1):
        normalize_track_odds(pairs, track, probability)
    return probability


@kernel
def associate_enn_jpdaf(pairs: CandidatePairs) -> FloatArray:
    """Assign greedily by Fitzgerald's (1986) closed-form approximation to JPDAF."""
    scores = _compute_fitzgerald_scores(pairs)
    return build_hard_assignment(pairs, match_greedily(pairs, scores, 0.0))


@kernel
def _compute_fitzgerald_scores(pairs: CandidatePairs) -> FloatArray:
    """Return G / (track sum + detection sum − G + 1) for odds G, or 0 if a miss is more likely."""
    detection_sums = np.zeros(pairs.detection_count)
    for pair, odds in enumerate(pairs.odds):
        detection_sums[pairs.detection[pair]] += odds
    scores = associate_pdaf(pairs)
    for pair, odds in enumerate(pairs.odds):
        competing_odds = detection_sums[pairs.detection[pair]] - odds
        scores[pair] = odds / (odds / scores[pair] + competing_odds) if odds > 1 else 0.0
    return scores
