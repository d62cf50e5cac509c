"""Load the documented names from `data/`, and look them up.

A name in those files is a promise to users. Change one only together with the changelog.
"""

import inspect
import tomllib
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parent / "data"


def load_names(file_stem):
    return tomllib.loads((DATA_DIRECTORY / f"{file_stem}.toml").read_text(encoding="utf-8"))


def find_missing_keys(document, key_paths):
    """Return the paths, such as `flags/0/code`, that `document` does not have."""
    missing_paths = []
    for key_path in key_paths:
        value = document
        try:
            for key in key_path.split("/"):
                value = value[int(key) if key.isdigit() else key]
        except LookupError, TypeError:
            missing_paths.append(key_path)
    return missing_paths


def get_keyword_parameters(function):
    return {
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
