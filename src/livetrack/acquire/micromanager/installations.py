"""Selection of the installed Micro-Manager whose device adapters a configuration needs."""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

from mm_test_adapters import device_adapter_path

from livetrack.acquire.micromanager.mmcore import find_micromanager
from livetrack.core.settings import MAX_FILE_BYTES
from livetrack.errors import ConfigurationError

DEVICE_INTERFACE_VERSION = 75
"""The version that the pinned pymmcore requires of every adapter."""
_COMPATIBLE_BUILD_DATES = "2026-02-26 to 2026-10-14"
"""From the first nightly build with that version to the date of the pinned test adapters."""
_ADAPTER_FILE_PATTERN = re.compile(r"(?:lib)?mmgr_dal_(.+?)(?:\.dll|\.so\.0|\.so|\.dylib)?")


def get_bundled_directory() -> Path:
    """Return the directory of the demonstration adapters that are installed with livetrack."""
    return Path(device_adapter_path())


def find_adapter_directory(config_path: Path) -> Path:
    """Return the first compatible installation with the most adapters that a `.cfg` loads.

    Raises:
        ConfigurationError: Only an installation with another interface version has them all.
    """
    required_names = _read_adapter_names(config_path)
    installations = _list_installations(config_path.parent)
    missing_counts = {
        directory: len(required_names - _list_adapters(directory).keys())
        for directory in installations
    }
    installations.sort(key=missing_counts.__getitem__)
    selected = next(
        (
            path
            for path in installations
            if _read_interface_version(path) == DEVICE_INTERFACE_VERSION
        ),
        get_bundled_directory(),
    )
    if missing_counts.get(selected, 0) > missing_counts[installations[0]]:
        check_interface_version(installations[0])
    return selected


def check_interface_version(directory: Path) -> None:
    """Raise `ConfigurationError` if a directory's adapters have another interface version."""
    if (version := _read_interface_version(directory)) not in (None, DEVICE_INTERFACE_VERSION):
        raise ConfigurationError(
            f"The Micro-Manager in {directory} has device interface {version}, but livetrack "
            f"requires {DEVICE_INTERFACE_VERSION}; install a nightly build dated "
            f"{_COMPATIBLE_BUILD_DATES} from micro-manager.org, in another directory to keep this "
            "one."
        )


def _list_installations(config_directory: Path) -> list[Path]:
    """Return the candidate directories, most preferred first."""
    directories = [Path(path) for path in find_micromanager(return_first=False)]
    # pymmcore-plus assumes drive C, and ranks the bundled adapters above Program Files.
    if program_files := os.environ.get("PROGRAMFILES"):
        matches = Path(program_files).glob("micro-manager*", case_sensitive=False)
        directories += sorted(matches, reverse=True)
    directories.append(config_directory)
    bundled = get_bundled_directory()
    return [path for path in directories if path.resolve() != bundled.resolve()] + [bundled]


def _read_adapter_names(config_path: Path) -> set[str]:
    """Return the lowercase names of a file's adapters; none if it is unreadable."""
    with suppress(OSError, ValueError), config_path.open(encoding="latin-1") as file:
        text = file.read(10 * MAX_FILE_BYTES).lower()
        return set(re.findall(r"^device,[^,\n]*,([^,\n]+),", text, re.MULTILINE))
    return set()


def _list_adapters(directory: Path) -> dict[str, Path]:
    """Return the library files of a directory, by lowercase adapter name."""
    return {
        match[1].lower(): path
        for path in sorted(directory.glob("*mmgr_dal_*"))
        if (match := _ADAPTER_FILE_PATTERN.fullmatch(path.name))
    }


def _read_interface_version(directory: Path) -> int | None:
    """Return the interface version of a directory's adapters, or None if none can be loaded."""
    adapters = _list_adapters(directory)
    # A vendor's adapter also loads the vendor's driver, so try one without a driver first.
    for name in sorted(adapters, key=lambda name: name not in ("democamera", "utilities")):
        with suppress(OSError, AttributeError):
            return int(ctypes.CDLL(str(adapters[name].absolute())).GetDeviceInterfaceVersion())
    return None
