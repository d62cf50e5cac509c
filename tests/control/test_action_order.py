"""A decision's actions run in order, each to its end."""

import time

import pandas as pd
import pytest

from livetrack.errors import InputError
from tests.control.test_democamera import create_demo_profile
from tests.support.live import build_rules, make_small_profile, run_in_background


def list_outcomes(live):
    kinds = ("action_applied", "action_cancelled", "action_refused")
    details = [event.details for event in live.events if event.kind in kinds]
    return [(values["action"]["action"], values["outcome"]) for values in details]


def test_two_surveys_in_one_rule_both_finish(tmp_path):
    survey = {"action": "survey", "cells": 5, "replicates": 1, "dwell_s": 0.6}
    moves = [{"action": "move_xy", "to_um": (x_um, 0)} for x_um in (300, 600)]
    rules = build_rules({"when": {"elapsed_s": 0}, "do": [moves[0], survey, moves[1], survey]})
    with run_in_background(make_small_profile(), rules, out=tmp_path / "run") as live:
        live.wait_for_event("action_applied", 4)
    assert [event.details["complete"] for event in live.get_events("survey_ended")] == [True] * 2
    assert list_outcomes(live) == [("move_xy", "applied"), ("survey", "applied")] * 2
    for name, x_um in ("run-2", 300), ("run-4", 600):
        pictures = pd.read_json(tmp_path / name / "summary.json", typ="series").pictures
        assert [picture["stage_um"][0] for picture in pictures] == pytest.approx([x_um], abs=1)


def test_waits_pulses_and_cancellations_keep_the_order():
    mark = {"action": "mark", "text": "done"}
    pulse = {"action": "pulse", "light": "TTL", "ms": 100}
    rules = build_rules(
        {"when": {"mark": "go"}, "do": [pulse, pulse, {"action": "phase", "name": "lit"}]},
        {"when": {"phase": "lit"}, "do": [{"action": "mark", "text": "end"}]},
    )
    with run_in_background(make_small_profile(), rules) as live:
        commander = live.commander
        commander.act_all([{"action": "wait", "mark": "end"}, mark])
        commander.mark("go")
        live.wait_for_event("mark", 3)
        assert [event.message for event in live.get_events("mark")] == ["go", "end", "done"]
        assert list_outcomes(live).count(("pulse", "applied")) == 2

        start_s = time.perf_counter()
        commander.act_all([{"action": "wait", "for_s": 0.3}, mark])
        live.wait_for_event("mark", 4)
        assert time.perf_counter() - start_s >= 0.3

        commander.act_all([{"action": "survey"}, mark])
        commander.act("stop_stage")
        live.wait_for_event("action_refused")
        assert list_outcomes(live)[-2:] == [("survey", "cancelled"), ("mark", "refused")]

        commander.act_all([{"action": "wait", "for_s": 600}, pulse])
        commander.pause()
        live.wait_for_event("action_refused", 2)
        assert list_outcomes(live)[-2:] == [("wait", "cancelled"), ("pulse", "refused")]


def create_marks(*texts):
    return [{"action": "mark", "text": text} for text in texts]


def test_when_off_waits_for_do_but_cancels_what_follows_a_routine():
    on, off, late = create_marks("on", "off", "late")
    rules = build_rules(
        {"when": {"phase": "a"}, "do": [{"action": "wait", "mark": "go"}, on], "when_off": [off]},
        {
            "when": {"phase": "b"},
            "do": [{"action": "survey", "cells": 1000, "max_fields": 1, "dwell_s": 2}, late],
            "when_off": [off],
        },
    )
    with run_in_background(make_small_profile(), rules) as live:
        live.commander.act("phase", name="a")
        live.wait_for_event("rule_fired")
        live.commander.act("phase", name="none")
        live.wait_for_event("rule_ended")
        live.commander.mark("go")
        live.wait_for_event("mark", 3)
        live.commander.act("phase", name="b")
        live.wait_for_event("survey_started")
        live.commander.act("phase", name="none")
        live.wait_for_event("action_refused")
    assert [event.message for event in live.get_events("mark")] == ["go", "on", "off", "off"]


def test_python_rule_can_stop_its_own_routine(tmp_path):
    (script := tmp_path / "rule.py").write_text(
        'actions = [{"action": "stop_stage"}, {"action": "survey", "dwell_s": 600}]\n'
        "def rule(sample):\n"
        "    return [actions.pop()] if actions else []\n"
    )
    rules = build_rules({"python": script, "min_cells": 0, "timeout_s": 30})
    with run_in_background(make_small_profile(), rules) as live:
        live.wait_for_event("action_cancelled")
    assert sorted(list_outcomes(live)) == [("stop_stage", "applied"), ("survey", "cancelled")]


def test_autofocus_runs_within_its_limits(tmp_path):
    profile = create_demo_profile(autofocus={"offset": (-5, 5)}, z_um=(-20, 20))
    with run_in_background(profile, out=tmp_path) as live:
        core, offsets, focus_positions_um = live.core, [], []
        full_focus, snap_image = core.fullFocus, core.snapImage
        sample_z_um = 7

        def focus_on_sample():
            full_focus()
            core.setPosition(sample_z_um)  # The demonstration device moves no drive.

        core.fullFocus, core.setAutoFocusOffset = focus_on_sample, offsets.append
        core.snapImage = lambda: (focus_positions_um.append(core.getPosition()), snap_image())
        sequence = {
            "stage_positions": [[0, 0, 2]],
            "z_plan": {"range": 2, "step": 1},
            "autofocus_plan": {"axes": ["p"], "autofocus_motor_offset": 3},
        }
        live.commander.act("sequence", sequence=sequence)
        assert (focus_positions_um, offsets, core.getPosition()) == ([6, 7, 8], [3], 0)
        live.commander.act("autofocus")
        assert core.getPosition() == 7
        with pytest.raises(InputError, match=r"limits\.autofocus\.offset "):
            live.commander.act("autofocus", offset=6)
        with pytest.raises(InputError, match=r"limits\.autofocus\.offset_device"):
            live.commander.act("autofocus", offset=1, offset_device="Z")
        sample_z_um = 30
        with pytest.raises(InputError, match=r"limits\.z_um"):
            live.commander.act("autofocus")
        assert offsets == [3]
