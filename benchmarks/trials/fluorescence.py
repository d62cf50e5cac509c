"""Fluorescence against ground truth. Tests run small trials, and benchmarks/motility.py all."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks.trials.scenes import analyse_frames
from livetrack.core.frame import Frame
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation


def measure_probe_errors(output_directory, fps, probe_delay_s, duration_s=5, cells=50):
    """Return each track's relative error in the probe-to-stain ratio, and the summary."""
    simulation = Simulation(Scene(optics="confocal", probe=True, fps=fps, cells=cells, debris=10))

    def render_frame(index, t_s):
        times_s = t_s, t_s + probe_delay_s
        planes = simulation.image(times_s[0]), simulation.image(times_s[1], channel=1)
        return Frame(index, planes, times_s, simulation.capture, channels=simulation.channels)

    frames = (
        render_frame(index, 1 + t_s) for index, t_s in enumerate(simulation.iter_times(duration_s))
    )
    summary, _ = analyse_frames(output_directory, frames, preset="confocal_midpiece")
    tracks = pd.read_csv(output_directory / "tracks.csv", index_col="track_id")
    points = pd.read_csv(output_directory / "points.csv")
    matches = []
    for t_s, rows in points[points.measured == 1].groupby("t_s"):
        truth = simulation.truth(t_s)
        distances_px, nearest = KDTree(truth.xy_px).query(rows[["x_px", "y_px"]])
        matches.append(rows.assign(probe=truth.on_paper.probe[nearest])[distances_px < 4])
    true_ratio = pd.concat(matches).groupby("track_id").probe.median()
    ratio = tracks.intensity_probe / tracks.intensity_sperm * np.exp(0.005 * probe_delay_s)
    return (ratio / true_ratio - 1)[tracks.duration_s >= 1].dropna(), summary
