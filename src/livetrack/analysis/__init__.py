"""Offline analysis of recordings, at the speed of reading and without dropping frames."""

from livetrack.analysis.recording import analyze
from livetrack.store.summary import pool

__all__ = ["analyze", "pool"]
