"""Joint probabilistic data association (Fortmann, Bar-Shalom and Scheffe 1983)."""

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.track.association.candidates import CandidatePairs, normalize_track_odds
from livetrack.track.parameters import ASSOCIATION


@kernel
def associate_jpdaf(pairs: CandidatePairs) -> FloatArray:
    """Return each pair's marginal probability over all one-to-one assignments.

    Small clusters are solved exactly, and large ones by belief propagation.
    """
    max_tracks, max_detections = ASSOCIATION.max_exact_tracks, ASSOCIATION.max_exact_detections
    probability = np.empty(len(pairs.odds))
    sorted_tracks, offsets = _find_clusters(pairs)
    detection_bits = np.zeros(pairs.detection_count, np.int64)
    subset_sums = np.empty((max_tracks + 2, 1 << max_detections))
    message_sums = np.empty(pairs.detection_count)
    messages = np.empty(len(pairs.odds))
    for cluster in range(len(offsets) - 1):
        tracks = sorted_tracks[offsets[cluster] : offsets[cluster + 1]]
        if len(tracks) == 1:
            normalize_track_odds(pairs, tracks[0], probability)
        elif len(tracks) > 1:
            bit_count = _assign_detection_bits(pairs, tracks, detection_bits)
            if bit_count <= max_detections and len(tracks) <= max_tracks:
                _solve_cluster_exactly(
                    pairs, tracks, detection_bits, 1 << bit_count, subset_sums, probability
                )
            else:
                _propagate_beliefs(pairs, tracks, message_sums, messages, probability)
    return probability


@kernel
def _find_clusters(pairs: CandidatePairs) -> tuple[IntArray, IntArray]:
    """Group the tracks that are connected by common detections, with union-find.

    Returns:
        `tracks` and `offsets`, where cluster `c` is `tracks[offsets[c]:offsets[c + 1]]`.
    """
    track_count = len(pairs.start) - 1
    parents = np.arange(track_count)
    first_tracks = np.full(pairs.detection_count, -1)
    for track in range(track_count):
        for pair in range(pairs.start[track], pairs.start[track + 1]):
            j = pairs.detection[pair]
            if first_tracks[j] < 0:
                first_tracks[j] = track
            else:
                parents[_find_root(parents, track)] = _find_root(parents, first_tracks[j])
    offsets = np.zeros(track_count + 2, np.int64)
    for track in range(track_count):
        parents[track] = _find_root(parents, track)
        offsets[parents[track] + 2] += 1
    for cluster in range(2, len(offsets)):
        offsets[cluster] += offsets[cluster - 1]
    sorted_tracks = np.empty(track_count, np.int64)
    for track in range(track_count):
        sorted_tracks[offsets[parents[track] + 1]] = track
        offsets[parents[track] + 1] += 1
    return sorted_tracks, offsets[:-1]


@inline_kernel
def _find_root(parents: IntArray, track: int) -> int:
    while parents[track] != track:
        parents[track] = parents[parents[track]]
        track = parents[track]
    return track


@kernel
def _assign_detection_bits(
    pairs: CandidatePairs, tracks: IntArray, detection_bits: IntArray
) -> int:
    """Give each detection of a cluster a bit, and count them up to `max_exact_detections` + 1."""
    bit_count = 0
    for track in tracks:
        for pair in range(pairs.start[track], pairs.start[track + 1]):
            j = pairs.detection[pair]
            if detection_bits[j] == 0 and bit_count <= ASSOCIATION.max_exact_detections:
                detection_bits[j] = 1 << bit_count
                bit_count += 1
    return bit_count


@kernel
def _solve_cluster_exactly(
    pairs: CandidatePairs,
    tracks: IntArray,
    detection_bits: IntArray,
    subset_count: int,
    sums: FloatArray,
    probability: FloatArray,
) -> None:
    """Compute exact marginals by forward and backward sums over subsets of detections.

    Args:
        pairs: Candidate pairs of all clusters.
        tracks: Tracks of this cluster.
        detection_bits: Bit of each detection in a subset.
        subset_count: Number of subsets of the cluster's detections.
        sums: Work array. `sums[k, subset]` is the weight of all assignments of tracks `k` onwards
            that avoid `subset`. The last row is that of all assignments of the earlier tracks that
            use exactly `subset`.
        probability: Output, set for the pairs of `tracks`.
    """
    forward_sums = sums[-1]
    for subset in range(subset_count):
        sums[len(tracks), subset] = 1.0
        forward_sums[subset] = 0.0
    for k in range(len(tracks) - 1, -1, -1):
        for subset in range(subset_count):
            sums[k, subset] = sums[k + 1, subset]
        for pair in range(pairs.start[tracks[k]], pairs.start[tracks[k] + 1]):
            bit = detection_bits[pairs.detection[pair]]
            for subset in range(subset_count):
                if not subset & bit:
                    sums[k, subset] += pairs.odds[pair] * sums[k + 1, subset | bit]
    forward_sums[0] = 1 / sums[0, 0]
    for k, track in enumerate(tracks):
        for pair in range(pairs.start[track], pairs.start[track + 1]):
            probability[pair] = 0.0
        for subset in range(subset_count - 1, -1, -1):
            if forward_sums[subset] > 0:
                for pair in range(pairs.start[track], pairs.start[track + 1]):
                    bit = detection_bits[pairs.detection[pair]]
                    if not subset & bit:
                        weight = forward_sums[subset] * pairs.odds[pair]
                        probability[pair] += weight * sums[k + 1, subset | bit]
                        forward_sums[subset | bit] += weight


@kernel
def _propagate_beliefs(
    pairs: CandidatePairs,
    tracks: IntArray,
    message_sums: FloatArray,
    messages: FloatArray,
    probability: FloatArray,
) -> None:
    """Approximate the marginals by loopy belief propagation (Williams and Lau 2014).

    An iteration costs one pass over the pairs of the cluster.

    Args:
        pairs: Candidate pairs of all clusters.
        tracks: Tracks of this cluster.
        message_sums: Work array: for each detection, 1 plus the sum of the messages to it.
        messages: Work array: for each pair, the message from its track to its detection.
        probability: Output, set for the pairs of `tracks`.
    """
    for track in tracks:
        for pair in range(pairs.start[track], pairs.start[track + 1]):
            message_sums[pairs.detection[pair]] = 1.0
            messages[pair] = probability[pair] = 0.0
    weights = np.empty(pairs.detection_count)
    for _ in range(ASSOCIATION.max_belief_iterations):
        max_change = 0.0
        for track in tracks:
            start, stop = pairs.start[track], pairs.start[track + 1]
            total_weight = 1.0
            for pair in range(start, stop):
                competing_sum = max(message_sums[pairs.detection[pair]] - messages[pair], 1.0)
                weights[pair - start] = pairs.odds[pair] / competing_sum
                total_weight += weights[pair - start]
            for pair in range(start, stop):
                message = pairs.odds[pair] / max(total_weight - weights[pair - start], 1.0)
                message_sums[pairs.detection[pair]] += message - messages[pair]
                messages[pair] = message
                belief = weights[pair - start] / total_weight
                max_change = max(max_change, abs(belief - probability[pair]))
                probability[pair] = belief
        if max_change < ASSOCIATION.belief_tolerance:
            break
