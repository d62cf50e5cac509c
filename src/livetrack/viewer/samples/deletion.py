"""The confirmation that precedes the deletion of a sample."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QWidget

from livetrack import lab
from livetrack.viewer.background import BackgroundTasks
from livetrack.viewer.dialogs.form import prompt_for_confirmation
from livetrack.viewer.session import Session

_DESCRIPTION = (
    "Its record, results, report and captured images are deleted, and cannot be restored. Videos "
    "that you opened, and copies that you saved elsewhere, remain."
)


def prompt_for_deletion(
    parent: QWidget,
    session: Session,
    tasks: BackgroundTasks,
    name: str,
    directory: Path,
    on_deleted: Callable[[], object],
) -> None:
    """Ask whether to delete the sample `name` in `directory`, and do so as one of `tasks`."""
    archive_directory = session.find_archive_directory(directory)

    def delete_sample(operator: str) -> None:
        tasks.submit_task(
            lambda: lab.Archive(archive_directory).delete_sample(directory, operator),
            handle_deleted,
        )

    def handle_deleted(retained_runs: list[Path]) -> None:
        on_deleted()
        if retained_runs:
            session.error_raised.emit(
                f"{name} is deleted, but its captured images remain in {retained_runs[0]}, "
                "which is in use or outside the results directory."
            )

    prompt_for_confirmation(
        parent,
        f"Delete {name[:60]}?",
        _DESCRIPTION,
        "Delete",
        lambda: session.request_operator(delete_sample),
    )
