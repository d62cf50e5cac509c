"""Settings: TOML files and overrides, validated into frozen models that reject unknown keys."""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, field_validator

from livetrack.errors import ConfigurationError

MAX_FILE_BYTES = 1_000_000
_TYPOGRAPHIC_CHARACTERS = "\u00a0\u2018\u2019\u201c\u201d"
"""No-break space and curly quotes, as is_typographic from web pages and word processors."""
_TOML_ERROR_MESSAGES = {
    "tuple_type": "expected a list, in [ ] or under headings in [[ ]]",
    "model_type": "expected a table, such as { key = value }",
}


class Settings(BaseModel):
    """Base class of every settings model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_boolean_numbers(
        cls, raw_value: object, convert: Callable[[object], object]
    ) -> object:
        value = convert(raw_value)
        if isinstance(raw_value, bool) and not isinstance(value, bool):
            raise ValueError("expected a number, not true or false")
        return value


def create_pattern_validator(pattern: str, description: str) -> AfterValidator:
    """Return a validator whose error describes the expected format in words.

    Args:
        pattern: Regular expression that the entire text must match.
        description: The expected format, as a noun phrase.
    """

    def check_text(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:60]!r} is invalid; expected {description}")
        return text

    return AfterValidator(check_text)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a UTF-8 TOML file, or raise `ConfigurationError`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigurationError(
                f"{path} is over 1 MB, too large for settings; specify a .toml file."
            )
        if not (text := path.read_text(encoding="utf-8-sig")).strip():
            raise ConfigurationError(
                f"{path} is empty; save the settings in it, or specify another file."
            )
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot read {path}: {error.strerror}; check the path."
        ) from error
    except tomllib.TOMLDecodeError as error:
        is_typographic = any(character in text for character in _TYPOGRAPHIC_CHARACTERS)
        remedy = "retype its curly quotes and no-break spaces" if is_typographic else "correct it"
        raise ConfigurationError(f"{path} is not TOML: {error}; {remedy}.") from error
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{path} is not TOML in UTF-8: {error}; correct it.") from error


def validate_settings[Model: Settings](
    model: type[Model], values: Mapping[str, Any], source: object
) -> Model:
    """Build a settings model from plain values.

    Args:
        model: Class of the settings.
        values: Nested tables, as parsed from TOML.
        source: Origin of the values, for the error message.

    Raises:
        ConfigurationError: The message names `source` and every invalid key.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()
        # A list whose entries are all invalid is also reported as too short. Omit that error.
        parent_locations = {
            detail["loc"][:n] for detail in details for n in range(len(detail["loc"]))
        }
        messages = (
            _format_validation_error(model, detail)
            for detail in details
            if detail["type"] != "too_short" or detail["loc"] not in parent_locations
        )
        raise ConfigurationError(f"{source}: {'; '.join(messages)}.") from error


def apply_overrides[Model: Settings](
    settings: Model, assignments: Iterable[str], source: str = "`set`"
) -> Model:
    """Return a validated copy of settings with some keys replaced.

    Args:
        settings: The settings to copy.
        assignments: Texts of the form `section.key=value`.
        source: Origin of the assignments, for the error message.
    """
    values = settings.model_dump(exclude_unset=True)
    for assignment in assignments:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ConfigurationError(f"{source} {assignment} has no value; write it as KEY=VALUE.")
        *sections, key = path.split(".")
        table = values
        for section in sections:
            if not isinstance(table.get(section), dict):
                table[section] = {}
            table = table[section]
        annotation = getattr(
            _get_model_fields(type(settings), sections).get(key), "annotation", None
        )
        table[key] = _parse_override_value(text, is_text=annotation in (str, str | None))
    return validate_settings(type(settings), values, source)


def _parse_override_value(text: str, *, is_text: bool) -> object:
    """Parse lists, tables and quoted text as TOML. Leave bare text for pydantic to convert."""
    if not text.startswith(('"', "'") if is_text else ("[", "{", '"', "'")):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _format_validation_error(model: type[Settings], detail: Mapping[str, Any]) -> str:
    steps = (f"#{step + 1}" if isinstance(step, int) else f".{step}" for step in detail["loc"])
    key = "".join(steps).removeprefix(".")
    if detail["type"] == "extra_forbidden":
        valid_keys = _get_model_fields(model, detail["loc"][:-1])
        return f"unknown key {key!r}" + (
            f" (use one of: {', '.join(valid_keys)})" if valid_keys else ""
        )
    message = _TOML_ERROR_MESSAGES.get(
        detail["type"], str(detail["msg"]).removeprefix("Value error, ")
    )
    if detail["type"] == "float_parsing":
        message = f"{detail['input'][:60]!r} is not a number; write it like 3.2, without a unit"
    return f"{key}: {message}" if key else message


def _get_model_fields(model: Any, sections: Iterable[object]) -> dict[str, Any]:
    for section in sections:
        if not isinstance(section, int):
            model = getattr(getattr(model, "model_fields", {}).get(section), "annotation", None)
        while type_arguments := get_args(model):  # Unwrap optional and list types.
            model = type_arguments[0]
    return dict(getattr(model, "model_fields", {}))
