"""Experiments on the simulated plate."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest

from benchmarks import plate
from livetrack import Daemon, load_profile, run_experiment
from livetrack.control.limits import AutofocusLimits
from livetrack.daemon import experiment_runner
from livetrack.errors import ConfigurationError, DeviceError, StorageError
from livetrack.experiment.schema import Experiment, load_experiment
from livetrack.stream.commander import Commander
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.live import LiveRun, make_small_profile
from tests.support.waiting import TIMEOUT_S

PULSE = {"action": "pulse", "light": "TTL", "ms": 1}
POSITIONS = [{"x": 300 * index, "y": 0, "name": name} for index, name in enumerate("abcd")]
BASELINE = {"name": "baseline", "duration_s": 0.6}


def open_daemon(profile=None):
    return Daemon(profile or make_small_profile(fps=25), endpoint=EPHEMERAL_ENDPOINT, threads=1)


@contextmanager
def run_in_background(experiment, directory, **options):
    """Yield a `LiveRun` whose `run_future` gives the results."""
    with open_daemon() as daemon, ThreadPoolExecutor(1) as pool:
        live = LiveRun(daemon)
        live.run_future = pool.submit(run_experiment, daemon, experiment, directory, **options)
        try:
            live.wait_until(lambda: live.results)
            with Commander(daemon.endpoint, timeout_s=TIMEOUT_S) as live.commander:
                yield live
        finally:
            daemon.stop()


def list_actions(live, name):
    actions = (event.details["action"] for event in live.get_events("action_applied"))
    return [action for action in actions if action["action"] == name]


def list_statuses(live):
    return [row["status"] for row in live.run_future.result(TIMEOUT_S).wells]


def test_short_example_recovers_simulated_responses(tmp_path):
    values = load_experiment(plate.EXPERIMENT_PATH).model_dump()
    values["sequence"]["stage_positions"]["selected_wells"] = [[0, 0, 1, 1], [0, 2, 2, 0]]
    values |= {"conditions": values["conditions"][::2], "settle_s": 0.3, "channel_interval_s": 0.8}
    for phase in values["phases"]:
        phase["duration_s"] = 2
    profile = load_profile(plate.PROFILE_PATH)
    scene = profile.simulation.model_copy(update={"fps": 30, "um_per_px": 0.7, "width_px": 384})
    profile = profile.model_copy(update={"simulation": scene})
    results, rows = plate.run_plate(Experiment(**values), profile, tmp_path)
    tolerances = {
        "motile_pct": 8,
        "vap_um_s": 7,
        "vsl_um_s": 4,
        "dff_Fluorescence": 0.3,
        "responding_pct_Fluorescence": 25,
    }
    assert {row["measure"] for row, _ in rows} == tolerances.keys()
    for row, truth in rows:
        assert row["change"] == pytest.approx(truth, abs=tolerances[row["measure"]]), row
    wells = pd.read_csv(tmp_path / "wells.csv")
    assert list(wells.status) == ["done"] * 8
    assert all((tmp_path / name / "report.html").is_file() for name in wells.directory)
    assert "ΔF/F₀, Fluorescence" in results.report_path.read_text()


def test_stopped_plate_resumes_without_repeating_a_dose(tmp_path, cli):
    drug = {"name": "drug", "do": [PULSE, {"action": "wait", "mark": "mixed"}], "duration_s": 0.6}
    experiment = Experiment(
        sequence={"stage_positions": POSITIONS[:2]}, phases=[BASELINE, drug], settle_s=0.3
    )

    def confirm_mixing(live):
        live.wait_until(lambda: live.daemon.components.dispatcher.wait_action_count)
        live.commander.mark("mixed")

    with run_in_background(experiment, tmp_path) as first:
        first.wait_until(lambda: list_actions(first, "pulse"))
    assert list_statuses(first) == ["done", "unmeasured", "unmeasured", "unmeasured"]
    shutil.rmtree(tmp_path / "wells")  # A killed process leaves neither these nor end.json.
    (tmp_path / "runs" / "0001_a" / "end.json").unlink()
    assert cli("report", tmp_path).returncode == 0
    assert (tmp_path / "wells" / "a" / "baseline" / "summary.json").is_file()
    with open_daemon() as daemon, pytest.raises(StorageError, match="Use `resume`"):
        run_experiment(daemon, experiment, tmp_path)
    with open_daemon() as daemon, pytest.raises(ConfigurationError, match="experiment differs"):
        run_experiment(daemon, experiment.model_copy(update={"settle_s": 1}), tmp_path, resume=True)

    with run_in_background(experiment, tmp_path, resume=True) as second:
        confirm_mixing(second)
        second.wait_for_event("experiment_progress")
        confirm_mixing(second)
        assert list_statuses(second) == ["done", "interrupted", "done", "done"]
    assert len(list_actions(second, "pulse")) == 1


def test_phases_span_the_plate_and_survive_a_pause(tmp_path, monkeypatch):
    monkeypatch.setattr(experiment_runner, "_MIN_DARK_WAIT_S", 0)
    grid = {"rows": 2, "columns": 1, "fov_width": 150, "fov_height": 150}
    drug = BASELINE | {"name": "drug", "do_once": [{"action": "mark", "text": "added"}]}
    sequence = {"stage_positions": POSITIONS[:1], "grid_plan": grid}
    experiment = Experiment(
        sequence=sequence | {"time_plan": {"interval": 4, "loops": 2}},
        phases=[BASELINE, drug],
        order="phases",
        conditions=[{"name": "x", "wells": ["a"], "do": {"drug": [PULSE]}}],
        settle_s=0.4,
    )
    with run_in_background(experiment, tmp_path) as live:
        live.wait_for_event("phase_started")
        live.commander.pause()
        live.commander.resume()
        assert list_statuses(live) == ["done"] * 3
    assert (len(list_actions(live, "mark")), len(list_actions(live, "pulse"))) == (1, 1)
    # On a loaded machine the time point may be due at once, so that the light stays on.
    assert [action["open"] for action in list_actions(live, "shutter")] in ([False, True], [])
    wells = pd.read_csv(tmp_path / "wells.csv")
    assert list(wells.directory) == ["wells/a/baseline", "wells/a/drug", "wells/a/drug@1"]
    assert wells.elapsed_s[2] - wells.elapsed_s[1] >= 3.9
    assert list(wells.cells_counted) == pytest.approx([24] * 3, abs=5)
    assert "Time course" in (tmp_path / "report.html").read_text()


def test_failed_wells_are_skipped_until_three_have_failed(tmp_path):
    profile = make_small_profile()
    sequence = {"stage_positions": POSITIONS, "autofocus_plan": {"axes": ["p"]}}
    experiment = Experiment(sequence=sequence, phases=[BASELINE])
    with open_daemon(profile) as daemon, pytest.raises(ConfigurationError, match="Well a, autofo"):
        run_experiment(daemon, experiment, tmp_path)
    limits = profile.limits.model_copy(update={"autofocus": AutofocusLimits()})
    profile = profile.model_copy(update={"limits": limits})
    with open_daemon(profile) as daemon, pytest.raises(DeviceError, match="no autofocus device"):
        run_experiment(daemon, experiment, tmp_path)
    assert list(pd.read_csv(tmp_path / "wells.csv").status) == ["failed"] * 3 + ["unmeasured"]
