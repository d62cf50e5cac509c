import shutil

import pytest

from livetrack import lab
from tests.support.clips import write_clip
from tests.support.datasets import read_csv_rows
from tests.support.samples import capture_sample

READING = "--fps", 60, "--um-per-px", 0.5, "--operator", "AB"


def test_add_queries_implausible_values_and_repeated_names(tmp_path, cli):
    (tmp_path / "videos").mkdir()
    second = shutil.copy(
        clip := write_clip(tmp_path / "videos" / "A.tif"), tmp_path / "videos/B.tif"
    )
    command = "samples", "add", "results", "A", clip, "--second", second, *READING
    command += "--detail", "temperature_c=370", "--detail", "subject_id=007"
    refused = cli(*command)
    assert (refused.returncode, "Temperature is 370 °C" in refused.stderr) == (1, True)
    assert "A, revision 1: " in cli(*command, "--confirm").stdout

    batch = cli("samples", "batch", "results", "videos", *READING)
    assert (batch.returncode, "already named “A”" in batch.stderr) == (1, True)
    assert len(cli("samples", "list", "results").stdout.splitlines()) == 2
    cli("samples", "list", "results", "--subject", "007", "--out", "rows.csv")
    [row] = read_csv_rows(tmp_path / "rows.csv")
    assert (row["name"], row["replicates_agree"]) == ("A", "true")


def test_edit_compare_analyze_and_delete(tmp_path, cli):
    sample = capture_sample(tmp_path / "results", [(0, 1), (0, 0)], volume_ml=35, ph=7)
    edit = "samples", "edit", sample.directory, "--operator", "CD"
    assert "usually" in cli(*edit, "--detail", "ph=12").stderr
    assert "unknown key 'phh'" in cli(*edit, "--detail", "phh=").stderr
    assert "no field 9" in cli(*edit, "--discard", 9).stderr
    assert "330,000/mL" in cli(*edit, "--detail", "ph=").stdout
    assert "CD  pH: 7 to no entry" in cli("samples", "show", sample.directory).stdout

    analysed = cli("analyze", sample.directory, "--out", "copy", "--set", "chamber.name=leja100")
    assert "65,000/mL (11,000 to 370,000)" in analysed.stdout
    assert "? Volume is 35 mL" in analysed.stdout
    assert lab.load_sample(sample.directory).revision == 2
    compared = cli("samples", "compare", sample.directory, "copy", "--mode", "preparation")
    assert "20.0%" in compared.stdout

    assert not cli("samples", "delete", sample.directory, "--operator", "CD", "--yes").returncode
    assert not list((tmp_path / "results").rglob("*.json"))


@pytest.mark.parametrize("arguments", [("list", "absent"), ("show", "absent"), ("chart", ".", "L")])
def test_missing_input_is_one_line(arguments, cli, tmp_path):
    result = cli("samples", *arguments)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert not (tmp_path / "absent").exists()
