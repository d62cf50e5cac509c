"""The stage that adds flagellar traces and waveforms to a result."""

import math
from dataclasses import replace

import numpy as np

from livetrack.core.flags import QualityFlag
from livetrack.core.frame import MIN_SIDE_PX, Capture, Frame
from livetrack.core.tracks import CellEvidence
from livetrack.flagellum.flags import CAPACITY_FLAG, PIXEL_SIZE_FLAG
from livetrack.flagellum.parameters import RIDGE, SEARCH
from livetrack.flagellum.records import Heads, TracingInput, Waveform
from livetrack.flagellum.runners import BackgroundRunner, InlineRunner
from livetrack.flagellum.settings import FlagellumSettings
from livetrack.motility.grades import GRADE_GROUPS
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result

_CAPACITY_FLAG_DURATION_S = 2.0


class FlagellumStage:
    """The flagella of one sequence of frames. It must be closed.

    Args:
        preset: Analysis settings.
        is_live: Trace on another thread, so that a result has the traces of earlier frames.
    """

    def __init__(self, preset: Preset, *, is_live: bool) -> None:
        runner = InlineRunner(preset.flagellum)
        self._runner = BackgroundRunner(runner) if is_live else runner
        self._head_um = preset.detect.head_um
        self._waveforms: dict[int, Waveform] = {}
        self._last_skipped_s = -math.inf
        self._flags: tuple[QualityFlag, ...] = ()

    def attach_flagella(
        self, result: Result, frame: Frame, evidence: CellEvidence | None
    ) -> Result:
        """Return `result` with the traces that are complete, and the current waveforms.

        Args:
            result: The tracks and grades of `frame`.
            frame: The current frame.
            evidence: The whole-cell network's observations of `result.tracks`, if it is in use.
        """
        heads = self._select_heads(result, evidence, is_usable=not frame.uncertain)
        outputs = self._runner.process_frame(
            TracingInput(frame.index, frame.t_s, frame.pixels, frame.capture, heads)
        )
        for output in outputs:
            self._waveforms = output.waveforms
            if output.traces.skipped_count:
                self._last_skipped_s = frame.t_s
        self._flags = ()
        if frame.capture.um_per_image_px > RIDGE.max_um_per_px:
            self._flags = (PIXEL_SIZE_FLAG,)
        elif frame.t_s - self._last_skipped_s < _CAPACITY_FLAG_DURATION_S:
            self._flags = (CAPACITY_FLAG,)
        flagella = tuple(output.traces for output in outputs)
        return replace(result, flagella=flagella, waveforms=self._waveforms)

    def compile_kernels(self) -> None:
        """Compile or load the tracer's kernels, which do not depend on the type of the pixels."""
        heads = Heads(np.zeros(1, np.int64), np.zeros((1, 2)), *np.ones((3, 1)))
        pixels = np.zeros((MIN_SIDE_PX, MIN_SIDE_PX), np.uint8)
        tracing_input = TracingInput(0, 0.0, pixels, Capture(RIDGE.max_spacing_um), heads)
        InlineRunner(FlagellumSettings()).process_frame(tracing_input)

    def get_flags(self) -> tuple[QualityFlag, ...]:
        """Return the current quality flags."""
        return self._flags

    def close(self) -> None:
        """Stop the thread of a live run."""
        self._runner.close()

    def _select_heads(
        self, result: Result, evidence: CellEvidence | None, *, is_usable: bool
    ) -> Heads:
        """Return the cells in order of priority: motile ones first, and then by age."""
        tracks = result.tracks
        rows = (tracks.cell_mask & is_usable).nonzero()[0]
        is_motile = GRADE_GROUPS["motile"][result.motility.grade[rows]]
        rows = rows[np.lexsort((tracks.id[rows], ~is_motile))]
        if evidence is None:
            length_um = direction_rad = weight = np.full(len(rows), np.nan)
        else:
            length_um, direction_rad = evidence.length_um[rows], evidence.direction_rad[rows]
            age_s = result.t_s - evidence.direction_t_s[rows]
            weight = evidence.tail_score[rows] * np.exp(-age_s / SEARCH.direction_memory_s)
        length_um = np.where(np.isnan(length_um), self._head_um, length_um)
        return Heads(tracks.id[rows], tracks.xy_um[rows], length_um, direction_rad, weight)
