"""Starting and stopping the daemons that the window owns."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QObject, QProcess, QProcessEnvironment, QTimer, Signal

from livetrack import errors
from livetrack.errors import DeviceError, InputError
from livetrack.store.files import wrap_write_errors
from livetrack.stream.commands import RuleState, TomlTable
from livetrack.stream.settings import EPHEMERAL_ENDPOINT
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.session import DEMO_DIRECTORY_NAME

DEMO_ARGUMENTS = ("demo", "--headless", "--endpoint", EPHEMERAL_ENDPOINT)

_STOP_TIMEOUT_MS = 30_000


def build_run_arguments(config_path: Path, um_per_px: float | None, *options: str) -> list[str]:
    """Build the arguments of `livetrack run`, with an ephemeral endpoint.

    Args:
        config_path: Profile or Micro-Manager configuration.
        um_per_px: Pixel size; None for the one in that file.
        *options: Further command-line arguments.
    """
    calibration = [] if um_per_px is None else ["--um-per-px", repr(um_per_px)]
    return ["run", str(config_path), *calibration, *options, "--endpoint", EPHEMERAL_ENDPOINT]


class DaemonProcess(QObject):
    """A `livetrack` command that stops cleanly on request, or when the window's process dies.

    Args:
        parent: Qt parent.
        arguments: Command-line arguments of `livetrack`.
        working_directory: Directory in which the daemon creates its runs.
        echo: Forward the daemon's text output to the terminal.
    """

    stream_started = Signal(str)
    """Carries the endpoint."""
    exited = Signal(object)
    """Carries an `InputError`, or None after a clean exit."""

    def __init__(
        self,
        parent: QObject,
        arguments: Sequence[str],
        working_directory: Path,
        *,
        echo: bool = False,
    ) -> None:
        super().__init__(parent)
        self.run_directory: Path | None = None
        """The first run directory of the daemon."""
        self._echo = echo
        self._reported_error: InputError | None = None
        environment = QProcessEnvironment.systemEnvironment()
        environment.insert("PYTHONIOENCODING", "utf-8")
        self._process = process = QProcess(self)
        process.setProcessEnvironment(environment)
        if echo:
            process.setProcessChannelMode(QProcess.ProcessChannelMode.ForwardedErrorChannel)
        else:
            process.setStandardErrorFile(QProcess.nullDevice())
        process.setWorkingDirectory(str(working_directory))
        process.readyRead.connect(self._read_output)
        process.finished.connect(self._handle_exit)
        process.errorOccurred.connect(self._handle_process_error)
        # -P prevents a file in the working directory from shadowing a module.
        process.start(sys.executable, ["-P", "-m", "livetrack.cli.supervised", *arguments])

    @property
    def is_running(self) -> bool:
        """True until the process has exited."""
        return self._process.state() != QProcess.ProcessState.NotRunning

    def request_stop(self) -> None:
        """Request that the daemon turn the light off, write its results and exit."""
        self._process.closeWriteChannel()

    def kill_process(self) -> None:
        """End the process immediately. The light may remain on."""
        self._process.kill()

    def _read_output(self) -> None:
        while self._process.canReadLine():
            line = bytes(self._process.readLine().data()).decode(errors="replace").rstrip()
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            match record:
                case {"endpoint": str(endpoint), "run_directory": directory}:
                    self.run_directory = Path(directory) if directory else None
                    self.stream_started.emit(endpoint)
                case {"error": str(message), "type": str(type_name)}:
                    self._reported_error = getattr(errors, type_name, DeviceError)(message)
                case _ if self._echo:
                    print(line, flush=True)

    def _handle_exit(self, exit_code: int, exit_status: QProcess.ExitStatus) -> None:
        self._read_output()
        if exit_status == QProcess.ExitStatus.NormalExit and not exit_code:
            self.exited.emit(None)
        else:
            message = "The microscope program ended unexpectedly. Check that the light is off."
            self.exited.emit(self._reported_error or DeviceError(message))

    def _handle_process_error(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            self.exited.emit(DeviceError(f"Cannot start livetrack: {self._process.errorString()}."))


class DaemonSupervisor(QObject):
    """The window's current daemon, and the settings that persist between its runs."""

    stream_started = Signal(str)
    """Carries the endpoint. Not emitted once a stop has been requested."""
    failed = Signal(object)
    """Carries the `InputError` of any unclean exit, before that exit is handled."""
    exited_unrequested = Signal(object)
    """Carries an `InputError` or None, if the daemon exits without a call of `stop_daemon`."""
    stop_timed_out = Signal()

    def __init__(self, parent: QObject, preferences: Preferences) -> None:
        super().__init__(parent)
        self._preferences = preferences
        self.process: DaemonProcess | None = None
        self.config_path: Path | None = None
        """Profile or configuration of the daemon; None for the demo or if there is no daemon."""
        self._on_stopped: Callable[[], object] | None = None
        self._stop_timer = QTimer(self, singleShot=True, interval=_STOP_TIMEOUT_MS)
        self._stop_timer.timeout.connect(self.stop_timed_out)

    @property
    def sample_directory(self) -> Path:
        """Root directory for samples. Simulated ones are separate, so no table mixes the two."""
        is_demo = self.process is not None and self.config_path is None
        directory = self._preferences.results_directory
        return directory / DEMO_DIRECTORY_NAME if is_demo else directory

    def start_daemon(
        self, arguments: Sequence[str], config_path: Path | None, *, use_current_directory: bool
    ) -> None:
        """Start a daemon.

        Args:
            arguments: Command-line arguments of `livetrack`.
            config_path: Profile or configuration that the arguments name, if any.
            use_current_directory: Run in the current directory and print to the terminal, as a
                typed command does, instead of running in the results directory.

        Raises:
            StorageError: The results directory cannot be created.
        """
        directory = self._preferences.results_directory
        if use_current_directory:
            directory = Path.cwd()
        elif config_path is None:  # Deleting a sample deletes only the runs inside its archive.
            directory /= DEMO_DIRECTORY_NAME
        with wrap_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        self.config_path = config_path
        self.process = DaemonProcess(self, arguments, directory, echo=use_current_directory)
        self.process.stream_started.connect(self._handle_stream_start)
        self.process.exited.connect(self._handle_exit)

    def stop_daemon(self, on_stopped: Callable[[], object]) -> None:
        """Request a clean stop, and call `on_stopped` once no daemon is running."""
        if self.process is None or not self.process.is_running:
            on_stopped()
            return
        self._on_stopped = on_stopped
        self.process.request_stop()
        self._stop_timer.start()

    def release_daemon(self) -> None:
        """Discard the references to a daemon that has exited."""
        self.process = None
        self.config_path = None

    def load_rules(self) -> list[TomlTable]:
        """Return the rules that were stored for the current microscope."""
        if self.config_path is None:
            return []
        stored_rules = self._preferences.get_value("rules", dict[str, list[TomlTable]]())
        return stored_rules.get(str(self.config_path), [])

    def store_run_settings(self, preset_name: str, rules: Sequence[RuleState]) -> None:
        """Store the rules, and the preset to propose, for the current microscope's next start."""
        if self.config_path is not None:
            self._preferences.set_value("live_preset", preset_name)
            # Store the rules disabled, so that none acts on a slide that it was not written for.
            tables = [state.rule | {"enabled": False} for state in rules]
            self._preferences.set_entry("rules", str(self.config_path), tables)

    def _handle_stream_start(self, endpoint: str) -> None:
        if self._on_stopped is None:
            self.stream_started.emit(endpoint)

    def _handle_exit(self, error: InputError | None) -> None:
        self._stop_timer.stop()
        if error is not None:
            self.failed.emit(error)
        on_stopped, self._on_stopped = self._on_stopped, None
        if on_stopped is None:
            self.exited_unrequested.emit(error)
        else:
            on_stopped()
