"""Maximum-weight matching in a sparse bipartite graph, whose edges are called pairs."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from livetrack.core.arrays import BoolArray, FloatArray, IntArray


def match_pairs(left_indices: IntArray, right_indices: IntArray, gain: FloatArray) -> BoolArray:
    """Select the pairs with the maximum total gain, using each vertex at most once.

    Args:
        left_indices: (n,) left vertex of each pair. The pairs must be distinct.
        right_indices: (n,) right vertex of each pair.
        gain: (n,) positive weight of each pair.

    Returns:
        (n,) True for the selected pairs.
    """
    if not len(gain):
        return np.zeros(0, np.bool_)
    left_indices = left_indices - left_indices.min()
    right_indices = right_indices - right_indices.min()
    # Most pairs gain more than all of their competitors together, and need no solver.
    left_totals = np.bincount(left_indices, gain)[left_indices]
    right_totals = np.bincount(right_indices, gain)[right_indices]
    is_selected: BoolArray = 3 * gain > left_totals + right_totals
    if len(remaining := find_unblocked_pairs(left_indices, right_indices, is_selected)):
        is_selected[remaining] = _solve_assignment(
            left_indices[remaining], right_indices[remaining], gain[remaining]
        )
    return is_selected


def find_unblocked_pairs(
    left_indices: IntArray, right_indices: IntArray, is_selected: BoolArray
) -> IntArray:
    """Return the indices of the pairs that have no vertex in common with a selected pair.

    Args:
        left_indices: (n,) left vertex of each pair, as a small non-negative integer.
        right_indices: (n,) right vertex of each pair, likewise.
        is_selected: (n,) True for the selected pairs.
    """
    return np.flatnonzero(
        np.bincount(left_indices, is_selected)[left_indices]
        + np.bincount(right_indices, is_selected)[right_indices]
        == 0
    )


def _solve_assignment(
    left_indices: IntArray, right_indices: IntArray, gain: FloatArray
) -> BoolArray:
    rows = np.unique(left_indices, return_inverse=True)[1]
    columns = np.unique(right_indices, return_inverse=True)[1]
    # The solver matches every row, so each row gets a dummy column with a gain of 0. It treats a
    # weight of 0 as a missing edge, so 1 is added to all weights.
    all_rows = np.arange(row_count := rows.max() + 1)
    coordinates = np.append(rows, all_rows), np.append(columns, columns.max() + 1 + all_rows)
    weights = csr_array((np.append(gain, np.zeros(row_count)) + 1, coordinates))
    matched_columns = min_weight_full_bipartite_matching(weights, maximize=True)[1]
    return np.asarray(matched_columns[rows] == columns)
