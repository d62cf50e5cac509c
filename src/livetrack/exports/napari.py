"""Exports for napari, in frames and pixels so that they align with the uncalibrated recording."""

import shutil
from io import TextIOWrapper
from pathlib import Path

import numpy as np

from livetrack.exports.graph import TrackGraph
from livetrack.motility.grades import GRADES
from livetrack.store.files import open_atomic
from livetrack.store.permissions import create_staging_directory, restrict_access

_GEFF_KINEMATICS = ("vcl_um_s", "vsl_um_s", "vap_um_s", "lin", "alh_um", "bcf_hz")


def write_napari_points(graph: TrackGraph, path: Path) -> None:
    """Write a CSV file that napari opens as a points layer, without a plugin."""
    with open_atomic(path) as file, TextIOWrapper(file, "utf-8", newline="") as text:
        text.write("axis-0,axis-1,axis-2,track_id,measured,grade,x_um,y_um\n")
        for spot, grade in zip(graph.spots, graph.get_track_column("grade"), strict=True):
            frame, _, track_id, x_px, y_px, measured, x_um, y_um = spot.item()
            text.write(f"{frame},{y_px},{x_px},{track_id},{measured},{grade},{x_um},{y_um}\n")


def write_geff(graph: TrackGraph, path: Path) -> None:
    """Write a GEFF directory, which napari-geff opens as a tracks layer."""
    # This uses zarr directly, because geff pins a numcodecs that has no Python 3.14 wheel.
    import zarr
    from geff_spec import Axis, GeffMetadata, PropMetadata

    spots = graph.spots
    columns = {"t": spots["frame"], "y": spots["y_px"], "x": spots["x_px"]}
    columns |= {name: spots[name] for name in ("t_s", "track_id", "measured", "x_um", "y_um")}
    # napari-geff cannot open a file that has a text column, so grades are stored as codes.
    columns["grade"] = np.array(
        [GRADES.index(grade or None) for grade in graph.get_track_column("grade")], np.uint8
    )
    arrays = {
        "nodes/ids": np.arange(len(spots), dtype=np.uint64),
        "edges/ids": graph.links.astype(np.uint64),
    }
    for name in _GEFF_KINEMATICS:
        texts = graph.get_track_column(name)
        columns[name] = np.where(texts == "", "nan", texts).astype(float)
        arrays[f"nodes/props/{name}/missing"] = np.isnan(columns[name])
    arrays |= {f"nodes/props/{name}/values": values for name, values in columns.items()}
    axes = [
        Axis(name="t", type="time", unit="frame"),
        *(Axis(name=name, type="space", unit="pixel") for name in "yx"),
    ]
    if len(spots):
        for axis in axes:
            axis.min, axis.max = float(columns[axis.name].min()), float(columns[axis.name].max())
    metadata = GeffMetadata(
        directed=True,
        axes=axes,
        node_props_metadata={
            name: PropMetadata(identifier=name, dtype=values.dtype.name)
            for name, values in columns.items()
        },
        edge_props_metadata={},
        track_node_props={"tracklet": "track_id"},
        extra={"grades": GRADES, **{name: graph.summary[name] for name in ("fps", "um_per_px")}},
    )
    with create_staging_directory(path.parent) as staging_directory:
        temporary_path = staging_directory / path.name
        root = zarr.create_group(temporary_path, zarr_format=2)
        root.create_group("edges/props")
        for name, values in arrays.items():
            root.create_array(name, data=values)
        metadata.write(temporary_path)
        restrict_access(temporary_path)
        if path.exists():
            shutil.rmtree(path)
        temporary_path.replace(path)
