"""`livetrack demo`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from livetrack.cli.live import (
    DryRunOption,
    DurationOption,
    EndpointOption,
    OutputDirectoryOption,
    RecordOption,
    WaitForSubscriberOption,
    run_daemon,
)
from livetrack.cli.options import RulesFileOption
from livetrack.cli.output import print_message
from livetrack.cli.view import find_viewer_error
from livetrack.plugin.options import OverwriteOption

if TYPE_CHECKING:
    from livetrack.daemon.daemon import Daemon
    from livetrack.viewer.main_window import MainWindow


def run_demo(
    headless: Annotated[bool, Option("--headless", help="Run without a window.")] = False,
    rules: RulesFileOption = None,
    dry_run: DryRunOption = False,
    duration_s: DurationOption = None,
    output_directory: OutputDirectoryOption = None,
    overwrite: OverwriteOption = False,
    record: RecordOption = False,
    endpoint: EndpointOption = None,
    wait_for_subscriber: WaitForSubscriberOption = False,
) -> None:
    """Track a simulated sperm sample live, in a window if there is a screen."""
    if not headless:
        if (viewer_error := find_viewer_error()) is None:
            _run_in_viewer(closes_with_run=duration_s is not None)
            return
        print_message(f"{viewer_error} Running headless.", to_stderr=True)

    def open_daemon() -> Daemon:
        from livetrack.daemon.daemon import Daemon
        from livetrack.profile import create_simulated_profile

        return Daemon(
            create_simulated_profile(),
            rules=rules,
            dry_run=dry_run,
            endpoint=endpoint,
            out=output_directory or True,
            overwrite=overwrite,
            record=record,
        )

    run_daemon(open_daemon, duration_s, wait_for_subscriber)


def _run_in_viewer(*, closes_with_run: bool) -> None:
    """Open the window, which runs this same command headless in a child process."""
    from livetrack.viewer.app import run_application

    def start_demo(window: MainWindow) -> None:
        window.closes_with_run = closes_with_run
        window.start_daemon([*sys.argv[1:], "--headless"], "Simulated", use_current_directory=True)

    if run_application(start_demo).daemon_error:
        raise Exit(1)
