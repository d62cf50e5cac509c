"""Endpoints, and the `[stream]` section of a profile."""

import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from livetrack.core.settings import Settings

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
EPHEMERAL_ENDPOINT = "tcp://127.0.0.1:0"

_ENDPOINT_PATTERN = re.compile(r"tcp://([A-Za-z0-9][\w.-]*|\*):([0-9]{1,5}|\*)", re.ASCII)
_HOST_ALIASES = {"localhost": "127.0.0.1", "*": "0.0.0.0"}
_MAX_PORT = 65535


def parse_endpoint(endpoint: str) -> tuple[str, int]:
    """Return the host and port of a TCP endpoint. Raise `ValueError` if it is malformed."""
    match = _ENDPOINT_PATTERN.fullmatch(endpoint)
    if match is None or (port := int(match[2].replace("*", "0"))) > _MAX_PORT:
        raise ValueError(f"{endpoint!r} is not a TCP endpoint; write it like {DEFAULT_ENDPOINT}")
    host = _HOST_ALIASES.get(match[1], match[1])
    if re.fullmatch(r"[0-9.]+", host):
        host = str(IPv4Address(host))
    return host, port


def is_loopback(endpoint: str) -> bool:
    """Return True if only this computer can reach the endpoint."""
    host, _ = parse_endpoint(endpoint)
    return bool(re.fullmatch(r"127(\.[0-9]+){3}", host))


def normalize_endpoint(endpoint: str) -> str:
    """Return the endpoint in the form that ZeroMQ accepts."""
    host, port = parse_endpoint(endpoint)
    return f"tcp://{host}:{port}"


def validate_loopback_endpoint(endpoint: str) -> str:
    """Return the normalized endpoint. Raise `ValueError` if it is not on loopback."""
    if not is_loopback(endpoint):
        host, port = parse_endpoint(endpoint)
        raise ValueError(
            f"this is not encrypted, so it is served on loopback only, not on {host}; "
            f"use tcp://127.0.0.1:{port}"
        )
    return normalize_endpoint(endpoint)


def resolve_announced_endpoint(stream_endpoint: str, announced_endpoint: str) -> str:
    """Return the endpoint at which a client reaches another socket of the same run.

    Args:
        stream_endpoint: The endpoint at which the client reaches the stream.
        announced_endpoint: The socket's bound endpoint, whose host may be 0.0.0.0.
    """
    host, port = parse_endpoint(announced_endpoint)
    if not is_loopback(announced_endpoint):
        host, _ = parse_endpoint(stream_endpoint)
    return f"tcp://{host}:{port}"


LoopbackEndpoint = Annotated[str, AfterValidator(validate_loopback_endpoint)]
TcpEndpoint = Annotated[str, AfterValidator(normalize_endpoint)]


class StreamSettings(Settings):
    """The `[stream]` section of a hardware profile. Port 0 selects a free port."""

    endpoint: TcpEndpoint = DEFAULT_ENDPOINT
    """Endpoint of tracks, stats, events, findings and status. An address beyond loopback needs
    `key` and `allowed_keys`."""
    image_endpoint: TcpEndpoint | None = None
    """Endpoint of the images. By default, a free port at the address of `endpoint`."""
    command_endpoint: TcpEndpoint = EPHEMERAL_ENDPOINT
    """Endpoint of the command socket, which clients learn from the stream. An address beyond
    loopback needs `key` and `allowed_keys`."""
    group: str | None = Field(None, min_length=1)
    """A user group of this computer that may command the run and read its notes."""
    key: Path | None = None
    """The daemon's .key_secret file, from `livetrack keys`. With it, every subscriber needs a
    key, on loopback too."""
    allowed_keys: tuple[Path, ...] = ()
    """The .key files of the clients that may connect."""
    speeds: bool = False
    """Add each cell's latest VCL, VSL and VAP to the `tracks` messages."""
    intensities: bool = False
    """Add each cell's latest fluorescence intensities to the `tracks` messages."""
    prometheus_port: int | None = Field(None, ge=0, le=_MAX_PORT)
    """Loopback port of the Prometheus health metrics. By default they are not served."""

    @model_validator(mode="after")
    def _check_remote_access(self) -> Self:
        if self.image_endpoint and is_loopback(self.image_endpoint) != is_loopback(self.endpoint):
            raise ValueError("endpoint and image_endpoint must both be on loopback, or neither")
        if self.key is not None and self.allowed_keys:
            return self
        for endpoint in (self.endpoint, self.image_endpoint, self.command_endpoint):
            if endpoint is not None and not is_loopback(endpoint):
                _, port = parse_endpoint(endpoint)
                raise ValueError(
                    f"listening at {endpoint}, beyond loopback, needs stream.key and "
                    "stream.allowed_keys in the profile; create them with livetrack keys, or "
                    f"use tcp://127.0.0.1:{port}"
                )
        if self.allowed_keys:
            raise ValueError("allowed_keys needs stream.key; create it with livetrack keys")
        return self
