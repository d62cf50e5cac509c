"""Accuracy and speed of trophectoderm segmentation. `refusals` and `real` need LIVETRACK_DATA."""

import argparse
import statistics
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import get_data_path
from benchmarks.tables import print_table
from livetrack.acquire.files import read_image
from livetrack.acquire.files.stills import find_images, read_still_image
from livetrack.plugin.onnx import Model
from livetrack_embryo import WEIGHTS
from livetrack_embryo.ensemble import EnsembleMember, SegmentationEnsemble, compute_jaccard_index
from livetrack_embryo.evaluate import METRIC_NAMES, compute_overlap_metrics
from livetrack_embryo.measure import EmbryoMeasurements
from livetrack_embryo.search import find_blastocysts
from livetrack_embryo.segment import segment_image
from livetrack_embryo.synthetic.ranges import TRAINING, UNSEEN
from livetrack_embryo.synthetic.scene import NEGATIVE_SUBJECTS, RegionLabel, generate_image

VARIANTS_DIRECTORY = Path(__file__).parents[1] / "training" / "folds" / "embryo"
SEED = 2027
"""The thresholds were tuned on other seeds."""


def generate_examples(count, ranges, subject="blastocyst"):
    """Yield synthetic images, each with its true trophectoderm mask."""
    for index in range(count):
        image, regions = generate_image(np.random.default_rng([SEED, index]), subject, ranges)
        yield image, regions == RegionLabel.TROPHECTODERM


def report_accuracy(ensemble):
    """Score `segment_image`. A refused embryo scores 0, and is excluded from the size errors."""
    rows = []
    for name, ranges, count in ("Unseen", UNSEEN, 200), ("As in training", TRAINING, 100):
        overlaps = []
        size_ratios = []
        for image, truth in generate_examples(count, ranges):
            ring = segment_image(ensemble, image).ring
            overlaps.append(compute_overlap_metrics(ring, truth))
            if ring.any():
                sizes = EmbryoMeasurements.from_mask(ring)
                size_ratios.append(np.divide(sizes, EmbryoMeasurements.from_mask(truth)))
        overlaps_pct = 100 * np.mean(overlaps, axis=0)
        errors_pct = 100 * np.abs(np.array(size_ratios) - 1).mean(axis=0)
        rows.append([name, count, count - len(size_ratios), *overlaps_pct, *errors_pct])
    error_headings = [f"{field.title()} error, %" for field in EmbryoMeasurements._fields]
    print_table(["Settings", "Embryos", "Refused", *METRIC_NAMES, *error_headings], rows)


def report_variants(ensemble):
    """Score each network in the window that the shipped search finds, with no refusals."""
    members = {
        f"{path.stem.title()}, short training": EnsembleMember(Model(path))
        for path in sorted(VARIANTS_DIRECTORY.glob("*.onnx"))
    }
    names = [*members, *["Shipped"] * len(ensemble.members), "Ensemble"]
    networks = [*members.values(), *ensemble.members]
    input_sizes = [*(network.size for network in networks), "all five"]
    scores = []
    averaging_ensemble = SegmentationEnsemble(WEIGHTS, "cpu", mask_source="ensemble")
    for image, truth in generate_examples(200, UNSEEN):
        for window in find_blastocysts(ensemble.members[0], image)[:1]:
            rings = [
                network.predict_rotations(image, window)[:, 0].mean(axis=0) for network in networks
            ]
            rings.append(averaging_ensemble.predict_mask(image, window).ring)
            masks = (window.paste_crop(ring, image.shape) > 0.5 for ring in rings)
            scores.append([compute_overlap_metrics(mask, truth)[:4] for mask in masks])
    rows = zip(names, input_sizes, *(100 * np.mean(scores, axis=0)).T, strict=True)
    print_table(["Network", "Input, pixels", *METRIC_NAMES[:4]], rows)


def generate_noise_images(count):
    """Yield Gaussian noise with increasing blur."""
    rng = np.random.default_rng(SEED)
    for index in range(count):
        noise = cv2.GaussianBlur(rng.normal(size=(400, 400)), (0, 0), 0.1 + index)
        yield cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def render_disc(rng):
    """Return a solid disc with a random level, shading, rim, surrounding shell, blur and noise."""
    radius = np.hypot(*np.ogrid[-150:150, -150:150]) / rng.uniform(70, 115)
    disc, shading, rim, shell = rng.uniform(-70, 70, 4) * (rng.random(4) < [1, 0.4, 0.4, 0.4])
    image = 150 + (disc + shading * radius**4) * (radius < 1) + rim * (abs(radius - 1) < 0.012)
    image += shell / 2 * (abs(radius - 1.08) < 0.08)
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 2))
    return rng.normal(image, rng.uniform(0, 4)).clip(0, 255).astype(np.uint8)


def report_refusals(ensemble):
    video_paths = sorted(
        path for name in ("visem", "svia") for path in get_data_path(name).rglob("*.mp4")
    )
    head_paths = find_images([get_data_path("morphology", name) for name in ("hushem", "smids")])
    head_paths = head_paths[:: len(head_paths) // 60 + 1]
    image_sets = {
        f"Synthetic: {subject}": (image for image, _ in generate_examples(20, UNSEEN, subject))
        for subject in NEGATIVE_SUBJECTS
    } | {
        "Blank": (np.full((400, 400), level, np.uint8) for level in (0, 128, 255)),
        "Solid discs": (render_disc(np.random.default_rng([SEED, index])) for index in range(40)),
        "Noise, fine to coarse": generate_noise_images(20),
        "Real fields of sperm": map(read_image, video_paths),
        "Real sperm heads, close up": (read_still_image(path).pixels for path in head_paths),
    }
    rows = []
    for name, images in image_sets.items():
        is_measured = [segment_image(ensemble, image).reason is None for image in images]
        rows.append([name, len(is_measured), sum(is_measured)])
    print_table(["Images with no blastocyst", "Number", "Wrongly measured"], rows)


def report_real_images(ensemble):
    """Report consistency under transposition and inversion; these images have no true masks."""
    rows = []
    for path in find_images([get_data_path("embryo")]):
        image = read_still_image(path).pixels
        result = segment_image(ensemble, image)
        transposed_result = segment_image(ensemble, image.T.copy())
        sizes = EmbryoMeasurements.from_mask(result.ring)
        values = [""] * 5
        if sizes.diameter:
            jaccard_pct = 100 * compute_jaccard_index(result.ring, transposed_result.ring.T)
            inverted_px = EmbryoMeasurements.from_mask(segment_image(ensemble, 255 - image).ring)[1]
            values = [
                100 * result.agreement,
                sizes.thickness,
                inverted_px,
                sizes.diameter,
                jaccard_pct,
            ]
        rows.append([path.stem, result.reason or "measured", *values])
    headings = (
        "Agreement",
        "Thickness, pixels",
        "Inverted",
        "Diameter, pixels",
        "Jaccard with its mirror image",
    )
    print_table(["Image", "Result", *headings], rows)


def report_speed(ensemble):
    print("From pixels to mask, search included: the median CPU time of five, on one thread.")
    embryo, _ = next(generate_examples(1, UNSEEN))
    empty_dish, _ = next(generate_examples(1, UNSEEN, "empty dish"))
    wide_field = cv2.copyMakeBorder(
        cv2.resize(embryo, (600, 600)), 400, 1048, 900, 548, cv2.BORDER_REPLICATE
    )
    images = {
        "A blastocyst, 500×500": cv2.resize(embryo, (500, 500)),
        "A blastocyst, 2048×2048, 16 bits": cv2.resize(embryo, (2048, 2048)) * np.uint16(16),
        "A small one in a wide field, 2048×2048": wide_field,
        "No embryo, 2048×2048": cv2.resize(empty_dish, (2048, 2048)),
    }
    rows = []
    for name, image in images.items():
        durations_s = []
        for _ in range(5):
            start_s = time.process_time()
            reason = segment_image(ensemble, image).reason
            durations_s.append(time.process_time() - start_s)
        rows.append([name, reason or "measured", f"{statistics.median(durations_s):.2f}"])
    print_table(["Image", "Result", "CPU time, s"], rows)


PARTS = {
    "accuracy": report_accuracy,
    "variants": report_variants,
    "refusals": report_refusals,
    "real": report_real_images,
    "speed": report_speed,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    PARTS[arguments.part](SegmentationEnsemble(WEIGHTS, "cpu"))


if __name__ == "__main__":
    main()
