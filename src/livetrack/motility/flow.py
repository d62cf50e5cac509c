"""The flow of the fluid as an affine velocity field, fitted to the objects that it carries.

Vectors are x + iy. A chamber's flow has one direction at each position, and a speed that depends on
the depth. Each object therefore moves with the field times its own *depth factor*.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from livetrack.core.arrays import BoolArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.motility.parameters import FLOW
from livetrack.motility.records import RecordArray
from livetrack.motility.settings import MotilityThresholds

TRACER = np.dtype(
    [
        ("position_um", "c16"),
        ("velocity_um_s", "c16"),
        ("is_carried", "?"),  # Its appearance shows that it does not swim.
        ("is_aligned", "?"),  # It is a cell that travels along its own axis, and is not rigid.
    ]
)
"""An object that moves without a beat of the head."""


class FlowField(NamedTuple):
    """The mean flow over the depth of the chamber."""

    centre_um: complex
    velocity_um_s: complex
    """At the centre."""
    x_gradient: complex
    """Change of the velocity per micrometre along x."""
    y_gradient: complex
    depth_factor_sigma: float


NO_FLOW = FlowField(0j, 0j, 0j, 0j, 0.0)


@inline_kernel
def store_flow(field: FlowField, shared_state: Any) -> None:
    """Copy a field to a `SHARED_STATE` record."""
    shared_state.flow_centre_um = field.centre_um
    shared_state.flow_um_s = field.velocity_um_s
    shared_state.flow_x_gradient = field.x_gradient
    shared_state.flow_y_gradient = field.y_gradient
    shared_state.depth_factor_sigma = field.depth_factor_sigma


@kernel
def compute_drift(
    shared_state: Any, position_um: complex, velocity_um_s: complex, thresholds: MotilityThresholds
) -> complex:
    """Return the flow at an object, at the depth that explains its velocity or else the mean."""
    if not shared_state.flow_um_s:
        return 0j
    field = FlowField(
        shared_state.flow_centre_um,
        shared_state.flow_um_s,
        shared_state.flow_x_gradient,
        shared_state.flow_y_gradient,
        shared_state.depth_factor_sigma,
    )
    flow_um_s = _evaluate_field(field, position_um)
    ratio = _divide_vectors(velocity_um_s, flow_um_s)
    max_lateral_um_s = FLOW.max_lateral_speed_fraction * thresholds.progressive_um_s
    if (
        ratio.real > 0
        and abs(ratio.real - 1) < FLOW.max_depth_sigmas * field.depth_factor_sigma
        and abs(ratio.imag * flow_um_s) < max_lateral_um_s
    ):
        return ratio.real * flow_um_s
    return flow_um_s


@kernel
def fit_flow(
    tracers: RecordArray, stationary_count: int, swimmer_count: int, thresholds: MotilityThresholds
) -> FlowField:
    """Fit a field to the largest group of tracers that share a direction.

    The group must be large, and too tight to arise by chance. If no cell shows a beat and no tracer
    is known to be carried, the tracers may be swimmers whose beat is not resolved. The field
    then has no gradient, and at swimming speed it must move nearly all objects equally.

    Args:
        tracers: `TRACER` records.
        stationary_count: Number of objects that neither move nor beat.
        swimmer_count: Number of cells that advance with a beat.
        thresholds: Motility settings.

    Returns:
        The field, or `NO_FLOW`.
    """
    object_count = len(tracers) + stationary_count
    min_size = max(FLOW.min_group_tracks, FLOW.min_group_fraction * object_count)
    if len(tracers) < min_size:
        return NO_FLOW
    evidence_count = swimmer_count
    for tracer in tracers:
        evidence_count += tracer.is_carried
    has_evidence = evidence_count >= FLOW.min_evidence_fraction * object_count
    field = _find_dominant_direction(tracers)
    is_member = np.empty(len(tracers), np.bool_)
    for _ in range(FLOW.fit_iterations):
        if _select_members(tracers, field, is_member) < FLOW.min_group_tracks:
            return NO_FLOW
        field = _fit_affine_field(tracers, is_member, has_evidence)

    size = aligned_count = 0
    angle_square_sum = factor_square_sum = speed_sum = 0.0
    for i, tracer in enumerate(tracers):
        if is_member[i]:
            flow_um_s = _evaluate_field(field, tracer.position_um)
            ratio = _divide_vectors(tracer.velocity_um_s, flow_um_s)
            size += 1
            aligned_count += tracer.is_aligned
            angle_square_sum += math.atan2(ratio.imag, ratio.real) ** 2
            factor_square_sum += (ratio.real - 1) ** 2
            speed_sum += abs(flow_um_s)
    factor_sigma = math.sqrt(factor_square_sum / size)
    has_gradient = field.x_gradient != 0 or field.y_gradient != 0
    is_uniform = factor_sigma < FLOW.max_uniform_factor_sigma
    if not has_evidence and speed_sum > FLOW.fast_flow_um_s * size:
        min_size = FLOW.min_fast_flow_fraction * object_count if is_uniform else np.inf
    log_chance = _compute_log_chance(
        len(tracers), size, 3 if has_gradient else 1, math.sqrt(angle_square_sum / size)
    )
    max_chance = FLOW.max_chance if has_evidence or is_uniform else FLOW.max_unsupported_chance
    if (
        size < min_size
        or not log_chance <= math.log(max_chance)
        or aligned_count > FLOW.max_aligned_fraction * size
        or not speed_sum <= thresholds.max_drift_um_s * size
    ):
        return NO_FLOW
    return FlowField(
        field.centre_um, field.velocity_um_s, field.x_gradient, field.y_gradient, factor_sigma
    )


@inline_kernel
def _find_dominant_direction(tracers: RecordArray) -> FlowField:
    """Return a uniform field with the direction and the mean speed of the largest group."""
    max_size = 0
    velocity_um_s = 0j
    for seed in tracers[:: len(tracers) // FLOW.max_seed_count + 1]:
        size = 0
        velocity_sum = 0j
        for tracer in tracers:
            if _is_parallel(tracer.velocity_um_s, seed.velocity_um_s):
                size += 1
                velocity_sum += tracer.velocity_um_s
        if size > max_size:
            max_size, velocity_um_s = size, velocity_sum / size
    return FlowField(0j, velocity_um_s, 0j, 0j, 0.0)


@inline_kernel
def _select_members(tracers: RecordArray, field: FlowField, is_member: BoolArray) -> int:
    """Mark the tracers that follow a field, and return their number."""
    size = 0
    for i, tracer in enumerate(tracers):
        flow_um_s = _evaluate_field(field, tracer.position_um)
        is_member[i] = _is_parallel(tracer.velocity_um_s, flow_um_s) and (
            tracer.is_carried or abs(tracer.velocity_um_s) < FLOW.max_depth_factor * abs(flow_um_s)
        )
        size += is_member[i]
    return size


@kernel
def _fit_affine_field(
    tracers: RecordArray, is_member: BoolArray, allows_gradient: bool
) -> FlowField:
    """Return the least-squares field, without gradients unless they explain the velocities."""
    size = 0
    centre_um = velocity_um_s = 0j
    for i, tracer in enumerate(tracers):
        if is_member[i]:
            size += 1
            centre_um += (tracer.position_um - centre_um) / size
            velocity_um_s += (tracer.velocity_um_s - velocity_um_s) / size
    if not allows_gradient or size < FLOW.min_gradient_tracks:
        return FlowField(centre_um, velocity_um_s, 0j, 0j, 0.0)
    xx = yy = FLOW.gradient_prior_um**2
    xy = square_sum = 0.0
    xv = yv = 0j
    for i, tracer in enumerate(tracers):
        if is_member[i]:
            offset, deviation = tracer.position_um - centre_um, tracer.velocity_um_s - velocity_um_s
            xx, xy, yy = xx + offset.real**2, xy + offset.real * offset.imag, yy + offset.imag**2
            xv, yv = xv + offset.real * deviation, yv + offset.imag * deviation
            square_sum += deviation.real**2 + deviation.imag**2
    scale = 1 / (xx * yy - xy * xy)
    x_gradient, y_gradient = (yy * xv - xy * yv) * scale, (xx * yv - xy * xv) * scale
    explained_sum = (x_gradient * xv.conjugate() + y_gradient * yv.conjugate()).real
    f_statistic = (explained_sum / 2) / (max(square_sum - explained_sum, 0.0) / (size - 3))
    if f_statistic > FLOW.min_gradient_f_ratio:
        return FlowField(centre_um, velocity_um_s, x_gradient, y_gradient, 0.0)
    return FlowField(centre_um, velocity_um_s, 0j, 0j, 0.0)


@inline_kernel
def _compute_log_chance(
    tracer_count: int, size: int, parameter_count: int, rms_angle_rad: float
) -> float:
    """Return the log of the expected number of equally large and tight groups of random heading."""
    log_combinations = (
        math.lgamma(tracer_count + 1) - math.lgamma(size) - math.lgamma(tracer_count - size + 1)
    )
    return float(log_combinations + (size - parameter_count) * np.log(2 * rms_angle_rad / math.pi))


@inline_kernel
def _is_parallel(velocity_um_s: complex, direction: complex) -> bool:
    product = velocity_um_s * direction.conjugate()
    tolerance = FLOW.angle_tolerance_rad * product.real
    squared_margin = FLOW.lateral_tolerance_um_s**2 * (direction.real**2 + direction.imag**2)
    return product.real > 0 and product.imag**2 < tolerance**2 + squared_margin


@inline_kernel
def _evaluate_field(field: FlowField, position_um: complex) -> complex:
    offset = position_um - field.centre_um
    return field.velocity_um_s + field.x_gradient * offset.real + field.y_gradient * offset.imag


@inline_kernel
def _divide_vectors(numerator: complex, denominator: complex) -> complex:
    """Divide complex numbers, with NaN instead of an exception for a zero `denominator`."""
    scale = 1 / (denominator.real**2 + denominator.imag**2)
    return numerator * denominator.conjugate() * scale
