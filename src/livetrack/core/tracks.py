"""Output of the tracker for one frame."""

from dataclasses import dataclass

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, IntArray, UInt8Array

MAX_TRACKS = 50_000
NO_TAIL, HAS_TAIL, RIGID_BASE, MOVING_TAIL, OBSTRUCTED_TAIL = 0, 1, 2, 4, 8
"""Bits of `Tracks.tail_state`, which runs store. A tail can move while its base is rigid. It is
obstructed if another cell's head moves near it."""


@dataclass(frozen=True, slots=True)
class Tracks:
    """All active tracks, as columns that no later frame overwrites.

    A track is present in every frame from its initiation to its deletion, and an id is never
    reused. Unconfirmed tracks and debris are included: the tables need the first frames of a cell,
    and the drift estimate needs the debris.
    """

    id: IntArray
    slot: IntArray
    """Index for per-track state in later stages: small, below `MAX_TRACKS` and constant for the
    lifetime of a track. A slot with a new id has been reused."""
    xy_um: FloatArray
    """(n, 2) positions on the sample: the detection where `measured`, else the filter estimate."""
    t_s: FloatArray
    """Time of each position: the frame time, plus the delay of its row in a scanned image."""
    measured: BoolArray
    """The position is a detection of this object alone, and therefore valid for kinematics."""
    coasting: BoolArray
    """The track has no detection. If neither measured nor coasting, it may share a detection."""
    confirmed: BoolArray
    """The track has enough detections to be a real object. Once true, it stays true."""
    is_cell: BoolArray
    """Cell or debris. The class may change; the one in the last frame of a track is final."""
    visible: BoolArray
    """The object is probably in the image. A track that coasts for long is kept but not visible."""
    is_candidate: BoolArray | None = None
    """The object resembles a head, but nothing confirms it as a cell. It applies only to confirmed
    tracks that are not cells, and is final in the last frame. None if no track is a candidate."""
    axis_rad: Float32Array | None = None
    """Long axis of the cell, from the x axis towards the y axis, or NaN. It points forwards unless
    `tail_state` is `NO_TAIL`. Both columns are present in about 12 frames per second."""
    tail_state: UInt8Array | None = None
    """Bits for the change of the tail's shape since the previous frame with this column."""

    def __len__(self) -> int:
        return len(self.id)

    @property
    def cell_mask(self) -> BoolArray:
        """Mask of the rows that are published and counted live."""
        return self.confirmed & self.is_cell & self.visible


@dataclass(frozen=True, slots=True)
class TrackFeatures:
    """Further columns for the rows of `Tracks`, used to classify them as cells or debris."""

    swimming_velocity_um_s: FloatArray
    """(n, 2) velocity that the flow does not explain; 0 unless it is significant."""
    log_contrast: FloatArray
    """Running mean of the log of the contrast relative to a typical head."""


@dataclass(frozen=True, slots=True)
class CellEvidence:
    """The whole-cell network's observations of the rows of `Tracks`. Unknown values are NaN."""

    evaluation_count: IntArray
    """Number of evaluated frames in which the track had a detection."""
    head_score: FloatArray
    """Mean probability that the object is a head."""
    tail_score: FloatArray
    """Mean probability that a visible tail is attached, weighted by the head score."""
    length_um: FloatArray
    """Mean length of the head, weighted in the same way."""
    direction_rad: FloatArray
    """Latest direction from the neck to the tip, from the x axis towards the y axis."""
    direction_t_s: FloatArray
    """Time of the frame that showed that direction."""
