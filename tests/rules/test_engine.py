"""The firing of rules, on synthetic results."""

from contextlib import closing
from dataclasses import replace
from itertools import count

import numpy as np
import psutil
import pytest
from scipy import stats as scipy_stats

from livetrack.core.events import RunEvent
from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.errors import InputError
from livetrack.motility.grades import A, C
from livetrack.motility.records import LATEST_WINDOW_COLUMNS, FieldStats, MotilityUpdate
from livetrack.pipeline.result import Result
from livetrack.rules.conditions import RuleInput
from livetrack.rules.engine import RuleEngine
from livetrack.rules.schema import RuleSet, load_rules
from tests.support.live import EXAMPLES
from tests.support.waiting import wait_until

MARK = [{"action": "mark", "text": "x"}]
PROGRESSIVE_ABOVE_40 = {"stat": "progressive_pct", "above": 40}


def make_result(t_s, speeds=(30,) * 20, settled=True, field=0):
    """Return a result in which cell k has x = 10 k and intensity 100 k; odd k is hyperactivated."""
    ids = np.arange(len(speeds))
    all_true = np.ones(len(speeds), bool)
    xy_um = np.column_stack([10.0 * ids, np.zeros(len(ids))])
    tracks = Tracks(
        ids, ids, xy_um, np.full(len(ids), t_s), all_true, ~all_true, all_true, all_true, all_true
    )
    kinematics = np.zeros((len(ids), len(LATEST_WINDOW_COLUMNS)), np.float32)
    kinematics[:, LATEST_WINDOW_COLUMNS.index("vap_um_s")] = speeds
    kinematics[:, LATEST_WINDOW_COLUMNS.index("hyperactivated")] = ids % 2
    update = MotilityUpdate(np.full(len(ids), A, np.uint8), None, None, (0, 0))
    return Result(
        round(10 * t_s),
        t_s,
        Capture(1),
        View(field, settled, None, (300, 300)),
        tracks,
        update,
        kinematics=kinematics,
        intensities={"GFP": np.float32(100) * ids},
    )


def collect_decisions(
    rule, duration_s=5, pct=lambda t_s: 50, age_s=lambda t_s: 0, get_result=make_result, faults=None
):
    rules = rule if isinstance(rule, RuleSet) else RuleSet(rule=[{"name": "r", "do": MARK} | rule])
    engine = RuleEngine(rules, ([] if faults is None else faults).append, is_blocking=True)
    decisions = []
    for t_s in np.arange(10 * duration_s) / 10:
        result = get_result(t_s)
        stats = FieldStats(len(result.cells), progressive_pct=pct(t_s))
        for decision in engine.evaluate_rules(result, lambda stats=stats: stats, age_s(t_s)):
            decision.completion.set_result(None)
            decisions.append(decision)
    engine.close()
    return decisions


def collect_firing_times(*args, **kwargs):
    return [round(decision.t_s, 1) for decision in collect_decisions(*args, **kwargs)]


def make_step_function(*values):
    """Return a function of time that has one of `values` in each second."""
    return lambda t_s: values[int(t_s)]


def test_rule_fires_once_after_warm_up_and_for_s():
    assert collect_firing_times({"when": PROGRESSIVE_ABOVE_40}) == [1]
    assert collect_firing_times({"when": PROGRESSIVE_ABOVE_40 | {"for_s": 0.5}}) == [1.5]
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40 | {"for_s": 1.2}}, pct=make_step_function(50, 50, 30, 50, 50)
    ) == [4.2]


def test_rule_hysteresis_prevents_refiring_near_threshold():
    pct = make_step_function(0, 45, 38, 45, 30, 45)
    assert collect_firing_times({"when": PROGRESSIVE_ABOVE_40}, 6, pct) == [1, 3, 5]
    decisions = collect_decisions(
        {"when": PROGRESSIVE_ABOVE_40 | {"off_below": 35}, "when_off": MARK}, 6, pct
    )
    assert [(decision.t_s, decision.values.get("holds", True)) for decision in decisions] == [
        (1, True),
        (4, False),
        (5, True),
    ]
    below_40 = {"stat": "progressive_pct", "below": 40, "off_above": 46}
    assert collect_firing_times({"when": below_40}, 6, pct) == [2]


def test_rule_obeys_cooldown_repeat_and_max_fires():
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40, "cooldown_s": 2.5}, pct=make_step_function(0, 50, 0, 50, 50)
    ) == [1, 3.5]
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40, "cooldown_s": 1.5, "repeat": True}
    ) == [1, 2.5, 4]
    assert collect_firing_times({"when": {"every_s": 1.5}, "max_fires": 2}) == [1.5, 3]


def test_rule_does_not_fire_on_stale_unsettled_or_sparse_frames():
    for when in (PROGRESSIVE_ABOVE_40, {"elapsed_s": 0}, {"cell": {}}):
        assert collect_firing_times({"when": when}, age_s=make_step_function(0, 1, 1, 0, 0))[0] == 3
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40}, get_result=lambda t_s: make_result(t_s, settled=t_s >= 2)
    ) == [2.5]
    sparse_options = {"get_result": lambda t_s: make_result(t_s, [30] * 9)}
    assert collect_firing_times({"when": PROGRESSIVE_ABOVE_40}, **sparse_options) == []
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40, "min_cells": 9}, **sparse_options
    ) == [1]
    assert collect_firing_times({"when": {"elapsed_s": 0}, "min_cells": 10}, **sparse_options) == []
    assert collect_firing_times({"when": {"stat": "cells", "below": 10}}, **sparse_options) == [1]


def test_rule_rearms_on_new_field_but_not_on_unknown_value():
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40, "when_off": MARK},
        pct=make_step_function(0, 50, None, 50, 50),
    ) == [1]
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40}, get_result=lambda t_s: make_result(t_s, field=int(t_s >= 3))
    ) == [1, 3]


def test_confident_rule_requires_interval_past_threshold():
    assert collect_firing_times(
        {"when": PROGRESSIVE_ABOVE_40 | {"confident": True}},
        pct=make_step_function(0, 50, 60, 65, 65),
    ) == [3]
    speeds = np.random.default_rng(0).normal(40, 8, 20)
    field = FieldStats(20, progressive_pct=65, vap_um_s=speeds.mean())
    rule_input = RuleInput(
        make_result(0, speeds), lambda: field, 0, is_actionable=True, is_steady=True
    )
    wilson = scipy_stats.binomtest(13, 20).proportion_ci(method="wilson")
    assert rule_input.compute_confidence_interval("progressive_pct") == pytest.approx(
        100 * np.array(wilson)
    )
    student = scipy_stats.ttest_1samp(speeds, 0).confidence_interval()
    assert rule_input.compute_confidence_interval("vap_um_s") == pytest.approx(student, rel=1e-5)


def test_composite_condition_combines_operands():
    after_3_s = {"elapsed_s": 3}
    pct = make_step_function(0, 0, 50, 0, 50)
    assert collect_firing_times({"when": {"all": [PROGRESSIVE_ABOVE_40, after_3_s]}}, pct=pct) == [
        4
    ]
    assert collect_firing_times({"when": {"any": [PROGRESSIVE_ABOVE_40, after_3_s]}}, pct=pct) == [
        2
    ]


@pytest.mark.parametrize(
    ("when", "ids"),
    [
        ({"cell": {"faster_than_um_s": 45}}, [2, 3]),
        ({"cell": {"hyperactivated": True}}, [3, 1]),
        ({"cell": {"brighter_than": 250, "channel": "GFP"}}, [3]),
        ({"cell": {"brighter_than": 0, "channel": "RFP"}}, []),
        ({"cell": {"inside_px": [5, -5, 20, 10]}}, [2, 1]),
        ({"all": [{"cell": {"faster_than_um_s": 45}}, {"cell": {"hyperactivated": True}}]}, [3]),
    ],
)
def test_cell_rule_fires_once_per_cell_fastest_first(when, ids):
    decisions = collect_decisions(
        {"when": when}, get_result=lambda t_s: make_result(t_s, [10, 20, 70, 50])
    )
    assert [decision.cell.id for decision in decisions] == ids


def test_cell_rule_prefers_cell_away_from_edge_at_similar_speed():
    def make_result_near_edge(t_s):
        result = make_result(t_s, [70, 10, 60, 25, 50])
        result.tracks.xy_um[:, 1] = 150
        return result

    decisions = collect_decisions(
        {"when": {"cell": {"faster_than_um_s": 5}}}, get_result=make_result_near_edge
    )
    assert [decision.cell.id for decision in decisions] == [4, 0, 2, 3, 1]


def test_cell_rule_times_for_s_per_cell():
    def make_alternating_result(t_s):
        return make_result(t_s, [90, 10] if int(t_s) % 2 else [10, 90])

    when = {"cell": {"faster_than_um_s": 50}}
    assert (
        collect_firing_times({"when": when | {"for_s": 1.2}}, get_result=make_alternating_result)
        == []
    )
    assert collect_firing_times(
        {"when": when | {"for_s": 0.5}}, get_result=make_alternating_result
    ) == [1.5, 2.5]


def test_python_example_rule_marks_fast_cells():
    rules = load_rules(EXAMPLES / "python_rule.py")
    (decision,) = collect_decisions(
        rules, get_result=lambda t_s: make_result(t_s, [80 if t_s >= 2 else 30] * 20)
    )
    assert (decision.t_s, decision.actions[0].text) == (2, "The fastest tenth swims at 80 µm/s.")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("print('noise'); 1 / 0", "ZeroDivisionError at line 2"),
        ("raise SystemExit(3)", "SystemExit at line 2"),
        ("import os; os._exit(3)", "exit code 3"),
        ("return {'action': 'mark', 'text': object()}", "plain values"),
        ("while True: pass", "took over 2 s"),
        ("return {'action': 'explode'}", "no action 'explode'"),
    ],
)
def test_engine_disables_only_failing_python_rule(tmp_path, body, message):
    (script := tmp_path / "bad.py").write_text(f"def rule(sample):\n    {body}\n")
    failing_rule = {"name": "bad", "python": script, "timeout_s": 2}
    rules = RuleSet(rule=[failing_rule, {"name": "good", "when": {"every_s": 2}, "do": MARK}])
    faults = []
    assert collect_firing_times(rules, faults=faults) == [2, 4]
    (fault,) = faults
    assert fault.startswith("Rule 'bad' is switched off.")
    assert message in fault


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('when = { stat = "progresive_pct", above = 1 }', "no stat 'progresive_pct'.*motile_pct"),
        ('when = { stat = "cells", above = 5, off_below = 6 }', "must not be higher"),
        ('when = { stat = "lin", above = 40 }', "never over 1;"),
        ("when = { any = [{ every_s = 1, for = 1 }] }", r"'rule#1\.when\.any#1\.for' .* for_s"),
        ('when = "cells > 40"', "expected a table"),
        ("when = { every_s = 1 }\nwhen_off = { action = 'stop' }", "expected a list"),
        ("when = { every_s = 1 }\nwhen_off = ['stop']", 'action = "NAME"'),
        ("when = { every_s = 1, elapsed_s = 1 }", "exactly one of"),
        ("when = { every_s = 1, above = 1 }", "applies to a stat"),
        ("when = { every_s = 1 }\nrepeat = true", "needs a cooldown_s"),
        ("when = { every_s = 1 }\nwhen_off = [{ action = 'follow' }]", "no cell to act on"),
        ("when = { every_s = 1 }\nwhen_off = [{ action = 'set_exposure', s = 1 }]", "key 's'"),
        ("when = { every_s = 1 }\nwhen_off = [{ action = 'set_exposure', ms = nan }]", "finite"),
        ("when = " + "{ all = [" * 60 + "{ every_s = 1 }" + "] }" * 60, "at most 50"),
    ],
)
def test_load_rules_reports_invalid_rule_in_one_line(tmp_path, text, message):
    path = tmp_path / "rules.toml"
    path.write_text(f"[[rule]]\nname = 'r'\ndo = [{{ action = 'stop' }}]\n{text}")
    with pytest.raises(InputError, match=message) as error_info:
        load_rules(path)
    assert "\n" not in str(error_info.value)


def test_live_python_rule_neither_blocks_analysis_nor_outlives_engine(tmp_path):
    script = tmp_path / "hang.py"
    script.write_text(
        "import os, sys\n"
        "calls = []\n"
        "def rule(sample):\n"
        "    while calls: pass\n"
        "    calls.append(sample)\n"
        "    return {'action': 'mark', 'text': f'{os.getpid()} {\"numba\" in sys.modules}'}\n"
    )
    faults = []
    rules = RuleSet(rule=[{"name": "hang", "python": script, "timeout_s": 60}])
    frame_times_s = count(step=0.1)
    with closing(RuleEngine(rules, faults.append, is_blocking=False)) as engine:

        def evaluate_next_frame():
            result = make_result(next(frame_times_s))
            return list(engine.evaluate_rules(result, lambda: FieldStats(20)))

        (decision,) = wait_until(evaluate_next_frame)
        decision.completion.set_result(None)
        assert not any(evaluate_next_frame() for _ in range(20))
    process_id, has_imported_numba = decision.actions[0].text.split()
    assert not psutil.pid_exists(int(process_id))
    assert (has_imported_numba, faults) == ("False", [])


def make_graded_result(t_s):
    """Return a result in which cell k has VAP 10 k, and grade a if k is even and c otherwise."""
    result = make_result(t_s, speeds=(0, 10, 20, 30, np.nan))
    grades = np.array([A, C, A, C, A], np.uint8)
    return replace(result, motility=replace(result.motility, grade=grades))


@pytest.mark.parametrize(
    ("cell_filter", "expected_ids"),
    [
        ({"measure": "vap_um_s", "below": 15}, {0, 1}),
        ({"measure": "vap_um_s", "above": 5, "below": 25}, {1, 2}),
        ({"grade": "c"}, {1, 3}),
        ({"grade": ["progressive", "d"]}, {0, 2, 4}),
        ({"grade": "motile", "measure": "vap_um_s", "above": 15}, {2, 3}),
    ],
)
def test_cell_condition_selects_by_measure_and_grade(cell_filter, expected_ids):
    decisions = collect_decisions({"when": {"cell": cell_filter}}, get_result=make_graded_result)
    assert {decision.cell.id for decision in decisions} == expected_ids


@pytest.mark.parametrize("measure", LATEST_WINDOW_COLUMNS)
def test_cell_condition_accepts_and_logs_every_measure(measure):
    decisions = collect_decisions({"when": {"cell": {"measure": measure, "above": -1}}}, 2)
    assert decisions[0].values[f"cell_{measure}"] is not None


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"cell": {"measure": "speed", "above": 1}}, "there is no measure 'speed'"),
        ({"cell": {"measure": "lin"}}, "measure with above or below"),
        ({"cell": {"measure": "lin", "above": 0.5, "below": 0.2}}, "no value is above"),
        ({"cell": {"grade": "A"}}, "there is no grade 'A'"),
        ({"event": "survey"}, "there is no event 'survey'"),
    ],
)
def test_condition_with_invalid_name_or_bounds_is_rejected(condition, message):
    with pytest.raises(ValueError, match=message):
        RuleSet(rule=[{"name": "r", "when": condition, "do": MARK}])


@pytest.mark.parametrize(
    ("condition", "expected_times_s"),
    [
        ({"mark": "drug"}, [1.0, 3.0]),  # The first mark waits for the end of the warm-up.
        ({"mark": "drug", "for_s": 0.5}, [1.5, 3.5]),
        ({"event": "mark"}, [1.0, 2.0, 3.0]),
        ({"event": "survey_ended"}, [2.5]),
        ({"phase": "wash"}, [4.0]),
        ({"all": [{"phase": "wash"}, {"every_s": 0.2}]}, [4.0, 4.2, 4.4]),
    ],
)
def test_event_condition_fires_once_for_each_event(condition, expected_times_s):
    events_by_frame = {
        2: RunEvent("mark", "drug"),
        20: RunEvent("mark", "other"),
        25: RunEvent("survey_ended", "drug"),
        30: RunEvent("mark", "drug"),
        35: RunEvent("phase_started", "drug"),
        40: RunEvent("phase_started", "wash"),
        45: RunEvent("phase_ended", "wash"),
    }
    rules = RuleSet(rule=[{"name": "r", "when": condition, "do": MARK}])
    engine = RuleEngine(rules, pytest.fail, is_blocking=True)
    times_s = []
    for frame_index in range(50):
        if frame_index in events_by_frame:
            engine.record_event(events_by_frame[frame_index])
        for decision in engine.evaluate_rules(make_result(frame_index / 10), FieldStats):
            decision.completion.set_result(None)
            times_s.append(decision.t_s)
    assert times_s == expected_times_s
