"""Trials of the shipped plugins, shared by the tests and the benchmarks."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import recall_score

from benchmarks.trials.tracking import FOLDS, get_held_out_assignments
from livetrack.analysis.sources import open_result_source
from livetrack.evaluate.readers import read_points
from livetrack.motility.settings import MotilitySettings
from livetrack.pipeline.preset import load_preset
from livetrack.simulate.scene import Scene
from livetrack.store.tables.tables import Tables
from livetrack_classes import WEIGHTS
from livetrack_classes.model import ENCODER, MACHINE, SegmentEncoder, SvmClassifier
from livetrack_classes.segments import ELIA_CLASSES
from livetrack_classes.training.examples import BALANCED_MIX, read_examples, simulate_segments

PAPER_TRACK_COUNT = 1658
"""Size of the data set in Arboleya et al. 2021."""


def load_held_out_preset(video, *assignments):
    """Return `human-neural` with networks that were trained without `video`."""
    embedding_path = FOLDS / "neural" / f"without-{video}" / "embedding.onnx"
    model_assignments = (
        *get_held_out_assignments(video),
        f"plugins.strongsort.model={embedding_path}",
    )
    return load_preset("human-neural", [*model_assignments, *assignments])


def track_clip(frames, preset):
    """Return the points and the summary that `analyze` would write."""
    with (
        tempfile.TemporaryDirectory() as output_directory,
        open_result_source(frames, preset, threads=1) as source,
    ):
        tables = Tables(Path(output_directory), preset)
        for result in source.results:
            tables.add(result)
        summary = tables.close(source.finish_tracks())
        return read_points(Path(output_directory) / "points.csv"), summary


def classify_segments(segments):
    """Return the shipped model's class for each segment."""
    estimator = SvmClassifier.from_file(WEIGHTS / MACHINE).build_estimator()
    return estimator.predict(SegmentEncoder(WEIGHTS / ENCODER).embed_segments(segments))


def simulate_balanced_segments(fps=60):
    """Return test segments and their labels. Training uses other seeds, from 10⁶ upwards."""
    rng = np.random.default_rng(0)
    segments_by_label = {label: [] for label in ELIA_CLASSES}
    for seed in range(100):
        scene = Scene(seed=seed, cells=700, debris=0, mix=BALANCED_MIX, fps=fps, um_per_px=2)
        for segment in simulate_segments(scene, 0.1, rng):
            if (label := segment.classify_by_thresholds(MotilitySettings())) in segments_by_label:
                segments_by_label[label].append(segment)
        if min(map(len, segments_by_label.values())) > PAPER_TRACK_COUNT / len(ELIA_CLASSES):
            break
    labels = np.resize(ELIA_CLASSES, PAPER_TRACK_COUNT)
    return [segments_by_label[label].pop() for label in labels], labels


def load_visem_examples(data_directory):
    """Return the motile segments of VISEM-Tracking, labelled by Elia's thresholds."""
    return [
        example
        for path in sorted((data_directory / "visem" / "labels").glob("*.csv"))
        for example in read_examples(path, elia=True, fps=49, um_per_px=0.5)
    ]


def compute_accuracy_and_recalls(labels, predictions):
    """Return the accuracy, followed by the recall of each Elia class, in percent."""
    recalls = recall_score(labels, predictions, labels=ELIA_CLASSES, average=None)
    return 100 * np.mean(np.asarray(labels) == predictions), *(100 * recalls)
