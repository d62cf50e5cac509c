"""Output of a detector for one frame."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray, UInt8Array
from livetrack.core.frame import Capture

MAX_DETECTIONS = 25_000
FEATURE_COUNT = 3
LOG_CONTRAST, ELONGATION_COS, ELONGATION_SIN = range(FEATURE_COUNT)
"""Columns of `Detections.features`."""


class CellEvaluation(NamedTuple):
    """The heads that the whole-cell network found in one frame, as columns."""

    t_s: float
    """Time of the evaluated frame."""
    xy_um: FloatArray
    """(n, 2) centres on the sample."""
    head_score: FloatArray
    """Probability that the object is a head."""
    tail_score: FloatArray
    """Probability that a visible tail is attached, if the object is a head."""
    is_confirmed: BoolArray
    """Whether both scores are high."""
    direction_rad: FloatArray
    """Direction from the neck to the tip, from the x axis towards the y axis."""
    length_um: FloatArray
    peak_heights: FloatArray
    """(n, 2) bright and dark response of the blob filter, relative to the background level."""


class BackgroundVariance(NamedTuple):
    """The variance that a background model has learnt. Repeated motion raises it."""

    image: Float32Array
    noise_variance: float
    """Its value where nothing moves."""


class DetectionContext(NamedTuple):
    """Intermediate results of a built-in detector. Its next call overwrites the images."""

    binned_pixels: Float32Array
    response: Float32Array
    """Output of the blob filter for the binned image."""
    foreground_mask: UInt8Array
    """1 where the binned image differs from the background model; all 0 without a model."""
    capture: Capture
    """Settings of the frame that was binned."""
    bin_factor: int
    """Frame pixels per binned pixel, along each axis."""
    px_per_unit: float
    """Binned pixels per length unit. See `livetrack.detect.parameters`."""
    contrast_gains: tuple[float, ...]
    """Factor that scales the peak of a typical head to +1, for each polarity that is detected."""
    peak_width: float
    """Height over curvature of the peak of a typical head, in length units squared."""
    head_um: float
    """Head length that sets the scale of the detector."""
    has_selection_changed: bool
    """Whether the detector's own scale, polarities or thresholds have just changed abruptly."""
    evaluation: CellEvaluation | None = None
    """The network's result that is due in this frame. It usually describes an earlier frame."""
    background_variance: BackgroundVariance | None = None
    """None unless the background model is the Gaussian mixture."""

    @property
    def um_per_binned_px(self) -> float:
        """Size of a binned pixel on the sample."""
        return self.capture.um_per_image_px * self.bin_factor

    @property
    def binned_origin_um(self) -> complex:
        """Position of the top-left binned pixel on the sample, as x + iy."""
        return self.capture.get_binned_origin_um(self.bin_factor)

    def convert_to_binned_px(self, xy_um: FloatArray) -> FloatArray:
        """Convert (n, 2) positions on the sample to binned pixels."""
        # As complex numbers, the positions need no broadcasting, which is slow for short rows.
        offsets_um = np.ascontiguousarray(xy_um, float).view(complex) - self.binned_origin_um
        return np.asarray(offsets_um.view(float) / self.um_per_binned_px)


@dataclass(frozen=True, slots=True)
class Detections:
    """Head-like objects, as columns."""

    xy_um: FloatArray
    """(n, 2) centres on the sample."""
    features: FloatArray
    """(n, 3): the log of the contrast relative to a typical head, then the elongation as e·cos 2θ
    and e·sin 2θ, where e ranges from 0 (round) to 1 (a line) and θ is the long axis."""
    has_light_changed: bool = False
    """Whether the whole image became brighter or darker in this frame."""
    confidence: FloatArray | None = None
    """(n,) probability that each object is a cell. Only a plugin's detector sets it."""
    size_um: FloatArray | None = None
    """(n, 2) widths and heights of bounding boxes. Only a plugin's detector sets it."""
    context: DetectionContext | None = None
    """Input of the track classifier. Only a built-in detector sets it."""

    @classmethod
    def of(
        cls,
        xy_um: ArrayLike,
        confidence: ArrayLike | None = None,
        size_um: ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> Self:
        """Create detections from array-like values, copied to the layout that kernels require.

        Args:
            xy_um: (n, 2) centres on the sample.
            confidence: (n,) probability that each object is a cell.
            size_um: (n, 2) widths and heights of bounding boxes.
            features: (n, 3) appearance features. The default is equal for all objects.

        Raises:
            ValueError: A column has the wrong shape or a non-finite value.
        """
        count = np.size(xy_um) // 2
        if features is None:
            features = np.zeros((count, FEATURE_COUNT))
        return cls(
            xy_um=_validate_column("xy_um", xy_um, (count, 2)),
            features=_validate_column("features", features, (count, FEATURE_COUNT)),
            confidence=(
                None if confidence is None else _validate_column("confidence", confidence, (count,))
            ),
            size_um=None if size_um is None else _validate_column("size_um", size_um, (count, 2)),
        )

    def select_rows(self, is_selected: BoolArray) -> Self:
        """Return the objects for which `is_selected` is true."""
        return replace(
            self,
            xy_um=self.xy_um[is_selected],
            features=self.features[is_selected],
            confidence=None if self.confidence is None else self.confidence[is_selected],
            size_um=None if self.size_um is None else self.size_um[is_selected],
        )

    def __len__(self) -> int:
        return len(self.xy_um)


def _validate_column(name: str, values: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    column = np.array(values, float, order="C")
    has_valid_shape = column.shape == shape or column.size == shape[0] == 0
    if not (has_valid_shape and np.isfinite(column).all()):
        raise ValueError(f"Detections.{name} must be finite and have shape {shape}")
    return column.reshape(shape)
