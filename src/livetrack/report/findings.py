"""The report sections that analysers render from their findings."""

from markupsafe import Markup

from livetrack.core.entry_points import load_entry_point, wrap_plugin_errors
from livetrack.errors import InputError, replace_parameter_names
from livetrack.store.results import ResultsReader
from livetrack.store.tables.findings import get_findings_file_names


def render_analyser_sections(results: ResultsReader) -> list[Markup]:
    """Render a section for each analyser with findings, or a note if it is missing or fails."""
    sections = []
    for name in results.summary["preset"].get("analysers", ()):
        if not (results.directory / get_findings_file_names(name)[0]).exists():
            continue
        try:
            with wrap_plugin_errors("analyser", name):
                sections.append(Markup(load_entry_point("analyser", name).report(results, name)))
        except InputError as error:
            reason = replace_parameter_names(str(error), {})
            sections.append(Markup('<p class="note">A section is missing. {}</p>').format(reason))
    return [section for section in sections if section]
