"""Grouping of recordings into samples, whose fields are pooled."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Self

from livetrack.analysis.batch import JobOutcome, write_comparison, write_pooled_results
from livetrack.analysis.jobs import Job, build_subdirectory_paths, find_recordings
from livetrack.analysis.sample_sheet import (
    DetailColumns,
    SampleSheetRow,
    format_text_assignment,
    read_sample_sheet,
)
from livetrack.core.settings import apply_overrides
from livetrack.errors import ConfigurationError
from livetrack.pipeline.preset import Preset

JobFactory = Callable[[Path, Path], Job]
"""Creates a job from the path of a recording and its output directory."""

_INVALID_FILE_NAME_CHARACTERS = re.compile(r'[<>:"/\\|?*\0-\37]')


@dataclass(frozen=True, slots=True)
class SampleJobs:
    """The jobs of a sample's recordings, and the directory of their pooled results."""

    path: Path
    output_directory: Path
    preset: Preset
    jobs: tuple[Job, ...]

    @classmethod
    def from_jobs(
        cls,
        path: Path,
        output_directory: Path,
        jobs: Sequence[Job],
        sheet_row: SampleSheetRow | None = None,
    ) -> Self:
        """Combine jobs into one sample.

        Args:
            path: Identifies the sample in the comparison table.
            output_directory: Directory of the pooled results.
            jobs: One job per recording, all with the same preset.
            sheet_row: The sample's name and preset overrides.
        """
        preset = jobs[0].preset
        if any(job.preset != preset for job in jobs):
            raise ConfigurationError(
                "These runs have different presets. Specify `preset` to pool them."
            )
        if sheet_row is not None:
            name_assignment = format_text_assignment("sample.name", sheet_row.name)
            assignments = (name_assignment, *sheet_row.assignments)
            preset = apply_overrides(preset, assignments, sheet_row.location)
        # Replicates divide the fields of the whole sample, not those of each recording.
        recording_preset = apply_overrides(preset, ["sample.replicates=1"])
        recording_jobs = tuple(replace(job, preset=recording_preset) for job in jobs)
        return cls(path, output_directory, preset, recording_jobs)

    def write_results(self, field_outcomes: Sequence[JobOutcome], *, overwrite: bool) -> JobOutcome:
        """Write the comparison of the recordings and their pooled results.

        Args:
            field_outcomes: The outcome of each of `jobs`.
            overwrite: If false, existing results that differ are moved to `superseded`.

        Returns:
            The outcome of the sample, which has a summary only if every job has one.
        """
        write_comparison(field_outcomes, self.output_directory, overwrite=overwrite)
        done_count = sum(outcome.summary is not None for outcome in field_outcomes)
        summary = None
        if done_count:
            summary = write_pooled_results(
                field_outcomes, self.output_directory, self.preset, overwrite=overwrite
            )
        return JobOutcome(
            replace(self.jobs[0], path=self.path, folder=self.output_directory, preset=self.preset),
            summary=summary if done_count == len(field_outcomes) else None,
            problem=next((outcome.problem for outcome in field_outcomes if outcome.problem), None),
        )


class RecordingGroup(NamedTuple):
    """The description and the recordings of one sample."""

    row: SampleSheetRow
    paths: list[Path]


def find_samples(
    root_directory: Path, output_directory: Path, make_job: JobFactory, sheet_path: Path | None
) -> list[SampleJobs]:
    """Group the recordings in a directory into samples.

    Args:
        root_directory: Without a sheet, each subdirectory and each top-level recording is a sample.
        output_directory: Receives one subdirectory per sample.
        make_job: Creates the job of each recording.
        sheet_path: A sample sheet. Each recording must match exactly one row, and each row at
            least one recording.
    """
    recordings = find_recordings([root_directory])
    groups = group_recordings(root_directory, recordings, sheet_path)
    directories = build_subdirectory_paths(
        [_INVALID_FILE_NAME_CHARACTERS.sub("_", group.row.name) for group in groups],
        output_directory,
    )
    samples = []
    for (row, paths), directory in zip(groups, directories, strict=True):
        names = [
            recordings[path].removeprefix(f"{_get_sample_name(root_directory, path)}_")
            for path in paths
        ]
        jobs = list(map(make_job, paths, build_subdirectory_paths(names, directory), strict=True))
        samples.append(SampleJobs.from_jobs(root_directory / directory.name, directory, jobs, row))
    return samples


def group_recordings(
    root_directory: Path,
    recordings: Collection[Path],
    sheet_path: Path | None,
    detail_columns: DetailColumns | None = None,
) -> list[RecordingGroup]:
    """Group the `recordings` that were found in a directory, as `find_samples` describes."""
    if root_directory in recordings:
        raise ConfigurationError(
            f"{root_directory} is not a directory of recordings. Specify the directory that "
            "contains the samples."
        )
    if sheet_path:
        rows = read_sample_sheet(sheet_path, detail_columns)
        return list(_group_by_sheet_row(root_directory, recordings, sheet_path, rows))
    return list(_group_by_entry(root_directory, recordings))


def _group_by_entry(root: Path, recordings: Collection[Path]) -> Iterator[RecordingGroup]:
    """Group by directory entry, not by sample name: a.avi and a.mp4 may be different samples."""
    paths_by_entry: dict[str, list[Path]] = {}
    for path in recordings:
        paths_by_entry.setdefault(path.relative_to(root).parts[0], []).append(path)
    for entry, paths in paths_by_entry.items():
        row = SampleSheetRow(location=str(root / entry), name=_get_sample_name(root, paths[0]))
        yield RecordingGroup(row, paths)


def _group_by_sheet_row(
    root: Path, recordings: Collection[Path], sheet_path: Path, rows: Sequence[SampleSheetRow]
) -> Iterator[RecordingGroup]:
    sample_names = {path: _normalize_name(_get_sample_name(root, path)) for path in recordings}
    relative_paths = {
        path: _normalize_name(path.relative_to(root).as_posix()) for path in recordings
    }
    rows_by_path: dict[Path, SampleSheetRow] = {}
    for row in rows:
        # Brackets are common in file names, so they are escaped instead of forming a character set.
        pattern = _normalize_name(row.file_pattern.replace("\\", "/").replace("[", "[[]"))
        if pattern:
            paths = [path for path in recordings if fnmatchcase(relative_paths[path], pattern)]
        else:
            name = _normalize_name(row.name)
            paths = [path for path in recordings if sample_names[path] == name]
        if not paths:
            raise ConfigurationError(
                f"{row.location}: {root} has no recording of {row.file_pattern or row.name!r}. "
                "Enter the name of its directory or file, or a pattern in the files column."
            )
        entries = sorted({path.relative_to(root).parts[0] for path in paths})
        if len(entries) > 1 and not pattern:
            raise ConfigurationError(
                f"{row.location}: {row.name!r} could be {entries[0]} or {entries[1]}. Rename one, "
                "or enter a pattern in the files column."
            )
        for path in paths:
            if (first_row := rows_by_path.setdefault(path, row)) is not row:
                raise ConfigurationError(
                    f"{row.location}: {path} already belongs to {first_row.name!r}. Correct one of "
                    "the rows."
                )
        yield RecordingGroup(row, paths)
    if unmatched_paths := [path for path in recordings if path not in rows_by_path]:
        raise ConfigurationError(
            f"{sheet_path} has no row for {unmatched_paths[0]}. Add one, or move the recording."
        )


def _get_sample_name(root: Path, path: Path) -> str:
    """Return the name of the entry of `root` that is or contains a recording."""
    entry = root / path.relative_to(root).parts[0]
    return (entry.name.removesuffix(".zarr") if entry.is_dir() else entry.stem).removesuffix(".ome")


def _normalize_name(text: str) -> str:
    """Normalize case, whitespace and accents, which macOS stores in decomposed form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
