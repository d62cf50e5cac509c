"""The part of each frame in which cells can be seen, which divides the cell count.

The image suggests regions, and the cells decide: a region is excluded only if it lacks them. An
automatic exclusion therefore changes the area, and never the tracks.
"""

import math
from collections.abc import Iterator

import numpy as np

from livetrack.core.arrays import BoolArray, GreyImage, IntArray
from livetrack.core.frame import Frame
from livetrack.core.timing import IntervalTimer
from livetrack.core.tracks import Tracks
from livetrack.core.view import AreaCause, ExcludedArea, View
from livetrack.measure.image_quality import measure_object_size
from livetrack.measure.mask import ImageMask
from livetrack.measure.obstructions import iter_suspect_regions, reduce_image
from livetrack.measure.parameters import OBSERVED_AREA
from livetrack.measure.settings import QualitySettings

type _Strip = tuple[slice, slice]


class AreaMonitor:
    """The excluded area of a view, measured when it settles and then at increasing intervals."""

    def __init__(self, settings: QualitySettings, head_um: float, mask: ImageMask) -> None:
        self._max_size_ratio = settings.max_size
        self._head_um = head_um
        self._mask = mask
        self._timer = IntervalTimer()
        self._size_um: tuple[float, float] | None = None
        self._settled_since_s = 0.0
        self._excluded_um2: ExcludedArea = {}

    def measure_excluded_area(self, frame: Frame, view: View, tracks: Tracks) -> ExcludedArea:
        """Return the area of the next frame that is not observed, by cause, in µm²."""
        if not view.settled:
            self._size_um = None
            return {}
        if view.size_um != self._size_um:
            self._size_um, self._settled_since_s = view.size_um, frame.t_s
            self._timer.expire_now()
        interval_s = max(frame.t_s - self._settled_since_s, OBSERVED_AREA.min_interval_s)
        if not frame.uncertain and self._timer.restart_if_expired(
            frame.t_s, min(interval_s, OBSERVED_AREA.max_interval_s)
        ):
            self._excluded_um2 = {
                cause: fraction * math.prod(view.size_um)
                for cause, fraction in self._measure_fractions(frame, tracks).items()
            }
        return self._excluded_um2

    def _measure_fractions(self, frame: Frame, tracks: Tracks) -> dict[AreaCause, float]:
        head_px = self._head_um / frame.capture.um_per_image_px
        image, factor = reduce_image(frame.pixels, head_px)
        height, width = image.shape
        xy_px = frame.capture.sample_to_image(tracks.xy_um[tracks.cell_mask])
        x, y = ((xy_px + 0.5) // factor).clip(0, (width - 1, height - 1)).astype(np.int64).T
        account = _AreaAccount(image.shape, y, x)
        if (is_masked := self._mask.get_excluded_pixels(frame)) is not None:
            account.fractions["mask"] = int(np.count_nonzero(is_masked)) / is_masked.size
            centres = is_masked[factor // 2 :: factor, factor // 2 :: factor]
            account.is_observed &= ~centres[:height, :width]
        for cause, mask, is_distinct in iter_suspect_regions(image):
            if hidden_fraction := account.estimate_hidden_fraction(mask, is_distinct=is_distinct):
                account.exclude_region(cause, mask, hidden_fraction)
        for strip in _iter_border_strips(height, width):
            mask = np.zeros(image.shape, np.bool_)
            mask[strip] = True
            hidden_fraction = account.estimate_hidden_fraction(mask, is_distinct=False)
            if hidden_fraction and self._is_blurred(frame.pixels, strip, factor, head_px):
                account.exclude_region("focus", mask, hidden_fraction)
        return account.fractions

    def _is_blurred(self, pixels: GreyImage, strip: _Strip, factor: int, head_px: float) -> bool:
        rows, columns = (slice(axis.start * factor, axis.stop * factor) for axis in strip)
        cropped = np.ascontiguousarray(pixels[rows, columns])
        size_ratio, is_pixel_limited = measure_object_size(cropped, head_px)
        return size_ratio > self._max_size_ratio and not is_pixel_limited


class _AreaAccount:
    """The regions of one reduced image that have been excluded. A pixel is excluded only once.

    Args:
        shape: Height and width of the reduced image.
        cell_rows: Row of each cell.
        cell_columns: Column of each cell.
    """

    def __init__(self, shape: tuple[int, ...], cell_rows: IntArray, cell_columns: IntArray) -> None:
        self.is_observed = np.ones(shape, np.bool_)
        self.fractions: dict[AreaCause, float] = {}
        """Excluded fraction of the image, by cause."""
        self._cell_index = cell_rows, cell_columns

    def estimate_hidden_fraction(self, mask: BoolArray, *, is_distinct: bool) -> float:
        """Return the fraction of a region's expected cells that is missing, or 0 if by chance.

        Args:
            mask: The region.
            is_distinct: If true, the deficit does not have to be significant.
        """
        inside, outside = mask & self.is_observed, ~mask & self.is_observed
        inside_px, outside_px = np.count_nonzero(inside), np.count_nonzero(outside)
        if not inside_px or outside_px < OBSERVED_AREA.min_reference_ratio * inside_px:
            return 0.0
        inside_count = int(inside[self._cell_index].sum())
        outside_count = int(outside[self._cell_index].sum())
        expected_count = outside_count * inside_px / outside_px
        if inside_count > OBSERVED_AREA.max_density_ratio * expected_count:
            return 0.0
        area_fraction = inside_px / (inside_px + outside_px)
        deviance = _compute_binomial_deviance(inside_count, outside_count, area_fraction)
        if not is_distinct and deviance < OBSERVED_AREA.min_deviance:
            return 0.0
        return float(1 - inside_count / expected_count) if inside_count else 1.0

    def exclude_region(self, cause: AreaCause, mask: BoolArray, hidden_fraction: float) -> None:
        """Exclude `hidden_fraction` of the area of a region that is still observed."""
        fraction = hidden_fraction * np.count_nonzero(mask & self.is_observed) / mask.size
        self.fractions[cause] = self.fractions.get(cause, 0.0) + float(fraction)
        self.is_observed &= ~mask


def _compute_binomial_deviance(inside_count: int, outside_count: int, fraction: float) -> float:
    """Return the likelihood-ratio statistic against a uniform density, which is about χ²(1)."""
    total = inside_count + outside_count
    pairs = (inside_count, fraction * total), (outside_count, (1 - fraction) * total)
    return 2 * sum(count * math.log(count / expected) for count, expected in pairs if count)


def _iter_border_strips(height: int, width: int) -> Iterator[_Strip]:
    """Yield the strips along each border that a tilted chamber can defocus, widest first."""
    all_rows, all_columns = slice(0, height), slice(0, width)
    for fraction in OBSERVED_AREA.strip_fractions:
        row_count, column_count = round(fraction * height), round(fraction * width)
        yield slice(0, row_count), all_columns
        yield slice(height - row_count, height), all_columns
        yield all_rows, slice(0, column_count)
        yield all_rows, slice(width - column_count, width)
