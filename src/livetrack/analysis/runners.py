"""Parallel execution of jobs, in local processes or on a Dask cluster."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from threading import Event
from typing import NamedTuple

from livetrack.analysis.jobs import Job
from livetrack.core.processes import WorkerDiedError, map_in_processes
from livetrack.errors import ConfigurationError, NetworkError

_CONNECT_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.1


class JobCompletion(NamedTuple):
    """A job that has ended. After a stop request, some jobs have no completion."""

    job_index: int
    error_message: str | None


def run_jobs_locally(
    jobs: Sequence[Job], stop: Event, processes: int | None = None
) -> Iterator[JobCompletion]:
    """Run jobs in worker processes, by default one per core, and yield each as it ends."""
    core_count = os.process_cpu_count() or 1
    process_count = max(min(processes or core_count, len(jobs)), 1)
    threads_per_job = max(core_count // process_count, 1)
    tasks = [replace(job, threads=job.threads or threads_per_job).run_analysis for job in jobs]
    for index, outcome in map_in_processes(tasks, process_count, stop):
        if isinstance(outcome, WorkerDiedError):
            yield JobCompletion(index, _format_worker_died_error(jobs[index]))
        else:
            yield JobCompletion(index, outcome)


def run_jobs_on_cluster(
    jobs: Sequence[Job], stop: Event, scheduler: str
) -> Iterator[JobCompletion]:
    """Run jobs on Dask workers, and yield each as it ends.

    Args:
        jobs: Their files must have the same absolute paths on every worker.
        stop: When set, the remaining jobs are abandoned.
        scheduler: Address of the Dask scheduler.

    Raises:
        ConfigurationError: Dask is not installed.
        NetworkError: The scheduler does not respond.
    """
    try:
        from distributed import Client, KilledWorker, as_completed
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            '`scheduler` needs Dask. Install livetrack with its "cluster" extra.'
        ) from error
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NetworkError(
            f"No Dask scheduler responds at {scheduler}. Start one, or specify its address as "
            "tcp://HOST:PORT."
        ) from error
    with client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("Waiting for a worker to join %s.", scheduler)
        indices_by_future = {
            client.submit(_make_portable_job(job).run_analysis, pure=False): index
            for index, job in enumerate(jobs)
        }
        completed_futures = as_completed(indices_by_future, loop=client.loop)
        while not (completed_futures.is_empty() or stop.wait(_POLL_INTERVAL_S)):
            for future in completed_futures.next_batch(block=False):
                index = indices_by_future[future]
                try:
                    error_message = future.result()
                except KilledWorker:
                    error_message = _format_worker_died_error(jobs[index])
                except Exception as error:  # Dask re-raises any failure of the cluster here.
                    error_message = (
                        f"The cluster could not run {jobs[index].path} ({error!r}). Check that it "
                        "is running, and that its workers have this version of livetrack."
                    )
                yield JobCompletion(index, error_message)


def _make_portable_job(job: Job) -> Job:
    """Adapt a job to a worker that has another working directory and runs one job per thread."""
    detect = job.preset.detect
    model_paths = {
        "cell_model": detect.cell_model and detect.cell_model.absolute(),
        "debris_model": detect.debris_model and detect.debris_model.absolute(),
    }
    return replace(
        job,
        path=job.path.absolute(),
        folder=job.folder.absolute(),
        preset=job.preset.model_copy(update={"detect": detect.model_copy(update=model_paths)}),
        threads=job.threads or 1,
    )


def _format_worker_died_error(job: Job) -> str:
    return f"The process that analysed {job.path} died. Check the file and the available memory."
