"""The ticket: a file with a run's keys and endpoints, readable by a run's owner and one group."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from livetrack.errors import ConfigurationError, StorageError
from livetrack.stream.commands import CommandTicket
from livetrack.stream.settings import is_loopback, parse_endpoint

_WINDOWS_OWNER_SID = "*S-1-3-4"
_TICKET_DIRECTORY_PREFIX = "livetrack-ticket-"
_TICKET_FILE_NAME = "ticket.json"
_MAX_TICKET_BYTES = 1000
_SERVICE_DIRECTORY = Path("/run/livetrack")
"""Parent of the systemd unit's runtime directories, in which only the service can write."""


class TicketFile:
    """The ticket of a run in this process. `create_ticket_file` creates it."""

    def __init__(self, path: Path, file: BinaryIO, contents: CommandTicket) -> None:
        self.path = path
        self.contents = contents
        self._file = file
        self.update_contents()

    def update_contents(self, **changes: object) -> None:
        """Set keys of `CommandTicket`. The length is fixed, so that one write replaces the file."""
        self.contents = msgspec.structs.replace(self.contents, **changes)
        self._file.seek(0)
        self._file.write(msgspec.json.encode(self.contents).ljust(_MAX_TICKET_BYTES))


def restrict_permissions(path: Path, group: str | None = None) -> None:
    """Limit access to a file. Call this before writing a secret into it.

    Args:
        path: An existing file. Its owner keeps full access.
        group: Name of a user group that may read it.
    """
    try:
        if sys.platform == "win32":
            grants = [f"{_WINDOWS_OWNER_SID}:F", *([f"{group}:R"] if group else [])]
            command = ["icacls", str(path), "/inheritance:r", "/grant:r", *grants]
            subprocess.run(command, check=True, capture_output=True)
        else:
            import grp

            if group and (group_id := grp.getgrnam(group).gr_gid) != path.stat().st_gid:
                os.chown(path, -1, group_id)
            path.chmod(0o640 if group else 0o600)
    except (OSError, KeyError, ValueError, subprocess.CalledProcessError) as error:
        if group is None:
            raise StorageError(
                f"Cannot restrict access to {path}. Use a directory on a local disk."
            ) from error
        raise ConfigurationError(
            f"Cannot let the group {group!r} command this run. Set stream.group to an existing "
            "group that includes the user who runs livetrack."
        ) from error


@contextmanager
def create_ticket_file(contents: CommandTicket, group: str | None) -> Iterator[TicketFile]:
    """Create a ticket that exists for the duration of the block.

    Args:
        contents: The initial contents.
        group: Name of a user group that may read it, besides the owner.
    """
    parent = _get_ticket_parent()
    for existing_directory in parent.glob(f"{_TICKET_DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            _remove_if_abandoned(existing_directory)
    with tempfile.TemporaryDirectory(prefix=_TICKET_DIRECTORY_PREFIX, dir=parent) as directory:
        path = Path(directory) / _TICKET_FILE_NAME
        path.touch(0o600)
        restrict_permissions(path, group)
        with path.open("wb", buffering=0) as file:
            _lock_file(file)
            if group:
                path.parent.chmod(0o711)
            yield TicketFile(path, file, contents)


def read_ticket(path: Path) -> CommandTicket:
    """Read a ticket, or raise `ConfigurationError` if this user may not."""
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(_MAX_TICKET_BYTES), type=CommandTicket)
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigurationError(
            "Only the user who started this run, and the profile's stream.group, may command it "
            f"from the same computer, by reading {path}. Ask to join that group."
        ) from error


def find_ticket(endpoint: str) -> CommandTicket | None:
    """Return the ticket of the run at a loopback `endpoint`, without using its stream.

    Only this user's runs and the service's are considered, as any user could forge another ticket.
    """
    pattern = f"{_TICKET_DIRECTORY_PREFIX}*/{_TICKET_FILE_NAME}"
    service_paths = list(_SERVICE_DIRECTORY.glob(f"*/{pattern}"))
    for path in [*_get_ticket_parent().glob(pattern), *service_paths]:
        with suppress(OSError, ValueError, ConfigurationError):
            if not (path in service_paths or _is_owned(path.parent)):
                continue
            ticket = read_ticket(path)
            host, port = parse_endpoint(endpoint)
            is_match = parse_endpoint(ticket.endpoint or "") in [(host, port), ("0.0.0.0", port)]
            if is_match and is_loopback(endpoint) and _is_locked(path):
                return ticket
    return None


def _get_ticket_parent() -> Path:
    # Under systemd, the default temporary directory is hidden from other users.
    return Path(os.environ.get("RUNTIME_DIRECTORY") or tempfile.gettempdir())


def _is_owned(path: Path) -> bool:
    return sys.platform == "win32" or path.lstat().st_uid == os.getuid()


def _is_locked(path: Path) -> bool:
    """Return False if the ticket's run has died. On Windows this is unknown, and assumed not."""
    with path.open("rb") as file:
        try:
            _lock_file(file)
        except BlockingIOError:
            return True
    return sys.platform == "win32"


def _remove_if_abandoned(directory: Path) -> None:
    """Delete the ticket of a killed run of this user. Raise `OSError` if the run is alive."""
    path = directory / _TICKET_FILE_NAME
    if _is_owned(directory) and path.stat().st_size:  # An empty ticket may not be locked yet.
        with path.open("rb") as file:
            _lock_file(file)
        path.unlink()
        directory.rmdir()


def _lock_file(file: BinaryIO) -> None:
    """Lock a file until it is closed or the process dies. Windows never deletes an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
