"""The actions that rules and commands request, as plain data: see docs/reference/actions.md.

A new action is one subclass of `BuiltinAction` here and one row of
`livetrack.daemon.handlers.ACTION_HANDLERS`.
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PositiveFloat,
    model_validator,
)

from livetrack.core.frame import MAX_SIDE_PX, MIN_SIDE_PX
from livetrack.core.settings import Settings
from livetrack.plugin.parts import PluginAction
from livetrack.rules.sequences import serialize_sequence

MAX_ACTIONS = 20
"""Maximum number of actions in one decision."""

DurationSeconds = Annotated[float, Field(gt=0, le=86_400)]
NameString = Annotated[str, Field(min_length=1, max_length=200)]
RoiSizePx = Annotated[int, Field(ge=MIN_SIDE_PX, le=MAX_SIDE_PX)]
RoiOffsetPx = Annotated[int, Field(ge=0, le=MAX_SIDE_PX)]
RoiPx = tuple[RoiOffsetPx, RoiOffsetPx, RoiSizePx, RoiSizePx]
PropertyValue = bool | Annotated[int, Field(gt=-(2**63), lt=2**63)] | float | NameString
MarkText = Annotated[str, Field(min_length=1, max_length=2000)]
SequenceTable = Annotated[dict[str, JsonValue], BeforeValidator(serialize_sequence)]


class ActionTraits(NamedTuple):
    """The properties that determine when an action is permitted and on which thread it runs."""

    uses_devices: bool = False
    """It drives the microscope, on the device thread unless it is a routine."""
    is_routine: bool = False
    """It controls the stage over many frames, from the analysis thread."""
    is_external: bool = False
    """It runs a plugin's code, which may drive other hardware, so a halt blocks it."""
    is_batchable: bool = False
    """Consecutive actions with this trait are applied together, in one stop of the camera."""
    moves_stage: bool = False
    """It ends the active routine."""
    needs_running_camera: bool = False
    needs_run_directory: bool = False
    needs_cell: bool = False
    """It acts on the cell that triggered its rule."""


class BuiltinAction(Settings):
    """Base class of the actions that livetrack provides."""

    traits: ClassVar[ActionTraits] = ActionTraits()
    action: str
    """The name of the action."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Add a subclass that has a name to `ACTION_TYPES`."""
        super().__pydantic_init_subclass__(**kwargs)
        if isinstance(name := cls.model_fields["action"].default, str):
            ACTION_TYPES[name] = cls

    def resolve_traits(self) -> ActionTraits:
        """Return `traits`, including any that depend on the values of the fields."""
        return self.traits

    def _require_exactly_one(self, first_key: str, second_key: str) -> Self:
        if (getattr(self, first_key) is None) == (getattr(self, second_key) is None):
            raise ValueError(f"specify either {first_key} or {second_key}")
        return self


AnyAction = BuiltinAction | PluginAction
ACTION_TYPES: dict[str, type[BuiltinAction]] = {}
"""The built-in actions by name."""


class RevertibleAction(BuiltinAction):
    """Base class of the actions that change a setting."""

    traits = ActionTraits(uses_devices=True)
    for_s: DurationSeconds | None = None
    """Time after which the setting reverts. By default it does not revert."""


class SetExposure(RevertibleAction):
    """Change the exposure."""

    action: Literal["set_exposure"] = "set_exposure"
    ms: PositiveFloat
    """The exposure time."""


class SetFrameRate(RevertibleAction):
    """Change the frame rate, through the profile's camera.rate_property."""

    traits = ActionTraits(uses_devices=True, is_batchable=True)
    action: Literal["set_frame_rate"] = "set_frame_rate"
    fps: PositiveFloat
    """The frame rate."""


class SetRoi(RevertibleAction):
    """Crop the image to a region."""

    traits = ActionTraits(uses_devices=True, is_batchable=True)
    action: Literal["set_roi"] = "set_roi"
    roi_px: RoiPx | None = None
    """Left, top, width and height, in unbinned sensor pixels."""
    around_cell_px: tuple[RoiSizePx, RoiSizePx] | None = None
    """Width and height of a region centred on the cell that triggered the rule."""

    def resolve_traits(self) -> ActionTraits:
        """Require a cell if the region is relative to one."""
        return self.traits._replace(needs_cell=self.around_cell_px is not None)

    @model_validator(mode="after")
    def _check_region(self) -> Self:
        return self._require_exactly_one("roi_px", "around_cell_px")


class SetBinning(RevertibleAction):
    """Change the binning. The region of the sensor is unchanged."""

    traits = ActionTraits(uses_devices=True, is_batchable=True)
    action: Literal["set_binning"] = "set_binning"
    binning: int = Field(ge=1, le=64)
    """The binning factor."""


class SetChannel(RevertibleAction):
    """Stream in another channel. The light is off during the change."""

    action: Literal["set_channel"] = "set_channel"
    channel: NameString
    """A preset of Micro-Manager's channel group."""


class SetProperty(RevertibleAction):
    """Set a device property."""

    action: Literal["set_property"] = "set_property"
    device: NameString
    """The device's label in the Micro-Manager configuration."""
    property: NameString
    """The name of the property."""
    value: PropertyValue
    """The new value."""


class SetShutter(RevertibleAction):
    """Open or close the shutter of the light that illuminates the stream."""

    action: Literal["shutter"] = "shutter"
    open: bool
    """Whether to open the shutter."""


class MoveXY(RevertibleAction):
    """Move the stage, along its own axes."""

    traits = ActionTraits(uses_devices=True, moves_stage=True)
    action: Literal["move_xy"] = "move_xy"
    to_um: tuple[float, float] | None = None
    """The absolute position, as x and y."""
    by_um: tuple[float, float] | None = None
    """The displacement from the current position, as x and y."""

    @model_validator(mode="after")
    def _check_destination(self) -> Self:
        return self._require_exactly_one("to_um", "by_um")


class MoveZ(RevertibleAction):
    """Move the focus drive."""

    action: Literal["move_z"] = "move_z"
    to_um: float | None = None
    """The absolute position."""
    by_um: float | None = None
    """The displacement from the current position."""

    @model_validator(mode="after")
    def _check_destination(self) -> Self:
        return self._require_exactly_one("to_um", "by_um")


class RunAutofocus(BuiltinAction):
    """Focus once, with the microscope's autofocus device."""

    traits = ActionTraits(uses_devices=True)
    action: Literal["autofocus"] = "autofocus"
    offset: float | None = None
    """The offset to set first, in the device's unit. By default it is unchanged."""
    offset_device: NameString | None = None
    """The drive that sets the offset. If given, it must be the profile's."""


class PulseLight(BuiltinAction):
    """Switch a light or TTL line on, and off again."""

    traits = ActionTraits(uses_devices=True, needs_running_camera=True)
    action: Literal["pulse"] = "pulse"
    light: NameString
    """A name in the profile's limits.lights."""
    ms: PositiveFloat
    """The duration of the pulse."""
    wait: bool = True
    """With false, the following actions run while the light is on."""


class MoveToNextField(BuiltinAction):
    """Move to the nearest field that has not been visited."""

    traits = ActionTraits(uses_devices=True, moves_stage=True)
    action: Literal["next_field"] = "next_field"


class AcquireSnapshot(BuiltinAction):
    """Save the next frame, or acquire one image in another channel and measure the cells in it."""

    traits = ActionTraits(needs_running_camera=True)
    action: Literal["snapshot"] = "snapshot"
    channel: NameString | None = None
    """The channel of the image. By default the next frame of the stream is saved."""
    exposure_ms: PositiveFloat | None = None
    """The exposure of the image in `channel`. By default it is that of the stream."""
    save: bool = True
    """Whether the image in `channel` is saved as well as measured."""

    def resolve_traits(self) -> ActionTraits:
        """Use the devices only for another channel, and the run directory only to save."""
        return self.traits._replace(
            uses_devices=self.channel is not None, needs_run_directory=self.save
        )

    @model_validator(mode="after")
    def _check_channel_options(self) -> Self:
        if self.channel is None and (self.exposure_ms is not None or not self.save):
            raise ValueError("exposure_ms and save require channel")
        return self


class RunSequence(BuiltinAction):
    """Interrupt the stream for a sequence of images, and save them."""

    traits = ActionTraits(
        uses_devices=True, moves_stage=True, needs_running_camera=True, needs_run_directory=True
    )
    action: Literal["sequence"] = "sequence"
    sequence: SequenceTable
    """A useq-schema MDASequence."""


class StartRecording(BuiltinAction):
    """Record frames."""

    traits = ActionTraits(needs_run_directory=True)
    action: Literal["record"] = "record"
    before_s: float = Field(0.0, ge=0, le=600)
    """Length of the recording that precedes the trigger."""
    for_s: DurationSeconds | None = None
    """Length of the recording after the trigger. By default it lasts until `stop_recording`."""


class StopRecording(BuiltinAction):
    """End the recording."""

    action: Literal["stop_recording"] = "stop_recording"


class FollowCell(BuiltinAction):
    """Keep a cell at the centre of the image by moving the stage."""

    traits = ActionTraits(uses_devices=True, is_routine=True, needs_running_camera=True)
    action: Literal["follow"] = "follow"
    cell: Annotated[int, Field(ge=0, lt=2**63)] | Literal["fastest"] | None = None
    """A track id, or "fastest". By default it is the cell that triggered the rule."""
    for_s: DurationSeconds | None = None
    """Time after which following ends. By default it lasts until the cell is lost."""

    def resolve_traits(self) -> ActionTraits:
        """Require the rule's cell if `cell` is not set."""
        return self.traits._replace(needs_cell=self.cell is None)


class SurveyFields(BuiltinAction):
    """Visit fields until each replicate has enough cells."""

    traits = ActionTraits(uses_devices=True, is_routine=True, needs_running_camera=True)
    action: Literal["survey"] = "survey"
    cells: int = Field(200, ge=1, le=100_000)
    """Number of cells to count in each replicate."""
    replicates: int = Field(2, ge=1, le=100)
    """Number of replicates."""
    dwell_s: DurationSeconds = 2.0
    """Time for which each field is observed once it has settled."""
    max_fields: int = Field(100, ge=1, le=10_000)
    """Number of fields after which the survey ends, even if it is incomplete."""
    then_stop: bool = False
    """Whether the run ends with the survey."""


class StopStage(BuiltinAction):
    """End following or a survey."""

    action: Literal["stop_stage"] = "stop_stage"


class RunAnalyser(BuiltinAction):
    """Pass the next frame to an analyser."""

    action: Literal["analyse"] = "analyse"
    analyser: NameString
    """One of the preset's analysers."""


class AddMark(BuiltinAction):
    """Add a note to the run's events."""

    action: Literal["mark"] = "mark"
    text: MarkText
    """The note."""


class StartPhase(BuiltinAction):
    """Start a named phase of the run, which lasts until the next one."""

    action: Literal["phase"] = "phase"
    name: NameString
    """The name of the phase."""


class Wait(BuiltinAction):
    """Delay the following actions."""

    traits = ActionTraits(needs_running_camera=True)
    action: Literal["wait"] = "wait"
    for_s: DurationSeconds | None = None
    """The delay."""
    mark: MarkText | None = None
    """Instead of `for_s`: the text of the mark that ends the wait."""

    @model_validator(mode="after")
    def _check_end(self) -> Self:
        return self._require_exactly_one("for_s", "mark")


class StopRun(BuiltinAction):
    """End the run."""

    action: Literal["stop"] = "stop"


def get_traits(action: AnyAction) -> ActionTraits:
    """Return the traits of a built-in or plugin action."""
    if isinstance(action, BuiltinAction):
        return action.resolve_traits()
    return ActionTraits(is_external=True, needs_cell=action.needs_cell)


def needs_cell(action: AnyAction) -> bool:
    """Return True if the action acts on the cell that triggered its rule."""
    return get_traits(action).needs_cell
