"""The true centrelines of the simulated flagella."""

from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.flagellum.records import POINT_SPACING_UM
from livetrack.simulate.appearance import RecordArray
from livetrack.simulate.motion import ComplexArray, Pose
from livetrack.simulate.render import NECK_UM, TAIL_STEP_UM, compute_tail_angle


class TrueFlagella(NamedTuple):
    """Columns with the flagellum of each cell, whether or not all of it is visible."""

    xy_um: Float32Array
    """(n, points, 2) centrelines in the image, from the neck on, at 1 µm; NaN beyond the tip."""
    length_um: FloatArray
    wavelength_um: FloatArray
    """Arc wavelength of the beat."""


def flatten_tails(appearances: RecordArray) -> None:
    """Modify `APPEARANCE_RECORD`s in place, as `Scene.flat_tails` describes."""
    appearances["rise_um"] = appearances["fade"] = 0
    appearances["contrast"] = max(appearances["contrast"], key=abs, default=0)


def compute_flagellum_lengths(appearances: RecordArray) -> FloatArray:
    """Return the length of each flagellum as it is drawn, in whole segments."""
    segment_counts = appearances["length_um"] // TAIL_STEP_UM
    return np.asarray(segment_counts * TAIL_STEP_UM * appearances["size"])


def compute_true_flagella(
    appearances: RecordArray, heads_um: ComplexArray, pose: Pose
) -> TrueFlagella:
    """Return the flagella that `render_objects` draws.

    Args:
        appearances: (n,) `APPEARANCE_RECORD`s.
        heads_um: (n,) centres of the heads, as x + iy.
        pose: (n,) columns of orientation and phase.
    """
    length_um = compute_flagellum_lengths(appearances)
    columns = appearances[:, None].view(np.recarray)
    size = columns["size"]
    segment_count = int(appearances["length_um"].max(initial=0) // TAIL_STEP_UM) + 1
    nominal_arc_um = (np.arange(segment_count) + 0.5) * TAIL_STEP_UM
    with np.errstate(divide="ignore", invalid="ignore"):  # A confocal image has no flagella.
        angles_rad, _ = compute_tail_angle(
            columns, pose.heading_rad[:, None], pose.beat_phase_rad[:, None], nominal_arc_um
        )
        steps_um = -TAIL_STEP_UM * size * np.exp(1j * angles_rad)
    head_axes = np.exp(1j * (pose.heading_rad + pose.yaw_rad))
    necks_um = heads_um[:, None] - NECK_UM * size * head_axes[:, None]
    joints_um = necks_um + steps_um.cumsum(axis=1) - steps_um

    arc_um = POINT_SPACING_UM * np.arange(int(length_um.max(initial=0) / POINT_SPACING_UM) + 1)
    segments, fractions = np.divmod(arc_um / (TAIL_STEP_UM * size), 1)
    indices = np.minimum(segments.astype(np.int64), segment_count - 1)
    points_um = np.take_along_axis(joints_um, indices, 1)
    points_um += fractions * np.take_along_axis(steps_um, indices, 1)
    points_um[arc_um > length_um[:, None]] = complex(np.nan, np.nan)
    return TrueFlagella(
        xy_um=np.stack([points_um.real, points_um.imag], axis=-1).astype(np.float32),
        length_um=length_um,
        wavelength_um=appearances["wavelength_um"] * appearances["size"],
    )
