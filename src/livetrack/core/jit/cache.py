"""On-disk cache of compiled kernels.

numba invalidates a cached kernel only when its source file changes, so after an upgrade it would
run stale copies of functions and constants from other files. It also writes an index before the
code, so one process can load the wrong code while another compiles. This cache has no index: each
file name contains a digest of the kernel's module and of the modules that it imports.
"""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from llvmlite import binding, ir
from numba.core import caching
from numba.core.runtime import rtsys

from livetrack.core.jit.compilation import COMPILATION_MONITOR

_SHARED_SOURCE_PATHS = [
    Path(__file__).with_name(name) for name in ("decorators.py", "dispatcher.py", "simd.py")
]
_IMPORT_PATTERN = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_LOCK_TIMEOUT_S = 60.0
"""Time after which a process stops waiting for another one, which may be suspended."""


class _KernelSerializer(caching.CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, result: Any) -> Any:
        """Replace the bitcode, which is slow to parse, by the names of the symbols that it defines.

        numba stores it for callers to link, but no caller links a kernel that Python calls.
        """
        (name, kind, (machine_code, _)), *metadata = super().reduce(result)
        module, symbols = result.library._final_module, ir.Module()
        for value in (*module.functions, *module.global_variables):
            if value.name and not value.is_declaration and not value.name.startswith("llvm."):
                ir.GlobalVariable(symbols, ir.IntType(8), value.name).initializer = ir.IntType(8)(0)
        bitcode = binding.parse_assembly(str(symbols)).as_bitcode()
        return (name, kind, (machine_code, bitcode)), *metadata


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Cache of the compiled overloads of one function."""

    _impl_class = _KernelSerializer

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source = Path(inspect.getfile(function))
        name = f"{source.stem}.{function.__name__}"
        self._cache_file = _DigestCacheFile(
            self.cache_path, name, _hash_sources(function.__module__, source)
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached overload or None, without the 0.4 s that loading the compiler takes."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    @contextlib.contextmanager
    def reserve_overload(self, signature: Any, context: Any) -> Iterator[None]:
        """Hold a file lock unless the overload is cached, so that only one process compiles it."""
        path = self._cache_file.get_path(self._index_key(signature, context.codegen()))
        is_cached = path.exists()
        COMPILATION_MONITOR.record_request(is_cached=is_cached)
        with contextlib.ExitStack() as stack:
            if not is_cached:
                # Without the lock, the only cost is a second compilation.
                with contextlib.suppress(OSError, NotImplementedError):
                    lock_path = self._cache_file.lock_path
                    stack.enter_context(FileLock(lock_path, timeout=_LOCK_TIMEOUT_S))
            yield


class _DigestCacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    def __init__(self, directory: str, name: str, source_digest: str) -> None:
        super().__init__(directory, name, source_digest)
        self._directory = Path(directory)
        self._kernel_name = name
        self._current_prefix = f"{name}.{source_digest}"
        self.lock_path = self._directory / f"{name}.lock"

    def get_path(self, key: Any) -> Path:
        return self._directory / self._build_file_name(key)

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            return self._load_data(self._build_file_name(key))

    def save(self, key: Any, code: Any) -> None:
        self._save_data(self._build_file_name(key), code)
        for path in self._directory.glob(f"{self._kernel_name}.*.nbc"):
            if not path.name.startswith(self._current_prefix):
                with contextlib.suppress(OSError):
                    path.unlink()

    def _build_file_name(self, key: Any) -> str:
        """Return the file name for `key`: the argument types, the processor and the bytecode."""
        return f"{self._current_prefix}.{_hash_bytes(repr((numba.__version__, key)).encode())}.nbc"


@functools.cache
def _hash_sources(module_name: str, source_path: Path) -> str:
    """Hash a module, `_SHARED_SOURCE_PATHS`, and all that it imports from its package."""
    package_directory = source_path.parents[max(module_name.count(".") - 1, 0)]
    paths, pending = set(_SHARED_SOURCE_PATHS), [source_path]
    while pending:
        if (path := pending.pop()) not in paths and path.is_relative_to(package_directory):
            paths.add(path)
            pending += _find_imported_paths(path)
    return _hash_bytes(b"".join(sorted(path.read_bytes() for path in paths)))


@functools.cache
def _find_imported_paths(path: Path) -> list[Path]:
    """Return the files of the loaded modules in the top-level `from` imports of a source file."""
    module_names = []
    for parent, imported in _IMPORT_PATTERN.findall(path.read_text("utf-8")):
        module_names += [parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", imported))]
    files = (getattr(sys.modules.get(name), "__file__", None) for name in module_names)
    return [Path(file) for file in files if file and file.endswith(".py")]


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
