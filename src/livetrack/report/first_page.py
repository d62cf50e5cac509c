"""The template values for the report's signed page, its attached sections, log and method."""

from datetime import datetime
from pathlib import Path

from markupsafe import Markup

from livetrack.core.sample_summary import LogEntryValues
from livetrack.core.summary import Summary
from livetrack.motility.settings import ChamberSettings
from livetrack.report.letterhead import load_letterhead
from livetrack.report.method import ANIMAL_PRESET_NAMES, describe_scheme, list_method_settings
from livetrack.report.number_format import format_percentages, round_classes
from livetrack.report.results import (
    build_result_rows,
    describe_agreement,
    do_replicates_agree,
    get_applied_limits,
)
from livetrack.report.verdict import build_verdict
from livetrack.store.result_files import SAMPLE_RUN_MARKER_NAME
from livetrack.store.results import ResultsReader
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

_MAX_LOG_ENTRIES = 200
_CHAMBER_LABELS = {
    **dict.fromkeys(("leja10", "leja12", "leja20", "leja100"), "Leja"),
    "makler": "Makler",
    "microcell20": "MicroCell",
    "cellvu20": "Cell-VU",
    "neubauer": "Neubauer",
}


def build_first_page_values(results: ResultsReader, directory: Path) -> dict[str, object]:
    """Return the values of first_page.html and method.html.

    Args:
        results: The results, which may still be in a staging directory.
        directory: Where the results belong. It determines the letterhead.
    """
    summary = results.summary
    # The time of the results, so that a report has the same date whenever it is written.
    modified_s = (results.directory / SUMMARY_FILE_NAME).stat().st_mtime
    analysed_at = summary.get("analysed_at") or datetime.fromtimestamp(modified_s)
    log = summary.get("log", [])
    chamber = ChamberSettings(**summary["preset"]["chamber"])
    verdict = build_verdict(summary)
    return {
        "letterhead": load_letterhead(directory),
        "analysed_at": analysed_at,
        "issued_at": log[-1]["time"] if log else analysed_at,
        "depth_um": chamber.effective_depth_um,
        "chamber_name": _CHAMBER_LABELS.get((chamber.name or "").lower(), chamber.name),
        "species": _get_species(summary),
        "unsignable_reason": _get_unsignable_reason(summary, directory),
        "verdict": verdict if "record" in summary or verdict.level != "none" else None,
        "result_rows": build_result_rows(summary),
        "percentage_texts": format_percentages(summary, get_applied_limits(summary)),
        "scheme_description": describe_scheme(summary),
        "replicate_rows": [(entry, round_classes(entry, 100)) for entry in summary["replicates"]],
        "replicates_agree": do_replicates_agree(summary),
        "agreement_sentences": describe_agreement(summary),
        "attached_sections": [
            Markup((directory / Path(name).name).read_text("utf-8"))
            for attachment in summary.get("attachments", ())
            if (name := attachment["section_file"])
        ],
        "log_entries": _select_log_entries(log),
        "method_settings": list_method_settings(summary),
    }


def _get_species(summary: Summary) -> str | None:
    """Return the record's species, or the one that the preset implies, if any."""
    preset = summary["preset"]
    if species := summary.get("record", {}).get("species"):
        return str(species).capitalize()
    if preset["name"] in ANIMAL_PRESET_NAMES:
        return str(preset["name"]).capitalize()
    return "Human" if preset["name"] == "human" or preset["sample"]["reference"] != "none" else None


def _get_unsignable_reason(summary: Summary, directory: Path) -> str | None:
    if summary.get("revision") == 0:
        return "Preliminary: this sample has not been finished."
    # A run's staging directory is two levels below it.
    directories = directory, *directory.parents[:2]
    if "record" not in summary and any(
        (each / SAMPLE_RUN_MARKER_NAME).exists() for each in directories
    ):
        return "This is not the sample's report. It counts every field in view, captured or not."
    return None


def _select_log_entries(log: list[LogEntryValues]) -> list[LogEntryValues]:
    """Omit the routine captures before the first revision, which the table of fields shows."""
    entries = [
        entry for entry in log if entry["revision"] or not entry["change"].startswith("Captured")
    ]
    return entries[-_MAX_LOG_ENTRIES:]
