import json
import shutil
import struct

import numpy as np
import pytest
import tifffile

from livetrack.acquire.files import list_positions, list_recordings
from tests.acquire.files.helpers import (
    assert_truncation_detected,
    generate_noise,
    read_error_message,
    read_recording,
)

IMAGES = generate_noise(64)


def write_stack_file(path, times_ms, first_index=0, position=0, file_names=()):
    """Write one file of a Micro-Manager stack, with a header that points to its index map."""
    summary = json.dumps({"MicroManagerVersion": "2.0", "Frames": 500, "ChNames": ["Phase"]})
    file_elements = "".join(
        f'<TiffData><UUID FileName="{name}"/></TiffData>' for name in file_names
    )
    with tifffile.TiffWriter(path) as tiff:
        tiff.filehandle.write(bytes(32) + summary.encode().ljust(96))
        for t, time_ms in enumerate(times_ms, first_index):
            tags = {"ElapsedTime-ms": time_ms, "PixelSizeUm": 0.65, "PositionName": f"P{position}"}
            tiff.write(
                IMAGES[t],
                description=f"<OME><Image><Pixels>{file_elements}</Pixels></Image></OME>",
                metadata=None,
                extratags=[(51123, "s", 0, json.dumps(tags))],
            )
    with tifffile.TiffFile(path, is_mmstack=False) as tiff:
        rows = [(0, 0, t, position, page.offset) for t, page in enumerate(tiff.pages, first_index)]
    data = bytearray(path.read_bytes())
    data[8:40] = struct.pack("<8I", 54773648, len(data), 483765892, 0, 99384722, 0, 2355492, 96)
    path.write_bytes(
        data + struct.pack("<2I", 3453623, len(rows)) + np.array(rows, "<u4").tobytes()
    )
    return path


def test_mmstack_returns_acquired_frames_after_early_stop(tmp_path):
    recording, pixels, times_s = read_recording(
        write_stack_file(tmp_path / "a_MMStack.ome.tif", [5, 25, 70, 95])
    )
    assert (recording.channels, recording.capture.um_per_px) == (("Phase",), 0.65)
    assert times_s == pytest.approx([0, 0.020, 0.065, 0.090])
    np.testing.assert_array_equal(pixels[:, 0], IMAGES[:4])


def test_mmstack_regularizes_times_of_burst_arrivals(tmp_path):
    arrivals_ms = [40 * (t // 4) + 0.1 * (t % 4) for t in range(64)]
    _, _, times_s = read_recording(write_stack_file(tmp_path / "a_MMStack.ome.tif", arrivals_ms))
    assert times_s == pytest.approx(np.arange(64) / 100, abs=1e-4)


def test_mmstack_requires_all_files_of_split_stack(tmp_path):
    names = ["a_MMStack.ome.tif", "a_MMStack_1.ome.tif"]
    first = write_stack_file(tmp_path / names[0], [0, 20, 40], file_names=names)
    second = write_stack_file(tmp_path / names[1], [60, 80], first_index=3, file_names=names)
    assert list_recordings(tmp_path) == [first]
    for path in (first, second, tmp_path):
        np.testing.assert_array_equal(read_recording(path)[1][:, 0], IMAGES[:5])
    second.unlink()
    assert "lacks a_MMStack_1.ome.tif" in read_error_message(first)


def test_mmstack_needs_no_position_with_one_file_per_position(tmp_path):
    paths = [
        write_stack_file(tmp_path / f"a_MMStack_P{p}.ome.tif", [0, 20 + p], position=p)
        for p in (0, 1)
    ]
    assert list_recordings(tmp_path) == paths
    assert list_positions(tmp_path) == ("P0", "P1")
    assert read_recording(paths[1])[2] == read_recording(tmp_path, position="P1")[2] == [0, 0.021]


def test_mmstack_rejects_truncated_file(tmp_path):
    assert_truncation_detected(write_stack_file(tmp_path / "a_MMStack.ome.tif", range(0, 200, 20)))


@pytest.mark.parametrize("name", ["NDTiff.index", "ndtiffv3.0_test_NDTiffStack.tif"])
def test_ndtiff_rejects_truncated_file(data, tmp_path, name):
    for path in (data / "formats/ndtiff/ndtiffv3.0_test").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    assert_truncation_detected(tmp_path / name, channel=0, um_per_px=0.5)
