"""Aperture photometry: the flux in a disc, above the background level of an annulus around it.

Positions and radii are in image pixels, and fluxes are sums of grey levels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray, GreyImage, UInt8Array
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.measure.parameters import PHOTOMETRY
from livetrack.measure.records import CROWDED, EDGE, OK, SATURATED

_SHIFTED_STEPS = (4, 16, 64, 256)
"""The steps between the levels of 14, 12, 10 and 8 bits that are shifted to 16."""
_COMMON_BIT_DEPTHS = (10, 11, 12, 14, 15, 16)
_GOLDEN_ANGLE_RAD = 2.399963


class _Aperture(NamedTuple):
    """Sums over the pixels of a disc."""

    flux: float
    area: float
    moment_x: float
    """First moment of the flux about the centre of the disc."""
    moment_y: float
    max_level: int


def create_read_only_view(pixels: GreyImage) -> GreyImage:
    """Return a contiguous read-only view, so that kernels need only one compiled signature."""
    view = np.ascontiguousarray(pixels).view()
    view.flags.writeable = False
    return view


def get_saturation_level(pixels: GreyImage, bit_depth: int | None) -> int:
    """Return the grey level at which the camera clips.

    Args:
        pixels: The image.
        bit_depth: The camera's bit depth. If it is None, as for most files, or too low for the
            image, the lowest common depth that fits the maximum pixel is used. Unclipped pixels
            rarely equal that depth's maximum.
    """
    if pixels.dtype == np.uint8:
        return (1 << min(bit_depth or 8, 8)) - 1
    max_level = int(pixels.max())
    depths = (bit_depth, *_COMMON_BIT_DEPTHS) if bit_depth else _COMMON_BIT_DEPTHS
    depth = next(depth for depth in depths if max_level < 1 << depth)
    # A camera may shift its bits to the top of 16, so that it clips one step below 65,536.
    step = (1 << 16) - max_level
    if depth == 16 and step in _SHIFTED_STEPS and not np.bitwise_or.reduce(pixels, None) % step:
        return max_level
    return (1 << depth) - 1


@kernel
def measure_apertures(
    pixels: GreyImage,
    xy: FloatArray,
    radius: float,
    search_margin: float,
    saturation_level: int,
    status: UInt8Array,
) -> tuple[Float32Array, Float32Array]:
    """Measure the intensity and the background at each position whose status is `OK`.

    A stain may lie beside the tracked point, so each aperture is centred on its flux, by a shift
    of up to about one radius.

    Args:
        pixels: The plane to measure.
        xy: Positions, shape (n, 2). They are replaced by the final aperture centres.
        radius: Radius of the aperture.
        search_margin: If an aperture has no significant flux, a disc that is larger by this margin
            is searched first.
        saturation_level: Grey level at which the camera clips.
        status: Code of each position. It is set to `EDGE`, `SATURATED` or `CROWDED` if the
            measurement is invalid.

    Returns:
        The flux and the background level at each position, or NaN where it was not measured.
    """
    intensity = np.full(len(xy), np.nan, np.float32)
    background = np.full(len(xy), np.nan, np.float32)
    search_radius = radius + search_margin
    annulus = _compute_annulus_offsets(radius)
    search_annulus = _compute_annulus_offsets(search_radius)
    samples = np.empty(PHOTOMETRY.annulus_sample_count)
    for i in range(len(xy)):
        if status[i] != OK:
            continue
        x, y = xy[i, 0], xy[i, 1]
        level, noise = _estimate_background(pixels, x, y, annulus, samples)
        if search_margin and not _has_significant_flux(
            _integrate_aperture(pixels, x, y, radius, level), noise
        ):
            search_level, search_noise = _estimate_background(pixels, x, y, search_annulus, samples)
            search = _integrate_aperture(pixels, x, y, search_radius, search_level)
            if (
                _has_significant_flux(search, search_noise)
                and math.hypot(search.moment_x, search.moment_y) < search_radius * search.flux
            ):
                x, y = x + search.moment_x / search.flux, y + search.moment_y / search.flux
                level, noise = _estimate_background(pixels, x, y, annulus, samples)

        start_x, start_y = x, y
        aperture = _integrate_aperture(pixels, x, y, radius, level)
        for _ in range(PHOTOMETRY.max_centroid_iterations - 1):
            if not _has_significant_flux(aperture, noise):
                break
            dx, dy = aperture.moment_x / aperture.flux, aperture.moment_y / aperture.flux
            has_converged = math.hypot(dx, dy) < radius / PHOTOMETRY.centroid_steps_per_radius
            total_shift = math.hypot(x + dx - start_x, y + dy - start_y)
            if has_converged or total_shift > PHOTOMETRY.max_centroid_shift_factor * radius:
                break
            x, y = x + dx, y + dy
            level, noise = _estimate_background(pixels, x, y, annulus, samples)
            aperture = _integrate_aperture(pixels, x, y, radius, level)
        xy[i, 0], xy[i, 1] = x, y
        intensity[i] = aperture.flux
        background[i] = level

        # The rim includes the starting position, in case centring moved to a brighter neighbour.
        dx, dy = (start_x - x) / 2, (start_y - y) / 2
        rim_radius = PHOTOMETRY.rim_radius_factor * radius + math.hypot(dx, dy)
        rim = _integrate_aperture(pixels, x + dx, y + dy, rim_radius, level)
        rim_error = _compute_flux_error(noise, rim.area - aperture.area)
        spill = rim.flux - aperture.flux - PHOTOMETRY.significance_sigmas * rim_error
        edge_distance = min(x, y, pixels.shape[1] - 1 - x, pixels.shape[0] - 1 - y)
        if edge_distance < radius or math.isnan(level):
            status[i] = EDGE
        elif aperture.max_level >= saturation_level:
            status[i] = SATURATED
        elif spill > PHOTOMETRY.max_spill_fraction * abs(aperture.flux):
            status[i] = CROWDED
    return intensity, background


@inline_kernel
def _has_significant_flux(aperture: _Aperture, noise: float) -> bool:
    """Return True if the flux exceeds the noise. Centring on noise would bias dark cells up."""
    flux_error = _compute_flux_error(noise, aperture.area)
    return aperture.flux > PHOTOMETRY.significance_sigmas * flux_error


@inline_kernel
def _compute_flux_error(noise: float, area: float) -> float:
    """Return the standard error of a flux, from pixel noise and from the background estimate."""
    variance_factor = area * (1 + area / PHOTOMETRY.annulus_sample_count)
    return max(noise, PHOTOMETRY.min_noise) * math.sqrt(variance_factor)


@inline_kernel
def _compute_annulus_offsets(radius: float) -> FloatArray:
    """Return (n, 2) offsets on a Fermat spiral that cover an aperture's annulus uniformly."""
    count = PHOTOMETRY.annulus_sample_count
    inner, outer = PHOTOMETRY.annulus_inner_factor, PHOTOMETRY.annulus_outer_factor
    offsets = np.empty((count, 2))
    for k in range(count):
        distance = radius * math.sqrt(inner**2 + (outer**2 - inner**2) * k / count)
        offsets[k, 0] = distance * math.cos(_GOLDEN_ANGLE_RAD * k)
        offsets[k, 1] = distance * math.sin(_GOLDEN_ANGLE_RAD * k)
    return offsets


@kernel
def _estimate_background(
    pixels: GreyImage, x: float, y: float, annulus: FloatArray, samples: FloatArray
) -> tuple[float, float]:
    """Return the mean and standard deviation of an annulus, sigma-clipped to exclude neighbours.

    A median would be quantized to grey levels, and lies below the mean for photon counts.
    `samples` is a scratch buffer of the same length as `annulus`.
    """
    sample_count = 0
    for k in range(len(annulus)):
        column, row = math.floor(x + annulus[k, 0] + 0.5), math.floor(y + annulus[k, 1] + 0.5)
        if 0 <= column < pixels.shape[1] and 0 <= row < pixels.shape[0]:
            samples[sample_count] = pixels[row, column]
            sample_count += 1
    mean = deviation = np.nan
    limit = np.inf
    previous_inlier_count = -1.0
    for iteration in range(PHOTOMETRY.max_clip_iterations):
        inlier_count = total = square_sum = 0.0
        for k in range(sample_count):
            value = samples[k] if samples[k] <= limit else 0.0
            inlier_count += samples[k] <= limit
            total += value
            square_sum += value**2
        variance = square_sum / inlier_count - (total / inlier_count) ** 2
        # Sparse single photons are background, although clipping would remove all of them.
        if variance > 0 or iteration == 0:
            mean = total / inlier_count
            deviation = math.sqrt(max(variance, 0.0))
        if inlier_count == previous_inlier_count and iteration > PHOTOMETRY.strict_clip_iterations:
            break
        is_strict = iteration < PHOTOMETRY.strict_clip_iterations
        sigmas = PHOTOMETRY.strict_clip_sigmas if is_strict else PHOTOMETRY.clip_sigmas
        limit = mean + sigmas * deviation
        previous_inlier_count = inlier_count
    return mean, deviation


@kernel
def _integrate_aperture(
    pixels: GreyImage, x: float, y: float, radius: float, background_level: float
) -> _Aperture:
    """Sum the pixels of the disc at (x, y), relative to `background_level`."""
    flux = area = moment_x = moment_y = 0.0
    max_level = 0
    for row in range(max(math.ceil(y - radius), 0), min(math.floor(y + radius) + 1, len(pixels))):
        half_chord = math.sqrt(max(radius**2 - (row - y) ** 2, 0.0))
        start = max(math.ceil(x - half_chord), 0)
        stop = min(math.floor(x + half_chord) + 1, pixels.shape[1])
        count = max(stop - start, 0)
        row_pixels = pixels[row]
        row_sum = row_moment = 0
        for k in range(count):
            value: Any = np.int64(row_pixels[np.uint64(start + k)])
            row_sum += value
            row_moment += value * k
            max_level = max(max_level, value)
        row_flux = row_sum - background_level * count
        flux += row_flux
        area += count
        moment_x += row_moment - background_level * count * (count - 1) / 2 + row_flux * (start - x)
        moment_y += row_flux * (row - y)
    return _Aperture(flux, area, moment_x, moment_y, max_level)
