import pytest

from livetrack.motility.replicates import fill_replicates


@pytest.mark.parametrize(
    ("cell_counts", "expected"),
    [
        ([], [[]]),
        ([120, 80], [[120, 80]]),
        ([120, 79, 5, 10], [[120, 79, 5], [10]]),
        ([200, 200, 50], [[200], [200, 50]]),
    ],
)
def test_fill_replicates_starts_next_replicate_at_minimum_count(cell_counts, expected):
    assert fill_replicates(cell_counts, float, replicate_count=2, min_cell_count=200) == expected
