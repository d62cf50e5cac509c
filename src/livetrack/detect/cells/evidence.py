"""Accumulation of the network's evaluations, and of swimming, on tracks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import FloatArray, IntArray
from livetrack.core.detections import CellEvaluation
from livetrack.core.jit.decorators import jitable, kernel
from livetrack.detect.cells.matching import mark_points_behind_heads, match_points
from livetrack.detect.parameters import EVIDENCE

TRACK_EVIDENCE = np.dtype(
    [
        ("id", "i8"),
        ("evaluation_count", "i8"),
        ("head_score", "f8"),  # Mean over the evaluations, with 0 where no head was matched.
        ("cell_score", "f8"),  # The same mean of the head score times the tail score.
        ("tail_log_odds", "f8"),  # Of the cell score, averaged with a prior.
        ("midpiece_fraction", "f8"),  # Of the evaluations, those behind another track's head.
        ("tail_fraction", "f8"),  # Those without a head, and within reach of another's tail.
        ("length_um", "f8"),  # Mean, weighted by the head score.
        ("direction_rad", "f8"),  # At the latest confirmed head.
        ("direction_t_s", "f8"),
        ("shape_log_odds", "f8"),  # Mean score of the debris model.
        ("shape_count", "i8"),
        ("next_shape_t_s", "f8"),
        ("excess_confidence", "f8"),  # Mean confidence of a plugin, minus detect.cell_confidence.
        ("confidence_count", "i8"),
        ("displacement_um", "c16"),  # Net swimming displacement, in which jitter cancels.
        ("motion_score", "f8"),  # From 0 to 1, at which the track is certainly motile.
    ]
)
EvidenceArray = NDArray[Any]
"""An array of `TRACK_EVIDENCE`, indexed by slot."""
EvidenceRecord = Any
"""One element of an `EvidenceArray`."""


class TrackSnapshot(NamedTuple):
    """The tracks that had a detection in an evaluated frame."""

    id: IntArray
    slot: IntArray
    xy_um: FloatArray


@kernel
def accumulate_displacement(
    evidence: EvidenceArray, ids: IntArray, slots: IntArray, swimming_um_s: FloatArray, dt_s: float
) -> None:
    """Reset the evidence of new tracks, and update the motion score of all.

    Args:
        evidence: Updated in place.
        ids: Id of each track.
        slots: Slot of each track.
        swimming_um_s: (n, 2) swimming velocity of each track.
        dt_s: Time since the previous frame.
    """
    for i, slot in enumerate(slots):
        record = evidence[slot]
        if record.id != ids[i]:
            record.id = ids[i]
            record.evaluation_count = record.confidence_count = record.shape_count = 0
            record.tail_log_odds = _convert_to_log_odds(EVIDENCE.prior_cell_score)
            record.shape_log_odds = record.tail_fraction = 0.0
            record.head_score = record.cell_score = record.midpiece_fraction = 0.0
            record.length_um = record.excess_confidence = record.motion_score = 0.0
            record.direction_rad = record.direction_t_s = np.nan
            record.displacement_um = 0j
        record.displacement_um += dt_s * complex(swimming_um_s[i, 0], swimming_um_s[i, 1])
        squared_distance = record.displacement_um.real**2 + record.displacement_um.imag**2
        motion_score = squared_distance / EVIDENCE.motile_displacement_um**2
        record.motion_score = min(max(record.motion_score, motion_score), 1.0)


def create_evidence(slot_count: int) -> EvidenceArray:
    """Return evidence in which no slot belongs to a track."""
    evidence = np.zeros(slot_count, TRACK_EVIDENCE)
    # Id 0 is always first in slot 0. The other pages stay unallocated until they are used.
    evidence["id"][:1] = -1
    return evidence


def accumulate_evaluation(
    evidence: EvidenceArray, evaluation: CellEvaluation, tracks: TrackSnapshot, head_um: float
) -> None:
    """Match each head to at most one track, and add the result to the evidence of every track.

    Args:
        evidence: Updated in place.
        evaluation: Result of the network.
        tracks: Tracks in the evaluated frame. Those that have since ended are ignored.
        head_um: Length of a head.
    """
    is_active = evidence["id"][tracks.slot] == tracks.id
    slots, xy_um = tracks.slot[is_active], tracks.xy_um[is_active]
    radius_um = EVIDENCE.match_radius_heads * head_um
    rows = match_points(xy_um, evaluation.xy_um, radius_um, evaluation.head_score)
    # Row -1 selects the appended value, for a track without a head.
    head_score = np.append(evaluation.head_score, 0)[rows]
    cell_score = head_score * np.append(evaluation.tail_score, 0)[rows]
    is_confirmed = np.append(evaluation.is_confirmed, False)[rows]
    head_rows = rows[is_confirmed]
    heads = evaluation.xy_um[head_rows], evaluation.direction_rad[head_rows], head_um
    is_midpiece = mark_points_behind_heads(xy_um, *heads)
    is_midpiece &= head_score < EVIDENCE.max_midpiece_head_score
    is_on_tail = np.zeros(len(rows), np.bool_)
    is_tested = rows < 0
    is_on_tail[is_tested] = mark_points_behind_heads(
        xy_um[is_tested], *heads, EVIDENCE.tail_end_heads, EVIDENCE.tail_spread
    )

    records = evidence[slots]
    records["evaluation_count"] += 1
    rate = 1 / np.minimum(records["evaluation_count"], EVIDENCE.max_averaged_evaluations)
    records["head_score"] += rate * (head_score - records["head_score"])
    records["cell_score"] += rate * (cell_score - records["cell_score"])
    prior_count = EVIDENCE.prior_evaluation_count
    prior_rate = prior_count / (prior_count + records["evaluation_count"])
    records["tail_log_odds"] = _convert_to_log_odds(
        records["cell_score"] + prior_rate * (EVIDENCE.prior_cell_score - records["cell_score"])
    )
    records["midpiece_fraction"] += rate * (is_midpiece - records["midpiece_fraction"])
    records["tail_fraction"] += rate * (is_on_tail - records["tail_fraction"])
    length_rate = rate * head_score / np.maximum(records["head_score"], np.finfo(float).tiny)
    length_um = np.append(evaluation.length_um, 0)[rows]
    records["length_um"] += length_rate * (length_um - records["length_um"])
    records["direction_rad"][is_confirmed] = evaluation.direction_rad[head_rows]
    records["direction_t_s"][is_confirmed] = evaluation.t_s
    evidence[slots] = records


@jitable
def _convert_to_log_odds(probability: float | FloatArray) -> Any:
    margin = EVIDENCE.probability_margin
    return np.log((probability + margin) / (1 - probability + margin))
