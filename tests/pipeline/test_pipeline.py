import gc
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from benchmarks.trials.scenes import compute_makler_transmission, make_small_scene, render_frames
from livetrack.core.frame import Frame
from livetrack.core.tracks import Tracks
from livetrack.errors import ConfigurationError
from livetrack.motility.grades import GRADES
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import load_preset


@pytest.mark.parametrize("t_s", [1.0, 0.5, float("nan"), float("inf")])
def test_step_rejects_non_increasing_time(t_s):
    simulation = make_small_scene()
    pipeline = Pipeline(threads=1)
    image = simulation.image(1.0)
    pipeline.step(Frame.of(0, 1.0, image, simulation.capture))
    with pytest.raises(ConfigurationError, match="not after the previous frame"):
        pipeline.step(Frame.of(1, t_s, image, simulation.capture))
    assert pipeline.step(Frame.of(1, 1.1, image, simulation.capture)).frame == 1


def test_pipeline_returns_same_results_with_two_threads():
    simulation = make_small_scene(
        width_px=1280, height_px=960, um_per_px=0.9, cells=300, debris=100
    )
    serial, parallel = Pipeline(threads=1), Pipeline(threads=2)
    for frame in render_frames(simulation, 0.7):
        expected, actual = serial.step(frame), parallel.step(frame)
        for column in fields(Tracks):
            np.testing.assert_array_equal(
                getattr(actual.tracks, column.name), getattr(expected.tracks, column.name)
            )
        np.testing.assert_array_equal(actual.kinematics, expected.kinematics)
    assert parallel.stats() == serial.stats()
    assert serial.stats().cells > 250
    np.testing.assert_array_equal(
        parallel.finish().ended_tracks["vsl_um_s"], serial.finish().ended_tracks["vsl_um_s"]
    )


def test_result_contains_latest_kinematics_of_each_cell():
    results = list(map(Pipeline(threads=1).step, render_frames(make_small_scene(debris=0))))
    assert np.isnan(results[8].latest("vsl_um_s")).all()
    grades = np.array(GRADES)[results[-1].cells.grade]
    speeds_um_s = results[-1].latest("forward_um_s")
    assert np.nanmin(speeds_um_s[grades == "a"]) >= 25 > np.nanmax(speeds_um_s[grades != "a"])
    assert np.isnan(results[-1].intensity("absent")).all()


def test_result_contains_one_thumbnail_per_field_as_copy_of_frame():
    frames = list(render_frames(make_small_scene(debris=0)))
    (result,) = (result for result in map(Pipeline(threads=1).step, frames) if result.thumbnail)
    np.testing.assert_array_equal(result.thumbnail.pixels, frames[result.frame].pixels)
    assert not np.shares_memory(result.thumbnail.pixels, frames[result.frame].pixels)


def test_continue_numbering_starts_new_ids_and_field():
    frames = list(render_frames(make_small_scene()))
    first = Pipeline(threads=1)
    *_, before = map(first.step, frames[:24])
    second = Pipeline(load_preset("stallion"), threads=1)
    second.continue_numbering(first)
    *_, after = map(second.step, frames[24:])
    assert after.tracks.id.min() > before.tracks.id.max()
    assert after.view.field == before.view.field + 1


def collect_compiled_signatures():
    return {
        (kernel.__qualname__, str(signature))
        for kernel in gc.get_objects()
        if type(kernel).__name__ == "CPUDispatcher" and isinstance(kernel, Dispatcher)
        for signature in kernel.signatures
    }


def list_signatures_missed_by_warm_up(bit_depth):
    """Return the signatures that a varied clip compiles or loads after `compile_kernels`."""
    simulation = make_small_scene(
        bit_depth=bit_depth, cells=70, drift_um_s=(5, 0), width_px=400, height_px=400
    )
    grid_transmission = compute_makler_transmission(simulation.shape, -0.5, 2, 10)
    frames = []
    for index, t_s in enumerate(simulation.iter_times(3)):
        image = simulation.image(t_s, (0 if t_s < 2 else 500, 0))
        image = (image * grid_transmission).astype(image.dtype) if t_s > 1 else image
        image.flags.writeable = index % 2 == 1
        plane_count = 1 + index % 3
        times_s = (t_s, t_s - 0.06, t_s + 0.01)[:plane_count]
        frame = Frame(index, (image,) * plane_count, times_s, simulation.capture)
        frames.append(replace(frame, uncertain=index == 30))
    pipeline = Pipeline(load_preset(), threads=2)
    pipeline.compile_kernels(simulation.dtype)
    warm_up_signatures = collect_compiled_signatures()
    for frame in frames:
        pipeline.step(frame)
        pipeline.stats()
    pipeline.finish()
    return sorted(collect_compiled_signatures() - warm_up_signatures)


def test_compile_kernels_covers_every_signature():
    # A new process is required, because other tests have already loaded the kernels in this one.
    code = (
        "from tests.pipeline.test_pipeline import list_signatures_missed_by_warm_up as list_missed;"
        "print(list_missed(8) + list_missed(12))"
    )
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert process.stdout.strip() == "[]", process.stderr
