"""Datasets and their review, without a window."""

import shutil

import pytest

from livetrack.analysis import analyze, review
from livetrack.analysis.datasets import (
    ReviewDataset,
    analyse_video,
    create_named_directory,
    refresh_results,
    resolve_recording_path,
)
from livetrack.analysis.jobs import ReadOptions
from livetrack.errors import FileFormatError
from livetrack.store.corrections import AddedCell
from tests.support.clips import write_clip
from tests.support.datasets import SHORT_WINDOW_PRESET, SMALL_SCENE, read_csv_rows, write_run


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("datasets") / "run", SMALL_SCENE, 1.5)


def test_correction_edits_are_logged_under_the_operator(tmp_path, run_directory):
    dataset = ReviewDataset(shutil.copytree(run_directory, tmp_path / "run"))
    original = refresh_results(dataset)
    track_id = int(read_csv_rows(dataset.directory / "tracks.csv")[0]["track_id"])
    edit = review.toggle_track_correction(original, track_id, is_cell=True)
    summary = review.apply_correction_edit(dataset, edit, "AB")
    assert summary["cells_counted"] < original["cells_counted"]

    edit = review.toggle_track_correction(summary, track_id, is_cell=False)
    assert review.apply_correction_edit(dataset, edit, "CD") == original
    rows = read_csv_rows(dataset.directory / "review_log.csv")
    assert [(row["user"], row["change"]) for row in rows] == [
        ("AB", f"Excluded cell {track_id}"),
        ("CD", f"Undid: Excluded cell {track_id}"),
    ]


def test_refresh_results_preserves_corrections_of_run(tmp_path, run_directory):
    dataset = ReviewDataset(shutil.copytree(run_directory, tmp_path / "run"))
    original = refresh_results(dataset)
    cell = AddedCell(original["fields"][0]["field"], 10.0, 10.0)
    review.apply_correction_edit(dataset, review.add_missed_cell(original, cell))
    assert refresh_results(dataset)["cells_counted"] == pytest.approx(original["cells_counted"] + 1)


def test_analyse_video_writes_same_tables_as_analyze(tmp_path):
    clip = write_clip(tmp_path / "clip.tif")
    options = ReadOptions(fps=60, um_per_px=0.5)
    dataset = analyse_video(clip, options, SHORT_WINDOW_PRESET, tmp_path / "videos")
    assert ReviewDataset.from_directory(dataset.directory) == dataset
    refresh_results(dataset)
    copy_directory = review.save_tables(dataset, tmp_path)
    expected_directory = tmp_path / "expected"
    analyze(clip, expected_directory, preset=SHORT_WINDOW_PRESET, fps=60, um_per_px=0.5)
    for name in "tracks.csv", "points.csv":
        assert (copy_directory / name).read_text() == (expected_directory / name).read_text()

    assert resolve_recording_path(expected_directory) == clip
    clip.unlink()
    with pytest.raises(FileFormatError, match="only with their video"):
        resolve_recording_path(expected_directory)


def test_create_named_directory_sanitises_and_deduplicates_names(tmp_path):
    names = [create_named_directory(tmp_path, name).name for name in ("a/b", "a:b", "..")]
    assert names == ["a_b", "a_b (2)", "unnamed"]


def test_dataset_rejects_damaged_manifest(tmp_path):
    (tmp_path / "source.json").write_text("{")
    with pytest.raises(FileFormatError, match=r"source\.json"):
        ReviewDataset.from_directory(tmp_path)
