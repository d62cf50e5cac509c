"""Output records of motility analysis. Undefined values in record arrays are NaN."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import UInt8Array
from livetrack.core.flags import QualityFlag
from livetrack.motility.grades import GRADES

RecordArray = NDArray[Any]
"""A structured array, in which `records["name"]` is a column."""

KINEMATIC_COLUMNS = (
    "vcl_um_s",
    "vsl_um_s",
    "vap_um_s",
    "lin",
    "str",
    "wob",
    "alh_um",
    "alh_max_um",
    "bcf_hz",
    "mad_deg",
    "dnc_um2_s",
)
RATE_LIMITED_COLUMNS = ("alh_um", "bcf_hz", "dnc_um2_s")
"""The columns that a beat lacks if it is too fast. Every beat has an `alh_max_um`."""
LATEST_WINDOW_COLUMNS = (*KINEMATIC_COLUMNS, "forward_um_s", "range_um", "hyperactivated")
"""The columns of `Result.kinematics`. They must be adjacent in `WINDOW_RECORD`."""
_MEASUREMENT_FIELDS = [(name, "f8") for name in ("start_s", "duration_s", *KINEMATIC_COLUMNS)]

WINDOW_RECORD = np.dtype(
    [
        ("id", "i8"),
        ("serial", "i8"),  # Consecutive track index from 0, independent of the id.
        ("field", "i8"),
        ("first_frame", "i8"),  # Index among the settled frames.
        ("frames", "i8"),  # Frames in which the track was present.
        *_MEASUREMENT_FIELDS,
        ("forward_um_s", "f8"),  # Net speed along the average path.
        ("range_um", "f8"),  # See `compute_range_um`.
        ("hyperactivated", "f8"),  # 0 or 1.
        ("grade", "u1"),
        ("newcomer", "?"),  # First window of a track that started after its field did.
    ],
    align=True,
)
"""About `window_s` of one track. Each frame of a track belongs to exactly one window."""

TRACK_RECORD = np.dtype(
    [
        ("id", "i8"),
        ("serial", "i8"),
        ("field", "i8"),
        ("frames", "i8"),
        ("measured_frames", "i8"),
        ("frames_by_grade", "i8", (len(GRADES),)),
        *_MEASUREMENT_FIELDS,
        ("sustained_um_s", "f8"),  # Mean speed between positions 4 s apart.
        ("heading_deg", "f8"),  # Of the net displacement, from the x axis towards the y axis.
        ("speed_variation", "f8"),  # Coefficient of variation of the windows' forward speeds.
        ("hyperactivated", "f8"),  # Fraction of the frames.
        ("grade", "u1"),  # The grade with the most frames.
        ("confirmed", "?"),
        ("is_cell", "?"),
    ],
    align=True,
)
"""A complete track, output when it ends."""


@dataclass(frozen=True, slots=True)
class MotilityUpdate:
    """The output of motility analysis for one frame."""

    grade: UInt8Array
    """For each row of the tracks, the code in `GRADES` of its latest window."""
    windows: RecordArray
    """A `WINDOW_RECORD` for each window that closed, including those of debris."""
    ended_tracks: RecordArray
    """A `TRACK_RECORD` for each track that ended, including those of debris."""
    drift_um_s: tuple[float, float]
    """The drift along x and y that is currently subtracted."""


@dataclass(frozen=True, slots=True)
class FieldStats:
    """Statistics of the latest windows of the cells in view. Undefined values are None."""

    cells: int = 0
    motile_pct: float | None = None
    progressive_pct: float | None = None
    non_progressive_pct: float | None = None
    immotile_pct: float | None = None
    hyperactivated_pct: float | None = None
    vcl_um_s: float | None = None
    """Mean over the motile cells, as are the following kinematics."""
    vsl_um_s: float | None = None
    vap_um_s: float | None = None
    lin: float | None = None
    alh_um: float | None = None
    bcf_hz: float | None = None
    drift_um_s: float | None = None
    flags: tuple[QualityFlag, ...] = ()
    """Conditions that make these statistics unreliable."""
