"""Storage of a live run's results, frames and messages, in one run directory for each sample."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec

from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.core.events import EventQueue
from livetrack.core.frame import Frame
from livetrack.core.threads import create_completed_future
from livetrack.daemon.run_directory import (
    OutputDirectory,
    RunOrigin,
    find_next_run_directory,
    open_run_writer,
    write_results,
)
from livetrack.errors import ConfigurationError, InputError
from livetrack.pipeline.preset import Preset
from livetrack.pipeline.result import Result
from livetrack.store.run.recorder import Recorder
from livetrack.store.run.writer import RunWriter
from livetrack.stream.messages import EventMessage, Message


class RunSink:
    """Writes to the current sample's run directory. It must be closed.

    Args:
        output_directory: The first sample's directory. With None, nothing is stored.
        origin: The profile and the replayed recording, for each run's header.
        events: Receives the events of storage.
        should_record: Record the frames of every sample.
        request_stop: Ends the run, from any thread. It is called if the current run directory is
            lost, since nothing could be stored from then on.
    """

    def __init__(
        self,
        output_directory: OutputDirectory | None,
        origin: RunOrigin,
        events: EventQueue,
        *,
        should_record: bool,
        request_stop: Callable[[], object],
    ) -> None:
        self.writer: RunWriter | None = None
        self._output_directory = output_directory
        self._origin = origin
        self._events = events
        self._should_record = should_record
        self._request_stop = request_stop
        self._preset = Preset()
        self._rules: object = None
        self._pre_trigger_s = 0.0
        self._run_resources = ExitStack()
        self._export_executor = ThreadPoolExecutor(1, "livetrack-results")
        self._frame_count = 0
        self._first_frame_index = 0
        self._next_frame_index = 0
        self._earlier_lost_count = 0
        """Number of frames lost in the earlier samples."""

    @property
    def directory(self) -> Path | None:
        """The current run directory, unless there is none or it has been lost."""
        writer = self.writer
        return None if writer is None or writer.is_directory_lost else writer.directory

    @property
    def is_recording(self) -> bool:
        """Whether frames are being recorded."""
        return self.writer is not None and self.writer.recorder.is_recording

    def get_recorder(self) -> Recorder:
        """Return the recorder, or raise `ConfigurationError` if nothing is stored."""
        if self.writer is None:
            raise ConfigurationError("This run has no directory to save frames in; specify `out`.")
        return self.writer.recorder

    def open_first_run(self, preset: Preset, *, overwrite: bool) -> None:
        """Create the first sample's run, replacing an existing one only with `overwrite`."""
        if self._output_directory is not None:
            self._open_run(self._output_directory, preset, overwrite=overwrite)

    def start_next_run(self, preset: Preset) -> None:
        """Continue in a new directory, and export the current run on another thread.

        A run that has no frame yet is reused.
        """
        if self._output_directory is None or self.writer is None or not self._frame_count:
            return
        directory = self._output_directory
        if directory is not True:
            directory = find_next_run_directory(Path(directory))
        self.switch_run(directory, preset)

    def switch_run(self, directory: OutputDirectory | None, preset: Preset) -> Future[None]:
        """Continue in a new directory, or with None store nothing, from the next frame.

        Returns:
            A future that completes when the previous run has been closed and exported.
        """
        previous_writer = self.writer
        previous_resources = self._run_resources
        if directory is None:
            self.writer = None
            self._run_resources = ExitStack()
        else:
            self._open_run(directory, preset, overwrite=False)
        frame_count = self._frame_count
        lost_count = self._next_frame_index - self._first_frame_index - frame_count
        self._earlier_lost_count += lost_count
        self._first_frame_index = self._next_frame_index
        self._frame_count = 0
        if previous_writer is None:
            return create_completed_future()
        return self._export_executor.submit(
            self._finish_earlier_run,
            previous_writer,
            previous_resources,
            frame_count=frame_count,
            lost_count=lost_count,
        )

    def consume_result(self, result: Result, timed_frame: TimedFrame) -> None:
        """Store a result, and pass its frame to the recorder."""
        self._frame_count += 1
        self._next_frame_index = result.frame + 1
        if self.writer is not None:
            self.writer.add_result(result)
            self.writer.recorder.submit_frame(timed_frame.frame)

    def store_message(self, message: Message) -> None:
        """Store an `event`, `stats` or `status` message."""
        if self.writer is None:
            return
        keys = message.__struct_encode_fields__
        values = dict(zip(keys, msgspec.structs.astuple(message), strict=True))
        values.pop("private", None)  # Only the stream withholds text.
        if isinstance(message, EventMessage):
            self.writer.event(values)
        else:
            self.writer.add_stats({"topic": message.topic, **values})

    def save_snapshot(self, frame: Frame, name: str) -> Future[Path]:
        """Start to save a frame under a name, from any thread."""
        return self.get_recorder().snapshot(frame, name)

    def set_rules(self, rules: object, *, pre_trigger_s: float) -> None:
        """Record the active rules.

        Args:
            rules: The rules as plain values.
            pre_trigger_s: Length of past frames that the recorder must retain for them.
        """
        self._rules = rules
        self._pre_trigger_s = pre_trigger_s
        if self.writer is not None:
            self.writer.update_metadata(self._preset, rules)
            self.writer.recorder.keep(pre_trigger_s)

    def update_metadata(self, preset: Preset) -> None:
        """Replace the preset in the current run's header."""
        self._preset = preset
        if self.writer is not None:
            self.writer.update_metadata(preset)

    def stop_recording(self) -> None:
        """Wait for the exports of earlier samples, and close the recorder."""
        self._export_executor.shutdown()
        if self.writer is not None:
            self.writer.recorder.close()

    def finish_run(self, dropped_count: int, *, is_complete: bool, is_stop_requested: bool) -> None:
        """Close the last run, and write its tables and report.

        Args:
            dropped_count: Number of frames lost in all samples.
            is_complete: False if a failure or a stop truncated the data.
            is_stop_requested: Whether a user or a rule ended the run.
        """
        if (writer := self.writer) is not None:
            writer.close(dropped_count - self._earlier_lost_count, complete=is_complete)
            write_results(
                writer.directory,
                self._frame_count,
                self._events,
                is_stop_requested=is_stop_requested,
            )

    def close(self) -> None:
        """Release the run directory."""
        self._export_executor.shutdown()
        self._run_resources.close()

    def _open_run(self, directory: OutputDirectory, preset: Preset, *, overwrite: bool) -> None:
        resources = ExitStack()
        writer = resources.enter_context(
            open_run_writer(
                directory,
                self._origin,
                preset,
                self._events,
                overwrite=overwrite,
                rules=self._rules,
                first_frame_index=self._next_frame_index,
                on_directory_lost=self._stop_if_directory_lost,
            )
        )
        self._run_resources = resources
        self._preset = preset
        if self._should_record:
            writer.recorder.start()
        writer.recorder.keep(self._pre_trigger_s)
        self.writer = writer

    def _stop_if_directory_lost(self) -> None:
        if self.directory is None:  # The loss of an earlier sample's directory is only a fault.
            self._request_stop()

    def _finish_earlier_run(
        self, writer: RunWriter, resources: ExitStack, *, frame_count: int, lost_count: int
    ) -> None:
        try:
            with resources:
                writer.close(lost_count)
                write_results(writer.directory, frame_count, self._events, is_stop_requested=False)
        except (InputError, OSError) as error:
            self._events.emit_event("fault", str(error))
        else:
            self._events.emit_event(
                "results_written", f"The tables and the report are in {writer.directory}."
            )
