import os
import subprocess
import sys
from pkgutil import resolve_name

import pytest

KERNEL_SOURCE = """\
from livetrack.core.jit.decorators import kernel
from package.parameters import (
    LIMIT,
)

@kernel
def get_limit():
    return LIMIT

print(get_limit(), sum(get_limit.stats.cache_hits.values()))
"""


def test_kernel_cache_is_invalidated_only_by_change_in_imported_module(tmp_path):
    package = tmp_path / "package"
    (package / "inner").mkdir(parents=True)
    (package / "inner" / "kernels.py").write_text(KERNEL_SOURCE)
    (package / "parameters.py").write_text("from package import base\nLIMIT = base.VALUE")
    command = [sys.executable, "-c", "import package.inner.kernels"]
    for value, expected_output in (1, "1 0"), (1, "1 1"), (22, "22 0"):
        (package / "base.py").write_text(f"VALUE = {value}")
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == expected_output


@pytest.mark.parametrize(
    "name",
    [
        "numba.core.caching:FunctionCache._load_overload",
        "numba.core.caching:IndexDataCacheFile._load_data",
        "numba.core.caching:IndexDataCacheFile._save_data",
        "numba.core.caching:FunctionCache._index_key",
        "numba.core.codegen:CPUCodegen.create_library",
        "numba.core.targetconfig:ConfigStack.top_or_none",
        "numba.core.runtime:rtsys.initialize",
        "numba.core.cgutils:get_item_pointer",
        "numba.cpython.unsafe.numbers:trailing_zeros",
        "numba.np.unsafe.ndarray:to_fixed_tuple",
    ],
)
def test_numba_provides_private_api_in_use(name):
    assert callable(resolve_name(name))


PARALLEL_SOURCE = """\
from livetrack.core.jit.decorators import kernel

@kernel
def get_first():
    return 1

@kernel
def get_second():
    return 2

def call_second():
    get_second()
"""
PARALLEL_SCRIPT = """\
import os, pathlib, time
os.process_cpu_count = lambda: 2
from livetrack.core.jit.compilation import COMPILATION_MONITOR as monitor
from kernels import call_second, get_first, get_second
monitor.schedule_jobs([call_second])
get_first()
while not list(pathlib.Path().rglob("*get_second*.nbc")):
    time.sleep(0.05)
print(get_second(), monitor.request_count, monitor.miss_count, monitor.has_workers)
monitor.cancel_jobs()
"""


def test_scheduled_job_fills_cache_and_starts_only_after_cache_miss(tmp_path):
    (tmp_path / "kernels.py").write_text(PARALLEL_SOURCE)
    command = [sys.executable, "-c", PARALLEL_SCRIPT]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for expected_output in "2 2 1 True", "2 2 0 False":
        output = subprocess.check_output(
            command, cwd=tmp_path, env=environment, text=True, timeout=120
        )
        assert output.strip() == expected_output
