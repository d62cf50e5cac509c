"""Inference with the whole-cell network, and the input and output format that training shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import expit

from livetrack.core.arrays import BoolArray, Float32Array, FloatArray
from livetrack.detect.cells.symmetry import SYMMETRIES
from livetrack.errors import ConfigurationError, FileFormatError, LimitError

SHIPPED_MODEL_PATH = Path(__file__).parent / "weights" / "network.onnx"
MODEL_METADATA = {"format": "livetrack.cells/1"}
"""ONNX metadata that identifies a model with this module's input and output format."""
HEAD_LENGTH_PX = 9.0
"""Nominal head length in the network's input."""
OUTPUT_STRIDE = 2
"""Input pixels per pixel of an output map."""
SIDE_MULTIPLE_PX = 16
"""The input's width and height are multiples of this."""

_MAX_INPUT_PIXEL_COUNT = 8192**2
_MIN_HEAD_DISTANCE_PX = 3.0
"""Peaks that are closer than this in the network's input are one head."""
_SCALE_TOLERANCE = 0.03
"""An image whose scale is closer than this to the nominal is not resampled."""
_BACKGROUND_BINNING = 8
_BACKGROUND_SIGMA_PX = 16.0
_MIN_RELATIVE_CONTRAST = 0.003
"""Lower limit of the contrast unit, as a fraction of the mean intensity."""
_LOG_SEVERITY_FATAL = 4


class OutputMap(IntEnum):
    """The network's output maps. Each is stored as 2×2 channels, as for a pixel shuffle."""

    HEAD = 0
    """Log odds that a head's centre is in this map pixel."""
    TAIL = 1
    """Log odds that a tail passes through this map pixel."""
    ATTACHED_TAIL = 2
    """Log odds that the head has a visible tail."""
    LOG_LENGTH = 3
    """Logarithm of the head's length, relative to `HEAD_LENGTH_PX`."""
    DIRECTION_X = 4
    DIRECTION_Y = 5
    OFFSET_X = 6
    """Position of the head's centre relative to the map pixel's, in map pixels."""
    OFFSET_Y = 7


@dataclass(frozen=True, slots=True)
class CellObservations:
    """Columns with the heads in one image, by descending `head_score`, and the image's tails."""

    xy_px: FloatArray
    """(n, 2) centres of the heads."""
    head_score: FloatArray
    """Probability that the object is a sperm head, with or without a tail."""
    tail_score: FloatArray
    """Probability that a visible tail is attached, if the object is a head."""
    direction_rad: FloatArray
    """Direction from the neck to the tip of the head, from the x axis towards the y axis."""
    head_length_px: FloatArray
    """Estimated length of each head."""
    compute_tail_log_odds: Callable[[], Float32Array]
    """Source of `tail_map`, which most callers do not read."""
    tail_map_scale_xy: tuple[float, float]
    """Width and height of a pixel of `tail_map`, in image pixels."""

    def __len__(self) -> int:
        return len(self.xy_px)

    @property
    def tail_map(self) -> Float32Array:
        """Probability of a tail's centre line, on a coarser grid that covers the image."""
        return np.asarray(expit(self.compute_tail_log_odds()))


class CellNetwork:
    """The whole-cell network on one CPU thread. It has no state, so threads may share it.

    Args:
        path: An ONNX file from `livetrack.training`; by default the shipped model.
        run_model: Maps the input tensor of that file to its output, in place of the CPU session.

    Raises:
        FileFormatError: The file is missing, or is not a whole-cell model.
    """

    def __init__(
        self,
        path: Path | None = None,
        run_model: Callable[[Float32Array], Float32Array] | None = None,
    ) -> None:
        self.path = Path(path or SHIPPED_MODEL_PATH)
        if run_model is None:
            self._session = _create_session(self.path)
            self._input_name = self._session.get_inputs()[0].name
        self._run_model = run_model or self._run_session

    def detect_cells(
        self,
        pixels: NDArray[Any],
        head_length_px: float,
        min_head_score: float = 0.05,
        symmetry_index: int = 0,
    ) -> CellObservations:
        """Find the heads and tails in an image.

        Args:
            pixels: (height, width) grey image of any bit depth.
            head_length_px: Nominal head length. The true one may be 0.65 to 1.5 times this.
            min_head_score: Heads with a lower score are omitted. It is between 0 and 1.
            symmetry_index: Selects, modulo 8, the reflection or rotation in which the network sees
                the image. Results are in the coordinates of `pixels`. Their errors differ, so a
                mean over several indices is more accurate, even for identical images.

        Raises:
            ConfigurationError: An argument is out of range.
            LimitError: The heads are so small that the resampled image would be too large.
        """
        if not 0 < min_head_score < 1:
            raise ConfigurationError(
                f"`min_head_score` is {min_head_score}; specify a value between 0 and 1."
            )
        if abs(head_length_px / HEAD_LENGTH_PX - 1) < _SCALE_TOLERANCE:
            head_length_px = HEAD_LENGTH_PX
        image = normalize_image(resample_image(pixels, head_length_px))
        height, width = image.shape
        scale_xy = np.array([pixels.shape[1] / width, pixels.shape[0] / height])
        padding = [(0, -side % SIDE_MULTIPLE_PX) for side in image.shape]
        padded = np.pad(image, padding) if np.any(padding) else image
        symmetry = SYMMETRIES[symmetry_index % len(SYMMETRIES)]
        output = self._run_model(symmetry.transform_image(padded)[None, None])
        maps = symmetry.restore_maps(output.reshape(len(OutputMap), 2, 2, *output.shape[2:]))
        map_shape = math.ceil(height / OUTPUT_STRIDE), math.ceil(width / OUTPUT_STRIDE)

        head_map = _assemble_map(maps[OutputMap.HEAD], map_shape)
        peak_xy = _find_peaks(head_map, math.log(min_head_score / (1 - min_head_score)))
        x, y = peak_xy.T
        values = maps[:, y % 2, x % 2, y // 2, x // 2].astype(np.float64)
        offset_xy = symmetry.restore_vectors(values[[OutputMap.OFFSET_X, OutputMap.OFFSET_Y]].T)
        corner_xy = (peak_xy + offset_xy.clip(-1.5, 1.5) + 0.5) * OUTPUT_STRIDE
        is_kept = _suppress_duplicates(corner_xy)
        values = values[:, is_kept]
        xy_px = corner_xy[is_kept] * scale_xy - 0.5
        dx, dy = symmetry.restore_vectors(
            values[[OutputMap.DIRECTION_X, OutputMap.DIRECTION_Y]].T
        ).T
        return CellObservations(
            xy_px=xy_px.clip(0, np.array(pixels.shape[::-1]) - 1),
            head_score=expit(values[OutputMap.HEAD]),
            tail_score=expit(values[OutputMap.ATTACHED_TAIL]),
            direction_rad=np.arctan2(dy, dx),
            head_length_px=head_length_px * np.exp(values[OutputMap.LOG_LENGTH]),
            compute_tail_log_odds=partial(_assemble_map, maps[OutputMap.TAIL], map_shape),
            tail_map_scale_xy=(OUTPUT_STRIDE * scale_xy[0], OUTPUT_STRIDE * scale_xy[1]),
        )

    def _run_session(self, images: Float32Array) -> Float32Array:
        return np.asarray(self._session.run(None, {self._input_name: images})[0])


def resample_image(pixels: NDArray[Any], head_length_px: float) -> Float32Array:
    """Return a grey image resampled so that `head_length_px` becomes `HEAD_LENGTH_PX`."""
    if pixels.ndim != 2 or not pixels.size:
        raise ConfigurationError(f"`pixels` has the shape {pixels.shape}; specify a grey image.")
    if not 0 < head_length_px < math.inf:
        raise ConfigurationError(
            f"`head_length_px` is {head_length_px}; specify a positive length."
        )
    scale = HEAD_LENGTH_PX / head_length_px
    if scale > math.sqrt(_MAX_INPUT_PIXEL_COUNT / pixels.size):
        raise LimitError(
            f"Heads of {head_length_px:.2g} pixels would enlarge the image beyond "
            f"{_MAX_INPUT_PIXEL_COUNT:,} pixels; check the pixel size, or crop the image."
        )
    if scale == 1:
        return pixels.astype(np.float32)
    height, width = (max(round(side * scale), 1) for side in pixels.shape)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    image = cv2.resize(pixels.astype(np.float32), (width, height), interpolation=interpolation)
    return np.asarray(image, np.float32)


def normalize_image(image: Float32Array) -> Float32Array:
    """Return the network's input: the signed logarithm of the contrast to the local background.

    The unit of contrast is proportional to the image's own deviation, so the result is independent
    of the gain and the bit depth. Its lower limit keeps the noise of an empty field small.
    """
    height, width = image.shape
    binned_size = math.ceil(width / _BACKGROUND_BINNING), math.ceil(height / _BACKGROUND_BINNING)
    binned = cv2.resize(image, binned_size, interpolation=cv2.INTER_AREA)
    background = cv2.GaussianBlur(binned, (0, 0), _BACKGROUND_SIGMA_PX / _BACKGROUND_BINNING)
    contrast = np.asarray(cv2.resize(background, (width, height)), np.float32)
    np.subtract(image, contrast, out=contrast)
    unit = 2 * max(
        cv2.norm(contrast, cv2.NORM_L1) / image.size,
        # With a few objects and no noise, the mean magnitude is close to 0.
        cv2.norm(contrast) / math.sqrt(image.size) / 4,
        _MIN_RELATIVE_CONTRAST * float(binned.mean()),
        1e-12,
    )
    magnitude = np.abs(contrast)
    magnitude *= 1 / unit
    magnitude += 1
    return np.asarray(np.copysign(np.log(magnitude, out=magnitude), contrast, out=contrast))


def _assemble_map(channels: Float32Array, shape: tuple[int, int]) -> Float32Array:
    """Interleave (2, 2, height, width) channels into one map, and crop it to `shape`."""
    interleaved = np.empty((2 * channels.shape[2], 2 * channels.shape[3]), np.float32)
    for row, column in np.ndindex(2, 2):
        interleaved[row::2, column::2] = channels[row, column]
    return interleaved[: shape[0], : shape[1]]


def _find_peaks(values: Float32Array, min_value: float) -> NDArray[np.intp]:
    """Return the (n, 2) x and y of the local maxima of a map, by descending value."""
    is_peak = (values >= cv2.dilate(values, np.ones((3, 3), np.uint8))) & (values >= min_value)
    y, x = np.divmod(np.flatnonzero(is_peak), values.shape[1])
    return np.column_stack([x, y])[np.argsort(-values[y, x], kind="stable")]


def _suppress_duplicates(xy_px: FloatArray) -> BoolArray:
    """Return which (n, 2) points are not within `_MIN_HEAD_DISTANCE_PX` of an earlier one."""
    is_kept = np.ones(len(xy_px), np.bool_)
    is_kept[KDTree(xy_px).query_pairs(_MIN_HEAD_DISTANCE_PX, output_type="ndarray")[:, 1]] = False
    return is_kept


def _create_session(path: Path) -> Any:
    # The import takes long, and most commands do not need it.
    import onnxruntime

    if not path.is_file():
        raise FileFormatError(f"There is no model file {path}; check the path.")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_SEVERITY_FATAL
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        raise FileFormatError(
            f"{path} is not a model that ONNX Runtime can load; specify an ONNX file."
        ) from error
    if not MODEL_METADATA.items() <= session.get_modelmeta().custom_metadata_map.items():
        raise FileFormatError(
            f"{path} is not a whole-cell model; specify one that livetrack's training wrote."
        )
    return session
