import json
from itertools import pairwise
from xml.etree import ElementTree

import av
import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
from geff.convert import from_trackmate_xml_to_geff

from livetrack.analysis import analyze
from livetrack.errors import InputError
from livetrack.exports import EXPORT_FILE_NAMES, write_exports
from livetrack.motility.grades import GRADES
from livetrack.palette import GRADE_COLOURS
from tests.support.clips import SCALE, write_clip

FILE_NAME = "a&b 'é'.tif"


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    analyze(
        write_clip(directory / FILE_NAME),
        directory / "out",
        export=list(EXPORT_FILE_NAMES),
        **SCALE,
    )
    return directory / "out"


@pytest.fixture(scope="module")
def points(output_directory):
    grades = pd.read_csv(output_directory / "tracks.csv")[["track_id", "grade", "vcl_um_s"]]
    return pd.read_csv(output_directory / "points.csv").merge(grades, how="left")


def list_links(points):
    tracks = points.groupby("track_id").groups.values()
    return {pair for rows in tracks for pair in pairwise(rows)}


def test_geff_export_contains_every_point_and_link(output_directory, points):
    graph, metadata = geff.read(output_directory / "tracks.geff")
    nodes = pd.DataFrame.from_dict(dict(graph.nodes), orient="index")
    assert [axis.name for axis in metadata.axes] == ["t", "y", "x"]
    np.testing.assert_allclose(
        nodes[["t", "y", "x", "track_id", "vcl_um_s"]],
        points[["frame", "y_px", "x_px", "track_id", "vcl_um_s"]],
    )
    assert [GRADES[code] or "" for code in nodes.grade] == points.grade.fillna("").tolist()
    assert set(graph.edges) == list_links(points)


@pytest.mark.filterwarnings("ignore::UserWarning")  # TrackMate's units are not OME-Zarr's.
def test_trackmate_export_loads_in_geff_reader_in_micrometres(output_directory, points, tmp_path):
    from_trackmate_xml_to_geff(output_directory / "trackmate.xml", tmp_path / "read.geff")
    graph, _ = geff.read(tmp_path / "read.geff")
    nodes = pd.DataFrame.from_dict(dict(graph.nodes), orient="index").sort_index()
    np.testing.assert_allclose(nodes[["POSITION_X", "POSITION_Y"]], points[["x_um", "y_um"]])
    np.testing.assert_allclose(points[["x_um", "y_um"]], points[["x_px", "y_px"]] / 2, atol=4e-4)
    np.testing.assert_allclose(nodes.POSITION_T, points.t_s)
    assert set(graph.edges) == list_links(points)
    assert (
        ElementTree.parse(output_directory / "trackmate.xml").find("*/ImageData").get("filename")
        == FILE_NAME
    )


def test_napari_export_orders_axes_like_image(output_directory, points):
    table = pd.read_csv(output_directory / "napari_points.csv")
    np.testing.assert_array_equal(table.filter(like="axis-"), points[["frame", "y_px", "x_px"]])
    assert table.grade.equals(points.grade)


def test_overlay_draws_grade_colours_and_correct_scale_bar(output_directory, points):
    with av.open(output_directory / "overlay.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    assert len(frames) == 120
    image = frames[40].astype(float)
    zoom = 640 / 200
    angles = np.linspace(0, 6.2, 40)
    palette = {grade: list(bytes.fromhex(GRADE_COLOURS[grade][1:])) for grade in "abcd"}
    heads = points.query("frame == 40 and 10 < x_px < 190 and 10 < y_px < 150").dropna()
    assert heads.grade.nunique() > 1
    for head in heads.itertuples():
        x, y = head.x_px + 9 * np.cos(angles), head.y_px + 9 * np.sin(angles)
        ring = np.median(image[((y + 0.5) * zoom).astype(int), ((x + 0.5) * zoom).astype(int)], 0)
        correlations = {name: np.corrcoef(rgb, ring)[0, 1] for name, rgb in palette.items()}
        assert correlations[head.grade] > 0.9
        # The id is white text whose bottom-left corner is that of the ring's bounding box.
        left, bottom = int((head.x_px + 9.5) * zoom), int((head.y_px - 8.5) * zoom)
        if bottom > 10:
            assert image[bottom - 9 : bottom, left : left + 12].min(axis=2).max() > 170
    bar = image[512 + 32, 320:574].mean(axis=1) > 128
    assert bar.sum() == pytest.approx(20 / 0.5 * zoom, abs=2)


def test_overlay_draws_tracks_on_repeated_images(tmp_path):
    images = tifffile.imread(write_clip(tmp_path / "clip.tif"))[:60]
    path = tmp_path / "padded.tif"
    tifffile.imwrite(path, np.repeat(images, 2, axis=0), photometric="minisblack")
    summary = analyze(path, tmp_path / "out", export=["overlay"], **SCALE)
    assert summary["repeated_frames"] == 60
    with av.open(tmp_path / "out" / "overlay.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24")[:512] for frame in video.decode()]
    assert len(frames) == 120
    coloured_counts = np.array([(np.ptp(frame, axis=2) > 60).sum() for frame in frames[80:]])
    assert coloured_counts.min() > 100
    np.testing.assert_allclose(coloured_counts[1::2], coloured_counts[::2], rtol=0.2)


def test_exports_handle_empty_recording_and_are_removed_when_stale(tmp_path):
    path = tmp_path / "blank.tif"
    output_directory = tmp_path / "out"
    tifffile.imwrite(path, np.full((30, 33, 47), 900, np.uint16), photometric="minisblack")
    analyze(path, output_directory, export=list(EXPORT_FILE_NAMES), **SCALE)
    assert len(geff.read(output_directory / "tracks.geff")[0]) == 0
    assert all((output_directory / name).exists() for name in EXPORT_FILE_NAMES.values())
    analyze(path, output_directory, overwrite=True, fps=30, um_per_px=0.5)
    assert json.loads((output_directory / "summary.json").read_text())["fps"] == 30
    assert not any((output_directory / name).exists() for name in EXPORT_FILE_NAMES.values())


def test_write_exports_rejects_unknown_format_and_missing_frames(output_directory):
    with pytest.raises(InputError, match="export one of: trackmate"):
        write_exports(output_directory, ["xlsx"])
    with pytest.raises(InputError, match="no images"):
        write_exports(output_directory, ["overlay"])
