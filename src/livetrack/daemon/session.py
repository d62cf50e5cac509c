"""The analysis of the current sample, and the change to the next one."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from numpy.typing import DTypeLike

from livetrack.core.frame import Frame
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.selection import SelectionMonitor
from livetrack.errors import InputError
from livetrack.pipeline.pipeline import Pipeline
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.plugin.scheduler import AnalyserScheduler


class PreparedSample(NamedTuple):
    """The loaded and compiled components for a sample that has not started."""

    preset: Preset
    pipeline: Pipeline
    analyser_scheduler: AnalyserScheduler


class SampleSession:
    """Analyses one sample after another from a continuous stream. It must be closed.

    Only the analysis thread modifies it. No track id or field number recurs between samples.

    Args:
        preset: The first sample's preset.
        thread_count: As `threads` for `Pipeline`.
        run_sink: Receives the sample's metadata, and starts a run directory for each new sample.
    """

    def __init__(self, preset: Preset, thread_count: int | None, run_sink: RunSink) -> None:
        self.preset = preset
        self.pipeline = Pipeline(preset, thread_count, is_live=True)
        self.analyser_scheduler = AnalyserScheduler(preset, live=True)
        self.selection_monitor = SelectionMonitor()
        self.latest_result: Result | None = None
        self.first_field: int | None = None
        """The field of the current sample's first frame."""
        self._thread_count = thread_count
        self._run_sink = run_sink
        self._dtypes: tuple[DTypeLike, ...] = ()
        self._executor = ThreadPoolExecutor(1, "livetrack-samples")
        self._unused_schedulers: set[AnalyserScheduler] = set()

    def compile_kernels(self, dtypes: tuple[DTypeLike, ...]) -> None:
        """Compile for the source's pixel types, now and for each prepared sample."""
        self._dtypes = dtypes
        for dtype in dtypes:
            self.pipeline.compile_kernels(dtype)

    def analyse_frame(self, frame: Frame, *, is_following: bool = False) -> Result:
        """Analyse a frame, and attach the findings that the analysers have completed.

        Args:
            frame: The next frame.
            is_following: Whether the stage is following a cell.
        """
        if is_following or self.selection_monitor.is_selecting:
            frame = replace(frame, is_selected=True)
        result = self.analyser_scheduler.attach_findings(self.pipeline.step(frame), frame)
        self.latest_result = result
        if self.first_field is None:
            self.first_field = result.view.field
        return result

    def update_metadata(self, preset: Preset) -> None:
        """Replace the preset by one that differs only in the details of the sample and chamber."""
        self.preset = preset
        self._run_sink.update_metadata(preset)

    def prepare_sample(self, preset: Preset) -> Future[PreparedSample]:
        """Load and compile the components of a preset, on another thread."""
        return self._executor.submit(self._load_components, preset)

    def start_sample(self, sample: PreparedSample) -> None:
        """Close the results so far, and continue with a prepared sample."""
        self._unused_schedulers.remove(sample.analyser_scheduler)
        try:
            self._replace_pipeline(sample.preset, sample.pipeline)
        except InputError:
            self._executor.submit(sample.analyser_scheduler.close)
            raise
        self._executor.submit(self.analyser_scheduler.close)
        self.analyser_scheduler = sample.analyser_scheduler

    def restart_sample(self, preset: Preset | None = None) -> None:
        """Close the results so far, and continue from the next frame with the same analysers.

        Args:
            preset: The current preset, except for the details of the sample.
        """
        preset = preset or self.preset
        self._replace_pipeline(preset, Pipeline(preset, self._thread_count, is_live=True))

    def stop_analysis(self) -> None:
        """End the pipeline, and wait for any sample that is being prepared."""
        self.pipeline.finish()
        self._executor.shutdown()

    def close(self) -> None:
        """End the analysers' processes."""
        self._executor.shutdown()
        self.analyser_scheduler.close()
        while self._unused_schedulers:
            self._unused_schedulers.pop().close()

    def _load_components(self, preset: Preset) -> PreparedSample:
        pipeline = Pipeline(preset, self._thread_count, is_live=True)
        for dtype in self._dtypes:
            pipeline.compile_kernels(dtype)
        analyser_scheduler = AnalyserScheduler(preset, live=True)
        self._unused_schedulers.add(analyser_scheduler)
        return PreparedSample(preset, pipeline, analyser_scheduler)

    def _replace_pipeline(self, preset: Preset, pipeline: Pipeline) -> None:
        self._run_sink.start_next_run(preset)
        self.update_metadata(preset)
        pipeline.continue_numbering(self.pipeline)
        self.pipeline.finish()
        self.pipeline = pipeline
        self.first_field = None
        self.selection_monitor = SelectionMonitor()
        self.analyser_scheduler.discard_pending_findings()
