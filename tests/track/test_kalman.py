from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy.linalg import block_diag

from livetrack.track import gating, kalman
from livetrack.track.kalman import VELOCITY, Innovation
from livetrack.track.parameters import NO_BEAT_MODEL, MotionModel
from livetrack.track.state import TRACK_STATE, Bounds

MODEL = MotionModel()
BOUNDS = Bounds(0.0, 0.0, 100.0, 100.0)


def create_single_track(x_um, y_um):
    tracks = np.zeros(1, TRACK_STATE)
    kalman.initialize_state(tracks[0], x_um, y_um, MODEL)
    return tracks


def get_joint_state(track):
    """Return the mean and covariance of both axes as one eight-dimensional state."""
    return track["mean"].T.ravel().copy(), np.kron(np.eye(2), track["covariance"])


def filter_path(compute_position, fps, model=MODEL):
    """Filter 3 s of a noisy path. Return the RMS prediction error of the last 1 s and the track."""
    rng = np.random.default_rng(0)
    tracks = create_single_track(*compute_position(0.0))
    track = tracks[0]
    rate = min(1 / fps / model.adaptation_time_s, 0.5)
    squared_errors = []
    for index in range(1, 3 * fps):
        gating.predict_tracks(tracks, 1 / fps, model, BOUNDS)
        error = compute_position(index / fps) + rng.normal(0, 0.05, 2) - (track["x"], track["y"])
        innovation = Innovation(*error.tolist(), probability=1.0, spread_um2=0.0)
        variance_um2 = track["innovation_variance_um2"]
        kalman.correct_and_adapt_state(track, innovation, variance_um2, 1 / fps, rate, model)
        squared_errors.append(error @ error)
    return np.sqrt(np.mean(squared_errors[-fps:])), track


def test_prediction_and_pda_update_match_stone_soup():
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition.linear import (
        ConstantVelocity,
        LinearGaussianTimeInvariantTransitionModel,
    )
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.types.detection import Detection, MissedDetection
    from stonesoup.types.hypothesis import SingleProbabilityHypothesis
    from stonesoup.types.multihypothesis import MultipleHypothesis
    from stonesoup.types.state import GaussianState
    from stonesoup.updater.probability import PDAUpdater

    class HeadMeasurementModel(LinearGaussian):
        ndim_meas = 2

        def matrix(self, **_):
            return np.kron(np.eye(2), [1, 0, 1, 0])

    rng = np.random.default_rng(0)
    start_time = datetime(2020, 1, 1)
    tracks = create_single_track(3, 4)
    track = tracks[0]
    for dt_s in (0.02, 0.005, 0.15, 0.033):
        interval = timedelta(seconds=dt_s)
        time = start_time + interval
        beat_variance = track["beat_variance_um2"]
        squared_speed = np.sum(track["mean"][VELOCITY] ** 2)
        path = ConstantVelocity(
            MODEL.turning_noise_gain * squared_speed + MODEL.acceleration_noise_gain * beat_variance
        )
        decay = np.exp(-dt_s / MODEL.beat_coherence_s)
        cosine, sine = np.cos(track["beat_rad_s"] * dt_s), np.sin(track["beat_rad_s"] * dt_s)
        rotation = decay * np.array([[cosine, sine], [-sine, cosine]])
        beat_noise = np.eye(2) * beat_variance * (1 - decay**2)
        transition = LinearGaussianTimeInvariantTransitionModel(
            transition_matrix=np.kron(np.eye(2), block_diag(path.matrix(interval), rotation)),
            covariance_matrix=np.kron(np.eye(2), block_diag(path.covar(interval), beat_noise)),
        )
        prior = GaussianState(*get_joint_state(track), start_time)
        prediction = KalmanPredictor(transition).predict(prior, time)
        gating.predict_tracks(tracks, dt_s, MODEL, BOUNDS)
        mean, covariance = get_joint_state(track)
        np.testing.assert_allclose(mean, prediction.state_vector.ravel(), atol=1e-9)
        np.testing.assert_allclose(covariance, prediction.covar, atol=1e-9)

        noise = MODEL.measurement_variance_um2 + MODEL.unmodelled_beat_fraction * beat_variance
        updater = PDAUpdater(HeadMeasurementModel(8, (0, 4), noise * np.eye(2)))
        measurement = updater.predict_measurement(prediction)
        errors = rng.normal(0, 2, (2, 2))
        weights = np.array([0.6, 0.3])
        candidates = [Detection(measurement.state_vector.ravel() + error, time) for error in errors]
        candidates.append(MissedDetection(timestamp=time))
        hypotheses = [
            SingleProbabilityHypothesis(prediction, candidate, weight, measurement)
            for candidate, weight in zip(candidates, [*weights, 0.1], strict=True)
        ]
        posterior = updater.update(MultipleHypothesis(hypotheses), gm_method=True)
        mean_error = weights @ errors
        spread = (weights @ (errors**2).sum(axis=1) - mean_error @ mean_error) / 2
        innovation = Innovation(*mean_error, probability=weights.sum(), spread_um2=spread)
        kalman.correct_state(track, innovation, track["innovation_variance_um2"])
        mean, _ = get_joint_state(track)
        np.testing.assert_allclose(mean, posterior.state_vector.ravel(), atol=1e-9)
        # The common covariance is the mean of those of the two axes.
        expected_covariance = (posterior.covar[:4, :4] + posterior.covar[4:, 4:]) / 2
        np.testing.assert_allclose(track["covariance"], expected_covariance, atol=1e-7)


@pytest.mark.parametrize("fps", [60, 200])
@pytest.mark.parametrize("beat_hz", [5, 12, 22])
def test_filter_estimates_and_predicts_sinusoidal_beat(fps, beat_hz):
    def compute_position(t_s):
        return np.array([40 * t_s, 2.5 * np.sin(2 * np.pi * beat_hz * t_s)])

    error_um, track = filter_path(compute_position, fps)
    error_without_beat_um, _ = filter_path(compute_position, fps, NO_BEAT_MODEL)
    assert track["beat_rad_s"] / (2 * np.pi) == pytest.approx(beat_hz, rel=0.1)
    assert track["mean"][VELOCITY] == pytest.approx([40, 0], abs=5)
    assert error_um < error_without_beat_um / 3


@pytest.mark.parametrize("fps", [6, 30, 200])
def test_filter_narrows_gate_for_stationary_cell(fps):
    _, track = filter_path(lambda _: np.zeros(2), fps)
    assert np.sqrt(track["innovation_variance_um2"]) < 0.4
