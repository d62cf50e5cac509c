"""Tuned constants of the tracker.

Kernels read the upper-case instances as compile-time constants. They receive `TrackerParameters`
and `MotionModel`, which depend on the preset, as arguments. A `_heads` suffix denotes a multiple
of the head length, and position variances are per axis.
"""

from typing import NamedTuple

_HUMAN_HEAD_UM = 4.5
_MAX_MODEL_SCALE = 2.0


class TrackerParameters(NamedTuple):
    """Values that the tracker takes from the preset."""

    head_um: float
    max_speed_um_s: float
    max_coasting_s: float
    associator_index: int
    """Index into `BUILTIN_ASSOCIATORS`; unused with a plugin's associator."""


class MotionModel(NamedTuple):
    """Noise model and initial state of the Kalman filter. The defaults are for human cells."""

    beat_coherence_s: float = 0.4
    """Time over which the beat keeps its phase."""
    measurement_variance_um2: float = 0.01
    """Variance of the detection of an isolated head."""
    unmodelled_beat_fraction: float = 0.03
    """Fraction of the beat variance that the oscillator does not predict."""
    turning_noise_gain: float = 0.5
    """Growth of the velocity variance per second, divided by the squared speed."""
    acceleration_noise_gain: float = 100.0
    """Growth of the velocity variance per second, divided by the beat variance."""
    adaptation_time_s: float = 0.15
    """Time constant of the estimate of the beat variance."""
    phase_lock_gain: float = 0.15
    """Fraction of a phase error that is applied to the beat frequency."""
    initial_speed_um_s: float = 40.0
    """Standard deviation of the velocity of a new track."""
    initial_beat_variance_um2: float = 2.5
    initial_beat_hz: float = 12.0

    def scale_to_head(self, head_um: float) -> MotionModel:
        """Return the model for another species, since larger cells swim faster and beat wider."""
        scale = min(max(head_um / _HUMAN_HEAD_UM, 1.0), _MAX_MODEL_SCALE)
        return self._replace(
            measurement_variance_um2=self.measurement_variance_um2 * scale**2,
            initial_speed_um_s=self.initial_speed_um_s * scale,
            initial_beat_variance_um2=self.initial_beat_variance_um2 * scale**2,
        )


class BeatFilterParameters(NamedTuple):
    """Limits on the beat variance and frequency that each track estimates."""

    min_variance_um2: float = 0.003
    max_variance_um2: float = 25.0
    min_variance_fraction: float = 0.075
    """Minimum variance relative to the power of the oscillator, so that a cell with a well
    predicted beat does not appear passive."""
    max_passive_variance_um2: float = 0.05
    """An object with a lower variance does not beat: it is debris or an immotile cell."""
    min_frequency_hz: float = 1.5
    max_frequency_hz: float = 60.0
    max_nyquist_fraction: float = 0.95
    """Maximum frequency relative to half the frame rate."""
    min_phase_lock_interval_s: float = 1 / 60
    """Lower limit of the interval that converts a phase error to a frequency error."""
    outlier_nis: float = 9.0
    """Normalised innovation squared above which a detection gets less weight."""
    max_adaptation_rate: float = 0.5
    """Maximum weight of one detection in the estimate of the variance."""


class GatingParameters(NamedTuple):
    """Selection of candidate pairs, and their likelihood from position."""

    gate_sigmas: float = 5.0
    """Gate radius beyond one head length, in standard deviations of the innovation."""
    max_candidates_per_track: int = 8
    """A track keeps only its most likely pairs, which bounds the cost in a dense sample."""
    detection_odds_um2: float = 1e5
    """Odds that a cell is detected, divided by the density of new objects."""
    unconfirmed_odds_factor: float = 0.1
    """Prior of an unconfirmed track, which may be noise, relative to a confirmed one."""
    min_pair_odds: float = 0.1
    degrees_of_freedom: int = 6
    """Of the Student's t distribution of position and elongation errors. It must be even."""
    crowding_radius_heads: float = 1.6
    """Distance within which a neighbour displaces a detection."""
    crowding_variance_um2: float = 0.4
    """Variance that the closest possible neighbour adds to a detection."""
    stationary_prior_min_interval_s: float = 0.18
    """Frame interval from which a new track is tested for being stationary."""
    stationary_radius_um: float = 1.0
    """Maximum displacement of a new track that is taken to be stationary."""


class AppearanceParameters(NamedTuple):
    """Likelihood of a pair from contrast and elongation, and the running means of both."""

    log_contrast_variance: float = 0.1
    """Variance between objects."""
    elongation_variance: float = 0.04
    """Variance between objects, per component."""
    initial_log_contrast_variance: float = 0.025
    """Variance within a new track."""
    initial_elongation_variance: float = 0.02
    min_log_contrast_variance: float = 1e-3
    """Added to each squared error, as the lower limit of the variance within a track."""
    min_elongation_variance: float = 5e-4
    uncertainty_per_s: float = 3.0
    """Growth of a track's uncertainty, from 0 to 1, while it has no exclusive detection."""
    uncertain_variance_fraction: float = 0.3
    """Fraction of the variance between objects that is added at an uncertainty of 1."""
    contrast_degrees_of_freedom: int = 5
    """Of the Student's t distribution of log contrast errors. It must be odd."""
    min_contrast_ratio: float = 0.02
    """Added to the likelihood ratio, since a head can roll over or touch another object."""
    min_elongation_ratio: float = 0.1
    time_constant_s: float = 0.12
    """Of the running means."""
    max_mean_rate: float = 0.7
    """Maximum weight of one detection in a running mean."""
    max_variance_rate: float = 0.3
    """Maximum weight of one detection in a running variance."""


class AssociationParameters(NamedTuple):
    """Cost limits of the associators, and the conversion of probabilities to an assignment."""

    max_exact_detections: int = 6
    """JPDAF solves a cluster of up to this many detections and `max_exact_tracks` exactly."""
    max_exact_tracks: int = 12
    max_belief_iterations: int = 40
    belief_tolerance: float = 1e-3
    """Belief propagation stops when no probability changes by this much."""
    max_visited_detections: int = 256
    """Limit of one GNN search. Only a density far above that of any sample reaches it."""
    min_assignment_probability: float = 0.2
    max_measurable_crowding: float = 0.6
    """A more crowded detection is displaced too far to measure the beat."""


class MergeParameters(NamedTuple):
    """Handling of heads that touch and produce one detection."""

    radius_heads: float = 1.1
    """Maximum distance from a predicted position to the detection, before its uncertainty."""
    max_duration_s: float = 1.5
    max_miss_count: int = 2
    """A track that has missed more frames cannot join a merged detection."""
    variance_um2: float = 1.0
    """Variance of a merged detection about the weighted mean of its heads."""


class LifecycleParameters(NamedTuple):
    """Confirmation, deletion and output of tracks."""

    min_confirmation_hits: int = 3
    min_confirmation_s: float = 0.04
    min_deletion_misses: int = 2
    """Missed frames that delete an unconfirmed track. A confirmed track needs more than this."""
    passive_coasting_factor: float = 4.0
    """Multiplier of `max_coasting_s` for a track that does not beat."""
    max_coasting_ratio: float = 2.0
    """Maximum coasting time relative to the time for which the track was detected."""
    max_visible_coasting_s: float = 0.1
    """A coasting track stays visible for this time, or for one frame."""
    edge_margin_heads: float = 0.6
    """The image edge truncates a closer head, which displaces its centre."""
    min_swimming_speed_um_s: float = 3.0
    pause_interval_factor: float = 4.0
    """A gap longer than this many frame intervals and than `max_coasting_s` is a pause."""


class GlobalMotionParameters(NamedTuple):
    """Estimation of the shift and flow of the whole image from reference tracks."""

    min_reference_tracks: int = 5
    """Fewer tracks give no estimate."""
    max_reference_tracks: int = 48
    min_established_hits: int = 5
    """A reference track needs this many detections, over more than `min_established_s`."""
    min_established_s: float = 0.25
    alignment_tolerance_um: float = 1.5
    """Minimum radius within which a reference track matches a detection."""
    alignment_sigmas: float = 2.5
    """That radius in standard deviations of the innovation, if larger."""
    min_unshifted_match_fraction: float = 0.5
    """If fewer reference tracks match without a shift, a shift is searched for."""
    min_shifted_match_fraction: float = 0.6
    """Fraction of reference tracks that must match for a searched shift to be accepted."""
    shift_search_radius_um: float = 40.0
    min_shift_um: float = 0.25
    drift_velocity_gain: float = 0.3
    """Fraction of the velocity of a slow shift that is added to every track."""
    min_stage_speed_um_s: float = 40.0
    """A faster common motion of passive objects is stage motion, and a slower one is drift."""
    unison_deviation_factor: float = 4.0
    """Margin of a common velocity above the stage speed, in median deviations from it."""
    max_stationary_speed_um_s: float = 3.0
    max_rest_speed_um_s: float = 20.0
    """A faster common motion of passive objects does not show that the sample was at rest."""
    min_oblique_elongation: float = 0.1
    """Minimum elongation across the flow of an object that travels sideways."""
    min_subpopulation_fraction: float = 0.15
    """Fraction of the tracks from which oblique or stationary objects count as present."""


class FieldParameters(NamedTuple):
    """Decision whether the view is settled, and whether it shows a new field."""

    settling_time_s: float = 0.25
    """Time without a disturbance after which the view is settled."""
    unmatched_timeout_s: float = 0.1
    """Time after which tracks that match no detections start a new field."""
    blank_timeout_s: float = 2.0
    """The same timeout for an empty image."""
    min_timeout_intervals: float = 1.5
    """Lower limit of both timeouts, in frame intervals."""
    shift_time_constant_s: float = 0.1
    """Of the filter that converts shifts to a velocity."""
    refocus_log_contrast_change: float = 0.15
    """Median change of log contrast that indicates a change of focus."""
    channel_holdoff_s: float = 0.6
    """Time after a change of channel in which a change of contrast is ignored."""
    max_detections_per_match: int = 3
    """A new field stays unsettled while it has more detections per established track."""
    max_travel_fraction: float = 0.25
    """Unreported travel that starts a new field, relative to the shorter side of the image."""
    min_stage_offset_fraction: float = 0.8
    """Reported stage offset that starts a new field, relative to the image width or height.
    Centring a cell never moves the stage this far."""
    near_centre_fraction: float = 0.25
    """A track this close to the centre, relative to the image size, postpones that new field."""
    centred_fraction: float = 0.1
    """A track this close is being followed. A cell can stay near the centre by chance, but not
    on it."""
    stage_idle_s: float = 0.25
    """Time without a change of stage position that ends a move."""


NO_BEAT_MODEL = MotionModel(beat_coherence_s=1e-6, phase_lock_gain=0.0)
STATIONARY_MODEL = MotionModel(initial_speed_um_s=2.0, initial_beat_variance_um2=0.25)
BEAT = BeatFilterParameters()
GATING = GatingParameters()
APPEARANCE = AppearanceParameters()
ASSOCIATION = AssociationParameters()
MERGE = MergeParameters()
LIFECYCLE = LifecycleParameters()
GLOBAL_MOTION = GlobalMotionParameters()
FIELD = FieldParameters()
