from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest

from benchmarks.trials.paths import SETTLED_VIEW, build_tracks, generate_path, tabulate_tracks
from benchmarks.trials.scenes import analyse_frames, make_small_scene, render_frames
from livetrack.core.frame import Frame
from livetrack.errors import ConfigurationError, StorageError
from livetrack.measure import thumbnail
from livetrack.pipeline.preset import Preset
from livetrack.store.corrections import AddedCell, Corrections
from livetrack.store.tables.tables import RESULT_FILE_NAMES, Tables


def generate_two_fields():
    """Yield two fields, each with two motile cells, one classified as debris, and a still one."""
    for t_s in np.arange(160) / 40:
        field = int(t_s // 2)
        slots = np.arange(4)
        xy = [*(generate_path(np.array([t_s]), heading=index)[0] for index in range(3)), (9, 9)]
        tracks = build_tracks(t_s, xy, slots + 10 * field, slots, is_cell=slots != 2)
        yield t_s, tracks, replace(SETTLED_VIEW, field=field)


def test_corrections_apply_to_every_table(tmp_path):
    assert tabulate_tracks(tmp_path, generate_two_fields())["cells_counted"] == 6
    corrections = Corrections(excluded={0, 3}, restored={12}, added=[AddedCell(1, 100, 50.5)])
    summary = tabulate_tracks(tmp_path, generate_two_fields(), corrections=corrections)
    assert [field["by_grade"] for field in summary["fields"]] == [{"a": 1}, {"a": 3, "d": 2}]
    assert [field["debris"] for field in summary["fields"]] == [3, 0]
    assert [
        (correction["action"], correction["track_id"], correction["applied"])
        for correction in summary["corrections"]
    ] == [
        ("excluded", 0, True),
        ("excluded", 3, True),
        ("restored", 12, True),
        ("added", 14, True),
    ]
    points, tracks = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("points", "tracks"))
    assert dict(points.track_id.value_counts()) == dict.fromkeys([1, 10, 11, 12, 13, 14], 80)
    assert dict(zip(tracks.track_id, tracks.grade, strict=True)) == {
        **dict.fromkeys([1, 10, 11, 12], "a"),
        **dict.fromkeys([13, 14], "d"),
    }
    assert points[points.track_id == 14][["x_px", "y_px"]].drop_duplicates().values.tolist() == [
        [100, 50.5]
    ]
    assert pd.read_csv(tmp_path / "time_course.csv").motile_pct.tolist() == [100, 100, 60, 60]
    assert 0 not in [cell["track_id"] for cell in summary["fastest_cells"]]


def test_corrections_are_flagged_when_unmatched(tmp_path):
    added = [AddedCell(7, 1, 1), AddedCell(0, 700, 1)]
    summary = tabulate_tracks(
        tmp_path, generate_two_fields(), corrections=Corrections([99], [98], added)
    )
    assert [correction["applied"] for correction in summary["corrections"]] == [False] * 4
    assert "unmatched_correction" in [flag["code"] for flag in summary["flags"]]
    assert summary["cells_counted"] == 6
    with pytest.raises(ConfigurationError, match="both excluded and restored"):
        Corrections([1], [1])


def test_thumbnails_align_with_points_for_first_fields(tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnail, "MAX_THUMBNAIL_SIDE_PX", 200)
    monkeypatch.setattr(thumbnail, "MAX_THUMBNAILS", 2)
    simulation = make_small_scene(bit_depth=12, debris=0, fps=20)
    capture = replace(simulation.capture, um_per_px=0.25, binning=2, roi_px=(40, 8))
    frames = (
        Frame.of(index, t_s, simulation.image(t_s, (1000 * (t_s // 1.5), 0)), capture)
        for index, t_s in enumerate(simulation.iter_times(4.5))
    )
    summary, _ = analyse_frames(tmp_path, frames)
    assert (len(summary["fields"]), len(summary["pictures"])) == (3, 2)
    assert summary["size_px"] == [640, 480]
    points = pd.read_csv(tmp_path / "points.csv")
    for entry in summary["pictures"]:
        image = cv2.imread(str(tmp_path / entry["file"]), cv2.IMREAD_UNCHANGED)
        assert (image.shape, image.dtype) == ((120, 160), np.uint8)
        cells = points[points.frame == entry["frame"]]
        x_px = (cells.x_px - entry["left_px"]) / entry["width_px"] * 160
        y_px = (cells.y_px - entry["top_px"]) / entry["height_px"] * 120
        cell_pixels = image[y_px.astype(int).clip(0, 119), x_px.astype(int).clip(0, 159)]
        assert np.median(cell_pixels) > 200 > 2 * np.median(image)


def test_tables_protects_optional_files_and_deletes_stale_ones_on_overwrite(tmp_path):
    analyse_frames(
        tmp_path,
        render_frames(make_small_scene(optics="confocal"), 0.5),
        preset="confocal_midpiece",
    )
    for name in RESULT_FILE_NAMES:
        (tmp_path / name).unlink()
    with pytest.raises(StorageError, match=r"fluorescence\.csv, bleaching\.csv, field_0\.png"):
        Tables(tmp_path, Preset())
    (tmp_path / "field_notes.png").touch()
    tabulate_tracks(tmp_path, generate_two_fields())
    assert {path.name for path in tmp_path.iterdir()} == {*RESULT_FILE_NAMES, "field_notes.png"}


def test_summary_has_no_concentration_without_image_size(tmp_path):
    frames = (
        (t_s, tracks, replace(view, size_um=(0, 0))) for t_s, tracks, view in generate_two_fields()
    )
    summary = tabulate_tracks(tmp_path, frames, "chamber.name=makler")
    assert (summary["concentration_million_ml"], summary["fields"][0]["area_um2"]) == (None, None)
