"""The status, the preview and the commands of a run that is compiling its kernels."""

import threading

import pytest

from livetrack import Client
from livetrack.cli.live import format_status
from livetrack.daemon.daemon import Daemon
from livetrack.errors import StateError
from livetrack.stream.commander import Commander
from tests.support.live import make_small_profile
from tests.support.startup import is_light_on, start_compiling_run
from tests.support.waiting import TIMEOUT_S, wait_until


def test_preview_lights_sample_only_while_subscribed_and_run_starts_at_time_zero():
    with start_compiling_run() as (daemon, is_compiled, results):
        with Client(daemon.endpoint, ["status", "image", "tracks"]) as client:
            for _ in range(3):
                status = client.receive(TIMEOUT_S)
                assert status.state == "starting"
                assert 0 <= status.startup_progress < 1
                assert not is_light_on(daemon)
        with Client(daemon.endpoint, ["preview"]) as client:
            first, second = (client.receive(TIMEOUT_S).pixels for _ in range(2))
            assert is_light_on(daemon)
        assert first.shape == (192, 256)
        assert (first != second).any()
        wait_until(lambda: not is_light_on(daemon))
        is_compiled.set()
        first_result = wait_until(lambda: results)[0]
        assert (first_result.frame, first_result.t_s) == (0, 0)
        assert daemon.status.startup_progress is None


def test_preview_is_omitted_for_channel_with_small_dose():
    profile = make_small_profile()
    channels = profile.limits.channels
    channels = channels | {"Transmitted": channels["Fluorescence"]}
    limits = profile.limits.model_copy(update={"channels": channels})
    with (
        start_compiling_run(profile.model_copy(update={"limits": limits})) as (daemon, _, _),
        Client(daemon.endpoint, ["preview", "status"]) as client,
    ):
        assert {client.receive(TIMEOUT_S).topic for _ in range(8)} == {"status"}
        doses_s = daemon.components.supervisor.instrument.lights.get_remaining_doses_s()
        assert doses_s["channels.Transmitted"] == 60


@pytest.mark.parametrize("end_preview", [Daemon.halt_devices, Daemon.stop])
def test_preview_light_is_turned_off_before_compilation_ends(end_preview):
    with start_compiling_run() as (daemon, _, _), Client(daemon.endpoint, ["preview"]) as client:
        assert client.receive(TIMEOUT_S)
        end_preview(daemon)
        wait_until(lambda: not is_light_on(daemon))


def test_compiling_run_reports_status_and_commander_repeats_refused_command():
    with (
        start_compiling_run() as (daemon, is_compiled, _),
        Commander(daemon.endpoint, timeout_s=TIMEOUT_S) as commander,
    ):
        assert commander.status().state == "starting"
        assert format_status(daemon.status).startswith("Compiling the analysis")
        commander.timeout_s = 1
        with pytest.raises(StateError, match="still compiling"):
            commander.pause()
        commander.timeout_s = TIMEOUT_S
        threading.Timer(0.3, is_compiled.set).start()
        commander.pause()
        assert commander.status().state == "paused"
