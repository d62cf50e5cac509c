"""Export of the flagellar centrelines as a napari shapes layer."""

from io import TextIOWrapper
from pathlib import Path

import numpy as np

from livetrack.store.centrelines import CentrelineReader, convert_to_sensor_px
from livetrack.store.files import open_atomic
from livetrack.store.results import ResultsReader


def write_napari_flagella(results: ResultsReader, path: Path) -> bool:
    """Write a CSV file with a path per trace, in frames and pixels. Return False without any."""
    reader = CentrelineReader(results.directory)
    if not reader.exists or next(reader.iter_blocks(), None) is None:
        return False
    shape_index = 0
    with open_atomic(path) as file, TextIOWrapper(file, "utf-8", newline="") as text:
        text.write("index,shape-type,vertex-index,axis-0,axis-1,axis-2\n")
        for rows in reader.iter_blocks():
            centrelines_px = convert_to_sensor_px(rows, results.unit_um)
            for frame, points_px in zip(rows["frame"].tolist(), centrelines_px, strict=True):
                points = points_px[~np.isnan(points_px[:, 0])].tolist()
                text.writelines(
                    f"{shape_index},path,{vertex_index},{frame},{y:.2f},{x:.2f}\n"
                    for vertex_index, (x, y) in enumerate(points)
                )
                shape_index += 1
    return True
