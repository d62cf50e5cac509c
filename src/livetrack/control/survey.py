"""The routine that visits fields until each replicate has enough cells."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from livetrack.motility.replicates import fill_replicates
from livetrack.pipeline.result import Result
from livetrack.rules.actions import SurveyFields

CELL_COUNT_MARGIN = 1.05
"""Factor on the requested count, as the final tables may count slightly fewer cells."""
SETTLE_TIMEOUT_S = 10.0
"""Time beyond the dwell time after which a field that has not settled is skipped."""


@dataclass(slots=True)
class _SurveyFieldTotals:
    cell_count_sum: int = 0
    frame_count: int = 0
    settled_duration_s: float = 0.0


class SurveyRoutine:
    """Counts the cells in each field, and requests the next field after the dwell time.

    Args:
        action: The survey's parameters.
        min_track_s: Minimum settled time for a field to count, as in the tables.
        request_next_field: Starts the move to the next field.
    """

    def __init__(
        self,
        action: SurveyFields,
        min_track_s: float,
        request_next_field: Callable[[], Future[None]],
    ) -> None:
        self.action = action
        self._min_track_s = min_track_s
        self._request_next_field = request_next_field
        self._dwell_s = max(action.dwell_s, 1.5 * min_track_s)
        self._min_cell_count = CELL_COUNT_MARGIN * action.cells
        self._field_totals: dict[int, _SurveyFieldTotals] = {}
        self._previous_result: Result | None = None
        self._move_future: Future[None] | None = None
        self._previous_field: int | None = None
        self._arrival_time_s: float | None = None
        self._visited_field_count = 1

    @property
    def replicates(self) -> list[list[float]]:
        """The mean cell count of each field, for each replicate so far."""
        mean_counts = [
            totals.cell_count_sum / totals.frame_count
            for totals in self._field_totals.values()
            if totals.settled_duration_s >= self._min_track_s
        ]
        return fill_replicates(
            mean_counts,
            float,
            replicate_count=self.action.replicates,
            min_cell_count=self._min_cell_count,
        )

    @property
    def is_complete(self) -> bool:
        """Whether every replicate has enough cells."""
        replicates = self.replicates
        is_last_started = len(replicates) == self.action.replicates
        return is_last_started and sum(replicates[-1]) >= self._min_cell_count

    def process_result(self, result: Result) -> str | None:
        """Process a frame's result. Return the reason if the survey has ended."""
        self._count_cells(result)
        if self._move_future is not None:
            if not self._move_future.done():
                return None
            self._move_future.result()
            self._move_future = self._arrival_time_s = None
        if self._arrival_time_s is None:
            self._arrival_time_s = result.t_s
        field = result.view.field
        settled_s = self._field_totals.get(field, _SurveyFieldTotals()).settled_duration_s
        is_counted = field != self._previous_field and settled_s >= self._dwell_s
        if not is_counted and result.t_s < self._arrival_time_s + self._dwell_s + SETTLE_TIMEOUT_S:
            return None
        counts = " and ".join(f"{sum(fields):.0f}" for fields in self.replicates)
        if self.is_complete:
            return f"Counted {counts} cells in {self._visited_field_count} fields."
        if self._visited_field_count >= self.action.max_fields:
            return f"Counted only {counts} cells in max_fields ({self._visited_field_count})."
        self._visited_field_count += 1
        self._previous_field = field
        self._move_future = self._request_next_field()
        return None

    def build_details(self) -> dict[str, object]:
        """Return the `details` of the survey's events."""
        return {"complete": self.is_complete, "replicates": self.replicates}

    def _count_cells(self, result: Result) -> None:
        previous = self._previous_result
        self._previous_result = result if result.view.settled else None
        if result.view.settled:
            totals = self._field_totals.setdefault(result.view.field, _SurveyFieldTotals())
            totals.cell_count_sum += int(result.tracks.cell_mask.sum())
            totals.frame_count += 1
            if previous is not None and previous.view.field == result.view.field:
                totals.settled_duration_s += result.t_s - previous.t_s
