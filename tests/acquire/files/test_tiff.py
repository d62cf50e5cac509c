import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.acquire.files.helpers import (
    assert_truncation_detected,
    generate_noise,
    read_error_message,
    read_recording,
)

CALIBRATION = {"fps": 50, "um_per_px": 0.5}
STACK = generate_noise(6)


def append_pages(path, images, **options):
    for image in images:
        tifffile.imwrite(path, image, append=True, **options)


def write_imagej(path, images=STACK, resolution=(2, 2), **metadata):
    tifffile.imwrite(
        path, images, imagej=True, resolution=resolution, metadata={"axes": "TYX"} | metadata
    )
    return path


def write_ome(path, images=STACK, **metadata):
    tifffile.imwrite(path, images, ome=True, metadata={"axes": "TYX"} | metadata)
    return path


WRITERS = {
    "tifffile": tifffile.imwrite,
    "no description": lambda path, images: tifffile.imwrite(path, images, metadata=None),
    "big-endian": lambda path, images: tifffile.imwrite(path, images, byteorder=">"),
    "a page at a time": lambda path, images: append_pages(path, images, bigtiff=True),
    "compressed": lambda path, images: tifffile.imwrite(path, images, compression="lzw"),
    "libtiff": lambda path, images: cv2.imwritemulti(str(path), list(images)),
    "ImageJ": write_imagej,
    "ImageJ slices": lambda path, images: write_imagej(path, images, axes="ZYX"),
    "ImageJ past 4 GB": lambda path, images: tifffile.imwrite(
        path, images, imagej=True, truncate=True, byteorder=">", metadata={"axes": "TYX"}
    ),
    "OME": write_ome,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_tiff_reader_returns_same_pixels_for_every_variant(tmp_path, writer):
    WRITERS[writer](path := tmp_path / "stack.tif", STACK)
    _, pixels, times_s = read_recording(path, **CALIBRATION)
    np.testing.assert_array_equal(pixels[:, 0], STACK)
    assert times_s == pytest.approx(np.arange(6) / 50)


@pytest.mark.parametrize("writer", WRITERS)
def test_tiff_reader_rejects_truncated_stack(tmp_path, capfd, writer):
    WRITERS[writer](path := tmp_path / "stack.tif", STACK)
    assert_truncation_detected(path, **CALIBRATION)
    assert capfd.readouterr() == ("", "")


def test_tiff_reader_rejects_truncation_at_page_boundary(tmp_path):
    append_pages(path := tmp_path / "stack.tif", STACK)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[4].offset
    path.write_bytes(path.read_bytes()[:end])
    assert "truncated at page 4" in read_error_message(path, **CALIBRATION)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("metadata", [None, {}])
def test_tiff_reader_converts_rgb_to_luma(tmp_path, planar, metadata):
    rgb = generate_noise(5, 3, dtype=np.uint8)
    images = rgb if planar else np.moveaxis(rgb, 1, -1)
    layout = "separate" if planar else "contig"
    path = tmp_path / "rgb.tif"
    tifffile.imwrite(path, images, photometric="rgb", planarconfig=layout, metadata=metadata)
    luma = np.einsum("tcyx,c->tyx", rgb, [0.299, 0.587, 0.114])
    assert np.abs(read_recording(path, **CALIBRATION)[1][:, 0] - luma).max() < 0.6


def test_tiff_reader_offsets_signed_pixels_and_rejects_floats(tmp_path):
    tifffile.imwrite(path := tmp_path / "stack.tif", (STACK.astype(int) - 32768).astype(np.int16))
    np.testing.assert_array_equal(read_recording(path, **CALIBRATION)[1][:, 0], STACK)
    tifffile.imwrite(path, STACK.astype(np.float32))
    assert "float32" in read_error_message(path, **CALIBRATION)


@pytest.mark.parametrize(
    ("unit", "resolution"), [("micron", 4), ("um", 4), (r"\u00B5m", 4), ("mm", 4000), ("nm", 0.004)]
)
@pytest.mark.parametrize("clock", [{"finterval": 0.02}, {"finterval": 20, "tunit": "ms"}])
def test_imagej_reader_converts_calibration_units(tmp_path, unit, resolution, clock):
    path = write_imagej(
        tmp_path / "stack.tif", resolution=(resolution, resolution), unit=unit, **clock
    )
    recording, _, times_s = read_recording(path)
    assert recording.capture.um_per_px == pytest.approx(0.25)
    assert times_s == pytest.approx(np.arange(6) * 0.02)


def test_tiff_reader_uses_resolution_tag_at_microscope_scale(tmp_path):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, STACK, resolution=(25_000, 25_000), resolutionunit="centimeter")
    assert read_recording(path, fps=50)[0].capture.um_per_px == pytest.approx(0.4)


def write_with_dpi(path, dpi):
    first, *other_pages = map(Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=other_pages, dpi=(dpi, dpi))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_with_dpi(path, 72),
        lambda path: write_with_dpi(path, 1200),
        lambda path: write_imagej(path, resolution=(1, 1), unit="um", fps=7),
        lambda path: write_imagej(path, resolution=(2, 2), unit="pixel", finterval=0),
        lambda path: write_imagej(path, resolution=(96, 96), unit="inch", finterval=1),
        lambda path: write_ome(path, PhysicalSizeX=1.0, PhysicalSizeY=1.0, TimeIncrement=1.0),
        lambda path: write_ome(path, PhysicalSizeX=352.8, Plane={"DeltaT": [0.0] * 6}),
    ],
)
def test_tiff_reader_ignores_placeholder_calibration(tmp_path, write):
    write(path := tmp_path / "stack.tif")
    assert "does not state its frame rate or pixel size" in read_error_message(path)


def test_tiff_reader_rejects_non_square_pixels(tmp_path):
    path = write_imagej(tmp_path / "stack.tif", resolution=(2, 4), unit="um", finterval=0.02)
    assert "not square (0.5×0.25 µm)" in read_error_message(path)


def test_ome_reader_preserves_plane_timestamps(tmp_path):
    times_ms = [[100, 104], [120, 125], [170, 174], [190, 195], [211, 215]]
    path = write_ome(
        tmp_path / "stack.ome.tif",
        images := generate_noise(5, 2),
        axes="TCYX",
        PhysicalSizeX=325,
        PhysicalSizeXUnit="nm",
        TimeIncrement=0.02,
        Plane={"DeltaT": np.ravel(times_ms).tolist(), "DeltaTUnit": ["ms"] * 10},
    )
    recording, pixels, times_s = read_recording(path, channel=1)
    assert recording.capture.um_per_px == pytest.approx(0.325)
    assert times_s == pytest.approx([0, 0.021, 0.070, 0.091, 0.111])
    np.testing.assert_array_equal(pixels, images)


def test_ome_reader_rejects_repeated_timestamp(tmp_path):
    path = write_ome(tmp_path / "stack.ome.tif", Plane={"DeltaT": [0, 0.1, 0.2, 0.2, 0.4, 0.5]})
    assert "frame 3 is not later" in read_error_message(path, um_per_px=0.5)
    assert len(read_recording(path, **CALIBRATION)[1]) == 6


@pytest.mark.parametrize("axes", ["TCYX", "CTYX"])
@pytest.mark.parametrize("is_ome", [False, True])
def test_tiff_reader_reads_channels_in_either_axis_order(tmp_path, axes, is_ome):
    images = generate_noise(5, 2)
    stored = images if axes == "TCYX" else images.swapaxes(0, 1)
    tifffile.imwrite(path := tmp_path / "stack.tif", stored, ome=is_ome, metadata={"axes": axes})
    np.testing.assert_array_equal(read_recording(path, channel=0, **CALIBRATION)[1], images)


def test_tiff_reader_lists_ambiguous_axes(tmp_path):
    path = write_imagej(tmp_path / "volume.tif", generate_noise(5, 2), axes="TZYX")
    assert "its axes are time 5, depth 2, Y 32, X 40" in read_error_message(path, **CALIBRATION)
    tifffile.imwrite(path, generate_noise(5, 2))
    assert "its axes are unnamed 5, unnamed 2, Y 32, X 40" in read_error_message(
        path, **CALIBRATION
    )


def test_tiff_reader_rejects_page_size_change(tmp_path):
    append_pages(path := tmp_path / "stack.tif", [*STACK, STACK[0, :20]])
    assert "from 40×32 to 40×20 pixels at frame 6" in read_error_message(path, **CALIBRATION)
