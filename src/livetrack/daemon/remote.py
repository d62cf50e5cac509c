"""Restrictions on commands. A client may be another user, so it cannot supply code or paths.

It may send back the paths with which the run was started.
"""

from collections.abc import Collection, Iterable
from typing import Any

from livetrack.core.settings import validate_settings
from livetrack.errors import ConfigurationError
from livetrack.pipeline.preset import Preset
from livetrack.plugin.paths import find_preset_paths, find_setting_paths
from livetrack.rules.actions import AnyAction
from livetrack.rules.schema import RuleSet


def check_remote_preset(requested: Preset, active: Preset) -> None:
    """Reject a requested preset that has a path which the active preset lacks."""
    if new_paths := find_preset_paths(requested).items() - find_preset_paths(active).items():
        key, _ = min(new_paths)
        raise ConfigurationError(
            f"{key:.200} names a file, which is not taken over the socket; set it in `preset` "
            "when the run starts."
        )


def check_remote_actions(requested: Iterable[AnyAction], active: Collection[AnyAction]) -> None:
    """Reject a requested action that has a path, unless it equals one of the active actions."""
    for action in requested:
        if (paths := find_setting_paths(action, action.action)) and action not in active:
            raise ConfigurationError(
                f"{min(paths):.200} names a file, which is not taken over the socket; put the "
                "action in the rules file."
            )


def merge_remote_rules(rules: RuleSet, tables: list[dict[str, Any]]) -> RuleSet:
    """Return `rules` with its declarative rules replaced by the `tables` from a client."""
    if any("python" in table for table in tables):
        raise ConfigurationError(
            "Python rules are not taken over the socket; put them in the rules file."
        )
    python_rules = [rule for rule in rules.rule if rule.python is not None]
    values = rules.model_dump(exclude={"rule"}) | {"rule": tables + python_rules}
    return validate_settings(RuleSet, values, "Rules")
