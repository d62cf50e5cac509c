import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from livetrack.core.frame import Capture, Frame
from livetrack.detect.cells.network import CellNetwork
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.pipeline.pipeline import Pipeline
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

SCENE = Scene(width_px=256, height_px=192, cells=12, debris=8, fps=30)


def list_evaluation_times(fps, duration_s, *, needs_evidence=False, shape=(48, 64)):
    """Return the time of each evaluated frame, and of the frame that received its result."""
    network = ScheduledNetwork(CellNetwork(), head_um=4.5)
    network.needs_evidence = needs_evidence
    image = np.full(shape, 100, np.uint8)
    times_s = []
    for index in range(round(duration_s * fps)):
        frame = Frame.of(index, index / fps, image, Capture(0.5))
        if (evaluation := network.process_frame(frame)) is not None:
            times_s.append((evaluation.t_s, frame.t_s))
    network.close()
    return np.array(times_s).T


def collect_evidence(frames):
    pipeline = Pipeline(threads=1)
    rows = []
    for frame in frames:
        tracks = pipeline.step(frame).tracks
        rows.append((tracks.id, tracks.is_cell, pipeline.get_cell_evidence(tracks).head_score))
    pipeline.finish()
    return rows


@pytest.mark.parametrize("fps", [10, 50, 500])
def test_schedule_depends_on_time_and_not_on_frame_rate(fps):
    evaluated_s, received_s = list_evaluation_times(fps, duration_s=2)
    np.testing.assert_allclose(evaluated_s, [0, 0.5, 1, 1.5])
    assert received_s[0] == 0
    np.testing.assert_allclose((received_s - evaluated_s)[1:], max(0.08, 1 / fps))


def test_schedule_evaluates_every_frame_at_low_frame_rate():
    evaluated_s, received_s = list_evaluation_times(fps=1, duration_s=4)
    assert (evaluated_s.tolist(), received_s.tolist()) == ([0, 1, 2], [0, 2, 3])


def test_schedule_lengthens_short_interval_for_large_frames():
    small_s, _ = list_evaluation_times(100, 0.5, needs_evidence=True)
    large_s, _ = list_evaluation_times(100, 0.5, needs_evidence=True, shape=(1000, 1200))
    np.testing.assert_allclose(np.diff(small_s), 0.1)
    np.testing.assert_allclose(np.diff(large_s), 0.18)


def test_schedule_uses_short_interval_after_new_field():
    simulation, pipeline = Simulation(SCENE), Pipeline(threads=1)
    counts = []
    for index, t_s in enumerate(simulation.iter_times(2.7)):
        stage_um = (0, 0) if t_s < 2 else (900, 0)
        capture = replace(simulation.capture, stage_um=stage_um)
        result = pipeline.step(Frame.of(index, t_s, simulation.image(t_s, stage_um), capture))
        counts.append(pipeline.get_cell_evidence(result.tracks).evaluation_count)
    assert result.view.field == 1
    assert np.median(counts[-1]) >= 4
    assert counts[59].max() <= 9


def test_results_do_not_depend_on_inference_time_or_buffer_reuse(monkeypatch):
    frames = list(Simulation(SCENE).frames(0.7))
    expected = collect_evidence(frames)
    detect_cells = CellNetwork.detect_cells

    def detect_cells_slowly(*arguments, **options):
        time.sleep(0.05)
        return detect_cells(*arguments, **options)

    def iter_frames_in_one_buffer():
        buffer = np.empty_like(frames[0].pixels)
        for frame in frames:
            buffer[:] = frame.pixels
            yield replace(frame, planes=(buffer,))

    monkeypatch.setattr(CellNetwork, "detect_cells", detect_cells_slowly)
    np.testing.assert_equal(collect_evidence(iter_frames_in_one_buffer()), expected)


def test_finish_stops_network_thread():
    earlier_threads = set(threading.enumerate())
    pipeline = Pipeline(threads=1)
    for frame in Simulation(SCENE).frames(0.15):
        pipeline.step(frame)
    (thread,) = set(threading.enumerate()) - earlier_threads
    pipeline.finish()
    assert not thread.is_alive()
