"""Tests of every sample file in the formats directory.

Expected values come from independent readers: ndstorage, readlif, pylibCZIrw, Pillow, OpenCV, and
the raw bytes of ND2 and CZI.
"""

import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tifffile

from livetrack.acquire.files import list_positions, list_recordings, open_recording, read_image
from livetrack.acquire.files.formats import read_file_positions
from tests.acquire.files.helpers import (
    assert_truncation_detected,
    read_error_message,
    read_recording,
)

CZI_FIXTURES = Path(__file__).with_name("czi")
MULTI_POSITION = "ome-tiff/181003_multi_pos_time_course_1_MMStack.ome.tif"
SWEEP = "lif/LeicaLASX_wavelength-sweep_example.lif"
NOT_TIME_SERIES = {
    ("czi/CD_s_1_t_3_c_2_z_5.czi", 0): "time 3, channel 2, depth 5, Y 170, X 240",
    ("czi/s_1_t_1_c_1_z_1.czi", 0): "one time point",
    (SWEEP, 0): "emission wavelength 20, Y 64, X 64",
    (SWEEP, 1): "excitation wavelength 15, Y 64, X 64",
    (SWEEP, 2): "time 2, emission wavelength 10, depth 11, Y 64, X 64",
    ("lif/xz-example.lif", 0): "time 20, channel 2, depth 128, X 128",
    ("lif/xz-example.lif", 1): "Y 23, channel 2, depth 128, X 128",
    ("lif/xz-example.lif", 2): "channel 2, depth 512, X 512",
    ("nd2/cluster.nd2", 0): "time 3, depth 10, channel 2, Y 31, X 38",
    ("ndtiff/ndtiff3.2_monochrome", 0): "time 8, depth 16, Y 64, X 64",
    ("ome-tiff/170918_tn_neutrophil_migration_wave.ome.tif", 0): "one time point",
}
# Side length, bit depth, and each channel's times in ms.
NDTIFFS = {
    "ndtiff/12_bit_pycromanager_mda": (64, 12, [0, 25, 50, 76], [13, 39, 61, 89]),
    "ndtiff/ndtiffv2.0_test": (32, 16, [0, 25, 49, 72, 95], [12, 37, 61, 84, 107]),
    "ndtiff/ndtiffv3.0_test": (32, 16, [0, 29, 3836, 3862, 3896], [12, 3780, 3850, 3881, 3909]),
}


@pytest.fixture
def formats_directory(data):
    return data / "formats"


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


def test_format_tests_cover_every_sample_recording(formats_directory):
    positions = {
        (path.relative_to(formats_directory).as_posix(), index)
        for path in list_recordings(formats_directory)
        for index in range(len(list_positions(path)))
    }
    series = [
        "avi/fluorescence_mjpeg.avi",
        "ome-tiff/time-series.ome.tif",
        MULTI_POSITION,
        *NDTIFFS,
    ]
    covered = {*NOT_TIME_SERIES, *((name, 0) for name in series), (MULTI_POSITION, 1)}
    single_image = ("ome-tiff/170918_tn_neutrophil_migration_wave.ome.tif", 0)
    assert positions == covered - {single_image}


@pytest.mark.parametrize(("name", "position"), NOT_TIME_SERIES)
def test_open_recording_lists_axes_of_non_time_series(formats_directory, name, position):
    message = read_error_message(formats_directory / name, position=position)
    assert "not a time series" in message
    assert NOT_TIME_SERIES[name, position] in message


def test_avi_reader_returns_frames_and_times(formats_directory):
    path = formats_directory / "avi/fluorescence_mjpeg.avi"
    assert "does not state its pixel size" in read_error_message(path)
    _, pixels, times_s = read_recording(path, um_per_px=0.5)
    assert pixels.shape == (60, 1, 384, 384)
    assert times_s == pytest.approx(np.arange(60) / 30)


@pytest.mark.parametrize("name", NDTIFFS)
def test_ndtiff_reader_returns_channels_and_times(formats_directory, name):
    side, bit_depth, *times_ms = NDTIFFS[name]
    assert "does not state its pixel size" in read_error_message(
        formats_directory / name, channel=0
    )
    with open_recording(formats_directory / name, channel="DAPI", um_per_px=0.5) as recording:
        frames = list(recording.frames())
    assert (recording.channels, recording.capture.bit_depth) == (("DAPI", "FITC"), bit_depth)
    assert recording.shape == (side, side)
    np.testing.assert_allclose([f.times_s for f in frames], np.transpose(times_ms) / 1000)
    assert {plane.sum() for f in frames for plane in f.planes} == {{64: 836464, 32: 3354816}[side]}


@pytest.mark.parametrize(
    ("position", "sums", "times_ms"),
    [
        ("Pos0", [582125680, 528153036], [1348, 5264, 45243]),
        ("Pos1", [529121874, 487611334], [1891, 5810, 45721]),
    ],
)
def test_mmstack_reader_returns_each_position(formats_directory, position, sums, times_ms):
    recording, pixels, times_s = read_recording(
        formats_directory / MULTI_POSITION, position=position
    )
    assert (pixels.shape, recording.capture.um_per_px) == ((10, 1, 256, 256), 5.2304)
    assert [pixels[0].sum(), pixels[-1].sum()] == sums
    assert np.take(times_s, [0, 1, -1]) == pytest.approx(np.subtract(times_ms, times_ms[0]) / 1000)


def test_ome_reader_offsets_signed_bytes(formats_directory):
    path = formats_directory / "ome-tiff/time-series.ome.tif"
    assert "does not state its frame rate or pixel size" in read_error_message(path)
    _, pixels, _ = read_recording(path, fps=10, um_per_px=0.5)
    assert pixels.shape == (7, 1, 167, 439)
    stored = tifffile.imread(path).astype(int)
    np.testing.assert_array_equal(pixels[:, 0], stored - 2 * stored[0].min())


def test_nd2_reader_returns_first_depth(formats_directory, exit_stack):
    stack = read_file_positions(formats_directory / "nd2/cluster.nd2", exit_stack)[0].open_series()
    assert stack.pixel_size_um == pytest.approx((0.16780898, 0.16780898))
    assert (stack.channels[0], stack.bit_depth) == ("5-FAM/pH 9.0", 12)
    assert [stack.read_time_s(t, 0) for t in range(3)] == pytest.approx(
        [0.4450835, 11.08618, 21.740178]
    )
    sums = [[stack.read_plane(t, c).sum() for c in (0, 1)] for t in range(3)]
    assert sums == [[243, 0], [326, 0], [406, 0]]


def test_czi_reader_returns_first_depth(formats_directory, exit_stack):
    stack = read_file_positions(formats_directory / "czi/CD_s_1_t_3_c_2_z_5.czi", exit_stack)[
        0
    ].open_series()
    assert stack.pixel_size_um == pytest.approx((0.09057667, 0.09057667))
    assert (stack.channels, stack.bit_depth) == (["LED555", "LED470"], 14)
    times_s = [stack.read_time_s(t, 0) - stack.read_time_s(0, 0) for t in range(3)]
    assert times_s == pytest.approx([0, 60.025, 120.091], abs=0.001)
    sums = [[stack.read_plane(t, c).sum() for c in (0, 1)] for t in range(3)]
    assert sums == [[8951607, 71567582], [8814295, 71581136], [9554200, 65360209]]
    assert read_image(formats_directory / "czi/s_1_t_1_c_1_z_1.czi").sum() == 563709458


@pytest.fixture
def lif_time_series(formats_directory, tmp_path):
    """The X-Z time series with its depth axis relabelled as Y."""
    data = (formats_directory / "lif/xz-example.lif").read_bytes()
    depth, y = (f'DimID="{n}"'.encode("utf-16le") for n in (3, 2))
    (path := tmp_path / "xyt.lif").write_bytes(data.replace(depth, y, 1))
    return path


def test_lif_reader_returns_calibration_and_times(lif_time_series):
    recording, pixels, times_s = read_recording(lif_time_series, position="xzt", channel="Red")
    assert recording.capture.um_per_px == pytest.approx(1 / 7.1286079)
    assert recording.capture.line_time_s == 1 / 400  # The file's scan speed is 400 Hz.
    assert times_s == pytest.approx(np.arange(20) * 0.53, abs=0.002)
    assert pixels[[0, 19]].sum(axis=(2, 3)).tolist() == [[81719, 224519], [77461, 168352]]


def test_lif_reader_rejects_truncated_file(lif_time_series):
    data = lif_time_series.read_bytes()
    lif_time_series.write_bytes(data[: len(data) // 4])
    assert "cut off" in read_error_message(lif_time_series, position=0, channel=0)


def test_nd2_reader_rejects_truncated_file(formats_directory, tmp_path):
    path = shutil.copyfile(formats_directory / "nd2/cluster.nd2", tmp_path / "cut.nd2")
    path.write_bytes(path.read_bytes()[:-10_000])
    assert "cut off" in read_error_message(path)


@pytest.mark.parametrize("compression", ["uncompressed", "zstd0", "zstd1", "zstd1_hilo"])
def test_czi_reader_decodes_files_from_zeiss_writer(compression):
    path, images = CZI_FIXTURES / f"{compression}.czi", np.load(CZI_FIXTURES / "pixels.npy")
    assert "does not state its frame rate;" in read_error_message(path, position=1, channel="Dye")
    recording, pixels, _ = read_recording(path, position=1, channel="Dye", fps=50)
    assert recording.capture.um_per_px == pytest.approx(0.4)
    np.testing.assert_array_equal(pixels, images[1])


def test_czi_reader_rejects_truncated_file(tmp_path):
    path = shutil.copyfile(CZI_FIXTURES / "single_scene.czi", tmp_path / "cells.czi")
    assert_truncation_detected(path, channel=0, fps=50)
