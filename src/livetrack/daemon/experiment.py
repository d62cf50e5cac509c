"""The public interface for running an experiment on an open `Daemon`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from livetrack.core.settings import validate_settings
from livetrack.daemon.daemon import Daemon
from livetrack.daemon.experiment_runner import ExperimentRunner
from livetrack.daemon.experiment_store import ExperimentStore
from livetrack.errors import ConfigurationError, InputError, StorageError
from livetrack.experiment.plan import ExperimentPlan, build_plan
from livetrack.experiment.progress import Progress, is_experiment_directory, read_progress
from livetrack.experiment.results import ExperimentResults, write_experiment_results
from livetrack.experiment.schema import Experiment, load_experiment
from livetrack.pipeline.preset import Preset
from livetrack.store.files import wrap_write_errors
from livetrack.store.locks import lock_run_directory
from livetrack.store.permissions import create_private_directory

_OUTPUT_NAMES = ("runs", "wells", "wells.csv", "conditions.csv", "report.html", "events.jsonl")


def run_experiment(
    daemon: Daemon, experiment: Experiment | Path | str, out: Path | str, *, resume: bool = False
) -> ExperimentResults:
    """Run an experiment on this thread until it ends or the daemon is stopped.

    Args:
        daemon: An open daemon that has not run, and that was created without `out`.
        experiment: The experiment, or the path of its file.
        out: The directory for its runs and results.
        resume: Continue the experiment that is in `out`, if there is one.

    Returns:
        The tables, in which each well and phase has a status.

    Raises:
        InputError: The experiment exceeds the profile's limits, or a failure ended it early.
    """
    with attach_experiment(daemon, experiment, out, resume=resume):
        daemon.run()
    return write_experiment_results(out)


@contextmanager
def attach_experiment(
    daemon: Daemon, experiment: Experiment | Path | str, out: Path | str, *, resume: bool
) -> Iterator[None]:
    """Schedule an experiment for the `daemon.run` in the block. See `run_experiment`.

    If the block or the experiment fails, the results so far are written before the error is raised.
    """
    if not isinstance(experiment, Experiment):
        experiment = load_experiment(experiment)
    plan = _build_checked_plan(daemon, experiment)
    preset = daemon.session.preset
    if plan.snapshots and preset.fluorescence.channels is None:
        channels = tuple(snapshot.channel for snapshot in plan.snapshots)
        fluorescence = preset.fluorescence.model_copy(update={"channels": channels})
        preset = preset.model_copy(update={"fluorescence": fluorescence})
    directory = Path(out)
    with wrap_write_errors(directory):
        create_private_directory(directory)
    with lock_run_directory(directory):
        progress = _open_progress(directory, experiment, preset, resume=resume)
        try:
            with closing(ExperimentStore(directory, experiment, progress)) as store:
                runner = ExperimentRunner(daemon.components, experiment, plan, preset, store)
                completion = daemon.components.scheduler.submit_task(runner.run_visits())
                completion.add_done_callback(lambda _: daemon.stop())
                yield
            if runner.has_failed:
                completion.result()
        except InputError:
            write_experiment_results(directory)
            raise


def _build_checked_plan(daemon: Daemon, experiment: Experiment) -> ExperimentPlan:
    """Return the plan, once every action is known to be within the limits."""
    dispatcher = daemon.components.dispatcher
    if daemon.store is not None or dispatcher.dry_run:
        raise ConfigurationError(
            "An experiment creates its own runs; create the Daemon without `out` and `dry_run`."
        )
    plan = build_plan(experiment)
    streamed_channel = daemon.microscope and daemon.microscope.channel
    snapshots = tuple(each for each in plan.snapshots if each.channel != streamed_channel)
    named_actions = [("The experiment", each) for each in (*experiment.list_actions(), *snapshots)]
    for well, fields in plan.fields.items():
        named_actions += [(f"Well {well}", action) for actions in fields for action in actions]
    for name, action in named_actions:
        try:
            dispatcher.check_limits(action)
        except InputError as error:
            raise ConfigurationError(f"{name}, {action.action}: {error}") from error
    return plan._replace(snapshots=snapshots)


def _open_progress(
    directory: Path, experiment: Experiment, preset: Preset, *, resume: bool
) -> Progress:
    if not is_experiment_directory(directory):
        if names := [name for name in _OUTPUT_NAMES if (directory / name).exists()]:
            raise StorageError(f"{directory} already holds {', '.join(names)}. Change `out`.")
        return Progress(
            experiment=experiment.model_dump(mode="json"), preset=preset.model_dump(mode="json")
        )
    if not resume:
        raise StorageError(f"{directory} holds an experiment. Use `resume`, or change `out`.")
    stored_experiment, progress = read_progress(directory)
    for name, has_changed in (
        ("experiment", stored_experiment != experiment),
        ("preset", validate_settings(Preset, progress.preset, directory) != preset),
    ):
        if has_changed:
            raise ConfigurationError(
                f"The {name} differs from the one in {directory}; restore it, or change `out`."
            )
    return progress
