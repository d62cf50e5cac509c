"""CURVE key files, and a client's credentials."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import zmq
from zmq.auth import create_certificates, load_certificate
from zmq.utils import z85

from livetrack.errors import FileFormatError, StorageError
from livetrack.stream.commands import CommandTicket
from livetrack.stream.ticket import find_ticket, restrict_permissions

_MAX_KEY_FILE_BYTES = 10_000
_KEY_PATTERN = re.compile(b"[%s]{40}" % re.escape(z85.Z85CHARS))


class Credentials(NamedTuple):
    """A client's secret key and the daemon's public key, in Z85."""

    secret_key: bytes
    server_key: bytes

    @classmethod
    def read(cls, key: Path | str, server_key: Path | str) -> Self:
        """Read the client's .key_secret file and the daemon's .key file."""
        return cls(read_key(Path(key), secret=True), read_key(Path(server_key)))

    @classmethod
    def from_ticket(cls, ticket: CommandTicket) -> Self:
        """Return the keys of a run's owner."""
        return cls(ticket.secret_key.encode(), ticket.server_key.encode())

    def configure_socket(self, socket: zmq.Socket[bytes]) -> None:
        """Make a socket use these keys for its subsequent connections."""
        socket.curve_secretkey = self.secret_key
        socket.curve_publickey = zmq.curve_public(self.secret_key)
        socket.curve_serverkey = self.server_key


def find_stream_credentials(endpoint: str) -> Credentials | None:
    """Return the ticket's keys if this user's run at `endpoint` requires a key to subscribe."""
    ticket = find_ticket(endpoint)
    return Credentials.from_ticket(ticket) if ticket and ticket.is_stream_encrypted else None


def create_key_pair(name: Path) -> tuple[Path, Path]:
    """Write NAME.key and NAME.key_secret, which only its owner can read. Return both paths."""
    public_path = name.with_name(f"{name.name}.key")
    secret_path = name.with_name(f"{name.name}.key_secret")
    if public_path.exists() or secret_path.exists():
        raise StorageError(f"There is already a key named {name}. Choose another name.")
    try:
        secret_path.touch(0o600, exist_ok=False)
        restrict_permissions(secret_path)
        create_certificates(name.parent, name.name)
    except OSError as error:
        raise StorageError(
            f"Cannot write {secret_path}: {error.strerror}. Check the directory."
        ) from error
    return public_path, secret_path


def read_key(path: Path, *, secret: bool = False) -> bytes:
    """Read the public or the secret key of a ZeroMQ certificate, in Z85."""
    key = None
    with suppress(OSError, ValueError, IndexError):
        if path.stat().st_size <= _MAX_KEY_FILE_BYTES:
            public_key, secret_key = load_certificate(path)
            key = secret_key if secret else public_key
    if key is None or not _KEY_PATTERN.fullmatch(key):
        suffix = ".key_secret" if secret else ".key"
        raise FileFormatError(
            f"Cannot read a key from {path}. Specify a {suffix} file from livetrack keys."
        )
    return key
