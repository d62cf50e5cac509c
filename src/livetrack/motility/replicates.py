"""Assignment of consecutive fields to replicates.

`fill_replicates` decides the assignment while fields are acquired. `split_replicates` applies the
`sample.replicates` setting, which may record such a decision, to the fields of a finished sample.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, combinations, pairwise
from statistics import NormalDist

from livetrack.core.summary import CountAgreement
from livetrack.motility.aggregation import FieldCount


def fill_replicates[Field](
    fields: Iterable[Field],
    get_cell_count: Callable[[Field], float],
    *,
    replicate_count: int,
    min_cell_count: float,
) -> list[list[Field]]:
    """Assign fields to each replicate in turn until it has enough cells.

    Args:
        fields: The fields in order of acquisition.
        get_cell_count: Returns the mean number of cells in a field.
        replicate_count: Maximum number of replicates. The last receives all remaining fields.
        min_cell_count: Number of cells that completes a replicate.

    Returns:
        The fields of each replicate started so far. Without fields, one empty replicate.
    """
    replicates: list[list[Field]] = [[]]
    for field in fields:
        is_full = sum(map(get_cell_count, replicates[-1])) >= min_cell_count
        if is_full and len(replicates) < replicate_count:
            replicates.append([])
        replicates[-1].append(field)
    return replicates


def split_replicates[Field](
    fields: Sequence[Field], replicates: int | tuple[int, ...]
) -> list[Sequence[Field]]:
    """Split fields into replicates of given sizes.

    Args:
        fields: The fields in order of acquisition.
        replicates: Number of replicates of nearly equal size, or the field count of each.

    Returns:
        The fields of each replicate, or an empty list if `replicates` does not match the fields.
    """
    if isinstance(replicates, int):
        boundaries = [-(-len(fields) * i // replicates) for i in range(replicates + 1)]
    else:
        boundaries = [0, *accumulate(replicates)]
    groups = [fields[start:stop] for start, stop in pairwise(boundaries)]
    return groups if boundaries[-1] == len(fields) and all(groups) else []


def check_count_agreement(replicates: Sequence[Sequence[FieldCount]]) -> CountAgreement | None:
    """Compare the cell counts of replicates with the 95% limit for Poisson counts.

    With more than two replicates, the limits have a Bonferroni correction.

    Returns:
        The pair that agrees least. None with fewer than two replicates, or if an area is unknown.
    """
    if len(replicates) < 2 or not all(field.area_um2 for group in replicates for field in group):
        return None
    totals = [
        (sum(field.cells for field in group), sum(field.area_um2 or 0 for field in group))
        for group in replicates
    ]
    pairs = list(combinations(totals, 2))
    z = NormalDist().inv_cdf(1 - 0.025 / len(pairs))
    agreements: list[CountAgreement] = []
    for (first_count, first_um2), (second_count, second_um2) in pairs:
        mean_um2 = (first_um2 + second_um2) / 2
        difference = mean_um2 * abs(first_count / first_um2 - second_count / second_um2)
        limit = z * mean_um2 * math.sqrt((first_count + second_count) / (first_um2 * second_um2))
        agreements.append({"difference": difference, "limit": limit, "agree": difference <= limit})
    return max(agreements, key=lambda pair: pair["difference"] - pair["limit"])
