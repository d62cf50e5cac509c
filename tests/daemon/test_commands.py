"""The commands that the viewer and `livetrack ctl` send to a run."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.analysis.jobs import Job, ReadOptions
from livetrack.cli import app
from livetrack.daemon.daemon import Daemon
from livetrack.errors import InputError
from livetrack.pipeline.preset import Preset, load_preset
from livetrack.profile import load_profile
from livetrack.rules.dry_run import summarise_firings
from livetrack.rules.schema import RuleSet, load_rules
from livetrack.simulate.simulation import Simulation
from livetrack.stream.client import Client
from livetrack.stream.commander import Commander
from livetrack.stream.keys import Credentials
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.clips import SCALE, write_clip
from tests.support.live import SMALL, build_rules, make_small_profile, run_in_background

RULE_TEMPLATE = """
stale_ms = 60000
[[rule]]
name = "short exposure for a motile field"
when = { stat = "progressive_pct", above = 20, for_s = 0.1 }
do = [{ action = "set_exposure", ms = %s }]
cooldown_s = 10
min_cells = 5
"""
RULE_NAME = "short exposure for a motile field"


def test_rule_commands_list_switch_reload_and_replace_within_limits(tmp_path):
    (path := tmp_path / "rules.toml").write_text(RULE_TEMPLATE % 5)
    with run_in_background(make_small_profile(), path) as live:
        commander = live.commander
        assert live.wait_for_event("rule_fired").details["values"]["progressive_pct"] > 20
        (state,) = commander.switch_rule(RULE_NAME, False)
        assert (state.enabled, state.fired) == (False, 1)
        assert commander.set_rules([state.rule]) == [state]
        path.write_text(RULE_TEMPLATE % 5000)
        with pytest.raises(InputError, match=r"outside the profile's limits\.exposure_ms"):
            commander.reload_rules()
        with pytest.raises(InputError, match="Python rules are not taken"):
            commander.set_rules([{"name": "code", "python": str(path)}])
        assert commander.rules() == [state]
        path.write_text(RULE_TEMPLATE % 3)
        commander.reload_rules()
        live.wait_until(lambda: live.frames[-1].capture.exposure_ms == 3)


def test_new_sample_gets_separate_directory_and_unique_track_ids(tmp_path):
    with run_in_background(make_small_profile(), out=tmp_path / "run") as live:
        commander = live.commander
        commander.set_sample({"name": "A", "operator": "Kim"}, {"name": "makler"})
        with pytest.raises(InputError, match="dilution"):
            commander.set_sample({"dilution": 0})
        live.wait_camera_time(1.2)
        state = commander.set_sample({"name": "B"}, new=True)
        assert (state.out, state.preset["sample"]["operator"]) == (str(tmp_path / "run-2"), "Kim")
        live.wait_camera_time(0.5)
        with pytest.raises(InputError, match="no preset"):
            commander.set_preset(str(tmp_path / "mine.toml"))
        assert commander.set_preset("boar").preset["sample"]["name"] == "B"
        live.wait_camera_time(0.5)
    directories = [tmp_path / name for name in ("run", "run-2", "run-3")]
    summaries = [json.loads((directory / "summary.json").read_text()) for directory in directories]
    presets = [
        json.loads((directory / "run.json").read_text())["preset"] for directory in directories
    ]
    assert [(preset["name"], preset["sample"]["name"]) for preset in presets] == [
        ("human", "A"),
        ("human", "B"),
        ("boar", "B"),
    ]
    assert sum(summary["frames"] for summary in summaries) == len(live.results)
    assert summaries[0]["concentration_million_ml"] > 0
    assert pd.concat(
        [pd.read_csv(directory / "tracks.csv") for directory in directories]
    ).track_id.is_unique
    assert all((directory / "report.html").is_file() for directory in directories)


def test_new_sample_inherits_no_dilution_chamber_or_preset():
    initial_preset = load_preset("human", ["chamber.name=leja20"])
    with run_in_background(make_small_profile(), preset=initial_preset) as live:
        commander = live.commander
        details = {"name": "A", "dilution": 5, "volume_ml": 3, "temperature_c": 37}
        commander.set_sample(details, {"name": "leja100", "correction": 1.3})
        assert commander.set_sample(new=True).preset == initial_preset.model_dump(mode="json")

        commander.set_sample(details, {"name": "leja100"}, new=True, preset="bull")
        with pytest.raises(InputError, match=r"previous sample had bull.*`preset`"):
            commander.set_sample(new=True)
        with pytest.raises(InputError, match="needs a new sample"):
            commander.set_sample(preset="boar")
        assert commander.status().preset["sample"]["dilution"] == 5
        options = ["ctl", "--endpoint", live.daemon.endpoint, "--timeout", "60"]
        outcome = CliRunner().invoke(app, [*options, "sample", "--new", "--preset", "bull"])
        assert "Chamber     leja20\nDilution    1\n" in outcome.output
        assert live.daemon.session.preset == load_preset("bull", ["chamber.name=leja20"])


def test_stream_provides_mask_debris_and_extra_planes():
    with run_in_background(make_small_profile()) as live:
        live.wait_camera_time(1)
        with Client(live.daemon.endpoint, ["image", "layers", "plane"]) as client:
            latest_messages = {}
            while (
                message := client.receive(60)
            ).topic != "layers" or "image" not in latest_messages:
                latest_messages[message.topic] = message
            while message.topic != "layers" or message.frame != latest_messages["image"].frame:
                latest_messages[message.topic] = message
                message = client.receive(60)
            layers, image = message, latest_messages["image"]
            while message is None or message.topic != "plane":
                live.commander.act("snapshot", channel="Fluorescence", save=False)
                while (message := client.receive(0.001)) and message.topic != "plane":
                    pass
    assert (image.channel, image.exposure_ms, message.channel) == ("Transmitted", 4, "Fluorescence")
    assert [side * layers.binning for side in layers.shape] == list(image.shape)
    assert 0 < layers.pixels.mean() < 0.3
    tracks = next(result for result in live.results if result.frame == layers.frame).tracks
    assert layers.debris_id == list(tracks.id[tracks.confirmed & tracks.visible & ~tracks.is_cell])


def test_replay_pauses_without_loss_and_refuses_device_actions():
    rules = build_rules({"when": {"elapsed_s": 0}, "do": [{"action": "set_exposure", "ms": 5}]})
    with run_in_background(PacedCamera(Simulation(SMALL).frames()), rules) as live:
        assert "no devices" in live.wait_for_event("action_refused").message
        live.commander.pause()
        assert live.commander.status().devices is None
        live.commander.resume()
        live.wait_camera_time(0.2)
    assert [frame.index for frame in live.frames] == list(range(len(live.frames)))


def test_status_command_does_not_start_run_waiting_for_subscriber():
    with (
        Daemon(make_small_profile(), endpoint=EPHEMERAL_ENDPOINT) as daemon,
        ThreadPoolExecutor(1) as pool,
    ):
        run_future = pool.submit(daemon.run, wait_for_subscriber=True)
        try:
            with Commander(daemon.endpoint, timeout_s=300) as commander:
                assert {commander.status().state for _ in range(4)} == {"waiting"}
                commander.act("stop")
            assert run_future.result(60).frames == 0
        finally:
            daemon.stop()


def test_ctl_subcommands_control_live_run(tmp_path):
    with run_in_background(make_small_profile(), out=tmp_path) as live:

        def run_ctl(*arguments):
            options = ["ctl", "--endpoint", live.daemon.endpoint, "--timeout", "60"]
            outcome = CliRunner().invoke(app, [*options, *arguments], catch_exceptions=False)
            assert outcome.exit_code == 0
            return outcome.output

        run_ctl("act", "set_roi", "roi_px=[0, 0, 192, 128]")
        run_ctl("act", "set_property", "device=Lamp", "property=Intensity", "value=0.9")
        run_ctl("act", "set_exposure", "ms=5")
        run_ctl("mark", "=caffeine added")
        assert "007" in run_ctl("sample", "name=007", "dilution=5", "chamber.name=makler")
        run_ctl("record", "--before", "1")
        live.wait_until(lambda: live.results[-1].cells.grade.any())
        run_ctl("follow")
        status = run_ctl("status")
        assert "running, recording" in status
        assert "5 ms" in status
        assert live.get_events("follow_started")
        run_ctl("follow", "off")
        cells = live.results[-1].cells
        track_id = int(cells.id[abs(cells.x_px - 96).argmin()])
        assert json.loads(run_ctl("cell", str(track_id)))["id"] == track_id
        assert "no rules" in run_ctl("rules")
        run_ctl("halt")
        assert json.loads(run_ctl("status", "--json"))["devices"]["light_on"] is False
        run_ctl("resume")
        with pytest.raises(InputError, match="outside"):
            run_ctl("act", "move_z", "to_um=1000")
        run_ctl("stop")
        live.run_future.result(60)
    assert live.get_events("mark")[0].message == "=caffeine added"


def test_authenticated_run_accepts_only_listed_keys(tmp_path):
    for name in ("scope", "ana", "eve"):
        assert CliRunner().invoke(app, ["keys", str(tmp_path / name)]).exit_code == 0
    (path := tmp_path / "rig.toml").write_text(
        "[simulation]\ncells = 2\nwidth_px = 64\nheight_px = 64\n"
        "[stream]\nkey = 'scope.key_secret'\nallowed_keys = ['ana.key']\n"
    )
    allowed_credentials, unlisted_credentials = (
        Credentials.read(tmp_path / f"{name}.key_secret", tmp_path / "scope.key")
        for name in ("ana", "eve")
    )
    with (
        Daemon(load_profile(path), endpoint=EPHEMERAL_ENDPOINT) as daemon,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(daemon.run)
        try:
            with Commander(daemon.endpoint, allowed_credentials, 300) as commander:
                assert commander.status().state == "running"
            with Client(daemon.endpoint, ["image"], allowed_credentials) as client:
                assert client.receive(60).pixels.shape == (64, 64)
            with pytest.raises(InputError, match="No run answers"):
                Commander(daemon.endpoint, unlisted_credentials, 0.3)
        finally:
            daemon.stop()


def test_analyze_reports_rule_firings_without_executing(tmp_path):
    clip, output_directory = write_clip(tmp_path / "clip.tif"), tmp_path / "out"
    (path := tmp_path / "rules.toml").write_text(RULE_TEMPLATE % 5)
    job = Job(clip, output_directory, Preset(), ReadOptions(**SCALE), rules=load_rules(path))
    assert job.run_analysis() is None
    (row,) = pd.read_csv(output_directory / "decisions.csv").itertuples()
    assert (row.rule, row.action, row.outcome) == (RULE_NAME, "set_exposure ms=5.0", "skipped")
    assert row.cause_frame == round(60 * row.cause_t_s) > 60
    assert summarise_firings(output_directory) == [
        f"Rule {RULE_NAME!r} would have fired 1×, first at {row.cause_t_s:.2f} s."
    ]
    assert job.is_done()
    assert not replace(job, rules=RuleSet()).is_done()


def test_ctl_fails_if_run_does_not_respond():
    with Daemon(make_small_profile(), endpoint=EPHEMERAL_ENDPOINT) as daemon:
        arguments = ["ctl", "--endpoint", daemon.endpoint, "--timeout", "0.1", "status"]
        assert "No run answers" in str(CliRunner().invoke(app, arguments).exception)
