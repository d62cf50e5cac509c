"""Samples whose counts are known exactly: runs of constructed tracks, without images."""

from dataclasses import replace

import numpy as np

from benchmarks.trials.paths import SETTLED_VIEW, build_tracks
from livetrack import lab
from livetrack.core.frame import Capture
from livetrack.pipeline.motility_stage import MotilityStage
from livetrack.pipeline.preset import Preset
from livetrack.store.run.writer import RunWriter

OPERATOR = "AB"
FIELD_FRAME_COUNT = 21
FIELD_SIZE_UM = 320.0, 240.0
"""With a depth of 20 µm, a field has 1.536 nL."""


def write_field_run(directory, cell_counts, preset=None, *, is_one_area=False):
    """Write a run with one 1 s field for each pair (cells at 30 µm/s, immotile cells).

    With `is_one_area`, the cells of every field have the same positions.

    Returns:
        The frames of each field. The ids of field n start at 1,000 n, with the swimmers.
    """
    preset = preset or Preset()
    stage = MotilityStage(preset.motility)
    writer = RunWriter(directory, preset, print)
    frame_ranges = []
    for field, (swimmer_count, immotile_count) in enumerate(cell_counts):
        view = replace(SETTLED_VIEW, field=field, size_um=FIELD_SIZE_UM)
        count = swimmer_count + immotile_count
        rng = np.random.default_rng([0 if is_one_area else field, *directory.name.encode()])
        origins_um = rng.uniform((40, 40), (280, 200), (count, 2))
        angles = 2 * np.pi * np.arange(count) / max(swimmer_count, 1)
        speeds_um_s = 30 * (np.arange(count) < swimmer_count)
        velocities = speeds_um_s[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        frame_ranges.append(range(FIELD_FRAME_COUNT * field, FIELD_FRAME_COUNT * (field + 1)))
        for offset, index in enumerate(frame_ranges[-1]):
            tracks = build_tracks(index / 20, origins_um + velocities * offset / 20)
            tracks = replace(tracks, id=tracks.id + 1000 * field)
            writer.add_result(stage.build_result(index, index / 20, Capture(0.5), view, tracks))
    writer.close()
    return frame_ranges


def capture_sample(results_directory, *replicates, is_finished=True, preset=None, **details):
    """Capture a sample from a new run. Each replicate is a list of `write_field_run`'s pairs."""
    record = lab.SampleRecord(**{"name": "A", "operator": OPERATOR, "chamber": "leja20"} | details)
    sample = lab.create_sample(results_directory, record)
    run_directory = results_directory / "livetrack-runs" / sample.directory.name
    cell_counts = [counts for replicate in replicates for counts in replicate]
    frame_ranges = iter(write_field_run(run_directory, cell_counts, preset))
    for index, replicate in enumerate(replicates):
        if index:
            lab.start_next_replicate(sample.directory, OPERATOR)
        for _ in replicate:
            frames = next(frame_ranges)
            sample = lab.add_captured_field(sample.directory, run_directory, frames, OPERATOR)
    return lab.finish_sample(sample.directory, OPERATOR) if is_finished else sample


def change_record(sample, operator=OPERATOR, **details):
    record = lab.parse_record(sample.record.model_dump() | details)
    return lab.update_record(sample.directory, record, operator)
