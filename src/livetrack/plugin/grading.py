"""Motility grading of kinematic values that a plugin has measured."""

import numpy as np

from livetrack.motility.grades import GRADES, grade_by_speed
from livetrack.motility.records import WINDOW_RECORD
from livetrack.motility.settings import MotilitySettings


def grade_by_elia(
    settings: MotilitySettings, *, vsl_um_s: float, lin: float, range_um: float, fps: float
) -> str:
    """Return "SLP", "SSP", "NSP", "NP" or "immotile", as the `elia` scheme grades a window.

    Args:
        settings: Source of the thresholds. Its `scheme` is ignored.
        vsl_um_s: Straight-line velocity.
        lin: Linearity, VSL / VCL.
        range_um: Spatial extent of the positions: the square root of 8 times their variance.
        fps: Sampling rate of the positions, on which the LIN threshold depends.
    """
    window = np.zeros(1, WINDOW_RECORD)[0]
    window["vsl_um_s"] = vsl_um_s
    window["lin"] = lin
    window["range_um"] = range_um
    thresholds = settings.model_copy(update={"scheme": "elia"}).build_thresholds()
    return str(GRADES[grade_by_speed(window, fps, thresholds)])
