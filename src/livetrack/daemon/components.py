"""The components of one live run."""

from contextlib import ExitStack
from dataclasses import dataclass

from livetrack.acquire.source import FrameSource
from livetrack.core.events import EventQueue
from livetrack.daemon.decision_log import DecisionLog
from livetrack.daemon.dispatcher import ActionDispatcher
from livetrack.daemon.health import HealthMonitor
from livetrack.daemon.rule_sink import RuleSink
from livetrack.daemon.run_sink import RunSink
from livetrack.daemon.session import SampleSession
from livetrack.daemon.state import RunStateMachine
from livetrack.daemon.supervisor import DeviceSupervisor
from livetrack.daemon.tasks import TaskScheduler
from livetrack.daemon.telemetry import StreamSink


@dataclass(frozen=True, slots=True, kw_only=True)
class RunComponents:
    """The objects that `Daemon` creates, and that the frame loop and the commands operate on."""

    state: RunStateMachine
    events: EventQueue
    scheduler: TaskScheduler
    source: FrameSource
    session: SampleSession
    rule_sink: RuleSink
    stream_sink: StreamSink
    run_sink: RunSink
    health: HealthMonitor
    supervisor: DeviceSupervisor
    dispatcher: ActionDispatcher
    decision_log: DecisionLog
    control_resources: ExitStack
    """Closes `supervisor`, `rule_sink` and `decision_log`, which must precede the export."""
