import json
import shutil
import subprocess
import sys
import unicodedata

import pandas as pd
import pytest

from livetrack.analysis.jobs import Job, ReadOptions
from livetrack.analysis.samples import find_samples
from livetrack.errors import InputError
from livetrack.pipeline.preset import load_preset
from tests.support.clips import write_clip

MULLER = unicodedata.normalize("NFD", "Müller, J")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.tif")


def copy_clips(tmp_path, clip, *names):
    for name in names:
        (path := tmp_path / "day" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, path)


def find_test_samples(tmp_path, sheet=None):
    preset = load_preset("human", ["sample.dilution=2", "sample.replicates=2"])
    if sheet is not None:
        (tmp_path / "sheet.csv").write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
    return find_samples(
        tmp_path / "day",
        tmp_path / "out",
        lambda path, directory: Job(path, directory, preset, ReadOptions()),
        None if sheet is None else tmp_path / "sheet.csv",
    )


def get_output_layout(samples):
    return {
        sample.output_directory.name: [job.folder.name for job in sample.jobs] for sample in samples
    }


def test_each_directory_and_top_level_recording_is_a_sample(tmp_path, clip):
    copy_clips(tmp_path, clip, "A/f10.tif", "A/f2.tif", "1.5h/x/f.tif", "B.tif", "B.tiff")
    samples = find_test_samples(tmp_path)
    assert get_output_layout(samples) == {
        "B_1": ["B"],
        "B_2": ["B"],
        "1.5h": ["x_f"],
        "A": ["f2", "f10"],
    }
    assert [sample.preset.sample.name for sample in samples] == ["B", "B", "1.5h", "A"]
    assert {job.preset.sample.replicates for sample in samples for job in sample.jobs} == {1}


@pytest.mark.parametrize(
    "sheet",
    [
        'name,files,volume_ml,dilution\n"Müller, J",,3.2,5\n../P1,p1_*,,\n',
        "\ufeffName;Files;Volume mL; Dilution;\r\n;;;;\r\nMüller, J ;;3,2;5;\r\n../P1;P1_*\r\n",
        "name\tfiles\tvolume_ml\tdilution\nMüller, J\t\t3,2\t5\n../P1\tP1_*\n",
        "sep=;\nname;files;volume_ml;dilution\nMüller, J;;3,2;5\n../P1;P1_*\n",
        'Samples of Monday,,,\n\nname,files,volume_ml,dilution\n"Müller, J",,3.2,5\n../P1,P1_*\n',
        'name,files,volume_ml,dilution,Remarks\n"Müller, J",,3.2,5,viscous\n../P1,P1_*,,,\n',
    ],
)
def test_sheet_assigns_details_and_files_in_any_dialect(tmp_path, clip, sheet):
    copy_clips(tmp_path, clip, f"{MULLER}/a.tif", "P1_a.tif", "P1_b.tif")
    first, second = samples = find_test_samples(tmp_path, sheet)
    assert get_output_layout(samples) == {"Müller, J": ["a"], "_P1": ["P1_a", "P1_b"]}
    assert (first.preset.sample.volume_ml, first.preset.sample.dilution) == (3.2, 5)
    assert (second.preset.sample.volume_ml, second.preset.sample.dilution) == (None, 2)


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("", "no column of names"),
        ("name\nP1\n", "no row for .*P10"),
        ("name\nP1\nP10\n7\n", "line 4: .* no recording of '7'"),
        ("name,files\nP1,P1*\nP10,\n", "line 3: .* already belongs to 'P1'"),
        ("name,dilutoin\nP1,5\nP10,5\n", "unknown column 'dilutoin'"),
        ("name,dilution,dilution\nP1,5,2\nP10,5,2\n", "twice"),
        ("name,volume_ml\nP1,3,2\nP10,3\n", "line 2 has a value under no heading"),
        ("name,dilution\nP1,5\nP10,1:5\n", "line 3: sample.dilution"),
        ('name,dilution\nP1,"1,000"\nP10,1\n', "line 2: sample.dilution"),
        ("name;dilution\nP1;1.000\nP10;1\n", "line 2: .* thousands"),
        ("name\tdilution\nP1\t1,000\nP10\t1\n", "line 2: .* thousands"),
        ("Title\nname,dilution\nP1,5\nP10,1:5\n", "line 4: sample.dilution"),
        ("name,dilution\nP1,5\n,5\n", "line 3 has no name"),
        ("name\nMüller\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_invalid_or_ambiguous_sheet_is_rejected(tmp_path, clip, sheet, message):
    copy_clips(tmp_path, clip, "P1/a.tif", "P10/a.tif")
    with pytest.raises(InputError, match=message):
        find_test_samples(tmp_path, sheet)


def test_sheet_normalizes_whitespace_and_matches_brackets_literally(tmp_path, clip):
    copy_clips(tmp_path, clip, "A 7/a.tif", "P[1] a.tif", "P1 a.tif")
    samples = find_test_samples(tmp_path, "name,files\nA\xa0 7,\nP,P[1]*\nQ,P1*\n")
    assert list(get_output_layout(samples).values()) == [["a"], ["P[1] a"], ["P1 a"]]


def test_sheet_name_matching_two_entries_is_rejected(tmp_path, clip):
    copy_clips(tmp_path, clip, "B.tif", "b/1.tif")
    with pytest.raises(InputError, match=r"could be B\.tif or b"):
        find_test_samples(tmp_path, "name\nB\n")


def test_cli_compares_samples_and_omits_values_of_failed_sample(tmp_path, clip):
    copy_clips(tmp_path, clip, "A/1.tif", "A/2.tif", "B/1.tif", "C/1.tif", "C/2.tif")
    (tmp_path / "day/C/2.tif").write_bytes(clip.read_bytes()[:5000])
    (tmp_path / "sheet.csv").write_text("name,dilution\nA,1\nB,5\nC,1\n")
    options = "--fps=60", "--um-per-px=0.5", "--out=out", "--set=chamber.name=makler"
    command = [sys.executable, "-m", "livetrack", "analyze", "day", "--sheet=sheet.csv", *options]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    a, b, c = pd.read_csv(tmp_path / "out/comparison.csv").itertuples()
    assert [(row.folder, row.status) for row in (a, c)] == [("A", "done"), ("C", "failed")]
    assert a.cells_counted == pytest.approx(2 * b.cells_counted, abs=1e-3)
    assert b.concentration_million_ml == pytest.approx(5 * a.concentration_million_ml, abs=1e-3)
    assert pd.isna(c.motile_pct)
    assert not json.loads((tmp_path / "out/C/summary.json").read_text())["complete"]
