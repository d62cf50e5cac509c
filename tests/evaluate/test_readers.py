import numpy as np
import pytest

from livetrack.errors import InputError
from livetrack.evaluate.readers import read_points, read_summary, read_truth

HEADER = b"frame,track_id,x_px,y_px\n"


def test_read_truth_converts_visem_labels_to_pixels_in_frame_order(tmp_path):
    labels = tmp_path / "labels_ftid"
    labels.mkdir()
    (labels / "11_frame_10_with_ftid.txt").write_text("ckz3 0 0.5 0.25 0.02 0.03\n")
    (labels / "11_frame_2_with_ftid.txt").write_text("ckz3 0 0.25 0.5 .02 .03\nckz9 1 1 1 .1 .1\n")
    (labels / "11_frame_3_with_ftid.txt").write_text("")
    truth = read_truth(tmp_path)
    assert list(truth.frame) == [2, 2, 10]
    assert list(truth.id) == ["ckz3", "ckz9", "ckz3"]
    assert list(truth.is_sperm) == [True, False, True]
    np.testing.assert_array_equal(truth.xy_px, [(160, 240), (640, 480), (320, 120)])
    assert truth.boxes


def test_read_points_accepts_spreadsheet_dialects(tmp_path):
    path = tmp_path / "points.csv"
    path.write_bytes(b'\xef\xbb\xbfy_px,frame,"track_id",x_px\r\n2.5,0,"a",1\r\n,,,\r\n')
    assert read_points(path).xy_px.tolist() == [[1, 2.5]]
    path.write_bytes(b"sep=;\nframe;track_id;x_px;y_px\n0;a;1;2,5\n")
    assert read_points(path).xy_px.tolist() == [[1, 2.5]]
    path.write_bytes(HEADER)
    assert len(read_points(path)) == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no column frame"),
        (b"frame;track_id;x_px;y_px\n0;1;2,5;3.5\n", "commas"),
        (b"\xff\xfe\x00f", "UTF-8"),
        (HEADER + b"0,1,2\n", "does not fit"),
        (HEADER + b"0,1,left,3\n", "column x_px"),
        (HEADER + b"0,1,,3\n", "not a number"),
        (HEADER + b"0.5,1,2,3\n", "whole numbers"),
        (HEADER + b"1e18,1,2,3\n", "whole numbers"),
        (HEADER + b"4,1,2,3\n4,1,5,6\n", "Track 1 is in frame 4"),
    ],
)
def test_read_points_names_file_and_cause_for_invalid_table(tmp_path, content, message):
    path = tmp_path / "points.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"points\.csv.*{message}"):
        read_points(path)


def test_readers_name_missing_or_malformed_file(tmp_path):
    with pytest.raises(InputError, match="labels_ftid"):
        read_truth(tmp_path)
    with pytest.raises(InputError, match="Cannot read"):
        read_truth(tmp_path / "none.csv")
    (tmp_path / "summary.json").write_text('{"frames": ')
    with pytest.raises(InputError, match=r"summary\.json"):
        read_summary(tmp_path / "summary.json")
