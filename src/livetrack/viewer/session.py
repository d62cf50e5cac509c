"""The state that all pages share: the preferences, the worker and the operator."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from livetrack.errors import ConfigurationError
from livetrack.viewer.dialogs.form import FormDialog
from livetrack.viewer.preferences import Preferences
from livetrack.viewer.worker import AnalysisWorker

DEMO_DIRECTORY_NAME = "demo"
"""The subdirectory of the results directory that holds the simulated samples."""


class OperatorDialog(FormDialog):
    """A form for the name under which changes are logged."""

    def __init__(self, parent: QWidget, proposed_name: str, on_accept: Callable[[str], object]):
        description = "Each capture and correction is logged with this name and the time."
        super().__init__(parent, "Who is the operator?", description, "Continue")
        self._on_accept = on_accept
        self.name_edit = QLineEdit(proposed_name, maxLength=200)
        self.form_layout.addRow("Name or initials", self.name_edit)
        self.on_submit = self._submit_name

    def _submit_name(self) -> None:
        if not (name := self.name_edit.text().strip()):
            raise ConfigurationError("Type your name or initials.")
        self.accept()
        self._on_accept(name)


class Session(QObject):
    """One start of the window. The previous session's operator is proposed, but never assumed."""

    operator_changed = Signal(str)
    error_raised = Signal(str)
    """Carries a message for the page that is displayed."""

    def __init__(self, window: QWidget, preferences: Preferences, worker: AnalysisWorker) -> None:
        super().__init__(window)
        self.preferences = preferences
        self.worker = worker
        self.operator = ""
        """Name of the confirmed operator; empty until there is one."""
        self.open_sample_directory: Path | None = None
        """The sample whose fields are being captured, which no other page may change."""
        self._window = window

    @property
    def results_directory(self) -> Path:
        """Absolute path of the directory that holds the samples."""
        return self.preferences.results_directory.absolute()

    @property
    def demo_directory(self) -> Path:
        """Absolute path of the directory that holds the simulated samples."""
        return self.results_directory / DEMO_DIRECTORY_NAME

    @property
    def proposed_operator(self) -> str:
        """The confirmed operator, or else that of the previous session."""
        return self.operator or self.preferences.get_value("operator", "")

    def find_archive_directory(self, sample_directory: Path) -> Path:
        """Return the root of the archive that lists a sample, or else the sample's parent."""
        for root in self.demo_directory, self.results_directory:
            if sample_directory.is_relative_to(root):
                return root
        return sample_directory.parent

    def set_operator(self, name: str) -> None:
        """Confirm the operator."""
        self.operator = name
        self.preferences.set_value("operator", name)
        self.operator_changed.emit(name)

    def request_operator(self, on_known: Callable[[str], object]) -> None:
        """Call `on_known` with the operator's name, after prompting for it if there is none."""
        if self.operator:
            on_known(self.operator)
        else:
            self.prompt_for_operator(on_known)

    def prompt_for_operator(self, on_known: Callable[[str], object] = lambda _: None) -> None:
        """Prompt for the operator's name. `on_known` is not called if that is cancelled."""

        def confirm_operator(name: str) -> None:
            self.set_operator(name)
            on_known(name)

        for dialog in self._window.findChildren(OperatorDialog):
            dialog.reject()
        OperatorDialog(self._window, self.proposed_operator, confirm_operator).show()
