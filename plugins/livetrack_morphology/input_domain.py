"""A model's input domain: limits of image features, derived from its training set."""

from collections.abc import Sequence
from typing import Self

import cv2
import msgspec
import numpy as np

from livetrack.plugin import FloatArray
from livetrack_morphology.heads import CUTOUT_WHITE, SegmentedHead

MIN_DIAMETER_PX = 14
"""Minimum head diameter. Below it, the classes differ by less than a pixel."""
TOO_SMALL_REASON = "too few pixels across a head; use a stronger objective"
BLUR_REASON = "out of focus; acquire the image again"
OTHER_STAIN_REASON = "another stain than the model was trained on; train a model on yours"

_REASONS = {
    "grain": "too grainy; use more light or less gain",
    "halo": "brighter than the slide, as in phase contrast; use a stained smear in bright field",
    "paleness": "too pale for a stained head; if it is one, train a model on such images",
    "red_taken": OTHER_STAIN_REASON,
    "blue_taken": OTHER_STAIN_REASON,
    "blur": BLUR_REASON,
}
_MARGINS = np.array([2.5, 1.8, 1.05, 1.1, 1.1, 1.35])
_MIN_STAIN_SATURATION = 0.15
"""Minimum relative difference in absorption between the colour channels of a stain."""


class InputDomain(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Upper limit of each of `compute_domain_features`. Field names are keys of model.json."""

    heads: dict[str, float]
    debris: dict[str, float]
    """Wider limits for objects classified as debris, which is often paler than any head."""
    head_um: tuple[float, float] | None = None
    """The range of the median diameter in an image, for the model's species."""

    @classmethod
    def from_training_heads(
        cls,
        heads: Sequence[SegmentedHead],
        debris: Sequence[SegmentedHead],
        head_um: tuple[float, float] | None,
    ) -> Self:
        """Derive the limits from a training set.

        Args:
            heads: The sperm heads.
            debris: The other objects, if any.
            head_um: Range of the median head diameter, or None for no check.
        """
        limits, debris_limits = (
            _compute_limits(heads, 0.99, _MARGINS),
            _compute_limits(debris or heads, 1, 1.1),
        )
        return cls(
            limits,
            {key: max(limits[key], maximum) for key, maximum in debris_limits.items()},
            head_um,
        )

    def find_rejection_reason(self, head: SegmentedHead, *, is_debris: bool) -> str | None:
        """Return why a head is outside the domain, or None. `is_debris` is its predicted class."""
        if head.diameter_px < MIN_DIAMETER_PX:
            return TOO_SMALL_REASON
        # Without the stain's colour, pale debris is indistinguishable from an unstained head.
        is_debris &= bool(
            np.ptp(absorption := _measure_absorption(head))
            > _MIN_STAIN_SATURATION * absorption.max()
        )
        reason = _find_exceeded_limit(head, self.heads)
        return (
            None if reason and is_debris and not _find_exceeded_limit(head, self.debris) else reason
        )

    def find_size_mismatch(self, diameters_um: Sequence[float]) -> str | None:
        """Return a reason if the median of one image's head diameters is outside `head_um`."""
        if self.head_um and diameters_um:
            low, high = self.head_um
            if not low <= np.median(diameters_um) <= high:
                return (
                    f"heads are not {low:g} to {high:g} µm across, as in the model's species; "
                    "check the pixel size, or train a model"
                )
        return None


def compute_domain_features(head: SegmentedHead) -> FloatArray:
    """Return the features named in `_REASONS`, invariant to illumination and magnification."""
    green = head.cutout[34:94, 24:72, 1] / np.float32(CUTOUT_WHITE)
    absorption = _measure_absorption(head)
    return np.array(
        [
            head.grain,
            (np.partition(green, -30, axis=None)[-30] - 1) / head.contrast,
            1 / absorption[1],
            absorption[0] / absorption[1],
            absorption[2] / absorption[1],
            1 / max(head.sharpness * head.diameter_px, 0.01),
        ]
    )


def _measure_absorption(head: SegmentedHead) -> FloatArray:
    """Return the absorbed fractions of red, green and blue at a head's centre."""
    return (1 - np.divide(cv2.mean(head.cutout[54:78, 41:55])[:3], CUTOUT_WHITE)).clip(0.02)


def _compute_limits(
    heads: Sequence[SegmentedHead], quantile: float, margins: FloatArray | float
) -> dict[str, float]:
    maximum = np.quantile(
        [compute_domain_features(head) for head in heads], quantile, axis=0, method="higher"
    )
    return dict(zip(_REASONS, (maximum * margins).round(4).tolist(), strict=True))


def _find_exceeded_limit(head: SegmentedHead, limits: dict[str, float]) -> str | None:
    measures = zip(_REASONS, compute_domain_features(head), strict=True)
    return next((_REASONS[key] for key, value in measures if value > limits.get(key, np.inf)), None)
