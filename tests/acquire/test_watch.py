import io
import os
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from livetrack.acquire.settings import WatchSettings
from livetrack.acquire.watch.source import DirectorySource
from livetrack.errors import InputError
from tests.acquire.helpers import read_frames, run_acquisition


def watch_directory(directory, **settings):
    defaults = {"folder": directory, "um_per_px": 0.5, "fps": 10, "settle_s": 0.05}
    return run_acquisition(DirectorySource(WatchSettings(**defaults | settings)))


def generate_image(seed):
    return np.random.default_rng(seed).integers(0, 4096, (32, 48), np.uint16)


def encode_image(seed, suffix=".tif"):
    file = io.BytesIO()
    if suffix == ".tif":
        tifffile.imwrite(file, generate_image(seed))
    else:
        Image.fromarray(generate_image(seed)).save(file, "PNG")
    return file.getvalue()


def save_images(directory, *names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        (directory / name).write_bytes(encode_image(seed, Path(name).suffix))


def assert_frames_match(frames, seeds):
    """Assert that the frames are consecutive from index 0, with the images of `seeds`."""
    assert [frame.index for frame in frames] == list(range(len(seeds)))
    np.testing.assert_array_equal([f.pixels for f in frames], list(map(generate_image, seeds)))


def read_until_stopped(acquisition):
    acquisition.request_stop()
    frames = read_frames(acquisition, 1000)
    assert acquisition.error is None
    return frames


def get_notices(acquisition):
    return [event.message for event in acquisition.source.events.drain_events()]


def test_watch_reads_backlog_in_order_and_ignores_existing_files(tmp_path):
    save_images(tmp_path, "yesterday_t1.tif")
    with watch_directory(tmp_path, line_time_s=1e-4) as acquisition:
        save_images(tmp_path, *(f"scan_t{index}.tif" for index in range(1, 41)))
        frames = read_frames(acquisition, 40)
    assert [frame.index for frame in frames] == list(range(40))
    assert [frame.t_s for frame in frames] == pytest.approx(np.arange(40) / 10)
    assert frames[0].capture.line_time_s == 1e-4
    for frame in frames:
        np.testing.assert_array_equal(frame.pixels, generate_image(frame.index))


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_watch_waits_for_partially_written_file(tmp_path, suffix):
    content = encode_image(7, suffix)
    with (
        watch_directory(tmp_path) as acquisition,
        (tmp_path / f"t0{suffix}").open("wb", buffering=0) as file,
    ):
        file.write(content[: len(content) // 2])
        assert read_frames(acquisition, 1, timeout_s=0.3) == []
        file.write(content[len(content) // 2 :])
        np.testing.assert_array_equal(read_frames(acquisition, 1)[0].pixels, generate_image(7))


def test_watch_counts_damaged_file_as_lost_frame(tmp_path):
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, "t0.tif")
        (tmp_path / "t1.tif").write_bytes(encode_image(1)[:500])
        save_images(tmp_path, "t2.tif")
        assert [(frame.index, frame.t_s) for frame in read_frames(acquisition, 2)] == [
            (0, 0),
            (2, 0.2),
        ]
    assert "t1.tif" in next(acquisition.source.events.drain_events()).message


def test_watch_counts_late_and_unfinished_files_as_lost(tmp_path):
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, "t0.tif", "t2.tif")
        frames = read_frames(acquisition, 2)
        save_images(tmp_path, "t1.tif", "t3.tif")
        frames += read_frames(acquisition, 1)
        (tmp_path / "t4.tif").write_bytes(encode_image(1)[:500])
    assert [frame.t_s for frame in frames] == pytest.approx([0, 0.2, 0.3])
    assert acquisition.acquired_count == 5


def test_watch_reads_times_scale_and_channels_from_ome(tmp_path):
    with watch_directory(tmp_path, fps=None, um_per_px=None, channel="Red") as acquisition:
        for index, t_s in enumerate([5.0, 5.13, 5.5]):
            metadata = {
                "axes": "CYX",
                "PhysicalSizeX": 0.3,
                "PhysicalSizeY": 0.3,
                "Channel": {"Name": ["Green", "Red"]},
                "Plane": {"DeltaT": [t_s, t_s]},
            }
            planes = np.stack([generate_image(0), generate_image(1)])
            tifffile.imwrite(tmp_path / f"t{index}.ome.tif", planes, metadata=metadata)
        frames = read_frames(acquisition, 3)
    assert [frame.t_s for frame in frames] == pytest.approx([0, 0.13, 0.5])
    assert (frames[0].tracked, frames[0].capture.um_per_px) == (1, 0.3)


def test_watch_uses_modification_time_with_saved_clock(tmp_path):
    with watch_directory(tmp_path, fps=None, clock="saved", settle_s=0.2) as acquisition:
        for index, saved_s in enumerate([100, 100.25]):
            save_images(tmp_path, f"t{index}.tif")
            os.utime(tmp_path / f"t{index}.tif", (saved_s, saved_s))
        assert [frame.t_s for frame in read_frames(acquisition, 2)] == [0, 0.25]


def test_watch_follows_tracked_channel_into_new_series(tmp_path):
    with watch_directory(tmp_path, channel=1) as acquisition:
        save_images(
            tmp_path, *(f"Series{s}_t{t}_ch0{c}.tif" for s in "12" for t in "01" for c in "01")
        )
        frames = read_frames(acquisition, 4)
    assert [frame.index for frame in frames] == [0, 1, 2, 3]
    assert (np.diff([frame.t_s for frame in frames]) > 0).all()
    np.testing.assert_array_equal(
        [f.pixels for f in frames], [generate_image(seed) for seed in (1, 3, 5, 7)]
    )


def test_watch_drains_files_saved_before_stop(tmp_path):
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, "t0.tif", "t1.tif", "t2.tif", "t3.tif")
        acquisition.request_stop()
        assert len(read_frames(acquisition, 9)) == 4


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (["t0.tif"], {"fps": None}, "`fps`"),
        (["t0.tif"], {"um_per_px": None}, "`um_per_px`"),
        (["t0_ch0.tif", "t0_ch1.tif", "t1_ch0.tif"], {}, "`channel`"),
        ([f"at{ms}.tif" for ms in range(100, 1500, 133)], {}, "does not count frames"),
        ([f"t{ms}.tif" for ms in range(100, 1600, 133)], {}, "does not count frames"),
        ([f"t{index}.tif" for index in range(0, 10, 2)], {}, "does not count frames"),
    ],
)
def test_watch_reports_missing_setting(tmp_path, names, settings, message):
    with watch_directory(tmp_path, **settings) as acquisition:
        save_images(tmp_path, *names)
        read_frames(acquisition, 9)
    assert message in str(acquisition.error)


def test_watch_rejects_missing_directory(tmp_path):
    with pytest.raises(InputError, match="Cannot watch"):
        watch_directory(tmp_path / "nowhere")


@pytest.mark.parametrize("series", ["scan_t{}.tif", "img_{:04}.png"])
@pytest.mark.parametrize("stray_index", [0, 4, 8])
@pytest.mark.parametrize(
    "strays",
    [
        ["Screenshot 2027-01-06 101530.png", "Screenshot 2027-01-06 101531.png"],
        ["snap_900.png"],
        ["img_0900.png"],
        ["overview.tif"],
    ],
)
def test_watch_skips_stray_images(tmp_path, series, stray_index, strays):
    names = [series.format(index) for index in range(8)]
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, *names[:stray_index])
        frames = read_frames(acquisition, stray_index)
        save_images(tmp_path, *strays, first_seed=100)
        assert read_frames(acquisition, 1, timeout_s=0.2) == []
        save_images(tmp_path, *names[stray_index:], first_seed=stray_index)
        frames += read_until_stopped(acquisition)
    assert_frames_match(frames, range(8))
    assert acquisition.acquired_count == 8
    assert len(get_notices(acquisition)) == 1


def test_watch_follows_renamed_series_without_false_loss(tmp_path):
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, "z_0.tif", "z_1.tif", "z_2.tif")
        frames = read_frames(acquisition, 3)
        save_images(tmp_path, "a_900.tif", "a_901.tif", "a_902.tif", first_seed=3)
        frames += read_frames(acquisition, 3)
    assert_frames_match(frames, range(6))


def test_watch_counts_confirmed_long_gap_as_lost_frames(tmp_path):
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, "t0.tif", "t1.tif", "t50.tif", "t51.tif")
        assert [frame.index for frame in read_frames(acquisition, 4)] == [0, 1, 50, 51]


def test_watch_reads_names_with_clock_and_counter(tmp_path):
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, *(f"{101530 + 7 * index}_{index}.tif" for index in range(5)))
        frames = read_frames(acquisition, 5)
    assert_frames_match(frames, range(5))
    assert [frame.t_s for frame in frames] == pytest.approx(np.arange(5) / 10)


def test_watch_follows_first_slice_only(tmp_path):
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, *(f"t{t}_z{z}.tif" for t in range(4) for z in range(2)))
        assert_frames_match(read_until_stopped(acquisition), [0, 2, 4, 6])


def test_watch_rereads_overwritten_series_only_if_pixels_changed(tmp_path):
    names = ["t0.tif", "t1.tif", "t2.tif"]
    with watch_directory(tmp_path) as acquisition:
        save_images(tmp_path, *names)
        frames = read_frames(acquisition, 3)
        for seed, name in enumerate(names):
            tifffile.imwrite(tmp_path / name, generate_image(seed), description="Final tags")
        assert read_frames(acquisition, 1, timeout_s=0.4) == []
        save_images(tmp_path, *names, first_seed=3)
        frames += read_until_stopped(acquisition)
    assert_frames_match(frames, range(6))


def test_watch_waits_for_preallocated_memory_mapped_files(tmp_path):
    frames = []
    with watch_directory(tmp_path) as acquisition:
        arrays = [
            tifffile.memmap(tmp_path / f"t{index}.tif", shape=(32, 48), dtype=np.uint16)
            for index in range(6)
        ]
        for seed, array in enumerate(arrays[:3]):
            assert read_frames(acquisition, 1, timeout_s=0.3) == []
            array[:20] = generate_image(seed)[:20]
            assert read_frames(acquisition, 1, timeout_s=0.3) == []
            array[20:] = generate_image(seed)[20:]
            frames += read_frames(acquisition, 1)
        frames += read_until_stopped(acquisition)
    assert_frames_match(frames, range(3))
    assert acquisition.acquired_count == 3


@pytest.mark.parametrize("image_format", ["bmp", "jpeg", "png"])
def test_watch_waits_for_zero_filled_files_beyond_timeout(tmp_path, image_format):
    encoded = io.BytesIO()
    Image.fromarray((generate_image(0) >> 5).astype(np.uint8) + 64).save(encoded, image_format)
    content = encoded.getvalue()
    paths = [tmp_path / f"t{index}.{image_format}" for index in range(2)]
    with watch_directory(tmp_path) as acquisition:
        for path in paths:
            path.write_bytes(bytes(len(content)))
        assert read_frames(acquisition, 1, timeout_s=0.8) == []
        with paths[0].open("r+b", buffering=0) as file:
            file.write(content[:-200])
            assert read_frames(acquisition, 1, timeout_s=0.3) == []
            file.write(content[-200:])
        paths[1].write_bytes(content)
        frames = read_frames(acquisition, 2)
    assert [frame.index for frame in frames] == [0, 1]
    np.testing.assert_array_equal(frames[0].pixels, np.array(Image.open(encoded)))


def test_watch_delivers_dark_and_sparse_images(tmp_path):
    images = np.zeros((6, 32, 48), np.uint16)
    images[0, 5, 5] = images[4, 9, 9] = images[5, 20, 1] = 1000
    with watch_directory(tmp_path) as acquisition:
        for index, image in enumerate(images):
            tifffile.imwrite(tmp_path / f"t{index}.tif", image)
        frames = read_frames(acquisition, 5)
        frames += read_until_stopped(acquisition)
    np.testing.assert_array_equal([frame.pixels for frame in frames], images)


@pytest.mark.parametrize("name", ["scan_t{t}_ch0{c}.tif", "img_channel00{c}_time00{t}_z000.tif"])
def test_watch_combines_channel_files_into_planes(tmp_path, name):
    with watch_directory(tmp_path, channel=1) as acquisition:
        for t, c in np.ndindex(3, 2):
            save_images(tmp_path, name.format(t=t, c=c), first_seed=2 * t + c)
            time.sleep(0.15)  # Longer than settle_s.
        frames = read_frames(acquisition, 3)
    assert_frames_match(frames, [1, 3, 5])
    assert {(frame.tracked, frame.channels) for frame in frames} == {(1, ("0", "1"))}
    for frame in frames:
        np.testing.assert_array_equal(frame.planes[0], generate_image(2 * frame.index))


def test_watch_loses_frame_only_if_tracked_channel_is_missing(tmp_path):
    names = ["t0_c0", "t0_c1", "t1_c0", "t2_c1", "t3_c0", "t3_c1"]
    with watch_directory(tmp_path, channel=0, settle_s=0.2) as acquisition:
        save_images(tmp_path, *(f"{name}.tif" for name in names))
        frames = read_frames(acquisition, 3)
    assert [(frame.index, len(frame.planes)) for frame in frames] == [(0, 2), (1, 1), (3, 2)]
