"""Tracking accuracy on labelled and simulated clips, for the tests and the accuracy benchmark."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from livetrack.acquire.files import open_recording
from livetrack.evaluate.points import Points
from livetrack.evaluate.readers import read_points
from livetrack.evaluate.tracking import DEFAULT_RADIUS_PX, score
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.tables.tables import Tables

VISEM = "11", "12", "19", "36"
SVIA = "S_0001", "S_0002", "S_0003"
FOLDS = Path(__file__).parents[2] / "training" / "folds"
"""Directory of the models that were each trained without one VISEM video."""

MOTION_RADIUS_FRAMES = 10
MIN_MOTION_EXTENT_PX = 8.0
"""A cell is moving if its path within `MOTION_RADIUS_FRAMES` on both sides has a larger extent.
The labelled boxes jitter by half of this."""


class Clip(NamedTuple):
    """Frames, their ground truth, and the preset overrides to analyse them with."""

    frames: list
    truth: Points
    assignments: tuple[str, ...] = ()

    def track_frames(self, *assignments):
        """Analyse the clip, and return the points of points.csv and those of the stream."""
        preset = load_preset("human", [*self.assignments, *assignments])
        pipeline = Pipeline(preset, threads=1)
        streamed = []
        with tempfile.TemporaryDirectory() as output_directory:
            tables = Tables(Path(output_directory), preset)
            for result in map(pipeline.step, self.frames):
                tables.add(result)
                cells = result.cells
                streamed.append((cells.id, np.column_stack([cells.x_px, cells.y_px]), result.t_s))
            tables.close(pipeline.finish())
            return read_points(Path(output_directory) / "points.csv"), Points.stack(streamed)

    def score_points(self, points):
        """Return the tracking scores of `points` against the ground truth."""
        return score(self.truth, points, len(self.frames))

    def compute_cells_per_frame(self):
        """Return the mean number of labelled cells per frame."""
        frame_count = len(self.frames)
        return np.sum(self.truth.is_sperm & (self.truth.frame < frame_count)) / frame_count

    def compute_moving_f_score(self, points):
        """Return the F-measure, in per cent, of `points` against the labelled moving cells."""
        truth = select_moving_points(self.truth.select_rows(self.truth.is_sperm))
        match_count = point_count = 0
        for index in range(len(self.frames)):
            true_xy_px = truth.xy_px[truth.get_frame_slice(index)]
            xy_px = points.xy_px[points.get_frame_slice(index)]
            is_near = cdist(true_xy_px, xy_px) < DEFAULT_RADIUS_PX
            match_count += is_near[linear_sum_assignment(is_near, maximize=True)].sum()
            point_count += len(true_xy_px) + len(xy_px)
        return 200 * match_count / point_count


def select_moving_points(points):
    """Return the points at which a cell is moving."""
    paths = pd.DataFrame(points.xy_px).groupby(points.id)
    windows = paths.rolling(2 * MOTION_RADIUS_FRAMES + 1, center=True, min_periods=1)
    extent_px = (windows.max() - windows.min()).droplevel(0).sort_index()
    return points.select_rows(np.hypot(*extent_px.to_numpy().T) > MIN_MOTION_EXTENT_PX)


def get_held_out_assignments(video):
    """Return the preset overrides for the models that were trained without a VISEM video."""
    return (
        f"detect.cell_model={FOLDS / 'cells' / f'without-{video}.onnx'}",
        f"detect.debris_model={FOLDS / f'without-{video}.npz'}",
    )


def load_visem_clip(data_directory, video):
    """Load a VISEM-Tracking clip, with the models that were trained without its video."""
    return Clip(
        frames=_read_frames(data_directory / "visem" / "clips" / f"{video}.mp4", um_per_px=0.5),
        truth=read_points(data_directory / "visem" / "labels" / f"{video}.csv"),
        assignments=get_held_out_assignments(video),
    )


def load_svia_clip(data_directory, name):
    """Load an SVIA clip."""
    return Clip(
        frames=_read_frames(data_directory / "svia" / f"{name}.mp4", um_per_px=0.3),
        truth=read_points(data_directory / "svia" / f"{name}.csv"),
    )


def simulate_clip(fps, seed, cells=140, duration_s=5):
    """Simulate a field without debris, so that the scores measure only identity errors."""
    simulation = Simulation(Scene(fps=fps, seed=seed, cells=cells, debris=0))
    truths = simulation.truths(duration_s)
    points = Points.stack((truth.id, truth.xy_px, truth.t_s) for truth in truths)
    return Clip(list(simulation.frames(duration_s)), points)


def _read_frames(path, um_per_px):
    with open_recording(path, um_per_px=um_per_px) as recording:
        return list(recording.frames())
