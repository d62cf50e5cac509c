"""The `[track]` section of a preset."""

from pydantic import Field

from livetrack.core.settings import Settings


class TrackSettings(Settings):
    """Settings of the tracker."""

    associator: str = "jpdaf"
    """Method that assigns detections to tracks: `nn`, `gnn`, `pdaf`, `jpdaf`, `enn-jpdaf` or the
    name of a plugin."""
    beat: bool = True
    """Predict the beat of the head. If false, the beat is noise about the average path."""
    scale_with_size: bool = False
    """Scale the tracker's tolerances with `detect.head_um`, for objects that are not sperm."""
    top_speed_um_s: float = Field(300, gt=0, le=5000)
    """Maximum speed of a head. It limits the search radius of a track."""
    memory_s: float = Field(0.5, ge=0, le=10)
    """Time for which an undetected motile cell keeps its id; four times this for a still cell."""
