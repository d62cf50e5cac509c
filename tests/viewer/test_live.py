"""End-to-end tests of the live page, against real daemons."""

import math
import time
from itertools import count

import numpy as np
import psutil
import pytest
from mm_test_adapters import device_adapter_path
from PySide6.QtCore import Qt

from livetrack.lab import load_sample
from livetrack.motility.grades import GRADES
from livetrack.pipeline.preset import load_preset
from livetrack.store.run.reader import Run
from livetrack.stream.commander import Commander
from livetrack.stream.keys import create_key_pair
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.dialogs.microscope import ObjectiveDialog
from livetrack.viewer.dialogs.pixel_size import CalibrationDialog
from livetrack.viewer.dialogs.rule import RuleDialog
from livetrack.viewer.dialogs.video import VideoDialog
from livetrack.viewer.samples.record_dialog import RecordDialog, build_chamber_table
from livetrack.viewer.samples.sample_page import SamplePage
from livetrack.viewer.widgets.common import NumberEdit
from tests.support.clips import write_clip
from tests.support.datasets import SMALL_SCENE, read_csv_rows
from tests.viewer.driver import (
    LEFT_BUTTON,
    run_daemon_process,
    run_daemon_thread,
    write_small_profile,
)


def test_demo_session_produces_saved_report(driver, tmp_path):
    driver.click_button(driver.window.start_page.demo_button)
    page = driver.wait_for_live_page()
    process = driver.window.supervisor.process
    driver.window.session.operator = ""
    driver.type_text(page.sample_panel.name_edit, "Bull <7> ")  # The last space captures.
    driver.wait_until(lambda: page.sample_capture.has_open_sample)
    driver.wait_for_capture()
    if page.sample_capture.sample is None:  # A loaded computer can interrupt the capture.
        driver.capture_field()
    assert page.sample_panel.scale_label.text() == "Simulated, 0.5 µm per pixel"

    driver.click_button(page.controls.leave_button)
    sample_page = driver.wait_for_page(SamplePage)
    sample = sample_page.editor.sample
    assert not process.is_running
    assert sample.directory.is_relative_to(tmp_path / "results/demo")
    assert (sample.record.name, sample.record.operator) == ("Bull <7>", "Demo")
    assert sample.summary["cells_counted"] == pytest.approx(50, abs=8)
    assert sample.summary["motile_pct"] == pytest.approx(64, abs=12)
    report_path = driver.save_file(sample_page, sample_page.output.save_button, tmp_path / "a.html")
    driver.click_button(sample_page.field_panel.open_button)
    view = driver.wait_for_review_page().image_panel.image_view
    assert view.display_frame.image.pixels.shape == (480, 640)
    assert "Bull &lt;7&gt;" in report_path.read_text("utf-8")
    assert "data:image/png" in report_path.read_text("utf-8")

    [run_directory] = sample.run_directories
    driver.click_button(driver.wait_for_review_page().close_button)
    driver.wait_for_page(SamplePage).menu_actions["delete"].trigger()
    driver.window.session.set_operator("AB")
    driver.confirm_dialog(driver.wait_for_dialog(FormDialog))
    driver.wait_until(lambda: driver.window.page_stack.find_page(SamplePage) is None)
    assert not sample.directory.exists()
    assert not run_directory.exists()


def test_sample_panel_captures_three_samples_with_manual_stage(driver, tmp_path):
    scene = SMALL_SCENE.model_copy(update={"cells": 30})
    with run_daemon_thread(tmp_path / "run", scene, is_motorised=False) as daemon:
        page = driver.connect_to_daemon(daemon.endpoint)
        panel = page.sample_panel
        steps = count(1)
        assert not page.controls.next_field_button.isEnabled()

        def move_stage_manually():
            previous_field = page.connection.tracks.field
            step = next(steps)
            # This offset gives the image that differs most from the previous one.
            daemon.microscope.core.setXYPosition(240 * step, 180 * step)
            driver.wait_until(lambda: page.connection.tracks.field != previous_field)

        driver.register_sample(chamber="leja20")
        driver.wait_until(lambda: panel.chamber_label.text() == "20 µm chamber, undiluted")
        for name in "A/1", "=B", "":
            driver.submit_text(panel.name_edit, name)
            if name != "A/1":
                driver.register_sample()
            driver.capture_field()
            move_stage_manually()
            driver.capture_field()
            if name == "A/1":
                driver.capture_field()
                assert "would count twice" in panel.hint_label.text()
                move_stage_manually()
                driver.capture_field()
                driver.click_button(panel.field_panel.discard_button)
                driver.wait_for_capture()
            assert len(page.sample_capture.sample.fields) == 2
            assert "of 200 cells" in panel.steps.replicate_widgets[0].label.text()
            driver.click_button(driver.finish_sample().close_button)
        assert page.connection.tracks.stage_um == (0, 0)

    [table_path] = (tmp_path / "results").glob("*/comparison.csv")
    rows = read_csv_rows(table_path)
    assert [row["folder"] for row in rows] == [f"{table_path.parent.name} 3", "A_1", "_B"]
    assert rows[2]["recording"] == "'=B"
    expected_million_ml = 30 / (160 * 120 * 20) * 1e6
    for row in rows:
        directory = table_path.parent / row["folder"]
        sample = load_sample(directory)
        assert (directory / "report.html").exists()
        assert len(sample.summary["fields"]) == 2
        assert all(map(sample.get_thumbnail_path, sample.fields))
        concentration = float(row["concentration_million_ml"])
        assert concentration == pytest.approx(expected_million_ml, rel=0.25)
        for dataset in map(sample.get_dataset, sample.fields):
            [frame_range] = dataset.frame_ranges
            with Run(dataset.run_directory) as run:
                results = list(run.results(frame_range.start, frame_range.stop))
                assert all(run.frame(result.frame) and result.view.settled for result in results)


def test_previous_details_apply_to_sample_only_after_confirmation(driver, tmp_path, preferences):
    preferences.set_value("live_preset", "bull")
    preferences.set_value("details", {"chamber": {"name": "leja100"}, "sample": {"operator": "K"}})
    driver.drop_path(write_small_profile(tmp_path))
    page = driver.wait_for_live_page()
    panel = page.sample_panel
    for expected_name in "human", "bull":
        driver.wait_until(lambda: panel.chamber_label.text() == "No chamber selected, undiluted")
        assert page.run_control.state.preset["name"] == expected_name
        driver.click_button(panel.capture_button)
        dialog = driver.wait_for_dialog(RecordDialog)
        editors = dialog.record_form.editors
        assert page.sample_capture.capture is None
        assert dialog.preset_combo.currentData() == "bull"
        assert editors["chamber"].currentData() == "leja100"
        assert editors["dilution"].text() == "1"
        if expected_name == "human":
            driver.fill_record(dialog, dilution=5)
            driver.confirm_dialog(dialog)
            driver.wait_for_capture()
            if page.sample_capture.sample is None:  # A loaded computer can interrupt the capture.
                driver.capture_field()
            preset = page.sample_capture.sample.summary["preset"]
            actual = preset["name"], preset["chamber"]["name"], preset["sample"]["dilution"]
            assert actual == ("bull", "leja100", 5)
            driver.click_button(driver.finish_sample().close_button)


def test_details_requested_before_run_responds_open_once_it_does(driver, tmp_path):
    with run_daemon_thread(tmp_path / "run") as daemon:
        driver.window.connect_to_daemon(daemon.endpoint)
        page = driver.window.live_page
        assert page.run_control.state is None
        driver.click_button(page.sample_panel.details_button)
        assert driver.wait_for_dialog(RecordDialog)
        assert page.sample_panel.hint_label.text().startswith("Focus on a field")
        assert not page.banner.get_text()


def test_video_dialog_uses_previous_details_only_on_request(driver, tmp_path, preferences):
    preferences.set_value("preset", "bull")
    preferences.set_value("details", {"chamber": {"depth_um": 80, "correction": 1.3}})
    driver.drop_path(write_clip(tmp_path / "clip.tif"))
    dialog = driver.wait_for_dialog(VideoDialog)
    assert dialog.preset_combo.currentData() == "human"
    assert build_chamber_table(dialog.record_form.build_record())["depth_um"] is None
    driver.click_button(dialog.previous_button)
    assert dialog.preset_combo.currentData() == "bull"
    expected_chamber = {"name": None, "depth_um": 80, "correction": 1.3}
    assert build_chamber_table(dialog.record_form.build_record()) == expected_chamber


def test_window_controls_own_run_whose_profile_requires_keys(driver, tmp_path):
    create_key_pair(tmp_path / "scope")
    create_key_pair(tmp_path / "lab")
    path = write_small_profile(tmp_path)
    stream_table = "[stream]\nkey = 'scope.key_secret'\nallowed_keys = ['lab.key']\n"
    path.write_text(path.read_text() + stream_table)
    driver.drop_path(path)
    page = driver.wait_for_live_page()
    assert page.connection.credentials is not None
    driver.click_button(page.controls.record_button)
    driver.wait_until(page.status_bar.recording_label.isVisible)


def test_rules_panel_edits_disables_and_removes_rule(driver, tmp_path):
    rules_path = tmp_path / "rules.toml"
    rules_path.write_text(
        '[[rule]]\nname = "dense {0}"\nmax_fires = 3\nwhen = { stat = "cells", above = 900 }\n'
        'do = [{ action = "set_exposure", ms = 2 }, { action = "set_binning", binning = 1 }]\n'
    )
    with run_daemon_thread(tmp_path / "run", rules=rules_path) as daemon:
        page = driver.connect_to_daemon(daemon.endpoint)
        panel = page.rules_panel
        assert "Cells in view above 900: set the exposure" in panel.rule_list.item(0).text()
        panel.rule_list.setCurrentRow(0)
        driver.click_button(panel.edit_button)
        dialog = driver.wait_for_dialog(RuleDialog)
        exposure_edit, _ = dialog.action_editors[0].findChildren(NumberEdit)
        driver.type_text(dialog.threshold_edit, 5)
        driver.type_text(exposure_edit, 5000)
        driver.click_button(dialog.confirm_button)
        driver.wait_until(lambda: "limits.exposure_ms" in dialog.error_label.text())

        driver.type_text(exposure_edit, "2,5")
        driver.click_button(dialog.confirm_button)
        driver.wait_until(lambda: "Fired 1 time" in panel.rule_list.item(0).text())
        markers = page.trend_plot.rule_markers
        driver.wait_until(lambda: page.controls.exposure_edit.text() == "2.5" and markers)
        assert markers[0].rule_name == "dense {0}"
        saved_rule = panel.rules[0].rule
        assert saved_rule["max_fires"] == 3
        assert saved_rule["do"][1] == {"action": "set_binning", "binning": 1}

        panel.rule_list.item(0).setCheckState(Qt.CheckState.Unchecked)
        driver.wait_until(lambda: not daemon.rule_engine.triggers["dense {0}"].is_enabled)
        driver.click_button(panel.remove_button)
        driver.wait_until(lambda: not daemon.rule_engine.triggers)


def test_live_controls_operate_microscope(driver, tmp_path):
    with run_daemon_thread(tmp_path / "run") as daemon:
        page = driver.connect_to_daemon(daemon.endpoint)
        controls = page.controls
        view = page.image_panel.image_view
        shutter = daemon.microscope.shutter

        def get_frame_with_debris():
            frame = view.display_frame
            return frame if frame.mask and len(frame.debris.id) else None

        driver.toggle_checkbox(page.image_panel.layer_checkboxes["debris"])
        frame = driver.wait_until(get_frame_with_debris)
        assert frame.debris.frame == frame.cells.frame

        def select_central_immotile_cell():
            cells = view.display_frame.cells
            immotile_px = cells.xy_px[cells.grade == GRADES.index("d")]
            if view.overlay_style.selected_id is None and len(immotile_px):
                distances_px = np.hypot(*(immotile_px - (160, 120)).T)
                driver.click_image(view, *immotile_px[distances_px.argmin()])
            return "VCL" in page.cell_panel.value_table.text()

        driver.wait_until(select_central_immotile_cell)
        assert page.cell_panel.name_label.text() == f"Cell {view.overlay_style.selected_id}"
        driver.click_button(page.follow_button)
        driver.wait_until(lambda: page.connection.tracks.stage_um != (0, 0))
        driver.wait_until(lambda: not page.sample_panel.capture_button.isEnabled())

        driver.click_button(controls.stop_button)
        driver.wait_until(lambda: view.status_message and view.status_message.title == "Stopped")
        assert not shutter.is_open
        driver.wait_until(lambda: controls.pause_button.text() == "Resume")
        driver.wait_until(lambda: page.run_control.state.following is None)
        driver.click_button(controls.pause_button)
        driver.wait_until(lambda: view.status_message is None and shutter.is_open)
        driver.wait_until(controls.exposure_edit.isEnabled)

        driver.submit_text(controls.exposure_edit, 3)
        driver.wait_until(lambda: daemon.microscope.capture.exposure_ms == 3)
        driver.click_button(controls.record_button)
        driver.wait_until(page.status_bar.recording_label.isVisible)
        previous_field = page.connection.tracks.field
        driver.click_button(controls.next_field_button)
        driver.wait_until(lambda: page.connection.tracks.field > previous_field)
        driver.select_item(controls.preset_combo, "bull")
        driver.wait_until(lambda: daemon.session.preset.name == "bull")
        driver.press_key(Qt.Key.Key_Escape)
        driver.wait_until(lambda: not shutter.is_open)


def test_live_page_shows_channels_and_findings_and_skips_late_frames(driver, tmp_path):
    scene = SMALL_SCENE.model_copy(update={"optics": "confocal", "probe": True, "fps": 20})
    preset = load_preset("confocal_midpiece", ["analysers=classes"])
    with run_daemon_thread(tmp_path / "run", scene, preset=preset) as daemon:
        page = driver.connect_to_daemon(daemon.endpoint)
        view = page.image_panel.image_view
        driver.wait_until(lambda: "Classes: " in page.summary_panel.value_table.text())

        def select_analysed_cell():
            frame = view.display_frame
            track_ids = {*frame.findings[0].id} & {*frame.cells.id.tolist()}
            if track_ids and view.overlay_style.selected_id not in track_ids:
                page.select_cell(min(track_ids))
            text = page.cell_panel.value_table.text()
            return "Brightness" in text and "Classes: " in text

        def get_newest_frame():
            return page.connection.get_display_frame(page.image_panel.selected_channel)

        driver.wait_until(select_analysed_cell)
        page.image_panel.channel_combo.setCurrentIndex(1)
        driver.wait_until(lambda: view.display_frame.has_same_content(get_newest_frame()))
        tracked_pixels = page.connection.get_latest_image().pixels
        assert not np.array_equal(view.display_frame.image.pixels, tracked_pixels)

        initial_count = view.painted_frame_count
        expected_index = view.display_frame.cells.frame + 15
        while get_newest_frame().cells.frame < expected_index:
            time.sleep(0.05)  # Block the GUI thread.
        driver.wait_until(
            lambda: (
                view.painted_frame_count > initial_count
                and view.display_frame.cells.frame >= expected_index
            )
        )
        assert view.painted_frame_count - initial_count <= 4


def test_live_page_raises_alarm_and_reconnects_after_daemon_is_killed(driver, tmp_path):
    arguments = "run", write_small_profile(tmp_path), "--endpoint"
    with run_daemon_process(*arguments, EPHEMERAL_ENDPOINT, cwd=tmp_path) as (_, endpoint):
        page = driver.connect_to_daemon(endpoint)
        view = page.image_panel.image_view
        first_directory = page.run_control.run_directory
        driver.wait_until(lambda: "40.0 frames" in page.status_bar.frame_rate_label.text())
    with run_daemon_process(*arguments, endpoint, cwd=tmp_path) as (daemon, _):
        psutil.Process(daemon.pid).suspend()  # Delay the new daemon until the timeout has passed.
        driver.wait_until(
            lambda: view.status_message and view.status_message.title == "Connection lost"
        )
        assert view.status_message.is_alarm
        assert page.status_bar.frame_rate_label.text() == "– frames/s"
        assert not page.controls.pause_button.isEnabled()
        psutil.Process(daemon.pid).resume()

        driver.wait_until(lambda: view.status_message is None)
        driver.wait_until(lambda: page.run_control.run_directory not in (None, first_directory))
        initial_count = view.painted_frame_count
        driver.wait_until(lambda: view.painted_frame_count > initial_count + 3)
        driver.click_button(page.controls.record_button)
        driver.wait_until(page.status_bar.recording_label.isVisible)

        driver.close()
        with Commander(endpoint, timeout_s=60) as commander:
            status = commander.status()
        assert (status.state, status.recording) == ("running", True)


def test_objective_dialog_measures_and_stores_missing_pixel_size(driver, tmp_path, preferences):
    (tmp_path / "bare.cfg").write_text(
        "Device,Camera,DemoCamera,DCam\nProperty,Core,Initialize,1\nProperty,Core,Camera,Camera\n"
    )
    profile_path = tmp_path / "scope.toml"
    profile_path.write_text(
        f"[camera]\nconfig = 'bare.cfg'\nadapters = '{device_adapter_path()}'\nexposure_ms = 50\n"
    )
    timer_rule = {
        "name": "timer",
        "when": {"every_s": 9},
        "do": [{"action": "snapshot"}],
        "enabled": False,
    }
    preferences.set_value("rules", {str(profile_path): [timer_rule]})
    driver.drop_path(profile_path)
    dialog = driver.wait_for_dialog(ObjectiveDialog)
    driver.click_button(dialog.confirm_button)
    assert dialog.error_label.text() == "Type the pixel size as a number."

    driver.click_button(dialog.pixel_size_fields.measure_button)
    calibration_dialog = driver.wait_for_dialog(CalibrationDialog)
    view = calibration_dialog.image_view
    driver.wait_until(lambda: view.display_frame)
    start, end = (view.map_to_screen(*xy_px).toPoint() for xy_px in ((50, 100), (450, 400)))
    driver.qtbot.mousePress(view.viewport(), LEFT_BUTTON, pos=start)
    driver.qtbot.mouseRelease(view.viewport(), LEFT_BUTTON, pos=end)
    driver.type_text(calibration_dialog.length_edit, 300)
    driver.click_button(calibration_dialog.confirm_button)
    driver.type_text(dialog.pixel_size_fields.objective_combo.lineEdit(), "20x")
    driver.click_button(dialog.confirm_button)

    page = driver.wait_for_live_page()
    um_per_px = page.image_panel.image_view.display_frame.um_per_px
    assert um_per_px == pytest.approx(300 / math.hypot(400, 300), rel=0.01)
    scale_label = page.sample_panel.scale_label
    driver.wait_until(lambda: scale_label.text() == f"20x, {um_per_px} µm per pixel")
    assert preferences.get_pixel_sizes("scope.toml") == {"20x": um_per_px}
    assert len(list((tmp_path / "results").glob("livetrack-runs/*"))) == 1

    driver.wait_until(lambda: page.rules_panel.rules)
    page.rules_panel.rule_list.item(0).setCheckState(Qt.CheckState.Checked)
    driver.wait_until(lambda: page.rules_panel.rules[0].enabled)
    preferences.set_value("rules", {})
    driver.close()
    assert preferences.get_value("rules", {}) == {str(profile_path): [timer_rule]}


def test_objective_dialog_opens_for_profile_without_pixel_size(driver, tmp_path):
    profile_path = tmp_path / "push.toml"
    profile_path.write_text(f"[push]\nendpoint = '{EPHEMERAL_ENDPOINT}'\n")
    driver.drop_path(profile_path)
    driver.wait_until(lambda: driver.window.daemon_error)
    assert "`um_per_px`" in driver.window.daemon_error
    assert driver.wait_for_dialog(ObjectiveDialog)


def test_start_page_shows_daemon_startup_error(driver, tmp_path):
    profile_path = tmp_path / "scope.toml"
    profile_path.write_text("[camera]\nconfig = 'missing.cfg'\n")
    driver.drop_path(profile_path)
    assert "missing.cfg" in driver.wait_until(driver.window.start_page.banner.get_text)
