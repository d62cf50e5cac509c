"""Settings whose effect depends on the operating system."""

import os
import subprocess
import sys

import cv2
import pytest

from livetrack.acquire.micromanager.usb_camera import request_video_mode
from livetrack.acquire.settings import UsbSettings
from livetrack.core.runtime import tune_interpreter

YUY2, MJPG = (cv2.VideoWriter.fourcc(*code) for code in ("YUY2", "MJPG"))


class FakeVideoCapture:
    """A camera that exceeds 30 fps only in MJPG.

    Args:
        resets_format: Restore YUY2 when a size or rate is set, as OpenCV's DirectShow backend does.
    """

    def __init__(self, *, resets_format):
        self.resets_format = resets_format
        self.values = {cv2.CAP_PROP_FOURCC: YUY2}

    def set(self, key, value):
        if self.resets_format:
            self.values[cv2.CAP_PROP_FOURCC] = YUY2
        elif key == cv2.CAP_PROP_FPS and self.values[cv2.CAP_PROP_FOURCC] != MJPG:
            value = min(value, 30)
        self.values[key] = value


@pytest.mark.parametrize("resets_format", [True, False])
def test_request_video_mode_keeps_format_size_and_rate(resets_format):
    video_capture = FakeVideoCapture(resets_format=resets_format)
    settings = UsbSettings(um_per_px=1, format="MJPG", size_px=(1280, 720), fps=60)
    request_video_mode(video_capture, settings)
    assert video_capture.values == {
        cv2.CAP_PROP_FOURCC: MJPG,
        cv2.CAP_PROP_FRAME_WIDTH: 1280,
        cv2.CAP_PROP_FRAME_HEIGHT: 720,
        cv2.CAP_PROP_FPS: 60,
    }


def test_tune_interpreter_shortens_switch_interval_to_nonzero_timeout():
    default_us = round(sys.getswitchinterval() * 1e6)
    with tune_interpreter():
        tuned_us = round(sys.getswitchinterval() * 1e6)
    timer_resolution_us = 1000 if sys.platform == "win32" else 1
    assert timer_resolution_us <= tuned_us < default_us


def test_command_escapes_characters_outside_output_encoding(tmp_path):
    output = subprocess.check_output(
        [sys.executable, "-m", "livetrack", "keys", "µ試"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert r"µ\u8a66.key" in output.decode("cp1252")
    assert (tmp_path / "µ試.key").exists()
