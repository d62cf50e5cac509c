"""The analysis thread of a live run: the frame loop and the order of shutdown."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from livetrack.acquire.acquisition import Acquisition
from livetrack.core.runtime import report_thread_errors, tune_interpreter
from livetrack.daemon.components import RunComponents
from livetrack.daemon.startup import StartupReporter
from livetrack.daemon.state import RunPhase
from livetrack.errors import InputError, StateError
from livetrack.pipeline.result import Result

_POLL_INTERVAL_S = 0.05


class FrameLoop:
    """Passes each frame through the components of a run.

    Args:
        components: Open components whose source has not started.
        duration_s: As for `Daemon.run`.
        is_replay: The source is a file, so the results are incomplete if the run ends before it.
    """

    def __init__(
        self, components: RunComponents, duration_s: float | None, *, is_replay: bool
    ) -> None:
        self._run = components
        self._acquisition = Acquisition(components.source, duration_s)
        self._is_replay = is_replay
        self._has_analysis_failed = False
        components.stream_sink.event_listeners += [
            components.rule_sink.engine.record_event,
            components.dispatcher.waits.record_event,
        ]

    def run_until_stopped(
        self, *, wait_for_subscriber: bool, on_result: Callable[[Result], object] | None
    ) -> None:
        """Run as `Daemon.run` describes. Each step of the shutdown runs even if another fails."""
        run = self._run
        with closing(StartupReporter(run, self._acquisition)) as reporter:
            # Compilation cannot be interrupted, so another thread may close the run during it.
            run.control_resources.callback(reporter.close)
            run.session.compile_kernels(run.source.capabilities.dtypes)
        with (
            tune_interpreter(),
            report_thread_errors(partial(run.events.emit_event, "fault")),
            ExitStack() as shutdown,
        ):
            # These run in reverse order.
            shutdown.callback(self._publish_stopped)
            shutdown.callback(self._write_results)
            shutdown.callback(self._close_control)
            shutdown.callback(self._stop_camera)
            if wait_for_subscriber:
                self._wait_for_subscriber()
            run.state.advance_phase(RunPhase.RUNNING)
            if not run.state.is_stop_requested:
                self._acquisition.start_thread()
                try:
                    self._analyse_frames(on_result)
                except Exception as error:
                    self._has_analysis_failed = True
                    run.stream_sink.publish_fatal_error(error)
                    raise
        if self._acquisition.error is not None:
            raise self._acquisition.error

    def _wait_for_subscriber(self) -> None:
        run = self._run
        run.state.advance_phase(RunPhase.WAITING)
        while not run.state.is_stop_requested and not run.stream_sink.has_subscriber():
            self._advance_tasks(None)
            time.sleep(_POLL_INTERVAL_S)
        time.sleep(2 * _POLL_INTERVAL_S)  # A subscriber's topics arrive one at a time.

    def _analyse_frames(self, on_result: Callable[[Result], object] | None) -> None:
        run = self._run
        ring_buffer = self._acquisition.ring_buffer
        while not ring_buffer.is_finished:
            if run.state.is_stop_requested:
                self._start_shutdown()
            result = None
            timed_frame = ring_buffer.get_frame(_POLL_INTERVAL_S)
            run.dispatcher.waits.current_frame = timed_frame
            if timed_frame is not None:
                is_following = run.dispatcher.routines.followed_track_id is not None
                result = run.session.analyse_frame(timed_frame.frame, is_following=is_following)
                run.rule_sink.consume_result(result, timed_frame)  # First, for minimum latency.
                run.stream_sink.consume_result(result, timed_frame, self._acquisition)
                run.run_sink.consume_result(result, timed_frame)
                if on_result is not None:
                    on_result(result)
            self._advance_tasks(result)

    def _advance_tasks(self, result: Result | None) -> None:
        run = self._run
        if hold := run.state.hold:
            run.dispatcher.routines.stop_routine(f"The run was {hold}.")
        elif result is not None:
            run.dispatcher.routines.process_result(result)
        outcomes = run.decision_log.flush_rows(run.health.frame_index, run.run_sink.directory)
        run.session.selection_monitor.add_outcomes(outcomes)
        run.scheduler.advance_tasks()
        run.stream_sink.publish_updates(self._acquisition)

    def _start_shutdown(self) -> None:
        self._acquisition.request_stop()
        self._run.supervisor.start_shutdown()
        self._run.dispatcher.routines.stop_routine("The run ended.")

    def _stop_camera(self) -> None:
        run = self._run
        self._acquisition.ring_buffer.close_reader()
        self._start_shutdown()
        run.state.advance_phase(RunPhase.FINISHING)
        run.scheduler.cancel_tasks(StateError("The run ended before the command was complete."))
        self._acquisition.stop_thread()
        run.health.count_remaining_drops(self._acquisition, run.session.pipeline.stats())
        run.stream_sink.publish_events()
        if self._acquisition.error is not None:
            run.stream_sink.publish_fatal_error(self._acquisition.error)

    def _close_control(self) -> None:
        with self._publish_errors():
            self._run.control_resources.close()

    def _write_results(self) -> None:
        run = self._run
        is_truncated = self._is_replay and not run.source.get_status().is_exhausted
        has_camera_failed = self._acquisition.error or self._acquisition.outage_message
        run.session.stop_analysis()
        run.run_sink.stop_recording()
        run.stream_sink.publish_events()
        with self._publish_errors():
            run.run_sink.finish_run(
                run.health.dropped_count,
                is_complete=not (is_truncated or has_camera_failed or self._has_analysis_failed),
                is_stop_requested=run.state.is_stop_requested,
            )

    def _publish_stopped(self) -> None:
        self._run.state.advance_phase(RunPhase.STOPPED)
        self._run.stream_sink.publish_stopped(self._acquisition)

    @contextmanager
    def _publish_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._run.stream_sink.publish_fatal_error(error)
            raise
