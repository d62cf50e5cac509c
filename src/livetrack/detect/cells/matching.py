"""Spatial relations between the network's heads and other points."""

import numpy as np
from scipy.spatial import KDTree

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.detect.parameters import EVIDENCE


def match_points(
    xy: FloatArray, other_xy: FloatArray, radius: float, weights: FloatArray | None = None
) -> IntArray:
    """Match two sets of points one to one, greedily by closeness.

    Args:
        xy: (n, 2) points.
        other_xy: (m, 2) points.
        radius: Maximum distance of a pair.
        weights: (m,) factors on the closeness of each of `other_xy`.

    Returns:
        For each of `xy`, its row in `other_xy`, or -1.
    """
    matches = np.full(len(xy), -1)
    if not len(xy) or not len(other_xy):
        return matches
    rows, other_rows, distances = _find_pairs(xy, other_xy, radius)
    closeness = (1 - (distances / radius) ** 2) * (1 if weights is None else weights[other_rows])
    # Each round accepts the pairs that are the best remaining one for both of their points.
    order = np.argsort(-closeness, kind="stable")
    rows, other_rows = rows[order], other_rows[order]
    is_taken = np.zeros(len(other_xy), np.bool_)
    while len(rows):
        is_best = _mark_first_occurrences(rows) & _mark_first_occurrences(other_rows)
        matches[rows[is_best]] = other_rows[is_best]
        is_taken[other_rows[is_best]] = True
        is_open = (matches[rows] < 0) & ~is_taken[other_rows]
        rows, other_rows = rows[is_open], other_rows[is_open]
    return matches


def mark_points_behind_heads(
    xy_um: FloatArray,
    head_xy_um: FloatArray,
    direction_rad: FloatArray,
    head_um: float,
    end_heads: float = EVIDENCE.midpiece_end_heads,
    spread: float = EVIDENCE.midpiece_spread,
) -> BoolArray:
    """Return for each of the (n, 2) points `xy_um` whether it is in a cone behind a head.

    Args:
        xy_um: The points.
        head_xy_um: (m, 2) centres of the heads.
        direction_rad: (m,) direction in which each head points.
        head_um: Length of a head.
        end_heads: Length of the cone, in head lengths. The defaults enclose the midpiece.
        spread: Growth of its half width with the distance.
    """
    is_in_cone = np.zeros(len(xy_um), np.bool_)
    if len(xy_um) and len(head_xy_um):
        rows, head_rows, _ = _find_pairs(xy_um, head_xy_um, end_heads * head_um)
        offsets_um = (xy_um[rows] - head_xy_um[head_rows]) @ np.array([1, 1j])
        offsets = -offsets_um * np.exp(-1j * direction_rad[head_rows]) / head_um
        half_widths = EVIDENCE.midpiece_half_width_heads + spread * offsets.real
        is_behind = offsets.real > EVIDENCE.midpiece_start_heads
        is_in_cone[rows[is_behind & (np.abs(offsets.imag) < half_widths)]] = True
    return is_in_cone


def _find_pairs(
    xy: FloatArray, other_xy: FloatArray, radius: float
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the two rows and the distance of each pair of points within `radius`."""
    pairs = KDTree(xy).sparse_distance_matrix(KDTree(other_xy), radius, output_type="ndarray")
    return pairs["i"], pairs["j"], pairs["v"]


def _mark_first_occurrences(values: IntArray) -> BoolArray:
    is_first = np.zeros(len(values), np.bool_)
    is_first[np.unique(values, return_index=True)[1]] = True
    return is_first
