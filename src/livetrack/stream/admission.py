"""Server sockets that authenticate their clients and limit their connections.

ZeroMQ accepts connections until the process has no file descriptors left, which would block the
emergency stop and the run's files. A thread therefore counts them through each socket's monitor.
"""

import logging
import socket as os_socket
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread
from typing import NamedTuple

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

MAX_CONNECTIONS = 64
"""Limit for each socket."""

_HANDSHAKE_TIMEOUT_MS = 10_000
_logger = logging.getLogger("livetrack")


class ServerKeys(NamedTuple):
    """The CURVE keys of a server, in Z85."""

    secret_key: bytes
    allowed_keys: Collection[bytes]
    """Public keys of the clients to accept."""


class _ConnectionLimiter:
    """The open connections of one socket. Only the admission thread uses it."""

    def __init__(self, socket: zmq.Socket[bytes], name: str, *, should_evict_oldest: bool) -> None:
        address = f"inproc://monitor-{name}"
        socket.monitor(address, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self.monitor = socket.context.socket(zmq.PAIR)
        self.monitor.connect(address)
        self._should_evict_oldest = should_evict_oldest
        self._ports_by_descriptor: dict[int, int] = {}
        """Ordered from the oldest connection to the newest."""
        self._has_warned = False

    @property
    def is_refusing(self) -> bool:
        """Whether a handshake must be refused. A ZeroMQ client does not retry after a refusal."""
        return not self._should_evict_oldest and len(self._ports_by_descriptor) > MAX_CONNECTIONS

    def process_events(self) -> None:
        """Update the connections, and close any excess without waiting for its handshake."""
        connections = self._ports_by_descriptor
        while self.monitor.poll(0):
            event = recv_monitor_message(self.monitor)
            descriptor = int(event["value"])
            connections.pop(descriptor, None)
            if event["event"] == zmq.EVENT_ACCEPTED:
                connections[descriptor] = int(event["endpoint"].rpartition(b":")[2])
        if len(connections) > MAX_CONNECTIONS and not self._has_warned:
            self._has_warned = True
            _logger.warning("A socket of the run has reached its %d clients.", MAX_CONNECTIONS)
        descriptors = list(connections)
        excess_descriptors = (
            descriptors[:-MAX_CONNECTIONS]
            if self._should_evict_oldest
            else descriptors[2 * MAX_CONNECTIONS :]
        )
        for descriptor in excess_descriptors:
            _shut_down_connection(descriptor, connections.pop(descriptor))


@contextmanager
def open_server_sockets(
    socket_types: Sequence[zmq.SocketType], keys: ServerKeys | None, *, should_evict_oldest: bool
) -> Iterator[list[zmq.Socket[bytes]]]:
    """Yield unbound sockets in a new context, and close them afterwards.

    Args:
        socket_types: The type of each socket.
        keys: With None, clients need no key and nothing is encrypted.
        should_evict_oldest: Beyond `MAX_CONNECTIONS`, close the oldest connection instead of
            refusing the newest, so that a new client always gets through.
    """
    context = zmq.Context()
    sockets = [context.socket(socket_type) for socket_type in socket_types]
    limiters = {}
    for index, socket in enumerate(sockets):
        socket.handshake_ivl = _HANDSHAKE_TIMEOUT_MS
        socket.zap_domain = domain = str(index).encode()
        socket.zap_enforce_domain = True
        if keys is not None:
            socket.curve_server = True
            socket.curve_secretkey = keys.secret_key
        limiters[domain] = _ConnectionLimiter(
            socket, str(index), should_evict_oldest=should_evict_oldest
        )
    zap_socket = context.socket(zmq.REP)
    zap_socket.linger = 0
    zap_socket.bind("inproc://zeromq.zap.01")
    allowed_keys = None if keys is None else {z85.decode(key) for key in keys.allowed_keys}
    thread = Thread(
        target=_admit_clients,
        args=(zap_socket, limiters, allowed_keys),
        name="livetrack-keys",
        daemon=True,
    )
    thread.start()
    with ExitStack() as stack:
        stack.callback(thread.join)
        stack.callback(context.term)
        yield [stack.enter_context(socket) for socket in sockets]


def _admit_clients(
    zap_socket: zmq.Socket[bytes],
    limiters: dict[bytes, _ConnectionLimiter],
    allowed_keys: Collection[bytes] | None,
) -> None:
    """Serve ZAP requests (RFC 27) until the context ends.

    pyzmq's authenticator needs an asyncio loop, which on Windows needs Tornado.
    """
    poller = zmq.Poller()
    with ExitStack() as stack, suppress(zmq.ContextTerminated):
        for socket in zap_socket, *(limiter.monitor for limiter in limiters.values()):
            poller.register(stack.enter_context(socket), zmq.POLLIN)
        while ready := dict(poller.poll()):
            for limiter in limiters.values():
                limiter.process_events()
            if zap_socket not in ready:
                continue
            version, request_id, domain, _, _, mechanism, *keys = zap_socket.recv_multipart()
            has_key = allowed_keys is None or (mechanism == b"CURVE" and keys[0] in allowed_keys)
            status_code = b"200" if has_key and not limiters[domain].is_refusing else b"400"
            # The status text, user id and metadata are empty.
            zap_socket.send_multipart([version, request_id, status_code, b"", b"", b""])


def _shut_down_connection(descriptor: int, port: int) -> None:
    """End a connection that was accepted at `port`. ZeroMQ then closes its descriptor."""
    with suppress(OSError):
        connection = os_socket.socket(fileno=descriptor)
        try:
            # ZeroMQ may have closed the descriptor already, and it may have been reused.
            if connection.family == os_socket.AF_INET and connection.getsockname()[1] == port:
                connection.shutdown(os_socket.SHUT_RDWR)
        finally:
            connection.detach()
