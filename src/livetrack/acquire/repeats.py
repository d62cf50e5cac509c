"""Detection of repeated images: the padding of a frame rate, and the output of a frozen camera.

An unchanged image is a repeat only if the preceding images changed. A longer run also needs
evidence that the change could not have stopped by itself: sensor noise, or independently moving
objects. A stationary sample, a stage that stops and a lamp that is switched off give neither.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import cv2
import numpy as np

from livetrack.core.arrays import Float32Array, GreyImage
from livetrack.core.frame import Frame


class RepeatParameters(NamedTuple):
    """Tuned constants. Differences are relative to the contrast of the image."""

    max_padding_frames: int = 4
    """Longest run of repeats that needs no evidence other than recent changes."""
    history_frames: int = 10
    """Number of recent new images from which the typical change is taken."""
    min_motion_change: float = 0.12
    """Minimum typical peak difference of a lossy video in which repeats can be detected."""
    max_compression_error: float = 0.05
    """Part of each pixel's difference that does not count as change."""
    max_repeat_change_ratio: float = 0.2
    """Maximum change of a lossy repeat, as a fraction of the typical change."""
    min_noisy_pixel_fraction: float = 0.25
    """Fraction of the pixels that sensor noise changes between two exposures."""
    max_dark_ratio: float = 0.25
    """A larger fall in brightness before a constant image is a lamp that was switched off."""
    min_moving_objects: int = 3
    """Minimum number of objects whose simultaneous stop indicates a frozen camera."""
    min_step_px: float = 0.3
    """Minimum displacement of a moving object between two images."""
    max_motion_coherence: float = 0.8
    """Maximum length of the mean direction vector of independently moving objects."""
    min_consecutive_correlation: float = 0.4
    """Minimum correlation of consecutive images of one field."""
    min_resumed_correlation: float = 0.15
    """Minimum correlation of one field's images before and after a frozen start."""
    max_lookahead_s: float = 3.0
    """Longest frozen start of a recording that is detected."""


REPEATS = RepeatParameters()
_DOWNSAMPLED_SIDE_PX = 160


class ImageStatus(Enum):
    """The relation of an image to its predecessor."""

    NEW = auto()
    STATIONARY = auto()
    """Unchanged for too long to be padding, without evidence of a frozen camera."""
    PADDING = auto()
    """A repeat, unless its run turns out to be `STATIONARY`."""
    FROZEN = auto()


class _Change(NamedTuple):
    """The difference between consecutive images."""

    magnitude: float
    """Euclidean norm of the differences that exceed the compression error."""
    peak: float


class RepeatDetector:
    """Classifies the images of one source in order. It retains references to the last two.

    Args:
        is_lossy: Whether compression alters the copies of an image. Otherwise they are exact.
    """

    def __init__(self, *, is_lossy: bool = False) -> None:
        self._is_lossy = is_lossy
        self._changes: deque[_Change] = deque(maxlen=REPEATS.history_frames)
        self._new_images: deque[GreyImage] = deque(maxlen=2)
        self._previous_detail: Float32Array | None = None
        self._run_length = 0
        self._is_frozen: bool | None = None
        """The result of the test for a frozen camera, which runs once per run of repeats."""

    def classify_image(self, pixels: GreyImage) -> ImageStatus:
        """Return the status of the next image."""
        change = self._measure_change(pixels)
        if change is None:
            self._new_images.append(pixels)
            return ImageStatus.NEW
        expected_change = self._get_typical_change().magnitude
        if expected_change and not self._run_length:
            # At a low bit rate the change fluctuates, but only a repeat makes it fall abruptly.
            expected_change = min(expected_change, self._changes[-1].magnitude)
        if change.magnitude >= REPEATS.max_repeat_change_ratio * expected_change:
            self._add_new_image(pixels, change)
            return ImageStatus.NEW
        self._run_length += 1
        if self._run_length <= REPEATS.max_padding_frames:
            return ImageStatus.PADDING
        if self._is_frozen is None:
            self._is_frozen = self._has_continuous_change()
        if self._is_frozen:
            return ImageStatus.FROZEN
        self._changes.clear()
        self._add_new_image(pixels, change)
        return ImageStatus.STATIONARY

    def calibrate_changes(self, frames: Iterable[Frame]) -> None:
        """Learn the typical change from a recording's first frames, to detect repeats among them.

        Call it before `classify_image`, which must then start again at the first frame.
        """
        probe = RepeatDetector(is_lossy=self._is_lossy)
        first = None
        for frame in frames:
            first = first or frame
            if frame.t_s - first.t_s > REPEATS.max_lookahead_s:
                return
            status = probe.classify_image(frame.pixels)
            typical_change = probe._get_typical_change()
            change_count = sum(change.peak > typical_change.peak / 2 for change in probe._changes)
            is_changed = status is ImageStatus.NEW and typical_change.peak and change_count > 3
            if is_changed:
                self._changes.extend([typical_change] * 2)
                self._is_frozen = probe._has_continuous_change() and (
                    not self._is_lossy
                    or _compute_correlation(first.pixels, frame.pixels)
                    > REPEATS.min_resumed_correlation
                )
                return

    def _add_new_image(self, pixels: GreyImage, change: _Change) -> None:
        self._changes.append(change)
        self._new_images.append(pixels)
        self._run_length = 0
        self._is_frozen = None

    def _get_typical_change(self) -> _Change:
        """Return the second largest recent change, so that one jump is no motion; or 0."""
        if len(self._changes) < 2:
            return _Change(0.0, 0.0)
        change = sorted(self._changes)[-2]
        return change if change.peak >= REPEATS.min_motion_change else _Change(0.0, 0.0)

    def _measure_change(self, pixels: GreyImage) -> _Change | None:
        """Return the change from the previous image, or None for the first."""
        if self._is_lossy:
            previous, detail = self._previous_detail, _extract_detail(pixels)
            self._previous_detail = detail
            if previous is None:
                return None
            contrast = max(cv2.norm(detail, cv2.NORM_INF), 1.0)
            difference = cv2.absdiff(detail, previous) / contrast
            excess = np.maximum(difference - REPEATS.max_compression_error, 0)
            return _Change(magnitude=cv2.norm(excess), peak=float(difference.max()))
        if not self._new_images:
            return None
        image = self._new_images[-1]
        row = len(pixels) // 2
        # One row distinguishes almost all images, at a fraction of the cost.
        is_equal = (
            image.shape == pixels.shape
            and image[row].tobytes() == pixels[row].tobytes()
            and np.array_equal(image, pixels)
        )
        return _Change(0.0, 0.0) if is_equal else _Change(1.0, 1.0)

    def _has_continuous_change(self) -> bool:
        """Return True if the last two new images differ by sensor noise or independent motion."""
        if len(self._new_images) < 2:
            return False
        before, after = self._new_images
        # A uniform image is clipped, so it has no noise.
        if before.shape != after.shape or after.min() == after.max():
            return False
        if after.mean() < REPEATS.max_dark_ratio * before.mean():
            return False
        changed_fraction = np.count_nonzero(before != after) / after.size
        if not self._is_lossy and changed_fraction > REPEATS.min_noisy_pixel_fraction:
            return True
        return _has_independent_motion(before, after)


def discard_repeats(frames: Iterable[Frame], detector: RepeatDetector) -> Iterator[Frame]:
    """Yield the frames that are not repeats, each with the `repeat_count` before it."""
    pending_frames: list[Frame] = []
    repeat_count = 0
    for frame in frames:
        match detector.classify_image(frame.pixels):
            case ImageStatus.PADDING:
                pending_frames.append(frame)
                repeat_count += 1
            case ImageStatus.FROZEN:
                pending_frames.clear()
                repeat_count += 1
            case ImageStatus.STATIONARY:
                yield from (*pending_frames, frame)
                pending_frames, repeat_count = [], 0
            case ImageStatus.NEW:
                yield replace(frame, repeat_count=repeat_count) if repeat_count else frame
                pending_frames, repeat_count = [], 0


def _extract_detail(pixels: GreyImage) -> Float32Array:
    """Return a downsampled image without its background, in which compression noise is small."""
    factor = max(min(min(pixels.shape) // _DOWNSAMPLED_SIDE_PX + 1, 4), 2)
    height, width = (side // factor for side in pixels.shape)
    cropped = pixels[: height * factor, : width * factor]
    small = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray(small - cv2.blur(small, (9, 9)), np.float32)


def _compute_correlation(first: GreyImage, second: GreyImage) -> float:
    a, b = _extract_detail(first), _extract_detail(second)
    return float((a * b).sum()) / max(cv2.norm(a) * cv2.norm(b), 1e-9)


def _has_independent_motion(before: GreyImage, after: GreyImage) -> bool:
    """Return True if several objects of one field move in different directions."""
    if _compute_correlation(before, after) < REPEATS.min_consecutive_correlation:
        return False
    scale = 255 / max(int(before.max()), int(after.max()), 1)
    first, second = (cv2.convertScaleAbs(image, alpha=scale) for image in (before, after))
    corners = cv2.goodFeaturesToTrack(first, 200, qualityLevel=0.1, minDistance=16, blockSize=7)
    if corners is None:
        return False
    moved, is_found, _ = cv2.calcOpticalFlowPyrLK(
        first, second, corners, corners.copy(), winSize=(15, 15), maxLevel=1
    )
    steps_px = (moved - corners).reshape(-1, 2)[is_found.ravel() > 0] @ np.array([1, 1j])
    steps_px = steps_px[abs(steps_px) > REPEATS.min_step_px]
    return bool(
        len(steps_px) >= REPEATS.min_moving_objects
        and abs(np.mean(steps_px / abs(steps_px))) < REPEATS.max_motion_coherence
    )
