"""Execution of a page's code blocks, in order and in one directory.

A live run gets a free port and a short duration, and each address in a page is replaced by that of
a run or a cluster that is started here. Otherwise commands and code run as written.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import msgpack
import tifffile
import zmq

from livetrack import Daemon, load_preset, load_profile
from livetrack.analysis.sample_sheet import read_sample_sheet
from livetrack.experiment.schema import load_experiment
from livetrack.pipeline.preset import Preset
from livetrack.profile import INSTRUMENT_SECTIONS, Profile, create_simulated_profile
from livetrack.rules.schema import load_rules
from livetrack.stream.settings import DEFAULT_ENDPOINT, EPHEMERAL_ENDPOINT, StreamSettings
from tests.docs import static_checks
from tests.docs.inputs import INPUTS, SMALL_SCENE, render_images
from tests.docs.pages import split_commands
from tests.qt import require_qt

TIMEOUT_S = 300
ADDRESS_PATTERN = re.compile(r"tcp://[\w.]+:\d+")
NUMBER_PATTERN = re.compile(r"\d+(?:[.,]\d+)*")
OPEN_AND_CLOSE_SCRIPT = """
from livetrack.cli import main
from livetrack.viewer import app

run = app.run_application
app.run_application = lambda start, *rest: run(lambda w: (start(w), w.close()), *rest)
main()
"""


class BlockRunner(ExitStack):
    def __init__(self, cli, monkeypatch):
        super().__init__()
        self._cli, self._monkeypatch, self._printed = cli, monkeypatch, ""
        self._pool = self.enter_context(ThreadPoolExecutor())

    def run_block(self, block):
        if block.name:
            Path(block.name).write_text(block.code, "utf-8")
        handlers = {
            "sh": self._run_shell,
            "python": self._run_python,
            "toml": self._load_toml,
            "json": self._check_message,
            "text": self._check_output,
            "yaml": lambda block: load_experiment(block.name),
            "csv": lambda block: read_sample_sheet(Path(block.name)),
        }
        if check := static_checks.LANGUAGES.get(block.language):
            check(block.code)
        else:
            assert block.language in handlers, f"no test can run a block of {block.language!r}"
            handlers[block.language](block)

    def _run_shell(self, block):
        self._printed = ""
        for tokens in split_commands(block.code):
            line = " ".join(tokens)
            check = next(
                (f for start, f in static_checks.COMMANDS.items() if re.match(start, line)), None
            )
            if line == "pip install ." and Path("pyproject.toml").exists():
                self._install_plugin()
            elif check:
                check(tokens)
            elif tokens[:3] == ["uv", "run", "livetrack"]:
                self._run_livetrack(self._prepare_arguments(line, tokens[3:]))
            else:
                assert tokens[0] == "livetrack", f"no test can run {line!r}"
                self._run_livetrack(self._prepare_arguments(line, tokens[1:]))

    def _prepare_arguments(self, line, arguments):
        _create_inputs(line)
        if arguments[0] == "ctl" and "--endpoint" not in arguments:
            arguments[1:1] = "--endpoint", DEFAULT_ENDPOINT
        arguments = [self._replace_addresses(token) for token in arguments]
        if arguments[0] in ("run", "demo"):
            arguments += ["--endpoint", EPHEMERAL_ENDPOINT, "--duration", "0.5"]
        elif arguments[0] == "experiment":
            arguments += ["--endpoint", EPHEMERAL_ENDPOINT]
        elif (
            arguments[0] == "doctor" and "[stream]\nendpoint" not in Path(arguments[1]).read_text()
        ):
            with Path(arguments[1]).open("a") as profile:
                print(f'[stream]\nendpoint = "{EPHEMERAL_ENDPOINT}"', file=profile)
        return arguments + ["--processes", "1"] * (arguments[0] == "analyze")

    def _run_livetrack(self, arguments):
        if arguments[0] == "view":
            require_qt()
            screen = {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": str(Path.cwd())}
            line = [sys.executable, "-c", OPEN_AND_CLOSE_SCRIPT, *arguments]
            subprocess.run(line, env=os.environ | screen, check=True, timeout=TIMEOUT_S)
            return
        with _restore_signal_handlers(), _simulate_scan(arguments, self._pool):
            ended = self._cli(*arguments)
        assert not ended.returncode, ended.stderr
        self._printed += ended.stdout

    def _install_plugin(self):
        offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--quiet"
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *offline, "-t", "site", "."], check=True
        )
        self._monkeypatch.syspath_prepend(Path("site").absolute())

    def _run_python(self, block):
        _create_inputs(block.code)
        if (
            "CMMCorePlus" in block.code
        ):  # A core that stays loaded could abort this process at exit.
            command = [sys.executable, "-c", block.code]
            self._printed = subprocess.check_output(command, text=True, timeout=TIMEOUT_S)
            return
        exec(compile(self._replace_addresses(block.code), "block", "exec"), {"__name__": "block"})
        if "zmq.PUSH" in block.code:
            deadline_s = time.monotonic() + TIMEOUT_S
            while not self._pushed_run.status.frames:
                assert time.monotonic() < deadline_s, "no pushed frame was analysed"
                time.sleep(0.01)

    def _load_toml(self, block):
        _create_inputs(block.code)
        keys, path = tomllib.loads(block.code).keys(), Path(block.name or "block.toml")
        if block.name == "pyproject.toml":
            return  # pip reads it.
        path.write_text(block.code, "utf-8")
        if block.name == "limits.toml":
            return  # The next command reads it.
        if "rule" in keys:
            load_rules(path)
        elif keys <= Preset.model_fields.keys():
            load_preset(path)
        else:
            source = "" if keys & {*INSTRUMENT_SECTIONS, "simulation"} else "\n[simulation]\n"
            path.write_text(block.code + source, "utf-8")
            load_profile(path)

    def _check_message(self, block):
        """Check that a real message has the same keys and value types."""
        expected_types = {key: type(value) for key, value in json.loads(block.code).items()}
        with zmq.Context() as context, context.socket(zmq.SUB) as socket:
            socket.rcvtimeo, socket.linger = 1000 * TIMEOUT_S, 0
            socket.subscribe("")
            socket.connect(self._run.endpoint)
            sent = (msgpack.unpackb(socket.recv_multipart()[1]) for _ in range(100))
            assert expected_types in (
                {key: type(value) for key, value in each.items()} for each in sent
            )

    def _check_output(self, block):
        """Check that the previous commands printed this text, apart from its numbers."""
        assert NUMBER_PATTERN.sub("0", block.code) in NUMBER_PATTERN.sub("0", self._printed)

    def _replace_addresses(self, text):
        replacements = {
            EPHEMERAL_ENDPOINT: lambda: EPHEMERAL_ENDPOINT,
            DEFAULT_ENDPOINT: lambda: self._run.endpoint,
            "tcp://scope:5555": lambda: self._guarded_run.endpoint,
            "tcp://127.0.0.1:5557": lambda: self._pushed_run.source.endpoint,
            "tcp://127.0.0.1:8786": lambda: self._cluster.scheduler_address,
        }
        return ADDRESS_PATTERN.sub(lambda address: replacements[address[0]](), text)

    @cached_property
    def _run(self):
        return self._start_daemon(create_simulated_profile(SMALL_SCENE))

    @cached_property
    def _guarded_run(self):
        stream = StreamSettings(key="microscope.key_secret", allowed_keys=["lab.key"])
        return self._start_daemon(Profile(simulation=SMALL_SCENE, stream=stream))

    @cached_property
    def _pushed_run(self):
        return self._start_daemon(Profile(push={"endpoint": EPHEMERAL_ENDPOINT, "um_per_px": 0.5}))

    @cached_property
    def _cluster(self):
        from distributed import LocalCluster

        quiet = {
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        }
        network = {"host": "127.0.0.1", "protocol": "tcp://", "processes": False}
        return self.enter_context(
            LocalCluster(n_workers=1, threads_per_worker=1, **network, **quiet)
        )

    def _start_daemon(self, profile):
        daemon = self.enter_context(Daemon(profile, endpoint=EPHEMERAL_ENDPOINT, threads=1))
        running = self._pool.submit(daemon.run)
        self.callback(running.result)
        self.callback(daemon.stop)
        while daemon.status.state == "starting" and not running.done():
            time.sleep(0.01)
        return daemon


def _create_inputs(text):
    """Create each missing input that the text names."""
    for name, make in INPUTS.items():
        if re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w.-])", text) and not Path(name).exists():
            make(Path(name).absolute())


@contextmanager
def _restore_signal_handlers():
    handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)


@contextmanager
def _simulate_scan(arguments, pool):
    """Keep saving images into the directory that a command watches."""
    if "--watch" not in arguments:
        yield
        return
    directory, ended = Path(arguments[arguments.index("--watch") + 1]), []

    def save_images():
        image, index = render_images(0.1, optics="confocal", fps=7.5)[0, 0], 0
        while not ended:
            tifffile.imwrite(directory / f"scan_t{index}.tif", image)
            index += 1
            time.sleep(1 / 7.5)

    scanning = pool.submit(save_images)
    try:
        yield
    finally:
        ended.append(True)
        scanning.result()
