"""Construction of the detector, classifier and associator that a preset names.

The output of a plugin is validated, because the kernels that receive it check no bounds.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livetrack.core.arrays import FloatArray
from livetrack.core.detections import MAX_DETECTIONS, Detections
from livetrack.core.entry_points import wrap_plugin_errors
from livetrack.core.frame import Frame
from livetrack.core.threads import RangeExecutor
from livetrack.detect.builtin import DETECTOR_FACTORIES
from livetrack.detect.cells.classifier import CellClassifier
from livetrack.detect.cells.fusion import (
    ConfidenceClassifier,
    FusedClassifier,
    PeakMatchingDetector,
)
from livetrack.detect.cells.network import CellNetwork
from livetrack.detect.cells.schedule import ScheduledNetwork
from livetrack.detect.debris.network import DebrisNetwork
from livetrack.detect.protocols import Detector, TrackClassifier
from livetrack.detect.settings import BUILTIN_DETECTORS
from livetrack.errors import ConfigurationError, LimitError
from livetrack.pipeline.plugin_factory import create_component
from livetrack.pipeline.preset import Preset
from livetrack.track.association import BUILTIN_ASSOCIATORS
from livetrack.track.association.candidates import CandidatePairs
from livetrack.track.association.protocol import PredictedTracks, TrackEndpoints

if TYPE_CHECKING:
    from livetrack.plugin import parts


class CheckedDetector:
    """A plugin's detector, with its errors wrapped and its output validated."""

    def __init__(self, preset: Preset) -> None:
        self.name = preset.detect.detector
        self._detector: parts.Detector = create_component(
            "detector", self.name, preset, BUILTIN_DETECTORS
        )
        self.description = str(self._detector.about)

    def detect(self, frame: Frame) -> Detections:
        """Return the objects in the next frame; none if the frame is uncertain."""
        if frame.uncertain:
            return Detections.of([])
        with wrap_plugin_errors("detector", self.name):
            output = self._detector.detect(frame)
            detections = Detections.of(
                output.xy_um, output.confidence, output.size_um, output.features
            )
        if len(detections) > MAX_DETECTIONS:
            raise LimitError(
                f"The detector {self.name!r} returned {len(detections):,} objects for frame "
                f"{frame.index}, which exceeds the limit of {MAX_DETECTIONS:,}. Check its settings."
            )
        return detections


class CheckedAssociator:
    """A plugin's associator, with its errors wrapped and its output validated."""

    def __init__(self, preset: Preset) -> None:
        self.name = preset.track.associator
        self._associator: parts.Associator = create_component(
            "associator", self.name, preset, BUILTIN_ASSOCIATORS
        )
        self.description = str(self._associator.about)
        self.longest_gap_s = self._associator.longest_gap_s

    def shift_um(self, detections: Detections, frame: Frame) -> complex:
        """Return the unreported displacement of the sample since the last call, as x + iy."""
        with wrap_plugin_errors("associator", self.name):
            shift_um = complex(self._associator.shift_um(detections, frame))
            if not abs(shift_um) < math.inf:
                raise ValueError(f"shift_um must return a finite number, not {shift_um}")
            return shift_um

    def noise_um2(self, detections: Detections) -> FloatArray:
        """Return the additional position variance of each detection."""
        with wrap_plugin_errors("associator", self.name):
            noise_um2 = self._associator.noise_um2(detections)
            return _validate_output("noise_um2", noise_um2, len(detections))

    def associate(
        self, pairs: CandidatePairs, tracks: PredictedTracks, detections: Detections, frame: Frame
    ) -> FloatArray:
        """Return the probability of each pair."""
        with wrap_plugin_errors("associator", self.name):
            probability = self._associator.associate(pairs, tracks, detections, frame)
            return _validate_output("associate", probability, len(pairs.odds))

    def link(self, earlier: TrackEndpoints, later: TrackEndpoints) -> FloatArray:
        """Return the odds that each end in `earlier` and start in `later` are one cell."""
        with wrap_plugin_errors("associator", self.name):
            return _validate_output("link", self._associator.link(earlier, later), len(earlier.t_s))


class Components(NamedTuple):
    """The replaceable stages of a pipeline."""

    detector: Detector
    classifier: TrackClassifier | None
    """None if every object is a cell."""
    network: ScheduledNetwork | None
    """The whole-cell network, if the detector and the classifier use it."""
    associator: CheckedAssociator | None
    """None for a built-in associator, which runs inside the tracker's kernel."""
    plugin_descriptions: dict[str, str]
    """Description of each plugin among them, by name."""


def create_components(preset: Preset, executor: RangeExecutor) -> Components:
    """Create the stages that a preset names, and load their plugins and models."""
    settings = preset.detect
    if preset.track.scale_with_size and "head_um" not in settings.model_fields_set:
        raise ConfigurationError(
            "The size of the objects is unknown; set detect.head_um to their length in µm."
        )
    descriptions = {}
    is_builtin = settings.detector in BUILTIN_DETECTORS
    network = None
    has_heads = settings.detector != "region"
    if settings.reject_debris and has_heads and (is_builtin or settings.second_opinion):
        network = ScheduledNetwork(CellNetwork(settings.cell_model), settings.head_um)
    detector: Detector
    classifier: TrackClassifier | None = None
    if is_builtin:
        detector = DETECTOR_FACTORIES[settings.detector](settings, executor, network)
        if network is not None:
            classifier = CellClassifier(network, DebrisNetwork.load_weights(settings.debris_model))
    else:
        detector = CheckedDetector(preset)
        descriptions[detector.name] = detector.description
        if network is not None:
            detector = PeakMatchingDetector(detector, settings, executor, network)
            debris_network = DebrisNetwork.load_weights(settings.debris_model)
            classifier = FusedClassifier(network, debris_network, settings.cell_confidence)
        elif settings.reject_debris:
            classifier = ConfidenceClassifier(settings.cell_confidence)
    associator = None
    if preset.track.associator not in BUILTIN_ASSOCIATORS:
        associator = CheckedAssociator(preset)
        descriptions[associator.name] = associator.description
    return Components(detector, classifier, network, associator, descriptions)


def _validate_output(method_name: str, values: object, length: int) -> FloatArray:
    column = np.array(values, float)
    if column.shape != (length,) or not np.all((column >= 0) & (column < math.inf)):
        raise ValueError(f"{method_name} must return {length} finite, non-negative numbers")
    return column
