"""Head morphology: python -m benchmarks.morphology PART. It needs LIVETRACK_DATA.

The parts are network, lvq, refusal, vitality and speed. `network` prints the cross-validation
results stored with the shipped model. With --retrain it trains and tests a new model, which needs
PyTorch and timm.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.utils.validation import check_array, validate_data
from threadpoolctl import threadpool_limits

from benchmarks.common import get_data_path
from benchmarks.tables import print_table
from benchmarks.trials.smears import render_vitality_field
from livetrack.acquire.files.stills import StillImage, find_images, read_still_image
from livetrack.core.frame import convert_to_grey
from livetrack.motility.statistics import Proportion
from livetrack.plugin.batch import analyse_images, create_image_analyser
from livetrack_morphology import WEIGHTS
from livetrack_morphology.heads import segment_head
from livetrack_morphology.labels import NOT_SPERM, REFUSED, get_label
from livetrack_morphology.lvq import GLVQ, GRLVQ, LVQ1
from livetrack_morphology.metadata import ModelMetadata
from livetrack_morphology.patches import extract_ellipse_pixels
from livetrack_morphology.scoring import is_correct

PROTOTYPE_COUNTS = {True: 1, False: 7}
"""Number of prototypes for normal and for abnormal heads, as in the paper."""
CROSS_VALIDATION = StratifiedKFold(10, shuffle=True, random_state=0)
DATASET_TITLES = {"hushem": "HuSHeM, four classes", "smids": "SMIDS, three classes"}


def load_crops(dataset_name, stride=1):
    """Return RGB crops, and whether each is normal. SMIDS's non-sperm class is excluded."""
    paths = find_images([get_data_path("morphology", dataset_name)])
    paths = [path for path in paths if "Non-" not in path.parent.name][::stride]
    images = [read_still_image(path).to_rgb() for path in paths]
    return images, ["Normal" in path.parent.name for path in paths]


def load_mhsma():
    """Return MHSMA's grey crops, and whether each head is normal."""

    def load_splits(prefix):
        directory = get_data_path("morphology", "mhsma")
        splits = "train", "valid", "test"
        return np.concatenate([np.load(directory / f"{prefix}_{split}.npy") for split in splits])

    return load_splits("x_64"), load_splits("y_head") == 0


def load_images(*components):
    """Return the images of a data directory, in colour where available."""
    images = map(read_still_image, find_images([get_data_path(*components)]))
    return [image.pixels if image.colour is None else image.colour for image in images]


def extract_lvq_samples(images, is_normal):
    """Return the feature matrix and the labels for an LVQ model."""
    samples = [extract_ellipse_pixels(segment_head(image)) for image in images]
    return np.array(samples), np.array(is_normal)


def measure_balanced_accuracy(model, samples, is_normal):
    """Return the cross-validated balanced accuracy, in percent."""
    predictions = cross_val_predict(model, samples, is_normal, cv=CROSS_VALIDATION)
    return 100 * balanced_accuracy_score(is_normal, predictions)


def create_analyser():
    return create_image_analyser("morphology", {})


def classify_image(analyser, image, um_per_px=None):
    """Return the analyser's table rows for a grey or RGB image."""
    colour = image if image.ndim == 3 else None
    still = StillImage(Path(), convert_to_grey(image), colour, um_per_px)
    return analyser.revise_rows(analyser.examine(still).rows)


def retrain_network():
    """Train a model with the options of the shipped one, and return its metadata."""
    from livetrack_morphology.cli import app

    input_directories = [str(get_data_path("morphology", name)) for name in DATASET_TITLES]
    options = "--head-um", "2.2", "5.2", "--folds", "10", "--steps", "2000"
    with tempfile.TemporaryDirectory() as directory:
        app(["train", *input_directories, *options, "--out", directory], standalone_mode=False)
        return ModelMetadata.from_directory(Path(directory))


def summarise_confusion(entries, classes):
    """Return the numeric columns of the `network` table for some `ConfusionCount` entries."""

    def sum_counts(selected_entries):
        return sum(entry.count for entry in selected_entries)

    total_count = sum_counts(entries)
    accuracy = sum_counts(entry for entry in entries if is_correct(entry, classes)) / total_count
    low, high = Proportion(accuracy, total_count).compute_wilson_interval()
    sperm_entries = [entry for entry in entries if entry.truth != NOT_SPERM]
    correct_label_count = sum_counts(
        entry for entry in sperm_entries if get_label(entry.truth) == get_label(entry.answer)
    )
    return (
        total_count,
        100 * accuracy,
        f"{100 * low:.1f} to {100 * high:.1f}",
        100 * correct_label_count / sum_counts(sperm_entries),
        sum_counts(entry for entry in entries if entry.answer == REFUSED),
        sum_counts(entry for entry in sperm_entries if entry.answer == REFUSED),
    )


def report_network(*, retrain=False):
    metadata = retrain_network() if retrain else ModelMetadata.from_directory(WEIGHTS)
    rows = []
    for name, title in DATASET_TITLES.items():
        for in_colour, mode in (True, "colour"), (False, "grey"):
            entries = [
                entry
                for entry in metadata.test
                if entry.images == name and entry.in_colour == in_colour
            ]
            rows.append([title, mode, *summarise_confusion(entries, metadata.classes)])
    accuracy_headings = "Correct, %", "95% interval", "Sperm with the correct label, %"
    print_table(["Set", "In", "Images", *accuracy_headings, "Refused", "Sperm refused"], rows)


def report_lvq():
    datasets = {
        "HuSHeM": extract_lvq_samples(*load_crops("hushem")),
        "SMIDS": extract_lvq_samples(*load_crops("smids")),
        "MHSMA": extract_lvq_samples(*load_mhsma()),
    }
    models = {
        "LVQ1": LVQ1(PROTOTYPE_COUNTS, random_state=0),
        "GLVQ": GLVQ(PROTOTYPE_COUNTS, random_state=0),
        "GRLVQ": GRLVQ(PROTOTYPE_COUNTS, random_state=0),
        "GRLVQ, pruned to 15 pixels": GRLVQ(PROTOTYPE_COUNTS, keep_features=15, random_state=0),
    }
    headings = [f"{name}, {len(labels):,} heads" for name, (_, labels) in datasets.items()]
    rows = (
        [name, *(measure_balanced_accuracy(model, *dataset) for dataset in datasets.values())]
        for name, model in models.items()
    )
    print_table(["Balanced accuracy, %", *headings], rows)


def resize_images(images, scale):
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return [cv2.resize(image, None, fx=scale, fy=scale, interpolation=method) for image in images]


def report_refusals():
    analyser = create_analyser()
    rng = np.random.default_rng(0)
    stained = load_crops("hushem", stride=4)[0] + load_crops("smids", stride=30)[0]
    field_paths = find_images([get_data_path("morphology", "fields")])[:8]
    shapes = [(128, 128), (128, 128, 3), (480, 640), (480, 640, 3)] * 2
    image_sets = {
        "VISEM frames, phase contrast": load_images("visem", "stills")[::10],
        "MHSMA, unstained": load_mhsma()[0][::4],
        "Blastocysts": load_images("embryo"),
        "Noise": [rng.integers(0, 256, shape, np.uint8) for shape in shapes],
        "Blank, with camera noise": [
            rng.normal(180, 3, shape).astype(np.uint8) for shape in shapes
        ],
        "Whole fields, inverted": [255 - read_still_image(path).colour for path in field_paths],
        "Stained heads, inverted": [255 - image for image in stained],
        "Stained heads, recoloured green": [image[..., [1, 2, 0]] for image in stained],
        "Stained heads, a quarter the size": resize_images(stained, 0.25),
        "Stained heads, 0.6 times the size": resize_images(stained, 0.6),
        "Stained heads, three times the size": resize_images(stained, 3),
        "Stained heads, as they are": stained,
    }
    rows = []
    for name, images in image_sets.items():
        um_per_px = None if name.startswith(("Stained heads", "MHSMA")) else 0.1
        label_sets = [
            {row["label"] for row in classify_image(analyser, image, um_per_px)} - {None}
            for image in images
        ]
        unlabelled_count = label_sets.count(set())
        debris_count = label_sets.count({NOT_SPERM})
        sperm_count = len(images) - unlabelled_count - debris_count
        rows.append([name, len(images), unlabelled_count, debris_count, sperm_count])
    print_table(["Images", "Number", "No label", "Not a sperm", "Classified as a sperm"], rows)


def report_vitality():
    rows = []
    for assay in "eosin-nigrosin", "fluorescence":
        analyser = create_image_analyser("vitality", {"assay": assay})
        rng, counts, errors_pct = np.random.default_rng(1), np.zeros(2, int), []
        for live_count in range(4, 60, 4):
            image, _ = render_vitality_field(assay, live_count, 60 - live_count, rng)
            labels = [row.get("label") for row in classify_image(analyser, image, 0.3)]
            counts += 60, len(labels)
            errors_pct.append(100 * abs(labels.count("live") / len(labels) - live_count / 60))
        rows.append([assay, *counts.tolist(), max(errors_pct)])
    print_table(["Rendered assay", "Cells", "Counted", "Largest error in a field, points"], rows)


def create_sklvq_models():
    from sklvq import models

    # sklvq uses names that NumPy and scikit-learn have removed.
    np.int = int  # noqa: NPY001
    models.LVQBaseClass._validate_data = lambda self, *arrays, **_: validate_data(self, *arrays)
    for module in models._base, models._gmlvq:
        module.check_array = lambda samples, **_: check_array(samples)
    common_options = {
        "prototype_n_per_class": np.array([7, 1]),
        "activation_type": "sigmoid",
        "activation_params": {"beta": 8},
        "random_state": 0,
    }
    return {
        "sklvq GLVQ, gradient descent": models.GLVQ(
            **common_options, solver_type="sgd", solver_params={"max_runs": 30, "step_size": 1.0}
        ),
        "sklvq GLVQ, L-BFGS": models.GLVQ(**common_options, solver_type="lbfgs"),
        "sklvq GMLVQ of rank 8, five steps of L-BFGS": models.GMLVQ(
            **common_options,
            solver_type="lbfgs",
            solver_params={"options": {"maxiter": 5}},
            relevance_n_components=8,
        ),
    }


def report_training_speed():
    samples, is_normal = extract_lvq_samples(*load_crops("hushem"))
    # The first fit compiles the kernel.
    grlvq = GRLVQ(PROTOTYPE_COUNTS, random_state=0).fit(samples, is_normal)
    models = {"livetrack GRLVQ": grlvq} | create_sklvq_models()
    rows = []
    reference_ms = None
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore"):
            start_s = time.process_time()
            accuracy_pct = measure_balanced_accuracy(model, samples, is_normal)
        fold_ms = 1000 * (time.process_time() - start_s) / CROSS_VALIDATION.n_splits
        reference_ms = reference_ms or fold_ms
        rows.append([name, accuracy_pct, fold_ms, fold_ms / reference_ms])
    print("Ten folds, normal against not, with 1 + 7 prototypes, in CPU time on one thread.")
    print("sklvq has no GRLVQ: its GLVQ learns no relevances, and its GMLVQ a matrix of them.")
    print_table(["Training on HuSHeM", "Balanced accuracy, %", "ms per fold", "Ratio"], rows)


def measure_cpu_time_s(function):
    """Return the CPU time of a call, including that of its child processes."""
    start_s = sum(os.times()[:4])
    function()
    return sum(os.times()[:4]) - start_s


def report_classification_speed():
    paths = find_images([get_data_path("morphology", "smids")])[::11][:200]
    command = sys.executable, "-m", "livetrack", "morphology", "classify", *paths
    with tempfile.TemporaryDirectory() as directory:
        jobs = {
            "200 files, to table, images and report": lambda: analyse_images(
                "morphology", paths, Path(directory, "warm")
            ),
            "The same by the command, with its start-up": lambda: subprocess.run(
                [*command, "--out", Path(directory, "cold")], check=True, capture_output=True
            ),
        }
        rows = ([name, f"{measure_cpu_time_s(job):.2f}"] for name, job in jobs.items())
        print_table(["200 heads", "CPU seconds"], rows)


def report_speed():
    report_training_speed()
    report_classification_speed()


PARTS = {
    "network": report_network,
    "lvq": report_lvq,
    "refusal": report_refusals,
    "vitality": report_vitality,
    "speed": report_speed,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--retrain", action="store_true")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        if arguments.retrain:
            report_network(retrain=True)
        else:
            PARTS[arguments.part]()


if __name__ == "__main__":
    main()
