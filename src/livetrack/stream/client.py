"""The Python subscriber of the stream."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Self, get_args

import msgspec
import zmq

from livetrack.errors import ConfigurationError, NetworkError
from livetrack.stream.keys import Credentials
from livetrack.stream.messages import (
    PROTOCOL_VERSION,
    EventMessage,
    FindingMessage,
    FlagellumMessage,
    ImageMessage,
    LayersMessage,
    PixelMessage,
    PlaneMessage,
    PreviewMessage,
    StatsMessage,
    StatusMessage,
    Topic,
    TracksMessage,
)
from livetrack.stream.privacy import PrivateTextReader, TextMessage
from livetrack.stream.settings import (
    DEFAULT_ENDPOINT,
    is_loopback,
    normalize_endpoint,
    resolve_announced_endpoint,
)

ReceivedMessage = (
    TracksMessage
    | StatsMessage
    | EventMessage
    | StatusMessage
    | FindingMessage
    | FlagellumMessage
    | ImageMessage
    | PlaneMessage
    | LayersMessage
    | PreviewMessage
)

POLL_INTERVAL_MS = 100
"""Maximum duration of one poll. On Windows, Ctrl-C does not interrupt a poll."""

_MESSAGE_TYPES: dict[bytes, type[ReceivedMessage]] = {
    message_type.topic.encode(): message_type for message_type in get_args(ReceivedMessage)
}
_PIXEL_TOPICS = {"image", "plane", "layers", "preview"}


class _VersionHeader(msgspec.Struct):
    v: int


class Client:
    """A subscriber, which may be created before the daemon starts. Use it from one thread.

    Without `credentials`, it receives notes and error messages only if this user can read the
    run's ticket.

    Args:
        endpoint: Endpoint of the stream.
        topics: The topics to receive.
        credentials: Keys for a stream whose profile has a `key`.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        topics: Iterable[Topic] = ("tracks", "stats", "event"),
        credentials: Credentials | None = None,
    ) -> None:
        self._topics = set(topics)
        if unknown_topics := self._topics.difference(get_args(Topic)):
            raise ConfigurationError(
                f"There is no topic {min(unknown_topics)!r}. Use {', '.join(get_args(Topic))}."
            )
        self._endpoint = _validate_endpoint(endpoint, credentials)
        self._credentials = credentials
        self._text_reader = PrivateTextReader()
        self._context = zmq.Context()
        self._result_socket = self._context.socket(zmq.SUB)
        self._image_socket = self._context.socket(zmq.SUB)
        # Events announce the end of the run, and stats announce the image endpoint. A status-only
        # client subscribes to neither, so it does not start a run that waits for a subscriber.
        self._is_status_only = self._topics == {"status"}
        for topic in self._topics if self._is_status_only else {*self._topics, "event", "stats"}:
            (self._image_socket if topic in _PIXEL_TOPICS else self._result_socket).subscribe(topic)
        if "preview" in self._topics:  # Before the first frame, only the status has the endpoint.
            self._result_socket.subscribe("status")
        self._image_socket.rcvhwm = 2 * max(len(self._topics & _PIXEL_TOPICS - {"preview"}), 1)
        if credentials is not None:
            credentials.configure_socket(self._result_socket)
        self._result_socket.connect(self._endpoint)
        self._image_endpoint: str | None = None
        self._poller = zmq.Poller()
        self._poller.register(self._image_socket, zmq.POLLIN)
        self._poller.register(self._result_socket, zmq.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[ReceivedMessage]:
        """Yield messages until the run stops."""
        while message := self._receive_message(math.inf):
            if message.topic in self._topics:
                yield message
            if isinstance(message, EventMessage) and message.kind == "stopped":
                return
            if self._is_status_only and getattr(message, "state", None) == "stopped":
                return

    def receive(self, timeout_s: float = math.inf) -> ReceivedMessage | None:
        """Return the next message, or None if none arrives within `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        while message := self._receive_message(deadline_s):
            if message.topic in self._topics:
                return message
        return None

    def close(self) -> None:
        """Unsubscribe and close the sockets."""
        self._context.destroy(linger=0)

    def _receive_message(self, deadline_s: float) -> ReceivedMessage | None:
        while True:
            remaining_ms = 1000 * (deadline_s - time.monotonic())
            if ready := self._poller.poll(
                POLL_INTERVAL_MS if remaining_ms > POLL_INTERVAL_MS else 1
            ):
                break
            if time.monotonic() >= deadline_s:
                return None
        socket, _ = ready[-1]  # The result socket has priority, as it was registered last.
        topic, body, *pixel_parts = socket.recv_multipart()
        if (version := msgspec.msgpack.decode(body, type=_VersionHeader).v) != PROTOCOL_VERSION:
            raise NetworkError(
                f"The stream is version {version}, not {PROTOCOL_VERSION}. Update livetrack."
            )
        message = msgspec.msgpack.decode(body, type=_MESSAGE_TYPES[topic])
        if (
            isinstance(message, StatusMessage)
            and message.image_endpoint
            and "preview" in self._topics
        ):
            self._connect_image_socket(message.image_endpoint)
        if isinstance(message, PixelMessage):
            message.data = pixel_parts[0]
        elif isinstance(message, StatsMessage) and self._topics & _PIXEL_TOPICS:
            self._connect_image_socket(message.image_endpoint)
        elif isinstance(message, TextMessage) and self._credentials is None:
            return self._text_reader.restore_text(message)
        return message

    def _connect_image_socket(self, announced_endpoint: str) -> None:
        endpoint = resolve_announced_endpoint(self._endpoint, announced_endpoint)
        if endpoint == self._image_endpoint:
            return
        if self._image_endpoint is not None:
            self._image_socket.disconnect(self._image_endpoint)
        self._image_endpoint = endpoint
        if self._credentials is not None:
            self._credentials.configure_socket(self._image_socket)
        self._image_socket.connect(endpoint)


def _validate_endpoint(endpoint: str, credentials: Credentials | None) -> str:
    try:
        if credentials is None and not is_loopback(endpoint):
            raise ValueError("a stream beyond loopback needs keys; create them with livetrack keys")
        return normalize_endpoint(endpoint)
    except ValueError as error:
        raise ConfigurationError(f"Cannot subscribe: {error}.") from error
