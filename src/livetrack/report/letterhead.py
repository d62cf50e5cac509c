"""A laboratory's letterhead, which applies to every report below the directory that stores it."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tomli_w
from pydantic import Field

from livetrack.core.settings import Settings, read_toml, validate_settings
from livetrack.errors import FileFormatError
from livetrack.store.files import open_atomic, wrap_write_errors
from livetrack.store.permissions import create_private_directory

LETTERHEAD_FILE_NAME = "letterhead.toml"

_LOGO_FILE_NAME = "letterhead.png"
_MAX_LOGO_SIZE_PX = 900, 300
_MAX_PARENT_COUNT = 6


class _StoredLetterhead(Settings):
    """The keys of letterhead.toml."""

    name: str = Field("", max_length=200)
    address: str = Field("", max_length=600)
    logo: str | None = None
    paper: Literal["A4", "letter"] = "A4"


@dataclass(frozen=True, slots=True)
class Letterhead:
    """The heading of a laboratory's reports, and their paper size."""

    name: str = ""
    address: str = ""
    """May have several lines."""
    logo: Path | None = None
    """A raster image, such as PNG or JPEG."""
    paper: Literal["A4", "letter"] = "A4"

    def encode_logo(self) -> str | None:
        """Return the logo as a data URL."""
        if self.logo is None:
            return None
        return f"data:image/png;base64,{base64.b64encode(_read_logo(self.logo)).decode()}"


def load_letterhead(directory: Path) -> Letterhead:
    """Read the letterhead of a directory or of its nearest parent; an empty one if none has one."""
    directory = directory.resolve()
    for candidate in directory, *directory.parents[:_MAX_PARENT_COUNT]:
        if (path := candidate / LETTERHEAD_FILE_NAME).exists():
            stored = validate_settings(_StoredLetterhead, read_toml(path), path)
            logo = candidate / stored.logo if stored.logo else None
            return Letterhead(stored.name, stored.address, logo, stored.paper)
    return Letterhead()


def save_letterhead(directory: Path, letterhead: Letterhead) -> Path:
    """Store a letterhead and a copy of its logo in `directory`, and return the file's path."""
    values = {"name": letterhead.name, "address": letterhead.address, "paper": letterhead.paper}
    validate_settings(_StoredLetterhead, values, "Letterhead")
    png = _read_logo(letterhead.logo) if letterhead.logo else None
    path = directory / LETTERHEAD_FILE_NAME
    with wrap_write_errors(directory):
        create_private_directory(directory)
        if png is not None:
            values["logo"] = _LOGO_FILE_NAME
            with open_atomic(directory / _LOGO_FILE_NAME) as file:
                file.write(png)
        with open_atomic(path) as file:
            tomli_w.dump(values, file, multiline_strings=True)
    return path


def _read_logo(path: Path) -> bytes:
    """Return an image as a PNG file that is no larger than a print needs."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            logo = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise FileFormatError(
            f"Cannot read the logo {path}. Choose a PNG or JPEG image for the letterhead."
        ) from error
    logo.thumbnail(_MAX_LOGO_SIZE_PX)
    logo.save(png := io.BytesIO(), "PNG")
    return png.getvalue()
