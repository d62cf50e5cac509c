"""experiment.json: the record from which an experiment resumes and its results are computed."""

from pathlib import Path
from typing import Any

import msgspec

from livetrack.core.settings import validate_settings
from livetrack.errors import FileFormatError
from livetrack.experiment.plan import Step
from livetrack.experiment.schema import Experiment
from livetrack.store.result_files import PROGRESS_FILE_NAME

RUNS_DIRECTORY_NAME = "runs"
_FORMAT_VERSION = 1
WHOLE_PLATE = ""
"""The well name under which the progress of a phase's `do_once` is stored."""


class ActionProgress(msgspec.Struct):
    """The state of one list of actions."""

    started_count: int = 0
    """Number of actions that have been requested. It is stored before each, so none is repeated."""
    finished_count: int = 0
    """Number of actions that have ended without an error."""


class Measurement(msgspec.Struct):
    """The location of one step's data."""

    run_number: int
    frame_ranges: list[tuple[int, int]]
    """The first frame of each field, and the index after its last."""
    started_at: float
    """Unix time of the first frame."""
    interruption: str | None = None
    """The reason for which it is not comparable with the other wells, if there is one."""


class Progress(msgspec.Struct, kw_only=True):
    """The contents of the file. Keys are from `format_key`."""

    format: int = _FORMAT_VERSION
    experiment: dict[str, Any]
    preset: dict[str, Any]
    updated_at: float = 0.0
    """Unix time of the latest change."""
    run_count: int = 0
    actions: dict[str, ActionProgress] = {}
    measurements: dict[str, Measurement] = {}
    failures: dict[str, str] = {}
    """The latest error of each step that has failed."""

    def get_actions(self, well: str, phase_index: int) -> ActionProgress:
        """Return the mutable state of a phase's actions in a well, or in `WHOLE_PLATE`."""
        return self.actions.setdefault(format_key(Step(well, phase_index)), ActionProgress())

    def get_measurement(self, step: Step) -> Measurement | None:
        """Return the measurement of a step, if it has been made."""
        return self.measurements.get(format_key(step))

    def is_pending(self, step: Step, experiment: Experiment) -> bool:
        """Return True if a step has no measurement, and its well is in the state that it needs."""
        if self.get_measurement(step) is not None:
            return False
        if step.time_index:
            return self.get_measurement(step._replace(time_index=0)) is not None
        for index, phase in enumerate(experiment.phases):
            started_count = self.get_actions(step.well, index).started_count
            if index < step.phase_index:
                if started_count < len(experiment.list_well_actions(step.well, phase)):
                    return False
            elif index > step.phase_index:
                # With the order "wells", `do_once` precedes the earlier phases of most wells.
                has_plate_advanced = (
                    experiment.order == "phases"
                    and self.get_actions(WHOLE_PLATE, index).started_count
                )
                is_measured = self.get_measurement(Step(step.well, index)) is not None
                if started_count or has_plate_advanced or is_measured:
                    return False
        return True

    def has_unfinished_action(self, step: Step) -> bool:
        """Return True if an action for the step's well, up to its phase, was cut short."""
        states = (
            self.get_actions(well, index)
            for well in (WHOLE_PLATE, step.well)
            for index in range(step.phase_index + 1)
        )
        return any(state.finished_count < state.started_count for state in states)


def format_key(step: Step) -> str:
    """Return the key of a step in `Progress`."""
    return f"{step.well}/{step.phase_index}/{step.time_index}"


def get_run_directory(directory: Path, run_number: int, well: str) -> Path:
    """Return the run directory of one visit to a well."""
    return directory / RUNS_DIRECTORY_NAME / f"{run_number:04}_{well}"


def is_experiment_directory(directory: Path) -> bool:
    """Return True if an experiment has been started in a directory."""
    return (directory / PROGRESS_FILE_NAME).is_file()


def read_progress(directory: Path) -> tuple[Experiment, Progress]:
    """Read an experiment's directory, or raise `InputError`."""
    path = directory / PROGRESS_FILE_NAME
    try:
        progress = msgspec.json.decode(path.read_bytes(), type=Progress)
    except OSError as error:
        raise FileFormatError(
            f"Cannot read {path}: {error.strerror}; specify the directory of an experiment."
        ) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FileFormatError(f"{path} is damaged ({error}); restore it from a copy.") from error
    if progress.format > _FORMAT_VERSION:
        raise FileFormatError(f"{path} has format {progress.format}; update livetrack.")
    return validate_settings(Experiment, progress.experiment, path), progress
