"""Each stage of the pipeline, against a loop that only reads and writes as many bytes.

The stages are timed inside a running pipeline. The loops run in the same order on separate arrays,
so that both start with the caches in the state that the previous stage leaves.
"""

import argparse
import time
from collections import defaultdict
from typing import NamedTuple

import numba
import numpy as np

from benchmarks.common import time_method
from benchmarks.speed import FRAMES_PER_ROUND, WARM_UP_FRAME_COUNT, print_scene_table
from livetrack.core.jit.simd import VECTOR_WIDTH
from livetrack.detect.parameters import BACKGROUND
from livetrack.pipeline.pipeline import Pipeline

CACHE_LINE_BYTES = 64


class MemoryTraffic(NamedTuple):
    """Arrays as large as those that a stage reads and writes for one frame."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


@numba.njit
def read_array(array):
    checksum = np.uint64(0)
    for index in range(len(array)):
        checksum ^= array[index]
    return checksum


@numba.njit
def write_array(array):
    for index in range(len(array)):
        array[index] += np.uint64(1)


def get_stage_methods(pipeline):
    """Return, by stage name, the (object, method name) pairs that make up the stage."""
    preprocessor = pipeline._detector._preprocessor
    return {
        "Binning": [(preprocessor.binned_image, "load_frame")],
        "Filter": [(preprocessor._dog_filter, "compute_response")],
        "Mixture": [(preprocessor._subtractor._model, "segment_foreground")],
        "Peaks": [(preprocessor._dog_filter, "find_peaks")],
        "Tracking": [
            (pipeline._tracker, "update_tracks"),
            (pipeline._field_monitor, "update_field"),
            (pipeline._tracker, "export_tracks"),
            (pipeline._field_monitor, "create_view"),
        ],
        "Classification": [(pipeline._classifier, "classify_tracks")],
        "Motility": [(pipeline._motility_stage._monitor, "update_motility")],
        "Whole step": [(pipeline, "step")],
    }


def allocate_traffic(pipeline):
    """Return the `MemoryTraffic` of each stage. The caller supplies the input of binning."""

    def allocate_array(byte_count):
        return np.ones(int(byte_count) // 8, np.uint64)

    preprocessor = pipeline._detector._preprocessor
    pixels = preprocessor.binned_image.pixels
    state = preprocessor._subtractor._model.state
    # A vector of pixels uses 3 planes of the mixture if all match the first component, else 8.
    is_unmatched = (pixels - state[:, 1]) ** 2 >= BACKGROUND.match_threshold * state[:, 2]
    mean_plane_count = 3 + 5 * is_unmatched.reshape(-1, VECTOR_WIDTH).any(axis=1).mean()
    track_count = pipeline._tracker._track_count
    progress_bytes = pipeline._motility_stage._monitor._buffers.track_progress.itemsize

    binned_image = allocate_array(pixels.nbytes)
    response = allocate_array(pixels.nbytes)
    mixture = allocate_array(mean_plane_count * pixels.nbytes)
    mask = allocate_array(pixels.size)
    track_states = allocate_array(track_count * pipeline._tracker._states.itemsize)
    evidence = allocate_array(track_count * pipeline._classifier._evidence.itemsize)
    # Appending a point to a track writes one more cache line.
    track_buffers = allocate_array(track_count * (progress_bytes + CACHE_LINE_BYTES))
    return {
        "Binning": MemoryTraffic(inputs=[], outputs=[binned_image]),
        "Filter": MemoryTraffic(inputs=[binned_image], outputs=[response]),
        "Mixture": MemoryTraffic(inputs=[binned_image], outputs=[mixture, mask]),
        "Peaks": MemoryTraffic(inputs=[response], outputs=[]),
        "Tracking": MemoryTraffic(inputs=[], outputs=[track_states]),
        "Classification": MemoryTraffic(inputs=[], outputs=[evidence]),
        "Motility": MemoryTraffic(inputs=[], outputs=[track_buffers]),
    }


def time_traffic(traffic):
    """Read and write the arrays once, and return the duration in seconds."""
    start_s = time.perf_counter()
    for array in traffic.inputs:
        read_array(array)
    for array in traffic.outputs:
        write_array(array)
    return time.perf_counter() - start_s


def iter_stage_rows(frames, _simulation):
    pipeline = Pipeline(threads=1)
    for frame in frames[:WARM_UP_FRAME_COUNT]:
        pipeline.step(frame)
    traffic_by_stage = allocate_traffic(pipeline)
    time_traffic(traffic_by_stage["Filter"])  # Compiles both loops.
    stage_totals_s = defaultdict(float)
    traffic_totals_s = defaultdict(float)
    stages = get_stage_methods(pipeline)
    for name, methods in stages.items():
        for owner, method_name in methods:
            time_method(owner, method_name, stage_totals_s, key=name)

    rounds = []
    for start in range(WARM_UP_FRAME_COUNT, len(frames), FRAMES_PER_ROUND):
        round_frames = frames[start : start + FRAMES_PER_ROUND]
        for frame in round_frames:
            pipeline.step(frame)
        for frame in round_frames:
            traffic_by_stage["Binning"].inputs[:] = [frame.pixels.ravel().view(np.uint64)]
            for name, traffic in traffic_by_stage.items():
                traffic_totals_s[name] += time_traffic(traffic)
        traffic_totals_s["Whole step"] = sum(traffic_totals_s.values())
        rounds.append([(stage_totals_s.pop(name), traffic_totals_s.pop(name)) for name in stages])

    medians_us = np.median(rounds, axis=0) * 1e6 / FRAMES_PER_ROUND
    for name, (stage_us, traffic_us) in zip(stages, medians_us, strict=True):
        yield name, f"{stage_us:,.0f}", f"{traffic_us:,.0f}", f"{stage_us / traffic_us:.1f}×"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_scene_table(["Stage", "Time, µs", "Memory traffic, µs", "Ratio"], iter_stage_rows)


if __name__ == "__main__":
    main()
