"""The direction in which cells swim, for chemotaxis and rheotaxis."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from livetrack.core.response_summary import DirectionSummary, MigrationIndex
from livetrack.core.summary import FieldEntry
from livetrack.motility.grades import GRADE_GROUPS
from livetrack.motility.records import RecordArray
from livetrack.store.tables.track_estimates import MIN_TRACK_COUNT, compute_t_quantile

ROSE_SECTOR_COUNT = 12
_MIN_FLOW_UM_S = 1.0
"""A slower flow defines no upstream direction."""


class DirectionStatistics:
    """Accumulator of the progressive tracks.

    Tracks are weighted by their durations. A flow carries more cells through the field if they swim
    with it, so a count of tracks would show a direction where there is none.
    """

    def __init__(self) -> None:
        self._track_count = 0
        self._frame_counts: Counter[int] = Counter()
        """The counted frames of each track that has not ended."""
        self._sector_sums = np.zeros(ROSE_SECTOR_COUNT)
        self._resultant = 0j
        self._sums = np.zeros(3)
        """Sums of the terms w, w × FMI along x, and w × FMI along y, where w is the weight."""
        self._product_sums = np.zeros((3, 3))
        """Sums of the pairwise products of those terms."""

    def add_records(self, windows: RecordArray, cells: RecordArray) -> None:
        """Add the counted `WINDOW_RECORD`s of cells, and the `TRACK_RECORD`s of ended ones."""
        for track_id, frame_count in windows[["id", "frames"]].tolist():
            self._frame_counts[track_id] += frame_count
        frame_counts = np.array([self._frame_counts.pop(key, 0) for key in cells["id"].tolist()])
        is_progressive = GRADE_GROUPS["progressive"][cells["grade"]]
        is_included = is_progressive & np.isfinite(cells["heading_deg"]) & (frame_counts > 0)
        cells = cells[is_included]
        weights = cells["duration_s"] * frame_counts[is_included] / cells["frames"]
        directions = np.exp(1j * np.radians(cells["heading_deg"]))
        # Below the frame rate that VAP needs, the measured path is the closest to the average one.
        straightness = np.where(np.isnan(cells["str"]), cells["lin"], cells["str"])
        indices = np.nan_to_num(straightness) * directions
        terms = weights * np.array([np.ones(len(cells)), indices.real, indices.imag])
        sectors = np.rint(cells["heading_deg"] * ROSE_SECTOR_COUNT / 360).astype(np.int64)
        self._track_count += len(cells)
        self._sector_sums += np.bincount(sectors % ROSE_SECTOR_COUNT, weights, ROSE_SECTOR_COUNT)
        self._resultant += complex(weights @ directions)
        self._sums += terms.sum(axis=1)
        self._product_sums += terms @ terms.T

    def build_summary(
        self, fields: Sequence[FieldEntry], axis_deg: float | None
    ) -> DirectionSummary | None:
        """Return the summary's `direction`, or None if there are too few tracks.

        Args:
            fields: The counted fields, which give the flow.
            axis_deg: The direction of a gradient, if any.
        """
        if self._track_count < MIN_TRACK_COUNT:
            return None
        axes_rad = {"x": 0.0, "y": math.pi / 2}
        if axis_deg is not None:
            axes_rad["axis"] = math.radians(axis_deg)
        flow_um_s = _compute_mean_flow(fields)
        if flow_um_s is not None and math.hypot(*flow_um_s) >= _MIN_FLOW_UM_S:
            axes_rad["upstream"] = math.atan2(-flow_um_s[1], -flow_um_s[0])
        total_s = float(self._sums[0])
        length = min(abs(self._resultant) / total_s, 1.0)
        effective_count = max(total_s**2 / float(self._product_sums[0, 0]), 2)
        return {
            "tracks": self._track_count,
            "mean_heading_deg": float(np.angle(self._resultant, deg=True) % 360),
            "resultant_length": length,
            "rayleigh_p": compute_rayleigh_p(length, effective_count),
            "fmi": {
                name: self._estimate_index(angle_rad, effective_count)
                for name, angle_rad in axes_rad.items()
            },
            "rose_pct": (100 * self._sector_sums / total_s).tolist(),
            "flow_um_s": flow_um_s,
        }

    def _estimate_index(self, angle_rad: float, effective_count: float) -> MigrationIndex:
        total_s = float(self._sums[0])
        coefficients = np.array([0, math.cos(angle_rad), math.sin(angle_rad)])
        value = float(coefficients @ self._sums) / total_s
        coefficients[0] = -value
        square_sum = max(float(coefficients @ self._product_sums @ coefficients), 0)
        error = math.sqrt(square_sum * effective_count / (effective_count - 1)) / total_s
        half_width = compute_t_quantile(effective_count) * error
        return {"value": value, "ci95": [max(value - half_width, -1), min(value + half_width, 1)]}


def compute_rayleigh_p(resultant_length: float, sample_count: float) -> float:
    """Return the p-value of the Rayleigh test, by Zar's approximation."""
    n = sample_count
    return math.exp(math.sqrt(1 + 4 * n + 4 * n**2 * (1 - resultant_length**2)) - (1 + 2 * n))


def _compute_mean_flow(fields: Sequence[FieldEntry]) -> list[float] | None:
    flows = [(flow, field["frames"]) for field in fields if (flow := field.get("flow_um_s"))]
    if not flows:
        return None
    vectors, frame_counts = zip(*flows, strict=True)
    return list(map(float, np.average(vectors, axis=0, weights=frame_counts)))
