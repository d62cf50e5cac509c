"""A minimal input that executes the kernels of `MotilityMonitor`."""

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.motility.monitor import MotilityMonitor
from livetrack.motility.settings import MotilitySettings

_FPS = 10
_FRAME_COUNT = 30


def create_cell_tracks(t_s: float, xy_um: FloatArray) -> Tracks:
    """Return a measured, confirmed cell at each of the (n, 2) positions, with its row as its id."""
    rows = np.arange(len(xy_um))
    is_true = np.ones(len(rows), np.bool_)
    return Tracks(
        id=rows,
        slot=rows,
        xy_um=xy_um,
        t_s=np.full(len(rows), t_s),
        measured=is_true,
        coasting=~is_true,
        confirmed=is_true,
        is_cell=is_true,
        visible=is_true,
    )


def compile_motility_kernels() -> None:
    """Compile or load the kernels, which no setting affects."""
    monitor = MotilityMonitor(MotilitySettings())
    view = View(field=0, settled=True, change=None, size_um=(100.0, 100.0))
    for index in range(_FRAME_COUNT):
        tracks = create_cell_tracks(index / _FPS, np.zeros((1, 2)))
        monitor.update_motility(index / _FPS, tracks, view)
        monitor.get_latest_kinematics(tracks)
        monitor.get_field_statistics()
    monitor.finish_tracks()
