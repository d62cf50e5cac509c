"""The types of summary.json. Values are plain JSON values, and None where they are undefined."""

from typing import Any, Literal, NotRequired, TypedDict

from livetrack.core.response_summary import DirectionSummary, MarkEntry, ResponseEntry
from livetrack.core.sample_summary import SampleKeys
from livetrack.core.view import AreaCause

type PercentageKey = Literal["motile_pct", "progressive_pct", "non_progressive_pct", "immotile_pct"]
type EstimateKey = Literal[PercentageKey, "concentration_million_ml"]
"""The key of a result that has a confidence interval."""
type ExclusionCause = Literal[
    "motion",
    "focus",
    "light",
    "dark",
    "overexposed",
    "frozen",
    "gap",
    "slow",
    "empty",
    "brief_field",
    "selected",
]
"""A reason for which time enters no statistic."""
type AreaExclusionCause = Literal[AreaCause, "overlap"]
"""A reason for which a part of the fields' area is not counted."""
type CorrectionEntry = TrackCorrectionEntry | AddedCellEntry

PERCENTAGE_KEYS: dict[str, PercentageKey] = {
    "motile": "motile_pct",
    "progressive": "progressive_pct",
    "non_progressive": "non_progressive_pct",
    "immotile": "immotile_pct",
}
"""The key of each grade group's percentage."""
ESTIMATE_KEYS: tuple[EstimateKey, ...] = (*PERCENTAGE_KEYS.values(), "concentration_million_ml")


class QualityFlagEntry(TypedDict):
    """A condition that makes a result unreliable."""

    code: str
    """Stable identifier, for programs."""
    message: str
    """The cause and the remedy."""


class FieldEntry(TypedDict):
    """The results of one field of view. Counts of objects are means per frame."""

    field: int
    """Index of the field in its recording."""
    start_s: float
    """Time of the first settled frame."""
    duration_s: float
    """Time for which the field was settled."""
    frames: int
    """Number of settled frames."""
    area_um2: float | None
    """Observed area. None for tracks that were imported without an image size."""
    excluded_um2: NotRequired[dict[AreaCause, float]]
    """The remaining area of the image, by cause. Absent if there is none."""
    weight: NotRequired[float]
    """Factor on its counts and area in the sample, if other fields show the same area."""
    cells: float
    """Number of cells."""
    by_grade: dict[str, float]
    """Number of cells by grade name. Empty if no cell has a grade."""
    persistence: float
    """Fraction of the duration for which a typical progressive cell stayed in view."""
    brief_cells: float
    """Cells that were tracked too briefly to grade."""
    obscured_cells: float
    """Cells that were undetected or merged with another object."""
    debris: float
    """Number of objects that were rejected as debris."""
    drift_um_s: float
    """Mean speed of the drift."""
    flow_um_s: NotRequired[list[float]]
    """Mean velocity of the drift along the image's x and y. Older results lack it."""
    hyperactivated_pct: float | None
    """Percentage of hyperactivated cells."""
    kinematics: dict[str, float | None]
    """Means over the windows of the motile cells, by column name."""
    recording: str | None
    """Name of the field's recording."""
    number: NotRequired[int]
    """In a laboratory's sample, the field's permanent number, from 1."""
    replicate: NotRequired[int]
    """In a laboratory's sample, the field's replicate, from 1."""
    folder: NotRequired[str]
    """In a laboratory's sample, the subdirectory that has the field's tables."""


class Percentages(TypedDict):
    """The cell count and motility of some fields. Percentages are None without graded cells."""

    cells_counted: float
    """Sum of the fields' mean cell counts, each times its `weight`."""
    motile_pct: float | None
    """Progressive and non-progressive cells."""
    progressive_pct: float | None
    """Progressive cells."""
    non_progressive_pct: float | None
    """Motile cells that are not progressive."""
    immotile_pct: float | None
    """Immotile cells."""


class ReplicateEntry(Percentages):
    """The results of one replicate."""

    fields: int
    """Number of fields."""
    concentration_million_ml: NotRequired[float | None]
    """Concentration from these fields alone. Earlier versions omit it."""


class ReplicateAgreement(TypedDict):
    """The comparison of the replicates, for the pair that agrees least."""

    on: PercentageKey
    """The compared percentage, which is that of the most frequent motility class."""
    difference: float
    """Difference in percentage points."""
    limit: float
    """Largest acceptable `difference`."""
    agree: bool
    """Whether `difference` is at most `limit`."""


class CountAgreement(TypedDict):
    """The comparison of the replicates' cell counts, for the pair that agrees least."""

    difference: float
    """Difference of the counts, after both are scaled to the mean of the two examined areas."""
    limit: float
    """Largest acceptable `difference`. For equal areas, 1.96 times the root of the counts' sum."""
    agree: bool
    """Whether `difference` is at most `limit`."""


class ReferenceComparison(TypedDict):
    """The comparison of an estimate with its reference limit."""

    value: NotRequired[float]
    """The compared value. Earlier versions omit it."""
    lower_limit: float
    """The limit, in the unit of the estimate."""
    below: bool
    """Whether the estimate is below the limit."""
    limit_within_ci95: bool
    """Whether the estimate's 95% interval contains the limit."""


class FastCellEntry(TypedDict):
    """A cell with a high sustained speed."""

    track_id: int
    """As in tracks.csv."""
    sustained_um_s: float
    """Mean speed between positions about 4 s apart."""
    duration_s: float
    """Duration of the track."""


class ImageQualityMeans(TypedDict):
    """Means over the in-focus measurements of image quality."""

    size: float | None
    """Size of the objects relative to a head."""
    saturated: float | None
    """Saturated area per detection, divided by the area of a head."""
    clumped: float | None
    """Fraction of the heads that are in clumps."""


class ImageQualitySummary(ImageQualityMeans):
    """The image quality of a recording."""

    out_of_focus_s: float
    """Time that was excluded as out of focus."""


class PictureEntry(TypedDict):
    """The thumbnail of a field. Its extent is in sensor pixels."""

    field: int
    """Index of the field."""
    file: str
    """Name of the PNG file in the results directory."""
    frame: int
    """Index of the frame."""
    t_s: float
    """Time of the frame."""
    left_px: float
    """Left edge."""
    top_px: float
    """Top edge."""
    width_px: float
    """Width."""
    height_px: float
    """Height."""
    um_per_px: float
    """Size of a sensor pixel."""
    stage_um: list[float]
    """Stage position, as `[x, y]`."""


class BleachingEstimate(TypedDict):
    """The exponential decay of a channel's intensity."""

    rate_per_s: float | None
    """The k of exp(−kt). None with too few tracks, or if the intensity scale changed."""
    ci95: list[float] | None
    """95% interval of the rate, as `[low, high]`."""
    half_life_s: float | None
    """None unless the interval is above 0."""


class ChannelSummary(TypedDict):
    """The fluorescence of one channel. Tracks are weighted by their frames."""

    tracks: int
    """Number of tracks that have an intensity."""
    mean: float | None
    """Mean intensity."""
    status_pct: dict[str, float | None]
    """Percentage of the readings by status. The values are None without readings."""
    by_grade: dict[str, float | None]
    """Mean intensity by grade name."""
    correlation: dict[str, float | None]
    """Pearson's r of the intensity with each speed, by column name."""
    bleaching: BleachingEstimate
    """Decay of the intensity."""
    column: str
    """The channel's column in tracks.csv."""


class TrackCorrectionEntry(TypedDict):
    """A reviewer's reclassification of a track."""

    action: Literal["excluded", "restored", "regraded"]
    """Whether the track counts as debris, as a cell, or with another grade."""
    grade: NotRequired[str]
    """The new grade of a regraded track."""
    track_id: int
    """The corrected track."""
    applied: bool
    """False if no track has this id."""


class AddedCellEntry(TypedDict):
    """A stationary cell that a reviewer added."""

    action: Literal["added"]
    """Distinguishes this entry from a `TrackCorrectionEntry`."""
    grade: NotRequired[str]
    """The cell's grade, if the reviewer changed it from immotile."""
    track_id: int | None
    """The cell's new id; None unless `applied`."""
    applied: bool
    """False if the position is in no counted field."""
    field: int
    """Index of the field."""
    x_px: float
    """Horizontal position in sensor pixels."""
    y_px: float
    """Vertical position in sensor pixels."""


class CandidateEntry(TypedDict):
    """A head-like object that is not counted, at its first detection as a candidate."""

    track_id: int
    """The id with which a correction confirms or rejects it."""
    field: int
    """Index of the field."""
    frame: int
    """Index of the frame."""
    t_s: float
    """Time of the frame."""
    x_px: float
    """Horizontal position in sensor pixels."""
    y_px: float
    """Vertical position in sensor pixels."""


class Concentration(TypedDict):
    """The concentration, which requires a depth, and the totals, which also require a volume."""

    concentration_million_ml: float | None
    """Concentration of the undiluted sample."""
    total_million: float | None
    """Number of cells in the sample."""
    total_motile_million: float | None
    """Number of motile cells in the sample."""
    total_progressive_million: float | None
    """Number of progressive cells in the sample."""


class Assessment(Percentages, Concentration):
    """The results that are computed from the counts of a sample's fields."""

    percentages_of: Literal["all cells", "stained cells"]
    """The population to which the percentages refer."""
    scheme: str
    """Name of the grading scheme."""
    grade_pct: dict[str, float | None]
    """Percentage of cells by grade name."""
    hyperactivated_pct: float | None
    """Percentage of hyperactivated cells."""
    kinematics: dict[str, float | None]
    """Means over the windows of the motile cells, by column name."""
    ci95: dict[EstimateKey, list[float] | None]
    """95% interval of each estimate, as `[low, high]`."""
    effective_cells: dict[PercentageKey, float | None]
    """Effective cell count of each percentage's interval."""
    replicates: list[ReplicateEntry]
    """Empty if the fields do not match the planned replicates."""
    agreement: ReplicateAgreement | None
    """None with fewer than two replicates that have graded cells."""
    count_agreement: NotRequired[CountAgreement | None]
    """None with fewer than two replicates, or without areas. Earlier versions omit it."""
    reference: dict[str, ReferenceComparison]
    """An entry for each defined result that has a reference limit."""
    examined_volume_nl: NotRequired[float | None]
    """Volume of undiluted semen in the counted fields. Earlier versions omit it."""
    analysed_late: NotRequired[bool]
    """Whether reference limits apply and the sample's age exceeds 60 min."""


class FlaggedAssessment(Assessment):
    """An assessment with its warnings."""

    flags: list[QualityFlagEntry]
    """The quality flags."""


class _RecordingKeys(TypedDict, total=False):
    """The keys that the summary of a recording has, and a pooled summary lacks."""

    recording: str | None
    """Path or name of the recording."""
    lost_frames: int
    """Number of frames that were not analysed."""
    repeated_frames: int
    """Number of frames that were excluded as copies of the previous image."""
    duration_s: float | None
    """Time from the first frame to the last."""
    size_px: list[int] | None
    """Size of the first frame, as `[width, height]`."""
    change_per_minute: dict[str, float | None]
    """Slopes of the time course, by column name."""
    fastest_cells: list[FastCellEntry]
    """The cells with the highest sustained speeds."""
    image: ImageQualitySummary
    """The image quality."""
    pictures: list[PictureEntry]
    """The thumbnails of the fields."""
    fluorescence: dict[str, ChannelSummary]
    """Statistics by channel name."""
    channel_ratio: float | None
    """Ratio of the intensities of fluorescence.ratio, over the tracks that have both."""
    marks: list[MarkEntry]
    """The marks and phases, in order of time."""
    responses: list[ResponseEntry]
    """The measures before and after each mark."""
    direction: DirectionSummary | None
    """None with fewer than five progressive tracks."""
    corrections: list[CorrectionEntry]
    """A reviewer's corrections."""
    candidates: list[CandidateEntry]
    """The unconfirmed candidates."""
    plugins: dict[str, str]
    """Each active plugin's model and provider, by name."""


class _PooledKeys(TypedDict, total=False):
    """The keys that only a pooled summary has."""

    recordings: list[str | None]
    """The `recording` of each pooled summary."""
    folders: list[str]
    """Names of the recordings' results directories."""


class SummaryMetadata(_RecordingKeys, _PooledKeys, SampleKeys):
    """The description of the input, with the optional keys of a summary."""

    complete: bool
    """False if the analysis stopped early, or a sample's recordings are missing."""
    frames: int
    """Number of analysed frames."""
    fps: float | None
    """Frame rate. None if it is unknown, or if pooled recordings differ."""
    um_per_px: float | None
    """Pixel size. None if it is unknown, or if pooled recordings differ."""
    cells_per_frame: float | None
    """Mean over the counted frames."""
    excluded_s: NotRequired[dict[ExclusionCause, float]]
    """Time that enters no statistic, by cause. Absent if a pooled result predates this key."""
    excluded_area_pct: NotRequired[dict[AreaExclusionCause, float]]
    """Share of the fields' images that is not counted, by cause. Earlier versions omit it."""
    candidate_count: NotRequired[int]
    """Number of unconfirmed candidates, which count as debris. Earlier versions omit it."""


class Summary(SummaryMetadata, FlaggedAssessment):
    """The contents of summary.json, for a recording or a pooled sample."""

    fields: list[FieldEntry]
    """The counted fields, in order of acquisition."""
    preset: dict[str, Any]
    """Every setting, as the JSON form of a `Preset`."""
    livetrack: str
    """Version of livetrack."""
    notice: str
    """The research-use notice."""
