"""Run format 1: file names, stored schemas, and converters for the in-memory types.

The field names of the `Stored*` structs and of the `STORED_*` dtypes, and each `name=` in
`RunHeader`, `RunFooter` and `FrameIndexEntry`, are the keys in the files. Changing one makes
existing runs unreadable.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from compression import zstd
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from livetrack.core.findings import Finding
from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.errors import FileFormatError
from livetrack.measure.records import FluorescenceReading, ImageQuality, Thumbnail
from livetrack.motility.records import TRACK_RECORD, WINDOW_RECORD, MotilityUpdate
from livetrack.pipeline.result import Result
from livetrack.store.run.format_1_flagella import StoredFlagella, decode_flagella, encode_flagella

FORMAT_VERSION = 1
"""Increment for any change that an older livetrack would misread, and keep the old reader."""

HEADER_FILE_NAME = "run.json"
FOOTER_FILE_NAME = "end.json"
EVENTS_FILE_NAME = "events.jsonl"
STATS_FILE_NAME = "stats.jsonl"
RESULTS_JOURNAL_NAME = "results"
"""The journal whose blocks are lists of `StoredResult`."""
FRAMES_JOURNAL_NAME = "frames"
"""The journal with a `FrameIndexEntry` for each recorded frame."""
SEGMENTS_DIRECTORY_NAME = "frames"
SNAPSHOTS_DIRECTORY_NAME = "snapshots"
RUN_FILE_NAMES = (
    HEADER_FILE_NAME,
    FOOTER_FILE_NAME,
    EVENTS_FILE_NAME,
    STATS_FILE_NAME,
    *(
        f"{journal}{suffix}"
        for journal in (RESULTS_JOURNAL_NAME, FRAMES_JOURNAL_NAME)
        for suffix in (".bin", ".idx")
    ),
)
_TIFF_GLOB = "[0-9]" * 10 + "*.tif"

type Array = np.ndarray[Any, Any]
"""Stored as the index of its dtype in the block, its shape, and its bytes."""
type StoredValue = int | float | str | None

_STORED_MEASUREMENTS = [
    ("start_s", "f8"),
    ("duration_s", "f8"),
    ("vcl_um_s", "f8"),
    ("vsl_um_s", "f8"),
    ("vap_um_s", "f8"),
    ("lin", "f8"),
    ("str", "f8"),
    ("wob", "f8"),
    ("alh_um", "f8"),
    ("alh_max_um", "f8"),
    ("bcf_hz", "f8"),
    ("mad_deg", "f8"),
    ("dnc_um2_s", "f8"),
]
STORED_WINDOW = np.dtype(
    [
        ("id", "i8"),
        ("serial", "i8"),
        ("field", "i8"),
        ("first_frame", "i8"),
        ("frames", "i8"),
        *_STORED_MEASUREMENTS,
        ("forward_um_s", "f8"),
        ("range_um", "f8"),
        ("hyperactivated", "f8"),
        ("grade", "u1"),
        ("newcomer", "?"),
    ],
    align=True,
)
STORED_TRACK = np.dtype(
    [
        ("id", "i8"),
        ("serial", "i8"),
        ("field", "i8"),
        ("frames", "i8"),
        ("measured_frames", "i8"),
        ("frames_by_grade", "i8", (12,)),
        *_STORED_MEASUREMENTS,
        ("sustained_um_s", "f8"),
        ("speed_variation", "f8"),
        ("hyperactivated", "f8"),
        ("grade", "u1"),
        ("confirmed", "?"),
        ("is_cell", "?"),
    ],
    align=True,
)


class _RecordSchema:
    """Converts structured arrays between a stored dtype and an in-memory dtype.

    Args:
        stored_dtype: The dtype in the files.
        memory_dtype: The dtype in memory. It must have one field for each stored field.
        renamed_fields: The in-memory name of each stored field whose name differs.
        unstored_fields: In-memory fields that only an export computes. They are read as NaN.
    """

    def __init__(
        self,
        stored_dtype: np.dtype[Any],
        memory_dtype: np.dtype[Any],
        renamed_fields: Mapping[str, str],
        unstored_fields: tuple[str, ...] = (),
    ) -> None:
        self._unstored_fields = unstored_fields
        self._stored_dtype = stored_dtype
        self._memory_dtype = memory_dtype
        self._memory_names = {
            name: renamed_fields.get(name, name) for name in stored_dtype.names or ()
        }
        if unmatched := {*self._memory_names.values(), *unstored_fields} ^ {
            *(memory_dtype.names or ())
        }:
            raise TypeError(f"The record fields {sorted(unmatched)} are not in renamed_fields.")
        stored_fields, memory_fields = stored_dtype.fields, memory_dtype.fields
        assert stored_fields is not None
        assert memory_fields is not None
        self._has_same_layout = stored_dtype.itemsize == memory_dtype.itemsize and all(
            stored_fields[stored_name] == memory_fields[memory_name]
            for stored_name, memory_name in self._memory_names.items()
        )

    def encode(self, records: Array) -> Array:
        """Return in-memory records with the stored dtype, without a copy if the layouts agree."""
        if self._has_same_layout and records.dtype == self._memory_dtype:
            return records.view(self._stored_dtype)
        stored = np.zeros(records.shape, self._stored_dtype)
        for stored_name, memory_name in self._memory_names.items():
            stored[stored_name] = records[memory_name]
        return stored

    def decode(self, stored: Array) -> Array:
        """Return stored records with the in-memory dtype, without a copy if the layouts agree."""
        if self._has_same_layout and stored.dtype == self._stored_dtype:
            return stored.view(self._memory_dtype)
        if missing := self._memory_names.keys() - {*(stored.dtype.names or ())}:
            raise msgspec.ValidationError(f"records lack the fields {sorted(missing)}")
        records = np.zeros(stored.shape, self._memory_dtype)
        for stored_name, memory_name in self._memory_names.items():
            records[memory_name] = stored[stored_name]
        for name in self._unstored_fields:
            records[name] = np.nan
        return records


_WINDOW_SCHEMA = _RecordSchema(STORED_WINDOW, WINDOW_RECORD, renamed_fields={})
_TRACK_SCHEMA = _RecordSchema(
    STORED_TRACK, TRACK_RECORD, renamed_fields={}, unstored_fields=("heading_deg",)
)


class StoredCapture(msgspec.Struct, kw_only=True):
    """The acquisition settings of a frame, also in each TIFF page's description."""

    um_per_px: float
    roi_px: tuple[int, int] = (0, 0)
    binning: int = 1
    stage_um: tuple[float, float] = (0.0, 0.0)
    exposure_ms: float | None = None
    line_time_s: float = 0.0
    bit_depth: int | None = None


class StoredView(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The state of the field of view."""

    field: int
    settled: bool
    change: Literal["jump", "focus", "light"] | None
    size_um: tuple[float, float]
    fault: Literal["dark", "overexposed", "focus", "slow"] | None = None
    excluded_um2: dict[Literal["mask", "unlit", "obstructed", "focus"], float] = msgspec.field(
        default_factory=dict
    )
    selected: bool = False


class StoredTracks(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The active tracks, as parallel arrays."""

    id: Array
    slot: Array
    xy_um: Array
    t_s: Array
    measured: Array
    coasting: Array
    confirmed: Array
    is_cell: Array
    visible: Array
    is_candidate: Array | None = None
    axis_rad: Array | None = None
    tail_state: Array | None = None


class StoredMotility(msgspec.Struct, kw_only=True):
    """The grades of one frame, and the windows and tracks that ended in it."""

    grade: Array
    windows: Array
    ended: Array
    drift_um_s: tuple[float, float]


class StoredQuality(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The quality measurements of one image."""

    size: float
    crisp: bool
    saturated: float
    clumped: float
    out_of_focus: bool
    head_length_ratio: float | None = None


class StoredFluorescence(msgspec.Struct, kw_only=True):
    """The intensity of each object in one channel."""

    channel: str
    t_s: float
    id: Array
    intensity: Array
    background: Array
    status: Array


class StoredThumbnail(msgspec.Struct, kw_only=True):
    """A field's thumbnail, and its extent in sensor pixels."""

    pixels: Array
    left_px: float
    top_px: float
    width_px: float
    height_px: float


class StoredFinding(msgspec.Struct, kw_only=True):
    """An analyser's output for one frame."""

    values: dict[str, StoredValue]
    id: Sequence[int]
    cells: dict[str, Sequence[StoredValue]]
    outlines_px: Sequence[Sequence[tuple[float, float]]]
    analyser: str
    frame: int
    t_s: float
    field: int
    fault: str | None


class StoredResult(msgspec.Struct, kw_only=True):
    """The analysis of one frame. A block of results.bin holds a list of these."""

    frame: int
    t_s: float
    capture: StoredCapture
    view: StoredView
    tracks: StoredTracks
    motility: StoredMotility
    look: StoredQuality | None = None
    readings: tuple[StoredFluorescence, ...] = ()
    picture: StoredThumbnail | None = None
    findings: tuple[StoredFinding, ...] = ()
    plugins: dict[str, str] = msgspec.field(default_factory=dict)
    repeats: int | msgspec.UnsetType = msgspec.UNSET
    flagella: tuple[StoredFlagella, ...] | msgspec.UnsetType = msgspec.UNSET


class RunHeader(msgspec.Struct, kw_only=True):
    """run.json: the settings and software versions of the run."""

    format: int = msgspec.field(default=FORMAT_VERSION, name="format")
    started: str = msgspec.field(name="started")
    """Local time with its offset, in ISO 8601."""
    first_frame: int = msgspec.field(default=0, name="first_frame")
    """Above 0 if the acquisition continued from an earlier run."""
    recording: str | None = msgspec.field(name="recording")
    """The file that was replayed, if any."""
    profile: dict[str, Any] | None = msgspec.field(name="profile")
    preset: dict[str, Any] = msgspec.field(name="preset")
    rules: Any = msgspec.field(name="rules")
    versions: dict[str, str] = msgspec.field(name="versions")
    resumed: tuple[int, ...] = msgspec.field(default=(), name="resumed")
    """The first frame after each interval whose results could not be saved."""


class RunFooter(msgspec.Struct, kw_only=True):
    """end.json, which is absent if the run is in progress or was killed."""

    frames: int = msgspec.field(name="frames")
    """Number of frames analysed."""
    lost: int = msgspec.field(name="lost")
    """Number of frames acquired but not analysed."""
    unsaved: int = msgspec.field(name="unsaved")
    """Number of analysed frames whose results could not be saved."""
    complete: bool = msgspec.field(name="complete")
    """False if a fault ended the run, or if a replayed file had more frames."""


class FrameIndexEntry(msgspec.Struct, kw_only=True):
    """The metadata of a recorded frame, and the location of its pixels."""

    frame: int = msgspec.field(name="frame")
    times_s: tuple[float, ...] = msgspec.field(name="times_s")
    capture: StoredCapture = msgspec.field(name="capture")
    tracked: int = msgspec.field(name="tracked")
    channels: tuple[str, ...] = msgspec.field(name="channels")
    uncertain: bool = msgspec.field(name="uncertain")
    segment: int = msgspec.field(name="segment")
    """The first frame of its TIFF file, which names that file."""
    planes: list[tuple[int, int, int, int]] = msgspec.field(name="planes")
    """For each plane: its offset in that file, height, width, and bytes per pixel."""


def convert_numpy_scalar(value: np.generic) -> object:
    """Convert a NumPy scalar to a Python scalar. This is an `enc_hook` for msgspec."""
    if not isinstance(value, np.generic):
        raise TypeError(f"{type(value).__name__} is not a plain type")
    return value.item()


def format_tiff_name(first_frame: int, label: str = "") -> str:
    """Return the file name of a segment, or of a snapshot with an optional `label`."""
    return f"{first_frame:010d}{label and '_'}{label}.tif"


def is_run_directory(path: Path | str) -> bool:
    """Return True if `path` is the directory of a run."""
    required_names = (HEADER_FILE_NAME, f"{RESULTS_JOURNAL_NAME}.idx")
    return all(Path(path, name).is_file() for name in required_names)


def list_tiff_files(run_directory: Path) -> list[str]:
    """Return the paths of a run's segments and snapshots, relative to `run_directory`."""
    return [
        f"{subdirectory}/{path.name}"
        for subdirectory in (SEGMENTS_DIRECTORY_NAME, SNAPSHOTS_DIRECTORY_NAME)
        for path in (run_directory / subdirectory).glob(_TIFF_GLOB)
    ]


def encode_results(results: Sequence[Result]) -> bytes:
    """Encode results as one compressed block, without the fields that are for live use only."""
    dtype_indices: dict[np.dtype[Any], int] = {}

    def encode_numpy(value: Array | np.generic) -> object:
        if not isinstance(value, np.ndarray):
            return convert_numpy_scalar(value)
        dtype_index = dtype_indices.setdefault(value.dtype, len(dtype_indices))
        return dtype_index, value.shape, value.tobytes()

    stored = [_encode_result(result) for result in results]
    body = msgspec.Raw(msgspec.msgpack.encode(stored, enc_hook=encode_numpy))
    block = msgspec.msgpack.encode(([_encode_dtype(dtype) for dtype in dtype_indices], body))
    parameter = zstd.CompressionParameter
    return zstd.compress(
        block, options={parameter.compression_level: 1, parameter.checksum_flag: 1}
    )


def decode_results(block: bytes) -> list[Result]:
    """Decode the results in a block from `encode_results`."""
    descriptions, body = msgspec.msgpack.decode(
        zstd.decompress(block), type=tuple[list[msgspec.Raw], msgspec.Raw]
    )
    dtypes = [_decode_dtype(bytes(description)) for description in descriptions]

    def decode_array(_: type, value: tuple[int, list[int], bytes]) -> object:
        dtype_index, shape, data = value
        # The kernels are compiled for writable arrays.
        return np.ndarray(shape, dtypes[dtype_index], bytearray(data))

    stored = msgspec.msgpack.decode(body, type=list[StoredResult], dec_hook=decode_array)
    return [_decode_result(result) for result in stored]


def _encode_result(result: Result) -> StoredResult:
    return StoredResult(
        frame=result.frame,
        t_s=result.t_s,
        capture=encode_capture(result.capture),
        view=_encode_view(result.view),
        tracks=_encode_tracks(result.tracks),
        motility=_encode_motility(result.motility),
        look=None if result.image_quality is None else _encode_quality(result.image_quality),
        readings=tuple(map(_encode_fluorescence, result.readings)),
        picture=None if result.thumbnail is None else _encode_thumbnail(result.thumbnail),
        findings=tuple(map(_encode_finding, result.findings)),
        plugins=result.plugin_descriptions,
        repeats=result.repeat_count or msgspec.UNSET,
        flagella=tuple(map(encode_flagella, result.flagella)) or msgspec.UNSET,
    )


def _decode_result(stored: StoredResult) -> Result:
    return Result(
        frame=stored.frame,
        t_s=stored.t_s,
        capture=decode_capture(stored.capture),
        view=_decode_view(stored.view),
        tracks=_decode_tracks(stored.tracks),
        motility=_decode_motility(stored.motility),
        image_quality=None if stored.look is None else _decode_quality(stored.look),
        readings=tuple(map(_decode_fluorescence, stored.readings)),
        thumbnail=None if stored.picture is None else _decode_thumbnail(stored.picture),
        findings=tuple(map(_decode_finding, stored.findings)),
        plugin_descriptions=stored.plugins,
        repeat_count=stored.repeats or 0,
        flagella=tuple(map(decode_flagella, stored.flagella or ())),
    )


def encode_capture(capture: Capture) -> StoredCapture:
    """Convert acquisition settings to their stored form."""
    return StoredCapture(
        um_per_px=capture.um_per_px,
        roi_px=capture.roi_px,
        binning=capture.binning,
        stage_um=capture.stage_um,
        exposure_ms=capture.exposure_ms,
        line_time_s=capture.line_time_s,
        bit_depth=capture.bit_depth,
    )


def decode_capture(stored: StoredCapture) -> Capture:
    """Convert stored acquisition settings to their in-memory form."""
    return Capture(
        um_per_px=stored.um_per_px,
        roi_px=stored.roi_px,
        binning=stored.binning,
        stage_um=stored.stage_um,
        exposure_ms=stored.exposure_ms,
        line_time_s=stored.line_time_s,
        bit_depth=stored.bit_depth,
    )


def _encode_view(view: View) -> StoredView:
    return StoredView(
        field=view.field,
        settled=view.settled,
        change=view.change,
        size_um=view.size_um,
        fault=view.fault,
        excluded_um2=dict(view.excluded_um2),
        selected=view.is_selected,
    )


def _decode_view(stored: StoredView) -> View:
    return View(
        field=stored.field,
        settled=stored.settled,
        change=stored.change,
        size_um=stored.size_um,
        fault=stored.fault,
        excluded_um2=stored.excluded_um2,
        is_selected=stored.selected,
    )


def _encode_tracks(tracks: Tracks) -> StoredTracks:
    return StoredTracks(
        id=tracks.id,
        slot=tracks.slot,
        xy_um=tracks.xy_um,
        t_s=tracks.t_s,
        measured=tracks.measured,
        coasting=tracks.coasting,
        confirmed=tracks.confirmed,
        is_cell=tracks.is_cell,
        visible=tracks.visible,
        is_candidate=tracks.is_candidate,
        axis_rad=tracks.axis_rad,
        tail_state=tracks.tail_state,
    )


def _decode_tracks(stored: StoredTracks) -> Tracks:
    return Tracks(
        id=stored.id,
        slot=stored.slot,
        xy_um=stored.xy_um,
        t_s=stored.t_s,
        measured=stored.measured,
        coasting=stored.coasting,
        confirmed=stored.confirmed,
        is_cell=stored.is_cell,
        visible=stored.visible,
        is_candidate=stored.is_candidate,
        axis_rad=stored.axis_rad,
        tail_state=stored.tail_state,
    )


def _encode_motility(motility: MotilityUpdate) -> StoredMotility:
    return StoredMotility(
        grade=motility.grade,
        windows=_WINDOW_SCHEMA.encode(motility.windows),
        ended=_TRACK_SCHEMA.encode(motility.ended_tracks),
        drift_um_s=motility.drift_um_s,
    )


def _decode_motility(stored: StoredMotility) -> MotilityUpdate:
    return MotilityUpdate(
        grade=stored.grade,
        windows=_WINDOW_SCHEMA.decode(stored.windows),
        ended_tracks=_TRACK_SCHEMA.decode(stored.ended),
        drift_um_s=stored.drift_um_s,
    )


def _encode_quality(quality: ImageQuality) -> StoredQuality:
    head_length_ratio = quality.head_length_ratio
    return StoredQuality(
        size=quality.size_ratio,
        crisp=quality.is_pixel_limited,
        saturated=quality.saturated_area_ratio,
        clumped=quality.clumped_fraction,
        out_of_focus=quality.is_out_of_focus,
        head_length_ratio=None if math.isnan(head_length_ratio) else head_length_ratio,
    )


def _decode_quality(stored: StoredQuality) -> ImageQuality:
    head_length_ratio = stored.head_length_ratio
    return ImageQuality(
        size_ratio=stored.size,
        is_pixel_limited=stored.crisp,
        saturated_area_ratio=stored.saturated,
        clumped_fraction=stored.clumped,
        is_out_of_focus=stored.out_of_focus,
        head_length_ratio=math.nan if head_length_ratio is None else head_length_ratio,
    )


def _encode_fluorescence(fluorescence: FluorescenceReading) -> StoredFluorescence:
    return StoredFluorescence(
        channel=fluorescence.channel,
        t_s=fluorescence.t_s,
        id=fluorescence.id,
        intensity=fluorescence.intensity,
        background=fluorescence.background,
        status=fluorescence.status,
    )


def _decode_fluorescence(stored: StoredFluorescence) -> FluorescenceReading:
    return FluorescenceReading(
        channel=stored.channel,
        t_s=stored.t_s,
        id=stored.id,
        intensity=stored.intensity,
        background=stored.background,
        status=stored.status,
    )


def _encode_thumbnail(thumbnail: Thumbnail) -> StoredThumbnail:
    return StoredThumbnail(
        pixels=thumbnail.pixels,
        left_px=thumbnail.left_px,
        top_px=thumbnail.top_px,
        width_px=thumbnail.width_px,
        height_px=thumbnail.height_px,
    )


def _decode_thumbnail(stored: StoredThumbnail) -> Thumbnail:
    return Thumbnail(
        pixels=stored.pixels,
        left_px=stored.left_px,
        top_px=stored.top_px,
        width_px=stored.width_px,
        height_px=stored.height_px,
    )


def _encode_finding(finding: Finding) -> StoredFinding:
    return StoredFinding(
        values=finding.values,
        id=finding.id,
        cells=finding.cells,
        outlines_px=finding.outlines_px,
        analyser=finding.analyser,
        frame=finding.frame,
        t_s=finding.t_s,
        field=finding.field,
        fault=finding.fault,
    )


def _decode_finding(stored: StoredFinding) -> Finding:
    return Finding(
        values=stored.values,
        id=stored.id,
        cells=stored.cells,
        outlines_px=stored.outlines_px,
        analyser=stored.analyser,
        frame=stored.frame,
        t_s=stored.t_s,
        field=stored.field,
        fault=stored.fault,
    )


@functools.cache
def _encode_dtype(dtype: np.dtype[Any]) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(dtype_to_descr(dtype)))


@functools.lru_cache(64)
def _decode_dtype(description: bytes) -> np.dtype[Any]:
    dtype: np.dtype[Any] = descr_to_dtype(msgspec.msgpack.decode(description))
    if dtype.hasobject:  # Its bytes would be interpreted as pointers.
        raise FileFormatError("The run holds an array of objects, which livetrack never writes.")
    return dtype
