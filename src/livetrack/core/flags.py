"""Warnings about the reliability of results."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class QualityFlag:
    """A condition that makes a result unreliable."""

    code: str
    """Stable identifier, for programs."""
    message: str
    """One line with the cause and the remedy, in laboratory terms. It names no option or key."""
