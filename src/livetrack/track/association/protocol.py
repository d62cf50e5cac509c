"""Interface between the tracker and a plugin's associator."""

from typing import NamedTuple, Protocol

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.core.detections import Detections
from livetrack.core.frame import Frame
from livetrack.track.association.candidates import CandidatePairs


class PredictedTracks(NamedTuple):
    """Active tracks, in the order of the candidate pairs. See `Tracks` for the columns."""

    id: IntArray
    slot: IntArray
    confirmed: BoolArray
    xy_um: FloatArray
    """(n, 2) predicted positions."""


class TrackEndpoints(NamedTuple):
    """First or last detections of tracks."""

    t_s: FloatArray
    xy_um: FloatArray
    velocity_um_s: FloatArray


class ExternalAssociator(Protocol):
    """The methods of `livetrack.plugin.parts.Associator` that the tracker calls, in this order."""

    def shift_um(self, detections: Detections, frame: Frame) -> complex:
        """Return the unreported displacement of the sample since the last call, as x + iy."""

    def noise_um2(self, detections: Detections) -> FloatArray:
        """Return the additional position variance of each detection."""

    def associate(
        self, pairs: CandidatePairs, tracks: PredictedTracks, detections: Detections, frame: Frame
    ) -> FloatArray:
        """Return the probability of each pair."""
