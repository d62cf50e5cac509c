"""Accuracy and speed of the neural pipeline: python -m benchmarks.neural [PART...].

The parts visem, parts and svia need LIVETRACK_DATA. The parts speed and gpu are simulated.
"""

import os
import time
from itertools import starmap

import cv2
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from trackeval import metrics

from benchmarks.accuracy import load_svia_clips, load_visem_clips
from benchmarks.common import get_data_path, run_parts
from benchmarks.tables import print_table, print_table_with_means
from benchmarks.trials.plugins import load_held_out_preset, track_clip
from benchmarks.trials.tracking import SVIA, VISEM
from livetrack import Pipeline, load_preset
from livetrack.errors import InputError
from livetrack.evaluate.readers import read_box_sizes
from livetrack.pipeline.plugin_factory import create_component
from livetrack.simulate.scene import Scene
from livetrack.simulate.simulation import Simulation

ABLATIONS = {
    "`human-neural`": (),
    "Without appearance": ("plugins.strongsort.appearance=0",),
    "Without gap linking": ("plugins.strongsort.longest_gap_s=0",),
    "JPDAF for StrongSORT": ("track.associator=jpdaf", "plugins.strongsort={}"),
    "Without the second opinion": ("detect.second_opinion=false",),
}
LOW_CONFIDENCE_ASSIGNMENT = "plugins.neural.head_score=0.02"
"""Average precision needs the low-confidence end of the precision-recall curve."""
LABEL_BOX_HEADS = 20 / 9
"""Side of VISEM-Tracking's typical box in head lengths. The detector outputs only the length."""


def compute_iou(first_boxes, second_boxes):
    """Return the (n, m) IoU matrix of boxes given as centre x, centre y, width and height."""
    first_xy, first_size = first_boxes[:, None, :2], first_boxes[:, None, 2:]
    second_xy, second_size = second_boxes[None, :, :2], second_boxes[None, :, 2:]
    overlap = (first_size + second_size) / 2 - abs(first_xy - second_xy)
    intersection = np.minimum(overlap, np.minimum(first_size, second_size)).clip(0).prod(axis=2)
    return intersection / (first_size.prod(axis=2) + second_size.prod(axis=2) - intersection)


def detect_boxes(preset, frames):
    """Return, for each frame, rows of x, y, width and height in pixels, and confidence."""
    detector = create_component("detector", "neural", preset)
    um_per_px = frames[0].capture.um_per_px
    size_scale = LABEL_BOX_HEADS / um_per_px
    return [
        np.column_stack([boxes.xy_um / um_per_px, boxes.size_um * size_scale, boxes.confidence])
        for boxes in map(detector.detect, frames)
    ]


def compute_average_precision(true_boxes_by_frame, boxes_by_frame):
    """Return the all-point average precision at an IoU of 0.5, as in Pascal VOC."""
    confidences = []
    matches = []
    for true_boxes, boxes in zip(true_boxes_by_frame, boxes_by_frame, strict=True):
        boxes = boxes[np.argsort(-boxes[:, 4])]
        confidences.extend(boxes[:, 4])
        iou = compute_iou(boxes[:, :4], true_boxes)
        for row in iou:
            matches.append(row.max(initial=0) >= 0.5)
            if matches[-1]:
                iou[:, row.argmax()] = 0
    is_match = np.array(matches)[np.argsort(-np.array(confidences), kind="stable")]
    precision = is_match.cumsum() / np.arange(1, len(is_match) + 1)
    interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
    return interpolated_precision[is_match].sum() / sum(map(len, true_boxes_by_frame))


def compute_box_hota(true_points, true_boxes_by_frame, points, boxes_by_frame):
    """Return HOTA by IoU. Each tracked point has the box size of the nearest detection."""
    frame_indices = range(len(boxes_by_frame))
    similarities = []
    for index, true_boxes, boxes in zip(
        frame_indices, true_boxes_by_frame, boxes_by_frame, strict=True
    ):
        xy_px = points.xy_px[points.get_frame_slice(index)]
        sizes_px = boxes[cdist(xy_px, boxes[:, :2]).argmin(axis=1), 2:4]
        similarities.append(compute_iou(true_boxes, np.column_stack([xy_px, sizes_px])))
    sequence = {"num_timesteps": len(frame_indices), "similarity_scores": similarities}
    for name, table in {"gt": true_points, "tracker": points}.items():
        track_ids, track_indices = table.index_tracks()
        sequence |= {
            f"{name}_ids": [track_indices[table.get_frame_slice(index)] for index in frame_indices],
            f"num_{name}_ids": len(track_ids),
            f"num_{name}_dets": len(table),
        }
    return 100 * metrics.HOTA().eval_sequence(sequence)["HOTA"].mean()


def score_clip(clip, preset):
    points, _ = track_clip(clip.frames, preset)
    return clip.score_points(points)


def measure_visem_clip(video, clip):
    """Return the clip's column of the `visem` table, by row name."""
    is_scored = clip.truth.is_sperm & (clip.truth.frame < len(clip.frames))
    true_points = clip.truth.select_rows(is_scored)
    true_sizes_px = read_box_sizes(get_data_path("visem", "labels", f"{video}.csv"))[is_scored]
    all_true_boxes = np.column_stack([true_points.xy_px, true_sizes_px])
    true_boxes = [
        all_true_boxes[true_points.get_frame_slice(index)] for index in range(len(clip.frames))
    ]
    points, _ = track_clip(clip.frames, load_held_out_preset(video))
    boxes = detect_boxes(load_held_out_preset(video, LOW_CONFIDENCE_ASSIGNMENT), clip.frames)
    scores = clip.score_points(points)
    return {
        "HOTA by centre distance": scores.hota,
        "IDF1": scores.idf1,
        "Recall": scores.recall,
        "Precision": scores.precision,
        "HOTA by box overlap": compute_box_hota(true_points, true_boxes, points, boxes),
        "mAP50, in per cent": 100 * compute_average_precision(true_boxes, boxes),
    }


def report_visem():
    columns = list(map(measure_visem_clip, VISEM, load_visem_clips(), strict=True))
    print_table_with_means(["Clip", *VISEM], pd.DataFrame(columns).to_dict("list"))


def report_ablations():
    clips = load_visem_clips()

    def measure_row(name, assignments):
        scores = [
            score_clip(clip, load_held_out_preset(video, *assignments))
            for video, clip in zip(VISEM, clips, strict=True)
        ]
        mean_hota = np.mean([score.hota for score in scores])
        return name, mean_hota, sum(score.switches for score in scores)

    print_table(
        ["Pipeline", "Mean HOTA", "Identity switches"], starmap(measure_row, ABLATIONS.items())
    )


def report_svia():
    preset = load_preset("human-neural")
    scores = [score_clip(clip, preset) for clip in load_svia_clips()]
    rows = {
        "Recall": [score.recall for score in scores],
        "Precision": [score.precision for score in scores],
    }
    print_table_with_means(["Clip", *SVIA], rows)


def time_frames(process_frame, frames):
    """Return the median and the 99th percentile of the time per frame in ms, and the mean fps."""
    durations_ms = []
    for frame in frames:
        start_s = time.perf_counter()
        process_frame(frame)
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    return np.median(durations_ms), np.percentile(durations_ms, 99), 1000 / np.mean(durations_ms)


def report_speed(device="cpu"):
    """Time the detector and the pipeline at 640×480 with 50 cells, on one core."""
    cv2.setNumThreads(1)
    if device == "cpu" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    frames = list(Simulation(Scene(fps=50)).frames(6))
    assignments = [f"plugins.{name}.device={device}" for name in ("neural", "strongsort")]
    preset = load_preset("human-neural", assignments)
    pipeline = Pipeline(preset, threads=1)
    pipeline.compile_kernels(np.uint8)
    detector = create_component("detector", "neural", preset)
    stages = {str(detector.about): detector.detect, "The whole pipeline": pipeline.step}
    rows = ([name, *time_frames(function, frames)] for name, function in stages.items())
    print_table(["Stage", "Median ms", "p99 ms", "fps"], rows)


def report_gpu():
    """Report each GPU provider's maximum deviation from the CPU's boxes, and its speed."""
    frames = list(Simulation(Scene()).frames(0.5))

    def detect_on_device(device):
        preset = load_preset("human-neural", [f"plugins.neural.device={device}"])
        return detect_boxes(preset, frames)

    cpu_boxes_by_frame = detect_on_device("cpu")
    for device in "cuda", "tensorrt":
        try:
            gpu_boxes_by_frame = detect_on_device(device)
        except InputError as error:
            print(f"\n{device} is untested. {error}")
            continue
        distances = [
            cdist(cpu_boxes[cpu_boxes[:, 4] > 0.75], gpu_boxes).min(axis=1)
            for cpu_boxes, gpu_boxes in zip(cpu_boxes_by_frame, gpu_boxes_by_frame, strict=True)
        ]
        max_distance_px = np.concatenate(distances).max()
        print(f"\n{device}: boxes differ from the CPU's by {max_distance_px:.3f} px.")
        report_speed(device)


# `speed` is last, because it restricts the process to one core.
PARTS = {
    "visem": report_visem,
    "parts": report_ablations,
    "svia": report_svia,
    "gpu": report_gpu,
    "speed": report_speed,
}

if __name__ == "__main__":
    run_parts(PARTS)
