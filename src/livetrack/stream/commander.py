"""The Python client of the command socket."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import zmq

from livetrack.errors import ConfigurationError, LimitError, NetworkError, StateError
from livetrack.stream import commands
from livetrack.stream.client import POLL_INTERVAL_MS, Client
from livetrack.stream.commands import (
    MAX_COMMAND_BYTES,
    ActReply,
    CellReply,
    Command,
    CommandReply,
    RulesReply,
    RuleState,
    StatusReply,
    TomlTable,
)
from livetrack.stream.keys import Credentials
from livetrack.stream.messages import StatusMessage
from livetrack.stream.settings import DEFAULT_ENDPOINT, is_loopback, resolve_announced_endpoint
from livetrack.stream.ticket import find_ticket, read_ticket

_TICKET_SEARCH_INTERVAL_S = 0.25


class Commander:
    """A connection to one run's command socket. Use it from one thread.

    Each method waits for the reply. It raises `StateError` if the run refuses the command, and
    `NetworkError` on a timeout. The methods that run actions return the decision's id. Keep a
    second connection for `emergency_stop`, so that no pending command delays it.

    Args:
        endpoint: Endpoint of the stream, which announces the command socket.
        credentials: Keys that the run's profile lists. Its owner needs none on the same computer.
        timeout_s: Time to wait for the run, and then for each reply. Actions, such as a sequence,
            may take longer, as long as the run answers a status request within this time.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        credentials: Credentials | None = None,
        timeout_s: float = 10.0,
    ) -> None:
        self.timeout_s = timeout_s
        command_endpoint, self._credentials = _find_command_socket(endpoint, credentials, timeout_s)
        self._command_endpoint = resolve_announced_endpoint(endpoint, command_endpoint)
        self._context = zmq.Context()
        self._socket = self._connect_socket()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect."""
        self._context.destroy(linger=0)

    def status(self) -> StatusReply:
        """Return the run's state, settings and limits."""
        return self._send_command(commands.GetStatus(), StatusReply)

    def pause(self) -> None:
        """Stop the camera and turn its light off."""
        self._send_command(commands.PauseRun(), object)

    def resume(self) -> None:
        """Continue after a pause or an emergency stop."""
        self._send_command(commands.ResumeRun(), object)

    def emergency_stop(self) -> None:
        """Halt the stage, turn every light off, and refuse all actions until `resume`."""
        self._send_command(commands.EmergencyStop(), object)

    def act(self, action: str, **settings: Any) -> int:
        """Run an action, as in `act("set_exposure", ms=5)`."""
        return self.act_all([{"action": action, **settings}])

    def act_all(self, actions: Iterable[TomlTable]) -> int:
        """Run several actions in order, like a rule's `do`."""
        return self._send_command(commands.RunActions(do=list(actions)), ActReply).decision

    def record(self, before_s: float = 0.0, for_s: float | None = None) -> int:
        """Record frames.

        Args:
            before_s: Duration of the buffered past frames to include.
            for_s: Duration from now; None to record until `stop_recording`.
        """
        return self.act("record", before_s=before_s, for_s=for_s)

    def stop_recording(self) -> int:
        """End the recording."""
        return self.act("stop_recording")

    def mark(self, text: str) -> int:
        """Add a note to the run's events."""
        return self.act("mark", text=text)

    def follow(self, cell: int | Literal["fastest"] | None) -> int:
        """Keep a cell centred by moving the stage, or with None stop following."""
        return self.act("stop_stage") if cell is None else self.act("follow", cell=cell)

    def cell(self, id: int) -> CellReply:
        """Return a cell's position, kinematics and intensities."""
        return self._send_command(commands.GetCell(id=id), CellReply)

    def rules(self) -> list[RuleState]:
        """Return the current rules."""
        return self._send_command(commands.ListRules(), RulesReply).rules

    def reload_rules(self) -> list[RuleState]:
        """Make the run read its rules file again."""
        return self._send_command(commands.ReloadRules(), RulesReply).rules

    def switch_rule(self, name: str, enabled: bool) -> list[RuleState]:
        """Enable or disable the rule with this name."""
        return self._send_command(commands.SwitchRule(name=name, enabled=enabled), RulesReply).rules

    def set_rules(self, rules: Iterable[TomlTable]) -> list[RuleState]:
        """Replace the TOML rules with these `[[rule]]` tables. Python rules are retained."""
        return self._send_command(commands.SetRules(rules=list(rules)), RulesReply).rules

    def set_preset(self, preset: str | TomlTable) -> StatusReply:
        """Close the current results, and continue with a shipped preset or a preset's tables."""
        return self._send_command(commands.SetPreset(preset=preset), StatusReply)

    def set_sample(
        self,
        sample: TomlTable | None = None,
        chamber: TomlTable | None = None,
        *,
        new: bool = False,
        preset: str | TomlTable | None = None,
    ) -> StatusReply:
        """Change the details of the sample and the chamber.

        Args:
            sample: Keys of the preset's `[sample]`.
            chamber: Keys of the preset's `[chamber]`.
            new: Close the current results, and write this sample's to a new directory. Details
                that are omitted are reset, except for the operator.
            preset: With `new`, as for `set_preset`. It is required after a change of preset.
        """
        command = commands.SetSample(
            sample=sample or {}, chamber=chamber or {}, new=new, preset=preset
        )
        return self._send_command(command, StatusReply)

    def _connect_socket(self) -> zmq.Socket[bytes]:
        socket = self._context.socket(zmq.REQ)
        self._credentials.configure_socket(socket)
        socket.connect(self._command_endpoint)
        return socket

    def _send_command[T](self, command: Command, result_type: type[T]) -> T:
        try:
            body = msgspec.msgpack.encode(command)
        except (TypeError, OverflowError, ValueError) as error:
            raise ConfigurationError(
                f"Cannot send the command: {error}. Use plain values."
            ) from error
        if len(body) > MAX_COMMAND_BYTES:
            raise LimitError(
                f"The command has {len(body):,} bytes; a command has at most {MAX_COMMAND_BYTES:,}."
            )
        deadline_s = time.monotonic() + self.timeout_s
        reply = self._request_reply(command, body)
        while reply.error == commands.STARTING_ERROR and time.monotonic() < deadline_s:
            time.sleep(POLL_INTERVAL_MS / 1000)
            reply = self._request_reply(command, body)
        if not reply.ok:
            raise StateError(reply.error)
        return msgspec.convert(reply.result, result_type)

    def _request_reply(self, command: Command, body: bytes) -> CommandReply:
        self._socket.send(body)
        while not self._wait_for_reply(self._socket):
            if not (isinstance(command, commands.RunActions) and self._is_run_responding()):
                # Closing the socket discards an unsent command, which must not run much later.
                self._socket.close(linger=0)
                self._socket = self._connect_socket()
                raise NetworkError(
                    f"No answer from {self._command_endpoint} in {self.timeout_s:g} s. Check that "
                    "the run is in progress, and that it allows your key."
                )
        return msgspec.msgpack.decode(self._socket.recv(), type=CommandReply)

    def _wait_for_reply(self, socket: zmq.Socket[bytes]) -> bool:
        deadline_s = time.monotonic() + self.timeout_s
        while not socket.poll(POLL_INTERVAL_MS):
            if time.monotonic() > deadline_s:
                return False
        return True

    def _is_run_responding(self) -> bool:
        """Return True if the pending reply has arrived, or the run answers another request."""
        with self._connect_socket() as socket:
            socket.linger = 0
            socket.send(msgspec.msgpack.encode(commands.GetStatus()))
            return self._wait_for_reply(socket) or bool(self._socket.poll(0))


def _find_command_socket(
    endpoint: str, credentials: Credentials | None, timeout_s: float
) -> tuple[str, Credentials]:
    """Return the announced endpoint of a run's command socket, and the keys for it."""
    deadline_s = time.monotonic() + timeout_s
    with Client(endpoint, ["status"], credentials) as client:
        while (status := client.receive(min(timeout_s, _TICKET_SEARCH_INTERVAL_S))) is None:
            # The stream refuses this client if it is full, or if it requires a key.
            if (ticket := find_ticket(endpoint)) and ticket.command_endpoint:
                owner_credentials = Credentials.from_ticket(ticket)
                if credentials in (None, owner_credentials):
                    return ticket.command_endpoint, owner_credentials
            if time.monotonic() >= deadline_s:
                raise NetworkError(
                    f"No run answers at {endpoint}. Start one, or check `endpoint` and the keys."
                )
    assert isinstance(status, StatusMessage)
    if status.command_endpoint is None or status.command_ticket is None:
        raise NetworkError(
            f"The stream at {endpoint} takes no commands. Specify the endpoint of a live run."
        )
    if credentials is None or (is_loopback(status.command_endpoint) and not is_loopback(endpoint)):
        credentials = Credentials.from_ticket(read_ticket(Path(status.command_ticket)))
    return status.command_endpoint, credentials
