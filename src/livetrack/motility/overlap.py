"""Weights that make an area count once when several fields of a recording show it.

Fields are registered by their stationary objects, so no stage position is needed, and a reloaded
chamber at the same stage position is a new area.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrack.core.arrays import BoolArray, FloatArray, IntArray
from livetrack.core.frame import Capture
from livetrack.core.tracks import Tracks
from livetrack.core.view import View
from livetrack.motility.parameters import OVERLAP

type ComplexArray = NDArray[np.complex128]


class _Snapshot(NamedTuple):
    """The measured objects of one frame."""

    field: int
    t_s: float
    ids: IntArray
    xy_um: ComplexArray
    """Positions from the image's top-left corner, as x + iy."""
    is_cell: BoolArray


@dataclass(frozen=True, slots=True)
class Footprint:
    """A field's stationary objects, and its position among the fields that it overlaps."""

    landmarks_um: ComplexArray
    is_cell: BoolArray
    size_um: complex
    reported_origin_um: complex
    """The image's corner according to the stage position."""
    group: int
    """The first field of the overlapping set, whose corner is the origin."""
    origin_um: complex = 0j


class OverlapEstimator:
    """Registers each field with the preceding ones, from the frames of a recording.

    Attributes:
        footprints: The located fields by index, starting with those given.
    """

    def __init__(self, footprints: Mapping[int, Footprint] | None = None) -> None:
        self.footprints = dict(footprints or {})
        self._first_snapshot: _Snapshot | None = None

    def add_frame(self, t_s: float, capture: Capture, view: View, tracks: Tracks) -> None:
        """Add the next frame. Two frames of each field are compared to find its landmarks."""
        if not view.settled or view.field in self.footprints:
            self._first_snapshot = None
            return
        first = self._first_snapshot
        if first is None or first.field != view.field or not len(first.ids):
            self._first_snapshot = _create_snapshot(view.field, t_s, capture, tracks)
        elif t_s - first.t_s >= OVERLAP.stationary_interval_s:
            second = _create_snapshot(view.field, t_s, capture, tracks)
            _, first_rows, rows = np.intersect1d(first.ids, second.ids, return_indices=True)
            distances_um = abs(second.xy_um[rows] - first.xy_um[first_rows])
            rows = rows[distances_um < OVERLAP.tolerance_um][: OVERLAP.max_landmark_count]
            footprint = Footprint(
                landmarks_um=second.xy_um[rows],
                is_cell=second.is_cell[rows],
                size_um=complex(*view.size_um),
                reported_origin_um=complex(*capture.origin_um),
                group=view.field,
            )
            self.footprints[view.field] = self._locate_footprint(footprint)

    def compute_weights(self, fields: list[int]) -> dict[int, float]:
        """Return each field's share of its area, of which other `fields` may show a part."""
        groups: dict[int, list[int]] = {}
        for field in fields:
            if field in self.footprints:
                groups.setdefault(self.footprints[field].group, []).append(field)
        weights = dict.fromkeys(fields, 1.0)
        for members in groups.values():
            if len(members) > 1:
                footprints = [self.footprints[field] for field in members]
                weights.update(zip(members, _compute_area_fractions(footprints), strict=True))
        return weights

    def _locate_footprint(self, footprint: Footprint) -> Footprint:
        """Return a footprint with the group and origin that its best match implies."""
        max_match_count = 0
        for earlier in islice(reversed(self.footprints.values()), OVERLAP.max_compared_fields):
            match_count, offset_um = _register_landmarks(footprint, earlier)
            reported_um = footprint.reported_origin_um - earlier.reported_origin_um
            # A periodic pattern matches at several offsets, so a reported move must agree.
            max_error_um = OVERLAP.max_stage_error_fraction * abs(footprint.size_um)
            if reported_um and abs(offset_um - reported_um) > max_error_um:
                continue
            if match_count > max_match_count:
                origin_um = earlier.origin_um + offset_um
                footprint = replace(footprint, group=earlier.group, origin_um=origin_um)
                max_match_count = match_count
        return footprint


def _create_snapshot(field: int, t_s: float, capture: Capture, tracks: Tracks) -> _Snapshot:
    rows = np.flatnonzero(tracks.measured)
    xy_um = (tracks.xy_um[rows] - capture.origin_um) @ np.array([1, 1j])
    return _Snapshot(field, t_s, tracks.id[rows], xy_um, tracks.is_cell[rows])


def _register_landmarks(footprint: Footprint, earlier: Footprint) -> tuple[int, complex]:
    """Return the number of matches and the shift onto an earlier field, or 0 matches."""
    probes_um = footprint.landmarks_um[: OVERLAP.max_probe_count]
    offsets_um = earlier.landmarks_um - probes_um[:, None]
    is_unmoved = (abs(offsets_um) < OVERLAP.tolerance_um).any(axis=1)
    # Dirt on the camera is unmoved in every field, so only cells show that the view is the same.
    is_probe_cell = footprint.is_cell[: OVERLAP.max_probe_count]
    unmoved_cell_count = _count_matches(offsets_um[is_probe_cell])
    if _is_significant(unmoved_cell_count, int(is_probe_cell.sum())):
        return unmoved_cell_count, 0j
    probes_um, offsets_um = probes_um[~is_unmoved], offsets_um[~is_unmoved]
    bins = np.round(offsets_um / (2 * OVERLAP.tolerance_um))
    candidates, vote_counts = np.unique(bins, return_counts=True)
    best = 0, 0j
    for candidate in candidates[np.argsort(-vote_counts, kind="stable")[: OVERLAP.candidate_count]]:
        offset_um = complex(offsets_um[bins == candidate].mean())
        match_count = _count_matches(offsets_um - offset_um)
        shifted_um = probes_um + offset_um
        is_shared = (
            (shifted_um.real > 0)
            & (shifted_um.imag > 0)
            & (shifted_um.real < earlier.size_um.real)
            & (shifted_um.imag < earlier.size_um.imag)
        )
        if match_count > best[0] and _is_significant(match_count, int(is_shared.sum())):
            best = match_count, offset_um
    return best


def _count_matches(errors_um: ComplexArray) -> int:
    """Return the number of distinct landmarks that match, from the errors of all pairs."""
    is_match = abs(errors_um) < OVERLAP.tolerance_um
    return int(min(is_match.any(axis=0).sum(), is_match.any(axis=1).sum()))


def _is_significant(match_count: int, possible_count: int) -> bool:
    return match_count >= max(OVERLAP.min_match_count, OVERLAP.min_match_fraction * possible_count)


def _compute_area_fractions(footprints: list[Footprint]) -> list[float]:
    """Divide each tile of the union equally among the fields that cover it."""
    tile_um = max(abs(footprint.size_um) for footprint in footprints) / OVERLAP.tiles_per_diagonal
    tile_sets = [_list_tiles(footprint, tile_um) for footprint in footprints]
    _, inverse, coverage = np.unique(
        np.concatenate(tile_sets), return_inverse=True, return_counts=True
    )
    fractions: list[FloatArray] = np.split(
        1 / coverage[inverse], np.cumsum(list(map(len, tile_sets)))
    )
    return [float(values.mean()) for values in fractions[:-1]]


def _list_tiles(footprint: Footprint, tile_um: float) -> ComplexArray:
    start, size = footprint.origin_um / tile_um, footprint.size_um / tile_um
    x = round(start.real) + np.arange(max(round(size.real), 1))
    y = round(start.imag) + np.arange(max(round(size.imag), 1))
    return np.asarray(x + 1j * y[:, None], np.complex128).ravel()
