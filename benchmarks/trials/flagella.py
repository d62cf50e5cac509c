"""A renderer of beating cells that shares no code with the simulator or the training data.

The beat is a curvature wave with a mean and a second harmonic. A free cell moves so that its drag
has no net force or torque, by resistive force theory, and a stuck one is clamped at its neck. Cells
are drawn as polygons at four times the resolution, then blurred, and given shot noise.
"""

from typing import NamedTuple

import cv2
import numpy as np

ARC_STEP_UM = 0.5
HEAD_AXES_UM = 2.3, 1.5
SUPERSAMPLING = 4
_SUBFRAME_COUNT = 3
_BACKGROUND_PHOTONS = 2500
_FIXED_POINT_BITS = 4
_TIME_STEP_S = 0.001


class BeatingCell(NamedTuple):
    neck_um: complex
    tail_direction_rad: float
    beat_hz: float
    is_free: bool = False
    length_um: float = 45.0
    wavelength_um: float = 30.0
    curvature_per_um: float = 0.12
    mean_curvature_per_um: float = 0.0
    second_harmonic: float = 0.0


def compute_shapes(cell: BeatingCell, t_s: np.ndarray) -> np.ndarray:
    """Return (times, points) centrelines as x + iy, from a neck at 0 with its tangent along x."""
    arc_um = np.arange(ARC_STEP_UM / 2, cell.length_um, ARC_STEP_UM)
    phase = 2 * np.pi * (cell.beat_hz * t_s[:, None] - arc_um / cell.wavelength_um)
    wave = np.cos(phase) + cell.second_harmonic * np.cos(2 * phase + 1)
    turns = (cell.mean_curvature_per_um + cell.curvature_per_um * wave) * ARC_STEP_UM
    steps = ARC_STEP_UM * np.exp(1j * (turns.cumsum(axis=1) - turns / 2))
    return np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))


def compute_rigid_velocities(shapes: np.ndarray) -> np.ndarray:
    """Return the (times, 3) velocity and angular velocity at which the drag is balanced."""
    tangents = np.gradient(shapes, axis=1) / ARC_STEP_UM
    modes = np.stack([np.ones_like(shapes), np.full_like(shapes, 1j), 1j * shapes])
    modes = np.concatenate([modes, np.gradient(shapes, _TIME_STEP_S, axis=0)[None]])
    local = modes * tangents.conj()
    drag = np.einsum("its,jts->tij", local.real, local.real)
    drag += 1.8 * np.einsum("its,jts->tij", local.imag, local.imag)
    head_drag = np.diag([30.0, 30.0, 300.0])
    return np.linalg.solve(drag[:, :3, :3] + head_drag, -drag[:, :3, 3:])[..., 0]


def compute_centrelines(cell: BeatingCell, t_s: np.ndarray) -> np.ndarray:
    """Return (times, points) centrelines on the sample, at `ARC_STEP_UM`."""
    angle_rad = np.full(len(t_s), cell.tail_direction_rad)
    neck_um = np.full(len(t_s), cell.neck_um)
    if cell.is_free:
        fine_s = np.arange(t_s.min(), t_s.max() + 2 * _TIME_STEP_S, _TIME_STEP_S)
        x, y, rotation = compute_rigid_velocities(compute_shapes(cell, fine_s)).T * _TIME_STEP_S
        fine_rad = cell.tail_direction_rad + rotation.cumsum() - rotation / 2
        angle_rad = np.interp(t_s, fine_s, fine_rad)
        neck_um += np.interp(t_s, fine_s, ((x + 1j * y) * np.exp(1j * fine_rad)).cumsum())
    return neck_um[:, None] + compute_shapes(cell, t_s) * np.exp(1j * angle_rad)[:, None]


def compute_head_centres(centrelines_um: np.ndarray) -> np.ndarray:
    """Return the centre of the head for centrelines whose last axis is the arc length."""
    neck_um = centrelines_um[..., 0]
    return neck_um - (centrelines_um[..., 1] - neck_um) * HEAD_AXES_UM[0] / ARC_STEP_UM


def render_cells(
    cells, frame_count, shape, *, fps=150, um_per_px=0.5, contrast=-0.25, exposure_s=0.001, seed=0
):
    """Return 8-bit images, and each cell's (frames, points) centrelines.

    `contrast` is that of a tail before the blur, relative to the background: negative if dark.
    """
    rng = np.random.default_rng(seed)
    offsets_s = exposure_s * (np.arange(_SUBFRAME_COUNT) - 1) / _SUBFRAME_COUNT
    times_s = (np.arange(frame_count)[:, None] / fps + offsets_s).ravel()
    centrelines = [
        compute_centrelines(cell, times_s).reshape(frame_count, _SUBFRAME_COUNT, -1)
        for cell in cells
    ]
    images = []
    for frame in range(frame_count):
        coverage = sum(
            _draw_cells([lines[frame, subframe] for lines in centrelines], shape, um_per_px)
            for subframe in range(_SUBFRAME_COUNT)
        )
        blurred = cv2.GaussianBlur(coverage / _SUBFRAME_COUNT, (0, 0), 0.35 / um_per_px)
        photons = _BACKGROUND_PHOTONS * np.maximum(1 + contrast * blurred, 0.05)
        photons += np.sqrt(photons) * rng.standard_normal(shape, np.float32)
        images.append(np.rint(photons * 110 / _BACKGROUND_PHOTONS).clip(0, 255).astype(np.uint8))
    return images, [lines[:, 1] for lines in centrelines]


def _draw_cells(centrelines_um, shape, um_per_px):
    """Return an image with 1 on a line of the tail's width, and more on midpieces and heads."""
    canvas = np.zeros(np.multiply(shape, SUPERSAMPLING), np.uint8)

    def fill_outline(outline_um, level):
        px = (outline_um / um_per_px + 0.5 + 0.5j) * SUPERSAMPLING - (0.5 + 0.5j)
        points = np.rint(np.column_stack([px.real, px.imag]) * 2**_FIXED_POINT_BITS)
        cv2.fillPoly(canvas, [points.astype(np.int32)], level, cv2.LINE_8, _FIXED_POINT_BITS)

    circle = np.linspace(0, 2 * np.pi, 24)
    head_um = HEAD_AXES_UM[0] * np.cos(circle) + 1j * HEAD_AXES_UM[1] * np.sin(circle)
    for line_um in centrelines_um:
        tangents = np.gradient(line_um) / ARC_STEP_UM
        half_widths_um = 1j * tangents * np.linspace(0.4, 0.15, len(line_um))
        fill_outline(np.append(line_um + half_widths_um, (line_um - half_widths_um)[::-1]), 80)
        fill_outline(compute_head_centres(line_um) + tangents[0] * head_um, 220)
    return cv2.resize(canvas, shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32) / 80
