"""Publication of a live run's tracks, images, statistics, events and status."""

import logging
import time
from collections.abc import Callable

from livetrack.acquire.acquisition import Acquisition
from livetrack.acquire.ring_buffer import TimedFrame
from livetrack.core.events import EventKind, EventQueue, RunEvent
from livetrack.core.frame import Frame
from livetrack.core.timing import IntervalTimer
from livetrack.daemon.health import HealthMonitor
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.session import SampleSession
from livetrack.daemon.state import RunStateMachine
from livetrack.pipeline.result import Result
from livetrack.stream.converters import encode_field_stats, encode_finding
from livetrack.stream.messages import EventMessage, Message, StatsMessage, StatusMessage
from livetrack.stream.publisher import Publisher
from livetrack.stream.server import CommandServer

STATS_INTERVAL_S = 0.2
STATUS_INTERVAL_S = 1.0
_OVERLOAD_EVENT_INTERVAL_S = 60.0

_LOG_LEVELS: dict[EventKind, int] = {
    "fault": logging.ERROR,
    "overload": logging.WARNING,
    "notice": logging.WARNING,
    "action_refused": logging.WARNING,
    "halted": logging.WARNING,
    "recovered": logging.INFO,
    "recording_started": logging.INFO,
    "recording_stopped": logging.INFO,
    "rule_fired": logging.INFO,
    "action_skipped": logging.INFO,
    "experiment_progress": logging.INFO,
    "paused": logging.INFO,
    "resumed": logging.INFO,
    "follow_ended": logging.INFO,
    "survey_ended": logging.INFO,
    "results_written": logging.INFO,
}
_STATUS_EVENT_KINDS = ("fault", "recovered", "recording_started", "recording_stopped", "halted")
"""Queued events after which the status is published without waiting for its interval."""
_logger = logging.getLogger("livetrack")


class StreamSink:
    """Sends a run's messages to the stream and the run directory, on the analysis thread.

    It is the only consumer of the run's `EventQueue`. During the compilation, the thread of
    `StartupReporter` uses it in place of the analysis thread.
    """

    def __init__(
        self,
        *,
        publisher: Publisher,
        server: CommandServer,
        state: RunStateMachine,
        events: EventQueue,
        health: HealthMonitor,
        session: SampleSession,
        run_sink: RunSink,
    ) -> None:
        self.event_listeners: list[Callable[[RunEvent], object]] = []
        """Each receives every event as it is published."""
        self._publisher = publisher
        self._server = server
        self._state = state
        self._events = events
        self._health = health
        self._session = session
        self._run_sink = run_sink
        self._stats_timer = IntervalTimer()
        self._status_timer = IntervalTimer()
        self._overload_event_timer = IntervalTimer()
        self._published_state = state.run_state
        self._was_driver_hung = False

    def has_subscriber(self) -> bool:
        """Return True if the results have a subscriber."""
        return self._publisher.has_subscriber()

    def has_preview_subscriber(self) -> bool:
        """Return True if the preview has a subscriber."""
        return self._publisher.has_preview_subscriber()

    def publish_preview(self, frame: Frame) -> None:
        """Publish an image that is neither analysed nor stored."""
        self._publisher.send_preview(frame)

    def publish_startup_status(self, acquisition: Acquisition) -> None:
        """Publish the status without storing it."""
        self._publisher.send_message(self._build_status_message(acquisition))

    def consume_result(
        self, result: Result, timed_frame: TimedFrame, acquisition: Acquisition
    ) -> None:
        """Publish a frame's tracks, then its gap, findings, images and statistics, as due."""
        health = self._health
        lost_count = health.count_frame(result.frame, result.t_s)
        self._publisher.send_tracks(result, health.dropped_count, timed_frame.arrived_s)
        now_s = time.perf_counter()
        health.add_latency(timed_frame.arrived_s, now_s)
        if lost_count:
            message = f"Frames lost before frame {result.frame:,}: {lost_count:,}."
            self._send_event(RunEvent("gap", message, lost_count=lost_count))
        for finding in result.findings:
            self._publisher.send_message(encode_finding(finding))
            if finding.fault is not None:
                self._send_event(RunEvent("fault", finding.fault))
        if result.flagella:
            self._publisher.send_flagella(result)
        if health.update_overload(acquisition):
            self._send_overload_event(now_s)
        if not health.is_overloaded:
            self._send_images(result, timed_frame)
        interval_s = STATUS_INTERVAL_S if health.is_overloaded else STATS_INTERVAL_S
        if self._stats_timer.restart_if_expired(now_s, interval_s):
            self._send_stats(result, acquisition)

    def publish_updates(self, acquisition: Acquisition) -> None:
        """Publish the queued events, and the status if it is due. Call it on every iteration."""
        self.publish_events()
        has_new_subscriber = self._publisher.has_new_status_subscriber()
        if has_new_subscriber or self._state.run_state != self._published_state:
            self._status_timer.expire_now()
        if not self._status_timer.restart_if_expired(time.perf_counter(), STATUS_INTERVAL_S):
            return
        is_driver_hung = acquisition.is_hung
        if is_driver_hung and not self._was_driver_hung:
            self._send_event(RunEvent("fault", "The camera's driver does not respond."))
        self._was_driver_hung = is_driver_hung
        self._state.set_camera_fault(is_driver_hung or acquisition.outage_message is not None)
        if not self._state.has_camera_fault:
            self._health.record_heartbeat()
        self._send_status(acquisition)

    def publish_events(self) -> None:
        """Publish the queued events."""
        for event in self._events.drain_events():
            self._send_event(event)
            if event.kind in _STATUS_EVENT_KINDS:
                self._status_timer.expire_now()

    def publish_fatal_error(self, error: Exception) -> None:
        """Publish a fault for an error that will be raised. Leave the logging to its handler."""
        self.publish_events()
        self._send_event(RunEvent("fault", str(error)), should_log=False)

    def publish_stopped(self, acquisition: Acquisition) -> None:
        """Publish the final status, and `stopped` as the last message of the run."""
        self.publish_events()
        self._send_status(acquisition)
        message = f"Analysed {self._health.frame_count:,} frames."
        self._send_event(RunEvent("stopped", message, lost_count=self._health.dropped_count))

    def _send_event(self, event: RunEvent, *, should_log: bool = True) -> None:
        if event.kind == "fault":
            self._health.record_fault(event.message)
        for listener in self.event_listeners:
            listener(event)
        if should_log and event.kind in _LOG_LEVELS:
            _logger.log(_LOG_LEVELS[event.kind], event.message)
        self._send_message(
            EventMessage(
                frame=self._health.frame_index,
                t_s=self._health.t_s,
                kind=event.kind,
                message=event.message,
                lost=event.lost_count,
                details=event.details,
            )
        )

    def _send_overload_event(self, now_s: float) -> None:
        if self._overload_event_timer.restart_if_expired(now_s, _OVERLOAD_EVENT_INTERVAL_S):
            message = (
                "Analysis is slower than the camera, so images and other optional work are "
                "suspended; crop or bin the image, or lower the frame rate."
            )
            self._send_event(RunEvent("overload", message))

    def _send_images(self, result: Result, timed_frame: TimedFrame) -> None:
        was_sent = self._publisher.send_images_throttled(timed_frame.frame)
        if not was_sent or timed_frame.frame.uncertain:
            return
        if foreground := self._session.pipeline.get_foreground_mask():
            self._publisher.send_layers(result, *foreground)

    def _send_stats(self, result: Result, acquisition: Acquisition) -> None:
        stats = self._session.pipeline.stats()
        fps = self._health.update_statistics(stats)
        source_status = acquisition.source.get_status()
        self._send_message(
            StatsMessage(
                frame=result.frame,
                t_s=result.t_s,
                **encode_field_stats(stats),
                area_um2=result.view.observed_um2,
                um_per_px=result.capture.um_per_px,
                fps=fps,
                dropped=self._health.dropped_count,
                repeated=acquisition.repeated_count,
                clock=source_status.clock,
                image_endpoint=self._publisher.image_endpoint,
            )
        )

    def _send_status(self, acquisition: Acquisition) -> None:
        self._send_message(self._build_status_message(acquisition))

    def _build_status_message(self, acquisition: Acquisition) -> StatusMessage:
        health = self._health
        status = health.update_status(acquisition, time.perf_counter())
        self._published_state = status.state
        return StatusMessage(
            frame=health.frame_index,
            t_s=health.t_s,
            state=status.state,
            frames=health.frame_count,
            dropped=health.dropped_count,
            unsaved=status.unsaved,
            recording=status.recording,
            fps=status.fps,
            queue_frames=status.queue_frames,
            queue_capacity=acquisition.ring_buffer.capacity,
            latency_p50_ms=status.latency_p50_ms,
            latency_p95_ms=status.latency_p95_ms,
            latency_p99_ms=status.latency_p99_ms,
            overloaded=status.overloaded,
            reopened=status.reopened,
            fault=status.fault,
            startup_progress=status.startup_progress,
            image_endpoint=self._publisher.image_endpoint,
            command_endpoint=self._server.endpoint,
            command_ticket=str(self._server.ticket_path),
        )

    def _send_message(self, message: Message) -> None:
        self._publisher.send_message(message)
        self._run_sink.store_message(message)
