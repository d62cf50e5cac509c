"""The keys that summary.json has only for a laboratory's sample. Times are in ISO 8601."""

from typing import Any, TypedDict


class LogEntryValues(TypedDict):
    """One logged change of a sample."""

    time: str
    operator: str
    revision: int
    """The revision that the change produced; 0 before the sample was finished."""
    change: str


class Measurement(TypedDict):
    """A result of another analysis of the sample, such as its morphology."""

    key: str
    label: str
    value: float | None
    unit: str
    ci95: list[float] | None
    cell_count: float | None


class Attachment(TypedDict):
    """The results of one other analysis of the sample."""

    title: str
    measurements: list[Measurement]
    warnings: list[str]
    section_file: str | None
    """Name of the HTML fragment for the report, in the sample's directory."""


class LowCount(TypedDict):
    """The result of a search for rare spermatozoa."""

    sperm_count: int
    """Number of tracks that count as spermatozoa."""
    motile_count: int
    """Number of those that are motile."""
    ungraded_count: int
    """Number of those that were seen too briefly to grade, and may be motile."""
    pending_count: int
    """Number of cells and candidates that the operator has neither confirmed nor rejected."""
    volume_nl: float | None
    """Examined volume of undiluted semen. None without a chamber depth, as are the following."""
    per_ml: float | None
    upper_limit_per_ml: float | None
    """Upper end of the exact two-sided 95% Poisson interval."""


class BeadCheck(TypedDict):
    """The comparison of a bead count with the target of its lot."""

    lot: str
    target_million_ml: float
    tolerance_pct: float
    deviation_pct: float | None
    """None without a concentration, as is `passed`."""
    passed: bool | None


class BreedingResult(TypedDict):
    """The release decision and the dilution of an ejaculate for insemination."""

    passed: bool | None
    """None if no limit failed, but a result that a limit requires is missing."""
    failed_limits: list[str]
    """Keys of the results that are below their pass limit."""
    limits: dict[str, float]
    """The pass limit of each result that has one."""
    dose_count: int | None
    """None without a concentration, a volume or graded cells."""
    extender_ml: float | None
    """Volume to add to the whole ejaculate. None if it is too dilute for the dose volume."""


class SampleKeys(TypedDict, total=False):
    """The keys that only the summary of a laboratory's sample has."""

    record: dict[str, Any]
    """The details that the operator entered, as the JSON form of a `SampleRecord`."""
    analysed_at: str
    """Time at which the sample was registered."""
    revision: int
    """0 until the sample is finished."""
    log: list[LogEntryValues]
    """Every change, in order."""
    attachments: list[Attachment]
    """Results of other analyses."""
    low_count: LowCount
    """Present if the record's `kind` is `low_count`."""
    bead_check: BeadCheck
    """Present if the record has a bead lot."""
    breeding: BreedingResult
    """Present if the record has a breeding plan."""
