"""Following a cell with a stage on a 9600-baud link."""

import numpy as np
import pytest

from livetrack.simulate.scene import Mix
from livetrack.simulate.simulation import Simulation
from tests.support.live import build_rules, make_small_profile, run_in_background

SPEED_UM_S = 50


@pytest.mark.parametrize("retargets", [False, True])
def test_follow_measures_most_frames_at_true_positions(retargets):
    scene = {"cells": 4, "debris": 8, "mix": Mix(slp=1), "width_px": 384, "height_px": 288}
    population = Simulation(make_small_profile(**scene).simulation).population
    speed = SPEED_UM_S / population.speed_um_s.max()
    profile = make_small_profile(**scene, speed=speed, stage_baud=9600)
    stage = profile.stage.model_copy(update={"retargets": retargets})
    condition = {"cell": {"faster_than_um_s": 20}, "for_s": 0.5}
    rules = build_rules({"when": condition, "do": [{"action": "follow"}], "max_fires": 1})
    with run_in_background(profile.model_copy(update={"stage": stage}), rules) as live:
        live.wait_for_event("follow_started")
        first_row = len(live.results)
        live.wait_camera_time(4)
        assert live.commander.status().following is not None
        frames, results = live.frames[first_row:], live.results[first_row:]
    assert (
        np.mean([result.view.settled and result.tracks.measured.any() for result in results]) > 0.6
    )
    assert np.hypot(*frames[-1].capture.stage_um) > 50
    camera = live.camera
    errors_um = [
        np.subtract(
            frame.capture.stage_um, camera.stage.get_view_origin_um(camera.origin_s + frame.t_s)
        )
        for frame in frames
        if not frame.uncertain
    ]
    assert np.percentile(np.linalg.norm(errors_um, axis=1), 90) < 0.5
