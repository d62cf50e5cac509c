"""A change of a sample as one transaction: lock, load, change, log, recompute and commit.

sample.json, summary.json, the tables and the report are replaced as one set. The tables of the
sources are caches, which each transaction brings up to date with sample.json.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import msgspec
from natsort import natsorted

from livetrack.analysis.batch import ComparisonRow, write_comparison_rows
from livetrack.analysis.datasets import (
    MANIFEST_FILE_NAME,
    ReviewDataset,
    extract_corrections,
)
from livetrack.analysis.review import REVIEW_LOG_FILE_NAME
from livetrack.core.summary import Summary
from livetrack.errors import ConfigurationError, InputError, StateError, StorageError
from livetrack.lab.merged_tables import write_merged_tables
from livetrack.lab.record import MAX_NAME_LENGTH
from livetrack.lab.sample import build_source_manifest, is_editable, is_sample_directory
from livetrack.lab.schema import (
    OWN_DIRECTORY,
    LogEntry,
    StoredField,
    StoredSample,
    decode_corrections,
    encode_corrections,
    get_current_time,
    parse_day_name,
    read_stored_sample,
)
from livetrack.lab.summary import build_sample_summary
from livetrack.motility.settings import MotilitySettings
from livetrack.report import write_report
from livetrack.store.corrections import Corrections
from livetrack.store.csv_io import escape_formula, format_csv_header, format_csv_row
from livetrack.store.files import find_unused_path, open_atomic, wrap_write_errors, write_json
from livetrack.store.locks import hold_lock
from livetrack.store.permissions import create_private_directory
from livetrack.store.result_files import (
    REPORT_FILE_NAME,
    SAMPLE_FILE_NAME,
    SAMPLE_RUN_MARKER_NAME,
    delete_results,
    list_result_file_names,
)
from livetrack.store.result_update import update_results
from livetrack.store.results import ResultsReader
from livetrack.store.run import format_1
from livetrack.store.run.export import export_run
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

REVISIONS_DIRECTORY_NAME = "revisions"

_LOCK_FILE_NAME = ".sample.lock"
_LOCK_TIMEOUT_S = 60.0


class SampleEdit:
    """A transaction in progress. It is committed only if a change was logged.

    Attributes:
        directory: The sample's directory.
        stored: The contents of sample.json, to be modified in place.
        changes: The lines for the log.
        is_finishing: Set it to issue the first revision.
    """

    def __init__(self, directory: Path, stored: StoredSample) -> None:
        self.directory = directory
        self.stored = stored
        self.changes: list[str] = []
        self.is_finishing = False

    def get_field(self, number: int) -> StoredField:
        """Return the field with a number from 1, or raise `ConfigurationError`."""
        if not 1 <= number <= len(self.stored.fields):
            raise ConfigurationError(
                f"There is no field {number}. This sample has {len(self.stored.fields)} fields."
            )
        return self.stored.fields[number - 1]

    def find_source_path(self) -> Path:
        """Return an unused path for the directory of a new source."""
        return find_unused_path(
            lambda number: self.directory / f"source_{number}",
            first_number=len(self.stored.sources) + 1,
        )


def check_operator(operator: str | None) -> str:
    """Return the operator's name without surrounding spaces, or raise `ConfigurationError`."""
    if not 0 < len(name := (operator or "").strip()) <= MAX_NAME_LENGTH:
        raise ConfigurationError(
            f"Each change is logged under a name of up to {MAX_NAME_LENGTH} characters. Specify "
            "`operator`."
        )
    return name


def lock_sample(directory: Path) -> AbstractContextManager[None]:
    """Return a context in which no other thread or process changes the sample."""
    message = f"The sample in {directory} is being changed elsewhere. Try again later."
    return hold_lock(directory / _LOCK_FILE_NAME, _LOCK_TIMEOUT_S, message)


@contextmanager
def edit_sample(directory: Path, operator: str) -> Iterator[SampleEdit]:
    """Yield a sample for modification. If the block raises, the sample remains as it was."""
    operator = check_operator(operator)
    ResultsReader(directory)  # The lock would create a directory that does not exist.
    with lock_sample(directory):
        results = ResultsReader(directory)
        stored = read_stored_sample(results)
        if not is_editable(directory, stored):
            raise StateError(
                f"The results in {directory} are not a sample's, so they cannot be changed. Add "
                "their videos to a new sample."
            )
        if OWN_DIRECTORY in stored.sources:
            _move_results_to_source(results, stored)
        edit = SampleEdit(directory, stored)
        try:
            yield edit
            if not edit.changes:
                return
            if stored.revision:
                _keep_revision(directory, stored.revision)
            if stored.revision or edit.is_finishing:
                stored.revision += 1
            time = get_current_time()
            stored.log += [LogEntry(time, operator, stored.revision, text) for text in edit.changes]
            commit_sample(directory, stored)
        except BaseException:
            with suppress(InputError):
                stored = read_stored_sample(ResultsReader(directory))
                _delete_unused_files(directory, stored)
                _refresh_sources(directory, stored)
            raise
        _delete_unused_files(directory, stored)
    if stored.revision:
        update_day_comparison(directory.resolve().parent)


def commit_sample(directory: Path, stored: StoredSample) -> None:
    """Write sample.json and the summary, and for a finished sample the tables and the report."""
    sources = _refresh_sources(directory, stored)
    summary = build_sample_summary(directory, stored, sources)
    with wrap_write_errors(directory), update_results(directory) as update:
        _write_record_files(update.staging_directory, stored, summary)
        if stored.revision:
            write_merged_tables(update.staging_directory, summary, sources)
            write_report(update.staging_directory, recordings_directory=directory)
        update.commit_files(list_result_file_names(directory))


def mark_sample_run(run_directory: Path) -> None:
    """Leave a run without a report, which would count other fields than its sample's."""
    with wrap_write_errors(run_directory):
        with open_atomic(run_directory / SAMPLE_RUN_MARKER_NAME):
            pass
        (run_directory / REPORT_FILE_NAME).unlink(missing_ok=True)


def update_day_comparison(day_directory: Path) -> None:
    """Rewrite the table of a day's finished samples, unless it is open in a spreadsheet."""
    if parse_day_name(day_directory) is None:
        return
    rows = []
    for directory in natsorted(
        path.parent for path in day_directory.glob(f"*/{SUMMARY_FILE_NAME}")
    ):
        try:
            summary = ResultsReader(directory).summary
            if is_sample_directory(directory) and summary.get("revision", 1):
                name = summary["preset"]["sample"]["name"] or directory.name
                rows.append(ComparisonRow(name, directory.name, summary))
        except InputError as error:
            rows.append(ComparisonRow(directory.name, directory.name, None, str(error)))
    with suppress(StorageError):  # The sample is saved, and the next change rewrites the table.
        write_comparison_rows(rows, day_directory, overwrite=True)


def _refresh_sources(directory: Path, stored: StoredSample) -> dict[str, ResultsReader]:
    """Recompute the counted sources whose thresholds or corrections changed, and return all."""
    preset = stored.parse_preset()
    readers = {}
    for name in dict.fromkeys(field.source for field in stored.fields if not field.discarded):
        source = stored.sources[name]
        with suppress(InputError):
            results = ResultsReader(directory / name)
            with results.wrap_read_errors():
                thresholds = MotilitySettings(**results.summary["preset"]["motility"])
                corrections = encode_corrections(extract_corrections(results.summary))
            if (thresholds, corrections) == (preset.motility, source.corrections):
                readers[name] = results
                continue
        dataset = ReviewDataset(directory / name, build_source_manifest(source, preset))
        export_source(dataset, dataset.directory, decode_corrections(source.corrections))
        readers[name] = ResultsReader(dataset.directory)
    return readers


def export_source(
    dataset: ReviewDataset, output_directory: Path, corrections: Corrections
) -> Summary:
    """Write the tables of a dataset from its stored tracks, without a report."""
    # `export_run` refuses other thresholds in the run's own directory, as a video's source is.
    with wrap_write_errors(output_directory), update_results(output_directory) as update:
        summary = export_run(
            dataset.run_directory,
            update.staging_directory,
            frames=dataset.frame_ranges,
            assignments=dataset.manifest.assignments,
            corrections=corrections,
        )
        update.commit_files(list_result_file_names(output_directory))
    return summary


def _write_record_files(directory: Path, stored: StoredSample, summary: Summary) -> None:
    write_json(directory / SAMPLE_FILE_NAME, msgspec.to_builtins(stored))
    write_json(directory / SUMMARY_FILE_NAME, summary)
    rows = [
        [
            entry.time.isoformat(),
            escape_formula(entry.operator),
            escape_formula(entry.change),
            str(entry.revision),
        ]
        for entry in stored.log
    ]
    with open_atomic(directory / REVIEW_LOG_FILE_NAME) as file:
        texts = (text for row in rows for text in row)
        file.write(format_csv_header(["time", "user", "change", "revision"], texts))
        file.writelines(map(format_csv_row, rows))


def _keep_revision(directory: Path, revision: int) -> None:
    """Copy the summary of a superseded revision. Its report is not kept, so only one is valid."""
    with wrap_write_errors(directory):
        create_private_directory(directory / REVISIONS_DIRECTORY_NAME)
        with open_atomic(directory / REVISIONS_DIRECTORY_NAME / f"summary_{revision}.json") as file:
            file.write((directory / SUMMARY_FILE_NAME).read_bytes())


def _delete_unused_files(directory: Path, stored: StoredSample) -> None:
    """Delete the sources and attached sections that were replaced, or never committed."""
    used_names = {*stored.sources, *(entry["section_file"] for entry in stored.attachments)}
    for path in directory.iterdir():
        if re.fullmatch(r"source_\d+|attachment_\d+\.html", path.name) and (
            path.name not in used_names
        ):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()


def _move_results_to_source(results: ResultsReader, stored: StoredSample) -> None:
    """Convert results without a sample.json to a sample that has them, unchanged, as its source."""
    directory, name = results.directory, "source_1"
    source = stored.sources.pop(OWN_DIRECTORY)
    run = source.manifest.run
    if source.manifest.frames and not Path(run).is_absolute():
        source.manifest = msgspec.structs.replace(source.manifest, run=str(Path("..") / run))
    stored.sources[name] = source
    stored.fields = [msgspec.structs.replace(field, source=name) for field in stored.fields]
    summary = build_sample_summary(directory, stored, {name: results})
    moved_names = [*list_result_file_names(directory), MANIFEST_FILE_NAME]
    if not source.manifest.frames:
        moved_names += [*format_1.RUN_FILE_NAMES, *format_1.list_tiff_files(directory)]
    with wrap_write_errors(directory):
        with update_results(directory) as update:
            _write_record_files(update.staging_directory, stored, summary)
            update.commit_files(moved_names, backup_path=directory / name)
        delete_results(
            directory / name, [REPORT_FILE_NAME, REVIEW_LOG_FILE_NAME, MANIFEST_FILE_NAME]
        )
    for run_directory in (directory / path for path in stored.runs):
        if format_1.is_run_directory(run_directory):
            mark_sample_run(run_directory)
    commit_sample(directory, stored)
