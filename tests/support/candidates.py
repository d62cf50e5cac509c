"""A stored run in which some stationary objects are unconfirmed candidates."""

from dataclasses import replace

import numpy as np

from benchmarks.trials.paths import SETTLED_VIEW, build_tracks
from livetrack.core.frame import Capture
from livetrack.measure.records import ImageQuality, Thumbnail
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.pipeline.preset import Preset
from livetrack.store.run.writer import RunWriter

CANDIDATE_POSITIONS_PX = {1: (40.0, 60.0), 3: (120.0, 20.0)}
"""By track id. Tracks 0 and 2 are debris."""


def build_candidate_results():
    """Return 2 s of results of four stationary objects, which are classified after 5 frames."""
    stage = MotilityStage(Preset().motility)
    view = replace(SETTLED_VIEW, size_um=(80.0, 60.0))
    xy_um = [(5, 5), (20, 30), (40, 50), (60, 10)]
    measurements = {
        "thumbnail": Thumbnail(np.full((120, 160), 90, np.uint8), -0.5, -0.5, 160, 120),
        "image_quality": ImageQuality(1.0, False, 0.0, 0.0, False, head_length_ratio=1.125),
    }
    results = []
    for index in range(40):
        t_s = index / 20
        tracks = build_tracks(t_s, xy_um, is_cell=False)
        if index >= 5:
            tracks = replace(tracks, is_candidate=np.isin(tracks.id, [*CANDIDATE_POSITIONS_PX]))
        results.append(
            stage.build_result(
                index, t_s, Capture(0.5), view, tracks, **(measurements if index == 4 else {})
            )
        )
    return results


def write_candidate_run(directory):
    """Write `build_candidate_results` as a run, and return its directory."""
    writer = RunWriter(directory, Preset(), print)
    for result in build_candidate_results():
        writer.add_result(result)
    writer.close()
    return directory
