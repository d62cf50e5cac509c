"""Presets and camera profiles that are saved by name in the results directory."""

from pathlib import Path
from typing import Any

import tomli_w

from livetrack.analysis.datasets import sanitize_file_name
from livetrack.errors import ConfigurationError
from livetrack.pipeline.preset import Preset, list_preset_names, load_preset
from livetrack.store.files import open_atomic, wrap_write_errors

PRESET_DIRECTORY_NAME = "presets"
CAMERA_DIRECTORY_NAME = "cameras"
SPECIES_SAMPLE_KEYS = frozenset({"reference", "seen"})
"""The keys of `[sample]` that belong to a preset, and not to one sample."""


def list_available_presets(results_directory: Path) -> list[str]:
    """Return the names of the shipped presets, followed by those of the saved ones."""
    paths = (results_directory / PRESET_DIRECTORY_NAME).glob("*.toml")
    return list(dict.fromkeys([*list_preset_names(), *sorted(path.stem for path in paths)]))


def resolve_preset_name(results_directory: Path, name: str) -> str | Path:
    """Return the argument of `load_preset`: the path of a saved preset, or else `name`."""
    path = results_directory / PRESET_DIRECTORY_NAME / f"{name}.toml"
    return path if name not in list_preset_names() and path.is_file() else name


def save_preset(results_directory: Path, name: str, preset: Preset) -> Path:
    """Write a preset without its sample's details and chamber, and return its path.

    Raises:
        ConfigurationError: `name` is empty, or is that of another preset.
        StorageError: The file cannot be written.
    """
    if not name.strip():
        raise ConfigurationError("Type a name for the preset.")
    stem = sanitize_file_name(name)
    if stem.casefold() in map(str.casefold, list_available_presets(results_directory)):
        raise ConfigurationError(f"A preset named {stem} exists. Type another name.")
    omitted_sample_keys = type(preset.sample).model_fields.keys() - SPECIES_SAMPLE_KEYS
    tables = preset.model_dump(
        mode="json",
        exclude={"name": True, "chamber": True, "sample": omitted_sample_keys},
        exclude_defaults=True,
        exclude_none=True,
    )
    if preset.track.scale_with_size and "head_um" in preset.detect.model_fields_set:
        tables.setdefault("detect", {})["head_um"] = preset.detect.head_um  # Even the default.
    path = results_directory / PRESET_DIRECTORY_NAME / f"{stem}.toml"
    _write_toml(path, {key: value for key, value in tables.items() if value})
    return path


def save_object_preset(results_directory: Path, length_um: float) -> str:
    """Save the `objects` preset with a length, unless it has been saved, and return its name."""
    preset = load_preset("objects", [f"detect.head_um={length_um}"])
    name = sanitize_file_name(f"Objects of {length_um:g} um")
    if name not in list_available_presets(results_directory):
        save_preset(results_directory, name, preset)
    return name


def build_preset_request(
    results_directory: Path, name: str, sample: dict[str, Any], chamber: dict[str, Any]
) -> str | dict[str, Any]:
    """Return the `preset` argument of a `Commander` method, for a shipped or a saved preset.

    A run resolves only the names of shipped presets, so a saved one is sent as tables.

    Args:
        results_directory: Directory that holds the saved presets.
        name: Name of the preset.
        sample: Details of the sample, which the tables of a saved preset include.
        chamber: The `[chamber]` table, likewise.
    """
    if isinstance(path := resolve_preset_name(results_directory, name), str):
        return name
    tables = load_preset(path).model_dump(mode="json")
    tables["sample"] |= {key: sample[key] for key in sample.keys() - SPECIES_SAMPLE_KEYS}
    return tables | {"chamber": chamber}


def save_camera_profile(results_directory: Path, name: str, usb_table: dict[str, Any]) -> Path:
    """Write or replace the hardware profile of the USB camera `name`, and return its path."""
    path = results_directory / CAMERA_DIRECTORY_NAME / f"{sanitize_file_name(name)}.toml"
    _write_toml(path, {"usb": usb_table})
    return path


def _write_toml(path: Path, tables: dict[str, Any]) -> None:
    with wrap_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            tomli_w.dump(tables, file)
