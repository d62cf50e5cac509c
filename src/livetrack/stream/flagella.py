"""Conversion of flagellar traces to a message of the stream."""

import math

import numpy as np

from livetrack.flagellum.records import MEASURE_NAMES, FlagellumTraces
from livetrack.pipeline.result import Result
from livetrack.stream.messages import FlagellumMessage


def encode_flagellum_message(traces: FlagellumTraces, result: Result) -> FlagellumMessage:
    """Convert one of `result.flagella`, with the current waveform of each of its cells."""
    um_per_px = result.capture.um_per_px
    xy_px = (traces.xy_um - np.array(traces.stage_um)) / um_per_px
    point_counts = np.count_nonzero(~np.isnan(xy_px[..., 0]), axis=1).tolist()
    x_px, y_px = (
        [row[:count].tolist() for row, count in zip(xy_px[..., axis], point_counts, strict=True)]
        for axis in (0, 1)
    )
    track_ids = traces.id.tolist()
    waveforms = [result.waveforms.get(track_id) for track_id in track_ids]
    return FlagellumMessage(
        frame=traces.frame,
        t_s=traces.t_s,
        id=track_ids,
        x_px=x_px,
        y_px=y_px,
        length_um=traces.length_um.tolist(),
        confidence=traces.confidence.tolist(),
        status=[None if waveform is None else waveform.status for waveform in waveforms],
        measures={
            name: [
                None if math.isnan(value := getattr(waveform, name, math.nan)) else value
                for waveform in waveforms
            ]
            for name in MEASURE_NAMES
        },
        stage_um=traces.stage_um,
        um_per_px=um_per_px,
        skipped=traces.skipped_count,
    )
