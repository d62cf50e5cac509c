"""The data of the three figures of a waveform, which the window and the report draw."""

from typing import NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray, UInt8Array
from livetrack.flagellum.parameters import WAVEFORM
from livetrack.flagellum.series import SEGMENT_UM, TraceSeries, build_kymograph
from livetrack.flagellum.spectrum import Spectrum

_MAX_SHAPE_COUNT = 24
_SHAPE_DURATION_S = 0.4
_CURVATURE_QUANTILE = 0.98
_MIN_CURVATURE_LIMIT_PER_UM = 0.02
_MAX_FREQUENCY_HZ = 100.0
_DIVERGING_RGB = np.array([[0, 114, 178], [255, 255, 255], [213, 94, 0]])
_MISSING_RGB = 190


class WaveformFigures(NamedTuple):
    """The superposed shapes, the curvature kymograph and the spectrum of one flagellum."""

    shapes_um: FloatArray
    """(n, points, 2) centrelines from a neck at 0, with the heading along x; NaN where unseen."""
    kymograph_rgb: UInt8Array
    """(arc length, time, 3) curvature from blue to vermilion, and grey where unseen."""
    duration_s: float
    arc_range_um: tuple[float, float]
    """Arc length at the outer edges of the first and last row of `kymograph_rgb`."""
    curvature_limit_per_um: float
    """The magnitude at both ends of the colour scale."""
    frequencies_hz: FloatArray
    amplitudes: FloatArray
    """Spectrum of the tangent angle, relative to its maximum."""


def compute_waveform_figures(series: TraceSeries) -> WaveformFigures | None:
    """Return the figures of a series, or None if it has too few traces."""
    if (kymograph := build_kymograph(series)) is None:
        return None
    curvature_per_um = kymograph.curvature_per_um.T
    if not (is_known := ~np.isnan(curvature_per_um)).any():
        return None
    limit_per_um = max(
        float(np.quantile(np.abs(curvature_per_um[is_known]), _CURVATURE_QUANTILE)),
        _MIN_CURVATURE_LIMIT_PER_UM,
    )
    levels = -limit_per_um, 0, limit_per_um
    rgb = np.stack([np.interp(curvature_per_um, levels, ends) for ends in _DIVERGING_RGB.T], -1)
    rgb[~is_known] = _MISSING_RGB

    shapes_um = kymograph.aligned_points_um
    shapes_um = shapes_um[~np.isnan(shapes_um[:, 0])]
    shapes_um = shapes_um[-max(round(_SHAPE_DURATION_S / kymograph.interval_s), 1) :]
    shapes_um = shapes_um[:: -(-len(shapes_um) // _MAX_SHAPE_COUNT)]
    spectrum = Spectrum(kymograph.angle_rad, kymograph.interval_s)
    is_plotted = spectrum.frequencies_hz <= _MAX_FREQUENCY_HZ
    amplitudes = np.sqrt(spectrum.power[is_plotted])
    start_um = SEGMENT_UM * (WAVEFORM.neck_segment_count + 0.5)
    return WaveformFigures(
        shapes_um=np.stack([shapes_um.real, shapes_um.imag], axis=-1),
        kymograph_rgb=np.ascontiguousarray(rgb, np.uint8),
        duration_s=kymograph.interval_s * len(kymograph.angle_rad),
        arc_range_um=(start_um, start_um + SEGMENT_UM * len(curvature_per_um)),
        curvature_limit_per_um=limit_per_um,
        frequencies_hz=spectrum.frequencies_hz[is_plotted],
        amplitudes=amplitudes / (amplitudes.max() or 1),
    )
