"""The server side of the stream."""

import math
import threading
import time
from contextlib import ExitStack
from typing import Any, Self

import msgspec
import numpy as np
import zmq

from livetrack.core.arrays import Float32Array, GreyImage, UInt8Array
from livetrack.core.frame import Capture, Frame
from livetrack.motility.grades import GRADES
from livetrack.pipeline.result import Result
from livetrack.stream.admission import ServerKeys, open_server_sockets
from livetrack.stream.binding import bind_socket
from livetrack.stream.flagella import encode_flagellum_message
from livetrack.stream.keys import read_key
from livetrack.stream.messages import (
    ImageMessage,
    LayersMessage,
    Message,
    PixelMessage,
    PlaneMessage,
    PreviewMessage,
    StatusMessage,
    TracksMessage,
)
from livetrack.stream.privacy import TextMessage, withhold_private_text
from livetrack.stream.settings import StreamSettings, parse_endpoint
from livetrack.stream.ticket import TicketFile

MAX_QUEUED_MESSAGES = 1000
"""Queue length per subscriber. A subscriber that exceeds it loses messages; the others do not."""
MAX_QUEUED_IMAGES = 4
MAX_IMAGE_FPS = 30
MAX_IMAGE_BYTES_PER_S = 100e6

_RESULT_LINGER_MS = 1000
_STALL_TIMEOUT_S = 1.0
_MAX_SUBSCRIPTION_BYTES = 1024
_SPEED_NAMES = ("vcl_um_s", "vsl_um_s", "vap_um_s")
_GRADE_NAMES = np.array(GRADES, object)


class Publisher:
    """The stream's result socket and image socket. It never waits for a subscriber.

    The analysis thread calls every method except `resend_status_if_stalled`, which the command
    thread calls. The result socket is therefore shared by two threads, although ZeroMQ sockets are
    not thread-safe. This is deliberate:

    - A client learns the command endpoint from a status message. If only the analysis thread could
      send one, a hung analysis would make the emergency stop unreachable.
    - A dedicated sender thread would add a thread switch to the latency of every frame.

    `_lock` guards every use of the result socket, and provides the memory barrier that ZeroMQ
    requires when a socket passes between threads. No call blocks while the lock is held.

    Args:
        settings: With a `key`, only key holders can subscribe. Otherwise private text is withheld.
        ticket: The run's ticket, whose readers may subscribe and read the private text.
    """

    def __init__(self, settings: StreamSettings, ticket: TicketFile | None = None) -> None:
        self._ticket = ticket
        self._speed_names = _SPEED_NAMES if settings.speeds else ()
        self._has_intensities = settings.intensities
        self._encode_message = msgspec.msgpack.Encoder().encode
        self._next_image_s = -math.inf
        self._previous_channels: tuple[str, ...] = ()
        self._lock = threading.RLock()
        self._last_status: StatusMessage | None = None
        self._last_poll_s = math.inf
        keys = None
        if settings.key is not None:
            allowed_keys = [read_key(path) for path in settings.allowed_keys]
            allowed_keys += [ticket.contents.public_key.encode()] if ticket else []
            keys = ServerKeys(read_key(settings.key, secret=True), allowed_keys)
        self._is_encrypted = keys is not None
        host, _ = parse_endpoint(settings.endpoint)
        with ExitStack() as stack:
            result_socket, image_socket = stack.enter_context(
                open_server_sockets([zmq.XPUB, zmq.XPUB], keys, should_evict_oldest=False)
            )
            self._result_socket = _PublisherSocket(
                result_socket,
                settings.endpoint,
                queue_length=MAX_QUEUED_MESSAGES,
                linger_ms=_RESULT_LINGER_MS,
            )
            # Queue lengths count messages, not bytes, so images need a separate, short queue.
            self._image_socket = _PublisherSocket(
                image_socket,
                settings.image_endpoint or f"tcp://{host}:0",
                queue_length=MAX_QUEUED_IMAGES,
                linger_ms=0,
            )
            if ticket is not None:
                ticket.update_contents(
                    endpoint=self._result_socket.endpoint, is_stream_encrypted=self._is_encrypted
                )
            self._resources = stack.pop_all()
        self.endpoint = self._result_socket.endpoint
        self.image_endpoint = self._image_socket.endpoint

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait up to one second for subscribers to receive queued results, and free the ports."""
        self._resources.close()

    def has_subscriber(self) -> bool:
        """Return True if a client subscribes to tracks, stats or events.

        Call it regularly, because subscription messages accumulate until they are read.
        """
        with self._lock:
            return any(map(self._result_socket.has_subscriber, (b"tracks", b"stats", b"event")))

    def has_new_status_subscriber(self) -> bool:
        """Return True if a client has subscribed to exactly "status" since the previous call."""
        with self._lock:
            self._last_poll_s = time.perf_counter()
            return self._result_socket.has_new_subscriber(b"status")

    def resend_status_if_stalled(self) -> None:
        """Send the last status to new subscribers if the analysis thread has stopped polling."""
        is_stalled = time.perf_counter() > self._last_poll_s + _STALL_TIMEOUT_S
        if is_stalled and self._last_status is not None:
            with self._lock:
                if self._result_socket.has_new_subscriber(b"status"):
                    self.send_message(self._last_status)

    def send_message(self, message: Message) -> None:
        """Publish a message that has no pixels."""
        with self._lock:
            if isinstance(message, TextMessage):
                message = self._prepare_text_message(message)
            body = self._encode_message(message)
            self._result_socket.socket.send(message.topic.encode(), zmq.SNDMORE)
            self._result_socket.socket.send(body)

    def send_tracks(self, result: Result, dropped_count: int, arrival_time_s: float) -> None:
        """Publish the cells of a frame.

        Args:
            result: Analysis of the frame.
            dropped_count: Number of frames lost so far.
            arrival_time_s: `time.perf_counter` when the frame arrived.
        """
        cells = result.cells
        measures: dict[str, Any] = {
            name: _encode_column(result.latest(name)) for name in self._speed_names
        }
        if self._has_intensities:
            measures["intensities"] = {
                channel: _encode_column(result.intensity(channel)) for channel in result.intensities
            }
        self.send_message(
            TracksMessage(
                frame=result.frame,
                t_s=result.t_s,
                id=cells.id.tolist(),
                x_px=cells.x_px.tolist(),
                y_px=cells.y_px.tolist(),
                grade=_GRADE_NAMES.take(cells.grade).tolist(),
                coasting=cells.coasting.tolist(),
                stage_um=result.capture.stage_um,
                field=result.view.field,
                settled=result.view.settled,
                dropped=dropped_count,
                latency_ms=1000 * (time.perf_counter() - arrival_time_s),
                **measures,
            )
        )

    def send_flagella(self, result: Result) -> None:
        """Publish the traces that arrived with a frame, if they have a subscriber."""
        with self._lock:
            has_subscriber = self._result_socket.has_subscriber(b"flagellum")
        for traces in result.flagella if has_subscriber else ():
            self.send_message(encode_flagellum_message(traces, result))

    def send_images_throttled(self, frame: Frame) -> bool:
        """Publish the planes that have subscribers. Return False if the rate limit skips them."""
        now_s = time.perf_counter()
        # An occasional extra plane bypasses the rate limit, which would usually skip it.
        has_extra_plane = 0 < len(self._previous_channels) < len(frame.channels)
        self._previous_channels = frame.channels
        if now_s < self._next_image_s and not has_extra_plane:
            return False
        sent_bytes = 0
        for index, (pixels, t_s) in enumerate(zip(frame.planes, frame.times_s, strict=True)):
            is_tracked = index == frame.tracked
            message_type = ImageMessage if is_tracked else PlaneMessage
            if self._image_socket.has_subscriber(message_type.topic.encode()):
                header = message_type(
                    frame=frame.index,
                    t_s=t_s,
                    **_build_geometry_fields(pixels, frame.capture, downsampling=1),
                    bit_depth=frame.capture.bit_depth,
                    exposure_ms=frame.capture.exposure_ms if is_tracked else None,
                    channel=frame.channels[index] if frame.channels else None,
                    uncertain=frame.uncertain,
                )
                self._send_pixels(header, pixels)
                sent_bytes += pixels.nbytes
        interval_s = max(1 / MAX_IMAGE_FPS, sent_bytes / MAX_IMAGE_BYTES_PER_S)
        # Advance from the previous deadline, so that frame jitter does not lower the mean rate.
        self._next_image_s = max(self._next_image_s + interval_s, now_s + interval_s / 2)
        return True

    def has_preview_subscriber(self) -> bool:
        """Return True if a client subscribes to "preview"."""
        return self._image_socket.has_subscriber(b"preview")

    def send_preview(self, frame: Frame) -> None:
        """Publish the tracked plane of a frame that is not analysed."""
        geometry = _build_geometry_fields(frame.pixels, frame.capture, downsampling=1)
        header = PreviewMessage(frame=frame.index, t_s=frame.t_s, **geometry)
        self._send_pixels(header, np.ascontiguousarray(frame.pixels))

    def send_layers(self, result: Result, mask: UInt8Array, um_per_px: float) -> None:
        """Publish the debris and the foreground mask, if they have a subscriber.

        Args:
            result: Analysis of the frame.
            mask: Foreground mask, shape (height, width). It may be downsampled.
            um_per_px: Size of a pixel of `mask`.
        """
        if not self._image_socket.has_subscriber(b"layers"):
            return
        tracks = result.tracks
        is_debris = tracks.confirmed & tracks.visible & ~tracks.is_cell
        x_px, y_px = result.capture.sample_to_sensor(tracks.xy_um[is_debris]).T.tolist()
        downsampling = round(um_per_px / result.capture.um_per_image_px)
        header = LayersMessage(
            frame=result.frame,
            t_s=result.t_s,
            **_build_geometry_fields(mask, result.capture, downsampling),
            debris_id=tracks.id[is_debris].tolist(),
            debris_x_px=x_px,
            debris_y_px=y_px,
        )
        self._send_pixels(header, mask)

    def _prepare_text_message(self, message: TextMessage) -> TextMessage:
        """Record a status, and return the message as subscribers may receive it."""
        if isinstance(message, StatusMessage):
            if self._last_status is None and self._ticket is not None:
                self._ticket.update_contents(command_endpoint=message.command_endpoint)
            self._last_status = message
        return message if self._is_encrypted else withhold_private_text(message, self._ticket)

    def _send_pixels(self, header: PixelMessage, pixels: GreyImage) -> None:
        body = self._encode_message(header)
        # Copy, because the ring buffer reuses the memory for a later frame.
        self._image_socket.socket.send_multipart(
            [header.topic.encode(), body, pixels.data], copy=True
        )


def _encode_column(values: Float32Array) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _build_geometry_fields(
    pixels: GreyImage, capture: Capture, downsampling: int
) -> dict[str, Any]:
    return {
        "shape": pixels.shape,
        "dtype": pixels.dtype.name,
        "roi_px": capture.roi_px,
        "binning": capture.binning * downsampling,
        "um_per_px": capture.um_per_px,
        "stage_um": capture.stage_um,
    }


class _PublisherSocket:
    """A bound XPUB socket, and the topic prefixes that its clients subscribe to."""

    def __init__(
        self,
        socket: zmq.Socket[bytes],
        endpoint: str,
        *,
        queue_length: int,
        linger_ms: int,
    ) -> None:
        self._subscriptions: set[bytes] = set()
        self._new_subscriptions: set[bytes] = set()
        self.socket = socket
        self.socket.sndhwm = queue_length
        self.socket.linger = linger_ms
        self.socket.maxmsgsize = _MAX_SUBSCRIPTION_BYTES
        self.socket.xpub_verbose = True
        self.endpoint = bind_socket(self.socket, endpoint, "serve the stream", "`endpoint`")

    def has_subscriber(self, topic: bytes) -> bool:
        """Return True if a subscription matches `topic`."""
        self._update_subscriptions()
        return any(map(topic.startswith, self._subscriptions))

    def has_new_subscriber(self, prefix: bytes) -> bool:
        """Return True if a client has subscribed to exactly `prefix` since the previous call."""
        self._update_subscriptions()
        is_new = prefix in self._new_subscriptions
        self._new_subscriptions.clear()
        return is_new

    def _update_subscriptions(self) -> None:
        while self.socket.poll(0):
            message = self.socket.recv()
            prefix = message[1:]
            if message.startswith(b"\1"):
                self._subscriptions.add(prefix)
                self._new_subscriptions.add(prefix)
            elif message.startswith(b"\0"):
                self._subscriptions.discard(prefix)
                self._new_subscriptions.discard(prefix)
