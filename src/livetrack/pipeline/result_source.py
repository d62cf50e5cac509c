"""A finite sequence of results, and the loop that consumes one offline."""

from collections.abc import Callable, Iterator, Sequence
from threading import Event
from typing import NamedTuple

from livetrack.errors import InputError
from livetrack.motility.records import FieldStats, MotilityUpdate
from livetrack.pipeline.result import Result

ResultSink = Callable[[Result], object]
ProgressCallback = Callable[[int, int | None], object]
"""Receives the number of frames consumed and the total, or None if the total is unknown."""


class ResultSource(NamedTuple):
    """The results of a recording, a track table or a stored run."""

    results: Iterator[Result]
    finish_tracks: Callable[[], MotilityUpdate]
    """Ends every track. Call it once, after the last result that is used."""
    get_statistics: Callable[[], FieldStats]
    """Returns the field statistics at the most recent result."""
    frame_count: int | None = None
    """Expected number of results, if known."""


class SourceOutcome(NamedTuple):
    """How the consumption of a `ResultSource` ended."""

    is_complete: bool
    read_error: InputError | None = None
    """The error that ended the source early. The sinks have received all results before it."""


def consume_results(
    source: ResultSource,
    sinks: Sequence[ResultSink],
    *,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> SourceOutcome:
    """Pass each result to every sink, until the source ends or fails or `stop` is set.

    An `InputError` of the source is returned, so that the caller can save the partial results.
    Errors of the sinks and of `progress` propagate.

    Args:
        source: The results. Its tracks are not finished here.
        sinks: Called in order with each result.
        progress: Called after each frame.
        stop: Checked after each frame but the last.
    """
    consumed_count = 0
    while True:
        try:
            result = next(source.results, None)
        except InputError as error:
            return SourceOutcome(is_complete=False, read_error=error)
        if result is None:
            return SourceOutcome(is_complete=True)
        for sink in sinks:
            sink(result)
        consumed_count += 1
        if progress:
            progress(consumed_count, source.frame_count)
        if stop and stop.is_set() and consumed_count != source.frame_count:
            return SourceOutcome(is_complete=False)
