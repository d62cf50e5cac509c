"""Tuned constants of motility analysis. Values that users may change are in `settings`.

Kernels read these records as compile-time constants, so replacing one at run time does not affect
compiled code.
"""

from typing import NamedTuple


class WindowParameters(NamedTuple):
    """Scheduling and grading of the windows into which each track is divided."""

    stagger_fraction: float = 0.4
    """Fraction of a window over which the measurements of simultaneous tracks are distributed."""
    late_entry_delay_s: float = 0.1
    """A track that starts more than this long after the view settled has entered late."""
    late_entry_time_constant_s: float = 10.0
    """Decay time of the late-entry grade counts in the rolling statistics."""
    sustained_segment_s: float = 4.0
    """Interval between the positions from which the sustained speed is computed."""
    short_interval_s: float = 0.1
    """Sampling interval with which the two-interval scheme detects any motion."""
    long_interval_s: float = 0.4
    """Sampling interval with which the two-interval scheme detects progression."""
    min_advance_factor: float = 1.5
    """Minimum advance of a progressive cell in a window, in units of `immotile_range_um`."""
    estimated_range_factor: float = 2.0
    """Factor on `immotile_range_um` for estimated positions, which can shift within a blob."""


class PathParameters(NamedTuple):
    """Computation of the curvilinear path and the average path."""

    gap_interval_factor: float = 1.75
    """A step longer than this many mean frame intervals has skipped a frame."""
    max_smoothing_span_s: float = 0.4
    """Maximum span of the running mean that defines the average path."""
    min_smoothed_span_fraction: float = 0.25
    """Minimum duration of an average path, as a fraction of the smoothing span."""
    max_span_iterations: int = 2
    """Maximum number of passes that fit the smoothing span to a whole number of beats."""
    max_winding_ratio: float = 1.2
    """If the average path is longer than this times the fitted line, a slower beat is tested."""
    span_tolerance_beats: float = 0.04
    """The fit ends when the span changes by less than this fraction of a beat period."""
    min_heading_um_s: float = 3.0
    """Minimum speed at which the direction of the average path is reliable."""
    stationary_heading_factor: float = 4.0
    """Factor on `min_heading_um_s` for a cell that does not advance over the whole window."""
    min_alias_hz: float = 4.0
    """An alias of the beat below this frequency is not removed from the average path."""


class BeatParameters(NamedTuple):
    """Detection of lobes: the half beats between crossings of the average path."""

    max_frame_rate_fraction: float = 0.3
    """Highest beat frequency whose lobes are resolved, as a fraction of the frame rate."""
    max_counted_rate_fraction: float = 0.48
    """Highest beat frequency that is counted from sign changes, as a fraction of the frame rate."""
    max_rms_rate_fraction: float = 0.485
    """Nearer to half the frame rate, all frames of a window sample the beat at the same phase."""
    max_interruptions: int = 2
    """With more runs of undetected frames, only short lobes are complete, so none is used."""
    min_observed_fraction: float = 0.55
    """With less of a window in consecutive frames, its average path does not define a beat."""
    alias_margin_hz: float = 1.0
    """Minimum distance of a counted frequency from the lowest alias of an expected beat."""
    min_fast_rms_um: float = 0.25
    """Minimum RMS lateral offset of a beat whose lobes are not resolved. Less is jitter."""
    max_aliased_fraction: float = 0.05
    """Maximum fraction of a track's or a field's beat that a mean ALH or BCF may omit."""
    max_step_intervals: float = 1.75
    """A step up to this many frame intervals long never counts as a gap in the beat."""
    min_excursion_um: float = 0.1
    """Minimum distance beyond the average path that confirms a crossing."""
    min_excursion_fraction: float = 0.3
    """The same minimum as a fraction of the RMS lateral offset. The larger applies."""
    max_peak_offset_fraction: float = 0.3
    """Maximum assumed time between a lobe's highest sample and its peak, relative to the lobe."""
    min_period_lobes: int = 3
    """Minimum number of lobes from which the smoothing span is fitted."""
    min_reported_lobes: int = 2
    """Minimum number of lobes for which ALH and BCF are reported."""


class GapParameters(NamedTuple):
    """Detection of intervals in which the camera delivered no new image."""

    min_period_factor: float = 2.5
    """Minimum duration of a gap, in frame intervals."""
    min_gap_s: float = 0.1
    """Minimum duration of a gap that a recording's frame rate omits."""


class VibrationParameters(NamedTuple):
    """Estimation of the shift of the whole image in each frame."""

    max_reference_tracks: int = 96
    min_quiet_tracks: int = 3
    """Minimum number of tracks that share a vibration."""
    iterations: int = 3
    """Passes of the weighted mean. The later ones reduce the weight of outliers."""
    initial_variance_um2: float = 4.0
    """Mean squared prediction error of a new track."""
    min_variance_um2: float = 0.005
    """Added to that error, which limits the weight of one track."""
    variance_rate: float = 0.3
    """Weight of one frame in that mean."""
    time_constant_s: float = 0.5
    """Of each track's velocity relative to the shift."""
    min_range_um: float = 0.4
    """A vibration with a smaller range is not subtracted."""
    velocity_error_factor: float = 0.6
    """Error of a velocity that is fitted to a vibration, relative to range over duration."""
    min_range_ratio: float = 1.7
    """Factor by which subtracting the shift must change a track's range to count."""


class FlowParameters(NamedTuple):
    """Estimation of fluid flow or stage creep from objects that move without a beat."""

    update_interval_s: float = 0.2
    """Time between estimates."""
    min_observed_s: float = 0.15
    """Minimum duration of the points from which a track's velocity is fitted."""
    max_passive_tracks: int = 128
    """Maximum number of tracks without a beat that are used."""
    max_seed_count: int = 32
    """Maximum number of their directions that are tried."""
    fit_iterations: int = 3
    """Passes that select the tracks which follow the field, and fit it to them."""
    min_speed_um_s: float = 1.0
    """A slower object is stationary."""
    angle_tolerance_rad: float = 0.15
    """Maximum angle between a fast track and the flow."""
    lateral_tolerance_um_s: float = 0.7
    """Maximum speed of a slow track across the flow."""
    max_depth_factor: float = 2.5
    """A track that exceeds the mean flow by this factor may be a swimmer."""
    min_group_tracks: int = 3
    """Minimum number of tracks that follow the flow."""
    min_group_fraction: float = 0.1
    """The same minimum as a fraction of the tracks without a beat."""
    max_aligned_fraction: float = 0.8
    """If more of those tracks travel along their own axes, they are swimmers."""
    fast_flow_um_s: float = 20.0
    """Above this speed, a flow can be confused with swimmers whose beat is not resolved."""
    min_fast_flow_fraction: float = 0.85
    """Replaces `min_group_fraction` for a fast flow that has no supporting evidence."""
    min_evidence_fraction: float = 0.1
    """Number of beating cells and carried objects per track without a beat that is evidence."""
    max_uniform_factor_sigma: float = 0.07
    """A flow whose speed varies by a smaller fraction is uniform."""
    max_chance: float = 0.003
    """Maximum probability that tracks with random headings form an equally tight group."""
    max_unsupported_chance: float = 1e-5
    """The same for a flow that is not uniform and has no supporting evidence."""
    min_gradient_tracks: int = 6
    """Minimum number of tracks from which the flow may depend on the position."""
    min_gradient_f_ratio: float = 10.0
    """Minimum F statistic of that dependence."""
    gradient_prior_um: float = 30.0
    """Gradients are shrunk along a direction in which the tracks span no more than this."""
    max_depth_sigmas: float = 2.5
    """Range of the depth factors that can explain a velocity, in standard deviations."""
    max_lateral_speed_fraction: float = 0.6
    """Maximum speed across the flow in that case, as a fraction of `progressive_um_s`."""


class ActivityParameters(NamedTuple):
    """Decision between a beating and a passive cell."""

    min_variance_ratio: float = 4.0
    """Minimum ratio of the position variances along and across the axis of a small beat."""
    lateral_range_fraction: float = 0.25
    """Minimum range of a beat across the path, as a fraction of `immotile_range_um`."""
    axial_range_fraction: float = 0.5
    """The same for a beat in any other direction, as in a flow."""
    min_random_walk_steps: int = 8
    max_diffusion_per_s: float = 0.75
    """Maximum diffusion coefficient of a passive cell, divided by `immotile_range_um` squared."""
    min_lag_1_correlation: float = -0.65
    """This and the next two limit the autocorrelation of the steps of a random walk. Detection
    noise lowers the first to -0.5."""
    max_lag_1_correlation: float = 0.4
    max_lag_2_correlation: float = 0.35
    """Of either sign."""
    max_slip_rad: float = 0.9
    """Maximum angle between a swimmer's axis and its mean velocity."""
    min_rigid_rate_fraction: float = 0.7
    """Minimum frame rate at which a rigid tail is conclusive, relative to `max_beat_hz`."""
    probe_decay: float = 0.85
    """Factor on the weight of a track's earlier probes, at each new one."""
    min_rigid_fraction: float = 0.5
    """Minimum weighted fraction of the probes that show a rigid tail."""
    min_shaken_rigid_fraction: float = 0.75
    """The same for a cell whose head oscillates."""
    min_rigid_weight: float = 1.5
    """Minimum total weight of those probes."""
    beating_decay: float = 0.92
    """Replaces `probe_decay` for a beating tail, which needs more probes since it is faint."""
    min_beating_fraction: float = 0.35
    """This and the next are the two minima for a beating tail, among unobstructed probes."""
    min_beating_weight: float = 2.3


class TailParameters(NamedTuple):
    """Probes of the image behind each head."""

    min_interval_s: float = 0.05
    interval_range_s: float = 0.04
    """Each interval between probes exceeds the minimum by up to this time."""
    arc_radii_heads: tuple[float, ...] = (1.3, 1.9, 2.5, 3.1)
    """Distances of the arcs from the centre of the head, in head lengths."""
    half_angle_rad: float = 0.7
    """Extent of an arc on each side of the cell's axis."""
    arc_sample_count: int = 12
    max_rigid_decorrelation: float = 0.4
    """The tail is rigid below this decorrelation of all arcs."""
    base_arc_count: int = 2
    """Number of inner arcs that cross the base of the tail."""
    max_base_decorrelation: float = 0.2
    """It is also rigid below this decorrelation of one of the base arcs."""
    min_moving_decorrelation: float = 0.6
    min_moving_arc_count: int = 2
    """A moving tail has that decorrelation in at least this many arcs."""
    min_foreground_fraction: float = 0.1
    """Such an arc must also have this much foreground, or else the following variance."""
    min_variance_ratio: float = 1.15
    """Mean variance of the background model, relative to that of the noise."""
    obstruction_centre_heads: float = 2.0
    """Distance behind the head of the circle in which another head obstructs the arcs."""
    obstruction_radius_heads: float = 2.8
    min_obstruction_step_heads: float = 0.08
    """Minimum displacement of that head between probes, relative to the probed one."""
    min_elongation: float = 0.2
    """Minimum elongation from which the axis of a head without a tail is known."""


class AggregationParameters(NamedTuple):
    """Totals over the fields and the duration of a recording."""

    min_populated_field_cells: int = 5
    """Mean cell count above which empty views are faults. By chance, 1 in 150 is empty."""
    min_field_objects: float = 0.5
    """A field with fewer objects per frame is empty."""
    max_unmeasured_fraction: float = 0.1
    """Maximum fraction of a sample's cells in fields that lack a value, for the value's mean."""
    fastest_cell_count: int = 10
    """Length of the list of the fastest cells."""
    max_speed_variation: float = 0.3
    """A higher coefficient of variation of window speeds suggests an identity switch."""
    min_trend_duration_s: float = 20.0
    """Minimum duration of a time course for which slopes are reported."""


class OverlapParameters(NamedTuple):
    """Registration of fields by their stationary objects, the landmarks."""

    stationary_interval_s: float = 0.3
    """Time over which a landmark does not move."""
    tolerance_um: float = 1.5
    """Maximum movement of a landmark, and its maximum error after registration."""
    max_landmark_count: int = 2500
    """Number of landmarks that are retained for each field."""
    max_probe_count: int = 64
    """Number of a new field's landmarks that are searched for in earlier fields."""
    max_compared_fields: int = 32
    """Number of preceding fields with which a field is compared."""
    candidate_count: int = 6
    """Number of the most frequent offsets between landmarks that are tested."""
    min_match_count: int = 4
    """Minimum number of matching landmarks."""
    min_match_fraction: float = 0.7
    """Minimum fraction of the landmarks in the shared area that match."""
    max_stage_error_fraction: float = 0.2
    """Maximum difference between the offset and a reported move, over the image's diagonal."""
    tiles_per_diagonal: int = 64
    """Resolution at which the shared area is computed."""


class FlagParameters(NamedTuple):
    """Limits at which quality flags are raised. They are conventions, not fitted values."""

    max_obscured_fraction: float = 0.2
    """Maximum fraction of the time for which heads may be merged or undetected."""
    min_crowded_cells_per_mm2: float = 300.0
    """Minimum density at which collisions can explain obscured heads."""
    min_crowded_cells: int = 10
    """Minimum number of cells per frame for the same."""
    max_excluded_fraction: float = 0.25
    """Maximum fraction of a recording's time that may be excluded."""
    max_ungraded_fraction: float = 0.15
    """Maximum fraction of cells that are tracked too briefly to grade."""
    max_drift_um_s: float = 2.5
    """Maximum drift speed of a field."""
    max_lost_fraction: float = 0.01
    """Maximum fraction of lost frames."""
    min_reported_debris: float = 0.05
    """Minimum number of rejected objects per frame that the `no_cells` flag mentions."""
    sample_interval_s: float = 0.25
    """Time between the track counts from which live flags are computed."""
    min_sample_count: int = 4
    """Number of such counts before any live flag is raised."""
    max_sample_count: int = 20
    """Number of recent counts that live flags cover."""


WINDOW = WindowParameters()
PATH = PathParameters()
BEAT = BeatParameters()
GAPS = GapParameters()
VIBRATION = VibrationParameters()
FLOW = FlowParameters()
ACTIVITY = ActivityParameters()
TAIL = TailParameters()
AGGREGATION = AggregationParameters()
OVERLAP = OverlapParameters()
FLAGS = FlagParameters()
