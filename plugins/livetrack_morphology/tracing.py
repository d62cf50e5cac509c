"""Tracing of flagella through crossings, by a beam search over position and heading."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from livetrack_morphology.channels import ORIENTATION_COUNT, Channel
from livetrack_morphology.part_network import PartMaps

STEP_UM = 0.6
"""Distance between the points of a path."""
MIN_END_PROBABILITY = 0.5

_MAX_LENGTH_UM = 80
_BEAM_WIDTH = 14
_SMOOTH_TURNS_RAD = np.radians([0, -5, 5, -11, 11, -19, 19, -30, 30])
_SHARP_TURNS_RAD = np.radians(np.outer([50, 70, 90, 110, 130, 150], [-1, 1]).ravel())
_TURNS_RAD = np.concatenate([_SMOOTH_TURNS_RAD, _SHARP_TURNS_RAD])
_IS_SHARP = np.arange(len(_TURNS_RAD)) >= len(_SMOOTH_TURNS_RAD)
_INITIAL_TURNS_RAD = np.radians(np.arange(-100, 101, 10))
_STEP_COST = 0.25
"""A step gains score only where the probability of a flagellum along it exceeds this."""
_TURN_COSTS = np.where(_IS_SHARP, 0.6, 1.8 * _TURNS_RAD**2 + 0.3 * abs(_TURNS_RAD))
_MIN_KINK_PROBABILITY = 0.25
_END_COST = 1.5
"""Cost of a step away from the end of a flagellum."""
_MAX_SCORE_DEFICIT = 2.5
"""A hypothesis is dropped this far below the best score so far, which limits a bridged gap."""
_MAX_LEADER_DEFICIT = 1.0
"""Or this far below the best of its step, so that a turn onto a longer flagellum cannot win."""
_STATE_CELL_UM, _STATE_CELL_RAD = 0.4, 0.25
"""Hypotheses within one such cell of position and heading are merged."""
_SHARED_DISTANCE_UM, _SHARED_STEP_COUNT = 0.5, 12
"""Paths that are this close for this many steps follow the same flagellum."""
_OWN_STEP_COUNT = 6
_REVERSAL_DISTANCE_UM, _REVERSAL_STEP_COUNT = 1.5, 8


def trace_flagella(maps: PartMaps, necks_um: Any, headings_rad: Any) -> list[Any]:
    """Follow each flagellum from its neck, until it ends, is lost, merges or leaves the field.

    Args:
        maps: The network's output.
        necks_um: Start of each flagellum, as x + iy.
        headings_rad: The direction from each head's centre to its neck.

    Returns:
        The points of each path, as x + iy, `STEP_UM` apart. The first is the neck.
    """
    cell_count = len(necks_um)
    cells = np.repeat(np.arange(cell_count), len(_INITIAL_TURNS_RAD))
    points_um, scores = np.asarray(necks_um, complex)[cells], np.zeros(len(cells))
    headings = np.add.outer(headings_rad, _INITIAL_TURNS_RAD).ravel()
    history = [(points_um, cells)]
    best_scores = np.zeros(cell_count)
    best_steps = np.zeros(cell_count, int)
    best_indices = np.arange(cell_count) * len(_INITIAL_TURNS_RAD)
    while len(cells) and len(history) * STEP_UM < _MAX_LENGTH_UM:
        kink, end = (maps.sample_channel(c, points_um) for c in (Channel.KINK, Channel.END))
        # A crossing resembles a kink, but the flagellum continues straight through it.
        ahead = _sample_flagellum(maps, points_um + 3 * STEP_UM * np.exp(1j * headings), headings)
        is_kink = (kink > _MIN_KINK_PROBABILITY) & (ahead < _STEP_COST)
        scores = scores - _END_COST * end**2 * (kink < _MIN_KINK_PROBABILITY)
        is_leader = np.diff(cells, prepend=-1) != 0
        is_at_end = is_leader & (end > MIN_END_PROBABILITY) & (end > kink) & (ahead < _STEP_COST)
        is_active = ~np.isin(cells, cells[is_at_end])
        parents, turns = np.nonzero(is_active[:, None] & (is_kink[:, None] | ~_IS_SHARP))
        cells, headings = cells[parents], headings[parents] + _TURNS_RAD[turns]
        points_um = points_um[parents] + STEP_UM * np.exp(1j * headings)
        probabilities = _sample_flagellum(maps, points_um, headings)
        scores = scores[parents] + probabilities - _STEP_COST - _TURN_COSTS[turns]

        min_scores = best_scores - _MAX_SCORE_DEFICIT
        np.maximum.at(min_scores, cells, scores - _MAX_LEADER_DEFICIT)
        is_viable = scores > min_scores[cells]
        kept = _select_beam(np.flatnonzero(is_viable), cells, points_um, headings, scores)
        cells, points_um, headings, scores = (
            cells[kept],
            points_um[kept],
            headings[kept],
            scores[kept],
        )
        leaders = np.flatnonzero(np.diff(cells, prepend=-1))
        leaders = leaders[scores[leaders] > best_scores[cells[leaders]]]
        best_scores[cells[leaders]] = scores[leaders]
        best_steps[cells[leaders]] = len(history)
        best_indices[cells[leaders]] = leaders
        history.append((points_um, parents[kept]))

    paths = []
    for step, index in zip(best_steps, best_indices, strict=True):
        path_um = []
        for step_points_um, step_parents in history[step::-1]:
            path_um.append(step_points_um[index])
            index = step_parents[index]
        paths.append(_truncate_reversal(np.array(path_um[::-1])))
    return _truncate_shared_paths(paths) if paths else []


def _sample_flagellum(maps: PartMaps, points_um: Any, headings_rad: Any) -> Any:
    """Return the probability that a flagellum passes through each point along its heading."""
    orientations = np.rint(headings_rad / np.pi * ORIENTATION_COUNT).astype(int) % ORIENTATION_COUNT
    return maps.sample_channel(Channel.ORIENTATION + orientations, points_um)


def _truncate_reversal(path_um: Any) -> Any:
    """End a path where it turns back along itself, as the search may at a flagellum's end."""
    offsets = np.arange(2, _REVERSAL_STEP_COUNT + 1)
    turns = np.arange(_REVERSAL_STEP_COUNT, len(path_um) - 2)[:, None]
    after_um = path_um[np.minimum(turns + offsets, len(path_um) - 1)]
    before_um = path_um[turns - np.minimum(offsets, len(path_um) - 1 - turns)]
    reversals = turns[(abs(after_um - before_um) < _REVERSAL_DISTANCE_UM).all(axis=1), 0]
    return path_um[: reversals[0] + 1] if len(reversals) else path_um


def _truncate_shared_paths(paths: list[Any]) -> list[Any]:
    """End each path where it merges with another, since the rest may belong to either cell.

    A path that is shared from near its neck is kept, because it is the other that has strayed.
    """
    lengths = [len(path_um) for path_um in paths]
    points_um, owners = np.concatenate(paths), np.repeat(np.arange(len(paths)), lengths)
    tree = KDTree(np.column_stack([points_um.real, points_um.imag]))
    pairs = tree.query_pairs(_SHARED_DISTANCE_UM, output_type="ndarray")
    is_shared = np.zeros(len(points_um))
    is_shared[pairs[owners[pairs[:, 0]] != owners[pairs[:, 1]]]] = 1
    truncated = []
    for path_um, shared in zip(paths, np.split(is_shared, np.cumsum(lengths)[:-1]), strict=True):
        totals = np.cumsum(shared)
        counts = totals[_SHARED_STEP_COUNT:] - totals[:-_SHARED_STEP_COUNT]
        start = next(iter(np.flatnonzero(counts == _SHARED_STEP_COUNT)), 0)
        truncated.append(path_um[: start + 1] if start >= _OWN_STEP_COUNT else path_um)
    return truncated


def _select_beam(indices: Any, cells: Any, points_um: Any, headings: Any, scores: Any) -> Any:
    """Return the best distinct hypotheses among `indices`, by cell and then by falling score."""
    indices = indices[np.lexsort((-scores[indices], cells[indices]))]
    states = cells[indices].astype(np.int64)
    for values in (
        points_um[indices].real / _STATE_CELL_UM,
        points_um[indices].imag / _STATE_CELL_UM,
        headings[indices] / _STATE_CELL_RAD,
    ):
        states = states << 12 | np.rint(values).astype(np.int64) & 0xFFF
    indices = indices[np.sort(np.unique(states, return_index=True)[1])]
    ranks = np.arange(len(indices)) - np.searchsorted(cells[indices], cells[indices])
    return indices[ranks < _BEAM_WIDTH]
