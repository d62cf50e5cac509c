"""Talk to a live run on loopback with ZeroMQ and MessagePack alone, as a third party would."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import msgpack
import pytest
import zmq

from livetrack import Client, Daemon, load_preset
from livetrack.profile import Profile
from livetrack.simulate.scene import Scene
from tests.public_api.names import find_missing_keys, load_names

NAMES = load_names("stream")
COMMANDS = {command["request"]["command"]: command for command in NAMES["commands"]}
IMAGE_TOPICS = ("image", "plane", "layers")
TIMEOUT_S = 60
RULES_TOML = '[[rule]]\nname = "idle"\nwhen = { elapsed_s = 3600 }\ndo = [{ action = "stop" }]\n'


class RawClient:
    """A subscriber to every topic, which keeps the decoded messages by topic."""

    def __init__(self, context, endpoint):
        self.messages = defaultdict(list)
        self._context = context
        self._subscriber = context.socket(zmq.SUB)
        for topic in NAMES["topics"]:
            self._subscriber.subscribe(topic)
        self._subscriber.connect(endpoint)

    def receive_until(self, predicate):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not predicate():
            assert time.monotonic() < deadline_s, f"Timed out; received {sorted(self.messages)}."
            if self._subscriber.poll(100):
                topic, body, *_ = self._subscriber.recv_multipart()
                self.messages[topic.decode()].append(msgpack.unpackb(body))

    def receive_all_topics(self):
        self.receive_until(lambda: "stats" in self.messages)
        self._subscriber.connect(self.messages["stats"][0]["image_endpoint"])
        self.receive_until(lambda: set(NAMES["topics"]) - {"event"} <= set(self.messages))
        self.receive_until(lambda: self.messages["tracks"][-1]["id"])

    def get_event_kinds(self):
        return {event["kind"] for event in self.messages["event"]}

    def send_command(self, request):
        status = self.messages["status"][-1]
        ticket = json.loads(Path(status["command_ticket"]).read_bytes())
        with self._context.socket(zmq.REQ) as socket:
            socket.linger = 0
            socket.curve_secretkey = ticket["secret_key"].encode()
            socket.curve_publickey = zmq.curve_public(ticket["secret_key"].encode())
            socket.curve_serverkey = ticket["server_key"].encode()
            socket.connect(status["command_endpoint"])
            socket.send(msgpack.packb(request))
            assert socket.poll(1000 * TIMEOUT_S), f"No reply to {request}."
            return msgpack.unpackb(socket.recv())


def receive_typed_messages(client, topics):
    """Return one message of each of `topics` from a `Client`."""
    messages, deadline_s = {}, time.monotonic() + TIMEOUT_S
    while not topics <= set(messages) and time.monotonic() < deadline_s:
        if (message := client.receive(timeout_s=1)) is not None:
            messages[message.topic] = message
    return messages


@pytest.fixture(scope="module")
def live_run(tmp_path_factory, plugin_directory):
    """Run a simulated two-channel microscope, send each command, and keep what was received."""
    directory = tmp_path_factory.mktemp("live")
    (directory / "rules.toml").write_text(RULES_TOML, encoding="utf-8")
    # The cells are immotile, so that an id from the stream is still valid in the `cell` command.
    scene = {"optics": "confocal", "probe": True, "mix": {"immotile": 1}, "cells": 4, "debris": 0}
    scene |= {"width_px": 128, "height_px": 96, "fps": 20}
    with ExitStack() as stack:
        daemon = stack.enter_context(
            Daemon(
                Profile(simulation=Scene(**scene)),
                load_preset(
                    "confocal_midpiece", ["analysers=probe_analyser", "flagellum.enabled=true"]
                ),
                rules=directory / "rules.toml",
                endpoint="tcp://127.0.0.1:0",
                out=directory / "run",
                record=True,
            )
        )
        context = zmq.Context()
        stack.callback(context.destroy, linger=0)
        raw_client = RawClient(context, daemon.endpoint)
        client = stack.enter_context(Client(daemon.endpoint, topics=NAMES["topics"]))
        run_future = stack.enter_context(ThreadPoolExecutor()).submit(daemon.run)
        stack.callback(daemon.stop)

        raw_client.receive_all_topics()
        typed_messages = receive_typed_messages(client, set(NAMES["topics"]) - {"event"})
        replies = {}
        for name, command in COMMANDS.items():
            request = command["request"]
            if "id" in request:
                request = request | {"id": raw_client.messages["tracks"][-1]["id"][0]}
            replies[name] = raw_client.send_command(request)
        daemon.stop()
        raw_client.receive_until(lambda: "stopped" in raw_client.get_event_kinds())
        typed_messages |= receive_typed_messages(client, {"event"})
        run_future.result()
    return SimpleNamespace(
        raw_messages=raw_client.messages,
        event_kinds=raw_client.get_event_kinds(),
        typed_messages=typed_messages,
        replies=replies,
        run_directory=directory / "run",
    )


@pytest.mark.parametrize("topic", NAMES["topics"])
def test_stream_message_has_documented_keys(topic, live_run):
    expected_keys = NAMES["common_keys"] + NAMES["topics"][topic]
    assert find_missing_keys(live_run.raw_messages[topic][-1], expected_keys) == []


@pytest.mark.parametrize("topic", NAMES["topics"])
def test_client_message_has_documented_attributes(topic, live_run):
    expected_names = NAMES["common_keys"] + NAMES["topics"][topic]
    if topic in IMAGE_TOPICS:
        expected_names.append("pixels")
    attrgetter(*expected_names)(live_run.typed_messages[topic])


@pytest.mark.parametrize("name", COMMANDS)
def test_command_socket_replies_with_documented_keys(name, live_run):
    reply = live_run.replies[name]
    assert find_missing_keys(reply, NAMES["reply_keys"]) == []
    assert reply["ok"], reply["error"]
    assert find_missing_keys(reply["result"], COMMANDS[name].get("result_keys", ())) == []


def test_stream_has_documented_event_kinds_after_commands(live_run):
    expected_kinds = {command.get("event_kind") for command in COMMANDS.values()} - {None}
    assert expected_kinds <= live_run.event_kinds


def test_run_directory_has_documented_files_when_recording(live_run):
    actual_names = {path.name for path in live_run.run_directory.iterdir()}
    assert set(load_names("files")["run_files"]) <= actual_names
