"""The part of a window's motion that does not come from the cell. See `windows` for arguments."""

from typing import Any

from livetrack.core.arrays import FloatArray
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.motility import activity, flow, trajectory
from livetrack.motility.settings import MotilityThresholds
from livetrack.motility.trajectory import Covariance, T, X, Y


@inline_kernel
def remove_vibration(
    points: FloatArray,
    first: int,
    last: int,
    shared_state: Any,
    thresholds: MotilityThresholds,
    scratch: FloatArray,
) -> tuple[FloatArray, Covariance]:
    """Return the points without any vibration, and the covariances of the window's rows."""
    covariance = trajectory.compute_covariance(points, first, last)
    if shared_state.is_vibrating:
        stable_points = trajectory.subtract_shift(points, shared_state.shift_velocity_um_s, scratch)
        stable_covariance = trajectory.compute_covariance(stable_points, first, last)
        if not _is_fixed(covariance, stable_covariance, thresholds):  # It may be on the sensor.
            return stable_points, stable_covariance
    return points, covariance


@kernel
def find_drift(
    progress: Any,
    points: FloatArray,
    first: int,
    last: int,
    covariance: Covariance,
    shared_state: Any,
    thresholds: MotilityThresholds,
) -> complex:
    """Set `progress.is_passive`, and return the velocity that does not come from the cell."""
    velocity_um_s = trajectory.fit_velocity(covariance)
    middle = points[(first + last) // 2]
    position_um = complex(middle[X], middle[Y])
    drift_um_s = flow.compute_drift(shared_state, position_um, velocity_um_s, thresholds)
    relative_covariance = trajectory.subtract_velocity(covariance, drift_um_s.real, drift_um_s.imag)
    if _is_fixed(covariance, relative_covariance, thresholds):
        drift_um_s, relative_covariance = 0j, covariance  # The object adheres to the glass.
    duration_s = points[last, T] - points[first, T]
    if thresholds.require_beat and duration_s >= thresholds.min_track_s:
        is_moving = trajectory.compute_range_um(relative_covariance) >= thresholds.immotile_range_um
        progress.is_passive = is_moving and activity.is_passive(
            progress,
            activity.has_head_beat(points, first, last, covariance, thresholds),
            velocity_um_s - drift_um_s,
            duration_s,
            trajectory.compute_frame_rate(points, first, last),
            thresholds,
        )
    return velocity_um_s if progress.is_passive else drift_um_s


@inline_kernel
def _is_fixed(
    covariance: Covariance, corrected: Covariance, thresholds: MotilityThresholds
) -> bool:
    """Return True if an object is stationary, and a correction would only add motion to it."""
    max_range_um = min(trajectory.compute_range_um(corrected), thresholds.immotile_range_um)
    return trajectory.compute_range_um(covariance) < max_range_um
