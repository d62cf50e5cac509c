"""A cell that the stage keeps centred is stationary in the image, but not on the sample."""

import shutil
from dataclasses import replace

import geff
import numpy as np
import pandas as pd
import pytest

from livetrack import Capture, Frame, Pipeline, Tables, analyze
from livetrack.exports import write_exports

SPEED_UM_S = 35


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = write_results(tmp_path_factory.mktemp("followed"))
    write_exports(directory, ["trackmate", "geff", "napari"])
    return directory


def write_results(directory, selected_frames=()):
    pipeline = Pipeline(threads=1)
    tables = Tables(directory, pipeline.preset)
    rng = np.random.default_rng(0)
    y, x = np.indices((120, 200))
    for index in range(100):
        t_s = index / 50
        stage_x_um = SPEED_UM_S * t_s
        heads_px = [(100, 90), *((left - 2 * stage_x_um, 30) for left in (160, 175, 190))]
        heads = sum(np.exp(-((x - left) ** 2 + (y - top) ** 2) / 12) for left, top in heads_px)
        image = (40 + 160 * heads + rng.normal(0, 1, x.shape)).astype(np.uint8)
        capture = Capture(0.5, stage_um=(stage_x_um, 0.0))
        frame = Frame.of(index, t_s, image, capture)
        tables.add(pipeline.step(replace(frame, is_selected=index in selected_frames)))
    tables.close(pipeline.finish())
    return directory


def test_points_and_exports_have_sample_coordinates(directory):
    points = pd.read_csv(directory / "points.csv")
    followed = points[points.y_px > 60]
    np.testing.assert_allclose(followed.x_px, 100, atol=0.5)
    np.testing.assert_allclose(followed.x_um, 50 + SPEED_UM_S * followed.t_s, atol=0.25)
    graph, _ = geff.read(directory / "tracks.geff")
    nodes = pd.DataFrame.from_dict(dict(graph.nodes), orient="index")
    for table in nodes, pd.read_csv(directory / "napari_points.csv"):
        np.testing.assert_allclose(table[["x_um", "y_um"]], points[["x_um", "y_um"]])


@pytest.mark.parametrize("name", ["points.csv", "trackmate.xml"])
def test_analysis_of_export_gives_speed_on_sample(directory, name, tmp_path):
    analyze(directory / name, tmp_path)
    speeds_um_s = pd.read_csv(tmp_path / "tracks.csv").vsl_um_s
    assert speeds_um_s.max() == pytest.approx(SPEED_UM_S, rel=0.02)
    assert speeds_um_s.median() < 1


@pytest.mark.parametrize("first_selected_frame", [0, 30])
def test_analysis_of_points_measures_followed_interval(tmp_path, first_selected_frame):
    source = write_results(tmp_path / "run", range(first_selected_frame, 100))
    summary = analyze(source / "points.csv", tmp_path / "again")
    track = pd.read_csv(tmp_path / "again" / "tracks.csv").nlargest(1, "vsl_um_s").iloc[0]
    assert (track.duration_s, track.vsl_um_s) == pytest.approx((2, SPEED_UM_S), rel=0.05)
    if first_selected_frame:
        assert [field["duration_s"] for field in summary["fields"]] == pytest.approx(
            [0.58], abs=0.03
        )


def test_analysis_of_points_preserves_sensor_coordinates(directory, tmp_path):
    analyze(directory / "points.csv", tmp_path)
    original, repeated = (
        pd.read_csv(path / "points.csv").sort_values(["frame", "track_id"])
        for path in (directory, tmp_path)
    )
    np.testing.assert_allclose(repeated, original, atol=0.02)


def test_results_without_sample_coordinates_export_them_as_unknown(directory, tmp_path):
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    points = pd.read_csv(tmp_path / "points.csv").drop(columns=["x_um", "y_um"])
    points.to_csv(tmp_path / "points.csv", index=False)
    write_exports(tmp_path, ["napari", "trackmate"])
    assert pd.read_csv(tmp_path / "napari_points.csv").x_um.isna().all()
    assert f'POSITION_X="{points.x_px[0] / 2}"' in (tmp_path / "trackmate.xml").read_text()
