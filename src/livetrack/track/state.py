"""Per-track state, and the image bounds that positions are compared with."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrack.core.detections import FEATURE_COUNT
from livetrack.core.jit.decorators import inline_kernel

TRACK_STATE = np.dtype(
    [
        ("mean", "f8", (4, 2)),  # Kalman state by axis. See `kalman`.
        ("covariance", "f8", (4, 4)),
        ("beat_variance_um2", "f8"),
        ("beat_rad_s", "f8"),
        ("features", "f8", (FEATURE_COUNT,)),  # Running mean of `Detections.features`.
        ("log_contrast_variance", "f8"),  # Running variances about that mean.
        ("elongation_variance", "f8"),
        ("x", "f8"),  # In µm: predicted before the correction, and reported after it.
        ("y", "f8"),
        ("innovation_variance_um2", "f8"),  # Of a detection about the predicted position.
        ("detected_s", "f8"),  # Total time with an exclusive detection.
        ("merged_s", "f8"),  # Time in merged detections since the last exclusive one.
        ("coasting_s", "f8"),  # Time since any detection.
        ("id", "i8"),
        ("slot", "i8"),
        ("hit_count", "i8"),  # Frames with an exclusive detection.
        ("miss_count", "i8"),  # Frames since any detection.
        ("confirmed", "?"),
        ("measured", "?"),
    ],
    align=True,
)

TrackStateArray = NDArray[Any]
"""An array of `TRACK_STATE`."""
TrackRecord = Any
"""One element of a `TrackStateArray`."""


class Bounds(NamedTuple):
    """Edges of the image on the sample, in micrometres."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def size_um(self) -> tuple[float, float]:
        """Width and height."""
        return self.right - self.left, self.bottom - self.top


@inline_kernel
def compute_edge_distance(track: TrackRecord, bounds: Bounds) -> float:
    """Return the distance in µm from a track to the nearest edge; negative outside the image."""
    horizontal_um = min(track.x - bounds.left, bounds.right - track.x)
    return float(min(horizontal_um, track.y - bounds.top, bounds.bottom - track.y))
