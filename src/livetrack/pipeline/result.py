"""The output of the pipeline for one frame."""

from dataclasses import dataclass, field

import numpy as np

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, IntArray, UInt8Array
from livetrack.core.findings import Finding, FindingValue
from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.errors import ConfigurationError
from livetrack.flagellum.records import FlagellumTraces, Waveform
from livetrack.measure.records import FluorescenceReading, ImageQuality, Thumbnail
from livetrack.motility.records import LATEST_WINDOW_COLUMNS, MotilityUpdate

LIVE_ONLY = {"stored": False}
"""Metadata of a field that only rules and viewers use, and that runs do not store."""


@dataclass(frozen=True, slots=True)
class Cells:
    """The cells of a frame, as the stream publishes them."""

    id: IntArray
    x_px: FloatArray
    y_px: FloatArray
    grade: UInt8Array
    """Codes of `livetrack.motility.grades.GRADES`."""
    coasting: BoolArray

    def __len__(self) -> int:
        return len(self.id)


@dataclass(frozen=True, slots=True)
class Result:
    """The analysis of one frame. It shares no memory with the frame or with later results."""

    frame: int
    t_s: float
    capture: Capture
    view: View
    tracks: Tracks
    motility: MotilityUpdate
    image_quality: ImageQuality | None = None
    """Present in a few frames per second."""
    readings: tuple[FluorescenceReading, ...] = ()
    """One for each plane of this frame whose fluorescence was measured."""
    thumbnail: Thumbnail | None = None
    """Present in one frame per field."""
    kinematics: Float32Array | None = field(default=None, metadata=LIVE_ONLY)
    """For each row of `tracks`, the `LATEST_WINDOW_COLUMNS` of its latest window."""
    intensities: dict[str, Float32Array] = field(default_factory=dict, metadata=LIVE_ONLY)
    """By channel, each row's latest valid intensity, which may be from an earlier frame."""
    findings: tuple[Finding, ...] = ()
    """Analyser output that arrived with this frame. In a live run it refers to earlier frames."""
    latest_findings: dict[str, Finding] = field(default_factory=dict, metadata=LIVE_ONLY)
    """By analyser, its latest finding for this field."""
    plugin_descriptions: dict[str, str] = field(default_factory=dict)
    """By plugin name, the description of the model in use."""
    repeat_count: int = 0
    """Number of repeated images that were discarded directly before this frame."""
    flagella: tuple[FlagellumTraces, ...] = ()
    """The traces of this frame, if enabled. In a live run, those of 0 or more earlier frames."""
    waveforms: dict[int, Waveform] = field(default_factory=dict, metadata=LIVE_ONLY)
    """By track id, the measures of the most recent traces."""

    @property
    def cells(self) -> Cells:
        """The confirmed cells in view, in sensor pixels."""
        rows = self.tracks.cell_mask.nonzero()[0]
        xy_px = self.capture.sample_to_sensor(self.tracks.xy_um.take(rows, axis=0))
        return Cells(
            id=self.tracks.id[rows],
            x_px=xy_px[:, 0],
            y_px=xy_px[:, 1],
            grade=self.motility.grade[rows],
            coasting=self.tracks.coasting[rows],
        )

    def latest(self, name: str) -> Float32Array:
        """Return one of `LATEST_WINDOW_COLUMNS` for each of `cells`, or NaN where undefined."""
        if name not in LATEST_WINDOW_COLUMNS:
            raise ConfigurationError(
                f"There is no measure {name!r}; set `name` to one of: "
                f"{', '.join(LATEST_WINDOW_COLUMNS)}."
            )
        column = LATEST_WINDOW_COLUMNS.index(name)
        return self._select_cells(None if self.kinematics is None else self.kinematics[:, column])

    def intensity(self, channel: str) -> Float32Array:
        """Return the latest valid intensity in `channel` for each of `cells`, or NaN if none."""
        return self._select_cells(self.intensities.get(channel))

    def get_flagellum_measure(self, name: str) -> FloatArray:
        """Return a numeric field of `Waveform` for each of `cells`, or NaN where unknown."""
        unknown = Waveform("untraced")
        cell_ids = self.tracks.id[self.tracks.cell_mask].tolist()
        waveforms = (self.waveforms.get(track_id, unknown) for track_id in cell_ids)
        return np.array([getattr(waveform, name) for waveform in waveforms], float)

    def get_finding_value(self, name: str) -> FindingValue:
        """Return the latest field-level value of an analyser, such as `classes.slp_pct`."""
        analyser, _, key = name.partition(".")
        return self.latest_findings.get(analyser, Finding()).values.get(key)

    def get_finding_column(self, name: str) -> list[FindingValue]:
        """Return an analyser's latest value, such as `classes.class`, for each of `cells`."""
        analyser, _, key = name.partition(".")
        finding = self.latest_findings.get(analyser, Finding())
        values_by_id = dict(zip(finding.id, finding.cells.get(key, ()), strict=False))
        cell_ids = self.tracks.id[self.tracks.cell_mask].tolist()
        return [values_by_id.get(track_id) for track_id in cell_ids]

    def _select_cells(self, column: Float32Array | None) -> Float32Array:
        is_cell = self.tracks.cell_mask
        return np.full(is_cell.sum(), np.nan, np.float32) if column is None else column[is_cell]
