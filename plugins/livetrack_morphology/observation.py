"""The cells of one image, as rows of measurements and evidence that have no verdict yet."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from livetrack.plugin import FloatArray, GreyImage, ImageRow, Model, UInt8Array
from livetrack_morphology.channels import WORKING_UM_PER_PX
from livetrack_morphology.classifier import HeadClassifier
from livetrack_morphology.field import MeasuredCell, measure_cells
from livetrack_morphology.flagellum_parts import FlagellumMeasurements
from livetrack_morphology.head_detection import segment_head_at
from livetrack_morphology.head_parts import HeadMeasurements
from livetrack_morphology.heads import SegmentedHead
from livetrack_morphology.input_domain import BLUR_REASON
from livetrack_morphology.part_network import PartMaps, convert_to_image_px, predict_parts

MEASUREMENT_COLUMNS = (*HeadMeasurements._fields, *FlagellumMeasurements._fields)
BY_CRITERIA, BY_CLASSIFIER = "criteria", "classifier"
"""Values of the column `method`."""
TRUNCATED_REASON = "cut by the image's edge"
NO_TAIL_REASON = "no tail was found"
HALO_ASSAY_REASON = "the heads have halos, as in a DNA fragmentation assay; use a stained smear"
DARK_BACKGROUND_REASON = (
    "bright objects on a darker background, as in fluorescence or a vitality stain; use a stained "
    "smear in bright field"
)

_GALLERY_RADIUS_HEAD_LENGTHS = 1.25
_MIN_GALLERY_HEAD_UM = 6.5
"""Shorter heads share one magnification in a gallery, so that their sizes can be compared."""
_MIN_EDGE_SLOPE_PER_UM = 0.72
"""Relative to a head's contrast. With more blur than this, its width reads about 10% high."""
_MIN_BRIGHT_EXCESS = 0.3
"""Brightness above the median of an image, relative to that median, of a bright object."""


class CellObservation(NamedTuple):
    """One object in one image."""

    row: ImageRow
    """Its measurements, and the keys that `judge_rows` reads."""
    outlines_px: dict[str, list[FloatArray]]
    """Polylines of shape (n, 2) in image pixels, by part. Every cell has one for "head"."""
    sharpness: float


def has_dark_background(image: GreyImage) -> bool:
    """Return True if the objects of a grey or RGB image are brighter than its background."""
    brightness = (
        image[::2, ::2] if image.ndim == 2 else image[::2, ::2].sum(axis=2, dtype=np.uint16)
    )
    smooth = cv2.blur(brightness.astype(np.float32), (3, 3))[::2, ::2]
    low, median, high = np.percentile(smooth, [0.05, 50, 99.95])
    return bool(high - median > max(_MIN_BRIGHT_EXCESS * median, 1.5 * (median - low)))


def observe_heads(
    classifier: HeadClassifier, heads: list[SegmentedHead], um_per_px: float | None
) -> list[CellObservation]:
    """Classify segmented heads, and measure them from their outlines."""
    observations = []
    for head, evidence in zip(heads, _collect_evidence(classifier, heads), strict=True):
        row = evidence | _locate_cell(head.centre_px, head.length_px)
        row |= {"method": BY_CLASSIFIER, "ellipticity": round(head.length_px / head.width_px, 2)}
        if um_per_px:
            row["length_um"] = round(head.length_px * um_per_px, 2)
            row["width_um"] = round(head.width_px * um_per_px, 2)
            row["area_um2"] = round(head.area_px * um_per_px**2, 2)
        observations.append(CellObservation(row, {"head": [head.outline_px]}, head.sharpness))
    return observations


def observe_field(
    part_model: Model, classifier: HeadClassifier, image: UInt8Array, um_per_px: float
) -> list[CellObservation]:
    """Segment and measure every sperm of an RGB field, and classify its head."""
    maps = predict_parts(part_model, image, um_per_px)
    return [_observe_cell(cell, maps, classifier, um_per_px) for cell in measure_cells(maps)]


def _observe_cell(
    cell: MeasuredCell, maps: PartMaps, classifier: HeadClassifier, um_per_px: float
) -> CellObservation:
    masks = cell.masks
    outlines_um = {
        "acrosome": masks.trace_outlines(masks.acrosome),
        "vacuole": masks.trace_outlines(masks.vacuoles),
        "head": [cell.outline_um],
    }
    if flagellum := cell.flagellum_outlines:
        outlines_um |= {
            "midpiece": [flagellum.midpiece_um],
            "tail": [flagellum.tail_um],
            "cytoplasm": flagellum.droplets_um,
        }
    outlines_px = {
        part: [convert_to_image_px(outline_um, um_per_px) for outline_um in part_outlines_um]
        for part, part_outlines_um in outlines_um.items()
    }
    centre_px = convert_to_image_px(cell.pose.centre_um, um_per_px)
    row = _locate_cell(centre_px, max(cell.head.length_um, _MIN_GALLERY_HEAD_UM) / um_per_px) | {
        "method": BY_CRITERIA
    }
    if cell.is_head_truncated:
        return CellObservation(row | {"reason": TRUNCATED_REASON}, outlines_px, 0.0)

    x_px, y_px = convert_to_image_px(cell.pose.centre_um, WORKING_UM_PER_PX).round().astype(int)
    head = segment_head_at(maps.image, x_px, y_px, cell.head.width_um / WORKING_UM_PER_PX)
    if head:
        row |= _collect_evidence(classifier, [head])[0]
        if head.sharpness / WORKING_UM_PER_PX < _MIN_EDGE_SLOPE_PER_UM:
            row["domain_reason"] = BLUR_REASON
    row["diameter_px"] = round(float(np.sqrt(4 * cell.head.area_um2 / np.pi)) / um_per_px, 1)
    if cell.has_halo:
        row["domain_reason"] = HALO_ASSAY_REASON
    measurements = cell.head._asdict()
    if cell.is_flagellum_truncated:
        row["reason"] = TRUNCATED_REASON
    elif cell.flagellum:
        measurements |= cell.flagellum._asdict()
    else:
        row["reason"] = NO_TAIL_REASON
    row |= {key: None if value is None else round(value, 2) for key, value in measurements.items()}
    return CellObservation(row, outlines_px, head.sharpness if head else 0.0)


def _collect_evidence(classifier: HeadClassifier, heads: list[SegmentedHead]) -> list[ImageRow]:
    return [
        {
            "classifier_label": prediction.label,
            "shape": prediction.shape,
            "score": prediction.score,
            "domain_reason": prediction.reason,
            "diameter_px": round(head.diameter_px, 1),
        }
        for head, prediction in zip(heads, classifier.classify_heads(heads), strict=True)
    ]


def _locate_cell(centre_px: Any, length_px: float) -> ImageRow:
    x_px, y_px = np.round(centre_px, 1).tolist()
    return {
        "x_px": x_px,
        "y_px": y_px,
        "radius_px": round(_GALLERY_RADIUS_HEAD_LENGTHS * length_px),
    }
