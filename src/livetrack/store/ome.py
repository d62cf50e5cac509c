"""Writing of images as one OME-Zarr directory or OME-TIFF file, one plane at a time.

yaozarrs and tifffile write the formats. ome-writers, which wraps both, requires one shape for all
positions, queues planes without a bound, and reports a failed TIFF write only as a warning.
"""

import errno
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from livetrack.core.arrays import GreyImage
from livetrack.errors import ConfigurationError
from livetrack.store.files import wrap_write_errors
from livetrack.store.permissions import create_staging_directory, restrict_access

OmeFormat = Literal["ome-zarr", "ome-tiff"]
OME_SUFFIXES: dict[OmeFormat, str] = {"ome-zarr": ".ome.zarr", "ome-tiff": ".ome.tif"}

type PlaneIndex = tuple[int, int, int]
"""Indices of time, channel and depth."""

_WELL_PATTERN = re.compile(r"([A-Z]+)(\d+)")


class OmePlane(NamedTuple):
    """One grey image, which is read only when it is written."""

    read_pixels: Callable[[], GreyImage]
    t_s: float
    origin_um: tuple[float, float]
    """Sample coordinates of the centre of its top-left pixel."""
    exposure_ms: float | None


class OmeImage(NamedTuple):
    """The planes of one position. One that is absent from `planes` is written as zeros."""

    name: str
    """Letters, digits, `-` and `_`. It is unique within the file."""
    channels: tuple[str, ...]
    plane_shape: tuple[int, int]
    dtype: np.dtype[Any]
    um_per_px: float
    planes: Mapping[PlaneIndex, OmePlane]
    well: str | None = None
    """A well such as `A1`. If every image has one, OME-Zarr has the layout of a plate."""
    z_step_um: float | None = None
    """Distance between consecutive depths, if it is known and constant."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Sizes of the axes T, C, Z, Y and X."""
        return *(max(indices) + 1 for indices in zip(*self.planes, strict=True)), *self.plane_shape

    @property
    def interval_s(self) -> float | None:
        """Median time between consecutive time points, or None if there is only one."""
        times_s = {t: plane.t_s for (t, _, _), plane in sorted(self.planes.items(), reverse=True)}
        return -float(np.median(np.diff([*times_s.values()]))) if len(times_s) > 1 else None


def write_ome(path: Path, images: Sequence[OmeImage], *, keep_free_bytes: float = 0) -> None:
    """Write images, and replace `path` only once they are complete.

    Args:
        path: Ends in one of `OME_SUFFIXES`, which selects the format.
        images: At least one image.
        keep_free_bytes: Disk space that must remain free.

    Raises:
        InputError: The suffix is unknown, or the file cannot be written.
    """
    if not path.name.endswith(tuple(OME_SUFFIXES.values())):
        raise ConfigurationError(f"{path} must end in {' or '.join(OME_SUFFIXES.values())}.")
    byte_count = sum(int(np.prod(image.shape)) * image.dtype.itemsize for image in images)
    with wrap_write_errors(path.parent), create_staging_directory(path.parent) as directory:
        if shutil.disk_usage(directory).free < byte_count + keep_free_bytes:
            raise OSError(errno.ENOSPC, f"{path.name} needs {byte_count / 1e6:,.0f} MB")
        staged_path = directory / path.name
        (_write_zarr if path.suffix == ".zarr" else _write_tiff)(staged_path, images)
        restrict_access(staged_path)
        if path.is_dir():
            path.replace(directory / "previous")
        staged_path.replace(path)


def _write_tiff(path: Path, images: Sequence[OmeImage]) -> None:
    import tifffile

    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as writer:
        for image in images:
            planes = [image.planes.get(index) for index in np.ndindex(image.shape[:3])]
            metadata = {
                "axes": "TCZYX",
                "Name": image.name,
                "Channel": {"Name": list(image.channels)},
                "PhysicalSizeX": image.um_per_px,
                "PhysicalSizeY": image.um_per_px,
                "Plane": [_build_tiff_attributes(plane) if plane else {} for plane in planes],
            }
            if image.interval_s is not None:
                metadata["TimeIncrement"] = image.interval_s
            if image.z_step_um is not None:
                metadata["PhysicalSizeZ"] = image.z_step_um
            blank = np.zeros(image.plane_shape, image.dtype)
            writer.write(
                (plane.read_pixels() if plane else blank for plane in planes),
                shape=image.shape,
                dtype=image.dtype,
                photometric="minisblack",
                metadata=metadata,
            )


def _build_tiff_attributes(plane: OmePlane) -> dict[str, object]:
    attributes: dict[str, object] = {"DeltaT": plane.t_s}
    for axis, value_um in zip("XY", plane.origin_um, strict=True):
        attributes |= {f"Position{axis}": value_um, f"Position{axis}Unit": "µm"}
    if plane.exposure_ms is not None:
        attributes["ExposureTime"] = plane.exposure_ms / 1000
    return attributes


def _write_zarr(path: Path, images: Sequence[OmeImage]) -> None:
    try:
        for group_path, array, image in _create_zarr_arrays(path, images):
            for index, plane in image.planes.items():
                array[index].write(plane.read_pixels()).result()
            _add_frame_metadata(path / group_path / "zarr.json", image)
    except ValueError as error:  # tensorstore's type for every failure of the disk.
        raise OSError(str(error).partition(" [")[0]) from error


def _create_zarr_arrays(path: Path, images: Sequence[OmeImage]) -> list[tuple[str, Any, OmeImage]]:
    """Create the groups, and return the relative path and the empty array of each image."""
    from yaozarrs.write.v05 import Bf2RawBuilder, PlateBuilder, prepare_image

    plane_shape = np.max([image.plane_shape for image in images], axis=0).tolist()
    options: dict[str, Any] = {
        "chunks": (1, 1, 1, *plane_shape),
        "writer": "tensorstore",
        "compression": "blosc-lz4",
    }
    specs = [(_build_zarr_metadata(image), (image.shape, image.dtype)) for image in images]
    wells = [match for image in images if (match := _WELL_PATTERN.fullmatch(image.well or ""))]
    if len(wells) == len(images):
        fields_by_well: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        group_paths = []
        for well, spec in zip(wells, specs, strict=True):
            fields = fields_by_well[well[1], well[2]]
            group_paths.append(f"{well[1]}/{well[2]}/{len(fields)}")
            fields[str(len(fields))] = spec
        plate = PlateBuilder(path, **options)
        for (row, column), fields in fields_by_well.items():
            plate.add_well(row=row, col=column, images=fields)
        arrays = plate.prepare()[1]
    elif len(images) > 1:
        group_paths = [image.name for image in images]
        collection = Bf2RawBuilder(path, **options)
        for group_path, spec in zip(group_paths, specs, strict=True):
            collection.add_series(group_path, *spec)
        arrays = collection.prepare()[1]
    else:
        return [(".", prepare_image(path, *specs[0], **options)[1]["0"], images[0])]
    return [
        (group_path, arrays[f"{group_path}/0"], image)
        for group_path, image in zip(group_paths, images, strict=True)
    ]


def _build_zarr_metadata(image: OmeImage) -> Any:
    from yaozarrs import DimSpec, v05

    first_plane = image.planes[min(image.planes)]
    x_um, y_um = first_plane.origin_um
    space: dict[str, Any] = {"type": "space", "unit": "micrometer", "scale": image.um_per_px}
    depth: dict[str, Any] = (
        space | {"scale": image.z_step_um} if image.z_step_um else {"type": "space"}
    )
    axes = [
        DimSpec(name="t", type="time", unit="second", scale=image.interval_s or 1),
        DimSpec(name="c", type="channel"),
        DimSpec(name="z", **depth),
        DimSpec(name="y", translation=y_um, **space),
        DimSpec(name="x", translation=x_um, **space),
    ]
    limit = np.iinfo(image.dtype).max
    channels = []
    for channel_index, name in enumerate(image.channels):
        planes = (plane for (_, c, _), plane in image.planes.items() if c == channel_index)
        brightest = int(next(planes, first_plane).read_pixels().max())
        window = v05.OmeroWindow(min=0, max=limit, start=0, end=brightest or limit)
        channels.append(v05.OmeroChannel(label=name, color="FFFFFF", window=window))
    return v05.Image(
        multiscales=[v05.Multiscale.from_dims(axes, name=image.name)],
        omero=v05.Omero(channels=channels),
    )


def _add_frame_metadata(group_file: Path, image: OmeImage) -> None:
    """Add the values of each plane, for which OME-Zarr has no key, as ome-writers names them."""
    document = json.loads(group_file.read_bytes())
    entries = [
        {
            "storage_index": index,
            "delta_t": plane.t_s,
            "exposure_time": plane.exposure_ms and plane.exposure_ms / 1000,
            "position_x": plane.origin_um[0],
            "position_y": plane.origin_um[1],
        }
        for index, plane in image.planes.items()
    ]
    document["attributes"]["livetrack"] = {"frame_metadata": entries}
    group_file.write_text(json.dumps(document), "utf-8")
