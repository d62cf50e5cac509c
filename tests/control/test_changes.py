"""The short form of `python -m benchmarks.control changes`."""

import pytest

from benchmarks.control import CHANGES, SWIMMERS, measure_across_changes, measure_undisturbed_speeds


def test_speeds_match_undisturbed_run_across_setting_changes():
    scene = SWIMMERS.model_copy(update={"cells": 24, "debris": 4})
    change_names = (
        "exposure, 4 to 2 ms",
        "ROI",
        "binning, 1 to 2",
        "stage, 30 µm",
        "a fluorescence image",
    )
    rules = [
        {"when": {"elapsed_s": 1 + index / 2}, "do": [CHANGES[name]]}
        for index, name in enumerate(change_names)
    ]
    comparison = measure_across_changes(scene, rules, 4.5, measure_undisturbed_speeds(scene, 4.5))
    assert comparison.window_count >= 15
    assert comparison.speed_ratios == pytest.approx([1, 1, 1], abs=0.03)
