"""pycro-manager's real client, against a real core behind a substitute for the Java server."""

import gc
import socket
from contextlib import closing

import pytest

from livetrack import Daemon
from livetrack.errors import InputError, NetworkError, StateError
from livetrack.profile import Profile
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.bridge import BridgeServer
from tests.support.live import run_in_background

# pycro-manager never closes its socket.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

TRAVEL_UM = [-1000, 1000]
LIMITS = {
    "exposure_ms": [1, 50],
    "roi": True,
    "channels": {"FITC": {"dose_s": 60}},
    "stage": {"x_um": TRAVEL_UM, "y_um": TRAVEL_UM, "speed_um_s": 2000},
}


@pytest.fixture(autouse=True)
def collect_unclosed_sockets():
    yield
    gc.collect()


def serve_core(core, **options):
    return closing(BridgeServer(core, **options))


def build_profile(server, **sections):
    return Profile(attach={"port": server.port}, **sections)


def test_application_live_mode_gives_frames_scale_stage_and_actions(core):
    with serve_core(core) as server:
        server.studio.setLiveModeOn(True)
        profile = build_profile(server, limits=LIMITS, stage={"matrix": [[1, 0], [0, 1]]})
        with run_in_background(profile) as live:
            created_count = server.created_count
            live.wait_camera_time(0.3)
            assert server.created_count == created_count
            analysed = live.images[-1].tobytes()
            offsets = range(core.getRemainingImageCount())
            assert any(core.getNBeforeLastImageAndMD(n)[0].tobytes() == analysed for n in offsets)
            assert live.frames[-1].capture.um_per_px == 0.5

            assert live.frames[live.apply_action("set_exposure", ms=30)].capture.exposure_ms == 30
            assert live.images[live.apply_action("set_roi", roi_px=[32, 16, 64, 48])].size == 3072
            assert live.frames[live.apply_action("set_channel", channel="FITC")].channels == (
                "FITC",
            )
            live.commander.act("move_xy", to_um=[100, -50])
            live.wait_until(
                lambda: live.frames[-1].capture.stage_um == pytest.approx((100, -50), abs=1)
            )
            core.setProperty("Objective", "Label", "Nikon 40X Plan Fluor ELWD")
            live.wait_until(lambda: live.frames[-1].capture.um_per_px == 0.25)

            server.studio.is_acquiring = True
            with pytest.raises(StateError, match="another program's acquisition"):
                live.commander.act("set_roi", roi_px=[0, 0, 64, 48])
            server.studio.is_acquiring = False
        assert (core.getExposure(), core.getImageWidth()) == (20, 128)
        assert all([server.studio.is_live, core.isSequenceRunning(), core.getShutterOpen()])


def test_headless_colour_camera_is_started_and_stopped(core):
    core.setProperty("Camera", "Mode", "Artificial Waves")
    core.setProperty("Camera", "PixelType", "32bitRGB")
    with serve_core(core, has_studio=False) as server:
        with run_in_background(build_profile(server)) as live:
            assert (live.images[0].shape, live.images[0].dtype) == ((96, 128), "uint8")
        assert not core.isSequenceRunning()
        assert not core.getShutterOpen()


def test_closed_application_ends_run_with_error(core):
    def close_during_run():
        with serve_core(core) as server, run_in_background(build_profile(server)) as live:
            server.close()
            live.run_future.result(60)

    with pytest.raises(InputError, match="has closed"):
        close_during_run()


def test_absent_application_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        profile = Profile(attach={"port": unused.getsockname()[1]})
        with pytest.raises(NetworkError, match="No Micro-Manager answers"):
            Daemon(profile, endpoint=EPHEMERAL_ENDPOINT)
