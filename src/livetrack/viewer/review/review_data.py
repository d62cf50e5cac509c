"""The data that is loaded before the review page is shown."""

from dataclasses import dataclass

from livetrack.analysis.datasets import ReviewDataset, refresh_results
from livetrack.core.summary import Summary
from livetrack.store.results import ResultsReader
from livetrack.viewer.review.frame_provider import FrameProvider
from livetrack.viewer.review.track_table import TrackRows, read_track_rows
from livetrack.viewer.worker import AnalysisWorker


@dataclass(frozen=True, slots=True)
class ReviewData:
    """A dataset with its current results and its open frames."""

    dataset: ReviewDataset
    summary: Summary
    rows: TrackRows
    frame_provider: FrameProvider


def read_review_data(dataset: ReviewDataset) -> ReviewData:
    """Read a dataset whose results are current. Call this on a background thread."""
    summary = ResultsReader(dataset.directory).summary
    return ReviewData(dataset, summary, read_track_rows(dataset.directory), FrameProvider(dataset))


def load_review_data(dataset: ReviewDataset, worker: AnalysisWorker) -> ReviewData:
    """Update a dataset's results and read them. Call this on a background thread."""
    worker.call_function(refresh_results, dataset)
    return read_review_data(dataset)
