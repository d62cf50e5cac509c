"""Measurement of the midpiece, the cytoplasm and the tail along a traced flagellum."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack_morphology.channels import WORKING_UM_PER_PX, Channel
from livetrack_morphology.head_parts import HeadMeasurements, HeadPose
from livetrack_morphology.part_network import PartMaps
from livetrack_morphology.tracing import MIN_END_PROBABILITY, STEP_UM

MIN_FLAGELLUM_UM = 3.0
"""A shorter path is no evidence of a flagellum."""

_CHORD_STEPS = 3
"""An angle is measured between chords of this many steps."""
_MIN_MIDPIECE_STEPS = 4
"""A junction nearer the head means that the midpiece does not stain differently."""
_MAX_MIDPIECE_UM = 16
_PROFILE_STEP_UM, _PROFILE_RADIUS_UM = 0.03, 1.5
_MIN_AXIS_ELLIPTICITY = 1.2
"""A rounder head has no defined long axis, so the line through its neck is used."""
_MIN_EDGE_DISTANCE_UM = 1.5
_COIL_WINDOW_UM = 30
_DROPLET_MARGIN_UM = 5


class FlagellumMeasurements(NamedTuple):
    """The sizes of one flagellum. Field names are columns of the results table."""

    insertion_deg: float
    insertion_offset_um: float
    midpiece_length_um: float | None
    """None if its junction with the tail is not seen."""
    midpiece_width_um: float | None
    midpiece_bend_deg: float | None
    cytoplasm_pct: float
    """Area of residual cytoplasm or droplets, relative to the head's."""
    droplet_position_um: float | None
    """Distance along the flagellum from the neck to the largest droplet."""
    tail_length_um: float | None
    """From the midpiece to the end. None unless the end was seen."""
    tail_seen_um: float
    tail_bend_deg: float | None
    coil_deg: float
    """The largest net rotation within `_COIL_WINDOW_UM` of the path."""


class FlagellumOutlines(NamedTuple):
    """Polylines of points x + iy, in µm."""

    midpiece_um: Any
    tail_um: Any
    droplets_um: list[Any]


def measure_flagellum(
    maps: PartMaps, path_um: Any, head: HeadMeasurements, pose: HeadPose
) -> tuple[FlagellumMeasurements, FlagellumOutlines]:
    """Measure a path of at least `MIN_FLAGELLUM_UM` that starts at the neck of `head`."""
    proximal_um = path_um[: round(_MAX_MIDPIECE_UM / STEP_UM)]
    midpiece, tail = (maps.sample_channel(c, proximal_um) for c in (Channel.MIDPIECE, Channel.TAIL))
    cytoplasm = maps.sample_channel(Channel.CYTOPLASM, proximal_um)
    junction = int(np.cumsum(midpiece - tail).argmax())
    has_junction = _MIN_MIDPIECE_STEPS <= junction < len(proximal_um) - 2
    junction = max(junction, _MIN_MIDPIECE_STEPS)
    has_tail = junction < len(path_um) - 2

    radial = (path_um[0] - pose.centre_um) / abs(path_um[0] - pose.centre_um)
    axis = pose.axis * np.sign((radial / pose.axis).real or 1)
    axis = axis if head.ellipticity >= _MIN_AXIS_ELLIPTICITY else radial
    chords = path_um[_CHORD_STEPS:] - path_um[:-_CHORD_STEPS]
    bends_deg = np.zeros(len(path_um))
    angles = np.angle(chords[_CHORD_STEPS:] * chords[:-_CHORD_STEPS].conj(), deg=True)
    bends_deg[_CHORD_STEPS : _CHORD_STEPS + len(angles)] = abs(angles)
    headings = np.unwrap(np.angle(np.diff(path_um)))
    window = min(round(_COIL_WINDOW_UM / STEP_UM), len(headings))
    rotation = np.ptp(np.lib.stride_tricks.sliding_window_view(headings, window), axis=1).max()

    last_um = path_um[-1] + np.linspace(-0.6, 1.2, 7) * (path_um[-1] - path_um[-2]) / STEP_UM
    has_end = (
        maps.sample_channel(Channel.END, last_um).max() >= MIN_END_PROBABILITY
        and maps.measure_edge_distance_um(path_um[-1]) > _MIN_EDGE_DISTANCE_UM
    )
    droplet_area_um2, droplet_position_um, droplets_um = _find_droplets(
        maps, path_um[: max(junction + _CHORD_STEPS, round(1.4 * head.length_um / STEP_UM)) + 1]
    )
    bare = np.flatnonzero(cytoplasm[1 : junction + 1] < 0.5) + 1
    tail_seen_um = max(len(path_um) - 1.5 - junction, 0) * STEP_UM
    measurements = FlagellumMeasurements(
        insertion_deg=float(abs(np.angle((path_um[_CHORD_STEPS + 1] - path_um[0]) / axis, True))),
        insertion_offset_um=float(abs(((path_um[0] - pose.centre_um) / axis).imag)),
        midpiece_length_um=(junction + 0.5) * STEP_UM if has_junction else None,
        midpiece_width_um=_measure_width_um(maps, path_um, bare) if len(bare) else None,
        midpiece_bend_deg=float(bends_deg[:junction].max()),
        cytoplasm_pct=100 * droplet_area_um2 / head.area_um2,
        droplet_position_um=droplet_position_um,
        tail_length_um=tail_seen_um if has_end else None,
        tail_seen_um=tail_seen_um,
        tail_bend_deg=float(bends_deg[junction:].max()) if has_tail else None,
        coil_deg=float(np.degrees(rotation)),
    )
    return measurements, FlagellumOutlines(path_um[: junction + 1], path_um[junction:], droplets_um)


def _measure_width_um(maps: PartMaps, path_um: Any, indices: Any) -> float | None:
    """Return the median width of the midpiece across some points of a path."""
    tangents = np.gradient(path_um)[indices]
    offsets_um = np.arange(_PROFILE_STEP_UM / 2, _PROFILE_RADIUS_UM, _PROFILE_STEP_UM)
    rays_um = np.multiply.outer(np.outer([1j, -1j], tangents / abs(tangents)), offsets_um)
    points_um = path_um[indices, None] + rays_um
    inside = sum(maps.sample_channel(c, points_um) for c in (Channel.MIDPIECE, Channel.TAIL))
    widths_um = (
        np.cumprod(
            np.asarray(inside) > 0.5 * np.max(inside, axis=(0, 2), keepdims=True).clip(0.3, 1),
            axis=2,
        ).sum(axis=(0, 2))
        * _PROFILE_STEP_UM
    )
    return float(np.median(widths_um[widths_um > 0])) if widths_um.any() else None


def _find_droplets(maps: PartMaps, path_um: Any) -> tuple[float, float | None, list[Any]]:
    """Return the area of the cytoplasm on a path, the largest part's position, and the outlines."""
    indices = np.flatnonzero(maps.sample_channel(Channel.CYTOPLASM, path_um) > 0.5)
    if not len(indices):
        return 0.0, None, []
    points_px = np.rint(np.stack([path_um.real, path_um.imag], 1)[indices] / WORKING_UM_PER_PX)
    margin_px = _DROPLET_MARGIN_UM / WORKING_UM_PER_PX
    left, top = (points_px.min(axis=0) - margin_px).clip(0).astype(int)
    right, bottom = (points_px.max(axis=0) + margin_px).astype(int)
    mask = maps.probabilities[Channel.CYTOPLASM, top:bottom, left:right] > 127
    labels, stats = cv2.connectedComponentsWithStats(mask.view(np.uint8))[1:3]
    columns, rows = (points_px.astype(int) - (left, top)).T
    path_labels = np.asarray(labels[rows, columns], np.intp)
    areas_px = stats[path_labels, cv2.CC_STAT_AREA]
    selected = np.isin(labels, path_labels)
    contours = cv2.findContours(selected.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[
        0
    ]
    return (
        float(selected.sum() * WORKING_UM_PER_PX**2),
        float(indices[areas_px == areas_px.max()].mean() * STEP_UM),
        [(contour[:, 0] + (left, top)) @ (1, 1j) * WORKING_UM_PER_PX for contour in contours],
    )
