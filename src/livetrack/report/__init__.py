"""A self-contained report of a results directory, as HTML or PDF."""

from pathlib import Path

from livetrack.core.summary import Summary
from livetrack.errors import FileFormatError
from livetrack.palette import CANDIDATE_COLOUR, GRADE_COLOURS, GRADE_LABELS
from livetrack.report import charts
from livetrack.report.documents import save_page
from livetrack.report.findings import render_analyser_sections
from livetrack.report.first_page import build_first_page_values
from livetrack.report.templates import get_template
from livetrack.report.track_rows import TrackRow, sample_track_rows
from livetrack.report.trajectories import FieldFigure, build_field_figures
from livetrack.store.centrelines import FLAGELLA_FILE_NAME
from livetrack.store.result_files import REPORT_FILE_NAME
from livetrack.store.result_update import recover_results
from livetrack.store.results import ResultsReader
from livetrack.store.tables.tables import SUMMARY_FILE_NAME

_MAX_FIELD_FIGURES = 6
_MAX_CHANNELS = 8


def write_report(folder: Path | str, *, recordings_directory: Path | None = None) -> Path:
    """Write or replace the report of a recording or a pooled sample, and return its path.

    Args:
        folder: The results directory.
        recordings_directory: Parent of a pooled sample's result directories, by default `folder`.
    """
    results = ResultsReader(folder)
    with results.wrap_read_errors():
        html = _render_page(results, recordings_directory or results.directory)
    return save_page(html, results.directory / REPORT_FILE_NAME)


def save_report(directory: Path | str, path: Path | str) -> Path:
    """Write the report of a results directory to a .pdf or .html file, and return its path.

    The results of still images have no tables to render, so their report.html is converted.
    """
    directory = Path(directory)
    recover_results(directory)
    page_path = directory / REPORT_FILE_NAME
    if page_path.exists() and not (directory / SUMMARY_FILE_NAME).exists():
        try:
            html = page_path.read_text("utf-8", errors="replace")
        except OSError as error:
            raise FileFormatError(f"Cannot read {page_path}: {error.strerror}.") from error
    else:
        results = ResultsReader(directory)
        with results.wrap_read_errors():
            html = _render_page(results, directory)
    return save_page(html, Path(path))


def _open_recordings(summary: Summary, directory: Path) -> list[ResultsReader]:
    """Open the parts of a pooled summary. Those of a sample list only the fields that it counts."""
    recordings = {name: ResultsReader(directory / name) for name in summary.get("folders", ())}
    if "record" not in summary:
        return list(recordings.values())
    for name, recording in recordings.items():
        fields = [entry for entry in summary["fields"] if entry["folder"] == name]
        recording.summary["fields"] = fields
        recording.summary["recording"] = fields[0]["recording"] or f"field {fields[0]['number']}"
    # Most fields of a low count are empty, and only the first few are drawn.
    return sorted(recordings.values(), key=lambda recording: not recording.summary["cells_counted"])


def _render_page(results: ResultsReader, recordings_directory: Path) -> str:
    summary = results.summary
    is_pooled = "recordings" in summary
    recordings = _open_recordings(summary, recordings_directory) if is_pooled else [results]
    field_figures: list[FieldFigure] = []
    track_rows: list[TrackRow] = []
    channels: list[charts.ChannelSeries] = []
    for recording in recordings:
        figures = build_field_figures(recording, _MAX_FIELD_FIGURES - len(field_figures))
        drawn_ids = {track_id for figure in figures for track_id in figure.track_ids}
        rows, grades = sample_track_rows(recording, drawn_ids, limit_fraction=1 / len(recordings))
        field_figures += [figure.build_grade_paths(grades) for figure in figures]
        track_rows += rows
        if len(channels) < _MAX_CHANNELS:
            channels += charts.plot_fluorescence(recording, rows)
    flagella = None
    if traced := [each for each in recordings if (each.directory / FLAGELLA_FILE_NAME).exists()]:
        # This imports SciPy's filters, which other reports do not need.
        from livetrack.report.flagella import build_flagella_section

        flagella = build_flagella_section(traced)
    return get_template("report.html").render(
        summary=summary,
        is_pooled=is_pooled,
        **build_first_page_values(results, recordings_directory),
        field_figures=field_figures,
        distributions=charts.plot_distributions(track_rows),
        time_courses=[] if is_pooled else charts.plot_time_course(results),
        channels=channels[:_MAX_CHANNELS],
        flagella=flagella,
        analyser_sections=[
            (recording, render_analyser_sections(recording))
            for recording in recordings[:_MAX_FIELD_FIGURES]
        ],
        candidates=[
            (entry, candidate)
            for recording in recordings
            for entry in recording.summary["fields"]
            for candidate in recording.summary.get("candidates", ())
            if candidate["field"] == entry["field"]
        ],
        candidate_colour=CANDIDATE_COLOUR,
        colours=GRADE_COLOURS,
        labels=GRADE_LABELS,
    )
