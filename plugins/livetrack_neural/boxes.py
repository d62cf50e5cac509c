"""Detection with a model that outputs bounding boxes."""

import numpy as np

from livetrack.errors import ConfigurationError
from livetrack.plugin import Detections, Frame, Model
from livetrack_neural.nms import suppress_non_maxima
from livetrack_neural.options import NeuralOptions
from livetrack_neural.patches import prepare_detector_image, scale_to_unit_range
from livetrack_neural.yolo import CandidateBoxes, YoloModel


class BoxDetector:
    """A YOLO export, or a native model with that layout.

    Args:
        model: The ONNX model.
        options: Thresholds and class names.
        head_um: Head length, to which a native model's input is scaled.
    """

    def __init__(self, model: Model, options: NeuralOptions, head_um: float) -> None:
        self._options = options
        self._head_um = head_um
        self._yolo = YoloModel(model, options.classes)
        class_names = self._yolo.names
        cell_names = [name.lower() for name in options.cells]
        self._is_cell_class = np.isin(class_names, cell_names) | (len(class_names) == 1)
        if len(class_names) > 1 and (unknown_names := set(cell_names) - set(class_names)):
            raise ConfigurationError(
                f"{model.path} has no class {min(unknown_names)!r}; set plugins.neural.cells to "
                f"one or more of: {', '.join(class_names):.200}."
            )
        # Compile the kernel before the first frame.
        self._suppress_boxes(CandidateBoxes(np.ones((1, 4)), np.ones(1), np.zeros(1, np.int64)))

    def detect_boxes(self, frame: Frame) -> Detections:
        """Return the objects whose centres are inside the frame."""
        capture = frame.capture
        is_native = bool(self._yolo.head_px)
        head_px = self._head_um / capture.um_per_image_px
        image = prepare_detector_image(frame) if is_native else scale_to_unit_range(frame)
        boxes = self._yolo.predict_boxes(image, head_px, self._options.confidence)
        boxes = self._suppress_boxes(boxes)
        xy_px, size_px = boxes.xywh[:, :2], boxes.xywh[:, 2:]
        frame_size_px = np.array(frame.pixels.shape[::-1])
        edge_distance_px = np.minimum(xy_px + 0.5, frame_size_px - 0.5 - xy_px).min(axis=1)
        # The native network mistakes bright objects that the edge truncates for heads.
        is_inside = edge_distance_px >= (head_px / 3 if is_native else 0)
        return Detections.of(
            capture.image_to_sample(xy_px[is_inside]),
            confidence=(boxes.score * self._is_cell_class[boxes.class_index])[is_inside],
            size_um=size_px[is_inside] * capture.um_per_image_px,
        )

    def _suppress_boxes(self, boxes: CandidateBoxes) -> CandidateBoxes:
        """Reduce each group of overlapping boxes to one."""
        xywh = np.ascontiguousarray(boxes.xywh)
        score_order = np.argsort(-boxes.score, kind="stable")
        x_order = np.argsort(xywh[:, 0], kind="stable")
        maxima, group = np.unique(
            suppress_non_maxima(xywh, score_order, x_order, self._options.overlap),
            return_inverse=True,
        )
        if self._yolo.head_px:
            # The native network predicts a head from every nearby cell of its output grid, and
            # the weighted mean of those boxes has less jitter than the maximum.
            weight = (boxes.score - self._options.confidence + 1e-3) ** 2
            sums = np.column_stack([np.bincount(group, weight * column) for column in xywh.T])
            xywh = sums / np.bincount(group, weight)[:, None]
        else:
            xywh = xywh[maxima]
        return CandidateBoxes(xywh, boxes.score[maxima], boxes.class_index[maxima])
