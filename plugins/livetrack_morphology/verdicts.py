"""Labels from observations: the scope of each slide, then the criteria, then the operator."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livetrack.plugin import ImageRow
from livetrack_morphology.criteria import PARTS, Limits, find_animal_defects, find_defects, get_part
from livetrack_morphology.input_domain import (
    MIN_DIAMETER_PX,
    OTHER_STAIN_REASON,
    TOO_SMALL_REASON,
    InputDomain,
)
from livetrack_morphology.labels import ABNORMAL, NORMAL, NOT_SPERM
from livetrack_morphology.observation import (
    BY_CRITERIA,
    DARK_BACKGROUND_REASON,
    HALO_ASSAY_REASON,
    MEASUREMENT_COLUMNS,
)

OTHER_SPECIES_REASON = "strict criteria apply only to human sperm"
_NOT_HUMAN_REASON = (
    "the heads are not of human size; check the pixel size, or specify another species"
)
_MIN_SHAPE_SCORE = 0.9
"""The classifier's score from which its abnormal shape is a defect of a measured head."""
_MIN_HALO_FRACTION = 0.25
"""Cells with fragmented DNA have no halo, and can be the majority in an assay."""
_PART_BY_KEY = {part[0].upper(): part for part in PARTS}
OVERRIDE_KEYS = {
    "N": "Normal",
    **{key: f"{part.title()} defect" for key, part in _PART_BY_KEY.items()},
    "X": "Not a sperm",
}


class Standard(NamedTuple):
    """What cells are judged against."""

    limits: Limits
    domain: InputDomain
    is_human: bool
    is_own_model: bool
    """Whether the classifier is the user's, whose labels are then final."""


class _SlideScope(NamedTuple):
    reason: str | None = None
    """Why no cell of the slide gets a label."""
    is_other_species: bool = False
    trusts_classifier: bool = False


def get_slide(row: ImageRow) -> Path:
    """Return the identity of a row's slide, which is the directory of its image."""
    return Path(str(row.get("source") or row.get("file") or "")).parent


def judge_rows(rows: Sequence[ImageRow], standard: Standard) -> list[ImageRow]:
    """Return a copy of each observation's row, with its label and defects, or a reason."""
    slides = defaultdict(list)
    keys = [(get_slide(row), row.get("method")) for row in rows]
    for key, row in zip(keys, rows, strict=True):
        slides[key].append(row)
    scopes = {key: _decide_scope(slide_rows, standard) for key, slide_rows in slides.items()}
    return [_judge_row(row, scopes[key], standard) for key, row in zip(keys, rows, strict=True)]


def toggle_operator_label(row: ImageRow, key: str) -> str:
    """Return the operator's label after a key. A part's key adds or removes its defect."""
    if key not in _PART_BY_KEY:
        return NORMAL if key == "N" else NOT_SPERM
    parts = get_defective_parts(row) ^ {_PART_BY_KEY[key]}
    return " ".join(part for part in PARTS if part in parts) or NORMAL


def get_defects(row: ImageRow) -> list[str]:
    """Return the names of a judged row's defects."""
    return str(row.get("defects") or "").split()


def get_defective_parts(row: ImageRow) -> set[str]:
    """Return which of `PARTS` have a defect in a judged row."""
    return set(map(get_part, get_defects(row)))


def _decide_scope(rows: Sequence[ImageRow], standard: Standard) -> _SlideScope:
    """Decide from the majority of a slide's cells. Rejecting single cells would bias the result."""
    images = {(row.get("file"), row.get("frame")): row.get("reason") for row in rows}
    if 2 * list(images.values()).count(DARK_BACKGROUND_REASON) >= len(images):
        return _SlideScope(DARK_BACKGROUND_REASON)
    cells = [row for row in rows if row.get("diameter_px")]
    if not cells:
        return _SlideScope()
    is_measured = cells[0]["method"] == BY_CRITERIA
    if not is_measured:  # Debris is often paler and smaller than any head.
        cells = [row for row in cells if row["classifier_label"] != NOT_SPERM] or cells
    reasons = Counter(row["domain_reason"] for row in cells if row.get("domain_reason"))
    diameters_um = [2 * np.sqrt(float(a) / np.pi) for row in cells if (a := row.get("area_um2"))]
    size_reason = standard.domain.find_size_mismatch(diameters_um)
    if reasons[HALO_ASSAY_REASON] >= _MIN_HALO_FRACTION * len(cells):
        return _SlideScope(HALO_ASSAY_REASON)
    if np.median([float(row["diameter_px"] or 0) for row in cells]) < MIN_DIAMETER_PX:
        return _SlideScope(TOO_SMALL_REASON)
    if not standard.is_own_model and (not standard.is_human or (is_measured and size_reason)):
        reason = _NOT_HUMAN_REASON if standard.is_human else OTHER_SPECIES_REASON
        return _SlideScope(reason, is_other_species=True)
    trusts_classifier = 2 * reasons.total() <= len(cells)
    debris_count = sum(row.get("classifier_label") == NOT_SPERM for row in cells)
    if is_measured and trusts_classifier and 2 * debris_count > len(cells):
        return _SlideScope("most objects do not resemble sperm")
    if is_measured:  # The part network knows more stains than the classifier.
        del reasons[OTHER_STAIN_REASON], reasons[TOO_SMALL_REASON]
    if 2 * reasons.total() > len(cells):
        return _SlideScope(str(reasons.most_common(1)[0][0]))
    return _SlideScope(size_reason, trusts_classifier=trusts_classifier)


def _judge_row(observed: ImageRow, scope: _SlideScope, standard: Standard) -> ImageRow:
    row = observed | {"label": None, "defects": None}
    if not scope.trusts_classifier:
        row |= {"shape": None, "score": None}
    if row.get("x_px") is None:
        return row
    if scope.is_other_species and not row.get("reason"):
        defects = find_animal_defects(row, standard.limits)
        row |= {"defects": " ".join(defects) or None, "acrosome_pct": None}
        row |= {key: None for key in MEASUREMENT_COLUMNS if "vacuole" in key}
        if row.get("operator_label") != NOT_SPERM:
            return row | {"reason": scope.reason, "species": "other"}
        return row | {"label": NOT_SPERM, "defects": None}
    if scope.reason:
        return (
            row | dict.fromkeys(MEASUREMENT_COLUMNS) | {"reason": row.get("reason") or scope.reason}
        )

    defects = [] if row.get("reason") else _find_human_defects(row, standard)
    label = None if row.get("reason") else ABNORMAL if defects else NORMAL
    if row["method"] != BY_CRITERIA and label and row["classifier_label"] == NOT_SPERM:
        label, defects = NOT_SPERM, []
        row |= dict.fromkeys(MEASUREMENT_COLUMNS)
    if operator_label := row.get("operator_label"):
        parts = [part for part in PARTS if part in str(operator_label).split()]
        defects = [
            name for part in parts for name in [d for d in defects if get_part(d) == part] or [part]
        ]
        label, row["reason"] = ABNORMAL if parts else str(operator_label), None
    return row | {
        "label": label,
        "defects": " ".join(defects) or None,
        "shape": row.get("shape") if label == ABNORMAL else None,
    }


def _find_human_defects(row: ImageRow, standard: Standard) -> list[str]:
    defects = []
    if not standard.is_own_model and row.get("length_um"):
        defects = find_defects(row, standard.limits)
    min_score = _MIN_SHAPE_SCORE if row["method"] == BY_CRITERIA else 0
    score = row.get("score")
    if row.get("classifier_label") == ABNORMAL and score and float(score) >= min_score:
        defects.append(str(row.get("shape") or "head"))
    return list(dict.fromkeys(defects))
