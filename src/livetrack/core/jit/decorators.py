"""Decorators that compile kernels with numba."""

from collections.abc import Callable
from typing import Any, cast

from numba.extending import register_jitable

from livetrack.core.jit.cache import KernelCache
from livetrack.core.jit.dispatcher import KernelDispatcher


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with strict IEEE arithmetic, so that NaN and infinity keep their meaning."""
    return _compile_kernel(function, fastmath=False)


def fastmath_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop over finite numbers, whose sums may be reordered to vectorise it."""
    # Without inlining, a calling kernel could link either a newly compiled or a cached build,
    # and the two round differently.
    return _compile_kernel(function, fastmath=True, forceinline=True)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with inlining, which avoids the cost of passing arrays in an inner loop."""
    return _compile_kernel(function, forceinline=True)


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline into calling kernels, and leave uncompiled for Python callers."""
    return cast("Function", register_jitable(inline="always")(function))


def _compile_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # `nogil` lets the acquisition thread run concurrently. numpy's error model omits the check
    # for division by zero, which prevents vectorisation.
    options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = KernelDispatcher(function, options)
    compiled._cache = KernelCache(function)
    return cast("Function", compiled)
