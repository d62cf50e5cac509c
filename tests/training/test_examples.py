import cv2
import numpy as np
import pytest

from livetrack.detect.cells.network import OUTPUT_STRIDE
from livetrack.errors import FileFormatError
from livetrack.training.examples import (
    EXAMPLE_SIDE_PX,
    LabelledImage,
    RenderedHeads,
    TargetMap,
    build_rendered_example,
    crop_labelled_images,
)
from livetrack.training.rendering import render_examples
from livetrack.training.videos import read_videos


def test_render_examples_depends_on_seed_and_not_on_process_count():
    examples = render_examples(12, seed=3)
    for array, parallel in zip(examples, render_examples(12, 3, process_count=2), strict=True):
        assert np.isfinite(array).all()
        np.testing.assert_array_equal(array, parallel)
    assert not np.array_equal(examples.images[0], render_examples(1, seed=4).images[0])


def test_rendered_head_targets_are_on_contrast():
    images, targets = render_examples(30, seed=0)
    magnitude = np.abs(images[:, 0, ::OUTPUT_STRIDE, ::OUTPUT_STRIDE].astype(float))
    assert magnitude[targets[:, TargetMap.HEAD] > 0].mean() > 3 * np.median(magnitude)


def test_targets_encode_touching_heads_and_omit_invisible_ones():
    xy_px = np.array([[40.3, 70.8], [45.1, 71.4], [100.0, 20.0], [-3.0, 50.0]])
    heads = RenderedHeads(
        xy_px=xy_px,
        direction_rad=np.array([0, np.pi / 2, 0, 0]),
        length_px=np.array([9.0, 12.0, 9.0, 9.0]),
        tail_visibility=np.array([1.0, 0.0, 1.0, 1.0]),
        is_visible=np.array([True, True, False, True]),
    )
    blank = np.zeros((EXAMPLE_SIDE_PX, EXAMPLE_SIDE_PX), np.float32)
    targets = build_rendered_example(blank, heads, blank).targets.astype(float)
    y, x = targets[TargetMap.HEAD].nonzero()
    values = targets[:, y, x]
    offsets = values[[TargetMap.OFFSET_X, TargetMap.OFFSET_Y]].T
    decoded_px = (np.column_stack([x, y]) + offsets + 0.5) * OUTPUT_STRIDE - 0.5
    np.testing.assert_allclose(decoded_px, xy_px[:2], atol=0.01)
    np.testing.assert_allclose(values[TargetMap.DIRECTION_Y], [0, 1], atol=0.01)
    np.testing.assert_allclose(9 * np.exp(values[TargetMap.LOG_LENGTH]), [9, 12], atol=0.01)
    assert values[TargetMap.ATTACHED_TAIL].tolist() == [1, 0]
    assert targets[TargetMap.BACKGROUND_WEIGHT, 10, 50] == 0


def test_crop_labelled_images_transforms_labels_with_pixels():
    pixels = np.full((300, 400), 100, np.uint8)
    heads_xy_px = np.array([[100, 80], [250, 200], [300, 90]])
    for xy_px in heads_xy_px.tolist():
        cv2.circle(pixels, xy_px, 6, 220, -1)
    cv2.circle(pixels, (150, 220), 6, 10, -1)
    labelled = LabelledImage(pixels, 18, heads_xy_px, np.array([[150, 220]]))
    images, targets = crop_labelled_images([labelled], 20, seed=0)
    contrast = images[:, 0, ::OUTPUT_STRIDE, ::OUTPUT_STRIDE]
    is_head = targets[:, TargetMap.HEAD] > 0
    assert is_head.sum() > 15
    assert contrast[is_head].min() > 2
    assert not targets[:, TargetMap.BACKGROUND_WEIGHT][np.abs(contrast) > 3].any()
    assert not targets[:, TargetMap.ATTRIBUTE_WEIGHT].any()


def test_read_videos_pairs_frames_with_labels(tmp_path):
    with pytest.raises(FileFormatError, match="no labelled video"):
        read_videos(tmp_path, 9)
    for name in ("clips", "labels"):
        (tmp_path / name).mkdir()
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    writer = cv2.VideoWriter(str(tmp_path / "clips/a.mp4"), codec, 30, (64, 48))
    for index in range(11):
        writer.write(np.full((48, 64, 3), 20 * index, np.uint8))
    writer.release()
    (tmp_path / "labels/a.csv").write_text("frame,track_id,class,x,y\n5,0,0,10,20\n5,1,1,30,40\n")
    (labelled,) = read_videos(tmp_path, 9)["a"]
    assert labelled.pixels.mean() == pytest.approx(100, abs=6)
    assert labelled.heads_xy_px.tolist() == [[10, 20]]
    assert labelled.ignored_xy_px.tolist() == [[30, 40]]
