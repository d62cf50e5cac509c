"""The analyser behind `analysers = ["embryo"]` and `livetrack embryo segment`."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from livetrack.plugin import (
    AnalyserInput,
    AnalyserOptions,
    BatchSummary,
    BoolArray,
    Finding,
    ImageAnalyser,
    ImageResult,
    ImageRow,
    ModelOptions,
    Preset,
    ResultsReader,
    StillImage,
)
from livetrack_embryo import WEIGHTS
from livetrack_embryo.ensemble import MaskSource, SegmentationEnsemble
from livetrack_embryo.measure import EmbryoMeasurements
from livetrack_embryo.overlay import draw_overlay, find_outlines
from livetrack_embryo.report import MICROMETRE_COLUMNS, PIXEL_COLUMNS, render_section
from livetrack_embryo.segment import Segmentation, find_ring_defect, segment_image

_SHIPPED_MODEL_VALIDATION = "unvalidated on real embryos"
_USER_MODEL_VALIDATION = "own model: unvalidated unless you have evaluated it"
_CORRECTED_VALIDATION = "outline corrected by the operator"
_STATUS_COLUMNS = ("blastocysts", "agreement_pct", "reason", "validation")


class EmbryoOptions(AnalyserOptions, ModelOptions):
    """The `[plugins.embryo]` section of a preset. `model` is an output directory of training."""

    mask_source: MaskSource = "finest"
    """`finest` for the mask of the network with the highest resolution, which scores best, or
    `ensemble` for the weighted mean of all."""


class Trophectoderm(ImageAnalyser):
    """A blastocyst's trophectoderm: its outline, area and thickness, and the embryo's diameter."""

    Options = EmbryoOptions
    needs_steady_view = False
    values = (*MICROMETRE_COLUMNS, *_STATUS_COLUMNS)
    title = "Blastocyst trophectoderm"
    table = "embryos.csv"
    table_columns = (*MICROMETRE_COLUMNS, *PIXEL_COLUMNS, "um_per_px", *_STATUS_COLUMNS)
    picture_suffixes = ("_te.png", "_overlay.png")
    mask_suffix = "_te.png"
    choices: ClassVar = {"mask_source": {"finest": "Finest network", "ensemble": "Ensemble"}}

    def __init__(self, options: EmbryoOptions, preset: Preset) -> None:
        super().__init__(options, preset)
        self._ensemble = SegmentationEnsemble(
            options.model or WEIGHTS, options.device, options.threads, options.mask_source
        )
        self._validation = _USER_MODEL_VALIDATION if options.model else _SHIPPED_MODEL_VALIDATION
        members = self._ensemble.members
        sizes = ", ".join(str(member.size) for member in members)
        self.about = f"U-Nets of {sizes} pixels on {members[0].model.provider}"

    def analyse(self, analyser_input: AnalyserInput) -> Finding:
        """Return the sizes and outlines in one frame."""
        assert analyser_input.frame is not None
        image = StillImage.from_frame(analyser_input.frame)
        segmentation = segment_image(self._ensemble, image.pixels)
        row = _build_row(image, segmentation, self._validation)
        capture = analyser_input.frame.capture
        edges_um = (
            capture.image_to_sample(edge[:, 0]) for edge in find_outlines(segmentation.ring)
        )
        return Finding(
            values={key: row.get(key) for key in self.values},
            outlines_px=[capture.sample_to_sensor(edge).tolist() for edge in edges_um],
        )

    def examine(self, image: StillImage) -> ImageResult:
        """Return one table row, the mask and the overlay."""
        return self._build_result(
            image, segment_image(self._ensemble, image.pixels), self._validation
        )

    def examine_mask(self, image: StillImage, mask: BoolArray) -> ImageResult:
        """Measure the operator's mask, which is saved even if it is not a ring."""
        segmentation = Segmentation(mask, int(mask.any()), None, find_ring_defect(mask))
        return self._build_result(image, segmentation, _CORRECTED_VALIDATION)

    def _build_result(
        self, image: StillImage, segmentation: Segmentation, validation: str
    ) -> ImageResult:
        ring, row = segmentation.ring, _build_row(image, segmentation, validation)
        caption = "not measured" if segmentation.reason else validation
        output_images = (
            ring.view(np.uint8) * np.uint8(255),
            draw_overlay(image.to_rgb(), ring, caption),
        )
        return ImageResult([row], dict(zip(self.picture_suffixes, output_images, strict=True)))

    def conclude(self, rows: Sequence[ImageRow], output_directory: Path) -> BatchSummary:
        """Return the count of measured images, and the report section."""
        measured = [row for row in rows if row["reason"] is None]
        text = f"Measured {len(measured):,} of {len(rows):,} images ({self._validation})."
        if any(row["um_per_px"] is None for row in measured):
            text += " Sizes are in pixels for files that have no pixel size."
        return BatchSummary(text, render_section(rows, output_directory))

    @classmethod
    def report(cls, results: ResultsReader, name: str) -> str:
        """Render the time course of a run's sizes."""
        table = results.read_table(f"findings_{name}.csv")
        return render_section([{key: row[key] or None for key in row} for row in table], None)


def _build_row(image: StillImage, segmentation: Segmentation, validation: str) -> ImageRow:
    ring, blastocyst_count, agreement, reason = segmentation
    status = blastocyst_count, agreement and round(100 * agreement, 1), reason, validation
    row: ImageRow = {
        "um_per_px": image.um_per_px,
        **dict(zip(_STATUS_COLUMNS, status, strict=True)),
    }
    if reason is None:
        area, thickness, diameter = sizes = EmbryoMeasurements.from_mask(ring)
        row |= zip(PIXEL_COLUMNS, sizes, strict=True)
        if scale := image.um_per_px:
            in_um = area * scale**2, thickness * scale, diameter * scale
            row |= zip(MICROMETRE_COLUMNS, in_um, strict=True)
    return row
