"""A watched directory as a source of frames."""

import time
from contextlib import suppress
from itertools import islice

import numpy as np

from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.acquire.settings import WatchSettings
from livetrack.acquire.source import FrameSource, SourceCapabilities, SourceStatus
from livetrack.acquire.watch.frames import FrameBuilder
from livetrack.acquire.watch.saved_image import SavedImage, has_image_data, read_saved_image
from livetrack.acquire.watch.scanner import DirectoryScanner
from livetrack.acquire.watch.series import SeriesQueue, TimePointFiles
from livetrack.errors import ConfigurationError, InputError

_POLL_INTERVAL_S = 0.01
_RETRY_INTERVAL_S = 0.05
"""Pause before an incomplete time point is decoded again."""
_DRAIN_TIMEOUT_S = 5
_INCOMPLETE_TIMEOUT_FACTOR = 10
"""Multiple of `settle_s` after which a missing or unreadable file is no longer expected."""

type _Images = dict[int | None, SavedImage]


class DirectorySource(FrameSource):
    """Delivers each time point of a series once, when it is complete. It never modifies a file."""

    def __init__(self, settings: WatchSettings) -> None:
        super().__init__(SourceCapabilities(is_lossless=True, buffer_frames=8))
        self._settings = settings
        try:
            self._scanner = DirectoryScanner(settings.folder)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot watch {settings.folder}: {error.strerror}; specify the directory in "
                "which the images will be saved."
            ) from error
        self.startup_message = f"Watching {settings.folder} for new images."
        if self._scanner.preexisting_count:
            self.startup_message += (
                f" Use livetrack analyze for the {self._scanner.preexisting_count:,} already there."
            )
        self._queue = SeriesQueue(self._emit_notice_once)
        self._builder = FrameBuilder(settings, self._emit_notice_once)
        self._timeout_s = _INCOMPLETE_TIMEOUT_FACTOR * settings.settle_s
        self._first_images: _Images = {}
        self._series_channels: set[int | None] = set()
        self._tail_lengths_by_channel: dict[int | None, tuple[int, ...]] = {}
        self._has_black_borders = False
        self._written_point: TimePointFiles | None = None
        self._probe_count = 0
        self._unread_count = 0
        self._reported_messages: set[str] = set()
        self._is_unreachable = False
        self._drain_deadline_s: float | None = None

    def read_frames(self) -> list[TimedFrame]:
        """Return the next frame, if its files are complete."""
        self._scan_directory()
        if (point := self._find_stable_point()) is None:
            self._queue.check_frame_counter()
            time.sleep(_POLL_INTERVAL_S)
        elif (frames := self._read_point(point)) is None:
            time.sleep(_RETRY_INTERVAL_S)
        else:
            return frames
        return []

    def stop_acquisition(self) -> None:
        """Queue the images saved so far, and wait `settle_s` for the last of them."""
        self._scan_directory(force=True)
        if self._queue.find_next_point():
            time.sleep(self._settings.settle_s + _POLL_INTERVAL_S)
            self._scan_directory(force=True)
        self._drain_deadline_s = time.monotonic() + _DRAIN_TIMEOUT_S

    def drain_frames(self) -> list[TimedFrame]:
        """Return the next frame that was saved before the stop, until the drain timeout."""
        assert self._drain_deadline_s is not None
        while (point := self._find_stable_point()) and time.monotonic() < self._drain_deadline_s:
            if (frames := self._read_point(point)) is None:
                break
            if frames:
                return frames
        unread_points = []
        while point := self._queue.find_next_point():
            unread_points.append(point)
            self._queue.advance_series(point)
        # The writer had only allocated the empty files at the end.
        while unread_points and not _has_point_data(unread_points[-1]):
            unread_points.pop()
        self._unread_count += len(unread_points)
        self._queue.report_remaining_strays()
        return []

    def get_status(self) -> SourceStatus:
        """Return the current state."""
        return SourceStatus(
            clock="saved" if self._settings.clock == "saved" else "camera",
            unread_count=self._unread_count,
        )

    def close(self) -> None:
        """Do nothing, because no file stays open."""

    @property
    def _is_draining(self) -> bool:
        return self._drain_deadline_s is not None

    def _scan_directory(self, *, force: bool = False) -> None:
        previous_scan_s = self._scanner.last_scan_s
        try:
            changes = self._scanner.scan_directory(force=force)
        except OSError as error:
            if not self._is_unreachable:
                message = f"Cannot read {self._settings.folder}: {error.strerror}. Retrying."
                self.events.emit_event("fault", message)
            self._is_unreachable = True
            return
        if self._is_unreachable and self._scanner.last_scan_s > previous_scan_s:
            self.events.emit_event("recovered", "The watched directory is readable again.")
            self._is_unreachable = False
        for path, saved in changes.items():
            self._queue.update_file(path, saved)

    def _find_stable_point(self) -> TimePointFiles | None:
        """Return the next time point, if scans have shown it unchanged for `settle_s`."""
        if self._is_unreachable or (point := self._queue.find_next_point()) is None:
            return None
        return point if self._get_stable_duration_s(point) >= self._settings.settle_s else None

    def _get_stable_duration_s(self, point: TimePointFiles) -> float:
        return self._scanner.last_scan_s - point.saved.detected_s

    def _read_point(self, point: TimePointFiles) -> list[TimedFrame] | None:
        """Return the frame of `point`, no frame if it is skipped, or None if it is incomplete."""
        is_new_series = self._queue.is_new_series(point)
        if not is_new_series and self._is_channel_pending(point):
            return None
        images, errors = self._read_images(point)
        may_be_unfilled = any(
            image.may_be_unfilled(self._tail_lengths_by_channel.get(channel))
            for channel, image in images.items()
        )
        if errors or may_be_unfilled:
            if errors and not self._is_draining and not self._has_timed_out(point):
                return None
            if not self._has_writer_finished(point, is_readable=not errors):
                return None
            # The writer may have filled the files between the read and that check.
            images, errors = self._read_images(point)
        with suppress(OSError):
            if not all(map(self._scanner.is_unchanged, point.paths.values())):
                return None
        if is_new_series and _have_same_pixels(images, self._first_images):
            self._queue.discard_point(point)  # Only the tags were rewritten.
            return []
        for error in errors:
            self.events.emit_event("notice", f"Skipped an image. {error}")
        self._advance_series(point, images, is_new_series=is_new_series)
        frame = self._builder.build_frame(point.name.frame_index, images) if images else None
        return [frame] if frame else []

    def _read_images(self, point: TimePointFiles) -> tuple[_Images, list[Exception]]:
        images: _Images = {}
        errors: list[Exception] = []
        for channel in sorted(point.paths, key=lambda channel: channel or 0):
            try:
                images[channel] = read_saved_image(point.paths[channel])
            except (InputError, OSError) as error:
                errors.append(error)
        return images, errors

    def _advance_series(
        self, point: TimePointFiles, images: _Images, *, is_new_series: bool
    ) -> None:
        self._queue.advance_series(point)
        if is_new_series:
            self._builder.start_series()
            self._first_images = images
            self._series_channels.clear()
        self._series_channels |= point.paths.keys()
        for channel, image in images.items():
            self._tail_lengths_by_channel[channel] = image.zero_tail_lengths
            self._has_black_borders |= any(image.zero_tail_lengths)
        if point is self._written_point:
            self._written_point = None
        self._probe_count = 0

    def _has_timed_out(self, point: TimePointFiles) -> bool:
        return self._get_stable_duration_s(point) > self._timeout_s

    def _is_channel_pending(self, point: TimePointFiles) -> bool:
        """Return True if `point` lacks a channel of its series that may still be saved."""
        if not (missing := self._series_channels - point.paths.keys()) or self._is_draining:
            return False
        return not any(
            missing <= later.paths.keys() or self._has_timed_out(point)
            for later in self._queue.iter_later_points(point)
        )

    def _has_writer_finished(self, point: TimePointFiles, *, is_readable: bool) -> bool:
        """Return True if the writer has left `point`, so that its zeros or its damage are final."""
        later_points = list(self._queue.iter_later_points(point))
        if self._written_point in later_points:
            return True
        # Empty files that keep arriving are dark frames. Allocated ones arrive together.
        if later_points and (
            later_points[-1].saved.detected_s - point.saved.detected_s > self._timeout_s
        ):
            return True
        probed_points = later_points
        if later_points and not self._is_draining:
            # Decode the successor and, in rotation, one other: there can be thousands.
            start = 1 + self._probe_count % len(later_points)
            probed_points = [later_points[0], *islice(later_points, start, start + 1)]
            self._probe_count += 1
        self._written_point = next(filter(_has_point_data, probed_points), None)
        return self._written_point is not None or (
            self._is_draining and is_readable and self._has_black_borders and _has_point_data(point)
        )

    def _emit_notice_once(self, message: str) -> None:
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            self.events.emit_event("notice", message)


def _has_point_data(point: TimePointFiles) -> bool:
    return any(map(has_image_data, point.paths.values()))


def _have_same_pixels(images: _Images, other_images: _Images) -> bool:
    """Return True if `images` are some of the same files, with the same non-empty content."""
    return bool(images) and all(
        (other := other_images.get(channel)) is not None
        and image.path == other.path
        and image.planes[0].any()
        and np.array_equal(image.planes, other.planes)
        for channel, image in images.items()
    )
