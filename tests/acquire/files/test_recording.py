import sys

import numpy as np
import psutil
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from livetrack.acquire.files import list_positions, open_recording, read_image
from livetrack.errors import ConfigurationError, InputError
from tests.acquire.files.helpers import (
    generate_noise,
    read_error_message,
    read_recording,
    render_spot_clip,
    write_video,
)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.mp4", None, "No such file"),
        ("empty.mp4", b"", "is empty"),
        ("notes.mp4", b"Sample 12, second drop\n" * 200, "not a recording"),
        ("notes.txt", b"Sample 12, second drop\n" * 200, "not a recording"),
        ("notes.tif", b"Sample 12, second drop\n" * 200, "not a recording"),
        ("playlist.avi", b"ffconcat version 1.0\nfile clip.mp4\n", "not a recording"),
        ("header.tif", b"II*\0\x08\0\0\0", "damaged"),
        ("header.nd2", b"\xda\xce\xbe\x0a" + bytes(100), "damaged"),
        ("header.lif", b"\x70\0\0\0" + bytes(100), "damaged"),
        ("header.czi", b"ZISRAWFILE" + bytes(100), "damaged"),
    ],
)
def test_open_recording_reports_invalid_file_in_one_line(tmp_path, capfd, name, content, message):
    write_video(tmp_path / "clip.mp4", render_spot_clip(4))
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert message in read_error_message(tmp_path / name, fps=50, um_per_px=0.5)
    assert capfd.readouterr() == ("", "")


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=6))
def test_open_recording_reads_or_rejects_corrupted_tiff(tmp_path_factory, flips):
    path = tmp_path_factory.getbasetemp() / "flipped.tif"
    tifffile.imwrite(path, generate_noise(5), imagej=True, metadata={"axes": "TYX"})
    data = bytearray(path.read_bytes())
    for offset, value in flips:
        data[offset] = value
    path.write_bytes(data)
    try:
        frame_count = len(read_recording(path, fps=50, um_per_px=0.5)[1])
    except InputError:
        return
    assert frame_count == 5


def test_open_recording_requests_all_missing_calibration(tmp_path):
    tifffile.imwrite(path := tmp_path / "stack.tif", generate_noise(5))
    assert "frame rate or pixel size; specify `fps` and `um_per_px`" in read_error_message(path)
    assert "`fps`" not in read_error_message(path, fps=50)


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), 1e9])
@pytest.mark.parametrize("parameter", ["fps", "um_per_px"])
def test_open_recording_rejects_out_of_range_calibration(parameter, value):
    with pytest.raises(InputError, match=f"`{parameter}` .* is impossible"):
        open_recording("any.mp4", **{parameter: value})


def test_open_recording_rejects_oversize_frame(tmp_path):
    tifffile.imwrite(path := tmp_path / "huge.tif", np.zeros((2, 16, 20_000), np.uint8))
    assert "exceeds the limit" in read_error_message(path, fps=50, um_per_px=0.5)


def test_frames_restarts_on_each_call(tmp_path):
    path = write_video(tmp_path / "Müller 10.30 (2).mp4", render_spot_clip(6))
    with open_recording(path, um_per_px=0.5) as recording:
        next(recording.frames())
        assert [frame.index for frame in recording.frames()] == list(range(6))


def test_frames_rejects_negative_start(tmp_path):
    tifffile.imwrite(path := tmp_path / "stack.tif", generate_noise(5))
    with (
        open_recording(path, fps=50, um_per_px=0.5) as recording,
        pytest.raises(ConfigurationError, match="from frame -1: `start` must be at least 0"),
    ):
        recording.frames(-1)


def test_recording_closes_files_after_error_or_early_exit(tmp_path):
    tifffile.imwrite(stack := tmp_path / "stack.tif", generate_noise(5))
    read_error_message(stack)
    for path in (stack, write_video(tmp_path / "clip.mp4", render_spot_clip(6))):
        with open_recording(path, fps=50, um_per_px=0.5) as recording:
            frames = recording.frames()
            next(frames)
    assert not [f for f in psutil.Process().open_files() if f.path.startswith(str(tmp_path))]


def test_open_recording_selects_position_and_channel_by_name_or_index(tmp_path):
    images = generate_noise(2, 5, 2)
    with tifffile.TiffWriter(path := tmp_path / "wells.ome.tif") as tiff:
        for name, stack in zip(("left", "right"), images, strict=True):
            tiff.write(
                stack, metadata={"axes": "TCYX", "Name": name, "Channel": {"Name": ["1", "488"]}}
            )
    calibration = {"fps": 50, "um_per_px": 0.5}
    assert list_positions(path) == ("left", "right")
    assert "2 positions; choose `position` from 0 (left), 1 (right)" in read_error_message(
        path, **calibration
    )
    assert "no position 'top'" in read_error_message(path, position="top", **calibration)
    assert "`channel` from 0 (no. 1), 1 (488)" in read_error_message(
        path, position=0, **calibration
    )
    for position, channel in (("right", "488"), (1, 1), ("1", "1")):
        with open_recording(path, position=position, channel=channel, **calibration) as recording:
            frame = next(recording.frames())
        np.testing.assert_array_equal(frame.planes, images[1, 0])
        np.testing.assert_array_equal(frame.pixels, images[1, 0, 1])
    np.testing.assert_array_equal(read_image(path, position=0, channel=1), images[0, 0, 1])


def test_open_recording_names_extra_of_missing_reader(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "livetrack.acquire.files.nikon", raising=False)
    monkeypatch.setitem(sys.modules, "nd2", None)
    (path := tmp_path / "cells.nd2").write_bytes(b"\xda\xce\xbe\x0a" + bytes(100))
    assert (
        '(nd2) is not installed; install livetrack with its "formats" extra'
        in read_error_message(path)
    )
