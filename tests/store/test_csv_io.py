import numpy as np
import pytest

from livetrack.store.csv_io import TableFormatError, open_table


def read_depths(path, content):
    path.write_bytes(content)
    with open_table(path, lambda names: "name" in names) as table:
        return table.read_columns(["depth_um"], ["name"])


@pytest.mark.parametrize(
    "content",
    [
        b"name,depth_um\na,2.5\nb,\n",
        b"\xef\xbb\xbfName;Depth um\r\na;2,5\r\n;\r\nb;;\r\n",
        b"sep=|\nname|depth_um|remarks\na|2.5\nb||x\n",
        b"Samples, Monday\n\nname\tdepth_um\na\t2.5\nb\t\n",
    ],
    ids=["plain", "decimal comma", "sep line", "title row"],
)
def test_read_columns_parses_spreadsheet_dialects(tmp_path, content):
    columns = read_depths(tmp_path / "table.csv", content)
    assert columns["name"].tolist() == ["a", "b"]
    np.testing.assert_array_equal(columns["depth_um"], [2.5, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"label;depth_um\na;1\n", "no column name"),
        (b"Title\nname,depth_um\na,1\nb,deep\n", "line 4 has 'deep' in column depth_um"),
        (b"name,depth_um\na,2,5\n", "line 2 has 3 values"),
        (b"name;depth_um\n" + b"a;2,5\n" * 25_000 + b"b;1.000\n", "line 25,002 .* both commas"),
        ("name,depth_um\nü,1\n".encode("cp1252"), "UTF-8"),
    ],
    ids=["missing column", "not a number", "long row", "mixed separators", "code page"],
)
def test_read_columns_locates_malformed_input(tmp_path, content, message):
    with pytest.raises(TableFormatError, match=message):
        read_depths(tmp_path / "table.csv", content)


def test_iter_records_preserves_names_and_spaces_in_livetrack_tables(tmp_path):
    (path := tmp_path / "table.csv").write_text("id,Mean GFP\n1, a\n")
    with open_table(path) as table:
        assert list(table.iter_records()) == [{"id": "1", "Mean GFP": " a"}]
