"""`livetrack doctor`."""

from contextlib import closing, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from livetrack.cli.options import AssignmentsOption, PresetOption, SimulateOption, ThreadsOption
from livetrack.cli.output import print_message
from livetrack.daemon.signals import interrupt_on_signals
from livetrack.errors import ConfigurationError, StorageError
from livetrack.plugin.options import UmPerPxOption


def check_setup(
    profile_path: Annotated[
        Path | None,
        Argument(
            metavar="[PROFILE]",
            help="Hardware profile or Micro-Manager .cfg. Default: the demo's simulated sample.",
        ),
    ] = None,
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Directory to check instead of store.folder."),
    ] = None,
    should_exercise: Annotated[
        bool,
        Option(
            "--exercise",
            help="Also stream, and try each action that the limits permit: this moves the stage "
            "and pulses the lights, so remove the sample.",
        ),
    ] = False,
    report_path: Annotated[
        Path | None,
        Option(
            "--report",
            metavar="FILE",
            help="New .json file for a bug report. Default with --exercise: a dated name.",
        ),
    ] = None,
    simulate: SimulateOption = False,
    um_per_px: UmPerPxOption = None,
    preset_name: PresetOption = "human",
    assignments: AssignmentsOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Check the devices, calibration, ports and disk, and measure the sustainable frame rate.

    The exit code is 1 if a check fails.
    """
    if report_path is None and should_exercise:
        report_path = Path(f"livetrack-doctor_{datetime.now():%Y-%m-%d_%H-%M-%S}.json")
    if report_path is not None:
        _check_report_path(report_path)

    from livetrack.daemon.doctor.checks import run_checks
    from livetrack.daemon.doctor.report import format_report
    from livetrack.pipeline.preset import load_preset
    from livetrack.profile import create_simulated_profile, load_profile

    if profile_path is None:
        profile = create_simulated_profile()
    else:
        profile = load_profile(profile_path, um_per_px=um_per_px, simulate=simulate)
    preset = load_preset(preset_name, assignments or ())
    output_directory = output_directory or profile.store.folder
    checks = run_checks(profile, preset, output_directory, threads, should_exercise=should_exercise)
    results = []
    is_complete = False
    try:
        with interrupt_on_signals() if should_exercise else nullcontext(), closing(checks):
            for result in checks:
                results.append(result)
                print_message(f"{result.status:<5} {result.subject:<14} {result.message}")
        is_complete = True
    finally:
        if report_path is not None:
            text = format_report(results, profile, output_directory, is_complete=is_complete)
            _write_report(report_path, text)
    if profile.camera is not None and not should_exercise:
        print_message("No device was driven. To stream and try each action, add --exercise.")
    raise Exit(int(any(result.status == "FAIL" for result in results)))


def _check_report_path(path: Path) -> None:
    if path.suffix.lower() != ".json":
        raise ConfigurationError(f"--report {path} is not a report name. End it in .json.")
    if path.exists():
        raise StorageError(f"{path} exists. Change --report.")
    if not path.parent.is_dir():
        raise StorageError(f"{path.parent} is not a directory. Change --report.")


def _write_report(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Change --report.") from error
    print_message(f"Wrote {path}, which you can attach to a bug report.")
