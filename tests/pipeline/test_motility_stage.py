from dataclasses import replace

import numpy as np

from benchmarks.trials.paths import SETTLED_VIEW, build_tracks
from livetrack.core.frame import Capture
from livetrack.measure.records import CROWDED, OK, FluorescenceReading
from livetrack.motility.settings import MotilitySettings
from livetrack.pipeline.motility_stage import MotilityStage


def build_result(stage, index, ids, **measurements):
    t_s = index / 60
    tracks = build_tracks(t_s, np.zeros((len(ids), 2)), ids)
    return stage.build_result(index, t_s, Capture(0.5), SETTLED_VIEW, tracks, **measurements)


def test_recompute_result_retains_valid_intensities_when_rows_change():
    source, stage = MotilityStage(MotilitySettings()), MotilityStage(MotilitySettings())
    reading = FluorescenceReading(
        channel="GFP",
        t_s=0.0,
        id=np.array([7, 3, 5]),
        intensity=np.float32([70, 30, np.nan]),
        background=np.zeros(3, np.float32),
        status=np.uint8([OK, OK, CROWDED]),
    )
    first = stage.recompute_result(replace(build_result(source, 0, [3, 5, 7]), readings=(reading,)))
    second = stage.recompute_result(build_result(source, 1, [7, 9, 3]))
    np.testing.assert_array_equal(first.intensity("GFP"), [30, np.nan, 70])
    np.testing.assert_array_equal(second.intensity("GFP"), [70, np.nan, 30])


def test_split_tracks_outputs_final_records_with_next_result():
    stage = MotilityStage(MotilitySettings())
    for index in range(10):
        build_result(stage, index, [4])
    stage.split_tracks()
    assert build_result(stage, 10, [4]).motility.ended_tracks["frames"].tolist() == [10]
    assert stage.finish_tracks().ended_tracks["frames"].tolist() == [1]
