"""Fixed-radius neighbour counts, by a sweep along y."""

import numpy as np

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.jit.decorators import kernel


@kernel
def count_neighbours(
    xy: FloatArray, candidates: FloatArray, radius: float, excluded_indices: IntArray
) -> IntArray:
    """Count the candidates that are closer than `radius` to each point.

    Args:
        xy: Query points, shape (n, 2).
        candidates: Shape (m, 2). Rows at infinity are never counted.
        radius: In the units of the positions.
        excluded_indices: For each query point, a row of `candidates` to ignore, or -1.
    """
    order = np.argsort(candidates[:, 1])
    sorted_y = candidates[order, 1]
    counts = np.zeros(len(xy), np.int64)
    start = stop = 0
    for i in np.argsort(xy[:, 1]):
        x, y = xy[i, 0], xy[i, 1]
        while start < len(sorted_y) and sorted_y[start] < y - radius:
            start += 1
        while stop < len(sorted_y) and sorted_y[stop] < y + radius:
            stop += 1
        for j in order[start:stop]:
            counts[i] += (
                j != excluded_indices[i]
                and (candidates[j, 0] - x) ** 2 + (candidates[j, 1] - y) ** 2 < radius**2
            )
    return counts
