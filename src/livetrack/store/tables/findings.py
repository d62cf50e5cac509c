"""The analysers' tables: one row per finding, per cell in a finding, and per track."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from livetrack.core.arrays import BoolArray, IntArray
from livetrack.core.findings import Finding, FindingValue
from livetrack.core.flags import QualityFlag
from livetrack.pipeline.result import Result
from livetrack.store.csv_io import escape_formula, format_csv_header, format_csv_row
from livetrack.store.tables.output import TableOutput

type CellMaskFunction = Callable[[IntArray], BoolArray]

_IDLE_MESSAGE = (
    "The analyser {!r} has no results: the view was not steady for long enough, or it was never "
    "asked, or it needs images."
)


class FindingsFileNames(NamedTuple):
    """The names of one analyser's tables."""

    values: str
    cells: str
    tracks: str
    """The last row of `cells` for each track."""


def get_findings_file_names(analyser: str) -> FindingsFileNames:
    """Return the file names of an analyser's tables."""
    stem = f"findings_{analyser}"
    return FindingsFileNames(f"{stem}.csv", f"{stem}_cells.csv", f"{stem}_tracks.csv")


def list_findings_files(directory: Path) -> list[str]:
    """Return the names of the analysers' tables in `directory`."""
    return sorted(path.name for path in directory.glob("findings_*.csv"))


class FindingsWriter:
    """Writer of the tables, which buffers findings until their tracks are classified."""

    def __init__(self, output: TableOutput, analysers: Iterable[str]) -> None:
        self._output = output
        self._temporary_files = {analyser: output.create_buffer() for analyser in analysers}
        self._faults: dict[str, str] = {}
        self._first_findings: dict[str, Finding] = {}
        self._non_ascii_texts: list[str] = []
        """The first non-ASCII finding, if any, which makes the headers start with a BOM."""

    def add_result(self, result: Result) -> None:
        """Buffer the findings that arrived with a frame."""
        for finding in result.findings:
            if finding.fault is not None:
                self._faults[finding.analyser] = finding.fault
            elif finding.analyser in self._temporary_files:
                self._first_findings.setdefault(finding.analyser, finding)
                line = msgspec.json.encode(finding) + b"\n"
                self._temporary_files[finding.analyser].write(line)
                if not (self._non_ascii_texts or line.isascii()):
                    self._non_ascii_texts.append(line.decode())

    def get_flags(self) -> list[QualityFlag]:
        """Return a flag for each analyser that failed or produced no finding."""
        flags = [QualityFlag("analyser_failed", fault) for fault in self._faults.values()]
        return flags + [
            QualityFlag("analyser_idle", _IDLE_MESSAGE.format(analyser))
            for analyser in self._temporary_files
            if analyser not in self._first_findings and analyser not in self._faults
        ]

    def write_tables(self, get_cell_mask: CellMaskFunction) -> None:
        """Write the tables of each analyser, with the tracks that `get_cell_mask` selects."""
        for analyser, first_finding in self._first_findings.items():
            self._write_value_table(analyser, first_finding.values)
            if first_finding.cells:
                self._write_cell_tables(analyser, first_finding.cells, get_cell_mask)

    def close(self) -> None:
        """Delete the temporary files."""
        for file in self._temporary_files.values():
            file.close()

    def _write_value_table(self, analyser: str, columns: Iterable[str]) -> None:
        with self._output.open_file(get_findings_file_names(analyser).values) as file:
            file.write(self._format_header("field", *columns))
            for finding in self._read_findings(analyser):
                file.write(_format_finding_row(finding, finding.field, *finding.values.values()))

    def _write_cell_tables(
        self, analyser: str, columns: Iterable[str], get_cell_mask: CellMaskFunction
    ) -> None:
        names = get_findings_file_names(analyser)
        header = self._format_header("track_id", *columns)
        last_lines: dict[int, bytes] = {}
        with self._output.open_file(names.cells) as file:
            file.write(header)
            for finding in self._read_findings(analyser):
                for row in np.flatnonzero(get_cell_mask(np.array(finding.id, np.int64))).tolist():
                    track_id = finding.id[row]
                    values = (column[row] for column in finding.cells.values())
                    last_lines[track_id] = _format_finding_row(finding, track_id, *values)
                    file.write(last_lines[track_id])
        with self._output.open_file(names.tracks) as file:
            file.write(header)
            file.writelines(last_lines[track_id] for track_id in sorted(last_lines))

    def _format_header(self, *columns: str) -> bytes:
        return format_csv_header(["frame", "t_s", *columns], self._non_ascii_texts)

    def _read_findings(self, analyser: str) -> Iterator[Finding]:
        file = self._temporary_files[analyser]
        file.seek(0)
        return (msgspec.json.decode(line, type=Finding) for line in file)


def format_csv_value(value: FindingValue) -> str:
    """Format a finding's value for a table: floats with six significant digits, None as empty."""
    if value is None:
        return ""
    if isinstance(value, str):
        return escape_formula(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _format_finding_row(finding: Finding, *values: FindingValue) -> bytes:
    texts = [str(finding.frame), f"{finding.t_s:.6f}", *map(format_csv_value, values)]
    return format_csv_row(texts)
