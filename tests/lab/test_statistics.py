"""Low counts, breeding doses, comparisons and quality control, against values known on paper."""

import numpy as np
import pytest
from scipy.stats import poisson

from livetrack import lab
from livetrack.errors import ConfigurationError
from livetrack.lab.quality_control import find_rule_violations
from livetrack.lab.sperm_count import compute_exact_poisson_interval
from livetrack.pipeline.preset import Preset
from livetrack.report.results import build_result_rows
from livetrack.report.verdict import build_verdict
from livetrack.store.run.writer import RunWriter
from tests.support.candidates import CANDIDATE_POSITIONS_PX, build_candidate_results
from tests.support.samples import OPERATOR, capture_sample, change_record

LOW_COUNT = {"kind": "low_count", "chamber": "leja100"}


def get_rows(summary):
    return {row.key: row for row in build_result_rows(summary)}


@pytest.mark.parametrize("count", [0, 1, 3, 25])
def test_exact_interval_leaves_2_5_percent_in_each_tail(count):
    low, high = compute_exact_poisson_interval(count)
    assert poisson.cdf(count, high) == pytest.approx(0.025)
    assert poisson.sf(count - 1, low) == pytest.approx(0.025 if count else 1)


def test_one_cell_in_three_deep_fields_is_43_000_per_ml(tmp_path):
    sample = capture_sample(tmp_path, [(0, 0), (0, 1), (0, 0)], chamber="leja100")
    row = get_rows(sample.summary)["concentration_million_ml"]
    assert (row.text, row.interval) == ("43,000/mL", "7,700 to 250,000")
    rows = get_rows(change_record(sample, kind="low_count").summary)
    assert rows["concentration_million_ml"].interval == "1,100 to 240,000"
    assert (rows["volume_nl"].text, rows["upper_limit_per_ml"].text) == ("23.0 nL", "240,000/mL")


def test_low_count_without_sperm_reports_the_volume_and_the_upper_limit(tmp_path):
    summary = capture_sample(tmp_path, [(0, 0)] * 4, dilution=2, **LOW_COUNT).summary
    assert build_verdict(summary).text == "No spermatozoa seen in 15.4 nL."
    assert summary["low_count"]["per_ml"] == 0
    assert summary["low_count"]["upper_limit_per_ml"] == pytest.approx(3.689 / 15.36e-6, rel=1e-3)
    assert summary["reference"] == {}
    assert not {"no_cells", "too_few_cells"} & {flag["code"] for flag in summary["flags"]}


def test_low_count_has_a_verdict_once_every_sighting_is_decided(tmp_path):
    sample = capture_sample(tmp_path, [(1, 1), (0, 0), (0, 1)], is_finished=False, **LOW_COUNT)
    writer = RunWriter(tmp_path / "candidates", Preset(), print)
    for result in build_candidate_results():
        writer.add_result(result)
    writer.close()
    sample = lab.add_captured_field(sample.directory, writer.directory, range(40), OPERATOR)
    sightings = lab.list_sightings(sample)
    assert [sighting.field_number for sighting in sightings] == [1, 1, 3, 4, 4]
    assert (sightings[0].grade, sightings[2].frames) == ("a", range(42, 63))
    assert (sightings[3].x_px, sightings[3].y_px) == CANDIDATE_POSITIONS_PX[1]

    for index, is_sperm in enumerate([True, False, True, False, False]):
        assert build_verdict(sample.summary).text == f"Objects that await review: {5 - index}."
        sample = lab.decide_sighting(sample.directory, sightings[index], is_sperm, OPERATOR)
    sample = lab.decide_sighting(sample.directory, sightings[3], True, OPERATOR)
    assert build_verdict(sample.summary).text == "3 spermatozoa seen in 23.5 nL, 1 motile."
    assert sample.summary["low_count"]["per_ml"] == pytest.approx(3 / 23.52e-6)
    decisions = [sighting.decision for sighting in lab.list_sightings(sample)]
    assert decisions == ["confirmed", "rejected", "confirmed", "confirmed", "rejected"]


def test_low_count_does_not_call_an_ungraded_cell_immotile(tmp_path):
    summary = capture_sample(tmp_path, [(0, 0)], **LOW_COUNT).summary
    summary["low_count"] |= {"sperm_count": 1, "ungraded_count": 1}
    assert build_verdict(summary).text == "1 spermatozoon seen in 7.68 nL, 1 too briefly to grade."


def test_breeding_doses_extender_and_pass_limits(tmp_path):
    # 20 cells in 1.536 nL at 15.36-fold are 200 million/mL: 37,500 million progressive in 250 mL.
    plan = {"dose_million": 2000, "dose_volume_ml": 80, "min_motile_pct": 70}
    details = {"species": "boar", "dilution": 15.36, "volume_ml": 250, "breeding": plan}
    sample = capture_sample(tmp_path, [(15, 5)], **details)
    assert sample.summary["reference"] == {}
    assert build_verdict(sample.summary).text.startswith("Passed: 18 doses. Add 1,190.0 mL")

    def change_plan(**values):
        summary = change_record(sample, breeding=plan | values).summary
        return summary["breeding"] | {"verdict": build_verdict(summary)}

    assert change_plan(basis="total")["dose_count"] == 25
    assert change_plan(dose_volume_ml=5)["extender_ml"] is None
    assert change_plan(min_normal_forms_pct=70)["passed"] is None
    failed = change_plan(min_motile_pct=80)
    assert (failed["failed_limits"], failed["verdict"].level) == (["motile_pct"], "fail")


def test_comparison_gives_recovery_order_and_repeatability(tmp_path):
    before = capture_sample(tmp_path, [(10, 10)], volume_ml=3, collected_at="2026-03-02 09:00")
    details = {"name": "B", "kind": "prepared", "collected_at": "2026-03-01 09:00"}
    after = capture_sample(tmp_path, [(12, 3)], volume_ml=0.5, subject_id="P", **details)
    directories = [before.directory, after.directory]
    comparison = lab.compare_samples(directories, "preparation")
    assert list(comparison.recovery_pct.values()) == pytest.approx([12.5, 20, 20])
    rows = dict(comparison.rows)
    assert rows["Concentration"] == ["13.0 million/mL ↓", "9.8 million/mL"]
    assert rows["Recovery of motile spermatozoa"] == ["", "20.0%"]
    assert lab.compare_samples(directories).columns == ["B", "A"]
    assert "20.0%" in lab.save_comparison(comparison, tmp_path / "a.html").read_text("utf-8")

    concentration, *_ = lab.compute_repeatability([before, after])
    assert concentration.cv_pct == pytest.approx(100 * np.std([20, 15], ddof=1) / 17.5)
    assert concentration.expected_cv_pct == pytest.approx(100 / 17.5**0.5, rel=0.05)
    assert dict(lab.compare_samples(directories, "repeats").rows)["Concentration"][4] == "20.2%"
    with pytest.raises(ConfigurationError, match="two samples"):
        lab.compare_samples(directories * 2, "preparation")


@pytest.mark.parametrize(
    ("z_scores", "expected"),
    [
        ([0, 2.9], ()),
        ([-3.1], ("beyond 3 SD",)),
        ([2.1, 2.1], ("two in a row beyond 2 SD",)),
        ([2.1, -2.1], ("over 4 SD from the previous check",)),
        ([-1.1] * 4, ("four in a row beyond 1 SD",)),
        ([0.1] * 9, ()),
        ([0.1] * 10, ("ten in a row on one side",)),
    ],
)
def test_westgard_rules(z_scores, expected):
    assert find_rule_violations(z_scores) == expected


def test_control_chart_compares_each_check_with_its_lot(tmp_path):
    lot = lab.BeadLot(name="L1", target_million_ml=100 / 1.536)
    for day, count in enumerate([104, 88, 140], 1):
        details = {"kind": "beads", "bead_lot": lot, "collected_at": f"2026-03-0{day} 09:00"}
        sample = capture_sample(tmp_path, [(0, count)], name=f"Q{day}", **details)
    assert build_verdict(sample.summary).text.startswith("Failed: +40.0% from the target")
    assert "motile_pct" not in get_rows(sample.summary)
    archive = lab.Archive(tmp_path)
    chart = lab.build_control_chart(archive, "L1")
    assert archive.list_bead_lots() == [lot]
    assert chart.sd == pytest.approx(np.mean([104, 88, 140]) ** 0.5 / 1.536, rel=0.01)
    assert [point.deviation_pct for point in chart.points] == pytest.approx([4, -12, 40])
    assert [point.is_within_tolerance for point in chart.points] == [True, False, False]
    assert [point.violations for point in chart.points] == [(), (), ("beyond 3 SD",)]
    assert "beyond 3 SD" in lab.save_control_chart(chart, tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(ConfigurationError, match="The lots are: L1"):
        lab.build_control_chart(archive, "L2")
