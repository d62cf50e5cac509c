"""What a live run on loopback gives to subscribers without a key, and to too many of them."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import msgpack
import psutil
import pytest
import zmq

from livetrack.core.settings import validate_settings
from livetrack.daemon.metrics import serve_metrics
from livetrack.daemon.state import Status
from livetrack.errors import ConfigurationError
from livetrack.stream.admission import MAX_CONNECTIONS
from livetrack.stream.client import Client
from livetrack.stream.commander import Commander
from livetrack.stream.keys import Credentials, create_key_pair, find_stream_credentials
from livetrack.stream.privacy import WITHHELD_TEXT
from livetrack.stream.settings import EPHEMERAL_ENDPOINT, StreamSettings, parse_endpoint
from livetrack.stream.ticket import find_ticket
from tests.support.live import make_small_profile, run_in_background
from tests.support.waiting import TIMEOUT_S, wait_until

LIMITED_RUN_SCRIPT = """
import resource
from livetrack.cli import main

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
main()
"""


def receive_events_until_stopped(client):
    events = []
    while not events or events[-1].kind != "stopped":
        message = client.receive(TIMEOUT_S)
        events += [message] if message.topic == "event" else []
    return events


def test_keyless_subscriber_receives_no_name_note_or_path(tmp_path):
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        subscriber = stack.enter_context(context.socket(zmq.SUB))
        subscriber.rcvtimeo, subscriber.rcvhwm = 1000 * TIMEOUT_S, 0
        subscriber.subscribe("")
        with run_in_background(make_small_profile(), out=tmp_path / "Doe") as live:
            subscriber.connect(live.daemon.endpoint)
            subscriber.recv_multipart()
            owner = stack.enter_context(Client(live.daemon.endpoint, ["event", "status"]))
            assert owner.receive(TIMEOUT_S)
            rule = {"name": "timer", "when": {"every_s": 999}}
            live.commander.set_rules([rule | {"do": [{"action": "mark", "text": "Doe"}]}])
            live.commander.mark("Doe, second ejaculate")
            live.commander.act("set_exposure", ms=2)
            live.commander.act("snapshot")
            live.wait_for_event("snapshot")
            live.daemon.components.events.emit_event("fault", f"Cannot read {tmp_path}/Doe.tif.")
            live.commander.set_sample({"name": "Doe"}, new=True)
            live.wait_for_event("results_written")
        messages = []
        while not messages or messages[-1].get("kind") != "stopped":
            messages.append(msgpack.unpackb(subscriber.recv_multipart()[1]))
        owner_events = receive_events_until_stopped(owner)
    public_text = json.dumps(messages, default=lambda _: "ciphertext")
    assert "Doe" not in public_text
    assert tmp_path.name not in public_text
    assert WITHHELD_TEXT in {message.get("fault") for message in messages}
    applied = [entry["details"] for entry in messages if entry.get("kind") == "action_applied"]
    assert {"action": "set_exposure", "ms": 2} in [details["action"] for details in applied]
    expected = [(event.kind, event.message) for event in live.events]
    assert [(event.kind, event.message) for event in owner_events] == expected[-len(owner_events) :]
    kinds = {event.kind for event in owner_events if "Doe" in str(event)}
    assert kinds >= {"mark", "snapshot", "fault", "results_written", "rules_changed"}


def test_configured_keys_are_enforced_on_loopback(tmp_path):
    keys = {name: create_key_pair(tmp_path / name) for name in ("server", "lab")}
    stream = StreamSettings(key=keys["server"][1], allowed_keys=[keys["lab"][0]])
    credentials = Credentials.read(keys["lab"][1], keys["server"][0])
    # `run_in_background` commands the run as its owner, who finds the ticket without the stream.
    with run_in_background(make_small_profile().model_copy(update={"stream": stream})) as live:
        endpoint = live.daemon.endpoint
        with (
            Client(endpoint) as keyless_client,
            Client(endpoint, ["image"], credentials) as listed_client,
            Client(endpoint, ["tracks"], find_stream_credentials(endpoint)) as owner_client,
            Commander(endpoint, credentials, TIMEOUT_S) as listed_commander,
        ):
            assert listed_client.receive(TIMEOUT_S)
            assert owner_client.receive(TIMEOUT_S)
            assert listed_commander.status().state == "running"
            assert keyless_client.receive(0.3) is None
    assert find_ticket(endpoint) is None


def test_stream_settings_reject_allowed_keys_without_key():
    with pytest.raises(ConfigurationError, match=r"allowed_keys needs stream\.key"):
        validate_settings(StreamSettings, {"allowed_keys": ["lab.key"]}, "Stream")


def test_metrics_server_closes_excess_connection():
    with serve_metrics(0, Status) as url, ExitStack() as stack:
        address = "127.0.0.1", urlsplit(url).port
        connections = [
            stack.enter_context(socket.create_connection(address, TIMEOUT_S))
            for _ in range(MAX_CONNECTIONS + 1)
        ]
        assert connections[-1].recv(1) == b""
        connections[0].sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        with connections[0].makefile("rb") as response:
            assert b"livetrack_frames_total" in response.read()


@pytest.fixture
def raise_file_limit():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= limits[1] < 4096:
        pytest.skip("the clients need 4,096 file descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.usefixtures("raise_file_limit")
def test_emergency_stop_works_with_more_clients_than_file_descriptors(tmp_path):
    (tmp_path / "rig.toml").write_text("[simulation]\nwidth_px = 128\nheight_px = 96\nfps = 20\n")
    arguments = "run", "rig.toml", "--out", "run", "--endpoint", EPHEMERAL_ENDPOINT
    with ExitStack() as stack:
        command = [sys.executable, "-c", LIMITED_RUN_SCRIPT, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        stack.callback(process.kill)
        words = process.stdout.readline().split()
        endpoint = next(word for word in words if word.startswith("tcp://")).rstrip(".,;")
        early_client = stack.enter_context(Client(endpoint, ["tracks", "event"]))
        assert early_client.receive(5 * TIMEOUT_S)
        command_endpoint = wait_until(lambda: find_ticket(endpoint).command_endpoint)

        context = zmq.Context()
        context.max_sockets = 2000
        stack.callback(context.destroy, linger=0)
        subscribers = [context.socket(zmq.SUB) for _ in range(1100)]
        for subscriber in subscribers:
            subscriber.subscribe("stats")
            subscriber.connect(endpoint)
        for _ in range(3 * MAX_CONNECTIONS):  # These never send anything.
            address = parse_endpoint(command_endpoint)
            stack.enter_context(socket.create_connection(address, TIMEOUT_S))

        with Commander(endpoint, timeout_s=TIMEOUT_S) as commander:
            commander.emergency_stop()
            wait_until(lambda: commander.status().state == "halted")
            wait_until(lambda: psutil.Process(process.pid).num_fds() < 4 * MAX_CONNECTIONS)
        assert sum(bool(subscriber.poll(0)) for subscriber in subscribers) < MAX_CONNECTIONS
        process.terminate()
        assert "halted" in {event.kind for event in receive_events_until_stopped(early_client)}
        _, errors = process.communicate(timeout=5 * TIMEOUT_S)
    assert process.returncode == 0, errors
    assert f"reached its {MAX_CONNECTIONS} clients" in errors
    assert (tmp_path / "run/tracks.csv").exists()
