"""An action plugin that aims at the cell which triggered it."""

import numpy as np
import pytest

from tests.support.live import build_rules, make_small_profile, run_in_background

AIM = {"action": "aim", "at_px": (128, 96)}
IMMOTILE_CELL = {"cell": {"grade": "immotile", "inside_px": (0, 0, 256, 192)}, "for_s": 0.5}


def test_context_action_receives_cell_and_frame_and_obeys_limits(plugins):
    rules = build_rules(
        {"when": IMMOTILE_CELL, "do": [AIM, AIM | {"pulse_ms": 5000}], "max_fires": 1}
    )
    with run_in_background(make_small_profile(), rules) as live:
        refusal = live.wait_for_event("action_refused")
        live.wait_camera_time(0.5)
    assert "limits.lights.TTL.pulse_ms" in refusal.message
    cause = live.get_events("rule_fired")[0].details
    row = [result.frame for result in live.results].index(cause["cause_frame"])
    x_px, y_px = (round(cause["values"][name]) for name in ("cell_x_px", "cell_y_px"))
    expected = f"{cause['cause_frame']} {cause['cell']} d {live.images[row][y_px, x_px]} 1.0"
    assert [event.message for event in live.get_events("mark")] == [expected]
    last_result = live.results[-1]
    truth = live.camera.simulation.truth(last_result.t_s, last_result.capture.stage_um)
    assert np.linalg.norm(truth.xy_px - AIM["at_px"], axis=1).min() < 3


def test_context_action_that_needs_a_cell_is_rejected_without_one(plugins):
    with pytest.raises(ValueError, match="aim has no cell to act on"):
        build_rules({"when": {"every_s": 1}, "do": [AIM]})
