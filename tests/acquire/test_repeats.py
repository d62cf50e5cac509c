"""Repeated images in files and live sources."""

from functools import cache

import msgpack
import numpy as np
import pytest
import tifffile

from livetrack import analyze
from livetrack.acquire.files import open_recording
from livetrack.acquire.micromanager.cameras import ReplayCamera
from livetrack.daemon.sources import open_source
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation
from tests.acquire.files.helpers import render_spot_clip, write_video
from tests.acquire.helpers import read_frames, run_acquisition
from tests.acquire.test_push import connect_sender

FORMATS = ["tiff", "crf16", "crf25", "mjpeg"]


@cache
def render_images(fps=50, duration_s=1.2, seed=1, **values):
    scene = Scene(seed=seed, fps=fps, cells=16, debris=6, width_px=256, height_px=192, **values)
    return np.array([frame.pixels for frame in Simulation(scene).frames(duration_s)])


def write_recording(directory, images, file_format, fps=50):
    if file_format == "tiff":
        metadata = {"axes": "TYX", "finterval": 1 / fps}
        tifffile.imwrite(directory / "a.tif", np.array(images), imagej=True, metadata=metadata)
        return directory / "a.tif"
    if file_format == "mjpeg":
        return write_video(directory / "a.avi", images, "mjpeg", "yuvj420p", rate=fps)
    return write_video(directory / "a.mp4", images, rate=fps, crf=file_format[3:], g="24")


def read_new_frames(path):
    """Return the indices of the new frames, and the number of repeats."""
    with open_recording(path, um_per_px=0.5) as recording:
        frames = list(recording.iter_new_frames())
    repeat_count = sum(frame.repeat_count for frame in frames) + recording.trailing_repeat_count
    return [frame.index for frame in frames], repeat_count


def freeze_images(images, start, stop):
    indices = np.arange(len(images))
    indices[start:stop] = start
    return images[indices]


def add_noise(image, count, seed=0):
    noise = np.random.default_rng(seed).normal(0, 1.5, (count, *image.shape))
    return list((image + noise).round().clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(("start", "stop"), [(0, 30), (17, 44), (20, 23), (35, 60)])
def test_recording_omits_frozen_frames_at_any_position(tmp_path, file_format, start, stop):
    images = freeze_images(render_images(seed=start), start, stop)
    indices, repeat_count = read_new_frames(write_recording(tmp_path, images, file_format))
    assert indices == [*range(start + 1), *range(stop, 60)]
    assert repeat_count == stop - start - 1


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(("true_fps", "stated_fps"), [(25, 50), (25, 30), (15, 60), (48, 60)])
def test_recording_omits_padding_at_any_ratio(tmp_path, file_format, true_fps, stated_fps):
    sources = np.arange(stated_fps) * true_fps // stated_fps
    images = render_images(true_fps, seed=stated_fps)[sources]
    indices, _ = read_new_frames(write_recording(tmp_path, images, file_format, stated_fps))
    assert sources[indices].tolist() == list(range(true_fps))


@pytest.mark.parametrize(("true_fps", "stated_fps"), [(25, 50), (25, 30)])
def test_recording_omits_padding_at_strong_compression(tmp_path, true_fps, stated_fps):
    sources = np.arange(stated_fps) * true_fps // stated_fps
    images = render_images(true_fps, seed=stated_fps)[sources]
    indices, _ = read_new_frames(write_recording(tmp_path, images, "crf30", stated_fps))
    assert sources[indices].tolist() == list(range(true_fps))


def render_stationary_sample():
    return add_noise(render_images()[0], 40)


def render_cut_between_live_and_stationary_fields():
    stationary = add_noise(render_images(seed=5)[0], 20)
    return [*stationary, *render_images()[:20], *stationary]


def render_stage_that_stops():
    images = add_noise(render_images()[0], 40)
    return [np.roll(image, 3 * min(index, 15), axis=1) for index, image in enumerate(images)]


def render_lamp_failure():
    return [*render_images()[:20], *np.zeros((20, 192, 256), np.uint8)]


def render_single_cell_that_leaves():
    return list(render_spot_clip(60))


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(
    "render",
    [
        render_images,
        render_stationary_sample,
        render_cut_between_live_and_stationary_fields,
        render_stage_that_stops,
        render_lamp_failure,
        render_single_cell_that_leaves,
    ],
)
def test_recording_retains_all_frames_of_working_camera(tmp_path, file_format, render):
    images = render()
    indices, _ = read_new_frames(write_recording(tmp_path, images, file_format))
    assert indices == list(range(len(images)))


def analyze_images(directory, images, fps):
    directory.mkdir()
    path = write_recording(directory, images, "crf16", fps)
    return analyze(path, directory / "results", um_per_px=0.5, threads=1)


@pytest.mark.parametrize(("start", "stop"), [(0, 45), (70, 100), (120, 180)])
def test_analyze_excludes_and_reports_frozen_time(tmp_path, start, stop):
    images = render_images(60, 3)
    expected = analyze_images(tmp_path / "reference", images, 60)
    summary = analyze_images(tmp_path / "frozen", freeze_images(images, start, stop), 60)
    assert summary["motile_pct"] == pytest.approx(expected["motile_pct"], abs=6)
    assert summary["cells_counted"] == pytest.approx(expected["cells_counted"], rel=0.1)
    assert summary["fps"] == pytest.approx(60)
    assert (summary["repeated_frames"], summary["lost_frames"]) == (stop - start - 1, 0)
    assert summary["excluded_s"]["frozen"] >= (stop - start - 1.001) / 60
    assert "repeated_frames" in [flag["code"] for flag in summary["flags"]]
    assert "s frozen image" in (tmp_path / "frozen/results/report.html").read_text("utf-8")


@pytest.mark.parametrize(("true_fps", "stated_fps"), [(20, 60), (25, 30), (50, 60)])
def test_analyze_measures_padded_video_at_true_rate(tmp_path, true_fps, stated_fps):
    images = render_images(true_fps, 3)
    expected = analyze_images(tmp_path / "reference", images, true_fps)
    padded = images[np.arange(3 * stated_fps) * true_fps // stated_fps]
    summary = analyze_images(tmp_path / "padded", padded, stated_fps)
    assert summary["fps"] == pytest.approx(true_fps, rel=0.01)
    assert summary["motile_pct"] == pytest.approx(expected["motile_pct"], abs=5)
    for name in ("vcl_um_s", "vsl_um_s", "vap_um_s", "bcf_hz"):
        value = expected["kinematics"][name]
        assert summary["kinematics"][name] == (value and pytest.approx(value, rel=0.1))


def test_acquisition_discards_frozen_frames_and_emits_events():
    images = freeze_images(render_images(), 10, 45)
    with connect_sender() as (acquisition, send_message):
        for index, image in enumerate(images):
            header = {"v": 1, "frame": index, "t_s": index / 50, "shape": image.shape}
            send_message([msgpack.packb(header | {"dtype": "uint8"}), image])
        frames = read_frames(acquisition, 26)
    assert [frame.index for frame in frames] == list(range(26))
    assert (frames[11].t_s, frames[11].repeat_count) == (0.9, 34)
    assert (acquisition.acquired_count, acquisition.repeated_count) == (26, 34)
    events = acquisition.source.events.drain_events()
    assert [event.kind for event in events] == ["fault", "recovered"]


def test_replay_discards_same_frames_as_file_analysis(tmp_path):
    path = write_recording(tmp_path, freeze_images(render_images()[:30], 0, 12), "crf16")
    indices, _ = read_new_frames(path)
    with run_acquisition(open_source(ReplayCamera(path, um_per_px=0.5))) as acquisition:
        frames = read_frames(acquisition, 30)
    assert len(indices) == 19
    assert [round(50 * frame.t_s) for frame in frames] == indices
