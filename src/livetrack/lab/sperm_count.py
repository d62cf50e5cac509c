"""The statistics of a low count, as for azoospermia or after vasectomy."""

from collections.abc import Collection, Mapping

from livetrack.core.summary import Summary
from livetrack.store.results import ResultsReader

_INAPPLICABLE_FLAGS = {"no_cells", "too_few_cells", "unconfirmed_candidates"}
"""Empty fields and few cells are expected, and `unreviewed_objects` includes the candidates."""


def compute_exact_poisson_interval(count: float) -> tuple[float, float]:
    """Return Garwood's two-sided 95% interval, continued to a fractional mean count."""
    from scipy.special import gammaincinv

    low = float(gammaincinv(count, 0.025)) if count > 0 else 0.0
    return low, float(gammaincinv(count + 1, 0.975))


def read_cell_rows(results: ResultsReader, field_indices: Collection[int]) -> list[dict[str, str]]:
    """Return the rows of tracks.csv whose tracks were counted in some fields."""
    return [
        row
        for row in results.read_table("tracks.csv")
        if int(row["field"]) in field_indices and int(row["frames"])
    ]


def apply_low_count(summary: Summary, sources: Mapping[str, ResultsReader]) -> None:
    """Add `low_count` to a sample's summary, and make the concentration's interval exact.

    The concentration uses the mean number in view, because a swimmer that crosses a field would
    otherwise count more often the longer the field is watched.
    """
    field_indices: dict[str, set[int]] = {}
    for entry in summary["fields"]:
        field_indices.setdefault(entry["folder"], set()).add(entry["field"])
    sperm_count = motile_count = ungraded_count = 0
    pending_count = summary.get("candidate_count", 0)
    for name, indices in field_indices.items():
        results = sources[name]
        with results.wrap_read_errors():
            rows = read_cell_rows(results, indices)
        confirmed_ids = {
            entry["track_id"]
            for entry in results.summary["corrections"]
            if entry["action"] in ("restored", "added")
        }
        sperm_count += len(rows)
        motile_count += sum(row["motility"] in ("progressive", "non_progressive") for row in rows)
        ungraded_count += sum(not row["motility"] for row in rows)
        pending_count += sum(int(row["track_id"]) not in confirmed_ids for row in rows)
    per_ml = upper_limit_per_ml = None
    if volume_nl := summary["examined_volume_nl"]:
        million_ml_per_cell = summary["preset"]["chamber"]["correction"] / volume_nl
        bounds = compute_exact_poisson_interval(summary["cells_counted"])
        interval = [bound * million_ml_per_cell for bound in bounds]
        summary["ci95"]["concentration_million_ml"] = interval
        per_ml = 1e6 * summary["cells_counted"] * million_ml_per_cell
        upper_limit_per_ml = 1e6 * interval[1]
    summary["low_count"] = {
        "sperm_count": sperm_count,
        "motile_count": motile_count,
        "ungraded_count": ungraded_count,
        "pending_count": pending_count,
        "volume_nl": volume_nl,
        "per_ml": per_ml,
        "upper_limit_per_ml": upper_limit_per_ml,
    }
    flags = [flag for flag in summary["flags"] if flag["code"] not in _INAPPLICABLE_FLAGS]
    if pending_count:
        message = f"Objects that have not been confirmed or rejected: {pending_count:,}."
        flags.insert(0, {"code": "unreviewed_objects", "message": message})
    summary["flags"] = flags
