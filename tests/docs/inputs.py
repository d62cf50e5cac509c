"""Small versions of the input files that the manual's examples name."""

import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
import tifffile
from mm_test_adapters import device_adapter_path

from benchmarks.trials import smears
from benchmarks.trials.micrometer import render_micrometer
from livetrack import Daemon, analyze, load_preset
from livetrack.detect.cells.network import SHIPPED_MODEL_PATH
from livetrack.profile import create_simulated_profile
from livetrack.simulate.scene import Mix, Scene
from livetrack.simulate.simulation import Simulation
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from livetrack_embryo.synthetic.scene import generate_image
from livetrack_neural import WEIGHTS
from tests.docs.pages import ROOT
from tests.support.samples import capture_sample

YOLO_LAYOUT_MODEL = ROOT / "tests/fixtures/format_1/models/neural/detector.onnx"
SMALL_SCENE = Scene(width_px=256, height_px=192, cells=12, debris=6, fps=40)


def render_images(seconds=1.5, **changes):
    frames = Simulation(SMALL_SCENE.model_copy(update=changes)).frames(seconds)
    return np.array([frame.planes for frame in frames])


def write_trained_models(path):
    shutil.copytree(WEIGHTS, path)
    shutil.copy(SHIPPED_MODEL_PATH, path / "detector.onnx")


def write_video(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", 40, width=256, height=192, pix_fmt="gray")
        for (image,) in render_images():
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray")))
        file.mux(stream.encode())


def write_samples(path):
    for name in "A7/field 1.avi", "A7/field 2.avi", "A8/field 1.avi", "A9_1.avi":
        write_video(path / name)


def write_confocal_series(path):
    stack = render_images(3, optics="confocal", probe=True, fps=7.5, bit_depth=12)
    tags = {"axes": "TCYX", "unit": "micron", "finterval": 1 / 7.5}
    tifffile.imwrite(path, stack, imagej=True, resolution=(2, 2), metadata=tags)


def write_wells(path):
    tags = {"axes": "TCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "TimeIncrement": 1 / 40}
    with tifffile.TiffWriter(path, ome=True) as file:
        for name in "B1", "B2":
            series_tags = tags | {"Name": name, "Channel": {"Name": ["Phase", "GFP"]}}
            file.write(
                render_images(0.6).repeat(2, axis=1), photometric="minisblack", metadata=series_tags
            )


def write_chamber_grid(path):
    lines = {"lengths": (99, 99, 99), "duty": 0.08}
    cv2.imwrite(
        path,
        np.minimum(render_micrometer(31.7, 20, **lines), render_micrometer(31.7, 110, **lines)),
    )


def write_track_table(path):
    rows = [
        (track, frame, *xy)
        for frame, cells in enumerate(Simulation(SMALL_SCENE).truths(1))
        for track, xy in zip(cells.id, cells.xy_px, strict=True)
    ]
    pd.DataFrame(rows, columns=["particle", "frame", "x", "y"]).to_csv(path)


def write_labelled_results(path):
    """Write results with track classes and a label for each track."""
    scene = Scene(cells=30, mix=Mix(slp=1, np=1), seed=len(path.name), fps=30)
    rows = [
        (track, frame, *xy)
        for frame, cells in enumerate(Simulation(scene).truths(2.5))
        for track, xy in zip(cells.id, cells.xy_px, strict=True)
    ]
    table = path.with_suffix(".csv")
    pd.DataFrame(rows, columns=["particle", "frame", "x", "y"]).to_csv(table)
    analyze(table, path, fps=30, um_per_px=0.5, preset=load_preset("human", ["analysers=classes"]))
    tracks = pd.read_csv(path / "tracks.csv")
    tracks["label"] = np.where(tracks.vsl_um_s > 20, "fast", "slow")
    tracks.to_csv(path / "tracks.csv", index=False)


def write_blastocysts(path):
    path.mkdir()
    for seed in range(2):
        cv2.imwrite(path / f"{seed}.png", generate_image(np.random.default_rng(seed)).image)


def write_profile(path):
    """Write the simulated microscope's profile, with a small image."""
    text = (ROOT / "hardware_profiles" / "simulated.toml").read_text("utf-8")
    for original, replacement in (
        ("= 640", "= 256"),
        ("= 480", "= 192"),
        ("cells = 50", "cells = 12"),
    ):
        text = text.replace(original, replacement)
    path.write_text(text, "utf-8")


def write_run(path):
    with Daemon(
        create_simulated_profile(SMALL_SCENE), endpoint=EPHEMERAL_ENDPOINT, out=path, record=True
    ) as daemon:
        daemon.run(0.6)


def write_laboratory(path):
    """Write a sample, its preparation and a bead check, in the directory of a fixed day."""
    lot = {"name": "L42", "target_million_ml": 20}
    capture_sample(path, [(9, 6), (9, 7)], [(8, 8)], name="A7", volume_ml=3, subject_id="P104")
    capture_sample(path, [(9, 1)], name="A7-washed", kind="prepared", volume_ml=0.5)
    sample = capture_sample(path, [(0, 30)], name="Beads", kind="beads", bead_lot=lot)
    sample.directory.parent.rename(path / "2027-03-09")


def write_configuration(path):
    shutil.copy(Path(device_adapter_path()) / "MMConfig_demo.cfg", path)


INPUTS = {
    **dict.fromkeys(["clip.avi", "a1.avi", "a2.avi", "b1.avi", "b2.avi"], write_video),
    "monday": write_samples,
    "laboratory": write_laboratory,
    "blastocysts": write_blastocysts,
    "smear.png": lambda path: cv2.imwrite(
        path, smears.render_defects([None, "long", "small_acrosome", "bent_tail"])[..., ::-1]
    ),
    "eosin.png": lambda path: cv2.imwrite(
        path,
        smears.render_vitality_field("eosin-nigrosin", 30, 10, np.random.default_rng(0))[0][
            ..., ::-1
        ],
    ),
    "labelled": smears.write_labelled_crops,
    "incoming": Path.mkdir,
    "series.tif": write_confocal_series,
    "wells.ome.tif": write_wells,
    "micrometer.png": lambda path: cv2.imwrite(path, render_micrometer(20.4, 5)),
    "makler_grid.png": write_chamber_grid,
    "trackpy.csv": write_track_table,
    **dict.fromkeys(["control", "treated"], write_labelled_results),
    "scope.toml": write_profile,
    **dict.fromkeys(["scope.cfg", "andrology.cfg"], write_configuration),
    "livetrack-runs/2027-03-09_10-41-07": write_run,
    "my_rule.py": lambda path: shutil.copy(ROOT / "examples" / "python_rule.py", path),
    "examples": lambda path: shutil.copytree(ROOT / "examples", path),
    "best.onnx": lambda path: shutil.copy(YOLO_LAYOUT_MODEL, path),
    "my-model": write_trained_models,
}
