"""The disk writes of a running experiment, on threads that never block the analysis."""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from livetrack.core.events import RunEvent
from livetrack.errors import InputError
from livetrack.experiment.plan import Step
from livetrack.experiment.progress import Progress
from livetrack.experiment.schema import Experiment
from livetrack.experiment.wells import export_measurement
from livetrack.store.files import open_atomic, wrap_write_errors
from livetrack.store.permissions import open_private
from livetrack.store.result_files import PROGRESS_FILE_NAME
from livetrack.store.run.format_1 import EVENTS_FILE_NAME


class ExperimentStore:
    """The directory of an experiment. It must be closed.

    Attributes:
        directory: The directory, which exists.
        progress: Only the analysis thread modifies it.
        previous_update_at: Its `updated_at` before this session.
    """

    def __init__(self, directory: Path, experiment: Experiment, progress: Progress) -> None:
        self.directory = directory
        self.progress = progress
        self.previous_update_at = progress.updated_at
        self._experiment = experiment
        self._write_executor = ThreadPoolExecutor(1, "livetrack-experiment")
        self._export_executor = ThreadPoolExecutor(1, "livetrack-wells")
        if not progress.updated_at:
            self.save_progress().result()

    def save_progress(self) -> Future[None]:
        """Start to store `progress` durably."""
        self.progress.updated_at = time.time()
        return self._write_executor.submit(self._write_progress, msgspec.json.encode(self.progress))

    def append_event(self, event: RunEvent) -> None:
        """Start to add an event to the experiment's own log."""
        values = {
            "time": datetime.now().astimezone().isoformat(timespec="milliseconds"),
            "kind": event.kind,
            "message": event.message,
        }
        self._write_executor.submit(self._write_event, msgspec.json.encode(values))

    def export_steps(self, run_closed: Future[None], steps: list[Step]) -> Future[None]:
        """Start to write the results of the measured steps, once their run is closed."""
        measurements = [(step, self.progress.get_measurement(step)) for step in steps]

        def export_measurements() -> None:
            run_closed.result()
            for step, measurement in measurements:
                if measurement is not None:
                    with suppress(InputError):  # The final tables try again, and report the error.
                        export_measurement(self.directory, self._experiment, step, measurement)

        return self._export_executor.submit(export_measurements)

    def close(self) -> None:
        """Wait for the pending writes."""
        self._export_executor.shutdown()
        self._write_executor.shutdown()

    def _write_progress(self, content: bytes) -> None:
        path = self.directory / PROGRESS_FILE_NAME
        with wrap_write_errors(self.directory), open_atomic(path) as file:
            file.write(content)
            file.flush()
            with suppress(OSError):  # Some network shares do not support fsync.
                os.fsync(file.fileno())

    def _write_event(self, line: bytes) -> None:
        with open(self.directory / EVENTS_FILE_NAME, "ab", opener=open_private) as file:
            file.write(line + b"\n")
