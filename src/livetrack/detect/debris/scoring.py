"""Periodic scores of the debris model for each track."""

import numpy as np

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, IntArray
from livetrack.core.detections import DetectionContext
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.core.tracks import Tracks
from livetrack.detect.cells.evidence import EvidenceArray, EvidenceRecord
from livetrack.detect.debris.network import (
    DebrisNetwork,
    compute_context_features,
    compute_log_odds,
)
from livetrack.detect.debris.polar_sampling import compute_ring_offsets, sample_rings
from livetrack.detect.parameters import DEBRIS

_GOLDEN_RATIO_FRACTION = 0.618034


def accumulate_shape_scores(
    evidence: EvidenceArray,
    network: DebrisNetwork,
    tracks: Tracks,
    context: DetectionContext,
    t_s: float,
) -> None:
    """Score the tracks that are due in the frame at `t_s`, and update their `evidence`."""
    rows = _schedule_evaluations(evidence, tracks.slot, tracks.confirmed, tracks.coasting, t_s)
    if not len(rows):
        return
    for gain in context.contrast_gains:
        _score_tracks(
            evidence,
            network,
            rows,
            tracks.slot,
            tracks.xy_um,
            context.binned_pixels,
            context.response,
            context.binned_origin_um,
            context.um_per_binned_px,
            compute_ring_offsets(context.px_per_unit),
            gain,
            context.peak_width,
            len(context.contrast_gains) > 1,
        )


@kernel
def _schedule_evaluations(
    evidence: EvidenceArray, slots: IntArray, confirmed: BoolArray, coasting: BoolArray, t_s: float
) -> IntArray:
    """Return the rows of the tracks to score in this frame, and set their next evaluation time."""
    rows = np.empty(len(slots), np.int64)
    row_count = 0
    for i, slot in enumerate(slots):
        record = evidence[slot]
        count = record.shape_count
        if confirmed[i] and not coasting[i] and (count == 0 or t_s >= record.next_shape_t_s):
            phase = (record.id + count) * _GOLDEN_RATIO_FRACTION % 1
            factor = DEBRIS.min_interval_factor + DEBRIS.interval_factor_range * phase
            divisor = 2 ** max(DEBRIS.doubling_count - count, 0)
            record.next_shape_t_s = t_s + factor * DEBRIS.evaluation_interval_s / divisor
            rows[row_count] = i
            row_count += 1
    return rows[:row_count]


@kernel
def _score_tracks(
    evidence: EvidenceArray,
    network: DebrisNetwork,
    rows: IntArray,
    slots: IntArray,
    xy_um: FloatArray,
    pixels: Float32Array,
    response: Float32Array,
    origin_um: complex,
    um_per_px: float,
    offsets: Float32Array,
    gain: float,
    peak_width: float,
    has_both_signs: bool,
) -> None:
    """Score `rows` as heads of the sign of `gain`; with `has_both_signs`, only those that have it.

    The other arguments are columns of `Tracks` and values of `DetectionContext`.
    """
    height, width = response.shape
    selected_rows = np.empty(len(rows), np.int64)
    xy_px = np.empty((len(rows), 2))
    count = 0
    for row in rows:
        x = (xy_um[row, 0] - origin_um.real) / um_per_px
        y = (xy_um[row, 1] - origin_um.imag) / um_per_px
        value = response[min(max(round(y), 0), height - 1), min(max(round(x), 0), width - 1)]
        if not has_both_signs or (value < 0) == (gain < 0):
            selected_rows[count], xy_px[count, 0], xy_px[count, 1] = row, x, y
            count += 1
    rings = sample_rings(pixels, offsets, xy_px[:count], gain)
    log_odds = compute_log_odds(network, rings, compute_context_features(gain, peak_width))
    for k in range(count):
        _add_score(evidence[slots[selected_rows[k]]], log_odds[k])


@inline_kernel
def _add_score(record: EvidenceRecord, log_odds: float) -> None:
    record.shape_count += 1
    score = min(max(log_odds, -DEBRIS.max_log_odds), DEBRIS.max_log_odds)
    averaged_count = min(record.shape_count, DEBRIS.max_averaged_evaluations)
    record.shape_log_odds += (score - record.shape_log_odds) / averaged_count
