import os
import signal
from contextlib import closing

import numpy as np
import psutil
import pytest
import tifffile

from livetrack.analysis import analyze
from livetrack.core.findings import Finding
from livetrack.core.settings import apply_overrides
from livetrack.daemon.daemon import Daemon
from livetrack.daemon.remote import check_remote_preset
from livetrack.errors import InputError
from livetrack.pipeline.preset import load_preset
from livetrack.plugin.runners import SubprocessRunner
from livetrack.simulate.simulation import Simulation
from livetrack.store.results import ResultsReader
from livetrack.stream.client import Client
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.live import SMALL, build_rules, make_small_profile, run_in_background
from tests.support.waiting import TIMEOUT_S

pytestmark = pytest.mark.usefixtures("plugins")
MARK_ACTIONS = [{"action": "mark", "text": "now"}]


def build_preset(*assignments):
    return load_preset("human", assignments)


@pytest.fixture
def list_new_processes():
    """Return a function that lists the child processes started during the test."""
    existing = set(psutil.Process().children())
    return lambda: [child for child in psutil.Process().children() if child not in existing]


def test_analyze_writes_findings_tables_and_flags_failed_analysers(tmp_path):
    clip = tmp_path / "clip.tif"
    output_directory = tmp_path / "out"
    tifffile.imwrite(clip, np.stack([frame.pixels for frame in Simulation(SMALL).frames(2)]))
    rules = build_rules({"when": {"stat": "count.cells", "above": 5}, "do": MARK_ACTIONS})
    calibration = {"fps": SMALL.fps, "um_per_px": SMALL.um_per_px}
    preset = build_preset("analysers=raising,count,undeclared")
    summary = analyze(clip, output_directory, preset=preset, rules=rules, **calibration)
    failures = [flag["message"] for flag in summary["flags"] if flag["code"] == "analyser_failed"]
    assert "ValueError: two lines" in failures[0]
    assert "does not declare 'undeclared'" in failures[1]
    assert summary["complete"]
    assert summary["plugins"]["count"] == "no model"

    results = ResultsReader(output_directory)
    rows = list(results.read_table("findings_count.csv"))
    assert [float(row["t_s"]) for row in rows] == [0.5, 1.5]
    assert {(row["unknown"], row["text"]) for row in rows} == {("", "'=µ")}
    cell_rows = list(results.read_table("findings_count_cells.csv"))
    assert max(int(row["points"]) for row in cell_rows) == SMALL.fps / 2 + 1
    last_row_by_id = {int(row["track_id"]): row for row in cell_rows}
    assert list(results.read_table("findings_count_tracks.csv")) == [
        last_row_by_id[track_id] for track_id in sorted(last_row_by_id)
    ]
    assert last_row_by_id.keys() <= results.read_grades().keys()
    assert len(list(results.read_table("decisions.csv"))) == 1
    report = (output_directory / "report.html").read_text("utf-8")
    assert "ZeroDivisionError: &lt;no section&gt;" in report

    on_demand = build_preset("analysers=count", "plugins.count.every_s=0")
    summary = analyze(clip, output_directory, preset=on_demand, overwrite=True, **calibration)
    assert "analyser_idle" in [flag["code"] for flag in summary["flags"]]
    assert not list(output_directory.glob("findings_*"))


def test_live_run_continues_with_slow_exiting_or_hanging_analysers(tmp_path, list_new_processes):
    preset = build_preset(
        "analysers=slow,exiting,hanging", "plugins.slow.every_s=0", "plugins.hanging.timeout_s=0.5"
    )
    with (
        run_in_background(make_small_profile(), preset=preset, out=tmp_path / "run") as live,
        Client(live.daemon.endpoint, ["finding", "status"]) as client,
    ):
        live.wait_for_event("fault", 2)
        assert client.receive(TIMEOUT_S)
        live.commander.act("analyse", analyser="slow")
        while getattr(message := client.receive(TIMEOUT_S), "analyser", None) != "slow":
            assert message
        with pytest.raises(InputError, match="No analyser 'exiting' is running"):
            live.commander.act("analyse", analyser="exiting")
        with pytest.raises(InputError, match="the pump is jammed"):
            live.commander.act("fail")
    faults = " ".join(event.message for event in live.get_events("fault"))
    assert "'exiting' died (exit code 3)" in faults
    assert "'hanging' exceeded its timeout of 0.5 s" in faults
    image_index = [frame.index for frame in live.frames].index(message.frame)
    assert message.values == {"sum": live.images[image_index].sum()}
    (result_with_finding,) = (
        result
        for result in live.results
        if any(finding.analyser == "slow" for finding in result.findings)
    )
    assert result_with_finding.frame > message.frame
    assert len(list(ResultsReader(tmp_path / "run").read_table("findings_slow.csv"))) == 1
    assert not list_new_processes()


def test_set_preset_starts_and_stops_analysers(list_new_processes):
    with run_in_background(make_small_profile()) as live:
        live.commander.set_preset({"analysers": ["count"]})
        live.wait_until(lambda: live.results[-1].get_finding_value("count.cells"))
        assert list_new_processes()
        live.commander.set_preset("human")
        live.wait_until(lambda: not list_new_processes())


def test_commands_reject_new_paths_under_any_key(tmp_path):
    configured_action = {"action": "touch", "target": str(tmp_path / "file_configured")}
    new_action = {"action": "touch", "target": str(tmp_path / "file_new")}
    inactive_rule = {"name": "never", "when": {"elapsed_s": 1e6}}
    rules = build_rules(inactive_rule | {"do": [configured_action]})
    preset_by_path_key = {
        "detect.debris_model": {"detect": {"debris_model": "x"}},
        "classes.model": {"analysers": ["classes"], "plugins": {"classes": {"model": "x"}}},
        "paths.targets.a#1": {
            "analysers": ["paths"],
            "plugins": {"paths": {"targets": {"a": ["x"]}}},
        },
    }
    with run_in_background(make_small_profile(), rules) as live:
        for key, preset in preset_by_path_key.items():
            with pytest.raises(InputError, match=f"{key} .*not taken over the socket"):
                live.commander.set_preset(preset)
        with pytest.raises(InputError, match=r"touch\.target .*not taken over the socket"):
            live.commander.act(**new_action)
        with pytest.raises(InputError, match=r"touch\.target .*not taken over the socket"):
            live.commander.set_rules([inactive_rule | {"do": [new_action]}])
        live.commander.set_rules([inactive_rule | {"do": [configured_action], "cooldown_s": 1}])
        live.commander.act(**configured_action)
    assert [path.name for path in tmp_path.glob("file_*")] == ["file_configured"]


def test_check_remote_preset_accepts_only_paths_of_active_preset():
    active = build_preset("analysers=paths", 'plugins.paths.targets={ a = ["x"] }')
    check_remote_preset(apply_overrides(active, ["plugins.paths.every_s=2"]), active)
    with_new_path = apply_overrides(active, ['plugins.paths.targets={ b = ["x"] }'])
    with pytest.raises(InputError, match=r"targets\.b#1"):
        check_remote_preset(with_new_path, active)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no signals to ignore")
def test_subprocess_runner_ignores_sigterm(list_new_processes):
    with closing(SubprocessRunner("paths", build_preset("analysers=paths"), TIMEOUT_S)) as runner:
        (worker,) = list_new_processes()
        worker.send_signal(signal.SIGTERM)
        assert runner.run_analyser(None) == Finding(id=[], outlines_px=[])


def test_plugin_action_is_skipped_in_dry_run():
    with run_in_background(make_small_profile(), dry_run=True) as live:
        live.commander.act("fail")
        assert live.wait_for_event("action_skipped")


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"stat": "count.points", "above": 1}, "does not provide 'points'; use one of: cells, "),
        ({"stat": "typo.cells", "above": 1}, "no analyser 'typo'"),
        ({"stat": "count.cells", "above": 1, "confident": True}, "has no interval"),
        ({"cell": {"finding": "count.points"}}, "one of equals, above and below"),
    ],
)
def test_rule_validation_rejects_invalid_finding_condition(condition, message):
    with pytest.raises(ValueError, match=message):
        build_rules({"when": condition, "do": MARK_ACTIONS})


def test_daemon_rejects_rule_on_inactive_analyser():
    condition = {"cell": {"finding": "count.points", "above": 3}}
    rules = build_rules({"when": condition, "do": MARK_ACTIONS})
    with pytest.raises(InputError, match="needs the analyser 'count'"):
        Daemon(make_small_profile(), rules=rules, endpoint=EPHEMERAL_ENDPOINT)
