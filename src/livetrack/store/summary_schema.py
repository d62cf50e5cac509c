"""Converters between in-memory records and the objects in summary.json.

The string keys are the file format, and are independent of the attribute names.
"""

from livetrack.core.flags import QualityFlag
from livetrack.core.summary import FastCellEntry, FieldEntry, QualityFlagEntry
from livetrack.motility.aggregation import FastCell, FieldCount


def encode_flag(flag: QualityFlag) -> QualityFlagEntry:
    """Convert a flag to an entry of `flags`."""
    return {"code": flag.code, "message": flag.message}


def encode_fast_cell(cell: FastCell) -> FastCellEntry:
    """Convert a cell to an entry of `fastest_cells`."""
    return {
        "track_id": cell.track_id,
        "sustained_um_s": cell.sustained_um_s,
        "duration_s": cell.duration_s,
    }


def encode_field_count(count: FieldCount) -> FieldEntry:
    """Convert a field's counts to an entry of `fields`."""
    entry: FieldEntry = {
        "field": count.field,
        "start_s": count.start_s,
        "duration_s": count.duration_s,
        "frames": count.frames,
        "area_um2": count.area_um2,
        "cells": count.cells,
        "by_grade": dict(count.by_grade),
        "persistence": count.persistence,
        "brief_cells": count.brief_cells,
        "obscured_cells": count.obscured_cells,
        "debris": count.debris,
        "drift_um_s": count.drift_um_s,
        "hyperactivated_pct": count.hyperactivated_pct,
        "kinematics": dict(count.kinematics),
        "recording": count.recording,
    }
    if count.flow_um_s is not None:
        entry["flow_um_s"] = list(count.flow_um_s)
    if count.excluded_um2:
        entry["excluded_um2"] = dict(count.excluded_um2)
    if count.weight != 1:
        entry["weight"] = count.weight
    return entry


def decode_field_count(entry: FieldEntry) -> FieldCount:
    """Convert an entry of `fields` to a field's counts."""
    flow_um_s = entry.get("flow_um_s")
    return FieldCount(
        field=entry["field"],
        start_s=entry["start_s"],
        duration_s=entry["duration_s"],
        frames=entry["frames"],
        area_um2=entry["area_um2"],
        cells=entry["cells"],
        by_grade=entry["by_grade"],
        persistence=entry["persistence"],
        brief_cells=entry["brief_cells"],
        obscured_cells=entry["obscured_cells"],
        debris=entry["debris"],
        drift_um_s=entry["drift_um_s"],
        hyperactivated_pct=entry["hyperactivated_pct"],
        kinematics=entry["kinematics"],
        recording=entry.get("recording"),
        flow_um_s=None if flow_um_s is None else (flow_um_s[0], flow_um_s[1]),
        excluded_um2=entry.get("excluded_um2", {}),
        weight=entry.get("weight", 1.0),
    )
