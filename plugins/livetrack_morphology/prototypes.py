"""A trained LVQ model: its arrays, and images of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from livetrack.plugin import FloatArray, IntArray, UInt8Array, load_arrays
from livetrack_morphology.heads import SegmentedHead
from livetrack_morphology.patches import ELLIPSE, extract_ellipse_pixels

PROTOTYPES_FILE_NAME = "prototypes.npz"
_ZOOM = 6
_LEVELS_PER_DEVIATION = 50


def compute_class_distances(
    samples: FloatArray, prototypes: FloatArray, owners: IntArray, relevances: FloatArray
) -> FloatArray:
    """Return the distance from each sample to the nearest prototype of each class.

    Args:
        samples: Shape (samples, features).
        prototypes: Shape (prototypes, features).
        owners: Class index of each prototype.
        relevances: Weight of each feature.
    """
    values = np.stack([(samples - prototype) ** 2 @ relevances for prototype in prototypes])
    return np.stack([values[owners == index].min(axis=0) for index in np.unique(owners)], axis=1)


class PrototypeScorer(NamedTuple):
    """Prototype heads, over the pixels of `ELLIPSE`."""

    levels: FloatArray
    owners: IntArray
    relevances: FloatArray

    @classmethod
    def from_file(cls, path: Path, class_count: int) -> Self:
        """Load and validate the prototypes of a model with `class_count` classes."""
        error_message = "holds no prototypes of heads"
        keys = "levels", "owners", "relevances"
        with load_arrays(path, keys, error_message, "morphology") as arrays:
            levels, owners, relevances = (array.astype(float) for array in arrays)
            scorer = cls(levels=levels, owners=owners, relevances=relevances)
            count, pixels = scorer.owners.size, ELLIPSE.sum()
            if [array.shape for array in scorer] != [(count, pixels), (count,), (pixels,)]:
                raise ValueError("its arrays have the wrong shapes")
            if {*scorer.owners} != {*range(class_count)} or not np.isfinite(scorer.levels).all():
                raise ValueError("its arrays have the wrong values")
        return scorer

    def save_to_file(self, path: Path) -> None:
        """Write the .npz file that `from_file` reads. The string keys are the file format."""
        arrays: dict[str, Any] = {
            "levels": self.levels,
            "owners": self.owners,
            "relevances": self.relevances,
        }
        np.savez(path, **arrays)

    def __str__(self) -> str:
        return f"{len(self.owners)} prototypes of {np.count_nonzero(self.relevances)} pixels"

    def score_heads(self, heads: Sequence[SegmentedHead]) -> FloatArray:
        """Return scores of shape (heads, classes) that sum to 1, highest for the nearest class."""
        distances = (
            compute_class_distances(
                np.array([extract_ellipse_pixels(head) for head in heads]), *self
            )
            + 1e-12
        )
        similarity = (distances.min(axis=1, keepdims=True) / distances) ** 4
        return np.asarray(similarity / similarity.sum(axis=1, keepdims=True))

    def render_prototypes(self, classes: Sequence[str]) -> UInt8Array:
        """Render a labelled row of prototypes for each class."""
        tiles = np.array(
            [_render_tile(128 + _LEVELS_PER_DEVIATION * values, 128) for values in self.levels]
        )
        rows = [np.hstack(tiles[self.owners == index]) for index in range(len(classes))]
        width = max(row.shape[1] for row in rows)
        for index, (name, row) in enumerate(zip(classes, rows, strict=True)):
            rows[index] = np.pad(row, ((28, 0), (0, width - row.shape[1])), constant_values=128)
            cv2.putText(
                rows[index], name, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 0, 1, cv2.LINE_AA
            )
        return np.vstack(rows)

    def render_relevance_map(self) -> UInt8Array:
        """Render the relevances in RGB, from dark for 0 to yellow for the maximum."""
        levels = _render_tile(255 * np.sqrt(self.relevances / self.relevances.max()), 0)
        colours = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1].astype(np.uint8)
        colours[_render_tile(np.ones(len(self.relevances)), 0) == 0] = 128
        return colours


def _render_tile(levels: FloatArray, outside: int) -> UInt8Array:
    tile = np.full(ELLIPSE.shape, outside, np.uint8)
    tile[ELLIPSE] = levels.clip(0, 255)
    return np.pad(tile, 1, constant_values=outside).repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)
