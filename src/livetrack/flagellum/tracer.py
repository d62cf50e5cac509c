"""Tracing of the flagella in consecutive frames, with each cell's previous trace as a prior."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrack.core.jit.decorators import kernel
from livetrack.flagellum.centreline import TRACE_RECORD, PointArray, trace_centrelines
from livetrack.flagellum.overlap import truncate_overlaps
from livetrack.flagellum.parameters import RIDGE, SEARCH
from livetrack.flagellum.records import POINT_SPACING_UM, FlagellumTraces, Heads, TracingInput
from livetrack.flagellum.ridge import compute_sample_spacing, estimate_noise, prepare_image
from livetrack.flagellum.search import CELL_RECORD, compute_dot_product, compute_length
from livetrack.flagellum.settings import FlagellumSettings

_PRIOR_RECORD = np.dtype(
    [("t_s", "f8"), ("direction", "c16"), ("squared_change_rad2", "f8")], align=True
)
"""A cell's latest trace: its time, its direction from the head, and the running mean of the
squared change of the tangent angle between frames."""
_INITIAL_SQUARED_CHANGE_RAD2 = 0.25
_DIRECTION_POINT_INDEX = int(SEARCH.min_length_um / POINT_SPACING_UM) - 1


class FlagellumTracer:
    """Traces one sequence of frames. The same input always gives the same traces."""

    def __init__(self, settings: FlagellumSettings) -> None:
        self._point_count = int(settings.max_length_um / POINT_SPACING_UM) + 1
        self._rows_by_id: dict[int, int] = {}
        # The last row is the prior of a new cell.
        self._priors = np.array([(-math.inf, 0, _INITIAL_SQUARED_CHANGE_RAD2)], _PRIOR_RECORD)
        self._tangents: PointArray = np.zeros((1, self._point_count), np.complex64)

    def trace_frame(self, tracing_input: TracingInput) -> FlagellumTraces:
        """Return the traces of the next frame, and none if its pixels are too large."""
        frame_index, t_s, pixels, capture, heads = tracing_input
        points_um = np.full((len(heads.id), self._point_count), complex(np.nan, np.nan), "c8")
        traces = np.zeros(len(heads.id), TRACE_RECORD)
        origin_um = 0j
        if len(heads.id) and capture.um_per_image_px <= RIDGE.max_um_per_px:
            image, bin_factor = prepare_image(pixels, capture.um_per_image_px)
            px_per_um = 1 / (capture.um_per_image_px * bin_factor)
            origin_um = complex(*capture.image_to_sample(np.full(2, (bin_factor - 1) / 2)))
            spacing_um = compute_sample_spacing(capture.um_per_image_px)
            noise = estimate_noise(image, spacing_um * px_per_um)
            cells = self._prepare_cells(heads, origin_um, t_s)
            cells["step_um"] = SEARCH.step_samples * spacing_um
            trace_centrelines(image, px_per_um, noise, cells, self._tangents, points_um, traces)
            rows = traces["length_um"].nonzero()[0]
            has_head = ~np.isnan(heads.direction_rad)
            truncate_overlaps(points_um, traces, has_head, rows[points_um[rows, 0].real.argsort()])
            _update_priors(self._priors, self._tangents, cells, points_um, traces, float(t_s))
        rows = traces["length_um"].nonzero()[0]
        length_um = traces["length_um"][rows]
        point_count = int(length_um.max(initial=0) / POINT_SPACING_UM) + 1
        points_um = points_um[rows, :point_count] + origin_um
        return FlagellumTraces(
            frame=frame_index,
            t_s=t_s,
            stage_um=capture.stage_um,
            id=heads.id[rows],
            xy_um=points_um[..., None].view(np.float32),
            length_um=length_um,
            confidence=traces["confidence"][rows],
            is_truncated=traces["is_truncated"][rows],
        )

    def _prepare_cells(self, heads: Heads, origin_um: complex, t_s: float) -> NDArray[Any]:
        """Reorder the priors to the rows of `heads`, and return a `CELL_RECORD` for each."""
        ids = heads.id.tolist()
        rows = [*(self._rows_by_id.get(track_id, -1) for track_id in ids), -1]
        self._priors, self._tangents = self._priors[rows], self._tangents[rows]
        self._rows_by_id = dict(zip(ids, range(len(ids)), strict=True))
        priors = self._priors[:-1]
        previous_weight = SEARCH.previous_direction_weight * np.exp(
            (priors["t_s"] - t_s) / SEARCH.direction_memory_s
        )
        network_weight = SEARCH.network_direction_weight * heads.direction_weight
        network_prior = -network_weight * np.exp(1j * heads.direction_rad)
        network_prior[np.isnan(network_prior)] = 0
        cells = np.empty(len(ids), CELL_RECORD)
        cells["head_um"] = heads.xy_um @ (1, 1j) - origin_um
        cells["head_length_um"] = heads.length_um
        cells["start_prior"] = previous_weight * priors["direction"] + network_prior
        cells["shape_sigma_rad"] = np.sqrt(
            priors["squared_change_rad2"] + SEARCH.min_shape_sigma_rad**2
        )
        return cells


@kernel
def _update_priors(
    priors: NDArray[Any],
    tangents: PointArray,
    cells: NDArray[Any],
    points_um: PointArray,
    traces: NDArray[Any],
    t_s: float,
) -> None:
    """Replace the prior of each cell that has a trace, and clear the tangents of the others."""
    for row in range(len(cells)):
        segment_count = max(math.ceil(traces[row].length_um / POINT_SPACING_UM) - 1, 0)
        squared_change_rad2, compared_count = 0.0, 0
        for index in range(segment_count):
            segment = complex(points_um[row, index + 1] - points_um[row, index])
            tangent = segment * (1 / POINT_SPACING_UM)
            if tangents[row, index] != 0:
                change = tangent - tangents[row, index]
                squared_change_rad2 += compute_dot_product(change, change)
                compared_count += 1
            tangents[row, index] = tangent
        tangents[row, segment_count:] = 0
        prior = priors[row]
        if compared_count:
            prior.squared_change_rad2 += SEARCH.shape_change_rate * (
                squared_change_rad2 / compared_count - prior.squared_change_rad2
            )
        if segment_count:
            radial = points_um[row, _DIRECTION_POINT_INDEX] - cells[row].head_um
            prior.direction = radial * (1 / compute_length(radial))
            prior.t_s = t_s
