"""Pre- and post-processing for detectors with the layout of a YOLOv5, YOLOv8 or YOLO26 export.

A *native* model is one that an earlier version of `livetrack neural train` wrote.
It has YOLOv8's layout and `head_px` metadata.
"""

import ast
import math
from typing import Literal, NamedTuple

import cv2
import numpy as np

from livetrack.errors import ConfigurationError, LimitError
from livetrack.plugin import Float32Array, FloatArray, IntArray, Model, format_shape

VISEM_CLASSES = ("sperm", "cluster", "pinhead")
_EXPECTED_MODEL = "a YOLO detector of upright boxes, with the layout of YOLOv5, YOLOv8 or YOLO26"
_PADDING_LEVEL = 114 / 255
_DEFAULT_SIDE_PX = 640
_MAX_STRIDE_PX = 32
_MAX_PIXEL_COUNT = 4096**2
_DEFAULT_FINAL_BOX_COUNT = 300
_FINAL_VALUE_COUNT = 6

type _Layout = Literal["rows", "columns", "end_to_end"]
"""A row (YOLOv5) or a column (YOLOv8) per candidate box, or a row per final box (YOLO26)."""


class CandidateBoxes(NamedTuple):
    """Scored bounding boxes, in image pixels."""

    xywh: FloatArray
    score: FloatArray
    class_index: IntArray
    """Index into `YoloModel.names`."""


class YoloModel:
    """A validated detection model.

    Args:
        model: The ONNX model.
        names: Class names that override those in the model's metadata.
    """

    def __init__(self, model: Model, names: tuple[str, ...] = ()) -> None:
        self._model = model
        shape = model.input_shape
        if len(shape) != 4 or shape[0] not in (1, None) or shape[1] not in (1, 3):
            raise model.build_mismatch_error(
                f"its input is {format_shape(shape)}, not one grey or RGB image", _EXPECTED_MODEL
            )
        if (task := model.metadata.get("task", "detect")) != "detect":
            raise model.build_mismatch_error(f"its task is {task!r:.40}", _EXPECTED_MODEL)
        export_height, export_width = self._read_export_shape()
        height, width = shape[2] or export_height, shape[3] or export_width
        self._channel_count = shape[1] or 1
        self._input_size = width, height
        self.head_px = self._read_metadata("head_px", float)
        """Head length that a native model requires, in an input of any size; otherwise None."""
        output = model.check_shapes(
            (1, self._channel_count, height, width), (1, None, None), _EXPECTED_MODEL
        )
        self._layout = self._detect_layout(output)
        names = names or tuple(map(str, (self._read_metadata("names", dict) or {}).values()))
        class_count = self._count_classes(self._get_box_rows(output), len(names))
        if not names and class_count > len(VISEM_CLASSES):
            raise ConfigurationError(
                f"{model.path} has {class_count} classes and no names; set plugins.neural.classes."
            )
        self.names = tuple(name.lower() for name in names or VISEM_CLASSES[:class_count])
        """Class names in lower case."""

    def predict_boxes(
        self, image: Float32Array, head_px: float, min_score: float
    ) -> CandidateBoxes:
        """Run the model, and return its boxes before suppression.

        Args:
            image: Grey image. Unless the model is native, its range must be 0..1.
            head_px: Head length in `image`.
            min_score: Minimum score of a returned box.
        """
        tensor, scale, offset_px = self._letterbox_image(image, head_px)
        rows = self._get_box_rows(self._model.run(tensor))
        if self._layout == "end_to_end":
            xywh, score, class_index = self._decode_final_boxes(rows, min_score)
        else:
            xywh, score, class_index = self._decode_candidates(rows, min_score)
        # YOLO's origin is the corner of the image; livetrack's is the centre of the first pixel.
        xywh = np.column_stack([(xywh[:, :2] - offset_px) / scale - 0.5, xywh[:, 2:] / scale])
        is_valid = np.isfinite(xywh).all(axis=1) & (xywh[:, 2:] > 0).all(axis=1)
        return CandidateBoxes(xywh[is_valid], score[is_valid], class_index[is_valid])

    def _decode_candidates(self, rows: Float32Array, min_score: float) -> CandidateBoxes:
        """Decode rows of centre, size, an optional objectness and a score per class."""
        scores = rows[:, -len(self.names) :]
        if rows.shape[1] == 5 + len(self.names):
            scores = scores * rows[:, 4:5]
        selected = np.flatnonzero(scores.max(axis=1) >= min_score)
        scores = scores[selected]
        return CandidateBoxes(
            rows[selected, :4].astype(float),
            scores.max(axis=1).astype(float),
            scores.argmax(axis=1),
        )

    def _decode_final_boxes(self, rows: Float32Array, min_score: float) -> CandidateBoxes:
        """Decode rows of left, top, right, bottom, score and class index."""
        selected = rows[rows[:, 4] >= min_score].astype(float)
        if len(selected) == len(rows):
            raise LimitError(
                f"All {len(rows):,} boxes that {self._model.path} can output score at least "
                f"{min_score:g}, so cells would be missed. Export it with a larger max_det, or "
                "raise plugins.neural.confidence."
            )
        class_index = selected[:, 5]
        if not np.isin(class_index, range(len(self.names))).all():
            raise ConfigurationError(
                f"{self._model.path} reports class {class_index.max():g}, but has only "
                f"{len(self.names)} class names; set plugins.neural.classes."
            )
        top_left, bottom_right = selected[:, :2], selected[:, 2:4]
        xywh = np.column_stack([(top_left + bottom_right) / 2, bottom_right - top_left])
        return CandidateBoxes(xywh, selected[:, 4], class_index.astype(np.int64))

    def _letterbox_image(
        self, image: Float32Array, head_px: float
    ) -> tuple[Float32Array, FloatArray, IntArray]:
        """Return the input tensor, and the image's scale and offset in it along x and y."""
        image_size = np.array(image.shape[::-1])
        scale = self.head_px / head_px if self.head_px else min(self._input_size / image_size)
        size = np.maximum(np.round(image_size * scale), 1).astype(np.int64)
        if np.prod(size, dtype=float) > _MAX_PIXEL_COUNT:
            raise LimitError(
                f"At this pixel size the network input would be {size[0]:,}×{size[1]:,} pixels, "
                f"which exceeds the limit of {_MAX_PIXEL_COUNT:,}. Check the pixel size, or crop "
                "the image."
            )
        if self.head_px:
            margin = -size % _MAX_STRIDE_PX
            padding_level = cv2.mean(image)[0]
            interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        else:
            margin = self._input_size - size
            padding_level = _PADDING_LEVEL
            interpolation = cv2.INTER_LINEAR
        offset_px = margin // 2
        left, top = offset_px
        right, bottom = margin - offset_px
        resized = cv2.resize(image, size.tolist(), interpolation=interpolation)
        padded = cv2.copyMakeBorder(
            resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(padding_level,)
        )
        return (
            np.broadcast_to(padded, (1, self._channel_count, *padded.shape)),
            size / image_size,
            offset_px,
        )

    def _get_box_rows(self, output: Float32Array) -> Float32Array:
        return np.asarray(output[0].T if self._layout == "columns" else output[0])

    def _detect_layout(self, output: Float32Array) -> _Layout:
        """Return the layout of `output`, from the metadata or else from its shape."""
        _, row_count, column_count = output.shape
        export_arguments = self._read_metadata("args", dict) or {}
        has_every_candidate = not (
            self._read_metadata("end2end", bool)
            or export_arguments.get("nms")
            or (row_count, column_count) == (_DEFAULT_FINAL_BOX_COUNT, _FINAL_VALUE_COUNT)
            or max(row_count, column_count) < math.prod(self._input_size) / _MAX_STRIDE_PX**2
        )
        if has_every_candidate:
            return "columns" if row_count < column_count else "rows"
        if column_count != _FINAL_VALUE_COUNT:
            raise self._model.build_mismatch_error(
                f"its output is {format_shape(output.shape)}, which is neither every candidate box "
                f"nor {_FINAL_VALUE_COUNT} values per final box",
                _EXPECTED_MODEL,
            )
        return "end_to_end"

    def _count_classes(self, rows: Float32Array, name_count: int) -> int:
        """Return the number of classes, after checking `rows` against it.

        Args:
            rows: The output for a test image, with one row per box.
            name_count: Number of class names, or 0 if they are unknown.
        """
        value_count = rows.shape[1]
        if self._layout == "end_to_end":
            class_count, scores = name_count or len(VISEM_CLASSES), rows[:, 4]
        else:
            # Only YOLOv5 has an objectness. In a column, a further value is a rotation angle.
            box_value_counts = (4,) if self._layout == "columns" else (5, 4)
            class_count, scores = name_count or value_count - box_value_counts[0], rows[:, 4:]
            if class_count < 1 or value_count - class_count not in box_value_counts:
                raise self._model.build_mismatch_error(
                    f"it outputs {value_count} values per box, for {max(class_count, 1)} classes",
                    _EXPECTED_MODEL,
                )
        if not np.all((scores >= -1e-3) & (scores <= 1 + 1e-3)):
            raise self._model.build_mismatch_error(
                "its scores are not between 0 and 1", _EXPECTED_MODEL
            )
        return class_count

    def _read_export_shape(self) -> tuple[int, int]:
        """Return the height and width at which the model was exported, for its dynamic axes."""
        sides_px = list((self._read_metadata("imgsz", dict) or {}).values())
        match sides_px or [self._read_metadata("imgsz", int)]:
            case [int(side_px)] if side_px > 0:
                return side_px, side_px
            case [int(height), int(width)] if min(height, width) > 0:
                return height, width
        return _DEFAULT_SIDE_PX, _DEFAULT_SIDE_PX

    def _read_metadata[T](self, key: str, value_type: type[T]) -> T | None:
        """Parse a metadata entry, which exporters write as a Python literal; None if invalid."""
        try:
            value = ast.literal_eval(self._model.metadata.get(key, "None")[:100_000])
        except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
            return None
        value = dict(enumerate(value)) if isinstance(value, list) else value
        return value if isinstance(value, value_type) else None
