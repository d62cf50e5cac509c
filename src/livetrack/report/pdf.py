"""Conversion of livetrack's HTML pages to PDF, with PlutoPrint and without a display."""

import io
from contextlib import closing
from itertools import islice

from livetrack.errors import ConfigurationError

_MAX_LISTED_CHARACTERS = 10
_MISSING_GLYPH = "\N{REPLACEMENT CHARACTER}"
"""The text of the box that is drawn for a character that no font has."""


def convert_to_pdf(html: str) -> bytes:
    """Lay out a self-contained page. Text in any script uses the computer's installed fonts.

    Raises:
        ConfigurationError: No installed font has some character, which would print as a box.
    """
    pdf = _render_pdf(html)
    if _has_missing_glyph(pdf):
        characters = sorted({each for each in html if not each.isascii()} - {_MISSING_GLYPH})
        missing = (each for each in characters if _has_missing_glyph(_render_pdf(each)))
        if examples := " ".join(islice(missing, _MAX_LISTED_CHARACTERS)):
            raise ConfigurationError(
                f"No font on this computer can print {examples}. Install a font for that script, "
                "such as one of the Noto fonts, and start livetrack again."
            )
    return pdf


def _has_missing_glyph(pdf: bytes) -> bool:
    import pypdfium2

    with closing(pypdfium2.PdfDocument(pdf)) as document:
        return any(_MISSING_GLYPH in page.get_textpage().get_text_range() for page in document)


def _render_pdf(html: str) -> bytes:
    try:
        import plutoprint
    except ImportError as error:
        raise ConfigurationError(
            f"PDF output is not available on this computer ({error}). Print the HTML report from "
            "a browser."
        ) from error

    class EmbeddedResourceFetcher(plutoprint.ResourceFetcher):
        """Resolves only data URLs, so that a page cannot read a file or reach a network."""

        def fetch_url(self, url: str) -> plutoprint.ResourceData:
            if url.startswith("data:"):
                return plutoprint.default_resource_fetcher.fetch_url(url)
            return plutoprint.ResourceData(b"")

    book = plutoprint.Book()
    book.custom_resource_fetcher = EmbeddedResourceFetcher()
    book.load_html(html.encode(errors="replace").decode())
    book.write_to_pdf_stream(stream := io.BytesIO())
    return stream.getvalue()
