"""Aliases of the array types that stages exchange."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
UInt8Array = NDArray[np.uint8]
IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
GreyImage = NDArray[Any]
"""A grey image: two dimensions, uint8 or uint16."""
