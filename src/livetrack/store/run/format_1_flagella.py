"""The optional `flagella` key of run format 1. Field names are the keys in the files."""

from typing import Any

import msgspec
import numpy as np

from livetrack.flagellum.records import FlagellumTraces


class StoredFlagella(msgspec.Struct, kw_only=True):
    """The traces of one frame, as parallel arrays."""

    frame: int
    t_s: float
    stage_um: tuple[float, float]
    id: np.ndarray[Any, Any]
    xy_um: np.ndarray[Any, Any]
    length_um: np.ndarray[Any, Any]
    confidence: np.ndarray[Any, Any]
    truncated: np.ndarray[Any, Any]
    skipped: int


def encode_flagella(traces: FlagellumTraces) -> StoredFlagella:
    """Convert the traces of a frame to their stored form."""
    return StoredFlagella(
        frame=traces.frame,
        t_s=traces.t_s,
        stage_um=traces.stage_um,
        id=traces.id,
        xy_um=traces.xy_um,
        length_um=traces.length_um,
        confidence=traces.confidence,
        truncated=traces.is_truncated,
        skipped=traces.skipped_count,
    )


def decode_flagella(stored: StoredFlagella) -> FlagellumTraces:
    """Convert the stored traces of a frame to their in-memory form."""
    return FlagellumTraces(
        frame=stored.frame,
        t_s=stored.t_s,
        stage_um=stored.stage_um,
        id=stored.id,
        xy_um=stored.xy_um,
        length_um=stored.length_um,
        confidence=stored.confidence,
        is_truncated=stored.truncated,
        skipped_count=stored.skipped,
    )
