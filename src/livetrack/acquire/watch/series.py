"""Selection, by name and save time, of the files in a directory that form a series of frames."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path

from livetrack.acquire.watch.metadata import ParsedFileName, parse_file_name
from livetrack.acquire.watch.scanner import SaveTime
from livetrack.errors import FileFormatError

_MAX_UNCONFIRMED_STEP = 10
"""A larger increase of the frame index is accepted only once the next time point confirms it."""
_MIN_UNMARKED_SERIES_LENGTH = 3
"""Number of consecutive indices that start a series whose names have no time prefix."""
_MAX_UNCONFIRMED_COUNT = 10
"""Number of similar names without a series among them, at which they cannot all be strays."""

type _GroupKey = tuple[str, tuple[int, ...]]


@dataclass(eq=False)
class TimePointFiles:
    """The files whose names differ only in the channel."""

    name: ParsedFileName
    saved: SaveTime
    """The latest write to any of the files."""
    paths: dict[int | None, Path] = field(default_factory=dict)
    """The file of each channel. The key is None if the names have no channel."""

    @property
    def first_path(self) -> Path:
        """A file that represents the time point in messages."""
        return min(self.paths.values())


class SeriesQueue:
    """The unread time points of one series at a time. Any other image is a stray.

    A time point that does not continue the current series starts a new one only if its own
    successors follow it. It is discarded as soon as the current series continues instead.

    Args:
        emit_notice: Receives a message about skipped files, at most once per name pattern.
    """

    def __init__(self, emit_notice: Callable[[str], object]) -> None:
        self._emit_notice = emit_notice
        self._groups: dict[_GroupKey, list[TimePointFiles]] = {}
        self._reported_patterns: set[str] = set()
        self._first_index = 0
        self._last: TimePointFiles | None = None

    def update_file(self, path: Path, saved: SaveTime | None) -> None:
        """Add a new or rewritten file, or remove it if `saved` is None."""
        if (name := parse_file_name(path)) is None:
            if saved is not None:
                self._report_skipped("", "Files with no frame number in their names are skipped.")
            return
        group = self._groups.setdefault(_get_group_key(name), [])
        row = bisect_left(group, name.counters, key=lambda point: point.name.counters)
        is_queued = row < len(group) and group[row].name.counters == name.counters
        if saved is not None:
            if not is_queued:
                group.insert(row, TimePointFiles(name, saved))
            group[row].paths[name.channel] = path
            group[row].saved = max(group[row].saved, saved)
        elif is_queued:
            group[row].paths.pop(name.channel, None)
            if not group[row].paths:
                del group[row]

    def find_next_point(self) -> TimePointFiles | None:
        """Return the time point that continues the current series, or else starts a new one."""
        if self._last is not None:
            group = self._get_group(self._last)
            for row, point in enumerate(group):
                if _is_successor(self._last, point) or self._can_start_series(group, row):
                    return point
        return self._find_other_series(self._last)

    def iter_later_points(self, point: TimePointFiles) -> Iterator[TimePointFiles]:
        """Yield the queued successors of `point`, then the start of any series saved after it."""
        group = self._get_group(point)
        yield from islice(group, group.index(point) + 1, None)
        if (start := self._find_other_series(point)) and start.saved > point.saved:
            yield start

    def is_new_series(self, point: TimePointFiles) -> bool:
        """Return True if the frame index of `point` is unrelated to that of the previous one."""
        if (last := self._last) is None or last.name.pattern != point.name.pattern:
            return True
        if point.name.series_numbers == last.name.series_numbers:
            return point.name.frame_index <= last.name.frame_index
        # The other numbers may be a clock, which changes from frame to frame.
        return not _is_successor(last, point)

    def advance_series(self, point: TimePointFiles) -> None:
        """Make `point` the last of the current series, and discard the files that it supersedes."""
        if self.is_new_series(point):
            self._first_index = point.name.frame_index
        self._last = point
        own_group = self._get_group(point)
        del own_group[: own_group.index(point) + 1]
        for key, group in list(self._groups.items()):
            if group is not own_group:
                if strays := [other for other in group if other.saved < point.saved]:
                    self._report_stray(strays[0])
                    group[:] = [other for other in group if other.saved >= point.saved]
                if not group:
                    del self._groups[key]

    def discard_point(self, point: TimePointFiles) -> None:
        """Remove `point` from the queue, without making it part of a series."""
        self._get_group(point).remove(point)

    def check_frame_counter(self) -> None:
        """Raise `FileFormatError` if many images await a series that their numbers do not form."""
        if self.find_next_point():
            return
        last = self._last
        for group in self._groups.values() if last is None else [self._get_group(last)]:
            ahead = [point for point in group if not self._is_in_past(point)]
            if len(ahead) >= _MAX_UNCONFIRMED_COUNT:
                raise create_counter_error(ahead[-1].first_path)

    def report_remaining_strays(self) -> None:
        """Report the queued files that belong to no series."""
        for group in self._groups.values():
            if stray := next((point for point in group if not self._is_in_past(point)), None):
                self._report_stray(stray)

    def _get_group(self, point: TimePointFiles) -> list[TimePointFiles]:
        return self._groups[_get_group_key(point.name)]

    def _find_other_series(self, current: TimePointFiles | None) -> TimePointFiles | None:
        """Return the first time point of a series whose name pattern is not that of `current`."""
        starts = []
        for (pattern, _), group in self._groups.items():
            if current is None or pattern != current.name.pattern:
                rows = (row for row in range(len(group)) if self._can_start_series(group, row))
                starts += [group[row] for row in islice(rows, 1)]
        return min(
            starts,
            key=lambda point: (
                not point.name.has_time_prefix,
                point.saved.detected_s,
                point.name.position_indices,
                point.saved.modified_ns,
            ),
            default=None,
        )

    def _can_start_series(self, group: list[TimePointFiles], row: int) -> bool:
        """Return True if enough successors follow `group[row]`."""
        name = group[row].name
        last = self._last
        if self._is_in_past(group[row]) and name.frame_index > self._first_index:
            return False  # The file is late or rewritten. A restart begins at the first index.
        if name.has_time_prefix or (last is not None and last.name.pattern == name.pattern):
            # Only the second time point shows that the first has all of its channels.
            length = 1 if last is None and name.channel is None else 2
            max_step = _MAX_UNCONFIRMED_STEP
        else:
            length, max_step = _MIN_UNMARKED_SERIES_LENGTH, 1
        points = group[row : row + length]
        return len(points) == length and all(
            _is_successor(before, after, max_step) for before, after in pairwise(points)
        )

    def _is_in_past(self, point: TimePointFiles) -> bool:
        """Return True if the current series has already passed the frame index of `point`."""
        return (
            (last := self._last) is not None
            and _get_group_key(point.name) == _get_group_key(last.name)
            and point.name.series_numbers == last.name.series_numbers
            and point.name.frame_index <= last.name.frame_index
        )

    def _report_stray(self, point: TimePointFiles) -> None:
        self._report_skipped(
            point.name.pattern,
            f"Skipped {point.first_path.name}, which is not a frame of the series, slice and "
            "position being read.",
        )

    def _report_skipped(self, pattern: str, message: str) -> None:
        if pattern not in self._reported_patterns:
            self._reported_patterns.add(pattern)
            self._emit_notice(message)


def create_counter_error(path: Path) -> FileFormatError:
    """Return the error for file names whose number is not a frame counter."""
    return FileFormatError(
        f"The number in {path.name} does not count frames; number the files consecutively."
    )


def _get_group_key(name: ParsedFileName) -> _GroupKey:
    return name.pattern, name.position_indices


def _is_successor(
    before: TimePointFiles, after: TimePointFiles, max_step: int = _MAX_UNCONFIRMED_STEP
) -> bool:
    return 0 < after.name.frame_index - before.name.frame_index <= max_step
