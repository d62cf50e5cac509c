"""Recovery of the intact parts of a damaged run."""

import os

import pytest

from benchmarks.corruption import count_lost_blocks, write_run
from livetrack.store.run.export import export_run
from livetrack.store.run.reader import Run
from tests.store.run.helpers import analyse_scene, create_writer


@pytest.fixture
def run_directory(tmp_path):
    """A run of 120 frames in blocks of 6."""
    write_run(tmp_path / "run", analyse_scene().results, ())
    return tmp_path / "run"


def get_flag_messages(summary):
    return {flag["code"]: flag["message"] for flag in summary["flags"]}


def invert_bytes(path, start, stop):
    content = bytearray(path.read_bytes())
    content[start:stop] = bytes(byte ^ 255 for byte in content[start:stop])
    path.write_bytes(content)


def test_random_corruptions_lose_at_most_one_block_and_give_no_wrong_value(tmp_path):
    outcomes = count_lost_blocks(tmp_path, 24, seed=1)
    assert {lost_count for _, lost_count in outcomes} == {0, 1}


@pytest.mark.parametrize("block_index", [0, 7, 19])
def test_damaged_index_entry_loses_block_only_if_checksum_is_affected(run_directory, block_index):
    for offset in range(32 * block_index, 32 * block_index + 32):
        invert_bytes(run_directory / "results.idx", offset, offset + 1)
        expected = [n for n in range(120) if offset % 32 < 28 or n // 6 != block_index]
        with Run(run_directory) as run:
            assert [result.frame for result in run.results()] == expected
            assert [result.frame for result in run.results(45, 50)] == [
                index for index in expected if 45 <= index < 50
            ]
            assert run.result(0).frame == expected[0]
        invert_bytes(run_directory / "results.idx", offset, offset + 1)


def test_export_reports_damage_only_for_affected_frames(run_directory, tmp_path, cli):
    invert_bytes(run_directory / "results.idx", 32 * 5, 32 * 8)
    assert "damaged. 18 of 120 frames" in cli("export", "run").stdout
    for frames, lost_count in (range(30), 0), (range(48, 120), 0), (range(20, 60), 18):
        summary = export_run(run_directory, tmp_path / "part", frames=[frames], overwrite=True)
        assert (summary["lost_frames"], summary["complete"]) == (lost_count, not lost_count)
        assert ("damaged_run" in get_flag_messages(summary)) == bool(lost_count)


@pytest.mark.parametrize("size_bytes", [0, 32 * 7, 32 * 7 + 11])
def test_export_recovers_all_frames_with_truncated_index(run_directory, size_bytes):
    os.truncate(run_directory / "results.idx", size_bytes)
    with Run(run_directory) as run:
        assert [result.frame for result in run.results()] == list(range(120))
        assert run.result(100).frame == 100
    summary = export_run(run_directory)
    assert (summary["frames"], summary["complete"]) == (120, True)


def test_export_rejects_damaged_block_without_index_entry(run_directory):
    os.truncate(run_directory / "results.idx", 0)
    size_bytes = (run_directory / "results.bin").stat().st_size
    invert_bytes(run_directory / "results.bin", size_bytes - 50, size_bytes - 49)
    summary = export_run(run_directory)
    assert (summary["frames"], summary["lost_frames"]) == (114, 6)
    assert "damaged_run" in get_flag_messages(summary)


def test_export_recovers_all_frames_with_empty_footer(run_directory):
    (run_directory / "end.json").write_bytes(b"")
    summary = export_run(run_directory)
    assert (summary["frames"], summary["complete"]) == (120, False)
    assert get_flag_messages(summary).keys() & {"damaged_run", "unfinished_run"} == {"damaged_run"}


def test_events_skips_and_reports_damaged_line(tmp_path, caplog):
    writer, _ = create_writer(tmp_path)
    for kind in "first", "second":
        writer.event({"kind": kind})
    writer.close()
    invert_bytes(tmp_path / "events.jsonl", 12, 13)
    with Run(tmp_path) as run:
        assert [event["kind"] for event in run.events()] == ["second"]
    assert "Line 1 of" in caplog.text
