"""The duration and the status of a run whose source stalls or is slower than real time."""

import time

import numpy as np
import pytest

from livetrack.acquire import acquisition as acquisition_module
from livetrack.acquire.micromanager.backends import PacedBackend
from livetrack.acquire.micromanager.cameras import PacedCamera
from livetrack.core.frame import Capture, Frame
from livetrack.errors import DeviceError
from livetrack.simulate.camera import SimulatedCamera
from tests.acquire.test_acquisition import acquire_frames
from tests.support.live import make_small_profile, run_in_background


def create_backend(interval_s=0.01, stall_s=0.0):
    """Return a camera that takes `stall_s` to produce its sixth frame."""

    def iter_frames():
        rng = np.random.default_rng(0)
        for index in range(100):
            time.sleep(stall_s * (index == 5))
            pixels = rng.integers(256, size=(48, 64), dtype=np.uint8)
            yield Frame.of(index, index * interval_s, pixels, Capture(0.5))

    return PacedBackend(PacedCamera(iter_frames()))


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(acquisition_module, "_DEADLINE_GRACE_S", 0.05)


@pytest.mark.usefixtures("short_grace")
def test_run_reaches_duration_after_stall_past_deadline():
    frames, acquisition = acquire_frames(create_backend(stall_s=0.8), 0.195)
    assert (len(frames), acquisition.error) == (20, None)


@pytest.mark.usefixtures("short_grace")
def test_run_fails_if_stall_does_not_end(monkeypatch):
    monkeypatch.setattr(acquisition_module, "_MAX_OVERDUE_S", 0.2)
    _, acquisition = acquire_frames(create_backend(stall_s=1.5), 0.195)
    assert isinstance(acquisition.error, DeviceError)
    assert "sent no frame" in str(acquisition.error)


@pytest.mark.usefixtures("short_grace")
def test_run_does_not_wait_for_frame_after_duration():
    frames, acquisition = acquire_frames(create_backend(interval_s=1000), 0.5)
    assert (len(frames), acquisition.error) == (1, None)


def test_status_reports_real_rate_of_slow_simulation(monkeypatch):
    render_planes = SimulatedCamera._render_planes

    def render_slowly(camera, t_s):
        time.sleep(0.05)
        return render_planes(camera, t_s)

    monkeypatch.setattr(SimulatedCamera, "_render_planes", render_slowly)
    with run_in_background(make_small_profile(fps=60)) as live:
        live.wait_camera_time(1.2)
        assert 0 < live.wait_until(lambda: live.commander.status().fps) < 25
