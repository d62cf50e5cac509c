"""The command socket and its keys, on loopback."""

import os
import stat
import sys
from concurrent.futures import Future
from contextlib import closing

import msgpack
import pytest
import zmq

from livetrack.core.settings import validate_settings
from livetrack.core.threads import create_completed_future
from livetrack.errors import InputError, NetworkError
from livetrack.stream.client import Client
from livetrack.stream.commander import Commander
from livetrack.stream.commands import MAX_COMMAND_BYTES, GetStatus
from livetrack.stream.keys import Credentials, create_key_pair, read_key
from livetrack.stream.messages import EventMessage
from livetrack.stream.publisher import Publisher
from livetrack.stream.server import CommandServer
from livetrack.stream.settings import EPHEMERAL_ENDPOINT, StreamSettings, resolve_announced_endpoint
from livetrack.stream.ticket import read_ticket

STATUS_REQUEST = msgpack.packb({"command": "status"})
POSIX_ONLY = pytest.mark.skipif(sys.platform == "win32", reason="file modes")


@pytest.fixture
def keys(tmp_path):
    return {name: create_key_pair(tmp_path / name) for name in ("server", "allowed", "unknown")}


@pytest.fixture
def keyed_settings(keys):
    allowed = [keys["allowed"][0]]
    return StreamSettings(endpoint=EPHEMERAL_ENDPOINT, key=keys["server"][1], allowed_keys=allowed)


@pytest.fixture
def start_server():
    resources = []
    context = zmq.Context()

    def create_server(settings):
        resources.append(command_server := CommandServer(settings))
        command_server.received_commands = []

        def handle_command(command):
            command_server.received_commands.append(command)
            (future := Future()).set_result("done")
            return future

        def connect_socket(credentials):
            resources.append(socket := context.socket(zmq.REQ))
            socket.linger = 0
            socket.rcvtimeo = 30_000
            if credentials:
                credentials.configure_socket(socket)
            socket.connect(command_server.endpoint)
            return socket

        command_server.start_serving(handle_command)
        command_server.connect_socket = connect_socket
        command_server.owner_credentials = Credentials.from_ticket(
            read_ticket(command_server.ticket.path)
        )
        return command_server

    yield create_server
    for resource in resources:
        resource.close()
    context.term()


def send_request(socket, *parts):
    socket.send_multipart(parts)
    return msgpack.unpackb(socket.recv())


def test_command_server_ignores_client_without_allowed_key(start_server, keyed_settings, keys):
    command_server = start_server(keyed_settings)
    server_key = keys["server"][0]
    unauthorized_sockets = [
        command_server.connect_socket(None),
        command_server.connect_socket(Credentials.read(keys["unknown"][1], server_key)),
        command_server.connect_socket(Credentials.read(keys["allowed"][1], keys["unknown"][0])),
    ]
    for socket in unauthorized_sockets:
        socket.send(msgpack.packb({"command": "pause"}))
    for credentials in (
        Credentials.read(keys["allowed"][1], server_key),
        command_server.owner_credentials,
    ):
        reply = send_request(command_server.connect_socket(credentials), STATUS_REQUEST)
        assert reply == {"v": 1, "ok": True, "error": None, "result": "done"}
    assert not any(socket.poll(100) for socket in unauthorized_sockets)
    assert command_server.received_commands == [GetStatus()] * 2


def test_command_server_accepts_only_ticket_by_default(start_server, keys):
    command_server = start_server(StreamSettings())
    wrong_credentials = command_server.owner_credentials._replace(
        secret_key=read_key(keys["unknown"][1], secret=True)
    )
    unauthorized_sockets = [
        command_server.connect_socket(None),
        command_server.connect_socket(wrong_credentials),
    ]
    for socket in unauthorized_sockets:
        socket.send(STATUS_REQUEST)
    assert send_request(
        command_server.connect_socket(command_server.owner_credentials), STATUS_REQUEST
    )["ok"]
    assert not any(socket.poll(100) for socket in unauthorized_sockets)
    assert len(command_server.received_commands) == 1


def test_publisher_serves_only_allowed_keys_on_loopback(keyed_settings, keys):
    allowed_credentials, unknown_credentials = (
        Credentials.read(keys[name][1], keys["server"][0]) for name in ("allowed", "unknown")
    )
    with (
        Publisher(keyed_settings) as stream,
        Client(stream.endpoint, ["event"]) as keyless_client,
        Client(stream.endpoint, ["event"], unknown_credentials) as unknown_client,
        Client(stream.endpoint, ["event"], allowed_credentials) as allowed_client,
    ):
        for _ in range(5):
            while not allowed_client.receive(0.02):
                stream.send_message(EventMessage(frame=0, t_s=0, kind="mark", message="secret"))
        assert (keyless_client.receive(0.1), unknown_client.receive(0.1)) == (None, None)


@POSIX_ONLY
def test_ticket_is_readable_only_by_owner_and_group(keys):
    import grp

    group = grp.getgrgid(os.getgid()).gr_name
    for name, modes in ((None, (0o600, 0o700)), (group, (0o640, 0o711))):
        with closing(CommandServer(StreamSettings(group=name))) as command_server:
            ticket = command_server.ticket.path
            assert (
                tuple(stat.S_IMODE(path.stat().st_mode) for path in (ticket, ticket.parent))
                == modes
            )
            assert ticket.group() == group
        assert not ticket.parent.exists()
    assert stat.S_IMODE(keys["server"][1].stat().st_mode) == 0o600
    with pytest.raises(InputError, match="'no such group'"):
        CommandServer(StreamSettings(group="no such group"))


def test_command_server_rejects_malformed_or_oversized_message(start_server):
    command_server = start_server(StreamSettings())
    socket = command_server.connect_socket(command_server.owner_credentials)
    for parts in (
        [b""],
        [b"\xc1"],
        [STATUS_REQUEST, STATUS_REQUEST],
        [msgpack.packb([1, 2])],
        [msgpack.packb({"command": "explode"})],
        [msgpack.packb({"command": "pause", "v": 2})],
        [msgpack.packb({"command": "pause", "extra": 1})],
        [msgpack.packb({"command": "cell", "id": "7"})],
        [b"\x82\xa7command\xa3act\xa2do\x91\x81\xa1a" + b"\x91" * 100_000 + b"\x00"],
        [
            msgpack.packb(
                {"command": "switch_rule", "name": "x" * MAX_COMMAND_BYTES, "enabled": True}
            )
        ],
    ):
        reply = send_request(socket, *parts)
        assert not reply["ok"]
        assert 20 < len(reply["error"]) < 300
    assert command_server.received_commands == []
    assert send_request(socket, STATUS_REQUEST)["ok"]


@pytest.mark.parametrize("key", ["endpoint", "command_endpoint"])
def test_stream_settings_require_keys_beyond_loopback(key):
    for key_settings in ({}, {"key": "a.key_secret"}, {"allowed_keys": ["b.key"]}):
        with pytest.raises(InputError, match=r"beyond loopback.*livetrack keys"):
            validate_settings(StreamSettings, {key: "tcp://*:5555"} | key_settings, "Stream")


def test_resolve_announced_endpoint_uses_stream_host_for_wildcard():
    assert (
        resolve_announced_endpoint("tcp://scope.example:5555", "tcp://0.0.0.0:7")
        == "tcp://scope.example:7"
    )
    assert (
        resolve_announced_endpoint("tcp://127.0.0.2:5555", "tcp://127.0.0.1:7")
        == "tcp://127.0.0.1:7"
    )


def test_key_functions_reject_existing_name_and_wrong_file(keys, tmp_path):
    with pytest.raises(InputError, match="already a key"):
        create_key_pair(tmp_path / "server")
    with pytest.raises(InputError, match=r"Specify a \.key_secret file"):
        read_key(keys["server"][0], secret=True)


def test_command_server_removes_only_abandoned_tickets(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    (abandoned := tmp_path / "livetrack-ticket-killed").mkdir()
    (abandoned / "ticket.json").write_text("{}")
    settings = StreamSettings()
    with closing(CommandServer(settings)) as first, closing(CommandServer(settings)) as second:
        assert {*tmp_path.glob("*/*")} == {first.ticket.path, second.ticket.path}
    assert not [*tmp_path.iterdir()]


def test_commander_waits_for_long_action_only_while_run_responds():
    settings = StreamSettings(endpoint=EPHEMERAL_ENDPOINT)
    action_future = Future()
    status_requests = []

    def handle_command(command):
        if not isinstance(command, GetStatus):
            return Future() if action_future.done() else action_future
        status_requests.append(command)
        if len(status_requests) == 2:
            action_future.set_result({"decision": 7})
        return create_completed_future() if len(status_requests) <= 2 else Future()

    with closing(CommandServer(settings)) as server, Publisher(settings, server.ticket) as stream:
        server.ticket.update_contents(command_endpoint=server.endpoint)
        server.start_serving(handle_command)
        with Commander(stream.endpoint, timeout_s=0.7) as commander:
            assert commander.act("sequence") == 7
            with pytest.raises(NetworkError, match="No answer"):
                commander.act("sequence")
