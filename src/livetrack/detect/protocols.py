"""Interfaces of the two stages of the pipeline that this package implements."""

from typing import NamedTuple, Protocol

from livetrack.core.arrays import BoolArray
from livetrack.core.detections import Detections
from livetrack.core.frame import Frame
from livetrack.core.tracks import TrackFeatures, Tracks


class Detector(Protocol):
    """A built-in detector, or a plugin's."""

    def detect(self, frame: Frame) -> Detections:
        """Return the objects in a frame. It is called once per frame, in order of time."""


class TrackClasses(NamedTuple):
    """The columns of `Tracks` that a classifier sets."""

    is_cell: BoolArray
    is_candidate: BoolArray | None = None


class TrackClassifier(Protocol):
    """A classifier of tracks as cells or debris."""

    def classify_tracks(
        self, tracks: Tracks, features: TrackFeatures, detections: Detections, t_s: float
    ) -> TrackClasses:
        """Return the class of each track. It is called once per frame, and modifies no argument.

        Args:
            tracks: Tracks after the frame.
            features: Further columns of `tracks`.
            detections: Output of the detector for the frame.
            t_s: Time of the frame.
        """
