"""Measurement of a micrometer's ruling: its direction from the spectrum, then each of its lines.

The spectrum alone cannot distinguish a division from its harmonics or from the spacing of the long
ticks. The image is therefore rotated until the lines are vertical, and divided into horizontal
strips. The strip that crosses the most evenly spaced lines is the one on the short ticks.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates

from livetrack.calibrate.lattice import MIN_LINES, MIN_SPACING_PX, Lattice, find_lattice
from livetrack.calibrate.ticks import is_finest_division
from livetrack.core.arrays import FloatArray, GreyImage
from livetrack.errors import FileFormatError

_MAX_RULING_IMAGE_SIDE_PX = 2048
_CANDIDATE_DIRECTION_COUNT = 3
_BINS_PER_DEGREE = 4
_MIN_DIRECTION_SEPARATION_DEG = 15
_PHASE_COUNT = 32
_MIN_CONTRAST = 0.01
"""Relative to the mean brightness. Sensor columns and JPEG blocks are periodic too, but fainter."""
_MIN_LINE_LENGTH_DIVISIONS = 1.5
"""Excludes the ends of the long ticks, which remain where blur has erased the short ticks."""
_MIN_EDGE_SIMILARITY = 0.6
"""Minimum correlation between the two edges of a strip, for lines that cross all of it."""


@dataclass(frozen=True, slots=True)
class Ruling:
    """The finest evenly spaced lines in an image."""

    spacing_px: float
    """Length of one division. The pixel size is its length in µm divided by this."""
    error_px: float
    """Standard error of the spacing, from the residuals of the lines."""
    lines: int
    """Number of lines measured, without those that dust or an edge displaces."""
    angle_deg: float
    """Direction of the scale, from −90 to 90, clockwise from the image's x axis."""


class _RulingStrip(NamedTuple):
    top: int
    height: int
    lattice: Lattice


def find_ruling(image: GreyImage, *, any_lines: bool = False) -> Ruling:
    """Measure the finest division of a scale.

    Args:
        image: Grey image of a stage micrometer, at any angle.
        any_lines: Whether to accept the closest visible lines even if they may be long ticks.

    Raises:
        InputError: The image shows no ruling, or does not resolve its finest division.
    """
    binning = math.ceil(max(image.shape) / _MAX_RULING_IMAGE_SIDE_PX)
    flat_image = _flatten_illumination(image, binning)
    candidates = [
        (strip, angle_deg)
        for angle_deg in _find_directions_deg(flat_image)
        if (strip := _find_best_strip(_compute_rotated_row_sums(flat_image, angle_deg)))
    ]
    if not candidates:
        raise FileFormatError(
            f"The image shows no ruling of {MIN_LINES} or more evenly spaced lines, at least "
            f"{MIN_SPACING_PX * binning} pixels apart; focus on the scale and take it again."
        )
    strip, angle_deg = max(candidates, key=lambda candidate: candidate[0].lattice.line_count)
    row_sums = _compute_rotated_row_sums(flat_image, angle_deg)
    if _has_unresolved_lines(row_sums, strip):
        raise FileFormatError(
            "Only the long ticks are resolved, so the finest division cannot be measured; "
            "focus more sharply or use more light, and take the image again."
        )
    tilt_rad = _estimate_tilt_rad(row_sums, strip)
    scale = binning * math.cos(tilt_rad)
    spacing_px = strip.lattice.spacing_px * scale
    if not any_lines and not _is_finest_lattice(row_sums, strip, tilt_rad):
        raise FileFormatError(
            f"The image shows lines {spacing_px:.1f} pixels apart, but they may be long ticks "
            "whose short ones are blurred away; focus and take it again, or specify the distance "
            "between the visible lines with `lines_um`."
        )
    return Ruling(
        spacing_px=spacing_px,
        error_px=strip.lattice.error_px * scale,
        lines=strip.lattice.line_count,
        angle_deg=(angle_deg - math.degrees(tilt_rad) + 90) % 180 - 90,
    )


def _flatten_illumination(image: GreyImage, binning: int) -> FloatArray:
    """Return the binned image minus its background, relative to the mean brightness."""
    height, width = (max(side // binning, 1) for side in image.shape)
    cropped = image[: height * binning, : width * binning].astype(np.float64)
    binned = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
    coarse = cv2.resize(binned, (32, 32), interpolation=cv2.INTER_AREA)
    background = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), 2), (width, height))
    return np.asarray((binned - background) / max(binned.mean(), 1), np.float64)


def _find_directions_deg(image: FloatArray) -> Iterator[float]:
    """Yield the directions in which the power spectrum most exceeds its angular mean."""
    side = cv2.getOptimalDFTSize(max(image.shape))
    window = np.outer(*(np.hanning(length) ** 0.5 for length in image.shape))
    power = np.fft.fftshift(np.abs(np.fft.fft2(image * window, (side, side))) ** 2)
    centre = side // 2
    bin_count = 180 * _BINS_PER_DEGREE
    polar = cv2.warpPolar(
        power, (centre, 2 * bin_count), (centre, centre), centre, cv2.INTER_LINEAR
    )
    rays = polar[:bin_count, min(MIN_LINES - 1, centre // 4) : centre // 2 + 1]
    scores = (rays / (rays.mean(axis=0) + np.median(rays) + 1e-12)).sum(axis=1)
    scores = gaussian_filter1d(scores, 2, mode="wrap")
    radius = _MIN_DIRECTION_SEPARATION_DEG * _BINS_PER_DEGREE
    for _ in range(_CANDIDATE_DIRECTION_COUNT):
        peak = int(scores.argmax())
        yield peak / _BINS_PER_DEGREE
        scores[np.arange(peak - radius, peak + radius + 1) % bin_count] = -1


def _compute_rotated_row_sums(image: FloatArray, angle_deg: float) -> FloatArray:
    """Rotate the image so that `angle_deg` is horizontal, and return its cumulative row sums."""
    height, width = image.shape
    cos = abs(math.cos(math.radians(angle_deg)))
    sin = abs(math.sin(math.radians(angle_deg)))
    size = math.ceil(width * cos + height * sin), math.ceil(width * sin + height * cos)
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), angle_deg, 1)
    transform[:, 2] += (size[0] - width) / 2, (size[1] - height) / 2
    rotated = cv2.warpAffine(image, transform, size, flags=cv2.INTER_CUBIC)
    return np.asarray(rotated, float).cumsum(axis=0)


def _compute_strip_profile(row_sums: FloatArray, top: int, height: int) -> FloatArray:
    return np.asarray((row_sums[top + height] - row_sums[top]) / height)


def _bandpass_profile(profile: FloatArray, spacing_px: float) -> FloatArray:
    """Return the features of a profile that have about the size of one division."""
    smoothed = gaussian_filter1d(profile, spacing_px / 8)
    return np.asarray(smoothed - gaussian_filter1d(profile, spacing_px / 2))


def _find_best_strip(row_sums: FloatArray) -> _RulingStrip | None:
    """Return the strip with the smallest error, among those with nearly the most lines."""
    strips = [strip for strip in _iter_strips(row_sums) if _has_crossing_lines(row_sums, strip)]
    max_line_count = max((strip.lattice.line_count for strip in strips), default=0)
    candidates = (strip for strip in strips if strip.lattice.line_count >= 0.8 * max_line_count)
    return min(candidates, key=lambda strip: strip.lattice.error_px, default=None)


def _iter_strips(row_sums: FloatArray) -> Iterator[_RulingStrip]:
    """Yield each strip with evenly spaced lines, bright or dark, of any length and thickness."""
    row_count = len(row_sums)
    for height in (round(9 * 1.5**exponent) for exponent in range(15)):
        if not row_count / 100 <= height < row_count:
            continue
        sigmas_px = [sigma for sigma in (1, 2, 4, 8, 16, 32) if height / 200 <= sigma <= height / 8]
        for top in range(0, row_count - height, height // 2):
            profile = _compute_strip_profile(row_sums, top, height)
            for sigma_px in sigmas_px:
                smoothed = gaussian_filter1d(profile, sigma_px)
                for sign in (-1, 1):
                    lattice = find_lattice(sign * smoothed, _MIN_CONTRAST)
                    if lattice and lattice.spacing_px * _MIN_LINE_LENGTH_DIVISIONS <= height:
                        yield _RulingStrip(top, height, lattice)


def _compute_edge_profiles(
    row_sums: FloatArray, strip: _RulingStrip
) -> tuple[FloatArray, FloatArray]:
    """Return the band-passed profiles of the strip's top third and bottom third."""
    third = strip.height // 3
    lattice = strip.lattice
    columns = slice(round(lattice.first_px), round(lattice.last_px))
    upper, lower = (
        _bandpass_profile(_compute_strip_profile(row_sums, top, third), lattice.spacing_px)
        for top in (strip.top, strip.top + 2 * third)
    )
    return upper[columns], lower[columns]


def _has_crossing_lines(row_sums: FloatArray, strip: _RulingStrip) -> bool:
    """Return True if the peaks match at both edges, and are not the two sides of each line."""
    upper, lower = _compute_edge_profiles(row_sums, strip)
    spacing_px = strip.lattice.spacing_px
    fundamental = abs(_compute_fourier_coefficient(upper + lower, spacing_px))
    subharmonic = abs(_compute_fourier_coefficient(upper + lower, 2 * spacing_px))
    do_edges_match = upper @ lower > _MIN_EDGE_SIMILARITY * max(upper @ upper, lower @ lower)
    return bool(do_edges_match) and fundamental > 2 * subharmonic


def _compute_fourier_coefficient(profile: FloatArray, period_px: float) -> complex:
    """Return the amplitude and phase of one period in a Hann-windowed profile."""
    phasors = np.exp(-2j * np.pi * np.arange(len(profile)) / period_px)
    return complex((profile * np.hanning(len(profile))) @ phasors)


def _estimate_tilt_rad(row_sums: FloatArray, strip: _RulingStrip) -> float:
    """Return the residual angle of the lines from vertical, from their shift across the strip."""
    upper, lower = (
        _compute_fourier_coefficient(profile, strip.lattice.spacing_px)
        for profile in _compute_edge_profiles(row_sums, strip)
    )
    shift_px = np.angle(upper * lower.conjugate()) / (2 * np.pi) * strip.lattice.spacing_px
    return math.atan(shift_px / (2 * (strip.height // 3)))


def _is_finest_lattice(row_sums: FloatArray, strip: _RulingStrip, tilt_rad: float) -> bool:
    rows = slice(strip.top, strip.top + strip.height)
    # The lattice may mark the gaps between the lines, so both phases are tested.
    return any(
        is_finest_division(
            _resample_periods(row_sums, strip, tilt_rad, phase), rows, strip.lattice.spacing_px
        )
        for phase in (0, 0.5)
    )


def _resample_periods(
    row_sums: FloatArray, strip: _RulingStrip, tilt_rad: float, phase: float
) -> FloatArray:
    """Return the image as (rows, lines, phases), starting `phase` periods after each line."""
    lattice = strip.lattice
    rows = np.arange(len(row_sums) - 1)[:, None, None]
    line_count = round((lattice.last_px - lattice.first_px) / lattice.spacing_px) + 1
    divisions = np.arange(line_count)[:, None] + np.arange(_PHASE_COUNT) / _PHASE_COUNT
    shear_px = math.tan(tilt_rad) * (rows - strip.top - strip.height / 2)
    x_px = lattice.first_px + lattice.spacing_px * (divisions + phase) + shear_px
    image = gaussian_filter1d(np.diff(row_sums, axis=0), lattice.spacing_px / 32)
    return np.asarray(map_coordinates(image, np.broadcast_arrays(rows, x_px), order=1))


def _has_unresolved_lines(row_sums: FloatArray, strip: _RulingStrip) -> bool:
    """Return True if some strip has five or ten faint lines per detected line."""
    lattice = strip.lattice
    columns = slice(round(lattice.first_px), round(lattice.last_px))
    harmonics = [harmonic for harmonic in (5, 10) if lattice.spacing_px / harmonic > 2.2]
    height = max(strip.height // 4, 6)
    for top in range(0, len(row_sums) - height, height // 2):
        profile = _compute_strip_profile(row_sums, top, height)[columns]
        profile = profile - profile.mean()
        for harmonic in harmonics:
            # The harmonics of the long ticks decay smoothly, but finer lines give a peak.
            amplitudes = [
                abs(_compute_fourier_coefficient(profile, lattice.spacing_px / frequency))
                for frequency in np.arange(harmonic - 2, harmonic + 2.5, 0.5)
            ]
            peak = amplitudes.pop(len(amplitudes) // 2)
            if peak > 5 * np.sqrt(np.mean(np.square(amplitudes))) + 1e-4 * len(profile):
                return True
    return False
