"""A laboratory's day, with the mouse and the keyboard only.

To look at every screen, run it under `xvfb-run` with LIVETRACK_SCREENSHOTS set to a directory.
"""

import shutil
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pypdfium2
import pytest
import tifffile
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtPrintSupport import QPrintDialog
from PySide6.QtWidgets import QFileDialog, QLabel

from livetrack import lab
from livetrack.analysis import analyze
from livetrack.motility.grades import GRADES
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.video import VideoDialog
from livetrack.viewer.review.thresholds_dialog import ThresholdsDialog
from livetrack.viewer.samples.archive_page import ArchivePage
from livetrack.viewer.samples.batch_page import BatchPage
from livetrack.viewer.samples.comparison_page import ComparisonPage
from livetrack.viewer.samples.control_page import ControlPage
from livetrack.viewer.samples.letterhead_dialog import LetterheadDialog
from livetrack.viewer.samples.record_dialog import RecordDialog
from livetrack.viewer.samples.sample_page import SamplePage
from livetrack.viewer.samples.sightings_page import SightingsPage
from livetrack.viewer.session import OperatorDialog
from tests.support.datasets import SMALL_SCENE, read_csv_rows
from tests.viewer.driver import run_daemon_thread

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1"
CLIP_SCENE = Scene(cells=8, debris=0, width_px=200, height_px=160, fps=50)
CLIP_VOLUME_ML = 100 * 80 * 20 * 1e-12
"""Volume of a clip's field in a chamber of 20 µm."""


def write_video(path, **scene_values):
    """Write 0.8 s of a small scene as a TIFF that states its frame rate but not its pixel size."""
    scene = CLIP_SCENE.model_copy(update=scene_values)
    return write_images(path, np.array([frame.pixels for frame in Simulation(scene).frames(0.8)]))


def write_bead_video(path, bead_count):
    """Write separate beads of 4 µm. The simulator's beads vary in size, and can intersect."""
    image = np.full((CLIP_SCENE.height_px, CLIP_SCENE.width_px), 90, np.uint8)
    for index in range(bead_count):
        cv2.circle(image, (15 + 19 * index, 20 + 53 * index % 120), 4, 200, cv2.FILLED)
    noise = np.random.default_rng(0).normal(0, 2, (40, *image.shape))
    return write_images(path, (cv2.GaussianBlur(image, None, 1) + noise).astype(np.uint8))


def write_images(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, images, imagej=True, metadata={"axes": "TYX", "finterval": 0.02})
    return path


def fill_video_dialog(driver, **record_values):
    dialog = driver.wait_for_dialog(VideoDialog)
    fields = dialog.read_fields.pixel_size_fields
    driver.type_text(fields.objective_combo.lineEdit(), "20x")
    driver.type_text(fields.pixel_size_edit, 0.5)
    driver.fill_record(dialog, chamber="leja20", **record_values)
    return dialog


def read_pdf_pages(path):
    with closing(pypdfium2.PdfDocument(path)) as document:
        return [" ".join(page.get_textpage().get_text_range().split()) for page in document]


def list_changes(page):
    return [(operator, change) for _, operator, _, change in page.log_table.rows]


def select_rows(table, *rows):
    table.clearSelection()
    flags = table.selectionModel().SelectionFlag
    for row in rows:
        table.selectionModel().select(table.model().index(row, 0), flags.Select | flags.Rows)


def register_first_sample(driver):
    driver.click_button(driver.window.live_page.sample_panel.details_button)
    dialog = driver.wait_for_dialog(RecordDialog)
    driver.fill_record(dialog, name="S-101", subject_id="P 7", chamber="leja20", abstinence_days=3)
    driver.fill_record(dialog, volume_ml=35, ph="7,6", viscosity="normal", collected_at="soon")
    driver.click_button(dialog.confirm_button)
    assert "Type the collection time" in dialog.error_label.text()
    driver.fill_record(dialog, collected_at="0:00")
    driver.click_button(dialog.confirm_button)
    driver.wait_until(lambda: "35" in dialog.error_label.text())
    driver.save_screenshot("02 record", dialog)
    dialog.record_form.setCurrentIndex(1)
    driver.save_screenshot("03 observations", dialog)
    driver.fill_record(dialog, volume_ml=3.5, collected_at="")
    driver.confirm_dialog(dialog)


def correct_cells_of_last_field(driver):
    live_page = driver.window.live_page
    capture = live_page.sample_capture
    initial_count = capture.sample.summary["cells_counted"]
    driver.click_button(live_page.sample_panel.field_panel.open_button)
    page = driver.wait_for_review_page()
    assert driver.window.run_bar.stop_button.isVisible()
    assert page.player.time_label.text().startswith("Field 2,")
    view = page.image_panel.image_view
    cells = view.display_frame.cells
    first_px, second_px = cells.xy_px[cells.grade == GRADES.index("d")][:2]

    driver.click_image(view, *first_px)
    driver.click_button(page.corrections.classification_button)
    driver.wait_for_review_page()
    assert capture.sample.summary["cells_counted"] == pytest.approx(initial_count - 1, abs=0.3)
    motile_pct = capture.sample.summary["motile_pct"]
    driver.click_image(view, *second_px)
    driver.wait_until(page.corrections.grade_combo.isEnabled)
    driver.select_item(page.corrections.grade_combo, "c")
    driver.wait_for_review_page()
    assert capture.sample.summary["motile_pct"] > motile_pct
    driver.save_screenshot("06 field")
    driver.click_button(page.corrections.undo_button)
    driver.wait_for_review_page()
    assert capture.sample.summary["motile_pct"] == pytest.approx(motile_pct)
    assert page.corrections.correction_list.count() == 1
    driver.click_button(page.close_button)


def capture_first_sample(driver, tmp_path):
    live_page = driver.window.live_page
    register_first_sample(driver)
    driver.capture_field()
    aliquot_dialog = driver.wait_for_dialog(FormDialog)
    assert aliquot_dialog.windowTitle() == "Load the second aliquot"
    driver.qtbot.keyClick(aliquot_dialog.focusWidget(), Qt.Key.Key_Space)
    assert aliquot_dialog.isVisible()
    driver.save_screenshot("04 aliquot", aliquot_dialog)
    driver.confirm_dialog(aliquot_dialog)
    driver.move_to_next_field()
    driver.capture_field()
    assert [field.replicate for field in live_page.sample_capture.sample.fields] == [1, 2]
    driver.save_screenshot("05 live")
    correct_cells_of_last_field(driver)

    page = driver.finish_sample()
    labels = [label for label in page.findChildren(QLabel) if label.isVisible()]
    largest_label = max(labels, key=lambda label: label.font().pointSize())
    assert largest_label in page.headline.value_labels
    driver.save_screenshot("07 result")
    pages = read_pdf_pages(driver.save_file(page, page.output.save_button, tmp_path / "first.pdf"))
    for expected_text in "S-101", "P 7", "Andrology unit", page.headline.value_labels[0].text():
        assert expected_text in pages[0]
    driver.click_button(page.close_button)


def test_samples_are_captured_and_after_restart_corrected_and_compared(
    driver, tmp_path, monkeypatch
):
    monkeypatch.setattr("livetrack.lab.sample.MIN_CELLS_PER_REPLICATE", 20)  # One field each.
    driver.save_screenshot("00 start")
    driver.window.open_letterhead_dialog()
    dialog = driver.wait_for_dialog(LetterheadDialog)
    driver.type_text(dialog.name_edit, "Andrology unit")
    Image.new("RGB", (60, 60), "teal").save(tmp_path / "logo.png")
    driver.click_button(dialog.logo_button)
    driver.select_path(tmp_path / "logo.png")
    driver.save_screenshot("01 letterhead", dialog)
    driver.confirm_dialog(dialog)

    scene = SMALL_SCENE.model_copy(update={"cells": 30})
    with run_daemon_thread(tmp_path / "run", scene) as daemon:
        live_page = driver.connect_to_daemon(daemon.endpoint)
        capture_first_sample(driver, tmp_path)
        driver.register_sample(
            name="S-101 washed", subject_id="P 7", kind="prepared", volume_ml=0.5
        )
        driver.capture_field()
        driver.wait_for_dialog(FormDialog).reject()
        page = driver.finish_sample()
        page.menu_actions["capture"].trigger()
        assert live_page.isVisible()
        driver.move_to_next_field()
        driver.capture_field()
        driver.wait_for_dialog(FormDialog).reject()
        sample = driver.finish_sample().editor.sample
        assert (len(sample.fields), sample.revision) == (2, 2)
        driver.restart_window()

    driver.click_button(driver.window.start_page.archive_button)
    archive_page = driver.wait_for_page(ArchivePage)
    driver.type_text(archive_page.search_edit, "nobody")
    assert not driver.wait_for_page(ArchivePage).entries
    driver.type_text(archive_page.search_edit, "p 7")
    driver.select_item(archive_page.period_combo, 7)
    entries = driver.wait_for_page(ArchivePage).entries
    assert [entry.name for entry in entries] == ["S-101 washed", "S-101"]
    select_rows(archive_page.table, 1)
    driver.save_screenshot("08 archive")
    driver.click_button(archive_page.open_button)

    page = driver.wait_for_page(SamplePage)
    driver.click_button(page.details_button)
    operator_dialog = driver.wait_for_dialog(OperatorDialog)
    assert operator_dialog.name_edit.text() == "AB"
    driver.save_screenshot("09 operator", operator_dialog)
    driver.submit_text(operator_dialog.name_edit, "CD")
    dialog = driver.wait_for_dialog(RecordDialog)
    driver.fill_record(dialog, dilution="1:2")
    driver.click_button(dialog.confirm_button)
    assert "5 for one part in five" in dialog.error_label.text()
    driver.fill_record(dialog, dilution=2)
    driver.confirm_dialog(dialog)
    sample = driver.wait_for_page(SamplePage).editor.sample
    expected_million_ml = 2 * entries[1].concentration_million_ml
    assert sample.summary["concentration_million_ml"] == pytest.approx(expected_million_ml)
    assert sample.revision == 2
    assert [change for name, change in list_changes(page) if name == "CD"] == ["Dilution: 1 to 2"]
    page.tabs.setCurrentIndex(2)
    driver.save_screenshot("10 changes")

    driver.click_button(page.output.print_button)
    print_dialog = driver.wait_for_dialog(QPrintDialog)
    print_dialog.printer().setOutputFileName(str(tmp_path / "printed.pdf"))
    print_dialog.done(QPrintDialog.DialogCode.Accepted)
    driver.wait_until(lambda: page.banner.get_text() == "Sent to the printer.")
    assert len(read_pdf_pages(tmp_path / "printed.pdf")) >= 2
    driver.click_button(page.close_button)

    select_rows(driver.wait_for_page(ArchivePage).table, 0, 1)
    table_path = driver.save_file(archive_page, archive_page.export_button, tmp_path / "day.csv")
    assert [float(row["dilution"]) for row in read_csv_rows(table_path)] == [1, 2]
    driver.click_button(archive_page.compare_button)
    page = driver.wait_for_page(ComparisonPage)
    driver.wait_until(lambda: page.comparison)
    assert page.mode_combo.currentData() == "preparation"
    assert any("recovery" in row[0].lower() for row in page.table.rows)
    driver.save_screenshot("11 comparison")
    pages = read_pdf_pages(driver.save_file(page, page.output.save_button, tmp_path / "both.pdf"))
    assert "S-101 washed" in pages[0]
    driver.click_button(page.close_button)

    select_rows(driver.wait_for_page(ArchivePage).table, 0)
    driver.click_button(archive_page.delete_button)
    driver.confirm_dialog(driver.wait_for_dialog(FormDialog))
    driver.wait_until(lambda: len(archive_page.entries) == 1)
    assert not entries[0].directory.exists()


def test_batch_analyses_six_videos_and_reports_unusable_ones(driver, tmp_path):
    directory = tmp_path / "Monday"
    for index in range(6):
        write_video(directory / f"ram {index}.tif", seed=index, cells=4 + 2 * index)
    write_video(directory / "ram 6.tif", width_px=160)
    (directory / "ram 7.avi").write_text("not a video")
    driver.click_button(driver.window.start_page.batch_button)
    driver.select_path(directory)
    dialog = fill_video_dialog(driver, dilution=2)
    driver.save_screenshot("12 batch details", dialog)
    driver.confirm_dialog(dialog)
    page = driver.wait_until(lambda: driver.window.page_stack.find_page(BatchPage))
    driver.wait_until(lambda: len(page.outcomes) > 1)
    driver.click_button(page.stop_button)
    driver.wait_until(lambda: page.stop_button.text() == "Continue")
    driver.save_screenshot("13 batch stopped")
    driver.click_button(page.stop_button)
    driver.wait_until(lambda: page.status_label.text() == "6 of 8 samples analysed, 2 failed")
    driver.save_screenshot("14 batch")
    assert "pixel size was entered for 200 × 160" in page.table.rows[6][-1]
    rows = read_csv_rows(driver.save_file(page, page.export_button, tmp_path / "batch.csv"))
    assert [row["name"] for row in rows] == [f"ram {index}" for index in range(6)]
    total_million_ml = sum(float(row["concentration_million_ml"]) for row in rows)
    assert total_million_ml == pytest.approx(2 * 54 / CLIP_VOLUME_ML / 1e6, rel=0.15)

    driver.drop_path(page.outcomes[0].directory.parent)
    archive_page = driver.wait_for_page(ArchivePage)
    assert len(archive_page.entries) == 6
    driver.submit_text(archive_page.search_edit, "ram 4")
    assert driver.wait_for_page(SamplePage).title_label.text() == "ram 4"


def test_videos_form_one_sample_with_doses_and_editable_thresholds(driver, tmp_path):
    paths = [write_video(tmp_path / "boar 3" / f"{index}.tif", seed=index) for index in range(4)]
    driver.drop_path(*paths[:3])
    dialog = fill_video_dialog(driver, volume_ml=5, species="boar")
    driver.fill_record(dialog, breeding__dose_million=20)
    driver.click_button(dialog.confirm_button)
    assert "the dose volume" in dialog.error_label.text()
    driver.fill_record(dialog, breeding__dose_volume_ml=2)
    driver.fill_record(dialog, breeding__basis="total", breeding__min_motile_pct=20)
    dialog.second_aliquot_spin.setValue(1)
    dialog.record_form.setCurrentIndex(2)
    driver.save_screenshot("15 videos", dialog)
    driver.confirm_dialog(dialog)
    sample_page = driver.wait_for_page(SamplePage)
    sample_page.menu_actions["videos"].trigger()
    driver.select_path(paths[3])
    driver.confirm_dialog(driver.wait_for_dialog(FormDialog))
    sample = driver.wait_for_page(SamplePage).editor.sample
    assert [field.replicate for field in sample.fields] == [1, 1, 2, 2]
    expected_dose_count = int(5 * sample.summary["concentration_million_ml"] / 20)
    assert str(expected_dose_count) in [label.text() for label in sample_page.headline.value_labels]
    driver.save_screenshot("16 breeding")

    sample_page.menu_actions["thresholds"].trigger()
    page = driver.wait_for_review_page()
    view = page.image_panel.image_view
    dialog = driver.wait_for_dialog(ThresholdsDialog)

    def count_rapid_cells():
        return (view.display_frame.cells.grade == GRADES.index("a")).sum()

    assert count_rapid_cells()
    dialog.spin_boxes["rapid_um_s"].setValue(500)
    driver.wait_until(lambda: not count_rapid_cells())
    assert lab.load_sample(sample.directory).summary["grade_pct"]["a"] > 0
    driver.type_text(dialog.name_edit, "Human")
    driver.click_button(dialog.save_button)
    assert "exists" in dialog.error_label.text()
    driver.type_text(dialog.name_edit, "Our boars")
    driver.click_button(dialog.save_button)
    driver.save_screenshot("17 thresholds", dialog)
    preset = load_preset(tmp_path / "results/presets/Our boars.toml")
    assert (preset.motility.rapid_um_s, preset.sample.volume_ml) == (500, None)
    dialog.reject()
    driver.wait_until(count_rapid_cells)

    driver.click_button(page.thresholds_button)
    dialog = driver.wait_for_dialog(ThresholdsDialog)
    dialog.spin_boxes["rapid_um_s"].setValue(500)
    driver.confirm_dialog(dialog)
    driver.click_button(driver.wait_for_review_page().close_button)
    assert sample_page.editor.sample.summary["grade_pct"]["a"] == 0
    assert sample_page.editor.sample.revision == sample.revision + 1


def test_stage_scan_of_sample_without_sperm_reports_upper_limit(driver, tmp_path):
    preset_path = tmp_path / "results/presets/Short.toml"
    preset_path.parent.mkdir(parents=True)
    preset_path.write_text("[motility]\nwindow_s = 0.3\nmin_track_s = 0.15\n")
    scene = SMALL_SCENE.model_copy(update={"cells": 0, "debris": 0})
    with run_daemon_thread(tmp_path / "run", scene) as daemon:
        live_page = driver.connect_to_daemon(daemon.endpoint)
        driver.select_item(live_page.controls.preset_combo, "Short")
        driver.wait_until(lambda: live_page.run_control.state.preset["name"] == "Short")
        driver.register_sample(name="V-1", kind="low_count", chamber="leja100")
        steps, gallery = live_page.sample_panel.steps, live_page.sample_panel.field_panel.gallery
        while gallery.count() < 3:  # A loaded computer can interrupt the scan.
            steps.scan_spin.setValue(3 - gallery.count())
            driver.click_button(steps.scan_button)
            driver.wait_for_capture()
            assert "interrupted" in live_page.sample_panel.hint_label.text() or gallery.count() == 3
        driver.save_screenshot("18 scan")
        page = driver.finish_sample()
        assert live_page.run_control.state.preset["motility"]["window_s"] == 0.3
        driver.save_screenshot("19 no sperm")
        driver.save_file(page, page.output.save_button, tmp_path / "none.pdf")
        driver.click_button(page.output.save_button)
        assert not driver.wait_for_dialog(QFileDialog).isModal()
        driver.click_button(driver.window.run_bar.stop_button)
        driver.wait_until(lambda: not daemon.microscope.shutter.is_open)
    low_count = page.editor.sample.summary["low_count"]
    volume_nl = 3 * 160 * 120 * 100 * 1e-6
    assert (low_count["sperm_count"], low_count["volume_nl"]) == (0, pytest.approx(volume_nl))
    assert low_count["upper_limit_per_ml"] == pytest.approx(3.689 / volume_nl * 1e6, rel=1e-3)
    assert "No sperm" in page.headline.verdict_label.text()


def test_operator_decides_on_each_candidate_of_sample_with_three_sperm(driver, tmp_path):
    mix = Mix(np=1, immotile=1)
    driver.drop_path(
        write_video(tmp_path / "V-2.tif", cells=3, mix=mix, width_px=320, height_px=240)
    )
    driver.confirm_dialog(fill_video_dialog(driver, kind="low_count"))
    sample_page = driver.wait_for_page(SamplePage)
    assert not sample_page.field_panel.move_button.isEnabled()
    driver.click_button(sample_page.sightings_button)
    page = driver.wait_for_page(SightingsPage)
    assert len(page.sightings) == 3
    assert len(page.loop) > 30
    for frame in page.loop:
        assert frame.image.box_px.contains_point(*frame.candidates.xy_px[0])
    driver.save_screenshot("20 candidates")
    for key in Qt.Key.Key_Y, Qt.Key.Key_N, Qt.Key.Key_Y:
        driver.wait_until(page.confirm_button.isEnabled)
        driver.press_key(key)
    driver.wait_for_page(SightingsPage)
    assert [entry.decision for entry in page.sightings] == ["confirmed", "rejected", "confirmed"]
    assert sample_page.editor.sample.summary["low_count"]["sperm_count"] == 2
    page.sighting_list.setCurrentRow(1)
    driver.wait_for_page(SightingsPage)
    driver.click_button(page.confirm_button)
    driver.click_button(driver.wait_for_page(SightingsPage).close_button)
    low_count = sample_page.editor.sample.summary["low_count"]
    assert (low_count["sperm_count"], low_count["pending_count"]) == (3, 0)
    assert low_count["per_ml"] == pytest.approx(3 / (160 * 120 * 20e-12))
    driver.save_screenshot("21 three sperm")
    driver.save_file(sample_page, sample_page.output.save_button, tmp_path / "three.pdf")


def test_bead_checks_appear_on_control_chart_and_give_repeat_cv(driver, tmp_path):
    driver.click_button(driver.window.start_page.control_button)
    control_page = driver.wait_for_page(ControlPage)
    assert "no bead check yet" in driver.wait_until(control_page.banner.get_text)
    driver.click_button(control_page.close_button)
    target_million_ml = 10 / CLIP_VOLUME_ML / 1e6
    for index, bead_count in enumerate((10, 5)):
        driver.drop_path(write_bead_video(tmp_path / f"check {index}.tif", bead_count))
        dialog = fill_video_dialog(driver, kind="beads")
        assert dialog.preset_combo.currentData() == "beads"
        if index == 0:
            driver.click_button(dialog.confirm_button)
            assert dialog.error_label.text() == "Type the bead lot and its target concentration."
            driver.fill_record(dialog, bead_lot__name="L1", bead_lot__tolerance_pct=1)
            driver.fill_record(dialog, bead_lot__target_million_ml=target_million_ml)
            driver.save_screenshot("22 bead details", dialog)
        driver.confirm_dialog(dialog)
        page = driver.wait_for_page(SamplePage)
        assert page.editor.sample.summary["cells_counted"] == pytest.approx(bead_count)
        assert page.editor.sample.summary["bead_check"]["passed"] == (bead_count == 10)
        driver.save_screenshot(f"23 bead check {index}")
        driver.click_button(page.close_button)

    driver.click_button(driver.window.start_page.control_button)
    page = driver.wait_for_page(ControlPage)
    driver.wait_until(lambda: page.chart)
    assert [row[-1].split()[0] for row in page.table.rows] == ["Outside", "Within"]
    driver.save_screenshot("24 control chart")
    assert (
        "L1"
        in read_pdf_pages(driver.save_file(page, page.output.save_button, tmp_path / "qc.pdf"))[0]
    )
    values = [point.value for point in page.chart.points]
    driver.window.open_archive()
    archive_page = driver.wait_for_page(ArchivePage)
    select_rows(archive_page.table, 0, 1)
    driver.click_button(archive_page.compare_button)
    page = driver.wait_for_page(ComparisonPage)
    driver.select_item(page.mode_combo, "repeats")
    driver.wait_for_page(ComparisonPage)
    driver.save_screenshot("25 repeats")
    row = next(row for row in page.table.rows if row[0].startswith("Concentration"))
    cv_text = row[page.comparison.columns.index("CV") + 1]
    expected_cv_pct = 100 * np.std(values, ddof=1) / np.mean(values)
    assert float(cv_text.rstrip("%")) == pytest.approx(expected_cv_pct, abs=0.5)


def test_sample_of_earlier_version_is_found_reviewed_and_corrected(driver, tmp_path):
    for name in "run", "sample":
        shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / "results/2026-12-01" / name)
    driver.window.open_archive()
    archive_page = driver.wait_for_page(ArchivePage)
    [row] = [
        row for row, entry in enumerate(archive_page.entries) if entry.directory.name == "sample"
    ]
    select_rows(archive_page.table, row)
    driver.click_button(archive_page.open_button)
    sample_page = driver.wait_for_page(SamplePage)
    initial_sample = sample_page.editor.sample
    driver.click_button(sample_page.field_panel.open_button)
    page = driver.wait_for_review_page()
    page.track_table.selectRow(0)
    driver.click_button(page.corrections.classification_button)
    driver.wait_for_review_page()
    sample = sample_page.editor.sample
    assert sample.revision == initial_sample.revision + 1
    assert sample.summary["cells_counted"] < initial_sample.summary["cells_counted"]
    assert (
        page.track_table.select_track(page.image_panel.image_view.overlay_style.selected_id) is None
    )


def test_sample_without_counted_field_can_be_closed(driver, tmp_path):
    with run_daemon_thread(tmp_path / "run") as daemon:
        page = driver.connect_to_daemon(daemon.endpoint)
        driver.capture_field()
        driver.click_button(page.sample_panel.field_panel.discard_button)
        driver.wait_until(lambda: page.sample_panel.finish_button.text() == "Close with no result")
        driver.click_button(page.sample_panel.finish_button)
        driver.wait_until(page.controls.preset_combo.isEnabled)
        driver.window.open_archive()
        [entry] = driver.wait_for_page(ArchivePage).entries
        assert not entry.is_finished


def test_results_of_analyze_open_read_only_and_can_be_analysed_again(driver, tmp_path):
    analyze(write_video(tmp_path / "clip.tif"), tmp_path / "out", um_per_px=0.5)
    driver.drop_path(tmp_path / "out")
    page = driver.wait_for_page(SamplePage)
    assert page.headline.isVisible()
    assert not page.details_button.isVisible()
    driver.click_button(page.reanalyse_button)
    assert driver.wait_for_dialog(VideoDialog).windowTitle() == "Analyse clip.tif"
