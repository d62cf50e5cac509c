from fractions import Fraction

import av
import numpy as np
import pytest

from livetrack.acquire.files import open_recording
from livetrack.errors import InputError
from tests.acquire.files.helpers import (
    assert_truncation_detected,
    generate_noise,
    read_error_message,
    read_recording,
    render_spot_clip,
    write_video,
)

CLIP = render_spot_clip()
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
ENCODINGS = {
    "raw.avi": {"codec": "rawvideo", "pixel_format": "bgr24"},
    "grey.avi": {"codec": "rawvideo", "pixel_format": "gray"},
    "packed.avi": {"codec": "rawvideo", "pixel_format": "yuyv422"},
    "mjpg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg4-b-frames.avi": {"codec": "mpeg4", "bf": "2"},
    "h264-b-frames.avi": B_FRAMES,
    "h264.mp4": B_FRAMES,
    "index-first.mp4": {"muxer": {"movflags": "faststart"}},
    "mp4-named.avi": {"container": "mp4"},
    "h264.mkv": B_FRAMES,
    "streamed.mkv": {"muxer": {"live": "1"}},
    "fragments.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}, "g": "5"},
    "wmv2.wmv": {"codec": "wmv2"},
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_video_reader_returns_same_frames_for_every_encoding(tmp_path, name):
    path = write_video(tmp_path / name, CLIP, **ENCODINGS[name])
    recording, pixels, times_s = read_recording(path, um_per_px=0.5)
    assert recording.fps == pytest.approx(50)
    assert times_s == pytest.approx(np.arange(len(CLIP)) / 50)
    assert np.abs(pixels[:, 0] - CLIP.astype(int)).mean(axis=(1, 2)).max() < 1.2


@pytest.mark.parametrize("name", ENCODINGS)
def test_video_reader_rejects_truncated_file(tmp_path, name):
    assert_truncation_detected(write_video(tmp_path / name, CLIP, **ENCODINGS[name]), um_per_px=0.5)


def test_video_reader_detects_truncation_on_open(tmp_path):
    path = write_video(tmp_path / "clip.avi", CLIP, "mjpeg", "yuvj420p")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="cut off"):
        open_recording(path, um_per_px=0.5)


def test_video_reader_reports_corruption_mid_file(tmp_path):
    path = write_video(tmp_path / "clip.mp4", generate_noise(24, dtype=np.uint8))
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    path.write_bytes(data)
    assert "damaged" in read_error_message(path, um_per_px=0.5)


def test_video_reader_preserves_uneven_timestamps(tmp_path):
    ticks = np.cumsum([7, *np.random.default_rng(1).integers(100, 400, len(CLIP) - 1)])
    path = tmp_path / "uneven.mp4"
    write_video(path, CLIP, ticks=ticks.tolist(), tick_s=Fraction(1, 10_000), **B_FRAMES)
    assert read_recording(path, um_per_px=0.5)[2] == pytest.approx((ticks - 7) / 10_000)


def test_video_reader_leaves_time_gap_for_dropped_avi_frames(tmp_path):
    ticks = [*range(10), *range(15, 29)]
    path = write_video(tmp_path / "drops.avi", CLIP, "mjpeg", "yuvj420p", ticks=ticks)
    assert read_recording(path, um_per_px=0.5)[2] == pytest.approx(np.array(ticks) / 50)


def test_video_reader_omits_trimmed_mp4_frames(tmp_path):
    path = write_video(tmp_path / "trimmed.mp4", CLIP, ticks=range(-5, 19))
    _, pixels, _ = read_recording(path, um_per_px=0.5)
    assert np.abs(pixels[:, 0] - CLIP[5:].astype(int)).mean() < 1


def test_video_reader_undoes_millisecond_rounding(tmp_path):
    path = write_video(tmp_path / "fast.mkv", CLIP, rate=120)
    assert read_recording(path, um_per_px=0.5)[2] == pytest.approx(np.arange(len(CLIP)) / 120)


def test_video_reader_prefers_fps_argument(tmp_path):
    recording, _, times_s = read_recording(
        write_video(tmp_path / "slow.mp4", CLIP), um_per_px=0.5, fps=200
    )
    assert recording.fps == 200
    assert times_s == pytest.approx(np.arange(len(CLIP)) / 200)


def test_video_reader_requires_fps_for_elementary_stream(tmp_path):
    path = write_video(tmp_path / "camera.h264", CLIP)
    assert "`fps`" in read_error_message(path, um_per_px=0.5)
    assert read_recording(path, um_per_px=0.5, fps=90)[2][-1] == pytest.approx(23 / 90)


@pytest.mark.parametrize(
    ("pixel_format", "bit_depth"), [("gray10le", 10), ("gray12le", 12), ("gray16le", 16)]
)
def test_video_reader_preserves_high_bit_depth(tmp_path, pixel_format, bit_depth):
    images = generate_noise(3) >> (16 - bit_depth)
    recording, pixels, _ = read_recording(
        write_video(tmp_path / "deep.mkv", images, "ffv1", pixel_format), um_per_px=1
    )
    assert recording.capture.bit_depth == bit_depth
    np.testing.assert_array_equal(pixels[:, 0], images)


def test_video_reader_expands_10_bit_limited_range(tmp_path):
    path = write_video(tmp_path / "deep.mkv", CLIP, "ffv1", "yuv420p10le")
    assert np.abs(read_recording(path, um_per_px=1)[1][:, 0] - CLIP * (1023 / 255)).max() < 4


def test_video_reader_rejects_non_square_pixels(tmp_path):
    path = write_video(tmp_path / "wide.mp4", CLIP, aspect=Fraction(4, 3))
    assert "not square (4:3)" in read_error_message(path, um_per_px=0.5)


def test_video_reader_rejects_frame_size_change(tmp_path):
    small = write_video(tmp_path / "small.h264", CLIP[:, :32, :32])
    path = write_video(tmp_path / "both.h264", CLIP)
    path.write_bytes(path.read_bytes() + small.read_bytes())
    assert "from 64×48 to 32×32 pixels at frame 24" in read_error_message(
        path, um_per_px=0.5, fps=50
    )


def test_video_reader_rejects_audio_only_file(tmp_path):
    with av.open(str(path := tmp_path / "sound.mp4"), "w") as file:
        stream = file.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        file.mux(stream.encode(frame) + stream.encode())
    assert "no video" in read_error_message(path, um_per_px=0.5)


def test_video_reader_returns_regular_times_for_real_b_frames(data):
    with open_recording(data / "visem/clips/12_full_lowbitrate.mp4", um_per_px=0.5) as recording:
        times_s = [frame.t_s for frame in recording.frames()]
    assert times_s == pytest.approx(np.arange(1470) / 49)


def test_video_reader_tolerates_non_utf8_tags(tmp_path):
    path = tmp_path / "old.avi"
    with av.open(path, "w") as file:
        file.metadata["title"] = "Probe XX"
        stream = file.add_stream("mjpeg", 50, width=64, height=48, pix_fmt="yuvj420p")
        for image in render_spot_clip():
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
    path.write_bytes(path.read_bytes().replace(b"Probe XX", "Probe µÄ".encode("latin-1")))
    assert len(read_recording(path, um_per_px=0.5)[1]) == 24
