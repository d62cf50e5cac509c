"""Elia's four motility classes, and subpopulations, from a learned embedding of tracks."""

from pathlib import Path

WEIGHTS = Path(__file__).with_name("weights")
"""Directory of the shipped model."""
