import numpy as np
import pytest
import tifffile
from PIL import Image

from livetrack.acquire.files import open_recording, video
from tests.acquire.files.helpers import generate_noise, write_video

IMAGES = generate_noise(40, dtype=np.uint8)
UNEVEN_TICKS = [3 + t + t // 7 for t in range(40)]


def assert_seeks_to_every_frame(path, **options):
    with open_recording(path, um_per_px=0.5, **options) as recording:
        all_frames = list(recording.frames())
        for start in range(0, all_frames[-1].index + 3):
            frames = list(recording.frames(start))
            expected = [frame for frame in all_frames if frame.index >= start]
            assert [(frame.index, frame.t_s) for frame in frames] == [
                (frame.index, frame.t_s) for frame in expected
            ]
            for frame, expected_frame in zip(frames, expected, strict=True):
                assert np.array_equal(frame.pixels, expected_frame.pixels)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("closed.mp4", {"g": "8"}),
        ("open.mp4", {"g": "8", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
        ("uneven.mkv", {"g": "8", "ticks": UNEVEN_TICKS}),
        ("reordered.avi", {"g": "8", "x264-params": "b-adapt=0:scenecut=0"}),
        ("dropped.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p", "ticks": UNEVEN_TICKS}),
        ("old.mpg", {"codec": "mpeg2video", "g": "8", "bf": "2"}),
        ("bare.h264", {"g": "8"}),
    ],
)
def test_frames_seeks_to_any_frame_of_video(tmp_path, name, options):
    path = write_video(tmp_path / name, IMAGES, **options)
    assert_seeks_to_every_frame(path, fps=50 if name == "bare.h264" else None)


def test_frames_seeks_without_decoding_earlier_frames(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", IMAGES, g="8")
    decode_frames = video._decode_frames
    decoded_frames = []

    def record_decoded_frames(*arguments, **options):
        for frame in decode_frames(*arguments, **options):
            decoded_frames.append(frame)
            yield frame

    with open_recording(path, um_per_px=0.5) as recording:
        monkeypatch.setattr(video, "_decode_frames", record_decoded_frames)
        assert next(recording.frames(37)).index == 37
    assert len(decoded_frames) <= 8


def test_frames_seeks_in_stack_and_sequence_with_gaps(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", IMAGES[:9], photometric="minisblack")
    assert_seeks_to_every_frame(tmp_path / "stack.tif", fps=10)
    (directory := tmp_path / "frames").mkdir()
    for index in (2, 3, 4, 7, 8, 9):
        Image.fromarray(IMAGES[index]).save(directory / f"frame_{index}.png")
    assert_seeks_to_every_frame(directory, fps=10)
