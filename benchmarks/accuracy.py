"""Tracking accuracy against ground truth: python -m benchmarks.accuracy [PART...].

The parts visem, svia, backgrounds and parts need LIVETRACK_DATA. The parts identity and
associators are simulated.
"""

import itertools

import numpy as np
import pandas as pd
import trackpy
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from benchmarks.common import get_data_path, run_parts
from benchmarks.tables import print_table, print_table_with_means
from benchmarks.trials import tracking as trials
from livetrack.core.threads import RangeExecutor
from livetrack.detect.background import BACKGROUND_MODELS
from livetrack.detect.mask_detectors import MotionDetector
from livetrack.detect.settings import DetectSettings
from livetrack.evaluate.points import Points
from livetrack.track.association import BUILTIN_ASSOCIATORS

FRAME_RATES = (6, 15, 30, 60, 120, 200)
SEEDS = (11, 12, 13)
ABLATIONS = {
    "The default": (),
    "Without the GMM": ("detect.detector=dog",),
    "GNN for JPDAF": ("track.associator=gnn",),
    "Without the beat": ("track.beat=false",),
    "Without the debris filter": ("detect.reject_debris=false",),
    "Otsu for the head filter": ("detect.detector=otsu",),
}


def load_visem_clips():
    return [trials.load_visem_clip(get_data_path(), video) for video in trials.VISEM]


def load_svia_clips():
    return [trials.load_svia_clip(get_data_path(), name) for name in trials.SVIA]


def score_clip(clip, *assignments):
    """Track a clip with the preset `assignments`, and return the scores of points.csv."""
    table_points, _ = clip.track_frames(*assignments)
    return clip.score_points(table_points)


def measure_identity_error(clip, *assignments):
    """Return 100 minus IDF1."""
    return 100 - score_clip(clip, *assignments).idf1


def estimate_idf1(truth, points):
    """Return half of IDF1 by distance alone, which is fast enough to rank many settings."""
    # The third coordinate puts different frames beyond the matching radius of 10 px.
    truth_tree, points_tree = (
        KDTree(np.column_stack([table.xy_px, table.frame * 100])) for table in (truth, points)
    )
    matches = truth_tree.sparse_distance_matrix(points_tree, 10, output_type="ndarray")
    track_pairs = truth.index_tracks()[1][matches["i"]], points.index_tracks()[1][matches["j"]]
    overlap = coo_array((np.ones(len(matches)), track_pairs)).toarray()
    return overlap[linear_sum_assignment(overlap, maximize=True)].sum() / (len(truth) + len(points))


def measure_trackpy_identity_error(clip, fps):
    """Return trackpy's identity error with the best of 54 settings, selected on the same clip."""
    trackpy.quiet()
    images = [frame.pixels for frame in clip.frames]
    candidates = []
    for diameter, minmass in ((7, 250), (9, 450)):
        detections = trackpy.batch(images, diameter, minmass=minmass, separation=6, processes=1)
        for search_range, memory_s in itertools.product((6, 10, 14 + 60 / fps), (0.1, 0.3, 0.6)):
            memory = max(1, round(memory_s * fps))
            linked = trackpy.link(
                detections, search_range, memory=memory, adaptive_stop=2, adaptive_step=0.8
            )
            track_lengths = linked.groupby("particle").x.transform("size")
            for min_duration_s in (0, 0.1, 0.4):
                rows = linked[track_lengths > min_duration_s * fps]
                candidates.append(Points.of(rows.frame, rows.particle, rows[["x", "y"]]))
    best_points = max(candidates, key=lambda points: estimate_idf1(clip.truth, points))
    return 100 - clip.score_points(best_points).idf1


def report_visem():
    columns = []
    for clip in load_visem_clips():
        table_points, stream_points = clip.track_frames()
        scores = clip.score_points(table_points)
        moving_points = trials.select_moving_points(table_points)
        columns.append(
            {
                "HOTA": scores.hota,
                "HOTA of the stream": clip.score_points(stream_points).hota,
                "IDF1": scores.idf1,
                "F for moving cells": clip.compute_moving_f_score(moving_points),
                "Cells per frame": len(table_points) / len(clip.frames),
                "Cells per frame, labelled": clip.compute_cells_per_frame(),
            }
        )
    print_table_with_means(["Clip", *trials.VISEM], pd.DataFrame(columns).to_dict("list"))


def report_svia():
    scores = [score_clip(clip) for clip in load_svia_clips()]
    rows = {
        "Recall": [score.recall for score in scores],
        "Precision": [score.precision for score in scores],
        "F": [score.f_measure for score in scores],
    }
    print_table_with_means(["Clip", *trials.SVIA], rows)


def report_backgrounds():
    def measure_f_score(clip, model_name):
        settings = DetectSettings(detector="motion", background=model_name)
        detector = MotionDetector(settings, RangeExecutor(1))
        positions_px = (
            frame.capture.sample_to_sensor(detector.detect(frame).xy_um) for frame in clip.frames
        )
        points = Points.stack((np.full(len(xy_px), -1), xy_px, 0) for xy_px in positions_px)
        return clip.compute_moving_f_score(points)

    clips = load_visem_clips()
    rows = {
        f"`{name}`": [measure_f_score(clip, name) for clip in clips] for name in BACKGROUND_MODELS
    }
    print_table_with_means(["Model", *trials.VISEM], rows)


def report_identity():
    def measure_row(fps):
        clips = (trials.simulate_clip(fps, seed) for seed in SEEDS)
        errors = [
            (measure_identity_error(clip), measure_trackpy_identity_error(clip, fps))
            for clip in clips
        ]
        livetrack_error, trackpy_error = np.mean(errors, axis=0)
        return fps, livetrack_error, trackpy_error, f"{livetrack_error / trackpy_error:.2f}"

    print_table(["fps", "livetrack", "Tuned trackpy", "Ratio"], map(measure_row, FRAME_RATES))


def report_associators():
    def measure_column(cell_count, fps):
        clips = (trials.simulate_clip(fps, seed, cell_count) for seed in SEEDS)
        assignments = [f"track.associator={name}" for name in BUILTIN_ASSOCIATORS]
        errors = [
            [measure_identity_error(clip, assignment) for assignment in assignments]
            for clip in clips
        ]
        return np.mean(errors, axis=0)

    def iter_rows():
        for cell_count in (50, 250):
            columns = [measure_column(cell_count, fps) for fps in FRAME_RATES]
            for name, *errors in zip(BUILTIN_ASSOCIATORS, *columns, strict=True):
                yield cell_count, f"`{name}`", *errors

    print_table(["Cells", "Associator", *(f"{fps} fps" for fps in FRAME_RATES)], iter_rows())


def report_ablations():
    frame_rates = (15, 200)
    visem_clips = load_visem_clips()
    clips_by_rate = [[trials.simulate_clip(fps, seed) for seed in SEEDS] for fps in frame_rates]

    def measure_row(name, assignments):
        hota = np.mean([score_clip(clip, *assignments).hota for clip in visem_clips])
        errors = [
            np.mean([measure_identity_error(clip, *assignments) for clip in clips])
            for clips in clips_by_rate
        ]
        return name, hota, *errors

    print_table(
        ["Pipeline", "HOTA on VISEM", *(f"Identity errors at {fps} fps" for fps in frame_rates)],
        itertools.starmap(measure_row, ABLATIONS.items()),
    )


PARTS = {
    "visem": report_visem,
    "svia": report_svia,
    "identity": report_identity,
    "associators": report_associators,
    "backgrounds": report_backgrounds,
    "parts": report_ablations,
}

if __name__ == "__main__":
    run_parts(PARTS)
