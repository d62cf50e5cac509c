"""Messages of the command socket. docs/reference/commands.md specifies the wire format."""

from typing import Any, Literal

import msgspec

from livetrack.stream.messages import PROTOCOL_VERSION

MAX_COMMAND_BYTES = 256 * 1024
STARTING_ERROR = "The run is still compiling its analysis; send the command again once it runs."
"""The error of a command that was not executed, and that a client may therefore repeat."""

TomlTable = dict[str, Any]
"""Keys and values as in a TOML file."""


class CommandTicket(msgspec.Struct):
    """The JSON file with the keys of a run's owner and group. The CURVE keys are in Z85."""

    secret_key: str
    server_key: str
    public_key: str = ""
    message_key: str = ""
    """The key of the stream's private text, in hexadecimal."""
    endpoint: str | None = None
    """Endpoint of the stream, once it is bound."""
    is_stream_encrypted: bool = False
    command_endpoint: str | None = None
    """Set once the run accepts commands."""


class _BaseCommand(msgspec.Struct, tag_field="command", kw_only=True, forbid_unknown_fields=True):
    v: Literal[1] = 1


class GetStatus(_BaseCommand, tag="status"):
    """Request a `StatusReply`."""


class PauseRun(_BaseCommand, tag="pause"):
    """Stop the camera and turn its light off."""


class ResumeRun(_BaseCommand, tag="resume"):
    """Continue after a pause or an emergency stop."""


class EmergencyStop(_BaseCommand, tag="emergency_stop"):
    """Halt the stage and turn every light off, ahead of all pending commands."""


class RunActions(_BaseCommand, tag="act"):
    """Run actions in order. The `ActReply` follows when the devices have acknowledged them."""

    do: list[TomlTable]


class ListRules(_BaseCommand, tag="list_rules"):
    """Request a `RulesReply`."""


class ReloadRules(_BaseCommand, tag="reload_rules"):
    """Read the rules file again. The reply is a `RulesReply`."""


class SwitchRule(_BaseCommand, tag="switch_rule"):
    """Enable or disable a rule. The reply is a `RulesReply`."""

    name: str
    enabled: bool


class SetRules(_BaseCommand, tag="set_rules"):
    """Replace the TOML rules. The reply is a `RulesReply`."""

    rules: list[TomlTable]


class GetCell(_BaseCommand, tag="cell"):
    """Request a `CellReply`."""

    id: int


class SetPreset(_BaseCommand, tag="set_preset"):
    """Close the current results, and continue with a shipped preset or a preset's tables."""

    preset: str | TomlTable


class SetSample(_BaseCommand, tag="set_sample"):
    """Change keys of the preset's `[sample]` and `[chamber]`."""

    sample: TomlTable = {}
    chamber: TomlTable = {}
    new: bool = False
    """This is a new sample, so the current results are closed and its details are discarded."""
    preset: str | TomlTable | None = None
    """The new sample's preset. It is required if the run's first preset has been changed."""


Command = (
    GetStatus
    | PauseRun
    | ResumeRun
    | EmergencyStop
    | RunActions
    | ListRules
    | ReloadRules
    | SwitchRule
    | SetRules
    | GetCell
    | SetPreset
    | SetSample
)


class CommandReply(msgspec.Struct, kw_only=True):
    """The envelope of every reply: a `result` if `ok` is true, and otherwise an `error`."""

    v: int = PROTOCOL_VERSION
    ok: bool
    error: str | None = None
    result: Any = None


class DeviceState(msgspec.Struct, kw_only=True):
    """The microscope's current settings, and the profile's limits on them."""

    exposure_ms: float | None
    roi_px: tuple[int, int, int, int]
    binning: int
    channel: str | None
    stage_um: tuple[float, float] | None
    """Position along the stage's axes."""
    light_on: bool
    dose_left_s: dict[str, float]
    limits: TomlTable


class StatusReply(msgspec.Struct, kw_only=True):
    """A snapshot of a run's state."""

    state: str
    frames: int
    dropped: int
    t_s: float | None
    fps: float | None
    fault: str | None
    stats: TomlTable
    dry_run: bool
    recording: bool
    following: int | None
    """The id of the cell that the stage follows."""
    surveying: bool
    out: str | None
    """The directory of the current results."""
    preset: TomlTable
    devices: DeviceState | None
    """None for a source whose devices livetrack does not control."""


class ActReply(msgspec.Struct, kw_only=True):
    """The decision id that the events of the requested actions carry."""

    decision: int


class RuleState(msgspec.Struct, kw_only=True):
    """A rule and its run-time state."""

    name: str
    enabled: bool
    fired: int
    fault: str | None
    """The error that disabled the rule."""
    rule: TomlTable


class RulesReply(msgspec.Struct, kw_only=True):
    """The current rules."""

    rules: list[RuleState]


class CellReply(msgspec.Struct, kw_only=True):
    """One cell in the latest frame."""

    id: int
    frame: int
    t_s: float
    x_px: float
    y_px: float
    x_um: float
    """With `y_um`, the position on the sample, independent of the stage position."""
    y_um: float
    grade: str | None
    hyperactivated: bool | None
    kinematics: dict[str, float | None]
    """Kinematics of the cell's latest window."""
    intensities: dict[str, float | None]
    """Latest intensity above the background, by channel."""
