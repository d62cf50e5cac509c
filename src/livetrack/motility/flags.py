"""Quality flags of recordings, samples and the live view.

The messages are stored in results and read by technicians. They use laboratory terms, and name no
option or setting.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from livetrack.core.flags import QualityFlag
from livetrack.core.frame import Frame
from livetrack.core.summary import AreaExclusionCause, Assessment, ExclusionCause, SummaryMetadata
from livetrack.core.timing import IntervalTimer
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.motility.aggregation import FieldCount
from livetrack.motility.kinematics import compute_min_beat_fps, compute_min_path_fps
from livetrack.motility.parameters import FLAGS
from livetrack.motility.reference import MAX_MINUTES_SINCE_COLLECTION
from livetrack.motility.settings import MotilitySettings
from livetrack.motility.timeline import count_exposures

MIN_CELLS_PER_REPLICATE = 200
"""The count that the WHO manual requires in each of two replicates."""
MAX_FRAME_INTERVAL_S = 0.55
"""Nothing is measured after a longer interval, because the tracker loses or swaps swimmers."""


class Exclusion(NamedTuple):
    """The description of a cause of excluded time."""

    label: str
    advice: str


EXCLUSIONS: dict[ExclusionCause, Exclusion] = {
    "motion": Exclusion("moving view", "Wait until the stage and any flow have stopped."),
    "focus": Exclusion("out of focus", "Focus on the heads before recording."),
    "light": Exclusion("changing light", "Keep the illumination constant."),
    "dark": Exclusion("no light", "Check the lamp and the shutter."),
    "overexposed": Exclusion("overexposed", "Reduce the illumination or the exposure time."),
    "frozen": Exclusion("frozen image", "Check the camera and its driver."),
    "gap": Exclusion("no frames", "Unless it was paused, check the camera and the disk."),
    "slow": Exclusion("frame rate too low", "Record at 6 fps or more."),
    "empty": Exclusion("empty view", "Check the lamp and the focus."),
    "brief_field": Exclusion("field shown too briefly", "Record each field for at least 1 s."),
    "selected": Exclusion(
        "acquisition adapted to one cell",
        "The cell's track is in the tables, but does not represent the sample.",
    ),
}
_AREA_LABELS: dict[AreaExclusionCause, str] = {
    "mask": "masked",
    "unlit": "not lit",
    "obstructed": "obstructed",
    "focus": "out of focus",
    "overlap": "shown by several fields",
}
OVEREXPOSED_FLAG = QualityFlag(
    "saturated",
    "The background is overexposed, so nothing was measured in that time. Reduce the illumination "
    "or the exposure time.",
)


def format_cell_count(cell_count: float) -> str:
    """Format a mean count, rounded down so that it agrees with the limits, but never to 0."""
    return f"{cell_count:.1g}" if 0 < cell_count < 1 else f"{int(cell_count):,}"


def format_excluded_times(excluded_s: Mapping[ExclusionCause, float]) -> str:
    """Format a summary's `excluded_s`, with the longest time first."""
    causes = sorted(excluded_s, key=excluded_s.__getitem__, reverse=True)
    return "; ".join(f"{excluded_s[cause]:,.2f} s {EXCLUSIONS[cause].label}" for cause in causes)


def format_excluded_areas(excluded_pct: Mapping[AreaExclusionCause, float]) -> str:
    """Format a summary's `excluded_area_pct`, with the largest area first."""
    causes = sorted(excluded_pct, key=excluded_pct.__getitem__, reverse=True)
    return "; ".join(f"{excluded_pct[cause]:.1f}% {_AREA_LABELS[cause]}" for cause in causes)


def iter_recording_flags(
    summary: SummaryMetadata, settings: MotilitySettings
) -> Iterator[QualityFlag]:
    """Yield the flags about the completeness and the frame rate of one recording."""
    if not summary["complete"]:
        yield QualityFlag(
            "incomplete", f"The analysis stopped early, after {summary['frames']:,} frames."
        )
    yield from _iter_frame_flags(
        settings,
        analysed_count=summary["frames"],
        lost_count=summary["lost_frames"],
        fps=summary["fps"],
    )
    if repeated_count := summary["repeated_frames"]:
        yield QualityFlag(
            "repeated_frames",
            f"{repeated_count:,} of {repeated_count + summary['frames']:,} frames repeated the "
            "previous image, and were excluded. The camera froze, or is slower than the video.",
        )
    excluded_s = summary["excluded_s"]
    total_s = sum(excluded_s.values())
    if settings.enabled and total_s > FLAGS.max_excluded_fraction * (summary["duration_s"] or 0):
        cause = max(excluded_s, key=excluded_s.__getitem__)
        yield QualityFlag(
            "excluded_time",
            f"{total_s:,.1f} s were excluded, mostly for this reason: {EXCLUSIONS[cause].label}. "
            f"{EXCLUSIONS[cause].advice}",
        )


def iter_sample_flags(summary: Assessment, fields: Sequence[FieldCount]) -> Iterator[QualityFlag]:
    """Yield the flags about the counts in `summary`, which is the assessment of `fields`."""
    cell_count = summary["cells_counted"]
    if summary.get("analysed_late"):
        yield QualityFlag(
            "analysed_late",
            f"Analysed more than {MAX_MINUTES_SINCE_COLLECTION} min after collection. Motility "
            "declines with time, so the reference limits may not apply.",
        )
    if not fields:
        yield QualityFlag(
            "no_field",
            "No field could be measured. Each must be stationary, in focus and correctly exposed "
            "for at least 1 s.",
        )
    elif not cell_count:
        yield _create_no_cells_flag(sum(field.debris for field in fields) / len(fields))
    else:
        yield from _iter_replicate_flags(summary, len(fields))
        kinematics = summary["kinematics"]
        if kinematics["alh_max_um"] is not None and kinematics["bcf_hz"] is None:
            yield QualityFlag(
                "fast_beat",
                "Some cells beat too fast for this frame rate, so BCF and possibly ALH are not "
                "reported. Record at a higher rate.",
            )
        cell_count = sum(field.cells for field in fields)  # Including those in shared areas.
        area_um2 = sum(field.area_um2 or 0 for field in fields) / len(fields)
        yield from _iter_tracking_flags(
            is_dense=_is_dense(cell_count / len(fields), area_um2),
            obscured_fraction=sum(field.obscured_cells for field in fields) / cell_count,
            ungraded_fraction=sum(field.brief_cells for field in fields) / cell_count,
            drift_um_s=max(field.drift_um_s for field in fields),
        )


class _CountSample(NamedTuple):
    t_s: float
    exposure_count: int
    analysed_count: int
    cell_count: int
    obscured_count: int
    debris_count: int


class RollingFlags:
    """The flags of the live view, from track counts sampled over the last few settled seconds."""

    def __init__(self, settings: MotilitySettings) -> None:
        self._settings = settings
        self._samples: deque[_CountSample] = deque(maxlen=FLAGS.max_sample_count)
        self._analysed_count = self._exposure_count = 0
        self._previous_index: int | None = None
        self._view: View | None = None
        self._sample_timer = IntervalTimer()

    def add_frame(self, frame: Frame, tracks: Tracks, view: View, is_steady: bool) -> None:
        """Count an analysed frame.

        Args:
            frame: The frame. Gaps in the sequence of indices are lost frames.
            tracks: The frame's tracks.
            view: State of the field of view.
            is_steady: If false, all earlier samples are discarded.
        """
        self._analysed_count += 1
        if self._previous_index is not None:
            index_step = frame.index - self._previous_index
            self._exposure_count += count_exposures(index_step, frame.repeat_count)
        self._previous_index = frame.index
        self._view = view
        if not is_steady:
            self._samples.clear()
        elif not frame.uncertain and self._sample_timer.restart_if_expired(
            frame.t_s, FLAGS.sample_interval_s
        ):
            is_cell = tracks.cell_mask
            self._samples.append(
                _CountSample(
                    t_s=frame.t_s,
                    exposure_count=self._exposure_count,
                    analysed_count=self._analysed_count,
                    cell_count=int(np.count_nonzero(is_cell)),
                    obscured_count=int(np.count_nonzero(is_cell & ~tracks.measured)),
                    debris_count=int(np.count_nonzero(tracks.confirmed & ~tracks.is_cell)),
                )
            )

    def get_flags(self, drift_um_s: float) -> list[QualityFlag]:
        """Return those flags of a summary that can be determined from the current field."""
        samples = self._samples
        if self._view is not None and self._view.fault == "overexposed":
            return [OVEREXPOSED_FLAG]
        if self._view is None or len(samples) < FLAGS.min_sample_count:
            return []
        first, last = samples[0], samples[-1]
        acquired_count = last.exposure_count - first.exposure_count
        analysed_count = last.analysed_count - first.analysed_count
        flags = list(
            _iter_frame_flags(
                self._settings,
                analysed_count=analysed_count,
                lost_count=acquired_count - analysed_count,
                fps=acquired_count / (last.t_s - first.t_s),
            )
        )
        cell_count = sum(sample.cell_count for sample in samples)
        if cell_count > len(samples) / 2 or last.cell_count:
            flags += _iter_tracking_flags(
                is_dense=_is_dense(cell_count / len(samples), self._view.observed_um2),
                obscured_fraction=sum(sample.obscured_count for sample in samples) / cell_count,
                ungraded_fraction=0.0,
                drift_um_s=drift_um_s,
            )
        else:
            debris_count = sum(sample.debris_count for sample in samples)
            flags.append(_create_no_cells_flag(debris_count / len(samples)))
        return flags


def _iter_frame_flags(
    settings: MotilitySettings, *, analysed_count: int, lost_count: int, fps: float | None
) -> Iterator[QualityFlag]:
    acquired_count = analysed_count + lost_count
    if lost_count > FLAGS.max_lost_fraction * acquired_count:
        yield QualityFlag(
            "lost_frames",
            f"{lost_count:,} of {acquired_count:,} frames were lost. Reduce the frame rate or the "
            "image size, or check that no file is missing.",
        )
    if not (settings.enabled and fps):
        return
    if 1 / fps > MAX_FRAME_INTERVAL_S:
        yield QualityFlag(
            "slow_frame_rate",
            f"Frame rate too low to track cells ({fps:.3g} fps), so nothing was measured. Record "
            "at 6 fps or more, or correct the frame rate if it is not the camera's.",
        )
    elif fps < (min_fps := compute_min_beat_fps(settings.max_beat_hz)):
        path_measures = (
            "VAP, STR, WOB, " if fps < compute_min_path_fps(settings.max_beat_hz) else ""
        )
        yield QualityFlag(
            "slow_frame_rate",
            f"Frame rate too low to resolve the beat ({fps:.3g} fps): VCL is underestimated, and "
            f"{path_measures}ALH, BCF and MAD are not reported. Record at {math.ceil(min_fps)} fps "
            "or more.",
        )


def _create_no_cells_flag(debris_per_frame: float) -> QualityFlag:
    if debris_per_frame < FLAGS.min_reported_debris:
        cause = "no object had the size of a sperm head. Check the focus,"
    else:
        cause = (
            f"{debris_per_frame:.1f} objects a frame were rejected as debris. If they are cells, "
            "turn off debris rejection, or check"
        )
    return QualityFlag("no_cells", f"No cells were found: {cause} the pixel size and the species.")


def _iter_replicate_flags(summary: Assessment, field_count: int) -> Iterator[QualityFlag]:
    replicates, agreement = summary["replicates"], summary["agreement"]
    if not replicates:
        yield QualityFlag(
            "replicates_unmatched",
            f"The number of fields ({field_count}) does not match the planned replicates, so they "
            "were not compared. Correct the replicates or capture more fields.",
        )
    min_count = min(
        (replicate["cells_counted"] for replicate in replicates), default=summary["cells_counted"]
    )
    if min_count < MIN_CELLS_PER_REPLICATE:
        scope = " in one replicate" if len(replicates) > 1 else ""
        yield QualityFlag(
            "too_few_cells",
            f"{format_cell_count(min_count)} of {MIN_CELLS_PER_REPLICATE} cells counted{scope}. "
            f"WHO requires {MIN_CELLS_PER_REPLICATE} in each of two replicates. Capture more "
            "fields.",
        )
    if agreement and not agreement["agree"]:
        motility_class = agreement["on"].removesuffix("_pct").replace("_", "-")
        yield QualityFlag(
            "replicates_disagree",
            f"Replicates differ by {agreement['difference']:.1f} percentage points in "
            f"{motility_class} cells; acceptable up to {agreement['limit']:.1f}. Mix the sample "
            "and load it again.",
        )
    if (counts := summary.get("count_agreement")) and not counts["agree"]:
        yield QualityFlag(
            "replicate_counts_disagree",
            f"Replicate counts differ by {counts['difference']:.0f} cells in equal volumes; "
            f"acceptable up to {counts['limit']:.0f}. Mix the sample and load it again.",
        )


def _is_dense(cell_count: float, area_um2: float) -> bool:
    """Return True if a field has enough cells to hide each other. An unknown area is 0."""
    min_count = FLAGS.min_crowded_cells_per_mm2 * area_um2 / 1e6
    return cell_count >= max(min_count, FLAGS.min_crowded_cells)


def _iter_tracking_flags(
    *, is_dense: bool, obscured_fraction: float, ungraded_fraction: float, drift_um_s: float
) -> Iterator[QualityFlag]:
    if obscured_fraction > FLAGS.max_obscured_fraction and not is_dense:
        yield QualityFlag(
            "poor_detection",
            f"Heads were undetected or touching another object {obscured_fraction:.0%} of the "
            "time, in a sparse field. Check the focus, the contrast and the amount of debris.",
        )
    elif obscured_fraction > FLAGS.max_obscured_fraction:
        yield QualityFlag(
            "too_crowded",
            f"Heads were touching or hidden {obscured_fraction:.0%} of the time. Dilute the "
            "sample.",
        )
    if ungraded_fraction > FLAGS.max_ungraded_fraction:
        yield QualityFlag(
            "brief_tracks",
            f"{ungraded_fraction:.0%} of the cells were tracked too briefly to grade. Check the "
            "focus, or use a wider field or a higher frame rate.",
        )
    if drift_um_s > FLAGS.max_drift_um_s:
        yield QualityFlag(
            "drift",
            f"A field drifted at {drift_um_s:.1f} µm/s. The drift was subtracted, but it varies "
            "with depth, so swimming speeds are less exact. Wait until the flow stops.",
        )
