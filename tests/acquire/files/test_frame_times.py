"""Capture-rate tags, clocks in file names, missing files and unusual containers."""

import os
from datetime import datetime, timedelta
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from livetrack import analyze
from tests.acquire.files.helpers import (
    read_error_message,
    read_recording,
    render_spot_clip,
    write_video,
)


def write_tagged_video(path, playback_fps, tag):
    with av.open(str(path), "w", options={"movflags": "use_metadata_tags"}) as container:
        container.metadata["com.android.capture.fps"] = tag
        stream = container.add_stream("libx264", Fraction(playback_fps))
        stream.codec_context.height, stream.codec_context.width = 48, 64
        for image in render_spot_clip():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode())
    return path


def write_numbered_images(directory, names):
    """Write an image for each name, whose pixels are the name's index."""
    for index, name in enumerate(names):
        Image.fromarray(np.full((16, 16), index, np.uint8)).save(directory / f"{name}.png")
    return directory


@pytest.mark.parametrize(
    ("playback_fps", "tag", "expected_fps"),
    [
        (30, "240.000000", 240),
        (30, "60", 60),
        (30, "2", 2),
        (120, "120", 120),
        (24, "30", 24),
        *((30, tag, 30) for tag in ("0", "nan", "inf", "fast")),
    ],
)
def test_video_uses_capture_rate_of_slow_motion(tmp_path, playback_fps, tag, expected_fps):
    path = write_tagged_video(tmp_path / "a.mp4", playback_fps, tag)
    recording, _, times_s = read_recording(path, um_per_px=0.5)
    assert recording.fps == pytest.approx(expected_fps)
    assert times_s == pytest.approx(np.arange(24) / expected_fps)


@pytest.mark.parametrize("suffix", [".mts", ".m2ts"])
def test_video_reads_transport_stream(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", render_spot_clip(), container="mpegts")
    _, pixels, times_s = read_recording(tmp_path, um_per_px=0.5)
    assert times_s == pytest.approx(np.arange(24) / 50)
    assert abs(pixels[:, 0] - render_spot_clip().astype(float)).mean() < 2
    assert read_recording(path, um_per_px=0.5)[0].fps == 50


def test_video_error_names_unknown_codec(tmp_path):
    path = write_video(tmp_path / "a.avi", render_spot_clip(), "mpeg4")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"QZ99").replace(b"\0\0\1", b"\7\7\7"))
    assert "QZ99" in read_error_message(path, um_per_px=0.5)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_open_recording_rejects_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    assert "not a regular file" in read_error_message(tmp_path / "a.mp4")


@pytest.mark.parametrize(("fps", "frame_count"), [(49, 80), (50, 40), (7, 30), (0.19, 12)])
@pytest.mark.parametrize("start", ["10:21:07.5", "10:59:59.6", "23:59:59.4"])
@pytest.mark.parametrize(
    "format_name",
    [
        lambda time: f"{time:%Y-%m-%d.%H_%M_%S_%f}",
        lambda time: f"{time:%H-%M-%S.%f}"[:-3],
        lambda time: f"cam2_{time:%Y%m%d_%H%M%S.%f}"[:-3],
        lambda time: f"{time.timestamp():.4f}",
    ],
)
def test_sequence_reads_order_and_times_from_clock_names(
    tmp_path, format_name, start, fps, frame_count
):
    start_time = datetime.fromisoformat(f"2026-03-14T{start}+00:00")
    names = [format_name(start_time + timedelta(seconds=i / fps)) for i in range(frame_count)]
    _, pixels, times_s = read_recording(write_numbered_images(tmp_path, names), um_per_px=0.5)
    assert pixels[:, 0, 0, 0].tolist() == list(range(frame_count))
    assert times_s == pytest.approx(np.arange(frame_count) / fps, abs=0.0011)


def test_sequence_orders_timecode_but_requires_frame_rate(tmp_path):
    write_numbered_images(tmp_path, [f"10_21_{7 + i // 25:02}_{i % 25:02}" for i in range(12, 70)])
    assert "`fps`" in read_error_message(tmp_path, um_per_px=0.5)
    _, pixels, _ = read_recording(tmp_path, um_per_px=0.5, fps=25)
    assert pixels[:, 0, 0, 0].tolist() == list(range(58))


def test_sequence_rejects_two_recordings_named_by_start_time(tmp_path):
    names = [f"{start}_{i:03}" for start in ("10_21_07", "10_25_30") for i in range(9)]
    write_numbered_images(tmp_path, names)
    assert "No single number" in read_error_message(tmp_path, um_per_px=0.5, fps=25)


@pytest.mark.parametrize("period", [3, 5, 11])
@pytest.mark.parametrize(
    "format_name", ["frame_{}".format, lambda i: f"10-21-{i // 25:02}.{i % 25 * 40:03}"]
)
def test_analyze_counts_missing_files_as_lost(tmp_path, format_name, period):
    indices = [i for i in range(61) if i % period != 2]
    (directory := tmp_path / "frames").mkdir()
    write_numbered_images(directory, map(format_name, indices))
    summary = analyze(directory, tmp_path / "results", fps=25, um_per_px=0.5)
    assert (summary["frames"], summary["lost_frames"]) == (len(indices), 61 - len(indices))
    assert "lost_frames" in [flag["code"] for flag in summary["flags"]]
