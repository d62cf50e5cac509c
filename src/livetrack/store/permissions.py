"""Access to stored samples: for their owner only, or also readable by the group LIVETRACK_GROUP.

On Windows, a directory that livetrack creates gets the access list, and files inherit it.
"""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from livetrack.errors import ConfigurationError

GROUP_VARIABLE = "LIVETRACK_GROUP"
"""The environment variable that names a user group which may read the stored samples."""

_PRIVATE_FILE_MODE = 0o600
_PRIVATE_DIRECTORY_MODE = 0o700
_SHARED_FILE_MODE = 0o640
_SHARED_DIRECTORY_MODE = 0o750


def open_private(path: str, flags: int) -> int:
    """Open a file, and close it to other users before it has data. Use as `opener` of `open`."""
    descriptor = os.open(path, flags, _PRIVATE_FILE_MODE)
    try:
        restrict_access(Path(path))
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def create_private_directory(path: Path, *, exist_ok: bool = True) -> None:
    """Create a directory and its missing parents. Existing directories keep their permissions."""
    if not path.parent.exists() and path.parent != path:
        create_private_directory(path.parent)
    try:
        path.mkdir(_PRIVATE_DIRECTORY_MODE)  # Python sets an access list for this mode on Windows.
    except OSError:
        if exist_ok and path.is_dir():
            return
        raise
    try:
        if group := os.environ.get(GROUP_VARIABLE):
            _share_with_group(path, group)
    except ConfigurationError:
        path.rmdir()
        raise


def restrict_access(path: Path) -> None:
    """Set the permissions of a file, or of a directory and its contents, that livetrack wrote."""
    if sys.platform == "win32":
        return
    is_directory = path.is_dir()
    if group := os.environ.get(GROUP_VARIABLE):
        _share_with_group(path, group)
    else:
        _set_mode(path, _PRIVATE_DIRECTORY_MODE if is_directory else _PRIVATE_FILE_MODE)
    if is_directory:
        for child in path.iterdir():
            restrict_access(child)


def create_work_directory(path: Path) -> None:
    """Create a directory for files that will be moved into its parent.

    On Windows it inherits the parent's access list, which the files retain when they are moved.
    """
    path.mkdir(0o777 if sys.platform == "win32" else _PRIVATE_DIRECTORY_MODE)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary `create_work_directory` in `parent`, and delete it afterwards."""
    path = parent / f".partial-{secrets.token_hex(4)}"
    create_work_directory(path)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _share_with_group(path: Path, group: str) -> None:
    try:
        if sys.platform == "win32":
            command = ["icacls", str(path), "/grant", f"{group}:(OI)(CI)RX"]
            subprocess.run(command, check=True, capture_output=True)
        else:
            import grp

            # The systemd unit forbids chown and the setgid bit, and runs in the group instead.
            if (group_id := grp.getgrnam(group).gr_gid) != path.stat().st_gid:
                os.chown(path, -1, group_id)
            _set_mode(path, _SHARED_DIRECTORY_MODE if path.is_dir() else _SHARED_FILE_MODE)
    except (PermissionError, KeyError, subprocess.CalledProcessError) as error:
        raise ConfigurationError(
            f"Cannot share {path} with the group {group!r}. Set {GROUP_VARIABLE} to an existing "
            "group that includes the user who runs livetrack."
        ) from error


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # FAT and some network shares have no permissions.
        path.chmod(mode)
