"""The trophectoderm of a blastocyst: its mask, area and thickness."""

from pathlib import Path

WEIGHTS = Path(__file__).parent / "weights"
