"""The painted image and overlay, and the data and text that the window displays."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from PySide6.QtGui import QImage, QPainter

from livetrack.stream.messages import ImageMessage, TracksMessage
from livetrack.stream.publisher import Publisher
from livetrack.stream.settings import EPHEMERAL_ENDPOINT, StreamSettings
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.pixel_size import PixelSizeFields
from livetrack.viewer.display_frame import CellPositions, DisplayFrame, ImageLayer
from livetrack.viewer.labels import format_message
from livetrack.viewer.live.connection import StreamConnection
from livetrack.viewer.widgets.image_view import ImageView

FIRST_TRACK_ID = 1000


def build_display_frame(paths_px, pixels, stage_positions_um=None, roi_px=(0, 0), binning=1):
    """Build the last frame of `paths_px`, which has shape (frames, cells, 2), at 60 fps."""
    track_ids = np.arange(paths_px.shape[1]) + FIRST_TRACK_ID
    grades = (track_ids % 4 + 1).astype(np.uint8)
    stage_positions_um = stage_positions_um or [(0, 0)] * len(paths_px)
    history = tuple(
        CellPositions(index, index / 60, track_ids, xy_px, grades, stage_positions_um[index])
        for index, xy_px in enumerate(paths_px)
    )
    layer = ImageLayer.from_roi(pixels, roi_px, binning)
    return DisplayFrame(history, um_per_px=0.5, box_px=layer.box_px, image=layer)


@pytest.fixture
def view(qtbot):
    view = ImageView()
    qtbot.addWidget(view)
    view.resize(960, 720)
    view.show()
    return view


def read_screen_pixels(view):
    image = view.viewport().grab().toImage().convertToFormat(QImage.Format.Format_RGBX8888)
    pixels = np.array(image.constBits()).reshape(image.height(), image.width(), 4)
    return pixels[..., :3].astype(int)


def test_overlay_covers_no_head_or_label_with_hundred_cells(view):
    rng = np.random.default_rng(0)
    start_px, end_px = rng.uniform((20, 20), (620, 400), (2, 100, 2))
    paths_px = np.linspace(start_px, end_px, 60)
    view.show_frame(build_display_frame(paths_px, rng.integers(0, 255, (480, 640), np.uint8)))
    style = view.overlay_style
    view.overlay_style = replace(style, show_cells=False, show_trajectories=False)
    pixels_without_overlay = read_screen_pixels(view)
    view.overlay_style = replace(style, show_cells=True, show_trajectories=True, show_ids=True)
    is_covered = (read_screen_pixels(view) != pixels_without_overlay).any(axis=2)
    assert is_covered.mean() > 0.05

    overlay = view.build_overlay()
    heads = [view.map_to_screen(*xy_px).toPoint() for xy_px in paths_px[-1]]
    half_length = int(overlay.radius / 2)
    for head in heads:
        rows = slice(head.y() - half_length, head.y() + half_length)
        columns = slice(head.x() - half_length, head.x() + half_length)
        assert not is_covered[rows, columns].any()
    paint_device = QImage(8, 8, QImage.Format.Format_RGB32)
    with QPainter(paint_device) as painter:
        label_rects = overlay.compute_label_rects(painter)
    assert len(label_rects) > 70
    assert not any(a.intersects(b) for a, b in combinations(label_rects.values(), 2))
    margin = round(overlay.radius) + 2
    for track_id, rect in label_rects.items():
        assert rect.adjusted(-margin, 0, margin, 0).contains(heads[track_id - FIRST_TRACK_ID])


def test_overlay_centres_ring_on_head_with_roi_and_binning(view):
    pixels = np.zeros((60, 80), np.uint16)
    pixels[20:22, 30:32] = 4000
    xy_px = 100 + (30.5 + 0.5) * 2 - 0.5, 40 + (20.5 + 0.5) * 2 - 0.5
    view.show_frame(build_display_frame(np.array([[xy_px]]), pixels, roi_px=(100, 40), binning=2))
    screen_pixels = read_screen_pixels(view)[:600]
    head_centre = np.argwhere(screen_pixels.min(axis=2) > 200).mean(axis=0)
    ring_centre = np.argwhere(screen_pixels[..., 0] - screen_pixels[..., 2] > 100).mean(axis=0)
    assert ring_centre == pytest.approx(head_centre, abs=1.5)


def test_trajectories_compensate_for_stage_motion():
    stationary_cell_px = np.array([[(100.0, 50)], [(80, 50)], [(60, 50)]])
    pixels = np.zeros((99, 99), np.uint8)
    frame = build_display_frame(stationary_cell_px, pixels, [(0, 0), (10, 0), (20, 0)])
    assert frame.get_trajectories(frame.cells.id, 1, 9).tolist() == [[[60, 50]] * 3]


def test_average_path_removes_beat():
    t_s = np.arange(120) / 60
    paths_px = np.column_stack([100 * t_s, 8 * np.sin(2 * np.pi * 12 * t_s)])[:, None]
    frame = build_display_frame(paths_px, np.zeros((99, 99), np.uint8))
    path_px, average_px = frame.compute_paths(FIRST_TRACK_ID, smoothing_s=1 / 6)
    assert np.array_equal(path_px, paths_px[:, 0])
    assert np.abs(average_px[:, 1]).max() < 1e-9


def build_tracks_message(frame_index):
    """Build a message whose only cell has x equal to `frame_index`."""
    return TracksMessage(
        frame=frame_index,
        t_s=frame_index / 60,
        dropped=0,
        latency_ms=0,
        id=[7],
        x_px=[frame_index],
        y_px=[0],
        grade=["a"],
        coasting=[False],
    )


def build_image_message(frame_index):
    """Build a message whose only pixel equals `frame_index`."""
    return ImageMessage(
        frame=frame_index,
        t_s=frame_index / 60,
        roi_px=(0, 0),
        binning=1,
        um_per_px=1,
        stage_um=(0, 0),
        bit_depth=8,
        exposure_ms=None,
        channel=None,
        uncertain=False,
        shape=(1, 1),
        dtype="uint8",
        data=bytes([frame_index]),
    )


@pytest.mark.parametrize("seed", range(5))
def test_connection_pairs_image_with_same_frame_despite_reordering(seed):
    rng = np.random.default_rng(seed)
    arrivals = [
        (index, build_tracks_message(index))
        for index in range(100)
        if index == 98 or rng.random() < 0.9
    ]
    arrivals += [
        (index + rng.uniform(-1, 1), build_image_message(index)) for index in range(0, 100, 2)
    ]
    with Publisher(StreamSettings(endpoint=EPHEMERAL_ENDPOINT)) as idle_publisher:
        connection = StreamConnection(idle_publisher.endpoint)
        connection.close()
    for _, message in sorted(arrivals, key=lambda arrival: arrival[0]):
        connection.handle_message(message)
        if (frame := connection.get_display_frame()) is not None:
            assert frame.image.pixels[0, 0] == frame.cells.xy_px[0, 0]
    assert connection.get_display_frame().cells.frame == 98


def test_pixel_size_fields_isolate_objectives_and_camera_modes(view, preferences):
    preferences.store_pixel_size("small", "10x", 1.1)
    preferences.store_pixel_size("small", "20x", 0.55)
    dialog = FormDialog(view, "", "", "")
    fields = PixelSizeFields(dialog, preferences, "small", print)
    assert fields.commit_calibration() == ("20x", 0.55)
    fields.objective_combo.setCurrentText("10x")
    assert fields.pixel_size_edit.get_value() == 1.1
    fields.objective_combo.setCurrentText("40x")
    assert fields.pixel_size_edit.get_value() is None
    assert PixelSizeFields(dialog, preferences, "large", print).pixel_size_edit.get_value() is None


def test_format_message_replaces_parameter_names():
    assert format_message("clip.avi: specify `um_per_px`.") == "clip.avi: specify the pixel size."
    assert format_message("`fps` must be positive.") == "The frame rate must be positive."
