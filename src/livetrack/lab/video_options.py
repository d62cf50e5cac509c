"""One set of options for many videos, and the check that it fits each of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from livetrack.acquire.files import RecordingMetadata, read_recording_metadata
from livetrack.analysis.jobs import ReadOptions
from livetrack.errors import ConfigurationError
from livetrack.lab.archive import Archive
from livetrack.lab.batch import BatchItem, create_sample_from_videos
from livetrack.lab.fields import add_video
from livetrack.lab.sample import Sample, load_sample
from livetrack.lab.sample_table import write_sample_table
from livetrack.pipeline.preset import Preset


@dataclass(frozen=True, slots=True)
class VideoOptions:
    """The settings that an operator entered for one video, to apply to the others too."""

    preset: Preset
    read_options: ReadOptions
    metadata: RecordingMetadata
    """Metadata of the video for which `read_options` were entered."""

    def check_video(self, path: Path) -> None:
        """Raise `ConfigurationError` if an entered pixel size or rate cannot apply to a video."""
        entered, expected = self.read_options, self.metadata
        if entered.um_per_px is None and entered.fps is None:
            return
        actual = read_recording_metadata(path, entered.position)
        if entered.um_per_px is not None and actual.shape != expected.shape:
            raise ConfigurationError(
                f"{path.name} has {actual.shape[1]} × {actual.shape[0]} pixels, but the pixel size "
                f"was entered for {expected.shape[1]} × {expected.shape[0]}. Open it separately."
            )
        for name, stated, *accepted in (
            ("pixel size", actual.um_per_px, entered.um_per_px, expected.um_per_px),
            ("frame rate", actual.fps, entered.fps, expected.fps),
        ):
            is_overridden = stated is not None and accepted[0] is not None
            if is_overridden and not any(_is_close(stated, value) for value in accepted):
                raise ConfigurationError(
                    f"{path.name} states a {name} of {stated:g}, but {accepted[0]:g} was entered "
                    "for another video. Open it separately."
                )


def _is_close(first: float | None, second: float | None) -> bool:
    return first is not None and second is not None and math.isclose(first, second, rel_tol=0.02)


def analyse_batch_item(results_directory: Path, item: BatchItem, options: VideoOptions) -> Sample:
    """Check the videos of one sample, and call `create_sample_from_videos`."""
    for path in item.paths:
        options.check_video(path)
    return create_sample_from_videos(results_directory, item, options.preset, options.read_options)


def add_videos(
    directory: Path, paths: Sequence[Path], options: VideoOptions, operator: str
) -> Sample:
    """Check some videos, and add them to the sample in `directory` with its own preset."""
    for path in paths:
        options.check_video(path)
    for path in paths:
        add_video(directory, path, options.read_options, operator)
    return load_sample(directory)


def write_batch_table(results_directory: Path, directories: Sequence[Path], path: Path) -> Path:
    """Call `write_sample_table` for the samples in `directories`, in that order."""
    archive = Archive(results_directory)
    archive.refresh_index()
    entries = {entry.directory: entry for entry in archive.search_samples()}
    return write_sample_table([entries[key] for key in directories if key in entries], path)
