"""`livetrack run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from livetrack.cli.live import (
    DryRunOption,
    DurationOption,
    EndpointOption,
    OutputDirectoryOption,
    RecordOption,
    WaitForSubscriberOption,
    run_daemon,
)
from livetrack.cli.options import (
    AssignmentsOption,
    ChannelOption,
    MaskOption,
    PresetOption,
    RulesFileOption,
    SimulateOption,
    ThreadsOption,
)
from livetrack.errors import ConfigurationError
from livetrack.plugin.options import FpsOption, OverwriteOption, PositionOption, UmPerPxOption

if TYPE_CHECKING:
    from livetrack.daemon.daemon import Daemon
    from livetrack.pipeline.preset import Preset
    from livetrack.profile import Profile


class _RunSettings(NamedTuple):
    profile: Profile | None
    """None for a replay without one."""
    preset: Preset


def run_live(
    profile_path: Annotated[
        Path | None,
        Argument(metavar="[PROFILE]", help="Hardware profile (.toml), or Micro-Manager .cfg."),
    ] = None,
    replay: Annotated[
        Path | None,
        Option(metavar="FILE", help="Replay this recording. A PROFILE adds [stream] and [store]."),
    ] = None,
    watch: Annotated[
        Path | None,
        Option(metavar="DIR", help="Analyse the images that another program saves here."),
    ] = None,
    simulate: SimulateOption = False,
    rules: RulesFileOption = None,
    dry_run: DryRunOption = False,
    duration_s: DurationOption = None,
    output_directory: OutputDirectoryOption = None,
    overwrite: OverwriteOption = False,
    record: RecordOption = False,
    endpoint: EndpointOption = None,
    wait_for_subscriber: WaitForSubscriberOption = False,
    fps: FpsOption = None,
    um_per_px: UmPerPxOption = None,
    position: PositionOption = None,
    channel: ChannelOption = None,
    preset: PresetOption = "human",
    assignments: AssignmentsOption = None,
    mask: MaskOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Track live, from a microscope, a watched directory or a replayed recording.

    Ctrl-C or SIGTERM turns the light off, writes the results and exits. Without a terminal, SIGHUP
    reads the profile and the preset again, and starts a new run if they have changed.
    """
    if not (profile_path or watch or replay) or (watch and replay):
        raise ConfigurationError(
            "Specify one source of frames: a PROFILE or --replay FILE or --watch DIR."
        )
    if replay is None and position is not None:
        raise ConfigurationError("--position selects within a file. Use it only with --replay.")
    if replay is not None and simulate:
        raise ConfigurationError("--simulate replaces a profile's instrument. Omit --replay.")
    settings_history: list[_RunSettings] = []

    def reload_settings() -> bool:
        from livetrack.analysis.masks import apply_mask
        from livetrack.pipeline.preset import load_preset
        from livetrack.profile import load_profile

        profile = None
        if replay is None:
            profile = load_profile(
                profile_path,
                fps=fps,
                um_per_px=um_per_px,
                channel=channel,
                watch=watch,
                simulate=simulate,
            )
        elif profile_path is not None:
            profile = load_profile(profile_path)
        settings = _RunSettings(profile, load_preset(preset, assignments or ()))
        if mask is not None:
            settings = settings._replace(preset=apply_mask(settings.preset, mask))
        if has_changed := settings_history[-1:] != [settings]:
            settings_history.append(settings)
        return has_changed

    def open_daemon() -> Daemon:
        from livetrack.acquire.micromanager.cameras import ReplayCamera
        from livetrack.daemon.daemon import Daemon
        from livetrack.daemon.run_directory import find_next_run_directory

        if not settings_history:
            reload_settings()
        settings = settings_history[-1]
        run_directory = output_directory
        if run_directory is not None and len(settings_history) > 1:
            # A reload must not replace the previous run.
            run_directory = find_next_run_directory(run_directory)
        source: Profile | ReplayCamera
        if replay is None:
            assert settings.profile is not None
            source = settings.profile
        else:
            source = ReplayCamera(
                replay, fps=fps, um_per_px=um_per_px, position=position, channel=channel
            )
        return Daemon(
            source,
            settings.preset,
            profile=None if replay is None else settings.profile,
            rules=rules,
            dry_run=dry_run,
            endpoint=endpoint,
            out=run_directory or True,
            overwrite=overwrite,
            record=record,
            threads=threads,
        )

    run_daemon(open_daemon, duration_s, wait_for_subscriber, reload_settings)
