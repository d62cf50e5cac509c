"""Fixed-point formatting for kernels, which is twenty times as fast as Python's."""

import numpy as np

from livetrack.core.arrays import UInt8Array
from livetrack.core.jit.decorators import inline_kernel

COMMA, NEWLINE, _DECIMAL_POINT, _MINUS, _ZERO = b",\n.-0"


@inline_kernel
def prepend_number(
    buffer: UInt8Array, offset: int, scaled_value: int, decimals: int, separator: int
) -> int:
    """Write a number and a separator so that they end at `offset`, and return where they start.

    Args:
        buffer: Output bytes, which are filled from the end.
        offset: Index of the first byte that is already in use.
        scaled_value: The number times 10 ** `decimals`.
        decimals: Number of digits after the decimal point.
        separator: The byte that follows the number.
    """
    offset -= 1
    buffer[offset] = separator
    base = np.uint64(10)
    remainder = np.uint64(abs(scaled_value))
    digit_count = 0
    while remainder or digit_count <= decimals:
        if digit_count == decimals > 0:
            offset -= 1
            buffer[offset] = _DECIMAL_POINT
        offset -= 1
        buffer[offset] = np.uint64(_ZERO) + remainder % base
        remainder //= base
        digit_count += 1
    if scaled_value < 0:
        offset -= 1
        buffer[offset] = _MINUS
    return offset
