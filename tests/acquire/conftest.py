import pytest

from livetrack.acquire.settings import CameraSettings


@pytest.fixture
def create_settings(tmp_path):
    """Return a function that writes a configuration, and returns camera settings that load it."""

    def write_config(content, **overrides):
        path = tmp_path / "microscope.cfg"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return CameraSettings(**{"config": path, "um_per_px": 0.5, "clock": "camera"} | overrides)

    return write_config
