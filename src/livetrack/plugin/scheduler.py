"""Scheduling of a preset's analysers alongside the pipeline."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Literal

import numpy as np

from livetrack.core.entry_points import load_entry_point
from livetrack.core.findings import Finding
from livetrack.core.frame import Frame
from livetrack.core.tracks import Tracks
from livetrack.errors import ConfigurationError, InputError, StateError, replace_parameter_names
from livetrack.pipeline.plugin_factory import parse_plugin_options
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.plugin.findings import AnalyserInput, Trajectories
from livetrack.plugin.parts import Analyser
from livetrack.plugin.runners import InProcessRunner, SubprocessRunner

_MIN_SETTLED_S = 0.25
"""Time that the tracker needs to confirm the cells after the view has settled."""
_TIME_TOLERANCE_S = 1e-6

type _TrackHistory = Sequence[tuple[float, Tracks]]
"""Time and tracks of recent frames, oldest first."""


class AnalyserScheduler:
    """Runs a preset's analysers and attaches their findings to results. It must be closed.

    Args:
        preset: Names and options of the analysers, which the constructor loads.
        live: If True, each analyser runs in a worker process and skips the frames that arrive
            while it is busy. If False, each call waits for it, so findings are reproducible.
    """

    def __init__(self, preset: Preset, *, live: bool) -> None:
        with ExitStack() as stack:
            self._slots = {
                name: stack.enter_context(closing(_AnalyserSlot(name, preset, is_live=live)))
                for name in preset.analysers
            }
            self._exit_stack = stack.pop_all()
        self._descriptions = {name: slot.runner.about for name, slot in self._slots.items()}
        self._history_duration_s = max(
            (slot.analyser_class.trail_s for slot in self._slots.values()), default=0.0
        )
        self._track_history: deque[tuple[float, Tracks]] = deque()
        self._latest_findings: dict[str, Finding] = {}
        self._field = -1
        self._settled_since_s = math.inf

    def request_analysis(self, name: str) -> None:
        """Run the analyser `name` on the next frame that it can accept."""
        if name not in self._slots or self._slots[name].has_failed:
            raise StateError(f"No analyser {name!r:.60} is running; add it to analysers.")
        self._slots[name].next_analysis_s = -math.inf

    def discard_pending_findings(self) -> None:
        """Discard the findings of analyses in progress, because a new sample starts."""
        for slot in self._slots.values():
            slot.is_stale = True

    def attach_findings(self, result: Result, frame: Frame | None = None) -> Result:
        """Start the analyses that are scheduled, and return `result` with the completed findings.

        Args:
            result: The pipeline's result for the current frame.
            frame: That frame, or None if there are no pixels. An analyser receives a copy.
        """
        if not self._slots:
            return result
        self._update_history(result)
        findings = []
        for slot in self._slots.values():
            if slot.is_ready(result.t_s, result.t_s - self._settled_since_s, frame):
                slot.submit_input(result, list(self._track_history), frame)
            if finding := slot.collect_finding():
                findings.append(finding)
        self._latest_findings |= {finding.analyser: finding for finding in findings}
        self._latest_findings = {
            name: finding
            for name, finding in self._latest_findings.items()
            if finding.field == self._field
        }
        return replace(
            result,
            findings=tuple(findings),
            latest_findings=dict(self._latest_findings),
            plugin_descriptions=result.plugin_descriptions | self._descriptions,
        )

    def close(self) -> None:
        """Stop the analysers without waiting for their findings."""
        self._exit_stack.close()

    def _update_history(self, result: Result) -> None:
        if result.view.field != self._field or not result.view.settled:
            self._field = result.view.field
            self._settled_since_s = math.inf
            self._track_history.clear()
        if result.view.settled:
            self._settled_since_s = min(self._settled_since_s, result.t_s)
            self._track_history.append((result.t_s, result.tracks))
            while self._track_history[0][0] < result.t_s - self._history_duration_s:
                self._track_history.popleft()


def check_finding_name(name: str, attribute: Literal["values", "columns"]) -> None:
    """Raise an `InputError` unless an installed analyser declares a value.

    Args:
        name: Analyser and key, as in "classes.slp_pct".
        attribute: The declaration of the analyser class that must contain the key.
    """
    analyser_name, _, key = name.partition(".")
    valid_keys = getattr(load_entry_point("analyser", analyser_name), attribute)
    if key not in valid_keys:
        raise ConfigurationError(
            f"The analyser {analyser_name!r} does not provide {key!r:.60}; use one of: "
            f"{', '.join(valid_keys) or 'none'}."
        )


class _AnalyserSlot:
    """One analyser, with its schedule and its analysis in progress."""

    def __init__(self, name: str, preset: Preset, *, is_live: bool) -> None:
        self.analyser_class: type[Analyser] = load_entry_point("analyser", name)
        options = parse_plugin_options(self.analyser_class, name, preset)
        self.runner = (
            SubprocessRunner(name, preset, options.timeout_s)
            if is_live
            else InProcessRunner(name, preset)
        )
        self.next_analysis_s = -math.inf if options.every_s else math.inf
        self.has_failed = False
        self.is_stale = False
        """Whether the analysis in progress belongs to a previous sample."""
        self._name = name
        self._interval_s = options.every_s or math.inf
        self._is_live = is_live
        self._executor = ThreadPoolExecutor(1, f"livetrack-{name}")
        self._pending_finding: Future[Finding] | None = None

    def is_ready(self, t_s: float, settled_duration_s: float, frame: Frame | None) -> bool:
        """Return True if the analyser is idle and scheduled, and the frame meets its needs."""
        if self.has_failed or self._pending_finding is not None:
            return False
        if self.analyser_class.needs_image and (frame is None or frame.uncertain):
            return False
        min_settled_s = max(self.analyser_class.trail_s, _MIN_SETTLED_S) - _TIME_TOLERANCE_S
        if self.analyser_class.needs_steady_view and settled_duration_s < min_settled_s:
            return False
        return t_s >= self.next_analysis_s - _TIME_TOLERANCE_S

    def submit_input(self, result: Result, history: _TrackHistory, frame: Frame | None) -> None:
        """Start an analysis on the slot's thread."""
        self.next_analysis_s = result.t_s + self._interval_s
        self.is_stale = False
        frame = copy.deepcopy(frame) if self.analyser_class.needs_image else None
        self._pending_finding = self._executor.submit(self._compute_finding, result, history, frame)

    def collect_finding(self) -> Finding | None:
        """Return the completed finding, if any. Offline, wait for the analysis in progress."""
        if self._pending_finding is None or (self._is_live and not self._pending_finding.done()):
            return None
        finding = self._pending_finding.result()
        self._pending_finding = None
        self.has_failed = finding.fault is not None
        return None if self.is_stale and not self.has_failed else finding

    def close(self) -> None:
        self.runner.close()
        self._executor.shutdown()

    def _compute_finding(
        self, result: Result, history: _TrackHistory, frame: Frame | None
    ) -> Finding:
        tracks = result.tracks
        analyser_input = AnalyserInput(
            t_s=result.t_s,
            capture=result.capture,
            size_um=result.view.size_um,
            id=tracks.id[tracks.cell_mask],
            xy_um=tracks.xy_um[tracks.cell_mask],
            trails=_build_trajectories(result, history, self.analyser_class.trail_s),
            frame=frame,
        )
        try:
            finding = self.runner.run_analyser(analyser_input)
        except InputError as error:
            cause = replace_parameter_names(str(error), {})
            finding = Finding(fault=f"{cause} It was disabled at {result.t_s:.1f} s.")
        return replace(
            finding,
            analyser=self._name,
            frame=result.frame,
            t_s=result.t_s,
            field=result.view.field,
        )


def _build_trajectories(result: Result, history: _TrackHistory, duration_s: float) -> Trajectories:
    """Return the last `duration_s` of the measured positions of the cells in `result`."""
    recent = [tracks for t_s, tracks in history if t_s >= result.t_s - duration_s]
    ids, t_s, xy_um, is_measured = (
        np.concatenate([getattr(tracks, column) for tracks in recent or [result.tracks]])
        for column in ("id", "t_s", "xy_um", "measured")
    )
    cell_ids = result.tracks.id[result.tracks.cell_mask]
    is_selected = is_measured & np.isin(ids, cell_ids) & (duration_s > 0)
    rows = np.flatnonzero(is_selected)[ids[is_selected].argsort(kind="stable")]
    drift_um = np.outer(t_s[rows] - result.t_s, result.motility.drift_um_s)
    return Trajectories(id=ids[rows], t_s=t_s[rows], xy_um=xy_um[rows] - drift_um)
