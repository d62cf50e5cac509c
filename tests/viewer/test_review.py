"""End-to-end tests of the review page."""

import av
import numpy as np
import pytest
from PySide6.QtCore import Qt

from livetrack.acquire.files import open_recording
from livetrack.analysis import analyze
from livetrack.analysis.datasets import analyse_video
from livetrack.analysis.jobs import ReadOptions
from livetrack.motility.grades import GRADES
from livetrack.pipeline.preset import load_preset
from livetrack.store.results import ResultsReader
from livetrack.viewer.dialogs.video import VideoDialog
from livetrack.viewer.samples.sample_page import SamplePage
from tests.support.candidates import CANDIDATE_POSITIONS_PX, write_candidate_run
from tests.support.datasets import SMALL_SCENE, read_csv_rows, write_run


def test_video_analysis_matches_analyze_on_visem_clip(driver, data, tmp_path, preferences):
    clip = data / "visem/clips/11.mp4"
    driver.drop_path(clip)
    dialog = driver.wait_for_dialog(VideoDialog)
    assert float(dialog.read_fields.fps_edit.text()) == pytest.approx(49, abs=1)
    driver.click_button(dialog.confirm_button)
    driver.wait_until(dialog.error_label.isVisible)
    driver.type_text(dialog.read_fields.pixel_size_fields.objective_combo.lineEdit(), "40x")
    driver.type_text(dialog.read_fields.pixel_size_fields.pixel_size_edit, "0,5")
    driver.click_button(dialog.confirm_button)

    driver.click_button(driver.wait_for_page(SamplePage).field_panel.open_button)
    page = driver.wait_for_review_page()
    driver.save_file(page, page.save_buttons["tables"], tmp_path)
    [tables_directory] = tmp_path.glob("* tables")
    analyze(clip, tmp_path / "expected", um_per_px=0.5)
    for name in "tracks.csv", "points.csv":
        expected_text = (tmp_path / "expected" / name).read_text()
        assert (tables_directory / name).read_text() == expected_text
    assert preferences.get_pixel_sizes("640 × 480 images") == {"40x": 0.5}

    with open_recording(clip, um_per_px=0.5) as recording:
        expected_pixels = {
            frame.index: frame.pixels for frame in recording.frames() if frame.index % 100 == 0
        }
    for index in 300, 100:
        page.player.slider.setValue(index)
        driver.wait_until(lambda: page.player.is_up_to_date)
        frame = page.image_panel.image_view.display_frame
        assert frame.cells.frame == index
        assert np.array_equal(frame.image.pixels, expected_pixels[index])


def test_review_marks_first_frame_and_shows_speed_that_matches_grade(driver, data, tmp_path):
    read_options = ReadOptions(um_per_px=0.5)
    dataset = analyse_video(data / "visem/clips/12.mp4", read_options, load_preset(), tmp_path)
    driver.drop_path(dataset.directory)
    page = driver.wait_for_review_page()
    frame = page.image_panel.image_view.display_frame
    assert frame.cells.frame == 0
    assert len(frame.cells.id) == pytest.approx(28, abs=3)
    pixels = frame.image.pixels
    columns, rows = frame.cells.xy_px.round().astype(int).clip(0, (639, 479)).T
    assert (pixels[rows, columns] > 1.3 * np.median(pixels)).all()  # Each ring is on a head.
    driver.save_screenshot("26 first frame")
    speed_ranges_um_s = {"a": (25, np.inf), "b": (5, 25), "c": (0, 25)}
    rows = [row for row in page.track_table.rows if row["forward_um_s"] and row["grade"] != "d"]
    assert any(row["grade"] == "a" and row["vsl_um_s"] < 5 for row in rows)
    for row in rows:
        low_um_s, high_um_s = speed_ranges_um_s[row["grade"]]
        assert low_um_s <= row["forward_um_s"] <= high_um_s
    model = page.track_table.model()
    durations = {model.index(row, 3).data() for row in range(model.rowCount())}
    assert "0.0" not in durations
    assert "10.0" in durations


def test_corrections_update_results_and_are_logged_and_reversible(driver, tmp_path):
    run_directory = write_run(tmp_path / "run", SMALL_SCENE, 2, record=True)
    driver.drop_path(run_directory)
    page = driver.wait_for_review_page()
    view = page.image_panel.image_view
    original_tracks = (run_directory / "tracks.csv").read_text()

    def wait_for_cell_count():
        driver.wait_until(lambda: not page.is_busy and page.player.is_up_to_date)
        cell_count = page.summary["cells_counted"]
        assert cell_count == ResultsReader(run_directory).summary["cells_counted"]
        return cell_count

    initial_count = wait_for_cell_count()
    page.player.slider.setValue(60)
    wait_for_cell_count()
    cells = view.display_frame.cells
    immotile_row = np.flatnonzero(cells.grade == GRADES.index("d"))[0]
    immotile_id = cells.id[immotile_row]
    driver.click_image(view, *cells.xy_px[immotile_row])
    [selected_index] = page.track_table.selectionModel().selectedRows()
    assert selected_index.data() == str(immotile_id)
    driver.click_button(page.corrections.classification_button)
    assert wait_for_cell_count() == pytest.approx(initial_count - 1, abs=0.15)
    assert immotile_id not in view.display_frame.cells.id

    driver.toggle_checkbox(page.image_panel.layer_checkboxes["debris"])
    debris = view.display_frame.debris
    driver.click_image(view, *debris.xy_px[debris.id != immotile_id][0])
    assert page.corrections.classification_button.text() == "Restore as a cell"
    driver.click_button(page.corrections.classification_button)
    restored_count = wait_for_cell_count()
    assert initial_count - 0.9 < restored_count < initial_count + 0.15

    x_px = max(np.arange(10, 300, 10.0), key=lambda x: cells.compute_distances_px(x, 120).min())
    driver.click_button(page.corrections.add_button)
    driver.click_image(view, x_px, 120)
    assert wait_for_cell_count() == pytest.approx(restored_count + 1)
    assert view.display_frame.cells.compute_distances_px(x_px, 120).min() < 1

    driver.click_button(page.close_button)
    driver.drop_path(run_directory)
    page = driver.wait_for_review_page()
    assert page.corrections.correction_list.count() == 3
    for _ in range(3):
        driver.click_button(page.corrections.undo_button)
        wait_for_cell_count()
    assert (run_directory / "tracks.csv").read_text() == original_tracks
    log_rows = read_csv_rows(run_directory / "review_log.csv")
    assert {row["user"] for row in log_rows} == {"AB"}
    verbs = [row["change"].split()[0] for row in log_rows]
    assert verbs == ["Excluded", "Restored", "Added", "Undid:", "Undid:", "Undid:"]

    driver.save_file(page, page.save_buttons["video"], tmp_path / "tracked.mp4")
    with av.open(tmp_path / "tracked.mp4") as video:
        assert sum(1 for _ in video.decode()) == 80


def test_playback_matches_tables_for_dense_run_without_pixels(driver, tmp_path):
    scene = SMALL_SCENE.model_copy(update={"cells": 100, "width_px": 640, "height_px": 480})
    run_directory = write_run(tmp_path / "run", scene, 1.5)
    driver.drop_path(run_directory)
    page = driver.wait_for_review_page()
    view = page.image_panel.image_view
    table = page.track_table
    assert "Only the trails" in page.banner.get_text()
    assert not page.save_buttons["video"].isEnabled()
    driver.press_key(Qt.Key.Key_Space)
    driver.wait_until(lambda: view.display_frame.cells.frame == 59)
    assert view.display_frame.image is None

    table.sortByColumn(4, Qt.SortOrder.DescendingOrder)
    velocities = [row["vcl_um_s"] for row in table.rows]
    measured = [velocity for velocity in velocities if velocity is not None]
    missing_count = len(velocities) - len(measured)
    assert velocities == sorted(measured, reverse=True) + [None] * missing_count
    table.selectRow(0)
    driver.wait_until(lambda: page.player.is_up_to_date)
    cells = view.display_frame.cells
    assert view.overlay_style.selected_id == table.rows[0]["track_id"]
    assert view.overlay_style.selected_id in cells.id

    points = np.concatenate(list(ResultsReader(run_directory).read_points()))
    stored_px = {
        point["track_id"]: (point["x_px"], point["y_px"])
        for point in points[points["frame"] == cells.frame]
    }
    drawn_px = dict(zip(cells.id, cells.xy_px, strict=True))
    assert len(stored_px) > 80
    assert stored_px.keys() <= drawn_px.keys() <= {row["track_id"] for row in table.rows}
    for track_id, xy_px in stored_px.items():
        assert np.allclose(drawn_px[track_id], xy_px, atol=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [("notes.mp4", "is not a recording"), ("summary.json", "not as livetrack wrote")],
)
def test_start_page_shows_error_for_unreadable_path(driver, tmp_path, name, message):
    (tmp_path / name).write_text("some notes")
    driver.drop_path(tmp_path if name == "summary.json" else tmp_path / name)
    assert message in driver.wait_until(driver.window.start_page.banner.get_text)
    assert driver.window.start_page.isVisible()


def test_operator_confirms_and_rejects_candidates(driver, tmp_path):
    driver.drop_path(write_candidate_run(tmp_path / "run"))
    page = driver.wait_for_review_page()
    view, panel = page.image_panel.image_view, page.corrections.candidate_panel
    driver.wait_until(lambda: page.player.is_up_to_date)
    assert view.display_frame.candidates.id.tolist() == [1, 3]
    assert view.display_frame.debris.id.tolist() == [0, 2]

    driver.click_image(view, *CANDIDATE_POSITIONS_PX[3])
    driver.wait_until(lambda: panel.isVisible() and panel.confirm_button.isEnabled())
    driver.click_button(panel.confirm_button)
    driver.wait_until(lambda: page.summary["candidate_count"] == 1 and page.player.is_up_to_date)
    assert page.summary["cells_counted"] == pytest.approx(1)
    assert view.display_frame.cells.id.tolist() == [3]

    panel.candidate_list.setCurrentRow(0)
    driver.wait_until(lambda: view.display_frame.cells.frame == 5)
    driver.wait_until(panel.reject_button.isEnabled)
    driver.click_button(panel.reject_button)
    driver.wait_until(lambda: not page.summary["candidate_count"])
    assert not panel.isVisible()
    corrections = {(entry["action"], entry["track_id"]) for entry in page.summary["corrections"]}
    assert corrections == {("restored", 3), ("excluded", 1)}
    changes = [row["change"] for row in read_csv_rows(tmp_path / "run" / "review_log.csv")]
    assert changes == ["Confirmed candidate 3", "Rejected candidate 1"]
