"""The samples in a results directory, indexed in SQLite.

The index holds nothing that the samples' directories lack. It is rebuilt if it is missing, damaged
or from another version, and is kept in memory if the directory is read-only.
"""

import codecs
import os
import shutil
import sqlite3
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import date, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from livetrack.errors import InputError, StateError, StorageError
from livetrack.lab.record import BeadLot
from livetrack.lab.sample import load_sample
from livetrack.lab.sample_table import SampleRow, build_sample_row
from livetrack.lab.schema import get_current_time
from livetrack.lab.transaction import check_operator, lock_sample, update_day_comparison
from livetrack.report.verdict import NO_RESULT, build_verdict
from livetrack.store.csv_io import escape_formula, format_csv_row
from livetrack.store.files import wrap_write_errors
from livetrack.store.locks import lock_run_directory
from livetrack.store.permissions import open_private
from livetrack.store.result_files import SAMPLE_RUN_MARKER_NAME
from livetrack.store.result_update import recover_results
from livetrack.store.run.format_1 import is_run_directory
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

INDEX_FILE_NAME = ".samples.sqlite"
DELETION_LOG_FILE_NAME = "deleted_samples.csv"

_SKIPPED_DIRECTORY_NAMES = {"demo", "livetrack-runs", "superseded"}
_MAX_DEPTH = 4
_BUSY_TIMEOUT_S = 120.0
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS samples (
        path TEXT PRIMARY KEY, stamp TEXT, time_s REAL, day TEXT, name TEXT, subject_id TEXT,
        kind TEXT, search_text TEXT, verdict_level TEXT, runs TEXT, row BLOB
    );
    CREATE INDEX IF NOT EXISTS samples_by_time ON samples (time_s);
    CREATE INDEX IF NOT EXISTS sample_stamps ON samples (path, stamp);
"""
_SCHEMA_VERSION = 1


class ArchiveEntry(NamedTuple):
    """The identity and the main results of a sample."""

    directory: Path
    name: str
    subject_id: str | None
    species: str | None
    kind: str
    operator: str | None
    time: datetime
    """Time of collection, or else of registration."""
    is_finished: bool
    revision: int
    concentration_million_ml: float | None
    motile_pct: float | None
    progressive_pct: float | None
    total_million: float | None
    verdict: str
    verdict_level: str
    row: SampleRow
    """The columns of `write_sample_table`."""


class Archive:
    """The samples, analysed videos and other results below a directory. It is thread-safe.

    Attributes:
        directory: The results directory, resolved.
    """

    def __init__(self, results_directory: Path | str) -> None:
        self.directory = Path(results_directory).resolve()

    def refresh_index(self) -> list[str]:
        """Index the samples that were added, changed or removed since the last call.

        Returns:
            An error message for each sample that cannot be read.
        """
        return self._execute(self._update_index)

    def rebuild_index(self) -> list[str]:
        """Read every sample again, and return what `refresh_index` does."""
        self._execute(lambda connection: connection.execute("DELETE FROM samples"))
        return self.refresh_index()

    def search_samples(
        self,
        text: str = "",
        *,
        name: str | None = None,
        subject_id: str | None = None,
        kind: str | None = None,
        first_date: date | None = None,
        last_date: date | None = None,
        limit: int | None = None,
    ) -> list[ArchiveEntry]:
        """Return the indexed samples that meet all conditions, newest first. Case is ignored.

        Args:
            text: Words that must each occur in the name, the subject or the date.
            name: The whole name.
            subject_id: The whole identifier of the subject.
            kind: The record's `kind`.
            first_date: Earliest day, inclusive.
            last_date: Latest day, inclusive.
            limit: Maximum number of entries.
        """
        conditions = [("instr(search_text, ?)", word) for word in _normalize_text(text).split()]
        optional_conditions = {
            "name = ?": name and _normalize_text(name),
            "subject_id = ?": subject_id and _normalize_text(subject_id),
            "kind = ?": kind,
            "day >= ?": first_date and first_date.isoformat(),
            "day <= ?": last_date and last_date.isoformat(),
        }
        conditions += [(sql, value) for sql, value in optional_conditions.items() if value]
        query = (
            "SELECT path, verdict_level, row FROM samples WHERE "
            + " AND ".join(["1", *(sql for sql, _ in conditions)])
            + " ORDER BY time_s DESC, path DESC LIMIT ?"
        )
        parameters = [*(value for _, value in conditions), -1 if limit is None else limit]
        rows = self._execute(lambda connection: connection.execute(query, parameters).fetchall())
        return [
            _build_entry(self.directory / path, level, msgspec.json.decode(row))
            for path, level, row in rows
        ]

    def list_bead_lots(self) -> list[BeadLot]:
        """Return each lot with the target of its latest check, the most recently used first."""
        lots: dict[object, BeadLot] = {}
        for entry in self.search_samples(kind="beads"):
            if (name := entry.row["bead_lot_name"]) and name not in lots:
                values = {key: entry.row[f"bead_lot_{key}"] for key in BeadLot.model_fields}
                lots[name] = BeadLot.model_validate(values)
        return list(lots.values())

    def delete_sample(self, directory: Path, operator: str) -> list[Path]:
        """Delete a sample with its runs, and log that. Videos are never deleted.

        Returns:
            The runs that were kept, because they are in progress, have fields of another sample
            or are outside the results directory.
        """
        operator = check_operator(operator)
        sample = load_sample(directory := directory.resolve())
        videos = [Path(each.video) for each in sample.manifests.values() if each.video]
        if not (sample.is_editable and directory.parent.is_relative_to(self.directory)):
            raise StateError(
                f"{directory} is not a sample in {self.directory}. Delete it in a file manager."
            )
        if any(video.resolve().is_relative_to(directory) for video in videos):
            raise StateError(f"{directory} contains the sample's video. Move the video first.")
        hidden_directory = directory.with_name(f".deleted {directory.name}")
        log_path = self.directory / DELETION_LOG_FILE_NAME
        with wrap_write_errors(directory), open(log_path, "ab", opener=open_private) as log:
            with lock_sample(directory):
                pass  # This waits for a change in progress. Windows cannot move a locked file.
            directory.rename(hidden_directory)
            if not log.tell():
                log.write(codecs.BOM_UTF8 + format_csv_row(["time", "user", "name", "analysed_at"]))
            texts = escape_formula(operator), escape_formula(sample.record.name)
            times = get_current_time().isoformat(), sample.created_at.isoformat()
            log.write(format_csv_row([times[0], *texts, times[1]]))
            shutil.rmtree(hidden_directory)
        update_day_comparison(directory.parent)
        # An unreadable sample may refer to any run.
        can_delete_runs = not self.refresh_index()
        rows = self._execute(
            lambda connection: connection.execute("SELECT runs FROM samples").fetchall()
        )
        used_runs = {run for (runs,) in rows for run in runs.split("\n")}
        return [
            run
            for run in filter(is_run_directory, sample.run_directories)
            if not (
                can_delete_runs
                and run.parent.is_relative_to(self.directory)
                and run.relative_to(self.directory).as_posix() not in used_runs
                and _delete_run(run)
            )
        ]

    def _execute[Value](self, function: Callable[[sqlite3.Connection], Value]) -> Value:
        """Call `function` in a transaction on the index file, or else on an index in memory."""
        path = self.directory / INDEX_FILE_NAME
        for _ in range(2):
            try:
                if not path.exists():
                    os.close(open_private(str(path), os.O_CREAT | os.O_WRONLY))
                return self._execute_on_database(path, function)
            except OSError:
                break
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_READONLY")):
                    break
                with suppress(OSError):
                    path.unlink()
        return self._execute_on_database(":memory:", function)

    def _execute_on_database[Value](
        self, path: Path | str, function: Callable[[sqlite3.Connection], Value]
    ) -> Value:
        with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S)) as connection, connection:
            connection.execute("PRAGMA secure_delete = ON")
            if connection.execute("PRAGMA user_version").fetchone() != (_SCHEMA_VERSION,):
                connection.executescript(f"DROP TABLE IF EXISTS samples; {_SCHEMA}")
                self._update_index(connection)
                connection.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")
            return function(connection)

    def _update_index(self, connection: sqlite3.Connection) -> list[str]:
        livetrack_version = version("livetrack")
        stamps = {
            path: f"{status.st_mtime_ns} {status.st_size} {status.st_ino} {livetrack_version}"
            for path, status in _iter_results(str(self.directory), "", _MAX_DEPTH)
        }
        indexed = dict(connection.execute("SELECT path, stamp FROM samples"))
        problems, rows = [], []
        for path, stamp in stamps.items() - indexed.items():
            try:
                path.encode()  # SQLite cannot store a name that is not Unicode.
                if not (self.directory / path / SAMPLE_RUN_MARKER_NAME).exists():
                    rows.append((path, stamp, *self._read_columns(self.directory / path)))
            except InputError as error:
                problems.append(str(error))
            except (LookupError, TypeError, ValueError) as error:
                problems.append(f"Cannot read the results in {path!r}: {error!r}.")
        obsolete_paths = [(path,) for path, _ in indexed.items() - stamps.items()]
        connection.executemany("DELETE FROM samples WHERE path = ?", obsolete_paths)
        connection.executemany(f"REPLACE INTO samples VALUES ({', '.join('?' * 11)})", rows)
        return sorted(problems)

    def _read_columns(self, directory: Path) -> tuple[object, ...]:
        """Return the values of a sample's index row from `time_s` on."""
        sample = load_sample(directory)
        record = sample.record
        time = record.collected_at or sample.created_at
        day = time.date().isoformat()
        runs = [run for run in sample.run_directories if run.is_relative_to(self.directory)]
        return (
            time.timestamp(),
            day,
            _normalize_text(record.name),
            _normalize_text(record.subject_id or ""),
            record.kind,
            _normalize_text(f"{record.name} {record.subject_id or ''} {day}"),
            (build_verdict(sample.summary) if sample.summary else NO_RESULT).level,
            "\n".join(run.relative_to(self.directory).as_posix() for run in runs),
            msgspec.json.encode(build_sample_row(sample)),
        )


def _iter_results(directory: str, prefix: str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path of each results directory, and the status of its summary.

    This uses `os` and strings, because `pathlib` would triple the time for 10,000 samples.
    """
    try:
        with os.scandir(directory) as entries:
            children = [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return
    for child in children:
        if child.name.startswith("."):
            continue
        summary_path = f"{child.path}/{SUMMARY_FILE_NAME}"
        if not os.access(summary_path, os.F_OK):
            with suppress(InputError, OSError):
                recover_results(Path(child.path))
        try:
            yield prefix + child.name, os.stat(summary_path)  # noqa: PTH116
        except OSError:
            if depth > 1 and child.name not in _SKIPPED_DIRECTORY_NAMES:
                yield from _iter_results(child.path, f"{prefix}{child.name}/", depth - 1)


def _build_entry(directory: Path, verdict_level: str, row: dict[str, Any]) -> ArchiveEntry:
    return ArchiveEntry(
        directory=directory,
        name=row["name"],
        subject_id=row["subject_id"],
        species=row["species"],
        kind=row["kind"],
        operator=row["operator"],
        time=datetime.fromisoformat(row["collected_at"] or row["analysed_at"]),
        is_finished=row["revision"] > 0,
        revision=row["revision"],
        concentration_million_ml=row.get("concentration_million_ml"),
        motile_pct=row.get("motile_pct"),
        progressive_pct=row.get("progressive_pct"),
        total_million=row.get("total_million"),
        verdict=row.get("verdict", NO_RESULT.text),
        verdict_level=verdict_level,
        row=row,
    )


def _delete_run(directory: Path) -> bool:
    """Delete a run and return True, unless it is in progress."""
    try:
        with lock_run_directory(directory):
            pass
    except StorageError:
        return False
    with wrap_write_errors(directory):
        shutil.rmtree(directory)
    return True


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
