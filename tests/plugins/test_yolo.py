import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from livetrack.core.frame import Capture, Frame
from livetrack.daemon.daemon import Daemon
from livetrack.errors import InputError
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import load_preset
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from livetrack_neural.nms import suppress_non_maxima
from tests.plugin.models import write_constant_model, write_model
from tests.support.live import make_small_profile

RGB_SHAPE = [1, 3, 320, 320]
# x, y, width, height, and the scores for sperm, cluster and pinhead.
BOXES = [
    (100, 100, 10, 12, 0.9, 0, 0),
    (101, 100, 10, 12, 0.8, 0, 0),  # duplicate of the first head
    (200, 100, 30, 30, 0.3, 0.9, 0),  # cluster
    (250, 200, 5, 5, 0, 0, 0.7),  # pinhead
    (50, 200, 10, 10, 0.1, 0, 0),  # below the score threshold
    (50, 20, 10, 10, 0.9, 0, 0),  # in the letterbox margin
]


def build_preset(model_path, *assignments):
    return load_preset("human-neural", [f"plugins.neural.model={model_path}", *assignments])


def detect_objects(model_path, image, *assignments, capture=None):
    detector = create_component("detector", "neural", build_preset(model_path, *assignments))
    return detector.detect(Frame.of(0, 0.0, image, capture or Capture(1.0)))


def build_yolo_output(layout):
    """Return `BOXES` as the output tensor of YOLOv5, YOLOv8 or YOLO26."""
    rows = np.zeros((2100, 7))
    rows[: len(BOXES)] = BOXES
    if layout == "26":
        centres, sizes, scores = np.split(rows[:300], [2, 4], axis=1)
        corners = [centres - sizes / 2, centres + sizes / 2]
        return np.column_stack([*corners, scores.max(axis=1), scores.argmax(axis=1)])[None]
    if layout == "v8":
        return rows.T[None]
    return np.column_stack([rows[:, :4], np.full(2100, 0.95), rows[:, 4:] / 0.95])[None]


@pytest.mark.parametrize("layout", ["v5", "v8", "26"])
def test_detector_decodes_boxes_and_scores_only_cell_classes(tmp_path, layout):
    path = write_constant_model(tmp_path / "yolo.onnx", RGB_SHAPE, build_yolo_output(layout))
    image = np.zeros((480, 640), np.uint8)
    detections = detect_objects(path, image, capture=Capture(0.5, roi_px=(100, 0)))
    expected_xy_px = np.array([(300, 120), (500, 120), (600, 320)]) - 0.5
    assert detections.xy_um * 2 == pytest.approx(expected_xy_px)
    assert detections.size_um[0] == pytest.approx([10, 12])
    assert detections.confidence == pytest.approx([0.9, 0, 0])
    with_pinheads = detect_objects(path, image, 'plugins.neural.cells=["sperm", "pinhead"]')
    assert with_pinheads.confidence == pytest.approx([0.9, 0, 0.7])


def test_detector_reads_class_names_from_metadata(tmp_path):
    metadata = {"names": "{0: 'debris', 1: 'Sperm', 2: 'round cell'}"}
    output = build_yolo_output("v8")
    path = write_constant_model(tmp_path / "m.onnx", RGB_SHAPE, output, metadata=metadata)
    detections = detect_objects(path, np.zeros((480, 640), np.uint8))
    assert detections.confidence == pytest.approx([0, 0.9, 0])


@pytest.mark.parametrize("metadata", [{"end2end": "True"}, {"args": "{'nms': True}"}])
def test_detector_recognises_final_boxes_by_metadata(tmp_path, metadata):
    output = np.pad(build_yolo_output("26"), [(0, 0), (0, 700), (0, 0)])
    path = write_constant_model(tmp_path / "m.onnx", RGB_SHAPE, output, metadata=metadata)
    detections = detect_objects(path, np.zeros((480, 640), np.uint8))
    assert detections.xy_um[0] == pytest.approx([199.5, 119.5])
    assert detections.confidence == pytest.approx([0.9, 0, 0])


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [(np.s_[0, :, 4], 0.9, "All 300 boxes.*max_det"), (np.s_[0, 0, 5], 7, "reports class 7")],
)
def test_detector_rejects_truncated_or_unnamed_final_boxes(tmp_path, index, value, message):
    output = build_yolo_output("26")
    output[index] = value
    path = write_constant_model(tmp_path / "m.onnx", RGB_SHAPE, output)
    with pytest.raises(InputError, match=message):
        detect_objects(path, np.zeros((480, 640), np.uint8))


@pytest.mark.parametrize(
    ("metadata", "expected_scale"),
    [
        ({"imgsz": "[1280, 1280]"}, 2),
        ({"imgsz": "1280"}, 2),
        ({"imgsz": "[320, 1280]"}, 0.5),
        ({}, 1),
    ],
)
def test_detector_runs_dynamic_model_at_export_size(tmp_path, metadata, expected_scale):
    output = np.zeros((1, 5, 33_600))
    output[0, :, 0] = (600, 200, 20, 20, 0.9)
    path = write_constant_model(tmp_path / "m.onnx", ["n", 3, "h", "w"], output, metadata=metadata)
    detections = detect_objects(path, np.zeros((640, 640), np.uint8))
    assert detections.size_um == pytest.approx(np.full((1, 2), 20 / expected_scale))


@pytest.mark.parametrize(("shape", "dtype"), [((100, 400), np.uint8), ((900, 300), np.uint16)])
def test_detector_locates_spot_in_letterboxed_image(tmp_path, shape, dtype):
    y, x = np.indices((160, 160)).reshape(2, -1) + 0.5
    side = np.full_like(x, 20)
    boxes = np.stack([x, y, side, side])[None].astype(np.float32)
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["grey"], axes=[1]),
        helper.make_node("Reshape", ["grey", "flat"], ["score"]),
        helper.make_node("Concat", ["boxes", "score"], ["y"], axis=1),
    ]
    constants = {"boxes": boxes, "flat": np.array([1, 1, -1])}
    path = write_model(tmp_path / "m.onnx", nodes, [1, 3, 160, 160], constants)
    rows, columns = np.indices(shape)
    image = 250 * np.exp(-((columns - 230) ** 2 + (rows - 60) ** 2) / 200)
    detections = detect_objects(path, image.astype(dtype), "plugins.neural.confidence=0.7")
    assert detections.xy_um == pytest.approx(np.array([(230, 60)]), abs=max(shape) / 320)


@given(st.integers(0, 10_000), st.floats(0.05, 0.9))
def test_suppress_non_maxima_matches_opencv(seed, max_iou):
    rng = np.random.default_rng(seed)
    xywh = rng.uniform((0, 0, 3, 3), (100, 50, 40, 20), (80, 4))
    score = rng.random(80)
    maxima = suppress_non_maxima(xywh, np.argsort(-score), np.argsort(xywh[:, 0]), max_iou)
    corner_boxes = np.column_stack([xywh[:, :2] - xywh[:, 2:] / 2, xywh[:, 2:]])
    assert set(maxima) == set(cv2.dnn.NMSBoxes(corner_boxes.tolist(), score.tolist(), 0, max_iou))


@pytest.mark.parametrize(
    ("input_shape", "output", "metadata", "message"),
    [
        ([1, 320, 320, 3], np.zeros((1, 7, 2100)), {}, "is 1×320×320×3, not one grey or RGB"),
        ([1, 3, 10**5, 10**5], np.zeros((1, 7, 2100)), {}, "too large"),
        (RGB_SHAPE, np.zeros((1, 1000)), {}, "output is 1×1000, not 1×n×n"),
        (RGB_SHAPE, np.zeros((1, 4, 2100)), {}, "outputs 4 values per box"),
        (RGB_SHAPE, np.zeros((1, 300, 7)), {"end2end": "True"}, "nor 6 values per final box"),
        ([1, 3, 640, 640], np.zeros((1, 300, 7)), {}, "nor 6 values per final box"),
        (RGB_SHAPE, np.zeros((1, 6, 2100)), {"task": "obb"}, "its task is 'obb'"),
        (RGB_SHAPE, np.zeros((1, 6, 2100)), {"names": "['sperm']"}, "6 values per box, for 1 cl"),
        ([1, 3, "h", "w"], np.zeros((1, 7, 2100)), {"imgsz": "[99999, 99999]"}, "too large"),
        (RGB_SHAPE, np.full((1, 7, 2100), 5), {}, "scores are not between 0 and 1"),
        (RGB_SHAPE, np.zeros((1, 84, 2100)), {}, "80 classes and no names"),
        (RGB_SHAPE, np.zeros((1, 37, 2100)), {"names": "['sperm']"}, "37 values per box, for 1 cl"),
        (
            RGB_SHAPE,
            np.zeros((1, 6, 2100)),
            {"names": "['cat', 'dog']"},
            "no class 'sperm'.*cat, dog",
        ),
    ],
)
def test_daemon_rejects_unsuitable_model(tmp_path, input_shape, output, metadata, message):
    path = write_constant_model(tmp_path / "m.onnx", input_shape, output, metadata=metadata)
    run_directory = tmp_path / "run"
    with pytest.raises(InputError, match=message):
        Daemon(
            make_small_profile(), build_preset(path), endpoint=EPHEMERAL_ENDPOINT, out=run_directory
        )
    assert not run_directory.exists()
