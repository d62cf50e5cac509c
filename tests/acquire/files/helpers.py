"""Writers and readers of synthetic recordings."""

from fractions import Fraction

import av
import numpy as np
import pytest

from livetrack.acquire.files import open_recording
from livetrack.errors import InputError


def render_spot_clip(frame_count=24, height=48, width=64):
    """Render a bright spot that moves 2 px per frame over a grey background."""
    y, x = np.mgrid[:height, :width]
    spots = [np.exp(-((x - 8 - 2 * t) ** 2 + (y - 20) ** 2) / 12) for t in range(frame_count)]
    return np.round(40 + 190 * np.array(spots)).astype(np.uint8)


def generate_noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (*shape, 32, 40), dtype)


def write_video(
    path,
    images,
    codec="libx264",
    pixel_format="yuv420p",
    *,
    rate=50,
    ticks=None,
    tick_s=None,
    container=None,
    muxer=None,
    aspect=None,
    **options,
):
    with av.open(str(path), "w", format=container, options=muxer) as file:
        stream = file.add_stream(codec, rate, options)
        stream.codec_context.height, stream.codec_context.width = images[0].shape
        stream.codec_context.pix_fmt = pixel_format
        stream.codec_context.bit_rate = 4_000_000
        stream.codec_context.time_base = tick_s or Fraction(1, rate)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            if image.dtype == np.uint8:
                frame = av.VideoFrame.from_ndarray(np.dstack([image] * 3), "rgb24")
            else:
                frame = av.VideoFrame.from_ndarray(image, pixel_format)
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def read_recording(path, **options):
    """Return the closed recording, its pixels by time and channel, and its frame times."""
    with open_recording(path, **options) as recording:
        frames = list(recording.frames())
    for plane in (plane for frame in frames for plane in frame.planes):
        assert plane.flags.c_contiguous
        assert plane.flags.writeable
        assert (plane.shape, plane.dtype) == (recording.shape, recording.dtype)
    assert recording.frame_count in (None, len(frames))
    pixels = np.array([frame.planes for frame in frames])
    return recording, pixels, [frame.t_s for frame in frames]


def read_error_message(path, **options):
    """Return the error from reading `path`, which must be one line that names the path."""
    with pytest.raises(InputError) as error_info:
        read_recording(path, **options)
    assert "\n" not in str(error_info.value)
    assert str(path) in str(error_info.value)
    return str(error_info.value)


def assert_truncation_detected(path, **options):
    """Assert that truncating the file causes an error, or else changes no pixel or time."""
    _, pixels, times_s = read_recording(path, **options)
    content = path.read_bytes()
    rejected_count = 0
    for size in np.linspace(1, len(content) - 1, 25).astype(int):
        path.write_bytes(content[:size])
        try:
            _, truncated_pixels, truncated_times_s = read_recording(path, **options)
        except InputError:
            rejected_count += 1
        else:
            np.testing.assert_array_equal(truncated_pixels, pixels)
            assert truncated_times_s == times_s
    assert rejected_count >= 20
