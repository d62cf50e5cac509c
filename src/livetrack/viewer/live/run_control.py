"""Asynchronous commands to a live run, and the state that the run reports."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from livetrack.analysis.saved_settings import build_preset_request
from livetrack.errors import InputError
from livetrack.stream.commander import Commander
from livetrack.stream.commands import CellReply, RuleState, StatusReply
from livetrack.stream.settings import is_loopback
from livetrack.viewer.background import BackgroundTasks, ErrorCallback
from livetrack.viewer.flagellum_data import is_flagellum_enabled
from livetrack.viewer.live.connection import StreamConnection

_COMMAND_TIMEOUT_S = 20.0
_COMPILATION_TIMEOUT_S = 120.0
"""The run compiles the flagellar tracer when it is first used on a computer."""


class CommandQueue:
    """Commands to one run, sent in order on a thread. `close` discards the unsent ones."""

    def __init__(
        self, parent: QObject, connection: StreamConnection, on_error: ErrorCallback
    ) -> None:
        self._connection = connection
        self._tasks = BackgroundTasks(parent, on_error)
        self._commander: Commander | None = None

    @property
    def is_busy(self) -> bool:
        """True while a reply is pending."""
        return self._tasks.is_busy

    def send_command[Reply](
        self,
        command: Callable[[Commander], Reply],
        on_success: Callable[[Reply], object] | None = None,
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Queue a command. The callbacks are those of `BackgroundTasks.submit_task`."""
        self._tasks.submit_task(lambda: command(self._ensure_commander()), on_success, on_error)

    def open_socket(self) -> None:
        """Connect now, so that the first command is not delayed. A failure is not reported."""
        self._tasks.submit_task(self._ensure_commander, on_error=lambda _: None)

    def close(self) -> None:
        """Disconnect."""
        self._tasks.close(lambda: self._commander.close() if self._commander else None)

    def _ensure_commander(self) -> Commander:
        if self._commander is None:
            self._commander = Commander(
                self._connection.endpoint, self._connection.credentials, _COMMAND_TIMEOUT_S
            )
        return self._commander


@dataclass(frozen=True, slots=True)
class RunReport:
    """The replies to one poll of a run."""

    state: StatusReply
    rules: list[RuleState]
    selected_id: int | None
    """The track that was selected when the poll was queued."""
    cell: CellReply | None
    """Values of that track; None if it is not a cell in the current frame."""


def set_flagellum_enabled(commander: Commander, *, is_enabled: bool) -> StatusReply:
    """Change `flagellum.enabled` in the run's preset, unless it has that value."""
    state = commander.status()
    if is_flagellum_enabled(state.preset) == is_enabled:
        return state
    settings = state.preset.get("flagellum", {}) | {"enabled": is_enabled}
    timeout_s, commander.timeout_s = commander.timeout_s, _COMPILATION_TIMEOUT_S
    try:
        return commander.set_preset(state.preset | {"flagellum": settings})
    finally:
        commander.timeout_s = timeout_s


class RunControl(QObject):
    """The command channel to the run on a stream. It reconnects when the daemon restarts."""

    run_connected = Signal(bool)
    """Carries True if this run replaces an earlier one."""
    run_disconnected = Signal()
    report_received = Signal(object)
    """Carries a `RunReport`."""
    warning_raised = Signal(str)

    def __init__(self, parent: QObject, connection: StreamConnection, preset_root: Path) -> None:
        super().__init__(parent)
        self._preset_root = preset_root
        """The results directory, which holds the saved presets."""
        self.connection = connection
        self.state: StatusReply | None = None
        """The run's latest status; None while it accepts no commands."""
        self.selected_id: int | None = None
        """The track whose values each poll requests."""
        self.is_between_samples = False
        """True from `start_next_sample` until the run replies."""
        self.command_queue: CommandQueue | None = None
        self._emergency_stop_queue: CommandQueue | None = None
        self._command_address: tuple[str | None, str | None] | None = None
        self._announced_address: tuple[str | None, str | None] | None = None
        self.control_error = ""
        """The reason that the run accepts no commands; empty once it does."""

    @property
    def run_directory(self) -> Path | None:
        """The directory that the run writes to, if it is on this computer."""
        if self.state and self.state.out and is_loopback(self.connection.endpoint):
            return Path(self.state.out).resolve()
        return None

    @property
    def has_stage(self) -> bool:
        """True if the profile permits the run to move a stage."""
        devices = self.state.devices if self.state else None
        return devices is not None and "stage" in devices.limits

    def poll_run(self) -> None:
        """Connect to a new run if there is one, and request a report unless a reply is pending."""
        status = self.connection.status
        if status is None:
            return
        # Each start of a daemon has a new command socket and new keys.
        address = (status.command_endpoint, status.command_ticket)
        if address != self._command_address:
            self._connect_run(address)
        if status.state == "starting":  # The run accepts no command but the emergency stop.
            return
        if address != self._announced_address:
            is_reconnection = self._announced_address is not None
            self._announced_address = address
            self.run_connected.emit(is_reconnection)
        if self.command_queue and not self.command_queue.is_busy and self.connection.is_alive:
            if status.state == "stopped":
                self.state = None
            else:
                self.request_report()

    def request_report(self) -> None:
        """Request the status, the rules and the selected cell, for `report_received`."""
        selected_id = self.selected_id

        def read_report(commander: Commander) -> RunReport:
            state = commander.status()
            rules = commander.rules()
            cell = None
            if selected_id is not None:
                with suppress(InputError):
                    cell = commander.cell(selected_id)
            return RunReport(state, rules, selected_id, cell)

        if self.command_queue is not None:
            self.command_queue.send_command(
                read_report, self._handle_report, self._handle_poll_error
            )

    def send_command(
        self,
        command: Callable[[Commander], Any],
        on_success: Callable[[Any], object] | None = None,
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Send a command, then request a report. By default, an error emits `warning_raised`."""
        if self.command_queue is None:
            (on_error or self.warning_raised.emit)("There is no connection. Nothing was changed.")
        else:
            self.command_queue.send_command(command, on_success, on_error)
            self.request_report()

    def send_emergency_stop(self) -> None:
        """Halt the stage and turn the light off, through a queue that carries nothing else."""

        def report_failure(reason: str) -> None:
            self.warning_raised.emit(
                f"THE STOP MAY NOT HAVE ARRIVED. Switch the microscope off. {reason}"
            )

        queue = self._emergency_stop_queue
        if queue is not None:
            queue.send_command(Commander.emergency_stop, on_error=report_failure)
        if queue is None or not self.connection.is_alive:
            report_failure("There is no connection.")

    def switch_preset(self, commander: Commander, name: str) -> None:
        """Select a shipped or saved preset, unless the run has it. Call this in a command."""
        preset = commander.status().preset
        if name != preset["name"]:
            commander.set_preset(
                build_preset_request(self._preset_root, name, preset["sample"], preset["chamber"])
            )
            if is_flagellum_enabled(preset):
                set_flagellum_enabled(commander, is_enabled=True)

    def start_next_sample(self) -> None:
        """Continue the run in a new run directory. `DetailsPrompt` confirms the preset later."""

        def start_sample(commander: Commander) -> StatusReply:
            previous = commander.status().preset
            preset = build_preset_request(
                self._preset_root, previous["name"], sample={}, chamber={}
            )
            commander.set_sample(new=True, preset=preset)
            return set_flagellum_enabled(commander, is_enabled=is_flagellum_enabled(previous))

        def handle_reply(state: StatusReply) -> None:
            self.is_between_samples = False
            self.state = state

        def handle_error(message: str) -> None:
            self.is_between_samples = False
            self.warning_raised.emit(message)

        if self.command_queue is not None:
            self.is_between_samples = True
            self.send_command(start_sample, handle_reply, handle_error)

    def disconnect_run(self) -> None:
        """Close the command queues. The run continues."""
        for queue in filter(None, (self.command_queue, self._emergency_stop_queue)):
            queue.close()
        self.command_queue = self._emergency_stop_queue = None
        self.state = None
        self.is_between_samples = False
        self.run_disconnected.emit()

    def _connect_run(self, address: tuple[str | None, str | None]) -> None:
        self.disconnect_run()
        self._command_address = address
        self.command_queue = CommandQueue(self, self.connection, self.warning_raised.emit)
        self._emergency_stop_queue = CommandQueue(self, self.connection, self.warning_raised.emit)
        self._emergency_stop_queue.open_socket()

    def _handle_report(self, report: RunReport) -> None:
        self.state = report.state
        self.control_error = ""
        self.report_received.emit(report)

    def _handle_poll_error(self, message: str) -> None:
        if self.state is None and self.connection.is_alive:
            self.control_error = f"You can watch this run, but not control it. {message}"
