import re
import shutil
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from livetrack.analysis import analyze
from livetrack.errors import InputError
from livetrack.motility.grades import GRADES, SCHEME_GRADES
from livetrack.palette import GRADE_COLOURS, GRADE_LABELS
from livetrack.pipeline.preset import load_preset
from livetrack.report import write_report
from livetrack.report.charts import plot_distributions
from livetrack.report.svg import PLOT_HEIGHT, PlotAxis
from livetrack.report.track_rows import TrackRow
from livetrack.simulate.export import write_simulation
from livetrack.simulate.scene import Scene
from livetrack.store.results import ResultsReader
from tests.support.clips import SCALE, write_clip

NAME = "<script>alert(1)</script> & {{ 7 }} é"


class ParsedReport(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed((directory / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split("</style>")[-1].split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}" if self.cdata_elem is None else ""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    details = [f"sample.name={NAME}", f"sample.operator={NAME}", "chamber.name=makler"]
    analyze(
        write_clip(directory / "a.tif"),
        directory / "out",
        preset=load_preset("human", details),
        **SCALE,
    )
    return directory / "out"


def test_report_shows_summary_values(output_directory):
    summary, text = ResultsReader(output_directory).summary, ParsedReport(output_directory).text
    low, high = summary["ci95"]["progressive_pct"]
    assert f"Progressive {summary['progressive_pct']:.0f} % {low:.0f} to {high:.0f} 30%" in text
    assert f"Concentration {summary['concentration_million_ml']:.1f} million/mL" in text
    for expected in "Makler, 10 µm deep", summary["flags"][0]["message"], summary["notice"]:
        assert expected in text
    assert f"livetrack {summary['livetrack']}" in text
    assert "Rapid from 25 µm/s" in text


def test_report_escapes_names_and_loads_no_external_resource(output_directory):
    page = ParsedReport(output_directory)
    assert f"Operator {NAME}" in page.text
    assert "script" not in dict(page.tags)
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("href", "src")]
    assert [link[:15] for link in links] == ["data:image/png;"]


def test_report_draws_dots_at_cell_positions_in_grade_colours(output_directory):
    frame = ResultsReader(output_directory).summary["pictures"][0]["frame"]
    grades = pd.read_csv(output_directory / "tracks.csv")[["track_id", "grade"]]
    heads = (
        pd.read_csv(output_directory / "points.csv")
        .query(f"frame == {frame}")
        .merge(grades)
        .dropna()
    )
    paths = [tag for name, tag in ParsedReport(output_directory).tags if name == "path"]
    assert len(heads) > 3
    for head in heads.itertuples():
        commands = "".join(p["d"] for p in paths if p.get("stroke") == GRADE_COLOURS[head.grade])
        assert f"M{head.x_px:.1f} {head.y_px:.1f}h0" in commands


def test_histogram_weights_tracks_by_time_in_view():
    row = dict.fromkeys(("vap_um_s", "vsl_um_s", "lin", "alh_um", "bcf_hz"), "")
    row |= {"motility": "progressive"}
    slow = TrackRow(row | {"grade": "b", "vcl_um_s": "21"}, 0.6)
    fast = [TrackRow(row | {"grade": "a", "vcl_um_s": "99"}, 0.1)] * 4
    immotile = TrackRow(row | {"grade": "d", "vcl_um_s": "1", "motility": "immotile"}, 5)
    (plot,) = plot_distributions([slow, *fast, immotile])
    tops = [float(re.findall(r"V([\d.-]+)", path.commands)[0]) for path in plot.paths]
    assert [plot.y.high * (1 - top / PLOT_HEIGHT) for top in tops] == pytest.approx(
        [40, 60], abs=0.1
    )


@given(st.floats(-1e6, 1e6), st.just(0.0) | st.floats(1e-3, 1e7))
def test_plot_axis_covers_range_with_few_ticks(low, span):
    axis = PlotAxis("", low, low + span)
    assert np.all(np.abs(axis.normalize_values(np.array([low, low + span])) - 0.5) < 0.5001)
    assert 3 <= len(axis.list_ticks()) <= 9


def test_report_explains_empty_result(tmp_path):
    tifffile.imwrite(tmp_path / "blank.tif", np.full((60, 64, 64), 90, np.uint8))
    analyze(tmp_path / "blank.tif", tmp_path, **SCALE)
    text = ParsedReport(tmp_path).text
    assert "No cells were found" in text
    assert "Total motility – 42% Not assessed" in text
    assert not re.search(r"\b(None|nan)\b", text)


def test_report_omits_grades_when_motility_is_disabled(tmp_path):
    preset = load_preset("human", ["motility.enabled=false", "chamber.name=makler"])
    summary = analyze(write_clip(tmp_path / "a.tif"), tmp_path / "out", preset=preset, **SCALE)
    assert summary["motile_pct"] is summary["concentration_million_ml"] is None
    assert (summary["fields"], summary["flags"], summary["reference"]) == ([], [], {})
    assert pd.read_csv(tmp_path / "out" / "tracks.csv").grade.isna().all()
    assert not re.search("Motil|Cells counted|WHO", ParsedReport(tmp_path / "out").text)


def test_report_plots_fluorescence_against_time_and_speed(tmp_path):
    scene = Scene(cells=6, debris=0, width_px=200, height_px=160, probe=True, optics="confocal")
    summary = analyze(write_simulation(scene, 2.5, tmp_path), tmp_path / "out", channel=0)
    page = ParsedReport(tmp_path / "out")
    *_, (name, statistics) = summary["fluorescence"].items()
    assert f"Fluorescence: {name}" in page.text
    assert f"Mean intensity {statistics['mean']:,.0f}" in page.text
    charts = {tag.get("aria-label") for _, tag in page.tags}
    assert {"Intensity by Time, s", "Intensity by VCL, µm/s"} <= charts


def test_report_memory_and_size_are_bounded_for_long_recording(
    output_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("livetrack.report.track_rows._MAX_TRACK_ROWS", 500)
    header, *tracks = (output_directory / "tracks.csv").read_text().splitlines(keepends=True)
    sizes = []
    for rows in 2000, 20_000:
        directory = shutil.copytree(output_directory, tmp_path / str(rows))
        (directory / "tracks.csv").write_text(header + "".join(tracks) * (rows // len(tracks)))
        with (directory / "points.csv").open("a") as points:
            points.writelines(
                f"{i},{i / 60:.6f},1,5.0,5.0,1,2.5,2.5\n" for i in range(999, 9000 + 5 * rows)
            )
        tracemalloc.start()
        page = write_report(directory)
        sizes.append((tracemalloc.get_traced_memory()[1], page.stat().st_size))
        tracemalloc.stop()
    assert sizes[1] == pytest.approx(sizes[0], rel=0.15)


def test_read_points_starts_at_any_time(output_directory):
    times_s = pd.read_csv(output_directory / "points.csv").t_s
    for start_s in -1, 0, 0.5, 0.51, times_s.max(), 9:
        assert (
            sum(map(len, ResultsReader(output_directory).read_points(start_s)))
            == (times_s >= start_s).sum()
        )


def test_write_report_rejects_missing_or_edited_results(output_directory, tmp_path):
    with pytest.raises(InputError, match="specify a results directory"):
        write_report(tmp_path)
    directory = shutil.copytree(output_directory, tmp_path / "edited")
    (directory / "tracks.csv").write_text(
        (output_directory / "tracks.csv").read_text().replace(",", ";")
    )
    with pytest.raises(InputError, match="not as livetrack wrote them"):
        write_report(directory)


def test_grade_colours_are_distinct_within_each_scheme():
    assert set(GRADE_COLOURS) == set(GRADE_LABELS) == set(GRADES)
    for codes in SCHEME_GRADES.values():
        assert len({GRADE_COLOURS[GRADES[code]] for code in (0, *codes)}) == len(codes) + 1
