"""The life of a sample: capture, replicates, corrections, revisions and re-analysis."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from queue import SimpleQueue

import pandas as pd
import pytest

from livetrack import lab
from livetrack.analysis import review
from livetrack.analysis.datasets import analyse_video, refresh_results
from livetrack.analysis.jobs import ReadOptions
from livetrack.daemon.run_directory import write_results
from livetrack.errors import ConfigurationError, FileFormatError, InputError, StateError
from livetrack.pipeline.preset import load_preset
from livetrack.report import write_report
from livetrack.store.corrections import AddedCell
from livetrack.store.results import ResultsReader
from tests.support.clips import write_clip
from tests.support.datasets import SHORT_WINDOW_PRESET, SMALL_SCENE, read_csv_rows, write_run
from tests.support.samples import OPERATOR, capture_sample, change_record, write_field_run

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
READ_OPTIONS = ReadOptions(fps=60, um_per_px=0.5)


def read_field_summary(sample, index=0):
    return ResultsReader(sample.get_dataset(sample.fields[index]).directory).summary


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_next_step_follows_the_who_procedure(tmp_path):
    run = tmp_path / "run"
    frame_ranges = write_field_run(run, [(70, 50), (70, 50), (130, 90), (35, 25), (130, 110)])
    directory = lab.create_sample(tmp_path, lab.SampleRecord(name="A")).directory

    def capture(index):
        return lab.add_captured_field(directory, run, frame_ranges[index], OPERATOR).next_step

    assert [capture(0), capture(1)] == ["capture", "load_second_aliquot"]
    assert lab.start_next_replicate(directory, OPERATOR).next_step == "capture"
    with pytest.raises(StateError, match="Replicate 2 has no field"):
        lab.start_next_replicate(directory, OPERATOR)
    assert [capture(2), capture(3)] == ["repeat_replicates", "finish"]
    restarted = lab.restart_replicates(directory, OPERATOR)
    assert (restarted.summary, restarted.current_replicate) == (None, 1)
    assert lab.undo_last_change(directory, OPERATOR).next_step == "finish"


def test_discarded_field_leaves_the_other_fields_in_their_replicates(tmp_path):
    sample = capture_sample(tmp_path, [(4, 3), (9, 9), (4, 3)], [(4, 4)] * 3, is_finished=False)
    sample = lab.discard_field(sample.directory, 2, "CD")
    replicates = {field.number: field.replicate for field in sample.fields}
    assert replicates == {1: 1, 3: 1, 4: 2, 5: 2, 6: 2}
    counts = [entry["cells_counted"] for entry in sample.summary["replicates"]]
    assert counts == pytest.approx([14, 24])
    assert (sample.log[-1].operator, sample.log[-1].change) == ("CD", "Discarded field 2")

    lab.move_field(sample.directory, 4, 1, OPERATOR)
    lab.restore_field(sample.directory, 2, OPERATOR)
    sample = lab.move_field(sample.directory, 1, 2, OPERATOR)
    counts = [entry["cells_counted"] for entry in sample.summary["replicates"]]
    assert counts == pytest.approx([18 + 7 + 8, 7 + 16])


def test_finished_sample_has_one_report_and_the_tables_of_its_counted_fields(tmp_path):
    sample = capture_sample(tmp_path, [(4, 3), (9, 9)], [(4, 4)], is_finished=False)
    lab.discard_field(sample.directory, 2, OPERATOR)
    change_record(sample, name="B/2")
    sample = lab.finish_sample(sample.directory, OPERATOR)
    [run] = sample.run_directories
    write_results(run, 63, SimpleQueue(), is_stop_requested=True)
    assert list(tmp_path.rglob("report.html")) == [sample.report_path]
    assert (sample.directory.name, sample.revision) == ("B_2", 1)
    assert "Checked by" in sample.report_path.read_text("utf-8")
    assert "Checked by" not in write_report(run).read_text("utf-8")

    tracks = pd.read_csv(sample.directory / "tracks.csv")
    assert tracks.groupby("field").size().to_dict() == {0: 7, 2: 8}
    assert set(pd.read_csv(sample.directory / "points.csv").track_id) == set(tracks.track_id)
    [row] = read_csv_rows(sample.directory.parent / "comparison.csv")
    assert (row["recording"], float(row["cells_counted"])) == ("B/2", 15)


def test_day_comparison_lists_finished_samples_in_natural_order_and_follows_changes(tmp_path):
    capture_sample(tmp_path, [(1, 1)], name="S1", is_finished=False)
    capture_sample(tmp_path, [(1, 1)], name="S10")
    sample = change_record(capture_sample(tmp_path, [(1, 1)], name="S"), name="S9", dilution=3)
    rows = read_csv_rows(sample.directory.parent / "comparison.csv")
    concentrations = {row["folder"]: row["concentration_million_ml"] for row in rows}
    assert list(concentrations.items()) == [("S9", "3.9062"), ("S10", "1.3021")]


def test_each_change_of_a_finished_sample_is_a_logged_revision(tmp_path):
    sample = capture_sample(tmp_path, [(10, 10)], volume_ml=2)
    concentration = sample.summary["concentration_million_ml"]
    assert concentration == pytest.approx(20 / 1.536)
    shutil.rmtree(tmp_path / "livetrack-runs")
    assert change_record(sample).revision == 1

    sample = change_record(sample, "=CD", dilution=5, vitality_pct=50)
    assert sample.summary["concentration_million_ml"] == pytest.approx(5 * concentration)
    assert sample.summary["reference"]["vitality_pct"]["below"]
    assert [(entry.operator, entry.revision, entry.change) for entry in sample.log[-2:]] == [
        ("=CD", 2, "Dilution: 1 to 5"),
        ("=CD", 2, "Vitality: no entry to 50 %"),
    ]
    assert "Dilution: 1 to 5" in sample.report_path.read_text("utf-8")
    assert read_csv_rows(sample.directory / "review_log.csv")[-1]["user"] == "'=CD"
    previous = json.loads((sample.directory / "revisions" / "summary_1.json").read_bytes())
    assert previous["concentration_million_ml"] == concentration
    with pytest.raises(ConfigurationError, match="operator"):
        change_record(sample, " ", dilution=2)


def test_age_is_from_collection_to_the_first_capture(tmp_path):
    collected_at = datetime.now() - timedelta(minutes=95)
    summary = capture_sample(tmp_path, [(1, 1)], collected_at=collected_at).summary
    assert summary["preset"]["sample"]["minutes_since_collection"] == pytest.approx(95, abs=2)
    assert "analysed_late" in [flag["code"] for flag in summary["flags"]]


def test_fields_of_another_run_are_added_to_a_finished_sample(tmp_path):
    sample = capture_sample(tmp_path, [(5, 5)])
    [frames] = write_field_run(tmp_path / "later", [(2, 4)])
    sample = lab.add_captured_field(sample.directory, tmp_path / "later", frames, "CD")
    assert (sample.revision, sample.summary["cells_counted"]) == (2, 16)
    assert pd.read_csv(sample.directory / "tracks.csv").track_id.nunique() == 16


def test_area_that_is_captured_twice_counts_once(tmp_path):
    directory = lab.create_sample(tmp_path, lab.SampleRecord(name="A")).directory
    for frames in write_field_run(tmp_path / "run", [(5, 15)] * 2, is_one_area=True):
        sample = lab.add_captured_field(directory, tmp_path / "run", frames, OPERATOR)
    assert [field.cell_count for field in sample.fields] == pytest.approx([10, 10])
    assert lab.discard_field(directory, 1, OPERATOR).summary["cells_counted"] == pytest.approx(20)


def test_rejected_field_changes_nothing(tmp_path):
    sample = capture_sample(tmp_path, [(5, 5)])
    write_field_run(tmp_path / "dark", [(0, 0)])
    write_field_run(tmp_path / "bull", [(5, 5)], load_preset("bull"))
    files = read_tree(sample.directory)
    for run, frames, message in [
        (sample.run_directories[0], range(5, 21), "count twice"),
        (tmp_path / "dark", range(21), "could not be counted"),
        (tmp_path / "dark", range(500, 540), "are not in"),
        (tmp_path / "bull", range(21), "as bull"),
    ]:
        with pytest.raises(InputError, match=message):
            lab.add_captured_field(sample.directory, run, frames, OPERATOR)
    assert read_tree(sample.directory) == files


def test_cell_corrections_are_undone_in_reverse_order(tmp_path):
    sample = capture_sample(tmp_path, [(5, 5), (5, 5)], is_finished=False)
    history = [sample.summary["grade_pct"]]
    for build_edit, expected_counts in [
        (lambda summary: review.toggle_track_correction(summary, 1000, is_cell=True), (9, 0, 10)),
        (lambda summary: review.regrade_cell(summary, 1009, "c"), (9, 1, 9)),
        (lambda summary: review.add_missed_cell(summary, AddedCell(0, 9, 9)), (9, 1, 10)),
        (lambda summary: review.regrade_cell(summary, 1010, "a"), (10, 1, 9)),
    ]:
        edit = build_edit(read_field_summary(sample, 1))
        sample = lab.correct_field(sample.directory, 2, edit, OPERATOR)
        summary = sample.summary
        counts = [summary["grade_pct"][grade] * summary["cells_counted"] / 100 for grade in "acd"]
        assert counts == pytest.approx(expected_counts)
        history.append(summary["grade_pct"])
    with pytest.raises(StateError, match="belongs to the sample"):
        review.apply_correction_edit(sample.get_dataset(sample.fields[1]), edit)
    with pytest.raises(ConfigurationError, match="not a grade"):
        review.regrade_cell(read_field_summary(sample), 0, "SLP")
    for expected in reversed(history[:-1]):
        assert lab.undo_last_change(sample.directory, OPERATOR).summary["grade_pct"] == expected
    assert lab.load_sample(sample.directory).log[-1].change == "Undid: Field 2: Excluded cell 1000"


def test_reanalysis_with_other_thresholds_keeps_corrections(tmp_path):
    sample = capture_sample(tmp_path, [(6, 5)])
    edit = review.toggle_track_correction(read_field_summary(sample), 0, is_cell=True)
    sample = lab.correct_field(sample.directory, 1, edit, OPERATOR)
    preview = lab.preview_grades(sample.get_dataset(sample.fields[0]), ["motility.rapid_um_s=35"])
    assert (preview.grades[1], read_field_summary(sample)["grade_pct"]["a"]) == ("b", 50)

    assignments = ["motility.rapid_um_s=35", "sample.dilution=2"]
    sample = lab.reanalyse_sample(sample.directory, assignments, OPERATOR)
    assert sample.summary["grade_pct"] == {"a": 0, "b": 50, "c": 0, "d": 50}
    assert [entry.change for entry in sample.log[-2:]] == [
        "Dilution: 1 to 2",
        "Re-analysed. Rapid from: 25 µm/s to 35 µm/s",
    ]
    files = read_tree(sample.directory)
    with pytest.raises(StateError, match="only the motility thresholds"):
        lab.reanalyse_sample(sample.directory, ["detect.head_um=6"], OPERATOR)
    assert read_tree(sample.directory) == files


def test_reanalysis_tracks_recorded_frames_and_videos_again(tmp_path):
    run = write_run(tmp_path / "run", SMALL_SCENE, 1.2, record=True)
    directory = lab.create_sample(tmp_path, lab.SampleRecord(name="A")).directory
    lab.add_captured_field(directory, run, range(15, 47), OPERATOR)
    clip = write_clip(tmp_path / "clip.tif")
    before = lab.add_video(directory, clip, READ_OPTIONS, OPERATOR)
    with pytest.raises(StateError, match="count twice"):
        lab.add_video(directory, clip, READ_OPTIONS, OPERATOR)
    lab.reanalyse_sample(directory, ["motility.rapid_um_s=35"], OPERATOR)

    after = lab.reanalyse_sample(directory, ["detect.reject_debris=false"], OPERATOR)
    assert [field.number for field in after.fields] == [1, 2]
    assert after.fields[0].cell_count > before.fields[0].cell_count + 2
    assert after.get_thumbnail_path(after.fields[0]).exists()
    assert not any((directory / field.source).exists() for field in before.fields)


def test_sample_of_an_earlier_version_keeps_its_counts_when_it_is_corrected(tmp_path):
    for name in "run", "sample":
        shutil.copytree(FIXTURES / name, tmp_path / name)
    (notes_path := tmp_path / "sample" / "notes.txt").write_text("mine")
    old = lab.load_sample(tmp_path / "sample")
    assert (old.record.name, old.record.dilution, old.is_finished) == ("A1", 2, True)
    assert [field.replicate for field in old.fields] == [1, 2]

    copy = lab.reanalyse_copy(old.directory, tmp_path / "a" / "b", ["motility.rapid_um_s=99"])
    assert copy.summary["grade_pct"]["a"] < old.summary["grade_pct"]["a"]
    new = change_record(old, dilution=4, chamber="makler", chamber_depth_um=None)
    assert new.summary["grade_pct"] == pytest.approx(old.summary["grade_pct"])
    assert (new.revision, new.log[0], notes_path.read_text()) == (2, old.log[0], "mine")
    assert list(new.directory.rglob("report.html")) == [new.report_path]
    assert len(read_field_summary(new)["corrections"]) == 3

    copy = lab.reanalyse_copy(new.directory, tmp_path / "c" / "d", ["motility.rapid_um_s=99"])
    assert copy.summary["cells_counted"] == pytest.approx(old.summary["cells_counted"], abs=0.1)
    remaining = lab.discard_field(new.directory, 1, OPERATOR)
    assert remaining.summary["cells_counted"] == old.fields[1].cell_count


def test_video_of_an_earlier_version_becomes_a_sample(tmp_path):
    clip = write_clip(tmp_path / "clip.tif")
    dataset = analyse_video(clip, READ_OPTIONS, SHORT_WINDOW_PRESET, tmp_path / "videos")
    cell_count = refresh_results(dataset)["cells_counted"]
    sample = lab.reanalyse_sample(dataset.directory, ["motility.rapid_um_s=999"], OPERATOR)
    assert (sample.summary["cells_counted"], sample.summary["grade_pct"]["a"]) == (cell_count, 0)


def test_batch_makes_a_sample_of_each_row_and_none_of_a_failed_one(tmp_path):
    videos, results = tmp_path / "videos", tmp_path / "results"
    (videos / "A").mkdir(parents=True)
    shutil.copy(write_clip(videos / "A" / "1.tif"), videos / "A" / "2.tif")
    (videos / "B.tif").write_bytes(b"damaged")
    (tmp_path / "sheet.csv").write_text(
        "name;dilution;replicates;subject_id;pH\nA;2;2;007;7,5\nB\n"
    )
    template = lab.SampleRecord(name="unused", operator=OPERATOR, chamber="makler", dilution=3)
    first, second = lab.plan_batch(videos, tmp_path / "sheet.csv", template)
    assert [item.record.dilution for item in (first, second)] == [2, 3]
    assert (first.record.subject_id, first.record.ph) == ("007", 7.5)
    sample = lab.create_sample_from_videos(results, first, SHORT_WINDOW_PRESET, READ_OPTIONS)
    assert (sample.record.name, sample.record.chamber) == ("A", "makler")
    assert sample.summary["count_agreement"]["difference"] == 0
    with pytest.raises(FileFormatError):
        lab.create_sample_from_videos(results, second, SHORT_WINDOW_PRESET, READ_OPTIONS)
    assert [path.name for path in results.glob("*/*/")] == ["A"]


def test_concurrent_changes_are_all_logged(tmp_path):
    directory = capture_sample(tmp_path, [(1, 1)] * 4).directory
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: lab.discard_field(directory, number, OPERATOR), [1, 2, 3]))
    sample = lab.load_sample(directory)
    assert ([field.number for field in sample.fields], sample.revision) == ([4], 4)


def test_attached_results_replace_typed_values_and_earlier_attachments(tmp_path):
    sample = capture_sample(tmp_path, [(5, 5)], normal_forms_pct=9)
    (results := tmp_path / "smear").mkdir()
    with pytest.raises(FileFormatError, match="morphology or vitality"):
        lab.attach_results(sample.directory, results, OPERATOR)
    for pct in 5, 3:
        measurements = [
            {"key": "normal_forms_pct", "label": "Normal", "value": pct, "ci95": [1, 6]},
            {"key": "tzi", "label": "TZI", "value": 1.5},
        ]
        values = {"title": "Morphology", "measurements": measurements, "warnings": ["Few."]}
        (results / "sample_results.json").write_text(json.dumps(values))
        (results / "sample_section.html").write_text(f"<h2>Smear {pct}</h2>")
        sample = lab.attach_results(sample.directory, results, OPERATOR)
    reference = sample.summary["reference"]["normal_forms_pct"]
    assert reference == {"value": 3, "lower_limit": 4, "below": True, "limit_within_ci95": True}
    page = sample.report_path.read_text("utf-8")
    assert all(text in page for text in ("<h2>Smear 3</h2>", "TZI", "Morphology: Few."))
    assert len(list(sample.directory.glob("attachment_*"))) == 1


@pytest.mark.parametrize("content", ["{", '{"format": 2}', ""])
def test_damaged_record_is_a_clear_error(tmp_path, content):
    directory = lab.create_sample(tmp_path, lab.SampleRecord(name="A")).directory
    (directory / "sample.json").write_text(content)
    with pytest.raises(FileFormatError, match=r"sample\.json"):
        lab.load_sample(directory)
