"""`livetrack experiment`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from livetrack.cli.live import EndpointOption, RecordOption, run_daemon
from livetrack.cli.options import (
    AssignmentsOption,
    PresetOption,
    RulesFileOption,
    SimulateOption,
    ThreadsOption,
)
from livetrack.cli.output import print_message
from livetrack.errors import StateError

if TYPE_CHECKING:
    from livetrack.daemon.daemon import Daemon


def run_experiment_file(
    experiment_path: Annotated[
        Path, Argument(metavar="EXPERIMENT", help="Wells, phases and conditions (.yaml or .toml).")
    ],
    profile_path: Annotated[Path, Argument(metavar="PROFILE", help="Hardware profile (.toml).")],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="Directory of the experiment.")
    ],
    resume: Annotated[
        bool, Option("--resume", help="Continue the experiment in DIR. No dose is repeated.")
    ] = False,
    simulate: SimulateOption = False,
    rules: RulesFileOption = None,
    record: RecordOption = False,
    endpoint: EndpointOption = None,
    preset: PresetOption = "human",
    assignments: AssignmentsOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Take each well through the phases of an experiment, and compare the conditions."""

    @contextmanager
    def open_daemon() -> Iterator[Daemon]:
        from livetrack.daemon.daemon import Daemon
        from livetrack.daemon.experiment import attach_experiment
        from livetrack.experiment.schema import load_experiment
        from livetrack.pipeline.preset import load_preset
        from livetrack.profile import load_profile

        experiment = load_experiment(experiment_path)
        profile = load_profile(profile_path, simulate=simulate)
        if record:
            store = profile.store.model_copy(update={"record": True})
            profile = profile.model_copy(update={"store": store})
        settings = load_preset(preset, assignments or ())
        with (
            Daemon(profile, settings, rules=rules, endpoint=endpoint, threads=threads) as daemon,
            attach_experiment(daemon, experiment, output_directory, resume=resume),
        ):
            yield daemon

    run_daemon(open_daemon, duration_s=None, wait_for_subscriber=False)

    from livetrack.experiment.results import write_experiment_results

    results = write_experiment_results(output_directory)
    print_message(f"The report is {results.report_path}")
    if missing_count := sum(row["directory"] is None for row in results.wells):
        raise StateError(
            f"{missing_count} of {len(results.wells)} measurements are missing; see wells.csv, and "
            "use `resume` to continue."
        )
