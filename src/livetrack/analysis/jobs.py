"""One recording of a batch: its output directory, and whether existing results are current."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from threading import Event
from typing import Any

from livetrack import exports
from livetrack.acquire.files import list_recordings, open_recording
from livetrack.acquire.files.reader import wrap_read_errors
from livetrack.acquire.track_tables import is_track_table
from livetrack.analysis.recording import analyze
from livetrack.errors import InputError, StorageError
from livetrack.pipeline.preset import Preset, resolve_preset
from livetrack.plugin.paths import find_preset_paths
from livetrack.rules.schema import RuleSet
from livetrack.store.files import find_unused_path, wrap_write_errors, write_json
from livetrack.store.locks import lock_run_directory
from livetrack.store.permissions import create_private_directory
from livetrack.store.result_files import (
    EXPORT_FILE_NAMES,
    PROVENANCE_FILE_NAME,
    list_result_file_names,
)
from livetrack.store.result_update import ResultUpdate, recover_results, update_results
from livetrack.store.run.format_1 import is_run_directory
from livetrack.store.tables.tables import RESULT_FILE_NAMES, SUMMARY_FILE_NAME

COMPARISON_FILE_NAME = "comparison.csv"
SUPERSEDED_DIRECTORY_NAME = "superseded"
_SYSTEM_FILE_PREFIXES = (".", "Thumbs.db", "desktop.ini")
"""Files that Windows and macOS rewrite without any change to the recording."""

type _Provenance = dict[str, Any]
"""The contents of the provenance file: `recording`, `digest` and `complete`."""


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """The keyword arguments of `open_recording`."""

    fps: float | None = None
    um_per_px: float | None = None
    position: int | str | None = None
    channel: int | str | None = None


@dataclass(frozen=True, slots=True)
class Job:
    """The arguments of `analyze` for one recording, for use in another process or machine."""

    path: Path
    folder: Path
    """The output directory."""
    preset: Preset
    reading: ReadOptions
    export: tuple[str, ...] = ()
    threads: int | None = None
    overwrite: bool = False
    rules: RuleSet | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "preset", resolve_preset(self.preset))  # Accept a name or a path.

    def is_done(self) -> bool:
        """Return True if the output directory has current results and all requested exports."""
        with suppress(InputError):
            return self._has_current_results() and not self._list_missing_exports()
        return False

    def run_analysis(self, stop: Event | None = None) -> str | None:
        """Update the output directory. Return a one-line error message, or None on success."""
        try:
            if self._has_current_results():
                self._write_missing_exports()
            else:
                self._analyze_recording(stop)
        except InputError as error:
            return " ".join(str(error).splitlines())
        except Exception as error:  # A bug that one file triggers must not abort the batch.
            return (
                f"{self.path} caused an internal error in livetrack ({error!r}). Analyse it alone "
                "for details."
            )
        return None

    def _has_current_results(self) -> bool:
        recover_results(self.folder)
        provenance = _read_provenance(self.folder)
        has_all_files = all((self.folder / name).exists() for name in RESULT_FILE_NAMES)
        is_current = (
            provenance.get("complete") and provenance.get("digest") == self._compute_input_digest()
        )
        return bool(has_all_files and is_current and not self.overwrite)

    def _compute_input_digest(self) -> str:
        """Return a hash of the input files' metadata, the settings and the livetrack version."""
        with wrap_read_errors(self.path):
            files = _list_input_files(self.path)
            files += [rule.python for rule in (self.rules or RuleSet()).rule if rule.python]
            preset_paths = filter(Path.exists, find_preset_paths(self.preset).values())
            files += [file for path in preset_paths for file in _list_input_files(path)]
            states = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        inputs = [states, self.preset.model_dump(mode="json"), asdict(self.reading)]
        if self.rules:
            inputs.append(self.rules.model_dump(mode="json"))
        return hashlib.sha256(json.dumps([*inputs, version("livetrack")]).encode()).hexdigest()

    def _list_missing_exports(self) -> list[str]:
        return [
            name for name in self.export if not (self.folder / EXPORT_FILE_NAMES[name]).exists()
        ]

    def _write_missing_exports(self) -> None:
        formats = self._list_missing_exports()
        if "overlay" not in formats or is_track_table(self.path):
            exports.write_exports(self.folder, formats)
            return
        with open_recording(self.path, **asdict(self.reading)) as recording:
            exports.write_exports(self.folder, formats, recording=recording)

    def _analyze_recording(self, stop: Event | None) -> None:
        """Analyse into a staging directory, so that a failure preserves the previous results."""
        provenance = {
            "recording": str(self.path.resolve()),
            "digest": self._compute_input_digest(),
            "complete": False,
        }
        with wrap_write_errors(self.folder), ExitStack() as stack:
            if is_run_directory(self.folder):
                stack.enter_context(lock_run_directory(self.folder))
            update = stack.enter_context(update_results(self.folder))
            previous = _read_provenance(self.folder)
            self._check_output_directory(previous)
            try:
                summary = analyze(
                    self.path,
                    update.staging_directory,
                    **asdict(self.reading),
                    preset=self.preset,
                    export=self.export,
                    rules=self.rules,
                    threads=self.threads,
                    stop=stop,
                )
                provenance["complete"] = summary["complete"]
            finally:
                if (update.staging_directory / SUMMARY_FILE_NAME).exists():
                    self._install_results(update, provenance, previous)

    def _check_output_directory(self, previous: _Provenance) -> None:
        directory = self.folder
        if self.path.resolve().is_relative_to(directory.resolve()):
            raise StorageError(
                f"The results would be written among the files of {self.path}. Change `out`."
            )
        has_results = any((directory / name).exists() for name in list_result_file_names(directory))
        is_same_recording = previous.get("recording") == str(self.path.resolve())
        if has_results and not (self.overwrite or is_same_recording):
            raise StorageError(
                f"{directory} contains results that may not be from {self.path}. Change `out`, or "
                "use `overwrite`."
            )

    def _install_results(
        self, update: ResultUpdate, provenance: _Provenance, previous: _Provenance
    ) -> None:
        """Commit the staged files, and back up superseded results."""
        write_json(update.staging_directory / PROVENANCE_FILE_NAME, provenance)
        # Partial results of the same analysis need not be preserved.
        is_retry = not previous.get("complete") and previous.get("digest") == provenance["digest"]
        is_replaceable = is_retry or (self.overwrite and provenance["complete"])
        should_back_up = (self.folder / SUMMARY_FILE_NAME).exists() and not is_replaceable
        update.commit_files(
            list_result_file_names(self.folder),
            reserve_superseded_path(self.folder) if should_back_up else None,
        )


def find_recordings(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the distinct recordings in some files and directories, each with a name."""
    recordings: dict[Path, tuple[Path, str]] = {}
    for root in paths:
        try:
            listed_paths = list_recordings(root)
        except InputError:
            listed_paths = []
        for path in listed_paths or [root]:  # An invalid path is reported when its job opens it.
            parent_names = path.relative_to(root).parts[:-1]
            name = path.resolve().name.removesuffix(".zarr") if path.is_dir() else path.stem
            name = name.removesuffix(".ome")
            recordings.setdefault(path.resolve(), (path, "_".join([*parent_names, name])))
    return dict(recordings.values())


def build_subdirectory_paths(names: Sequence[str], output_directory: Path) -> list[Path]:
    """Return a subdirectory path for each name, with a suffix if it is repeated or reserved."""
    stems = [name.strip(". ") for name in names]
    reserved_names = (
        *list_result_file_names(output_directory),
        COMPARISON_FILE_NAME,
        SUPERSEDED_DIRECTORY_NAME,
        "",
    )
    use_counts = Counter(name.casefold() for name in (*stems, *reserved_names))
    directories = []
    for stem in stems:
        name = stem
        if use_counts[stem.casefold()] > 1:
            suffix = 0
            while use_counts[name.casefold()]:
                suffix += 1
                name = f"{stem}_{suffix}"
            use_counts[name.casefold()] += 1
        directories.append(output_directory / name)
    return directories


def reserve_superseded_path(path: Path) -> Path:
    """Return an unused path in the `superseded` directory beside `path`, which is created."""
    directory = path.parent / SUPERSEDED_DIRECTORY_NAME
    create_private_directory(directory)
    return find_unused_path(lambda index: directory / f"{index}_{path.name}")


def _list_input_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    entries = sorted([*path.iterdir(), *path.glob("Full resolution/*")])  # The layout of NDTiff 2.
    return [
        entry
        for entry in entries
        if entry.is_file() and not entry.name.startswith(_SYSTEM_FILE_PREFIXES)
    ]


def _read_provenance(directory: Path) -> _Provenance:
    try:
        return dict(json.loads((directory / PROVENANCE_FILE_NAME).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}
