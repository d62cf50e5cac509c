import cv2
import numpy as np
import pytest
import tifffile

from livetrack.acquire.files import list_positions, list_recordings, open_recording
from tests.acquire.files.helpers import (
    generate_noise,
    read_error_message,
    read_recording,
    render_spot_clip,
    write_video,
)

CALIBRATION = {"fps": 50, "um_per_px": 0.5}


def write_images(directory, names, images=None):
    directory.mkdir(parents=True, exist_ok=True)
    images = generate_noise(len(names), dtype=np.uint8) if images is None else images
    for name, image in zip(names, images, strict=True):
        cv2.imwrite(str(directory / name), image)
    return images


def write_ome_set(directory, images):
    """Write an OME-TIFF dataset with one file per time point."""
    names = [f"set_t{t}.ome.tif" for t in range(len(images))]
    planes = "".join(
        f'<TiffData FirstT="{t}" IFD="0"><UUID FileName="{name}">urn:uuid:{t}</UUID></TiffData>'
        for t, name in enumerate(names)
    )
    for t, name in enumerate(names):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{t}">'
            f'<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="40" '
            f'SizeY="32" SizeC="1" SizeZ="1" SizeT="{len(names)}" PhysicalSizeX="0.3" '
            f'TimeIncrement="0.02">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(directory / name, images[t], description=xml, metadata=None)


@pytest.mark.parametrize(
    "name",
    ["{}.png", "Frame {}.BMP", "s2_t{:03}.tif", "cells_z{:04}.tif", "cam4_20240131_{1}_{0}.png"],
)
def test_sequence_reads_images_in_natural_order(tmp_path, name):
    images = write_images(tmp_path, [name.format(t + 1, 105959 + t // 5) for t in range(12)])
    _, pixels, times_s = read_recording(tmp_path, **CALIBRATION)
    np.testing.assert_array_equal(pixels[:, 0], images)
    assert times_s == pytest.approx(np.arange(12) / 50)


def test_sequence_preserves_16_bit_depth(tmp_path):
    images = write_images(tmp_path, ["0.png", "1.png"], generate_noise(2))
    np.testing.assert_array_equal(read_recording(tmp_path, **CALIBRATION)[1][:, 0], images)


def test_sequence_ignores_unrelated_files(tmp_path):
    write_images(tmp_path, ["micrometer.png", *(f"{t}.png" for t in range(12))])
    for name in ("._0.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    assert len(read_recording(tmp_path, **CALIBRATION)[1]) == 12


@pytest.mark.parametrize("step", [1, 10])
def test_sequence_leaves_time_gap_for_missing_image(tmp_path, step):
    write_images(tmp_path, [f"{step * t}.png" for t in (1, 2, 3, 6, 7)])
    with open_recording(tmp_path, **CALIBRATION) as recording:
        frames = [(frame.index, frame.t_s) for frame in recording.frames()]
    assert frames == [(t, t / 50) for t in (0, 1, 2, 5, 6)]


def test_sequence_separates_channel_and_position_from_time(tmp_path):
    names = [
        f"img_channel{c:03}_position{p:03}_time{t:09}_z000.tif" for p, t, c in np.ndindex(2, 5, 2)
    ]
    images = write_images(tmp_path, names).reshape(2, 5, 2, 32, 40)
    assert list_positions(tmp_path) == ("0", "1")
    np.testing.assert_array_equal(
        read_recording(tmp_path, position=1, channel=0, **CALIBRATION)[1], images[1]
    )


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["a1.png", "a2.png", "b1.png", "b2.png"], "not hold one series"),
        (["1_1.png", "1_2.png", "2_1.png", "2_2.png"], "counts the frames"),
        (["t1_z1.png", "t1_z2.png", "t2_z1.png", "t2_z2.png"], "time 2, depth 2"),
        (["t1_c1.png", "t1_c2.png", "t2_c1.png", "t3_c1.png", "t3_c2.png"], "lacks a channel"),
    ],
)
def test_sequence_rejects_directory_without_single_series(tmp_path, names, message):
    write_images(tmp_path, names)
    assert message in read_error_message(tmp_path, **CALIBRATION)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif"])
def test_sequence_error_names_truncated_image(tmp_path, capfd, suffix):
    write_images(tmp_path, [f"{t}{suffix}" for t in range(4)])
    path = tmp_path / f"2{suffix}"
    path.write_bytes(path.read_bytes()[:700])
    assert f"{path} is cut off" in read_error_message(tmp_path, **CALIBRATION)
    assert capfd.readouterr() == ("", "")


def test_ome_multi_file_dataset_is_one_recording(tmp_path):
    write_ome_set(tmp_path, images := generate_noise(5))
    assert list_recordings(tmp_path) == [tmp_path / "set_t0.ome.tif"]
    recording, pixels, _ = read_recording(tmp_path)
    assert (recording.fps, recording.capture.um_per_px) == (50, 0.3)
    np.testing.assert_array_equal(pixels[:, 0], images)
    (tmp_path / "set_t4.ome.tif").unlink()
    assert "missing" in read_error_message(tmp_path)


def test_list_recordings_finds_each_recording_in_mixed_tree(tmp_path):
    for name in ("10.mp4", "2.AVI"):
        write_video(tmp_path / name, render_spot_clip(3), "mpeg4")
    write_images(tmp_path, ["micrometer 10x.tif", "micrometer 20x.tif"])
    write_images(tmp_path / "frames", ["1.jpg", "2.jpg"])
    for directory in ("stacks", "results"):
        (tmp_path / directory).mkdir()
    for name in ("1.tif", "2.tif"):
        tifffile.imwrite(tmp_path / "stacks" / name, generate_noise(5))
    (tmp_path / "stacks/3.tif").write_bytes(b"")
    for name in ("summary.json", "overlay.mp4"):
        (tmp_path / "results" / name).touch()
    paths = [path.relative_to(tmp_path).as_posix() for path in list_recordings(tmp_path)]
    assert paths == ["2.AVI", "10.mp4", "frames", "stacks/1.tif", "stacks/2.tif", "stacks/3.tif"]
    assert "holds 3 recordings; specify one" in read_error_message(
        tmp_path / "stacks", **CALIBRATION
    )


def test_sequence_matches_source_video_on_real_data(data):
    with (
        open_recording(data / "visem/frames/11", fps=49, um_per_px=0.5) as stills,
        open_recording(data / "visem/clips/11.mp4", um_per_px=0.5) as video,
    ):
        assert stills.frame_count == 147
        for image, frame, _ in zip(stills.frames(), video.frames(), range(20), strict=False):
            assert image.t_s == pytest.approx(frame.t_s)
            assert np.abs(image.pixels - frame.pixels.astype(int)).mean() < 2


def test_list_recordings_excludes_overlay_in_results_directory(tmp_path):
    write_images(tmp_path / "a", ["field_0.png", "field_1.png"])
    for name in ("clip.avi", "overlay.mp4", "summary.json"):
        (tmp_path / "a" / name).touch()
    assert list_recordings(tmp_path) == list_recordings(tmp_path / "a") == [tmp_path / "a/clip.avi"]
