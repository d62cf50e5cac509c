"""Measures of a flagellar beat, from the tangent angle along arc length and time.

- Gallagher, Cupples, Ooi, Kirkman-Brown and Smith (2019), Human Reproduction 34, 1173: the beat
  frequency, and the arc wavelength and wave speed of the curvature.
- Friedrich, Riedel-Kruse, Howard and Jülicher (2010), Journal of Experimental Biology 213, 1226:
  the mean curvature as the slope of the time-averaged tangent angle, and the drag coefficients.
- Saggiorato et al. (2017), Nature Communications 8, 1415: the harmonics of the curvature.
- Gray and Hancock (1955), Journal of Experimental Biology 32, 802: resistive force theory.
"""

import math

import numpy as np

from livetrack.flagellum.parameters import WAVEFORM
from livetrack.flagellum.records import Waveform, WaveformStatus
from livetrack.flagellum.series import SEGMENT_UM, Kymograph, TraceSeries, build_kymograph
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.flagellum.spectrum import Spectrum

_FW_PER_FN_UM_S = 1e-6
_MIN_CURVATURE_COLUMN_COUNT = 3


def measure_waveform(series: TraceSeries, settings: FlagellumSettings) -> Waveform:
    """Measure the beat of one flagellum over an interval of a few cycles or more."""
    length_um = _measure_length(series)
    if (kymograph := build_kymograph(series)) is None:
        return Waveform("too_brief", length_um=length_um)
    fps = 1 / kymograph.interval_s
    angles = Spectrum(kymograph.angle_rad, kymograph.interval_s)
    curvatures = Spectrum(kymograph.curvature_per_um, kymograph.interval_s)
    beat_hz = _find_beat_frequency(kymograph, angles)
    wavenumber_rad_um, phase_rad = _measure_wavenumber(curvatures, beat_hz)
    status, fastest_hz = _classify_beat(angles, beat_hz, phase_rad, fps, settings.max_beat_hz)
    if status != "ok":
        required_fps = math.nan if status == "no_beat" else _compute_required_fps(fastest_hz)
        return Waveform(status, length_um=length_um, required_fps=required_fps)

    has_wavelength = phase_rad > WAVEFORM.min_wavelength_phase_rad
    wavelength_um = 2 * math.pi / wavenumber_rad_um if has_wavelength else math.nan
    lateral = Spectrum(kymograph.aligned_points_um.imag, kymograph.interval_s)
    waveform = Waveform(
        "ok",
        beat_hz=beat_hz,
        length_um=length_um,
        wavelength_um=wavelength_um,
        wave_speed_um_s=beat_hz * wavelength_um,
        amplitude_um=float(lateral.measure_amplitudes(beat_hz).max()),
    )
    is_harmonic_resolved = 2 * beat_hz <= WAVEFORM.max_relative_frequency * fps
    if len(curvatures.means) >= _MIN_CURVATURE_COLUMN_COUNT:
        waveform = _add_shape_measures(waveform, angles, curvatures, is_harmonic_resolved)
    if not is_harmonic_resolved:
        return waveform._replace(required_fps=_compute_required_fps(beat_hz))
    if settings.viscosity_mpa_s is None:
        return waveform
    return waveform._replace(power_fw=_compute_power(kymograph, beat_hz, settings.viscosity_mpa_s))


def _find_beat_frequency(kymograph: Kymograph, angles: Spectrum) -> float:
    """Return the frequency of the dominant travelling wave, or NaN if noise could explain it.

    The yaw of a rolling cell can have more power, but it is in phase along the whole flagellum.
    """
    quadrature = angles.compute_quadrature(WAVEFORM.phase_lag_segments)
    peak = angles.find_peak(quadrature, WAVEFORM.min_cycle_count * angles.resolution_hz)
    if peak is None:
        return math.nan
    frequency_hz, height = peak
    band = angles.select_band(frequency_hz)
    amplitude_rad = math.sqrt(angles.power[band].sum())
    is_significant = (
        height > WAVEFORM.min_peak_ratio * np.median(quadrature)
        and quadrature[band].sum() > WAVEFORM.min_band_fraction * quadrature.sum()
        and amplitude_rad > WAVEFORM.min_amplitude_rad
        and _is_sustained(kymograph, frequency_hz, amplitude_rad)
    )
    return frequency_hz if is_significant else math.nan


def _is_sustained(kymograph: Kymograph, frequency_hz: float, amplitude_rad: float) -> bool:
    """Return True if a beat of this amplitude is present in most frames."""
    cycles_per_row = frequency_hz * kymograph.interval_s
    lag = max(round(0.5 / cycles_per_row), 1)
    squared_changes = (kymograph.angle_rad[lag:] - kymograph.angle_rad[:-lag]) ** 2
    sample_counts = np.count_nonzero(~np.isnan(squared_changes), axis=1)
    if not (has_samples := sample_counts > 0).any():
        return False
    mean_squares = np.nansum(squared_changes[has_samples], axis=1) / sample_counts[has_samples]
    expected_rad = math.sqrt(2) * amplitude_rad * abs(math.sin(math.pi * cycles_per_row * lag))
    return math.sqrt(np.median(mean_squares)) > WAVEFORM.min_sustained_fraction * expected_rad


def _classify_beat(
    angles: Spectrum, beat_hz: float, phase_rad: float, fps: float, max_beat_hz: float
) -> tuple[WaveformStatus, float]:
    """Return the status of an apparent beat, and the highest frequency that it may really have.

    A beat of fps − f appears at f with its wave reversed, and one of fps + f appears unchanged. At
    half the frame rate it appears as a standing wave, and at the frame rate as a static shape.

    Args:
        angles: Spectrum of the tangent angle.
        beat_hz: Frequency of the travelling wave, or NaN if there is none.
        phase_rad: Its phase difference over the analysed length, positive towards the tip.
        fps: Frame rate.
        max_beat_hz: Highest expected frequency.
    """
    max_resolved_hz = WAVEFORM.max_relative_frequency * fps
    if phase_rad < -WAVEFORM.min_direction_phase_rad:
        # A short trace that runs backwards along another cell's flagellum also looks reversed.
        is_certain = phase_rad < -WAVEFORM.min_wavelength_phase_rad
        is_alias = fps - beat_hz <= max(max_beat_hz, is_certain * WAVEFORM.max_physical_beat_hz)
        return "aliased" if is_alias else "no_beat", fps - beat_hz
    if phase_rad > WAVEFORM.min_direction_phase_rad:
        is_resolved = beat_hz <= max_resolved_hz and fps + beat_hz > max_beat_hz
        return "ok" if is_resolved else "low_frame_rate", max(beat_hz, max_beat_hz)
    standing_power = angles.power[angles.frequencies_hz > max_resolved_hz].sum()
    is_standing = standing_power > max(
        WAVEFORM.min_band_fraction * angles.power.sum(), WAVEFORM.min_amplitude_rad**2
    )
    is_unresolved = is_standing or fps <= max_beat_hz
    return "low_frame_rate" if is_unresolved else "no_beat", max(fps / 2, max_beat_hz)


def _compute_required_fps(beat_hz: float) -> float:
    """Return the frame rate that resolves the second harmonic of a beat."""
    return float(math.ceil(2 * beat_hz / WAVEFORM.max_relative_frequency))


def _measure_length(series: TraceSeries) -> float:
    """Return the visible length, unless most traces are truncated."""
    length_um = series.length_um[~series.is_truncated]
    if len(length_um) < WAVEFORM.min_untruncated_fraction * len(series.length_um):
        return math.nan
    return float(np.quantile(length_um, WAVEFORM.length_quantile))


def _measure_wavenumber(curvatures: Spectrum, beat_hz: float) -> tuple[float, float]:
    """Return the wave's phase per µm and over the analysed length, or zeros if it is incoherent.

    Both are positive for a wave that travels towards the tip.
    """
    is_peak = np.abs(curvatures.frequencies_hz - beat_hz) <= curvatures.resolution_hz
    coefficients = curvatures.coefficients[is_peak]
    lag = WAVEFORM.phase_lag_segments
    products = coefficients[:, :-lag] * coefficients[:, lag:].conj()
    total = products.sum()
    if products.shape[1] < 2 or abs(total) <= WAVEFORM.min_coherence * np.abs(products).sum():
        return 0.0, 0.0
    phase_per_segment_rad = float(np.angle(total)) / lag
    return phase_per_segment_rad / SEGMENT_UM, phase_per_segment_rad * coefficients.shape[1]


def _add_shape_measures(
    waveform: Waveform, angles: Spectrum, curvatures: Spectrum, is_harmonic_resolved: bool
) -> Waveform:
    """Return `waveform` with the mean, the fundamental and the second harmonic of the curvature."""
    mean_angles_rad = angles.means[WAVEFORM.neck_segment_count :]
    arc_um = SEGMENT_UM * (np.arange(len(mean_angles_rad)) - (len(mean_angles_rad) - 1) / 2)
    mean_curvature_per_um = abs(float(arc_um @ mean_angles_rad / (arc_um @ arc_um)))
    fundamental_per_um = _measure_harmonic(curvatures, waveform, order=1)
    second_harmonic = math.nan
    # In a short series, the two bands overlap.
    has_separate_bands = waveform.beat_hz > 2 * WAVEFORM.min_bandwidth_bins * angles.resolution_hz
    if is_harmonic_resolved and has_separate_bands and fundamental_per_um:
        second_harmonic = _measure_harmonic(curvatures, waveform, order=2) / fundamental_per_um
    return waveform._replace(
        asymmetry_rad=mean_curvature_per_um * SEGMENT_UM * len(angles.means),
        curvature_per_um=fundamental_per_um,
        mean_curvature_per_um=mean_curvature_per_um,
        second_harmonic=second_harmonic,
    )


def _measure_harmonic(curvatures: Spectrum, waveform: Waveform, order: int) -> float:
    """Return the mean amplitude of the curvature at `order` times the beat frequency."""
    # Each of the two finite differences along the arc length attenuates a wave by a sinc.
    cycles_per_segment = order * SEGMENT_UM / waveform.wavelength_um
    gain = 1.0 if math.isnan(cycles_per_segment) else np.sinc(min(cycles_per_segment, 0.5)) ** 2
    return float(curvatures.measure_amplitudes(order * waveform.beat_hz).mean() / gain)


def _compute_power(kymograph: Kymograph, beat_hz: float, viscosity_mpa_s: float) -> float:
    """Return the mean power that the analysed length dissipates in a fluid at rest, in fW."""
    lag = max(round(WAVEFORM.velocity_lag_cycles / (beat_hz * kymograph.interval_s)), 1)
    lag_s = lag * kymograph.interval_s
    points_um = kymograph.points_um
    midpoints_um = (points_um[:, 1:] + points_um[:, :-1]) / 2
    segments_um = np.diff(points_um)
    # A finite difference attenuates a sine by the sinc of its phase step.
    velocity_um_s = (midpoints_um[lag:] - midpoints_um[:-lag]) / (lag_s * np.sinc(beat_hz * lag_s))
    local_um_s = velocity_um_s * np.exp(-1j * np.angle(segments_um[lag:] + segments_um[:-lag]))
    weighted = local_um_s.real**2 + WAVEFORM.drag_anisotropy * local_um_s.imag**2
    sample_counts = np.count_nonzero(~np.isnan(weighted), axis=0)
    if not sample_counts.all():
        return math.nan
    integral = SEGMENT_UM * float((np.nansum(weighted, axis=0) / sample_counts).sum())
    return _FW_PER_FN_UM_S * WAVEFORM.tangential_drag_per_viscosity * viscosity_mpa_s * integral
