"""A sample's CSV tables, which are those of its counted fields, concatenated."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from livetrack.core.summary import Summary
from livetrack.store.csv_io import format_csv_header, format_csv_row, open_table
from livetrack.store.files import open_atomic
from livetrack.store.result_files import list_table_file_names
from livetrack.store.results import ResultsReader

_TRACK_ID_STRIDE = 1_000_000_000
"""A multiple of this is added to the ids of a source that would repeat an earlier source's."""


def write_merged_tables(
    output_directory: Path, summary: Summary, sources: Mapping[str, ResultsReader]
) -> None:
    """Write each table that a source has. `field` becomes the field's number minus 1."""
    field_indices: dict[str, dict[str, str]] = {}
    for entry in sorted(summary["fields"], key=lambda entry: entry["number"]):
        indices = field_indices.setdefault(entry["folder"], {})
        indices[str(entry["field"])] = str(entry["number"] - 1)
    track_ids: dict[str, dict[str, str]] = {}
    used_ids: set[str] = set()
    columns_by_table: dict[str, dict[str, None]] = {}
    for ordinal, (name, indices) in enumerate(field_indices.items()):
        results = sources[name]
        rows = (*results.read_table("tracks.csv"), *results.summary.get("candidates", ()))
        ids = {str(row["track_id"]) for row in rows if str(row["field"]) in indices}
        offset = 0 if used_ids.isdisjoint(ids) else ordinal * _TRACK_ID_STRIDE
        track_ids[name] = {track_id: str(int(track_id) + offset) for track_id in ids}
        used_ids.update(track_ids[name].values())
        for file_name in list_table_file_names(results.directory):
            if file_name.endswith(".csv") and (path := results.directory / file_name).exists():
                with results.wrap_read_errors(), open_table(path) as table:
                    columns = columns_by_table.setdefault(file_name, {})
                    columns |= dict.fromkeys(table.column_names)
    for file_name, columns in columns_by_table.items():
        with open_atomic(output_directory / file_name) as file:
            file.write(format_csv_header(list(columns)))
            for name, indices in field_indices.items():
                for row in _iter_counted_rows(sources[name], file_name, indices, track_ids[name]):
                    file.write(format_csv_row(row.get(column, "") for column in columns))


def _iter_counted_rows(
    results: ResultsReader,
    file_name: str,
    field_indices: Mapping[str, str],
    track_ids: Mapping[str, str],
) -> Iterator[dict[str, str]]:
    if not (results.directory / file_name).exists():
        return
    replacements = {"field": field_indices, "track_id": track_ids}
    for row in results.read_table(file_name):
        columns = replacements.keys() & row.keys()
        if all(row[column] in replacements[column] for column in columns):
            yield row | {column: replacements[column][row[column]] for column in columns}
