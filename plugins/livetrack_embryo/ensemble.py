"""Networks at several resolutions, averaged with weights from their training Jaccard index."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from livetrack.errors import FileFormatError
from livetrack.plugin import BoolArray, Device, Float32Array, GreyImage, Model
from livetrack_embryo.crop import CropWindow, select_largest_component, standardise_crop

MaskSource = Literal["finest", "ensemble"]
JACCARD_METADATA_KEY = "jaccard"
"""Key of the training Jaccard index in a network's metadata."""

_EXPECTED_MODEL = "a directory that livetrack embryo train wrote"
_BATCH_SIZE = 8
_COMMON_SIZE_PX = 256
_BODY_DILATION_KERNEL = np.ones((7, 7), np.uint8)


def get_member_file_name(size: int) -> str:
    """Return the file name of the network whose input is `size` pixels a side."""
    return f"unet_{size}.onnx"


def list_member_paths(directory: Path) -> list[Path]:
    """Return the paths of the networks in a model directory."""
    return sorted(directory.glob("unet_*.onnx"))


def compute_jaccard_index(first_mask: BoolArray, second_mask: BoolArray) -> float:
    """Return the intersection over union of two masks, or 0 if both are empty."""
    return int((first_mask & second_mask).sum()) / max(int((first_mask | second_mask).sum()), 1)


class EnsembleMember:
    """One network."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.size = size = next(reversed(model.input_shape), None) or 1
        model.check_shapes((1, 1, size, size), (1, 2, size, size), _EXPECTED_MODEL)
        try:
            self.weight = max(float(model.metadata[JACCARD_METADATA_KEY]), 1e-3)
        except (KeyError, ValueError) as error:
            raise model.build_mismatch_error(
                "its metadata has no Jaccard index", _EXPECTED_MODEL
            ) from error

    def predict_windows(self, image: GreyImage, windows: Sequence[CropWindow]) -> Float32Array:
        """Segment crops of an image.

        Args:
            image: Grey image.
            windows: The n crops.

        Returns:
            Probabilities of trophectoderm and of blastocyst, of shape (n, 2, size, size).
        """
        return self._predict_probabilities(
            [standardise_crop(window.crop_image(image, self.size)) for window in windows]
        )

    def predict_rotations(self, image: GreyImage, window: CropWindow) -> Float32Array:
        """Segment one crop in four rotations, and return (4, 2, size, size) unrotated maps."""
        crop = standardise_crop(window.crop_image(image, self.size))
        predictions = self._predict_probabilities([np.rot90(crop, turns) for turns in range(4)])
        return np.array(
            [np.rot90(prediction, -turns, (1, 2)) for turns, prediction in enumerate(predictions)]
        )

    def _predict_probabilities(self, images: Sequence[Float32Array]) -> Float32Array:
        crops = np.array(images)[:, None]
        logits = [
            self.model.run(crops[start : start + _BATCH_SIZE])
            for start in range(0, len(crops), _BATCH_SIZE)
        ]
        return np.asarray((1 + np.tanh(np.concatenate(logits) / 2)) / 2, np.float32)


class EnsemblePrediction(NamedTuple):
    """Output of the ensemble for one crop."""

    ring: Float32Array
    """Probability of trophectoderm for each pixel."""
    agreement: float
    """Mean Jaccard index of each member and rotation with the weighted mean."""


class SegmentationEnsemble:
    """The networks of a model directory, in order of increasing resolution.

    Args:
        directory: A model directory.
        device: Where the networks run.
        threads: Number of CPU threads for each.
        mask_source: Whether the mask is the finest network's, or the weighted mean of all. Their
            agreement is measured in both cases.
    """

    def __init__(
        self,
        directory: Path,
        device: Device = "auto",
        threads: int = 1,
        mask_source: MaskSource = "finest",
    ) -> None:
        self._mask_source = mask_source
        members = (
            EnsembleMember(Model(path, device, threads)) for path in list_member_paths(directory)
        )
        self.members = sorted(members, key=lambda member: member.size)
        if not self.members:
            raise FileFormatError(f"{directory} holds no networks; specify {_EXPECTED_MODEL}.")

    def predict_mask(self, image: GreyImage, window: CropWindow) -> EnsemblePrediction:
        """Return the prediction for `window` of `image`."""
        turns = (
            prediction
            for member in self.members
            for prediction in member.predict_rotations(image, window)
        )
        predictions = np.array([_resize_layers(prediction) for prediction in turns])
        ring, body = np.average(
            predictions, 0, np.repeat([member.weight for member in self.members], 4)
        )
        # A neighbour's ring may extend into the crop.
        body_mask = cv2.dilate(
            select_largest_component(body > 0.5).view(np.uint8), _BODY_DILATION_KERNEL
        ).view(bool)
        agreement = np.mean(
            [
                compute_jaccard_index(body_mask & (prediction > 0.5), body_mask & (ring > 0.5))
                for prediction, _ in predictions
            ]
        )
        if self._mask_source == "finest":
            ring = predictions[-4:, 0].mean(axis=0)
        return EnsemblePrediction((ring * body_mask).astype(np.float32), float(agreement))


def _resize_layers(layers: Float32Array) -> list[Any]:
    size = _COMMON_SIZE_PX, _COMMON_SIZE_PX
    return [cv2.resize(layer, size, interpolation=cv2.INTER_CUBIC) for layer in layers]
