"""Short simulated recordings, and snapshots of result directories."""

import numpy as np
import tifffile

from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

SCALE = {"fps": 60, "um_per_px": 0.5}


def write_clip(path, seed=0, repeats=1):
    """Write a TIFF of six cells: 1 s forwards and 1 s in reverse, `repeats` times."""
    simulation = Simulation(Scene(seed=seed, cells=6, debris=0, width_px=200, height_px=160))
    images = np.array([frame.pixels for frame in simulation.frames(1.01)])
    stack = np.tile(np.vstack([images[:60], images[60:0:-1]]), (repeats, 1, 1))
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TYX"})
    return path


def snapshot_directory(directory):
    """Return the contents and modification time of each file, by relative path."""
    return {
        path.relative_to(directory): (path.read_bytes(), path.stat().st_mtime_ns)
        for path in directory.rglob("*")
        if path.is_file()
    }
