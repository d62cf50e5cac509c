"""SIMD vectors against numpy, on this processor and on one without wide vector instructions."""

import os
import subprocess
import sys

import numpy as np
import pytest

from livetrack.core.jit.decorators import kernel
from livetrack.core.jit.simd import (
    VECTOR_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    pack_mask,
    prefetch_element,
    store_vector,
)


@kernel
def apply_operators(a, b, output, flags):
    count = 0
    for x in range(0, a.shape[1], VECTOR_WIDTH):
        n = a.shape[1] - x
        prefetch_element(a, (10**6, x))
        first, second = load_vector(a, (0, x), n), load_vector(b, (0, x), n)
        mask = (first > second) & ~(first >= 200) | (second < 3)
        value = np.where(mask, np.maximum(first, 90), 2 - second) / (
            broadcast_scalar(1) + first * second
        )
        store_vector(output, (0, x), n, value)
        store_vector(flags, (0, x), n, mask)
        for element in range(VECTOR_WIDTH):
            count += (pack_mask(first > 0) >> element & 1) * (x + element)
    return count


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_vector_operations_match_numpy_for_partial_rows(dtype):
    rng = np.random.default_rng(0)
    for width in range(1, 50):
        a = rng.integers(0, 256 if dtype == np.uint8 else 65536, (2, width)).astype(dtype)
        b = rng.uniform(0, 256, (2, width)).astype(np.float32)
        output, flags = np.full((2, width), 7, np.float32), np.full((2, width), 7, np.uint8)
        assert apply_operators(a, b, output, flags) == a[0].nonzero()[0].sum()
        mask = (a > b) & (a < 200) | (b < 3)
        expected = np.where(mask, np.maximum(a, 90), 2 - b) / (1 + a * b)
        np.testing.assert_allclose(output[0], expected[0], rtol=1e-6)
        assert np.array_equal(flags[0], mask[0])
        assert np.all((output[1] == 7) & (flags[1] == 7))


def test_allocate_aligned_starts_on_cache_line():
    arrays = [allocate_aligned(3, columns) for columns in range(1, 40)]
    assert all(array.ctypes.data % 64 == 0 and not array.any() for array in arrays)


def test_vector_operations_match_numpy_on_generic_processor():
    script = "import tests.core.test_simd as t; "
    script += "t.test_vector_operations_match_numpy_for_partial_rows('uint16')"
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert subprocess.run([sys.executable, "-c", script], env=generic).returncode == 0
