import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial

import psutil
import pytest

from livetrack.core.processes import (
    WorkerDiedError,
    WorkerProcess,
    WorkerTimeoutError,
    get_stop_event,
    map_in_processes,
    report_progress,
)
from tests.support.waiting import TIMEOUT_S, wait_until


def get_pid(stop):
    return os.getpid()


def exit_process(stop):
    os._exit(1)


def wait_for_peer(marker_path, peer_marker_path, stop):
    marker_path.touch()
    while not (peer_marker_path.exists() or stop.wait(0.01)):
        pass
    return peer_marker_path.exists()


def wait_for_stop():
    report_progress(3, 7)
    return get_stop_event().wait(TIMEOUT_S)


def is_stop_requested():
    return get_stop_event().is_set()


@pytest.fixture
def worker():
    with closing(WorkerProcess()) as process:
        yield process


def test_worker_returns_value_after_an_exception_and_printed_output(worker):
    with pytest.raises(ValueError, match="invalid literal"):
        worker.call_function(int, "x")
    worker.call_function(os.write, 1, b"not a reply\n")
    assert worker.call_function(bytes, 5_000_000) == bytes(5_000_000)


def test_worker_is_killed_after_timeout(worker):
    with pytest.raises(WorkerTimeoutError, match=r"0\.1 s"):
        worker.call_function(time.sleep, TIMEOUT_S, timeout_s=0.1)
    with pytest.raises(WorkerDiedError):
        worker.call_function(os.getpid)


def test_worker_reports_exit_code_after_crash(worker):
    with pytest.raises(WorkerDiedError, match="exit code 3"):
        worker.call_function(os._exit, 3)


def test_worker_applies_stop_request_to_current_call_only(worker):
    future = worker.submit_call(wait_for_stop)
    wait_until(lambda: worker.progress == (3, 7))
    worker.request_stop()
    assert future.result()
    assert not worker.call_function(is_stop_requested)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot ignore os.kill")
def test_worker_ignores_termination_signals(worker):
    pid = worker.call_function(os.getpid)
    os.kill(pid, signal.SIGINT)
    os.kill(pid, signal.SIGTERM)
    assert worker.call_function(os.getpid) == pid


def test_worker_exits_with_parent_script_that_has_no_main_guard(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(
        "import os, time\n"
        "from livetrack.core.processes import WorkerProcess\n"
        "worker = WorkerProcess()\n"
        "print(worker.call_function(os.getpid), flush=True)\n"
        "worker.submit_call(time.sleep, 600)\n"
        "os._exit(0)\n"
    )
    # The child inherits standard error, so the output ends only when both have exited.
    completed = subprocess.run([sys.executable, script_path], capture_output=True, timeout=60)
    assert completed.stdout.strip().isdigit(), completed.stderr


def test_map_fails_only_the_task_whose_process_dies():
    tasks = [get_pid, get_pid, exit_process, get_pid]
    values = dict(map_in_processes(tasks, 1, threading.Event()))
    assert isinstance(values[2], WorkerDiedError)
    assert values[0] == values[1] != values[3] != os.getpid()
    assert not any(psutil.pid_exists(values[index]) for index in (0, 3))


def test_map_runs_tasks_concurrently_until_stopped(tmp_path):
    a, b, absent = (tmp_path / name for name in "abc")
    tasks = [partial(wait_for_peer, a, b), partial(wait_for_peer, b, a)]
    tasks += [partial(wait_for_peer, a, absent)] * 3
    stop, values = threading.Event(), {}
    for index, value in map_in_processes(tasks, 2, stop):
        values[index] = value
        if len(values) == 2:
            stop.set()
    assert (values.pop(0), values.pop(1)) == (True, True)
    assert not any(values.values())
    assert 4 not in values
