"""The frames that a live run recorded, with their original indices, timestamps and settings."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

from livetrack.acquire.files.axes import RecordingPosition
from livetrack.acquire.files.reader import SeriesReader, TimePoint
from livetrack.core.response_summary import MarkEntry
from livetrack.errors import FileFormatError
from livetrack.store.run.format_1 import SEGMENTS_DIRECTORY_NAME, is_run_directory
from livetrack.store.run.reader import Run
from livetrack.store.tables.marks import select_marks

_RATE_ESTIMATE_FRAMES = 8


def find_run_directory(path: Path) -> Path | None:
    """Return the run directory if `path` is one, its directory of segments, or a segment."""
    candidate = path.absolute()
    if candidate.is_file() and candidate.stem.isdecimal():
        candidate = candidate.parent
    if candidate.name == SEGMENTS_DIRECTORY_NAME and is_run_directory(candidate.parent):
        return candidate.parent
    return path if is_run_directory(path) else None


def has_recorded_frames(run_directory: Path) -> bool:
    """Return True if the run recorded the pixels of any frame."""
    with Run(run_directory) as run:
        return bool(run.recorded)


def read_run_marks(path: Path) -> list[MarkEntry]:
    """Return the marks among the recorded frames of a run, or none if `path` is not a run."""
    if (run_directory := find_run_directory(path)) is None:
        return []
    with Run(run_directory) as run:
        return select_marks(run.events(), [run.recorded])


def read_run_positions(
    run_directory: Path, path: Path, exit_stack: ExitStack
) -> list[RecordingPosition]:
    """Return the single position of a run. If `path` is a segment, it covers that segment only."""
    run = exit_stack.enter_context(Run(run_directory))
    segment_index = int(path.stem) if path.is_file() else None
    return [RecordingPosition("", partial(_create_run_reader, run, segment_index))]


def _create_run_reader(run: Run, segment_index: int | None) -> SeriesReader:
    iter_frames = partial(run.recorded_frames, segment_index)
    if not (initial_frames := list(islice(iter_frames(), _RATE_ESTIMATE_FRAMES))):
        raise FileFormatError(
            f"No frames were recorded in {run.directory}; use livetrack export for its tables, and "
            "enable `record` for the next run."
        )
    first = initial_frames[0]
    if segment_index is None:
        last = run.frame(run.recorded[-1]) or first
        frame_count = run.recorded_count
    else:
        last = initial_frames[-1]
        frame_count = None

    def iter_time_points(skip_count: int = 0) -> Iterator[TimePoint]:
        frames = islice(iter_frames(), skip_count, None)
        return (TimePoint(frame.planes, frame.times_s) for frame in frames)

    return SeriesReader(
        iter_time_points,
        frame_count=1 if last is first else frame_count,
        fps=(last.index - first.index) / (last.t_s - first.t_s) if last.t_s > first.t_s else None,
        pixel_size_um=(first.capture.um_per_px, None),
        channels=first.channels or ("",) * len(first.planes),
        bit_depth=first.capture.bit_depth,
        iter_recorded_frames=iter_frames,
    )
