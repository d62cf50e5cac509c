"""Camera-motion compensation: the translation of the whole image between frames."""

import math

import cv2
import numpy as np

from livetrack.plugin import Float32Array, FloatArray, Frame

_MAX_SIDE_PX = 160
"""Frames are downsampled to this size."""
_MIN_RESPONSE = 0.25
"""Minimum height of the phase correlation peak."""
_MASK_RADIUS_HEADS = 2.0
_MIN_SHIFT_UM = 1.5
"""A smaller shift is within the tracker's alignment tolerance."""
_MAX_DRIFT_UM_S = 40.0
"""A slower shift can be drift of the fluid, which is not camera motion."""


class FrameRegistration:
    """Registers each frame to the previous one by phase correlation.

    Heads are masked, so that swimming cells are not mistaken for a shift of the field.
    """

    def __init__(self, head_um: float) -> None:
        self._head_um = head_um
        self._previous_image: Float32Array | None = None
        self._previous_geometry: object = None
        self._previous_t_s = 0.0

    def estimate_shift_um(self, frame: Frame, heads_um: FloatArray) -> complex:
        """Estimate the translation since the previous call.

        Args:
            frame: The current frame.
            heads_um: (n, 2) positions to mask.

        Returns:
            The shift as x + iy, or 0 if the correlation is weak or drift could explain it.
        """
        shape = frame.pixels.shape
        factor = min(math.ceil(max(shape) / _MAX_SIDE_PX), min(shape) // 4)
        image = self._prepare_image(frame, heads_um, factor)
        geometry = frame.capture, shape
        # The tracker has already compensated for a stage movement that `capture` reports.
        previous_image = self._previous_image if geometry == self._previous_geometry else None
        dt_s = frame.t_s - self._previous_t_s
        self._previous_image = image
        self._previous_geometry = geometry
        self._previous_t_s = frame.t_s
        if previous_image is None:
            return 0j
        (dx, dy), response = cv2.phaseCorrelate(previous_image, image)
        shift_um = complex(dx, dy) * (frame.capture.um_per_image_px * factor)
        min_shift_um = max(_MIN_SHIFT_UM, _MAX_DRIFT_UM_S * dt_s)
        return shift_um if response > _MIN_RESPONSE and abs(shift_um) > min_shift_um else 0j

    def _prepare_image(self, frame: Frame, heads_um: FloatArray, factor: int) -> Float32Array:
        """Downsample by `factor`, apply a high-pass filter, and set the heads to zero."""
        height, width = (side // factor for side in frame.pixels.shape)
        cropped = frame.pixels[: height * factor, : width * factor]
        resized = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
        image = resized.astype(np.float32)
        image -= cv2.blur(image, (9, 9))
        um_per_px = frame.capture.um_per_image_px * factor
        radius_px = round(_MASK_RADIUS_HEADS * self._head_um / um_per_px)
        for centre in (frame.capture.sample_to_image(heads_um) / factor).astype(int).tolist():
            cv2.circle(image, centre, radius_px, (0.0,), cv2.FILLED)
        return image
