"""Export to TrackMate XML, for Fiji's Plugins > Tracking > Load a TrackMate file."""

from itertools import groupby
from pathlib import Path

import numpy as np

from livetrack.exports.graph import TrackGraph
from livetrack.palette import GRADE_COLOURS
from livetrack.report.templates import get_template
from livetrack.store.files import open_atomic

_FEATURE_DIMENSIONS = {
    **dict.fromkeys(("vcl_um_s", "vsl_um_s", "vap_um_s"), "VELOCITY"),
    **dict.fromkeys(("lin", "str", "wob"), "NONE"),
    "alh_um": "LENGTH",
    "bcf_hz": "RATE",
}
"""TrackMate's `Dimension` of each exported column of tracks.csv."""
_OPAQUE_ALPHA = -(1 << 24)
"""A Java colour is a signed 32-bit integer with alpha in the most significant byte."""


def write_trackmate(graph: TrackGraph, path: Path) -> None:
    """Write the tracks in sample coordinates and seconds, with kinematics and grade colours."""
    spots = graph.spots
    if np.isnan(spots["x_um"]).any():  # Results without sample coordinates have only the image's.
        spots = spots.copy()
        spots["x_um"], spots["y_um"] = spots["x_px"] * graph.unit_um, spots["y_px"] * graph.unit_um
    colours = {
        grade or "": _OPAQUE_ALPHA + int(rgb[1:], 16) for grade, rgb in GRADE_COLOURS.items()
    }
    grades = graph.get_track_column("grade")
    spot_rows = (
        (spot_id, *spot.item(), colours[grade])
        for spot_id, (spot, grade) in enumerate(zip(spots, grades, strict=True))
    )
    track_ids, starts = np.unique(spots["track_id"][graph.links[:, 0]], return_index=True)
    links_by_track = dict(zip(track_ids.tolist(), np.split(graph.links, starts[1:]), strict=False))
    recording_path = graph.summary["recording"] and Path(graph.summary["recording"]).absolute()
    # ImageJ opens few other formats without plugins. With no path, TrackMate shows a blank image.
    is_tiff = recording_path and recording_path.suffix.lower().startswith(".tif")
    with open_atomic(path) as file:
        get_template("trackmate.xml").stream(
            summary=graph.summary,
            unit_um=graph.unit_um,
            spot_count=len(spots),
            spots_by_frame=groupby(spot_rows, key=lambda row: row[1]),
            last_frame=int(spots["frame"].max(initial=0)),
            links_by_track=links_by_track,
            tracks=graph.tracks,
            feature_dimensions=_FEATURE_DIMENSIONS,
            image_path=recording_path if is_tiff else None,
        ).dump(file, "utf-8", errors="replace")
