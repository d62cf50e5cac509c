"""Global nearest neighbour: the most likely one-to-one assignment."""

import heapq
import math

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import kernel
from livetrack.track.association.candidates import CandidatePairs, build_hard_assignment
from livetrack.track.parameters import ASSOCIATION


@kernel
def associate_gnn(pairs: CandidatePairs) -> FloatArray:
    """Return 1 for the pairs of the most likely assignment and 0 for all others.

    The method is shortest augmenting paths (Jonker and Volgenant 1987) on sparse pairs. A pair
    costs −log odds and a miss costs 0. From each track in turn, Dijkstra's algorithm finds the
    cheapest chain of reassignments that ends at a free detection or leaves a track unassigned.
    """
    cost = np.empty(len(pairs.odds))
    for pair, odds in enumerate(pairs.odds):
        cost[pair] = -math.log(odds)
    selected_pairs = np.full(len(pairs.start) - 1, -1)
    # The following arrays are indexed by detection.
    owners = np.full(pairs.detection_count, -1)
    potential = np.zeros(pairs.detection_count)
    distance = np.empty(pairs.detection_count)
    queued_by_root = np.full(pairs.detection_count, -1)
    visited_by_root = np.full(pairs.detection_count, -1)
    predecessor_pair = np.empty_like(owners)
    predecessor_track = np.empty_like(owners)

    visited = np.empty(ASSOCIATION.max_visited_detections, np.int64)
    queue = [(0.0, 0)]  # The element only tells numba the type.
    for root in range(len(selected_pairs)):
        queue.clear()
        track = unassigned_track = root
        track_distance = path_cost = 0.0
        visited_count = 0
        free_detection = -1
        while True:
            for pair in range(pairs.start[track], pairs.start[track + 1]):
                j = pairs.detection[pair]
                length = track_distance + cost[pair] + potential[j]
                if visited_by_root[j] != root and (
                    queued_by_root[j] != root or length < distance[j]
                ):
                    queued_by_root[j] = root
                    distance[j] = length
                    predecessor_pair[j] = pair
                    predecessor_track[j] = track
                    heapq.heappush(queue, (length, j))
            while queue and visited_by_root[queue[0][1]] == root:
                heapq.heappop(queue)
            if not queue or queue[0][0] >= path_cost or visited_count == len(visited):
                break
            length, j = heapq.heappop(queue)
            if owners[j] < 0:
                path_cost = length
                free_detection = j
                break
            visited_by_root[j] = root
            visited[visited_count] = j
            visited_count += 1
            track = owners[j]
            track_distance = length - cost[selected_pairs[track]] - potential[j]
            if track_distance < path_cost:
                path_cost = track_distance
                unassigned_track = track

        # Update the potentials, then reassign the tracks along the path.
        for j in visited[:visited_count]:
            potential[j] += max(path_cost - distance[j], 0.0)
        if free_detection < 0 and unassigned_track != root:
            free_detection = pairs.detection[selected_pairs[unassigned_track]]
            selected_pairs[unassigned_track] = -1
        while free_detection >= 0:
            track = owners[free_detection] = predecessor_track[free_detection]
            released_pair = selected_pairs[track]
            selected_pairs[track] = predecessor_pair[free_detection]
            free_detection = pairs.detection[released_pair] if released_pair >= 0 else -1
    return build_hard_assignment(pairs, selected_pairs)
