import os
from contextlib import closing

import pytest

from livetrack.viewer.worker import AnalysisWorker
from tests.qt import get_qt_import_error, require_qt


class SkippedModule(pytest.Module):
    """A test module that is reported as skipped, without being imported."""

    def collect(self):
        require_qt()


def pytest_pycollect_makemodule(module_path, parent):
    return SkippedModule.from_parent(parent, path=module_path) if get_qt_import_error() else None


@pytest.fixture(scope="session")
def qapp_args():
    """Use the real display only for the screenshots that `ViewerDriver` describes."""
    is_offscreen = "LIVETRACK_SCREENSHOTS" not in os.environ
    return ["livetrack", *(["-platform", "offscreen"] if is_offscreen else [])]


@pytest.fixture(scope="module")
def worker():
    """One process per test module. It must not outlive the module: other tests count children."""
    with closing(AnalysisWorker()) as shared_worker:
        yield shared_worker


@pytest.fixture
def preferences(tmp_path, qapp):
    from livetrack.viewer.preferences import Preferences

    preferences = Preferences(tmp_path / "viewer.ini")
    preferences.set_value("results", str(tmp_path / "results"))
    return preferences


@pytest.fixture
def driver(qtbot, preferences, worker):
    from tests.viewer.driver import ViewerDriver

    driver = ViewerDriver(qtbot, preferences, worker)
    driver.window.session.set_operator("AB")
    yield driver
    driver.close()
    driver.window.deleteLater()
