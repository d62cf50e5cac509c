"""Faults of the bench and the camera, as functions of time."""

import math
from typing import NamedTuple

from livetrack.simulate.scene import Scene

_VERTICAL_FREQUENCY_RATIO = 0.71
"""Frequency of the vibration along y, relative to that along x."""
_FRAME_TOLERANCE = 1e-6


class Exposure(NamedTuple):
    """The conditions under which an image was really exposed."""

    t_s: float
    stage_um: tuple[float, float]
    """Position of pixel (0, 0) on the sample."""
    light: float
    """Factor on the illumination."""


def apply_disturbances(scene: Scene, t_s: float, stage_um: tuple[float, float]) -> Exposure:
    """Return the exposure of the image that the camera delivers at a time and a stage position."""
    if scene.freeze_s[0] <= t_s < scene.freeze_s[1]:
        t_s = scene.freeze_s[0]
    if scene.image_copies > 1:
        period_s = scene.image_copies / scene.fps
        t_s = math.floor(t_s / period_s + _FRAME_TOLERANCE) * period_s
    phase_rad = 2 * math.pi * scene.vibration_hz * t_s
    bump_um = scene.bump_um * (math.floor(t_s / scene.bump_interval_s) % 2)
    x_um = stage_um[0] + scene.vibration_um * math.sin(phase_rad) + bump_um
    y_um = stage_um[1] + scene.vibration_um * math.sin(_VERTICAL_FREQUENCY_RATIO * phase_rad)
    is_dark = scene.lamp_off_s[0] <= t_s < scene.lamp_off_s[1]
    return Exposure(t_s, (x_um, y_um), 0.0 if is_dark else 1.0)
