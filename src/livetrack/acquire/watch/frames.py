"""Conversion of the saved images of a time point to a frame, with its index, time and scale."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from livetrack.acquire.files.recording import get_square_pixel_size_um
from livetrack.acquire.files.selection import resolve_choice
from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.acquire.settings import WatchSettings
from livetrack.acquire.timing import FrameTimestamp, SequenceUnwrapper
from livetrack.acquire.watch.saved_image import SavedImage
from livetrack.acquire.watch.series import create_counter_error
from livetrack.core.frame import Capture, Frame
from livetrack.errors import ConfigurationError, FileFormatError

# A number in the file names that exceeds either of these limits is not a frame counter.
_MAX_CONSECUTIVE_GAPS = 2
_MAX_INDEX_STEP = 100_000


class FrameBuilder:
    """Builds frames whose index and time increase, also from one series to the next.

    Args:
        settings: The source's settings.
        emit_notice: Receives a message about a skipped channel.
    """

    def __init__(self, settings: WatchSettings, emit_notice: Callable[[str], object]) -> None:
        self._settings = settings
        self._emit_notice = emit_notice
        self._unwrapper = SequenceUnwrapper(has_independent_series=True)
        self._last_index: int | None = None
        self._last_t_s = -math.inf
        self._consecutive_gap_count = 0

    def start_series(self) -> None:
        """Make the next frame follow the previous one, whatever its index and time."""
        self._unwrapper.expect_restart()
        self._last_index = None
        self._last_t_s = -math.inf

    def build_frame(
        self, frame_index: int, images: dict[int | None, SavedImage]
    ) -> TimedFrame | None:
        """Return the frame, or None if the file of the tracked channel is missing.

        Args:
            frame_index: The number in the file names.
            images: The image of each channel number in the file names, in ascending order.
        """
        if (image := self._select_tracked_image(images)) is None:
            return None
        if image.reader.frame_count != 1:
            raise FileFormatError(
                f"{image.path} holds several time points; save each in a separate file, or use "
                "livetrack analyze when the stack is complete."
            )
        t_s = self._resolve_time_s(frame_index, image)
        self._check_sequence(image.path, frame_index, t_s)
        planes, channels, tracked = image.planes, tuple(image.reader.channels), 0
        offsets_s = [0.0] * len(planes)
        if len(planes) > 1:
            tracked = resolve_choice(image.path, "channel", channels, self._settings.channel)
        elif None not in images:
            images = self._select_compatible_images(images, image)
            planes = tuple(other.planes[0] for other in images.values())
            channels = tuple(map(str, images))
            tracked = [other.path for other in images.values()].index(image.path)
            offsets_s = [
                self._resolve_time_s(frame_index, other) - t_s for other in images.values()
            ]
        arrived_s = time.perf_counter()
        index, t_s = self._unwrapper.unwrap_timestamp(FrameTimestamp(frame_index, t_s, arrived_s))
        frame = Frame(
            index=index,
            planes=planes,
            times_s=tuple(t_s + offset_s for offset_s in offsets_s),
            capture=Capture(
                self._resolve_um_per_px(image),
                line_time_s=self._settings.line_time_s,
                bit_depth=image.reader.bit_depth,
            ),
            tracked=tracked,
            channels=channels if all(channels) else (),
        )
        return TimedFrame(frame, arrived_s)

    def _select_tracked_image(self, images: dict[int | None, SavedImage]) -> SavedImage | None:
        channel = self._settings.channel
        if None not in images and channel is not None and channel.isdecimal():
            if int(channel) not in images:
                self._emit_notice(f"Time points with no file of channel {channel} are skipped.")
            return images.get(int(channel))
        if len(images) > 1:
            raise ConfigurationError(
                f"The images are of channels {' and '.join(map(str, images))}; specify `channel`."
            )
        return next(iter(images.values()), None)

    def _select_compatible_images(
        self, images: dict[int | None, SavedImage], tracked_image: SavedImage
    ) -> dict[int | None, SavedImage]:
        """Return the images whose size and pixel type are those of the tracked image."""
        expected = tracked_image.planes[0]
        compatible = {
            channel: image
            for channel, image in images.items()
            if (image.planes[0].shape, image.planes[0].dtype) == (expected.shape, expected.dtype)
        }
        for channel in images.keys() - compatible.keys():
            self._emit_notice(
                f"Channel {channel} is skipped, because its size or pixel type differs from that "
                "of the tracked channel."
            )
        return compatible

    def _check_sequence(self, path: Path, frame_index: int, t_s: float) -> None:
        """Check that a frame's index and time follow the previous frame's, and store them."""
        step = 1 if self._last_index is None else frame_index - self._last_index
        self._consecutive_gap_count = self._consecutive_gap_count + 1 if step > 1 else 0
        if self._consecutive_gap_count > _MAX_CONSECUTIVE_GAPS or step > _MAX_INDEX_STEP:
            raise create_counter_error(path)
        if t_s <= self._last_t_s:
            raise FileFormatError(
                f"The timestamp of {path} is not later than that of the previous image; "
                "specify `fps`."
            )
        self._last_index, self._last_t_s = frame_index, t_s

    def _resolve_time_s(self, frame_index: int, image: SavedImage) -> float:
        if self._settings.fps is not None:
            return frame_index / self._settings.fps
        if self._settings.clock == "saved":
            return image.modified_s
        if image.acquired_s is not None:
            return image.acquired_s
        raise ConfigurationError(
            f"{image.path} does not state its acquisition time; specify `fps`."
        )

    def _resolve_um_per_px(self, image: SavedImage) -> float:
        um_per_px = self._settings.um_per_px or get_square_pixel_size_um(image.path, image.reader)
        if not um_per_px:
            raise ConfigurationError(
                f"{image.path} does not state its pixel size; specify `um_per_px`."
            )
        return um_per_px
