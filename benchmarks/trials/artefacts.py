"""Recordings without sperm.

Beads, captions and bubbles are drawn independently of the simulator, on which the cell network
is trained.
"""

import cv2
import numpy as np

from livetrack.core.frame import Capture, Frame
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

FPS = 30
UM_PER_PX = 0.5
DURATION_S = 1.5
_SHAPE = 480, 640
_BACKGROUND_LEVEL = 120
_NOISE_SD = 2
_SUBPIXEL_BITS = 4
_STOKES_EINSTEIN_UM3_S = 0.49
"""Diffusion coefficient of a sphere in water at 25 °C, times its diameter."""


def render_debris(seed):
    """Yield frames of 200 simulated debris objects. Odd seeds are in bright field."""
    optics = "bright_field" if seed % 2 else "phase_contrast"
    scene = Scene(seed=seed, cells=0, debris=200, optics=optics, fps=FPS, um_per_px=UM_PER_PX)
    return Simulation(scene).frames(DURATION_S)


def render_beads(seed):
    """Yield frames of 150 beads in Brownian motion. The seed selects their size and polarity."""
    rng = np.random.default_rng(seed)
    diameter_um = (1, 2, 3, 4)[seed % 4]
    contrast = -70 if seed % 2 else 110
    step_sd_px = np.sqrt(2 * _STOKES_EINSTEIN_UM3_S / diameter_um / FPS) / UM_PER_PX
    xy_px = rng.random((150, 2)) * _SHAPE[::-1]

    def draw_beads(_t_s):
        xy_px[:] += rng.normal(0, step_sd_px, xy_px.shape)
        discs = _draw_circles(xy_px, np.full(len(xy_px), diameter_um / UM_PER_PX / 2), cv2.FILLED)
        return contrast * (_blur_image(discs, 0.9) - 0.6 * _blur_image(discs, 3))

    return _iter_frames(draw_beads, rng)


def render_captions(seed):
    """Yield frames of an empty field with a running clock and a labelled scale bar."""
    rng = np.random.default_rng(seed)
    font = cv2.FONT_HERSHEY_SIMPLEX, (0.4, 0.5, 0.7, 1.0)[seed % 4]

    def draw_captions(t_s):
        mask = np.zeros(_SHAPE, np.uint8)
        texts = {(12, 30): f"2025-08-06 14:38:{9 + t_s:06.3f}  40x", (500, 440): "20 um"}
        for origin, text in texts.items():
            cv2.putText(mask, text, origin, *font, 255, 1, cv2.LINE_AA)
        mask[450:455, 500:540] = 255
        return mask * (-0.45 if seed % 2 else 0.5)

    return _iter_frames(draw_captions, rng)


def render_bubbles(seed):
    """Yield frames of 12 air bubbles of 6 to 120 µm, each a dark rim with a bright fringe."""
    rng = np.random.default_rng(seed)
    xy_px = rng.random((12, 2)) * _SHAPE[::-1]
    radii_px = np.geomspace(3, 60, len(xy_px)) / UM_PER_PX
    rims = _draw_circles(xy_px, radii_px, thickness_px=2 + seed % 4)
    contrast = 90 * _blur_image(rims, 4) - 140 * _blur_image(rims, 1)
    return _iter_frames(lambda _t_s: contrast, rng)


SPERM_FREE_RENDERERS = {
    "Debris": render_debris,
    "Beads": render_beads,
    "Captions": render_captions,
    "Bubbles": render_bubbles,
}
"""Functions from a seed to frames."""


def _draw_circles(xy_px, radii_px, thickness_px):
    """Return the coverage of anti-aliased circles, from 0 to 1."""
    mask = np.zeros(_SHAPE, np.uint8)
    circles = (np.column_stack([xy_px, radii_px]) * 2**_SUBPIXEL_BITS).round().astype(int)
    for x, y, radius in circles.tolist():
        cv2.circle(mask, (x, y), radius, 255, thickness_px, cv2.LINE_AA, _SUBPIXEL_BITS)
    return mask / np.float32(255)


def _blur_image(image, sigma_px):
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def _iter_frames(draw_contrast, rng):
    """Yield noisy frames. `draw_contrast` maps a time to the difference from the background."""
    for index in range(round(DURATION_S * FPS)):
        noise = _NOISE_SD * rng.standard_normal(_SHAPE, np.float32)
        image = _BACKGROUND_LEVEL + draw_contrast(index / FPS) + noise
        pixels = image.round().clip(0, 255).astype(np.uint8)
        yield Frame.of(index, index / FPS, pixels, Capture(UM_PER_PX))
