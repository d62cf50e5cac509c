"""The server side of the command socket. Every connection is encrypted and authenticated."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import zmq

from livetrack.core.threads import create_failed_future
from livetrack.errors import ConfigurationError, LimitError, StateError
from livetrack.stream.admission import ServerKeys, open_server_sockets
from livetrack.stream.binding import bind_socket
from livetrack.stream.commands import (
    MAX_COMMAND_BYTES,
    Command,
    CommandReply,
    CommandTicket,
    EmergencyStop,
)
from livetrack.stream.keys import read_key
from livetrack.stream.settings import StreamSettings
from livetrack.stream.ticket import create_ticket_file

type CommandCallback = Callable[[Command], Future[Any]]
"""Starts a command without blocking. The future gives its result, or an `InputError`."""

MAX_PENDING_COMMANDS = 64

_DISCONNECT_THRESHOLD_BYTES = 64 * MAX_COMMAND_BYTES
"""A larger message disconnects its sender, and gets no error reply."""
_RECEIVE_QUEUE_LENGTH = 8
_IDLE_POLL_INTERVAL_MS = 50
_BUSY_POLL_INTERVAL_MS = 1
_COMMAND_LINGER_MS = 500
_MAX_ERROR_LENGTH = 2000
_MESSAGE_KEY_BYTES = 32


class _PendingCommand(NamedTuple):
    envelope: list[bytes]
    """The routing parts that address the reply."""
    future: Future[Any]


class CommandServer:
    """Receives commands on a thread, from `start_serving` until `close`.

    Attributes:
        endpoint: The bound endpoint, with the actual port.
        ticket: The file from which the run's owner and group read their keys.
    """

    def __init__(self, settings: StreamSettings) -> None:
        secret_key = read_key(settings.key, secret=True) if settings.key else zmq.curve_keypair()[1]
        owner_public_key, owner_secret_key = zmq.curve_keypair()
        keys = ServerKeys(secret_key, [owner_public_key, *map(read_key, settings.allowed_keys)])
        self._decode_command = msgspec.msgpack.Decoder(Command).decode
        self._pending_commands: list[_PendingCommand] = []
        self._is_closing = False
        self._thread: threading.Thread | None = None
        with ExitStack() as stack:
            (self._socket,) = stack.enter_context(
                open_server_sockets([zmq.ROUTER], keys, should_evict_oldest=True)
            )
            self._socket.linger = _COMMAND_LINGER_MS
            self._socket.rcvhwm = _RECEIVE_QUEUE_LENGTH
            self._socket.maxmsgsize = _DISCONNECT_THRESHOLD_BYTES
            self.endpoint = bind_socket(
                self._socket, settings.command_endpoint, "serve commands", "stream.command_endpoint"
            )
            ticket = CommandTicket(
                secret_key=owner_secret_key.decode(),
                server_key=zmq.curve_public(secret_key).decode(),
                public_key=owner_public_key.decode(),
                message_key=secrets.token_hex(_MESSAGE_KEY_BYTES),
            )
            self.ticket = stack.enter_context(create_ticket_file(ticket, settings.group))
            self._resources = stack.pop_all()

    @property
    def ticket_path(self) -> Path:
        """The path that status messages announce."""
        return self.ticket.path

    def start_serving(
        self, handler: CommandCallback, on_poll: Callable[[], None] = lambda: None
    ) -> None:
        """Start the command thread.

        Args:
            handler: Called on that thread for each valid command.
            on_poll: Called on that thread before each poll of the socket.
        """
        self._thread = threading.Thread(
            target=self._serve_commands,
            args=(handler, on_poll),
            name="livetrack-commands",
            daemon=True,
        )
        self._thread.start()

    def stop_serving(self) -> None:
        """Reply to the pending commands, and end the command thread."""
        self._is_closing = True
        if self._thread is not None:
            self._thread.join()

    def close(self) -> None:
        """Stop serving, free the port and delete the ticket."""
        self.stop_serving()
        self._resources.close()

    def _serve_commands(self, handler: CommandCallback, on_poll: Callable[[], None]) -> None:
        pending_commands = self._pending_commands
        while not self._is_closing:
            on_poll()
            timeout_ms = _BUSY_POLL_INTERVAL_MS if pending_commands else _IDLE_POLL_INTERVAL_MS
            if self._socket.poll(timeout_ms):
                self._receive_command(handler)
            for command in [command for command in pending_commands if command.future.done()]:
                pending_commands.remove(command)
                self._send_reply(command.envelope, command.future)
        cancellation = create_failed_future(StateError("The run ended first. Start another."))
        for envelope, future in pending_commands:
            self._send_reply(envelope, future if future.done() else cancellation)

    def _receive_command(self, handler: CommandCallback) -> None:
        parts = self._socket.recv_multipart()
        # A REQ socket ends its envelope with an empty part; a DEALER need not.
        body_index = parts.index(b"", 1) + 1 if b"" in parts[1:-1] else 1
        try:
            future = handler(self._parse_command(parts[body_index:]))
        except Exception as error:
            future = create_failed_future(error)
        self._pending_commands.append(_PendingCommand(parts[:body_index], future))

    def _parse_command(self, body: list[bytes]) -> Command:
        """Decode a command, and check it against the limits of size and queue length."""
        if len(body) != 1 or len(body[0]) > MAX_COMMAND_BYTES:
            raise LimitError(f"A command must be one part of at most {MAX_COMMAND_BYTES:,} bytes.")
        try:
            command: Command = self._decode_command(body[0])
        except (msgspec.DecodeError, RecursionError, ValueError, TypeError) as error:
            raise ConfigurationError(f"The message is not a command: {error!s:.200}.") from error
        is_queue_full = len(self._pending_commands) >= MAX_PENDING_COMMANDS
        if is_queue_full and not isinstance(command, EmergencyStop):
            raise LimitError(f"{MAX_PENDING_COMMANDS} commands are waiting already. Retry later.")
        return command

    def _send_reply(self, envelope: list[bytes], future: Future[Any]) -> None:
        try:
            reply = msgspec.msgpack.encode(CommandReply(ok=True, result=future.result()))
        except Exception as error:
            line = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
            valid_line = line.encode(errors="replace").decode()  # A path can hold surrogates.
            reply = msgspec.msgpack.encode(CommandReply(ok=False, error=valid_line))
        with suppress(zmq.Again):
            self._socket.send_multipart([*envelope, reply], zmq.NOBLOCK)
