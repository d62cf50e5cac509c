"""`livetrack ctl` and its subcommands."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer, echo

from livetrack.cli.options import KeyOption, ServerKeyOption, read_credentials
from livetrack.cli.output import print_message
from livetrack.errors import ConfigurationError

if TYPE_CHECKING:
    from livetrack.stream.commander import Commander
    from livetrack.stream.commands import RuleState, StatusReply

ctl_app = Typer(no_args_is_help=True)

ActionDurationOption = Annotated[
    float | None, Option("--for", metavar="S", help="End after this many seconds.")
]


@ctl_app.callback()
def configure_connection(
    context: Context,
    endpoint: Annotated[str, Option(help="Endpoint of the run's stream.")] = "tcp://127.0.0.1:5555",
    key: KeyOption = None,
    server_key: ServerKeyOption = None,
    timeout_s: Annotated[
        float, Option("--timeout", min=0.1, help="Time to wait for a reply, in seconds.")
    ] = 10.0,
) -> None:
    """Send a command to a live run."""

    def open_commander() -> Commander:
        from livetrack.stream.commander import Commander

        credentials = read_credentials(key, server_key)
        return context.with_resource(Commander(endpoint, credentials, timeout_s))

    context.obj = open_commander


@ctl_app.command("status")
def show_status(
    context: Context,
    as_json: Annotated[bool, Option("--json", help="Print the full status as JSON.")] = False,
) -> None:
    """Print the run's state, counts and device settings."""
    status = _connect_commander(context).status()
    if as_json:
        _print_json(status)
    else:
        _print_status(status)


@ctl_app.command("pause")
def pause_run(context: Context) -> None:
    """Stop the camera and turn its light off."""
    _connect_commander(context).pause()
    print_message("Paused.")


@ctl_app.command("resume")
def resume_run(context: Context) -> None:
    """Continue after a pause or an emergency stop."""
    _connect_commander(context).resume()
    print_message("Resumed.")


@ctl_app.command("halt")
def halt_run(context: Context) -> None:
    """Emergency stop: halt the stage and turn every light off immediately."""
    _connect_commander(context).emergency_stop()
    print_message("The stage is stopped and the lights are off, until: livetrack ctl resume")


@ctl_app.command("stop")
def stop_run(context: Context) -> None:
    """End the run and write its results."""
    _print_decision(_connect_commander(context).act("stop"))


@ctl_app.command("record")
def record_frames(
    context: Context,
    for_s: ActionDurationOption = None,
    before_s: Annotated[
        float, Option("--before", metavar="S", help="Include this many buffered past seconds.")
    ] = 0.0,
    off: Annotated[bool, Option("--off", help="End the recording.")] = False,
) -> None:
    """Start or end the recording of frames."""
    commander = _connect_commander(context)
    _print_decision(commander.stop_recording() if off else commander.record(before_s, for_s))


@ctl_app.command("mark")
def add_mark(context: Context, text: Annotated[str, Argument(help="Text of the note.")]) -> None:
    """Add a note to the run's events."""
    _print_decision(_connect_commander(context).mark(text))


@ctl_app.command("follow")
def follow_cell(
    context: Context,
    cell: Annotated[str, Argument(help="A cell's id, fastest, or off.")] = "fastest",
    for_s: ActionDurationOption = None,
) -> None:
    """Keep a cell centred by moving the stage."""
    commander = _connect_commander(context)
    if cell == "off":
        _print_decision(commander.follow(None))
    else:
        _print_decision(commander.act("follow", cell=cell, for_s=for_s))


@ctl_app.command("act")
def run_action(
    context: Context,
    action: Annotated[str, Argument(help="Name of the action.")],
    pairs: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings of the action.")
    ] = None,
) -> None:
    """Run an action, as in: act set_exposure ms=5 for_s=2."""
    settings = _parse_key_values(pairs)
    _print_decision(_connect_commander(context).act_all([settings | {"action": action}]))


@ctl_app.command("cell")
def show_cell(
    context: Context, cell_id: Annotated[int, Argument(metavar="ID", help="The cell's id.")]
) -> None:
    """Print a cell's position, kinematics and intensities as JSON."""
    _print_json(_connect_commander(context).cell(cell_id))


@ctl_app.command("rules")
def manage_rules(
    context: Context,
    on: Annotated[str | None, Option(metavar="NAME", help="Enable this rule.")] = None,
    off: Annotated[str | None, Option(metavar="NAME", help="Disable this rule.")] = None,
    replace: Annotated[
        Path | None, Option(metavar="FILE", help="Replace the TOML rules with this file's.")
    ] = None,
) -> None:
    """List the rules, or change them."""
    rule_tables = None if replace is None else _read_rule_tables(replace)
    commander = _connect_commander(context)
    if rule_tables is not None:
        commander.set_rules(rule_tables)
    if on is not None:
        commander.switch_rule(on, True)
    if off is not None:
        commander.switch_rule(off, False)
    _print_rules(commander.rules())


@ctl_app.command("reload")
def reload_rules(context: Context) -> None:
    """Make the run read its rules file again."""
    _print_rules(_connect_commander(context).reload_rules())


@ctl_app.command("preset")
def set_preset(
    context: Context,
    name: Annotated[str, Argument(help="Name of a shipped preset, or a .toml file.")],
) -> None:
    """Close the current results, and continue with another preset."""
    preset = _encode_preset(name)
    _print_status(_connect_commander(context).set_preset(preset))


@ctl_app.command("sample")
def set_sample(
    context: Context,
    pairs: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Keys of [sample], or chamber.KEY."),
    ] = None,
    new: Annotated[
        bool, Option("--new", help="Close the previous sample's results, and reset its details.")
    ] = False,
    preset_name: Annotated[
        str | None,
        Option("--preset", metavar="PRESET", help="With --new: a shipped preset, or a .toml file."),
    ] = None,
) -> None:
    """Set the sample's details, as in: sample name=A7 dilution=5 chamber.name=makler."""
    sample, chamber = {}, {}
    for key, value in _parse_key_values(pairs).items():
        if key.startswith("chamber."):
            chamber[key.removeprefix("chamber.")] = value
        else:
            sample[key.removeprefix("sample.")] = value
    preset = None if preset_name is None else _encode_preset(preset_name)
    _print_status(_connect_commander(context).set_sample(sample, chamber, new=new, preset=preset))


def _encode_preset(name: str) -> str | dict[str, Any]:
    """Return a shipped preset's name, or the tables of a file, which the run does not read."""
    from livetrack.pipeline.preset import list_preset_names, load_preset

    return name if name in list_preset_names() else load_preset(name).model_dump(mode="json")


def _connect_commander(context: Context) -> Commander:
    commander: Commander = context.obj()
    return commander


def _read_rule_tables(path: Path) -> list[dict[str, Any]]:
    from livetrack.core.settings import read_toml

    document = read_toml(path)
    if document.keys() != {"rule"} or not isinstance(tables := document["rule"], list):
        raise ConfigurationError(
            f"Only [[rule]] tables can be sent. Remove everything else from {path}."
        )
    return tables


def _parse_key_values(pairs: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE arguments.

    Lists, tables and a property's `value` are parsed as TOML. Other values stay text, which the
    run converts to the type of the key.
    """
    values: dict[str, Any] = {}
    for pair in pairs or ():
        key, separator, text = (part.strip() for part in pair.partition("="))
        if not separator:
            raise ConfigurationError(f"{pair} has no value. Write it as KEY=VALUE.")
        values[key] = text
        if key == "value" or text.startswith(("[", "{")):
            with suppress(tomllib.TOMLDecodeError):
                values[key] = tomllib.loads(f"value = {text}")["value"]
    return values


def _print_decision(decision_id: int) -> None:
    print_message(f"Done, as decision {decision_id}.")


def _print_json(value: object) -> None:
    import msgspec

    echo(json.dumps(msgspec.to_builtins(value), indent=2))


def _print_rules(rules: list[RuleState]) -> None:
    for rule in rules:
        state = "on " if rule.enabled else "off"
        print_message(f"{state}  fired {rule.fired:<4,} {rule.name}  {rule.fault or ''}".rstrip())
    if not rules:
        print_message("There are no rules.")


def _print_status(status: StatusReply) -> None:
    activities = {
        status.state: True,
        "dry run": status.dry_run,
        "recording": status.recording,
        f"following cell {status.following}": status.following is not None,
        "surveying": status.surveying,
    }
    motile_pct = status.stats["motile_pct"]
    chamber = status.preset["chamber"]
    depth_um = chamber["depth_um"]
    rows = {
        "State": ", ".join(name for name, is_active in activities.items() if is_active),
        "Frames": f"{status.frames:,} analysed, {status.dropped:,} lost",
        "Cells": f"{status.stats['cells']:,}",
        "Motile": None if motile_pct is None else f"{motile_pct:.0f}%",
        "Preset": status.preset["name"],
        "Sample": status.preset["sample"]["name"],
        "Chamber": f"{depth_um:g} µm deep" if depth_um else chamber["name"] or "unknown",
        "Dilution": f"{status.preset['sample']['dilution']:g}",
        "Directory": status.out,
        "Last fault": status.fault,
    }
    if (devices := status.devices) is not None:
        rows |= {
            "Light": "on" if devices.light_on else "off",
            "Exposure": None if devices.exposure_ms is None else f"{devices.exposure_ms:g} ms",
            "Region": f"{list(devices.roi_px)}, binned by {devices.binning}",
            "Channel": devices.channel,
            "Stage": devices.stage_um and "{:.1f}, {:.1f} µm".format(*devices.stage_um),
        }
    for label, value in rows.items():
        if value is not None:
            print_message(f"{label:<11} {value}")
