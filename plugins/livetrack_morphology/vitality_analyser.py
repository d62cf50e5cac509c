"""The analyser behind `livetrack morphology vitality`."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import cv2
from pydantic import Field

from livetrack.errors import ConfigurationError, InputError
from livetrack.plugin import (
    AnalyserInput,
    AnalyserOptions,
    BatchSummary,
    Finding,
    ImageAnalyser,
    ImageResult,
    ImageRow,
    StillImage,
    load_template_file,
)
from livetrack_morphology.counts import (
    SAMPLE_RESULTS_FILE_NAME,
    SAMPLE_SECTION_FILE_NAME,
    build_measurement,
    compare_replicates,
    encode_sample_files,
    estimate_percentage,
    list_count_warnings,
)
from livetrack_morphology.labels import NOT_SPERM
from livetrack_morphology.vitality import Assay, find_stained_heads

LIVE, DEAD = "live", "dead"
_SUMMARY_FILE_NAME = "vitality.json"
_OVERLAY_SUFFIX = "_vitality.png"
_LABEL_BY_KEY = {"L": LIVE, "D": DEAD, "X": NOT_SPERM}
_DEFAULT_DEAD_RATIOS = {"eosin-nigrosin": 1.35, "fluorescence": 0.5}
_GREY_REASON = "the image is grey; vitality needs colour images"
_VALIDATION_NOTICE = "Vitality has been tested only on rendered fields. Check the labels by eye."


class VitalityOptions(AnalyserOptions):
    """The `[plugins.vitality]` section of a preset."""

    assay: Assay = "eosin-nigrosin"
    """`eosin-nigrosin`, or `fluorescence` with dead cells red and live cells green or blue."""
    head_um: float = Field(4.5, ge=1, le=50)
    """Length of a head."""
    dead_ratio: float | None = Field(None, gt=0)
    """A head is dead above this ratio of red to the live colour. By default 1.35 for eosin, so
    that faint pink is live, and 0.5 for fluorescence, so that a head with both dyes is dead."""


class Vitality(ImageAnalyser):
    """The percentage of live cells, from the colour of each head."""

    Options = VitalityOptions
    options: VitalityOptions
    values = ("reason",)
    title = "Sperm vitality"
    table = "vitality.csv"
    table_columns = ("head", "x_px", "y_px", "label", "red_ratio", "reason", "operator_label")
    picture_suffixes = (_OVERLAY_SUFFIX,)
    further_files = (_SUMMARY_FILE_NAME, SAMPLE_RESULTS_FILE_NAME, SAMPLE_SECTION_FILE_NAME)
    choices: ClassVar = {
        "assay": {"eosin-nigrosin": "Eosin-nigrosin", "fluorescence": "Two-colour fluorescence"}
    }
    override_keys: ClassVar = {"L": "Live", "D": "Dead", "X": "Not a sperm"}

    def analyse(self, analyser_input: AnalyserInput) -> Finding:
        """Return the reason why a run's frames cannot be assessed."""
        return Finding(values={"reason": _GREY_REASON})

    def check_image(self, still: StillImage) -> None:
        """Ask for the pixel size."""
        if not still.um_per_px:
            raise ConfigurationError(
                f"{still.path.name} states no pixel size, by which heads are told from debris; "
                "specify `um_per_px`."
            )

    def examine(self, still: StillImage) -> ImageResult:
        """Return a row for each head, or one row with the reason why there is none."""
        if still.colour is None or not still.um_per_px:
            return ImageResult([{"reason": _GREY_REASON if still.um_per_px else "no pixel size"}])
        head_px = self.options.head_um / still.um_per_px
        try:
            heads = find_stained_heads(still.colour, self.options.assay, head_px)
        except InputError as error:
            return ImageResult([{"reason": str(error)}])
        overlay, rows = still.to_rgb(), list[ImageRow]()
        for number, (x_px, y_px, red_ratio) in enumerate(heads, 1):
            cv2.circle(
                overlay, (round(x_px), round(y_px)), round(head_px), (240, 228, 66), 1, cv2.LINE_AA
            )
            rows.append(
                {
                    "head": number,
                    "x_px": round(x_px, 1),
                    "y_px": round(y_px, 1),
                    "radius_px": round(1.5 * head_px),
                    "red_ratio": round(red_ratio, 2),
                }
            )
        return ImageResult(rows or [{"reason": "no head was found"}], {_OVERLAY_SUFFIX: overlay})

    def revise_rows(self, rows: Sequence[ImageRow]) -> list[ImageRow]:
        """Label each head by its colour, unless the operator has."""
        dead_ratio = self.options.dead_ratio or _DEFAULT_DEAD_RATIOS[self.options.assay]
        return [
            row
            if (ratio := row.get("red_ratio")) is None
            else row
            | {"label": row.get("operator_label") or (DEAD if float(ratio) > dead_ratio else LIVE)}
            for row in rows
        ]

    def override_label(self, row: ImageRow, key: str) -> str:
        """Return the label of one of `override_keys`."""
        return _LABEL_BY_KEY[key]

    def conclude(self, rows: Sequence[ImageRow], output_directory: Path) -> BatchSummary:
        """Summarise all images as one sample."""
        cells = [row for row in rows if row["label"] in (LIVE, DEAD)]
        live = estimate_percentage(sum(row["label"] == LIVE for row in cells), len(cells))
        replicates = compare_replicates(cells, lambda row: row["label"] == LIVE)
        reasons = Counter(str(row["reason"]) for row in rows if row["reason"]).most_common(3)
        warnings = [
            *(f"Images not counted: {count:,}; {text.rstrip('.')}." for text, count in reasons),
            *list_count_warnings(len(cells), replicates),
            _VALIDATION_NOTICE,
        ]
        text = "No head was counted."
        if cells:
            text = (
                f"Live: {live['count']:,} of {len(cells):,} cells, {live['pct']:.1f}% "
                f"(95% interval {live['low_pct']:.1f} to {live['high_pct']:.1f})."
            )
        sample = {
            "assay": self.options.assay,
            "heads": len(cells),
            "live": live,
            "replicates": replicates,
            "overrides": sum(bool(row["operator_label"]) for row in rows),
            "warnings": warnings,
        }
        html = load_template_file(Path(__file__).with_name("vitality.html")).render(
            **sample, text=text
        )
        percentages = live["pct"], live["low_pct"], live["high_pct"]
        measurement = build_measurement("vitality_pct", "Vitality", percentages, len(cells))
        files = encode_sample_files("Vitality", [measurement], warnings, html)
        files[_SUMMARY_FILE_NAME] = json.dumps(sample, indent=2).encode()
        return BatchSummary("\n".join([text, *warnings]), html, files)
