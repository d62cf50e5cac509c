"""Small seeded simulations. Each scenario maps an empty directory to its outputs by stage."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
import tifffile

from livetrack import Capture, Frame, Pipeline, Tables, analyze, load_preset
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from livetrack.store.corrections import AddedCell, Corrections
from livetrack.store.run.export import export_run
from tests.golden.adapter import (
    describe_image,
    describe_stages,
    describe_stats,
    read_result_files,
    to_serializable,
)

FPS = 50
UM_PER_PX = 0.5
BASE_SCENE = {
    "seed": 1,
    "cells": 12,
    "debris": 6,
    "width_px": 256,
    "height_px": 192,
    "fps": FPS,
    "um_per_px": UM_PER_PX,
}
CHAMBER_ASSIGNMENTS = ("chamber.name=makler", "sample.dilution=2", "sample.volume_ml=3")
RULES_TOML = """
warm_up_s = 0.5

[[rule]]
name = "fast_cell"
when = { cell = { faster_than_um_s = 30 }, for_s = 0.1 }
do = [{ action = "set_exposure", ms = 2 }]
cooldown_s = 0.2

[[rule]]
name = "motile_sample"
when = { stat = "motile_pct", above = 20, off_below = 10, confident = true }
do = [{ action = "mark", text = "motile" }]
min_cells = 5

[[rule]]
name = "periodic"
when = { all = [{ elapsed_s = 0.6 }, { every_s = 0.4 }] }
do = [{ action = "snapshot" }]
max_fires = 2
"""


def create_simulation(**scene_values):
    return Simulation(Scene(**BASE_SCENE | scene_values))


@cache
def render_frames(duration_s=1.6, **scene_values):
    return list(create_simulation(**scene_values).frames(duration_s))


def render_modified_frames(render_image, duration_s, **scene_values):
    """Return frames whose pixels are `render_image(simulation, t_s)`."""
    simulation, capture = create_simulation(**scene_values), Capture(UM_PER_PX)
    return [
        Frame.of(index, index / FPS, render_image(simulation, index / FPS), capture)
        for index in range(round(duration_s * FPS))
    ]


def render_stage_jump(simulation, t_s):
    return simulation.image(t_s, stage_um=(0, 0) if t_s < 1.2 else (400, 150))


def render_stage_pan(simulation, t_s):
    return simulation.image(t_s, stage_um=(150 * float(np.clip(t_s - 0.9, 0, 0.3)), 0))


def render_focus_change(simulation, t_s):
    return simulation.image(t_s, defocus_um=20 if 0.8 <= t_s < 1.4 else 0)


def render_focus_drift(simulation, t_s):
    return simulation.image(t_s, defocus_um=6 * t_s)


def render_overexposure(simulation, t_s):
    return simulation.image(t_s, light=1.9)


def render_light_change(simulation, t_s):
    return simulation.image(t_s, light=1 if t_s < 0.8 else 0.6)


def render_chamber_grid(simulation, t_s):
    image = simulation.image(t_s).astype(float)
    y, x = np.indices(image.shape)
    lines = np.maximum(np.exp(-((x % 100 - 40) ** 2) / 6), np.exp(-((y % 100 - 50) ** 2) / 6))
    return (image + 70 * lines).round().clip(0, 255).astype(np.uint8)


def render_occlusion(simulation, t_s):
    image = simulation.image(t_s)
    if 0.5 <= t_s < 0.8:
        image[:, :96] = np.median(image)
    return image


def write_video(frames, directory):
    path = directory / "video.tif"
    tifffile.imwrite(path, np.stack([frame.pixels for frame in frames]), photometric="minisblack")
    return path


def run_simulator(directory):
    """Describe images and ground truth for each kind of optics."""
    outputs = {}
    for optics in ("phase_contrast", "bright_field", "confocal"):
        simulation = create_simulation(optics=optics, bit_depth=12, drift_um_s=(3, -2))
        truth = simulation.truth(2.5, stage_um=(40, 15))
        outputs[optics] = {
            "image": describe_image(simulation.image(0)),
            "defocused_image": describe_image(
                simulation.image(2.5, stage_um=(40, 15), defocus_um=8, light=0.6)
            ),
            "cells": {"id": truth.id, "xy_px": truth.xy_px, "grade": truth.on_paper.grade},
            "debris": {"xy_px": simulation.debris(2.5, stage_um=(40, 15)).xy_px},
        }
    return outputs


def run_pipeline(directory, *, get_frames=render_frames, assignments=(), preset_name="human"):
    """Describe every stage of `Pipeline.step`, and the tables written from its results."""
    frames = get_frames()
    pipeline = Pipeline(load_preset(preset_name, assignments))
    tables = Tables(directory, pipeline.preset)
    results = []
    for frame in frames:
        results.append(pipeline.step(frame))
        tables.add(results[-1])
    stats = describe_stats(pipeline.stats())
    tables.close(pipeline.finish())
    return {
        "simulated_image": describe_image(frames[-1].pixels),
        **describe_stages(results),
        "rolling_stats": stats,
        **read_result_files(directory),
    }


def analyze_file(path, directory, **options):
    analyze(path, directory / "results", fps=FPS, um_per_px=UM_PER_PX, **options)
    return read_result_files(directory / "results")


def run_gap_closing(directory):
    video_path = write_video(render_modified_frames(render_occlusion, 1.2), directory)
    preset = load_preset("human-neural", ["track.memory_s=0.1", "plugins.neural.device=cpu"])
    return analyze_file(video_path, directory, preset=preset)


def run_corrections(directory):
    corrections = Corrections(
        excluded={3, 9999}, restored={0, 1, 2, 4, 5}, added=[AddedCell(0, x_px=120, y_px=88)]
    )
    return analyze_file(write_video(render_frames(), directory), directory, corrections=corrections)


def run_rules(directory):
    rules_path = directory / "rules.toml"
    rules_path.write_text(RULES_TOML, encoding="utf-8")
    return analyze_file(write_video(render_frames(), directory), directory, rules=rules_path)


def run_track_table(directory, *, assignments=(), duration_s=2, cell_count=12):
    path = directory / "table.csv"
    rows = [
        f"{track_id},{frame_index},{x:.2f},{y:.2f}\n"
        for frame_index, truth in enumerate(create_simulation(cells=cell_count).truths(duration_s))
        for track_id, (x, y) in zip(truth.id, truth.xy_px, strict=True)
    ]
    path.write_text("track_id,frame,x,y\n" + "".join(rows), encoding="utf-8")
    outputs = analyze_file(path, directory, preset=load_preset("human", assignments))
    if assignments:
        del outputs["points.csv"]  # A copy of the input, which the default scenario covers.
    return outputs


def run_export(directory):
    """Replay a video live, and export two frame ranges of the stored run as replicates."""
    # The video is shorter than the frame buffer, so a slow machine drops no frames.
    video_path = write_video(render_frames(), directory)
    command = [sys.executable, "-m", "livetrack", "run", "--replay", video_path]
    options = ["--fps", str(FPS), "--um-per-px", str(UM_PER_PX), "--out", directory / "run"]
    subprocess.run([*command, *options, "--endpoint", "tcp://127.0.0.1:0"], check=True, timeout=600)
    export_run(
        directory / "run",
        directory / "results",
        frames=[range(35), range(40, 80)],
        assignments=[*CHAMBER_ASSIGNMENTS, "sample.replicates=2"],
    )
    return read_result_files(directory / "results")


def define_scene(*assignments, preset_name="human", **scene_values):
    get_frames = partial(render_frames, **scene_values)
    return partial(
        run_pipeline, get_frames=get_frames, assignments=assignments, preset_name=preset_name
    )


def define_disturbance(render_image, duration_s):
    get_frames = partial(render_modified_frames, render_image, duration_s)
    return partial(run_pipeline, get_frames=get_frames, assignments=CHAMBER_ASSIGNMENTS)


SCENARIOS = {
    "simulator": run_simulator,
    "default": define_scene(*CHAMBER_ASSIGNMENTS, duration_s=3),
    **{
        f"detector_{name}": define_scene(f"detect.detector={name}", duration_s=0.8)
        for name in ("dog", "otsu")
    },
    **{
        f"detector_motion_{name.replace('-', '_')}": define_scene(
            "detect.detector=motion", f"detect.background={name}", duration_s=1.2
        )
        for name in ("gmm", "single-gaussian", "wren", "kernel-density", "moving-average")
    },
    **{
        f"associator_{name.replace('-', '_')}": define_scene(
            f"track.associator={name}", duration_s=2, cells=30, fps=15, width_px=192, height_px=160
        )
        for name in ("nn", "gnn", "pdaf", "jpdaf", "enn-jpdaf")
    },
    "no_beat_model": define_scene("track.beat=false", "detect.reject_debris=false", duration_s=0.8),
    "neural": define_scene("plugins.neural.device=cpu", preset_name="human-neural", duration_s=0.8),
    "neural_gap_closing": run_gap_closing,
    "bright_field_16_bit": define_scene(optics="bright_field", bit_depth=16, seed=2),
    "low_frame_rate": define_scene(fps=10, time_jitter=0.1, duration_s=5, seed=3),
    "drift": define_scene(drift_um_s=(8, -3), duration_s=2.6, debris=12, seed=4),
    "stage_jump": define_disturbance(render_stage_jump, 2.6),
    "stage_pan": define_disturbance(render_stage_pan, 2.4),
    "focus_change": define_disturbance(render_focus_change, 2.6),
    "focus_drift": define_disturbance(render_focus_drift, 3),
    "overexposure": define_disturbance(render_overexposure, 0.8),
    "light_change": define_disturbance(render_light_change, 1.8),
    "chamber_grid": define_disturbance(render_chamber_grid, 1.2),
    "fluorescence": define_scene(
        preset_name="confocal_midpiece",
        optics="confocal",
        probe=True,
        bit_depth=12,
        bleach_per_s=0.1,
        fps=8,
        duration_s=5,
    ),
    "motility_disabled": define_scene("motility.enabled=false", duration_s=0.8),
    "track_table": run_track_table,
    "track_table_long": partial(
        run_track_table, assignments=CHAMBER_ASSIGNMENTS, duration_s=22, cell_count=8
    ),
    **{
        f"track_table_{name}": partial(
            run_track_table, assignments=[f"motility.scheme={name}"], cell_count=40
        )
        for name in ("three_class", "elia", "two_interval")
    },
    "corrections": run_corrections,
    "dry_run_rules": run_rules,
    "export_run": run_export,
}


def run_scenario(name, directory):
    """Return the outputs of one scenario as JSON types."""
    return to_serializable(SCENARIOS[name](directory))
