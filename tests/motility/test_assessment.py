from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, chi2_contingency, chisquare

from benchmarks.trials import motility as trials
from livetrack.motility.aggregation import FieldCount
from livetrack.motility.records import KINEMATIC_COLUMNS
from livetrack.motility.statistics import Proportion, compute_worst_disagreement
from livetrack.pipeline.preset import load_preset
from livetrack.store.summary import build_summary


def make_field(**by_grade):
    return FieldCount(
        field=0,
        start_s=0,
        duration_s=1,
        frames=60,
        area_um2=100_000,
        cells=sum(by_grade.values()),
        by_grade=by_grade,
        persistence=1,
        brief_cells=0,
        obscured_cells=0,
        debris=0,
        drift_um_s=0,
        hyperactivated_pct=None,
        kinematics=dict.fromkeys(KINEMATIC_COLUMNS),
    )


def assess_fields(fields, *assignments):
    return build_summary({}, fields, [], load_preset("human", assignments))


def get_flag_codes(summary):
    return {flag["code"] for flag in summary["flags"]}


@given(st.integers(0, 300), st.integers(1, 300))
def test_interval_equals_wilson_interval_for_single_frame(motile, immotile):
    summary = assess_fields([make_field(a=motile, d=immotile)])
    low, high = binomtest(motile, motile + immotile).proportion_ci(method="wilson")
    assert summary["ci95"]["motile_pct"] == pytest.approx([100 * low, 100 * high], abs=1e-9)
    assert summary["effective_cells"]["motile_pct"] == pytest.approx(motile + immotile)


@given(st.integers(1, 199), st.integers(1, 299))
def test_agreement_matches_chi_square_test(first, second):
    difference, limit = compute_worst_disagreement(
        [Proportion(first / 200, 200), Proportion(second / 300, 300)]
    )
    test = chi2_contingency([[first, 200 - first], [second, 300 - second]], correction=False)
    assert (difference <= limit) == (test.pvalue >= 0.05)


@pytest.mark.parametrize(("difference", "agree"), [(9, True), (10, False)])
def test_agreement_limit_is_9_8_points_for_200_cells(difference, agree):
    first, second = (
        make_field(a=50 + difference / 2, d=50 - difference / 2),
        make_field(a=50 - difference / 2, d=50 + difference / 2),
    )
    summary = assess_fields([first, first, second, second], "sample.replicates=2")
    assert [replicate["cells_counted"] for replicate in summary["replicates"]] == [200, 200]
    assert summary["agreement"]["limit"] == pytest.approx(9.8, abs=0.01)
    assert summary["agreement"]["agree"] is agree
    assert get_flag_codes(summary) == (set() if agree else {"replicates_disagree"})


def test_replicates_may_be_uneven_but_must_match_field_count():
    fields = [make_field(a=100, d=50)] * 3
    uneven = assess_fields(fields, "sample.replicates=[1,2]")
    assert [replicate["fields"] for replicate in uneven["replicates"]] == [1, 2]
    assert get_flag_codes(uneven) == {"too_few_cells"}
    for plan in "[1,1]", "4":
        summary = assess_fields(fields, f"sample.replicates={plan}")
        assert (summary["cells_counted"], get_flag_codes(summary)) == (
            450,
            {"replicates_unmatched"},
        )


def test_concentration_and_totals_follow_sample_settings():
    # 0.1 mm² by 20 µm is 2 nL, and an empty field counts: 15 cells in each is 7.5 million/mL.
    fields = [make_field(a=6, c=6, d=18), make_field()]
    settings = "chamber.name=Leja20", "sample.dilution=2", "sample.volume_ml=3"
    summary = assess_fields(fields, *settings, "chamber.correction=1.2")
    names = "concentration_million_ml", "total_million", "total_motile_million"
    assert [summary[name] for name in names] == pytest.approx([18, 54, 21.6])
    below = {name: check["below"] for name, check in summary["reference"].items()}
    assert below == {
        "motile_pct": True,
        "progressive_pct": True,
        names[0]: False,
        "total_million": False,
        "volume_ml": False,
    }
    assert [assess_fields(fields)[name] for name in names] == [None] * 3

    section = assess_fields(fields, *settings, "sample.seen=stained_in_section")
    assert (section[names[0]], section["reference"]) == (None, {})
    assert section["percentages_of"] == "stained cells"


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"obscured_cells": 90}, "too_crowded"),
        ({"brief_cells": 90}, "brief_tracks"),
        ({"drift_um_s": 6}, "drift"),
    ],
)
def test_sample_flag_is_raised_above_limit(fault, code):
    assert get_flag_codes(assess_fields([replace(make_field(a=150, d=150), **fault)])) == {code}


@pytest.mark.parametrize("duration_s", [1, 5, 30])
def test_intervals_cover_truth_for_any_duration(duration_s):
    coverage = trials.measure_interval_coverage(duration_s, samples=400, fps=6, cells=40)
    assert all(93 <= pct <= 98 for pct in coverage.values()), coverage


def test_replicates_of_72_and_36_million_per_ml_fail_the_poisson_limit():
    fields = [make_field(a=72, d=72)] * 3 + [make_field(a=36, d=36)] * 3
    summary = assess_fields(fields, "chamber.name=leja20", "sample.replicates=2")
    concentrations = [entry["concentration_million_ml"] for entry in summary["replicates"]]
    assert concentrations == pytest.approx([72, 36])
    assert summary["agreement"]["agree"]
    assert summary["count_agreement"] == {
        "difference": pytest.approx(216),
        "limit": pytest.approx(1.96 * (432 + 216) ** 0.5, rel=1e-4),
        "agree": False,
    }
    assert get_flag_codes(summary) == {"replicate_counts_disagree"}


@given(st.integers(1, 6), st.integers(1, 6), st.integers(20, 90), st.integers(20, 90))
def test_count_agreement_equals_chi_square_test_for_unequal_volumes(m, n, first, second):
    fields = [make_field(d=first)] * m + [make_field(d=second)] * n
    agreement = assess_fields(fields, f"sample.replicates=[{m}, {n}]")["count_agreement"]
    total = first * m + second * n
    test = chisquare([first * m, second * n], [total * m / (m + n), total * n / (m + n)])
    assert agreement["agree"] == (test.pvalue >= 0.05)


def test_reference_covers_volume_total_count_and_age():
    fields = [make_field(a=68, d=29)] * 3
    settings = "chamber.name=leja20", "sample.volume_ml=0.7", "sample.minutes_since_collection=95"
    summary = assess_fields(fields, *settings)
    assert summary["total_million"] == pytest.approx(34, abs=0.1)
    limits = {
        key: entry["lower_limit"] for key, entry in summary["reference"].items() if entry["below"]
    }
    assert limits == {"volume_ml": 1.4, "total_million": 39}
    assert get_flag_codes(summary) == {"analysed_late"}
    assert not get_flag_codes(assess_fields(fields, *settings, "sample.reference=none"))
    assert not get_flag_codes(assess_fields(fields, "sample.minutes_since_collection=60"))
