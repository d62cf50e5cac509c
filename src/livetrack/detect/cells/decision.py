"""Decision between cell, unconfirmed candidate and debris, from the evidence of all tracks.

The *reference cells* of a sample are its swimmers and the objects with a clear tail. Other tracks
are judged relative to them: where they show no tails, a tail is not required, and where there are
none, only a clear tail is enough.
"""

import math
from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.detect.cells.evidence import EvidenceArray, EvidenceRecord
from livetrack.detect.parameters import DECISION, SCHEDULE

REFERENCE_SUM_COUNT = 5
_WEIGHT, _TAIL, _SHAPE, _CONTRAST, _SQUARED_CONTRAST = range(REFERENCE_SUM_COUNT)
"""Indices of the weighted sums over the reference cells."""


class SampleModel(NamedTuple):
    """Properties of the reference cells. Scores and offsets are log odds."""

    has_references: bool
    prior: float
    tail_offset: float
    """Amount by which their tail evidence is lower than that of cells with visible tails."""
    shape_offset: float
    """The same for the shape score, which is low in unfamiliar optics."""
    mean_log_contrast: float
    log_contrast_sigma: float


@kernel
def classify_evidence(
    evidence: EvidenceArray,
    reference_sums: FloatArray,
    slots: IntArray,
    visible: BoolArray,
    log_contrast: FloatArray,
    dt_s: float,
) -> tuple[BoolArray, BoolArray, bool]:
    """Classify the tracks of one frame.

    Args:
        evidence: Evidence by slot.
        reference_sums: `REFERENCE_SUM_COUNT` sums of earlier frames, updated in place.
        slots: Slot of each track.
        visible: Whether each track is in view.
        log_contrast: Mean log contrast of each track.
        dt_s: Time since the previous frame.

    Returns:
        `is_cell`, `is_candidate`, and whether many tracks have too few evaluations.
    """
    sums = np.zeros(REFERENCE_SUM_COUNT)
    visible_count = new_count = 0
    for i, slot in enumerate(slots):
        if visible[i]:
            visible_count += 1
            new_count += evidence[slot].evaluation_count < SCHEDULE.min_evaluation_count
            _add_reference(sums, evidence[slot], log_contrast[i])
    # Reference cells that have left the view are replaced by their fading mean.
    missing_weight = reference_sums[_WEIGHT] * math.exp(-dt_s / DECISION.memory_s) - sums[_WEIGHT]
    factor = missing_weight / reference_sums[_WEIGHT] if missing_weight > 0 else 0.0
    for k in range(REFERENCE_SUM_COUNT):
        reference_sums[k] = sums[k] + factor * reference_sums[k]
    model = _estimate_sample_model(reference_sums, visible_count)

    is_cell = np.empty(len(slots), np.bool_)
    is_candidate = np.empty(len(slots), np.bool_)
    for i, slot in enumerate(slots):
        record = evidence[slot]
        is_cell[i] = _is_cell(record, log_contrast[i], model)
        is_candidate[i] = not (model.has_references or is_cell[i]) and _is_head_like(record)
    return is_cell, is_candidate, new_count > SCHEDULE.max_new_fraction * visible_count


@inline_kernel
def _add_reference(sums: FloatArray, record: EvidenceRecord, log_contrast: float) -> None:
    """Add a track to `sums`, weighted by the certainty that it is a cell."""
    weight = _compute_ramp(
        record.tail_log_odds, DECISION.reference_start_log_odds, DECISION.reference_end_log_odds
    )
    if record.motion_score == 1 and record.evaluation_count and not _is_on_tail(record):
        # Midpieces and specks move too, but are faint.
        contrast_weight = _compute_ramp(log_contrast, DECISION.min_swimmer_log_contrast, 0.0)
        weight = max(weight, contrast_weight * (1 - record.midpiece_fraction))
    sums[_WEIGHT] += weight
    sums[_TAIL] += weight * record.tail_log_odds
    sums[_SHAPE] += weight * record.shape_log_odds
    sums[_CONTRAST] += weight * log_contrast
    sums[_SQUARED_CONTRAST] += weight * log_contrast**2


@inline_kernel
def _estimate_sample_model(sums: FloatArray, track_count: int) -> SampleModel:
    count = sums[_WEIGHT]
    fraction = (count + DECISION.prior_reference_count) / (track_count + 1)
    # A few moving objects among many others may be drifting debris.
    support = _compute_ramp(count / max(track_count, 1), 0.0, DECISION.full_reference_fraction)
    divisor = max(count, 1e-9)
    mean = sums[_CONTRAST] / divisor
    scatter = sums[_SQUARED_CONTRAST] - count * mean**2
    prior_scatter = DECISION.prior_contrast_count * DECISION.prior_log_contrast_sigma**2
    sigma = math.sqrt((scatter + prior_scatter) / (count + DECISION.prior_contrast_count))
    return SampleModel(
        has_references=count >= DECISION.min_reference_count,
        prior=math.log(min(fraction / DECISION.full_reference_fraction, 1.0)),
        tail_offset=support * max(DECISION.typical_tail_log_odds - sums[_TAIL] / divisor, 0.0),
        shape_offset=support * max(DECISION.typical_shape_log_odds - sums[_SHAPE] / divisor, 0.0),
        mean_log_contrast=mean,
        log_contrast_sigma=max(sigma, DECISION.min_log_contrast_sigma),
    )


@inline_kernel
def _is_cell(record: EvidenceRecord, log_contrast: float, model: SampleModel) -> bool:
    tail_log_odds = record.tail_log_odds + model.tail_offset
    if model.has_references:
        has_tail = tail_log_odds >= DECISION.min_stationary_tail_log_odds
    else:
        has_tail = record.tail_log_odds >= DECISION.min_unreferenced_tail_log_odds
    is_midpiece = record.midpiece_fraction > DECISION.max_midpiece_fraction
    if is_midpiece or _is_on_tail(record) or not (has_tail or record.motion_score == 1):
        return False
    faintness = (model.mean_log_contrast - log_contrast) / model.log_contrast_sigma
    log_odds = (
        DECISION.bias
        + DECISION.prior_weight * model.prior
        + DECISION.tail_weight * tail_log_odds
        + DECISION.shape_weight * (record.shape_log_odds + model.shape_offset)
        + DECISION.motion_weight * record.motion_score
        + DECISION.confidence_weight * record.excess_confidence
        - DECISION.faintness_weight * min(max(faintness, 0.0), DECISION.max_faintness_sigmas)
    )
    return bool(log_odds > 0)


@inline_kernel
def _is_on_tail(record: EvidenceRecord) -> bool:
    """Return True for a bend of another cell's tail, which moves but never scores as a head."""
    return bool(
        record.evaluation_count >= DECISION.min_tail_evaluation_count
        and record.head_score < DECISION.max_tail_head_score
        and record.tail_fraction > DECISION.min_tail_fraction
    )


@inline_kernel
def _is_head_like(record: EvidenceRecord) -> bool:
    score = record.head_score + DECISION.candidate_shape_weight * record.shape_log_odds
    return bool(record.evaluation_count > 0 and score > DECISION.min_candidate_score)


@inline_kernel
def _compute_ramp(value: float, start: float, end: float) -> float:
    """Return 0 up to `start`, 1 from `end`, and a linear interpolation between them."""
    return min(max((value - start) / (end - start), 0.0), 1.0)
