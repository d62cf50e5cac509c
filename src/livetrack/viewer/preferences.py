"""User settings that persist between sessions."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings

_MAX_RECENT_PATHS = 5


class Preferences:
    """JSON values in the user's settings file, or in the .ini file at `path`."""

    def __init__(self, path: Path | None = None) -> None:
        ini_format = QSettings.Format.IniFormat
        self._settings = (
            QSettings(str(path), ini_format)
            if path
            else QSettings(ini_format, QSettings.Scope.UserScope, "livetrack", "viewer")
        )

    @property
    def results_directory(self) -> Path:
        """Directory of the samples, analysed videos and runs."""
        return Path(self.get_value("results", str(Path.home() / "livetrack")))

    def get_value[Value](self, key: str, default: Value) -> Value:
        """Return the value of `key`, or `default` if it is missing or of another type."""
        with suppress(ValueError, TypeError):
            if isinstance(value := json.loads(str(self._settings.value(key))), type(default)):
                return value
        return default

    def set_value(self, key: str, value: Any) -> None:
        """Store a JSON-serialisable value and write the file."""
        self._settings.setValue(key, json.dumps(value))
        self._settings.sync()

    def set_entry(self, key: str, entry_name: str, value: Any) -> None:
        """Store one entry of the dictionary at `key`."""
        self.set_value(key, self.get_value(key, dict[str, Any]()) | {entry_name: value})

    def get_pixel_sizes(self, camera_mode: str) -> dict[str, float]:
        """Return a camera mode's pixel sizes in µm by objective, most recently used first."""
        return dict(self.get_value("pixel_sizes", dict[str, Any]()).get(camera_mode, {}))

    def store_pixel_size(self, camera_mode: str, objective: str, um_per_px: float) -> None:
        """Store an objective's pixel size, and mark the objective as the most recently used."""
        sizes = self.get_pixel_sizes(camera_mode)
        sizes.pop(objective, None)
        self.set_entry("pixel_sizes", camera_mode, {objective: um_per_px} | sizes)

    def get_recent_paths(self) -> list[Path]:
        """Return the recently opened paths, newest first."""
        return [Path(name) for name in self.get_value("recent", list[str]())]

    def add_recent_path(self, path: Path, key: str = "recent") -> None:
        """Move `path` to the front of the list at `key`, by default the recently opened paths."""
        names = dict.fromkeys([str(path.absolute()), *self.get_value(key, list[str]())])
        self.set_value(key, list(names)[:_MAX_RECENT_PATHS])
