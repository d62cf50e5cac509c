"""The names of the files in a results directory, and their deletion."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from livetrack.store.files import wrap_write_errors
from livetrack.store.tables.tables import RESULT_FILE_NAMES, list_optional_files
from livetrack.store.tables.thumbnails import OVERLAY_FILE_NAME

EXPORT_FILE_NAMES = {
    "trackmate": "trackmate.xml",
    "geff": "tracks.geff",
    "napari": "napari_points.csv",
    "overlay": OVERLAY_FILE_NAME,
}
"""The file name of each export format."""
NAPARI_FLAGELLA_FILE_NAME = "napari_flagella.csv"
"""A second file of the napari export, if flagella were traced."""
DECISIONS_FILE_NAME = "decisions.csv"
REPORT_FILE_NAME = "report.html"
SAMPLE_FILE_NAME = "sample.json"
"""The record of a laboratory's sample, from which the results in its directory are derived."""
SAMPLE_RUN_MARKER_NAME = "has_sample"
"""An empty file in a run from which a sample's fields were captured. Such a run has no report."""
PROGRESS_FILE_NAME = "experiment.json"
"""The file that marks the directory of an experiment."""
PROVENANCE_FILE_NAME = "analysis.json"
"""The record of the inputs from which a batch computed the results."""
DERIVED_FILE_NAMES = (
    PROVENANCE_FILE_NAME,
    REPORT_FILE_NAME,
    DECISIONS_FILE_NAME,
    *EXPORT_FILE_NAMES.values(),
    NAPARI_FLAGELLA_FILE_NAME,
)
"""The files that become stale when the tables are replaced."""


def list_result_file_names(directory: Path) -> list[str]:
    """Return the name of every result file that `directory` can hold, whether or not it exists."""
    return [*DERIVED_FILE_NAMES, *list_table_file_names(directory)]


def list_table_file_names(directory: Path) -> list[str]:
    """Return the names of the files that `Tables` can have written in `directory`."""
    return [*RESULT_FILE_NAMES, *list_optional_files(directory)]


def delete_results(directory: Path, names: Sequence[str]) -> None:
    """Delete the named files and subdirectories of `directory`, ignoring absent ones."""
    with wrap_write_errors(directory):
        for path in (directory / name for name in names):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
