"""A YOLOv8n detector and ByteTrack, as a peer for timing.

The network has the published architecture for one class, with random weights, which take as long
as trained ones. The tracker is a vectorised ByteTrack (Zhang et al. 2022).
"""

import cv2
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from scipy.optimize import linear_sum_assignment

STRIDE_PX = 32
DISTRIBUTION_BIN_COUNT = 16
HIGH_SCORE = 0.5
MAX_LOST_FRAMES = 30


class GraphBuilder:
    """Adds YOLOv8's blocks to an ONNX graph. A tensor is a pair of its name and channel count."""

    def __init__(self):
        self.nodes, self.weights = [], []
        self._rng = np.random.default_rng(0)

    def add_node(self, operator, inputs, output_count=1, **attributes):
        outputs = [f"t{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0] if output_count == 1 else outputs

    def add_weight(self, values):
        self.weights.append(numpy_helper.from_array(np.float32(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add_convolution(self, tensor, channel_count, size=3, stride=1, *, has_activation=True):
        name, input_count = tensor
        shape = channel_count, input_count, size, size
        weight = self.add_weight(self._rng.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        inputs = [name, weight, self.add_weight(self._rng.normal(0, 0.5, channel_count))]
        name = self.add_node("Conv", inputs, strides=[stride] * 2, pads=[size // 2] * 4)
        if has_activation:
            name = self.add_node("Mul", [name, self.add_node("Sigmoid", [name])])
        return name, channel_count

    def add_concatenation(self, tensors):
        names, channel_counts = zip(*tensors, strict=True)
        return self.add_node("Concat", names, axis=1), sum(channel_counts)

    def add_c2f(self, tensor, channel_count, depth=1, *, has_shortcut=False):
        half_count = channel_count // 2
        name, _ = self.add_convolution(tensor, channel_count, 1)
        parts = [(x, half_count) for x in self.add_node("Split", [name], 2, axis=1, num_outputs=2)]
        for _ in range(depth):
            name, _ = self.add_convolution(self.add_convolution(parts[-1], half_count), half_count)
            name = self.add_node("Add", [name, parts[-1][0]]) if has_shortcut else name
            parts.append((name, half_count))
        return self.add_convolution(self.add_concatenation(parts), channel_count, 1)

    def add_pyramid_pooling(self, tensor):
        parts = [self.add_convolution(tensor, tensor[1] // 2, 1)]
        for _ in range(3):
            name = self.add_node("MaxPool", [parts[-1][0]], kernel_shape=[5, 5], pads=[2] * 4)
            parts.append((name, parts[-1][1]))
        return self.add_convolution(self.add_concatenation(parts), tensor[1], 1)

    def add_upsampling(self, tensor):
        return self.add_node("Resize", [tensor[0], "", self.add_weight([1, 1, 2, 2])]), tensor[1]


def build_yolo_model():
    """Return YOLOv8n up to its box distributions and class scores, without their decoding."""
    builder = GraphBuilder()
    tensor = builder.add_convolution(("image", 3), 16, stride=2)
    levels = []
    for channel_count, depth in (32, 1), (64, 2), (128, 2), (256, 1):
        tensor = builder.add_convolution(tensor, channel_count, stride=2)
        tensor = builder.add_c2f(tensor, channel_count, depth, has_shortcut=True)
        levels.append(tensor)
    levels = [*levels[1:3], builder.add_pyramid_pooling(tensor)]
    for index in 1, 0:
        parts = [builder.add_upsampling(levels[index + 1]), levels[index]]
        levels[index] = builder.add_c2f(builder.add_concatenation(parts), levels[index][1])
    for index in 1, 2:
        finer = levels[index - 1]
        parts = [builder.add_convolution(finer, finer[1], stride=2), levels[index]]
        levels[index] = builder.add_c2f(builder.add_concatenation(parts), levels[index][1])
    outputs = []
    for level in levels:
        for channel_count in 4 * DISTRIBUTION_BIN_COUNT, 1:
            tensor = builder.add_convolution(builder.add_convolution(level, 64), 64)
            name, _ = builder.add_convolution(tensor, channel_count, 1, has_activation=False)
            outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, "height", "width"])
    graph = helper.make_graph(builder.nodes, "yolov8n", [image], outputs, builder.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def create_yolo_detector():
    """Return a function that runs the network on a grey image at full size, on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(build_yolo_model().SerializeToString(), options)

    def run_network(pixels):
        padded = np.pad(pixels, [(0, -side % STRIDE_PX) for side in pixels.shape])
        blob = cv2.dnn.blobFromImage(cv2.cvtColor(padded, cv2.COLOR_GRAY2RGB), 1 / 255)
        return session.run(None, {"image": blob})

    return run_network


class ByteTrack:
    """Tracks square boxes of one size. A steady-state Kalman filter predicts their centres."""

    def __init__(self, side_px):
        self._side_px = side_px
        self.xy_px = np.empty((0, 2))
        self._velocity_px = np.empty((0, 2))
        self._lost_counts = np.empty(0, int)

    def update_tracks(self, xy_px, scores):
        """Match the confident boxes first, and then the others to the remaining tracks."""
        self.xy_px += self._velocity_px
        self._lost_counts += 1
        is_unused = np.ones(len(xy_px), bool)
        for is_candidate, min_iou in (scores >= HIGH_SCORE, 0.2), (scores < HIGH_SCORE, 0.5):
            rows, columns = np.flatnonzero(self._lost_counts), np.flatnonzero(is_candidate)
            iou = self._compute_iou(self.xy_px[rows], xy_px[columns])
            pairs = linear_sum_assignment(iou, maximize=True)
            is_match = iou[pairs] >= min_iou
            rows, columns = rows[pairs[0][is_match]], columns[pairs[1][is_match]]
            innovation_px = xy_px[columns] - self.xy_px[rows]
            self.xy_px[rows] += 0.7 * innovation_px
            self._velocity_px[rows] += 0.1 * innovation_px
            self._lost_counts[rows] = 0
            is_unused[columns] = False
        new_xy_px = xy_px[is_unused & (scores >= HIGH_SCORE)]
        is_kept = self._lost_counts <= MAX_LOST_FRAMES
        self.xy_px = np.r_[self.xy_px[is_kept], new_xy_px]
        self._velocity_px = np.r_[self._velocity_px[is_kept], np.zeros_like(new_xy_px)]
        self._lost_counts = np.r_[self._lost_counts[is_kept], np.zeros(len(new_xy_px), int)]

    def _compute_iou(self, first_px, second_px):
        width, height = (
            np.maximum(self._side_px - abs(first_px[:, axis, None] - second_px[:, axis]), 0)
            for axis in range(2)
        )
        return width * height / (2 * self._side_px**2 - width * height)
