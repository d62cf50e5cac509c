"""The record's queries, the archive's index, deletion, and the table of samples."""

import shutil
from datetime import date, datetime, timedelta
from pathlib import Path

import openpyxl
import pytest

from livetrack import lab
from livetrack.errors import ConfigurationError, StateError
from livetrack.lab.archive import INDEX_FILE_NAME
from livetrack.lab.record import RECORD_LABELS, flatten_record
from livetrack.store.locks import lock_run_directory
from tests.support.datasets import read_csv_rows
from tests.support.samples import OPERATOR, capture_sample, change_record

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"


def register_sample(directory, name, **details):
    return lab.create_sample(directory, lab.SampleRecord(name=name, **details))


def search_names(archive, *arguments, **conditions):
    return [entry.name for entry in archive.search_samples(*arguments, **conditions)]


@pytest.mark.parametrize(
    ("details", "expected_keys"),
    [
        ({"temperature_c": 37, "volume_ml": 3.5, "ph": 7.8, "abstinence_days": 3}, []),
        ({"temperature_c": 370, "volume_ml": 35}, ["temperature_c", "volume_ml"]),
        ({"volume_ml": 250, "species": "Boar"}, []),
        ({"volume_ml": 250, "species": "bull"}, ["volume_ml"]),
        ({"collected_at": datetime.now() + timedelta(hours=3)}, ["collected_at"]),
        ({"collected_at": datetime.now() - timedelta(days=365)}, ["collected_at"]),
    ],
)
def test_implausible_values_are_queried(details, expected_keys):
    queries = lab.list_record_queries(lab.SampleRecord(name="A", **details))
    assert [query.key for query in queries] == expected_keys


def test_repeated_name_is_queried_except_for_the_sample_itself(tmp_path):
    sample, archive = register_sample(tmp_path, "Müller 1"), lab.Archive(tmp_path)
    assert lab.list_record_queries(sample.record, archive, sample.directory) == []
    [query] = lab.list_record_queries(lab.SampleRecord(name="MU\u0308LLER  1"), archive)
    assert "already named “Müller 1”" in query.message
    default_name = lab.get_default_sample_name(tmp_path)
    assert default_name == f"{date.today()} 2"


def test_parse_record_names_impossible_values_by_their_labels():
    assert lab.parse_record({"name": " A ", "volume_ml": "", "ph": "7.5"}).ph == 7.5
    with pytest.raises(ConfigurationError, match=r"Volume: .*; pH: .*; Bead lot, Target: "):
        lab.parse_record({"name": "A", "volume_ml": 0, "ph": 75, "bead_lot": {"name": "L"}})
    with pytest.raises(ConfigurationError, match="depth of the chamber"):
        lab.parse_record({"name": "A", "chamber": "mine"})
    keys = flatten_record(lab.SampleRecord(name="A"))
    assert {part for key in keys for part in key.split(".")} == RECORD_LABELS.keys()


def test_search_by_name_subject_and_date(tmp_path):
    register_sample(tmp_path, "100%_a", subject_id="P1", collected_at="2026-03-01 09:00")
    register_sample(tmp_path, "王芳", subject_id="P10", collected_at="2026-03-02 23:59")
    register_sample(tmp_path, "O'Neil", subject_id="P1", collected_at="2026-04-01 00:00")
    register_sample(tmp_path / "demo", "simulated")
    archive = lab.Archive(tmp_path)
    assert search_names(archive) == ["O'Neil", "王芳", "100%_a"]
    assert search_names(archive, subject_id="p1") == ["O'Neil", "100%_a"]
    assert search_names(archive, "%") == search_names(archive, "p1 03-01") == ["100%_a"]
    assert search_names(archive, "o'n") == search_names(archive, limit=1) == ["O'Neil"]
    day = date(2026, 3, 2)
    assert search_names(archive, first_date=day, last_date=day) == ["王芳"]


def test_index_follows_the_directories_and_survives_damage(tmp_path):
    shutil.copytree(FIXTURES / "sample", tmp_path / "2026-12-24" / "old")
    sample, archive = register_sample(tmp_path, "A"), lab.Archive(tmp_path)
    assert search_names(archive, "2026-12-24") == ["A1"]
    change_record(sample, name="B")
    damaged = register_sample(tmp_path, "C")
    (damaged.directory / "summary.json").write_text("{")
    [problem] = archive.refresh_index()
    assert str(damaged.directory) in problem
    entries = archive.search_samples()
    assert [(entry.name, entry.is_finished) for entry in entries] == [("B", False), ("A1", True)]

    (tmp_path / INDEX_FILE_NAME).write_bytes(b"not a database" * 100)
    assert archive.search_samples() == entries
    assert archive.rebuild_index() == [problem]
    assert archive.search_samples() == entries
    shutil.rmtree(sample.directory)
    archive.refresh_index()
    assert search_names(archive) == ["A1"]
    assert lab.Archive(tmp_path / "absent").search_samples() == []


def test_deletion_removes_the_subject_and_only_the_runs_that_are_unused(tmp_path):
    first = capture_sample(tmp_path, [(1, 1), (1, 1)], subject_id="subject-to-erase")
    [run] = first.run_directories
    second = register_sample(tmp_path, "B")
    lab.add_captured_field(second.directory, run, range(21), OPERATOR)
    live = capture_sample(tmp_path, [(1, 1)], name="C")
    archive = lab.Archive(tmp_path)
    archive.refresh_index()

    assert archive.delete_sample(first.directory, "CD") == [run]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"subject-to-erase" in path.read_bytes() for path in files)
    assert archive.delete_sample(second.directory, "CD") == []
    assert not run.exists()
    with lock_run_directory(live.run_directories[0]):
        assert archive.delete_sample(live.directory, "CD") == list(live.run_directories)
    assert archive.search_samples() == []
    log = read_csv_rows(tmp_path / "deleted_samples.csv")
    assert [(row["user"], row["name"]) for row in log] == [("CD", "A"), ("CD", "B"), ("CD", "C")]


def test_output_of_analyze_is_listed_but_neither_changed_nor_deleted(tmp_path):
    directory = shutil.copytree(FIXTURES / "analysis", tmp_path / "analysis")
    archive = lab.Archive(tmp_path)
    assert [entry.directory for entry in archive.search_samples()] == [directory]
    with pytest.raises(StateError, match="cannot be changed"):
        change_record(lab.load_sample(directory), dilution=3)
    with pytest.raises(StateError, match="is not a sample"):
        archive.delete_sample(directory, OPERATOR)


def test_table_has_the_record_and_results_and_no_formula(tmp_path):
    details = {"name": "=1+1", "subject_id": "007", "comment": "{=A1}\n王", "volume_ml": 2}
    capture_sample(tmp_path, [(3, 1)], **details)
    entries = lab.Archive(tmp_path).search_samples()
    [row] = read_csv_rows(lab.write_sample_table(entries, tmp_path / "rows.csv"))
    assert (row["name"], row["comment"], row["motile_pct"]) == ("'=1+1", "{=A1}\n王", "75")
    assert row["below_limit"] == "concentration_million_ml total_million"

    sheet = openpyxl.load_workbook(lab.write_sample_table(entries, tmp_path / "rows.xlsx")).active
    cells = {heading.value: cell for heading, cell in zip(*sheet.rows, strict=True)}
    assert list(cells) == list(row)
    assert {key: cells[key].value for key in details} == details
    assert cells["total_million"].value == pytest.approx(2 * 4 / 1.536)
    assert "f" not in {cell.data_type for cell in cells.values()}
    with pytest.raises(ConfigurationError, match=r"\.csv or \.xlsx"):
        lab.write_sample_table(entries, tmp_path / "rows.xls")
