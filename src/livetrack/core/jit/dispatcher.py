"""A numba dispatcher that compiles a kernel's callees only as far as its callers need.

numba optimises each function and generates its machine code and a Python wrapper, and then
repeats the first two in every caller that links it. Here a callee, including numba's own
implementation of a numpy function, stops at LLVM's intermediate representation. Each kernel that
Python calls is therefore optimised once, as a whole.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.targetconfig import ConfigStack


class KernelDispatcher(CPUDispatcher):  # type: ignore[misc]
    """A kernel that Python can call. Other kernels see `_callee` in its place."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_KernelCompiler)

    def compile(self, signature: Any) -> Any:
        """Load the overload for `signature` from the cache, or else compile it."""
        codegen = self.targetctx.codegen()
        with (
            global_compiler_lock,
            self._cache.reserve_overload(signature, self.targetctx),
            _link_callees_only(codegen),
        ):
            return super().compile(signature)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)

    @functools.cached_property
    def _callee(self) -> Any:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return CPUDispatcher(self.py_func, targetoptions=options, pipeline_class=_KernelCompiler)


class _KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        library_class = _LinkOnlyLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        # numba compiles a numpy function again for each distinct set of its callers' flags. These
        # two flags affect only a Python wrapper, so they get the values of numba's own callees.
        caller_flags = ConfigStack().top()
        caller_flags.no_cpython_wrapper = True
        caller_flags.release_gil = False
        return super().define_pipelines()


@contextmanager
def _link_callees_only(codegen: Any) -> Iterator[None]:
    """Make numba create a `_LinkOnlyLibrary` for each function that has no Python wrapper."""
    create_default_library = codegen.create_library

    def create_library(name: str) -> Any:
        flags = ConfigStack.top_or_none()
        if flags is not None and flags.no_cpython_wrapper:
            return _LinkOnlyLibrary(codegen, name)
        return create_default_library(name)

    codegen.create_library = create_library
    try:
        yield
    finally:
        codegen.create_library = create_default_library


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Omit the passes on single functions, which those on the linked module repeat."""
        module.data_layout = self._codegen._data_layout


class _LinkOnlyLibrary(_KernelLibrary):
    """Code that other libraries can link, and that is never executed itself."""

    @property
    def codegen(self) -> _LinkOnlyLibrary:
        """The receiver of `set_env`, which would otherwise write to the machine code."""
        return self

    def set_env(self, name: str, environment: object) -> None:
        """Do nothing, since only a Python wrapper reads the environment."""

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
