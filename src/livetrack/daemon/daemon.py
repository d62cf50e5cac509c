"""The public interface of a live run, which creates and connects its components."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal, Self

from livetrack.acquire.micromanager.cameras import PacedCamera, ReplayCamera
from livetrack.acquire.micromanager.microscope import Microscope
from livetrack.acquire.micromanager.mmcore import CMMCorePlus
from livetrack.acquire.micromanager.source import MicroManagerSource
from livetrack.control.limits import Limits
from livetrack.core.events import EventQueue
from livetrack.core.settings import validate_settings
from livetrack.daemon.commands import CommandHandler
from livetrack.daemon.components import RunComponents
from livetrack.daemon.decision_log import DecisionLog
from livetrack.daemon.dispatcher import ActionDispatcher
from livetrack.daemon.health import HealthMonitor
from livetrack.daemon.loop import FrameLoop
from livetrack.daemon.rule_sink import RuleSink
from livetrack.daemon.run_directory import RunOrigin
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.session import SampleSession
from livetrack.daemon.sources import open_source, resolve_profile
from livetrack.daemon.state import RunPhase, RunStateMachine, Status
from livetrack.daemon.supervisor import DeviceSupervisor
from livetrack.daemon.tasks import TaskScheduler
from livetrack.daemon.telemetry import StreamSink
from livetrack.errors import ConfigurationError
from livetrack.pipeline.preset import PresetLike, resolve_preset
from livetrack.pipeline.result import Result
from livetrack.profile import Profile
from livetrack.rules.schema import RuleSet, load_rules
from livetrack.store.run.recorder import Recorder
from livetrack.store.run.writer import RunWriter
from livetrack.stream.publisher import Publisher
from livetrack.stream.server import CommandServer
from livetrack.stream.settings import StreamSettings


class Daemon:
    """One live run. Use it in a `with` block, and call `run` once.

    The constructor opens the ports, the devices and the run directory, or raises `InputError`.

    Args:
        source: A hardware profile; a loaded `CMMCorePlus`, which stays usable; or a `ReplayCamera`
            or other `PacedCamera`.
        preset: The analysis settings, or their name or path. The default is for human semen.
        profile: For a core, a profile or its path, whose `[camera]` is read but not loaded or
            applied. For a `PacedCamera`, only its `[stream]` and `[store]` are used.
        limits: For a core, the keys of `[limits]`, in place of the profile's.
        um_per_px: For a core, the size of an unbinned pixel, in place of its calibration.
        rules: A rules file, its keys, or loaded rules. They are checked against the limits.
        dry_run: Check and report actions without executing them.
        endpoint: Address of the stream, overriding the profile's.
        out: The run directory, or True for a dated one. With None, nothing is written.
        overwrite: Replace a run or results that are already in `out`.
        record: Record the frames, regardless of the profile.
        threads: Number of analysis threads. The default depends on the frame size.
    """

    def __init__(
        self,
        source: Profile | PacedCamera | CMMCorePlus,
        preset: PresetLike | None = None,
        *,
        profile: Profile | Path | str | None = None,
        limits: Limits | Mapping[str, Any] | None = None,
        um_per_px: float | None = None,
        rules: RuleSet | Mapping[str, Any] | Path | str | None = None,
        dry_run: bool = False,
        endpoint: str | None = None,
        out: Path | str | Literal[True] | None = None,
        overwrite: bool = False,
        record: bool = False,
        threads: int | None = None,
    ) -> None:
        if record and out is None:
            raise ConfigurationError("Frames are recorded in the run directory; specify `out`.")
        rules_path = Path(rules).absolute() if isinstance(rules, Path | str) else None
        self._is_replay = isinstance(source, ReplayCamera)
        state = RunStateMachine()
        events = EventQueue()
        scheduler = TaskScheduler()
        with ExitStack() as resources:
            resources.callback(state.advance_phase, RunPhase.STOPPED)
            if isinstance(source, PacedCamera):
                resources.callback(source.shutdown)
            profile = resolve_profile(source, profile, limits, um_per_px)
            stream_settings = _resolve_stream_settings(profile, endpoint)
            origin = RunOrigin(profile, source.path if isinstance(source, ReplayCamera) else None)
            core = None
            if isinstance(source, CMMCorePlus):
                assert profile is not None
                core, source = source, profile
            instrument_profile = source if isinstance(source, Profile) else None
            if isinstance(rules, Mapping):
                rules = validate_settings(RuleSet, dict(rules), "`rules`")
            elif not isinstance(rules, RuleSet):
                rules = load_rules(rules_path) if rules_path else RuleSet()

            run_sink = RunSink(
                out, origin, events, should_record=record, request_stop=state.request_stop
            )
            resources.callback(run_sink.close)
            session = SampleSession(resolve_preset(preset), threads, run_sink)
            resources.callback(session.close)
            health = HealthMonitor(state, run_sink)

            server = resources.enter_context(closing(CommandServer(stream_settings)))
            publisher = resources.enter_context(Publisher(stream_settings, server.ticket))
            resources.callback(server.stop_serving)  # Its thread uses the publisher.
            stream_sink = StreamSink(
                publisher=publisher,
                server=server,
                state=state,
                events=events,
                health=health,
                session=session,
                run_sink=run_sink,
            )
            self.metrics_url: str | None = None
            if (port := stream_settings.prometheus_port) is not None:
                from livetrack.daemon.metrics import serve_metrics

                metrics_server = serve_metrics(port, lambda: health.status)
                self.metrics_url = resources.enter_context(metrics_server)

            self.source = resources.enter_context(closing(open_source(source, core)))
            self.source.events = events

            control_resources = resources.enter_context(ExitStack())
            decision_log = control_resources.enter_context(closing(DecisionLog(events)))
            control_resources.callback(
                lambda: decision_log.flush_rows(
                    health.frame_index, run_sink.directory, is_final=True
                )
            )
            rule_resources = control_resources.enter_context(ExitStack())
            supervisor = DeviceSupervisor(
                self.source,
                instrument_profile,
                state,
                decision_log.record_outcome,
                run_sink.save_snapshot,
            )
            control_resources.callback(supervisor.close)  # Last in, so the devices close first.
            dispatcher = ActionDispatcher(
                state=state,
                events=events,
                scheduler=scheduler,
                supervisor=supervisor,
                session=session,
                run_sink=run_sink,
                stream_sink=stream_sink,
                decision_log=decision_log,
                dry_run=dry_run,
            )
            rule_sink = RuleSink(
                state=state,
                events=events,
                session=session,
                run_sink=run_sink,
                dispatcher=dispatcher,
                has_profile=instrument_profile is not None,
            )
            rule_resources.callback(rule_sink.close)
            rule_sink.set_rules(rules)
            rule_sink.engine.wait_for_python_rules()
            run_sink.open_first_run(session.preset, overwrite=overwrite)

            self.components = RunComponents(
                state=state,
                events=events,
                scheduler=scheduler,
                source=self.source,
                session=session,
                rule_sink=rule_sink,
                stream_sink=stream_sink,
                run_sink=run_sink,
                health=health,
                supervisor=supervisor,
                dispatcher=dispatcher,
                decision_log=decision_log,
                control_resources=control_resources,
            )
            command_handler = CommandHandler(self.components, rules_path)
            server.start_serving(command_handler.submit_command, publisher.resend_status_if_stalled)
            self._resources = resources.pop_all()
        self.session = session
        self.rule_engine = rule_sink.engine
        self.endpoint = publisher.endpoint
        """The address of the stream, with the assigned port if port 0 was requested."""

    @property
    def status(self) -> Status:
        """The latest status. Any thread may read it."""
        return self.components.health.status

    @property
    def microscope(self) -> Microscope | None:
        """The source's microscope, if the frames come through a Micro-Manager core."""
        return self.source.microscope if isinstance(self.source, MicroManagerSource) else None

    @property
    def store(self) -> RunWriter | None:
        """The writer of the current run directory, if there is one."""
        return self.components.run_sink.writer

    @property
    def recorder(self) -> Recorder | None:
        """The recorder of frames, if there is a run directory. Any thread may use it."""
        return None if self.store is None else self.store.recorder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the devices and ports. Call it after `run` has returned."""
        self._resources.close()

    def stop(self) -> None:
        """Ask `run` to return. Any thread or signal handler may call this at any time."""
        self.components.state.request_stop()

    def halt_devices(self) -> None:
        """Turn off the lights and stop the motors, from any thread, even if analysis has hung."""
        self.components.supervisor.halt_run()

    def suspend_devices(self) -> Callable[[], None]:
        """Halt and revert the timed settings, so that the process may be stopped.

        Returns:
            A function that resumes the run, unless it was paused or halted already.
        """
        resume_devices = self.components.supervisor.suspend_devices()

        def resume_run() -> None:
            self.rule_engine.restart_warm_up()
            resume_devices()

        return resume_run

    def run(
        self,
        duration_s: float | None = None,
        *,
        wait_for_subscriber: bool = False,
        on_result: Callable[[Result], object] | None = None,
    ) -> Status:
        """Analyse frames on this thread until `stop`, the end of a file, or `duration_s`.

        However the run ends, the light is off, the settings are restored and the results so far
        are stored. The live mode or sequence of an attached core's owner continues, with its light.

        Args:
            duration_s: Maximum duration, on the camera's clock.
            wait_for_subscriber: Start the camera only once the stream has a subscriber.
            on_result: Called after each frame's tracks are sent. Its time counts as analysis.

        Returns:
            The final status.

        Raises:
            InputError: A component failed. A camera that fails is first reopened.
        """
        check_duration(duration_s)
        if self.components.state.phase != RunPhase.STARTING:
            raise RuntimeError("A Daemon runs once; create another.")
        frame_loop = FrameLoop(self.components, duration_s, is_replay=self._is_replay)
        frame_loop.run_until_stopped(wait_for_subscriber=wait_for_subscriber, on_result=on_result)
        return self.status


def check_duration(duration_s: float | None) -> None:
    """Raise `ConfigurationError` unless the duration is positive or None."""
    if duration_s is not None and not duration_s > 0:
        raise ConfigurationError(f"`duration_s` must be above 0, not {duration_s:g}.")


def _resolve_stream_settings(profile: Profile | None, endpoint: str | None) -> StreamSettings:
    settings = profile.stream if profile else StreamSettings()
    if endpoint is None:
        return settings
    values = settings.model_dump() | {"endpoint": endpoint}
    return validate_settings(StreamSettings, values, "Stream")
