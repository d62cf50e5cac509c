"""Classification of a path that a user opens."""

from pathlib import Path
from typing import Literal

from livetrack.acquire.files import list_recordings
from livetrack.acquire.files.stills import BATCH_METADATA_FILE_NAME
from livetrack.analysis.datasets import is_dataset_directory
from livetrack.lab.sample import is_sample_directory
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

type PathKind = Literal["sample", "dataset", "image_results", "collection", "batch", "recording"]


def classify_path(path: Path) -> PathKind:
    """Return what a path holds. Anything unrecognised is a `recording`, whose reader reports it.

    A `sample` is also an output directory of `analyze`. A `dataset` is a run, or one field of a
    sample. A `collection` contains samples, as a day's directory does, and a `batch` videos.
    """
    if not path.is_dir():
        return "recording"
    if is_sample_directory(path):
        return "sample"
    if is_dataset_directory(path):
        return "dataset"
    if (path / SUMMARY_FILE_NAME).exists():
        return "sample"
    if (path / BATCH_METADATA_FILE_NAME).exists():
        return "image_results"
    recordings = list_recordings(path) if not _contains_results(path, "*") else []
    if recordings:
        return "recording" if recordings == [path] else "batch"
    is_collection = _contains_results(path, "*") or _contains_results(path, "*/*")
    return "collection" if is_collection else "recording"


def _contains_results(directory: Path, pattern: str) -> bool:
    return any(directory.glob(f"{pattern}/{SUMMARY_FILE_NAME}"))
