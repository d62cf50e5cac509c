"""Conversion between actions and the tables that files, commands and events contain."""

from collections.abc import Mapping
from typing import Annotated, Any, cast

from pydantic import PlainSerializer, PlainValidator

from livetrack.core.entry_points import load_entry_point
from livetrack.core.settings import validate_settings
from livetrack.errors import ConfigurationError, InputError
from livetrack.rules.actions import ACTION_TYPES, AnyAction


def parse_action(values: object) -> AnyAction:
    """Return the action that a table describes."""
    if isinstance(values, AnyAction):
        return values
    name = values.get("action") if isinstance(values, Mapping) else None
    if not isinstance(values, Mapping) or not isinstance(name, str):
        raise ConfigurationError(
            f'Write an action as {{ action = "NAME" }}, with one of: {", ".join(ACTION_TYPES)}.'
        )
    action_type = ACTION_TYPES.get(name) or load_entry_point("action", name, tuple(ACTION_TYPES))
    return cast(AnyAction, validate_settings(action_type, values, name))


def serialize_action(action: AnyAction) -> dict[str, Any]:
    """Return an action as a table, without the keys that have their default."""
    return {"action": action.action} | action.model_dump(mode="json", exclude_defaults=True)


def format_action(action: AnyAction) -> str:
    """Return an action as one line, such as `set_exposure ms=2.0`."""
    values = serialize_action(action)
    name = values.pop("action")
    return " ".join([name, *(f"{key}={value}" for key, value in values.items())])[:300]


def _validate_action_field(values: object) -> AnyAction:
    try:
        return parse_action(values)
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from error


ActionField = Annotated[
    AnyAction, PlainValidator(_validate_action_field), PlainSerializer(serialize_action)
]
