"""Ctrl-Z, a closed terminal and a closed Windows console, with a light on and a timed setting."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from livetrack.daemon.signals import SignalRequests, defer_signals, interrupt_on_signals
from livetrack.store.run.reader import Run
from livetrack.stream.commander import Commander
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.cli.test_run import ROOT
from tests.support.devices import Counting, Lamp
from tests.support.live import make_small_profile, run_in_background
from tests.support.waiting import TIMEOUT_S, wait_until

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no job control")
CONFIG = f"""\
#py pyDevice,Camera,{Counting.__module__},Counting
#py pyDevice,Lamp,{Lamp.__module__},Lamp
#py pyDevice,Laser,{__name__},Laser
Property,Core,Initialize,1
#py Property,Core,Camera,Camera
#py Property,Core,Shutter,Lamp
"""
PROFILE = f"""\
camera = {{ config = "rig.cfg", um_per_px = 1 }}
stream.endpoint = "{EPHEMERAL_ENDPOINT}"
limits.lights.laser = {{ device = "Laser", pulse_ms = 1e6, dose_s = 1e4 }}
limits.properties.Laser.Power = {{ min = 0, max = 9 }}
"""


class Laser(Lamp):
    """Prints each change of state and of power."""

    power = 1

    def initialize(self):
        super().initialize()
        self.register_property(
            "Power", property_type=int, getter=lambda _: self.power, setter=Laser.set_power
        )

    def set_power(self, power):
        self.power = power
        print(f"power {power}\n", end="", flush=True)

    def set_open(self, open):
        if open != self.is_on:
            print("laser on\n" if open else "laser off\n", end="", flush=True)
        self.is_on = open


@contextmanager
def start_lit_run(directory, **options):
    """Yield a run's process, its commander and a function that lists the states of its devices."""
    (directory / "rig.cfg").write_text(CONFIG)
    (directory / "rig.toml").write_text(PROFILE)
    log_path = directory / "log.txt"
    command = [sys.executable, "-m", "livetrack", "run", "rig.toml", "--out", "out"]
    python_path = os.pathsep.join([str(ROOT), os.getenv("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": python_path}

    def read_states():
        return dict(re.findall(r"(lamp|laser|power) (\w+)", log_path.read_text()))

    with (
        log_path.open("w") as log,
        # The kernel discards SIGTSTP for an orphaned process group, which that of the tests may be.
        subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, process_group=0, **options
        ) as process,
    ):
        try:
            endpoint = wait_until(lambda: re.search(r"tcp://[\d.]+:\d+", log_path.read_text()))[0]
            with Commander(endpoint, timeout_s=5 * TIMEOUT_S) as commander:
                while not commander.status().frames:
                    assert process.poll() is None
                commander.act("set_property", device="Laser", property="Power", value=5, for_s=1e3)
                commander.act("pulse", light="laser", ms=1e6)
                assert read_states() == {"lamp": "on", "laser": "on", "power": "5"}
                yield process, commander, read_states
        finally:
            process.kill()


def suspend_process(process):
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG))


@posix_only
def test_ctrl_z_turns_lights_off_and_reverts_before_process_stops(tmp_path):
    with start_lit_run(tmp_path) as (process, commander, read_states):
        suspend_process(process)
        assert read_states() == {"lamp": "off", "laser": "off", "power": "1"}
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: read_states() == {"lamp": "on", "laser": "off", "power": "1"})

        commander.pause()
        suspend_process(process)
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: commander.status().state == "halted")
        assert read_states()["lamp"] == "off"

        commander.resume()
        suspend_process(process)
        log_length = len((tmp_path / "log.txt").read_text())
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert process.wait(TIMEOUT_S) == 0
    assert "lamp on" not in (tmp_path / "log.txt").read_text()[log_length:]
    kinds = re.findall(r'"(halted|resumed)"', (tmp_path / "out/events.jsonl").read_text())
    assert kinds[:3] == ["halted", "resumed", "halted"]


@posix_only
def test_closed_terminal_turns_lights_off_and_saves_run(tmp_path):
    controller, terminal = os.openpty()
    with start_lit_run(tmp_path, stdin=terminal, stderr=terminal) as (process, _, read_states):
        os.close(terminal)
        os.close(controller)
        process.send_signal(signal.SIGHUP)
        assert process.wait(TIMEOUT_S) == 0
        assert read_states() == {"lamp": "off", "laser": "off", "power": "1"}
    with Run(tmp_path / "out") as run:
        assert run.footer.frames > 0


def test_console_close_turns_lights_off_before_returning():
    with run_in_background(make_small_profile()) as live:
        lamp = live.camera.lamp
        live.commander.act("set_property", device="Lamp", property="Intensity", value=2, for_s=1e3)
        live.commander.act("pulse", light="TTL", ms=1000)
        requests = SignalRequests(devices=live.daemon)
        requests.handle_console_close()
        assert (lamp.get_open(), live.camera.trigger.level.latest_value) == (False, 0)
        assert (lamp.intensity.latest_value, requests.should_stop) == (1, True)


@pytest.mark.skipif(sys.platform != "win32", reason="requires a Windows console")
def test_console_handler_blocks_until_run_has_ended():
    from livetrack.daemon.signals import _console_handlers

    with defer_signals() as requests:
        handler = _console_handlers[-1]
        assert not handler(signal.CTRL_C_EVENT)
        thread = threading.Thread(target=handler, args=(2,))  # CTRL_CLOSE_EVENT
        thread.start()
        wait_until(lambda: requests.should_stop)
        thread.join(0.1)
        assert thread.is_alive()
    thread.join()
    assert not ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, False)


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGQUIT", "SIGTSTP"])
def test_interrupt_on_signals_raises_once(name):
    previous_handler = signal.getsignal(signal.Signals[name])
    with interrupt_on_signals():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.Signals[name])
        signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.Signals[name]) == previous_handler
