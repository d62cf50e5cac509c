"""Assembly of a camera's images into frames with a monotonic index, a time and a capture."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from livetrack.acquire.clock import SteadyClock, Timestamp
from livetrack.acquire.micromanager.backends import CameraBackend
from livetrack.acquire.micromanager.buffer import RawImage
from livetrack.acquire.micromanager.history import SettingsHistory
from livetrack.acquire.micromanager.state import CameraState
from livetrack.acquire.micromanager.synchronizer import ChannelImages, ChannelSynchronizer
from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.acquire.source import ClockName
from livetrack.acquire.timing import FrameTimestamp, SequenceUnwrapper
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import Frame

_MAX_CLOCK_DRIFT = 2e-4
"""Maximum relative difference in rate between the camera's clock and the computer's."""
_MAX_DELIVERY_DELAY_S = 0.1
_MAX_PENDING_SNAPSHOTS = 8


class SnapshotImage(NamedTuple):
    """An image acquired while the stream was interrupted."""

    pixels: GreyImage
    channel: str
    acquired_s: float
    """The `time.perf_counter` of the middle of its exposure."""


class CaptureResolver:
    """Maps each exposure to the computer's clock, and looks up the settings and stage position."""

    def __init__(self, backend: CameraBackend, history: SettingsHistory) -> None:
        self._backend = backend
        self._history = history
        self._pending_snapshots: deque[SnapshotImage] = deque(maxlen=_MAX_PENDING_SNAPSHOTS)
        self._clock_offset_s = math.inf
        self._last_frame_t_s: float | None = None

    def attach_snapshot(self, snapshot: SnapshotImage) -> None:
        """Queue an image as an extra plane of the next frame whose capture is certain."""
        self._pending_snapshots.append(snapshot)

    def reset_clock_offset(self) -> None:
        """Discard the offset between the clocks, after a restart of the camera's."""
        self._clock_offset_s = math.inf
        self._last_frame_t_s = None

    def build_frame(
        self, index: int, images: ChannelImages, times_s: tuple[float, ...], state: CameraState
    ) -> Frame:
        """Return a frame with the capture that applied during its exposure.

        Args:
            index: Index of the frame.
            images: One image per channel.
            times_s: Frame time of each image.
            state: Current state of the camera.
        """
        tracked_channel = state.image_format.tracked_channel
        tracked_image = images[tracked_channel]
        t_s = times_s[tracked_channel]
        half_exposure_s = state.exposure_s / 2
        if (origin_s := self._backend.get_time_origin_s()) is None:
            end_s, tolerance_s = self._estimate_exposure_end(t_s, tracked_image.arrived_s)
        else:
            end_s = origin_s + t_s + half_exposure_s
            tolerance_s = 0.0
        middle_s = end_s - half_exposure_s

        settings, is_uncertain = self._history.resolve_settings(index, end_s, tolerance_s)
        if (frame := tracked_image.frame) is not None:
            times_s = tuple(t_s + (time_s - frame.t_s) for time_s in frame.times_s)
            is_uncertain = is_uncertain or frame.uncertain
            return replace(frame, index=index, times_s=times_s, uncertain=is_uncertain)
        capture, channel, is_calibrated = settings
        is_uncertain = is_uncertain or not is_calibrated
        if state.stage_position_log is not None:
            stage_um, is_moving = state.stage_position_log.interpolate_position(middle_s)
            capture = replace(capture, stage_um=stage_um)
            is_uncertain = is_uncertain or is_moving

        planes = tuple(image.pixels for image in images)
        names = (channel,) if channel and len(images) == 1 else state.image_format.channels
        while self._pending_snapshots and not is_uncertain:
            snapshot = self._pending_snapshots.popleft()
            if (
                snapshot.pixels.shape == tracked_image.pixels.shape
                and snapshot.pixels.dtype == tracked_image.pixels.dtype
                and snapshot.channel not in names
            ):
                planes += (snapshot.pixels,)
                names += (snapshot.channel,)
                times_s += (t_s + snapshot.acquired_s - middle_s,)
        return Frame(index, planes, times_s, capture, tracked_channel, names, is_uncertain)

    def _estimate_exposure_end(self, t_s: float, arrived_s: float) -> tuple[float, float]:
        """Return the latest possible end of an exposure, and how much earlier it may have been.

        The fastest recent delivery gives the offset between the clocks. Unless camera.delay_ms
        specifies the delay of such a delivery, it may be up to one frame interval.
        """
        interval_s = 0.0 if self._last_frame_t_s is None else t_s - self._last_frame_t_s
        self._last_frame_t_s = t_s
        self._clock_offset_s = min(
            self._clock_offset_s + _MAX_CLOCK_DRIFT * interval_s, arrived_s - t_s
        )
        if (delay_s := self._backend.traits.delivery_delay_s) is not None:
            return t_s + self._clock_offset_s - delay_s, 0.0
        return t_s + self._clock_offset_s, min(interval_s, _MAX_DELIVERY_DELAY_S)


class FrameAssembler:
    """Groups channels, unwraps restarts, fits the clock and discards duplicate images.

    If the back end's indices and times are exact, it only groups the channels.

    Args:
        backend: Kind of camera.
        history: Log of the changes of settings.
        get_state: Returns the camera's current state.
        on_restart: Called when the camera's counter restarts unexpectedly, as its settings may
            have changed.
    """

    def __init__(
        self,
        backend: CameraBackend,
        history: SettingsHistory,
        *,
        get_state: Callable[[], CameraState],
        on_restart: Callable[[], None],
    ) -> None:
        self.capture_resolver = CaptureResolver(backend, history)
        self._backend = backend
        self._get_state = get_state
        self._on_restart = on_restart
        state = get_state()
        self._handled_rate_change_s = state.rate_changed_s
        self._tracked_channel = state.image_format.tracked_channel
        self._synchronizer = self._create_synchronizer()
        self._unwrapper = SequenceUnwrapper()
        # The held frames enter the ring buffer at once, so they must fit.
        max_held_frames = state.buffer_frames // 2 if backend.traits.can_fit_clock else 1
        self._clock: SteadyClock[ChannelImages] = SteadyClock(max_held_frames)
        self._image_clock: ClockName = "camera"
        self._first_timestamp_s: float | None = None

    @property
    def clock(self) -> ClockName:
        """Current origin of the frame times."""
        return "fitted" if self._clock.is_fitted else self._image_clock

    def add_image(self, image: RawImage) -> list[TimedFrame]:
        """Add an image, and return the frames that are complete."""
        return [
            frame
            for images in self._synchronizer.add_image(image)
            for frame in self._assign_timestamps(images)
        ]

    def add_frame(self, frame: Frame, arrived_s: float, *, is_streamed: bool) -> list[TimedFrame]:
        """Add a frame that has its planes and capture, so that its index and time are continued.

        Args:
            frame: A frame of another program's sequence.
            arrived_s: The `time.perf_counter` of its arrival.
            is_streamed: As for `RawImage`.
        """
        image = RawImage(
            frame.pixels, 0, frame.index, frame.t_s, arrived_s, "arrival", False, frame, is_streamed
        )
        return self._assign_timestamps((image,) * (self._tracked_channel + 1))

    def flush_frames(self) -> list[TimedFrame]:
        """Return the frames that were held for later images."""
        frames = [
            frame
            for images in self._synchronizer.flush_frames()
            for frame in self._assign_timestamps(images)
        ]
        return frames + self._build_frames(self._clock.flush_frames())

    def prepare_restart(self) -> None:
        """Reset the timing after a deliberate stop and `flush_frames`."""
        self._synchronizer = self._create_synchronizer()
        self._unwrapper.expect_restart()
        self._clock.reset_fit()
        self.capture_resolver.reset_clock_offset()

    def _create_synchronizer(self) -> ChannelSynchronizer:
        channel_count = len(self._get_state().image_format.channels)
        return ChannelSynchronizer(channel_count, self._tracked_channel)

    def _assign_timestamps(self, images: ChannelImages) -> list[TimedFrame]:
        """Add one exposure to the frame clock, and return the frames whose timestamps are final."""
        tracked_image = images[self._tracked_channel]
        if self._backend.get_time_origin_s() is not None:
            times_s = tuple(image.timestamp_s for image in images)
            frame = self.capture_resolver.build_frame(
                tracked_image.frame_index, images, times_s, self._get_state()
            )
            return [TimedFrame(self._backend.restore_frame(frame), tracked_image.arrived_s)]

        previous_restart_count = self._unwrapper.restart_count
        tick, t_s = self._unwrapper.unwrap_timestamp(
            FrameTimestamp(
                tracked_image.frame_index, tracked_image.timestamp_s, tracked_image.arrived_s
            )
        )
        if self._unwrapper.restart_count > previous_restart_count:
            self._on_restart()
            self.capture_resolver.reset_clock_offset()

        self._image_clock = tracked_image.clock
        released = []
        state = self._get_state()
        if state.rate_changed_s > self._handled_rate_change_s:
            # Until a frame is exposed entirely after the change, an interval can have any length.
            released = self._clock.flush_frames()
            self._clock.reset_fit()
            if tracked_image.arrived_s > state.rate_changed_s + 2 * state.exposure_s:
                self._handled_rate_change_s = state.rate_changed_s
        elif (
            tracked_image.has_hardware_time and state.is_triggered
        ) or not tracked_image.is_streamed:
            # Bursts and pauses in these timestamps are those of the exposures.
            released = self._clock.flush_frames()
            self._clock.reset_fit()
        return self._build_frames(released + self._clock.add_frame(tick, t_s, images))

    def _build_frames(self, released: list[tuple[Timestamp, ChannelImages]]) -> list[TimedFrame]:
        """Build frames timed from the first one."""
        frames = []
        for timestamp, images in released:
            tracked_image = images[self._tracked_channel]
            if self._first_timestamp_s is None:
                self._first_timestamp_s = timestamp.t_s
            t_s = timestamp.t_s - self._first_timestamp_s
            times_s = tuple(
                t_s + (image.timestamp_s - tracked_image.timestamp_s) for image in images
            )
            frame = self.capture_resolver.build_frame(
                timestamp.tick, images, times_s, self._get_state()
            )
            frames.append(TimedFrame(frame, tracked_image.arrived_s))
        return frames
