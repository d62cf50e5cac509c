import numpy as np
import pandas as pd
import pytest

from livetrack.acquire.files import open_recording
from livetrack.core.settings import read_toml, validate_settings
from livetrack.errors import InputError
from livetrack.simulate.export import write_simulation
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

SMALL_SCENE = {
    "width_px": 96,
    "height_px": 64,
    "cells": 5,
    "debris": 3,
    "um_per_px": 0.65,
    "fps": 40,
}


@pytest.mark.parametrize(
    "values", [{}, {"optics": "confocal", "probe": True, "bit_depth": 12, "time_jitter": 0.3}]
)
def test_tiff_round_trip_preserves_pixels_times_and_scale(tmp_path, values):
    scene = Scene(**SMALL_SCENE, **values)
    with open_recording(write_simulation(scene, 0.25, tmp_path), channel="sperm") as recording:
        assert recording.capture.um_per_px == pytest.approx(0.65)
        for frame, expected in zip(recording.frames(), Simulation(scene).frames(0.25), strict=True):
            np.testing.assert_array_equal(frame.planes, expected.planes)
            assert frame.t_s == pytest.approx(expected.t_s, abs=1e-6)


def test_mp4_round_trip_approximates_pixels_and_times(tmp_path):
    scene = Scene(**SMALL_SCENE, time_jitter=0.3)
    path = write_simulation(scene, 0.25, tmp_path, video_format="mp4")
    with open_recording(path, um_per_px=0.65) as recording:
        for frame, expected in zip(recording.frames(), Simulation(scene).frames(0.25), strict=True):
            assert abs(frame.pixels.astype(int) - expected.pixels).mean() < 3
            assert frame.t_s == pytest.approx(expected.t_s, abs=1e-5)


def test_write_simulation_stores_ground_truth_and_scene(tmp_path):
    scene = Scene(**SMALL_SCENE, drift_um_s=(1, 2), seed=4)
    write_simulation(scene, 2, tmp_path)
    assert validate_settings(Scene, read_toml(tmp_path / "scene.toml"), "scene") == scene
    points, cells, debris = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("truth", "cells", "debris")
    )
    last_points = points[points.frame == 79].merge(cells)
    truth = Simulation(scene).truth(79 / 40)
    np.testing.assert_allclose(last_points[["x_px", "y_px"]], truth.xy_px, atol=1e-3)
    np.testing.assert_allclose(last_points.speed_um_s, truth.on_paper.speed_um_s, rtol=1e-4)
    assert list(last_points.kind) == list(truth.kind)
    assert len(cells) == points.track_id.nunique() > 5
    assert len(debris) == 3 * 80


def test_write_simulation_replaces_files_only_with_overwrite(tmp_path):
    video_path = write_simulation(Scene(**SMALL_SCENE), 0.1, tmp_path)
    original_bytes = video_path.read_bytes()
    with pytest.raises(InputError, match="`overwrite`"):
        write_simulation(Scene(**SMALL_SCENE, seed=1), 0.1, tmp_path, video_format="mp4")
    assert video_path.read_bytes() == original_bytes
    write_simulation(
        Scene(**SMALL_SCENE, seed=1), 0.1, tmp_path, video_format="mp4", overwrite=True
    )
    assert [path.name for path in tmp_path.glob("video*")] == ["video.mp4"]
    assert len(list(tmp_path.iterdir())) == 7


@pytest.mark.parametrize(
    ("values", "duration_s", "video_format", "message"),
    [
        ({}, 0, "tif", "`duration_s`"),
        ({}, float("nan"), "tif", "`duration_s`"),
        ({}, 1e9, "tif", "`duration_s`"),
        ({"bit_depth": 12}, 1, "mp4", "`video_format` to tif"),
        ({"width_px": 8192, "height_px": 8192, "bit_depth": 16}, 3000, "tif", "GB"),
    ],
)
def test_write_simulation_rejects_invalid_request_before_writing(
    tmp_path, values, duration_s, video_format, message
):
    with pytest.raises(InputError, match=message):
        write_simulation(Scene(**values), duration_s, tmp_path, video_format=video_format)
    assert not list(tmp_path.iterdir())
