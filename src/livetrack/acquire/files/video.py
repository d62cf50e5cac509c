"""Video files, decoded by FFmpeg through PyAV. A tick is one unit of a stream's time base."""

import heapq
import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from weakref import WeakSet

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange

from livetrack.acquire.files.axes import RecordingPosition
from livetrack.acquire.files.container_size import read_declared_size
from livetrack.acquire.files.reader import SeriesReader, TimePoint, create_corrupt_file_error
from livetrack.core.arrays import GreyImage
from livetrack.core.frame import check_frame_size
from livetrack.errors import FileFormatError

# Without an allowlist, FFmpeg renders text files as video and follows playlists to other files.
_CONTAINER_FORMATS = ("mov", "avi", "matroska", "asf", "mpeg", "mpegts")
# These streams have no timestamps. FFmpeg synthesizes them at 25 fps.
_ELEMENTARY_STREAM_FORMATS = ("h264", "hevc", "m4v")
_MILLISECOND = Fraction(1, 1000)
_CODEC_TAG_PATTERN = re.compile(rb"(?:vids.{48,64}strf.{20}|stsd.{12})([ -~]{4})", re.DOTALL)
"""The four-character code in AVI's stream format, or in QuickTime's sample description."""
_MAX_HEADER_BYTES = 65_536
_CAPTURE_RATE_TAG = "com.android.capture.fps"
_MIN_SPEED_FACTOR = 1.9
"""A playback rate closer to the capture rate is real time, with a variable frame rate."""

type DecodedFrame = tuple[av.VideoFrame, int | None]
"""A frame and its presentation time in ticks."""


def read_video_positions(path: Path, exit_stack: ExitStack) -> list[RecordingPosition]:
    """Return the single position of a video."""
    return [RecordingPosition("", partial(_create_video_reader, path, exit_stack))]


def _create_video_reader(path: Path, exit_stack: ExitStack) -> SeriesReader:
    file_size = path.stat().st_size
    if (declared_size := read_declared_size(path)) > file_size:
        raise create_corrupt_file_error(
            path, f"it has {file_size:,} bytes of at least {declared_size:,}"
        )
    with _open_container(path) as container:
        stream = _get_video_stream(container, path)
        codec = stream.codec_context
        check_frame_size(codec.width, codec.height)
        if (aspect := stream.sample_aspect_ratio) and abs(float(aspect) - 1) > 0.01:
            raise FileFormatError(
                f"{path} has pixels that are not square ({aspect.numerator}:{aspect.denominator}); "
                "export it with square pixels."
            )
        fps = None
        if container.format.name not in _ELEMENTARY_STREAM_FORMATS:
            fps = _convert_to_fraction(stream.average_rate or stream.guessed_rate)
        time_scale = _read_time_scale(container, stream) if fps else 1.0
        get_frame_ticks = cache(partial(_read_frame_ticks, path))
        # The references are weak, so that an abandoned iterator releases its decoder immediately.
        iterators: WeakSet[Generator[TimePoint]] = WeakSet()
        exit_stack.callback(_close_iterators, iterators)

        def iter_time_points(skip_count: int = 0) -> Iterator[TimePoint]:
            iterator = _iter_video_time_points(path, fps, time_scale, skip_count, get_frame_ticks)
            iterators.add(iterator)
            return iterator

        return SeriesReader(
            iter_time_points,
            frame_count=_count_frames(stream),
            fps=float(fps) / time_scale if fps else None,
            bit_depth=_get_luma_bit_depth(codec.format) if codec.format else None,
            is_lossy=codec.codec.lossy,
        )


def _read_time_scale(container: InputContainer, stream: av.VideoStream) -> float:
    """Return the real time per second of playback, which differs for slow motion and time-lapse."""
    try:
        capture_fps = float((container.metadata | stream.metadata)[_CAPTURE_RATE_TAG])
    except KeyError, ValueError:
        return 1.0
    rates = (_convert_to_fraction(rate) or 0 for rate in (stream.average_rate, stream.guessed_rate))
    average_fps, nominal_fps = map(float, rates)
    if not 0 < capture_fps < math.inf or not average_fps:
        return 1.0
    is_slowed = capture_fps > _MIN_SPEED_FACTOR * max(average_fps, nominal_fps)
    is_accelerated = average_fps > _MIN_SPEED_FACTOR * capture_fps
    return average_fps / capture_fps if is_slowed or is_accelerated else 1.0


def _convert_to_fraction(ratio: av.AVRational) -> Fraction | None:
    """Convert an FFmpeg rational, which is 0 if unknown and overflows at 32 bits."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


def _close_iterators(iterators: Iterable[Generator[TimePoint]]) -> None:
    for iterator in list(iterators):
        iterator.close()


def _open_container(path: Path) -> InputContainer:
    formats = ",".join(_CONTAINER_FORMATS + _ELEMENTARY_STREAM_FORMATS)
    try:
        # FFmpeg would parse the start of a relative name such as "10:30.avi" as a protocol.
        return av.open(str(path.absolute()), options={"format_whitelist": formats})
    except av.FFmpegError as error:
        raise FileFormatError(
            f"{path} is not a recording in a supported format, or is incomplete; "
            "use a complete MP4, AVI, TIFF, ND2, LIF or CZI file, or a directory of images."
        ) from error


def _get_video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    if not container.streams.video:
        raise FileFormatError(f"{path} holds no video; choose another file.")
    stream = container.streams.video[0]
    if stream.codec_context is None or stream.codec_context.format is None:
        raise FileFormatError(
            f"{path} holds no video that FFmpeg can decode "
            f"(codec: {_get_codec_name(stream, path)}); export it as H.264 or uncompressed AVI."
        )
    return stream


def _get_codec_name(stream: av.VideoStream, path: Path) -> str:
    """Return the codec's name, or its four-character code if FFmpeg has no decoder for it."""
    if stream.codec_context is not None:
        return str(stream.codec_context.name)
    with path.open("rb") as file:
        match = _CODEC_TAG_PATTERN.search(file.read(_MAX_HEADER_BYTES))
    return match[1].decode().strip() if match else "unknown"


def _count_frames(stream: av.VideoStream) -> int | None:
    """Count the displayed frames. The header's count includes dropped and trimmed frames."""
    if not stream.frames:
        return None
    return sum(not entry.is_discard for entry in stream.index_entries) or stream.frames


def _iter_video_time_points(
    path: Path,
    fps: Fraction | None,
    time_scale: float,
    skip_count: int,
    get_frame_ticks: Callable[[], list[int]],
) -> Generator[TimePoint]:
    """Yield the frames after the first `skip_count`, by seeking if possible."""
    with ExitStack() as exit_stack:
        frames: Iterator[DecodedFrame] | None = None
        if skip_count and skip_count < len(frame_ticks := get_frame_ticks()):
            container = exit_stack.enter_context(_open_container(path))
            frames = _seek_frame(container, path, frame_ticks[skip_count])
        container = exit_stack.enter_context(_open_container(path))
        tick_s = _convert_to_fraction(_get_video_stream(container, path).time_base)
        for frame, ticks in frames or islice(_decode_frames(container, path), skip_count, None):
            times_s = None
            if fps and ticks is not None and tick_s:
                times_s = [time_scale * _convert_ticks_to_seconds(ticks, tick_s, fps)]
            yield TimePoint([_extract_luma(frame)], times_s)


def _read_frame_ticks(path: Path) -> list[int]:
    """Return each frame's time without decoding, or [] if times do not identify the frames."""
    with _open_container(path) as container:
        packets = container.demux(stream := _get_video_stream(container, path))
        if container.format.name in _ELEMENTARY_STREAM_FORMATS or _is_reordered(container, stream):
            return []
        packet_ticks = [packet.pts for packet in packets if packet.size and not packet.is_discard]
    unique_ticks = sorted({ticks for ticks in packet_ticks if ticks is not None})
    return unique_ticks if len(unique_ticks) == len(packet_ticks) else []


def _seek_frame(
    container: InputContainer, path: Path, target_ticks: int
) -> Iterator[DecodedFrame] | None:
    """Return the frames from `target_ticks` on, or None if seeking does not reach that frame."""
    # After a failure the caller decodes from the start, which reports any damage.
    with suppress(av.FFmpegError, FileFormatError):
        container.seek(target_ticks, stream=_get_video_stream(container, path))
        frames = _decode_frames(container, path, check_packet_count=False)
        for frame, ticks in frames:
            if ticks is None or ticks >= target_ticks:
                return chain([(frame, ticks)], frames) if ticks == target_ticks else None
    return None


def _is_reordered(container: InputContainer, stream: av.VideoStream) -> bool:
    """Return True for AVI with B-frames, whose timestamps are in decoding order."""
    return container.format.name == "avi" and stream.codec_context.has_b_frames


def _decode_frames(
    container: InputContainer, path: Path, *, check_packet_count: bool = True
) -> Iterator[DecodedFrame]:
    """Yield frames in presentation order, and raise `FileFormatError` at the first damage."""
    stream = _get_video_stream(container, path)
    is_reordered = _is_reordered(container, stream)
    # In a reordered stream, the nth displayed frame has the nth smallest decoding timestamp.
    pending_ticks: list[int] = []
    # The other cores are reserved for the analysis, or for other files.
    stream.codec_context.thread_count = 1
    frame_count = packet_count = 0
    for packet in container.demux(stream):
        packet_count += packet.size > 0
        if packet.is_corrupt:
            raise create_corrupt_file_error(path, f"it is truncated after {frame_count:,} frames")
        if is_reordered and packet.dts is not None:
            heapq.heappush(pending_ticks, packet.dts)
        for frame in packet.decode():
            if frame.is_corrupt:
                raise create_corrupt_file_error(path, f"frame {frame_count:,} does not decode")
            yield frame, heapq.heappop(pending_ticks) if pending_ticks else frame.pts
            frame_count += 1
    if check_packet_count and stream.frames and packet_count < len(stream.index_entries):
        raise create_corrupt_file_error(
            path, f"{packet_count:,} of {len(stream.index_entries):,} frames are present"
        )


def _convert_ticks_to_seconds(ticks: int, tick_s: Fraction, fps: Fraction) -> float:
    """Convert a timestamp to seconds, and undo the rounding of a millisecond time base."""
    t_s = ticks * tick_s
    if tick_s == _MILLISECOND and fps < 500:
        nominal_t_s = round(t_s * fps) / fps
        if abs(nominal_t_s - t_s) <= tick_s / 2:
            return float(nominal_t_s)
    return float(t_s)


def _get_luma_bit_depth(pixel_format: av.VideoFormat) -> int:
    """Return the bit depth of the plane that `_extract_luma` produces."""
    bit_depth = pixel_format.components[0].bits
    if bit_depth <= 8:
        return 8
    return bit_depth if _has_luma_plane(pixel_format) else 16


def _has_luma_plane(pixel_format: av.VideoFormat) -> bool:
    name = pixel_format.name
    is_planar = name.startswith(("gray", "nv")) or (pixel_format.is_planar and "yuv" in name)
    return is_planar and not pixel_format.is_big_endian and pixel_format.components[0].bits <= 16


def _extract_luma(frame: av.VideoFrame) -> GreyImage:
    """Return the frame's luma in full range: black is 0, and white is the bit depth's maximum."""
    bit_depth = _get_luma_bit_depth(frame.format)
    if not _has_luma_plane(frame.format):
        frame = frame.reformat(format="gray" if bit_depth == 8 else "gray16le", threads=1)
    plane = frame.planes[0]
    dtype = np.dtype(np.uint8 if bit_depth == 8 else np.uint16)
    luma: GreyImage = np.ndarray(
        (frame.height, frame.width),
        dtype,
        buffer=memoryview(plane),
        strides=(plane.line_size, dtype.itemsize),
    )
    if frame.color_range == ColorRange.JPEG or frame.format.name.startswith(("gray", "yuvj")):
        return luma.copy()
    # In limited range, black is 16 and white is 235, both multiplied by `depth_scale`.
    depth_scale = 1 << (bit_depth - 8)
    max_value = (1 << bit_depth) - 1
    gain = max_value / (219 * depth_scale)
    luma = cv2.addWeighted(luma, gain, luma, 0, -16 * depth_scale * gain)
    return luma if bit_depth == 8 else np.minimum(luma, max_value, out=luma)
