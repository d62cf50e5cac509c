"""A subscription that drains the stream continuously and retains its newest frames."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Event, Lock, Thread
from typing import NamedTuple

import numpy as np

from livetrack.errors import InputError
from livetrack.motility.grades import GRADES
from livetrack.stream.client import Client, ReceivedMessage
from livetrack.stream.keys import Credentials, find_stream_credentials
from livetrack.stream.messages import (
    EventMessage,
    FindingMessage,
    FlagellumMessage,
    ImageMessage,
    LayersMessage,
    PlaneMessage,
    PreviewMessage,
    StatsMessage,
    StatusMessage,
    Topic,
    TracksMessage,
)
from livetrack.viewer.display_frame import CellPositions, DisplayFrame, ImageLayer, TrackHistory
from livetrack.viewer.flagellum_data import (
    CellWaveform,
    FlagellumHistory,
    build_live_waveform,
    stack_centrelines,
)

CONNECTION_TIMEOUT_S = 3.0
"""Silence after which a run counts as lost. It sends a status each second, even with no frames."""

_GRADE_CODES = {name: code for code, name in enumerate(GRADES)}
_TOPICS: tuple[Topic, ...] = (
    "tracks",
    "stats",
    "event",
    "status",
    "image",
    "plane",
    "finding",
    "flagellum",
    "preview",
)
_RECEIVE_TIMEOUT_S = 0.15
_MAX_BUFFERED_IMAGES = 4
_MAX_PENDING_MESSAGES = 1000
_MAX_IMAGE_AGE_S = 1.0
"""During an overload, an older image is hidden and the cells are shown without it."""
_PREVIEW_TIMEOUT_S = 1.5
_MAX_FRAME_GAP_S = 1.0
_MAX_FRAME_GAP_INTERVALS = 10
"""A gap longer than both limits restarts the settled period."""


class FrameTime(NamedTuple):
    """The index and the time of a frame."""

    frame: int
    t_s: float


class _SubscriberThread(Thread):
    def __init__(
        self,
        client: Client,
        on_message: Callable[[ReceivedMessage], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        super().__init__(name="livetrack-listen", daemon=True)
        self._client = client
        self._on_message = on_message
        self._on_error = on_error
        self.stop_event = Event()
        self.start()

    def run(self) -> None:
        with self._client:
            while not self.stop_event.is_set():
                try:
                    if (message := self._client.receive(_RECEIVE_TIMEOUT_S)) is not None:
                        self._on_message(message)
                except (InputError, ValueError, KeyError) as error:
                    self._on_error(error)


class StreamConnection:
    """A subscription to an endpoint, whose daemon may start later or restart."""

    def __init__(self, endpoint: str, credentials: Credentials | None = None) -> None:
        self.endpoint = endpoint
        self.credentials = credentials or find_stream_credentials(endpoint)
        self.stats: StatsMessage | None = None
        self.status: StatusMessage | None = None
        self.tracks: TracksMessage | None = None
        self.error_message: str | None = None
        self.pending_messages = deque[StatsMessage | EventMessage](maxlen=_MAX_PENDING_MESSAGES)
        """Messages that the window has not yet removed, oldest first."""
        self.settled_since: FrameTime | None = None
        """First frame of the current settled period; None while the view is unsettled."""
        self.last_message_time_s = -math.inf
        self._preview: DisplayFrame | None = None
        self._preview_time_s = -math.inf
        self._lock = Lock()
        self._history = TrackHistory()
        self._unmatched_images: deque[ImageMessage] = deque(maxlen=_MAX_BUFFERED_IMAGES)
        self._display_frames: dict[str | None, deque[DisplayFrame]] = {}
        self._layers: deque[LayersMessage] = deque(maxlen=_MAX_BUFFERED_IMAGES)
        self._findings: dict[str, FindingMessage] = {}
        self._flagella = FlagellumHistory()
        self._layers_subscriber: _SubscriberThread | None = None
        self._subscriber = self._start_subscriber(_TOPICS)

    @property
    def is_alive(self) -> bool:
        """True if a message arrived within `CONNECTION_TIMEOUT_S`."""
        return time.monotonic() - self.last_message_time_s < CONNECTION_TIMEOUT_S

    @property
    def preview(self) -> DisplayFrame | None:
        """The newest image of a run that is starting; None once its preview has ended."""
        is_starting = self.status is not None and self.status.state == "starting"
        is_current = time.monotonic() - self._preview_time_s < _PREVIEW_TIMEOUT_S
        return self._preview if is_starting and is_current else None

    @property
    def channels(self) -> list[str]:
        """Names of the received channels, other than the tracked one."""
        with self._lock:
            return [name for name in self._display_frames if name is not None]

    def set_layers_enabled(self, enabled: bool) -> None:
        """Subscribe to the mask and the debris, which the run sends only to subscribers."""
        if enabled and self._layers_subscriber is None:
            self._layers_subscriber = self._start_subscriber(["layers"])
        elif not enabled and self._layers_subscriber is not None:
            self._layers_subscriber.stop_event.set()
            self._layers_subscriber = None

    def get_display_frame(self, channel: str | None = None) -> DisplayFrame | None:
        """Return the newest image of a channel, by default the tracked one, with its cells.

        An overloaded run sends no images, so the result then has the newest cells and no image.
        """
        with self._lock:
            frames = self._display_frames.get(channel)
            latest = self._history.latest
            if not frames or latest is None:
                return None
            is_stale = latest.t_s > frames[-1].cells.t_s + _MAX_IMAGE_AGE_S
            if is_stale and self.status and self.status.overloaded:
                history = self._history.get_frames_until(latest.frame)
                return replace(frames[-1], history=history, image=None)
            # Traces arrive after their image, so the newest image may still lack them.
            traced_frames = [frame for frame in frames if frame.flagella_px is not None]
            frames = deque(traced_frames) or frames
            if self._layers_subscriber is not None:
                layers_by_index = {message.frame: message for message in self._layers}
                for frame in reversed(frames):
                    if frame.cells.frame in layers_by_index:
                        return _attach_layers(frame, layers_by_index[frame.cells.frame])
            return frames[-1]

    def get_latest_image(self) -> ImageLayer | None:
        """Return the newest image of the tracked channel."""
        display_frame = self.get_display_frame()
        return display_frame.image if display_frame else None

    def get_cell_waveform(self, track_id: int) -> CellWaveform | None:
        """Return the recent waveform of a cell, or None if the run traces no flagella."""
        with self._lock:
            messages = self._flagella.list_messages()
        return build_live_waveform(messages, track_id)

    def find_last_frame_index(self, t_s: float) -> int | None:
        """Return the index of the last frame at or before `t_s`, if it is in the history."""
        with self._lock:
            history = self._history.get_frames_until(self.tracks.frame) if self.tracks else ()
        return max((entry.frame for entry in history if entry.t_s <= t_s), default=None)

    def close(self) -> None:
        """Unsubscribe."""
        self.set_layers_enabled(False)
        self._subscriber.stop_event.set()

    def handle_message(self, message: ReceivedMessage) -> None:
        """Store a message. The subscriber threads call this."""
        self.last_message_time_s = time.monotonic()
        with self._lock:
            match message:
                case TracksMessage():
                    self._handle_tracks(message)
                case ImageMessage():
                    self._unmatched_images.append(message)
                case PreviewMessage():
                    self._preview = _build_preview_frame(message)
                    self._preview_time_s = self.last_message_time_s
                case LayersMessage():
                    self._layers.append(message)
                case FindingMessage():
                    self._findings[message.analyser] = message
                case FlagellumMessage():
                    self._handle_flagella(message)
                case StatusMessage():
                    self.status = message
                case StatsMessage():
                    self.stats = message
                    self.pending_messages.append(message)
                case EventMessage():
                    self.pending_messages.append(message)
            self._match_images_to_tracks()

    def _start_subscriber(self, topics: Sequence[Topic]) -> _SubscriberThread:
        client = Client(self.endpoint, topics, self.credentials)
        return _SubscriberThread(client, self.handle_message, self._handle_read_error)

    def _handle_read_error(self, error: Exception) -> None:
        self.error_message = f"The stream cannot be read. {error}"

    def _handle_tracks(self, tracks: TracksMessage) -> None:
        previous, self.tracks = self.tracks, tracks
        if previous is not None and tracks.frame <= previous.frame:  # The daemon has restarted.
            for cache in self._unmatched_images, self._layers, self._display_frames, self._findings:
                cache.clear()
            previous = None
        interval_s = 1 / self.stats.fps if self.stats and self.stats.fps else math.inf
        max_gap_s = max(_MAX_FRAME_GAP_S, _MAX_FRAME_GAP_INTERVALS * interval_s)
        is_continuous = (
            previous is not None
            and previous.field == tracks.field
            and tracks.t_s - previous.t_s <= max_gap_s
        )
        if not tracks.settled:
            self.settled_since = None
        elif not is_continuous or self.settled_since is None:
            self.settled_since = FrameTime(tracks.frame, tracks.t_s)
        positions = CellPositions.from_unsorted(
            frame=tracks.frame,
            t_s=tracks.t_s,
            track_ids=np.array(tracks.id, np.int64),
            xy_px=np.column_stack([tracks.x_px, tracks.y_px]),
            grade=np.fromiter((_GRADE_CODES.get(name, 0) for name in tracks.grade), np.uint8),
            stage_um=tracks.stage_um,
        )
        self._history.add_frame(positions)
        self._flagella.discard_old_messages(tracks.t_s)

    def _handle_flagella(self, message: FlagellumMessage) -> None:
        self._flagella.add_message(message)
        for frames in self._display_frames.values():
            for index, frame in enumerate(list(frames)):
                if frame.cells.frame == message.frame:
                    frames[index] = replace(frame, flagella_px=stack_centrelines(message))

    def _match_images_to_tracks(self) -> None:
        """Pair images with their tracks. Images use another socket, so they can arrive first."""
        tracks = self.tracks
        while tracks and self._unmatched_images and self._unmatched_images[0].frame <= tracks.frame:
            image = self._unmatched_images.popleft()
            if not (history := self._history.get_frames_until(image.frame)):
                continue
            layer = ImageLayer.from_roi(image.pixels, image.roi_px, image.binning)
            channel = image.channel or "Other channel" if isinstance(image, PlaneMessage) else None
            findings = tuple(
                finding for finding in self._findings.values() if finding.field == tracks.field
            )
            frames = self._display_frames.setdefault(channel, deque(maxlen=_MAX_BUFFERED_IMAGES))
            frame = DisplayFrame(history, image.um_per_px, layer.box_px, layer, findings=findings)
            if (flagella := self._flagella.find_message(image.frame)) is not None:
                frame = replace(frame, flagella_px=stack_centrelines(flagella))
            frames.append(frame)


def _build_preview_frame(message: PreviewMessage) -> DisplayFrame:
    layer = ImageLayer.from_roi(message.pixels, message.roi_px, message.binning)
    no_cells = CellPositions(
        frame=message.frame,
        t_s=message.t_s,
        id=np.empty(0, np.int64),
        xy_px=np.empty((0, 2)),
        grade=np.empty(0, np.uint8),
        stage_um=message.stage_um,
    )
    return DisplayFrame((no_cells,), message.um_per_px, layer.box_px, layer)


def _attach_layers(display_frame: DisplayFrame, layers: LayersMessage) -> DisplayFrame:
    debris = CellPositions.from_unsorted(
        frame=layers.frame,
        t_s=layers.t_s,
        track_ids=np.array(layers.debris_id, np.int64),
        xy_px=np.column_stack([layers.debris_x_px, layers.debris_y_px]),
        grade=np.zeros(len(layers.debris_id), np.uint8),
        stage_um=layers.stage_um,
    )
    mask = ImageLayer.from_roi(layers.pixels, layers.roi_px, layers.binning)
    return replace(display_frame, mask=mask, debris=debris)
