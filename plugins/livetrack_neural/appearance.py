"""Appearance embeddings of heads, as unit vectors."""

import numpy as np

from livetrack.plugin import Float32Array, FloatArray, Frame, Model, format_shape
from livetrack_neural.patches import PATCH_SIDE_HEADS, extract_patches, scale_to_unit_range

_EXPECTED_MODEL = "an embedding model that maps n images to n vectors, such as OSNet"
# Re-identification models such as OSNet expect RGB normalised with the ImageNet statistics.
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
_IMAGENET_SD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
_OSNET_HEIGHT, _OSNET_WIDTH = 256, 128
_PIXELS_PER_BATCH = 2**20


class AppearanceEmbedder:
    """A validated embedding model.

    Args:
        model: Maps (n, 1 or 3, height, width) patches to (n, length) vectors.
        head_um: Head length, which sets the patch size.
    """

    def __init__(self, model: Model, head_um: float) -> None:
        shape = model.input_shape
        if len(shape) != 4 or shape[1] not in (1, 3):
            raise model.build_mismatch_error(
                f"its input is {format_shape(shape)}, not grey or RGB images", _EXPECTED_MODEL
            )
        fixed_batch_size, channel_count, height, width = shape
        height, width = height or _OSNET_HEIGHT, width or _OSNET_WIDTH
        self._model = model
        self._patch_side_um = PATCH_SIDE_HEADS * head_um
        self._patch_shape = height, width
        self._batch_size = fixed_batch_size or _PIXELS_PER_BATCH // (height * width) + 1
        test_count = fixed_batch_size or 2
        output = model.check_shapes(
            (test_count, channel_count, height, width), (test_count, None), _EXPECTED_MODEL
        )
        self.length: int = output.shape[1]
        """Dimension of the embedding."""

    def embed_heads(self, frame: Frame, xy_um: FloatArray) -> Float32Array:
        """Return (n, `length`) unit vectors for the heads at the (n, 2) positions `xy_um`."""
        image = scale_to_unit_range(frame)
        xy_px = frame.capture.sample_to_image(xy_um)
        side_px = self._patch_side_um / frame.capture.um_per_image_px
        embeddings = np.empty((len(xy_px), self.length), np.float32)
        for start in range(0, len(xy_px), self._batch_size):
            rows = slice(start, start + self._batch_size)
            patches = extract_patches(image, xy_px[rows], side_px, self._patch_shape)
            embeddings[rows] = self._embed_batch(patches[:, None])
        return normalize_rows(np.nan_to_num(embeddings, posinf=0, neginf=0))

    def _embed_batch(self, patches: Float32Array) -> Float32Array:
        patch_count = len(patches)
        fixed_batch_size, channel_count = self._model.input_shape[:2]
        if channel_count == 3:
            patches = (patches - _IMAGENET_MEAN) / _IMAGENET_SD
        if fixed_batch_size:
            patches = np.resize(patches, (fixed_batch_size, *patches.shape[1:]))
        return self._model.run(patches)[:patch_count]


def normalize_rows(vectors: Float32Array) -> Float32Array:
    """Scale each row to unit length. A zero row remains zero."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
