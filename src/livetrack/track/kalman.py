"""Kalman filter of one cell: a constant-velocity average path plus an oscillator for the beat.

Along each axis, the state is the position and velocity of the path and the displacement and
quadrature of the beat. A detection measures position plus displacement. Both axes use one 4×4
covariance. Each track also estimates the variance and frequency of its beat, so that one model
gives a narrow gate for a still cell, predicts the beat at 200 fps and treats it as noise at 6 fps.
"""

import math
from typing import NamedTuple

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import inline_kernel
from livetrack.track.parameters import BEAT, MotionModel
from livetrack.track.state import TrackRecord

STATE_SIZE = 4
PATH, VELOCITY, DISPLACEMENT, QUADRATURE = range(STATE_SIZE)

_MIN_BEAT_RAD_S = 2 * math.pi * BEAT.min_frequency_hz
_MAX_BEAT_RAD_S = 2 * math.pi * BEAT.max_frequency_hz


class Innovation(NamedTuple):
    """Probability-weighted difference between a track's candidate detections and its prediction."""

    x_um: float
    y_um: float
    probability: float
    """Probability that any of the candidates belongs to the track."""
    spread_um2: float
    """Variance among the candidates, per axis."""


@inline_kernel
def initialize_state(track: TrackRecord, x_um: float, y_um: float, model: MotionModel) -> None:
    """Reset the filter to a detection at (`x_um`, `y_um`), with the priors of `model`."""
    mean, covariance = track.mean, track.covariance
    for i in range(STATE_SIZE):
        mean[i, 0] = mean[i, 1] = 0.0
        for j in range(STATE_SIZE):
            covariance[i, j] = 0.0
    mean[PATH, 0], mean[PATH, 1] = x_um, y_um
    beat_variance = track.beat_variance_um2 = model.initial_beat_variance_um2
    track.beat_rad_s = 2 * math.pi * model.initial_beat_hz
    covariance[PATH, PATH] = beat_variance + model.measurement_variance_um2
    covariance[PATH, DISPLACEMENT] = covariance[DISPLACEMENT, PATH] = -beat_variance
    covariance[DISPLACEMENT, DISPLACEMENT] = covariance[QUADRATURE, QUADRATURE] = beat_variance
    covariance[VELOCITY, VELOCITY] = model.initial_speed_um_s**2


@inline_kernel
def predict_state(track: TrackRecord, dt_s: float, decay: float, model: MotionModel) -> None:
    """Advance the filter: constant velocity for the path, and a damped rotation for the beat.

    Args:
        track: Updated in place.
        dt_s: Time step.
        decay: Factor by which the amplitude of the beat shrinks during `dt_s`.
        model: Source of the process noise.
    """
    mean, covariance = track.mean, track.covariance
    cosine = decay * math.cos(track.beat_rad_s * dt_s)
    sine = decay * math.sin(track.beat_rad_s * dt_s)
    for axis in range(2):
        _apply_transition(mean[:, axis], dt_s, cosine, sine)
    for i in range(STATE_SIZE):
        _apply_transition(covariance[:, i], dt_s, cosine, sine)
    for i in range(STATE_SIZE):
        _apply_transition(covariance[i], dt_s, cosine, sine)
    squared_speed = mean[VELOCITY, 0] ** 2 + mean[VELOCITY, 1] ** 2
    process_noise = (
        model.turning_noise_gain * squared_speed
        + model.acceleration_noise_gain * track.beat_variance_um2
    )
    covariance[PATH, PATH] += process_noise * dt_s**3 / 3
    covariance[PATH, VELOCITY] += process_noise * dt_s**2 / 2
    covariance[VELOCITY, PATH] += process_noise * dt_s**2 / 2
    covariance[VELOCITY, VELOCITY] += process_noise * dt_s
    covariance[DISPLACEMENT, DISPLACEMENT] += track.beat_variance_um2 * (1 - decay**2)
    covariance[QUADRATURE, QUADRATURE] += track.beat_variance_um2 * (1 - decay**2)


@inline_kernel
def _apply_transition(state: FloatArray, dt_s: float, cosine: float, sine: float) -> None:
    state[PATH] += dt_s * state[VELOCITY]
    displacement, quadrature = state[DISPLACEMENT], state[QUADRATURE]
    state[DISPLACEMENT] = cosine * displacement + sine * quadrature
    state[QUADRATURE] = cosine * quadrature - sine * displacement


@inline_kernel
def compute_head_position(track: TrackRecord) -> tuple[float, float]:
    """Return the x and y of the head in µm: the path plus the displacement of the beat."""
    x_um = track.mean[PATH, 0] + track.mean[DISPLACEMENT, 0]
    y_um = track.mean[PATH, 1] + track.mean[DISPLACEMENT, 1]
    return x_um, y_um


@inline_kernel
def compute_innovation_variance(track: TrackRecord, model: MotionModel) -> float:
    """Return the variance in µm² of an isolated detection about the predicted head position."""
    state_variance = (
        track.covariance[PATH, PATH]
        + 2 * track.covariance[PATH, DISPLACEMENT]
        + track.covariance[DISPLACEMENT, DISPLACEMENT]
    )
    return float(
        state_variance
        + model.measurement_variance_um2
        + model.unmodelled_beat_fraction * track.beat_variance_um2
    )


@inline_kernel
def correct_state(track: TrackRecord, innovation: Innovation, variance_um2: float) -> None:
    """Apply the PDA update (Bar-Shalom and Tse 1975).

    Args:
        track: Updated in place.
        innovation: With probability 1 and no spread, this is the ordinary Kalman update.
        variance_um2: Variance of the innovation, per axis.
    """
    mean, covariance = track.mean, track.covariance
    cross_covariance = (
        covariance[0, PATH] + covariance[0, DISPLACEMENT],
        covariance[1, PATH] + covariance[1, DISPLACEMENT],
        covariance[2, PATH] + covariance[2, DISPLACEMENT],
        covariance[3, PATH] + covariance[3, DISPLACEMENT],
    )
    precision = 1 / variance_um2
    reduction = (innovation.probability - innovation.spread_um2 * precision) * precision
    for i in range(STATE_SIZE):
        mean[i, 0] += cross_covariance[i] * precision * innovation.x_um
        mean[i, 1] += cross_covariance[i] * precision * innovation.y_um
        for j in range(STATE_SIZE):
            covariance[i, j] -= reduction * cross_covariance[i] * cross_covariance[j]


@inline_kernel
def correct_and_adapt_state(
    track: TrackRecord,
    innovation: Innovation,
    variance_um2: float,
    dt_s: float,
    adaptation_rate: float,
    model: MotionModel,
) -> None:
    """Apply `correct_state`, then adapt the variance and frequency of the beat.

    Args:
        track: Updated in place.
        innovation: Difference between the detections and the prediction.
        variance_um2: Variance of the innovation, per axis.
        dt_s: Time since the previous frame with detections.
        adaptation_rate: Weight of this innovation in the beat variance, from 0 to 1.
        model: Source of the gain of the phase-locked loop.
    """
    nis = (innovation.x_um**2 + innovation.y_um**2) / variance_um2
    mean = track.mean
    displacement_x, displacement_y = mean[DISPLACEMENT, 0], mean[DISPLACEMENT, 1]
    quadrature_x, quadrature_y = mean[QUADRATURE, 0], mean[QUADRATURE, 1]
    # Inflate the variance of an outlier until its NIS equals `outlier_nis`.
    correct_state(track, innovation, variance_um2 * max(1.0, nis / BEAT.outlier_nis))

    relative_excess = min(nis, 2 * BEAT.outlier_nis) / 2 - 1
    growth = 1 + adaptation_rate * innovation.probability * relative_excess
    power = displacement_x**2 + displacement_y**2 + quadrature_x**2 + quadrature_y**2
    min_variance = max(BEAT.min_variance_um2, BEAT.min_variance_fraction * power)
    track.beat_variance_um2 = min(
        max(track.beat_variance_um2 * growth, min_variance), BEAT.max_variance_um2
    )

    # Phase-locked loop: if the correction advanced the phase, the frequency is too low.
    cross_product = quadrature_x * mean[DISPLACEMENT, 0] + quadrature_y * mean[DISPLACEMENT, 1]
    cross_product -= displacement_x * mean[QUADRATURE, 0] + displacement_y * mean[QUADRATURE, 1]
    power += track.covariance[DISPLACEMENT, DISPLACEMENT] + track.covariance[QUADRATURE, QUADRATURE]
    phase_error = min(max(cross_product / power, -1.0), 1.0)
    interval_s = max(dt_s, BEAT.min_phase_lock_interval_s)
    beat_rad_s = track.beat_rad_s + model.phase_lock_gain * phase_error / interval_s
    track.beat_rad_s = min(
        max(beat_rad_s, _MIN_BEAT_RAD_S),
        _MAX_BEAT_RAD_S,
        BEAT.max_nyquist_fraction * math.pi / dt_s,
    )
