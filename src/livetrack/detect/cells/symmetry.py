"""The eight reflections and rotations of the network's input, and their inverses for its output."""

from typing import NamedTuple

import cv2
import numpy as np

from livetrack.core.arrays import Float32Array, FloatArray


class Symmetry(NamedTuple):
    """Reversal of the axes whose step is -1, and then an optional transposition."""

    x_step: int
    y_step: int
    is_transposed: bool

    def transform_image(self, image: Float32Array) -> Float32Array:
        """Return the transformed image in contiguous memory."""
        image = np.ascontiguousarray(image[:: self.y_step, :: self.x_step])
        # OpenCV transposes in blocks, which is faster than NumPy for large images.
        return np.asarray(cv2.transpose(image), np.float32) if self.is_transposed else image

    def restore_maps(self, maps: Float32Array) -> Float32Array:
        """Return a view of (maps, 2, 2, height, width) channels in the original orientation."""
        maps = maps.transpose(0, 2, 1, 4, 3) if self.is_transposed else maps
        return maps[:, :: self.y_step, :: self.x_step, :: self.y_step, :: self.x_step]

    def restore_vectors(self, vectors_xy: FloatArray) -> FloatArray:
        """Return (n, 2) vectors of the transformed image in the original orientation."""
        vectors_xy = vectors_xy[:, ::-1] if self.is_transposed else vectors_xy
        return vectors_xy * (self.x_step, self.y_step)


SYMMETRIES = tuple(
    Symmetry(x_step, y_step, is_transposed)
    for x_step, y_step in ((1, 1), (-1, -1), (1, -1), (-1, 1))
    for is_transposed in (False, True)
)
