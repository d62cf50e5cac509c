"""Painting a mask, on a video and on the live image."""

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPointF

from livetrack.viewer.dialogs.mask import MaskDialog
from livetrack.viewer.dialogs.video import VideoDialog
from tests.support.clips import write_clip
from tests.support.datasets import SMALL_SCENE
from tests.viewer.driver import LEFT_BUTTON, run_daemon_thread


def test_video_dialog_saves_and_selects_mask_from_image(driver, tmp_path):
    driver.drop_path(write_clip(tmp_path / "clip.tif"))
    video_dialog = driver.wait_for_dialog(VideoDialog)
    driver.click_button(video_dialog.mask_button)
    dialog = driver.wait_for_dialog(MaskDialog)
    for name, shape in ("small.png", (80, 100)), ("mask.png", (160, 200)):
        Image.fromarray(np.indices(shape)[1] >= 50).save(tmp_path / name)
        driver.click_button(dialog.load_button)
        driver.select_path(tmp_path / name)
        assert "100×80 pixels" in dialog.error_label.text()
    assert dialog.canvas.region_mask.mean() == 0.25
    driver.click_button(dialog.invert_button)
    assert dialog.canvas.region_mask.mean() == 0.75
    driver.type_text(dialog.name_edit, "Left side")
    driver.confirm_dialog(dialog)
    assert video_dialog.preset_combo.currentData() == "Left side"
    driver.click_button(video_dialog.mask_button)
    assert driver.wait_for_dialog(MaskDialog).canvas.region_mask.mean() == 0.75


def test_painted_mask_applies_to_live_run(driver, tmp_path):
    with run_daemon_thread(tmp_path / "run") as daemon:
        page = driver.connect_to_daemon(daemon.endpoint)
        driver.wait_until(page.controls.mask_button.isEnabled)
        driver.click_button(page.controls.mask_button)
        dialog = driver.wait_for_dialog(MaskDialog)
        canvas, rectangle = dialog.canvas, dialog.canvas.get_image_rectangle()
        start, end = (
            QPointF(x, rectangle.center().y()).toPoint()
            for x in (rectangle.left(), rectangle.right())
        )
        driver.qtbot.mousePress(canvas, LEFT_BUTTON, pos=start)
        driver.qtbot.mouseMove(canvas, end)
        driver.qtbot.mouseRelease(canvas, LEFT_BUTTON, pos=end)
        painted_fraction = canvas.region_mask.mean()
        assert painted_fraction == pytest.approx(50 / rectangle.height(), rel=0.15)
        driver.type_text(dialog.name_edit, "Stripe")
        driver.save_screenshot("mask", dialog)
        driver.confirm_dialog(dialog)
        driver.wait_until(lambda: page.controls.preset_combo.currentData() == "Stripe")
        assert len(page.run_control.state.preset["mask"]["include"]) == 2
        full_um2 = SMALL_SCENE.width_px * SMALL_SCENE.height_px * SMALL_SCENE.um_per_px**2
        expected_um2 = pytest.approx((1 - painted_fraction) * full_um2, rel=0.01)
        driver.wait_until(lambda: page.connection.stats.area_um2 == expected_um2)
        driver.save_screenshot("masked")
