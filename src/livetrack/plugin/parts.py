"""Base classes of plugins. `livetrack plugins` prints the first line of a subclass's docstring."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from livetrack.core.arrays import FloatArray
from livetrack.core.detections import Detections
from livetrack.core.entry_points import PluginType, wrap_plugin_errors
from livetrack.core.findings import Finding
from livetrack.core.frame import Frame
from livetrack.core.settings import Settings
from livetrack.pipeline.preset import Preset
from livetrack.plugin.action_context import ActionContext
from livetrack.plugin.findings import AnalyserInput
from livetrack.store.results import ResultsReader
from livetrack.track.association.candidates import CandidatePairs
from livetrack.track.association.protocol import PredictedTracks, TrackEndpoints


class PluginComponent:
    """Base class of detectors, associators and analysers.

    The constructor runs before acquisition starts. A subclass loads its models there, and raises
    an `InputError` to reject them.

    Args:
        options: A validated instance of `Options`.
        preset: The preset of the analysis.
    """

    Options: ClassVar[type[Settings]] = Settings
    """Schema of the preset's `[plugins.NAME]` table."""
    about = ""
    """One line for summary.json and the report, such as the model and its execution provider."""

    def __init__(self, options: Any, preset: Preset) -> None:
        self.options = options
        self.preset = preset


class Detector(PluginComponent, ABC):
    """A head detector, selected by `detect.detector`. It runs on the analysis thread."""

    PLUGIN_TYPE: ClassVar[PluginType] = "detector"

    @abstractmethod
    def detect(self, frame: Frame) -> Detections:
        """Return the heads in a frame. Build the result with `Detections.of`."""


class Associator(PluginComponent, ABC):
    """A data association method, selected by `track.associator`. It runs on the analysis thread."""

    PLUGIN_TYPE: ClassVar[PluginType] = "associator"
    longest_gap_s = 0.0
    """Maximum time between the track endpoints that `link` receives, in offline analysis."""

    @abstractmethod
    def associate(
        self, pairs: CandidatePairs, tracks: PredictedTracks, detections: Detections, frame: Frame
    ) -> FloatArray:
        """Return the association probability of each candidate pair.

        Args:
            pairs: Pairs of a track and a detection inside its gate, grouped by track.
            tracks: The active tracks, in the order of `pairs.start`.
            detections: The detections that `pairs.detection` indexes.
            frame: The current frame.
        """

    def noise_um2(self, detections: Detections) -> FloatArray:
        """Return each detection's position variance in addition to the filter's own."""
        return np.zeros(len(detections))

    def shift_um(self, detections: Detections, frame: Frame) -> complex:
        """Return the sample's displacement since the previous call, as x + iy.

        Exclude any stage movement that `frame.capture` reports.
        """
        return 0j

    def link(self, ends: TrackEndpoints, starts: TrackEndpoints, /) -> FloatArray:
        """Return the odds that each pair of endpoints belongs to one cell.

        Args:
            ends: Last states of tracks that ended.
            starts: First states of tracks that started later, parallel to `ends`.
        """
        return np.zeros(len(ends.t_s))


class AnalyserOptions(Settings):
    """Base class of an analyser's options. A subclass may change the defaults."""

    every_s: float = Field(1.0, ge=0, le=86_400)
    """Minimum interval between analyses. At 0, the analyser runs only on an `analyse` action."""
    timeout_s: float = Field(60.0, gt=0, le=3600)
    """In a live run, the analyser is disabled if one analysis takes longer than this."""


class Analyser(PluginComponent, ABC):
    """A periodic measurement of images or tracks. In a live run, it has a separate process."""

    PLUGIN_TYPE: ClassVar[PluginType] = "analyser"
    Options: ClassVar[type[AnalyserOptions]] = AnalyserOptions
    values: ClassVar[tuple[str, ...]] = ()
    """Names of the values that it measures on a whole image."""
    columns: ClassVar[tuple[str, ...]] = ()
    """Names of the values that it measures on each cell."""
    needs_image: ClassVar[bool] = False
    """Whether its input includes the frame."""
    needs_steady_view: ClassVar[bool] = True
    """If False, it also receives frames in which tracking is impossible, as in a time-lapse."""
    trail_s: ClassVar[float] = 0.0
    """Duration of the trajectories in its input."""

    @abstractmethod
    def analyse(self, analyser_input: AnalyserInput, /) -> Finding:
        """Measure the sample at one frame."""

    @classmethod
    def report(cls, results: ResultsReader, name: str) -> str:
        """Return an HTML section for the report, with all text escaped.

        Args:
            results: The results directory, which contains the analyser's findings tables.
            name: The analyser's entry-point name, as used in the names of those tables.
        """
        return ""


class PluginAction(Settings, ABC):
    """An action that a rule or a command can request. Its fields are the action's keys."""

    PLUGIN_TYPE: ClassVar[PluginType] = "action"
    needs_cell: ClassVar[bool] = False
    """Whether only a rule with a cell condition may request it."""
    action: str
    """Entry-point name of the action."""


class Action(PluginAction):
    """An action that needs nothing from the run."""

    @abstractmethod
    def perform(self) -> None:
        """Execute the action, on a separate thread. Raise an `InputError` to refuse it."""


class ContextAction(PluginAction):
    """An action that uses its cell, its frame or the microscope."""

    @abstractmethod
    def perform(self, context: ActionContext, /) -> None:
        """Execute the action, on a separate thread. Raise an `InputError` to refuse it."""


def perform_action(action: PluginAction, context: ActionContext | None = None) -> None:
    """Execute a plugin's action, and convert any failure to an `InputError`.

    Args:
        action: The action.
        context: Required for a `ContextAction`.
    """
    with wrap_plugin_errors("action", action.action):
        if isinstance(action, Action):
            action.perform()
        else:
            assert isinstance(action, ContextAction)
            assert context is not None
            action.perform(context)
