"""Tuned constants of the detectors and the track classifiers.

Kernels read the upper-case instances as compile-time constants. A `_px` suffix denotes binned
pixels. A `_units` suffix denotes length units, of which a head has `head_length_units`; one unit
is 1 µm for a human cell. The contrast of a peak is its height relative to that of a typical head.
"""

import math
from typing import NamedTuple


class BinningParameters(NamedTuple):
    """Choice of the bin factor, and statistics of the binned image."""

    head_length_units: float = 4.5
    """Length of a head in units, and its target length in binned pixels."""
    rounding_offset: float = 0.6
    """Added to the ideal bin factor before it is rounded down."""
    min_head_px: float = 1.5
    min_side_px: int = 4
    level_sample_count: int = 800
    """Approximate number of pixels from which the background level is estimated."""
    noise_sample_count: int = 4000
    min_noise: float = 0.5
    """In grey levels. Compression removes noise, but leaves steps of one level."""


class IlluminationParameters(NamedTuple):
    """Compensation of flicker, and detection of steps in brightness."""

    min_background_level: float = 16.0
    """In grey levels. Below this, a ratio of levels is mostly noise."""
    step_fraction: float = 0.2
    """Relative deviation from the baseline level that counts as a step."""
    time_constant_s: float = 0.3
    """Of the baseline level."""


class PeakParameters(NamedTuple):
    """The difference-of-Gaussians filter, and the thresholds on its peaks."""

    narrow_sigma_units: float = 1.3
    wide_sigma_units: float = 4.0
    max_elongation: float = 0.88
    """A more elongated peak is a ripple on a line: a tail, a scratch or a counting grid."""
    min_snr: float = 6.0
    """Minimum height relative to the noise of the filter's response."""
    min_height: float = 1.0
    """In grey levels."""
    max_dust_fraction: float = 0.025
    """Height of dust on the optics relative to the background level. Dust fills an empty view."""
    min_stationary_contrast: float = 0.3
    min_moving_contrast: float = 0.18
    min_foreground_count: int = 3
    """A peak is moving if this many of its five pixels are foreground. Noise sets single ones."""
    min_edge_contrast: float = 0.85
    """The filter mirrors the image, so half a head at the edge has full contrast. A fainter peak
    has its centre outside the image."""
    edge_margin_px: float = 0.5
    """Distance from the outermost pixels within which `min_edge_contrast` applies."""
    min_blob_area_px: int = 3
    """Smallest connected component that the `otsu` and `motion` detectors report."""


class ContrastParameters(NamedTuple):
    """Estimation of the sign and height of a typical head's peak."""

    update_interval_s: float = 0.25
    """Updates start at doubling intervals, up to this one."""
    time_constant_s: float = 1.0
    min_sample_contrast: float = 0.09
    """With a background model, fainter peaks are left out of the estimate."""
    moving_peak_weight: float = 4.0
    """A moving peak is far more likely to be a cell. For the sign, the weight applies twice."""
    max_outlier_count: int = 3
    """This many stationary objects can be brighter than the heads without setting the scale."""
    max_outlier_ratio: float = 2.0
    """Their weight is limited to that of this multiple of the next highest peak."""
    sign_flip_ratio: float = 2.0
    """Ratio of evidence that reverses an established sign."""


class BackgroundParameters(NamedTuple):
    """The background models."""

    match_threshold: float = 9.0
    """Squared Mahalanobis distance within which a value matches a Gaussian."""
    time_constant_s: float = 100 / 60
    """Equivalent to a learning rate of 0.01 at 60 fps (Masdiyasa et al. 2018)."""
    initial_variance_factor: float = 4.0
    """Variance of a new Gaussian relative to that of the noise."""
    background_weight_fraction: float = 0.7
    """The top-ranked Gaussians of a mixture that hold this total weight are the background."""
    single_gaussian_time_constant_s: float = 20 / 60
    """Equivalent to a learning rate of 0.05 at 60 fps."""
    density_sample_count: int = 50
    """Number of frames that the kernel density model stores."""
    min_density: float = 1e-7
    """A value with a lower kernel density is foreground."""


class ChamberGridParameters(NamedTuple):
    """Rejection of peaks on the grid of a counting chamber."""

    min_fourfold_order: float = 0.07
    """Fourfold symmetry of the gradient directions, from 0 to 1, that indicates a grid."""
    row_stride: int = 3
    """That symmetry is estimated from one row in this many."""
    min_line_fraction: float = 0.2
    """A smaller contribution of the lines to the height of a peak is treated as noise."""
    max_line_fraction: float = 0.5
    """A peak with a larger contribution of the lines is rejected."""
    ray_start_px: float = 7.0
    """Distance from a peak at which the sampling of a line starts."""
    ray_step_px: float = 4.0
    ray_sample_count: int = 5


class PolarityParameters(NamedTuple):
    """Estimation of the polarities of heads from those that the network confirms."""

    evaluation_count: int = 12
    """Number of recent evaluations in the estimate."""
    min_head_count: int = 2
    """Observations of a sign, over all those evaluations, from which it is detected."""
    min_conclusive_cell_count: float = 3.0
    """Heads per evaluation from which a sign that none of them has is not detected."""
    min_minor_fraction: float = 0.15
    """Fraction of the heads that one sign must miss before the other is detected too."""
    full_weight_score: float = 0.8
    """A head's weight in that fraction rises from 0 at confirmation to 1 at this score, because
    the debris that the network confirms has scores just above the threshold."""
    hysteresis: float = 0.5
    """Factor on that fraction while both signs are detected."""
    halo_radius_units: float = 5.0
    """With both signs, a peak is a halo if the opposite response is higher within this radius."""
    abrupt_height_ratio: float = 1.2
    """A larger rise of the heads' height in one frame may end many tracks of debris at once."""
    max_dust_contrast: float = 0.3
    """Upper limit of the height of dust, relative to that of the confirmed heads."""


class ScheduleParameters(NamedTuple):
    """Times at which the whole-cell network evaluates a frame, in the camera's time."""

    interval_s: float = 0.5
    short_interval_s: float = 0.1
    """Interval while many tracks are new, as in a new field."""
    min_evaluation_count: int = 4
    """A track with fewer evaluations is new."""
    max_new_fraction: float = 0.6
    """A larger fraction of new tracks selects the short interval."""
    min_latency_s: float = 0.08
    """Time from an evaluated frame to the frame that receives the result."""
    latency_s_per_megapixel: float = 0.15
    """The same time per million pixels of the network's input, if longer. It is about four times
    the duration of the inference, and no interval is shorter, which bounds the load."""


class HeadSizeParameters(NamedTuple):
    """Estimation of the head length, which sets the scale of the detector and the network."""

    evaluation_count: int = 12
    """Number of recent evaluations in the estimate."""
    min_head_count: int = 3
    """Minimum number of confirmed heads, over all those evaluations."""
    min_reported_cell_count: int = 5
    """Confirmed heads in one evaluation from which the estimate is compared with the settings."""
    max_ambiguous_ratio: float = 1.35
    """Fringes and lines lengthen a few heads by up to this factor, so a smaller excess is
    reported only from `min_ambiguous_cell_count` confirmed heads."""
    min_ambiguous_cell_count: int = 20
    max_ratio: float = 1.6
    """Maximum factor between the scale and the configured head length."""
    log_tolerance: float = 0.08
    """A smaller difference between the estimate and the scale leaves the scale unchanged."""
    log_length_sigma: float = 0.2
    """Added to that tolerance, after division by the square root of the number of cells."""
    max_initial_evaluations: int = 3
    """Limit of the evaluations of the first frame, which is repeated if the scale changes."""


class StationaryHeadParameters(NamedTuple):
    """Detections at confirmed heads that have no peak."""

    max_shift_heads: float = 0.2
    """Maximum displacement between two evaluations, in head lengths."""
    peak_radius_heads: float = 0.8
    """A peak within this distance belongs to the head, unless it is closer to another."""
    min_peak_distance_heads: float = 0.45
    """A head is not reported in a frame that has a closer peak."""
    log_contrast: float = math.log(0.5)


class EvidenceParameters(NamedTuple):
    """Accumulation of evidence on tracks. A `_heads` suffix denotes head lengths."""

    min_confirmed_score: float = 0.55
    """Product of the head and tail scores from which one observation is a confirmed head."""
    match_radius_heads: float = 0.8
    """Maximum distance from a track to its head."""
    max_averaged_evaluations: int = 30
    prior_cell_score: float = 0.15
    """Probability of a head with a tail before any evaluation."""
    prior_evaluation_count: float = 0.3
    """Weight of that prior, in evaluations."""
    probability_margin: float = 0.02
    """Added to both terms of the odds, which limits the effect of the network's errors."""
    motile_displacement_um: float = 10.0
    """Net swimming distance at which a track is certainly motile."""
    max_midpiece_head_score: float = 0.4
    """An object with a higher head score is another cell, wherever it lies."""
    midpiece_start_heads: float = 0.3
    """Distance behind the centre of a head at which another peak is taken for its midpiece."""
    midpiece_end_heads: float = 3.5
    midpiece_half_width_heads: float = 0.3
    midpiece_spread: float = 0.25
    """Growth of that half width with the distance, since a tail bends."""
    tail_end_heads: float = 12.0
    """Length of the wider cone that encloses a beating tail."""
    tail_spread: float = 0.9


class DebrisParameters(NamedTuple):
    """Schedule of the debris model."""

    evaluation_interval_s: float = 0.5
    """A track is scored at confirmation, at doubling intervals, and then about this often."""
    doubling_count: int = 2
    min_interval_factor: float = 0.6
    """Each interval is multiplied by this plus up to `interval_factor_range`, which distributes
    the cost of tracks that began together over several frames."""
    interval_factor_range: float = 0.8
    max_log_odds: float = 4.6
    """The training targets are 99 to 1, so larger scores carry no information."""
    max_averaged_evaluations: int = 30


class DecisionParameters(NamedTuple):
    """The log odds that a track is a cell, as a weighted sum of its evidence."""

    bias: float = 1.3
    tail_weight: float = 1.1
    """Of the log odds of a head with a tail, from the whole-cell network."""
    shape_weight: float = 1.15
    """Of the log odds from the debris model."""
    motion_weight: float = 3.7
    """Of the motion score."""
    confidence_weight: float = 16.0
    """Of the amount by which a plugin's confidence exceeds detect.cell_confidence."""
    faintness_weight: float = 0.8
    """Of the number of standard deviations by which a track is fainter than the reference cells."""
    max_faintness_sigmas: float = 4.0
    prior_weight: float = 1.45
    """Of the log of the fraction of reference cells, relative to `full_reference_fraction`."""
    min_stationary_tail_log_odds: float = -3.2
    """An object with less evidence of a tail, after the sample's offset, must swim."""
    min_unreferenced_tail_log_odds: float = -0.5
    """The same limit in a sample without reference cells."""
    max_midpiece_fraction: float = 0.6
    """A track that lies behind another's head in more of its evaluations is not a cell."""
    min_tail_fraction: float = 0.5
    """A track in the cone of another's tail in more of its evaluations is a part of that tail,
    unless it has a higher head score than `max_tail_head_score`, or too few evaluations."""
    max_tail_head_score: float = 0.03
    min_tail_evaluation_count: int = 2
    reference_start_log_odds: float = 0.2
    """Tail evidence from which a stationary object begins to count as a reference cell."""
    reference_end_log_odds: float = 1.5
    """Tail evidence from which it counts in full."""
    min_swimmer_log_contrast: float = -1.0
    """A swimmer's weight as a reference cell falls to 0 at this contrast."""
    full_reference_fraction: float = 0.1
    """Fraction of reference cells among the tracks from which they have their full effect."""
    prior_reference_count: float = 0.1
    min_reference_count: float = 0.5
    """With fewer reference cells, head-like objects are unconfirmed candidates."""
    memory_s: float = 5.0
    """Time constant with which reference cells are forgotten after they leave the view."""
    typical_tail_log_odds: float = 1.1
    """Mean over reference cells with visible tails. Any deficit is added to every track."""
    typical_shape_log_odds: float = 2.95
    """The same for the debris model, in familiar optics."""
    prior_log_contrast_sigma: float = 0.25
    prior_contrast_count: float = 2.0
    """Weight of that prior, in cells."""
    min_log_contrast_sigma: float = 0.14
    min_candidate_score: float = 0.25
    """Head score from which an object is head-like."""
    candidate_shape_weight: float = 0.05
    """Weight with which the log odds from the debris model are added to that score."""


class ConfidenceParameters(NamedTuple):
    """Classification by the confidence of a plugin's detector."""

    time_constant_s: float = 15.0
    """Of a track's mean confidence."""
    motile_threshold_fraction: float = 0.5
    """Confidence that a motile track needs, relative to detect.cell_confidence."""
    match_radius_heads: float = 0.8
    """Maximum distance from a detection to its peak, in head lengths."""
    isolation_heads: float = 1.2
    """A closer detection displaces the peak, or shares it."""
    missed_peak_deficit: float = 0.02
    """A peak without a detection has this much less confidence than detect.cell_confidence."""
    log_contrast_without_peak: float = math.log(0.5)


BINNING = BinningParameters()
ILLUMINATION = IlluminationParameters()
PEAKS = PeakParameters()
CONTRAST = ContrastParameters()
BACKGROUND = BackgroundParameters()
CHAMBER_GRID = ChamberGridParameters()
POLARITY = PolarityParameters()
SCHEDULE = ScheduleParameters()
HEAD_SIZE = HeadSizeParameters()
STATIONARY_HEADS = StationaryHeadParameters()
EVIDENCE = EvidenceParameters()
DEBRIS = DebrisParameters()
DECISION = DecisionParameters()
CONFIDENCE = ConfidenceParameters()
