"""Measurement of each cell's axis, and of whether its tail changes shape.

A probe samples the image on arcs behind a head, and compares them with the previous probe. The arcs
move with the head, so a rigid cell gives the same samples however it is carried or shaken.
"""

import cmath
import math

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, IntArray, UInt8Array
from livetrack.core.detections import DetectionContext
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.core.tracks import (
    HAS_TAIL,
    MOVING_TAIL,
    NO_TAIL,
    OBSTRUCTED_TAIL,
    RIGID_BASE,
    Tracks,
)
from livetrack.motility.parameters import TAIL
from livetrack.motility.records import RecordArray
from livetrack.motility.scheduling import GOLDEN_RATIO_CONJUGATE

_ANGLES_RAD = np.linspace(-TAIL.half_angle_rad, TAIL.half_angle_rad, TAIL.arc_sample_count + 1)
_ARC_OFFSETS = -np.outer(TAIL.arc_radii_heads, np.exp(1j * _ANGLES_RAD))
"""Sample positions as x + iy, in head lengths, for a cell that points along x."""
_RAMP = np.linspace(-1, 1, TAIL.arc_sample_count)
_RAMP /= np.linalg.norm(_RAMP)
_PROFILE_SHAPE = len(TAIL.arc_radii_heads), TAIL.arc_sample_count
_PREVIOUS_PROBE = np.dtype(
    [
        ("id", "i8"),
        ("centre_px", "c16"),
        ("direction_rad", "f8"),  # NaN if there are no profiles.
        ("is_obstructed", "?"),
        ("profiles", "f4", _PROFILE_SHAPE),
    ],
    align=True,
)


class TailProbe:
    """The probes of one pipeline, at irregular intervals so that no beat stays in phase."""

    def __init__(self) -> None:
        self._previous_probes: RecordArray = np.zeros(0, _PREVIOUS_PROBE)
        self._probe_count = 0
        self.next_t_s = -math.inf
        """Time from which the next frame is to be probed."""

    def probe_tracks(
        self,
        t_s: float,
        tracks: Tracks,
        direction_rad: FloatArray,
        elongation: FloatArray,
        context: DetectionContext,
    ) -> tuple[Float32Array, UInt8Array]:
        """Return the columns `axis_rad` and `tail_state` of a frame's tracks.

        Args:
            t_s: Time of the frame.
            tracks: Its tracks.
            direction_rad: Direction of each head that has a tail, else NaN.
            elongation: (n, 2) elongation of each head, as in `Detections.features`.
            context: Its images.
        """
        self._probe_count += 1
        phase = self._probe_count * GOLDEN_RATIO_CONJUGATE % 1
        self.next_t_s = t_s + TAIL.min_interval_s + TAIL.interval_range_s * phase
        if (slot_count := tracks.slot.max(initial=-1) + 1) > len(self._previous_probes):
            added_probes = np.zeros(slot_count, _PREVIOUS_PROBE)
            added_probes["id"] = -1
            self._previous_probes = np.concatenate([self._previous_probes, added_probes])
        variance, noise_variance = context.background_variance or (None, 0.0)
        xy_px = context.convert_to_binned_px(tracks.xy_um)
        return _probe_tails(
            self._previous_probes,
            tracks.id,
            tracks.slot,
            tracks.coasting,
            tracks.is_cell,
            xy_px,
            xy_px[:, 0].argsort(),
            direction_rad,
            elongation,
            context.binned_pixels,
            context.foreground_mask,
            variance,
            noise_variance,
            context.head_um / context.um_per_binned_px,
        )


@kernel
def _probe_tails(
    previous_probes: RecordArray,
    ids: IntArray,
    slots: IntArray,
    coasting: BoolArray,
    is_cell: BoolArray,
    xy_px: FloatArray,
    rows_by_x: IntArray,
    direction_rad: FloatArray,
    elongation: FloatArray,
    image: Float32Array,
    foreground_mask: UInt8Array,
    variance: Float32Array | None,
    noise_variance: float,
    head_px: float,
) -> tuple[Float32Array, UInt8Array]:
    axis_rad = np.full(len(ids), np.nan, np.float32)
    states = np.full(len(ids), NO_TAIL, np.uint8)
    profiles = np.empty(_PROFILE_SHAPE, np.float32)
    decorrelations = np.empty(len(_ARC_OFFSETS))
    steps_px = _advance_centres(previous_probes, ids, slots, xy_px)
    for rank, row in enumerate(rows_by_x):
        if coasting[row]:
            continue
        if math.isnan(direction_rad[row]):
            if math.hypot(elongation[row, 0], elongation[row, 1]) >= TAIL.min_elongation:
                axis_rad[row] = math.atan2(elongation[row, 1], elongation[row, 0]) / 2
            continue
        axis_rad[row] = direction_rad[row]
        probe = previous_probes[slots[row]]
        centre_px, was_obstructed = probe.centre_px, probe.is_obstructed
        if not math.isnan(probe.direction_rad):
            axis_px = cmath.rect(head_px, probe.direction_rad)
            _sample_arcs(image, centre_px, axis_px, profiles)
            is_rigid = _compare_profiles(probe.profiles, profiles, decorrelations)
            states[row] = HAS_TAIL | RIGID_BASE * is_rigid
            probe.is_obstructed = _is_obstructed(rank, rows_by_x, xy_px, steps_px, is_cell, axis_px)
            if probe.is_obstructed or was_obstructed:
                states[row] |= OBSTRUCTED_TAIL
            elif _is_tail_moving(
                decorrelations, foreground_mask, variance, noise_variance, centre_px, axis_px
            ):
                states[row] |= MOVING_TAIL
        if probe.direction_rad != direction_rad[row]:
            _sample_arcs(image, centre_px, cmath.rect(head_px, direction_rad[row]), profiles)
        probe.direction_rad = direction_rad[row]
        for arc, k in np.ndindex(_PROFILE_SHAPE):
            probe.profiles[arc, k] = profiles[arc, k]
    return axis_rad, states


@inline_kernel
def _advance_centres(
    previous_probes: RecordArray, ids: IntArray, slots: IntArray, xy_px: FloatArray
) -> NDArray[np.complex128]:
    """Store each track's position, and return its step since the previous probe, or NaN."""
    steps_px = np.empty(len(ids), np.complex128)
    for row, slot in enumerate(slots):
        probe = previous_probes[slot]
        if probe.id != ids[row]:
            probe.id, probe.centre_px, probe.direction_rad = ids[row], np.nan, np.nan
            probe.is_obstructed = False
        centre_px = complex(xy_px[row, 0], xy_px[row, 1])
        steps_px[row], probe.centre_px = centre_px - probe.centre_px, centre_px
    return steps_px


@inline_kernel
def _is_obstructed(
    rank: int,
    rows_by_x: IntArray,
    xy_px: FloatArray,
    steps_px: NDArray[np.complex128],
    is_cell: BoolArray,
    axis_px: complex,
) -> bool:
    """Return True if another cell moves relative to row `rows_by_x[rank]`, near its arcs."""
    row, head_px = rows_by_x[rank], abs(axis_px)
    x = xy_px[row, 0] - TAIL.obstruction_centre_heads * axis_px.real
    y = xy_px[row, 1] - TAIL.obstruction_centre_heads * axis_px.imag
    radius_px = TAIL.obstruction_radius_heads * head_px
    while rank > 0 and xy_px[rows_by_x[rank - 1], 0] > x - radius_px:
        rank -= 1
    for other in rows_by_x[rank:]:
        dx, dy = xy_px[other, 0] - x, xy_px[other, 1] - y
        if dx > radius_px:
            break
        if is_cell[other] and dx * dx + dy * dy < radius_px**2:
            step_px = abs(steps_px[other] - steps_px[row])
            if not step_px < TAIL.min_obstruction_step_heads * head_px:  # Also true for NaN.
                return True
    return False


@kernel
def _sample_arcs(
    image: Float32Array, centre_px: complex, axis_px: complex, profiles: Float32Array
) -> None:
    """Fill `profiles` with the smoothed, detrended arcs of a head whose length is `axis_px`."""
    for arc in range(len(_ARC_OFFSETS)):
        previous_value = total = slope = 0.0
        for k in range(TAIL.arc_sample_count + 1):
            x, y = _clamp_position(centre_px + axis_px * _ARC_OFFSETS[arc, k], image.shape)
            value = _interpolate_pixel(image, x, y)
            if k:
                profiles[arc, k - 1] = value + previous_value
                total += value + previous_value
                slope += (value + previous_value) * _RAMP[k - 1]
            previous_value = value
        # A head's halo and uneven light are smooth along an arc, unlike a tail.
        for k in range(TAIL.arc_sample_count):
            profiles[arc, k] -= total / TAIL.arc_sample_count + slope * _RAMP[k]


@inline_kernel
def _compare_profiles(previous: Float32Array, current: Float32Array, out: FloatArray) -> bool:
    """Write each arc's decorrelation, and return True if the base of the tail is unchanged.

    The decorrelation is 0 for equal profiles, and 1 for unrelated ones.
    """
    change_sum = energy_sum = 0.0
    is_rigid = False
    for arc in range(len(_ARC_OFFSETS)):
        change = energy = 0.0
        for k in range(TAIL.arc_sample_count):
            change += (current[arc, k] - previous[arc, k]) ** 2
            energy += current[arc, k] ** 2 + previous[arc, k] ** 2
        out[arc] = change / energy
        change_sum, energy_sum = change_sum + change, energy_sum + energy
        # Another cell often crosses the outer arcs, but seldom hides the base of the tail.
        is_rigid |= arc < TAIL.base_arc_count and out[arc] < TAIL.max_base_decorrelation
    return is_rigid or change_sum < TAIL.max_rigid_decorrelation * energy_sum


@kernel
def _is_tail_moving(
    decorrelations: FloatArray,
    foreground_mask: UInt8Array,
    variance: Float32Array | None,
    noise_variance: float,
    centre_px: complex,
    axis_px: complex,
) -> bool:
    """Return True if several arcs have changed, in a region of motion that reaches the neck.

    Noise is uncorrelated too, so motion must show in the background model: as foreground, or as
    the variance that the model has learnt from earlier beats.
    """
    if not decorrelations[TAIL.base_arc_count - 1] > TAIL.max_base_decorrelation:
        return False
    changed_count = 0
    for arc in range(len(_ARC_OFFSETS)):
        foreground_count = variance_sum = 0.0
        for offset in _ARC_OFFSETS[arc]:
            x, y = _clamp_position(centre_px + axis_px * offset, foreground_mask.shape)
            foreground_count += foreground_mask[int(y + 0.5), int(x + 0.5)]
            if variance is not None:
                variance_sum += variance[int(y + 0.5), int(x + 0.5)]
        has_motion = foreground_count > TAIL.min_foreground_fraction * len(_ANGLES_RAD)
        has_motion |= variance_sum > TAIL.min_variance_ratio * noise_variance * len(_ANGLES_RAD)
        if arc < TAIL.base_arc_count and not has_motion:
            return False
        changed_count += has_motion and decorrelations[arc] > TAIL.min_moving_decorrelation
    return changed_count >= TAIL.min_moving_arc_count


@inline_kernel
def _clamp_position(position_px: complex, shape: tuple[int, ...]) -> tuple[float, float]:
    """Return the nearest x and y that have a pixel to their right and below."""
    x = min(max(position_px.real, 0.0), shape[1] - 1.001)
    return x, min(max(position_px.imag, 0.0), shape[0] - 1.001)


@inline_kernel
def _interpolate_pixel(image: Float32Array, x: float, y: float) -> float:
    column, row = int(x), int(y)
    left = image[row, column] + (y - row) * (image[row + 1, column] - image[row, column])
    right = image[row, column + 1] + (y - row) * (
        image[row + 1, column + 1] - image[row, column + 1]
    )
    return float(left + (x - column) * (right - left))
