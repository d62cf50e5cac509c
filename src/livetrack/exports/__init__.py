"""Export of results to the formats of other programs."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from livetrack.errors import ConfigurationError
from livetrack.exports.flagella import write_napari_flagella
from livetrack.exports.graph import TrackGraph
from livetrack.exports.napari import write_geff, write_napari_points
from livetrack.exports.overlay import FrameSequence, write_overlay
from livetrack.exports.trackmate import write_trackmate
from livetrack.store.files import wrap_write_errors
from livetrack.store.result_files import EXPORT_FILE_NAMES, NAPARI_FLAGELLA_FILE_NAME
from livetrack.store.results import ResultsReader

_GRAPH_WRITERS = {"trackmate": write_trackmate, "geff": write_geff, "napari": write_napari_points}


def check_export_formats(formats: Iterable[str], *, has_frames: bool = True) -> None:
    """Raise `ConfigurationError` for a format that cannot be written. Call it before analysing."""
    for name in formats:
        if name not in EXPORT_FILE_NAMES:
            raise ConfigurationError(
                f"There is no format {name!r}; export one of: {', '.join(EXPORT_FILE_NAMES)}."
            )
        if name == "geff" and not find_spec("geff_spec"):
            raise ConfigurationError(
                'The GEFF writer is not installed; install livetrack with its "geff" extra.'
            )
        if name == "overlay" and not has_frames:
            raise ConfigurationError(
                "There are no images to draw on; remove overlay from `export`."
            )


def write_exports(
    folder: Path | str, formats: Iterable[str], *, recording: FrameSequence | None = None
) -> list[Path]:
    """Write exports to a results directory, replacing existing ones, and return their paths.

    Args:
        folder: The results directory.
        formats: Any of "trackmate", "geff", "napari" and "overlay".
        recording: The frames that were analysed. Only "overlay" requires them.
    """
    formats = list(dict.fromkeys(formats))
    check_export_formats(formats, has_frames=recording is not None)
    results = ResultsReader(folder)
    paths = [results.directory / EXPORT_FILE_NAMES[name] for name in formats]
    graph = None
    with wrap_write_errors(results.directory):
        for name, path in zip(formats, paths, strict=True):
            if name in _GRAPH_WRITERS:
                graph = graph or TrackGraph.from_results(results)
                _GRAPH_WRITERS[name](graph, path)
            elif recording:
                write_overlay(results, recording, path)
        flagella_path = results.directory / NAPARI_FLAGELLA_FILE_NAME
        if "napari" in formats and write_napari_flagella(results, flagella_path):
            paths.append(flagella_path)
    return paths
