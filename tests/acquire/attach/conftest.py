import time

import pytest

from livetrack.acquire.micromanager.configuration import load_core, release_core
from livetrack.acquire.settings import CameraSettings


@pytest.fixture
def core():
    """The core of a user: DemoCamera with small, noisy images at 0.5 µm per pixel."""
    core = load_core(CameraSettings(config="demo"))
    for name, value in {"OnCameraCCDXSize": 128, "OnCameraCCDYSize": 96, "Mode": "Noise"}.items():
        core.setProperty("Camera", name, value)
    core.setProperty("Objective", "Label", "Nikon 20X Plan Fluor ELWD")
    core.setCircularBufferMemoryFootprint(4)
    core.setExposure(20)
    core.setShutterOpen(False)  # The adapter does not initialize this state.
    yield core
    core.mda.cancel()
    core.stopSequenceAcquisition()
    time.sleep(0.1)  # The adapter's thread outlives the stop.
    release_core(core)
