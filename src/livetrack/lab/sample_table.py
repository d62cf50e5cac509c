"""One row for each sample, as CSV or XLSX, for a laboratory information system."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from livetrack.core.summary import ESTIMATE_KEYS
from livetrack.errors import ConfigurationError
from livetrack.lab.record import flatten_record
from livetrack.lab.sample import Sample
from livetrack.report.results import collect_result_values, do_replicates_agree
from livetrack.report.verdict import build_verdict
from livetrack.store.csv_io import escape_formula, format_csv_header, format_csv_row
from livetrack.store.files import open_atomic, wrap_write_errors

if TYPE_CHECKING:
    from livetrack.lab.archive import ArchiveEntry

type SampleRow = dict[str, str | float | bool | None]

_SECTION_KEYS = {
    "low_count": (
        "sperm_count",
        "motile_count",
        "ungraded_count",
        "pending_count",
        "per_ml",
        "upper_limit_per_ml",
    ),
    "bead_check": ("deviation_pct", "passed"),
    "breeding": ("passed", "dose_count", "extender_ml"),
}
_COLUMN_WIDTH = 18


def build_sample_row(sample: Sample) -> SampleRow:
    """Return a sample's record and results as JSON values. Times are in ISO 8601."""
    row = {key.replace(".", "_"): value for key, value in flatten_record(sample.record).items()}
    collected_at = sample.record.collected_at
    row["collected_at"] = collected_at.isoformat() if collected_at else None
    row |= {"analysed_at": sample.created_at.isoformat(), "revision": sample.revision}
    if (summary := sample.summary) is None:
        return row
    row["minutes_since_collection"] = summary["preset"]["sample"]["minutes_since_collection"]
    row |= {"preset": summary["preset"]["name"], "field_count": len(summary["fields"])}
    row |= {"cells_counted": summary["cells_counted"], **collect_result_values(summary)}
    for key in ESTIMATE_KEYS:
        row[f"{key}_low"], row[f"{key}_high"] = summary["ci95"][key] or (None, None)
    row |= {f"grade_{name}_pct": pct for name, pct in summary["grade_pct"].items()}
    row |= summary["kinematics"]
    sections: dict[str, Any] = dict(summary)
    for section, keys in _SECTION_KEYS.items():
        row |= {f"{section}_{key}": sections.get(section, {}).get(key) for key in keys}
    return row | {
        "replicates_agree": do_replicates_agree(summary),
        "below_limit": " ".join(key for key, each in summary["reference"].items() if each["below"]),
        "verdict": build_verdict(summary).text,
        "flags": " ".join(flag["code"] for flag in summary["flags"]),
    }


def write_sample_table(entries: Iterable[ArchiveEntry], path: Path) -> Path:
    """Write or replace a .csv or .xlsx file with one row for each entry, and return `path`."""
    if (suffix := path.suffix.lower()) not in (".csv", ".xlsx"):
        raise ConfigurationError(f"Cannot save a table as {path.name}. Name it .csv or .xlsx.")
    rows = [entry.row | {"directory": str(entry.directory)} for entry in entries]
    by_length = sorted(rows, key=len, reverse=True)
    columns = list(dict.fromkeys(["name", *(column for row in by_length for column in row)]))
    cells = [[row.get(column) for column in columns] for row in rows]
    with wrap_write_errors(path.parent), open_atomic(path) as file:
        (_write_csv if suffix == ".csv" else _write_xlsx)(file, columns, cells)
    return path


def _write_csv(file: BinaryIO, columns: list[str], rows: Sequence[Sequence[object]]) -> None:
    def format_value(value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float | int):
            return f"{value:.8g}"
        return "" if value is None else escape_formula(str(value))

    texts = [list(map(format_value, row)) for row in rows]
    header = list(map(escape_formula, columns))
    file.write(format_csv_header(header, (text for row in texts for text in row)))
    file.writelines(map(format_csv_row, texts))


def _write_xlsx(file: BinaryIO, columns: list[str], rows: Sequence[Sequence[object]]) -> None:
    from xlsxwriter import Workbook

    with Workbook(file, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet("Samples")
        sheet.set_column(0, len(columns) - 1, _COLUMN_WIDTH)
        sheet.set_row(0, cell_format=workbook.add_format({"bold": True}))
        sheet.freeze_panes(1, 1)
        for row_index, row in enumerate([columns, *rows]):
            for column_index, value in enumerate(row):
                # `write` would evaluate text that starts with "=" or "{=".
                if isinstance(value, str):
                    sheet.write_string(row_index, column_index, value)
                elif value is not None:
                    sheet.write(row_index, column_index, value)
