"""Selection of the preset for swimmers that are not sperm."""

from livetrack.viewer.dialogs.preset_combo import ObjectLengthDialog
from livetrack.viewer.dialogs.video import VideoDialog
from tests.support.clips import write_clip
from tests.viewer.driver import run_daemon_thread


def select_objects(driver, combo_box, length_text):
    driver.select_item(combo_box, "objects")
    dialog = driver.wait_for_dialog(ObjectLengthDialog)
    driver.type_text(dialog.length_edit, length_text)
    driver.confirm_dialog(dialog)


def test_video_dialog_prompts_for_length_of_objects(driver, tmp_path):
    driver.drop_path(write_clip(tmp_path / "clip.tif"))
    dialog = driver.wait_for_dialog(VideoDialog)
    select_objects(driver, dialog.preset_combo, "4,5")
    detect = dialog._load_preset().detect
    assert (detect.detector, detect.head_um) == ("region", 4.5)
    assert "head_um" in detect.model_fields_set


def test_live_run_switches_to_objects_of_entered_length(driver, tmp_path):
    with run_daemon_thread(tmp_path / "run") as daemon:
        combo_box = driver.connect_to_daemon(daemon.endpoint).controls.preset_combo
        driver.wait_until(combo_box.isEnabled)
        select_objects(driver, combo_box, "12")
        driver.wait_until(lambda: daemon.session.preset.detect.head_um == 12)
