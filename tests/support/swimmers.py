"""Rigid rods that swim on circles or lie still, at any scale."""

import numpy as np

from livetrack import Capture, Frame

SHAPE = 240, 320
LENGTH_PX = 18
SWIMMER_COUNT, STILL_COUNT = 8, 4
_RADIUS_PX = 22


def render_swimmers(length_um, speed_lengths_s, *, fps=25, duration_s=3, sign=-1, seed=0):
    """Yield the frames. Each rod has its own tile, so that none touch."""
    rng = np.random.default_rng(seed)
    capture = Capture(length_um / LENGTH_PX)
    y, x = np.indices(SHAPE, np.float32)
    tile = (4 * (y // 80) + x // 80).astype(int)
    phases = rng.uniform(0, 2 * np.pi, 12)
    is_swimmer = rng.permutation(12) < SWIMMER_COUNT
    rates = is_swimmer * rng.choice([-1, 1], 12) * speed_lengths_s * LENGTH_PX / _RADIUS_PX
    for index in range(round(duration_s * fps)):
        angles = phases + rates * index / fps
        cos, sin = np.cos(angles)[tile], np.sin(angles)[tile]
        dx, dy = x % 80 - 40 - _RADIUS_PX * cos, y % 80 - 40 - _RADIUS_PX * sin
        along, across = dy * cos - dx * sin, dx * cos + dy * sin
        rods = np.exp(-(((2 * along / LENGTH_PX) ** 2 + (6 * across / LENGTH_PX) ** 2) ** 2))
        image = 100 + x / 8 + sign * 50 * rods + rng.normal(0, 3, SHAPE)
        yield Frame.of(index, index / fps, image.astype(np.uint8), capture)
