"""The review of each object that a low count finds."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from livetrack.analysis.datasets import ReviewDataset, extract_corrections
from livetrack.analysis.review import CorrectionEdit
from livetrack.core.summary import FieldEntry
from livetrack.lab.fields import correct_field
from livetrack.lab.sample import Sample, SampleField, load_sample
from livetrack.lab.sperm_count import read_cell_rows
from livetrack.store.results import ResultsReader
from livetrack.store.run.reader import Run

type Decision = Literal["pending", "confirmed", "rejected"]

_TIME_TOLERANCE_S = 1e-6


class Sighting(NamedTuple):
    """A tracked object that is, or may be, a spermatozoon."""

    field_number: int
    track_id: int
    frames: range
    """The frames of the field's dataset in which it was detected."""
    x_px: float
    """Position in the first of those frames, in sensor pixels."""
    y_px: float
    grade: str | None
    """None for a candidate, a rejected object, or a track that is too brief."""
    decision: Decision


def list_sightings(sample: Sample) -> list[Sighting]:
    """Return the cells, the candidates and the rejected objects of the counted fields."""
    return [sighting for field in sample.fields for sighting in _list_sightings(sample, field)]


def decide_sighting(directory: Path, sighting: Sighting, is_sperm: bool, operator: str) -> Sample:
    """Confirm an object as a spermatozoon, or reject it. A decision can be changed or undone."""
    sample = load_sample(directory)
    fields = (*sample.fields, *sample.discarded_fields)
    field = next(field for field in fields if field.number == sighting.field_number)
    corrections = extract_corrections(ResultsReader(directory / field.source).summary)
    ids = {sighting.track_id}
    excluded, restored = {*corrections.excluded} - ids, {*corrections.restored} - ids
    (restored if is_sperm else excluded).update(ids)
    edit = CorrectionEdit(
        replace(corrections, excluded=excluded, restored=restored),
        f"{'Confirmed' if is_sperm else 'Rejected'} object {sighting.track_id}",
    )
    return correct_field(directory, field.number, edit, operator)


def _list_sightings(sample: Sample, field: SampleField) -> list[Sighting]:
    dataset = sample.get_dataset(field)
    results = ResultsReader(dataset.directory)
    summary = results.summary
    entry = next((each for each in summary["fields"] if each["field"] == field.source_field), None)
    corrections = extract_corrections(summary)
    with results.wrap_read_errors():
        rows = read_cell_rows(results, {field.source_field})
    grades = {int(row["track_id"]): row["grade"] or None for row in rows}
    candidate_ids = {
        candidate["track_id"]
        for candidate in summary.get("candidates", ())
        if candidate["field"] == field.source_field
    }
    track_ids = {*grades, *candidate_ids, *corrections.excluded}
    if entry is None or not track_ids:
        return []
    decisions: dict[int, Decision] = dict.fromkeys(corrections.restored, "confirmed")
    decisions |= dict.fromkeys(corrections.excluded, "rejected")
    return [
        Sighting(
            field.number,
            track_id,
            frames,
            x_px,
            y_px,
            grades.get(track_id),
            decisions.get(track_id, "pending"),
        )
        for track_id, (frames, x_px, y_px) in sorted(
            _locate_tracks(dataset, entry, track_ids).items()
        )
    ]


def _locate_tracks(
    dataset: ReviewDataset, entry: FieldEntry, track_ids: set[int]
) -> dict[int, tuple[range, float, float]]:
    """Return the frames and first position of tracks in a field. The tables omit rejected ones."""
    locations: dict[int, tuple[range, float, float]] = {}
    field_index = None
    with Run(dataset.run_directory) as run:
        for frame_range in dataset.frame_ranges or [run.frames]:
            for result in run.results(frame_range.start, frame_range.stop):
                if result.t_s < entry["start_s"] - _TIME_TOLERANCE_S:
                    continue
                field_index = result.view.field if field_index is None else field_index
                if result.view.field != field_index:
                    return locations
                tracks = result.tracks
                for row, track_id in enumerate(tracks.id.tolist()):
                    if track_id not in track_ids:
                        continue
                    if track_id not in locations:
                        [xy_px] = result.capture.sample_to_sensor(tracks.xy_um[[row]]).tolist()
                        frames = range(result.frame, result.frame + 1)
                        locations[track_id] = frames, xy_px[0], xy_px[1]
                    elif not tracks.coasting[row]:
                        frames, x_px, y_px = locations[track_id]
                        locations[track_id] = range(frames.start, result.frame + 1), x_px, y_px
    return locations
