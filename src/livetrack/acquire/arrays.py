"""An array in memory, or a lazy one such as dask's, as a recording."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.acquire.files.axes import AxisStack
from livetrack.acquire.files.recording import NameOrIndex, Recording, check_calibration
from livetrack.acquire.files.units import convert_to_micrometres, convert_to_seconds
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import MIN_SIDE_PX
from livetrack.errors import ConfigurationError

_AXIS_ALIASES = {"time": "t", "frame": "t", "channel": "c", "rgb": "s", "row": "y", "col": "x"}
_BLOCK_BYTES = 32_000_000
_MAX_CHUNK_BYTES = 1_000_000_000
_FULL_SCALE = 65_535
_SCALED_MAXIMUM = 60_000
"""The brightest value of an unknown range maps to this, so that it does not count as saturated."""
_MIN_UNIT_RANGE_MAXIMUM = 1 / 16
_MIN_LEVEL_COUNT = 32
"""Scaling must leave a typical frame of the tracked channel at least this many grey levels."""
_ORDER_SAMPLE_SIDE = 192
_ORDER_LAG = 4
"""An even distance between the compared values, so that interlacing has no effect."""
_MAX_LAST_AXIS_CHANGE = 0.7
"""With less change along the last axis than this fraction of that along each other, it is time."""


def open_array(
    stack: Any,
    *,
    fps: float | None,
    um_per_px: float | None,
    axes: str | None,
    channel: NameOrIndex,
    channel_names: Sequence[str] | None,
) -> Recording:
    """Return a recording that reads a block of frames at a time. See `analyze_array`."""
    check_calibration(fps, um_per_px)
    if not hasattr(stack, "shape"):
        stack = _convert_sequence(stack)
    axes = _resolve_axes(stack, axes, has_channels=channel is not None or bool(channel_names))
    sizes = dict(zip(axes, stack.shape, strict=True))
    coordinates = {
        axis: stack.coords[name]
        for axis, name in zip(axes, getattr(stack, "dims", ()), strict=False)
        if name in stack.coords
    }
    if channel_names is None and "C" in coordinates:
        channel_names = [str(name) for name in coordinates["C"].values]
    if channel_names is not None and len(channel_names) != sizes.get("C", 1):
        raise ConfigurationError(
            f"`channel_names` has {len(channel_names)} names, but `stack` has "
            f"{sizes.get('C', 1)} channels."
        )
    times_s = _read_times_s(coordinates.get("T"))
    read_block, block_length = _create_block_reader(stack, axes)
    block_indices = range(math.ceil(sizes["T"] / block_length))
    convert_pixels, level_counts = _create_converter(
        np.dtype(stack.dtype), read_block, block_indices
    )

    def read_plane(t: int, c: int) -> GreyImage:
        block_index, offset = divmod(t, block_length)
        return convert_pixels(read_block(block_index)[offset, c])

    reader = AxisStack(
        sizes={axis: size for axis, size in sizes.items() if axis != "S"},
        read_plane=read_plane,
        read_time_s=lambda t, c: None if times_s is None else times_s[t],
        pixel_size_um=(_read_step_um(coordinates.get("X")), _read_step_um(coordinates.get("Y"))),
        channels=channel_names or (),
    ).create_reader()
    recording = Recording(
        Path("`stack`"), reader, ExitStack(), fps=fps, um_per_px=um_per_px, channel=channel
    )
    if level_counts and 0 < level_counts[recording.tracked] < _MIN_LEVEL_COUNT:
        raise ConfigurationError(
            f"In 16 bits, the range of `stack` leaves the tracked images under {_MIN_LEVEL_COUNT} "
            "grey levels; clip its extreme values, or give its channels similar ranges."
        )
    return recording


def _convert_sequence(stack: object) -> NDArray[Any]:
    if isinstance(stack, str | Path):
        raise ConfigurationError("`stack` must be an array; for a file, use livetrack.analyze.")
    try:
        if (array := np.asarray(stack)).ndim:
            return array
    except ValueError as error:
        raise ConfigurationError("The images in `stack` must all have one shape.") from error
    except TypeError:  # An xarray Dataset.
        pass
    raise ConfigurationError(
        f"`stack` must be one array or a list of images, not {type(stack).__name__}."
    )


def _is_time_last(stack: Any) -> bool:
    """Return True if the centre of a 3-D array changes much less along its last axis.

    Images change about equally along y and x, and a stationary background not at all over time.
    """
    if min(stack.shape) < 2 * _ORDER_LAG or np.dtype(stack.dtype).kind not in "uif":
        return False
    starts = [max(size - _ORDER_SAMPLE_SIDE, 0) // 2 for size in stack.shape]
    slices = tuple(slice(start, start + _ORDER_SAMPLE_SIDE) for start in starts)
    sample = np.asarray(stack[slices], np.float32)
    with np.errstate(all="ignore"):
        *other_changes, last_change = (
            np.square(values[_ORDER_LAG:] - values[:-_ORDER_LAG]).mean()
            for values in (np.moveaxis(sample, axis, 0) for axis in range(3))
        )
    return bool(last_change < _MAX_LAST_AXIS_CHANGE * min(other_changes))


def _resolve_axes(stack: Any, axes: str | None, *, has_channels: bool) -> str:
    """Return a letter for each dimension: from `axes`, the dimensions' names, or the shape."""
    shape = tuple(stack.shape)
    if axes is None and hasattr(stack, "dims"):
        names = [str(name).lower() for name in stack.dims]
        letters = [_AXIS_ALIASES.get(name, name) for name in names]
        if not all(name.startswith("dim_") for name in names):
            axes = "".join(letter if len(letter) == 1 else "?" for letter in letters)
    if axes is None and len(shape) == 3 and shape[2] >= MIN_SIDE_PX:
        axes = None if _is_time_last(stack) else "TYX"
    elif axes is None and len(shape) == 4 and shape[3] < MIN_SIDE_PX:
        axes = "TYXS" if shape[3] in (3, 4) and not has_channels else "TYXC"
    elif axes is None and len(shape) == 4 and shape[0] > shape[1]:
        axes = "TCYX"
    axes = (axes or "").upper()
    sizes = dict(zip(axes, shape, strict=False))
    if not (len(axes) == len(sizes) == len(shape) and {*"TYX"} <= sizes.keys()):
        raise ConfigurationError(
            f"The axes of `stack`, of shape {shape}, are unknown; specify `axes` with one letter "
            'for each, such as "TCYX": T, Y and X, and optionally C (channel) or S (RGB).'
        )
    if extra_axes := [axis for axis in axes if axis not in "TCYXS" and sizes[axis] != 1]:
        raise ConfigurationError(
            f"`stack` has {sizes[extra_axes[0]]} planes along axis {extra_axes[0]}; select one."
        )
    if sizes["T"] < 2 or 0 in shape or sizes.get("S", 3) not in (3, 4):
        raise ConfigurationError(
            f"`stack` has the sizes {sizes}; it needs at least 2 time points, and for S 3 or 4."
        )
    return axes


def _create_block_reader(stack: Any, axes: str) -> tuple[Callable[[int], NDArray[Any]], int]:
    """Return a function of a block's index that gives a TCYX or TCYXS array, and its length."""
    time_axis = axes.index("T")
    frame_bytes = math.prod(stack.shape) // stack.shape[time_axis] * np.dtype(stack.dtype).itemsize
    chunk_length = 1
    if chunks := getattr(stack, "chunks", None):  # A part of a chunk costs as much as all of it.
        chunk_length = int(np.max(chunks[time_axis]))
    chunk_length = max(min(chunk_length, _MAX_CHUNK_BYTES // frame_bytes), 1)
    length = chunk_length * max(_BLOCK_BYTES // (chunk_length * frame_bytes), 1)
    retained_axes = [axis for axis in axes if axis in "TCYXS"]
    order = [retained_axes.index(axis) for axis in "TCYXS" if axis in axes]

    @lru_cache(2)
    def read_block(block_index: int) -> NDArray[Any]:
        slices = dict.fromkeys("CYXS", slice(None))
        slices["T"] = slice(block_index * length, (block_index + 1) * length)
        block = np.asarray(stack[tuple(slices.get(axis, 0) for axis in axes)]).transpose(order)
        return block if "C" in axes else block[:, np.newaxis]

    return read_block, length


def _create_converter(
    dtype: np.dtype[Any], read_block: Callable[[int], NDArray[Any]], block_indices: range
) -> tuple[Callable[[NDArray[Any]], GreyImage], list[float]]:
    """Return a conversion to unsigned integers that is the same for every frame and channel.

    Returns:
        The conversion, and if it scales values, the median range of each channel's frames after it.
    """
    if dtype.kind not in "uif":
        raise ConfigurationError(f"`stack` has the type {dtype}; pass integers or floats.")
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return np.ascontiguousarray, []
    low, high, is_integral = 0.0, 0.0, True
    frame_spans = []
    for block in map(read_block, block_indices):
        if not np.isfinite(block).all():
            raise ConfigurationError("`stack` has NaN or infinite values; crop or replace them.")
        image_axes = tuple(range(2, block.ndim))
        minima, maxima = block.min(image_axes).astype(float), block.max(image_axes).astype(float)
        low, high = min(low, float(minima.min())), max(high, float(maxima.max()))
        frame_spans.append(maxima - minima)
        is_integral = is_integral and (dtype.kind != "f" or bool((block == block.round()).all()))
    span = high - low
    if is_integral and span <= _FULL_SCALE:
        gain = 1.0
    elif low == 0 and _MIN_UNIT_RANGE_MAXIMUM < high <= 1:
        gain = _FULL_SCALE
    else:
        gain = _SCALED_MAXIMUM / span
    output_type = np.uint8 if gain == 1 and span <= 255 else np.uint16

    def convert_pixels(image: NDArray[Any]) -> GreyImage:
        return np.asarray(((image.astype(np.float64) - low) * gain).round(), output_type)

    level_counts = gain * np.median(np.concatenate(frame_spans), axis=0)
    return convert_pixels, [] if gain == 1 else level_counts.tolist()


def _read_times_s(coordinate: Any) -> list[float] | None:
    """Return the times of an xarray coordinate, or None if it has no unit."""
    if coordinate is None:
        return None
    values = coordinate.values
    if values.dtype.kind in "mM":
        return list((values - values[0]) / np.timedelta64(1, "s"))
    unit_s = convert_to_seconds(1, coordinate.attrs.get("units"))
    return None if unit_s is None else [float(value) * unit_s for value in values]


def _read_step_um(coordinate: Any) -> float | None:
    """Return the spacing of an xarray coordinate, or None if it has no unit."""
    if coordinate is None or coordinate.values.dtype.kind not in "uif":
        return None
    step = abs(float(coordinate[-1]) - float(coordinate[0])) / max(len(coordinate) - 1, 1)
    return convert_to_micrometres(step, coordinate.attrs.get("units"))
