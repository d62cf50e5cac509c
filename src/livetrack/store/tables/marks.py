"""The marks and phases of a recording, and their columns in time_course.csv."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from livetrack.core.response_summary import MarkEntry
from livetrack.measure.settings import ResponseSettings

MAX_MARKS = 1000
"""A rule can add a mark in every frame. Later marks are only in the run's events."""


def select_marks(
    events: Iterable[Mapping[str, Any]], frame_ranges: Sequence[range]
) -> list[MarkEntry]:
    """Return the marks in a run's events that lie within the ranges, and the phase before them."""
    marks: list[MarkEntry] = []
    for event in events:
        kind, frame = event.get("kind"), event.get("frame") or 0
        if kind not in ("mark", "phase_started") or frame >= frame_ranges[-1].stop:
            continue
        mark: MarkEntry = {
            "t_s": float(event.get("t_s") or 0),
            "kind": "mark" if kind == "mark" else "phase",
            "text": str(event.get("message")),
        }
        # An event has the index of the frame before it.
        if frame + 1 >= frame_ranges[0].start:
            marks += [mark] * (len(marks) < MAX_MARKS)
        elif mark["kind"] == "phase":
            marks = [mark]
    return marks


def merge_marks(marks: Iterable[MarkEntry], settings: ResponseSettings) -> list[MarkEntry]:
    """Return a run's marks and those of the preset, in order of time."""
    preset_marks: list[MarkEntry] = [
        {"t_s": mark.t_s, "kind": "mark", "text": mark.text} for mark in settings.marks
    ]
    return sorted([*marks, *preset_marks], key=lambda mark: mark["t_s"])


def build_mark_columns(
    marks: Sequence[MarkEntry], start_times_s: Sequence[float]
) -> dict[str, list[str]]:
    """Return the `phase` and `mark` of each time bin, or no column if there are no marks.

    Args:
        marks: In order of time.
        start_times_s: The start of each bin. A mark belongs to the last that starts by its time.
    """
    if not marks or not start_times_s:
        return {}
    notes: list[list[str]] = [[] for _ in start_times_s]
    phases = [""] * len(start_times_s)
    for mark in marks:
        row = max(bisect_right(start_times_s, mark["t_s"]) - 1, 0)
        if mark["kind"] == "phase":
            phases[row:] = [mark["text"]] * (len(phases) - row)
        else:
            notes[row].append(mark["text"])
    return {"phase": phases, "mark": ["; ".join(texts) for texts in notes]}
