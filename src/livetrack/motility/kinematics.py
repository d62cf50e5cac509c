"""Kinematics from additive sums, so that windows and whole tracks use the same formulas."""

import math
from typing import Any

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import kernel
from livetrack.motility.beat import NO_LATERAL_MOTION, LateralMotion, accumulate_average_path
from livetrack.motility.parameters import BEAT, PATH
from livetrack.motility.settings import MotilityThresholds
from livetrack.motility.trajectory import Covariance, T

KINEMATIC_SUMS = np.dtype(
    [
        ("duration_s", "f8"),
        ("interval_count", "f8"),  # Frame intervals, including unmeasured ones.
        ("dx_um", "f8"),  # Net displacement.
        ("dy_um", "f8"),
        ("curve_um", "f8"),  # Length and duration of the curvilinear path.
        ("curve_s", "f8"),
        ("turn_rad", "f8"),  # Absolute turning angles between steps.
        ("turn_count", "f8"),
        ("path_um", "f8"),  # Length and duration of the average path.
        ("path_s", "f8"),
        ("lobe_count", "f8"),  # Half beats: their number, durations and heights.
        ("lobe_s", "f8"),
        ("lobe_um", "f8"),
        ("lobe_max_um", "f8"),
        ("aliased_s", "f8"),  # The part of `lobe_s` whose frequency may be an alias.
        ("phase_locked_s", "f8"),  # The part at half the frame rate, whose amplitude is unknown.
    ]
)
"""Sums over a window or a track."""


@kernel
def compute_min_beat_fps(max_beat_hz: float) -> float:
    """Return the minimum frame rate at which no expected beat aliases to a resolved frequency."""
    return max_beat_hz / (1 - BEAT.max_frame_rate_fraction)


@kernel
def compute_min_path_fps(max_beat_hz: float) -> float:
    """Return the minimum frame rate at which smoothing removes every expected beat."""
    return max_beat_hz + PATH.min_alias_hz


@kernel
def smooth_over_beats(
    path: FloatArray,
    first: int,
    last: int,
    span_s: float,
    covariance: Covariance,
    has_undetected_frames: bool,
    thresholds: MotilityThresholds,
    sums: Any,
) -> float:
    """Sum the average path and the beat, with a smoothing span of a whole number of beats.

    Args:
        path: Output of `subtract_drift`.
        first: First row of the window.
        last: Last row of the window, inclusive.
        span_s: Initial estimate of the smoothing span.
        covariance: Covariances of the window's points.
        has_undetected_frames: Whether some frames had no detections at all, as when a setting
            changes. Unlike collisions, these gaps can recur within every beat.
        thresholds: Motility settings.
        sums: `KINEMATIC_SUMS` record filled by `accumulate_steps`. Receives the path and lobe sums.

    Returns:
        The updated estimate of the span, in seconds.
    """
    frame_interval_s = sums.duration_s / sums.interval_count
    max_step_s = max(
        BEAT.max_step_intervals * frame_interval_s,
        BEAT.max_frame_rate_fraction / thresholds.max_beat_hz,
    )
    fps = 1 / frame_interval_s
    if fps < compute_min_path_fps(thresholds.max_beat_hz):
        sums.path_um = sums.path_s = 0.0
        clear_beat_sums(sums)
        return span_s
    window = path, first, last, covariance, max_step_s
    span_s, lateral = _fit_span(window, span_s, thresholds.smoothing_s, sums)
    speed_um_s = math.hypot(covariance.tx, covariance.ty) / covariance.tt
    is_winding = sums.path_um > PATH.max_winding_ratio * speed_um_s * sums.path_s
    if sums.lobe_count and is_winding and speed_um_s > thresholds.progressive_um_s:
        # A short span follows a slow beat, and then fits the harmonic that remains. A fit from a
        # long span finds the slow beat if there is one, and otherwise the same span again.
        long_span_s = min(2 * thresholds.smoothing_s, PATH.max_smoothing_span_s)
        slow_span_s, slow_lateral = _fit_span(window, long_span_s, thresholds.smoothing_s, sums)
        if sums.lobe_count >= BEAT.min_period_lobes and slow_span_s > thresholds.smoothing_s:
            span_s, lateral = slow_span_s, slow_lateral
        else:
            span_s, lateral = _fit_span(window, span_s, thresholds.smoothing_s, sums)
    is_fast = sums.lobe_count > 2 * BEAT.max_frame_rate_fraction * fps * sums.lobe_s
    interruption_count = lateral.interruption_count if has_undetected_frames else 0
    if interruption_count and lateral.observed_s < BEAT.min_observed_fraction * sums.path_s:
        clear_beat_sums(sums)
    elif is_fast or interruption_count > BEAT.max_interruptions:
        _estimate_sine(lateral, fps, thresholds, sums)
    return span_s


@kernel
def _fit_span(
    window: tuple[FloatArray, int, int, Covariance, float],
    span_s: float,
    nominal_span_s: float,
    sums: Any,
) -> tuple[float, LateralMotion]:
    """Move `span_s` to the whole number of beats nearest to `nominal_span_s`, and fill `sums`.

    `window` holds the other arguments of `accumulate_average_path`.
    """
    path, first, last, covariance, max_step_s = window
    lateral = NO_LATERAL_MOTION
    for _ in range(PATH.max_span_iterations):
        sums.path_um = sums.path_s = 0.0
        clear_beat_sums(sums)
        applied_span_s = min(span_s, path[-1, T] / 2)
        lateral = accumulate_average_path(
            path, first, last, applied_span_s, covariance, max_step_s, sums
        )
        if sums.lobe_count < BEAT.min_period_lobes:
            break
        period_s = 2 * sums.lobe_s / sums.lobe_count
        beat_count = max(int(nominal_span_s / period_s + 0.5), 1)
        span_s = min(beat_count * period_s, PATH.max_smoothing_span_s)
        if abs(span_s - applied_span_s) < PATH.span_tolerance_beats * period_s:
            break
    return span_s, lateral


@kernel
def _estimate_sine(
    lateral: LateralMotion, fps: float, thresholds: MotilityThresholds, sums: Any
) -> None:
    """Replace the sums of lobes that are unresolved or often interrupted with those of a sine.

    The RMS offset does not depend on the frame rate. The rate of sign changes is that of the beat
    up to half the frame rate, unless it can be the alias of a faster beat.
    """
    duration_s = lateral.observed_s
    clear_beat_sums(sums)
    if lateral.rms_um < BEAT.min_fast_rms_um:
        return
    amplitude_um = math.sqrt(2) * lateral.rms_um
    sums.lobe_s = duration_s
    sums.lobe_count = lateral.crossing_hz * duration_s
    sums.lobe_um = amplitude_um * sums.lobe_count
    sums.lobe_max_um = max(amplitude_um, lateral.max_um)
    max_hz = min(
        BEAT.max_counted_rate_fraction * fps, fps - thresholds.max_beat_hz - BEAT.alias_margin_hz
    )
    if lateral.crossing_hz > 2 * max_hz:
        sums.aliased_s = duration_s
    if lateral.crossing_hz > 2 * BEAT.max_rms_rate_fraction * fps:
        sums.phase_locked_s = duration_s


@kernel
def clear_beat_sums(sums: Any) -> None:
    """Set the lobe sums of a `KINEMATIC_SUMS` record to zero."""
    sums.lobe_count = sums.lobe_s = sums.lobe_um = sums.lobe_max_um = 0.0
    sums.aliased_s = sums.phase_locked_s = 0.0


@kernel
def add_sums(addend: Any, total: Any) -> None:
    """Add the `KINEMATIC_SUMS` record `addend` to `total`."""
    total.duration_s += addend.duration_s
    total.interval_count += addend.interval_count
    total.dx_um += addend.dx_um
    total.dy_um += addend.dy_um
    total.curve_um += addend.curve_um
    total.curve_s += addend.curve_s
    total.turn_rad += addend.turn_rad
    total.turn_count += addend.turn_count
    total.path_um += addend.path_um
    total.path_s += addend.path_s
    total.lobe_count += addend.lobe_count
    total.lobe_s += addend.lobe_s
    total.lobe_um += addend.lobe_um
    total.phase_locked_s += addend.phase_locked_s
    total.aliased_s += addend.aliased_s
    total.lobe_max_um = max(total.lobe_max_um, addend.lobe_max_um)


@kernel
def compute_kinematics(sums: Any, thresholds: MotilityThresholds, record: Any) -> None:
    """Compute the duration and the `KINEMATIC_COLUMNS` of a window or track.

    A value that the data do not determine is NaN, in most cases as the result of 0 / 0.

    Args:
        sums: `KINEMATIC_SUMS` record.
        thresholds: Motility settings.
        record: `WINDOW_RECORD` or `TRACK_RECORD` that receives the values.
    """
    # Below `min_track_s`, speeds depend on the phase of the beat, so all values become NaN.
    validity = 1.0 if sums.duration_s >= thresholds.min_track_s else np.nan
    fps = validity * sums.interval_count / sums.duration_s
    vsl = validity * math.hypot(sums.dx_um, sums.dy_um) / sums.duration_s
    # The three paths have the same endpoints, so VSL <= VAP <= VCL. Each is assumed to have its
    # mean speed in unmeasured frames. The comparisons preserve NaN.
    vcl = validity * sums.curve_um / sums.curve_s
    vcl = vsl if vcl < vsl else vcl
    has_average_path = fps >= compute_min_path_fps(thresholds.max_beat_hz)
    vap = sums.path_um / sums.path_s if has_average_path else np.nan
    vap = vsl if vap < vsl else vcl if vap > vcl else vap
    record.duration_s = sums.duration_s
    record.vcl_um_s, record.vsl_um_s, record.vap_um_s = vcl, vsl, vap
    record["lin"], record["str"], record["wob"] = vsl / vcl, vsl / vap, vap / vcl

    record.alh_um = record.alh_max_um = record.bcf_hz = record.mad_deg = np.nan
    if fps >= compute_min_beat_fps(thresholds.max_beat_hz):
        record.mad_deg = math.degrees(sums.turn_rad / sums.turn_count)
        if sums.lobe_count >= BEAT.min_reported_lobes:
            record.alh_max_um = 2 * sums.lobe_max_um
            if sums.phase_locked_s <= BEAT.max_aliased_fraction * sums.lobe_s:
                record.alh_um = 2 * sums.lobe_um / sums.lobe_count
            if sums.aliased_s <= BEAT.max_aliased_fraction * sums.lobe_s:
                record.bcf_hz = sums.lobe_count / sums.lobe_s
    record.dnc_um2_s = vcl * record.alh_um
