"""Result sources for recordings, frame sequences and track tables."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice

from livetrack.acquire.files import Recording
from livetrack.acquire.track_tables import TrackTable
from livetrack.analysis.gap_closing import GapCloser
from livetrack.core.frame import Frame
from livetrack.errors import ConfigurationError, InputError
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result_source import ResultSource
from livetrack.plugin.scheduler import AnalyserScheduler

_MAX_PREFETCH_BYTES = 4_000_000
_MAX_PREFETCH_FRAMES = 16


@contextmanager
def open_recording_source(
    recording: Recording, preset: Preset, threads: int | None = None
) -> Iterator[ResultSource]:
    """Analyse a recording, with decoding on a second thread. See `open_result_source`."""
    with (
        closing(prefetch_frames(recording)) as frames,
        open_result_source(frames, preset, threads) as source,
    ):
        yield source._replace(frame_count=recording.frame_count)


@contextmanager
def open_result_source(
    frames: Iterable[Frame], preset: Preset, threads: int | None = None
) -> Iterator[ResultSource]:
    """Analyse frames offline: with all analyser findings, and gap closing if it is available.

    Args:
        frames: The frames in order of time.
        preset: Analysis settings. Gaps are closed if its associator supports that.
        threads: Number of threads for detection, or None for the default.
    """
    pipeline = Pipeline(preset, threads)
    with closing(AnalyserScheduler(preset, live=False)) as analysers:
        results = (analysers.attach_findings(pipeline.step(frame), frame) for frame in frames)
        if pipeline.associator is None or not pipeline.associator.longest_gap_s:
            yield ResultSource(results, pipeline.finish, pipeline.stats)
        else:
            gap_closer = GapCloser(pipeline.associator, preset)
            stage = gap_closer.motility_stage
            yield ResultSource(
                gap_closer.close_gaps(results), stage.finish_tracks, stage.get_field_statistics
            )
            pipeline.finish()


@contextmanager
def open_track_table_source(table: TrackTable, preset: Preset) -> Iterator[ResultSource]:
    """Compute motility and analyser findings from the tracks that another program wrote."""
    if not preset.mask.is_empty:
        raise ConfigurationError("A mask applies to images, not to a table of tracks. Remove it.")
    stage = MotilityStage(preset.motility)
    with closing(AnalyserScheduler(preset, live=False)) as analysers:
        results = (
            analysers.attach_findings(
                stage.build_result(index, t_s, table.get_capture(index), view, tracks)
            )
            for index, t_s, tracks, view in table.iter_frame_tracks()
        )
        yield ResultSource(
            results, stage.finish_tracks, stage.get_field_statistics, table.frame_count
        )


def prefetch_frames(recording: Recording) -> Generator[Frame]:
    """Yield the new frames of a recording, while another thread decodes the next batch."""
    height, width = recording.shape
    frame_bytes = height * width * recording.dtype.itemsize * len(recording.channels)
    batch_size = max(min(_MAX_PREFETCH_BYTES // frame_bytes, _MAX_PREFETCH_FRAMES), 1)
    frames = recording.iter_new_frames()
    with ThreadPoolExecutor(1, thread_name_prefix="livetrack-decode") as decoder:
        future = decoder.submit(_read_frame_batch, frames, batch_size)
        while True:
            batch, read_error = future.result()
            future = decoder.submit(_read_frame_batch, frames, batch_size)
            yield from batch
            if read_error:
                raise read_error
            if len(batch) < batch_size:
                return


def _read_frame_batch(
    frames: Iterator[Frame], batch_size: int
) -> tuple[list[Frame], InputError | None]:
    """Return the next frames, and the error that ended the batch early, if any."""
    batch: list[Frame] = []
    try:
        batch.extend(islice(frames, batch_size))
    except InputError as error:
        return batch, error
    return batch, None
