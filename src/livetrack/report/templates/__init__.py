"""Jinja templates of the reports and of the TrackMate export. All values are escaped."""

import re
from datetime import datetime
from pathlib import Path, PureWindowsPath

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined, Template

from livetrack.motility.flags import format_cell_count, format_excluded_areas, format_excluded_times
from livetrack.report.number_format import format_concentration
from livetrack.report.responses import build_rose_path, list_mark_sections


def _format_number(value: float | None, format_spec: str, unit: str = "") -> str:
    return "–" if value is None else f"{value:{format_spec}}{unit}"


def _format_quantity(value: float | None, unit: str = "") -> str | None:
    return None if value is None else f"{value:,.10g}{unit}"


def _format_time(time: datetime | str) -> str:
    """Format a time in the zone in which it was recorded."""
    return f"{datetime.fromisoformat(time) if isinstance(time, str) else time:%Y-%m-%d %H:%M}"


def _escape_css_string(text: str) -> str:
    """Escape all but letters and digits, so that no text can end its string or the style sheet."""
    return re.sub(r"\W", lambda match: f"\\{ord(match[0]):x} ", text)


def _get_file_name(path: str) -> str:
    """Return the last component of a path from any system. Windows paths accept both slashes."""
    return PureWindowsPath(path).name or path


_environment = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    # Compiling the report template takes twenty times as long as rendering it.
    bytecode_cache=FileSystemBytecodeCache(),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters.update(
    number=_format_number,
    quantity=_format_quantity,
    concentration=format_concentration,
    time=_format_time,
    css_string=_escape_css_string,
    file_name=_get_file_name,
    cell_count=format_cell_count,
    excluded_areas=format_excluded_areas,
    excluded_times=format_excluded_times,
    mark_sections=list_mark_sections,
    rose_path=build_rose_path,
)
get_template = _environment.get_template


def load_template_file(path: Path) -> Template:
    """Compile a plugin's template, which may import the macros of figures.html."""
    return _environment.from_string(path.read_text(encoding="utf-8"))
