"""The switch, the overlay and the waveform panel, live and in a review."""

import numpy as np
import pytest

from livetrack.simulate.export import write_simulation
from livetrack.simulate.scene import Scene
from livetrack.viewer.dialogs.video import VideoDialog
from livetrack.viewer.samples.sample_page import SamplePage
from tests.support.datasets import read_csv_rows
from tests.viewer.driver import run_daemon_thread

SCENE = Scene(
    **{"seed": 3, "cells": 3, "debris": 0, "mix": {"slp": 1}, "speed": 0.1, "beat": 0.6},
    **{"width_px": 288, "height_px": 240, "fps": 50, "exposure_ms": 1, "flat_tails": True},
)


def count_blue_pixels(view):
    image = view.grab().toImage()
    blue, green, red, _ = np.frombuffer(image.constBits(), np.uint8).reshape(-1, 4).T.astype(int)
    return np.count_nonzero((blue > red + 60) & (green > red + 40))


def test_live_switch_shows_tails_and_waveform_and_outlasts_change_of_preset(driver, tmp_path):
    with run_daemon_thread(tmp_path / "run", SCENE) as daemon:
        page = driver.connect_to_daemon(daemon.endpoint)
        view, checkbox = page.image_panel.image_view, page.controls.flagellum_checkbox
        assert page.image_panel.layer_checkboxes["flagella"].isHidden()
        driver.wait_until(checkbox.isEnabled)
        driver.toggle_checkbox(checkbox)

        def select_beating_cell():
            for track_id in page.connection.tracks.id:
                waveform = page.connection.get_cell_waveform(track_id)
                if waveform and waveform.status == "ok":
                    page.select_cell(track_id)
                    return True
            return False

        driver.wait_until(select_beating_cell)
        driver.wait_until(lambda: "Beat frequency" in page.waveform_panel.value_table.text())
        driver.wait_until(lambda: page.waveform_panel.kymograph_image.image is not None)
        driver.wait_until(lambda: count_blue_pixels(view) > 100)
        driver.save_screenshot("live_flagella")
        driver.select_item(page.controls.preset_combo, "boar")
        driver.wait_until(lambda: daemon.session.preset.name == "boar")
        driver.wait_until(lambda: daemon.session.preset.flagellum.enabled)


def test_video_switch_shows_tails_and_waveform_in_review_and_report(driver, tmp_path):
    driver.drop_path(write_simulation(SCENE, 1.5, tmp_path / "simulation"))
    dialog = driver.wait_for_dialog(VideoDialog)
    driver.toggle_checkbox(dialog.flagellum_checkbox)
    driver.click_button(dialog.confirm_button)
    sample_page = driver.wait_for_page(SamplePage)
    report_path = driver.save_file(sample_page, sample_page.output.save_button, tmp_path / "a.html")
    assert "Flagellar waveform" in report_path.read_text("utf-8")
    driver.click_button(sample_page.field_panel.open_button)
    page = driver.wait_for_review_page()
    rows = read_csv_rows(page.dataset.directory / "flagella.csv")
    row = next(row for row in rows if row["status"] == "ok")
    page.player.slider.setValue(50)
    driver.wait_until(lambda: page.player.is_up_to_date)
    view = page.image_panel.image_view
    blue_count = count_blue_pixels(view)
    driver.toggle_checkbox(page.image_panel.layer_checkboxes["flagella"])
    driver.wait_until(lambda: count_blue_pixels(view) < blue_count - 100)

    page.tabs.setCurrentIndex(1)
    page.select_cell(int(row["track_id"]))
    frequencies_hz, amplitudes = page.waveform_panel.spectrum_curve.getData()
    assert frequencies_hz[amplitudes.argmax()] == pytest.approx(float(row["beat_hz"]), abs=0.7)
    assert f"{float(row['beat_hz']):.1f} Hz" in page.waveform_panel.value_table.text()
    driver.save_screenshot("waveform", page.waveform_panel)
    page.select_cell(None)
    assert page.waveform_panel.isHidden()
