"""Kernels that add objects to a contrast image. Points and vectors are x + iy.

Blur is analytic and not a pass over the image: a blurred Gaussian is a wider, fainter Gaussian.
"""

from math import ceil, cos, floor, pi, sin, sqrt
from typing import Any

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray, IntArray
from livetrack.core.jit.decorators import fastmath_kernel, jitable
from livetrack.simulate.appearance import PRIMITIVE_RECORD, RecordArray
from livetrack.simulate.motion import ComplexArray, Pose

BLUR_PER_DEFOCUS = 0.16
"""Increase of the point spread function's σ per unit of distance from the focal plane."""
PIXEL_VARIANCE = 0.15
TAIL_STEP_UM = 2.0
NECK_UM = 2.2


def render_tail_mask(
    shape: tuple[int, int],
    appearances: RecordArray,
    rows: IntArray,
    positions_px: ComplexArray,
    pose: Pose,
    um_per_px: float,
) -> Float32Array:
    """Return an image with 1 on the centre lines of the tails, for `render_objects`' arguments."""
    tails = appearances.copy()
    tails["primitive_stop"] = tails["primitive_start"]
    tails["z_um"] = tails["rise_um"] = tails["fade"] = tails["midpiece_um"] = 0
    tails["contrast"] = 2.0
    tails["sigma_um"] = 0.6 * um_per_px / tails["size"]
    mask = np.zeros(shape, np.float32)
    primitives = np.zeros(0, PRIMITIVE_RECORD)
    gains = np.ones(len(rows))
    render_objects(
        mask, tails, primitives, rows, positions_px, pose, gains, um_per_px, 0.0, 0.0, 0.0
    )
    return np.minimum(mask, 1, out=mask)


@fastmath_kernel
def render_objects(
    contrast_image: Float32Array,
    appearances: RecordArray,
    primitives: RecordArray,
    rows: IntArray,
    positions_px: ComplexArray,
    pose: Pose,
    gains: FloatArray,
    um_per_px: float,
    blur_um: float,
    defocus_um: float,
    smear_s: float,
) -> None:
    """Add n objects, with their tails, to a contrast image.

    Args:
        contrast_image: (height, width), modified in place.
        appearances: `APPEARANCE_RECORD`s of the whole population.
        primitives: The `PRIMITIVE_RECORD`s that `appearances` index.
        rows: (n,) indices into `appearances`.
        positions_px: (n,) centres of the objects.
        pose: (n,) columns of orientation, velocity and phase.
        gains: (n,) factors on the contrast.
        um_per_px: Pixel size.
        blur_um: σ of the point spread function at best focus.
        defocus_um: Height of the focal plane.
        smear_s: Duration of the motion blur.
    """
    min_variance = (blur_um / um_per_px) ** 2 + PIXEL_VARIANCE
    for i in range(len(rows)):
        appearance = appearances[rows[i]]
        scale = appearance.size / um_per_px
        z_px = (appearance.z_um - defocus_um) / um_per_px
        variance = min_variance + (BLUR_PER_DEFOCUS * z_px) ** 2
        smear = pose.velocity_um_s[i] * (smear_s / um_per_px / sqrt(12))
        angle = pose.heading_rad[i] + pose.yaw_rad[i]
        axis = complex(cos(angle), sin(angle))
        roll_factor = cos(2 * pose.roll_rad[i])
        for index in range(appearance.primitive_start, appearance.primitive_stop):
            primitive = primitives[index]
            centre = positions_px[i] + axis * complex(primitive.x_um, primitive.y_um) * scale
            contrast = primitive.contrast * gains[i]
            length = primitive.length_um * scale
            if primitive.radius_um > 0:
                radius = primitive.radius_um * scale
                _draw_disc(contrast_image, centre, radius, length**2 + variance, contrast)
                continue
            roll_gain = 1 + primitive.roll_modulation * roll_factor
            width = primitive.width_um * scale / roll_gain
            contrast *= roll_gain
            if primitive.is_oval:
                # Copies at equal steps along the path approximate the motion blur.
                copy_count = 1 + min(int(3 * abs(smear)), 6)
                contrast /= copy_count
                for copy in range(copy_count):
                    point = centre + smear * sqrt(12) * ((copy + 0.5) / copy_count - 0.5)
                    _draw_oval(
                        contrast_image, primitive, point, axis, length, width, variance, contrast
                    )
            else:
                _draw_spot(contrast_image, centre, axis, length, width, variance, smear, contrast)

        joint = positions_px[i] - axis * (NECK_UM * scale)
        step = TAIL_STEP_UM * scale
        for segment in range(int(appearance.length_um / TAIL_STEP_UM)):
            s_um = (segment + 0.5) * TAIL_STEP_UM
            fraction = s_um / appearance.length_um
            angle, amplitude = compute_tail_angle(
                appearance, pose.heading_rad[i], pose.beat_phase_rad[i], s_um
            )
            axis = complex(cos(angle), sin(angle))
            # The lateral speed increases towards the tip, so motion blur hides a beating tail.
            sweep = (
                min(s_um, 14.0) * scale * amplitude * 2 * pi * appearance.beat_hz * smear_s
            ) / sqrt(12)
            segment_z_px = z_px + fraction * appearance.rise_um / um_per_px
            variance = min_variance + (BLUR_PER_DEFOCUS * segment_z_px) ** 2
            is_midpiece = s_um < appearance.midpiece_um
            thickness = 1.5 if is_midpiece else 1 - 0.6 * fraction
            # Spots one step apart, with σ of 0.6 steps, sum to a uniform line 1.5 times as strong.
            contrast = appearance.contrast * gains[i] / 1.5
            contrast *= appearance.midpiece_gain if is_midpiece else 1 - appearance.fade * fraction
            width = appearance.sigma_um * thickness * scale
            centre = joint - axis * (step / 2)
            smear = 1j * axis * sweep
            _draw_spot(contrast_image, centre, axis, 0.6 * step, width, variance, smear, contrast)
            joint -= axis * step


@jitable
def compute_tail_angle(
    appearance: Any, heading_rad: Any, beat_phase_rad: Any, s_um: Any
) -> tuple[Any, Any]:
    """Return a tail's direction towards the neck at an arc length, and its wave's amplitude there.

    The arguments are scalars or arrays. `s_um` is at a size of 1, and both results are in radians.
    """
    fraction = s_um / appearance.length_um
    phase = beat_phase_rad + 0.6 - 2 * pi * s_um / appearance.wavelength_um
    amplitude = appearance.wave_rad * (0.6 + 0.9 * fraction)
    bend = fraction * (appearance.bend_rad + appearance.curl_rad * fraction)
    return heading_rad + amplitude * np.sin(phase) + bend, amplitude


@fastmath_kernel
def _draw_spot(
    image: Float32Array,
    centre: complex,
    axis: complex,
    length: float,
    width: float,
    blur_variance: float,
    smear: complex,
    contrast: float,
) -> None:
    """Add (1 − d²/10)³ of the Mahalanobis distance d: a cheap Gaussian of equal covariance.

    Args:
        image: Contrast image, modified in place.
        centre: Position in pixels.
        axis: Unit vector along the spot.
        length: σ along `axis`, in pixels.
        width: σ across `axis`, in pixels.
        blur_variance: Variance of the isotropic blur, in pixels².
        smear: Direction and σ of the motion blur, in pixels.
        contrast: Peak contrast before any blur.
    """
    cosine, sine = axis.real, axis.imag
    xx = (length * cosine) ** 2 + (width * sine) ** 2 + blur_variance + smear.real**2
    yy = (length * sine) ** 2 + (width * cosine) ** 2 + blur_variance + smear.imag**2
    xy = (length**2 - width**2) * cosine * sine + smear.real * smear.imag
    determinant = xx * yy - xy * xy
    peak = np.float32(0.8 * contrast * length * width / sqrt(determinant))
    left, right = _compute_pixel_range(centre.real, sqrt(10 * xx), image.shape[1])
    top, bottom = _compute_pixel_range(centre.imag, sqrt(10 * yy), image.shape[0])
    if left >= right:
        return
    x_coefficient = np.float32(yy / determinant / 10)
    for y in range(top, bottom):
        dy = y - centre.imag
        row_peak = np.float32(1 - dy * dy / (10 * yy))
        first_dx = np.float32(left - centre.real - dy * xy / yy)
        for k in range(right - left):
            dx = first_dx + np.float32(np.int32(k))
            value = max(row_peak - x_coefficient * dx * dx, np.float32(0))
            image[np.uint64(y), np.uint64(left + k)] += peak * value * value * value


@fastmath_kernel
def _draw_disc(
    image: Float32Array, centre: complex, radius: float, blur_variance: float, contrast: float
) -> None:
    """Add a disc whose edge is a smoothstep, as wide as a blur of `blur_variance` pixels² gives."""
    half_edge = 2.2 * sqrt(blur_variance)
    outer_radius = max(radius, half_edge) + half_edge
    peak = np.float32(contrast * radius**2 / ((outer_radius - half_edge) ** 2 + half_edge**2 / 5))
    left, right = _compute_pixel_range(centre.real, outer_radius, image.shape[1])
    top, bottom = _compute_pixel_range(centre.imag, outer_radius, image.shape[0])
    for y in range(top, bottom):
        for x in range(left, right):
            distance = sqrt((x - centre.real) ** 2 + (y - centre.imag) ** 2)
            ramp = min(max((outer_radius - distance) / (2 * half_edge), 0.0), 1.0)
            image[np.uint64(y), np.uint64(x)] += peak * ramp * ramp * (3 - 2 * ramp)


@fastmath_kernel
def _draw_oval(
    image: Float32Array,
    primitive: Any,
    centre: complex,
    axis: complex,
    length: float,
    width: float,
    blur_variance: float,
    contrast: float,
) -> None:
    """Add an egg-shaped body whose edge is a smoothstep.

    Args:
        image: Contrast image, modified in place.
        primitive: `PRIMITIVE_RECORD` with the taper, dome and slope.
        centre: Position in pixels.
        axis: Unit vector towards the front.
        length: Semi-axis along `axis`, in pixels.
        width: Semi-axis across `axis`, in pixels.
        blur_variance: Variance of the isotropic blur, in pixels².
        contrast: Contrast at the centre before any blur.
    """
    half_edge = 2.2 * sqrt(blur_variance)
    # A blur wider than the body spreads it, at constant integral.
    peak = contrast * min(length / half_edge, 1.0) * min(width / half_edge, 1.0)
    length, width = max(length, half_edge), max(width, half_edge)
    extent = max(length, width) * (1 + abs(primitive.taper) / 2) + half_edge
    left, right = _compute_pixel_range(centre.real, extent, image.shape[1])
    top, bottom = _compute_pixel_range(centre.imag, extent, image.shape[0])
    for y in range(top, bottom):
        for x in range(left, right):
            local = (complex(x, y) - centre) * axis.conjugate()
            u = local.real / length
            axial = min(max(u, -1.0), 1.0)
            local_width = width * (1 + primitive.taper * axial)
            v = local.imag / local_width
            radius = sqrt(u * u + v * v) + 1e-6
            gradient = sqrt((u / length) ** 2 + (v / local_width) ** 2) / radius + 1e-6
            ramp = min(max((1 - radius) / gradient / (2 * half_edge) + 0.5, 0.0), 1.0)
            profile = (1 - primitive.dome * min(radius, 1.0) ** 2) * (1 + primitive.slope * axial)
            image[np.uint64(y), np.uint64(x)] += peak * profile * ramp * ramp * (3 - 2 * ramp)


@fastmath_kernel
def _compute_pixel_range(centre: float, radius: float, size: int) -> tuple[int, int]:
    """Return the start and stop of the pixels within `radius` of `centre`, clipped to `size`."""
    return max(ceil(centre - radius), 0), min(floor(centre + radius) + 1, size)
