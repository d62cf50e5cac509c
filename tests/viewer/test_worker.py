"""The window's worker process."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from livetrack.analysis.datasets import report_cancellable_progress
from livetrack.core.processes import WorkerDiedError
from livetrack.errors import StateError
from livetrack.viewer.worker import AnalysisWorker
from tests.support.waiting import wait_until


def run_until_cancelled(marker_path):
    try:
        while True:
            report_cancellable_progress(1, 2)
            time.sleep(0.01)
    finally:
        marker_path.touch()


def test_worker_restarts_after_process_exit(worker):
    first_pid = worker.call_function(os.getpid)
    with pytest.raises(WorkerDiedError, match="try again"):
        worker.call_function(os._exit, 1)
    assert worker.call_function(os.getpid) not in (first_pid, os.getpid())


def test_worker_close_waits_for_cleanup_of_cancelled_call(tmp_path):
    with ThreadPoolExecutor(1) as executor, closing(AnalysisWorker()) as worker:
        future = executor.submit(worker.call_function, run_until_cancelled, tmp_path / "closed")
        wait_until(lambda: worker.progress == (1, 2))
    assert isinstance(future.exception(), StateError)
    assert (tmp_path / "closed").exists()
    with pytest.raises(StateError):
        worker.call_function(os.getpid)
