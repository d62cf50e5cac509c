import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livetrack.acquire.files import open_recording
from livetrack.errors import FileFormatError
from livetrack.pipeline.preset import Preset, load_preset
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from tests.store.run.helpers import analyse_scene, assert_identical, create_writer, write_run
from tests.support.waiting import wait_until

FORMAT_1_RUN = Path(__file__).parents[2] / "fixtures/format_1/confocal_run"


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("finished"))


def test_run_returns_written_results_unchanged(finished_run):
    results = analyse_scene().results
    assert any(result.thumbnail for result in results)
    assert any(result.readings for result in results)
    with Run(finished_run) as run:
        assert (run.finished, run.frames, run.preset) == (True, range(120), Preset())
        assert_identical(list(run.results()), results)
        assert_identical(list(run.results(60, 70)), results[60:70])
        assert {"livetrack", "python", "pymmcore"} <= run.header.versions.keys()


def test_result_returns_previous_frame_for_lost_frame(tmp_path):
    with Run(write_run(tmp_path, analyse_scene().results[3::2])) as run:
        for frame in np.random.default_rng(0).permutation(130).tolist():
            assert run.result(frame).frame == np.clip(frame - 1 + frame % 2, 3, 119)
        assert run.frame(5) is None


def test_refresh_follows_run_in_progress(tmp_path):
    writer, _ = create_writer(tmp_path)
    with Run(tmp_path) as run:
        assert (run.frames, run.finished) == (range(0), False)
        for result in analyse_scene().results[:10]:
            writer.add_result(result)
        wait_until(lambda: run.refresh() or run.frames == range(10))
        assert not run.finished
        writer.close()
        run.refresh()
        assert run.finished


def test_run_stores_events_and_updated_metadata(tmp_path):
    writer, _ = create_writer(tmp_path)
    event = {"kind": "note", "text": 'two\nlines, "µ"', "more": {"ids": [1, 2], "none": None}}
    writer.event(event | {"speed": np.float32(1.5), "unknown": float("nan")})
    writer.update_metadata(load_preset("human", ["sample.name=A7"]), rules=[{"name": "r"}])
    writer.close()
    with Run(tmp_path) as run:
        (stored,) = run.events()
        assert stored == event | {"speed": 1.5, "unknown": None, "time": stored["time"]}
        assert (run.preset.sample.name, run.header.rules) == ("A7", [{"name": "r"}])


@given(st.data())
def test_run_returns_prefix_of_results_after_truncation(finished_run, tmp_path_factory, data):
    """A power failure truncates each file independently, and may pad it with zeros."""
    directory = tmp_path_factory.mktemp("truncated")
    shutil.copytree(finished_run, directory, dirs_exist_ok=True)
    (directory / "end.json").unlink()
    for name in ("results.bin", "results.idx"):
        content = (directory / name).read_bytes()
        length = data.draw(st.integers(0, len(content)) | st.just(len(content)))
        (directory / name).write_bytes(content[:length] + bytes(data.draw(st.integers(0, 100))))
    with Run(directory) as run:
        results = list(run.results())
        assert len(results) == len(run.frames)
    assert_identical(results[-3:], analyse_scene().results[: len(results)][-3:])


@pytest.mark.parametrize(
    ("name", "corrupt_content", "message"),
    [
        ("results.bin", lambda content: bytes(len(content)), "no intact frames"),
        ("run.json", lambda content: content.replace(b'"format": 1', b'"format": 2'), "update"),
        ("run.json", lambda content: content[:20], "damaged"),
        ("results.bin", None, "copy the whole run"),
        ("run.json", None, "is not a run"),
    ],
)
def test_run_reports_damaged_or_missing_file(
    finished_run, tmp_path, name, corrupt_content, message
):
    path = shutil.copytree(finished_run, tmp_path / "run") / name
    if corrupt_content:
        path.write_bytes(corrupt_content(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(FileFormatError, match=message):
        export_run(path.parent)


def test_run_reads_format_1_fixture(tmp_path):
    """Never regenerate the fixture: it represents the runs that users have stored.

    `published.csv` holds the cells that its daemon streamed for each frame.
    """
    published = pd.read_csv(FORMAT_1_RUN / "published.csv")
    with Run(FORMAT_1_RUN) as run:
        assert (run.header.format, run.finished, run.frames) == (1, True, range(40))
        for result in run.results():
            rows = published[published.frame == result.frame]
            assert result.cells.id.tolist() == rows.id.tolist()
            assert result.cells.x_px.tolist() == pytest.approx(rows.x_px.tolist(), abs=1e-9)
            assert result.cells.y_px.tolist() == pytest.approx(rows.y_px.tolist(), abs=1e-9)
        assert [event["kind"] for event in run.events()][-1] == "recording_stopped"
        assert next(run.stats())["um_per_px"] == 0.5
    with open_recording(FORMAT_1_RUN) as recording:
        plane_counts = [(frame.index, len(frame.planes)) for frame in recording.frames()]
    assert plane_counts == [(0, 2), (1, 2)]
    export_run(FORMAT_1_RUN, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["frames"], summary["fps"], summary["complete"]) == (40, 20, True)
    exported_ids = set(pd.read_csv(tmp_path / "points.csv").track_id)
    assert set(published[published.frame == 39].id) <= exported_ids
    assert summary["pictures"]
    assert summary["fluorescence"]
