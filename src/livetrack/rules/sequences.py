"""Reading of useq-schema sequences, and of the YAML, JSON or TOML files that contain them."""

import json
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from livetrack.core.settings import MAX_FILE_BYTES, read_toml
from livetrack.errors import ConfigurationError

if TYPE_CHECKING:
    import useq

MAX_FIELDS = 20_000
_MAX_DEPTH = 12
_MAX_VALUE_COUNT = 500_000
"""A YAML alias can expand a small file to any number of values."""


def read_document(path: Path) -> dict[str, Any]:
    """Parse a .toml or .json file, or else YAML, whose top level is a table."""
    if path.suffix.lower() == ".toml":
        return read_toml(path)
    import yaml

    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        content = path.read_bytes()
        if path.suffix.lower() == ".json":
            values = json.loads(content, object_pairs_hook=_build_table)
        else:
            values = _parse_yaml(content)
        if not isinstance(values, dict):
            raise ValueError("its top level is not a table of keys")
        check_plain_values(values)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot read {path}: {error.strerror}; check the path."
        ) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise ConfigurationError(f"Cannot parse {path}: {reason:.300}; correct it.") from error
    return values


def _build_table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a dictionary. Both parsers would silently keep only the last value of a key."""
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r:.60} occurs twice in one table")
        table[key] = value
    return table


def _parse_yaml(content: bytes) -> Any:
    import yaml

    class UniqueKeyLoader(yaml.SafeLoader):  # type: ignore[misc]
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            _build_table([(key.value, None) for key, _ in node.value if key.id == "scalar"])
            return node

    return yaml.load(content, UniqueKeyLoader)


def check_plain_values(values: object) -> None:
    """Raise `ValueError` if nested tables and lists are too large to store or to stream."""
    level = [values]
    for _ in range(_MAX_DEPTH):
        if any(isinstance(value, int) and abs(value) >= 2**63 for value in level):
            raise ValueError("an integer exceeds 64 bits")
        tables = [value.values() for value in level if isinstance(value, dict)]
        lists = [value for value in level if isinstance(value, list)]
        if sum(map(len, tables)) + sum(map(len, lists)) > _MAX_VALUE_COUNT:
            raise ValueError(f"it has over {_MAX_VALUE_COUNT:,} values")
        level = list(chain(*tables, *lists))
    if level:
        raise ValueError(f"the nesting exceeds {_MAX_DEPTH} levels")


def inline_sequence_files(values: Any, directory: Path) -> Any:
    """Return nested values with each `sequence` that names a file replaced by the file's contents.

    Args:
        values: The contents of a rules file or an experiment file.
        directory: The directory to which the names are relative.
    """
    if isinstance(values, list):
        return [inline_sequence_files(value, directory) for value in values]
    if not isinstance(values, dict):
        return values
    inlined = {
        key: value if key == "sequence" else inline_sequence_files(value, directory)
        for key, value in values.items()
    }
    if isinstance(name := values.get("sequence"), str):
        inlined["sequence"] = read_document(directory / name)
    return inlined


def serialize_sequence(sequence: object) -> object:
    """Return an `MDASequence` or a `WellPlatePlan` as the table of a sequence.

    Any other value is only checked with `check_plain_values`.
    """
    if isinstance(sequence, BaseModel):
        values = sequence.model_dump(mode="json", exclude_unset=True)
        sequence = {"stage_positions": values} if "plate" in values else values
    check_plain_values(sequence)
    return sequence


def parse_sequence(values: Mapping[str, Any], permitted_keys: tuple[str, ...]) -> useq.MDASequence:
    """Return the `MDASequence` that a table describes, with a plate plan expanded to positions.

    Args:
        values: The table. A position may be a list of coordinates.
        permitted_keys: The keys that may have a value, besides `metadata`.

    Raises:
        ValueError: A key or a value is invalid. useq raises `TypeError` for some values.
    """
    import useq

    values = {key: value for key, value in values.items() if value not in (None, [], {})}
    if unknown_keys := values.keys() - {*permitted_keys, "metadata"}:
        raise ValueError(
            f"it cannot have {min(unknown_keys)!r:.60}; use: {', '.join(permitted_keys)}"
        )
    match values.get("stage_positions", []):
        case dict(plan):  # `MDASequence` would hide the cause of an invalid plan.
            positions: object = _validate_model(useq.WellPlatePlan, plan, "stage_positions")
        case list(entries):
            positions = [tuple(entry) if isinstance(entry, list) else entry for entry in entries]
        case _:
            raise ValueError("stage_positions must be a list of positions or a well plate plan")
    sequence = _validate_model(useq.MDASequence, values | {"stage_positions": positions}, "")
    if count_fields(sequence) > MAX_FIELDS:
        raise ValueError(f"it has over {MAX_FIELDS:,} fields")
    if isinstance(positions, useq.WellPlatePlan):
        # A plan gives each well z = 0, which would drive the focus to that absolute position.
        wells = tuple(position.model_copy(update={"z": None}) for position in positions)
        return sequence.model_copy(update={"stage_positions": wells})
    return sequence


def _validate_model[Model: BaseModel](
    model_type: type[Model], values: dict[str, Any], location: str
) -> Model:
    """Return a useq model, or raise a `ValueError` that names keys below `location`."""
    try:
        model = model_type.model_validate(values)
    except ValidationError as error:
        reasons = [
            ".".join(filter(None, [location, *map(str, detail["loc"])]))
            + f": {detail['msg'].removeprefix('Value error, ')}"
            for detail in error.errors()
        ]
        raise ValueError("; ".join(reasons)) from error
    _check_known_keys(values, model, location)
    return model


def _check_known_keys(values: object, parsed: object, location: str) -> None:
    """Reject the keys that useq ignores. A mistyped `selected_wells` would select every well."""
    if isinstance(values, dict) and isinstance(parsed, BaseModel):
        fields = type(parsed).model_fields
        for key, value in values.items():
            key_location = f"{location}.{key}".removeprefix(".")
            if key not in fields:
                raise ValueError(f"unknown key {key_location!r:.80}; use: {', '.join(fields)}")
            _check_known_keys(value, getattr(parsed, key), key_location)
    elif isinstance(values, list):
        entries = getattr(parsed, "phases", parsed)  # A list of time plans becomes one plan.
        if isinstance(entries, list | tuple):
            for number, (value, entry) in enumerate(zip(values, entries, strict=False), 1):
                _check_known_keys(value, entry, f"{location}#{number}")


def count_fields(sequence: useq.MDASequence) -> int:
    """Count a sequence's fields without listing them, which a mistyped size makes exhaust memory.

    Raises:
        ValueError: The sequence has a plan whose positions are not supported.
    """
    import useq

    positions, grid = sequence.stage_positions, sequence.grid_plan
    plans = [grid] if grid is not None else []
    if isinstance(positions, useq.WellPlatePlan):
        plans.append(positions.well_points_plan)
    elif any(position.sequence for position in positions):
        raise ValueError("a position cannot have a nested sequence")
    for plan in plans:
        has_spacing = isinstance(plan, useq.GridRowsColumns) and plan.fov_width and plan.fov_height
        if not (has_spacing or isinstance(plan, useq.RelativePosition | useq.RandomPoints)):
            raise ValueError("a grid requires rows, columns, fov_width and fov_height")
    return (len(positions) or 1) * (grid.num_positions() if grid is not None else 1)
