"""Converters from in-memory records to the keys of the stream and of the rules."""

from typing import Any

from livetrack.core.findings import Finding
from livetrack.motility.records import FieldStats
from livetrack.stream.messages import FindingMessage


def encode_statistics(stats: FieldStats) -> dict[str, Any]:
    """Return a field's numeric statistics by the names that the stream and the rules use."""
    return {
        "cells": stats.cells,
        "motile_pct": stats.motile_pct,
        "progressive_pct": stats.progressive_pct,
        "non_progressive_pct": stats.non_progressive_pct,
        "immotile_pct": stats.immotile_pct,
        "hyperactivated_pct": stats.hyperactivated_pct,
        "vcl_um_s": stats.vcl_um_s,
        "vsl_um_s": stats.vsl_um_s,
        "vap_um_s": stats.vap_um_s,
        "lin": stats.lin,
        "alh_um": stats.alh_um,
        "bcf_hz": stats.bcf_hz,
        "drift_um_s": stats.drift_um_s,
    }


def encode_field_stats(stats: FieldStats) -> dict[str, Any]:
    """Return a field's statistics and flags, as in a `stats` message and a `status` reply."""
    flags = tuple({"code": flag.code, "message": flag.message} for flag in stats.flags)
    return encode_statistics(stats) | {"flags": flags}


def encode_finding(finding: Finding) -> FindingMessage:
    """Convert an analyser's output to a `finding` message."""
    return FindingMessage(
        frame=finding.frame,
        t_s=finding.t_s,
        analyser=finding.analyser,
        field=finding.field,
        values=finding.values,
        id=finding.id,
        cells=finding.cells,
        outlines_px=finding.outlines_px,
        fault=finding.fault,
    )
