"""Percentages of counted cells, their replicates, and their entries in a sample's record."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from livetrack.plugin import ImageRow, Proportion, compute_worst_disagreement
from livetrack_morphology.verdicts import get_slide

REPLICATE_CELL_COUNT = 200
SAMPLE_RESULTS_FILE_NAME = "sample_results.json"
SAMPLE_SECTION_FILE_NAME = "sample_section.html"


def estimate_percentage(count: int, total: int) -> dict[str, Any]:
    """Return a count and its percentage with the 95% Wilson interval, which need a `total`."""
    estimate: dict[str, Any] = {"count": count, "pct": None, "low_pct": None, "high_pct": None}
    if total:
        low, high = Proportion(count / total, total).compute_wilson_interval()
        fractions = {"pct": count / total, "low_pct": low, "high_pct": high}
        estimate |= {key: round(100 * fraction, 1) for key, fraction in fractions.items()}
    return estimate


def compare_replicates(
    cells: Sequence[ImageRow], is_counted: Callable[[ImageRow], bool]
) -> dict[str, Any] | None:
    """Compare a percentage between two replicates, or return None if there is only one field.

    Two slides are the replicates. Otherwise, the cells are divided in order between two fields.

    Args:
        cells: The assessed cells.
        is_counted: Whether a cell counts towards the percentage.
    """
    slides = [get_slide(cell) for cell in cells]
    if len(set(slides)) == 2:
        groups = [
            [cell for cell, other in zip(cells, slides, strict=True) if other == slide]
            for slide in dict.fromkeys(slides)
        ]
    else:
        fields = [(cell.get("file"), cell.get("frame")) for cell in cells]
        borders = [index for index, (a, b) in enumerate(pairwise(fields), 1) if a != b]
        if not borders:
            return None
        border = min(borders, key=lambda index: abs(2 * index - len(cells)))
        groups = [list(cells[:border]), list(cells[border:])]
    proportions = [
        Proportion(sum(map(is_counted, group)) / len(group), len(group)) for group in groups
    ]
    difference, limit = compute_worst_disagreement(proportions)
    return {
        "cells": [len(group) for group in groups],
        "pct": [round(100 * proportion.value, 1) for proportion in proportions],
        "difference_pct": round(100 * difference, 1),
        "limit_pct": round(100 * limit, 1),
        "agree": difference <= limit,
    }


def list_count_warnings(cell_count: int, replicates: dict[str, Any] | None) -> list[str]:
    """Return a sentence if a replicate is too small, and one if the replicates disagree."""
    warnings = []
    counts = replicates["cells"] if replicates else [cell_count, 0]
    if cell_count and min(counts) < REPLICATE_CELL_COUNT:
        warnings.append(
            f"The replicates have {counts[0]:,} and {counts[1]:,} cells; WHO requires "
            f"{REPLICATE_CELL_COUNT} in each. Capture more fields."
        )
    if replicates and not replicates["agree"]:
        warnings.append(
            "The replicates differ by {difference_pct} points; chance explains up to {limit_pct}. "
            "Repeat the count.".format_map(replicates)
        )
    return warnings


def build_measurement(
    key: str, label: str, values: Sequence[float | None], cell_count: int, unit: str = "%"
) -> dict[str, Any]:
    """Return one entry for a sample's record. `values` are the estimate and its 95% interval."""
    value, low, high = values
    return {
        "key": key,
        "label": label,
        "value": value,
        "unit": unit,
        "ci95": None if low is None else [low, high],
        "cell_count": cell_count,
    }


def encode_sample_files(
    title: str, measurements: Sequence[dict[str, Any]], warnings: Sequence[str], html: str
) -> dict[str, bytes]:
    """Return the files by which results join a sample's record and report, by name."""
    results = {"title": title, "measurements": measurements, "warnings": warnings}
    return {
        SAMPLE_RESULTS_FILE_NAME: json.dumps(results, indent=2).encode(),
        SAMPLE_SECTION_FILE_NAME: f"<h2>{title}</h2>\n{html}".encode(errors="replace"),
    }
