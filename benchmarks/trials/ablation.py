"""Motility with each kind of evidence of a beat added in turn."""

from dataclasses import replace

import numpy as np

from livetrack import Pipeline, Tables, load_preset
from livetrack.core.tracks import MOVING_TAIL
from livetrack.pipeline.motility_stage import MotilityStage

VARIANTS = (
    "Head displacement (`require_beat = false`)",
    "+ beat of the head",
    "+ axis and rigid tail",
    "+ changing tail",
    "+ GMM (default)",
)


def measure_variants(output_directory, frames, preset_name="human"):
    """Return the motile percentage of some frames for each of `VARIANTS`."""
    frames, preset = list(frames), load_preset(preset_name)
    results = _analyse_frames(frames, preset, uses_gmm=True)
    cases = (
        (load_preset(preset_name, ["motility.require_beat=false"]), map(_remove_probes, results)),
        (preset, map(_remove_probes, results)),
        (preset, map(_remove_moving_tails, results)),
        (preset, _analyse_frames(frames, preset, uses_gmm=False)),
        (preset, results),
    )
    return [_measure_motile_pct(output_directory, *case) for case in cases]


def _analyse_frames(frames, preset, uses_gmm):
    """Return the results. Without the GMM, the tail probe takes every pixel for foreground."""
    pipeline = Pipeline(preset, threads=1)
    probe_tracks = pipeline._tail_probe.probe_tracks

    def probe_without_gmm(*arguments):
        *other_arguments, context = arguments
        mask = np.ones_like(context.foreground_mask)
        return probe_tracks(*other_arguments, context._replace(foreground_mask=mask))

    if not uses_gmm:
        pipeline._tail_probe.probe_tracks = probe_without_gmm
    results = list(map(pipeline.step, frames))
    pipeline.finish()
    return results


def _remove_probes(result):
    return replace(result, tracks=replace(result.tracks, axis_rad=None, tail_state=None))


def _remove_moving_tails(result):
    if (tail_state := result.tracks.tail_state) is None:
        return result
    tail_state = tail_state & ~np.uint8(MOVING_TAIL)
    return replace(result, tracks=replace(result.tracks, tail_state=tail_state))


def _measure_motile_pct(output_directory, preset, results):
    stage = MotilityStage(preset.motility)
    tables = Tables(output_directory, preset, overwrite=True)
    for result in results:
        tables.add(stage.recompute_result(result))
    return tables.close(stage.finish_tracks())["motile_pct"]
