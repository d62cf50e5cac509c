"""Presets: the analysis settings for one species and type of optics."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from livetrack.core.settings import (
    Settings,
    apply_overrides,
    create_pattern_validator,
    read_toml,
    validate_settings,
)
from livetrack.detect.settings import DetectSettings
from livetrack.errors import ConfigurationError
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.measure.settings import (
    FluorescenceSettings,
    MaskSettings,
    QualitySettings,
    ResponseSettings,
)
from livetrack.motility.settings import ChamberSettings, MotilitySettings, SampleSettings
from livetrack.track.settings import TrackSettings

PRESET_DIRECTORY = Path(__file__).with_name("presets")
_IMMOTILE_RANGE_LENGTHS = 0.1
_PluginName = Annotated[
    str, create_pattern_validator(r"[\w-]{1,60}", "a name of letters, digits, - and _")
]


class Preset(Settings):
    """All settings that affect the results. The defaults are for human semen."""

    name: str = "human"
    """Name recorded in the results. For a file, the default is its name without the suffix."""
    detect: DetectSettings = DetectSettings()
    """Detection of heads, and rejection of debris."""
    track: TrackSettings = TrackSettings()
    """Linking of detections into tracks."""
    motility: MotilitySettings = MotilitySettings()
    """Kinematic measurements and grades."""
    quality: QualitySettings = QualitySettings()
    """Checks of the image quality."""
    mask: MaskSettings = MaskSettings()
    """The part of the image that is analysed."""
    fluorescence: FluorescenceSettings = FluorescenceSettings()
    """Measurement of fluorescence per cell."""
    flagellum: FlagellumSettings = FlagellumSettings()
    """Tracing of flagella, and their waveforms."""
    response: ResponseSettings = ResponseSettings()
    """Comparisons before and after marks, and the direction of a gradient."""
    chamber: ChamberSettings = ChamberSettings()
    """The counting chamber, which is required for a concentration."""
    sample: SampleSettings = SampleSettings()
    """Details of the sample, for the summary and the report."""
    analysers: tuple[_PluginName, ...] = Field((), max_length=16)
    """Names of the plugin analysers that run alongside the pipeline."""
    plugins: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Options of each detector, associator or analyser from a plugin, in a table of its name."""

    @field_validator("analysers", mode="before")
    @classmethod
    def _split_analyser_names(cls, value: object) -> object:
        """Accept one string of names, as the assignment `analysers=a,b` produces."""
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("analysers")
    @classmethod
    def _deduplicate_analysers(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _scale_immotile_range(self) -> Self:
        """Raise the default for a large object, as the noise of its centroid grows with it."""
        range_um = _IMMOTILE_RANGE_LENGTHS * self.detect.head_um
        is_default = "immotile_range_um" not in self.motility.model_fields_set
        if self.track.scale_with_size and is_default and range_um > self.motility.immotile_range_um:
            motility = self.motility.model_copy(update={"immotile_range_um": range_um})
            motility.model_fields_set.remove("immotile_range_um")  # It follows a later override.
            object.__setattr__(self, "motility", motility)
        return self

    @model_validator(mode="after")
    def _check_plugins_used(self) -> Self:
        """Reject the options of an unused plugin, which would otherwise be silently ignored."""
        used_names = {self.detect.detector, self.track.associator, *self.analysers}
        for name, options in self.plugins.items():
            if options and name not in used_names:
                raise ValueError(
                    f"plugins.{name} has options but is not in use; name it in detect.detector, "
                    "track.associator or analysers"
                )
        return self


type PresetLike = Preset | str | Path
"""A preset, the name of a shipped one, or the path of a TOML file."""


def list_preset_names() -> list[str]:
    """Return the names of the shipped presets."""
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.toml"))


def load_preset(name_or_path: str | Path = "human", assignments: Iterable[str] = ()) -> Preset:
    """Load a preset and apply overrides to it.

    Args:
        name_or_path: Name of a shipped preset, or path of a TOML file.
        assignments: Overrides of the form `section.key=value`.

    Raises:
        InputError: The preset does not exist, or has an invalid key or value.
    """
    path = Path(name_or_path)
    if name_or_path in list_preset_names():
        path = PRESET_DIRECTORY / f"{name_or_path}.toml"
    elif not path.suffix and not path.is_file():
        raise ConfigurationError(
            f"There is no preset {str(name_or_path)!r}. "
            f"Specify a .toml file or one of: {', '.join(list_preset_names())}."
        )
    preset = validate_settings(Preset, {"name": path.stem} | read_toml(path), path)
    return apply_overrides(preset, assignments)


def resolve_preset(preset: PresetLike | None) -> Preset:
    """Return a preset, given itself, its name or its path. None selects the default."""
    if preset is None or isinstance(preset, Preset):
        return preset or Preset()
    if not isinstance(preset, str | Path):
        raise ConfigurationError(
            f"`preset` must be a Preset, or its name or path, not {type(preset).__name__}."
        )
    return load_preset(preset)
