"""Traces of images from a renderer that shares no code with livetrack, at known head positions."""

import cv2
import numpy as np
import pytest

from benchmarks.trials.flagella import BeatingCell, compute_head_centres, render_cells
from livetrack.core.frame import Capture
from livetrack.evaluate.flagella import measure_distances
from livetrack.flagellum.records import Heads, TracingInput
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.flagellum.tracer import FlagellumTracer

CELL = BeatingCell(20 + 40j, tail_direction_rad=0.1, beat_hz=20)
STRAIGHT = CELL._replace(tail_direction_rad=0, curvature_per_um=0)
SHAPE = 160, 192
CAPTURE = Capture(0.5)


def trace_images(images, lines_um, capture=CAPTURE, settings=None, direction_rad=np.nan):
    tracer = FlagellumTracer(settings or FlagellumSettings())
    count = len(lines_um)
    outputs = []
    for index, image in enumerate(images):
        heads_um = compute_head_centres(np.array([lines[index, :2] for lines in lines_um]))
        xy_um = np.column_stack([heads_um.real, heads_um.imag]) + capture.origin_um
        columns = np.full(count, 4.6), np.full(count, direction_rad), np.ones(count)
        heads = Heads(np.arange(count), xy_um, *columns)
        outputs.append(tracer.trace_frame(TracingInput(index, index / 150, image, capture, heads)))
    return outputs


def measure_errors(outputs, lines_um, track_id=0, origin_um=(0, 0)):
    """Return the mean distance and the length of each of a cell's traces, which must all exist."""
    errors_um, lengths_um = [], []
    for traces, line_um in zip(outputs, lines_um[track_id], strict=True):
        (row,) = np.flatnonzero(traces.id == track_id)
        true_um = np.column_stack([line_um.real, line_um.imag]) + origin_um
        errors_um += [*measure_distances(traces.xy_um[row, None], true_um[None])]
        lengths_um.append(traces.length_um[row])
    return np.array(errors_um), np.array(lengths_um)


@pytest.mark.parametrize("contrast", [-0.25, 0.25])
@pytest.mark.parametrize("um_per_px", [0.2, 0.5, 0.8])
def test_tracer_follows_dark_and_bright_tails_at_each_pixel_size(contrast, um_per_px):
    shape = tuple(round(side * 0.5 / um_per_px) for side in SHAPE)
    images, lines_um = render_cells([CELL], 8, shape, contrast=contrast, um_per_px=um_per_px)
    outputs = trace_images(images, lines_um, Capture(um_per_px))
    errors_um, lengths_um = measure_errors(outputs, lines_um)
    assert np.median(errors_um) < 0.15
    assert errors_um.max() < 0.5
    assert np.median(lengths_um) == pytest.approx(45, rel=0.1)
    steps_um = np.linalg.norm(np.diff(outputs[0].xy_um[0], axis=0), axis=1)
    np.testing.assert_allclose(steps_um, 1, atol=0.03)
    assert not outputs[0].is_truncated[0]


def test_tracer_returns_sample_coordinates_for_binned_16_bit_region():
    images, lines_um = render_cells([CELL], 2, SHAPE)
    capture = Capture(0.25, roi_px=(40, 80), binning=2, stage_um=(5000.0, -300.0))
    outputs = trace_images([image.astype(np.uint16) * 200 for image in images], lines_um, capture)
    assert measure_errors(outputs, lines_um, origin_um=capture.origin_um)[0].max() < 0.2


def test_tracer_continues_both_tails_through_crossing():
    cells = [STRAIGHT, STRAIGHT._replace(neck_um=30 + 22j, tail_direction_rad=0.9)]
    images, lines_um = render_cells(cells, 5, SHAPE)
    outputs = trace_images(images, lines_um)
    for track_id in 0, 1:
        errors_um, lengths_um = measure_errors(outputs, lines_um, track_id)
        assert errors_um.max() < 0.2
        assert lengths_um.min() > 40


def test_tracer_ends_traces_that_run_along_each_other():
    cells = [STRAIGHT, STRAIGHT._replace(neck_um=84 + 40j, tail_direction_rad=np.pi)]
    (traces,) = trace_images(*render_cells(cells, 1, SHAPE))
    assert traces.length_um == pytest.approx([32, 32], abs=3)
    assert traces.is_truncated.all()


def test_tracer_marks_trace_that_reaches_image_edge_or_maximum_length():
    images, lines_um = render_cells([STRAIGHT], 1, SHAPE)
    (at_edge,) = trace_images([images[0][:, :100]], lines_um)
    (at_limit,) = trace_images(images, lines_um, settings=FlagellumSettings(max_length_um=30))
    for traces in at_edge, at_limit:
        assert traces.length_um == pytest.approx([30], abs=2)
        assert traces.is_truncated.all()


def test_tracer_bridges_short_gap_and_omits_defocused_tip():
    images, lines_um = render_cells([STRAIGHT], 4, SHAPE)
    clear = trace_images(images, lines_um)
    for image in images:
        image[70:90, 64:74] = image[:20, 64:74]
        noise = image[:40, 100:].astype(float) - 110
        image[60:100, 100:] = cv2.GaussianBlur(image, (0, 0), 8)[60:100, 100:] + noise
    outputs = trace_images(images, lines_um)
    errors_um, lengths_um = measure_errors(outputs, lines_um)
    assert errors_um.max() < 0.25
    np.testing.assert_allclose(lengths_um, 30, atol=4)
    assert outputs[0].confidence[0] < clear[0].confidence[0]


def test_tracer_follows_tail_whose_polarity_changes():
    (dark,), lines_um = render_cells([STRAIGHT], 1, SHAPE)
    dark[:, 80:] = 220 - dark[:, 80:]
    errors_um, lengths_um = measure_errors(trace_images([dark], lines_um), lines_um)
    assert errors_um[0] < 0.5
    assert lengths_um[0] > 40


def test_tracer_uses_network_direction_and_then_previous_trace_to_choose_between_lines():
    cells = [STRAIGHT._replace(neck_um=50 + 40j, length_um=20)]
    cells.append(cells[0]._replace(neck_um=45.4 + 40j, tail_direction_rad=np.pi))
    images, lines_um = render_cells(cells, 1, SHAPE)
    for direction_rad, expected_sign in (np.pi, 1), (0, -1):
        (traces,) = trace_images(images, lines_um[:1], direction_rad=direction_rad)
        assert np.sign(traces.xy_um[0, 10, 0] - 48) == expected_sign
    for first_cell, expected_sign in zip(cells, (1, -1), strict=True):
        first_images, _ = render_cells([first_cell], 1, SHAPE)
        outputs = trace_images(first_images + images, [lines_um[0][[0, 0]]])
        assert np.sign(outputs[1].xy_um[0, 10, 0] - 48) == expected_sign


def test_tracer_finds_nothing_without_tail_or_with_large_pixels():
    images, lines_um = render_cells([STRAIGHT._replace(length_um=1.5)], 40, SHAPE)
    assert sum(len(traces.id) for traces in trace_images(images, lines_um)) == 0
    uniform_images = [np.zeros(SHAPE, np.uint8), np.full((16, 16), 255, np.uint8)]
    assert not any(len(traces.id) for traces in trace_images(uniform_images, lines_um))
    images, lines_um = render_cells([STRAIGHT], 1, (54, 64), um_per_px=1.5)
    assert not len(trace_images(images, lines_um, Capture(1.5))[0].id)


def test_tracer_keeps_whole_tail_if_unconfirmed_head_lies_on_it():
    (image,), _ = render_cells([STRAIGHT], 1, SHAPE)
    xy_um = np.array([[17.7, 40], [35, 40]])
    heads = Heads(np.arange(2), xy_um, np.full(2, 4.6), np.array([np.pi, np.nan]), np.ones(2))
    tracer = FlagellumTracer(FlagellumSettings())
    traces = tracer.trace_frame(TracingInput(0, 0.0, image, CAPTURE, heads))
    assert traces.id.tolist() == [0]
    assert traces.length_um[0] == pytest.approx(45, abs=3)
