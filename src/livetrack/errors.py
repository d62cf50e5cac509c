"""Errors whose cause a user can correct.

A message is one line that states the cause and the remedy. It names a parameter by its Python name
in backticks, as in "Specify `um_per_px`". The command line and the window replace that name with
the option or the label that their users see.
"""

import re
from collections.abc import Mapping

_PARAMETER_PATTERN = re.compile(r"`([a-z_.]+)`")


class InputError(Exception):
    """Base class of the errors caused by a file, setting, device or request."""

    @property
    def parameters(self) -> list[str]:
        """Names of the parameters that the message refers to."""
        return _PARAMETER_PATTERN.findall(str(self))


class ConfigurationError(InputError):
    """An argument, or a key of a preset, profile or rule, is missing or invalid."""


class FileFormatError(InputError):
    """An input file is missing, unreadable, damaged or of an unsupported format."""


class DeviceError(InputError):
    """A camera, stage, light or driver failed or did not respond."""


class LimitError(InputError):
    """A value exceeds a limit of the profile, or a fixed limit of size or rate."""


class StateError(InputError):
    """A request is not valid in the current state of the run, or was cancelled."""


class StorageError(InputError):
    """Output cannot be written, or would overwrite existing data."""


class NetworkError(InputError):
    """An endpoint cannot be bound, or its peer does not respond."""


class PluginError(InputError):
    """A plugin or a Python rule is missing, raised an exception or returned invalid output."""


def replace_parameter_names(message: str, labels: Mapping[str, str]) -> str:
    """Return a message with its parameters named as a front end names them.

    Args:
        message: Text of an error, event or quality flag.
        labels: Replacement for each parameter name. Other names only lose their backticks.
    """
    return _PARAMETER_PATTERN.sub(lambda match: labels.get(match[1], match[1]), message)
