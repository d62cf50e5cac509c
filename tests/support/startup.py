"""A run whose kernels are being compiled. A wait in place of the compiler sets the duration."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from livetrack.core.jit.compilation import COMPILATION_MONITOR
from livetrack.daemon.daemon import Daemon
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from tests.support.live import make_small_profile
from tests.support.waiting import wait_until


@contextmanager
def start_compiling_run(profile=None):
    """Yield a compiling daemon, an event that ends the compilation, and the list of results."""
    results = []
    is_compiled = threading.Event()
    daemon = Daemon(profile or make_small_profile(), endpoint=EPHEMERAL_ENDPOINT, threads=1)
    compile_kernels = daemon.session.compile_kernels

    def compile_slowly(dtypes):
        COMPILATION_MONITOR.miss_count += 1
        compile_kernels(dtypes)
        is_compiled.wait()

    daemon.session.compile_kernels = compile_slowly
    with daemon, ThreadPoolExecutor(1) as pool:
        run = pool.submit(daemon.run, on_result=results.append)
        try:
            wait_until(lambda: daemon.status.startup_progress is not None)
            yield daemon, is_compiled, results
        finally:
            daemon.stop()
            is_compiled.set()
            run.result()


def is_light_on(daemon):
    return daemon.microscope.shutter.is_open
