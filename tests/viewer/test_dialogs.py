"""The camera picker and the Help menu."""

import tomllib

import cv2
import pytest
from PySide6.QtCore import QPoint, QUrl
from PySide6.QtWidgets import QMenu

from livetrack.acquire.usb_devices import UsbDevice, list_usb_devices
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.viewer.dialogs.camera import CameraDialog
from livetrack.viewer.dialogs.help import HELP_PAGES, HelpDialog
from livetrack.viewer.dialogs.microscope import ObjectiveDialog


def test_list_usb_devices_distinguishes_cameras_of_one_model(monkeypatch):
    from cv2_enumerate_cameras import CameraInfo

    def enumerate_cameras(backend):
        return [CameraInfo(index, "Scope", "", None, None, backend) for index in (2, 0)]

    monkeypatch.setattr("cv2_enumerate_cameras.enumerate_cameras", enumerate_cameras)
    devices = [(name, device % 100) for name, device in list_usb_devices()]
    assert devices == [("Scope", 0), ("Scope (2)", 2)]


def test_camera_dialog_starts_usb_camera_after_asking_for_pixel_size(driver, tmp_path, monkeypatch):
    video_path = tmp_path / "camera.avi"  # OpenCV opens a file in the same way as a device.
    writer = cv2.VideoWriter(video_path, cv2.VideoWriter.fourcc(*"MJPG"), 60, (640, 480), False)
    writer.write(next(iter(Simulation(Scene(cells=3)).frames(0.1))).pixels.astype("uint8"))
    writer.release()
    cameras = []
    monkeypatch.setattr("livetrack.viewer.dialogs.camera.list_usb_devices", lambda: cameras)
    driver.click_button(driver.window.start_page.camera_button)
    dialog = driver.wait_for_dialog(CameraDialog)
    driver.click_button(dialog.confirm_button)
    assert "No camera was found" in dialog.error_label.text()

    cameras.append(UsbDevice("Scope: 5/MP", str(video_path)))
    driver.click_button(dialog.search_button)
    driver.select_item(dialog.fps_combo, 50)
    driver.click_button(dialog.confirm_button)
    assert driver.wait_for_dialog(ObjectiveDialog)
    profile = tomllib.loads((tmp_path / "results/cameras/Scope_ 5_MP.toml").read_text())
    expected = {"device": str(video_path), "size_px": [640, 480], "fps": 50, "format": "MJPG"}
    assert profile == {"usb": expected}


def test_help_link_scrolls_to_its_heading(driver):
    dialog = HelpDialog(driver.window, "how-to/analyse-sample.md")
    dialog.show()
    browser = dialog.browser
    browser.setSource(QUrl("viewer.md#the-pixel-size"))
    assert browser.cursorForPosition(QPoint(30, 12)).block().text() == "The pixel size"


@pytest.mark.parametrize("text", HELP_PAGES)
def test_help_menu_shows_page_of_manual(driver, text):
    [menu] = [menu for menu in driver.window.findChildren(QMenu) if menu.title() == "&Help"]
    next(action for action in menu.actions() if action.text() == text).trigger()
    content = driver.wait_for_dialog(HelpDialog).browser.toPlainText()
    assert len(content) > 500
    assert not content.startswith("#")
