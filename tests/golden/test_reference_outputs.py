"""Results must match the stored references. `tests.golden.regenerate` rewrites them."""

import pytest

from tests.golden.comparison import (
    REFERENCE_DIRECTORY,
    find_differences,
    get_reference_path,
    read_reference,
)
from tests.golden.scenarios import SCENARIOS, run_scenario


@pytest.mark.parametrize("name", SCENARIOS)
def test_outputs_match_reference_for_seeded_scenario(name, tmp_path):
    outputs = run_scenario(name, tmp_path)
    differences = list(find_differences(outputs, read_reference(name), name))
    difference_count = len(differences)
    assert difference_count == 0, "\n".join(differences[:20])


def test_reference_directory_has_one_file_per_scenario():
    assert set(REFERENCE_DIRECTORY.iterdir()) == set(map(get_reference_path, SCENARIOS))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ({"x_px": [200.05]}, {"x_px": [200.0]}),
        ({"vcl_um_s": 50.1}, {"vcl_um_s": 50.0}),
        ({"alh_um": 5.02}, {"alh_um": 5.0}),
        ({"vcl_um_s": None}, {"vcl_um_s": 50.0}),
        ({"track_id": [10_001]}, {"track_id": [10_000]}),
        ({"track_id": [1, 2]}, {"track_id": [1]}),
        ({}, {"grade": "a"}),
    ],
)
def test_find_differences_reports_change_beyond_tolerance(actual, expected):
    assert len(list(find_differences(actual, expected, "track_table"))) == 1
