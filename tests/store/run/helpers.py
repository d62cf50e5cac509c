"""Analysed frames and run writers for the tests of the run directory."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from livetrack.core.frame import Frame
from livetrack.motility.records import MotilityUpdate
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.run.settings import StoreSettings
from livetrack.store.run.writer import RunWriter

SCENE = Scene(
    width_px=192, height_px=128, cells=10, fps=30, optics="confocal", probe=True, bit_depth=12
)


class AnalysedScene(NamedTuple):
    frames: list[Frame]
    results: list[Result]
    final_update: MotilityUpdate


@cache
def analyse_scene():
    """Return 120 frames of `SCENE`, which has two channels, and their analysis."""
    frames = list(Simulation(SCENE).frames(4))
    pipeline = Pipeline(threads=1)
    return AnalysedScene(frames, [pipeline.step(frame) for frame in frames], pipeline.finish())


def create_writer(directory, **settings):
    """Return a writer, and the list that collects its (kind, message) events."""
    events = []
    settings = StoreSettings(**{"keep_free_mb": 0} | settings)
    return RunWriter(directory, Preset(), lambda *event: events.append(event), settings), events


def write_run(directory, results=None):
    """Write a finished run without frames, and return its directory."""
    writer, _ = create_writer(directory)
    for result in results or analyse_scene().results:
        writer.add_result(result)
    writer.close()
    return directory


def assert_identical(actual, expected):
    """Compare recursively and exactly, except for the fields that are never stored."""
    if is_dataclass(expected):
        for field in fields(expected):
            if field.metadata.get("stored", True):
                assert_identical(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple | list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_identical(actual_item, expected_item)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        for name in expected.dtype.names or [...]:
            if name != "heading_deg":  # An export computes it from the stored positions.
                np.testing.assert_array_equal(actual[name], expected[name])
    else:
        np.testing.assert_equal(actual, expected)
