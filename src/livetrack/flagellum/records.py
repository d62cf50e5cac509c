"""The input and the output of the flagellar analysis. This module imports no kernel."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, GreyImage, IntArray
from livetrack.core.frame import Capture

POINT_SPACING_UM = 1.0
"""Arc length between consecutive points of a centreline."""

type WaveformStatus = Literal[
    "ok", "untraced", "too_brief", "no_beat", "low_frame_rate", "aliased", "large_pixels"
]


class Heads(NamedTuple):
    """The cells whose flagella are traced, as columns."""

    id: IntArray
    xy_um: FloatArray
    """(n, 2) centres on the sample."""
    length_um: FloatArray
    direction_rad: FloatArray
    """Direction from the neck to the tip of the head, or NaN unless the network confirmed it."""
    direction_weight: FloatArray
    """Reliability of `direction_rad`, from 0 to 1."""


class TracingInput(NamedTuple):
    """One frame and its cells."""

    frame: int
    t_s: float
    pixels: GreyImage
    capture: Capture
    heads: Heads


class Waveform(NamedTuple):
    """The measures of one flagellum over an interval. What cannot be measured is NaN.

    docs/reference/flagellum.md defines each measure.
    """

    status: WaveformStatus
    """The reason why `beat_hz` is NaN, or "ok"."""
    beat_hz: float = math.nan
    length_um: float = math.nan
    wavelength_um: float = math.nan
    wave_speed_um_s: float = math.nan
    amplitude_um: float = math.nan
    asymmetry_rad: float = math.nan
    curvature_per_um: float = math.nan
    mean_curvature_per_um: float = math.nan
    second_harmonic: float = math.nan
    power_fw: float = math.nan
    required_fps: float = math.nan
    """The frame rate that would give every measure, if the actual rate does not."""


MEASURE_NAMES = Waveform._fields[1:]
"""The numeric fields of `Waveform`."""


@dataclass(frozen=True, slots=True)
class FlagellumTraces:
    """The flagella of one frame, as columns with a row for each cell that has a trace."""

    frame: int
    t_s: float
    stage_um: tuple[float, float]
    """Sample coordinates of sensor pixel (0, 0) in that frame."""
    id: IntArray
    xy_um: Float32Array
    """(n, points, 2) centrelines on the sample, from the neck on, at `POINT_SPACING_UM`. They are
    NaN beyond the visible length."""
    length_um: Float32Array
    """Visible length."""
    confidence: Float32Array
    """From 0 to 1: the mean along the trace of a score of its contrast against the noise."""
    is_truncated: BoolArray
    """The trace ends at the image's edge, at another flagellum or at the maximum length."""
    skipped_count: int = 0
    """Number of cells that a live run omitted for lack of capacity, in this frame and in the
    frames that it skipped directly before."""
