import json
import os
import threading
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from livetrack.analysis import analyze
from livetrack.analysis.batch import JobOutcome, analyze_many, write_comparison
from livetrack.analysis.jobs import Job, ReadOptions, build_subdirectory_paths, find_recordings
from livetrack.errors import InputError
from livetrack.pipeline.preset import Preset, load_preset
from tests.support.clips import SCALE, snapshot_directory, write_clip


@pytest.fixture
def job(tmp_path):
    return Job(write_clip(tmp_path / "a.tif"), tmp_path / "out/a", Preset(), ReadOptions(**SCALE))


def test_job_reuses_current_results_and_adds_missing_exports(job):
    assert not job.is_done()
    assert job.run_analysis() is None
    before = snapshot_directory(job.folder)
    assert [outcome.reused for outcome in analyze_many([job])] == [True]
    job_with_export = replace(job, export=("napari",))
    assert not job_with_export.is_done()
    assert job_with_export.run_analysis() is None
    after = snapshot_directory(job.folder)
    assert after.pop(Path("napari_points.csv"))
    assert after == before


@pytest.mark.parametrize("change", ["file", "preset", "rate"])
def test_job_reruns_and_supersedes_results_after_change(job, change):
    job.run_analysis()
    before = snapshot_directory(job.folder)
    (job.folder / "notes.txt").write_text("mine")
    if change == "file":
        os.utime(job.path, (0, 0))
    elif change == "preset":
        job = replace(job, preset=load_preset("human", ["motility.rapid_um_s=30"]))
    else:
        job = replace(job, reading=ReadOptions(30, 0.5))
    assert not job.is_done()
    assert job.run_analysis() is None
    assert job.is_done()
    assert snapshot_directory(job.folder.parent / "superseded/1_a") == before
    assert (job.folder / "notes.txt").read_text() == "mine"


def test_failed_rerun_preserves_previous_results(job):
    job.run_analysis()
    before = snapshot_directory(job.folder.parent)
    assert "`um_per_px`" in replace(job, reading=ReadOptions(60), overwrite=True).run_analysis()
    assert snapshot_directory(job.folder.parent) == before


def test_interrupted_job_reruns_and_removes_staging_directory(job):
    (stop := threading.Event()).set()
    assert job.run_analysis(stop) is None
    assert not json.loads((job.folder / "summary.json").read_text())["complete"]
    assert not job.is_done()
    (job.folder / ".partial/staged").mkdir(parents=True)
    job.run_analysis()
    assert job.is_done()
    assert list(job.folder.parent.iterdir()) == [job.folder]
    assert not list(job.folder.glob(".*"))


def test_stopped_overwrite_backs_up_complete_results(job):
    job.run_analysis()
    before = snapshot_directory(job.folder)
    (stop := threading.Event()).set()
    assert replace(job, overwrite=True).run_analysis(stop) is None
    assert snapshot_directory(job.folder.parent / "superseded/1_a") == before


def test_job_replaces_unrelated_results_only_with_overwrite(job, tmp_path):
    analyze(write_clip(tmp_path / "other/a.tif", 1), job.folder, **SCALE)
    before = snapshot_directory(job.folder)
    assert "`overwrite`" in job.run_analysis()
    assert snapshot_directory(job.folder) == before
    assert replace(job, overwrite=True).run_analysis() is None
    assert job.is_done()


def test_job_rejects_output_directory_containing_recording(job):
    assert "Change `out`" in replace(job, folder=job.path.parent).run_analysis()


def test_find_recordings_deduplicates_and_names_by_relative_path(tmp_path):
    for name in "day1/a.avi", "day2/a.avi", "frames/1.png", "frames/2.png", "notes.docx":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    recordings = find_recordings([tmp_path, tmp_path / "day1/../day1/a.avi", tmp_path / "gone.avi"])
    assert list(recordings.values()) == ["day1_a", "day2_a", "frames", "gone"]


def test_subdirectory_paths_are_unique_for_similar_names():
    directories = build_subdirectory_paths(
        ["x", "X", "x_1", "y", "summary.json", "..", "superseded"], Path("out")
    )
    names = ["x_2", "X_3", "x_1", "y", "summary.json_1", "_1", "superseded_1"]
    assert [directory.name for directory in directories] == names


def test_comparison_escapes_names_and_supersedes_previous_table(tmp_path):
    name = '=1+1,"é"'
    job = Job(Path(name), tmp_path / name, Preset(), ReadOptions())
    path = write_comparison([JobOutcome(job, problem="@bad")], tmp_path)
    first_content = path.read_bytes()
    assert first_content.startswith(b"\xef\xbb\xbf")
    assert pd.read_csv(path).loc[0].tolist() == [f"'{name}", f"'{name}", "failed", "'@bad"]
    write_comparison([JobOutcome(job)], tmp_path)
    assert (tmp_path / "superseded/1_comparison.csv").read_bytes() == first_content


def test_dask_cluster_gives_identical_tables_and_continues_after_bad_file(
    job, tmp_path, monkeypatch
):
    from distributed import LocalCluster

    analyze(job.path, tmp_path / "here", **SCALE)
    (tmp_path / "bad.mp4").write_text("text")
    jobs = [
        replace(job, path=Path(name), folder=Path("out", name[0])) for name in ("bad.mp4", "a.tif")
    ]
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path,
    }
    with LocalCluster(n_workers=1, threads_per_worker=1, **cluster_options) as cluster:
        monkeypatch.chdir(tmp_path)  # The workers retain their working directory.
        bad, good = analyze_many(jobs, scheduler=cluster.scheduler_address)
    assert "bad.mp4" in bad.problem
    assert good.summary["frames"] == 120
    assert (job.folder / "tracks.csv").read_bytes() == (tmp_path / "here/tracks.csv").read_bytes()
    assert jobs[1].is_done()


def test_invalid_scheduler_address_raises_input_error(job):
    with pytest.raises(InputError, match="tcp://HOST:PORT"):
        analyze_many([job], scheduler="nonsense://")
