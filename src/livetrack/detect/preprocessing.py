"""The steps that all built-in detectors apply to a frame before they select candidates."""

import math

import numpy as np

from livetrack.core.arrays import BoolArray, FloatArray, UInt8Array
from livetrack.core.detections import CellEvaluation, DetectionContext
from livetrack.core.frame import Frame
from livetrack.core.jit.decorators import inline_kernel, kernel
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background.subtractor import BackgroundSubtractor
from livetrack.detect.binning import BinnedImage
from livetrack.detect.chamber_grid import estimate_grid_angle, reject_grid_peaks
from livetrack.detect.contrast import ContrastEstimator, IlluminationMonitor, summarise_peaks
from livetrack.detect.dog import PEAK_X, PEAK_Y, DifferenceOfGaussians
from livetrack.detect.parameters import BINNING, CONTRAST, PEAKS, POLARITY
from livetrack.detect.polarity import HeadPolarities, reject_halo_peaks
from livetrack.detect.settings import DetectSettings

_HEAD_SIGNS = {"auto": None, "bright": 1, "dark": -1}


class Preprocessor:
    """Binned image, filter response, foreground mask and contrast of the latest frame.

    It adapts to changes of the region, binning, exposure and channel between frames.
    """

    def __init__(
        self,
        settings: DetectSettings,
        first_frame: Frame,
        head_um: float,
        executor: RangeExecutor,
        subtractor: BackgroundSubtractor | None,
    ) -> None:
        """Allocate the buffers.

        Args:
            settings: The `[detect]` section of the preset.
            first_frame: Source of the initial geometry and time. It is not processed.
            head_um: Initial scale.
            executor: Threads for the kernels.
            subtractor: Source of the foreground mask. If None, the mask stays 0.
        """
        self.contrast_estimator = ContrastEstimator(_HEAD_SIGNS[settings.heads])
        self.head_heights: dict[int, float] = {}
        """The signs to detect, each with the height of a typical head in grey levels."""
        self._has_selection_changed = False
        self._settings = settings
        self._executor = executor
        self._subtractor = subtractor
        self._allocate_buffers(first_frame, head_um)
        self._polarities = HeadPolarities(self.contrast_estimator.candidate_signs)
        self._channel = _get_tracked_channel(first_frame)
        self._channel_start_t_s = first_frame.t_s
        self._illumination = IlluminationMonitor()
        self._optics_key: tuple[object, ...] | None = None
        self._noise = BINNING.min_noise
        self._grid_angle_rad: float | None = None
        self._first_t_s = self._previous_t_s = self._contrast_update_t_s = first_frame.t_s

    def process_frame(
        self, frame: Frame, head_um: float, evaluation: CellEvaluation | None
    ) -> bool:
        """Update all images and estimates from a frame.

        Args:
            frame: The next frame.
            head_um: Head length, which sets the binning and the filter.
            evaluation: The network's result that is due in this frame.

        Returns:
            True if the brightness has a step that the frame's settings do not account for.
        """
        has_scale_changed = head_um != self._head_um
        if has_scale_changed or not self.binned_image.has_same_geometry(frame):
            self._allocate_buffers(frame, head_um)
        self.binned_image.load_frame(frame, self._executor)
        dt_s = frame.t_s - self._previous_t_s
        self._previous_t_s = frame.t_s
        channel = _get_tracked_channel(frame)
        self._update_polarities(channel, frame.t_s, evaluation)
        capture = frame.capture
        # These determine the brightness and size of a head.
        optics_key = (
            *(capture.exposure_ms, capture.binning, capture.um_per_px),
            *(frame.pixels.dtype, channel, head_um),
        )
        have_optics_changed = optics_key != self._optics_key
        self._optics_key = optics_key
        has_step = self._update_illumination(dt_s, force_step=have_optics_changed)

        interval_s = min(self._contrast_update_t_s - self._first_t_s, CONTRAST.update_interval_s)
        should_update_estimates = has_step or frame.t_s - self._contrast_update_t_s >= interval_s
        if should_update_estimates:
            self._noise = max(self.binned_image.estimate_noise(), BINNING.min_noise)
        self._dog_filter.compute_response(self._executor)
        if self._subtractor is not None:
            self._subtractor.update_mask(
                self.binned_image, self._illumination.level, self._noise, dt_s, self.foreground_mask
            )
        if should_update_estimates:
            self._grid_angle_rad = estimate_grid_angle(self._dog_filter.response)
            self._update_contrast(frame.t_s)
        previous_heights, self.head_heights = self.head_heights, self._compute_head_heights()
        self._has_selection_changed = evaluation is not None and (
            has_scale_changed or _has_threshold_risen(previous_heights, self.head_heights)
        )
        return has_step and not have_optics_changed

    def reject_halos(self, peaks: FloatArray, sign: int) -> FloatArray:
        """Return the `peaks` of one `sign` that are not beside a higher peak of the other."""
        radius_px = POLARITY.halo_radius_units * self.binned_image.px_per_unit
        return reject_halo_peaks(peaks, self._dog_filter.response, sign, radius_px)

    def find_peaks(self, sign: int, min_height: float) -> FloatArray:
        """Return the table of peaks that exceed `min_height`, the noise, dust and any grid.

        Args:
            sign: 1 for bright peaks and -1 for dark ones.
            min_height: In grey levels.
        """
        noise_height = PEAKS.min_snr * self._noise * self._dog_filter.noise_gain
        dust_height = PEAKS.min_height
        # In fluorescence the background level is the camera's offset, in which dust has no shadow.
        if self._settings.heads != "bright":
            background_level = self.binned_image.background_level
            dust_height = max(dust_height, PEAKS.max_dust_fraction * background_level)
        if level := self._polarities.levels.get(sign):
            head_height = level * self._illumination.level
            dust_height = min(dust_height, POLARITY.max_dust_contrast * head_height)
        min_height = max(min_height, noise_height, dust_height)
        peaks = self._dog_filter.find_peaks(sign, min_height, self._executor)
        if self._grid_angle_rad is None:
            return peaks
        return reject_grid_peaks(
            peaks, self._dog_filter.response, sign, self._grid_angle_rad, min_height
        )

    def get_context(self, evaluation: CellEvaluation | None = None) -> DetectionContext:
        """Return the intermediate results that later stages read, with the due `evaluation`."""
        image, estimator = self.binned_image, self.contrast_estimator
        return DetectionContext(
            binned_pixels=image.pixels,
            response=self._dog_filter.response,
            foreground_mask=self.foreground_mask,
            capture=image.capture,
            bin_factor=image.bin_factor,
            px_per_unit=image.px_per_unit,
            contrast_gains=tuple(sign / height for sign, height in self.head_heights.items()),
            peak_width=estimator.peak_width,
            head_um=self._head_um,
            has_selection_changed=self._has_selection_changed,
            evaluation=evaluation,
            background_variance=self._subtractor.get_variance() if self._subtractor else None,
        )

    def _allocate_buffers(self, frame: Frame, head_um: float) -> None:
        self.binned_image = BinnedImage(frame, head_um)
        self._head_um = head_um
        self.foreground_mask: UInt8Array = np.zeros(self.binned_image.pixels.shape, np.uint8)
        self._dog_filter = DifferenceOfGaussians(self.binned_image)

    def _compute_head_heights(self) -> dict[int, float]:
        estimator, polarities = self.contrast_estimator, self._polarities
        # The estimator's height is a limit, in case the confirmed heads are not typical.
        max_height = estimator.contrast or math.inf
        heights = {
            sign: min(level * self._illumination.level, max_height)
            for sign, level in polarities.levels.items()
        }
        if not polarities.is_conclusive:
            heights.setdefault(estimator.sign, max_height)
        return heights

    def _update_polarities(
        self, channel: tuple[str, ...], t_s: float, evaluation: CellEvaluation | None
    ) -> None:
        """Add an evaluation of the tracked channel. A change of channel resets the estimate."""
        if channel != self._channel:
            self._polarities = HeadPolarities(self.contrast_estimator.candidate_signs)
            self._channel, self._channel_start_t_s = channel, t_s
        if evaluation is not None and evaluation.t_s >= self._channel_start_t_s:
            self._polarities.add_evaluation(evaluation)

    def _update_illumination(self, dt_s: float, *, force_step: bool) -> bool:
        """Compensate for flicker. After a step, reset the estimates and return True."""
        level = self.binned_image.background_level
        if not self._illumination.update_level(level, dt_s, force_step=force_step):
            self.contrast_estimator.contrast *= self._illumination.level_ratio
            return False
        self.contrast_estimator.reset_estimate()
        if self._subtractor is not None:
            self._subtractor.reset_model()
        return True

    def _update_contrast(self, t_s: float) -> None:
        estimator = self.contrast_estimator
        min_height = CONTRAST.min_sample_contrast * estimator.contrast if self._subtractor else 0.0
        summaries = {}
        for sign in estimator.candidate_signs:
            peaks = self.find_peaks(sign, min_height)
            summaries[sign] = summarise_peaks(peaks, mark_moving_peaks(peaks, self.foreground_mask))
        elapsed_s = t_s - self._contrast_update_t_s
        estimator.update_estimate(summaries, elapsed_s, self.binned_image.px_per_unit)
        self._contrast_update_t_s = t_s


def _has_threshold_risen(previous_heights: dict[int, float], heights: dict[int, float]) -> bool:
    return any(
        heights.get(sign, math.inf) > POLARITY.abrupt_height_ratio * previous_height
        for sign, previous_height in previous_heights.items()
    )


def _get_tracked_channel(frame: Frame) -> tuple[str, ...]:
    return frame.channels[frame.tracked : frame.tracked + 1]


@kernel
def mark_moving_peaks(peaks: FloatArray, foreground_mask: UInt8Array) -> BoolArray:
    """Return for each peak whether its pixel and four neighbours are mostly foreground."""
    height, width = foreground_mask.shape
    is_moving = np.empty(len(peaks), np.bool_)
    for k, peak in enumerate(peaks):
        foreground_count = 0
        for dx, dy in (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1):
            row = _round_to_pixel(peak[PEAK_Y] + dy, height)
            column = _round_to_pixel(peak[PEAK_X] + dx, width)
            foreground_count += foreground_mask[row, column]
        is_moving[k] = foreground_count >= PEAKS.min_foreground_count
    return is_moving


@inline_kernel
def _round_to_pixel(position: float, size: int) -> int:
    return min(max(round(position), 0), size - 1)
