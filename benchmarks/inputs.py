"""Simulated inputs of any duration and cell count, in the formats that livetrack reads."""

import itertools
import shutil
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import tifffile
from PIL import Image

from livetrack import Frame, Pipeline, analyze, load_preset
from livetrack.analysis.datasets import analyse_video, refresh_results
from livetrack.analysis.jobs import ReadOptions
from livetrack.simulate.export import write_simulation
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.run.writer import RunWriter

FPS = 50
UM_PER_PX = 0.55


class InputSize(NamedTuple):
    duration_s: float
    cell_count: int

    def build_scene(self, **overrides) -> Scene:
        """Return a scene whose seed, image size and pixel size were not used for tuning."""
        defaults = {"seed": 4117, "width_px": 600, "height_px": 450, "debris": self.cell_count // 2}
        return Scene(**defaults | overrides, cells=self.cell_count, fps=FPS, um_per_px=UM_PER_PX)

    def iter_small_images(self, **overrides) -> Iterator[np.ndarray]:
        """Repeat one second of 200×150 images, for costs that depend only on the frame count."""
        simulation = Simulation(self.build_scene(width_px=200, height_px=150, **overrides))
        images = (frame.pixels for frame in simulation.frames(1))
        return itertools.islice(itertools.cycle(images), round(self.duration_s * FPS))


class InputCache:
    """Paths of the inputs of one size, by key of `INPUT_WRITERS`. Each is written on first use."""

    def __init__(self, directory: Path, size: InputSize) -> None:
        self.size = size
        self._directory = directory / f"{size.duration_s:g}s_{size.cell_count}"

    def __getitem__(self, name: str) -> Path:
        path = self._directory / name
        if not path.exists():
            # The rename prevents an interrupted write from leaving an incomplete input.
            staging_directory = self._directory / "staging" / path.stem
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir(parents=True)
            INPUT_WRITERS[name](self, staging_directory / name)
            (staging_directory / name).rename(path)
        return path


def convert_to_rgb(image):
    return np.dstack([image] * 3)


def write_video(path, images, codec, pixel_format, **codec_options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, FPS, codec_options, pix_fmt=pixel_format)
        for index, image in enumerate(images):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = image.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(convert_to_rgb(image), "rgb24")))
        container.mux(stream.encode())


write_h264 = partial(write_video, codec="libx264", pixel_format="yuv420p", preset="superfast")
write_mjpeg = partial(write_video, codec="mjpeg", pixel_format="yuvj420p", qmax="4")
write_raw_video = partial(write_video, codec="rawvideo", pixel_format="bgr24")


def write_tiff_stack(path, images, **options):
    tifffile.imwrite(path, np.stack(list(images)), metadata={"axes": "TYX"}, **options)


def write_tiff_pages(path, images, **options):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for image in images:
            tiff.write(image, metadata=None, **options)


def write_image_directory(directory, images, suffix):
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"frame_{index}{suffix}")


def write_czi(path, images):
    """Write grey images as an uncompressed CZI time series, with one subblock for each."""

    def write_segment(segment_id, payload):
        offset = file.tell()
        file.write(struct.pack("<16sqq", segment_id, len(payload), len(payload)) + payload)
        return offset

    with path.open("wb") as file:
        write_segment(b"ZISRAWFILE", bytes(512))
        entries = []
        for index, image in enumerate(images):
            height, width = image.shape
            axes = [(b"X", 0, width), (b"Y", 0, height), (b"C", 0, 1), (b"T", index, 1)]
            pixel_type = {"uint8": 0, "uint16": 1}[image.dtype.name]
            entry = struct.pack("<2siq14xi", b"DV", pixel_type, file.tell(), len(axes))
            for axis, start, size in axes:
                entry += struct.pack("<4siifi", axis, start, size, 0, size)
            entries.append(entry)
            header = struct.pack("<8xq240s", image.nbytes, entry)
            write_segment(b"ZISRAWSUBBLOCK", header + image.tobytes())
        xml = b"<ImageDocument/>"
        metadata_offset = write_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
        directory = struct.pack("<i124x", len(entries)) + b"".join(entries)
        directory_offset = write_segment(b"ZISRAWDIRECTORY", directory)
        file.seek(0)
        write_segment(
            b"ZISRAWFILE", struct.pack("<i48xqq444x", 1, directory_offset, metadata_offset)
        )


def write_simulated_tiff(inputs, path, **scene_overrides):
    """Write a simulation as an OME-TIFF."""
    scene = inputs.size.build_scene(**scene_overrides)
    write_simulation(scene, inputs.size.duration_s, path.parent).rename(path)


def write_true_tracks(inputs, path):
    """Write a simulation's ground truth as a track table, without rendering images."""
    truths = Simulation(inputs.size.build_scene(debris=0)).truths(inputs.size.duration_s)
    rows = [
        np.column_stack([np.full(len(cells), index), cells.t_s, cells.id, cells.xy_px])
        for index, cells in enumerate(truths)
    ]
    header = "frame,t_s,track_id,x_px,y_px"
    np.savetxt(path, np.vstack(rows), "%d,%.6f,%d,%.3f,%.3f", header=header, comments="")


def write_recorded_run(inputs, path):
    """Write a run directory with its frames."""
    pipeline = Pipeline()
    capture = Simulation(inputs.size.build_scene()).capture
    writer = RunWriter(path, pipeline.preset, emit_event=lambda *_: None)
    writer.recorder.start()
    for index, image in enumerate(inputs.size.iter_small_images()):
        frame = Frame.of(index, index / FPS, image, capture)
        writer.add_result(pipeline.step(frame))
        writer.recorder.submit_frame(frame)
    writer.close(complete=True)


def write_review_dataset(inputs, path):
    """Write the dataset that the viewer creates from a video."""
    preset = load_preset("human")
    dataset = analyse_video(inputs["clip.ome.tif"], ReadOptions(), preset, path.parent)
    refresh_results(dataset)
    dataset.directory.rename(path)


def write_results(inputs, path, assignments=(), **analyze_options):
    """Write the results of `analyze` on the true tracks."""
    preset = load_preset("human", assignments)
    analyze(inputs["truth.csv"], path, preset=preset, um_per_px=UM_PER_PX, **analyze_options)


def create_clip_writer(write_images):
    """Return an input writer that passes the frames of clip.ome.tif to `write_images`."""
    return lambda inputs, path: write_images(
        path, tifffile.memmap(inputs["clip.ome.tif"], mode="r")
    )


def create_small_writer(write_images, *, is_rgb=False, bit_depth=8, **options):
    """Return an input writer that passes `iter_small_images` and `options` to `write_images`."""

    def write_input(inputs, path):
        images = inputs.size.iter_small_images(bit_depth=bit_depth)
        write_images(path, map(convert_to_rgb, images) if is_rgb else images, **options)

    return write_input


INPUT_WRITERS = {
    "clip.ome.tif": write_simulated_tiff,
    "clip.mp4": create_clip_writer(write_h264),
    "clip.avi": create_clip_writer(write_mjpeg),
    "rgb.avi": create_clip_writer(write_raw_video),
    "dark.ome.tif": partial(write_simulated_tiff, optics="bright_field", bit_depth=16),
    "large.ome.tif": partial(write_simulated_tiff, bit_depth=16, width_px=1400, height_px=1100),
    "confocal.ome.tif": partial(
        write_simulated_tiff,
        optics="confocal",
        probe=True,
        bit_depth=12,
        width_px=400,
        height_px=400,
    ),
    "small.mp4": create_small_writer(write_h264),
    "small.avi": create_small_writer(write_mjpeg),
    "small.ome.tif": create_small_writer(write_tiff_stack, bit_depth=16),
    "imagej.tif": create_small_writer(write_tiff_stack, imagej=True),
    "rgb.tif": create_small_writer(write_tiff_pages, is_rgb=True),
    "lzw.tif": create_small_writer(write_tiff_pages, compression="lzw"),
    "small.czi": create_small_writer(write_czi),
    "pngs": create_small_writer(write_image_directory, suffix=".png"),
    "jpegs": create_small_writer(write_image_directory, is_rgb=True, suffix=".jpg"),
    "tiffs": create_small_writer(write_image_directory, suffix=".tif"),
    "run": write_recorded_run,
    "dataset": write_review_dataset,
    "truth.csv": write_true_tracks,
    "results": write_results,
    "classified": partial(write_results, assignments=["analysers=classes"]),
    "trackmate": partial(write_results, export=["trackmate"]),
}
"""Functions of an `InputCache` and the path to write, by file or directory name."""
