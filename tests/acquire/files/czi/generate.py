"""Write the CZI fixtures in this directory with pylibCZIrw, Zeiss's own library.

pylibCZIrw has no wheel for Python 3.14, so the files are committed. To regenerate them:

    uv run --no-project --python 3.13 --with pylibczirw==6.1.0 tests/acquire/files/czi/generate.py
"""

from pathlib import Path

import numpy as np
from pylibCZIrw.czi import create_czi

DIRECTORY = Path(__file__).parent
COMPRESSION_OPTIONS = {
    "uncompressed": None,
    "zstd0": "zstd0:",
    "zstd1": "zstd1:ExplicitLevel=1",
    "zstd1_hilo": "zstd1:ExplicitLevel=1;PreProcess=HiLoByteUnpack",
}


def write_czi(name, images, compression_options=None):
    """Write `images`, with the axes (scene, time, channel, y, x), to `name`.czi."""
    path = str(DIRECTORY / f"{name}.czi")
    with create_czi(path, exist_ok=True, compression_options=compression_options) as file:
        for scene, t, c in np.ndindex(images.shape[:3]):
            file.write(images[scene, t, c], (100 * scene, 0), {"T": t, "C": c}, scene=scene)
        file.write_metadata(channel_names={0: "Phase", 1: "Dye"}, scale_x=4e-7, scale_y=4e-7)


if __name__ == "__main__":
    pixels = np.random.default_rng(0).integers(0, 65535, (2, 5, 2, 16, 20), np.uint16)
    np.save(DIRECTORY / "pixels.npy", pixels)
    for name, options in COMPRESSION_OPTIONS.items():
        write_czi(name, pixels, options)
    write_czi("single_scene", pixels[:1])
