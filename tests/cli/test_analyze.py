import json
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from livetrack.acquire.files import list_recordings
from tests.support.clips import snapshot_directory, write_clip

ANALYZE = "analyze", "--fps=60", "--um-per-px=0.5", "--out=out"
COMMAND = [sys.executable, "-m", "livetrack", *ANALYZE]


def test_analyze_writes_single_file_to_output_directory_without_overwriting(cli, tmp_path):
    write_clip(tmp_path / "a.tif", 0)
    first = cli(*ANALYZE, "a.tif")
    assert (first.returncode, first.stderr) == (0, "")
    assert "120 frames" in first.stdout
    second = cli(*ANALYZE, "a.tif", "--fps=30")
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert json.loads((tmp_path / "out/summary.json").read_text())["fps"] == 60


def test_analyze_pools_files_despite_unreadable_one(cli, tmp_path):
    write_clip(tmp_path / "a.tif", 0)
    write_clip(tmp_path / "b.tif", 1)
    (tmp_path / "bad.mp4").write_text("text")
    completed = cli(*ANALYZE, "a.tif", "bad.mp4", "b.tif", "--pool", "--set=sample.replicates=2")
    assert (completed.returncode, completed.stderr.count("\n")) == (1, 1)
    summary_a, summary_b, sample = (
        json.loads((tmp_path / "out" / name / "summary.json").read_text()) for name in "ab."
    )
    assert sample["cells_counted"] == pytest.approx(
        summary_a["cells_counted"] + summary_b["cells_counted"]
    )
    assert [replicate["motile_pct"] for replicate in sample["replicates"]] == [
        summary_a["motile_pct"],
        summary_b["motile_pct"],
    ]
    assert not sample["complete"]
    assert "The replicates" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    table = pd.read_csv(tmp_path / "out/comparison.csv")
    assert table.status.tolist() == ["done", "failed", "done"]
    assert table.motile_pct[2] == pytest.approx(summary_b["motile_pct"], abs=1e-3)


def test_analyze_resumes_batch_after_kill_without_orphaned_workers(cli, tmp_path):
    write_clip(tmp_path / "day/a.tif")
    write_clip(tmp_path / "day/b.tif", repeats=15)
    with psutil.Popen(
        [*COMMAND, "day", "--processes=1"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert process.stdout.readline().startswith(b"out")
        workers = process.children()
        process.kill()
    assert workers
    assert not psutil.wait_procs(workers, 60, lambda _: None)[1]
    snapshot = snapshot_directory(tmp_path / "out/a")
    completed = cli(*ANALYZE, "day")
    assert (completed.returncode, completed.stderr) == (0, "")
    assert snapshot_directory(tmp_path / "out/a") == snapshot
    assert pd.read_csv(tmp_path / "out/comparison.csv").frames.tolist() == [120, 1800]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a", "b", "comparison.csv"}


def test_analyze_reads_or_rejects_each_format_sample(cli, data, tmp_path):
    paths = [*list_recordings(data / "formats"), *data.glob("formats/ome-tiff/*neutrophil*")]
    completed = cli(*ANALYZE, *paths, "--position=0", "--channel=0", "--processes=1")
    table = pd.read_csv(tmp_path / "out/comparison.csv")
    failed = table.status == "failed"
    assert (completed.returncode, completed.stderr.count("\n"), failed.sum()) == (1, 7, 7)
    assert table.problem[failed].str.contains("is not a time series").all()
    assert sorted(table.frames[~failed]) == [4, 5, 5, 7, 10, 60]


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    path = write_clip(tmp_path_factory.mktemp("long") / "long.tif", 0, repeats=40)
    yield path
    path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports file offsets")
@pytest.mark.parametrize("signal_type", [signal.SIGINT, signal.SIGTERM])
def test_analyze_saves_partial_results_on_signal(tmp_path, long_clip, signal_type):
    with subprocess.Popen([*COMMAND, long_clip], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        process_info = psutil.Process(process.pid)
        read_offsets = []
        while not any(10e6 < position < 100e6 for position in read_offsets):
            assert process.poll() is None
            time.sleep(0.005)
            read_offsets = [
                file.position
                for file in process_info.open_files()
                if file.path.endswith("long.tif")
            ]
        process.send_signal(signal_type)
        assert (process.wait(60), process.stderr.read()) == (130, b"")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert not summary["complete"]
    assert 100 < summary["frames"] < 4800
