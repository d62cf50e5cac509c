"""Periodic measurement of focus, scale, saturation and clumping, and the flags that they raise."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from livetrack.core.arrays import GreyImage
from livetrack.core.detections import Detections
from livetrack.core.flags import QualityFlag
from livetrack.core.frame import Frame
from livetrack.core.summary import ImageQualityMeans
from livetrack.core.timing import IntervalTimer
from livetrack.measure.blob_scale import estimate_blob_scale_px
from livetrack.measure.neighbours import count_neighbours
from livetrack.measure.parameters import QUALITY, QUALITY_FLAGS
from livetrack.measure.photometry import create_read_only_view, get_saturation_level
from livetrack.measure.records import ImageQuality
from livetrack.measure.settings import QualitySettings

_CALIBRATION_ITEMS = "the pixel size and the species"


class QualityMonitor:
    """The image quality of a view, measured when it settles and then at regular intervals."""

    def __init__(self, settings: QualitySettings, head_um: float) -> None:
        self.is_out_of_focus = False
        """The result of the latest measurement."""
        self._settings = settings
        self._head_um = head_um
        self._max_size_ratio = math.nan
        self._recent_measurements: deque[ImageQuality] = deque(
            maxlen=QUALITY_FLAGS.recent_measurement_count
        )
        self._measurement_timer = IntervalTimer()
        self._needs_reset = True

    @property
    def has_only_undersized_objects(self) -> bool:
        """Whether the objects in all focused images so far were much smaller than a head."""
        return self._max_size_ratio < QUALITY.min_head_size_ratio

    def measure_quality(
        self,
        frame: Frame,
        detections: Detections,
        settled: bool,
        head_length_ratio: float = math.nan,
    ) -> ImageQuality | None:
        """Return the quality of the next frame, or None if this frame is not measured.

        Args:
            frame: The frame.
            detections: The frame's detections.
            settled: Whether the view is stationary, regardless of focus.
            head_length_ratio: Estimated head length over the configured one, if known.
        """
        if not settled:
            self._measurement_timer.expire_now()
            self._needs_reset = True
            return None
        if frame.uncertain or not self._measurement_timer.restart_if_expired(
            frame.t_s, QUALITY.interval_s
        ):
            return None
        pixels = frame.pixels
        head_px = self._head_um / frame.capture.um_per_image_px
        size_ratio, is_pixel_limited = math.nan, False
        if self._settings.check_size:
            size_ratio, is_pixel_limited = measure_object_size(pixels, head_px)
        self._update_focus(size_ratio, is_pixel_limited)
        saturation_level = get_saturation_level(pixels, frame.capture.bit_depth)
        saturated_count = int(np.count_nonzero(pixels >= saturation_level))
        head_area_px = QUALITY.head_area_fraction * head_px**2
        quality = ImageQuality(
            size_ratio=size_ratio,
            is_pixel_limited=is_pixel_limited,
            saturated_area_ratio=saturated_count / max(len(detections), 1) / head_area_px,
            clumped_fraction=self._compute_clumped_fraction(detections),
            is_out_of_focus=self.is_out_of_focus,
            head_length_ratio=head_length_ratio,
        )
        recent = self._recent_measurements
        if self._needs_reset or recent[-1].is_out_of_focus != quality.is_out_of_focus:
            recent.clear()
        self._needs_reset = False
        recent.append(quality)
        return quality

    def get_flags(self) -> list[QualityFlag]:
        """Return the flags of the most recent measurements."""
        return QualityAggregator(self._recent_measurements).get_flags()

    def _update_focus(self, size_ratio: float, is_pixel_limited: bool) -> None:
        limit = self._settings.max_size * (QUALITY.focus_hysteresis if self.is_out_of_focus else 1)
        # An out-of-focus image whose objects fade below the noise remains out of focus.
        if not math.isnan(size_ratio) or self._needs_reset:
            self.is_out_of_focus = size_ratio > limit and not is_pixel_limited
        if not self.is_out_of_focus:
            self._max_size_ratio = float(np.fmax(self._max_size_ratio, size_ratio))

    def _compute_clumped_fraction(self, detections: Detections) -> float:
        heads_um = detections.xy_um[detections.features[:, 0] > QUALITY.min_head_log_contrast]
        radius_um = QUALITY.clump_radius_heads * self._head_um
        counts = count_neighbours(heads_um, heads_um, radius_um, np.arange(len(heads_um)))
        cores_um = heads_um[counts >= QUALITY.min_clump_neighbours]
        if not len(cores_um):
            return 0.0
        core_counts = count_neighbours(heads_um, cores_um, radius_um, np.full(len(heads_um), -1))
        return float(np.mean(core_counts > 0))


def measure_object_size(pixels: GreyImage, head_px: float) -> tuple[float, bool]:
    """Return the `size_ratio` and `is_pixel_limited` of an image."""
    downsampling = int(head_px / QUALITY.max_head_px) + 1
    if downsampling > 1:
        height, width = (side // downsampling for side in pixels.shape)
        cropped = pixels[: height * downsampling, : width * downsampling]
        pixels = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
    top, left = (max(side - QUALITY.max_side_px, 0) // 2 for side in pixels.shape)
    centre = pixels[top : top + QUALITY.max_side_px, left : left + QUALITY.max_side_px]
    scale_px = estimate_blob_scale_px(create_read_only_view(centre))
    expected_scale_px = max(QUALITY.scale_per_head * head_px / downsampling, QUALITY.min_scale_px)
    return scale_px / expected_scale_px, scale_px < QUALITY.max_pixel_limited_scale_px


@dataclass(slots=True)
class _RunningMean:
    """The mean of a sequence, ignoring NaN."""

    count: int = 0
    total: float = 0.0

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None

    def add_value(self, value: float) -> None:
        if not math.isnan(value):
            self.count += 1
            self.total += value


class QualityAggregator:
    """Running totals of any number of quality measurements."""

    def __init__(self, measurements: Iterable[ImageQuality] = ()) -> None:
        self._in_focus_count = self._out_of_focus_count = 0
        self._size = _RunningMean()
        self._saturation = _RunningMean()
        self._clumping = _RunningMean()
        # Each of the following includes only the measurements that exceed its limit.
        self._blur_faults = _RunningMean()
        self._size_faults = _RunningMean()
        self._length_faults = _RunningMean()
        self._saturation_faults = _RunningMean()
        self._clumping_faults = _RunningMean()
        for quality in measurements:
            self.add_quality(quality)

    def add_quality(self, quality: ImageQuality) -> None:
        """Add a measurement. Out-of-focus images are only counted, as they are not analysed."""
        if quality.is_out_of_focus:
            self._out_of_focus_count += 1
            return
        self._in_focus_count += 1
        self._size.add_value(quality.size_ratio)
        self._saturation.add_value(quality.saturated_area_ratio)
        self._clumping.add_value(quality.clumped_fraction)
        is_saturated = quality.saturated_area_ratio > QUALITY_FLAGS.max_saturated_area_ratio
        is_oversized = quality.size_ratio > QUALITY_FLAGS.max_size_ratio
        if is_oversized and not quality.is_pixel_limited:
            self._blur_faults.add_value(quality.size_ratio)
        elif is_oversized or quality.size_ratio < QUALITY_FLAGS.min_size_ratio:
            self._size_faults.add_value(quality.size_ratio)
        elif not is_saturated and (
            quality.head_length_ratio < QUALITY_FLAGS.min_length_ratio
            or quality.head_length_ratio > QUALITY_FLAGS.max_length_ratio
        ):
            self._length_faults.add_value(quality.head_length_ratio)
        if is_saturated:
            self._saturation_faults.add_value(quality.saturated_area_ratio)
        if quality.clumped_fraction > QUALITY_FLAGS.max_clumped_fraction:
            self._clumping_faults.add_value(quality.clumped_fraction)

    def compute_means(self) -> ImageQualityMeans:
        """Return the means of the in-focus measurements, with their keys in `summary.json`."""
        return {
            "size": self._size.value,
            "saturated": self._saturation.value,
            "clumped": self._clumping.value,
        }

    def get_flags(self) -> list[QualityFlag]:
        """Return a flag for each fault that occurs in enough of the measurements."""
        messages = {}
        # Refocusing between fields is routine, so shorter periods are excluded without a flag.
        if self._out_of_focus_count > self._in_focus_count:
            messages["poor_focus"] = (
                "The image was mostly out of focus, and that time was excluded. Focus on the "
                f"heads, or check {_CALIBRATION_ITEMS}."
            )
        elif size_ratio := self._get_mean_if_frequent(self._blur_faults):
            messages["poor_focus"] = (
                f"Heads are blurred to {size_ratio:.1f} times their size. Focus on them. If they "
                f"are sharp, check {_CALIBRATION_ITEMS}."
            )
        if size_ratio := self._get_mean_if_frequent(self._size_faults):
            messages["head_size"] = (
                f"Objects are {'larger' if size_ratio > 1 else 'smaller'} than sperm heads, so "
                f"counts and speeds are probably wrong. Check {_CALIBRATION_ITEMS}."
            )
        elif length_ratio := self._get_mean_if_frequent(self._length_faults):
            messages["head_size"] = (
                f"Heads measure {length_ratio:.0%} of their expected length. If the pixel size is "
                f"wrong, so are speeds and the concentration. Check {_CALIBRATION_ITEMS}."
            )
        if self._get_mean_if_frequent(self._saturation_faults):
            messages["saturated"] = (
                "The image is overexposed, which distorts the heads. Reduce the illumination or "
                "the exposure time."
            )
        if fraction := self._get_mean_if_frequent(self._clumping_faults):
            messages["clumps"] = (
                f"{fraction:.0%} of the heads are in clumps, which are miscounted. Mix the sample, "
                "or choose other fields."
            )
        return [QualityFlag(code, message) for code, message in messages.items()]

    def _get_mean_if_frequent(self, faults: _RunningMean) -> float | None:
        is_frequent = faults.count > QUALITY_FLAGS.max_fault_fraction * self._in_focus_count
        return faults.value if is_frequent else None
