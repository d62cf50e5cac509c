"""Calibration of the matrix that maps stage displacement to image displacement."""

import math
import time
from typing import NamedTuple

import cv2
import numpy as np
from scipy.signal import fftconvolve

from livetrack.acquire.device_errors import wrap_device_errors
from livetrack.control.instrument import Instrument
from livetrack.control.limits import Limits, StagePosition, StageSettings
from livetrack.core.arrays import Float32Array, FloatArray
from livetrack.errors import ConfigurationError, DeviceError

_MOVE_DIRECTIONS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])
_STEP_FRACTION = 0.15
"""Length of a move along each axis, as a fraction of the image's shorter side."""
_IMAGES_PER_POSITION = 5
_IMAGE_INTERVAL_S = 0.06
_SETTLING_TIME_S = 0.1
_MAX_REGISTRATION_SIDE_PX = 1024
_MAX_ERROR_FRACTION = 0.03
"""Maximum residual of the fit, as a fraction of the step."""


class StageFit(NamedTuple):
    """A value for `stage.matrix`, and the largest residual of the measured moves."""

    matrix: tuple[StagePosition, StagePosition]
    error_um: float


def create_calibration_settings(settings: StageSettings, limits: Limits) -> StageSettings:
    """Return the stage settings with which to open the instrument for `calibrate_stage`.

    An instrument has a stage only if it has a matrix. The moves are along the stage's axes, so the
    identity serves.

    Args:
        settings: The profile's `[stage]` section.
        limits: The profile's `[limits]` section, which must set limits.stage.
    """
    limits.require_limit("stage")
    return settings.model_copy(update={"matrix": ((1.0, 0.0), (0.0, 1.0))})


def calibrate_stage(instrument: Instrument, limits: Limits) -> StageFit:
    """Move the stage to eight positions around the current one and back, and fit the matrix.

    The sample must contain stationary objects, such as immotile cells or debris.

    Args:
        instrument: Opened with `create_calibration_settings`, and not streaming. It is left halted.
        limits: Limits against which all positions are checked before the first move.
    """
    stage, microscope = instrument.stage, instrument.microscope
    assert stage is not None
    binning = math.ceil(max(microscope.shape) / _MAX_REGISTRATION_SIDE_PX)
    um_per_px = microscope.capture.um_per_image_px * binning
    step_um = _STEP_FRACTION * min(microscope.shape) * microscope.capture.um_per_image_px
    targets = [(x, y) for x, y in (stage.start_position + step_um * _MOVE_DIRECTIONS).tolist()]
    images, positions = [], []
    try:
        for target in targets:
            limits.check_stage_position(target)
        for target in (stage.start_position, *targets):
            stage.move_to(target)
            images.append(_acquire_median_image(instrument, binning))
            positions.append(stage.position)
        stage.move_to(stage.start_position)
    finally:
        instrument.halt_devices()
    # Subtract what all images contain, such as dust on the optics, which does not move.
    reference, *shifted_images = np.array(images) - np.median(images, axis=0)
    shifts_px = np.array([_estimate_shift_px(reference, image) for image in shifted_images])
    moves_um = np.subtract(positions[1:], positions[0])
    return _fit_stage_matrix(moves_um, um_per_px * shifts_px, step_um)


def _acquire_median_image(instrument: Instrument, binning: int) -> Float32Array:
    """Return the band-passed median of several images, which excludes motile cells."""
    microscope = instrument.microscope
    images = []
    time.sleep(_SETTLING_TIME_S)
    for _ in range(_IMAGES_PER_POSITION):
        instrument.lights.check_dose(f"channels.{microscope.channel}", 0)
        with wrap_device_errors("acquire an image", "check the camera in Micro-Manager"):
            pixels, _ = microscope.snap_image(use_light=microscope.shutter.is_requested)
        image = pixels.astype(np.float32)
        images.append(cv2.resize(image, None, None, 1 / binning, 1 / binning, cv2.INTER_AREA))
        time.sleep(_IMAGE_INTERVAL_S)
    median = np.median(images, axis=0)
    return np.asarray(cv2.GaussianBlur(median, (0, 0), 1) - cv2.GaussianBlur(median, (0, 0), 6))


def _estimate_shift_px(reference: Float32Array, image: Float32Array) -> FloatArray:
    """Return the (x, y) of the origin of `image` in `reference`, by cross-correlation."""
    correlation = fftconvolve(reference, image[::-1, ::-1])
    interior = correlation[1:-1, 1:-1]
    y, x = np.add(np.unravel_index(interior.argmax(), interior.shape), 1)
    subpixel_offset = [
        (before - after) / (2 * (before - 2 * peak + after)) if peak > min(before, after) else 0
        for before, peak, after in (correlation[y, x - 1 : x + 2], correlation[y - 1 : y + 2, x])
    ]
    return np.asarray(np.add((x, y), subpixel_offset) - image.shape[::-1] + 1)


def _fit_stage_matrix(moves_um: FloatArray, shifts_um: FloatArray, step_um: float) -> StageFit:
    matrix = np.linalg.lstsq(moves_um, shifts_um)[0].T
    error_um = float(np.linalg.norm(moves_um @ matrix.T - shifts_um, axis=1).max())
    scales = np.linalg.svd(matrix, compute_uv=False)
    if error_um > _MAX_ERROR_FRACTION * step_um or scales.min() < 0.1:
        raise DeviceError(
            "The image did not move with the stage; focus on a sample that has immotile cells or "
            "debris and no flow, and check that the stage moves."
        )
    if not 0.8 <= scales.min() <= scales.max() <= 1.25:
        raise ConfigurationError(
            f"The image moved {scales.mean():.2f} times as far as the stage, so the pixel size is "
            "wrong; measure it with a stage micrometer."
        )
    (xx, xy), (yx, yy) = matrix.round(4).tolist()
    return StageFit(((xx, xy), (yx, yy)), error_um)
