"""A minimal input that executes the tracker's main kernel."""

import numpy as np

from livetrack.core.detections import Detections
from livetrack.core.frame import MIN_SIDE_PX, Capture, Frame
from livetrack.track.settings import TrackSettings
from livetrack.track.tracker import Tracker


def compile_tracker_kernels() -> None:
    """Compile or load the kernel of the built-in associators, which no setting affects."""
    frame = Frame(0, (np.zeros((MIN_SIDE_PX, MIN_SIDE_PX), np.uint8),), (0.0,), Capture(1.0))
    Tracker(TrackSettings(), head_um=1.0).update_tracks(Detections.of([]), frame)
