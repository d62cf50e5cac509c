"""Saving of a page as HTML or PDF, which have the same source."""

from collections.abc import Mapping
from pathlib import Path

from livetrack.errors import ConfigurationError
from livetrack.report.letterhead import load_letterhead
from livetrack.report.templates import get_template
from livetrack.store.files import open_atomic, wrap_write_errors
from livetrack.store.summary import RESEARCH_USE_NOTICE


def save_document(
    template_name: str, values: Mapping[str, object], directory: Path, path: Path
) -> Path:
    """Render a template under the letterhead of `directory`, save it and return `path`."""
    html = get_template(template_name).render(
        values, letterhead=load_letterhead(directory), notice=RESEARCH_USE_NOTICE
    )
    return save_page(html, path)


def save_page(html: str, path: Path) -> Path:
    """Write or replace a .pdf or .html file, according to the suffix of `path`, and return it."""
    if (suffix := path.suffix.lower()) == ".pdf":
        from livetrack.report.pdf import convert_to_pdf

        content = convert_to_pdf(html)
    elif suffix in (".html", ".htm"):
        content = html.encode(errors="replace")
    else:
        raise ConfigurationError(f"Cannot save a report as {path.name}. Name it .pdf or .html.")
    with wrap_write_errors(path.parent), open_atomic(path) as file:
        file.write(content)
    return path
