"""Tuned constants of the image measurements. Values that users may change are in `settings`.

Kernels read these records as compile-time constants, so replacing one at run time does not affect
compiled code.
"""

import math
from typing import NamedTuple


class BlobScaleParameters(NamedTuple):
    """Estimation of object size from a Laplacian pyramid."""

    block_side_px: int = 8
    """Side of the blocks that each contribute one peak."""
    top_peak_count: int = 12
    """Number of highest peaks that represent a pyramid level."""
    min_pyramid_side_px: int = 16
    """Minimum side of a pyramid level."""
    noise_gain: float = 0.052
    """For white noise, the first level's response divided by that of the noise filter."""
    noise_decay_per_level: float = 0.4
    """For white noise, each level's response divided by the previous level's."""
    min_response: float = 1.0
    """Minimum response in grey levels. Weaker responses are dust on the optics."""
    min_contrast: float = 0.01
    """The same minimum as a fraction of the background level. The larger applies."""


class QualityParameters(NamedTuple):
    """Measurement of focus, saturation and clumping."""

    interval_s: float = 0.5
    """Time between measurements of a settled view."""
    scale_per_head: float = 0.19
    """Blob scale of a focused head over its length, in phase contrast, bright field and
    fluorescence alike."""
    min_scale_px: float = 0.7
    """Lower bound of the expected blob scale."""
    max_pixel_limited_scale_px: float = 2.5
    """A smaller blob scale is limited by the pixel size, not by blur."""
    max_head_px: int = 24
    """Images with longer heads are downsampled before the blob scale is estimated."""
    max_side_px: int = 1024
    """The blob scale of a larger image is estimated from its centre."""
    min_head_size_ratio: float = 0.35
    """If the size ratio has always been lower, the image contains no cells."""
    focus_hysteresis: float = 0.9
    """Factor on `quality.max_size` at which an out-of-focus view returns to focus."""
    head_area_fraction: float = 0.5
    """Area of a head divided by the square of its length."""
    clump_radius_heads: float = 2.0
    """Radius of a head's neighbourhood, in head lengths."""
    min_clump_neighbours: int = 4
    """Minimum number of neighbours of a head at the core of a clump."""
    min_head_log_contrast: float = math.log(0.5)
    """Fainter detections are not counted in clumps."""


class ExposureParameters(NamedTuple):
    """Detection of dark and overexposed frames."""

    interval_s: float = 0.1
    """Time between checks of frames that have detections."""
    grid_size: int = 48
    """Maximum number of sampled pixels along each axis."""
    max_background_fraction: float = 0.7
    """An overexposed frame has a higher mean level, as a fraction of the saturation level."""
    max_clipped_fraction: float = 0.02
    """It also has a larger fraction of clipped pixels."""
    min_lit_fraction: float = 0.25
    """A frame without cells is dark below this fraction of the previous mean level."""
    max_dark_cell_fraction: float = 0.15
    """Fraction of the previous number of cells that may be false detections in such a frame."""
    min_dimmed_s: float = 0.5
    """Time for which cells must be detected at such a level before it replaces the previous."""


class ObstructionParameters(NamedTuple):
    """Search for field stops, opaque objects and bubbles. Pixels are those of a reduced image."""

    reduced_head_px: float = 3.0
    """Length of a head in the reduced image."""
    max_side_px: int = 320
    """A larger reduced image is reduced further."""
    sample_stride: int = 6
    """Distance between the pixels from which the background is estimated."""
    lit_quantile: float = 0.85
    """Quantile of the pixels that is the level of the lit background."""
    min_lit_level: float = 10.0
    """A darker background, as in fluorescence, shows no obstruction."""
    max_dark_fraction: float = 0.35
    """Pixels are dark below this fraction of the lit level."""
    min_dark_width_px: int = 5
    """Narrower dark structures are heads or lines."""
    max_edge_width_px: int = 25
    """The edge of a distinct dark region reaches `min_edge_fraction` within half this distance."""
    min_edge_fraction: float = 0.7
    """Level outside such an edge, as a fraction of the lit level. Vignetting rises more slowly."""
    min_wall_contrast: float = 0.2
    """Difference from the local background, over the lit level, of an edge between compartments."""
    max_wall_width_px: int = 3
    """A compartment is widened by half of this, to include its edge."""
    min_region_px: int = 150
    """Minimum area of a region, which is that of about 30 heads."""
    max_region_count: int = 16
    """Number of the largest regions of each kind that are examined."""
    max_circle_error_px: float = 0.7
    """Maximum distance of a bubble's outline from a circle."""
    circle_error_quantile: float = 0.85
    """Fraction of the outline that is within this distance. Cells may touch the rest."""
    min_sagitta_px: float = 1.5
    """Minimum distance of the middle of that arc from its chord, which excludes straight lines."""


class ObservedAreaParameters(NamedTuple):
    """Exclusion of the regions that lack cells."""

    min_interval_s: float = 0.5
    """Time between the first measurements of a settled view."""
    max_interval_s: float = 2.0
    """The interval doubles up to this."""
    max_density_ratio: float = 0.4
    """A region is observed if its cell density is above this fraction of that outside it."""
    min_reference_ratio: float = 0.2
    """Minimum area outside a region, from which the density is estimated, over the area inside."""
    min_deviance: float = 10.0
    """Likelihood-ratio statistic at which a lack of cells is significant: p < 0.01."""
    strip_fractions: tuple[float, ...] = (1 / 2, 1 / 3, 1 / 4)
    """Widths of the strips along the borders whose focus is examined, relative to the image."""


class QualityFlagParameters(NamedTuple):
    """Limits at which image quality flags are raised."""

    min_size_ratio: float = 0.57
    """Minimum ratio of the apparent to the expected head size."""
    max_size_ratio: float = 1.75
    """Maximum of that ratio."""
    min_length_ratio: float = 0.8
    """Minimum ratio of the head length that the network measures to the configured one."""
    max_length_ratio: float = 1.18
    """Maximum of that ratio. The fringes of bright field lengthen a head by up to 15%."""
    max_saturated_area_ratio: float = 1.5
    """Maximum saturated area per detection, in head areas."""
    max_clumped_fraction: float = 0.15
    """Maximum fraction of heads in clumps."""
    max_fault_fraction: float = 0.3
    """A fault is flagged if a larger fraction of the in-focus measurements have it."""
    recent_measurement_count: int = 4
    """Number of recent measurements that live flags cover."""


class PhotometryParameters(NamedTuple):
    """Aperture photometry. Radius factors are multiples of the aperture radius."""

    annulus_inner_factor: float = 1.3
    """Inner radius of the background annulus."""
    annulus_outer_factor: float = 1.9
    """Outer radius of the background annulus."""
    annulus_sample_count: int = 96
    """Number of pixels sampled in the annulus."""
    rim_radius_factor: float = 1.25
    """Outer radius of the rim, in which light from a neighbour is detected."""
    max_spill_fraction: float = 0.1
    """Maximum significant flux in the rim, as a fraction of the flux in the aperture."""
    significance_sigmas: float = 3.5
    """Number of standard errors from which a flux is significant."""
    min_noise: float = 0.3
    """Lower bound of the pixel noise, in grey levels."""
    max_centroid_iterations: int = 4
    """Maximum number of aperture positions that are evaluated for a cell."""
    centroid_steps_per_radius: int = 10
    """Centring ends when a step is shorter than the radius divided by this."""
    max_centroid_shift_factor: float = 1.2
    """Maximum total distance that centring moves the aperture."""
    max_clip_iterations: int = 12
    """Maximum number of sigma-clipping iterations for the background."""
    strict_clip_iterations: int = 3
    """Initial iterations with a low limit, since a neighbour inflates the standard deviation."""
    strict_clip_sigmas: float = 1.5
    """Clipping limit of those iterations, in standard deviations above the mean."""
    clip_sigmas: float = 4.5
    """Clipping limit of the later iterations."""


class FluorescenceParameters(NamedTuple):
    """Location of cells in planes that were acquired at another time than the tracked plane."""

    max_plane_lead_s: float = 0.5
    """Maximum time that a plane may precede the tracked one, if frames are closer than this."""
    max_plane_lag_s: float = 0.25
    """Maximum time that a plane may follow the tracked one, if frames are closer than this."""
    time_tolerance_s: float = 0.002
    """Planes closer in time count as simultaneous. No head moves 1 µm in this time."""
    max_interpolation_fraction: float = 3.0
    """Limit of extrapolation, where 0 and 1 are the times of the two positions that define it."""
    beat_speed_um_s: float = 200.0
    """Assumed speed at which the beat displaces a head from its interpolated position."""
    max_search_margin_factor: float = 1.5
    """Maximum distance searched for a displaced head, in aperture radii."""
    crowding_margin_heads: float = 0.75
    """A reading is crowded if another track is this many head lengths or less from the aperture."""


BLOB_SCALE = BlobScaleParameters()
QUALITY = QualityParameters()
EXPOSURE = ExposureParameters()
OBSTRUCTION = ObstructionParameters()
OBSERVED_AREA = ObservedAreaParameters()
QUALITY_FLAGS = QualityFlagParameters()
PHOTOMETRY = PhotometryParameters()
FLUORESCENCE = FluorescenceParameters()
