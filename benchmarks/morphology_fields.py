"""Parts and strict criteria against published masks: python -m benchmarks.morphology_fields.

It needs LIVETRACK_DATA. The method was developed on the fields 00 to 32 (--development), and is
scored on the other 31. No field was trained on.
"""

import argparse
import json
import time
from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.path import Path as Polygon
from scipy.optimize import linear_sum_assignment

from benchmarks.common import get_data_path
from benchmarks.tables import print_table
from livetrack.acquire.files.stills import read_still_image
from livetrack.plugin.batch import create_image_analyser
from livetrack.plugin.onnx import Model
from livetrack_morphology import WEIGHTS
from livetrack_morphology.criteria import STAIN_LIMITS, find_defects, get_part
from livetrack_morphology.field import measure_cells
from livetrack_morphology.head_parts import HeadMasks, measure_head
from livetrack_morphology.part_network import PARTS_FILE_NAME, convert_to_image_px, predict_parts

UM_PER_PX = 0.06
DEVELOPMENT_FIELDS, SCORING_FIELDS = range(33), range(33, 64)
CLEAR_MARGINS = {
    "length_um": 0.1,
    "width_um": 0.1,
    "ellipticity": 0.1,
    "acrosome_pct": 0.25,
}
"""A head is clearly abnormal if its mask is outside a limit by this fraction of that limit."""
_WINDOW_PX = 100
_MIN_EDGE_DISTANCE_PX = 3


class ReferenceCell(NamedTuple):
    masks: HeadMasks
    """On the image's pixel grid, in a window. Positions are image pixels times `UM_PER_PX`."""
    points_px: np.ndarray
    is_whole: bool
    """The head is inside the image, and a midpiece or tail is labelled."""
    flagellum_px: list


class Match(NamedTuple):
    reference: ReferenceCell
    cell: object
    row: dict
    head_dice: float
    acrosome_dice: float | None


def read_reference_cells(number, shape):
    polygons = defaultdict(lambda: defaultdict(list))
    path = get_data_path("morphology", "fields") / f"{number:02}.json"
    for polygon in json.loads(path.read_text()):
        polygons[polygon["cell"]][polygon["part"]].append(np.array(polygon["points"]))
    for parts in polygons.values():
        vertices_px = np.concatenate(parts["acrosome"] + parts["nucleus"])
        corner_px = np.rint(vertices_px.mean(axis=0)) - _WINDOW_PX
        points_px = np.indices((2 * _WINDOW_PX,) * 2)[::-1].transpose(1, 2, 0) + corner_px
        acrosome, nucleus, vacuoles = (
            rasterise_polygons(parts[name], points_px)
            for name in ("acrosome", "nucleus", "vacuole")
        )
        # The two parts were outlined separately, which leaves gaps along their border.
        head = cv2.morphologyEx(np.uint8(acrosome | nucleus), cv2.MORPH_CLOSE, np.ones((3, 3))) > 0
        masks = HeadMasks(
            head, acrosome, vacuoles & head, complex(*corner_px) * UM_PER_PX, UM_PER_PX
        )
        edge_px = min(vertices_px.min(), (np.subtract(shape[1::-1], 1) - vertices_px).min())
        flagellum_px = parts["midpiece"] + parts["tail"]
        is_whole = edge_px >= _MIN_EDGE_DISTANCE_PX and bool(flagellum_px)
        yield ReferenceCell(masks, points_px, is_whole, flagellum_px)


def rasterise_polygons(polygons_px, points_px, margin_px=0):
    """Return which points, of shape (..., 2), are within `margin_px` of any polygon."""
    mask = np.zeros(points_px.shape[:-1], bool)
    for polygon_px in polygons_px:
        for radius in {2 * margin_px, -2 * margin_px}:  # Its sign depends on the winding.
            inside = Polygon(polygon_px).contains_points(points_px.reshape(-1, 2), radius=radius)
            mask |= inside.reshape(mask.shape)
    return mask


def resample_mask(masks, mask, points_px):
    """Sample one of a predicted head's masks at image pixels."""
    origin_px = convert_to_image_px(masks.origin_um, UM_PER_PX)
    coordinates = np.float32((points_px - origin_px) * UM_PER_PX / masks.um_per_px)
    return cv2.remap(np.float32(mask), coordinates, None, cv2.INTER_LINEAR) > 0.5


def compute_dice(first, second):
    return 2 * (first & second).sum() / total if (total := first.sum() + second.sum()) else None


def match_cells(references, cells, rows):
    """Pair heads one to one, if their intersection over union is at least 0.5."""
    dice = np.zeros((len(references), len(cells)))
    for i, j in np.ndindex(dice.shape):
        predicted = resample_mask(cells[j].masks, cells[j].masks.head, references[i].points_px)
        dice[i, j] = compute_dice(references[i].masks.head, predicted)
    for i, j in zip(*linear_sum_assignment(dice, maximize=True), strict=True):
        if dice[i, j] >= 2 / 3:
            reference, masks = references[i], cells[j].masks
            acrosome = resample_mask(masks, masks.acrosome, reference.points_px)
            acrosome_dice = compute_dice(reference.masks.acrosome, acrosome)
            yield Match(reference, cells[j], rows[j], dice[i, j], acrosome_dice)


def is_clearly_abnormal(sizes, limits):
    return any(
        sizes[key] < getattr(limits, f"min_{key}") * (1 - margin)
        or sizes[key] > getattr(limits, f"max_{key}") * (1 + margin)
        for key, margin in CLEAR_MARGINS.items()
    )


def has_normal_head(row):
    return not any(get_part(defect) == "head" for defect in (row["defects"] or "").split())


def measure_fields(numbers):
    """Return the whole reference cells, their matches, all rows, the extra count, and the times."""
    analyser, model = (
        create_image_analyser("morphology", {}),
        Model(WEIGHTS / PARTS_FILE_NAME, "cpu"),
    )
    whole, matches, all_rows, extra_count, durations_s = [], [], [], 0, []
    for number in numbers:
        path = get_data_path("morphology", "fields") / f"{number:02}.jpg"
        image = read_still_image(path, UM_PER_PX)
        start_s = time.process_time()
        rows = analyser.examine(image).rows
        durations_s.append(time.process_time() - start_s)
        rows = [row | {"file": str(path)} for row in rows]
        cells = measure_cells(predict_parts(model, image.colour, UM_PER_PX))
        references = list(read_reference_cells(number, image.pixels.shape))
        field_matches = list(match_cells(references, cells, rows))
        matched = {match.row["head"] for match in field_matches}
        extra_count += sum(row["head"] not in matched and not row.get("reason") for row in rows)
        whole += [reference for reference in references if reference.is_whole]
        matches += [match for match in field_matches if match.reference.is_whole]
        all_rows += rows
    return whole, matches, all_rows, extra_count, durations_s


def report_segmentation(whole, matches, extra_count, durations_s):
    references = [measure_head(match.reference.masks)[0] for match in matches]
    ratios = np.divide([match.cell.head[:2] for match in matches], [r[:2] for r in references])
    length_pct, width_pct = 100 * np.median(abs(ratios - 1), axis=0)
    on_flagellum = []
    for match in matches:
        if outlines := match.cell.flagellum_outlines:
            path_px = convert_to_image_px(np.concatenate(outlines[:2]), UM_PER_PX)
            on_flagellum.append(rasterise_polygons(match.reference.flagellum_px, path_px, 5).mean())
    acrosome_dice = [match.acrosome_dice for match in matches if match.acrosome_dice is not None]
    labelled_dice = [
        match.acrosome_dice for match in matches if match.reference.masks.acrosome.any()
    ]
    results = {
        "Whole sperm found": f"{len(matches)} of {len(whole)} ({len(matches) / len(whole):.1%})",
        "Assessed cells that match no mask": extra_count,
        "Mean Dice of the head": f"{np.mean([match.head_dice for match in matches]):.3f}",
        "Mean Dice of the acrosome": f"{np.mean(acrosome_dice):.3f}",
        "The same, for heads whose mask has an acrosome": (
            f"{np.mean(labelled_dice):.3f} ({len(labelled_dice)} heads)"
        ),
        "Median error of length, and of width": f"{length_pct:.1f}%, {width_pct:.1f}%",
        "Traced flagella that are 80% on their own mask": (
            f"{sum(np.array(on_flagellum) >= 0.8)} of {len(on_flagellum)}"
        ),
        "Tails that are seen to their end": sum(
            match.row.get("tail_length_um") is not None for match in matches
        ),
        "Median CPU time per field, on one thread": f"{np.median(durations_s):.2f} s",
    }
    print_table(["Measure", "Result"], results.items())


def report_criteria(whole, matches, rows):
    table = []
    sizes = {id(cell): measure_head(cell.masks)[0]._asdict() for cell in whole}
    for stain, limits in STAIN_LIMITS.items():
        judged = create_image_analyser("morphology", {"stain": stain}).revise_rows(rows)
        by_cell = {(row["file"], row["head"]): row for row in judged}
        assessed = [row for row in judged if row["label"]]
        clear = [
            by_cell[match.row["file"], match.row["head"]]
            for match in matches
            if is_clearly_abnormal(sizes[id(match.reference)], limits)
        ]
        clear = [row for row in clear if row["label"]]
        table.append(
            [
                stain,
                100 * np.mean([not find_defects(cell, limits) for cell in sizes.values()]),
                100 * np.mean([has_normal_head(row) for row in assessed]),
                f"{sum(map(has_normal_head, clear))} of {len(clear)}",
                100 * np.mean([row["label"] == "normal" for row in assessed]),
            ]
        )
    headings = "Normal heads by the masks, %", "By livetrack, %", "Clearly abnormal, called normal"
    print_table(["Limits", *headings, "Normal forms, %"], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true")
    numbers = DEVELOPMENT_FIELDS if parser.parse_args().development else SCORING_FIELDS
    cv2.setNumThreads(1)
    whole, matches, rows, extra_count, durations_s = measure_fields(numbers)
    report_segmentation(whole, matches, extra_count, durations_s)
    print()
    report_criteria(whole, matches, rows)


if __name__ == "__main__":
    main()
