"""Tuned constants of the flagellar analysis. Values that users may change are in `settings`.

Kernels read these records as compile-time constants, so replacing one at run time does not affect
compiled code.
"""

from typing import NamedTuple


class RidgeParameters(NamedTuple):
    """The filter that responds to a thin line."""

    max_um_per_px: float = 1.25
    """Larger pixels do not resolve a flagellum."""
    max_spacing_um: float = 0.5
    """Spacing of the samples across a line. Images are binned up to this pixel size."""
    min_spacing_um: float = 0.2
    """With small pixels, the optics resolve a thinner line, and the spacing is 2 pixels or this."""
    smoothing: float = 0.65
    """σ of the Gaussian filter that precedes the sampling, in units of the spacing."""
    edge_weight: float = 0.5
    """Fraction of the asymmetry between the two sides that is subtracted from a line's contrast."""
    noise_sample_count: int = 300
    """Number of positions at which the noise of the response is estimated."""
    noise_quantile: float = 0.75
    """Quantile of the response's magnitude that defines the noise. Compression flattens most of
    the background, so the median would underestimate it."""
    min_noise: float = 0.08
    """Lower limit of the noise in grey levels, due to quantization."""
    min_noise_per_head_contrast: float = 0.004
    """The same limit relative to the contrast of the cell's head, for a thresholded background."""


class SearchParameters(NamedTuple):
    """The beam search for a centreline. Scores and costs are comparable to log odds."""

    step_samples: int = 4
    """Arc length between the nodes of a path, in units of the sample spacing."""
    start_count: int = 12
    """Number of directions around the head in which paths start."""
    beam_width: int = 6
    """Maximum number of paths that are extended in each step."""
    beam_margin: float = 5.0
    """Paths that score this much less than the best of their step are discarded."""
    merge_distance: float = 0.3
    """Paths that reach points closer than this many steps, in a similar direction, are merged."""
    min_contrast: float = 1.6
    """Contrast at which a node scores 0, in units of the noise."""
    miss_cost: float = 1.0
    """Cost of a node without a line."""
    max_score_drop: float = 4.5
    """A path ends when its score is this far below its maximum. This limits the bridged gaps."""
    turn_persistence: float = 0.6
    """Fraction of a step's turn that is predicted for the next."""
    turn_sigma_rad: float = 0.3
    """σ of the turn about its prediction."""
    polarity_cost: float = 2.0
    """Cost of a change between a bright and a dark line, as defocus causes in bright field."""
    contrast_rate: float = 0.35
    """Weight of a node in the running mean of its path's log contrast."""
    contrast_tolerance: float = 0.6
    """Deviation from that mean that has no cost."""
    contrast_cost: float = 1.0
    """Cost per unit of further deviation. Debris and other heads are stronger than a flagellum."""
    max_background_change: float = 1.5
    """A node lies on another object, and scores at most 0, if its background differs from its
    path's by more than this many times the path's contrast."""
    background_rate: float = 0.5
    """Weight of a node in the running mean of its path's background."""
    halo_radius: float = 2.0
    """Distance from the cell's own head, in head lengths, within which that test is omitted."""
    head_zone_um: float = 4.0
    """Arc length within which the head's outline and halo distort the contrast."""
    max_head_score: float = 1.5
    """Upper limit of the score of each step there."""
    head_clearance: float = 1.3
    """Distance from the head's centre, in head lengths, within which paths must lead outwards."""
    min_outward_cosine: float = 0.55
    """Minimum cosine there between a path and the radial direction."""
    previous_direction_weight: float = 2.0
    """Score of a start in the direction of the previous trace. The opposite has the negative."""
    network_direction_weight: float = 2.5
    """The same for the direction from the whole-cell network, at a tail score of 1."""
    decisive_direction_weight: float = 2.3
    """If the vector sum of both exceeds this, paths start only near its direction."""
    min_start_cosine: float = 0.05
    """Minimum cosine between such a start and that direction."""
    direction_memory_s: float = 0.7
    """Time constant with which both weights decay."""
    previous_shape_score: float = 0.4
    """Score of a node that has the tangent angle of the previous trace, if the shape is static."""
    min_shape_sigma_rad: float = 0.15
    """Lower limit of the expected change of the tangent angle between frames."""
    shape_change_rate: float = 0.2
    """Weight of a frame in the running mean of that change."""
    ambiguity_margin: float = 0.7
    """A trace ends where another path diverges that scores at most this much less."""
    ambiguity_distance_um: float = 3.0
    """Distance from which two paths are different."""
    min_score: float = 4.0
    """Minimum score of a trace, without the score of its starting direction."""
    min_length_um: float = 8.0
    """Minimum length of a trace."""
    smoothing_nodes: float = 1.3
    """σ of the weights of the local quadratic fit that smooths a path."""
    overlap_distance_um: float = 2.0
    """Two traces that are closer than this coincide."""
    max_crossing_um: float = 10.0
    """Two traces that coincide for longer follow the same flagellum."""


class WaveformParameters(NamedTuple):
    """Spectral analysis of a series of traces."""

    point_stride: int = 2
    """Every this many points of a centreline are analysed."""
    min_frame_count: int = 16
    """Minimum number of traces."""
    min_coverage: float = 0.5
    """Minimum fraction of the frames that have a trace, and of the traces that reach a point."""
    max_gap_s: float = 0.3
    """A longer interval without a trace ends a series."""
    rate_filter_frames: int = 15
    """Length of the filter that gives the local frame interval, despite timing jitter."""
    rate_percentile: float = 25.0
    """Percentile of that filter. It is low, since missing traces lengthen some intervals."""
    rate_tolerance: float = 0.25
    """Relative deviation of that interval from which the frame rate has changed."""
    heading_sigma_s: float = 0.2
    """σ of the Gaussian filter that separates the cell's heading from its beat."""
    max_heading_deviation_rad: float = 1.9
    """A trace that starts farther from the heading is discarded as a false one."""
    length_quantile: float = 0.75
    """Quantile of the visible lengths that is reported. Most errors shorten a trace."""
    min_untruncated_fraction: float = 0.25
    """Minimum fraction of the traces that must show their end for a length to be reported."""
    min_cycle_count: float = 2.5
    """Minimum number of beat cycles in a series."""
    relative_bandwidth: float = 0.15
    """Half width of a harmonic's band relative to its frequency, as a real beat is irregular."""
    min_bandwidth_bins: float = 2.0
    """The lower limit of that half width, which is the main lobe of the Hann window."""
    min_peak_ratio: float = 12.0
    """Minimum ratio of the quadrature spectrum's peak to its median."""
    min_band_fraction: float = 0.3
    """Minimum fraction of that spectrum that is in the fundamental's band."""
    min_amplitude_rad: float = 0.08
    """Minimum amplitude of the tangent angle in that band."""
    min_sustained_fraction: float = 0.6
    """Minimum median change of the tangent angle over half a cycle, relative to that amplitude's
    prediction. A few false traces of a static flagellum can otherwise make a peak."""
    neck_segment_count: int = 1
    """Number of segments at the neck that are extrapolated, and excluded from the curvature."""
    phase_lag_segments: int = 2
    """Distance over which the phase difference of the curvature is measured."""
    min_coherence: float = 0.7
    """Minimum coherence of those phase differences along the flagellum."""
    min_direction_phase_rad: float = 1.0
    """Minimum phase difference over the analysed length to determine the wave's direction."""
    min_wavelength_phase_rad: float = 3.0
    """The same minimum to report a wavelength."""
    max_relative_frequency: float = 0.45
    """Highest frequency that is resolved, relative to the frame rate."""
    max_physical_beat_hz: float = 100.0
    """A wave that travels towards the head is an alias if the true beat would be below this.
    Above the expected maximum, the wave must also be long enough to have a wavelength."""
    velocity_lag_cycles: float = 0.125
    """Time over which velocities are measured. A shorter time would amplify the noise."""
    tangential_drag_per_viscosity: float = 0.69 / 0.7
    """Drag coefficient along the flagellum over the viscosity: 0.69 fN s/µm² at 0.7 mPa s, as
    Friedrich et al. (2010) measured near a surface."""
    drag_anisotropy: float = 1.81
    """Ratio of the normal to the tangential drag coefficient, from the same paper."""


RIDGE = RidgeParameters()
SEARCH = SearchParameters()
WAVEFORM = WaveformParameters()
