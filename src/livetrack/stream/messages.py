"""Messages of the stream. docs/reference/protocol.md specifies the wire format."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np

from livetrack.core.arrays import GreyImage
from livetrack.core.findings import FindingValue

PROTOCOL_VERSION = 1

Topic = Literal[
    "tracks",
    "stats",
    "event",
    "status",
    "finding",
    "flagellum",
    "image",
    "plane",
    "layers",
    "preview",
]


class Message(msgspec.Struct, kw_only=True):
    """The fields that all messages have."""

    topic: ClassVar[Topic]
    v: int = PROTOCOL_VERSION
    frame: int | None
    """None, like `t_s`, only in an event or status from a run that has had no frame."""
    t_s: float | None


class PrivateData(msgspec.Struct, kw_only=True):
    """The values that a message withholds from a subscriber without a key."""

    ticket: str
    """Path of the ticket whose `message_key` decrypts `data`."""
    data: bytes


class TracksMessage(Message, kw_only=True):
    """The cells in one frame, as parallel lists."""

    topic = "tracks"
    frame: int
    t_s: float
    id: list[int]
    x_px: list[float]
    y_px: list[float]
    grade: list[str | None]
    coasting: list[bool]
    stage_um: tuple[float, float] = (0.0, 0.0)
    """Position of sensor pixel (0, 0) on the sample."""
    field: int = 0
    settled: bool = True
    dropped: int
    """Number of frames lost so far."""
    latency_ms: float
    """Time from the frame's arrival to this message."""
    vcl_um_s: list[float | None] | msgspec.UnsetType = msgspec.UNSET
    """Like the other speeds, it is of the latest window, and is sent only with `stream.speeds`."""
    vsl_um_s: list[float | None] | msgspec.UnsetType = msgspec.UNSET
    vap_um_s: list[float | None] | msgspec.UnsetType = msgspec.UNSET
    intensities: dict[str, list[float | None]] | msgspec.UnsetType = msgspec.UNSET
    """By channel, the latest valid intensities. It is sent only with `stream.intensities`."""


class StatsMessage(Message, kw_only=True):
    """The field's rolling motility. Kinematics are means over its motile cells."""

    topic = "stats"
    frame: int
    t_s: float
    cells: int
    motile_pct: float | None
    progressive_pct: float | None
    non_progressive_pct: float | None
    immotile_pct: float | None
    hyperactivated_pct: float | None
    vcl_um_s: float | None
    vsl_um_s: float | None
    vap_um_s: float | None
    lin: float | None
    alh_um: float | None
    bcf_hz: float | None
    drift_um_s: float | None
    flags: Sequence[dict[str, str]] = ()
    """Quality flags of the image or the sample, each with a `code` and a `message`."""
    area_um2: float | None = None
    """Area in which `cells` were counted."""
    um_per_px: float
    fps: float | None
    """Recent rate of analysis, in frames per second."""
    dropped: int
    repeated: int
    clock: str
    image_endpoint: str


class EventMessage(Message, kw_only=True):
    """An event of the run. `livetrack.core.events.EventKind` lists the kinds."""

    topic = "event"
    kind: str
    message: str
    """One human-readable line."""
    lost: int | None = None
    """Number of lost frames: for `gap`, just before this frame; for `stopped`, in the run."""
    details: dict[str, Any] | None = None
    """For rules and actions, the values that docs/reference/rules.md lists."""
    private: PrivateData | msgspec.UnsetType = msgspec.UNSET


class FindingMessage(Message, kw_only=True):
    """An analyser's output for an earlier frame. See `livetrack.core.findings.Finding`."""

    topic = "finding"
    frame: int
    t_s: float
    analyser: str
    field: int
    values: dict[str, FindingValue]
    id: Sequence[int]
    cells: dict[str, Sequence[FindingValue]]
    outlines_px: Sequence[Sequence[tuple[float, float]]]
    fault: str | None
    private: PrivateData | msgspec.UnsetType = msgspec.UNSET


class FlagellumMessage(Message, kw_only=True):
    """The traced flagella of an earlier frame, as parallel lists."""

    topic = "flagellum"
    frame: int
    t_s: float
    id: list[int]
    x_px: list[list[float]]
    """Each centreline from the neck on, with a point for each micrometre of its length."""
    y_px: list[list[float]]
    length_um: list[float]
    confidence: list[float]
    status: list[str | None]
    """The status of each cell's latest waveform, or None before its first."""
    measures: dict[str, list[float | None]]
    """By the columns of flagella.csv, the values of that waveform."""
    stage_um: tuple[float, float]
    um_per_px: float
    skipped: int
    """Number of cells that were omitted for lack of capacity since the previous message."""


class StatusMessage(Message, kw_only=True):
    """The run's health. `livetrack.daemon.state.Status` describes the fields."""

    topic = "status"
    state: str
    frames: int
    dropped: int
    unsaved: int
    recording: bool = False
    fps: float | None
    queue_frames: int
    queue_capacity: int
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    latency_p99_ms: float | None
    overloaded: bool
    reopened: int
    fault: str | None
    startup_progress: float | None = None
    image_endpoint: str | None = None
    command_endpoint: str | None = None
    command_ticket: str | None = None
    """Path of the file with the keys that local users need to command the run."""
    private: PrivateData | msgspec.UnsetType = msgspec.UNSET


class PixelMessage(Message, kw_only=True):
    """A message whose pixels follow in a separate ZeroMQ part."""

    frame: int
    t_s: float
    shape: tuple[int, int]
    dtype: Literal["uint8", "uint16"]
    roi_px: tuple[int, int]
    binning: int
    um_per_px: float
    stage_um: tuple[float, float]
    data: Any = msgspec.UNSET
    """The bytes of the pixels, which `Client` sets on receipt."""

    @property
    def pixels(self) -> GreyImage:
        """A read-only array of `shape`."""
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class ImageMessage(PixelMessage, kw_only=True):
    """The plane in which cells are detected."""

    topic: ClassVar[Topic] = "image"
    bit_depth: int | None
    exposure_ms: float | None
    channel: str | None
    uncertain: bool
    """A setting was changing, so the geometry may be wrong."""


class PlaneMessage(ImageMessage, kw_only=True):
    """An untracked plane of a frame, with a separate timestamp."""

    topic = "plane"


class PreviewMessage(PixelMessage, kw_only=True):
    """An image from before the run's first frame, which is not analysed. Its index is always 0."""

    topic = "preview"


class LayersMessage(PixelMessage, kw_only=True):
    """The foreground mask, as the pixels, and the tracks classified as debris."""

    topic = "layers"
    debris_id: list[int]
    debris_x_px: list[float]
    debris_y_px: list[float]
