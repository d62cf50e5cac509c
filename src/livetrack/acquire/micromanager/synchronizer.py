"""Grouping of the images of a multi-channel camera into frames."""

from livetrack.acquire.micromanager.buffer import RawImage

type ChannelImages = tuple[RawImage, ...]
"""One image per channel, in channel order."""


class ChannelSynchronizer:
    """Groups each image of the tracked channel with the other channels' images of the same index.

    Free-running cameras have no common index. A tracked image then waits at most until the next
    one, and is grouped with the latest image of each other channel. Each image keeps its time.
    """

    def __init__(self, channel_count: int, tracked_channel: int) -> None:
        self._channel_count = channel_count
        self._tracked_channel = tracked_channel
        self._latest_images: dict[int, RawImage] = {}
        self._has_pending_frame = False

    def add_image(self, image: RawImage) -> list[ChannelImages]:
        """Add an image, and return the frames that it completes."""
        previous = self._latest_images.get(image.channel)
        has_restarted = previous is not None and image.frame_index <= previous.frame_index
        is_tracked = image.channel == self._tracked_channel
        frames = self.flush_frames() if has_restarted or is_tracked else []
        if has_restarted:
            self._latest_images.clear()
        self._latest_images[image.channel] = image
        self._has_pending_frame |= is_tracked
        if self._has_pending_frame and len(self._latest_images) == self._channel_count:
            tracked_index = self._latest_images[self._tracked_channel].frame_index
            if all(other.frame_index >= tracked_index for other in self._latest_images.values()):
                frames += self.flush_frames()
        return frames

    def flush_frames(self) -> list[ChannelImages]:
        """Return the pending frame, or discard it if some channel has no image yet."""
        had_pending_frame = self._has_pending_frame
        self._has_pending_frame = False
        if not had_pending_frame or len(self._latest_images) < self._channel_count:
            return []
        return [tuple(self._latest_images[channel] for channel in range(self._channel_count))]
