"""Replacement of a result set that is killed, or that meets a file which cannot be moved."""

import errno
import json
import shutil
from itertools import count
from pathlib import Path

import pytest

from livetrack.analysis.recording import analyze
from livetrack.errors import StorageError
from livetrack.pipeline.preset import load_preset
from livetrack.report import write_report
from livetrack.store.result_update import recover_results, update_results
from livetrack.store.results import ResultsReader
from livetrack.store.run.export import export_run
from tests.store.run.helpers import write_run
from tests.support.clips import SCALE, snapshot_directory, write_clip

OLD_FILES = {"summary.json": "old", "tracks.csv": "old", "report.html": "old"}
NEW_FILES = {"summary.json": "new", "tracks.csv": "new", "points.csv": "new"}


def write_files(directory, files):
    directory.mkdir(exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def replace_files(directory, backup_path=None):
    with update_results(directory) as update:
        write_files(update.staging_directory, NEW_FILES)
        update.commit_files(OLD_FILES, backup_path)


def record_states(operation, directory, states_directory):
    """Return a copy of `directory` from before each step, which is what a kill there leaves."""
    states = []
    states_directory.mkdir()
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("rename", "replace", "rmdir"):

            def copy_and_call(*arguments, method=getattr(Path, name)):  # noqa: B008
                ignore = shutil.ignore_patterns("*.lock")
                path = states_directory / str(len(states))
                states.append(shutil.copytree(directory, path, ignore=ignore))
                return method(*arguments)

            monkeypatch.setattr(Path, name, copy_and_call)
        operation(directory)
    return states


def test_one_complete_set_remains_after_kill_in_update_or_in_recovery(tmp_path):
    directory = write_files(tmp_path / "results", OLD_FILES)
    outcomes = []
    indices = count()
    for state in record_states(replace_files, directory, tmp_path / "states"):
        if (state / "summary.json").exists():
            assert read_files(state) in (OLD_FILES, NEW_FILES)
        for nested in record_states(recover_results, state, tmp_path / str(next(indices))):
            recover_results(nested)
            assert read_files(nested) == read_files(state)
        outcomes.append(read_files(state))
        replace_files(state)
        assert {path.name for path in state.iterdir()} == NEW_FILES.keys()
    old_count = outcomes.count(OLD_FILES)
    assert 3 < old_count < len(outcomes) - 3
    assert outcomes[old_count:] == [NEW_FILES] * (len(outcomes) - old_count)


def test_update_keeps_other_files_and_backs_up_previous_set(tmp_path):
    directory = write_files(tmp_path / "results", OLD_FILES | {"notes.txt": "mine"})
    replace_files(directory, tmp_path / "backup")
    assert read_files(directory) == NEW_FILES | {"notes.txt": "mine"}
    assert read_files(tmp_path / "backup") == OLD_FILES


def test_update_is_refused_during_another(tmp_path):
    with update_results(tmp_path), pytest.raises(StorageError, match="Another process"):
        replace_files(tmp_path)


@pytest.mark.parametrize("command", ["analyze", "export"])
def test_previous_results_survive_file_that_is_open_elsewhere(tmp_path, monkeypatch, command):
    directory = tmp_path / "results"
    source = write_clip(tmp_path / "a.tif") if command == "analyze" else write_run(tmp_path / "run")

    def write_results(sample_name):
        assignments = [f"sample.name={sample_name}"]
        if command == "analyze":
            preset = load_preset("human", assignments)
            analyze(source, directory, preset=preset, overwrite=True, **SCALE)
        else:
            options = {"overwrite": True, "write_derived_files": write_report}
            export_run(source, directory, assignments=assignments, **options)

    def refuse_open_file(path, target, rename=Path.rename):
        if path == directory / "tracks.csv":  # As Windows does.
            raise PermissionError(errno.EACCES, "The file is in use by another process")
        return rename(path, target)

    write_results("first")
    before = snapshot_directory(directory)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", refuse_open_file)
        with pytest.raises(StorageError, match="Close any result files"):
            write_results("second")
    assert snapshot_directory(directory) == before
    write_results("second")
    assert ResultsReader(directory).summary["preset"]["sample"]["name"] == "second"
    assert "second" in (directory / "report.html").read_text("utf-8")


def test_export_removes_derived_files_only_if_tables_change(tmp_path):
    export_run(write_run(tmp_path))
    write_files(tmp_path, {"trackmate.xml": "derived", "decisions.csv": "logged"})
    export_run(tmp_path)
    assert (tmp_path / "trackmate.xml").exists()
    (tmp_path / "end.json").unlink()
    export_run(tmp_path)
    assert not (tmp_path / "trackmate.xml").exists()
    assert (tmp_path / "decisions.csv").read_text() == "logged"


@pytest.mark.parametrize(
    ("name", "edit_text"),
    [
        ("summary.json", lambda _: '{"flags": null}'),
        ("summary.json", lambda text: json.dumps(json.loads(text) | {"flags": None})),
        ("summary.json", lambda text: json.dumps(json.loads(text) | {"ci95": None})),
        ("tracks.csv", lambda _: ""),
    ],
)
def test_report_rejects_edited_results_in_one_line(tmp_path, cli, name, edit_text):
    export_run(write_run(tmp_path / "run"), tmp_path / "results")
    path = tmp_path / "results" / name
    path.write_text(edit_text(path.read_text()))
    ended = cli("report", "results")
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "not as livetrack wrote them" in ended.stderr


def test_report_exports_run_again_if_summary_is_damaged(tmp_path, cli):
    (write_run(tmp_path / "run") / "summary.json").write_text('{"flags": null}')
    assert cli("report", "run").returncode == 0
    assert ResultsReader(tmp_path / "run").summary["frames"] == 120
