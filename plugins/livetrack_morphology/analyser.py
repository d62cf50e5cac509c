"""The analyser behind `analysers = ["morphology"]` and `livetrack morphology classify`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np

from livetrack.errors import ConfigurationError, InputError
from livetrack.plugin import (
    AnalyserInput,
    BatchSummary,
    Finding,
    ImageAnalyser,
    ImageResult,
    ImageRow,
    IntArray,
    Model,
    Preset,
    ResultsReader,
    StillImage,
)
from livetrack_morphology import WEIGHTS
from livetrack_morphology.best_focus import BestFocusSelector
from livetrack_morphology.classifier import HeadClassifier
from livetrack_morphology.counts import (
    SAMPLE_RESULTS_FILE_NAME,
    SAMPLE_SECTION_FILE_NAME,
    encode_sample_files,
)
from livetrack_morphology.criteria import STAIN_LIMITS, STAIN_TITLES
from livetrack_morphology.head_detection import (
    detect_heads,
    is_crop_size,
    is_truncated,
    segment_heads_at,
)
from livetrack_morphology.input_domain import MIN_DIAMETER_PX, TOO_SMALL_REASON
from livetrack_morphology.metadata import ModelMetadata
from livetrack_morphology.observation import (
    BY_CLASSIFIER,
    BY_CRITERIA,
    DARK_BACKGROUND_REASON,
    MEASUREMENT_COLUMNS,
    TRUNCATED_REASON,
    CellObservation,
    has_dark_background,
    observe_field,
    observe_heads,
)
from livetrack_morphology.options import MorphologyOptions
from livetrack_morphology.part_network import PARTS_FILE_NAME
from livetrack_morphology.report import ReportGallery, annotate_image, render_section
from livetrack_morphology.sample import (
    PERCENTAGE_KEYS,
    format_sample_summary,
    list_record_measurements,
    summarise_sample,
)
from livetrack_morphology.verdicts import OVERRIDE_KEYS, Standard, judge_rows, toggle_operator_label

_SUMMARY_FILE_NAME = "morphology.json"
_OVERLAY_SUFFIX = "_heads.png"
_HEAD_ASPECT_RATIO = 0.65
_NO_HEAD_REASON = "no head was found"
_NO_SCALE_REASON = "the file states no pixel size, which strict criteria need"


class Morphology(ImageAnalyser):
    """The parts and defects of each stained sperm, and the percentage of normal forms."""

    Options = MorphologyOptions
    options: MorphologyOptions
    values = ("heads", *PERCENTAGE_KEYS, "reason", "tzi")
    # Columns that earlier versions had keep their positions.
    columns = (
        *("label", "shape", "score", *MEASUREMENT_COLUMNS[:4], "reason"),
        *("defects", "method", "species", *MEASUREMENT_COLUMNS[4:]),
    )
    title = "Sperm morphology"
    table = "heads.csv"
    table_columns = ("head", "x_px", "y_px", *columns, "operator_label")
    picture_suffixes = (_OVERLAY_SUFFIX,)
    further_files = (_SUMMARY_FILE_NAME, SAMPLE_RESULTS_FILE_NAME, SAMPLE_SECTION_FILE_NAME)
    choices: ClassVar = {"stain": STAIN_TITLES, "species": {"human": "Human", "other": "Other"}}
    default_limits: ClassVar = {
        str(stain): limits.model_dump() for stain, limits in STAIN_LIMITS.items()
    }
    override_keys = OVERRIDE_KEYS

    def __init__(self, options: MorphologyOptions, preset: Preset) -> None:
        super().__init__(options, preset)
        self._classifier = HeadClassifier(options)
        self._part_model = None
        self.about = str(self._classifier.scorer)
        if _read_own_metadata(options.model) is None:
            self._part_model = Model(WEIGHTS / PARTS_FILE_NAME, options.device, options.threads)
            self.about = f"{PARTS_FILE_NAME} and {self.about}"
        self._standard = Standard(
            options.build_limits(options.stain),
            self._classifier.metadata.scope,
            is_human=options.species == "human",
            is_own_model=self._part_model is None,
        )
        self._focus_selector = BestFocusSelector()
        self._gallery = ReportGallery()

    def check_image(self, still: StillImage) -> None:
        """Ask for the pixel size of a field."""
        if not still.um_per_px and self.examine(still).rows[0].get("reason") == _NO_SCALE_REASON:
            raise ConfigurationError(
                f"{still.path.name} states no pixel size, and strict criteria are limits in "
                "micrometres; specify `um_per_px`."
            )

    def examine(self, still: StillImage) -> ImageResult:
        """Return a row for each object, or one row with the reason why there is none."""
        method, cells = self._observe_image(still)
        if isinstance(cells, str):
            return ImageResult([{"method": method, "reason": cells}])
        in_colour = int(still.colour is not None)
        rows = [cell.row | {"head": i, "in_colour": in_colour} for i, cell in enumerate(cells, 1)]
        return ImageResult(rows, {_OVERLAY_SUFFIX: annotate_image(still.to_rgb(), cells)})

    def revise_rows(self, rows: Sequence[ImageRow]) -> list[ImageRow]:
        """Decide the scope of each slide, and then label its cells."""
        return judge_rows(rows, self._standard)

    def override_label(self, row: ImageRow, key: str) -> str:
        """Return the operator's label after one of `override_keys`."""
        return toggle_operator_label(row, key)

    def conclude(self, rows: Sequence[ImageRow], output_directory: Path) -> BatchSummary:
        """Summarise all images as one sample."""
        in_colour = all(row["in_colour"] for row in rows if row["label"])
        confusion = self._get_own_confusion(in_colour=in_colour)
        sample = summarise_sample(rows, confusion)
        sample |= {"stain": self.options.stain, "limits": self._standard.limits.model_dump()}
        gallery = self._gallery.build_figures(rows, output_directory)
        html = render_section(sample, confusion, gallery, self.options.model)
        reasons = [f"No percentage of normal forms: {sample['reason']}."] * bool(sample["reason"])
        files = encode_sample_files(
            "Morphology", list_record_measurements(sample), sample["warnings"] + reasons, html
        )
        files[_SUMMARY_FILE_NAME] = json.dumps(sample, indent=2).encode()
        return BatchSummary(format_sample_summary(sample), html, files)

    def analyse(self, analyser_input: AnalyserInput) -> Finding:
        """Judge each tracked cell in view from its sharpest frame so far, and summarise them."""
        assert analyser_input.frame is not None
        capture = analyser_input.frame.capture
        cells = self._observe_tracks(analyser_input)
        if isinstance(cells, str):
            return Finding(values={"reason": cells})
        sharpest = self._focus_selector.select_sharpest(analyser_input.t_s, cells)
        rows = self.revise_rows([cell.row for cell in sharpest])
        sample = summarise_sample(rows, self._get_own_confusion(in_colour=False))
        outlines_um = (
            capture.image_to_sample(cell.outlines_px["head"][0][::3]) for cell in cells.values()
        )
        return Finding(
            values={key: sample[key] for key in self.values},
            id=list(cells),
            cells={key: [row.get(key) for row in rows] for key in self.columns},
            outlines_px=[capture.sample_to_sensor(outline).tolist() for outline in outlines_um],
        )

    @classmethod
    def report(cls, results: ResultsReader, name: str) -> str:
        """Render the run as one sample, in which each track counts once."""
        findings_file_name, tracks = f"findings_{name}.csv", f"findings_{name}_tracks.csv"
        model_option = results.summary["preset"]["plugins"].get(name, {}).get("model")
        model, confusion = Path(model_option) if model_option else None, None
        with suppress(InputError):  # A user's model may be on another computer.
            if metadata := _read_own_metadata(model):
                confusion = metadata.build_confusion_matrix(in_colour=False)
        rows = list(results.read_table(tracks)) if (results.directory / tracks).exists() else []
        rows = rows or list(results.read_table(findings_file_name))[-1:]  # Its reason.
        sample = summarise_sample([dict(row) for row in rows], confusion)
        return f"<h2>{cls.title}</h2>" + render_section(sample, confusion, {}, model)

    def _get_own_confusion(self, *, in_colour: bool) -> IntArray | None:
        if not self._standard.is_own_model:
            return None
        return self._classifier.metadata.build_confusion_matrix(in_colour=in_colour)

    def _observe_image(self, still: StillImage) -> tuple[str, list[CellObservation] | str]:
        """Return the method for an image, and its objects or the reason why it has none."""
        image = still.pixels if still.colour is None else still.colour
        layout, um_per_px = self.options.layout, still.um_per_px
        if layout == "auto" and um_per_px and self._part_model:
            layout = "crop" if is_crop_size(image.shape, um_per_px) else "field"
        method = BY_CRITERIA if layout == "field" and self._part_model else BY_CLASSIFIER
        try:
            if self._part_model and has_dark_background(image):
                return method, DARK_BACKGROUND_REASON
            if self._part_model and layout == "field" and um_per_px:
                cells = observe_field(self._part_model, self._classifier, still.to_rgb(), um_per_px)
                return method, cells or _NO_HEAD_REASON
            heads, is_field = detect_heads(image, layout)
        except InputError as error:
            return method, str(error)
        if self._part_model and is_field:
            return BY_CRITERIA, _NO_SCALE_REASON if heads else _NO_HEAD_REASON
        cells = observe_heads(self._classifier, heads, um_per_px)
        for head, cell in zip(heads, cells, strict=True):
            if is_field and is_truncated(head, image.shape):
                cell.row.update(dict.fromkeys(MEASUREMENT_COLUMNS), reason=TRUNCATED_REASON)
        return method, cells or _NO_HEAD_REASON

    def _observe_tracks(self, analyser_input: AnalyserInput) -> dict[int, CellObservation] | str:
        """Return the objects of a frame by track id, or the reason why it has none."""
        assert analyser_input.frame is not None
        still, capture = StillImage.from_frame(analyser_input.frame), analyser_input.frame.capture
        um_per_px = capture.um_per_image_px
        length_px = self.preset.detect.head_um / um_per_px
        if length_px < MIN_DIAMETER_PX:
            return TOO_SMALL_REASON
        track_ids, tracks_px = (
            analyser_input.id.tolist(),
            capture.sample_to_image(analyser_input.xy_um),
        )
        if not self._part_model:
            heads = segment_heads_at(still.pixels, tracks_px, _HEAD_ASPECT_RATIO * length_px)
            heads = {
                i: head for i, head in heads.items() if not is_truncated(head, still.pixels.shape)
            }
            cells = observe_heads(self._classifier, list(heads.values()), um_per_px)
            return dict(zip((track_ids[i] for i in heads), cells, strict=True)) or _NO_HEAD_REASON
        if has_dark_background(still.pixels):
            return DARK_BACKGROUND_REASON
        try:
            cells = observe_field(self._part_model, self._classifier, still.to_rgb(), um_per_px)
        except InputError as error:
            return str(error)
        cells_by_track = {}
        for cell in cells if track_ids else ():
            distances_px = np.hypot(*(tracks_px - np.array([cell.row["x_px"], cell.row["y_px"]])).T)
            if distances_px.min() < length_px / 2:
                cells_by_track[track_ids[distances_px.argmin()]] = cell
        return cells_by_track or _NO_HEAD_REASON


def _read_own_metadata(directory: Path | None) -> ModelMetadata | None:
    """Return the metadata of a classifier that the user tested; None for the shipped or a copy."""
    metadata = ModelMetadata.from_directory(directory or WEIGHTS)
    return None if metadata == ModelMetadata.from_directory(WEIGHTS) else metadata
