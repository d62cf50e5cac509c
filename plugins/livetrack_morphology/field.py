"""Measurement of every sperm in a field, from the part network's output."""

from typing import Any, NamedTuple

import numpy as np

from livetrack_morphology.channels import Channel
from livetrack_morphology.flagellum_parts import (
    MIN_FLAGELLUM_UM,
    FlagellumMeasurements,
    FlagellumOutlines,
    measure_flagellum,
)
from livetrack_morphology.head_parts import (
    HeadMasks,
    HeadMeasurements,
    HeadPose,
    measure_head,
    separate_heads,
)
from livetrack_morphology.part_network import PartMaps
from livetrack_morphology.tracing import STEP_UM, trace_flagella

_MIN_EDGE_DISTANCE_UM = 0.15
_REQUIRED_FLAGELLUM_UM = 8.0
"""A cell is whole if a straight flagellum of this length is in the field. The test uses no
property of the actual flagellum, which would select cells by their defects."""
_HALO_RADIUS = 1.35
"""Relative to the head's outline."""


class MeasuredCell(NamedTuple):
    """One sperm. Points are x + iy, in the micrometres of its `PartMaps`."""

    masks: HeadMasks
    outline_um: Any
    pose: HeadPose
    head: HeadMeasurements
    flagellum: FlagellumMeasurements | None
    """None for a head without a flagellum."""
    flagellum_outlines: FlagellumOutlines | None
    is_head_truncated: bool
    is_flagellum_truncated: bool
    has_halo: bool


def measure_cells(maps: PartMaps) -> list[MeasuredCell]:
    """Return the sperm of a field, from top to bottom."""
    heads = [(masks, *measure_head(masks)) for masks in separate_heads(maps)]
    outlines_um = [masks.trace_outlines(masks.head)[0] for masks, _, _ in heads]
    centres_um = np.array([pose.centre_um for _, _, pose in heads], complex)
    necks_um = np.array(
        [
            _find_neck(maps, outline_um, masks)
            for outline_um, (masks, _, _) in zip(outlines_um, heads, strict=True)
        ],
        complex,
    )
    headings_rad = np.angle(necks_um - centres_um)
    paths_um = trace_flagella(maps, necks_um, headings_rad)
    cells = []
    for (masks, head, pose), outline_um, path_um, heading_rad in zip(
        heads, outlines_um, paths_um, headings_rad, strict=True
    ):
        has_flagellum = (len(path_um) - 1) * STEP_UM >= MIN_FLAGELLUM_UM
        flagellum, flagellum_outlines = (
            measure_flagellum(maps, path_um, head, pose) if has_flagellum else (None, None)
        )
        required_um = path_um[0] + _REQUIRED_FLAGELLUM_UM * np.exp(1j * heading_rad)
        ring_um = pose.centre_um + _HALO_RADIUS * (outline_um - pose.centre_um)
        cells.append(
            MeasuredCell(
                masks,
                outline_um,
                pose,
                head,
                flagellum,
                flagellum_outlines,
                is_head_truncated=maps.measure_edge_distance_um(outline_um) < _MIN_EDGE_DISTANCE_UM,
                is_flagellum_truncated=maps.measure_edge_distance_um(required_um) < 0,
                has_halo=bool(maps.sample_channel(Channel.HALO, ring_um).mean() > 0.5),
            )
        )
    return sorted(cells, key=lambda cell: cell.pose.centre_um.imag)


def _find_neck(maps: PartMaps, outline_um: Any, masks: HeadMasks) -> complex:
    """Return the point of a head's outline where its flagellum most probably starts."""
    scores = maps.sample_channel(Channel.NECK, outline_um)
    scores += 0.3 * maps.sample_channel(Channel.MIDPIECE, outline_um)
    # A neighbour's neck may touch this head, but a head's own is never on its acrosome.
    pixels = (outline_um - masks.origin_um) / masks.um_per_px
    scores *= (
        1 - 0.7 * masks.acrosome[np.rint(pixels.imag).astype(int), np.rint(pixels.real).astype(int)]
    )
    peak_um = outline_um[scores.argmax()]
    weights = (scores + 1e-6) ** 2 * (abs(outline_um - peak_um) < 0.8)
    return complex(np.average(outline_um, weights=weights))
