"""Evaluation of a few frames per second by the whole-cell network, on a background thread.

The frames that are evaluated, and the frames that receive the results, depend only on the frames'
times and sizes. A result that is late is waited for, so the output never depends on the load.
"""

import itertools
import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from livetrack.core.detections import CellEvaluation
from livetrack.core.frame import Frame
from livetrack.detect.cells.evaluation import evaluate_first_frame, evaluate_frame
from livetrack.detect.cells.head_size import HeadSizeEstimator
from livetrack.detect.cells.network import HEAD_LENGTH_PX, CellNetwork
from livetrack.detect.parameters import SCHEDULE

_TIME_TOLERANCE_S = 1e-4
"""Prevents rounding of the frame times from deciding whether a deadline is reached."""


class ScheduledNetwork:
    """The whole-cell network of one pipeline, with at most one evaluation in progress."""

    def __init__(self, network: CellNetwork, head_um: float) -> None:
        """Create a schedule that starts with the configured head length `head_um`."""
        self.head_size = HeadSizeEstimator(head_um)
        self.evaluated_t_s = -math.inf
        """Time of the latest frame whose evaluation has started."""
        self.needs_evidence = True
        """Whether to use the short interval. The consumer of the evaluations sets it."""
        self._network = network
        self._pool: ThreadPoolExecutor | None = None
        self._pending: Future[CellEvaluation] | None = None
        self._latency_s = 0.0
        self._symmetry_indices = itertools.count(1)
        """Without these, every evaluation would repeat its error on a stationary object."""

    def process_frame(self, frame: Frame) -> CellEvaluation | None:
        """Start the evaluation of a frame if one is due, and return a result if one is due.

        The first frame is evaluated at once, since its result sets the scale of the detector.
        """
        elapsed_s = frame.t_s - self.evaluated_t_s + _TIME_TOLERANCE_S
        if elapsed_s < self._latency_s:
            return None
        if elapsed_s == math.inf:
            self._record_start(frame)
            return evaluate_first_frame(self._network, frame, self.head_size)
        evaluation = None
        if self._pending is not None:
            pending, self._pending = self._pending, None
            evaluation = pending.result()
            self.head_size.add_evaluation(evaluation)
        interval_s = SCHEDULE.short_interval_s if self.needs_evidence else SCHEDULE.interval_s
        if elapsed_s >= interval_s:
            self._submit_frame(frame)
        return evaluation

    def close(self) -> None:
        """Discard the evaluation in progress, and stop the thread."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        self._pool = self._pending = None

    def _submit_frame(self, frame: Frame) -> None:
        self._record_start(frame)
        if self._pool is None:
            self._pool = ThreadPoolExecutor(1, thread_name_prefix="livetrack-network")
        # The caller may reuse the buffer of the pixels.
        planes = list(frame.planes)
        planes[frame.tracked] = frame.pixels.copy()
        self._pending = self._pool.submit(
            evaluate_frame,
            self._network,
            replace(frame, planes=tuple(planes)),
            self.head_size.head_um,
            next(self._symmetry_indices),
        )

    def _record_start(self, frame: Frame) -> None:
        self.evaluated_t_s = frame.t_s
        scale = HEAD_LENGTH_PX * frame.capture.um_per_image_px / self.head_size.head_um
        megapixel_count = frame.pixels.size * scale**2 / 1e6
        self._latency_s = max(
            SCHEDULE.min_latency_s, SCHEDULE.latency_s_per_megapixel * megapixel_count
        )
