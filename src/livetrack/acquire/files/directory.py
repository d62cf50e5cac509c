"""Classification of a directory: an image sequence, a multi-file dataset, or many recordings."""

from contextlib import ExitStack
from pathlib import Path

from natsort import natsorted, ns
from tifffile import TiffFile

from livetrack.acquire.files.axes import RecordingPosition
from livetrack.acquire.files.formats import (
    IMAGE_SUFFIXES,
    RECORDING_SUFFIXES,
    TIFF_SUFFIXES,
    read_file_positions,
    suppress_reader_logs,
)
from livetrack.acquire.files.micromanager import NDTIFF_INDEX, is_mmstack_continuation
from livetrack.acquire.files.ome import list_ome_files
from livetrack.acquire.files.ome_zarr import has_zarr_images, is_zarr_directory, read_zarr_positions
from livetrack.acquire.files.reader import wrap_read_errors
from livetrack.acquire.files.run import has_recorded_frames
from livetrack.acquire.files.sequence import get_name_pattern, read_sequence_positions
from livetrack.acquire.files.tiff import is_stack
from livetrack.errors import ConfigurationError, FileFormatError, InputError
from livetrack.store.run.format_1 import is_run_directory
from livetrack.store.tables.tables import SUMMARY_FILE_NAME
from livetrack.store.tables.thumbnails import OVERLAY_FILE_NAME, list_thumbnail_files

_MIN_FRAMES_IN_MIXED_DIRECTORY = 10
"""Number of still images that form an image sequence in a directory that also has recordings."""


def list_recordings(path: Path | str) -> list[Path]:
    """List the recordings in a directory tree in natural order, as paths for `open_recording`.

    An image sequence or a multi-file dataset is one recording. If `path` is a file, it is the only
    item. Damaged files are included, so that opening them reports the damage. The thumbnails and
    overlay videos in results directories are excluded.
    """
    path = Path(path)
    with wrap_read_errors(path):
        if is_run_directory(path):
            return [path] if has_recorded_frames(path) else []
        if is_zarr_directory(path):
            return [path] if has_zarr_images(path) else []
        if not path.is_dir() or _find_ndtiff_index(path):
            return [path]
        recordings, still_paths = _classify_files(path)
        if len(still_paths) >= (_MIN_FRAMES_IN_MIXED_DIRECTORY if recordings else 2):
            recordings.insert(0, path)
        for entry in list_visible_entries(path):
            if entry.is_dir() and not entry.is_symlink():
                recordings += list_recordings(entry)
        return recordings


def read_directory_positions(directory: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return the positions of the single recording in `directory`."""
    if is_zarr_directory(directory):
        return read_zarr_positions(directory)
    if index_path := _find_ndtiff_index(directory):
        return read_file_positions(index_path, exit_stack)
    recordings, still_paths = _classify_files(directory)
    if len(still_paths) >= (_MIN_FRAMES_IN_MIXED_DIRECTORY if recordings else 1):
        return read_sequence_positions(directory, still_paths)
    if not recordings:
        raise FileFormatError(
            f"{directory} holds no images; specify a recording or a directory of its frames."
        )
    # Micro-Manager can write each position of one dataset to a separate file.
    if len({path.name.partition("_MMStack")[0] for path in recordings}) > 1:
        raise ConfigurationError(
            f"{directory} holds {len(recordings)} recordings; "
            f"specify one, such as {recordings[0].name}."
        )
    return [position for path in recordings for position in read_file_positions(path, exit_stack)]


def list_visible_entries(directory: Path) -> list[Path]:
    """List the entries of `directory` in natural order, except hidden ones."""
    return _sort_paths([entry for entry in directory.iterdir() if not entry.name.startswith(".")])


def _sort_paths(paths: list[Path]) -> list[Path]:
    """Sort by name in natural order, in which 2 precedes 10."""
    return natsorted(paths, key=lambda path: path.name, alg=ns.IGNORECASE)


def _find_ndtiff_index(directory: Path) -> Path | None:
    candidates = (directory / NDTIFF_INDEX, directory / "Full resolution" / NDTIFF_INDEX)
    return next(filter(Path.exists, candidates), None)


def _classify_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the first file of each recording in `directory`, and its still images."""
    recordings: list[Path] = []
    still_paths: list[Path] = []
    unreadable_paths: list[Path] = []
    dataset_file_names: set[str] = set()
    output_file_names: set[str] = set()
    if (directory / SUMMARY_FILE_NAME).exists():
        output_file_names = {*list_thumbnail_files(directory), OVERLAY_FILE_NAME}
    for path in filter(Path.is_file, list_visible_entries(directory)):
        if path.name in output_file_names:
            continue
        suffix = path.suffix.lower()
        if suffix in RECORDING_SUFFIXES:
            recordings.append(path)
        elif suffix in IMAGE_SUFFIXES:
            still_paths.append(path)
        elif suffix in TIFF_SUFFIXES and path.name not in dataset_file_names:
            try:
                with wrap_read_errors(path), suppress_reader_logs(), TiffFile(path) as tiff:
                    if is_mmstack_continuation(tiff, path):
                        continue
                    ome_names = set() if tiff.is_mmstack else set().union(*list_ome_files(tiff))
                    if is_dataset := len(ome_names) > 1:
                        dataset_file_names |= ome_names
                    (recordings if is_dataset or is_stack(tiff) else still_paths).append(path)
            except InputError:
                unreadable_paths.append(path)
    # An unreadable file is a damaged frame if it is named like the frames.
    patterns = set(map(get_name_pattern, still_paths))
    for path in unreadable_paths:
        (still_paths if get_name_pattern(path) in patterns else recordings).append(path)
    return _sort_paths(recordings), _sort_paths(still_paths)
