"""Analysis of still images from the window."""

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt

from benchmarks.trials.smears import UM_PER_PX, render_defects
from livetrack.analysis.still_images import read_image_results
from livetrack.viewer.dialogs.limits import LimitsDialog
from livetrack.viewer.dialogs.outline import OutlineDialog
from livetrack.viewer.dialogs.still_images import ImageAnalysisDialog
from livetrack.viewer.pages.still_images import ImageResultsPage
from livetrack_embryo.measure import EmbryoMeasurements
from livetrack_embryo.synthetic.scene import RegionLabel, generate_image
from tests.support.datasets import read_csv_rows


def test_image_analysis_measures_directory_from_start_page(driver, tmp_path):
    image, region_labels = generate_image(np.random.default_rng([77, 0]))
    directory = tmp_path / "day 5"
    directory.mkdir()
    Image.fromarray(image).save(directory / "a.png")
    (directory / "b.png").touch()
    driver.click_button(driver.window.start_page.images_button)
    dialog = driver.wait_for_dialog(ImageAnalysisDialog)
    driver.click_button(dialog.confirm_button)
    assert "Choose some files" in dialog.error_label.text()
    driver.click_button(dialog.directory_button)
    driver.select_path(directory)
    driver.select_item(dialog.analyser_combo, "embryo")
    driver.type_text(dialog.pixel_size_edit, "0,5")
    driver.click_button(dialog.confirm_button)

    page = driver.wait_for_page(ImageResultsPage)
    assert "1 of 2 images (unvalidated" in page.banner.get_text()
    assert not page.image_label.pixmap().isNull()
    page.table.selectRow(1)
    assert page.image_label.pixmap().isNull()
    assert page.directory == tmp_path / "results" / "embryo" / "day 5"
    diameter_um = float(read_csv_rows(page.directory / "embryos.csv")[0]["diameter_um"])
    expected_px = EmbryoMeasurements.from_mask(region_labels == RegionLabel.TROPHECTODERM).diameter
    assert diameter_um == pytest.approx(expected_px / 2, 0.02)
    driver.click_button(page.close_button)
    driver.drop_path(tmp_path / "results" / "embryo" / "day 5")
    assert driver.wait_for_page(ImageResultsPage).table.model().rowCount() == 2
    driver.drop_path(directory / "a.png")
    assert driver.wait_for_dialog(ImageAnalysisDialog)


def open_image_dialog(driver, path, image, analyser):
    Image.fromarray(image).save(path)
    driver.drop_path(path)
    dialog = driver.wait_for_dialog(ImageAnalysisDialog)
    driver.select_item(dialog.analyser_combo, analyser)
    return dialog


def test_gallery_overrides_label_with_one_key_after_limits_are_edited(driver, qtbot, tmp_path):
    image = render_defects([None, "long", "short_tail"])
    dialog = open_image_dialog(driver, tmp_path / "smear.png", image, "morphology")
    driver.click_button(dialog.confirm_button)
    driver.wait_until(lambda: "specify the pixel size" in dialog.error_label.text())
    driver.type_text(dialog.pixel_size_edit, str(UM_PER_PX))
    driver.select_item(dialog.option_combos["stain"], "papanicolaou")
    driver.click_button(dialog.limits_button)
    limits_dialog = driver.wait_for_dialog(LimitsDialog)
    driver.type_text(limits_dialog.edits["min_length_um"], "5")
    driver.click_button(limits_dialog.confirm_button)
    assert "above max_length_um" in limits_dialog.error_label.text()
    limits_dialog.edits["min_length_um"].clear()
    driver.type_text(limits_dialog.edits["min_tail_length_um"], "10")
    driver.click_button(limits_dialog.confirm_button)
    driver.click_button(dialog.confirm_button)

    page = driver.wait_for_page(ImageResultsPage)
    view = driver.wait_until(lambda: page.gallery).view
    assert "2 of 3 cells" in page.banner.get_text()
    qtbot.keyClick(view, Qt.Key.Key_Right)
    assert view.currentIndex().data().startswith("Abnormal\nlong")
    assert not view.currentIndex().data(Qt.ItemDataRole.DecorationRole).isNull()
    assert page.table.currentIndex().row() == 1
    qtbot.keyClick(view, "n")
    driver.wait_until(lambda: "3 of 3 cells" in page.banner.get_text())
    assert view.currentIndex().data() == "Normal (operator)"
    qtbot.keyClick(view, Qt.Key.Key_Backspace)
    qtbot.keyClick(view, "t")
    directory = page.directory
    driver.click_button(page.close_button)
    driver.wait_until(
        lambda: read_csv_rows(directory / "heads.csv")[1]["operator_label"] == "head tail"
    )
    assert "2 of 3 cells" in read_image_results(directory).text


def test_outline_dialog_corrects_embryo_measurements(driver, qtbot, tmp_path):
    image, _ = generate_image(np.random.default_rng([77, 0]))
    dialog = open_image_dialog(driver, tmp_path / "embryo.png", image, "embryo")
    driver.click_button(dialog.confirm_button)
    page = driver.wait_for_page(ImageResultsPage)
    (before,) = read_csv_rows(page.directory / "embryos.csv")
    driver.wait_until(page.outline_button.isVisible)
    driver.click_button(page.outline_button)
    outline_dialog = driver.wait_for_dialog(OutlineDialog)
    canvas = outline_dialog.canvas
    for button in Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton:
        qtbot.mouseClick(canvas, button, pos=canvas.rect().center())
    assert canvas.region_mask.sum() == int(before["te_area_px"])
    driver.click_button(outline_dialog.undo_button)
    expected_px = canvas.region_mask.sum()
    assert expected_px > int(before["te_area_px"])
    driver.click_button(outline_dialog.confirm_button)
    driver.wait_until(lambda: read_csv_rows(page.directory / "embryos.csv") != [before])
    (after,) = read_csv_rows(page.directory / "embryos.csv")
    assert (int(after["te_area_px"]), after["validation"]) == (
        expected_px,
        "outline corrected by the operator",
    )
    assert np.count_nonzero(Image.open(page.directory / "embryo_te.png")) == expected_px

    (page.directory / "rows.json").unlink()
    (row,) = read_image_results(page.directory).rows
    assert (row["te_area_px"], row["picture"]) == (str(expected_px), "embryo_overlay.png")
