"""Re-identification of a followed cell, on scripted tracks."""

import numpy as np
import pytest

from livetrack.control.follow import TargetReidentifier
from livetrack.core.tracks import Tracks

SCENES = {
    "track stays on debris": lambda t: {1: 100 * min(t, 2)} | ({2: 100 * t} if t > 2.1 else {}),
    "track ends": lambda t: {1: 100 * t} if t < 2 else {2: 100 * t} if t > 2.1 else {},
    "ids swap at a crossing": lambda t: {1 + (t > 2): 100 * t, 2 - (t > 2): 200 + 60j * (t - 2)},
}


def follow_target(get_positions_um):
    """Return the target's id and position after 3 s. The argument maps a time to {id: x + iy}."""
    reidentifier = TargetReidentifier(1)
    for t_s in np.arange(181) / 60:
        positions_by_id = get_positions_um(t_s)
        ids = np.array(list(positions_by_id), int)
        positions_um = np.array(list(positions_by_id.values()), complex)
        xy_um = np.column_stack([positions_um.real, positions_um.imag])
        ones = np.ones(len(ids), bool)
        tracks = Tracks(ids, ids, xy_um, ones * t_s, ones, ~ones, ones, ones, ones)
        if (position_um := reidentifier.locate_target(t_s, tracks)) is None:
            break
    return reidentifier.track_id, position_um


@pytest.mark.parametrize("scene", SCENES)
def test_reidentifier_finds_cell_by_its_velocity(scene):
    assert follow_target(SCENES[scene]) == (2, pytest.approx(300))


def test_reidentifier_retains_turning_cell_despite_nearby_track():
    track_id, _ = follow_target(
        lambda t: {1: 100 * min(t, 2) + 100j * max(t - 2, 0), 2: 100 * t - 15j}
    )
    assert track_id == 1


def test_reidentifier_loses_cell_that_never_returns():
    assert follow_target(lambda t: {1: 100 * t, 2: 240} if t < 2 else {2: 240}) == (1, None)
