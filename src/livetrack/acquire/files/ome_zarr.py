"""OME-Zarr 0.4 and 0.5: an image, a collection of images or a plate. tensorstore reads arrays."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from livetrack.acquire.files.axes import AxisStack, RecordingPosition
from livetrack.acquire.files.units import (
    convert_to_micrometres,
    convert_to_seconds,
    parse_pixel_size_um,
)
from livetrack.core.arrays import GreyImage
from livetrack.errors import FileFormatError

_MAX_GROUP_DEPTH = 3
"""The depth of an image in a plate: row, column and field."""
_CACHE_BYTES = 256_000_000
"""Decoded chunks are cached, because one chunk can hold many time points."""
_AXIS_TYPES = {"time": "T", "channel": "C"}
_FRAME_METADATA_OWNERS = ("ome_writers", "livetrack")


def is_zarr_directory(path: Path) -> bool:
    """Return True if `path` is a Zarr group or array, of version 2 or 3."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def has_zarr_images(root: Path) -> bool:
    """Return False for Zarr data of another kind, such as exported tracks."""
    try:
        return any(_iter_image_groups(root, _MAX_GROUP_DEPTH))
    except ValueError:  # Opening the directory reports the damage.
        return True


def read_zarr_positions(root: Path) -> list[RecordingPosition]:
    """Return a position for each image, named by its path in `root`, such as `A/1/0`."""
    positions = [
        RecordingPosition(
            "/".join(group.relative_to(root).parts), partial(_build_zarr_stack, group)
        )
        for group in _iter_image_groups(root, _MAX_GROUP_DEPTH)
    ]
    if not positions:
        raise FileFormatError(
            f"{root} is Zarr without OME metadata, so its axes are unknown; specify the "
            ".ome.zarr directory, or pass the array to livetrack.analyze_array."
        )
    return positions


def _iter_image_groups(group: Path, max_depth: int) -> Iterator[Path]:
    if "multiscales" in _read_attributes(group):
        yield group
    elif max_depth:
        for child in natsorted(filter(Path.is_dir, group.iterdir())):
            yield from _iter_image_groups(child, max_depth - 1)


def _read_attributes(group: Path) -> dict[str, Any]:
    """Return a group's attributes, with the OME keys at the top level as in version 0.4."""
    attributes: dict[str, Any] = {}
    if (group / "zarr.json").is_file():
        attributes = json.loads((group / "zarr.json").read_bytes()).get("attributes", {})
    elif (group / ".zattrs").is_file():
        attributes = json.loads((group / ".zattrs").read_bytes())
    return attributes | dict(attributes.get("ome", {}))


def _build_zarr_stack(group: Path) -> AxisStack:
    attributes = _read_attributes(group)
    multiscale = attributes["multiscales"][0]
    axes = multiscale.get("axes")
    if not axes or not isinstance(axes[0], dict):
        raise FileFormatError("its OME-Zarr version is not 0.4 or 0.5; convert it to one of them.")
    full_resolution = multiscale["datasets"][0]
    array = _open_array(group / full_resolution["path"])
    names = [_AXIS_TYPES.get(axis.get("type"), axis["name"].upper()) for axis in axes]
    sizes = dict(zip(names, array.shape, strict=True))
    scales = _get_scales(multiscale, len(axes)) * _get_scales(full_resolution, len(axes))
    steps = {
        name: (scale, axis.get("unit"))
        for name, scale, axis in zip(names, scales.tolist(), axes, strict=True)
    }
    times_s = _read_plane_times_s(attributes, names)
    if times_s and "T" in sizes:
        # A cancelled acquisition has the planned size, and zeros after its last complete frame.
        last_channel = sizes.get("C", 1) - 1
        sizes["T"] = max((t for t, c in times_s if c == last_channel), default=0) + 1

    def read_plane(t: int, c: int) -> GreyImage:
        indices: dict[str, Any] = {"T": t, "C": c, "Y": slice(None), "X": slice(None)}
        plane: GreyImage = array[tuple(indices.get(name, 0) for name in names)].read().result()
        return plane if names.index("Y") < names.index("X") else plane.T

    return AxisStack(
        sizes=sizes,
        read_plane=read_plane,
        read_time_s=lambda t, c: times_s.get((t, c)),
        has_arrival_times="ome_writers" in attributes,
        interval_s=convert_to_seconds(*steps["T"]) if steps.get("T", (1,))[0] != 1 else None,
        pixel_size_um=(
            _parse_step_um(attributes, *steps["X"]),
            _parse_step_um(attributes, *steps["Y"]),
        ),
        channels=[
            channel.get("label") or ""
            for channel in (attributes.get("omero") or {}).get("channels", ())
        ],
    )


def _open_array(path: Path) -> Any:
    import tensorstore

    spec = {
        "driver": "zarr3" if (path / "zarr.json").is_file() else "zarr",
        "kvstore": {"driver": "file", "path": str(path.absolute())},
        "context": {"cache_pool": {"total_bytes_limit": _CACHE_BYTES}},
        "recheck_cached_data": False,
    }
    return tensorstore.open(spec, read=True, write=False).result()


def _parse_step_um(attributes: dict[str, Any], scale: float, unit: str | None) -> float | None:
    """Return a pixel size. A scale of 1 is a placeholder, unless the writer's metadata has it."""
    summary = attributes.get("pymmcore_plus", {}).get("summary_metadata", {})
    sizes_um = [info.get("pixel_size_um") for info in summary.get("image_infos", ())]
    if scale == 1 and ("livetrack" in attributes or 1 in sizes_um):
        return convert_to_micrometres(scale, unit)
    return parse_pixel_size_um(scale, unit)


def _get_scales(owner: dict[str, Any], axis_count: int) -> Any:
    """Return the scale of each axis in the transformations of a dataset or of its multiscale."""
    transformations = owner.get("coordinateTransformations") or ()
    scales = [entry["scale"] for entry in transformations if entry["type"] == "scale"]
    return np.prod([np.ones(axis_count), *scales], axis=0)


def _read_plane_times_s(
    attributes: dict[str, Any], axis_names: list[str]
) -> dict[tuple[int, int], float]:
    """Return the timestamps that pymmcore-plus or livetrack stored, by time and channel index."""
    times_s = {}
    for owner in _FRAME_METADATA_OWNERS:
        for entry in attributes.get(owner, {}).get("frame_metadata", ()):
            indices = dict(zip(axis_names, entry["storage_index"], strict=False))
            if "delta_t" in entry:
                times_s[indices.get("T", 0), indices.get("C", 0)] = float(entry["delta_t"])
    return times_s
