"""Export of a simulation to a directory: its video, its ground truth and its scene."""

import csv
import json
import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
import tifffile

from livetrack.errors import ConfigurationError, LimitError, StorageError
from livetrack.simulate.flagella_export import write_true_flagella
from livetrack.simulate.population import Population
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.centrelines import TRUE_CENTRELINES_FILE_NAME, TRUE_FLAGELLA_FILE_NAME
from livetrack.store.permissions import create_staging_directory

VideoFormat = Literal["tif", "mp4"]
VIDEO_FILE_NAMES = {"tif": "video.ome.tif", "mp4": "video.mp4"}
OUTPUT_FILE_NAMES = (
    *VIDEO_FILE_NAMES.values(),
    "truth.csv",
    "cells.csv",
    "debris.csv",
    "scene.toml",
    TRUE_CENTRELINES_FILE_NAME,
    TRUE_FLAGELLA_FILE_NAME,
)
MAX_FRAMES = 200_000
_TIME_BASE_S = Fraction(1, 360_000)
_CSV_ROW_BYTES = 50
_CENTRELINE_BYTES = 550
"""Size of a row of the true centrelines, for cells of size 1."""
_MP4_BYTES_PER_PIXEL = 0.1
_CELL_COLUMNS: dict[str, Callable[[Population], Any]] = {
    "kind": lambda population: population.kind,
    "grade": lambda population: population.grade,
    "speed_um_s": lambda population: population.speed_um_s,
    "beat_hz": lambda population: population.beat_hz,
    "amplitude_um": lambda population: population.amplitude_um,
    "turning_rad_s": lambda population: population.turning_rad_s,
    "size": lambda population: population.size,
    "brightness": lambda population: population.brightness,
    "probe": lambda population: population.probe,
    "z_um": lambda population: population.z_um,
}
"""The columns of cells.csv after `track_id`."""


def write_simulation(
    scene: Scene,
    duration_s: float,
    output_directory: Path,
    *,
    video_format: VideoFormat = "tif",
    overwrite: bool = False,
) -> Path:
    """Write a simulation's video and ground truth, and return the video's path.

    Args:
        scene: What to simulate.
        duration_s: Length of the video.
        output_directory: Created if it does not exist.
        video_format: "tif" for lossless OME-TIFF, or "mp4" for one channel of 8 bits.
        overwrite: Whether to replace the files of an earlier simulation.
    """
    _check_request(scene, duration_s, video_format)
    video_name = VIDEO_FILE_NAMES[video_format]
    output_paths = [output_directory / name for name in OUTPUT_FILE_NAMES]
    try:
        existing_paths = [path for path in output_paths if path.exists()]
        if existing_paths and not overwrite:
            raise StorageError(
                f"{existing_paths[0]} exists; choose another directory, or specify `overwrite`."
            )
        output_directory.mkdir(parents=True, exist_ok=True)
        _check_disk_space(scene, duration_s, video_format, output_directory)
        simulation = Simulation(scene)
        # Staged, so that an interruption cannot leave a video with another run's ground truth.
        with create_staging_directory(output_directory) as staging_directory:
            write_video = _write_tiff if video_format == "tif" else _write_mp4
            write_video(simulation, duration_s, staging_directory / video_name)
            _write_cells(simulation, duration_s, staging_directory)
            _write_debris(simulation, duration_s, staging_directory / "debris.csv")
            write_true_flagella(simulation, duration_s, staging_directory)
            scene_text = "".join(_iter_toml_lines(scene.model_dump(exclude_none=True)))
            (staging_directory / "scene.toml").write_text(scene_text, encoding="utf-8")
            for path in existing_paths:
                path.unlink()
            for path in list(staging_directory.iterdir()):
                path.replace(output_directory / path.name)
    except OSError as error:
        raise StorageError(
            f"Cannot write to {output_directory}: {error.strerror}; choose another directory."
        ) from error
    return output_directory / video_name


def _check_request(scene: Scene, duration_s: float, video_format: VideoFormat) -> None:
    if not 0.5 <= duration_s * scene.fps <= MAX_FRAMES:
        raise LimitError(
            f"{duration_s:g} s at {scene.fps:g} fps is not between 1 and {MAX_FRAMES:,} frames; "
            "change `duration_s`."
        )
    has_odd_side = scene.width_px % 2 or scene.height_px % 2
    if video_format == "mp4" and (scene.bit_depth > 8 or scene.probe or has_odd_side):
        raise ConfigurationError(
            "MP4 stores one channel of 8 bits, with even sides; set `video_format` to tif."
        )


def _check_disk_space(
    scene: Scene, duration_s: float, video_format: VideoFormat, directory: Path
) -> None:
    tiff_pixel_bytes = math.ceil(scene.bit_depth / 8) * (1 + scene.probe)
    pixel_bytes = tiff_pixel_bytes if video_format == "tif" else _MP4_BYTES_PER_PIXEL
    image_bytes = scene.width_px * scene.height_px * pixel_bytes
    table_bytes = _CSV_ROW_BYTES * (scene.cells + scene.debris)
    table_bytes += round(_CENTRELINE_BYTES * scene.size) * scene.cells
    required_bytes = duration_s * scene.fps * (image_bytes + table_bytes)
    if required_bytes > shutil.disk_usage(directory).free:
        raise StorageError(
            f"The simulation needs about {required_bytes / 1e9:,.1f} GB, more than is free at "
            f"{directory}; reduce `duration_s`, or choose another disk."
        )


def _write_tiff(simulation: Simulation, duration_s: float, path: Path) -> None:
    scene = simulation.scene
    channel_count = len(simulation.channels)
    times_s = list(simulation.iter_times(duration_s))
    tifffile.imwrite(
        path,
        (plane for frame in simulation.frames(duration_s) for plane in frame.planes),
        shape=(len(times_s), channel_count, *simulation.shape),
        dtype=simulation.dtype,
        bigtiff=True,
        ome=True,
        photometric="minisblack",
        metadata={
            "axes": "TCYX",
            "SignificantBits": scene.bit_depth,
            "PhysicalSizeX": scene.um_per_px,
            "PhysicalSizeY": scene.um_per_px,
            "TimeIncrement": 1 / scene.fps,
            "Channel": {"Name": list(simulation.channels)},
            "Plane": {"DeltaT": np.repeat(times_s, channel_count).tolist()},
        },
    )


def _write_mp4(simulation: Simulation, duration_s: float, path: Path) -> None:
    rate = Fraction(simulation.scene.fps).limit_denominator(1001)
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "16", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = simulation.shape
        stream.codec_context.time_base = stream.time_base = _TIME_BASE_S
        for frame in simulation.frames(duration_s):
            grey_frame = av.VideoFrame.from_ndarray(frame.pixels, "gray")
            yuv_frame = grey_frame.reformat(format="yuv420p", src_color_range=2, dst_color_range=1)
            yuv_frame.pts = round(frame.t_s / _TIME_BASE_S)
            yuv_frame.time_base = _TIME_BASE_S
            container.mux(stream.encode(yuv_frame))
        container.mux(stream.encode())


def _write_cells(simulation: Simulation, duration_s: float, directory: Path) -> None:
    """Write truth.csv, with a row per cell and frame, and cells.csv, with a row per track."""
    with (
        (directory / "truth.csv").open("w", encoding="utf-8", newline="") as truth_file,
        (directory / "cells.csv").open("w", encoding="utf-8", newline="") as cells_file,
    ):
        truth_file.write("frame,t_s,track_id,x_px,y_px\n")
        cell_writer = csv.writer(cells_file, lineterminator="\n")
        cell_writer.writerow(["track_id", *_CELL_COLUMNS])
        track_count = 0
        for frame_index, truth in enumerate(simulation.truths(duration_s)):
            columns = [np.full(len(truth), frame_index), truth.t_s, truth.id, truth.xy_px]
            np.savetxt(truth_file, np.column_stack(columns), "%d,%.6f,%d,%.3f,%.3f")
            for row in np.flatnonzero(truth.id >= track_count):
                values = (get_column(truth.on_paper)[row] for get_column in _CELL_COLUMNS.values())
                fields = (value if isinstance(value, str) else f"{value:.5g}" for value in values)
                cell_writer.writerow([track_count, *fields])
                track_count += 1


def _write_debris(simulation: Simulation, duration_s: float, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("frame,kind,x_px,y_px\n")
        for frame_index, t_s in enumerate(simulation.iter_times(duration_s)):
            debris = simulation.debris(t_s)
            for kind, (x, y) in zip(debris.kind.tolist(), debris.xy_px.tolist(), strict=True):
                file.write(f"{frame_index},{kind},{x:.3f},{y:.3f}\n")


def _iter_toml_lines(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _iter_toml_lines(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(value)}\n"
