"""Sperm morphology by strict criteria, classification of heads, and vitality."""

from pathlib import Path

WEIGHTS = Path(__file__).with_name("weights")
