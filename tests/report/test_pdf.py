"""The signed page, its rounding, and the PDF."""

import os
import re
import shutil
from contextlib import closing
from pathlib import Path

import pypdfium2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from livetrack.errors import ConfigurationError, FileFormatError
from livetrack.pipeline.preset import load_preset
from livetrack.report import save_report, write_report
from livetrack.report.letterhead import Letterhead, load_letterhead, save_letterhead
from livetrack.report.method import describe_scheme
from livetrack.report.number_format import format_concentration, round_percentages
from livetrack.report.results import build_result_rows
from livetrack.report.verdict import build_verdict
from tests.motility.test_assessment import assess_fields, make_field
from tests.support.samples import capture_sample, change_record

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
NAME = 'Żółć Иван Ελένη "</style>\\'


def read_pages(path):
    with closing(pypdfium2.PdfDocument(path)) as document:
        return [" ".join(page.get_textpage().get_text_range().split()) for page in document]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("laboratory")
    Image.new("RGB", (2000, 500), "blue").save(directory / "logo.jpg")
    letterhead = Letterhead("Andrology & Co", "Street 1\nTown", directory / "logo.jpg", "letter")
    save_letterhead(directory, letterhead)
    (directory / "logo.jpg").unlink()
    details = {"volume_ml": 0.7, "minutes_since_collection": 95, "ph": 7.5, "subject_id": "P7"}
    details |= {"abstinence_days": 3, "viscosity": "normal", "comment": "Spilt."}
    return capture_sample(directory, [(50, 25)] * 3, [(25, 12)] * 6, name=NAME, **details)


def test_first_page_has_the_letterhead_every_limit_and_the_signatures(sample, tmp_path):
    first, *others = read_pages(save_report(sample.directory, tmp_path / "x.PDF"))
    for expected in (
        "Andrology & Co Street 1 Town",
        "Semen analysis report Revision 1",
        "Species Human",
        "Leja, 20 µm deep",
        "Volume 0.7 mL 1.4 mL Below",
        "pH 7.5 7.2 At or above",
        "16 million/mL At or above",
        "39 million Below",
        "42% At or above",
        "30% At or above",
        "Vitality – 54% Not assessed",
        "Normal forms – 4% Not assessed",
        "more than 60 min after collection",
        "The replicates disagree. Motility agrees",
        "Comment: Spilt.",
        "Checked by",
        "It is not a diagnostic device.",
    ):
        assert expected in first
    assert others
    for page in first, *others:
        assert f"{NAME} · P7 · revision 1" in page
        assert not re.search(r"\b[a-z]+_[a-z_]+\b(?!\.csv)", page)
    assert "Field 1:" in others[0]
    assert "Field 0" not in others[0]


def test_letterhead_sets_the_paper_size_and_is_validated(sample, tmp_path):
    with closing(pypdfium2.PdfDocument(save_report(sample.directory, tmp_path / "x.pdf"))) as pdf:
        assert pdf.get_page_size(0) == (612, 792)
    assert load_letterhead(tmp_path) == Letterhead()
    with pytest.raises(FileFormatError, match="logo"):
        save_letterhead(tmp_path, Letterhead(logo=tmp_path / "x.pdf"))


def test_saved_html_is_the_stored_report_and_other_suffixes_are_refused(sample, tmp_path):
    page = save_report(sample.directory, tmp_path / "x.html").read_text("utf-8")
    assert page == sample.report_path.read_text("utf-8")
    assert page.count("</style>") == 1
    with pytest.raises(ConfigurationError, match=r"\.pdf or \.html"):
        save_report(sample.directory, tmp_path / "x.docx")


def test_pdf_is_refused_if_no_font_has_a_character(tmp_path):
    sample = capture_sample(tmp_path, [(1, 1)], is_finished=False)
    [first, *_] = read_pages(save_report(sample.directory, tmp_path / "x.pdf"))
    assert "Preliminary" in first
    assert "Checked by" not in first
    change_record(sample, subject_id="é\U000effff")  # Unicode reserves it as a non-character.
    with pytest.raises(ConfigurationError, match="can print \U000effff"):
        save_report(sample.directory, tmp_path / "y.pdf")
    assert not (tmp_path / "y.pdf").exists()


def test_report_command_writes_a_pdf_with_the_date_of_the_results(tmp_path, cli):
    directory = shutil.copytree(FIXTURES / "analysis", tmp_path / "analysis")
    os.utime(directory / "summary.json", (1_700_000_000, 1_700_000_000))
    cli("report", directory, "--pdf", tmp_path / "x.pdf")
    assert "Analysed 2023-11-1" in read_pages(tmp_path / "x.pdf")[0]


def test_report_of_still_images_is_converted_without_reading_other_files(tmp_path):
    (tmp_path / "style.css").write_text("p::after { content: ' linked' }")
    link = f'<link rel="stylesheet" href="{(tmp_path / "style.css").as_uri()}">'
    (tmp_path / "report.html").write_text(f"{link}<p>Heads</p>")
    assert read_pages(save_report(tmp_path, tmp_path / "x.pdf")) == ["Heads"]


def test_report_rejects_an_empty_table_of_points(tmp_path):
    directory = shutil.copytree(FIXTURES / "analysis", tmp_path / "analysis")
    (directory / "points.csv").write_bytes(b"")
    with pytest.raises(FileFormatError, match=r"points\.csv is empty"):
        write_report(directory)


@given(st.lists(st.integers(0, 999), min_size=4, max_size=4).filter(any))
def test_rounded_percentages_add_up(counts):
    summary = assess_fields([make_field(**dict(zip("abcd", counts, strict=True)))])
    rounded = round_percentages(summary)
    a, b, c, d = (rounded[f"grade_{name}_pct"] for name in "abcd")
    assert [a, b, c, d] == pytest.approx(list(summary["grade_pct"].values()), abs=1)
    assert (a + b, c, d, a + b + c, a + b + c + d) == (
        rounded["progressive_pct"],
        rounded["non_progressive_pct"],
        rounded["immotile_pct"],
        rounded["motile_pct"],
        100,
    )


def test_rounding_never_contradicts_a_verdict():
    summary = assess_fields([make_field(a=418, d=582)], "chamber.depth_um=626.5")
    rows = {row.key: row for row in build_result_rows(summary)}
    assert (rows["motile_pct"].text, rows["immotile_pct"].text) == ("41.8%", "58.2%")
    assert rows["concentration_million_ml"].text == "15.96 million/mL"
    assert build_verdict(summary).text.startswith("Below the WHO 2021 limit: concentration, total")
    assert list(map(format_concentration, [0, 0.0434, 19.24])) == [
        "0/mL",
        "43,000/mL",
        "19.2 million/mL",
    ]


@pytest.mark.parametrize(
    ("name", "assignments", "expected"),
    [
        ("human", [], "WHO 2021"),
        ("bull", [], "a to d (progressive from 20 µm/s; rapid from 75 µm/s)"),
        (
            "human",
            ["motility.rapid_um_s=35"],
            "a to d (progressive from 5 µm/s; rapid from 35 µm/s)",
        ),
        ("human", ["motility.scheme=elia"], "Elia 2010"),
    ],
)
def test_scheme_is_named_only_with_its_published_thresholds(name, assignments, expected):
    preset = load_preset(name, assignments).model_dump()
    assert describe_scheme({"scheme": preset["motility"]["scheme"], "preset": preset}) == expected
