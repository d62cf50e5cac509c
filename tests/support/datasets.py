"""Small stored runs, for the tests of datasets and of the window."""

import csv

from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.run.writer import RunWriter

SMALL_SCENE = Scene(width_px=320, height_px=240, fps=40, cells=14, debris=10)
SHORT_WINDOW_PRESET = load_preset("human", ["motility.window_s=0.4", "motility.min_track_s=0.2"])


def write_run(directory, scene, duration_s, *, record=False):
    """Analyse a simulated scene into a run, with its pixels if `record` is true."""
    writer = RunWriter(directory, SHORT_WINDOW_PRESET, print)
    pipeline = Pipeline(SHORT_WINDOW_PRESET)
    if record:
        writer.recorder.start()
    for frame in Simulation(scene).frames(duration_s):
        writer.add_result(pipeline.step(frame))
        writer.recorder.submit_frame(frame)
    pipeline.finish()
    writer.close()
    return directory


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
