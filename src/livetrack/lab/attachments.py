"""Results of other analyses, such as morphology, as part of a sample's record and report."""

from pathlib import Path

import msgspec

from livetrack.core.sample_summary import Attachment
from livetrack.errors import FileFormatError
from livetrack.lab.sample import Sample, load_sample
from livetrack.lab.transaction import edit_sample
from livetrack.store.files import find_unused_path, open_atomic, wrap_write_errors

RESULTS_FILE_NAME = "sample_results.json"
SECTION_FILE_NAME = "sample_section.html"


class _StoredMeasurement(msgspec.Struct, frozen=True):
    key: str
    label: str
    value: float | None
    unit: str = ""
    ci95: tuple[float, float] | None = None
    cell_count: float | None = None


class _StoredResults(msgspec.Struct, frozen=True):
    """The schema of sample_results.json."""

    title: str
    measurements: list[_StoredMeasurement]
    warnings: list[str] = []


def attach_results(directory: Path, results_directory: Path, operator: str) -> Sample:
    """Copy another analysis's results into a sample, replacing any with the same title.

    Args:
        directory: The sample.
        results_directory: Has sample_results.json, and optionally sample_section.html.
        operator: Name for the log.
    """
    path, section_path = (
        results_directory / RESULTS_FILE_NAME,
        results_directory / SECTION_FILE_NAME,
    )
    try:
        results = msgspec.json.decode(path.read_bytes(), type=_StoredResults)
        section = section_path.read_bytes() if section_path.exists() else None
    except (OSError, msgspec.DecodeError) as error:
        raise FileFormatError(
            f"Cannot read {path} ({error}). Specify the results of a morphology or vitality "
            "analysis."
        ) from error
    with edit_sample(directory, operator) as edit:
        attachment: Attachment = {
            "title": results.title,
            "measurements": [
                {
                    "key": each.key,
                    "label": each.label,
                    "value": each.value,
                    "unit": each.unit,
                    "ci95": list(each.ci95) if each.ci95 else None,
                    "cell_count": each.cell_count,
                }
                for each in results.measurements
            ],
            "warnings": results.warnings,
            "section_file": None,
        }
        if section is not None:
            copy_path = find_unused_path(lambda number: directory / f"attachment_{number}.html")
            with wrap_write_errors(directory), open_atomic(copy_path) as file:
                file.write(section)
            attachment["section_file"] = copy_path.name
        others = [each for each in edit.stored.attachments if each["title"] != results.title]
        verb = "Attached" if len(others) == len(edit.stored.attachments) else "Replaced"
        edit.stored.attachments = [*others, attachment]
        edit.changes.append(f"{verb} the results of {results.title.lower()}")
    return load_sample(directory)
