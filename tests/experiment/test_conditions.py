"""The statistics of conditions, against SciPy and simulated truths."""

import re

import numpy as np
import pytest
from scipy import stats

from livetrack.experiment.conditions import fit_dose_responses, fit_hill_curve, summarise_conditions
from livetrack.experiment.plan import Step
from livetrack.experiment.progress import Progress
from livetrack.experiment.report import render_report
from livetrack.experiment.schema import Experiment
from livetrack.experiment.wells import WellResult

DOSES = np.array([0, 0.1, 0.3, 1, 3, 10, 30]).repeat(3)


def build_wells(changes_by_dose, samples=None):
    conditions = [
        {"name": f"<{dose}>", "dose": dose, "wells": [f"{dose}_{n}" for n in range(len(changes))]}
        for dose, changes in changes_by_dose.items()
    ]
    phases = [{"name": name, "duration_s": 1} for name in ("baseline", "drug")]
    experiment = Experiment(phases=phases, conditions=conditions)
    return experiment, [
        WellResult(
            Step(well, 1),
            "drug",
            condition,
            samples and samples[index],
            status="done",
            values={"vcl_um_s": 70 + change},
            changes={"vcl_um_s": change},
        )
        for condition, changes in zip(experiment.conditions, changes_by_dose.values(), strict=True)
        for index, (well, change) in enumerate(zip(condition.wells, changes, strict=True))
    ]


def test_intervals_come_from_wells_that_are_done():
    vehicle, drug = [1.0, -2.0, 0.5], [9.0, 15.0, 11.0, 20.0]
    experiment, wells = build_wells({0: vehicle, 1: [*drug, 500.0], 2: [3.0]})
    wells[-2].status = "interrupted"
    control, treated, single = summarise_conditions(experiment, wells)
    assert treated.change.limits == pytest.approx(stats.ttest_1samp(drug, 0).confidence_interval())
    expected = stats.ttest_ind(drug, vehicle, equal_var=False).confidence_interval()
    assert treated.control_difference.limits == pytest.approx(expected)
    assert (control.control_difference, single.change) == (None, (3, None))


def test_wells_of_one_sample_are_one_replicate():
    experiment, wells = build_wells({1: [1.0, 3.0, 6.0, 8.0]}, samples="xxyy")
    (result,) = summarise_conditions(experiment, wells)
    assert result.change.limits == pytest.approx(stats.ttest_1samp([2, 7], 0).confidence_interval())


def test_identical_wells_give_no_interval():
    (result,) = summarise_conditions(*build_wells({0: [0.0, 0.0]}))
    assert result.change == (0, None)


def test_ec50_interval_covers_truth_and_needs_a_response():
    rng = np.random.default_rng(0)
    truth = 5 - 40 * DOSES**1.3 / (DOSES**1.3 + 2**1.3)
    fits = [fit_hill_curve(DOSES, truth + rng.normal(0, 2, len(DOSES))) for _ in range(200)]
    assert np.mean([ec50.limits[0] < 2 < ec50.limits[1] for ec50, *_ in fits]) > 0.9
    assert np.median([fit[1:] for fit in fits], axis=0) == pytest.approx([1.3, 5, -35], rel=0.05)
    null_fits = [fit_hill_curve(DOSES, rng.normal(0, 2, len(DOSES))) for _ in range(60)]
    assert sum(fit is not None for fit in null_fits) <= 6
    assert fit_hill_curve(DOSES[:9], truth[:9]) is None


def test_report_shows_ec50_and_escapes_names():
    changes = {
        dose: [20 * dose / (dose + 2) + error for error in (-0.1, 0.1)] for dose in (0, 1, 3, 9)
    }
    experiment, wells = build_wells(changes)
    conditions = summarise_conditions(experiment, wells)
    progress = Progress(experiment={}, preset={"name": "human"}, updated_at=1e9)
    html = render_report(experiment, progress, wells, conditions, fit_dose_responses(conditions))
    assert float(re.search(r"the EC50 is\s+<b>(.+?)</b>", html)[1]) == pytest.approx(2, rel=0.01)
    assert "&lt;9&gt;" in html
