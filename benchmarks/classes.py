"""Track classes against Elia's thresholds: python -m benchmarks.classes.

It needs LIVETRACK_DATA.
"""

from collections import Counter, defaultdict

from benchmarks.common import get_data_path
from benchmarks.tables import print_table
from benchmarks.trials import plugins as trials
from livetrack_classes import WEIGHTS
from livetrack_classes.model import ENCODER, SegmentEncoder
from livetrack_classes.segments import ELIA_CLASSES
from livetrack_classes.training.examples import get_labels, simulate_examples
from livetrack_classes.training.svm import predict_held_out

SIMULATED_EXAMPLE_COUNT = 4000


def compute_track_modes(examples, class_names):
    """Return the most frequent class of each track, given one class per example."""
    counts_by_track = defaultdict(Counter)
    for example, class_name in zip(examples, class_names, strict=True):
        counts_by_track[example.source, example.track_id][class_name] += 1
    return [counts.most_common(1)[0][0] for counts in counts_by_track.values()]


def score_predictions(name, labels, predictions):
    return name, len(labels), *trials.compute_accuracy_and_recalls(labels, predictions)


def iter_rows():
    for fps in 60, 30:
        segments, labels = trials.simulate_balanced_segments(fps)
        predictions = trials.classify_segments(segments)
        yield score_predictions(f"Simulated at {fps} fps", labels, predictions)

    examples = trials.load_visem_examples(get_data_path())
    labels = get_labels(examples)
    simulated_examples = simulate_examples(SIMULATED_EXAMPLE_COUNT, seed=0)
    predictions = predict_held_out(SegmentEncoder(WEIGHTS / ENCODER), examples, simulated_examples)
    yield score_predictions("VISEM, unseen videos, by the second", labels, predictions)
    yield score_predictions(
        "VISEM, unseen videos, by the track",
        compute_track_modes(examples, labels),
        compute_track_modes(examples, predictions),
    )


def main():
    recall_headings = [f"{name} recall" for name in ELIA_CLASSES]
    print_table(["Tracks", "Number", "Accuracy", *recall_headings], iter_rows())


if __name__ == "__main__":
    main()
