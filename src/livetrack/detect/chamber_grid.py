"""Rejection of the crossings and ripples of a counting chamber's grid, which resemble heads."""

import cmath
import math

import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.core.jit.decorators import fastmath_kernel, inline_kernel, kernel
from livetrack.detect.dog import PEAK_HEIGHT, PEAK_X, PEAK_Y
from livetrack.detect.parameters import CHAMBER_GRID


def estimate_grid_angle(response: Float32Array) -> float | None:
    """Return the direction of a square grid in radians, or None if the response shows none."""
    order = _compute_fourfold_order(response)
    return cmath.phase(order) / 4 if abs(order) > CHAMBER_GRID.min_fourfold_order else None


@fastmath_kernel
def _compute_fourfold_order(response: Float32Array) -> complex:
    """Return the mean of exp(4iθ) over gradient directions θ, weighted by squared magnitude."""
    epsilon = np.float32(1e-9)
    four = np.float32(4)
    real = imaginary = np.float32(0)
    total_weight = epsilon
    for y in range(1, len(response) - 1, CHAMBER_GRID.row_stride):
        above, row, below = response[y - 1], response[y], response[y + 1]
        for x in range(len(row) - 2):
            # Transverse weights of 1, 4, 1 make the direction accurate at every angle.
            antidiagonal, diagonal = above[x + 2] - below[x], below[x + 2] - above[x]
            gradient_x = four * (row[x + 2] - row[x]) + diagonal + antidiagonal
            gradient_y = four * (below[x + 1] - above[x + 1]) + diagonal - antidiagonal
            weight = gradient_x * gradient_x + gradient_y * gradient_y + epsilon
            cosine = gradient_x * gradient_x - gradient_y * gradient_y
            half_sine = gradient_x * gradient_y
            real += (cosine * cosine - four * half_sine * half_sine) / weight
            imaginary += four * cosine * half_sine / weight
            total_weight += weight
    return complex(real / total_weight, imaginary / total_weight)


@kernel
def reject_grid_peaks(
    peaks: FloatArray, response: Float32Array, sign: int, angle_rad: float, min_height: float
) -> FloatArray:
    """Subtract the grid lines from the height of each peak, and return the peaks that remain.

    The response to a grid is the sum of two sets of lines, each constant along its length. The
    contribution of a line is therefore present on both sides of a peak, unlike that of a tail.

    Args:
        peaks: Table of peaks.
        response: Filter response in which they were found.
        sign: 1 for bright heads and -1 for dark ones.
        angle_rad: Direction of one set of lines.
        min_height: Height that a peak must exceed after the subtraction.
    """
    accepted = np.empty_like(peaks)
    accepted_count = 0
    samples = np.empty(CHAMBER_GRID.ray_sample_count)
    for peak in peaks:
        x, y = peak[PEAK_X], peak[PEAK_Y]
        line_height = 0.0
        for rotation_rad in (0.0, math.pi / 2):
            dx, dy = math.cos(angle_rad + rotation_rad), math.sin(angle_rad + rotation_rad)
            forward = sign * _compute_ray_median(response, x, y, dx, dy, samples)
            backward = sign * _compute_ray_median(response, x, y, -dx, -dy, samples)
            weaker = forward if abs(forward) < abs(backward) or math.isnan(backward) else backward
            line_height += weaker if weaker > 0 else 0.0
        height = peak[PEAK_HEIGHT]
        if line_height > CHAMBER_GRID.min_line_fraction * peak[PEAK_HEIGHT]:
            height -= line_height
        if line_height < CHAMBER_GRID.max_line_fraction * peak[PEAK_HEIGHT] and height > min_height:
            for column in range(len(peak)):
                accepted[accepted_count, column] = peak[column]
            accepted[accepted_count, PEAK_HEIGHT] = height
            accepted_count += 1
    return accepted[:accepted_count]


@inline_kernel
def _compute_ray_median(
    response: Float32Array, x: float, y: float, dx: float, dy: float, samples: FloatArray
) -> float:
    """Return the median response from (x, y) along (dx, dy); NaN if mostly outside the image."""
    height, width = response.shape
    count = 0
    for step in range(CHAMBER_GRID.ray_sample_count):
        distance_px = CHAMBER_GRID.ray_start_px + step * CHAMBER_GRID.ray_step_px
        u, v = x + dx * distance_px, y + dy * distance_px
        if not (-1 < u < width and -1 < v < height):
            break
        u, v = min(max(u, 0.0), width - 1.001), min(max(v, 0.0), height - 1.001)
        column, row = int(u), int(v)
        u, v = u - column, v - row
        above = (1 - u) * response[row, column] + u * response[row, column + 1]
        below = (1 - u) * response[row + 1, column] + u * response[row + 1, column + 1]
        value = above + v * (below - above)
        # Insertion sort.
        index = count
        while index and samples[index - 1] > value:
            samples[index] = samples[index - 1]
            index -= 1
        samples[index] = value
        count += 1
    return samples[count // 2] if count > CHAMBER_GRID.ray_sample_count // 2 else np.nan
