"""TrackMate XML: a saved session, or the output of "Export tracks to XML file"."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import iterparse

import numpy as np

from livetrack.acquire.track_tables.raw import FieldInterval, RawTrackTable, check_spot_count
from livetrack.errors import FileFormatError

type _ElementIterator = Iterator[tuple[str, dict[str, str]]]

_SPOT_ATTRIBUTES = ("ID", "FRAME", "POSITION_X", "POSITION_Y", "POSITION_Z", "POSITION_T")
_SPOT_COLUMNS = ("id", "frame", "x", "y", "z", "t")
_EXPORT_COLUMNS = ("track", "frame", "x", "y", "z")


def read_trackmate(path: Path) -> RawTrackTable:
    """Read the spots of the tracks that passed TrackMate's filters."""
    elements = _iter_elements(path)
    root_tag, root_attributes = next(elements)
    if root_tag == "TrackMate":
        return _parse_session(elements)
    if root_tag == "Tracks":
        return _parse_exported_tracks(root_attributes, elements)
    raise FileFormatError(
        "it is not TrackMate's XML; save it from TrackMate, or specify a recording."
    )


def _iter_elements(path: Path) -> _ElementIterator:
    """Yield each element's tag and attributes. Closed elements are cleared to bound memory."""
    with path.open("rb") as file:
        for event, element in iterparse(file, ("start", "end")):
            if event == "start":
                yield element.tag, element.attrib
            else:
                element.clear()


def _parse_session(elements: _ElementIterator) -> RawTrackTable:
    spot_values = array("d")
    membership_values = array("d")  # Pairs of spot ID and track ID.
    filtered_track_ids = []
    track_id = 0.0
    metadata: dict[str, dict[str, str]] = {}
    for tag, attributes in elements:
        if tag == "Spot":
            spot_values.extend(float(attributes[key]) for key in _SPOT_ATTRIBUTES)
            check_spot_count(len(spot_values) // len(_SPOT_ATTRIBUTES))
        elif tag == "Track":
            track_id = float(attributes["TRACK_ID"])
        elif tag == "Edge":
            for key in ("SPOT_SOURCE_ID", "SPOT_TARGET_ID"):
                membership_values.extend((float(attributes[key]), track_id))
        elif tag == "TrackID":
            filtered_track_ids.append(float(attributes["TRACK_ID"]))
        else:
            metadata[tag] = dict(attributes)

    spots = np.frombuffer(spot_values).reshape(-1, len(_SPOT_COLUMNS))
    memberships = np.frombuffer(membership_values).reshape(-1, 2)
    memberships = memberships[np.isin(memberships[:, 1], filtered_track_ids)]
    _, spot_rows, member_rows = np.intersect1d(spots[:, 0], memberships[:, 0], return_indices=True)
    columns = dict(zip(_SPOT_COLUMNS[1:], spots[spot_rows, 1:].T, strict=True))
    columns["track"] = memberships[member_rows, 1]
    pixel_size = float(metadata.get("ImageData", {}).get("pixelwidth", 0)) or None
    return RawTrackTable(
        columns,
        space_unit=metadata["Model"].get("spatialunits"),
        time_unit=metadata["Model"].get("timeunits"),
        pixel_size=pixel_size,
        fields=[_parse_field(metadata.get("BasicSettings", {}), pixel_size)],
    )


def _parse_field(crop: dict[str, str], pixel_size: float | None) -> FieldInterval:
    if not pixel_size or not {"xstart", "xend", "ystart", "yend"} <= crop.keys():
        return FieldInterval()
    width, height = (float(crop[f"{axis}end"]) - float(crop[f"{axis}start"]) + 1 for axis in "xy")
    return FieldInterval(size=(width * pixel_size, height * pixel_size))


def _parse_exported_tracks(
    root_attributes: dict[str, str], elements: _ElementIterator
) -> RawTrackTable:
    values = array("d")
    track_index = -1
    for tag, attributes in elements:
        if tag == "particle":
            track_index += 1
        elif tag == "detection":
            values.extend((track_index, *(float(attributes[key]) for key in "txyz")))
            check_spot_count(len(values) // len(_EXPORT_COLUMNS))
    spots = np.frombuffer(values).reshape(-1, len(_EXPORT_COLUMNS))
    columns = dict(zip(_EXPORT_COLUMNS, spots.T, strict=True))
    if "frameInterval" in root_attributes:
        columns["t"] = columns["frame"] * float(root_attributes["frameInterval"])
    return RawTrackTable(
        columns,
        space_unit=root_attributes.get("spaceUnits"),
        time_unit=root_attributes.get("timeUnits"),
    )
